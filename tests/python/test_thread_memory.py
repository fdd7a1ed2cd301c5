"""Virtual threads, warp memory, reuse of storage, and barriers under conditions on variables."""

import re

import numpy as np
import pytest

import treadle as td
from treadle import _core, te
from treadle.script import tirx as T


def numbers(*shape):
    return (np.random.default_rng(0).permutation(np.prod(shape)).reshape(shape) % 997 - 400).astype("int32")


@pytest.mark.parametrize("virtual", [1, 3, 100])
def test_virtual_threads_share_a_fetch_but_keep_their_own_totals(call, virtual):
    @T.prim_func
    def column_sums(A: T.Buffer((5, 8), "int32"), B: T.Buffer((virtual, 8), "int32")):
        for v in T.thread_binding(virtual, "vthread.x"):
            for t in T.thread_binding(8, "threadIdx.x"):
                S, total = T.alloc_shared((8,), "int32"), T.alloc_local((1,), "int32")
                weight: T.let = v + 1
                total[0] = 0
                for k in range(5):
                    S[t] = A[k, t]
                    total[0] += S[7 - t] * weight
                B[v, t] = total[0]

    a, b = numbers(5, 8), np.zeros((virtual, 8), "int32")
    with td.simulate("cuda") as simulation:
        call(td.compile(column_sums, "cuda"), "cuda", a, b)
    np.testing.assert_array_equal(b, np.outer(np.arange(virtual) + 1, a.sum(0)[::-1]))
    fetches = next(each.requests for each in simulation.memory_traffic if each.buffer == "A")
    assert fetches == 5 or virtual == 100


def test_virtual_threads_that_update_one_element_take_turns(run, gpu):
    @T.prim_func
    def count(A: T.Buffer((4,), "int32"), B: T.Buffer((4,), "int32")):
        for t in T.thread_binding(4, "threadIdx.x"):
            for v in T.thread_binding(3, "vthread"):
                A[t] += 1
                B[t] = B[t] * 10 + A[t] + v

    a, b = np.zeros(4, "int32"), np.zeros(4, "int32")
    run(count, gpu, a, b)
    assert (a.tolist(), b.tolist()) == ([3] * 4, [135] * 4)


@pytest.mark.parametrize(
    "width, source, limit, shuffles",
    [
        (32, lambda j, t, w: j * w + t, 32, 0),
        (32, lambda j, t, w: (1 - j) * w + (t + 5) % w, 32, 1),
        (8, lambda j, t, w: j * w + 7 - t, 32, 1),
        (32, lambda j, t, w: t * 2 + j, 32, None),  # the register depends on the lane
        (32, lambda j, t, w: j * w + 31 - t, 20, None),  # not every lane is there to shuffle
        (12, lambda j, t, w: j * w + 11 - t, 32, None),
        (64, lambda j, t, w: j * w + 63 - t, 64, None),
    ],
)
def test_warp_memory_is_shuffled_where_it_can_be_and_shared_otherwise(run, gpu, width, source, limit, shuffles):
    @T.prim_func
    def permute(A: T.Buffer((3, 2 * width), "int32"), B: T.Buffer((3, 2, width), "int32")):
        W = T.sblock_alloc_buffer((3, 2 * width), "int32", scope="warp")
        for row in T.thread_binding(3, "threadIdx.y"):
            for j in range(2):
                for t in T.thread_binding(width, "threadIdx.x"):
                    W[row, j * width + t] = A[row, j * width + t]
            for j in range(2):
                for t in T.thread_binding(width, "threadIdx.x"):
                    if t < limit:
                        B[row, j, t] = W[row, source(j, t, width)]

    a, b = numbers(3, 2 * width), np.zeros((3, 2, width), "int32")
    text = run(permute, gpu, a, b).source
    j, t = np.ogrid[:2, :width]
    np.testing.assert_array_equal(b, a[:, source(j, t, width)] * (t < limit))
    if gpu == "cuda":
        assert ("__shared__" in text) == ("__syncthreads" in text) == (shuffles is None)
        assert text.count("__shfl") == (shuffles or 0)


