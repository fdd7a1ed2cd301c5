"""`T.gemm` gives NumPy's product, by the best instruction that its operands allow."""

import ml_dtypes  # noqa: F401
import numpy as np
import pytest

from treadle.script import tirx as T
from treadle.script.layout import R, S, TileLayout, laneid, mma_layout

AMPERE, HOPPER = "cuda -arch=sm_80", "cuda -arch=sm_90a"


def small(seed, shape, dtype):
    """Whole numbers whose products add up exactly."""
    return np.random.default_rng(seed).integers(0 if dtype == "uint8" else -4, 5, shape).astype(dtype)


def instructions(executable):
    return {name for name in ("wgmma", "mma.sync", "ldmatrix") if f"{name}." in executable.source}


def padded(shape, dtype):
    return TileLayout(S[shape : (shape[1] + 16, 1)])


def odd(shape, dtype):
    return TileLayout(S[shape : (shape[1] + 1, 1)])


def check_product(run, target, sizes, warps, dtype="float16", total="float32", turned=(False, True), layout=mma_layout):
    m, n, k = sizes
    a_shape, b_shape = (k, m) if turned[0] else (m, k), (n, k) if turned[1] else (k, n)

    @T.prim_func
    def main(A: T.Buffer(a_shape, dtype), B: T.Buffer(b_shape, dtype), D: T.Buffer((m, n), total)):
        with T.kernel():
            T.warp_id([warps[0] * warps[1]])
            with T.cta():
                As = T.alloc_shared(a_shape, dtype, layout=layout(a_shape, dtype))
                Bs = T.alloc_shared(b_shape, dtype, layout=layout(b_shape, dtype))
                result = T.alloc_accumulator((m, n), total, warps=warps)
                T.copy(As, A)
                T.copy(Bs, B)
                T.gemm(result, As, Bs, transpose_A=turned[0], transpose_B=turned[1])
                T.copy(D, result)

    a, b, d = small(0, a_shape, dtype), small(1, b_shape, dtype), np.zeros((m, n), total)
    executable = run(main, target, a, b, d)
    np.testing.assert_array_equal(
        d, (a.T if turned[0] else a).astype("int64") @ (b.T if turned[1] else b).astype("int64")
    )
    return instructions(executable)


TURNS = [(False, False), (False, True), (True, False), (True, True)]


@pytest.mark.intrinsics("tile.product")
@pytest.mark.parametrize("turned", TURNS)
@pytest.mark.parametrize(
    ("sizes", "warps"),
    [
        ((64, 128, 128), (4, 1)),
        ((128, 96, 32), (4, 1)),
        ((64, 48, 48), (4, 1)),
        ((128, 24, 16), (8, 1)),
        ((64, 128, 16), (4, 2)),
    ],
)
def test_warpgroups_multiply_by_wgmma(sizes, warps, turned, run):
    assert check_product(run, HOPPER, sizes, warps, "bfloat16", turned=turned) == {"wgmma"}


@pytest.mark.parametrize("turned", TURNS)
@pytest.mark.parametrize(
    ("sizes", "warps", "layout"),
    [((16, 8, 16), (1, 1), mma_layout), ((64, 48, 64), (2, 2), mma_layout), ((48, 32, 32), (3, 1), padded)],
)
def test_warps_multiply_by_mma_and_ldmatrix(sizes, warps, layout, turned, run):
    assert check_product(run, HOPPER, sizes, warps, turned=turned, layout=layout) == {"mma.sync", "ldmatrix"}


@pytest.mark.parametrize(
    ("dtype", "total", "turned", "layout", "used"),
    [
        ("float16", "float16", (False, True), mma_layout, {"wgmma"}),
        ("int8", "int32", (False, True), mma_layout, {"wgmma"}),
        ("float8_e4m3fn", "float32", (False, True), mma_layout, {"wgmma"}),
        ("uint8", "int32", (False, False), mma_layout, {"mma.sync", "ldmatrix"}),
        ("float16", "float32", (False, True), padded, {"mma.sync", "ldmatrix"}),
        ("float16", "float32", (True, True), odd, {"mma.sync"}),
        ("float32", "float32", (True, False), mma_layout, set()),
        ("int16", "int32", (False, True), odd, set()),
    ],
)
def test_the_types_and_layouts_choose_the_instruction(dtype, total, turned, layout, used, run):
    assert check_product(run, HOPPER, (64, 32, 64), (4, 1), dtype, total, turned, layout) == used


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64"])
def test_a_stage_of_any_integer_type_is_multiplied_by_wgmma(dtype, run):
    @T.prim_func
    def main(A: T.Buffer((3, 64, 64), "float16"), D: T.Buffer((64, 64)), stages: T.Buffer((1,), dtype)):
        with T.kernel():
            T.warp_id([4])
            with T.cta():
                pool = T.SMEMPool()
                As, result = pool.alloc_mma((3, 64, 64)), T.alloc_accumulator((64, 64), warps=(4, 1))
                T.copy(As, A)
                T.gemm(result, As[stages[0], :, :], As[1, :, :])
                T.copy(D, result)

    a, d = small(0, (3, 64, 64), "float16"), np.zeros((64, 64), "float32")
    assert instructions(run(main, HOPPER, a, d, np.array([2], dtype))) == {"wgmma"}
    np.testing.assert_array_equal(d, a[2].astype("int64") @ a[1].astype("int64"))


