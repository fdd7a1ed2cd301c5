"""The faults of mbarriers, named barriers, clusters and grids, each with a repaired twin."""

import numpy as np
import pytest
from hardware import distinct, new_barrier
from twins import fault_unless, lines_of

import treadle as td
from treadle.script import tirx as T

pytestmark = pytest.mark.usefixtures("simulated")
line_of = lines_of(__file__)
mbarrier = T.ptx.mbarrier

# mbarriers


@pytest.mark.parametrize("producer", [0, 2])
@pytest.mark.parametrize(
    ("mistake", "fault"),
    [
        ({}, ""),
        ({"full_count": 33}, r"deadlock: .* phase 0 of `full\[0\]`, which gets only 32 of its 33 arrivals"),
        ({"full_count": 31}, r"wrong phase: .* `full\[0\]`, which makes 32 arrivals in a phase that counts 31"),
        ({"empty_count": 32}, r"wrong phase: .* `empty\[0\]` in its phase 1, but comes after no wait for phase 0"),
        ({"empty_count": 96}, r"deadlock: .* phase 0 of `empty\[0\]`, which gets only 64 of its 96 arrivals"),
        ({"empty_flip": 0}, r"deadlock: .* gets only 0 .*a new mbarrier passes 1 at once"),
        ({"full_flip": 1}, "race|deadlock|wrong phase"),
        ({"period": 99}, "race|deadlock|wrong phase"),
    ],
    ids=str,
)
def test_a_ring_needs_the_right_counts_and_parities(run, producer, mistake, fault):
    def ring(full_count=32, empty_count=64, full_flip=0, empty_flip=1, period=2):
        @T.prim_func
        def hand_over(A: T.Buffer((7, 32), "int32"), B: T.Buffer((3, 7, 32), "int32")):
            with T.kernel():
                warp, lane = T.warp_id([3]), T.lane_id([32])
                S = T.alloc_shared((2, 32), "int32")
                full, empty = T.alloc_shared((2,), "uint64"), T.alloc_shared((2,), "uint64")
                if warp == 1 and lane < 2:
                    mbarrier.init(full.ptr_to([lane]), full_count)
                    mbarrier.init(empty.ptr_to([lane]), empty_count)
                T.cuda.cta_sync()
                for row in range(7):
                    slot, phase = row % 2, row // period % 2
                    if warp == producer:
                        mbarrier.try_wait(empty.ptr_to([slot]), phase ^ empty_flip)
                        S[slot, lane] = A[row, lane]
                        mbarrier.arrive(full.ptr_to([slot]))
                    else:
                        mbarrier.try_wait(full.ptr_to([slot]), phase ^ full_flip)
                        B[warp, row, lane] = S[slot, 31 - lane]
                        mbarrier.arrive(empty.ptr_to([slot]))

        return hand_over

    a, b = distinct(7, 32), np.zeros((3, 7, 32), "int32")
    with fault_unless(not fault, fault):
        run(ring(**mistake), "cuda", a, b)
        np.testing.assert_array_equal(np.delete(b, producer, 0), [a[:, ::-1]] * 2)


def test_one_lane_arrives_for_its_warp_only_after_a_warp_barrier(run, repaired):
    @T.prim_func
    def hand_over(A: T.Buffer((32,), "int32"), B: T.Buffer((32,), "int32")):
        with T.kernel():
            t = T.thread_id([64])
            S = T.alloc_shared((32,), "int32")
            bar = new_barrier(t)
            if t < 32:
                S[t] = A[t]
                if repaired:
                    T.cuda.warp_sync()
                if T.ptx.elect_sync():
                    mbarrier.arrive(bar)
            else:
                mbarrier.try_wait(bar, 0)
                B[t - 32] = S[t - 32]

    a, b = distinct(32), np.zeros(32, "int32")
    with fault_unless(repaired, r"race: thread 33 of block 0 reads `S\[1\]`"):
        run(hand_over, "cuda", a, b)
        np.testing.assert_array_equal(b, a)


