"""Reductions, alone and in chains."""

from typing import Any

from treadle import te
from treadle._bench import programs
from treadle._bench.sweep.program import Program, converted, functional, silu, summed, torch, wide


def total(dtype: str, *shape: int, axes: tuple[int, ...]) -> Program:
    X = te.placeholder(shape, dtype, "X")
    reduced = {axis: te.reduce_axis((0, shape[axis]), f"k{axis}") for axis in axes}

    def element(*index: Any) -> Any:
        return te.sum(wide(X[tuple(reduced.get(axis, i) for axis, i in enumerate(index))]), axis=[*reduced.values()])

    out = te.compute([1 if axis in axes else size for axis, size in enumerate(shape)], element, "total")
    return Program([X, converted(out, dtype)], lambda x: x.sum(axes, keepdim=True))


def largest_size(dtype: str, rows: int, columns: int, *, axis: int) -> Program:
    X = te.placeholder((rows, columns), dtype, "X")
    kept, reduced = (rows, columns) if axis else (columns, rows)
    out = summed([kept], reduced, lambda i, k: te.abs(X[i, k] if axis else X[k, i]), "out", te.max)
    return Program([X, out], lambda x: torch.linalg.vector_norm(x, torch.inf, axis))


def argmax(dtype: str, rows: int, columns: int) -> Program:
    def combine(a: Any, b: Any) -> tuple[Any, Any]:
        keeps = te.any(a[1] > b[1], te.all(a[1] == b[1], a[0] < b[0]))
        return te.if_then_else(keeps, a[0], b[0]), te.if_then_else(keeps, a[1], b[1])

    first_largest = te.comm_reducer(combine, lambda index, value: (te.max_value(index), te.min_value(value)))
    X = te.placeholder((rows, columns), dtype, "X")
    place, _ = summed([rows], columns, lambda i, k: (k, X[i, k]), "best", first_largest)
    return Program([X, converted(place, "int64")], lambda x: x.argmax(1))


def mean_squared_error(dtype: str, n: int) -> Program:
    A, B = (te.placeholder((n,), dtype, name) for name in "AB")
    error = te.compute((n,), lambda i: wide(A[i]) - wide(B[i]), "error")
    squares = summed([1], n, lambda _, k: error[k] * error[k], "squares")
    out = te.compute((1,), lambda i: (squares[i] / n).astype(dtype), "out")
    return Program([A, B, out], lambda a, b: functional.mse_loss(a, b)[None])


def _softmax_sums(scores: Any) -> tuple[Any, Any]:
    """The maxima of the rows, and their sums of powers."""
    rows, columns = scores.shape
    peak = summed([rows], columns, lambda i, k: scores[i, k], "peak", te.max)
    return peak, summed([rows], columns, lambda i, k: te.exp(scores[i, k] - peak[i]), "total")


def softmax(dtype: str, rows: int, columns: int) -> Program:
    return Program(programs.softmax(te, dtype, rows, columns), lambda x: x.softmax(1))


def masked_softmax(dtype: str, rows: int, columns: int) -> Program:
    X, mask = te.placeholder((rows, columns), dtype, "X"), te.placeholder((columns,), dtype, "mask")
    scores = te.compute(X.shape, lambda i, j: wide(X[i, j]) * 0.125 + wide(mask[j]), "scores")
    peak, powers = _softmax_sums(scores)
    out = te.compute(X.shape, lambda i, j: (te.exp(scores[i, j] - peak[i]) / powers[i]).astype(dtype), "out")
    return Program([X, mask, out], lambda x, m: torch.add(m, x, alpha=0.125).softmax(1))


def log_softmax(dtype: str, rows: int, columns: int) -> Program:
    X = te.placeholder((rows, columns), dtype, "X")
    peak, powers = _softmax_sums(te.compute(X.shape, lambda i, j: wide(X[i, j]), "scores"))
    out = te.compute(X.shape, lambda i, j: (wide(X[i, j]) - peak[i] - te.log(powers[i])).astype(dtype), "out")
    return Program([X, out], lambda x: x.log_softmax(1))


def cross_entropy(dtype: str, rows: int, columns: int) -> Program:
    X, labels = te.placeholder((rows, columns), dtype, "X"), te.placeholder((rows,), "int64", "labels")
    peak, powers = _softmax_sums(te.compute(X.shape, lambda i, j: wide(X[i, j]), "scores"))
    out = te.compute((rows,), lambda i: (te.log(powers[i]) + peak[i] - wide(X[i, labels[i]])).astype(dtype), "out")
    return Program([X, labels, out], lambda x, y: functional.cross_entropy(x, y, reduction="none"), {"labels": columns})


def softmax_gradient(dtype: str, rows: int, columns: int) -> Program:
    G, Y = (te.placeholder((rows, columns), dtype, name) for name in "GY")
    dot = summed([rows], columns, lambda i, k: wide(G[i, k]) * wide(Y[i, k]), "dot")
    out = te.compute(G.shape, lambda i, j: (wide(Y[i, j]) * (wide(G[i, j]) - dot[i])).astype(dtype), "out")
    return Program([G, Y, out], lambda g, y: torch._softmax_backward_data(g, y, 1, g.dtype))


def layer_norm(dtype: str, rows: int, columns: int) -> Program:
    tensors = programs.layer_norm(te, dtype, rows, columns)
    return Program(tensors, lambda x, gain, bias: functional.layer_norm(x, (columns,), gain, bias, 1e-5))


def add_and_rms_norm(dtype: str, rows: int, columns: int) -> Program:
    tensors = programs.add_and_rms_norm(te, dtype, rows, columns)
    return Program(tensors, lambda x, residual, gain: functional.rms_norm(x + residual, (columns,), gain, 1e-5))


def group_norm_silu(dtype: str, batch: int, groups: int, channels: int, pixels: int) -> Program:
    """Each group has `channels` channels."""
    X = te.placeholder((batch, groups, channels, pixels), dtype, "X")
    gain = te.placeholder((groups, channels), dtype, "gain")

    def mean(term: Any, name: str) -> Any:
        c, p = te.reduce_axis((0, channels), "c"), te.reduce_axis((0, pixels), "p")
        sums = te.compute((batch, groups), lambda b, g: te.sum(term(b, g, c, p), axis=[c, p]), f"{name}_sum")
        return te.compute(sums.shape, lambda b, g: sums[b, g] / (channels * pixels), name)

    centre = mean(lambda *i: wide(X[i]), "centre")
    centred = te.compute(X.shape, lambda b, g, c, p: wide(X[b, g, c, p]) - centre[b, g], "centred")
    variance = mean(lambda *i: centred[i] * centred[i], "variance")

    def element(b: Any, g: Any, c: Any, p: Any) -> Any:
        return silu(centred[b, g, c, p] * te.rsqrt(variance[b, g] + 1e-5) * wide(gain[g, c])).astype(dtype)

    def reference(x: Any, g: Any) -> Any:
        return functional.silu(functional.group_norm(x.flatten(1, 2), groups, g.flatten())).view(x.shape)

    return Program([X, gain, te.compute(X.shape, element, "out")], reference)


def matrix_vector(dtype: str, rows: int, columns: int, *, axis: int) -> Program:
    kept, reduced = (rows, columns) if axis else (columns, rows)
    W, x = te.placeholder((rows, columns), dtype, "W"), te.placeholder((reduced,), dtype, "x")
    out = summed([kept], reduced, lambda i, k: wide(W[i, k] if axis else W[k, i]) * wide(x[k]), "total")
    return Program([W, x, converted(out, dtype)], lambda w, v: w @ v if axis else v @ w)
