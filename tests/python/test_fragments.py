"""The wmma calls and the older `ptx_*` calls, written by hand and reached by `tensorize`."""

import re

import ml_dtypes
import numpy as np
import pytest

import treadle as td
from treadle import te, tensor_cores
from treadle.script import tir as T

SHAPES = [(16, 16, 16), (32, 8, 16), (8, 32, 16)]
TYPES = [("float16", "float32"), ("float16", "float16"), (ml_dtypes.bfloat16.__name__, "float32"), ("int8", "int32")]


def numbers(dtype, *shape):
    """Small and whole, so that every sum is exact."""
    limit = 100 if dtype == "int8" else 4
    return np.random.default_rng(shape).integers(-limit, limit + 1, shape).astype(dtype)


def exact_product(a, b):
    return a.astype("float64") @ b.astype("float64")


def one_product(shape, dtype, out, layout, scope):
    """D = A @ B + C. A and B start 16 elements into rows that are 64 long, in `scope`."""
    m, n, k = shape

    @T.prim_func
    def product(X: T.Buffer((2, 32, 64), dtype), C: T.Buffer((32, 32), out), D: T.Buffer((32, 32), out)):
        for _ in T.thread_binding(1, thread="blockIdx.x"):
            S = T.decl_buffer((2, 32, 64), dtype, scope="shared")
            a = T.decl_buffer((2 * m * k,), dtype, scope="wmma.matrix_a")
            b = T.decl_buffer((k * n,), dtype, scope="wmma.matrix_b")
            c = T.decl_buffer((2 * m * n,), out, scope="wmma.accumulator")
            for lane in T.thread_binding(32, thread="threadIdx.x"):
                for side, column in T.grid(2, 64):
                    S[side, lane, column] = X[side, lane, column]
            source = T.meta_var(S if scope == "shared" else X)
            T.tvm_load_matrix_sync(a.data, m, n, k, 1, source.ptr_to([0, 0, 16]), 64, layout)
            T.tvm_load_matrix_sync(b.data, m, n, k, 0, source.ptr_to([1, 0, 16]), 64, layout)
            T.tvm_load_matrix_sync(c.data, m, n, k, 0, C.data, 32, layout)
            T.evaluate(T.tvm_mma_sync(c.data, 1, a.data, 1, b.data, 0, c.data, 0, dtype="handle"))
            T.tvm_store_matrix_sync(c.data, m, n, k, 1, D.access_ptr("w"), 32, layout)

    return product


def check_one_product(run, shape, dtype, out, layout, scope, target="cuda"):
    m, n, k = shape
    x, c, d = numbers(dtype, 2, 32, 64), numbers(out, 32, 32), np.zeros((32, 32), out)
    executable = run(one_product(shape, dtype, out, layout, scope), target, x, c, d)
    a, b, c, d = (each.T if layout == "col_major" else each for each in (x[0, :, 16:], x[1, :, 16:], c, d))
    expected = np.zeros((32, 32))
    expected[:m, :n] = exact_product(a[:m, :k], b[:k, :n]) + c[:m, :n]
    np.testing.assert_array_equal(d, expected)
    return executable


@pytest.mark.intrinsics("tvm_load_matrix_sync", "tvm_mma_sync", "tvm_store_matrix_sync")
@pytest.mark.parametrize("layout", ["row_major", "col_major"])
@pytest.mark.parametrize(("dtype", "out"), TYPES)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_wmma_multiplies_each_shape_type_and_layout(run, shape, dtype, out, layout):
    assert "ldmatrix" in check_one_product(run, shape, dtype, out, layout, "shared").source


@pytest.mark.parametrize("layout", ["row_major", "col_major"])
@pytest.mark.parametrize(
    ("shape", "dtype", "out"),
    [((8, 32, 16), "float16", "float32"), ((16, 16, 8), "float32", "float32"), ((8, 8, 4), "float64", "float64")],
)
def test_wmma_loads_from_global_memory(run, shape, dtype, out, layout):
    check_one_product(run, shape, dtype, out, layout, "global")


@pytest.mark.skipif(not td.cuda().is_simulated, reason="the GPU may not run another architecture's code")
def test_wmma_takes_shorter_steps_on_turing(run):
    executable = check_one_product(run, SHAPES[0], "float16", "float32", "row_major", "shared", "cuda -arch=sm_75")
    assert "m16n8k8" in executable.source


