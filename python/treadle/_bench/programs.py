"""The benchmarks' programs, as plain math.

Each takes a `te` module, a type and sizes, and returns its inputs and then its output. It imports none of treadle,
so that TVM's process builds the very same programs.
"""

import math
from collections.abc import Callable
from typing import Any

Tensors = list[Any]


def _elementwise(te: Any, dtype: str, n: Any, names: str, operation: Callable[..., Any]) -> Tensors:
    inputs = [te.placeholder((n,), dtype, name) for name in names]
    return [*inputs, te.compute((n,), lambda i: operation(*(x[i] for x in inputs)), "out")]


def add(te: Any, dtype: str, n: Any) -> Tensors:
    return _elementwise(te, dtype, n, "AB", lambda a, b: a + b)


def exp(te: Any, dtype: str, n: Any) -> Tensors:
    return _elementwise(te, dtype, n, "A", te.exp)


def log_squared(te: Any, dtype: str, n: Any) -> Tensors:
    return _elementwise(te, dtype, n, "A", lambda a: te.power(te.log(a), te.const(2, dtype)))


def fmod(te: Any, dtype: str, n: Any) -> Tensors:
    return _elementwise(te, dtype, n, "AB", te.fmod)


def popcount(te: Any, dtype: str, n: Any) -> Tensors:
    return _elementwise(te, dtype, n, "A", te.popcount)


def padded_add(te: Any, dtype: str, rows: Any) -> Tensors:
    A, B = (te.placeholder((rows, 14), dtype, name) for name in "AB")

    def element(i: Any, j: Any) -> Any:
        return te.if_then_else(te.all(j >= 1, j < 15), A[i, j - 1] + B[i, j - 1], te.const(0, dtype))

    return [A, B, te.compute((rows, 16), element, "C")]


