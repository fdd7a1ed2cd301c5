"""Each primitive against NumPy, and the reason for each refusal."""

import contextlib

import numpy as np
import pytest
from scheduling import check_matmul, extents, matmul, refused, values

import treadle as td
from treadle.script import tirx as T


def increment(n):
    @T.prim_func
    def main(A: T.Buffer((n + 3,), "float32")):
        for i in range(n):
            with T.sblock("A"):
                v = T.axis.spatial(n, i)
                A[v] = A[v] + 1

    return main


@T.prim_func
def blur(A: T.Buffer((13, 23), "float32"), C: T.Buffer((13, 21), "float32")):
    B = T.sblock_alloc_buffer((13, 23), "float32")
    for i, j in T.grid(13, 23):
        with T.sblock("B"):
            vi, vj = T.axis.remap("SS", [i, j])
            B[vi, vj] = A[vi, vj] * 2
    for i, j in T.grid(13, 21):
        with T.sblock("C"):
            vi, vj = T.axis.remap("SS", [i, j])
            C[vi, vj] = B[vi, vj] - B[vi, vj + 2]


@T.prim_func
def flip(A: T.Buffer((6, 10), "float32"), C: T.Buffer((10, 6), "float32")):
    B = T.sblock_alloc_buffer((6, 10), "float32")
    for i, j in T.grid(6, 10):
        with T.sblock("B"):
            vi, vj = T.axis.remap("SS", [i, j])
            B[vi, vj] = A[vi, vj] * 2
    for i, j in T.grid(10, 6):
        with T.sblock("C"):
            vi, vj = T.axis.remap("SS", [i, j])
            C[vi, vj] = B[vj, vi] + T.Cast("float32", vi)


@T.prim_func
def wavefront(A: T.Buffer((8, 8), "float32")):
    for i, j in T.grid(7, 7):
        with T.sblock("A"):
            vi, vj = T.axis.remap("SS", [i, j])
            A[vi + 1, vj] = A[vi, vj + 1] + 1


@pytest.fixture
def check_blur(run):
    def check(sch, target="llvm"):
        a, c = values(13, 23), values(13, 21)
        run(sch, target, a, c)
        np.testing.assert_array_equal(c, 2 * (a[:, :-2] - a[:, 2:]))

    return check


@pytest.mark.parametrize("n", [1, 7, 30, 100])
def test_nested_uneven_splits_cover_every_element_once(n, run):
    sch = td.Schedule(increment(n))
    outer, inner = sch.split(sch.get_loops("A")[0], [None, 6])
    sch.vectorize(sch.split(inner, [None, 4])[1])
    sch.parallel(outer)
    a = values(n + 3)
    expected = a + (np.arange(n + 3) < n)
    run(sch, "llvm", a)
    np.testing.assert_array_equal(a, expected)


@pytest.mark.parametrize("n", [0, 1, 5])
def test_a_fused_symbolic_loop_keeps_its_tail_guard(n, target, run):
    @T.prim_func
    def main(n: T.int32, A: T.Buffer((6, 3, 50), "float32")):
        for i, j, k in T.grid(n, 3, 50):
            with T.sblock("A"):
                vi, vj, vk = T.axis.remap("SSS", [i, j, k])
                A[vi, vj, vk] = A[vi, vj, vk] + 1

    sch = td.Schedule(main)
    outer, inner = sch.split(sch.fuse(*sch.get_loops("A")), [None, 64])
    if target != "llvm":
        sch.bind(outer, "blockIdx.x")
        sch.bind(inner, "threadIdx.x")
    a = values(6, 3, 50)
    expected = a + (np.arange(6) < n)[:, None, None]
    run(sch, target, n, a)
    np.testing.assert_array_equal(a, expected)


def test_split_infers_any_one_factor():
    sch = td.Schedule(increment(100))
    assert extents(sch, sch.split(sch.get_loops("A")[0], [3, None, 8])) == [3, 5, 8]


@pytest.mark.parametrize("decomposed", [False, True])
def test_a_reduction_may_be_tiled_with_its_axis_outermost(decomposed, run):
    sch = td.Schedule(matmul(7, 13, 10))
    block = sch.get_sblock("C")
    i, j, r = sch.get_loops(block)
    j0, j1 = sch.split(j, [None, 4])
    r0, r1 = sch.split(r, [None, 4])
    sch.reorder(r0, i, j0, r1, j1)
    sch.vectorize(j1)
    sch.unroll(r1)
    if decomposed:
        init = sch.decompose_reduction(block, r0)
        assert extents(sch, sch.get_loops(init)) == [7, 4, 4]
        assert sch.get(block).name == "C_update"
        sch.parallel(sch.get_loops(init)[0])
    check_matmul(run, sch, 7, 13, 10)


