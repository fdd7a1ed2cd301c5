"""Software pipelines (kind 12 of the faults: waits for the wrong groups, short loops, and stale padding)."""

import itertools
import re

import numpy as np
import pytest

import treadle as td
from treadle import te
from treadle.script import tirx as T


def numbers(*shape, seed=0):
    return (np.random.default_rng(seed).permutation(np.prod(shape)).reshape(shape) % 197 - 90).astype("int32")


def pipelined(stages, order=None, async_stages=()):
    annotations = {"software_pipeline_stage": stages, "software_pipeline_order": order or list(range(len(stages)))}
    return annotations | ({"software_pipeline_async_stages": list(async_stages)} if async_stages else {})


def kernel_of(executable):
    return executable.source[executable.source.index("__global__") :]


def steady_loop(executable, counter="k"):
    """The text of the first loop over `counter`."""
    return re.search(rf"^( +)for \(\w+ {counter}\w* = 0;.*?^\1}}", kernel_of(executable), re.S | re.M)[0]


def weighted_sum(annotations, steps=None):
    """Two fetches, and a sum whose value depends on the order of the steps. Each thread reads what others fetched."""

    @T.prim_func
    def main(a: T.handle, b: T.handle, C: T.Buffer((32,), "int32")):
        n = T.int32()
        A, B = T.match_buffer(a, (steps or n, 32), "int32"), T.match_buffer(b, (steps or n, 32), "int32")
        for t in T.thread_binding(32, "threadIdx.x"):
            for k in T.serial(steps or n, annotations=annotations):
                P, Q = T.alloc_shared((32,), "int32"), T.alloc_shared((32,), "int32")
                P[t] = A[k, t]
                Q[t] = B[k, t]
                C[t] = C[t] * 3 + P[31 - t] - Q[(t + 1) % 32]

    return main


def check_weighted_sum(call, executable, steps, target="cuda"):
    a, b, c = numbers(steps, 32), numbers(steps, 32, seed=1), np.zeros(32, "int32")
    call(executable, target, a, b, c)
    expected = np.zeros(32, "int32")
    for first, second in zip(a, b, strict=True):
        expected = expected * 3 + first[::-1] - np.roll(second, -1)
    np.testing.assert_array_equal(c, expected)


@pytest.mark.parametrize("steps", [1, 2, 3, 4, 9])
def test_four_stages_with_two_groups_a_step_suit_any_fixed_count(call, steps):
    executable = td.compile(weighted_sum(pipelined([0, 0, 3], [0, 2, 1], [0]), steps), "cuda", use_async_copy=True)
    assert "cp.async.ca" in executable.source
    check_weighted_sum(call, executable, steps)


@pytest.mark.parametrize(
    ("stages", "order", "async_stages"),
    [
        *(([0, 0, 3], list(order), [0]) for order in itertools.permutations(range(3))),
        ([0, 0, 0], [0, 1, 2], [0]),
        ([0, 0, 1], [1, 2, 0], [0]),
        ([0, 1, 2], [0, 1, 2], [0, 1]),
        ([2, 0, 2], [0, 2, 1], [0, 2]),
        ([5, 6, 7], [30, 10, 20], [6]),
        ([0, 1, 3], [2, 0, 1], []),
    ],
)
def test_any_legal_pipeline_suits_any_count_at_run_time(call, gpu, stages, order, async_stages):
    executable = td.compile(weighted_sum(pipelined(stages, order, async_stages)), gpu, use_async_copy=True)
    assert ("cp.async.ca" in executable.source) == bool(async_stages and gpu == "cuda")
    for steps in [0, 1, 2, 3, 4, 9]:
        check_weighted_sum(call, executable, steps, gpu)


@pytest.mark.parametrize(("arch", "use_async_copy"), [("sm_75", True), ("sm_80", False)])
def test_asynchronous_stages_are_plain_without_the_option_or_the_instruction(call, arch, use_async_copy):
    with td.simulate("cuda"):
        function = weighted_sum(pipelined([0, 0, 3], [0, 2, 1], [0]))
        executable = td.compile(function, f"cuda -arch={arch}", use_async_copy=use_async_copy)
        check_weighted_sum(call, executable, 9)
    assert "cp.async" not in executable.source


