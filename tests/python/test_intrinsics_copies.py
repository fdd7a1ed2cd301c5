"""`cp.async` and TMA. The expected values follow the PTX manual, and hold on a GPU and simulated."""

import math

import ml_dtypes
import numpy as np
import pytest
from hardware import descriptor, distinct, new_barrier, swizzled

from treadle.script import tirx as T

intrinsics = pytest.mark.intrinsics
tma = T.ptx.cp_async.bulk


@intrinsics(*(f"cuda.copy_{bits}b" for bits in (8, 16, 32, 64, 128)))
def test_each_plain_copy_moves_its_own_number_of_bytes(run):
    @T.prim_func
    def copies(A: T.Buffer((5, 32), "int8"), B: T.Buffer((5, 48), "int8")):
        with T.kernel():
            for row in [0, 1, 2, 3, 4]:
                getattr(T.cuda, f"copy_{8 << row}b")(B.ptr_to([row, 16]), A.ptr_to([row, 1 << row]))

    a, b = distinct(5, 32, dtype="int8"), np.zeros((5, 48), "int8")
    run(copies, "cuda", a, b)
    expected = [np.pad(a[row, 1 << row : 2 << row], (16, 32 - (1 << row))) for row in range(5)]
    np.testing.assert_array_equal(b, expected)


@intrinsics("ptx.cp_async", "ptx.cp_async.commit_group", "ptx.cp_async.wait_group")
@pytest.mark.parametrize("size", [4, 8, 16])
def test_a_wait_leaves_only_the_latest_groups_in_flight(run, size):
    @T.prim_func
    def reverse(A: T.Buffer((3, 37, size), "int8"), B: T.Buffer((3, 37, size), "int8")):
        with T.kernel():
            t = T.thread_id([37])
            S = T.alloc_shared((3, 37, size), "int8", align=16)
            for group in range(3):
                T.ptx.cp_async(S.ptr_to([group, t, 0]), A.ptr_to([group, t, 0]), size, prefetch_size=128)
                T.ptx.cp_async.commit_group()
            for group in [0, 1, 2]:
                T.ptx.cp_async.wait_group(2 - group)
                T.cuda.cta_sync()
                for i in range(size):
                    B[group, t, i] = S[group, 36 - t, i]

    a, b = distinct(3, 37, size, dtype="int8"), np.zeros((3, 37, size), "int8")
    run(reverse, "cuda", a, b)
    np.testing.assert_array_equal(b, a[:, ::-1])


@pytest.mark.parametrize("size", [4, 8, 16])
def test_a_copy_can_be_cut_short_or_skipped_or_all_zeros(run, size):
    rows = size + 1

    @T.prim_func
    def copies(A: T.Buffer((rows, size), "int8"), B: T.Buffer((3, rows, size), "int8")):
        with T.kernel():
            t = T.thread_id([rows])
            S = T.alloc_shared((3, rows, size), "int8", align=16)
            for way, i in T.grid(3, size):
                S[way, t, i] = 7
            source = A.ptr_to([t, 0])
            T.ptx.cp_async(S.ptr_to([0, t, 0]), source, size, t)
            T.ptx.cp_async(S.ptr_to([1, t, 0]), source, size, predicate=t % 2)
            T.ptx.cp_async(S.ptr_to([2, t, 0]), source, size, predicate=t % 2, fill_mode="zero")
            T.ptx.cp_async.commit_group()
            T.ptx.cp_async.wait_group(0)
            for way, i in T.grid(3, size):
                B[way, t, i] = S[way, t, i]

    a, b, t = distinct(rows, size, dtype="int8"), np.zeros((3, rows, size), "int8"), np.arange(rows)[:, None]
    run(copies, "cuda", a, b)
    np.testing.assert_array_equal(b, [a * (np.arange(size) < t), np.where(t % 2, a, 7), np.where(t % 2, a, 0)])


