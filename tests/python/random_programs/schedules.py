"""Draws schedule steps. Each method takes one primitive where it has a chance, or does nothing."""

from .generate import shuffled
from .pipelines import random_annotations
from .survey import Survey, constant

# How often each is tried. Those that seldom have a chance, or that make work for the others, weigh more.
# fmt: off
WEIGHTS = {
    "split": 5, "fuse": 3, "reorder": 4, "merge": 4, "add_unit_loop": 1, "sample_perfect_tile": 1,
    "run_at_once": 5, "reduce_across_threads": 3, "vectorize": 3, "unroll": 1, "annotate": 1, "unannotate": 1,
    "compute_at": 5, "reverse_compute_at": 4, "sample_compute_location": 1,
    "compute_inline": 2, "reverse_compute_inline": 5, "decompose_reduction": 3, "rfactor": 4,
    "cache": 4, "reindex": 2, "reindex_cache": 3, "set_scope": 2, "storage_align": 1,
    "transform_layout": 3, "transform_block_layout": 2, "pad_einsum": 2, "blockize": 2, "tensorize": 4,
}
# fmt: on
MOVES = [move for move, weight in WEIGHTS.items() for _ in range(weight)]
UNROLL = "pragma_auto_unroll_max_step"
GPU_AXES = ["threadIdx.x", "blockIdx.x", "threadIdx.x", "threadIdx.y", "blockIdx.y", "vthread.x", "vthread.y"]
GPU_SCOPES = ["local", "shared", "global"] * 3 + ["shared.dyn", "shared.dyn", "warp"]


def schedule_randomly(random, session, target):
    scheduler = _Scheduler(random, session, on_gpu=target != "llvm")
    for _ in range(random.randrange(1, 15)):
        scheduler.move(random.choice(MOVES))
    if scheduler.on_gpu:
        scheduler.bind_the_rest()
    for _ in range(random.choice([0, 0, 1, 2])):  # last, since the annotations count a loop's statements
        scheduler.move("pipeline")


class _NoChanceError(Exception):
    pass


