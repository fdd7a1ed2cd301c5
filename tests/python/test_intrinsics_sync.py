"""Barriers, votes, fences and clusters. The expected values follow the PTX manual, and hold on a GPU and simulated."""

import re

import numpy as np
import pytest
from hardware import distinct

from treadle.script import from_source
from treadle.script import tirx as T

intrinsics = pytest.mark.intrinsics


@intrinsics("cuda.cta_sync", "cuda.warp_sync")
def test_a_barrier_shows_each_thread_what_its_warp_or_block_stored(run):
    @T.prim_func
    def reverse(A: T.Buffer((96,), "int32"), B: T.Buffer((2, 96), "int32")):
        with T.kernel():
            t = T.thread_id([96])
            S = T.alloc_shared((96,), "int32")
            S[t] = A[t]
            T.cuda.warp_sync()
            B[0, t] = S[t ^ 31]
            T.cuda.cta_sync()
            B[1, t] = S[95 - t]

    a, b = distinct(96), np.zeros((2, 96), "int32")
    run(reverse, "cuda", a, b)
    np.testing.assert_array_equal(b, [a[np.arange(96) ^ 31], a[::-1]])


@intrinsics("cuda.thread_fence", "cuda.thread_fence_system")
@pytest.mark.parametrize(("writer", "reader"), [("gpu", "sys"), ("sys", "gpu")])
def test_fences_around_a_counter_show_the_last_block_what_the_others_stored(run, writer, reader):
    @T.prim_func
    def total(A: T.Buffer((7,), "int32"), Parts: T.Buffer((7,), "int32"), Out: T.Buffer((2,), "int32")):
        with T.kernel():
            b = T.cta_id([7])
            Parts[b] = A[b] * A[b]
            T.ptx.fence("acq_rel", writer)
            if T.cuda.atomic_add(Out.ptr_to([0]), 1) == 6:
                T.ptx.fence("sc", reader)
                for i in range(7):
                    Out[1] += Parts[i]

    a, out = distinct(7), np.zeros(2, "int32")
    run(total, "cuda", a, np.zeros(7, "int32"), out)
    assert out.tolist() == [7, a @ a]


@intrinsics("cuda.grid_sync")
def test_a_grid_barrier_orders_every_block_each_time(run):
    @T.prim_func
    def rotate(A: T.Buffer((6, 40), "int32")):
        with T.kernel():
            b, t = T.cta_id([6]), T.thread_id([40])
            for step in range(3):
                value = A[(b + 1) % 6, 39 - t]
                T.cuda.grid_sync()
                A[b, t] = value + step
                T.cuda.grid_sync()

    a = distinct(6, 40)
    expected = np.roll(a, -3, axis=0)[:, ::-1] + 3
    run(rotate, "cuda", a)
    np.testing.assert_array_equal(a, expected)


@intrinsics("cuda.syncthreads_and", "cuda.syncthreads_or")
def test_a_voting_barrier_tells_every_thread_of_all_and_of_any(run):
    @T.prim_func
    def votes(A: T.Buffer((4, 70), "int32"), B: T.Buffer((3, 4, 70), "int32")):
        with T.kernel():
            b, t = T.cta_id([4]), T.thread_id([70])
            S = T.alloc_shared((70,), "int32")
            S[t] = A[b, t]
            B[0, b, t] = T.cuda.syncthreads_and(A[b, t]) != 0
            B[1, b, t] = T.cuda.syncthreads_or(A[b, t] != 0) != 0
            B[2, b, t] = S[69 - t]

    t = np.arange(70)
    a, b = np.array([t + 2, t * 0, t == 69, t - 33], "int32"), np.zeros((3, 4, 70), "int32")
    run(votes, "cuda", a, b)
    np.testing.assert_array_equal(b, np.broadcast_arrays(a.all(1, keepdims=True), a.any(1, keepdims=True), a[:, ::-1]))