@pytest.mark.parametrize("leader", [0, 32])
def test_a_warp_that_nobody_waits_for_may_miss_its_phase(run, repaired, leader):
    @T.prim_func
    def phases(B: T.Buffer((64,), "int32")):
        with T.kernel():
            t = T.thread_id([64])
            bar = new_barrier(t)
            for phase in range(2):
                mbarrier.arrive(bar, pred=t == leader)  # the arrival that overtakes
                mbarrier.try_wait(bar, phase)  # the slow wait
                if repaired:
                    T.cuda.cta_sync()
            B[t] = t

    b = np.zeros(64, "int32")
    missed = line_of("the slow wait") + f"error: wrong phase: thread {32 - leader} .* parity 0, .* the end of phase 1"
    with fault_unless(repaired, missed + ".*" + line_of("the arrival that overtakes")):
        run(phases, "cuda", b)
        np.testing.assert_array_equal(b, np.arange(64))


def test_a_wait_for_the_second_phase_alone_may_pass_before_the_first(run, repaired):
    @T.prim_func
    def late(B: T.Buffer((2,), "int32")):
        with T.kernel():
            t = T.thread_id([64])
            bar = new_barrier(t)
            if t == 0:
                mbarrier.arrive(bar)
                mbarrier.try_wait(bar, 0)
            if repaired:
                T.cuda.cta_sync()
            if t == 0:
                B[0] = 7
                mbarrier.arrive(bar)
            if t == 32:
                mbarrier.try_wait(bar, 1)  # the wait that skips
                B[1] = B[0]

    b = np.zeros(2, "int32")
    with fault_unless(repaired, line_of("the wait that skips") + "error: wrong phase: .* the end of phase 0"):
        run(late, "cuda", b)
        assert b.tolist() == [7, 7]


@pytest.mark.parametrize(
    ("steps", "fault"),
    [
        ("init barrier use", ""),
        ("init barrier use barrier init barrier use", ""),
        ("use", r"uninitialised: .* uses `bar\[0\]`, which is not an initialised mbarrier"),
        ("init use", r"race: .* `bar\[0\]`"),
        ("init store barrier use", "not an initialised mbarrier"),
        ("init barrier use init", r"race: .* writes `bar\[0\]`"),
    ],
)
def test_an_mbarrier_is_initialised_before_all_of_its_uses_and_not_during_them(run, steps, fault):
    @T.prim_func
    def life(B: T.Buffer((64,), "int32")):
        with T.kernel():
            t = T.thread_id([64])
            bar = T.alloc_shared((1,), "uint64")
            for step in steps.split():
                if step == "barrier":
                    T.cuda.cta_sync()
                elif step == "use":
                    mbarrier.arrive(bar.data)
                    mbarrier.try_wait(bar.data, 0)
                    B[t] += 1
                elif t == 0:
                    if step == "init":
                        mbarrier.init(bar.data, 64)
                    else:
                        bar[0] = 0

    b = np.zeros(64, "int32")
    with fault_unless(not fault, fault):
        run(life, "cuda", b)
        assert set(b) == {steps.count("use")}


def test_a_loop_may_poll_an_mbarrier_that_another_warp_completes(run, repaired):
    @T.prim_func
    def poll(B: T.Buffer((2,), "int32")):
        with T.kernel():
            t = T.thread_id([64])
            bar = new_barrier(t, 1 if repaired else 2)
            if t == 0:
                while not mbarrier.test_wait(bar, 0):  # the polling loop
                    T.cuda.nano_sleep(20)
                B[1] = B[0]
            if t == 63:
                B[0] = 7
                mbarrier.arrive(bar)

    b = np.zeros(2, "int32")
    with fault_unless(repaired, line_of("the polling loop") + "error: deadlock"):
        run(poll, "cuda", b)
        assert b.tolist() == [7, 7]


@pytest.mark.parametrize(
    ("start", "count", "parity", "fault"),
    [
        (2, 1, 0, ""),
        (1, 1, 0, "misaligned"),
        (4, 1, 0, "out of bounds"),
        (0, 0, 0, "invalid operand: .* 0 as `count`"),
        (0, 1, 2, "invalid operand: .* 2 as `phase`"),
    ],
)
def test_the_operands_of_an_mbarrier_are_checked_when_it_runs(run, start, count, parity, fault):
    @T.prim_func
    def once(i: T.int32, arrivals: T.int32, phase: T.int32, B: T.Buffer((1,), "int32")):
        with T.kernel():
            S = T.alloc_shared((4,), "int32", align=16)
            mbarrier.init(S.ptr_to([i]), arrivals)
            mbarrier.arrive(S.ptr_to([i]))
            B[0] = mbarrier.test_wait(S.ptr_to([i]), phase)

    b = np.zeros(1, "int32")
    with fault_unless(not fault, fault):
        run(once, "cuda", start, count, parity, b)
        assert b[0] == 1