@pytest.mark.parametrize("width", [8, 12])
def test_each_row_of_threads_has_its_own_warp_memory_even_if_that_is_shared(run, gpu, width):
    @T.prim_func
    def mirror(A: T.Buffer((2, 3, width), "int32"), B: T.Buffer((2, 3, width), "int32")):
        for z in T.thread_binding(2, "threadIdx.z"):
            for y in T.thread_binding(3, "threadIdx.y"):
                for t in T.thread_binding(width, "threadIdx.x"):
                    W = T.alloc_buffer((width,), "int32", scope="warp")
                    W[t] = A[z, y, t]
                    B[z, y, t] = W[width - 1 - t]

    a, b = numbers(2, 3, width), np.zeros((2, 3, width), "int32")
    source = run(mirror, gpu, a, b).source
    assert gpu != "cuda" or ("__shared__" in source) == (width == 12)
    np.testing.assert_array_equal(b, a[..., ::-1])


def test_warp_memory_that_another_row_reads_is_shared(run, gpu):
    @T.prim_func
    def from_next_row(A: T.Buffer((24,), "int32"), B: T.Buffer((16,), "int32")):
        W = T.alloc_buffer((24,), "int32", scope="warp")
        for y in T.thread_binding(3, "threadIdx.y"):
            for t in T.thread_binding(8, "threadIdx.x"):
                W[y * 8 + t] = A[y * 8 + t]
                if y < 2:
                    B[y * 8 + t] = W[y * 8 + 8 + t]

    a, b = numbers(24), np.zeros(16, "int32")
    run(from_next_row, gpu, a, b)
    np.testing.assert_array_equal(b, a[8:])


@pytest.mark.parametrize("scope, size", [("shared.dyn", 128), ("shared", 10_000)])
def test_shared_buffers_that_take_turns_share_memory_and_get_barriers(run, scope, size):
    """Kind 11 of the faults."""

    @T.prim_func
    def mirrors(A: T.Buffer((50, 128), "int32"), B: T.Buffer((128,), "int32")):
        for t in T.thread_binding(128, "threadIdx.x"):
            kept = T.alloc_buffer((128,), "int32", scope=scope)
            kept[t] = t
            total = 0
            for r in range(50):
                P, Q = T.alloc_buffer((size,), "int32", scope=scope), T.alloc_buffer((size,), "int16", scope=scope)
                P[t] = A[r, t]
                total += P[127 - t] + kept[(t + r) % 128] - (t + r) % 128
                Q[t] = T.int16(A[r, t])
                total += 2 * Q[127 - t]
            B[t] = total

    a, b = numbers(50, 128), np.zeros(128, "int32")
    run(mirrors, f"cuda -max_shared_memory_per_block={4 * size + 512}", a, b)
    np.testing.assert_array_equal(b, 3 * a.sum(0)[::-1])


def test_a_chain_of_temporaries_needs_only_two_at_a_time(run, target):
    stages, k = [te.placeholder((37,), "int32", "A")], te.reduce_axis((0, 2))
    for _ in range(9):
        stages.append(te.compute((37,), lambda i, last=stages[-1]: te.sum(last[(i + k) % 37], k)))
    function, steps = te.create_prim_func([stages[0], stages[-1]]), {}
    _core.compile(td.IRModule.from_expr(function), target, observer=steps.__setitem__)
    assert len(re.findall(r"T\.alloc_buffer\((?!.*local)", steps["reuse_storage"].script())) == 2
    a, b = numbers(37), np.zeros(37, "int32")
    run(function, target, a, b)
    for _ in range(9):
        a = a + np.roll(a, -1)
    np.testing.assert_array_equal(b, a)


def test_a_temporary_that_a_loop_carries_keeps_its_storage(run, target):
    threads = (lambda n: T.thread_binding(n, "threadIdx.x")) if target != "llvm" else T.serial

    @T.prim_func
    def rounds(A: T.Buffer((9,), "int32")):
        old, new = T.alloc_buffer((9,), "int32"), T.alloc_buffer((9,), "int32")
        for i in threads(9):
            old[i] = A[i]
        for _ in range(3):
            for i in threads(9):
                A[i] += old[8 - i]
            for i in threads(9):
                new[i] = A[i] * 2
            for i in threads(9):
                A[i] = new[8 - i]

    a, expected = numbers(9), numbers(9)
    for _ in range(3):
        expected = (2 * (expected + a[::-1]))[::-1]
    run(rounds, target, a)
    np.testing.assert_array_equal(a, expected)