def test_a_reduction_loop_may_be_fused_with_a_spatial_one(run):
    sch = td.Schedule(matmul(3, 5, 7))
    sch.split(sch.fuse(*sch.get_loops("C")), [None, 4])
    check_matmul(run, sch, 3, 5, 7)


def test_threads_fill_shared_tiles_together(run, gpu):
    sch = td.Schedule(matmul(21, 19, 27))
    i, j, r = sch.get_loops("C")
    i0, i1 = sch.split(i, [None, 8])
    j0, j1 = sch.split(j, [None, 8])
    r0, r1 = sch.split(r, [None, 5])
    sch.reorder(i0, j0, i1, j1, r0, r1)
    sch.bind(i0, "blockIdx.y")
    sch.bind(j0, "blockIdx.x")
    sch.bind(sch.fuse(i1, j1), "threadIdx.x")
    for index in (0, 1):
        copy = sch.cache_read("C", index, "shared")
        sch.compute_at(copy, r0)
        sch.bind(sch.split(sch.fuse(*sch.get_loops(copy)[-2:]), [None, 64])[1], "threadIdx.x")
        sch.storage_align(copy, 0, -2, 32, 1)
    sch.decompose_reduction("C", r0)
    check_matmul(run, sch, 21, 19, 27, gpu)


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_compute_at_recomputes_the_halo_of_each_tile(depth, check_blur):
    sch = td.Schedule(blur)
    i, j = sch.get_loops("C")
    loops = [i, *sch.split(j, [None, 8])]
    sch.compute_at("B", loops[depth])
    assert extents(sch, sch.get_loops("B"))[-1] == [23, 10, 3][depth]
    sch.parallel(loops[depth])
    check_blur(sch)


def test_overlapping_tiles_need_memory_of_their_own_on_a_gpu(check_blur, gpu):
    sch = td.Schedule(blur)
    i, j = sch.get_loops("C")
    j0, _ = sch.split(j, [None, 8])
    sch.compute_at("B", j0)
    sch.bind(i, "blockIdx.x")
    refused(sch, "set_scope", sch.bind, j0, "threadIdx.x")
    sch.set_scope("B", 0, "local")
    sch.bind(j0, "threadIdx.x")
    refused(sch, "no longer run at once", sch.set_scope, "B", 0, "shared")
    check_blur(sch, gpu)


def test_threads_cannot_pass_values_through_local_memory():
    sch = td.Schedule(blur)
    i, j = sch.get_loops("C")
    sch.compute_at("B", i)
    sch.set_scope("B", 0, "local")
    sch.bind(i, "blockIdx.x")
    sch.bind(j, "threadIdx.x")
    sch.bind(sch.get_loops("B")[1], "threadIdx.x")
    with pytest.raises(td.ProgramError, match=r"(?s)another index of threadIdx\.x.*shared memory"):
        td.compile(sch.mod, target="cuda")


def test_inlining_removes_the_temporary(check_blur):
    sch = td.Schedule(blur)
    block = sch.get_block("B")
    sch.compute_inline(block)
    assert sch.mod["main"].body.allocations == []
    refused(sch, "no longer exists", sch.get_loops, block)
    check_blur(sch)


def test_reverse_inlining_keeps_the_producers_loops_and_guards(run):
    sch = td.Schedule(flip)
    sch.split(sch.get_loops("B")[1], [None, 4])
    sch.reverse_compute_inline("C")
    assert extents(sch, sch.get_loops("B")) == [6, 3, 4]
    a, c = values(6, 10), values(10, 6)
    run(sch, "llvm", a, c)
    np.testing.assert_array_equal(c, 2 * a.T + np.arange(10)[:, None])


def test_a_cache_goes_between_producer_and_consumer(check_blur):
    sch = td.Schedule(blur)
    copy = sch.cache_read("C", 0, "local")
    assert sch.get_producers(copy) == [sch.get_block("B")]
    assert sch.get_consumers(copy) == [sch.get_block("C")]
    row = sch.get_loops("C")[0]
    sch.compute_at(copy, row)
    sch.compute_at("B", row)
    assert [sch.get(block).name for block in sch.get_child_blocks(row)] == ["B", "B_local", "C"]
    check_blur(sch)


