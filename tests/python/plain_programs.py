"""Small programs with no schedule, each with NumPy's answer. Their inputs are whole numbers, so sums are exact."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from treadle import te


@dataclass
class Program:
    tensors: list
    """The inputs, then the output."""
    answer: Callable

    @property
    def function(self):
        return te.create_prim_func(self.tensors)

    def check(self, run, **sizes):
        """`run` is called with the inputs and the output."""
        random = np.random.default_rng(3)

        def filled(tensor):
            shape = [sizes[size.name] if getattr(size, "name", "") in sizes else int(size) for size in tensor.shape]
            return random.integers(-9, 10, shape).astype(str(tensor.dtype))

        *inputs, out = map(filled, self.tensors)
        result = run(*inputs, out)
        np.testing.assert_allclose(out, self.answer(*(x.astype("float64") for x in inputs)), rtol=2e-5)
        return result


def _reduced(shape, extent, term, name, reducer=te.sum):
    k = te.reduce_axis((0, extent), "k")
    return te.compute(shape, lambda *i: reducer(term(*i, k), axis=k), name)


def scaled(m, n):
    X = te.placeholder((m, n), name="X")
    return Program([X, te.compute((m, n), lambda i, j: X[i, j] * 3 + 1, "out")], lambda x: x * 3 + 1)


def row_sums(m, n):
    X = te.placeholder((m, n), name="X")
    return Program([X, _reduced((m,), n, lambda i, k: X[i, k], "out")], lambda x: x.sum(1))


def softmax(m, n):
    X = te.placeholder((m, n), name="X")
    peak = _reduced((m,), n, lambda i, k: X[i, k], "peak", te.max)
    total = _reduced((m,), n, lambda i, k: te.exp(X[i, k] - peak[i]), "total")
    out = te.compute((m, n), lambda i, j: te.exp(X[i, j] - peak[i]) / total[i], "out")
    return Program([X, out], lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True))


def rms_norm(m, n):
    X, gain = te.placeholder((m, n), name="X"), te.placeholder((n,), name="gain")
    squares = _reduced((m,), n, lambda i, k: X[i, k] * X[i, k], "squares")
    out = te.compute((m, n), lambda i, j: X[i, j] * te.rsqrt(squares[i] / n) * gain[j], "out")
    return Program([X, gain, out], lambda x, g: x / np.sqrt((x * x).mean(1, keepdims=True)) * g)


def product(*sizes, dtype="float32"):
    """The sizes are those of any batch, and then m, n and k. The right operand is transposed."""
    *batch, m, n, k = sizes
    A, B = te.placeholder((*batch, m, k), dtype, "A"), te.placeholder((*batch, n, k), dtype, "B")

    def term(*index):
        *b, i, j, r = index
        return A[(*b, i, r)].astype("float32") * B[(*b, j, r)].astype("float32")

    return Program([A, B, _reduced((*batch, m, n), k, term, "out")], lambda a, b: a @ b.swapaxes(-1, -2))


def biased_product(m, n, k):
    A, B, bias = te.placeholder((m, k), name="A"), te.placeholder((k, n), name="B"), te.placeholder((n,), name="bias")
    total = _reduced((m, n), k, lambda i, j, r: A[i, r] * B[r, j], "total")
    out = te.compute((m, n), lambda i, j: total[i, j] + bias[j], "out")
    return Program([A, B, bias, out], lambda a, b, c: a @ b + c)


def broadcast_matrix_vector(m, k, copies):
    A, x = te.placeholder((m, k), name="A"), te.placeholder((k,), name="x")
    y = _reduced((m,), k, lambda i, r: A[i, r] * x[r], "y")
    out = te.compute((m, copies), lambda i, j: y[i], "out")
    return Program([A, x, out], lambda a, v: np.repeat((a @ v)[:, None], copies, 1))


def convolution(n, taps):
    X, W = te.placeholder((n + taps - 1,), name="X"), te.placeholder((taps,), name="W")
    return Program([X, W, _reduced((n,), taps, lambda i, r: X[i + r] * W[r], "out")], np.correlate)