@intrinsics("ptx.cp_async.mbarrier_arrive")
def test_a_warp_learns_from_an_mbarrier_that_the_copies_of_another_are_done(run):
    @T.prim_func
    def reverse(A: T.Buffer((32, 4), "int32"), B: T.Buffer((32, 4), "int32")):
        with T.kernel():
            t = T.thread_id([64])
            S = T.alloc_shared((32, 4), "int32", align=16)
            bar = new_barrier(t, 32)
            if t < 32:
                T.ptx.cp_async(S.ptr_to([t, 0]), A.ptr_to([t, 0]), 16)
                T.ptx.cp_async.mbarrier_arrive(bar)
            T.ptx.mbarrier.try_wait(bar, 0)
            if t >= 32:
                B[t - 32, 0:4] = S[63 - t, 0:4]

    a, b = distinct(32, 4), np.zeros((32, 4), "int32")
    run(reverse, "cuda", a, b)
    np.testing.assert_array_equal(b, a[::-1])


@intrinsics("ptx.cp_async.bulk", "ptx.mbarrier.expect_tx", "ptx.mbarrier.arrive.expect_tx", "ptx.fence.proxy_async")
@pytest.mark.parametrize("space", ["", "shared::cta"])
def test_bulk_copies_bring_bytes_in_and_take_them_out(run, space):
    @T.prim_func
    def negate(A: T.Buffer((100,), "int32"), B: T.Buffer((100,), "int32")):
        with T.kernel():
            t = T.thread_id([60])
            S = T.alloc_shared((60,), "int32", align=16)
            bar = new_barrier(t)
            if t == 0:
                T.ptx.mbarrier.expect_tx(bar, 48)
                tma(S.ptr_to([0]), A.ptr_to([88]), 48, bar)
                T.ptx.mbarrier.arrive.expect_tx(bar, 192)
                tma(S.ptr_to([12]), A.ptr_to([4]), 192, bar)
            T.ptx.mbarrier.try_wait(bar, 0)
            S[t] = -S[t]
            T.ptx.fence.proxy_async(space)
            T.cuda.cta_sync()
            if t == 0:
                tma(B.ptr_to([20]), S.data, 240)
                tma.commit_group()
                tma.wait_group(0, read=False)

    a, b = distinct(100), np.zeros(100, "int32")
    run(negate, "cuda", a, b)
    np.testing.assert_array_equal(b, np.pad(-np.r_[a[88:], a[4:52]], 20))


def test_a_bulk_copy_goes_to_another_block_and_counts_on_its_mbarrier(run):
    @T.prim_func
    def rotate(A: T.Buffer((3, 64), "int32")):
        with T.kernel():
            rank, t = T.cta_id_in_cluster([3]), T.thread_id([64])
            S = T.alloc_shared((2, 64), "int32", align=16)
            bar = new_barrier(t)
            S[0, t] = A[rank, t]
            T.ptx.fence.proxy_async("shared")
            T.cuda.cluster_sync()
            if t == 0:
                to = (rank + 1) % 3
                T.ptx.mbarrier.arrive.expect_tx(bar, 256, cta_id=to)
                tma(T.ptx.map_shared_rank(S.ptr_to([1, 0]), to), S.data, 256, T.ptx.map_shared_rank(bar, to))
            T.ptx.mbarrier.try_wait(bar, 0)
            A[rank, t] = S[1, t]
            T.cuda.cluster_sync()

    a = distinct(3, 64)
    run(rotate, "cuda", a)
    np.testing.assert_array_equal(a, np.roll(distinct(3, 64), 1, axis=0))


# Boxes of tensors. Shapes are written as NumPy's, outermost first; a tensor map takes them the other way round.


def box_loader(a, box, corner, count, hint="", **options):
    """Gives the `count` elements that a load leaves in shared memory, in their order there."""

    @T.prim_func
    def load(A: T.Buffer(a.shape, a.dtype.name), B: T.Buffer((count,), a.dtype.name)):
        tensor = descriptor(A, box, **options)
        with T.kernel():
            t = T.thread_id([32])
            S = T.alloc_shared((count,), a.dtype.name, align=1024)
            bar = new_barrier(t)
            if t == 0:
                T.ptx.prefetch_tensormap(T.address_of(tensor))
                T.ptx.mbarrier.arrive.expect_tx(bar, count * a.itemsize)
                tma.tensor.g2c(len(box), S.data, bar, T.address_of(tensor), 0, 1, hint, *corner[::-1])
            T.ptx.mbarrier.try_wait(bar, 0)
            for i in range(t, count, 32):
                B[i] = S[i]

    return load


