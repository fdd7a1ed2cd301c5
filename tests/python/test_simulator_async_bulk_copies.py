"""The faults of bulk copies, each in a kernel that has it and in a repaired twin that has not."""

import numpy as np
import pytest
from hardware import descriptor, distinct, new_barrier
from twins import fault_unless, lines_of

import treadle as td
from treadle.script import tirx as T

pytestmark = pytest.mark.usefixtures("simulated")
line_of = lines_of(__file__)
cp, tma = T.ptx.cp_async, T.ptx.cp_async.bulk

# Bulk loads


@T.inline
def load_row(S, A, row, bar, uses_map):
    if uses_map is None:
        tma(S.data, A.ptr_to([row, 0]), 128, bar)
    else:
        tma.tensor.g2c(2, S.data, bar, uses_map, 0, 1, "", 0, row)


@pytest.mark.parametrize("has_map", [False, True])
@pytest.mark.parametrize("mistake", ["", "no wait", "only a barrier", "other parity"])
def test_a_bulk_load_is_read_after_the_wait_for_its_phase(run, has_map, mistake):
    @T.prim_func
    def rows(A: T.Buffer((2, 32), "int32"), B: T.Buffer((2, 32), "int32")):
        boxes = descriptor(A, (1, 32)) if has_map else None
        with T.kernel():
            t = T.thread_id([32])
            S = T.alloc_shared((32,), "int32", align=128)
            bar = new_barrier(t)
            for row in [0, 1]:
                if t == 0:
                    T.ptx.mbarrier.arrive.expect_tx(bar, 128)
                    load_row(S, A, row, bar, boxes)
                if row == 0 or not mistake:
                    T.ptx.mbarrier.try_wait(bar, row)
                elif mistake == "only a barrier":
                    T.cuda.cta_sync()
                elif mistake == "other parity":
                    T.ptx.mbarrier.try_wait(bar, 0)  # the stale wait
                B[row, t] = S[t]  # the early read
                T.cuda.cta_sync()

    a, b = distinct(2, 32), np.zeros((2, 32), "int32")
    early = (
        line_of("the early read") + r"error: race: .* reads `S\[0\]`, which a bulk copy to block 0 may still be writing"
    )
    stale = line_of("the stale wait") + r"error: wrong phase: .* waits for `bar\[0\]` with parity 0"
    with fault_unless(not mistake, stale if mistake == "other parity" else early):
        run(rows, "cuda", a, b)
        np.testing.assert_array_equal(b, a)


@pytest.mark.parametrize("announces_first", [False, True])
@pytest.mark.parametrize("expected", [0, 64, 128, 192, 256, 272])
def test_a_phase_expects_just_the_bytes_that_its_copies_bring(run, expected, announces_first):
    @T.prim_func
    def halves(A: T.Buffer((2, 32), "int32"), B: T.Buffer((32,), "int32")):
        with T.kernel():
            t = T.thread_id([32])
            S = T.alloc_shared((2, 32), "int32", align=16)
            bar = new_barrier(t)
            for step in ["announce", 0, 1] if announces_first else [0, 1, "announce"]:
                if step == "announce":
                    T.ptx.mbarrier.arrive.expect_tx(bar, expected, pred=t == 0)  # the announcement
                elif t == 0:
                    tma(S.ptr_to([step, 0]), A.ptr_to([step, 0]), 128, bar)
            T.ptx.mbarrier.try_wait(bar, 0)
            B[t] = S[0, t]

    a, b = distinct(2, 32), np.zeros(32, "int32")
    kind = "deadlock" if expected > 256 else "wrong byte count"
    with fault_unless(
        expected == 256, f"error: {kind}: .* expects {expected} bytes, but copies bring.*" + line_of("the announcement")
    ):
        run(halves, "cuda", a, b)
        np.testing.assert_array_equal(b, a[0])


def test_a_block_does_not_end_before_its_load(run, repaired):
    @T.prim_func
    def prefetch(A: T.Buffer((32,), "int32")):
        with T.kernel():
            S = T.alloc_shared((32,), "int32", align=16)
            bar = new_barrier(0)
            T.ptx.mbarrier.arrive.expect_tx(bar, 128)
            tma(S.data, A.data, 128, bar)  # the unused load
            if repaired:
                T.ptx.mbarrier.try_wait(bar, 0)

    with fault_unless(repaired, line_of("the unused load") + "error: early exit: block 0 may end while a bulk copy"):
        run(prefetch, "cuda", distinct(32))