def test_a_unit_loop_and_annotations_change_no_result(check_blur):
    sch = td.Schedule(blur)
    unit = sch.add_unit_loop(sch.get_loops("C")[0])
    sch.annotate(unit, "pragma_auto_unroll_max_step", 32)
    sch.annotate("B", "note", "text")
    assert (sch.get(unit).unroll_steps, sch.get("B").attributes) == (32, {"note": "text"})
    check_blur(sch)


def test_a_scheduled_function_equals_the_same_text():
    @T.prim_func
    def main(A: T.Buffer((13,), "float32")):
        for i, j in T.grid(3, 4):
            with T.sblock("A"):
                v = T.axis.spatial(10, j + 4 * i)
                T.where(4 * i + j < 10)
                A[v] = A[v] + 1

    sch = td.Schedule(increment(10))
    sch.split(sch.get_loops("A")[0], [None, 4])
    td.ir.assert_structural_equal(sch.mod["main"], main)


def test_work_on_chooses_the_function():
    sch = td.Schedule(td.IRModule({"first": increment(4), "second": increment(5)}))
    refused(sch, "work_on.*first, second", sch.get_block, "A")
    sch.work_on("second")
    assert extents(sch, sch.get_loops("A") + sch.get_loops(sch.get_block("A", "first"))) == [5, 4]


def test_a_refusal_points_at_the_users_line():
    sch = td.Schedule(matmul(4, 4, 40))
    with pytest.raises(td.ScheduleError, match=r"(?s)test_schedule\.py:\d+.*sch\.parallel.*`C` reduces over it"):
        sch.parallel(sch.get_loops("C")[2])


def test_illegal_steps_on_a_reduction_are_refused():
    sch = td.Schedule(matmul(4, 5, 40))
    i, j, r = sch.get_loops("C")
    refused(sch, "bind loop `r`.*reduces over it", sch.bind, r, "blockIdx.x")
    refused(sch, "vectorize loop `r`.*reduces over it", sch.vectorize, r)
    refused(sch, "inline block `C`.*is a reduction", sch.compute_inline, "C")
    refused(sch, "`i` is named twice", sch.reorder, i, j, i)
    refused(sch, "not that loop's whole body", sch.fuse, i, r)
    refused(sch, "separate arguments", sch.fuse, [i, j])
    refused(sch, "unknown thread axis", sch.bind, i, "threadIdx.w")
    refused(sch, "it has 2 inputs", sch.cache_read, "C", 2, "shared")
    refused(sch, "unknown storage scope", sch.cache_read, "C", 0, "texture")
    refused(sch, "not a temporary", sch.set_scope, "C", 0, "local")
    refused(sch, "no block named `D`.*root, C", sch.get_block, "D")
    refused(sch, "positive integer", sch.split, i, [None, 0])
    refused(sch, "at most one None", sch.split, i, [None, None])
    refused(sch, "make 30 iterations, but it has 40", sch.split, r, [5, 6])
    refused(sch, r"more than 2\*\*63", sch.split, r, [2**40, 2**40])
    _, r1 = sch.split(r, [None, 8])
    refused(sch, "no longer exists", sch.unroll, r)
    refused(sch, "further out", sch.decompose_reduction, "C", r1)
    sch.bind(i, "threadIdx.x")
    refused(sch, "has a kind", sch.split, i, [None, 2])
    refused(sch, r"would both be `threadIdx\.x`", sch.bind, j, "threadIdx.x")


def test_illegal_moves_are_refused():
    sch = td.Schedule(blur)
    (bi, _), (ci, _) = sch.get_loops("B"), sch.get_loops("C")
    refused(sch, "not a temporary", sch.compute_inline, "C")
    refused(sch, "more than one element", sch.reverse_compute_inline, "C")
    refused(sch, "already inside", sch.compute_at, "B", bi)
    refused(sch, "not a temporary", sch.compute_at, "C", bi)
    refused(sch, "`index` cannot be 1", sch.compute_at, "B", ci, False, 1)
    refused(sch, "not nested directly", sch.reorder, bi, ci)
    refused(sch, "has no init", sch.decompose_reduction, "B", bi)
    refused(sch, "it has 2 axes", sch.storage_align, "B", 0, 2, 32, 1)


def test_real_dependences_outweigh_declared_kinds(run):
    sch = td.Schedule(wavefront)
    i, j = sch.get_loops("A")
    refused(sch, "depend on each other", sch.reorder, j, i)
    refused(sch, "two iterations may touch one element of `A`", sch.parallel, i)
    refused(sch, "still being written", sch.cache_read, "A", 0, "local")
    sch.vectorize(j)
    a = values(8, 8)
    expected = a.copy()
    for row in range(7):
        expected[row + 1, :7] = expected[row, 1:] + 1
    run(sch, "llvm", a)
    np.testing.assert_array_equal(a, expected)