# Named barriers and registers


@pytest.mark.parametrize(
    ("given", "taken", "fault"),
    [
        ((1, 64), (1, 64), ""),
        ((1, 96), (1, 96), "deadlock: .* barrier 1, which gets only 64 of its 96 threads"),
        ((1, 64), (2, 64), "deadlock: .* barrier 2, which gets only 32 of its 64 threads"),
        ((1, 64), (1, 96), "divergent barrier: .* counts 96 threads at barrier 1, but another counts 64"),
        ((1, 32), (1, 32), "race"),
        ((0, 64), (0, 64), "divergent barrier: .* comes to barrier 0 while other threads use it"),
        ((16, 64), (16, 64), "invalid operand: .* names barrier 16"),
        ((1, 48), (1, 48), "invalid operand: .* for 48 threads"),
    ],
)
def test_the_warps_at_a_named_barrier_agree_on_its_number_and_its_size(run, given, taken, fault):
    @T.prim_func
    def hand_over(A: T.Buffer((32,), "int32"), B: T.Buffer((32,), "int32"), Names: T.Buffer((2, 2), "int32")):
        with T.kernel():
            warp, lane = T.warp_id([3]), T.lane_id([32])
            S = T.alloc_shared((32,), "int32")
            if warp == 0:
                S[lane] = A[lane]
                T.ptx.bar.arrive(Names[0, 0], Names[0, 1])
            elif warp == 1:
                T.ptx.bar.sync(Names[1, 0], Names[1, 1])
                B[lane] = S[31 - lane]
            T.cuda.cta_sync()

    a, b = distinct(32), np.zeros(32, "int32")
    with fault_unless(not fault, fault):
        run(hand_over, "cuda", a, b, np.array([given, taken], "int32"))
        np.testing.assert_array_equal(b, a[::-1])


def test_arriving_at_a_named_barrier_tells_a_thread_nothing(run, repaired):
    @T.prim_func
    def swap(A: T.Buffer((64,), "int32")):
        with T.kernel():
            t = T.thread_id([64])
            S = T.alloc_shared((64,), "int32")
            S[t] = A[t]
            if t < 32:
                T.ptx.bar.sync(1, 64)
            else:
                (T.ptx.bar.sync if repaired else T.ptx.bar.arrive)(1, 64)
            A[t] = S[63 - t]

    a = distinct(64)
    with fault_unless(repaired, "race: thread 32 of block 0 reads"):
        run(swap, "cuda", a)
        np.testing.assert_array_equal(a, distinct(64)[::-1])


@pytest.mark.parametrize("giver", [0, 2])
@pytest.mark.parametrize(("kept", "wanted", "fits"), [(40, 232, True), (24, 240, True), (40, 240, False)])
def test_warpgroups_take_no_more_registers_than_another_gives_up(run, giver, kept, wanted, fits):
    @T.prim_func
    def share(A: T.Buffer((3, 128), "int32")):
        with T.kernel():
            group, t = T.warpgroup_id([3]), T.thread_id_in_wg()
            if group == giver:
                T.ptx.setmaxnreg(False, kept)
            else:
                T.ptx.setmaxnreg(True, wanted)  # the request
            A[group, t] = 1

    a = np.zeros((3, 128), "int32")
    with fault_unless(fits, line_of("the request") + "error: deadlock: .* waits for registers.* starts with 168"):
        run(share, "cuda", a)
        assert a.all()


# Clusters and grids


