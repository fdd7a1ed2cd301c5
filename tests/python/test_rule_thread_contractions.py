"""The rules that tile a contraction without tensor cores: in a GPU's shared memory, or in a CPU's caches."""

import numpy as np
import pytest
from targets import GPU_CASES

import treadle as td
from treadle import _core, te

RANDOM = np.random.default_rng(7)


def whole_numbers(*shape, dtype="float32"):
    """Their sums are exact in any order."""
    return RANDOM.integers(-9, 10, shape).astype(dtype)


def product(m, n, k, layout="nn", dtype="float32", total=None):
    A = te.placeholder((m, k) if layout[0] == "n" else (k, m), dtype, "A")
    B = te.placeholder((k, n) if layout[1] == "n" else (n, k), dtype, "B")
    r = te.reduce_axis((0, k), "r")

    def element(i, j):
        a, b = A[i, r] if layout[0] == "n" else A[r, i], B[r, j] if layout[1] == "n" else B[j, r]
        return te.sum(a.astype(total or dtype) * b.astype(total or dtype), axis=r)

    return [A, B, te.compute((m, n), element, "C")]


@pytest.fixture
def tiled(call, target):
    """`tiled(tensors, **choices)` is a function of the inputs and the expected result, which it checks."""

    def build(tensors, options="", **choices):
        module = td.IRModule.from_expr(te.create_prim_func(tensors))
        executable = _core.compile(module, f"{target} {options}", verify=True, choices=choices)
        assert target == "llvm" or "left_tiles" in executable.source

        def check(*inputs, expected):
            out = np.full(expected.shape, 77, str(tensors[-1].dtype))
            call(executable, target, *inputs, out)
            np.testing.assert_array_equal(out, expected)

        return check

    return build


def check_product(check, m, n, k, layout="nn", dtype="float32"):
    a, b = whole_numbers(m, k, dtype=dtype), whole_numbers(k, n, dtype=dtype)
    stored = (x if letter == "n" else x.T.copy() for x, letter in zip((a, b), layout, strict=True))
    check(*stored, expected=a.astype("float64") @ b)


@pytest.mark.parametrize(
    ("sizes", "layout"), [((37, 21, 35), "nn"), ((24, 40, 36), "nt"), ((20, 18, 50), "tn"), ((4, 67, 5), "tt")]
)
def test_any_transposition_and_size(tiled, sizes, layout):
    check_product(tiled(product(*sizes, layout)), *sizes, layout)


@pytest.mark.parametrize("tiling", [(128, 128, 8, 16, 8), (128, 256, 8, 8, 16)])
def test_the_largest_tiles_with_ragged_edges(tiled, tiling):
    names = ["block_rows", "block_columns", "block_depth", "thread_rows", "thread_columns"]
    check_product(tiled(product(130, 260, 20), **dict(zip(names, tiling, strict=True))), 130, 260, 20)


@pytest.mark.skipif(not _core.has_nvrtc(), reason="needs NVRTC")
def test_the_totals_of_a_large_product_stay_in_registers():
    [group] = td.compile(te.create_prim_func(product(4096, 4096, 4096, "nt")), "cuda -arch=sm_90").explain().groups
    assert group.facts["each thread"] in ("8 x 16", "16 x 8") and group.kernels[0].local_bytes == 0


def test_a_tile_with_fewer_elements_than_threads(tiled):
    choices = {"block_rows": 16, "block_columns": 16, "thread_rows": 2, "thread_columns": 1, "block_depth": 2}
    check_product(tiled(product(17, 19, 7, "nt"), **choices), 17, 19, 7, "nt")


@pytest.mark.parametrize(("dtype", "total"), [("float64", "float64"), ("int16", "int32"), ("int64", "int64")])
def test_other_types(tiled, dtype, total):
    check_product(tiled(product(24, 20, 40, "nn", dtype, total)), 24, 20, 40, "nn", dtype)


def test_float32_is_not_rounded_to_fewer_bits(tiled):
    a = (1 + RANDOM.integers(0, 2**23, (9, 16)) * 2.0**-23).astype("float32")
    tiled(product(9, 16, 16))(a, np.eye(16, dtype="float32"), expected=a)


def test_symbolic_sizes_may_be_odd_or_zero(tiled):
    check = tiled(product(*map(te.var, "mnk"), "nt"), block_rows=16, block_columns=16, thread_rows=2, thread_columns=4)
    for sizes in [(20, 24, 36), (17, 3, 33), (5, 8, 0), (0, 4, 4), (1, 1, 1)]:
        check_product(check, *sizes, "nt")