@pytest.mark.parametrize("written", ["source", "destination"])
@pytest.mark.parametrize("space", [None, "shared", "global", ""])
def test_a_load_after_ordinary_stores_needs_a_fence_for_their_space(run, written, space):
    @T.prim_func
    def through(A: T.Buffer((32,), "int32"), B: T.Buffer((32,), "int32")):
        with T.kernel():
            t = T.thread_id([32])
            S = T.alloc_shared((32,), "int32", align=16)
            bar = new_barrier(t)
            if written == "source":
                A[t] = -A[t]
            else:
                S[t] = 999
            if space is not None:
                T.ptx.fence.proxy_async(space)
            T.cuda.cta_sync()
            if t == 0:
                T.ptx.mbarrier.arrive.expect_tx(bar, 128)
                tma(S.data, A.data, 128, bar)
            T.ptx.mbarrier.try_wait(bar, 0)
            B[t] = S[t]

    a, b, needed = distinct(32), np.zeros(32, "int32"), "global" if written == "source" else "shared"
    with fault_unless(space in ("", needed), rf'missing fence: a bulk copy .*proxy_async\("{needed}"\)'):
        run(through, "cuda", a, b)
        np.testing.assert_array_equal(b, a)


# Bulk stores


@pytest.mark.parametrize("has_map", [False, True])
@pytest.mark.parametrize(
    ("steps", "fault"),
    [
        ("write fence barrier store commit wait barrier", ""),
        ("write barrier fence store commit wait barrier", ""),
        ("write barrier store commit wait barrier", "missing fence"),
        ("fence write barrier store commit wait barrier", "missing fence"),
        ("write own_fence barrier store commit wait barrier", "missing fence: .* which thread [1-9]"),
        ("write fence store commit wait barrier", "race"),
        ("write fence barrier store wait barrier", "race: .* writes .* a bulk copy .* may still be reading"),
        ("write fence barrier store commit barrier", "race: .* writes .* a bulk copy .* may still be reading"),
        ("write fence barrier store commit wait", "race: .*a bulk copy of thread 0"),
        ("wait barrier write fence barrier store commit", "early exit: .* still reads its shared memory"),
    ],
)
def test_a_tile_is_fenced_before_its_store_and_kept_until_that_has_read_it(run, has_map, steps, fault):
    @T.prim_func
    def rows(B: T.Buffer((2, 64), "int32")):
        boxes = descriptor(B, (1, 64)) if has_map else None
        with T.kernel():
            t = T.thread_id([64])
            S = T.alloc_shared((64,), "int32", align=128)
            for row in range(2):
                for step in steps.split():
                    if step == "write":
                        S[t] = row * 100 - t  # the tile's write
                    elif step == "barrier":
                        T.cuda.cta_sync()
                    elif step == "fence":
                        T.ptx.fence.proxy_async("shared")
                    elif t == 0:
                        if step == "own_fence":
                            T.ptx.fence.proxy_async("shared")
                        elif step == "commit":
                            tma.commit_group()
                        elif step == "wait":
                            tma.wait_group(0)
                        elif has_map:
                            tma.tensor.s2g(2, S.data, boxes, "", 0, row)
                        else:
                            tma(B.ptr_to([row, 0]), S.data, 256)

    b = np.zeros((2, 64), "int32")
    with fault_unless(not fault, fault + (".*" + line_of("the tile's write") if "fence" in fault else "")):
        run(rows, "cuda", b)
        np.testing.assert_array_equal(b, [[0], [100]] - np.arange(64))


@pytest.mark.parametrize("steps", ["commit wait fence", "commit fence wait"])
def test_what_cp_async_wrote_is_fenced_after_its_wait(run, steps):
    @T.prim_func
    def through(A: T.Buffer((32,), "int32"), B: T.Buffer((32,), "int32")):
        with T.kernel():
            t = T.thread_id([32])
            S = T.alloc_shared((32,), "int32")
            cp(S.ptr_to([31 - t]), A.ptr_to([t]), 4)
            for step in steps.split():
                {"commit": cp.commit_group, "wait": cp.wait_group, "fence": T.ptx.fence.proxy_async}[step]()
            T.cuda.cta_sync()
            if t == 0:
                tma(B.data, S.data, 128)
                tma.commit_group()
                tma.wait_group(0)

    a, b = distinct(32), np.zeros(32, "int32")
    with fault_unless(steps.endswith("fence"), "missing fence: .* which a `cp.async` of thread 31 .* has written"):
        run(through, "cuda", a, b)
        np.testing.assert_array_equal(b, a[::-1])


def test_what_a_store_wrote_is_read_only_after_a_wait_for_more_than_its_reads(run, repaired):
    @T.prim_func
    def double(A: T.Buffer((4,), "int32")):
        with T.kernel():
            S = T.alloc_shared((4,), "int32", align=16)
            for i in range(4):
                S[i] = i - 2
            T.ptx.fence.proxy_async()
            tma(A.data, S.data, 16)
            tma.commit_group()
            tma.wait_group(0, read=True)
            tma.wait_group(0, read=not repaired)
            A[0] *= 2

    a = np.zeros(4, "int32")
    with fault_unless(repaired, r"race: .* reads `A\[0\]`, which a bulk copy .* may still be writing.*read=False"):
        run(double, "cuda", a)
        assert a.tolist() == [-4, -1, 0, 1]