class _Scheduler(Survey):
    def __init__(self, random, session, on_gpu):
        super().__init__(session.sch)
        self.random = random
        self.attempt = session.attempt
        self.on_gpu = on_gpu

    def move(self, name, *arguments):
        try:
            return getattr(self, name)(*arguments)
        except _NoChanceError:
            return False

    def pick(self, options, suits=None):
        """Now and then an option that does not suit, since a step that is wrongly accepted is what we look for."""
        if suits and self.random.randrange(8):
            options = [option for option in options if suits(option)]
        if not options:
            raise _NoChanceError
        return self.random.choice(options)

    def flip(self):
        return self.pick([False, True])

    def block(self, suits=None):
        return self.pick(self.blocks(), suits)

    def plain_loop(self, loops):
        return self.pick(loops[::-1], lambda loop: loop.is_plain)

    def any_loop(self):
        return self.plain_loop(self.loops(self.block(self.loops)))

    def scope(self, buffer):
        """A GPU has no room for a whole buffer of symbolic size in each thread."""
        if not self.on_gpu:
            return self.pick(["local", "global"])
        is_symbolic = None in map(constant, buffer.shape)
        return self.pick([scope for scope in GPU_SCOPES if scope != "local" or not is_symbolic])

    def operand(self, block, suits=None):
        """The side, the index and the buffer of an input or an output."""
        operands = [(side, *pair) for side in ("read", "write") for pair in enumerate(self.buffers(block, side))]
        return self.pick([operand for operand in operands if not suits or suits(operand[2])])

    def made(self, step):
        """The name of the block that the step makes."""
        return self.engine.get(self.pick(list(filter(None, [self.attempt(step)])))).name

    def split(self):
        factors = [self.pick(["2", "3", "4", "8", "1", "sch.sample_categorical([2, 3], [1, 1]) + 1"])]
        factors += self.pick([[], [], ["2"], ["3"]])
        factors.insert(self.pick(range(len(factors) + 1)), "None")
        self.attempt(f"split({self.any_loop()}, [{', '.join(factors)}], {self.flip()})")

    def sample_perfect_tile(self):
        loop = self.any_loop()
        self.attempt(f"split({loop}, sch.sample_perfect_tile({loop}, {self.pick([2, 3])}))")

    def fuse(self):
        loops = self.loops(self.block(lambda block: len(self.loops(block)) > 1))
        first = self.plain_loop(loops[:-1]).depth
        self.attempt(f"fuse({_listed(loops[first:][: self.pick([2, 2, 3])])}, preserve_unit_iters={self.flip()})")

    def reorder(self):
        loops = self.loops(self.block(lambda block: len(self.loops(block)) > 1))
        self.attempt(f"reorder({_listed(shuffled(self.random, loops)[: self.pick([2, 3, 4])])})")

    def merge(self):
        depth = self.pick([0, 0, 1])
        loops = [loop for block in self.children() for loop in self.loops(block)[depth:][:1]]
        pairs = [(a, b) for n, b in enumerate(loops) for a in loops[:n] if not a.stmt.same_as(b.stmt)]
        self.attempt(f"merge({_listed(self.pick([(a, b) for a, b in pairs if a.extent == b.extent]))})")

    def add_unit_loop(self):
        block = self.block()
        self.attempt(f"add_unit_loop({self.pick([repr(block), *self.loops(block)])})")

    def run_at_once(self):
        block = self.block(self.loops)
        loop = self.plain_loop(self.spatial_loops(block) if self.random.randrange(8) else self.loops(block))
        if self.on_gpu:
            self.attempt(f"bind({loop}, {self.pick(GPU_AXES, lambda axis: axis not in self.axes_around(block))!r})")
        else:
            self.attempt(f"parallel({loop})")

    def reduce_across_threads(self):
        if self.on_gpu:
            loop = self.plain_loop(self.reduction_loops(self.block(self.reduction_loops)))
            self.attempt(f"bind({loop}, {self.pick(['threadIdx.x', 'threadIdx.x', 'threadIdx.y'])!r})")

    def vectorize(self):
        block = self.block(self.loops)
        self.attempt(
            f"vectorize({self.plain_loop(self.pick([self.spatial_loops(block)[-1:]] * 2 + [self.loops(block)]))})"
        )

    def unroll(self):
        self.attempt(f"unroll({self.any_loop()})")

    def annotate(self):
        if self.flip():
            self.attempt(f"annotate({self.block()!r}, 'note', {self.pick([1, 'text', [0.5, 2]])!r})")
        else:
            self.attempt(f"annotate({self.any_loop()}, {UNROLL!r}, {self.pick([4, 16])})")

    def unannotate(self):
        self.move("annotate")
        blocks = self.blocks()
        steps = [f"{block!r}, 'note'" for block in blocks if self.engine.get(block).attributes]
        loops = [loop for block in blocks for loop in self.loops(block) if loop.stmt.unroll_steps]
        self.attempt(f"unannotate({self.pick(steps + [f'{loop}, {UNROLL!r}' for loop in loops])})")

    def pipeline(self):
        if not self.random.randrange(4):
            self.attempt(f"annotate({self.block(self.writes_a_temporary)!r}, 'double_buffer_scope', 0)")
            return
        loops = [loop for block in self.blocks() for loop in self.loops(block) if loop.can_be_pipelined]
        loop = self.pick([loop for loop in loops if not self.is_in_pipeline(loop)], lambda loop: loop.statements > 1)
        for key, value in random_annotations(self.random, loop.statements).items():
            self.attempt(f"annotate({loop}, {key!r}, {value})")

    def _move_into(self, primitive, neighbours, block):
        own = {loop.stmt.var for loop in self.loops(block)}
        loop = self.pick(
            [loop for other in neighbours(block) for loop in self.loops(other)], lambda loop: loop.stmt.var not in own
        )
        return self.attempt(f"{primitive}({block!r}, {loop}, {self.flip()}, {self.pick([-1, -1, -2])})")

    def compute_at(self, block=None):
        return self._move_into("compute_at", self.consumers, block or self.block(self.writes_a_temporary))

    def reverse_compute_at(self, block=None):
        return self._move_into("reverse_compute_at", self.producers, block or self.block(self.producers))

    def sample_compute_location(self):
        block = self.block(self.consumers)
        self.attempt(f"compute_at({block!r}, sch.sample_compute_location({block!r}))")

    def writes_a_temporary(self, block):
        return any(map(self.is_temporary, self.buffers(block, "write")))

    def compute_inline(self):
        self.attempt(f"compute_inline({self.block(self.writes_a_temporary)!r})")

    def reverse_compute_inline(self):
        def suits(block):
            return any(map(self.is_temporary, self.buffers(block, "read"))) and not self.reduction_loops(block)

        self.attempt(f"reverse_compute_inline({self.block(suits)!r})")

    def decompose_reduction(self):
        block = self.block(lambda block: self.engine.get(block).init)
        first = min((loop.depth for loop in self.reduction_loops(block)), default=0)
        return self.made(
            f"decompose_reduction({block!r}, {self.pick(self.loops(block), lambda loop: loop.depth <= first)})"
        )

    def rfactor(self):
        block = self.block(self.reduction_loops)
        loop = self.pick(self.loops(block), lambda loop: loop.depth in [r.depth for r in self.reduction_loops(block)])
        self.attempt(f"rfactor({loop}, {self.pick([0, -1])})")

    def _place(self, side, copy):
        """Moves most copies into a loop, and has threads share the work of some."""
        is_moved = self.random.randrange(4) and self.move(
            "compute_at" if side == "read" else "reverse_compute_at", copy
        )
        threads = [loop for loop in self.loops(copy) if loop.stmt.loop_kind == "thread" and loop.extent]
        if is_moved and threads and self.loops(copy)[-1].is_plain and self.flip():
            thread = self.pick([loop for loop in threads if loop.stmt.axis.startswith("threadIdx")])
            if self.attempt(f"split({self.loops(copy)[-1]}, [None, {thread.extent}])"):
                self.attempt(f"bind({self.loops(copy)[-1]}, {thread.stmt.axis!r})")

    def cache(self):
        block = self.block()
        side, index, buffer = self.operand(block)
        consumers = self.pick([None, None, [block] if side == "read" else self.consumers(block)[:1]])
        self._place(side, self.made(f"cache_{side}({block!r}, {index}, {self.scope(buffer)!r}, {consumers})"))

    def reindex(self):
        block = self.block()
        side, index, _ = self.operand(block)
        self._place(side, self.made(f"reindex({block!r}, {side, index})"))

    def reindex_cache(self):
        block = self.block(self.iterators)
        side, index, buffer = self.operand(block)
        extents = [constant(iterator[1]) for iterator in self.iterators(block)]
        index_map = self.index_map(extents, self.iterators_indexing(block, buffer))
        self._place(side, self.made(f"reindex_cache_{side}({block!r}, {index}, {self.scope(buffer)!r}, {index_map})"))

    def set_scope(self):
        block = self.block(self.writes_a_temporary)
        self.attempt(f"set_scope({block!r}, 0, {self.scope(self.pick(self.buffers(block, 'write')[:1]))!r})")

    def storage_align(self):
        block = self.block(self.writes_a_temporary)
        self.attempt(f"storage_align({block!r}, 0, {self.pick([0, -2])}, {self.pick([2, 8])}, {self.pick([0, 1])})")

    def index_map(self, extents, used=None):
        """A function of an index for each extent, which permutes those that are used and may change one or two."""
        results = [(f"i{n}", extents[n]) for n in shuffled(self.random, range(len(extents)) if used is None else used)]
        for change in self.pick([[], ["split"], ["split"], ["fuse"], ["fuse", "split"], ["flip"], ["shift"], ["skew"]]):
            if not results:
                break
            index, extent = results.pop()
            if change == "split":
                factor = self.pick([2, 3, 4, 1] + [factor for factor in (2, 3, 4) if (extent or 1) % factor == 0] * 2)
                results += [(f"{index} // {factor}", None), (f"{index} % {factor}", factor)]
            elif change == "fuse" and results and extent:
                outer, count = results.pop()
                results.append((f"({outer} * {extent} + {index})", count and count * extent))
            elif change == "skew" and results:
                results.append((f"{index} + {results[0][0]}", None))
            else:
                results.append((f"{extent - 1} - {index}" if change == "flip" and extent else f"{index} + 1", None))
        inputs = ", ".join(f"i{n}" for n in range(len(extents)))
        return f"lambda {inputs}: [{', '.join(index for index, _ in shuffled(self.random, results))}]"

    def transform_layout(self):
        block = self.block(lambda block: self.producers(block) or self.consumers(block))
        side, index, buffer = self.operand(block, self.is_temporary)  # a parameter's layout is the caller's too
        padding = self.pick(["None", "0", "lambda *i: 7"])
        index_map = self.index_map(list(map(constant, buffer.shape)))
        self.attempt(f"transform_layout({block!r}, {side, index}, {index_map}, {padding})")

    def transform_block_layout(self):
        block = self.block(self.iterators)
        extents = [constant(iterator[1]) for iterator in self.iterators(block)]
        self.attempt(f"transform_block_layout({block!r}, {self.index_map(extents)})")

    def pad_einsum(self):
        block = self.block(self.iterators)
        self.attempt(f"pad_einsum({block!r}, {[self.pick([1, 2, 4]) for _ in self.iterators(block)]})")

    def blockize(self):
        if self.random.randrange(4):
            self.attempt(f"blockize({self.pick(self.loops(self.block(self.loops)))}, {self.flip()})")
        else:
            blocks = self.children()
            self.attempt(f"blockize({blocks[self.pick(range(len(blocks))) :][:2]})")

    def intrinsic_for(self, block):
        value = self.stored_value(block)
        if value is not None and value.kind == "Binary" and value.b.kind == "Binary" and value.b.op == "*":
            return "product" if len(self.iterators(block)) == len(self.loops(block)) == 3 else None
        return value is not None and {"Load": "copy", "IntImm": "fill", "FloatImm": "fill"}.get(value.kind)

    def tensorize(self):
        block = self.pick([block for block in self.blocks() if self.intrinsic_for(block) and self.loops(block)])
        kind, width = self.intrinsic_for(block), self.pick([2, 2, 3, 4])
        if kind == "product":
            self.attempt(f"pad_einsum({block!r}, {[width] * 3})")
        count = 3 if kind == "product" else 1
        extent = self.loops(block)[-1].extent
        if count == 1 and extent and extent % width:
            width = self.pick([divisor for divisor in range(2, 9) if extent % divisor == 0] or [width])
        for loop in self.loops(block)[: -count - 1 : -1]:
            if not self.attempt(f"split({loop}, [None, {width}])"):
                return
        loops = self.loops(block)[-2 * count :]
        if count > 1 and not self.attempt(f"reorder({_listed(loops[::2] + loops[1::2])})"):
            return
        buffers = [*self.buffers(block, "read"), *self.buffers(block, "write")]
        scopes = [buffer.scope() for buffer in {"fill": [], "copy": buffers[:1], "product": buffers[:2]}[kind]]
        if len(scopes) == {"fill": 0, "copy": 1, "product": 2}[kind]:
            arguments = (kind, width, buffers[-1].dtype, *scopes, buffers[-1].scope())
            self.attempt(f"tensorize({loops[-count]}, intrinsic{arguments})")

    def bind_the_rest(self):
        """Puts every block in a kernel, if need be of one thread."""
        for block in self.children():
            if any(not axis.startswith("vthread") for axis in self.axes_around(block)):
                continue
            loops = self.loops(block)
            axis = self.pick(["blockIdx.z", "threadIdx.z"])
            if loops and loops[0].is_plain and self.flip() and self.attempt(f"bind({loops[0]}, {axis!r})"):
                continue
            if self.attempt(f"add_unit_loop({loops[0] if loops else repr(block)})"):
                self.attempt(f"bind({self.loops(block)[0]}, 'blockIdx.z')")


def _listed(loops):
    return ", ".join(map(str, loops))