def padded_box(a, box, corner, fill=0):
    margin = max(box)
    padded = np.pad(a.astype("float64"), margin, constant_values=fill)
    return padded[tuple(slice(margin + start, margin + start + side) for start, side in zip(corner, box, strict=True))]


BOXES = [
    ("float32", (100,), (24,), (12,)),
    ("uint8", (9, 48), (5, 32), (3, 16)),
    ("float16", (9, 24), (4, 16), (7, 16)),  # over the far edges
    (ml_dtypes.bfloat16, (5, 16), (8, 32), (0, 0)),  # larger than the tensor
    ("int32", (4, 5, 12), (2, 3, 8), (1, 3, 4)),
    ("int64", (3, 4, 5, 6), (2, 1, 3, 4), (1, 2, 1, 2)),
    ("float64", (2, 3, 2, 3, 4), (2, 2, 1, 2, 2), (0, 2, 1, 1, 2)),
]
BEFORE_THE_START = [("int16", (9, 24), (4, 16), (-3, -8)), ("int32", (6, 8), (2, 4), (-2, 0))]


@intrinsics("ptx.tensor_map", "ptx.cp_async.bulk.tensor.g2c")
@pytest.mark.parametrize(("dtype", "shape", "box", "corner"), BOXES + BEFORE_THE_START)
def test_a_box_is_loaded_densely_with_zeros_for_what_is_outside(run, dtype, shape, box, corner):
    a, b = distinct(*shape, dtype=dtype), np.ones(math.prod(box), dtype)
    run(box_loader(a, box, corner, b.size), "cuda", a, b)
    np.testing.assert_array_equal(b.reshape(box).astype("float64"), padded_box(a, box, corner))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_load_can_give_nan_for_what_is_outside(run, dtype):
    a, b = distinct(5, 16, dtype=dtype), np.zeros(64, dtype)
    run(box_loader(a, (4, 16), (3, 8), 64, "evict_last", fills_nan=True), "cuda", a, b)
    np.testing.assert_array_equal(b.reshape(4, 16), padded_box(a, (4, 16), (3, 8), np.nan))


def test_a_load_can_take_every_third_row(run):
    a, b = distinct(20, 8), np.zeros(24, "int32")
    run(box_loader(a, (9, 8), (2, 0), 24, "evict_first", steps=(3, 1)), "cuda", a, b)
    np.testing.assert_array_equal(b.reshape(3, 8), a[2:11:3])