@pytest.mark.parametrize("columns", [5, 6])
def test_an_unwritten_part_of_a_tile_may_only_be_stored_past_the_edge(run, columns):
    @T.prim_func
    def store(B: T.Buffer((columns,), "int32")):
        boxes = descriptor(B, (8,))
        with T.kernel():
            S = T.alloc_shared((8,), "int32", align=128)
            for i in range(5):
                S[i] = i - 2
            T.ptx.fence.proxy_async()
            tma.tensor.s2g(1, S.data, boxes, "", 0)
            tma.commit_group()
            tma.wait_group(0)

    b = np.zeros(columns, "int32")
    with fault_unless(columns == 5, r"uninitialised: thread 0 of block 0 reads `S\[5\]`"):
        run(store, "cuda", b)
        assert b.tolist() == [-2, -1, 0, 1, 2]


# What the hardware rejects


@pytest.mark.parametrize(
    ("to", "start", "size", "fault"),
    [
        (4, 8, 32, ""),
        (1, 0, 16, r"misaligned: .* writes `S\[1\]` by a copy, but its address is 4 past a multiple of 16"),
        (0, 2, 16, r"misaligned: .* reads `A\[2\]` by a copy"),
        (0, 0, 24, "misaligned: .* copies 24 bytes in bulk"),
        (0, 12, 32, r"out of bounds: .* reads `A\[12\]` and the 7 after it"),
        (8, 0, 32, r"out of bounds: .* writes `S\[8\]` and the 7 after it"),
    ],
)
def test_a_bulk_copy_is_of_whole_aligned_pieces_within_its_buffers(run, to, start, size, fault):
    @T.prim_func
    def copy(A: T.Buffer((16,), "int32"), B: T.Buffer((1,), "int32"), i: T.int32, j: T.int32, count: T.int32):
        with T.kernel():
            S = T.alloc_shared((12,), "int32", align=16)
            bar = new_barrier(0)
            T.ptx.mbarrier.arrive.expect_tx(bar, count)
            tma(S.ptr_to([i]), A.ptr_to([j]), count, bar)
            T.ptx.mbarrier.try_wait(bar, 0)
            B[0] = S[11]

    a, b = distinct(16), np.zeros(1, "int32")
    with fault_unless(not fault, fault):
        run(copy, "cuda", a, b, to, start, size)
        assert b[0] == a[15]


@pytest.mark.parametrize(
    ("start", "column", "row", "fault"),
    [
        (32, 4, 2, ""),
        (4, 0, 0, r"misaligned: .* `S\[4\]` by a copy, but its address is 16 past a multiple of 128"),
        (64, 0, 0, r"out of bounds: .* `S\[64\]` and the 7 after it"),
        (0, 1, 0, "misaligned: .* box of `B` from column 1"),
        (0, 0, -1, "out of bounds: .* at a negative coordinate"),
        (0, 0, 3, "out of bounds: .* inside its tensor map, but outside `B`"),
    ],
)
def test_a_box_starts_where_the_hardware_allows_and_lies_in_its_buffers(run, start, column, row, fault):
    @T.prim_func
    def store(B: T.Buffer((4, 8), "int32"), i: T.int32, x: T.int32, y: T.int32):
        too_tall = T.meta_var(T.ptx.tensor_map(B.data, 0, 0, False, 8, 5, 32, 4, 2, 1, 1))
        with T.kernel():
            S = T.alloc_shared((68,), "int32", align=128)
            for k in range(68):
                S[k] = k
            T.ptx.fence.proxy_async()
            tma.tensor.s2g(2, S.ptr_to([i]), too_tall, "", x, y)
            tma.commit_group()
            tma.wait_group(0)

    b = np.zeros((4, 8), "int32")
    with fault_unless(not fault, fault):
        run(store, "cuda", b, start, column, row)
        np.testing.assert_array_equal(b, np.pad(np.arange(32, 40).reshape(2, 4), [(2, 0), (4, 0)]))


def test_a_box_narrower_than_its_swizzle_is_left_to_a_real_gpu(run):
    @T.prim_func
    def store(B: T.Buffer((8, 8), "int32")):
        boxes = descriptor(B, (8, 8), swizzle=128)
        with T.kernel():
            S = T.alloc_shared((256,), "int32", align=1024)
            tma.tensor.s2g(2, S.data, boxes, "", 0, 0)  # the narrow box

    with pytest.raises(td.DeviceError, match=line_of("the narrow box") + "error: the simulator cannot run .* narrower"):
        run(store, "cuda", distinct(8, 8))