@intrinsics("cuda.ballot_sync")
def test_a_ballot_has_a_bit_for_each_lane_of_its_mask(run):
    @T.prim_func
    def ballots(A: T.Buffer((2, 32), "int32"), B: T.Buffer((2, 2, 32), "uint32")):
        with T.kernel():
            warp, lane = T.warp_id([2]), T.lane_id([32])
            B[0, warp, lane] = T.cuda.ballot_sync(0xFFFFFFFF, A[warp, lane] > 0)
            if lane < 12:
                B[1, warp, lane] = T.cuda.ballot_sync(0xFFF, A[warp, lane] > 0)

    a, b = distinct(2, 32), np.zeros((2, 2, 32), "uint32")
    run(ballots, "cuda", a, b)
    bits = ((a > 0) << np.arange(32)).sum(axis=1, keepdims=True)
    np.testing.assert_array_equal(b, np.broadcast_arrays(bits, np.where(np.arange(32) < 12, bits & 0xFFF, 0)))


@intrinsics("cuda.elect_sync")
def test_each_warp_elects_its_first_lane(run):
    @T.prim_func
    def elections(B: T.Buffer((3, 32), "int32")):
        with T.kernel():
            warp, lane = T.warp_id([3]), T.lane_id([32])
            with T.thread(T.filter(lane, T.ptx.elect_sync())):
                B[warp, lane] = warp + 1

    b = np.zeros((3, 32), "int32")
    run(elections, "cuda", b)
    np.testing.assert_array_equal(b, np.outer([1, 2, 3], np.arange(32) == 0))


@intrinsics("ptx.bar.sync", "ptx.bar.arrive")
def test_named_barriers_hand_rows_from_one_warp_to_two_while_a_fourth_stays_out(run):
    full, empty = 1, 2

    @T.prim_func
    def hand_over(A: T.Buffer((5, 32), "int32"), B: T.Buffer((5, 2, 32), "int32")):
        with T.kernel():
            warp, lane = T.warp_id([4]), T.lane_id([32])
            S = T.alloc_shared((32,), "int32")
            for row in range(5):
                if warp == 0:
                    S[lane] = A[row, lane]
                    T.ptx.bar.arrive(full, 96)
                    T.ptx.bar.sync(empty, 96)
                elif warp < 3:
                    T.ptx.bar.sync(full, 96)
                    B[row, warp - 1, lane] = S[lane ^ warp]
                    T.ptx.bar.arrive(empty, 96)

    a, b = distinct(5, 32), np.zeros((5, 2, 32), "int32")
    run(hand_over, "cuda", a, b)
    np.testing.assert_array_equal(b, a[:, np.arange(32) ^ [[1], [2]]])


def test_each_warpgroup_has_a_barrier_of_its_own(run):
    @T.prim_func
    def reverse(A: T.Buffer((2, 128), "int32")):
        with T.kernel():
            group, t = T.warpgroup_id([2]), T.thread_id_in_wg()
            S = T.alloc_shared((2, 128), "int32")
            S[group, t] = A[group, t]
            T.cuda.warpgroup_sync(group + 1)
            A[group, t] = S[group, 127 - t]

    a = distinct(2, 128)
    run(reverse, "cuda", a)
    np.testing.assert_array_equal(a, distinct(2, 128)[:, ::-1])


@intrinsics("cuda.nano_sleep", "cuda.clock64")
def test_the_clock_runs_on_while_a_thread_sleeps(run):
    @T.prim_func
    def times(B: T.Buffer((2,), "int64")):
        with T.kernel():
            B[0] = T.cuda.clock64()
            T.cuda.nano_sleep(200)
            B[1] = T.cuda.clock64()

    b = np.zeros(2, "int64")
    run(times, "cuda", b)
    assert b[1] > b[0]


