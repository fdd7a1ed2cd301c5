"""Whole schedules as tutorials and libraries write them, and steps inside kernels that are written by hand."""

import numpy as np
import pytest
from scheduling import any_matmul, check_matmul, matmul, refused, values

import treadle as td
from treadle import te
from treadle.script import tirx as T


def tile_for_a_gpu(sch, fuses_threads):
    store = sch.cache_write("C", 0, "local")
    i, j, r = sch.get_loops("C")
    by, vy, ty, yi = sch.split(i, [None, 2, 4, 2])
    bx, vx, tx, xi = sch.split(j, [None, 2, 2, 4])
    ro, ri = sch.split(r, [None, 8])
    sch.reorder(by, bx, vy, vx, ty, tx, ro, ri, yi, xi)
    for kind, loops in {"blockIdx": (by, bx), "vthread": (vy, vx), "threadIdx": (ty, tx)}.items():
        if fuses_threads:
            tx = sch.fuse(*loops)
            sch.bind(tx, f"{kind}.x")
        else:
            sch.bind(loops[0], f"{kind}.y")
            sch.bind(loops[1], f"{kind}.x")
    sch.reverse_compute_at(store, tx, preserve_unit_loops=True)
    sch.vectorize(sch.get_loops(store)[-1])

    for operand in (0, 1):
        shared = sch.cache_read("C", operand, "shared")
        sch.compute_at(shared, ro, preserve_unit_loops=True)
        fused = sch.fuse(*sch.get_loops(shared)[-2:])
        _, *threads, lanes = sch.split(fused, [None, 8, 2] if fuses_threads else [None, 4, 2, 2])
        for loop, axis in zip(reversed(threads), "xy", strict=False):
            sch.bind(loop, f"threadIdx.{axis}")
        sch.vectorize(lanes)
        sch.storage_align(shared, 0, 0, 8, 2)
        sch.compute_at(sch.cache_read("C", operand, "local"), ri)
    sch.decompose_reduction("C", ro)
    return sch


@pytest.mark.parametrize("fuses_threads", [False, True])
@pytest.mark.parametrize(
    ("sizes", "is_symbolic"), [((32, 32, 16), False), ((21, 35, 13), False), ((21, 35, 13), True), ((5, 3, 0), True)]
)
def test_the_classic_gpu_matmul(sizes, is_symbolic, fuses_threads, run, gpu):
    sch = tile_for_a_gpu(td.Schedule(any_matmul if is_symbolic else matmul(*sizes)), fuses_threads)
    check_matmul(run, sch, *sizes, gpu)


@pytest.mark.parametrize("is_symbolic", [False, True])
def test_partial_results_stay_in_registers_until_the_threads_combine_them(is_symbolic, run, gpu):
    sch = td.Schedule(any_matmul if is_symbolic else matmul(3, 5, 70))
    i, j, r = sch.get_loops("C")
    sch.fuse(i, j)
    partial = sch.rfactor(sch.split(r, [None, 16])[1], 0)
    bx, steps, tx = sch.get_loops(partial)
    sch.reorder(tx, steps)
    sch.bind(bx, "blockIdx.x")
    sch.bind(tx, "threadIdx.x")
    sch.set_scope(partial, 0, "local")
    sch.decompose_reduction(partial, steps)
    sch.reverse_compute_at("C", bx, preserve_unit_loops=True)
    _, tx, *spatial = sch.get_loops("C")
    sch.reorder(sch.fuse(*spatial), tx)
    sch.bind(tx, "threadIdx.x")
    check_matmul(run, sch, 3, 5, 70, gpu)


