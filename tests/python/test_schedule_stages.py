"""Caches, and blocks that move between loops."""

import numpy as np
import pytest
from scheduling import any_matmul, check_matmul, extents, matmul, refused, values

import treadle as td
from treadle.script import tirx as T


@T.prim_func
def chain(A: T.Buffer((30,), "float32"), C: T.Buffer((30,), "float32"), D: T.Buffer((30,), "float32")):
    B = T.sblock_alloc_buffer((30,), "float32")
    for i in range(30):
        with T.sblock("B"):
            v = T.axis.spatial(30, i)
            B[v] = A[v] * 2
    for i in range(30):
        with T.sblock("C"):
            v = T.axis.spatial(30, i)
            C[v] = C[v] + B[v]
    for i in range(30):
        with T.sblock("D"):
            v = T.axis.spatial(30, i)
            D[v] = B[29 - v] - 1


def check_chain(run, sch):
    a, c, d = values(30), values(31)[1:].copy(), values(30)
    expected = c + 2 * a
    run(sch, "llvm", a, c, d)
    np.testing.assert_array_equal([c, d], [expected, 2 * a[::-1] - 1])


@T.prim_func
def dense(A: T.Buffer((10, 7), "float32"), B: T.Buffer((7, 12), "float32"), D: T.Buffer((10, 12), "float32")):
    C = T.sblock_alloc_buffer((10, 12), "float32")
    for i, j, k in T.grid(10, 12, 7):
        with T.sblock("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                C[vi, vj] = 0.0
            C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]
    for i, j in T.grid(10, 12):
        with T.sblock("D"):
            vi, vj = T.axis.remap("SS", [i, j])
            D[vi, vj] = T.max(C[vi, vj], 0.0) + B[0, vj]


def check_dense(run, sch, target="llvm"):
    a, b, d = values(10, 7), values(7, 12), values(10, 12)
    run(sch, target, a, b, d)
    np.testing.assert_array_equal(d, np.maximum(a @ b, 0) + b[0])