@intrinsics("cuda.cvta_generic_to_shared")
@pytest.mark.parametrize("scope", ["shared", "shared.dyn"])
def test_a_shared_address_counts_bytes_from_an_aligned_start(run, scope):
    @T.prim_func
    def addresses(B: T.Buffer((2, 8), "uint32")):
        with T.kernel():
            t = T.thread_id([8])
            Odd = T.alloc_buffer((8, 3), "int8", scope=scope)
            S = T.alloc_buffer((8, 5), "float16", scope=scope, align=1024)
            B[0, t] = T.cuda.cvta_generic_to_shared(S.ptr_to([t, 1])) % 1024
            B[1, t] = T.cuda.cvta_generic_to_shared(Odd.ptr_to([t, 0])) - T.cuda.cvta_generic_to_shared(Odd.data)

    b = np.zeros((2, 8), "uint32")
    run(addresses, "cuda", b)
    np.testing.assert_array_equal(b, [np.arange(8) * 10 + 2, np.arange(8) * 3])


@intrinsics("ptx.setmaxnreg")
def test_values_survive_while_one_warpgroup_gives_registers_to_two(run):
    @T.prim_func
    def products(A: T.Buffer((3, 128), "int32")):
        with T.kernel():
            group, t = T.warpgroup_id([3]), T.thread_id_in_wg()
            value = A[group, t]
            if group == 0:
                T.ptx.setmaxnreg(False, 40)
                A[group, t] = -value
            else:
                T.ptx.setmaxnreg(True, 232)
                A[group, t] = value * value

    a = distinct(3, 128)
    expected = [-a[0], a[1] ** 2, a[2] ** 2]
    run(products, "cuda", a)
    np.testing.assert_array_equal(a, expected)


@pytest.mark.parametrize("dtype", ["int32", "int64", "float16", "float32"])
@pytest.mark.parametrize("width", [1, 4, 32])
def test_a_warp_reduction_gives_each_lane_the_result_of_its_group(run, dtype, width):
    @T.prim_func
    def reductions(A: T.Buffer((64,), dtype), B: T.Buffer((3, 64), dtype)):
        with T.kernel():
            t = T.thread_id([64])
            B[0, t] = T.cuda.warp_sum(A[t], width)
            B[1, t] = T.cuda.warp_max(A[t], width=width)
            B[2, t] = T.cuda.warp_min(A[t], width)

    a, b = distinct(64, dtype=dtype), np.zeros((3, 64), dtype)
    run(reductions, "cuda", a, b)
    groups = a.reshape(-1, width)
    np.testing.assert_array_equal(b, np.repeat([groups.sum(1), groups.max(1), groups.min(1)], width, axis=1))


@pytest.mark.parametrize("warps", [1, 2, 8])
def test_block_reductions_can_follow_each_other_through_one_scratch_space(run, warps):
    @T.prim_func
    def reductions(A: T.Buffer((warps * 2, 16), "float32"), B: T.Buffer((warps * 2, 16, 3), "float32")):
        with T.kernel():
            x, y = T.thread_id([16, warps * 2])
            S = T.alloc_shared((warps + 1,), "float32")
            B[y, x, 0] = T.cuda.cta_sum(A[y, x], warps, S.ptr_to([1]))
            B[y, x, 1] = T.cuda.cta_max(A[y, x], warps, S.ptr_to([1]))
            B[y, x, 2] = T.cuda.cta_min(A[y, x], warps, S.data)

    a, b = distinct(warps * 2, 16, dtype="float32"), np.zeros((warps * 2, 16, 3), "float32")
    run(reductions, "cuda", a, b)
    np.testing.assert_array_equal(b, np.broadcast_to([a.sum(), a.max(), a.min()], b.shape))


# Clusters.