@pytest.mark.parametrize("dtype", ["int16", "float32"])
@pytest.mark.parametrize("swizzle", [32, 64, 128])
def test_a_swizzled_load_permutes_the_pieces_of_each_row(run, swizzle, dtype):
    a = distinct(30, 128, dtype=dtype)
    box = (19, swizzle // a.itemsize)
    b = np.zeros(math.prod(box), dtype)
    run(box_loader(a, box, (3, 8), b.size, swizzle=swizzle), "cuda", a, b)
    places = swizzled(np.arange(b.size) * a.itemsize, swizzle) // a.itemsize
    np.testing.assert_array_equal(b[places].reshape(box), padded_box(a, box, (3, 8)))


def box_storer(b, box, corner, **options):
    count = math.prod(box)

    @T.prim_func
    def store(A: T.Buffer((count,), b.dtype.name), B: T.Buffer(b.shape, b.dtype.name)):
        tensor = descriptor(B, box, **options)
        with T.kernel():
            t = T.thread_id([32])
            S = T.alloc_shared((count,), b.dtype.name, align=1024)
            for i in range(t, count, 32):
                S[i] = A[i]
            T.ptx.fence.proxy_async("shared")
            T.cuda.cta_sync()
            if t == 0:
                tma.tensor.s2g(len(box), S.data, tensor, "", *corner[::-1])
                tma.commit_group()
                tma.wait_group(0, read=False)

    return store


@intrinsics("ptx.cp_async.bulk.tensor.s2g", "ptx.cp_async.bulk.commit_group", "ptx.cp_async.bulk.wait_group")
@pytest.mark.parametrize(("dtype", "shape", "box", "corner"), BOXES)
def test_a_box_is_stored_without_what_is_outside(run, dtype, shape, box, corner):
    a, b = distinct(*box, dtype=dtype), np.ones(shape, dtype)
    expected = b.copy()
    inside = expected[tuple(slice(start, start + side) for start, side in zip(corner, box, strict=True))]
    inside[...] = a[tuple(map(slice, inside.shape))]
    run(box_storer(b, box, corner), "cuda", a.ravel(), b)
    np.testing.assert_array_equal(b, expected)


@pytest.mark.parametrize("swizzle", [32, 64, 128])
def test_a_swizzled_store_puts_the_pieces_back_in_order(run, swizzle):
    box = (13, swizzle // 2)
    a, b = distinct(math.prod(box), dtype="int16"), np.zeros(box, "int16")
    run(box_storer(b, box, (0, 0), swizzle=swizzle), "cuda", a, b)
    np.testing.assert_array_equal(b.ravel(), a[swizzled(np.arange(a.size) * 2, swizzle) // 2])


def test_a_tile_may_be_refilled_once_its_store_has_read_it(run):
    @T.prim_func
    def rows(B: T.Buffer(("n", 32), "int32")):
        tensor = descriptor(B, (1, 32))
        with T.kernel():
            t = T.thread_id([32])
            S = T.alloc_shared((2, 32), "int32", align=128)
            for row in range(B.shape[0]):
                S[row % 2, t] = row * 100 - t
                T.ptx.fence.proxy_async("shared")
                T.cuda.cta_sync()
                if t == 0:
                    tma.tensor.s2g(2, S.ptr_to([row % 2, 0]), tensor, "evict_first", 0, row)
                    tma.commit_group()
                    tma.wait_group(1)
                T.cuda.cta_sync()
            if t == 0:
                tma.wait_group(0)

    b = np.zeros((7, 32), "int32")
    run(rows, "cuda", b)
    np.testing.assert_array_equal(b, np.arange(7)[:, None] * 100 - np.arange(32))


def test_a_proxy_fence_lets_a_load_see_what_threads_stored_in_global_memory(run):
    @T.prim_func
    def through(A: T.Buffer((32,), "int32"), B: T.Buffer((32,), "int32")):
        with T.kernel():
            t = T.thread_id([32])
            S = T.alloc_shared((32,), "int32", align=16)
            A[t] *= 3
            T.ptx.fence.proxy_async("global")
            bar = new_barrier(t)
            if t == 0:
                T.ptx.mbarrier.arrive.expect_tx(bar, 128)
                tma(S.data, A.data, 128, bar)
            T.ptx.mbarrier.try_wait(bar, 0)
            B[t] = S[31 - t]

    b = np.zeros(32, "int32")
    run(through, "cuda", distinct(32), b)
    np.testing.assert_array_equal(b, distinct(32)[::-1] * 3)


@pytest.mark.parametrize(("size", "mask"), [(2, 0b11), (4, 0b1111), (4, 0b1010)])
def test_each_block_of_a_mask_loads_one_part_for_them_all(run, size, mask):
    members = [rank for rank in range(size) if mask >> rank & 1]

    @T.prim_func
    def share(A: T.Buffer((2 * size * 4, 8), "int32"), B: T.Buffer((2, size, size, 32), "int32")):
        tensor = descriptor(A, (4, 8))
        with T.kernel():
            cluster, rank, t = T.cluster_id([2]), T.cta_id_in_cluster([size]), T.thread_id([32])
            S = T.alloc_shared((size, 32), "int32", align=128)
            bar = new_barrier(t)
            T.cuda.cluster_sync()
            if rank in members:
                if t == 0:
                    T.ptx.mbarrier.arrive.expect_tx(bar, 128 * len(members))
                    tma.tensor.g2c(2, S.ptr_to([rank, 0]), bar, tensor, mask, 1, "", 0, (cluster * size + rank) * 4)
                T.ptx.mbarrier.try_wait(bar, 0)
                for part in members:
                    B[cluster, rank, part, t] = S[part, t]
            T.cuda.cluster_sync()

    a, b = distinct(2 * size * 4, 8), np.zeros((2, size, size, 32), "int32")
    run(share, "cuda", a, b)
    is_member = np.isin(np.arange(size), members)
    np.testing.assert_array_equal(b, a.reshape(2, 1, size, 32) * np.outer(is_member, is_member)[..., None])
