"""Plain contractions run on tensor cores, at any size and with whatever is around them."""

import ml_dtypes  # noqa: F401
import numpy as np
import pytest

import treadle as td
from treadle import _core, te

HOPPER, WITHOUT_WGMMA = "cuda -arch=sm_90a", "cuda -arch=sm_90"
ARCHES = pytest.mark.parametrize("arch", [HOPPER, WITHOUT_WGMMA], ids=["wgmma", "mma"])


def small(seed, tensor, sizes=None):
    """Whole numbers whose products add up exactly."""
    shape = [sizes[extent.name] if extent.kind == "Var" else int(extent) for extent in tensor.shape]
    return np.random.default_rng(seed).integers(0 if tensor.dtype == "uint8" else -3, 4, shape).astype(tensor.dtype)


def compiled(tensors, arch, **choices):
    module = td.IRModule({"main": te.create_prim_func(tensors)})
    choices = {name: value for name, value in {"most_rows": 1, **choices}.items() if value}
    executable = _core.compile(module, arch, verify=True, choices=choices)
    assert ("wgmma." if arch == HOPPER else "mma.sync") in executable.source
    return executable


def check(call, tensors, expected, arch, outputs=1, **choices):
    arrays = [small(seed, tensor) for seed, tensor in enumerate(tensors)]
    executable = compiled(tensors, arch, **choices)
    call(executable, "cuda", *arrays)
    wanted = expected(*(array.astype("float64") for array in arrays[:-outputs]))
    for array, values in zip(arrays[-outputs:], wanted if outputs > 1 else [wanted], strict=True):
        np.testing.assert_array_equal(array, values.astype(array.dtype))
    return executable


def product(m, n, k, dtype="float16", layout="nt", total="float32", batch=()):
    def stored(operand, *pair):
        return pair if layout[operand] == "n" else pair[::-1]

    A, B = te.placeholder(batch + stored(0, m, k), dtype, "A"), te.placeholder(batch + stored(1, k, n), dtype, "B")
    r = te.reduce_axis((0, k), "r")

    def element(*index):
        *b, i, j = index
        return te.sum(A[(*b, *stored(0, i, r))].astype(total) * B[(*b, *stored(1, r, j))].astype(total), axis=r)

    return [A, B, te.compute((*batch, m, n), element, "C")]


def multiplied(layout="nt"):
    return lambda a, b: (a if layout[0] == "n" else a.mT) @ (b if layout[1] == "n" else b.mT)


def kernel_count(executable):
    return executable.source.count("__global__")


@ARCHES
@pytest.mark.parametrize(("layout", "sizes"), [("nt", (72, 40, 136)), ("tn", (136, 72, 75)), ("nn", (131, 133, 83))])
def test_a_product_of_any_size_and_layout(layout, sizes, arch, call):
    check(call, product(*sizes, layout=layout), multiplied(layout), arch)


@ARCHES
@pytest.mark.parametrize(("layout", "sizes"), [("nt", (131, 133, 261)), ("tn", (259, 261, 19))])
def test_long_odd_rows_are_laid_out_in_whole_cache_lines(layout, sizes, arch, call):
    executable = check(call, product(*sizes, layout=layout), multiplied(layout), arch, parts=1)
    rows = sizes[:2] if layout == "nt" else (sizes[2],) * 2
    assert sorted(executable.explain().workspaces.values()) == [count * 5 * 128 for count in rows]


@pytest.mark.parametrize(
    ("layout", "rows", "columns", "shared", "in_flight"),
    [("nt", 128, 48, 2, 1), ("nn", 256, 64, 3, 1), ("tt", 64, 16, 1, 2), ("nt", 128, 32, 3, 2)],
)
def test_blocks_take_tile_after_tile_in_each_arrangement(layout, rows, columns, shared, in_flight, call):
    choices = {"tile_rows": rows, "tile_columns": columns, "shared_operand": shared, "tiles_in_flight": in_flight}
    tensors = product(296, 136, 136, "bfloat16", layout, batch=(3,))
    check(call, tensors, multiplied(layout), HOPPER, stages=2, parts=1, **choices)


@ARCHES
@pytest.mark.parametrize(("dtype", "total"), [("int8", "int32"), ("float8_e4m3fn", "float32"), ("float16", "float16")])
def test_other_types(dtype, total, arch, call):
    check(call, product(136, 24, 272, dtype, "nn", total), multiplied("nn"), arch)


@ARCHES
def test_a_long_sum_is_split_among_blocks_and_finished_once(arch, call):
    A, B, C = product(50, 24, 1000)
    out = te.compute(C.shape, lambda i, j: te.max(C[i, j] - 3, 0).astype("float16"), "out")
    executable = check(call, [A, B, out], lambda a, b: np.maximum(a @ b.T - 3, 0), arch, parts=4)
    assert kernel_count(executable) == 2


