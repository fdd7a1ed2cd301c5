"""Random loops with pipeline annotations. NumPy runs the same statements in order, for all threads at once."""

from dataclasses import dataclass

import numpy as np

from .generate import shuffled

THREADS = 8
MOST_STEPS = 9
ROWS = MOST_STEPS + 4


def random_annotations(random, count):
    """For so many statements. Most keep each one behind those before it in its iteration."""
    stages = [random.choice([0, 0, 1, 1, 2, 3]) for _ in range(count)]
    order = shuffled(random, range(count))
    if random.randrange(6):
        stages.sort()
        order = [position for _, position in sorted(zip(stages, order, strict=True))]
    return {
        "software_pipeline_stage": stages,
        "software_pipeline_order": order,
        "software_pipeline_async_stages": [stage for stage in sorted(set(stages)) if random.randrange(4)],
    }


@dataclass
class _Loop:
    counter: str
    extent: str
    annotations: dict
    temporaries: dict  # the scope of each
    body: list  # of lines, and of loops


class RandomPipeline:
    """It reads `A`, and updates `B`, and `W`, a copy of `C` in shared memory."""

    def __init__(self, random):
        self.random = random
        self.loop = self._loop("k", random.choice(["n", str(random.randrange(1, MOST_STEPS + 1))]), {})
        self.binds_each_statement = random.choice([False, True])

    def _row(self):
        return self.random.choice(["k", "k", "k + 1", "k + 3", "0", "k % 2", "(k + 1) % 2"])

    def _load(self, temporaries, written):
        """Other threads' elements are read only from shared memory that this statement does not write."""
        name = self.random.choice([*temporaries] * 4 + ["A", "B", "W"])
        is_shared = temporaries.get(name, "shared" if name == "W" else "").startswith("shared")
        column = self.random.choice(["t", f"(t + 3) % {THREADS}"]) if is_shared and name != written else "t"
        return f"{name}[{column}]" if name in temporaries else f"{name}[{self._row()}, {column}]"

    def _fetch(self):
        load = f"A[{self._row()}, t]"
        return self.random.choice([load, load, f"T.if_then_else(k + t < 7, {load}, 0)"])

    def _loop(self, counter, extent, outer):
        random, own, body, count = self.random, {}, [], 0
        for number in range(random.randrange(2, 6)):
            known = outer | own
            if counter == "k" and own and not random.randrange(6):
                body.append(self._loop(f"j{number}", str(random.randrange(1, 5)), known))
                count += 3
                continue
            name = random.choice([f"{counter.upper()}_{number}"] * (3 if own else 12) + [*known, "B", "B", "W"])
            loads = [self._load(known, name) for _ in range(2)]
            value = f"{loads[0]} * 3 - {loads[1]} + {counter}"
            value = self._fetch() if random.randrange(number + 2) < 2 and name != "B" else value
            if name in ("B", "W"):
                body.append(f"{name}[{self._row()}, t] = {value}")
            else:
                body.append(f"{name}[t] = {value}")
                if name not in known:
                    own[name] = random.choice(["shared", "shared", "shared.dyn", "local"])
            count += 1
        totals = " + ".join(self._load({name: scope}, "B") for name, scope in own.items()) or counter
        body.append(f"Total[t] = Total[t] * 5 + {totals}")
        return _Loop(counter, extent, random_annotations(random, count + 1), own, body)

    def script(self, target):
        threads = f"T.thread_binding({THREADS}, 'threadIdx.x')" if target != "llvm" else f"range({THREADS})"
        each = f"for t in {threads}: " if self.binds_each_statement or target == "llvm" else ""
        outer = "b in T.thread_binding(1, 'blockIdx.x')" if target != "llvm" else "b in range(1)"

        def lines(loop):
            yield f"for {loop.counter} in T.serial({loop.extent}, annotations={loop.annotations}):"
            for name, scope in loop.temporaries.items():
                yield f"    {name} = T.alloc_buffer(({THREADS},), 'int32', scope={scope!r})"
            for item in loop.body:
                yield from (f"    {line}" for line in (lines(item) if isinstance(item, _Loop) else [each + item]))

        def copy(to, source):
            return [f"for row in range({ROWS}):", f"    {each}{to}[row, t] = {source}[row, t]"]

        matrix = f"T.Buffer(({ROWS}, {THREADS}), 'int32')"
        body = [f"W = T.alloc_buffer(({ROWS}, {THREADS}), 'int32', scope='shared')"]
        body += [*copy("W", "C"), *lines(self.loop), *copy("C", "W")]
        return "\n".join(
            [
                "@T.prim_func",
                f"def main(A: {matrix}, B: {matrix}, C: {matrix}, Total: T.Buffer(({THREADS},), 'int32'), n: T.int32):",
                f"    for {outer if each else f't in {threads}'}:",
                *(f"        {line}" for line in body),
            ]
        )

    @staticmethod
    def arguments():
        values = np.random.default_rng(0).integers(-99, 99, (3 * ROWS + 1, THREADS), "int32")
        return [*values[:-1].reshape(3, ROWS, THREADS), values[-1]]

    def evaluate(self, n):
        arrays = self.arguments()
        names = dict(zip(["A", "B", "W", "Total"], arrays, strict=True), n=n, t=np.arange(THREADS), where=np.where)

        def run(loop):
            for step in range(eval(loop.extent, names)):
                names[loop.counter] = step
                names.update({name: np.zeros(THREADS, "int32") for name in loop.temporaries})
                for item in loop.body:
                    run(item) if isinstance(item, _Loop) else exec(item.replace("T.if_then_else", "where"), names)

        run(self.loop)
        return arrays