@pytest.mark.parametrize("is_uniform", [True, False])
def test_a_barrier_may_be_in_a_loop_on_a_variable_that_all_threads_have_alike(run, gpu, is_uniform):
    @T.prim_func
    def turns(count: T.Buffer((2,), "int32"), A: T.Buffer((2, 40), "int32")):
        for b in T.thread_binding(2, "blockIdx.x"):
            for t in T.thread_binding(40, "threadIdx.x"):
                S = T.alloc_shared((40,), "int32")
                left = count[b]
                if not is_uniform and t == 3:
                    left = 1
                while left > 0:
                    S[t] = A[b, t]
                    A[b, t] = S[(t + 1) % 40]
                    left -= 1

    if not is_uniform:
        with pytest.raises(td.ProgramError, match="different numbers of times"):
            td.compile(turns, gpu)
        return
    a = numbers(2, 40)
    expected = [np.roll(a[0], -3), np.roll(a[1], -7)]
    run(turns, gpu, np.array([3, 7], "int32"), a)
    np.testing.assert_array_equal(a, expected)


def test_the_active_mask_names_the_lanes_that_took_a_branch(run):
    @T.prim_func
    def active(A: T.Buffer((32,), "uint32")):
        with T.kernel():
            t = T.thread_id([32])
            if t % 4 == 1:
                A[t] = T.tvm_warp_activemask()

    a = np.zeros(32, "uint32")
    run(active, "cuda", a)
    assert all(mask >> lane & 1 and not mask & ~0x22222222 for lane, mask in list(enumerate(a.tolist()))[1::4])


@pytest.mark.parametrize("count", [0, 3])
def test_the_number_of_virtual_threads_may_be_symbolic(run, gpu, count):
    @T.prim_func
    def fill(n: T.int32, B: T.Buffer((3, 4), "int32")):
        for t in T.thread_binding(4, "threadIdx.x"):
            for v in T.thread_binding(n, "vthread"):
                own = T.alloc_local((2,), "int32")
                for j in range(2):
                    own[j] = v * 4 + t + j
                B[v, t] = own[1 - t % 2] + t % 2

    b = np.zeros((3, 4), "int32")
    run(fill, gpu, count, b)
    np.testing.assert_array_equal(b.ravel(), np.arange(1, 13) * (count > 0))


def test_threads_cannot_be_bound_around_a_block_that_owns_a_shared_buffer():
    @T.prim_func
    def doubled(A: T.Buffer((8,), "int32"), B: T.Buffer((8,), "int32")):
        for i in range(8):
            with T.sblock("B"):
                vi = T.axis.spatial(8, i)
                S = T.sblock_alloc_buffer((1,), "int32", scope="shared")
                S[0] = A[vi]
                B[vi] = S[0] * 2

    sch = td.Schedule(doubled)
    with pytest.raises(td.ScheduleError, match="one element of `S`"):
        sch.bind(sch.get_loops("B")[0], "threadIdx.x")


def test_virtual_threads_that_work_out_one_global_total_take_turns(run, gpu):
    A, k = te.placeholder((2, 5), "int32"), te.reduce_axis((0, 5))
    X = te.compute((2,), lambda i: te.sum(A[i, k], k), "X")
    sch = td.Schedule(te.create_prim_func([A, te.compute((4,), lambda i: X[i // 2] + i, "Y")]))
    (i,) = sch.get_loops("Y")
    sch.compute_at("X", i)
    sch.bind(i, "vthread.x")
    sch.bind(sch.add_unit_loop(i), "blockIdx.x")
    a, y = numbers(2, 5), np.zeros(4, "int32")
    run(sch, gpu, a, y)
    np.testing.assert_array_equal(y, a.sum(1).repeat(2) + np.arange(4))


@pytest.mark.parametrize("warps", [5, 6])
def test_a_fused_fetch_whose_split_is_uneven_still_fills_its_tile(run, gpu, warps):
    A, row, column = te.placeholder((32, 64), "int32"), te.reduce_axis((0, 32)), te.reduce_axis((0, 64))
    sums = te.compute((warps,), lambda i: te.sum(A[row, column] * (i + column), [row, column]), "sums")
    sch = td.Schedule(te.create_prim_func([A, sums]))
    warp = sch.get_loops("sums")[0]
    sch.bind(warp, "threadIdx.y")
    fetch = sch.cache_read("sums", 0, "shared")
    sch.compute_at(fetch, warp)
    sch.bind(sch.split(sch.fuse(*sch.get_loops(fetch)[-2:]), [None, warps, 32])[1], "threadIdx.y")
    a, result = numbers(32, 64), np.zeros(warps, "int32")
    run(sch, gpu, a, result)
    np.testing.assert_array_equal(result, [(a * (i + np.arange(64))).sum() for i in range(warps)])