@T.prim_func
def ragged(starts: T.Buffer((4,), "int32"), A: T.Buffer((20, 6), "float32"), G: T.Buffer((3, 6, 6), "float32")):
    """The Gram matrix of each group of rows, four rows at a time."""
    for group in T.thread_binding(3, thread="blockIdx.x"):
        for _ty in T.thread_binding(2, thread="threadIdx.y"):
            for _tx in T.thread_binding(4, thread="threadIdx.x"):
                with T.sblock("kernel"):
                    g = T.axis.opaque(3, group)
                    row = T.alloc_buffer((1,), "int32", scope="local")
                    tile = T.sblock_alloc_buffer((4, 6), "float32", scope="shared")
                    part = T.sblock_alloc_buffer((6, 6), "float32", scope="local")
                    total = T.sblock_alloc_buffer((6, 6), "float32", scope="local")
                    end: T.int32 = starts[g + 1]
                    row[0] = starts[g]
                    for i, j in T.grid(6, 6):
                        with T.sblock("clear"):
                            vi, vj = T.axis.remap("SS", [i, j])
                            total[vi, vj] = 0.0
                    while row[0] < end:
                        for i, j in T.grid(4, 6):
                            with T.sblock("load"):
                                vi, vj = T.axis.remap("SS", [i, j])
                                tile[vi, vj] = T.if_then_else(row[0] + vi < end, A[row[0] + vi, vj], 0.0)
                        T.tvm_storage_sync("shared")
                        for i, j, k in T.grid(6, 6, 4):
                            with T.sblock("product"):
                                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                                with T.init():
                                    part[vi, vj] = 0.0
                                part[vi, vj] = part[vi, vj] + tile[vk, vi] * tile[vk, vj]
                        T.tvm_storage_sync("shared")
                        for i, j in T.grid(6, 6):
                            with T.sblock("add"):
                                vi, vj = T.axis.remap("SS", [i, j])
                                total[vi, vj] = total[vi, vj] + part[vi, vj]
                        row[0] = row[0] + 4
                    for i, j in T.grid(6, 6):
                        with T.sblock("store"):
                            vi, vj = T.axis.remap("SS", [i, j])
                            G[g, vi, vj] = total[vi, vj]


def spread(sch, block, tile):
    i, j, *steps = sch.get_loops(block)
    (io, ii), (jo, ji) = sch.split(i, [None, tile[0]]), sch.split(j, [None, tile[1]])
    sch.reorder(io, jo, *steps, ii, ji)
    ty, tx = sch.split(sch.fuse(io, jo), [2, 4])
    sch.bind(ty, "threadIdx.y")
    sch.bind(tx, "threadIdx.x")
    return ty


def test_blocks_in_a_while_loop_are_shared_among_the_kernels_threads(run, gpu):
    sch = td.Schedule(ragged)
    spread(sch, "load", (1, 3))
    sch.decompose_reduction("product", spread(sch, "product", (3, 2)))
    with pytest.raises(td.ProgramError, match="element of `part` that another index of threadIdx"):
        td.compile(sch.mod, target=gpu)
    for block in ("clear", "add", "store"):
        spread(sch, block, (3, 2))
    starts, a, g = np.array([0, 9, 9, 20], "int32"), values(20, 6), values(3, 6, 6)
    run(sch, gpu, starts, a, g)
    np.testing.assert_array_equal(g, [rows.T @ rows for rows in np.split(a, starts[1:-1])])


def test_a_store_at_an_offset_from_memory_is_shared_among_threads_unless_they_differ(run, gpu):
    @T.prim_func
    def main(start: T.Buffer((1,), "int32"), A: T.Buffer((6, 4), "float32"), B: T.Buffer((9, 2, 4), "float32")):
        for thread_y in T.thread_binding(2, thread="threadIdx.y"):
            for thread_x in T.thread_binding(4, thread="threadIdx.x"):
                with T.sblock("kernel"):
                    ty, tx = T.axis.remap("SS", [thread_y, thread_x])
                    own = T.sblock_alloc_buffer((4,), "float32", scope="local")
                    for i, j in T.grid(6, 4):
                        with T.sblock("store"):
                            vi, vj = T.axis.remap("SS", [i, j])
                            row: T.int32 = start[0] + vi // 2
                            B[row, vi % 2, vj] = A[vi, vj]
                    for i in range(4):
                        with T.sblock("own"):
                            v = T.axis.spatial(4, i)
                            own[v] = A[ty + tx, v]

    sch = td.Schedule(main)
    refused(sch, "would both be", sch.bind, sch.get_loops("own")[0], "threadIdx.x")
    spread(sch, "store", (3, 1))
    a, b = values(6, 4), np.zeros((9, 2, 4), "float32")
    run(sch, gpu, np.array([5], "int32"), a, b)
    np.testing.assert_array_equal(b, np.pad(a.reshape(3, 2, 4), [(5, 1), (0, 0), (0, 0)]))