@pytest.mark.intrinsics("tvm_fill_fragment")
def test_each_warp_of_a_native_kernel_has_its_own_fragments(run):
    @T.prim_func
    def fill(Y: T.Buffer((3, 16, 16), "float32")):
        with T.kernel():
            _, y = T.thread_id([16, 6])
            c = T.alloc_buffer((16, 16), "float32", scope="wmma.accumulator")
            T.tvm_fill_fragment(c.data, 16, 16, 16, 0, y // 2 - 1)
            T.tvm_store_matrix_sync(c.data, 16, 16, 16, 0, Y.ptr_to([y // 2, 0, 0]), 16, "row_major")

    y = np.full((3, 16, 16), 77, "float32")
    run(fill, "cuda", y)
    np.testing.assert_array_equal(y, np.broadcast_to(np.arange(-1, 2).reshape(3, 1, 1), y.shape))


@pytest.mark.parametrize("layout", ["row_major", "col_major"])
def test_warps_store_their_tiles_in_shared_memory_behind_one_barrier(run, layout):
    @T.prim_func
    def fill(Y: T.Buffer((32, 32), "float32")):
        for warp in T.thread_binding(2, thread="threadIdx.y"):
            S = T.decl_buffer((32, 32), "float32", scope="shared")
            c = T.decl_buffer((256,), "float32", scope="wmma.accumulator")
            for tile in range(2):
                T.tvm_fill_fragment(c.data, 16, 16, 16, 0, warp * 2 + tile)
                T.tvm_store_matrix_sync(c.data, 16, 16, 16, 0, S.ptr_to([warp * 16, tile * 16]), 32, layout)
            for lane in T.thread_binding(32, thread="threadIdx.x"):
                for row in range(16):
                    Y[warp * 16 + row, lane] = S[lane, warp * 16 + row]

    y = np.full((32, 32), 77, "float32")
    assert run(fill, "cuda", y).source.count("__syncthreads") == 1
    np.testing.assert_array_equal(y, np.kron([[0, 2], [1, 3]], np.ones((16, 16))))


def test_a_product_may_stand_before_the_loads_that_feed_it(run):
    @T.prim_func
    def sums(X: T.Buffer((3, 16, 16), "float16"), Y: T.Buffer((16, 16), "float32")):
        for _ in T.thread_binding(1, thread="blockIdx.x"):
            a = T.decl_buffer((256,), "float16", scope="wmma.matrix_a")
            b = T.decl_buffer((256,), "float16", scope="wmma.matrix_b")
            c = T.decl_buffer((256,), "float32", scope="wmma.accumulator")
            T.tvm_fill_fragment(c.data, 16, 16, 16, 0, 0)
            for k in range(3):
                if k > 0:
                    T.tvm_mma_sync(c.data, 0, a.data, 0, b.data, 0, c.data, 0)
                T.tvm_load_matrix_sync(a.data, 16, 16, 16, 0, X.ptr_to([k, 0, 0]), 16, "row_major")
                T.tvm_load_matrix_sync(b.data, 16, 16, 16, 0, X.ptr_to([k, 0, 0]), 16, "col_major")
            T.tvm_store_matrix_sync(c.data, 16, 16, 16, 0, Y.data, 16, "row_major")

    x, y = numbers("float16", 3, 16, 16), np.zeros((16, 16), "float32")
    run(sums, "cuda", x, y)
    np.testing.assert_array_equal(y, sum(exact_product(tile, tile.T) for tile in x[:2]))


# The stock intrinsics.

M, N, K = 64, 96, 64


def tensorized(intrinsics, dtype, out, tile=(16, 16, 16), trans_a=False, trans_b=False, layouts=None, skip=""):
    """Two by three warps. With `layouts` the fragments are in warp memory."""
    A, B = te.placeholder((K, M) if trans_a else (M, K), dtype), te.placeholder((N, K) if trans_b else (K, N), dtype)
    k = te.reduce_axis((0, K))

    def element(i, j):
        return te.sum((A[k, i] if trans_a else A[i, k]).astype(out) * (B[j, k] if trans_b else B[k, j]).astype(out), k)

    sch = td.Schedule(te.create_prim_func([A, B, te.compute((M, N), element, "C")]))
    i, j, k = sch.get_loops("C")
    warp_i, tile_i, i = sch.split(i, [2, None, tile[0]])
    warp_j, tile_j, j = sch.split(j, [3, None, tile[1]])
    step, tile_k, k = sch.split(k, [2, None, tile[2]])
    sch.reorder(warp_i, warp_j, step, tile_k, tile_i, tile_j, i, j, k)
    warp = sch.fuse(warp_i, warp_j)
    sch.bind(warp, "threadIdx.y")

    scopes = ["warp"] * 3 if layouts else ["wmma.matrix_a", "wmma.matrix_b", "wmma.accumulator"]
    copies = []
    for operand in (0, 1):
        fetch = sch.cache_read("C", operand, "shared")
        copies.append(sch.cache_read("C", operand, scopes[operand]))
        sch.compute_at(copies[-1], tile_k)
        sch.compute_at(fetch, step)
        _, row, lane = sch.split(sch.fuse(*sch.get_loops(fetch)[-2:]), [None, 6, 32])
        sch.bind(row, "threadIdx.y")
        sch.bind(lane, "threadIdx.x")
    copies.append(sch.cache_write("C", 0, scopes[2]))
    sch.reverse_compute_at(copies[-1], warp)
    loops = {"init": sch.get_loops(sch.decompose_reduction("C", step))[-2], "compute": i}

    m, n, k = tile
    shapes = [(k, m) if trans_a else (m, k), (n, k) if trans_b else (k, n), (m, n)]
    for job, copy, shape in zip(["load_a", "load_b", "store"], copies, shapes, strict=True):
        rows, columns = (
            sch.split(loop, [None, side]) for loop, side in zip(sch.get_loops(copy)[-2:], shape, strict=True)
        )
        sch.reorder(rows[0], columns[0], rows[1], columns[1])
        loops[job] = rows[1]
        if layouts:
            sch.transform_layout(copy, ("read" if job == "store" else "write", 0), tiled(layouts[shape], *shape))
    for job, loop in loops.items():
        if job != skip:
            sch.tensorize(loop, intrinsics[job])
    return sch


def tiled(layout, rows, columns):
    return lambda i, j: (i // rows, j // columns, *layout(i % rows, j % columns))


def check_tensorized(run, sch, dtype, out, trans_a=False, trans_b=False):
    a, b, c = numbers(dtype, M, K), numbers(dtype, K, N), np.zeros((M, N), out)
    run(sch, "cuda", a.T.copy() if trans_a else a, b.T.copy() if trans_b else b, c)
    np.testing.assert_array_equal(c, exact_product(a, b))


@pytest.mark.parametrize(
    ("dtype", "out", "shape", "trans_b"),
    [(*types, SHAPES[i % 3], i % 2 == 1) for i, types in enumerate([*TYPES, TYPES[3], TYPES[0]])],
)
def test_the_wmma_group_tensorizes_a_product(run, dtype, out, shape, trans_b):
    intrinsics = tensor_cores.get_wmma_intrin_group("shared", "global", dtype, out, trans_b, shape=shape)
    check_tensorized(run, tensorized(intrinsics, dtype, out, shape, trans_b=trans_b), dtype, out, trans_b=trans_b)


WARP_LAYOUTS = {
    (16, 16): tensor_cores.shared_16x16_to_ldmatrix_32x8_layout,
    (16, 32): tensor_cores.shared_16x32_to_ldmatrix_32x16_layout,
    (32, 16): tensor_cores.shared_32x16_to_ldmatrix_32x16_layout,
}


@pytest.mark.parametrize(
    ("dtype", "out", "trans_a", "trans_b"),
    [
        ("float16", "float32", False, False),
        ("float16", "float16", True, True),
        ("int8", "int32", False, False),
        ("int8", "int32", False, True),
        ("float8_e4m3fn", "float32", False, True),
    ],
)
def test_the_mma_group_tensorizes_a_product(run, dtype, out, trans_a, trans_b):
    intrinsics = tensor_cores.get_mma_intrin_group("shared", "global", dtype, out, trans_a, trans_b)
    sch = tensorized(intrinsics, dtype, out, (16, 16, 16 if dtype == "float16" else 32), trans_a, trans_b, WARP_LAYOUTS)
    check_tensorized(run, sch, dtype, out, trans_a, trans_b)


def half_product(is_wmma):
    if is_wmma:
        return tensorized(tensor_cores.get_wmma_intrin_group("shared", "global", *TYPES[0], False), *TYPES[0])
    intrinsics = tensor_cores.get_mma_intrin_group("shared", "global", *TYPES[0], False, False)
    return tensorized(intrinsics, *TYPES[0], layouts=WARP_LAYOUTS)


@pytest.mark.parametrize("is_wmma", [True, False])
@pytest.mark.parametrize("outer", [None, [0, 1, 2, 3, 4], [0, 1, 3, 2, 4]], ids=str)
def test_a_pipeline_rotates_fragments(run, is_wmma, outer):
    sch = half_product(is_wmma)
    step, tile_k = sch.get_loops("C_update_o")[1:3]
    sch.annotate(tile_k, "software_pipeline_stage", [0, 0, 1])
    sch.annotate(tile_k, "software_pipeline_order", [0, 1, 2])
    if outer:
        sch.annotate(step, "software_pipeline_stage", [0, 0, 0, 1, 1])
        sch.annotate(step, "software_pipeline_order", outer)
    check_tensorized(run, sch, *TYPES[0])


def test_an_accumulator_in_warp_memory_can_be_read_by_its_layout(run):
    intrinsics = tensor_cores.get_mma_intrin_group("shared", "global", "float16", "float32", False, False)
    stock = td.TensorIntrin.get(intrinsics["store"])

    @T.prim_func
    def store(a: T.handle, b: T.handle):
        A = T.match_buffer(a, (32, 8), "float32", scope="warp", offset_factor=1)
        B = T.match_buffer(b, (16, 16), "float32", offset_factor=1)
        for lane in T.thread_binding(32, thread="threadIdx.x"):
            for held in T.unroll(8):
                B[T.meta_var(tensor_cores.ldmatrix_32x8_to_shared_16x16_layout(lane, held))] = A[lane, held]

    sch = tensorized(intrinsics | {"store": td.TensorIntrin(stock.desc, store)}, *TYPES[0], layouts=WARP_LAYOUTS)
    check_tensorized(run, sch, *TYPES[0])


@pytest.mark.parametrize("is_wmma", [True, False])
def test_a_script_that_was_tensorized_elsewhere_gives_the_same_kernel(is_wmma):
    """It has the matches and the calls, but not our record of what they do."""
    ours = half_product(is_wmma).mod.script()
    theirs, count = re.subn(r".*operand_uses.*\n", "", ours)
    assert count == 5
    first, second = (td.compile(td.script.from_source(text), "cuda").source for text in (ours, theirs))
    assert first == second


@pytest.mark.parametrize("lanes", [32, 24])
def test_rows_of_threads_that_overlap_each_fill_their_own_warp_memory(run, lanes):
    @T.prim_func
    def reverse(A: T.Buffer((3, lanes), "int32"), B: T.Buffer((3, lanes), "int32")):
        W = T.alloc_buffer((lanes + 2,), "int32", scope="warp")
        for y in T.thread_binding(3, thread="threadIdx.y"):
            for x in T.thread_binding(lanes, thread="threadIdx.x"):
                W[y + x] = A[y, x]
            for x in T.thread_binding(lanes, thread="threadIdx.x"):
                B[y, x] = W[y + lanes - 1 - x]

    a, b = np.arange(3 * lanes, dtype="int32").reshape(3, lanes) - 40, np.zeros((3, lanes), "int32")
    run(reverse, "cuda", a, b)
    np.testing.assert_array_equal(b, a[:, ::-1])


# The `ptx_*` calls, by hand.


@pytest.mark.intrinsics("ptx_ldmatrix", "ptx_mma", "mma_fill", "mma_store")
def test_ptx_calls_copy_load_and_multiply_in_local_buffers(run):
    @T.prim_func
    def product(X: T.Buffer((32, 16), "float16"), C: T.Buffer((16, 16), "float32")):
        tx = T.env_thread("threadIdx.x")
        T.launch_thread(tx, 32)
        with T.block():
            S = T.alloc_buffer((32, 16), "float16", scope="shared")
            held = T.alloc_buffer((16,), "float16", scope="local")
            total = T.alloc_buffer((8,), "float32", scope="local")
            for i in range(2):
                T.ptx_cp_async("float16", S.data, tx * 16 + i * 8, X.data, tx * 16 + i * 8, 16, tx != 5)
            T.evaluate(T.ptx_commit_group(dtype=""))
            T.evaluate(T.ptx_wait_group(0, dtype=""))
            T.ptx_ldmatrix(False, 4, ".b16", held.data, 0, S.data, tx % 16 * 16 + tx // 16 * 8, dtype="float16")
            T.ptx_ldmatrix("float16", True, 4, ".b16", held.data, 8, S.data, 256 + tx % 16 * 16 + tx // 16 * 8)
            T.mma_fill("float32", 8, total.data, 0)
            for i in range(2):
                operands = T.meta_var([held.data, 0, held.data, 8 + i * 4, total.data, i * 4])
                T.ptx_mma("float32", "m16n8k16", "row", "col", "fp16", "fp16", "fp32", *operands, False)
            T.mma_store("float32", 16, 16, C.access_ptr("w"), total.data, 0, 16)

    x, c = numbers("float16", 32, 16), np.zeros((16, 16), "float32")
    run(product, "cuda", x, c)
    x[5] = 0
    np.testing.assert_array_equal(c, exact_product(x[:16], x[16:]))


@pytest.mark.parametrize(
    ("old", "new", "operands"),
    [
        ("ptx_ldmatrix", "ptx.ldmatrix_legacy", "False, 4, '.b16', L.data, 0, S.data, 0"),
        ("ptx_ldmatrix", "ptx_legacy.ldmatrix", "False, 4, '.b16', L.data, 0, S.data, 0"),
        ("ptx_mma", "ptx.mma.legacy", "'m16n8k8', 'row', 'col', *['fp16'] * 3, *[L.data, 0] * 3, False"),
        ("ptx_mma", "ptx_legacy.mma", "'m16n8k8', 'row', 'col', *['fp16'] * 3, *[L.data, 0] * 3, False"),
        ("ptx_cp_async", "ptx.cp_async.legacy", "S.data, 0, A.data, 0, 16"),
    ],
)
def test_later_spellings_are_the_same_calls(old, new, operands):
    source = """
@T.prim_func
def main(A: T.Buffer((8,), "float16")):
    S, L = T.decl_buffer((8,), "float16", scope="shared"), T.decl_buffer((8,), "float16", scope="local")
    T.{}("float16", {})
"""
    td.ir.assert_structural_equal(*(td.script.from_source(source.format(name, operands)) for name in (old, new)))


@pytest.mark.parametrize("is_bulk", [False, True])
def test_numbered_barriers_order_copies(run, is_bulk):
    @T.prim_func
    def reverse(A: T.Buffer((32, 8), "float16"), B: T.Buffer((32, 8), "float16")):
        for tx in T.thread_binding(32, thread="threadIdx.x"):
            S = T.decl_buffer((32, 8), "float16", scope="shared")
            T.evaluate(T.create_barriers(2, dtype=""))
            if tx == 0:
                T.evaluate(T.ptx_init_barrier_thread_count(1, 32, dtype=""))
            T.tvm_storage_sync("shared")
            if is_bulk:
                T.ptx_cp_async_bulk("float16", S.data, tx * 8, A.data, tx * 8, 16, 1)
                T.ptx_arrive_barrier_expect_tx(1, 16)
            else:
                T.ptx_cp_async(S.data, tx * 8, A.data, tx * 8, 16, dtype="float16")
                T.ptx_cp_async_barrier(1)
                T.ptx_arrive_barrier(1)
            T.ptx_wait_barrier(1)
            for i in range(8):
                B[tx, i] = S[31 - tx, i]

    a, b = np.arange(-128, 128).astype("float16").reshape(32, 8), np.zeros((32, 8), "float16")
    run(reverse, "cuda", a, b)
    np.testing.assert_array_equal(b, a[::-1])


# Refusals.

FILL = "T.tvm_fill_fragment(c.data, 16, 16, 16, 0, 0)"


@pytest.mark.parametrize(
    ("threads", "statement", "reason"),
    [
        (32, "Y[tx] = c[tx]", "cannot be used one by one"),
        (48, FILL, "needs whole warps, but threadIdx.x has an extent of 48"),
        (32, "T.tvm_fill_fragment(c.data, 16, 8, 16, 0, 0)", "has no shape 16x8x16"),
        (32, FILL + "; T.tvm_fill_fragment(c.data, 32, 8, 16, 0, 0)", "cannot have 32x8x16 too"),
        (32, "T.tvm_fill_fragment(Y.data, 16, 16, 16, 0, 0)", "needs a temporary in a wmma scope"),
        (32, "T.tvm_fill_fragment(c.data, 16, 16, 16, 0)", "takes 6 operands"),
        (32, "T.tvm_store_matrix_sync(c.data, 16, 16, 16, 0, Y.data, 16, 'rows')", "row_major"),
        (32, "T.tvm_store_matrix_sync(c.data, 16, 16, 16, 0, H.data, 16, 'row_major')", "does not convert"),
        (32, FILL + "; T.tvm_mma_sync(c.data, 0, c.data, 0, c.data, 0, c.data, 0)", "must be in scope .wmma.matrix_a"),
        (
            32,
            "T.ptx_mma('m16n8k8', 'row', 'col', *['fp32'] * 3, *[w.data, 0] * 3, False)",
            "cannot be kept in registers",
        ),
        (32, "T.ptx_mma('m8n8k4', 'row', 'col', 'fp16', 'fp16', 'fp32', *[w.data, 0] * 3, False)", "no shape"),
        (32, "T.ptx_wait_barrier(0)", "create_barriers"),
        (32, "T.ptx_mma('m16n8k8', 'row', 'col', *['fp32'] * 3, *[Y.data, 0] * 3, False)", "`Y` is in global memory"),
        (32, "T.tvm_load_matrix_sync(c.data, 16, 16, 16, 0, r.data, 16, 'row_major')", "`r` is local"),
        (32, "T.tvm_store_matrix_sync(c.data, 16, 16, 16, 0, r.data, 16, 'row_major')", "`r` is local"),
    ],
)
def test_a_misuse_is_refused_with_its_reason(threads, statement, reason):
    source = f"""
@T.prim_func
def misuse(Y: T.Buffer((256,), "float32"), H: T.Buffer((256,), "float16")):
    for tx in T.thread_binding({threads}, thread="threadIdx.x"):
        c = T.decl_buffer((256,), "float32", scope="wmma.accumulator")
        w = T.decl_buffer((256,), "float32", scope="warp")
        r = T.decl_buffer((256,), "float32", scope="local")
        {statement}
"""
    with pytest.raises(td.ProgramError, match=reason):
        td.compile(td.script.from_source(source), "cuda")


@pytest.mark.parametrize(
    ("threads", "statement", "reason"),
    [
        (16, FILL, "needs whole warps, but the block has an extent of 16"),
        (32, "T.ptx.mma('m16n8k8', 'row', 'col', *['float32'] * 4, r.data, r.data, Y.data)", "`b_ptr` .* global"),
        (32, "T.ptx.ldmatrix(False, 1, '.b16', S.data, Y.data)", "`dst_ptrs` .* `Y` is in global memory"),
        (32, "T.ptx.stmatrix(S.data, Y.data, num=1, trans=False)", "`local_ptr` .* `Y` is in global memory"),
    ],
)
def test_a_native_kernel_has_whole_warps_and_keeps_fragments_in_registers(threads, statement, reason):
    source = f"""
@T.prim_func
def misuse(Y: T.Buffer((256,), "float32")):
    with T.kernel():
        tx = T.thread_id([{threads}])
        c = T.decl_buffer((256,), "float32", scope="wmma.accumulator")
        S, r = T.alloc_shared((256,), "float32"), T.alloc_local((4,), "float32")
        {statement}
"""
    with pytest.raises(td.ProgramError, match=reason):
        td.compile(td.script.from_source(source), "cuda -arch=sm_90a")


def test_a_block_that_is_not_tensorized_is_refused():
    intrinsics = tensor_cores.get_wmma_intrin_group("shared", "global", *TYPES[0], False)
    with pytest.raises(td.ProgramError, match="tensorize each block"):
        td.compile(tensorized(intrinsics, *TYPES[0], skip="store").mod, "cuda")