def permute_and_pad(te: Any, dtype: str, rows: Any, columns: Any) -> Tensors:
    """Interleaves each four rows, and adds three columns of zeros at both ends."""
    A = te.placeholder((rows, columns), dtype, "A")

    def element(i: Any, j: Any, lane: Any) -> Any:
        return te.if_then_else(te.any(j < 3, j >= columns + 3), te.const(0, dtype), A[4 * i + lane, j - 3])

    return [A, te.compute((rows // 4, columns + 6, 4), element, "B")]


def _transposed(te: Any, matrix: Any) -> Any:
    rows, columns = matrix.shape
    return te.compute((columns, rows), lambda i, j: matrix[j, i], "transposed")


def transpose(te: Any, dtype: str, rows: Any, columns: Any) -> Tensors:
    A = te.placeholder((rows, columns), dtype, "A")
    return [A, _transposed(te, A)]


def _field(te: Any, word: Any, position: Any, bits: int) -> Any:
    return (word >> (position * bits).astype("uint32")) & te.const(2**bits - 1, "uint32")


def int4_decode(te: Any, dtype: str, rows: Any, columns: Any) -> Tensors:
    """A word holds eight rows. Each 32 rows share a word of two bfloat16 numbers: a scale, and above it a bias."""
    words = te.placeholder((rows // 8, columns), "uint32", "words")
    groups = te.placeholder((rows // 32, columns), "uint32", "groups")

    def weight(i: Any, j: Any) -> Any:
        scale = te.reinterpret(dtype, groups[i // 32, j] << te.const(16, "uint32"))
        bias = te.reinterpret(dtype, groups[i // 32, j] & te.const(0xFFFF0000, "uint32"))
        return _field(te, words[i // 8, j], i % 8, 4).astype(dtype) * scale + bias

    return [words, groups, _transposed(te, te.compute((rows, columns), weight, "weights"))]


def int3_decode(te: Any, dtype: str, rows: Any, columns: Any) -> Tensors:
    """A word holds ten rows, each stored as 3 more than its value. Each 40 rows share a scale."""
    groups = (rows + 39) // 40
    words = te.placeholder((groups * 4, columns), "uint32", "words")
    scales = te.placeholder((groups, columns), dtype, "scales")

    def weight(i: Any, j: Any) -> Any:
        return (_field(te, words[i // 10, j], i % 10, 3).astype(dtype) - te.const(3, dtype)) * scales[i // 40, j]

    return [words, scales, _transposed(te, te.compute((rows, columns), weight, "weights"))]


# Reductions and products accumulate in float32.


def _wide(value: Any) -> Any:
    return value.astype("float32")


def _by_row(te: Any, reducer: Any, shape: tuple[int, int], term: Callable[[Any, Any], Any], name: str) -> Any:
    k = te.reduce_axis((0, shape[1]), "k")
    return te.compute(shape[:1], lambda i: reducer(term(i, k), axis=k), name)


def _narrowed(te: Any, dtype: str, tensor: Any) -> Any:
    return tensor if dtype == "float32" else te.compute(tensor.shape, lambda *i: tensor[i].astype(dtype), "out")


def softmax(te: Any, dtype: str, rows: int, columns: int) -> Tensors:
    shape = (rows, columns)
    X = te.placeholder(shape, dtype, "X")
    peak = _by_row(te, te.max, shape, lambda i, k: _wide(X[i, k]), "peak")
    power = te.compute(shape, lambda i, j: te.exp(_wide(X[i, j]) - peak[i]), "power")
    total = _by_row(te, te.sum, shape, lambda i, k: power[i, k], "total")
    return [X, te.compute(shape, lambda i, j: (power[i, j] / total[i]).astype(dtype), "out")]


def add_and_rms_norm(te: Any, dtype: str, rows: int, columns: int) -> Tensors:
    shape = (rows, columns)
    X, R = (te.placeholder(shape, dtype, name) for name in "XR")
    gain = te.placeholder((columns,), dtype, "gain")
    total = te.compute(shape, lambda i, j: _wide(X[i, j] + R[i, j]), "total")
    squares = _by_row(te, te.sum, shape, lambda i, k: total[i, k] * total[i, k], "squares")

    def element(i: Any, j: Any) -> Any:
        return (total[i, j] * te.rsqrt(squares[i] / columns + 1e-5) * _wide(gain[j])).astype(dtype)

    return [X, R, gain, te.compute(shape, element, "out")]


def layer_norm(te: Any, dtype: str, rows: int, columns: int) -> Tensors:
    shape = (rows, columns)
    X = te.placeholder(shape, dtype, "X")
    gain, bias = (te.placeholder((columns,), dtype, name) for name in ("gain", "bias"))
    total = _by_row(te, te.sum, shape, lambda i, k: _wide(X[i, k]), "total")
    centred = te.compute(shape, lambda i, j: _wide(X[i, j]) - total[i] / columns, "centred")
    squares = _by_row(te, te.sum, shape, lambda i, k: centred[i, k] * centred[i, k], "squares")

    def element(i: Any, j: Any) -> Any:
        return (centred[i, j] * te.rsqrt(squares[i] / columns + 1e-5) * _wide(gain[j]) + _wide(bias[j])).astype(dtype)

    return [X, gain, bias, te.compute(shape, element, "out")]


def column_sum(te: Any, dtype: str, rows: int, columns: int) -> Tensors:
    X = te.placeholder((rows, columns), dtype, "X")
    return [X, _narrowed(te, dtype, _by_row(te, te.sum, (columns, rows), lambda j, k: _wide(X[k, j]), "total"))]


def gemv(te: Any, dtype: str, rows: int, columns: int) -> Tensors:
    W, x = te.placeholder((rows, columns), dtype, "W"), te.placeholder((columns,), dtype, "x")
    total = _by_row(te, te.sum, (rows, columns), lambda i, k: _wide(W[i, k]) * _wide(x[k]), "total")
    return [W, x, _narrowed(te, dtype, total)]


def _product(te: Any, X: Any, W: Any) -> Any:
    """X times the transpose of W."""
    k = te.reduce_axis((0, X.shape[1]), "k")
    return te.compute((X.shape[0], W.shape[0]), lambda i, j: te.sum(_wide(X[i, k]) * _wide(W[j, k]), axis=k), "product")


def int4_matmul(te: Any, dtype: str, m: int, n: int, k: int) -> Tensors:
    """A word holds eight weights along k, each stored as 8 more than its value. Each 128 share a scale."""
    X = te.placeholder((m, k), dtype, "X")
    words = te.placeholder((n, k // 8), "uint32", "words")
    scales = te.placeholder((n, k // 128), dtype, "scales")

    def weight(j: Any, r: Any) -> Any:
        return (_field(te, words[j, r // 8], r % 8, 4).astype(dtype) - te.const(8, dtype)) * scales[j, r // 128]

    return [X, words, scales, _narrowed(te, dtype, _product(te, X, te.compute((n, k), weight, "W")))]


def matmul(te: Any, dtype: str, m: int, n: int, k: int) -> Tensors:
    X, W = te.placeholder((m, k), dtype, "X"), te.placeholder((n, k), dtype, "W")
    return [X, W, _narrowed(te, dtype, _product(te, X, W))]


def matmul_bias_gelu(te: Any, dtype: str, m: int, n: int, k: int) -> Tensors:
    X, W = te.placeholder((m, k), dtype, "X"), te.placeholder((n, k), dtype, "W")
    bias = te.placeholder((n,), dtype, "bias")
    product = _product(te, X, W)

    def element(i: Any, j: Any) -> Any:
        x = product[i, j] + _wide(bias[j])
        return (0.5 * x * (1 + te.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))).astype(dtype)

    return [X, W, bias, te.compute((m, n), element, "out")]


def batch_matmul(te: Any, dtype: str, batch: int, n: int) -> Tensors:
    A, B = (te.placeholder((batch, n, n), dtype, name) for name in "AB")
    k = te.reduce_axis((0, n), "k")
    product = te.compute(A.shape, lambda b, i, j: te.sum(_wide(A[b, i, k]) * _wide(B[b, k, j]), axis=k), "product")
    return [A, B, _narrowed(te, dtype, product)]


def convolution(te: Any, dtype: str, batch: int, side: int, channels: int) -> Tensors:
    """3 x 3, with the image's size kept and as many filters as channels."""
    X = te.placeholder((batch, side, side, channels), dtype, "X")
    W = te.placeholder((channels, 3, 3, channels), dtype, "W")

    def pixel(b: Any, y: Any, x: Any, c: Any) -> Any:
        is_inside = te.all(y >= 1, y <= side, x >= 1, x <= side)
        return te.if_then_else(is_inside, X[b, y - 1, x - 1, c], te.const(0, dtype))

    padded = te.compute((batch, side + 2, side + 2, channels), pixel, "padded")
    dy, dx, c = te.reduce_axis((0, 3), "dy"), te.reduce_axis((0, 3), "dx"), te.reduce_axis((0, channels), "c")

    def element(b: Any, y: Any, x: Any, f: Any) -> Any:
        return te.sum(_wide(padded[b, y + dy, x + dx, c]) * _wide(W[f, dy, dx, c]), axis=[dy, dx, c])

    return [X, W, _narrowed(te, dtype, te.compute(X.shape, element, "product"))]