@pytest.mark.parametrize(
    ("steps", "fault"),
    [
        ("write arrive wait read arrive wait", ""),
        ("write arrive wait read", r"early exit: block 0 may end while thread \d+ of block 1 still reads"),
        ("write arrive wait read arrive", "early exit"),
        ("write arrive wait arrive read wait", "early exit"),
        ("write read arrive wait", "race: .* shared memory of block 1, which may not have started"),
        ("arrive write wait read arrive wait", r"race: thread \d+ of block \d reads"),
        ("write arrive arrive wait", "divergent barrier: .* again, with no wait"),
        ("write wait", "deadlock: .* at which it has not arrived"),
    ],
)
def test_a_peers_memory_is_read_between_two_cluster_barriers(run, steps, fault):
    @T.prim_func
    def swap(A: T.Buffer((2, 40), "int32")):
        with T.kernel():
            rank, t = T.cta_id_in_cluster([2]), T.thread_id([40])
            S = T.alloc_shared((40,), "int32")
            Other = T.decl_buffer((40,), "int32", S.data, peer=1 - rank)
            for step in steps.split():
                if step == "write":
                    S[t] = A[rank, t]
                elif step == "read":
                    A[rank, t] = Other[t]  # the peer's read
                else:
                    getattr(T.ptx.barrier.cluster, step)()

    a = distinct(2, 40)
    with fault_unless(not fault, (line_of("the peer's read") if "read" in steps else "") + "error: " + fault):
        run(swap, "cuda", a)
        np.testing.assert_array_equal(a, distinct(2, 40)[::-1])


@pytest.mark.parametrize("blocks", [4, 5])
def test_each_lane_may_reach_another_block_of_its_cluster(run, blocks):
    @T.prim_func
    def transpose(A: T.Buffer((4, 4), "int32"), B: T.Buffer((4, 4), "int32")):
        with T.kernel():
            rank, t = T.cta_id_in_cluster([4]), T.thread_id([4])
            S = T.alloc_shared((4,), "int32")
            bar = new_barrier(t, 4)
            T.cuda.cluster_sync()
            to = (rank + t + 1) % blocks
            Theirs = T.decl_buffer((4,), "int32", S.data, peer=to)
            Theirs[rank] = A[rank, to % 4]
            mbarrier.arrive(bar, cta_id=to)
            mbarrier.try_wait(bar, 0)  # after which no other block has more to do here
            B[rank, t] = S[t]

    a, b = distinct(4, 4), np.zeros((4, 4), "int32")
    with fault_unless(blocks == 4, "out of bounds: .* rank 4, but its cluster has only 4"):
        run(transpose, "cuda", a, b)
        np.testing.assert_array_equal(b, a.T)


def test_a_cluster_barrier_orders_only_its_own_blocks(run, repaired):
    @T.prim_func
    def rotate(A: T.Buffer((4,), "int32"), B: T.Buffer((4,), "int32")):
        with T.kernel(cluster=[2]):
            b = T.cta_id([4])
            A[b] = b - 7
            T.cuda.cluster_sync()
            B[b] = A[b ^ (1 if repaired else 2)]

    b = np.zeros(4, "int32")
    with fault_unless(repaired, "race: thread 0 of block 2 writes .* no barrier spans blocks"):
        run(rotate, "cuda", np.zeros(4, "int32"), b)
        assert b.tolist() == [-6, -7, -4, -5]


def test_a_thread_that_waits_elsewhere_holds_up_its_cluster(run, repaired):
    @T.prim_func
    def mixed(A: T.Buffer((2,), "int32")):
        with T.kernel():
            rank, t = T.cta_id_in_cluster([2]), T.thread_id([64])
            if t < 32 or repaired:
                T.cuda.cluster_sync()  # the cluster's barrier
            T.cuda.cta_sync()  # the block's barrier
            A[rank] = 1

    a = np.zeros(2, "int32")
    with fault_unless(
        repaired, line_of("the cluster's barrier") + "error: deadlock.*" + line_of("the block's barrier")
    ):
        run(mixed, "cuda", a)
        assert a.all()


@T.prim_func
def rotate_over_the_grid(A: T.Buffer(("n",), "int32"), takers: T.int32):
    with T.kernel():
        b, t = T.cta_id([A.shape[0]]), T.thread_id([1024])
        if b < takers:
            value = A[(b + 1) % A.shape[0]]
            T.cuda.grid_sync()  # the grid's barrier
            if t == 0:
                A[b] = value


def test_every_block_reaches_a_grid_barrier(run, repaired):
    a = distinct(3)
    with fault_unless(repaired, line_of("the grid's barrier") + "error: deadlock: .* only 2 of its 3 blocks reach"):
        run(rotate_over_the_grid, "cuda", a, 3 if repaired else 2)
        np.testing.assert_array_equal(a, np.roll(distinct(3), -1))


def test_the_blocks_at_a_grid_barrier_fit_on_the_gpu_together(run):
    with pytest.raises(td.DeviceError, match="all of its 265 blocks, but the GPU holds only 264 at once"):
        run(rotate_over_the_grid, "cuda", distinct(265), 265)