@pytest.mark.parametrize(
    ("stages", "order", "copies"),
    [([0, 0, 3], [0, 2, 1], (4, 4)), ([0, 0, 1], [0, 2, 1], (2, 1)), ([0, 2, 2], [0, 1, 2], (3, 1))],
)
def test_a_buffer_has_a_copy_for_each_stage_that_it_lives_through(stages, order, copies):
    source = td.compile(weighted_sum(pipelined(stages, order)), "cuda").source
    assert tuple(int(re.search(rf"__shared__.* {name}\[(\d+)\]", source)[1]) // 32 for name in "PQ") == copies


@pytest.mark.parametrize("use_async_copy", [False, True])
@pytest.mark.parametrize("depth", [1, 2, 3])
def test_a_step_has_one_barrier_and_waits_only_for_the_copy_that_it_reads(depth, use_async_copy):
    function = weighted_sum(pipelined([0, 0, depth], async_stages=[0]))
    loop = steady_loop(td.compile(function, "cuda", use_async_copy=use_async_copy))
    assert loop.count("__syncthreads") == 1
    assert re.findall(r"wait_group\D(\d+)", loop) == [str(depth - 1)] * use_async_copy


@pytest.mark.parametrize("lanes", [1, 4])
def test_padding_is_zero_even_in_a_copy_that_has_held_data(run, gpu, lanes):
    @T.prim_func
    def padded(A: T.Buffer((37,), "int32"), B: T.Buffer((3, 16), "int32")):
        for t in T.thread_binding(16 // lanes, "threadIdx.x"):
            for k in T.serial(3, annotations=pipelined([0, 1], async_stages=[0])):
                S = T.alloc_shared((16,), "int32")
                for v in T.vectorized(lanes):
                    S[t * lanes + v] = T.if_then_else(k * 16 + t * lanes + v < 37, A[k * 16 + t * lanes + v], 0)
                for v in range(lanes):
                    B[k, 15 - t * lanes - v] = S[15 - t * lanes - v]

    a, b = numbers(37), np.ones((3, 16), "int32")
    assert ("zero_filled" in run(padded, gpu, a, b, use_async_copy=True).source) == (gpu == "cuda")
    np.testing.assert_array_equal(b.ravel(), np.pad(a, (0, 11)))


def on_threads(function, target):
    """`function`, whose outermost loop is over the threads of a block if the target has any."""
    text = re.sub(r"for t in range\((\d+)\)", r'for t in T.thread_binding(\1, "threadIdx.x")', function.script())
    return td.script.from_source(text) if target != "llvm" else function


@pytest.mark.parametrize("stages", [[0, 1, 2], [0, 1, 3], [0, 0, 4]])
def test_temporaries_of_a_thread_rotate(call, target, stages):
    @T.prim_func
    def chain(A: T.Buffer((4, 12), "int32"), B: T.Buffer((4, 12), "int32"), first: T.int32, last: T.int32):
        for t in range(4):
            for k in T.serial(first, last, annotations=pipelined(stages)):
                X, Y = T.alloc_local((1,), "int32"), T.alloc_local((1,), "int32")
                scale: T.let = k + A[t, 0]
                X[0] = A[t, k] * scale
                Y[0] = X[0] - k
                B[t, k] += Y[0] * scale + X[0]

    executable = td.compile(on_threads(chain, target), target)
    a = numbers(4, 12)
    scale = np.arange(12) + a[:, :1]
    for first, last in [(5, 2), (0, 0), (3, 4), (1, 3), (2, 7), (0, 12)]:
        b, expected = np.zeros((2, 4, 12), "int32")
        call(executable, target, a, b, first, last)
        expected[:, first:last] = ((a * scale - np.arange(12)) * scale + a * scale)[:, first:last]
        np.testing.assert_array_equal(b, expected)


def test_a_count_in_memory_is_read_once(run, target):
    @T.prim_func
    def ragged(counts: T.Buffer((4,), "int32"), A: T.Buffer((4, 6), "int32")):
        for t in range(4):
            for k in T.serial(counts[t], annotations=pipelined([0, 2])):
                X = T.alloc_local((1,), "int32")
                X[0] = A[t, k]
                counts[t] += X[0]

    counts, a = np.array([0, 1, 6, 3], "int32"), numbers(4, 6)
    expected = [count + row[:count].sum() for count, row in zip(counts, a, strict=True)]
    run(on_threads(ragged, target), target, counts, a)
    np.testing.assert_array_equal(counts, expected)


def tiled_product(rows, columns, depth, virtual=1):
    """A schedule that fetches tiles into shared memory, and their rows into registers. Also its two inner loops."""
    k = te.reduce_axis((0, depth), "k")
    A, B = te.placeholder((rows, depth), "int32", "A"), te.placeholder((depth, columns), "int32", "B")
    C = te.compute((rows, columns), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), "C")
    sch = td.Schedule(te.create_prim_func([A, B, C]))
    i, j, k = sch.get_loops("C")
    (by, v, ty), (bx, tx), (ko, ki) = sch.split(i, [None, virtual, 4]), sch.split(j, [None, 8]), sch.split(k, [None, 4])
    sch.reorder(by, bx, v, ty, tx, ko, ki)
    axes = ["blockIdx.y", "blockIdx.x", "vthread.x", "threadIdx.y", "threadIdx.x"]
    for loop, axis in zip([by, bx, v, ty, tx], axes, strict=True):
        sch.bind(loop, axis)
    sch.reverse_compute_at(sch.cache_write("C", 0, "local"), tx)
    for operand in (0, 1):
        tile = sch.cache_read("C", operand, "shared")
        sch.compute_at(sch.cache_read("C", operand, "local"), ki)
        sch.compute_at(tile, ko)
        _, y, x, lane = sch.split(sch.fuse(*sch.get_loops(tile)[6:]), [None, 4, 8, 2])
        sch.bind(y, "threadIdx.y")
        sch.bind(x, "threadIdx.x")
        sch.vectorize(lane)
    return sch, ko, ki


def annotate(sch, loop, annotations):
    for key, value in annotations.items():
        sch.annotate(loop, key, value)


def check_product(run, sch, rows, columns, depth, target="cuda"):
    a, b, c = numbers(rows, depth), numbers(depth, columns, seed=1), np.ones((rows, columns), "int32")
    executable = run(sch, target, a, b, c, use_async_copy=True)
    np.testing.assert_array_equal(c, a @ b)
    return executable


@pytest.mark.parametrize("virtual", [1, 2])
@pytest.mark.parametrize("shape", [(8, 16, 40), (7, 9, 23), (3, 3, 6)])
def test_a_scheduled_product_is_pipelined_by_its_annotations(run, gpu, shape, virtual):
    sch, ko, _ = tiled_product(*shape, virtual)
    annotate(sch, ko, pipelined([0, 0, 2], async_stages=[0]))
    executable = check_product(run, sch, *shape, gpu)
    assert ("cp.async.ca" in executable.source) == (gpu == "cuda")
    if gpu == "cuda" and shape[2] > 12:
        loop = steady_loop(executable, "k_0")
        assert (loop.count("__syncthreads"), loop.count("commit_group")) == (1, 1)


@pytest.mark.parametrize("shape", [(8, 16, 40), (7, 9, 23), (3, 3, 6)])
@pytest.mark.parametrize(
    "outer", [pipelined([0, 0, 2, 3, 3], [0, 1, 3, 2, 4], [0]), pipelined([0, 0, 0, 1, 1], [0, 1, 3, 2, 4])]
)
def test_an_inner_pipeline_is_three_statements_of_the_outer_one(run, shape, outer):
    sch, ko, ki = tiled_product(*shape)
    annotate(sch, ki, pipelined([0, 0, 1]))
    annotate(sch, ko, outer)
    executable = check_product(run, sch, *shape)
    if shape == (8, 16, 40):
        assert steady_loop(executable, "k_0").count("__syncthreads") == 1


@pytest.mark.parametrize("use_async_copy", [False, True])
def test_a_double_buffer_is_filled_an_iteration_ahead(run, use_async_copy):
    A = te.placeholder((7, 32), "int32", "A")
    k = te.reduce_axis((0, 7), "k")
    B = te.compute((32,), lambda i: te.sum(A[k, 31 - i], axis=k), "B")
    s = te.create_schedule(B.op)
    row = s.cache_read(A, "shared", [B])
    s[B].bind(B.op.axis[0], te.thread_axis("threadIdx.x"))
    s[row].compute_at(s[B], k)
    s[row].bind(s[row].op.axis[1], te.thread_axis("threadIdx.x"))
    s[row].double_buffer()
    a, b = numbers(7, 32), np.ones(32, "int32")
    executable = run(te.create_prim_func([A, B], s), "cuda", a, b, use_async_copy=use_async_copy)
    np.testing.assert_array_equal(b, a.sum(0)[::-1])
    assert re.search(r"__shared__.*\[64\]", executable.source)
    assert steady_loop(executable).count("__syncthreads") == 1
    assert ("cp.async.ca" in executable.source) == use_async_copy


@pytest.mark.parametrize("dtype", ["int64", "uint32", "int16"])
def test_a_counter_may_have_any_integer_type(run, target, dtype):
    @T.prim_func
    def main(A: T.Buffer((4, 7), "int32"), n: getattr(T, dtype)):
        for t in range(4):
            for k in T.serial(n, annotations=pipelined([0, 2])):
                X = T.alloc_local((1,), "int32")
                X[0] = A[t, k]
                A[t, k] = X[0] * 2

    for steps in (1, 6):
        a = numbers(4, 7)
        run(on_threads(main, target), target, a, steps)
        np.testing.assert_array_equal(a, numbers(4, 7) * np.where(np.arange(7) < steps, 2, 1))


def test_a_view_of_a_rotating_buffer_rotates_with_it(run, gpu):
    @T.prim_func
    def main(A: T.Buffer((5, 6), "int16"), B: T.Buffer((5, 3), "int32")):
        for t in T.thread_binding(6, "threadIdx.x"):
            for k in T.serial(5, annotations=pipelined([0, 2], async_stages=[0])):
                S = T.alloc_shared((6,), "int16")
                Pairs = T.decl_buffer((3,), "int32", S.data, scope="shared")
                S[t] = A[k, t]
                if t < 3:
                    B[k, t] = Pairs[t]

    a, b = numbers(5, 6).astype("int16"), np.zeros((5, 3), "int32")
    run(main, gpu, a, b, use_async_copy=True)
    np.testing.assert_array_equal(b, a.view("int32"))


def test_a_view_of_its_destination_and_a_cast_of_its_zero_leave_a_copy_asynchronous(run):
    @T.prim_func
    def main(A: T.Buffer((5, 8), "float32"), B: T.Buffer((5, 8), "int32")):
        for t in T.thread_binding(8, "threadIdx.x"):
            for k in T.serial(5, annotations=pipelined([0, 2], async_stages=[0])):
                S = T.alloc_shared((8,), "float32")
                Bits = T.decl_buffer((8,), "int32", S.data, scope="shared")
                S[t] = T.if_then_else(t < 6, A[k, t], T.Cast("float32", 0))
                B[k, t] = Bits[7 - t]

    a, b = numbers(5, 8).astype("float32"), np.ones((5, 8), "int32")
    assert "zero_filled" in run(main, "cuda", a, b, use_async_copy=True).source
    np.testing.assert_array_equal(b[:, ::-1], np.where(np.arange(8) < 6, a.view("int32"), 0))


def test_threads_with_their_own_copies_may_have_their_own_counts(run, gpu):
    @T.prim_func
    def main(A: T.Buffer((8, 8), "int32"), B: T.Buffer((8,), "int32")):
        with T.kernel():
            t = T.thread_id([8])
            for k in T.serial(t, annotations=pipelined([0, 2], async_stages=[0])):
                S = T.alloc_shared((8,), "int32")
                S[t] = A[k, t]
                B[t] += S[t]

    a, b = numbers(8, 8), np.zeros(8, "int32")
    assert ("cp.async.ca" in run(main, gpu, a, b, use_async_copy=True).source) == (gpu == "cuda")
    np.testing.assert_array_equal(b, np.triu(a, 1).sum(0))


def test_a_reduction_across_threads_may_be_a_statement(run, gpu):
    A, r = te.placeholder((7, 32), "int32", "A"), te.reduce_axis((0, 32), "r")
    sch = td.Schedule(te.create_prim_func([A, te.compute((7,), lambda i: te.sum(A[i, r], axis=r), "B")]))
    row, r = sch.get_loops("B")
    block, row = sch.split(row, [1, None])
    fetch = sch.cache_read("B", 0, "shared")
    sch.compute_at(fetch, row)
    for loop, axis in [(block, "blockIdx.x"), (r, "threadIdx.x"), (sch.get_loops(fetch)[-1], "threadIdx.x")]:
        sch.bind(loop, axis)
    annotate(sch, row, pipelined([0, 2], async_stages=[0]))
    a, b = numbers(7, 32), np.ones(7, "int32")
    assert ("cp.async.ca" in run(sch, gpu, a, b, use_async_copy=True).source) == (gpu == "cuda")
    np.testing.assert_array_equal(b, a.sum(1))


def test_storage_is_not_reused_while_a_copy_may_still_land_in_it(run, gpu):
    @T.prim_func
    def main(A: T.Buffer((5, 8), "int32"), B: T.Buffer((5, 8), "int32")):
        for t in T.thread_binding(8, "threadIdx.x"):
            for k in T.serial(5, annotations=pipelined([0, 2], async_stages=[0])):
                Unread = T.alloc_buffer((8,), "int32", scope="shared.dyn")
                Unread[t] = A[k, t]
                for _ in range(1):
                    Scratch = T.alloc_buffer((8,), "int32", scope="shared.dyn")
                    Scratch[t] = t - k
                    B[k, t] = Scratch[7 - t]

    b = np.zeros((5, 8), "int32")
    run(main, gpu, numbers(5, 8), b, use_async_copy=True)
    np.testing.assert_array_equal(b, 7 - np.arange(8) - np.arange(5)[:, None])


def ring_by_hand(slots, depth):
    @T.prim_func
    def main(A: T.Buffer(("n", 8), "int32"), B: T.Buffer(("n", 8), "int32")):
        for t in T.thread_binding(8, "threadIdx.x"):
            S = T.alloc_shared((slots, 8), "int32")
            for k in T.serial(A.shape[0], annotations=pipelined([0, depth], async_stages=[0])):
                S[k % slots, t] = A[k, t]
                B[k, t] = S[k % slots, 7 - t]

    return main


@pytest.mark.parametrize(("slots", "depth"), [(2, 1), (3, 1), (3, 2), (4, 3)])
def test_a_buffer_that_rotates_by_hand_needs_a_slot_for_each_stage(run, slots, depth):
    a, b = numbers(9, 8), np.zeros((9, 8), "int32")
    executable = run(ring_by_hand(slots, depth), "cuda", a, b, use_async_copy=True)
    np.testing.assert_array_equal(b, a[:, ::-1])
    assert re.findall(r"wait_group\D(\d+)", steady_loop(executable)) == [str(depth - 1)]
    with pytest.raises(td.ProgramError, match=rf"iteration `k \+ {slots}` would write `S`"):
        td.compile(ring_by_hand(slots, slots), "cuda")


def recurrence(annotations, distance=1, doubles=False):
    """The regions that it declares hide what iteration `k` needs from iteration `k - distance`."""

    @T.prim_func
    def main(A: T.Buffer((12,), "int32")):
        for k in T.serial(distance, 12, annotations=annotations):
            with T.sblock("step"):
                X = T.alloc_buffer((1,), "int32")
                with T.sblock("fetch"):
                    T.reads()
                    T.sblock_attr({"double_buffer_scope": 0} if doubles else {})
                    X[0] = A[k - distance]
                with T.sblock("add"):
                    T.reads()
                    A[k] += X[0] * 2

    return main


@pytest.mark.parametrize(
    ("annotations", "distance", "doubles"),
    [(pipelined([0, 1], [1, 0]), 1, False), (pipelined([0, 2]), 3, False), (pipelined([0, 0]), 1, True), ({}, 1, True)],
)
def test_a_pipeline_may_come_as_close_to_a_dependence_as_is_safe(run, annotations, distance, doubles):
    a = numbers(12)
    expected = a.copy()
    for k in range(distance, 12):
        expected[k] += expected[k - distance] * 2
    run(recurrence(annotations, distance, doubles), "llvm", a)
    np.testing.assert_array_equal(a, expected)


@pytest.mark.parametrize(
    ("annotations", "message"),
    [
        (
            pipelined([0, 1]),
            r"statement 0 of iteration `k \+ 1` would read `A` before statement 1 of iteration `k` can write it"
            r".*statement 1 writes it here.*statement 0 reads it here",
        ),
        (pipelined([1, 0]), "statement 1 would read `X` before statement 0 can write it"),
        (pipelined([0, 0], [1, 0]), "statement 1 would read `X` before statement 0 can write it"),
        (pipelined([0, 0, 1]), "has 3 entries, but loop `k` has 2 statements"),
        (pipelined([0, 0], [1, 1]), "gives two statements the position 1"),
        (pipelined([-1, 0]), "takes integers from 0 to"),
        (pipelined([0, 10**9]), "takes integers from 0 to"),
        (pipelined([0, 0], async_stages=[2]), "names stage 2, which no statement"),
        (pipelined("01", [0, 1]), "takes a list of integers"),
        ({"software_pipeline_stage": [0, 0]}, "but no `software_pipeline_order`"),
        ({"software_pipeline_async_stages": [0]}, "but no `software_pipeline_stage`"),
    ],
)
def test_illegal_annotations_are_refused_at_their_loop(annotations, message):
    with pytest.raises(
        td.ProgramError, match=rf"(?s)^\S*test_pipelines.py:\d+:\d+: (?=.*T.serial\(distance).*{message}"
    ):
        td.compile(recurrence(annotations), "llvm")


@pytest.mark.parametrize(
    ("loop", "body", "message"),
    [
        ("parallel", ["A[k] = 1", "B[k] = 2"], "whose iterations run at once"),
        ("serial", ["A[k] = 1", "if A[k] > B[k]: break"], "may leave an iteration early"),
        ("serial", ["x: T.let = A[k]", "A[k] = 1", "B[k] = x"], r"several statements need `A\[k\]`"),
        ("serial", ["X = T.alloc_local((k + 1,), 'int32')", "X[k] = 1", "B[k] = X[k]"], "size of `X` may change"),
        ("serial", ["A[k] = 1", "assert B[k] > 0, 'negative'"], "would overtake"),
    ],
)
def test_a_loop_whose_statements_cannot_be_parted_is_refused(loop, body, message):
    lines = [
        "@T.prim_func",
        "def main(A: T.Buffer((8,), 'int32'), B: T.Buffer((8,), 'int32')):",
        f"    for k in T.{loop}(8, annotations={pipelined([0, 1])}):",
        *(f"        {line}" for line in body),
    ]
    with pytest.raises(td.ProgramError, match=message):
        td.compile(td.script.from_source("\n".join(lines)), "llvm")