def test_nothing_past_the_last_term_reaches_a_total(tiled):
    A, B = te.placeholder((6, 19), name="A"), te.placeholder((19, 7), name="B")
    r = te.reduce_axis((0, 19), "r")
    C = te.compute((6, 7), lambda i, j: te.sum((A[i, r] + 1) * (1 / B[r, j]), axis=r), "C")
    a, b = whole_numbers(6, 19), (2.0 ** RANDOM.integers(-2, 3, (19, 7))).astype("float32")
    tiled([A, B, C])(a, b, expected=(a + 1) @ (1 / b))


@pytest.mark.parametrize("parts", [1, 3, 11])
def test_a_batch_has_its_prologue_and_epilogue_fused(tiled, parts):
    A, B = te.placeholder((2, 3, 10, 72), name="A"), te.placeholder((3, 12, 72), name="B")
    gain, bias = te.placeholder((72,), name="gain"), te.placeholder((12,), name="bias")
    scaled = te.compute(A.shape, lambda b, h, i, k: A[b, h, i, k] * gain[k], "scaled")
    r = te.reduce_axis((0, 72), "r")
    total = te.compute((2, 3, 10, 12), lambda b, h, i, j: te.sum(scaled[b, h, i, r] * B[h, j, r], axis=r), "total")
    out = te.compute((2, 10, 3, 12), lambda b, i, h, j: te.abs(total[b, h, i, j] + bias[j]), "out")
    a, b, g, c = whole_numbers(2, 3, 10, 72), whole_numbers(3, 12, 72), whole_numbers(72), whole_numbers(12)
    tiled([A, B, gain, bias, out], parts=parts)(a, b, g, c, expected=abs(np.einsum("bhik,hjk->bihj", a * g, b) + c))


def test_a_small_result_of_long_sums_is_cut_into_parts(run, gpu):
    a, b, c = whole_numbers(2001, 9), whole_numbers(2001, 14), whole_numbers(9, 14)
    assert "C_parts" in run(te.create_prim_func(product(9, 14, 2001, "tn")), gpu, a, b, c).source
    np.testing.assert_array_equal(c, a.T @ b)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2)], ids=["NHWC", "NCHW"])
def test_a_convolution_gathers_its_operand(tiled, order):
    def stored(*index):
        return tuple(index[axis] for axis in order)

    X, W = te.placeholder(stored(2, 7, 7, 4), name="X"), te.placeholder(stored(6, 3, 3, 4), name="W")
    dy, dx, c = te.reduce_axis((0, 3), "dy"), te.reduce_axis((0, 3), "dx"), te.reduce_axis((0, 4), "c")

    def element(*index):
        b, y, x, f = (index[order.index(axis)] for axis in range(4))
        y, x = 2 * y + dy - 1, 2 * x + dx - 1
        pixel = te.if_then_else(te.all(y >= 0, y < 7, x >= 0, x < 7), X[stored(b, y, x, c)], 0.0)
        return te.sum(pixel * W[stored(f, dy, dx, c)], axis=[c, dy, dx])

    x, w = whole_numbers(2, 7, 7, 4), whole_numbers(6, 3, 3, 4)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
    expected = np.einsum("byxcij,fijc->byxf", windows[:, ::2, ::2], w).transpose(order)
    check = tiled([X, W, te.compute(stored(2, 4, 4, 6), element, "Y")])
    check(x.transpose(order).copy(), w.transpose(order).copy(), expected=expected)


def test_rows_may_be_looked_up(tiled):
    ids, A, B = (
        te.placeholder((9,), "int32", "ids"),
        te.placeholder((5, 20), name="A"),
        te.placeholder((20, 8), name="B"),
    )
    r = te.reduce_axis((0, 20), "r")
    C = te.compute((9, 8), lambda i, j: te.sum(A[ids[i], r] * B[r, j], axis=r), "C")
    rows, a, b = RANDOM.integers(0, 5, 9, "int32"), whole_numbers(5, 20), whole_numbers(20, 8)
    tiled([ids, A, B, C])(rows, a, b, expected=a[rows] @ b)


@pytest.mark.parametrize("target", GPU_CASES)
def test_tiles_shrink_to_fit_the_target(tiled):
    small = "-max_num_threads=64 -max_shared_memory_per_block=4096"
    check_product(tiled(product(70, 66, 20), small), 70, 66, 20)