def test_a_depth_that_tensor_cores_cannot_take_is_multiplied_by_threads(run):
    assert check_product(run, HOPPER, (16, 8, 7), (1, 1), layout=odd) == set()


def chained():
    """D = (A @ B) @ C, with the first product in registers."""

    @T.prim_func
    def main(A: T.Buffer((64, 32), "float16"), B: T.Buffer((2, 32, 32), "float16"), D: T.Buffer((64, 32))):
        with T.kernel():
            T.warpgroup_id([1])
            with T.warpgroup():
                pool = T.SMEMPool()
                As, Bs = pool.alloc_mma((64, 32), "float16"), pool.alloc_mma((2, 32, 32), "float16")
                T.copy_async(As, A)
                T.copy_async(Bs, B)
                T.ptx.cp_async.commit_group()
                T.ptx.cp_async.wait_group(0)
                T.cuda.cta_sync()
                result = T.alloc_accumulator((64, 32))
                first = T.alloc_like(result, "float16")
                for half in range(2):
                    along = T.meta_var(slice(half * 16, half * 16 + 16))
                    T.gemm(result, As[:, along], Bs[0, along, :], accumulate=half > 0, wait=False)
                T.gemm_wait()
                T.cast(first, result)
                T.gemm(result, first, Bs[1, :, :])
                T.copy(D, result)

    return main


@pytest.mark.intrinsics("gemm_wait")
def test_a_product_in_registers_is_the_next_ones_operand(run):
    a, b, d = small(0, (64, 32), "float16"), small(1, (2, 32, 32), "float16"), np.zeros((64, 32), "float32")
    assert instructions(run(chained(), HOPPER, a, b, d)) == {"wgmma"}
    np.testing.assert_array_equal(d, a.astype("float32") @ b[0] @ b[1])


def test_the_same_kernel_uses_mma_on_ampere(build):
    assert instructions(build(chained(), AMPERE)) == {"mma.sync", "ldmatrix"}


@pytest.mark.parametrize(
    ("alpha", "beta", "in_place"), [(1, 0, False), (1, 1, True), (1, -2, False), (3, 0, False), (0.5, 2, True)]
)
def test_operands_in_registers_are_scaled_and_added(alpha, beta, in_place, run):
    rows, depth = (8, 4 @ laneid), (4, 1 @ laneid)

    def layout(*digits):
        return TileLayout(S[tuple(extent for extent, _ in digits) : tuple(stride for _, stride in digits)])

    @T.prim_func
    def main(A: T.Buffer((16, 32), "float16"), B: T.Buffer((32, 16), "float16"), C: T.Buffer((16, 16))):
        with T.kernel():
            T.lane_id([32])
            with T.warp():
                a = T.alloc_local((16, 32), "float16", layout=layout((2, 8), rows, (4, 2), depth, (2, 1)))
                b = T.alloc_local((32, 16), "float16", layout=layout((4, 2), depth, (2, 1), (2, 8), rows))
                d = T.alloc_accumulator((16, 16))
                T.copy(a, A)
                T.copy(b, B)
                T.copy(d, C)
                T.gemm(d, a, b, d if in_place else C, alpha=alpha, beta=beta)
                T.copy(C, d)

    a, b, c = small(0, (16, 32), "float16"), small(1, (32, 16), "float16"), small(2, (16, 16), "float32")
    expected = alpha * (a.astype("float32") @ b) + beta * c
    assert instructions(run(main, HOPPER, a, b, c)) == {"mma.sync"}
    np.testing.assert_array_equal(c, expected)


def test_threads_multiply_the_rows_and_columns_that_they_hold(run):
    @T.prim_func
    def main(A: T.Buffer((8, 5)), B: T.Buffer((5, 24)), C: T.Buffer((8, 24))):
        with T.kernel():
            T.lane_id([32])
            with T.warp():
                a = T.alloc_local((8, 5), layout=TileLayout(S[(4, 2, 5) : (8 @ laneid, 5, 1)] + R[8 : 1 @ laneid]))
                d = T.alloc_local((8, 24), layout=TileLayout(S[(4, 2, 8, 3) : (8 @ laneid, 3, 1 @ laneid, 1)]))
                T.copy(a, A)
                T.gemm(d, a, B)
                T.copy(C, d)

    a, b, c = small(0, (8, 5), "float32"), small(1, (5, 24), "float32"), np.zeros((8, 24), "float32")
    run(main, "cuda", a, b, c)
    np.testing.assert_array_equal(c, a @ b)
