"""`T.spread`, and the tile primitives that copy, map and reduce."""

import ml_dtypes
import numpy as np
import pytest
from hardware import distinct

import treadle as td
from treadle.script import tirx as T
from treadle.script.layout import R, S, TileLayout, laneid, mma_layout, tx, warpid

BY_ROWS = TileLayout(S[(2, 8, 3, 4, 2) : (6, 4 @ laneid, 2, 1 @ laneid, 1)])  # 16 x 24, four lanes to a row


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "int64"])
@pytest.mark.parametrize(("rows", "columns", "threads"), [(1, 1, 32), (7, 13, 32), (5, 48, 96), (33, 64, 20)])
def test_a_block_copies_a_region_through_shared_memory(rows, columns, threads, dtype, run, gpu):
    @T.prim_func
    def main(A: T.Buffer((2, 40, 80), dtype), B: T.Buffer((40, 1, 80), dtype)):
        with T.kernel():
            T.thread_id([threads])
            with T.cta():
                tile = T.alloc_shared((rows, columns), dtype)
                T.copy(tile, A[1, 3 : 3 + rows, 16 : 16 + columns])
                T.copy(B[2 : 2 + rows, 0, 5 : 5 + columns], tile)

    a, b = distinct(2, 40, 80, dtype=dtype), np.zeros((40, 1, 80), dtype)
    expected = b.copy()
    expected[2 : 2 + rows, 0, 5 : 5 + columns] = a[1, 3 : 3 + rows, 16 : 16 + columns]
    run(main, gpu, a, b)
    np.testing.assert_array_equal(b, expected)


def test_a_copy_moves_sixteen_bytes_a_thread_even_through_a_swizzle(run):
    @T.prim_func
    def main(A: T.Buffer((32, 128), "float16"), B: T.Buffer((32, 128), "float16")):
        with T.kernel():
            T.thread_id([128])
            tile = T.alloc_shared((32, 128), "float16", layout=mma_layout((32, 128), "float16"))
            T.cta.copy_async(tile, A)
            T.ptx.cp_async.commit_group()
            T.ptx.cp_async.wait_group(0)
            T.cuda.cta_sync()
            T.cta.copy(B, tile)

    a, b = distinct(32, 128, dtype="float16"), np.zeros((32, 128), "float16")
    source = run(main, "cuda", a, b).source
    np.testing.assert_array_equal(b, a)
    assert source.count("ptx_cp_async_16(&") == 4
    assert source.count("*(uint4*)&B[") == 4


@pytest.mark.parametrize(("rows", "columns"), [(0, 5), (3, 0), (1, 1), (9, 37)])
def test_spread_loops_may_have_symbolic_extents(rows, columns, run, gpu):
    @T.prim_func
    def main(A: T.Buffer(("m", "n"), "int32")):
        with T.kernel():
            T.thread_id([8, 3])
            for i, j in T.cta.spread(*A.shape):
                A[i, j] += i * 100 + j

    a = distinct(rows, columns)
    expected = a + np.add.outer(np.arange(rows) * 100, np.arange(columns))
    run(main, gpu, a)
    np.testing.assert_array_equal(a, expected)


def test_one_thread_runs_tile_primitives_on_a_cpu_too(run):
    @T.prim_func
    def main(A: T.Buffer((5, 12), "float32"), B: T.Buffer((5,), "float32")):
        T.mul(A, A, 2)
        T.max(B, A)

    a, b = distinct(5, 12, dtype="float32"), np.zeros(5, "float32")
    expected = a.max(1) * 2
    run(main, "llvm", a, b)
    np.testing.assert_array_equal(b, expected)