def test_a_producer_cannot_move_past_a_write_to_its_input():
    @T.prim_func
    def main(A: T.Buffer((8,), "float32")):
        B = T.sblock_alloc_buffer((8,), "float32")
        for i in range(8):
            with T.sblock("B"):
                v = T.axis.spatial(8, i)
                B[v] = A[7 - v]
        for i in range(8):
            with T.sblock("A"):
                v = T.axis.spatial(8, i)
                A[v] = B[v]

    sch = td.Schedule(main)
    refused(sch, "input `A` may change", sch.compute_inline, "B")
    refused(sch, "input `A` may change", sch.compute_at, "B", sch.get_loops("A")[0])
    refused(sch, "`A` is used between", sch.reverse_compute_inline, "A")


def test_a_predicate_is_not_lost_by_moving_its_block():
    @T.prim_func
    def main(A: T.Buffer((8,), "float32"), C: T.Buffer((8,), "float32")):
        B = T.sblock_alloc_buffer((8,), "float32")
        for i, k in T.grid(8, 8):
            with T.sblock("B"):
                vi, vk = T.axis.remap("SR", [i, k])
                T.where(k <= i)
                with T.init():
                    B[vi] = 0.0
                B[vi] = B[vi] + A[vk]
        for i in range(8):
            with T.sblock("C"):
                v = T.axis.spatial(8, i)
                C[v] = B[v]

    sch = td.Schedule(main)
    refused(sch, "may not cover the domains", sch.compute_at, "B", sch.get_loops("C")[0])


def test_loops_of_unknown_length_limit_what_is_possible():
    @T.prim_func
    def main(n: T.int32, A: T.Buffer((4, 9), "float32"), B: T.Buffer((4,), "float32")):
        for i, k in T.grid(4, n):
            with T.sblock("B"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    B[vi] = 0.0
                B[vi] = B[vi] + A[vi, vk]

    sch = td.Schedule(main)
    i, k = sch.get_loops("B")
    refused(sch, "init would then be lost.*decompose_reduction", sch.fuse, i, k)
    refused(sch, "not a constant", sch.vectorize, k)


def random_step(sch, rng):
    blocks = sch.get_child_blocks("root")
    block, other = (blocks[i] for i in rng.integers(len(blocks), size=2))
    loops = sch.get_loops(block)
    at = int(rng.integers(len(loops))) if loops else 0
    steps = [
        lambda: sch.split(loops[at], [None, int(rng.integers(1, 6))][:: rng.choice([1, -1])]),
        lambda: sch.fuse(*loops[at : at + 2]),
        lambda: sch.reorder(*(loops[i] for i in rng.permutation(len(loops))[:3])),
        lambda: sch.compute_at(other, loops[at]),
        lambda: sch.cache_read(block, 0, "local"),
        lambda: sch.decompose_reduction(block, loops[at]),
        lambda: sch.parallel(loops[at]),
        lambda: sch.vectorize(loops[-1]),
        lambda: sch.compute_inline(block),
        lambda: sch.reverse_compute_inline(block),
    ]
    if loops:
        steps[rng.choice(10, p=np.array([4, 2, 3, 5, 2, 1, 1, 1, 0.5, 0.5]) / 20)]()


@pytest.mark.parametrize("seed", range(40))
def test_random_steps_are_refused_or_keep_the_result(seed, check_blur, run):
    rng = np.random.default_rng(seed)
    sch = td.Schedule(blur if seed % 2 else matmul(5, 7, 6))
    for _ in range(10):
        with contextlib.suppress(td.ScheduleError):
            random_step(sch, rng)
    check_blur(sch) if seed % 2 else check_matmul(run, sch, 5, 7, 6)


def test_each_parallel_iteration_may_recompute_a_reduction(run):
    @T.prim_func
    def main(A: T.Buffer((9, 5), "float32"), C: T.Buffer((8,), "float32")):
        B = T.sblock_alloc_buffer((9,), "float32")
        for i, k in T.grid(9, 5):
            with T.sblock("B"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    B[vi] = 0.0
                B[vi] = B[vi] + A[vi, vk]
        for i in range(8):
            with T.sblock("C"):
                v = T.axis.spatial(8, i)
                C[v] = B[v + 1] - B[v]

    sch = td.Schedule(main)
    (loop,) = sch.get_loops("C")
    sch.compute_at("B", loop)
    sch.parallel(loop)
    a, c = values(9, 5), values(8)
    run(sch, "llvm", a, c)
    np.testing.assert_array_equal(c, np.diff(a.sum(1)))