@T.prim_func
def squares(a: T.handle, S: T.Buffer((5,), "float32")):
    n = T.int32()
    A = T.match_buffer(a, (5, n))
    B = T.sblock_alloc_buffer((5, n), "float32")
    for i, j in T.grid(5, n):
        with T.sblock("B"):
            vi, vj = T.axis.remap("SS", [i, j])
            B[vi, vj] = A[vi, vj] * A[vi, vj]
    for i, k in T.grid(5, n):
        with T.sblock("S"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                S[vi] = 3.0
            S[vi] = S[vi] + B[vi, vk]


def names(sch, parent="root"):
    return [sch.get(block).name for block in sch.get_child_blocks(parent)]


def test_a_write_cache_is_copied_back_before_the_first_reader(run):
    sch = td.Schedule(chain)
    sch.cache_write("B", 0, "local")
    sch.cache_write("D", 0, "global")
    assert names(sch) == ["B", "B_local", "C", "D", "D_global"]
    check_chain(run, sch)


def test_named_consumers_read_the_write_cache(run):
    sch = td.Schedule(chain)
    sch.cache_write("B", 0, "local", consumer_blocks=["C"])
    assert names(sch) == ["B", "C", "B_local", "D"]
    assert "C[v] + B_local[v]" in sch.mod.script()
    check_chain(run, sch)


def test_each_output_of_a_block_has_its_own_cache(run):
    @T.prim_func
    def main(A: T.Buffer((9,), "float32"), B: T.Buffer((12,), "float32"), C: T.Buffer((9,), "float32")):
        for i in range(9):
            with T.sblock("both"):
                v = T.axis.spatial(9, i)
                B[v + 2] = A[v] + 1
                C[v] = A[v] * 3

    sch = td.Schedule(main)
    _, inner = sch.split(sch.get_loops("both")[0], [None, 4])
    for index in (0, 1):
        sch.reverse_compute_at(sch.cache_write("both", index, "local"), inner)
    a, b, c = values(9), np.full(12, 7, "float32"), values(9)
    run(sch, "llvm", a, b, c)
    np.testing.assert_array_equal(b, [7, 7, *(a + 1), 7])
    np.testing.assert_array_equal(c, a * 3)


def test_a_write_cache_stays_in_the_loop_that_reads_the_output(run):
    sch = td.Schedule(dense)
    outer, _ = sch.split(sch.get_loops("D")[0], [None, 4])
    sch.compute_at("C", outer)
    copy = sch.cache_write("C", 0, "local")
    assert extents(sch, sch.get_loops(copy)) == [3, 4, 12]
    check_dense(run, sch)


def test_a_write_cache_never_copies_back_what_was_not_written():
    @T.prim_func
    def main(A: T.Buffer((8,), "float32"), B: T.Buffer((16,), "float32"), C: T.Buffer((8,), "float32")):
        for i in range(8):
            with T.sblock("even"):
                v = T.axis.spatial(8, i)
                B[2 * v] = A[v]
        for i in range(8):
            with T.sblock("positive"):
                v = T.axis.spatial(8, i)
                if A[v] > 0:
                    C[v] = A[v]

    sch = td.Schedule(main)
    refused(sch, "may not write all of the box of `B`", sch.cache_write, "even", 0, "local")
    refused(sch, "may not write all of the box of `C`", sch.cache_write, "positive", 0, "local")
    refused(sch, "may not write a separate element", sch.reindex, "positive", ("write", 0))
    refused(sch, "it has 1 outputs", sch.cache_write, "even", 1, "local")
    refused(sch, "does not read `B`", sch.cache_write, "even", 0, "local", ["positive"])
    sch = td.Schedule(chain)
    refused(sch, "reads what `C` held before", sch.cache_write, "C", 0, "local")
    refused(sch, "still being written", sch.cache_read, "C", 0, "local")


@pytest.mark.parametrize("depth", range(4))
def test_an_update_moved_under_uneven_splits_runs_exactly_once(depth, run):
    sch = td.Schedule(chain)
    outer, inner = sch.split(sch.get_loops("B")[0], [None, 7])
    loops = [*sch.split(outer, [None, 2]), *sch.split(inner, [None, 4])]
    sch.reverse_compute_at("C", loops[depth])
    assert names(sch, loops[depth]) == ["B", "C"]
    check_chain(run, sch)


def test_a_reduction_is_not_moved_into_a_loop_that_would_repeat_its_steps():
    A, k = td.te.placeholder((6,), "int32"), td.te.reduce_axis((0, 6))
    sch = td.Schedule(td.te.create_prim_func([A, td.te.compute((), lambda: td.te.sum(A[k], k), "X")]))
    partial = sch.rfactor(sch.split(sch.get_loops("X")[0], [None, 3])[0], 0)
    outer, inner = sch.get_loops(partial)
    sch.reverse_compute_at("X", outer)
    refused(sch, "repeats it", sch.reverse_compute_at, "X", inner)


def test_a_moved_consumer_can_be_split_and_moved_deeper(run):
    sch = td.Schedule(dense)
    i, j, _ = sch.get_loops("C")
    (io, ii), (jo, ji) = sch.split(i, [None, 4]), sch.split(j, [None, 5])
    sch.reorder(io, jo, ii, ji)
    sch.reverse_compute_at("D", jo)
    assert extents(sch, sch.get_loops("D")) == [3, 3, 4, 5]
    sch.split(sch.get_loops("D")[-1], [None, 2])
    sch.reverse_compute_at("D", ii, preserve_unit_loops=True)
    assert extents(sch, sch.get_loops("D")) == [3, 3, 4, 1, 5]
    check_dense(run, sch)


def test_a_moved_reduction_can_be_split_and_moved_deeper(run):
    sch = td.Schedule(dense)
    io, ii = sch.split(sch.get_loops("D")[0], [None, 4])
    sch.compute_at("C", io)
    *_, rows, columns, steps = sch.get_loops("C")
    sch.split(sch.fuse(rows, columns), [None, 5])
    sch.split(steps, [None, 3])
    sch.compute_at("C", ii)
    assert extents(sch, sch.get_loops("C")) == [3, 4, 12, 7]
    check_dense(run, sch)


@pytest.mark.parametrize("n", [0, 1, 11])
@pytest.mark.parametrize("depth", range(3))
def test_a_reduction_may_follow_its_producer_a_few_steps_at_a_time(depth, n, run):
    sch = td.Schedule(squares)
    i, j = sch.get_loops("B")
    sch.reverse_compute_at("S", [i, *sch.split(j, [None, 4])][depth])
    a, s = values(5, n), values(5)
    run(sch, "llvm", a, s)
    np.testing.assert_array_equal(s, 3 + (a * a).sum(1))


def test_a_reduction_through_a_write_cache_keeps_its_state_with_its_axis_outermost(run):
    @T.prim_func
    def main(A: T.Buffer((8, 6), "float32"), S: T.Buffer((6,), "float32")):
        for j, k in T.grid(6, 8):
            with T.sblock("S"):
                vj, vk = T.axis.remap("SR", [j, k])
                with T.init():
                    S[vj] = 0.0
                S[vj] = S[vj] + A[vk, vj]

    sch = td.Schedule(main)
    j, k = sch.get_loops("S")
    ko, ki = sch.split(k, [None, 4])
    sch.reorder(ko, j, ki)
    copy = sch.cache_write("S", 0, "local")
    a = values(8, 6)
    for loop in (ko, j, ki):
        sch.reverse_compute_at(copy, loop)
        s = values(6)
        run(sch, "llvm", a, s)
        np.testing.assert_array_equal(s, a.sum(0))


def test_a_consumer_cannot_move_where_its_input_is_unfinished():
    @T.prim_func
    def main(A: T.Buffer((8, 4), "float32"), C: T.Buffer((8,), "float32"), D: T.Buffer((8,), "float32")):
        B = T.sblock_alloc_buffer((8,), "float32")
        for i, k in T.grid(8, 4):
            with T.sblock("B"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    B[vi] = 0.0
                B[vi] = B[vi] + A[vi, vk]
        for i in range(8):
            with T.sblock("C"):
                v = T.axis.spatial(8, i)
                C[v] = C[v] + B[v]
        for i in range(7):
            with T.sblock("step"):
                v = T.axis.spatial(7, i)
                D[v] = B[v] - B[v + 1]
        for i in range(8):
            with T.sblock("late"):
                v = T.axis.spatial(8, i)
                A[v, 0] = B[v] + C[v]

    sch = td.Schedule(main)
    i, k = sch.get_loops("B")
    refused(sch, "loop `k` repeats it", sch.reverse_compute_at, "C", k)
    refused(sch, "`B` that another iteration of `i` writes", sch.reverse_compute_at, "step", i)
    refused(sch, "before a statement that writes `C`", sch.reverse_compute_at, "late", i)
    refused(sch, "`index` cannot be 0", sch.reverse_compute_at, "C", i, False, 0)
    refused(sch, "does not come before it", sch.reverse_compute_at, "B", sch.get_loops("C")[0])
    refused(sch, "nothing in that loop writes", sch.reverse_compute_at, "step", sch.get_loops("C")[0])
    refused(sch, "already inside", sch.reverse_compute_at, "B", i)


def test_a_write_back_cannot_enter_a_reduction_that_may_be_empty():
    sch = td.Schedule(any_matmul)
    copy = sch.cache_write("C", 0, "local")
    refused(sch, "exactly its instances", sch.reverse_compute_at, copy, sch.get_loops("C")[2])


def test_an_epilogue_is_inlined_into_a_write_back(target, run):
    sch = td.Schedule(dense)
    i, j, _ = sch.get_loops("C")
    block, thread = sch.split(sch.fuse(i, j), [None, 32])
    if target != "llvm":
        sch.bind(block, "blockIdx.x")
        sch.bind(thread, "threadIdx.x")
    sch.reverse_compute_at(sch.cache_write("C", 0, "local"), thread)
    sch.reverse_compute_inline("D")
    assert names(sch) == ["C", "C_local"]
    check_dense(run, sch, target)


def test_an_epilogue_that_crops_is_inlined_under_a_guard(run):
    @T.prim_func
    def main(A: T.Buffer((2, 8, 8), "float32"), C: T.Buffer((5, 8), "float32")):
        B = T.sblock_alloc_buffer((2, 8, 8), "float32")
        for b, i, j in T.grid(2, 8, 8):
            with T.sblock("B"):
                vb, vi, vj = T.axis.remap("SSS", [b, i, j])
                B[vb, vi, vj] = A[vb, vi, vj] * 2
        for i, j in T.grid(5, 8):
            with T.sblock("C"):
                vi, vj = T.axis.remap("SS", [i, j])
                C[vi, vj] = B[1, vi, vj] + 1

    sch = td.Schedule(main)
    sch.split(sch.get_loops("B")[1], [None, 3])
    sch.reverse_compute_inline("C")
    a, memory = values(2, 8, 8), np.zeros((8, 8), "float32")
    run(sch, "llvm", a, memory[:5])
    np.testing.assert_array_equal(memory[:5], a[1, :5] * 2 + 1)
    assert not memory[5:].any()


@pytest.mark.parametrize(("scope", "size"), [("local", 3), ("warp", 12), ("shared", 48)])
def test_a_cache_spans_the_threads_that_share_its_memory(scope, size):
    sch = td.Schedule(matmul(96, 1, 1))
    loops = sch.split(sch.get_loops("C")[0], [2, 2, 2, 4, 3])
    for loop, axis in zip(loops, ["blockIdx.x", "vthread.x", "threadIdx.y", "threadIdx.x"], strict=False):
        sch.bind(loop, axis)
    copy = sch.cache_read("C", 0, scope)
    sch.compute_at(copy, loops[3])
    assert extents(sch, sch.get_loops(copy)[4:]) == [size]


def test_a_producer_with_a_packed_output_computes_only_the_tile_that_is_read(run):
    sch = td.Schedule(matmul(5, 22, 3))
    copy = sch.reindex_cache_read("C", 1, "global", lambda i, j, r: (j // 8, r, j % 8))
    outer, _ = sch.split(sch.get_loops("C")[1], [None, 8])
    sch.compute_at(copy, outer)
    assert extents(sch, sch.get_loops(copy)) == [5, 3, 8, 3]
    check_matmul(run, sch, 5, 22, 3)


def test_a_temporary_that_carries_values_between_iterations_is_not_shrunk_by_caches(run):
    @T.prim_func
    def main(A: T.Buffer((5,), "float32"), B: T.Buffer((5,), "float32")):
        X = T.sblock_alloc_buffer((5,), "float32")
        for i in range(5):
            with T.sblock("X"):
                v = T.axis.spatial(5, i)
                X[v] = 2 * A[v]
            with T.sblock("B"):
                v = T.axis.spatial(5, i)
                T.where(i >= 2)
                B[v] = X[v] + X[v - 2]

    for consumers in (None, ["B"]):
        sch = td.Schedule(main)
        sch.cache_write("X", 0, "local", consumers)
        sch.cache_read("B", 0, "local")
        b = np.zeros(5, "float32")
        run(sch, "llvm", np.arange(1, 6, dtype="float32"), b)
        np.testing.assert_array_equal(b, [0, 0, 8, 12, 16])


@T.prim_func
def padded_taps(A: T.Buffer((11,), "float32"), W: T.Buffer((3,), "float32"), C: T.Buffer((12,), "float32")):
    for i, k in T.grid(6, 3):
        with T.sblock("C"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                C[2 * vi] = 0.0
            C[2 * vi] = C[2 * vi] + T.if_then_else(1 <= 2 * vi + vk < 12, A[2 * vi + vk - 1], 0.0) * W[2 - vk]


def test_reindex_gives_each_iterator_an_axis_and_stays_in_bounds(target, run):
    sch = td.Schedule(padded_taps)
    copies = [sch.reindex("C", buffer) for buffer in (("read", 0), "W", ("write", 0))]
    assert names(sch) == ["A_reindex", "W_reindex", "C", "C_reindex"]
    assert [extents(sch, sch.get_loops(copy)) for copy in copies] == [[6, 3], [3], [6]]
    for block in [*copies, "C"] if target != "llvm" else []:
        sch.bind(sch.get_loops(block)[0], "threadIdx.x")
    a, w, c = values(11), values(3), np.full(12, 7, "float32")
    run(sch, target, a, w, c)
    np.testing.assert_array_equal(c[::2], np.convolve(a, w, "same")[::2])
    np.testing.assert_array_equal(c[1::2], 7)


@pytest.mark.parametrize("k", [0, 5])
def test_reindexed_caches_follow_their_maps(k, run):
    sch = td.Schedule(any_matmul)
    outer, _ = sch.split(sch.get_loops("C")[0], [None, 2])
    sch.compute_at(sch.reindex_cache_read("C", 0, "local", lambda i, j, r: (r, i)), outer)
    sch.reverse_compute_at(sch.reindex_cache_write("C", 0, "global", lambda i, j, r: (j, i)), outer)
    assert "C_global[vj, vi] + A_local[vr, vi]" in sch.mod.script()
    check_matmul(run, sch, 7, 3, k)


@T.prim_func
def ends_by_a_guard(A: T.Buffer((8,), "float32"), B: T.Buffer((9, 2), "float32")):
    for i, j in T.grid(9, 2):
        with T.sblock("B"):
            vi, vj = T.axis.remap("SS", [i, j])
            T.where(i + j < 8)
            B[vi, vj] = A[vi]


@T.prim_func
def ends_by_an_extent(A: T.Buffer((8,), "float32"), B: T.Buffer((9, 2), "float32")):
    for i in range(9):
        for j in range(T.min(8 - i, 2)):
            with T.sblock("B"):
                vi, vj = T.axis.spatial(9, i), T.axis.spatial(2, j)
                B[vi, vj] = A[vi]


@pytest.mark.parametrize("function", [ends_by_a_guard, ends_by_an_extent])
def test_reindex_stays_in_bounds_where_another_loop_ends_the_reads(function, run):
    sch = td.Schedule(function)
    sch.reindex("B", ("read", 0))
    a, b = values(8), np.zeros((9, 2), "float32")
    run(sch, "llvm", a, b)
    i, j = np.indices(b.shape)
    np.testing.assert_array_equal(b, np.where(i + j < 8, a[i % 8], 0))


def test_a_map_must_keep_the_elements_apart():
    sch = td.Schedule(matmul(4, 4, 4))
    for reason, index_map in [
        ("two instances to one element", lambda i, j, r: [i + r]),
        ("uses iterator `vj`", lambda i, j, r: [i, j, r]),
        ("may be negative", lambda i, j, r: [i - 1, r]),
        ("a function of `vi`, `vj`, `vr`", lambda i, r: [r, i]),
    ]:
        refused(sch, reason, sch.reindex_cache_read, "C", 0, "local", index_map)
    refused(sch, "choose one of A, B, C", sch.reindex, "C", "X")
    sch = td.Schedule(chain)
    refused(sch, "still being written", sch.reindex, "C", ("read", 0))


def test_merged_loops_run_their_bodies_in_order(run):
    sch = td.Schedule(chain)
    b, c, d = (sch.get_loops(name)[0] for name in "BCD")
    refused(sch, "`B` might then be used in another order", sch.merge, b, d)
    refused(sch, "separate statements", sch.merge, b, b)
    inner = [sch.split(loop, [None, 4])[1] for loop in (c, b)]
    refused(sch, "not equally deep", sch.merge, inner[0], d)
    refused(sch, "extents `8` and `30`", sch.merge, sch.get_loops("C")[0], d)
    merged = sch.merge(*inner)
    assert names(sch, merged) == ["B", "C"]
    sch.vectorize(merged)
    check_chain(run, sch)


def test_unannotate_undoes_annotate():
    sch = td.Schedule(dense)
    loop = sch.get_loops("C")[0]
    steps = [(loop, "pragma_auto_unroll_max_step"), (loop, "note"), ("C", "note")]
    for place, key in steps:
        sch.annotate(place, key, 16)
    sch.storage_align("C", 0, 0, 8, 1)
    for place, key in [*steps, ("C", "buffer_dim_align")]:
        sch.unannotate(place, key)
    td.ir.assert_structural_equal(sch.mod["main"], dense)
    refused(sch, "has none of that name", sch.unannotate, loop, "note")


def test_an_init_can_leave_loops_that_mix_the_reduction_with_another_axis(run):
    sch = td.Schedule(matmul(3, 5, 7))
    _, j, r = sch.get_loops("C")
    outer, inner = sch.split(sch.fuse(j, r), [None, 4])
    refused(sch, "further out", sch.decompose_reduction, "C", inner)
    sch.decompose_reduction("C", outer)
    check_matmul(run, sch, 3, 5, 7)


def test_a_consumer_is_not_repeated_over_elements_that_are_yet_to_be_written():
    A = td.te.placeholder((4,), "float32", "A")
    B = td.te.compute((4,), lambda i: A[i] * 2, "B")
    sch = td.Schedule(td.te.create_prim_func([A, td.te.compute((4,), lambda i: B[i * i % 4], "C")]))
    refused(sch, "another iteration of `i` writes", sch.reverse_compute_at, "C", sch.get_loops("B")[0])


@pytest.mark.parametrize(
    ("steps", "condition", "starts_at_once"),
    [
        (lambda k: 2, lambda A, k, j: k * 2 + j < 7, True),
        (lambda k: 2, lambda A, k, j: k == 2, False),
        (lambda k: 2, lambda A, k, j: A[k] > 0, False),
        (lambda k: 4 - k, lambda A, k, j: j < 2, True),
        (lambda k: k, lambda A, k, j: j < 2, False),
    ],
)
def test_a_consumer_is_repeated_only_if_the_first_iteration_writes_its_input(steps, condition, starts_at_once, run):
    @T.prim_func
    def main(A: T.Buffer((4,), "float32"), C: T.Buffer((4,), "float32")):
        B = T.sblock_alloc_buffer((4,), "float32")
        for k in range(4):
            for i, j in T.grid(4, steps(k)):
                if condition(A, k, j):
                    with T.sblock("B"):
                        v = T.axis.spatial(4, i)
                        B[v] = A[v] * 2
        for i in range(4):
            with T.sblock("C"):
                v = T.axis.spatial(4, i)
                C[v] = B[v * v % 4]

    sch = td.Schedule(main)
    if not starts_at_once:
        refused(sch, "another iteration of `k` writes", sch.reverse_compute_at, "C", sch.get_loops("B")[0])
        return
    sch.reverse_compute_at("C", sch.get_loops("B")[0])
    a, c = values(4), np.zeros(4, "float32")
    run(sch, "llvm", a, c)
    np.testing.assert_array_equal(c, a[[0, 1, 0, 1]] * 2)


def test_a_cache_is_whole_if_only_the_range_of_a_type_bounds_what_is_read(run):
    m, n = td.te.var("m"), td.te.var("n")
    A = td.te.placeholder((m,), "int32", "A")
    X = td.te.compute((m,), lambda i: A[i] * 3, "X")

    def at(index):
        return td.te.if_then_else(td.te.all(index >= 0, index < m), X[index], 1)

    Y = td.te.compute((n, n), lambda j, i: at(i - 2) + at((j * 2 + i + 3) // 4), "Y")
    sch = td.Schedule(td.te.create_prim_func([A, Y]))
    sch.compute_at("X", sch.get_loops("Y")[1])
    sch.split(sch.split(sch.get_loops("X")[1], [None, 1])[0], [4, None])
    sch.cache_read("X", 0, "local")
    a, y = np.array([5, -7], "int32"), np.zeros((8, 8), "int32")
    run(sch, "llvm", a, y)
    j, i = np.ogrid[:8, :8]
    x = np.concatenate([a * 3, np.ones(9, "int32")])
    np.testing.assert_array_equal(y, x[i - 2] + x[(j * 2 + i + 3) // 4])