@T.prim_func
def relax(rounds: T.int32, X: T.Buffer((10,), "float32")):
    count = T.alloc_buffer((1,), "int32", scope="local")
    scaled = T.alloc_buffer((10,), "float32")
    sums = T.sblock_alloc_buffer((10,), "float32")
    count[0] = 0
    while count[0] < rounds:
        weight: T.float32 = T.Cast("float32", count[0] + 1)
        if count[0] != 1:
            for i in range(10):
                with T.sblock("scale"):
                    v = T.axis.opaque(10, i)
                    scaled[v] = X[v] * weight
            for i, k in T.grid(10, 3):
                with T.sblock("sum"):
                    v, vk = T.axis.remap("SR", [i, k])
                    with T.init():
                        sums[v] = 0.0
                    sums[v] = sums[v] + scaled[(v + vk) % 10]
            for i in range(10):
                with T.sblock("update"):
                    v = T.axis.spatial(10, i)
                    X[v] = X[v] - sums[v]
        count[0] = count[0] + 1


def first_loop(sch, block):
    return sch.get_loops(block)[0]


@pytest.mark.parametrize(
    "step",
    [
        lambda sch: sch.compute_at("scale", first_loop(sch, "sum")),
        lambda sch: sch.reverse_compute_at("update", first_loop(sch, "sum")),
        lambda sch: sch.compute_at(sch.cache_read("scale", 0, "local"), first_loop(sch, "scale")),
        lambda sch: sch.reverse_compute_at(sch.cache_write("sum", 0, "local"), first_loop(sch, "sum")),
        lambda sch: sch.compute_at("sum", first_loop(sch, "update")),
        lambda sch: sch.compute_inline(sch.cache_read("sum", 0, "local")),
        lambda sch: sch.reverse_compute_inline(sch.reindex("scale", ("write", 0))),
        lambda sch: sch.rfactor(sch.get_loops("sum")[1], 0),
        lambda sch: sch.merge(first_loop(sch, "sum"), first_loop(sch, "update")),
    ],
)
def test_blocks_move_under_while_if_and_let(step, run):
    sch = td.Schedule(relax)
    step(sch)
    x = values(10)
    expected = x.copy()
    for weight in (1, 3, 4):
        expected -= weight * (expected + np.roll(expected, -1) + np.roll(expected, -2))
    run(sch, "llvm", 4, x)
    np.testing.assert_array_equal(x, expected)


def test_a_block_that_uses_a_loop_directly_is_not_recomputed_for_another_iteration():
    @T.prim_func
    def main(B: T.Buffer((5,), "int32")):
        X = T.sblock_alloc_buffer((5,), "int32")
        for i in range(5):
            with T.sblock("X"):
                v = T.axis.spatial(5, i)
                X[v] = i
            for u in range(1):
                with T.sblock("B"):
                    v = T.axis.spatial(5, i + u)
                    B[v] = X[v // 2]

    sch = td.Schedule(main)
    refused(sch, "it uses `i`", sch.compute_inline, "X")
    refused(sch, "it uses `i`", sch.compute_at, "X", sch.get_loops("B")[1])


@pytest.mark.parametrize(("rows", "columns", "lanes"), [(4, 4, 2), (4, 8, 4), (6, 16, 8), (16, 6, 2)])
def test_threads_may_fetch_a_tile_that_is_no_multiple_of_their_vectors(run, gpu, rows, columns, lanes):
    A = te.placeholder((2 * rows, 2 * columns), "int32", "A")
    sch = td.Schedule(te.create_prim_func([A, te.compute(A.shape, lambda i, j: A[i, j] + 1, "B")]))
    i, j = sch.get_loops("B")
    (block, i), (step, j) = sch.split(i, [None, rows]), sch.split(j, [None, columns])
    sch.reorder(block, step, i, j)
    sch.bind(block, "blockIdx.x")
    tile = sch.cache_read("B", 0, "shared")
    sch.compute_at(tile, step)
    _, thread, lane = sch.split(sch.fuse(*sch.get_loops(tile)[2:]), [None, 32, lanes])
    sch.bind(thread, "threadIdx.x")
    sch.vectorize(lane)
    sch.bind(j, "threadIdx.x")
    a = np.arange(-50, 4 * rows * columns - 50, dtype="int32").reshape(2 * rows, 2 * columns)
    b = np.zeros_like(a)
    assert f"int A_shared[{rows * columns}]" in run(sch, gpu, a, b).source
    np.testing.assert_array_equal(b, a + 1)