@intrinsics("ptx.barrier.cluster.arrive", "ptx.barrier.cluster.wait")
@pytest.mark.parametrize("sides", [(2, 1, 1), (8, 1, 1), (2, 2, 1), (1, 3, 2)])
def test_a_block_reads_the_shared_memory_of_the_next_rank_and_x_counts_fastest(run, sides):
    size = int(np.prod(sides))

    @T.prim_func
    def rotate(A: T.Buffer((2, size, 40), "int32")):
        with T.kernel():
            cluster, t = T.cluster_id([2]), T.thread_id([40])
            x, y, z = T.cta_id_in_cluster(sides)
            rank = (z * sides[1] + y) * sides[0] + x
            S = T.alloc_shared((40,), "int32")
            S[t] = A[cluster, rank, t]
            T.cuda.cluster_sync()
            Next = T.decl_buffer((40,), "int32", T.ptx.map_shared_rank(S.ptr_to([0]), (rank + 1) % size))
            value = Next[39 - t]
            T.ptx.barrier.cluster.arrive()
            A[cluster, rank, t] = value
            T.ptx.barrier.cluster.wait()  # no block may end while another reads it

    a = distinct(2, size, 40)
    run(rotate, "cuda", a)
    np.testing.assert_array_equal(a, np.roll(distinct(2, size, 40), -1, axis=1)[..., ::-1])


@pytest.mark.parametrize("scope", ["shared", "shared.dyn"])
def test_blocks_store_and_add_into_the_shared_memory_of_the_first(run, scope):
    @T.prim_func
    def gather(A: T.Buffer((4, 8), "int32"), B: T.Buffer((5, 8), "int32")):
        with T.kernel():
            rank, t = T.cta_id_in_cluster([4]), T.thread_id([8])
            S = T.alloc_buffer((5, 8), "int32", scope=scope)
            First = T.decl_buffer((5, 8), "int32", S.data, peer=0)
            S[4, t] = 0
            T.cuda.cluster_sync()
            First.view(40)[rank * 8 + t] = A[rank, t]
            T.cuda.atomic_add(T.ptx.map_shared_rank(S.ptr_to([4, t]), 0), A[rank, t])
            T.cuda.cluster_sync()
            if rank == 0:
                for row in range(5):
                    B[row, t] = S[row, t]

    a, b = distinct(4, 8), np.zeros((5, 8), "int32")
    run(gather, "cuda", a, b)
    np.testing.assert_array_equal(b, [*a, a.sum(axis=0)])


def test_a_function_of_the_module_may_be_given_the_memory_of_another_block(run):
    module = from_source("""
        @I.ir_module
        class Module:
            @T.prim_func
            def main(A: T.Buffer((2,), "int32")):
                with T.kernel():
                    rank = T.cta_id_in_cluster([2])
                    S = T.alloc_shared((2,), "int32")
                    T.cuda.cluster_sync()
                    Module.put(T.ptx.map_shared_rank(S.ptr_to([1]), 1 - rank), A[rank])
                    T.cuda.cluster_sync()
                    A[rank] = S[1]

            @T.prim_func(private=True)
            def put(To: T.Buffer((1,), "int32"), value: T.int32):
                To[0] = value""")
    a = np.array([5, -7], "int32")
    run(module, "cuda", a)
    assert a.tolist() == [-7, 5]


# mbarriers.