@pytest.mark.parametrize(
    ("group", "condition"),
    [
        (T.cta, lambda t: T.filter(t, 40, 101)),
        (T.cta, lambda t: t // 32 == 5),
        (T.cta, lambda t: t == 77),
        (T.warpgroup, lambda t: t >= 128),
        (T.warpgroup, lambda t: T.all(t // 128 == 1, t % 128 < 50)),
        (T.warp, lambda t: T.all(t // 32 == 3, T.cuda.elect_sync())),
        (T.thread, lambda t: t == 200),
    ],
)
def test_the_threads_that_pass_a_guard_share_all_the_work(group, condition, run, gpu):
    @T.prim_func
    def main(A: T.Buffer((300,), "int32")):
        with T.kernel():
            t = T.thread_id([256])
            if condition(t):
                group.add(A, A, 7)

    a = distinct(300)
    run(main, gpu, a)
    np.testing.assert_array_equal(a, distinct(300) + 7)


def test_threads_that_have_returned_get_no_work(run, gpu):
    @T.prim_func
    def main(A: T.Buffer((2, 300), "int32"), n: T.int32):
        with T.kernel():
            warp, lane = T.warp_id([3]), T.lane_id([32])
            if lane >= 20:
                return
            if warp < n:
                T.warp.add(A[warp, :], A[warp, :], 7)

    a = distinct(2, 300)
    run(main, gpu, a, 2)
    np.testing.assert_array_equal(a, distinct(2, 300) + 7)


def test_a_jump_from_deep_in_a_branch_takes_threads_out_of_the_work(run, gpu):
    @T.prim_func
    def main(A: T.Buffer((300,), "int32"), B: T.Buffer((64,), "int32"), n: T.int32):
        with T.kernel():
            t = T.thread_id([64])
            if t >= 50:
                old = B[t]
                B[t] = old + 1
                return
            for k in range(n):
                if t >= 40:
                    break
                if t < 20:
                    T.cta.add(A, A, 7)
                elif k == t - 20:
                    break

    a, b = distinct(300), distinct(64)
    run(main, gpu, a, b, 3)
    np.testing.assert_array_equal(a, distinct(300) + 21)
    np.testing.assert_array_equal(b, distinct(64) + (np.arange(64) >= 50))


def test_threads_need_only_agree_with_those_that_get_there(run, gpu):
    @T.prim_func
    def main(A: T.Buffer((3, 40), "int32"), Sums: T.Buffer((96,), "int32"), n: T.int32):
        with T.kernel():
            warp, t = T.warp_id([3]), T.thread_id()
            for i in T.cta.spread(200):
                Sums[t] += i
            if warp == 1 and warp < n:
                T.cta.fill(A[warp, :], 5)

    a, sums, expected = distinct(3, 40), np.zeros(96, "int32"), distinct(3, 40)
    expected[1] = 5
    run(main, gpu, a, sums, 2)
    np.testing.assert_array_equal(a, expected)
    assert sums.sum() == sum(range(200))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint32", "int64"])
def test_the_extents_of_spread_loops_may_have_any_integer_type(dtype, run):
    @T.prim_func
    def main(A: T.Buffer((20, 32), "int32")):
        with T.kernel():
            T.thread_id([160])
            for i, j in T.cta.spread(T.cast(20, dtype), T.cast(32, dtype)):
                A[i, j] += 3

    a = distinct(20, 32)
    run(main, "cuda", a)
    np.testing.assert_array_equal(a, distinct(20, 32) + 3)


def test_a_result_may_replace_what_it_alone_is_made_from(run):
    @T.prim_func
    def main(A: T.Buffer((6, 8), "int32")):
        T.sum(A[:, 2], A)
        T.add(A[0:3, :], A[0:3, :], A[3:6, :])

    a, expected = distinct(6, 8), distinct(6, 8)
    expected[:, 2] = a.sum(1)
    expected[:3] += expected[3:]
    run(main, "llvm", a)
    np.testing.assert_array_equal(a, expected)


def test_an_unknown_keyword_is_not_dropped_in_silence():
    with pytest.warns(UserWarning, match="`dim` is ignored"):

        @T.prim_func
        def main(A: T.Buffer((4, 4)), B: T.Buffer((4,))):
            T.sum(B, A, dim=0, workspace={})


@pytest.mark.parametrize("layout", [None, BY_ROWS], ids=["shared", "registers"])
@pytest.mark.parametrize(
    ("apply", "expected"),
    [
        (lambda d, a, b: T.fill(d, -2.5), lambda a, b: np.full_like(a, -2.5)),
        (lambda d, a, b: T.zero(d), lambda a, b: np.zeros_like(a)),
        (lambda d, a, b: T.add(d, a, b), np.add),
        (lambda d, a, b: T.sub(d, 3, b), lambda a, b: 3 - b),
        (lambda d, a, b: T.mul(d[:, :], a[:, :], b[:, 5:6]), lambda a, b: a * b[:, 5:6]),
        (lambda d, a, b: T.fdiv(d, a, b[2, :]), lambda a, b: a / b[2]),
        (lambda d, a, b: T.maximum(d, a, b), np.maximum),
        (lambda d, a, b: T.minimum(d, a, 0.25), lambda a, b: np.minimum(a, 0.25)),
        (lambda d, a, b: T.fma(d, a, 3, b), lambda a, b: a * 3 + b),
        (lambda d, a, b: T.exp(d, a, bias=b, scale=0.5), lambda a, b: np.exp(a * 0.5 + b)),
        (lambda d, a, b: T.exp2(d, a), lambda a, b: np.exp2(a)),
        (lambda d, a, b: T.sqrt(d, a, 5), lambda a, b: np.sqrt(a + 5)),
        (lambda d, a, b: T.log2(d, a, 5), lambda a, b: np.log2(a + 5)),
        (lambda d, a, b: T.reciprocal(d, b), lambda a, b: 1 / b),
        (lambda d, a, b: T.silu(d, a), lambda a, b: a / (1 + np.exp(-a))),
    ],
)
def test_an_elementwise_primitive_matches_numpy(apply, expected, layout, run):
    @T.prim_func
    def main(A: T.Buffer((16, 24)), B: T.Buffer((16, 24)), D: T.Buffer((16, 24))):
        with T.kernel():
            T.lane_id([32])
            with T.warp():
                a = T.alloc_buffer((16, 24), scope="local" if layout else "shared", layout=layout)
                d = T.alloc_buffer((16, 24), scope="local" if layout else "shared", layout=layout)
                T.copy(a, A)
                T.cuda.warp_sync()
                apply(d, a, B)
                T.cuda.warp_sync()
                T.copy(D, d)

    a = distinct(16, 24, dtype="float32") / 64
    b, d = (a[::-1] + 1 / 256).copy(), np.zeros_like(a)
    run(main, "cuda", a, b, d)
    np.testing.assert_allclose(d, expected(a, b), rtol=2e-6, atol=1e-6)


def test_a_name_means_a_primitive_as_a_statement_and_a_function_as_a_value(run):
    @T.prim_func
    def main(A: T.Buffer((16,)), B: T.Buffer((4,), "bfloat16")):
        T.exp(A[0:4])
        A[4:8] = T.max(T.exp(A[4:8]), A[8:12])
        T.max(A[15], A[8:12])
        T.cast(B[0:4], A[8:12])

    a, b = distinct(16, dtype="float32") / 3, np.zeros(4, ml_dtypes.bfloat16)
    expected = np.concatenate([np.exp(a[:4]), np.maximum(np.exp(a[4:8]), a[8:12]), a[8:15], [a[8:12].max()]])
    run(main, "llvm", a, b)
    np.testing.assert_allclose(a, expected, rtol=1e-6)
    np.testing.assert_array_equal(b, a[8:12].astype(ml_dtypes.bfloat16))


@pytest.mark.parametrize("layout", [None, BY_ROWS], ids=["shared", "registers"])
@pytest.mark.parametrize("axes", [0, -1, (0, 1)])
@pytest.mark.parametrize(
    ("op", "dtype", "accum"), [("sum", "int32", True), ("max", "float16", False), ("min", "int8", True)]
)
def test_a_reduction_matches_numpy(op, dtype, accum, axes, layout, run, gpu):
    a = distinct(16, 24, dtype=dtype) - np.array(200 * (op == "max"), dtype)
    total = getattr(a, op)(axes, keepdims=True).astype(dtype)

    @T.prim_func
    def main(A: T.Buffer((16, 24), dtype), B: T.Buffer(total.shape, dtype)):
        with T.kernel():
            T.lane_id([32])
            with T.cta():
                tile = T.alloc_buffer((16, 24), dtype, scope="local" if layout else "shared", layout=layout)
                T.copy(tile, A)
                getattr(T, op)(B, tile, axes, accum)

    b = distinct(*total.shape, dtype=dtype) * 9 + 1
    expected = getattr(np.stack([b, total]), op)(0) if accum else total
    run(main, gpu, a, b)
    np.testing.assert_array_equal(b, expected)


def test_lanes_reduce_their_own_buffers_together(run, gpu):
    @T.prim_func
    def main(A: T.Buffer((32, 2, 5), "int32"), B: T.Buffer((32, 2), "int32")):
        with T.kernel():
            lane = T.lane_id([32])
            own, total = T.alloc_local((2, 5), "int32"), T.alloc_local((2,), "int32")
            T.copy(own, A[lane, :, :])
            T.warp.sum(total, own, thread_reduce=True)
            T.copy(B[lane, :], total)

    a, b = distinct(32, 2, 5), np.zeros((32, 2), "int32")
    run(main, gpu, a, b)
    np.testing.assert_array_equal(b, np.broadcast_to(a.sum((0, 2)), b.shape))


def test_a_softmax_stays_in_registers(run):
    @T.prim_func
    def main(A: T.Buffer((128, 40)), n: T.int32):
        with T.kernel():
            T.warp_id([8])
            with T.cta():
                x = T.alloc_accumulator((128, 40), warps=(8, 1))
                row = T.alloc_like(x, without=1)
                for i, j in T.spread(128, 40):
                    x[i, j] = T.if_then_else(j < n, A[i, j], T.float32("-inf"))
                T.max(row, x)
                T.sub(x, x, row)
                T.exp(x)
                T.sum(row, x)
                T.fdiv(A, x, row)

    a = distinct(128, 40, dtype="float32") / 500
    powers = np.exp(a) * (np.arange(40) < 37)
    source = run(main, "cuda", a, 37).source
    np.testing.assert_allclose(a, powers / powers.sum(1, keepdims=True), rtol=1e-5)
    assert "__shared__" not in source


def test_a_tile_with_copies_updates_memory_once(run, gpu):
    @T.prim_func
    def main(A: T.Buffer((8, 6), "int32"), B: T.Buffer((8, 6), "int32")):
        with T.kernel():
            T.thread_id([64])
            tile = T.alloc_local(
                (8, 6), "int32", layout=TileLayout(S[(8, 6) : (2 @ tx, 1)] + R[(2, 2) : (1 @ tx, 32 @ tx)])
            )
            T.cta.copy(tile, A)
            T.cta.add(B, B, tile)

    a, b = distinct(8, 6), distinct(8, 6)[::-1].copy()
    expected = a + b
    run(main, gpu, a, b)
    np.testing.assert_array_equal(b, expected)


def test_each_warp_works_on_its_own_part_of_a_blocks_tile(run, gpu):
    @T.prim_func
    def main(A: T.Buffer((3, 4, 32), "int32")):
        with T.kernel():
            warp = T.warp_id([3])
            tile = T.alloc_local((3, 4, 32), "int32", layout=TileLayout(S[(3, 4, 32) : (1 @ warpid, 1, 1 @ laneid)]))
            T.cta.copy(tile, A)
            T.warp.mul(tile[warp, 0:2, :], tile[warp, 2:4, :], warp + 2)
            T.cta.fill(tile[1, 3, 8:16], 0)
            T.cta.copy(A, tile)

    a, expected = distinct(3, 4, 32), distinct(3, 4, 32)
    expected[:, :2] = a[:, 2:] * np.arange(2, 5)[:, None, None]
    expected[1, 3, 8:16] = 0
    run(main, gpu, a)
    np.testing.assert_array_equal(a, expected)


@pytest.mark.intrinsics("tile.copy_bulk", "tile.region")
@pytest.mark.parametrize(
    ("shape", "dtype", "layout"),
    [
        ((16, 128), "float16", mma_layout),
        ((24, 48), "float16", mma_layout),
        ((8, 16), "float32", mma_layout),
        ((16, 48), "int8", mma_layout),
        ((5, 12), "float32", lambda shape, dtype: None),
        ((320, 16), "int8", lambda shape, dtype: None),
        ((3, 512), "int16", lambda shape, dtype: None),
        ((4, 32), "int32", lambda shape, dtype: TileLayout(S[shape : (64, 1)])),
    ],
)
def test_tma_copies_a_region_and_clips_it_at_the_edges(shape, dtype, layout, run):
    rows, columns = shape

    @T.prim_func
    def main(A: T.Buffer((2, "m", "n"), dtype), B: T.Buffer(shape, dtype), C: T.Buffer(("m", "n"), dtype)):
        with T.kernel():
            t = T.thread_id([64])
            landed = T.alloc_shared((1,), "uint64")
            tile = T.alloc_shared(shape, dtype, layout=layout(shape, dtype))
            if t == 0:
                T.ptx.mbarrier.init(landed.ptr_to([0]), 1)
                T.ptx.fence.mbarrier_init()
                T.ptx.mbarrier.arrive.expect_tx(landed.ptr_to([0]), rows * columns * np.dtype(dtype).itemsize)
            T.cuda.cta_sync()
            T.cta.copy_async(tile, A[1, 2 : 2 + rows, 16 : 16 + columns], mbar=landed.ptr_to([0]))
            T.ptx.mbarrier.try_wait(landed.ptr_to([0]), 0)
            T.cta.copy(B, tile)
            T.cta.copy_async(C[1 : 1 + rows, 0:columns], tile, dispatch="tma")
            T.ptx.cp_async.bulk.commit_group()
            T.ptx.cp_async.bulk.wait_group(0, read=False)

    width = -(-columns // 16) * 16
    a, b, c = distinct(2, rows, width, dtype=dtype), np.ones(shape, dtype), np.ones((rows, width), dtype)
    tile, stored = np.pad(a[1], 16 + columns)[18 + columns :, 32 + columns :][:rows, :columns], c.copy()
    stored[1:, :columns] = tile[:-1]
    run(main, "cuda", a, b, c)
    np.testing.assert_array_equal(b, tile)
    np.testing.assert_array_equal(c, stored)


def test_a_block_copies_a_tile_to_another_of_its_cluster(run):
    @T.prim_func
    def main(A: T.Buffer((2, 16, 64), "float16")):
        with T.kernel():
            rank, t = T.cta_id_in_cluster([2]), T.thread_id([32])
            pool = T.SMEMPool()
            landed = pool.alloc((1,), "uint64")
            tiles = pool.alloc_mma((2, 16, 64), "float16")
            if t == 0:
                T.ptx.mbarrier.init(landed.ptr_to([0]), 1)
                T.ptx.fence.mbarrier_init()
                T.ptx.mbarrier.arrive.expect_tx(landed.ptr_to([0]), 2048)
            T.cta.copy(tiles[0, :, :], A[rank, :, :])
            T.ptx.fence.proxy_async("shared")
            T.cuda.cluster_sync()
            T.cta.copy_async(tiles[1, :, :], tiles[0, :, :], mbar=landed.ptr_to([0]), remote_cta_id=1 - rank)
            T.ptx.mbarrier.try_wait(landed.ptr_to([0]), 0)
            T.cta.copy(A[rank, :, :], tiles[1, :, :])
            T.cuda.cluster_sync()

    a = distinct(2, 16, 64, dtype="float16")
    expected = a[::-1].copy()
    run(main, "cuda", a)
    np.testing.assert_array_equal(a, expected)


REFUSALS = [
    ("T.cta.copy(S, A[0:8, 0:32])", "does not have the shape of `S`"),
    ("T.cta.copy(S, T.alloc_shared((16, 32), 'int32'))", "cannot copy int32 to float32"),
    ("T.cta.copy(S, T.alloc_local((16, 32)))", "each thread of the cta has its own"),
    ("T.cta.copy(T.alloc_local((16, 32)), R)", "no one thread can make all"),
    ("T.cluster.copy(S, A)", "cluster cannot share"),
    ("T.warpgroup.copy(S, A)", "64 are not a multiple"),
    ("T.cta.sum(A[0, 0:5], S)", "does not give the shape"),
    ("T.cta.sum(A[0, :], S, 2)", "has no axis 2"),
    ("T.cta.sum(A[0, :], S, axis=0)", "axis"),
    ("T.cta.sum(A[0, :], T.alloc_accumulator((32, 32), warps=(2, 1)), 0)", "shuffles cannot pair up"),
    ("R[0, 0] = 1", "one thread cannot index it"),
    ("T.cta.copy(R[0:8, 0:8], R[0:8, 10:18])", "does not line up with the layout"),
    ("T.cta.copy(R[0:4, :], R[4:8, :])", "in different threads"),
    ("T.cta.fill(T.alloc_accumulator((64, 8), warps=(4, 1)), 0)", "lies in 128 threads, but this kernel has 64"),
    ("for i, j in T.spread(16, 16): R[i, j * 2] = 0", "cannot have the index"),
    ("for i, j in T.spread(16, 16): R[i, j] = R[j, i]", "in different threads"),
    ("for i in T.spread(16):\n  for j in range(32): R[i, j] = 0", "loop `j` goes through elements"),
    ("V = T.alloc_like(R, without=1)\nfor i, j in T.spread(16, 32): V[i, 0] = R[i, j]", "must be a reduction"),
    ("for i in T.cta.spread(16): T.copy(S[i, :], A[i, :])", "no tile operation in it"),
    ("if t < n: T.cta.copy(S, A)", "which of them get here is not known"),
    ("if A[0, t % 32] > 0: T.warp.copy(S, A)", "which of them get here is not known"),
    ("x = t\nx += 1\nif x < 9: T.cta.copy(S, A)", "which of them get here is not known"),
    ("for i in range(t, n, 64): T.cta.copy(S, A)", "which of them get here is not known"),
    ("if t % 2 == 0: T.cta.copy(S, A)", "must be one run"),
    ("if t < 40: T.warp.copy(S, A)", "the same run in each warp"),
    ("for k in range(n):\n  T.cta.copy(S, A)\n  if t > 5: break", "which of them get here is not known"),
    ("if n > 0:\n  if t > 5: return\nT.cta.copy(S, A)", "which of them get here is not known"),
    ("if t % 32 < 16: T.warp.copy(A, R)", "that hold these elements of `R` do not get here"),
    ("if t < 16: T.warp.gemm(R[:, 0:16], S, S, transpose_B=True)", "do not get here"),
    ("T.cta.fill(A[t // 32, :], 0)", "differs between them"),
    ("T.cta.sum(A[0, t % 32], S[0, :])", "differs between them"),
    ("T.warp.copy(A[t % 16, :], R[0, :])", "differs between them"),
    ("for i in T.warp.spread(t % 32): A[0, i] = 0", "differs between them"),
    ("T.cta.copy_async(A[t // 32, :], S[0, :])", "differs between them"),
    ("T.cta.copy(S[1:9, :], S[0:8, :])", "overlaps `S`"),
    ("T.cta.sub(S, S, S[:, n : n + 1])", "overlaps `S`"),
    ("X = T.alloc_local((4, 4))\nT.copy(X, X.permute(1, 0))", "overlaps"),
    ("T.cta.sum(S[0, 0:16], S)", "overlaps `S`"),
    ("T.cta.fill(S[:, :-1], 0)", "negative extent"),
    ("T.cta.fill(S[0, 0:8:2], 0)", "no step"),
    ("T.gemm(R[:, 0:16], S, S, transpose_B=True, accum=True)", "did you mean `accumulate`"),
    ("T.gemm(T.alloc_like(R, 'int32')[:, 0:16], S, S, transpose_B=True, alpha=0.5)", "cannot be scaled"),
    ("for i, j in T.spread(16, 32):\n  k = T.int32(A[i, j])\n  R[k, j] = 0", "`k` changes within an iteration"),
    ("for i, j in T.spread(16, 32):\n  k = 0\n  k += i\n  R[k, j] = 0", "`k` changes within an iteration"),
    (
        "V = T.alloc_like(R, without=1)\nfor i in T.spread(16): V[i, 0] = T.cuda.atomic_add(A.ptr_to([0, 0]), 1)",
        "each would repeat this atomic",
    ),
    (
        "X = T.alloc_local((3, 4), layout=T.layout.TileLayout(T.layout.S[(3, 4) : (5 @ T.layout.tx, 1 @ T.layout.tx)]))"
        "\nT.cta.sum(A[0, 0:3], X)",
        "shuffles cannot pair up",
    ),
    ("T.copy_async(S, A, dispatch='tma')", "does not suit this copy"),
    ("T.copy_async(S, A, dispatch='fast')", "no variant"),
    ("T.copy_async(S[:, 0:3], A[:, 0:3], mbar=bar.ptr_to([0]))", "multiple of 16 bytes"),
    ("T.copy_async(S[:, 4:8], A[:, 0:4], mbar=bar.ptr_to([0]))", "multiple of 128 bytes"),
    ("T.copy_async(S[0:8, :], A, mbar=bar.ptr_to([0]))", "differ in type or in shape"),
    ("T.copy_async(A, S, mbar=bar.ptr_to([0]))", "cannot copy from `S` to `A` with an `mbar`"),
    ("T.gemm(R, S, S)", "cannot multiply 16 x 32 by 16 x 32"),
    ("T.gemm(A[:, 0:16], S, S, transpose_B=True)", "needs registers of its own"),
    ("T.gemm(R[:, 0:16], S, S, transpose_B=True, beta=2)", "`C`, which is not given"),
    ("T.alloc_accumulator((16, 8))", "not clear which warps"),
    ("T.alloc_accumulator((24, 8), group='warp')", "multiple of 16 rows"),
    ("T.alloc_shared((16, 32), layout=R.layout)", "spreads it over threads"),
    ("T.alloc_local((16, 16), layout=R.layout)", "256 elements, but its layout has 512"),
]


@pytest.mark.parametrize(("statement", "message"), REFUSALS)
def test_a_mistake_is_refused_at_its_line(statement, message):
    lines = "\n".join(" " * 8 + line for line in statement.splitlines())
    source = f"""
@T.prim_func
def main(A: T.Buffer((16, 32)), n: T.int32):
    with T.kernel():
        t = T.thread_id([64])
        S, bar = T.alloc_shared((16, 32)), T.alloc_shared((1,), "uint64")
        R = T.alloc_accumulator((16, 32), group="warp")
{lines}
"""
    with pytest.raises(td.ProgramError, match=rf"(?s):(8|9|10|11):.*{message}"):
        td.compile(td.script.from_source(source), "cuda -arch=sm_90a")
