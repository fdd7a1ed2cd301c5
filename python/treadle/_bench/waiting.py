"""Section D: how long a user waits for a call and for a compile."""

import functools
import importlib
import statistics
import timeit
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any

import treadle as td
from treadle._bench.machines import Machine
from treadle._bench.method import median_seconds, seconds_of
from treadle._bench.peers import run_script, time_tvm
from treadle._bench.report import Bar, Row
from treadle._bench.workloads import TensorSpec, Workload, find_workload
from treadle._jit.allocating import allocator

_SMALL = 64
_CALLS = 2000


def _time_small_calls(row: Row, machine: Machine, peers: Collection[str]) -> None:
    a, b, c = (machine.random(TensorSpec((_SMALL,), "float32"), "any") for _ in range(3))
    workload = replace(find_workload(machine.device, "add"), sizes=(_SMALL,))
    calls: dict[str, tuple[str, Any]] = {
        "treadle": ("f(a, b, c)", td.compile(workload.function(), target=machine.target)),
        machine.xp.__name__: ("f(a, b, out=c)", machine.xp.add),
    }
    if machine.device == "cuda" and "triton" in peers:
        calls["triton"] = ("f(a, b, c)", importlib.import_module("treadle._bench.triton_peer").add)

    timers = {}
    for who, (statement, function) in calls.items():
        timer = timeit.Timer(statement, globals={"f": function, "a": a, "b": b, "c": c})
        with row.attempt(who):
            c[...] = 77
            timer.timeit(1)
            if not (c == a + b).all():
                raise RuntimeError("the sum is wrong")
            timers[who] = timer

    row.seconds = _time_in_turns(timers, machine)


def _time_in_turns(timers: dict[str, timeit.Timer], machine: Machine) -> dict[str, float]:
    """The contestants take turns, so that a change in the machine's load falls on all of them."""
    samples: dict[str, list[float]] = {who: [] for who in timers}
    for _ in range(31):
        for who, timer in timers.items():
            samples[who].append(timer.timeit(_CALLS) / _CALLS)
            td.device(machine.device).sync()
    return {who: statistics.median(times) for who, times in samples.items()}


def _time_jitted_calls(row: Row, machine: Machine) -> None:
    """The bar is for the call less the allocation of its output, which is timed as the call makes it."""
    a, b, c = (machine.random(TensorSpec((_SMALL,), "float32"), "any") for _ in range(3))
    xp, jitted = machine.xp, td.jit(lambda a, b: a + b)
    allocate = allocator(a, td.device(machine.device), (_SMALL,), "float32")
    statements = {
        "with its output": "f(a, b)",
        "the output alone": "allocate()",
        xp.__name__: "add(a, b, out=c)",
        f"{xp.__name__} with its output": "add(a, b)",
    }
    names = {"f": jitted, "allocate": allocate, "add": xp.add, "a": a, "b": b, "c": c}
    with row.attempt("treadle"):
        if not all((jitted(a, b) == a + b).all() for _ in range(2)):
            raise RuntimeError("the sum is wrong")
        times = _time_in_turns({who: timeit.Timer(code, globals=names) for who, code in statements.items()}, machine)
        row.seconds = {"treadle": times["with its output"] - times["the output alone"], **times}


def _time_compiles(row: Row, workload: Workload, target: str, tvm_python: str | None) -> None:
    # Each compile is of a size of its own, so that no cache can answer.
    variants = (replace(workload, sizes=(*workload.sizes[:-1], workload.sizes[-1] + 1024 * step)) for step in range(99))

    def compile_next() -> None:
        td.compile(next(variants).function(), target=target)

    compile_next()
    row.seconds["treadle"] = median_seconds(lambda: seconds_of(compile_next))
    if tvm_python:
        with row.attempt("tvm"):
            row.seconds["tvm"] = time_tvm(workload, tvm_python, target, runs=False)["compile"]


def waiting_rows(
    machines: list[Machine], peers: Collection[str], tvm_python: str | None
) -> Iterator[tuple[Row, Callable[[], None]]]:
    """Empty rows, each with the function that fills it."""
    for machine in machines:
        is_gpu = machine.device == "cuda"
        arrays, bar = ("CUDA tensors", Bar("torch", 0.8)) if is_gpu else ("NumPy arrays", Bar("numpy", 1.5))
        row = Row("D", f"one call on three small {arrays}", [bar])
        yield row, functools.partial(_time_small_calls, row, machine, peers)
        row = Row("D", f"one call of a jitted function on small {arrays}", [bar])
        yield row, functools.partial(_time_jitted_calls, row, machine)

    if any(machine.device == "cuda" for machine in machines):
        cold_start = functools.cache(functools.partial(run_script, "cold_start.py"))

        def time_cold_start(row: Row, which: str) -> None:
            for who in ["treadle", *({"triton"} & set(peers))]:
                with row.attempt(who):
                    row.seconds[who] = cold_start(who)[which]

        for which, name, limit in (
            ("first", "import and first kernel", 0.25),
            ("later", "later compile and launch", 1),
        ):
            row = Row("D", f"{name}, add", [Bar("triton", limit)])
            yield row, functools.partial(time_cold_start, row, which)

    for target, result in (("llvm", "callable"), ("cuda", "cubin")):
        for title in ("add", "int4 decode"):
            row = Row("D", f"source to {result} for {target}, {title}", [Bar("tvm", 0.5)])
            yield row, functools.partial(_time_compiles, row, find_workload("cpu", title), target, tvm_python)