@intrinsics("ptx.mbarrier.init", "ptx.mbarrier.arrive", "ptx.mbarrier.try_wait")
def test_a_ring_of_mbarriers_hands_rows_over_through_many_phases(run):
    @T.prim_func
    def ring(A: T.Buffer((11, 32), "int32"), B: T.Buffer((11, 2, 32), "int32")):
        with T.kernel():
            warp, lane = T.warp_id([3]), T.lane_id([32])
            S = T.alloc_shared((2, 32), "int32")
            full = T.alloc_shared((2,), "uint64")
            empty = T.alloc_shared((2,), "uint64")
            if warp == 0 and lane < 2:
                T.ptx.mbarrier.init(full.ptr_to([lane]), 32)
                T.ptx.mbarrier.init(empty.ptr_to([lane]), 64)
            T.cuda.cta_sync()
            for row in range(11):
                slot, phase = row % 2, row // 2 % 2
                if warp == 0:
                    T.ptx.mbarrier.try_wait(empty.ptr_to([slot]), phase ^ 1)  # a new barrier passes 1 at once
                    S[slot, lane] = A[row, lane]
                    T.ptx.mbarrier.arrive(full.ptr_to([slot]))
                else:
                    T.ptx.mbarrier.try_wait(full.ptr_to([slot]), phase)
                    B[row, warp - 1, lane] = S[slot, lane ^ warp]
                    T.ptx.mbarrier.arrive(empty.ptr_to([slot]))

    a, b = distinct(11, 32), np.zeros((11, 2, 32), "int32")
    run(ring, "cuda", a, b)
    np.testing.assert_array_equal(b, a[:, np.arange(32) ^ [[1], [2]]])


@intrinsics("ptx.mbarrier.test_wait")
def test_a_phase_ends_at_its_last_arrival(run):
    @T.prim_func
    def phases(B: T.Buffer((7, 2), "int32")):
        with T.kernel():
            bar = T.alloc_shared((1,), "uint64")
            T.ptx.mbarrier.init(bar.data, 3)
            for arrivals in range(7):
                for parity in range(2):
                    B[arrivals, parity] = T.ptx.mbarrier.test_wait(bar.data, parity)
                T.ptx.mbarrier.arrive(bar.data)

    b = np.zeros((7, 2), "int32")
    run(phases, "cuda", b)
    np.testing.assert_array_equal(b, np.arange(7)[:, None] // 3 % 2 != [0, 1])


@intrinsics("ptx.fence.mbarrier_init")
def test_a_block_signals_the_mbarrier_of_another(run):
    @T.prim_func
    def exchange(A: T.Buffer((2, 32), "int32")):
        with T.kernel():
            rank, t = T.cta_id_in_cluster([2]), T.thread_id([32])
            S = T.alloc_shared((32,), "int32")
            bar = T.alloc_shared((1,), "uint64")
            if t == 0:
                T.ptx.mbarrier.init(bar.data, 1)
                T.ptx.fence.mbarrier_init()
            T.cuda.cluster_sync()
            Other = T.decl_buffer((32,), "int32", S.data, peer=1 - rank)
            Other[t] = A[rank, t]
            T.cuda.cta_sync()
            T.ptx.mbarrier.arrive(bar.data, cta_id=1 - rank, pred=t == 5)
            T.ptx.mbarrier.try_wait(bar.data, 0)
            A[rank, t] = S[31 - t]
            T.cuda.cluster_sync()

    a = distinct(2, 32)
    source = run(exchange, "cuda", a).source
    np.testing.assert_array_equal(a, distinct(2, 32)[::-1, ::-1])
    assert "arrive.relaxed" not in source


@pytest.mark.parametrize(
    ("stores_first", "arrivals"), [(False, ["relaxed", "", "relaxed"]), (True, ["", "", "relaxed"])]
)
def test_a_clusters_barrier_is_a_fence_wherever_that_could_show(run, stores_first, arrivals):
    @T.prim_func
    def reverse(A: T.Buffer((2, 32), "int32")):
        with T.kernel():
            rank, t = T.cta_id_in_cluster([2]), T.thread_id([32])
            S = T.alloc_shared((32,), "int32")
            if stores_first:
                S[t] = 0
            T.ptx.fence.mbarrier_init()
            T.cuda.cluster_sync()
            S[t] = A[rank, t]
            T.cuda.cluster_sync()
            A[rank, t] = S[31 - t]
            T.cuda.cluster_sync()

    a = distinct(2, 32)
    body = run(reverse, "cuda", a).source.partition("__global__")[2]
    np.testing.assert_array_equal(a, distinct(2, 32)[:, ::-1])
    assert re.findall(r"cluster.arrive.?(relaxed|)", body) == arrivals