@ARCHES
def test_what_comes_before_and_after_is_fused(arch, call):
    X, W = te.placeholder((130, 64), "float16", "X"), te.placeholder((40, 8), "uint32", "W")
    bias = te.placeholder((40,), "float32", "bias")
    fields = te.compute((40, 64), lambda j, r: (W[j, r // 8] >> (r % 8 * 4).astype("uint32")) & 15)
    weights = te.compute((40, 64), lambda j, r: fields[j, r].astype("float16") - 8)
    r = te.reduce_axis((0, 64), "r")
    C = te.compute((130, 40), lambda i, j: te.sum(X[i, r].astype("float32") * weights[j, r].astype("float32"), axis=r))
    shifted = te.compute((130, 40), lambda i, j: C[i, j] + bias[j], "shifted")
    turned = te.compute((40, 130), lambda j, i: (shifted[i, j] * 2).astype("int32"), "turned")

    def expected(x, w, b):
        decoded = (w.astype("uint32")[:, :, None] >> np.arange(0, 32, 4) & 15).reshape(40, 64) - 8.0
        return x @ decoded.T + b, (x @ decoded.T + b).T * 2

    assert kernel_count(check(call, [X, W, bias, shifted, turned], expected, arch, outputs=2, parts=1)) == 1


@ARCHES
def test_an_operand_that_many_tiles_need_is_laid_out_once(arch, call):
    assert kernel_count(check(call, product(130, 150, 21), multiplied(), arch)) == 3


@ARCHES
@pytest.mark.parametrize(("channels", "stride"), [(16, 1), (3, 2)])
def test_a_convolution_gathers_its_windows(channels, stride, arch, call):
    X, W = te.placeholder((4, 11, 11, channels), "float16", "X"), te.placeholder((128, 3, 3, channels), "float16", "W")
    dy, dx, c = (te.reduce_axis((0, size)) for size in (3, 3, channels))
    side = 10 // stride + 1

    def element(b, y, x, f):
        y, x = y * stride + dy - 1, x * stride + dx - 1
        pixel = te.if_then_else(te.all(y >= 0, y < 11, x >= 0, x < 11), X[b, y, x, c], te.const(0, "float16"))
        return te.sum(pixel.astype("float32") * W[f, dy, dx, c].astype("float32"), axis=[dy, dx, c])

    def expected(x, w):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
        return np.einsum("byxcij,fijc->byxf", windows[:, ::stride, ::stride], w)

    executable = check(call, [X, W, te.compute((4, side, side, 128), element)], expected, arch, parts=1)
    assert kernel_count(executable) == (1 if channels == 16 else 2)  # filters of 27 terms are padded first
    assert ("&X[" in executable.source) == (channels == 16)  # only cp.async takes an address


def test_a_window_of_one_is_a_plain_product_whatever_its_padding(call):
    X, W = te.placeholder((2, 9, 9, 128), "float16", "X"), te.placeholder((64, 1, 1, 128), "float16", "W")
    dy, dx, c = (te.reduce_axis((0, size)) for size in (1, 1, 128))

    def element(b, y, x, f):
        pixel = te.if_then_else(te.all(y + dy < 9, x + dx < 9), X[b, y + dy, x + dx, c], te.const(0, "float16"))
        return te.sum(pixel.astype("float32") * W[f, dy, dx, c].astype("float32"), axis=[dy, dx, c])

    tensors = [X, W, te.compute((2, 9, 9, 64), element)]
    executable = check(call, tensors, lambda x, w: x @ w[:, 0, 0].T, HOPPER, most_rows=None)
    assert "&X[" not in executable.source  # TMA loads it


@ARCHES
def test_symbolic_sizes_stay_on_tensor_cores(arch, call):
    tensors = product(te.var("m"), te.var("n"), te.var("k"))
    executable = compiled(tensors, arch, tile_rows=128, tile_columns=32)
    for m, n, k in [(130, 40, 72), (3, 5, 7), (0, 8, 8), (9, 8, 0)]:
        a, b, c = (small(seed, tensor, {"m": m, "n": n, "k": k}) for seed, tensor in enumerate(tensors))
        call(executable, "cuda", a, b, c)
        np.testing.assert_array_equal(c, a.astype("float32") @ b.T)


def test_the_result_may_overwrite_an_operand(call):
    A, B, C = product(192, 64, 64)
    tensors = [A, B, te.compute(C.shape, lambda i, j: C[i, j].astype("float16"))]
    a, b = small(0, A), small(1, B)
    expected = a.astype("float32") @ b.T
    call(compiled(tensors, HOPPER, tile_columns=16), "cuda", a, b, a)
    np.testing.assert_array_equal(a, expected)


def test_float32_is_never_rounded_for_tensor_cores():
    assert "mma" not in td.compile(te.create_prim_func(product(64, 64, 64, "float32")), HOPPER).source
