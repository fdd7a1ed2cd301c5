"""The sweep's programs in NumPy. Each takes the case and then its inputs, and has the name of its kind.

Those that are left out need `erf`, which NumPy lacks, or decode weights, at which it is far behind PyTorch.
"""

from typing import Any

import numpy as np

from treadle._bench import references
from treadle._bench.sweep.cases import Case

Array = Any


def has(case: Case) -> bool:
    return case.kind.__name__ in globals() and case.dtype != "bfloat16" and case.options.get("then") != "gelu"


def _silu(x: Array) -> Array:
    return x / (1 + np.exp(-x))


def gated_silu(case: Case, x: Array) -> Array:
    return _silu(x[:, : case.sizes[1]]) * x[:, case.sizes[1] :]


def add_transposed(case: Case, a: Array, b: Array) -> Array:
    return np.add(a, b.T, order="C")


def permute(case: Case, x: Array) -> Array:
    return x.transpose(case.options["order"]).copy()


def concatenate(case: Case, a: Array, b: Array) -> Array:
    return np.concatenate((a, b), 1)


def pad_images(case: Case, x: Array) -> Array:
    width: Any = case.options["width"]
    return np.pad(x, [(0, 0), (width, width), (width, width)])


def upsample(case: Case, x: Array) -> Array:
    return x.repeat(2, 2).repeat(2, 1)


def embedding(case: Case, ids: Array, table: Array) -> Array:
    return table.take(ids, 0)


def rotary(case: Case, x: Array, cos: Array, sin: Array) -> Array:
    (low, high), c, s = np.split(x, 2, -1), cos[:, None], sin[:, None]
    return np.concatenate((low * c - high * s, high * c + low * s), -1)


def total(case: Case, x: Array) -> Array:
    return x.sum(case.options["axes"], "float32", keepdims=True).astype(x.dtype, copy=False)


def largest_size(case: Case, x: Array) -> Array:
    return np.maximum(x.max(case.options["axis"]), -x.min(case.options["axis"]))


def argmax(case: Case, x: Array) -> Array:
    return x.argmax(1)


def mean_squared_error(case: Case, a: Array, b: Array) -> Array:
    return np.square(a - b).mean(keepdims=True)


def softmax(case: Case, x: Array) -> Array:
    return references.softmax(np, x)


def masked_softmax(case: Case, x: Array, mask: Array) -> Array:
    return references.softmax(np, x * 0.125 + mask)


def log_softmax(case: Case, x: Array) -> Array:
    lowered = x - x.max(1, keepdims=True)
    return lowered - np.log(np.exp(lowered).sum(1, keepdims=True))


def cross_entropy(case: Case, x: Array, labels: Array) -> Array:
    return -log_softmax(case, x)[np.arange(len(x)), labels]


def softmax_gradient(case: Case, g: Array, y: Array) -> Array:
    return y * (g - np.einsum("ij,ij->i", g, y)[:, None])


def layer_norm(case: Case, *inputs: Array) -> Array:
    return references.layer_norm(np, *inputs)


def add_and_rms_norm(case: Case, *inputs: Array) -> Array:
    return references.add_and_rms_norm(np, *inputs)


def group_norm_silu(case: Case, x: Array, gain: Array) -> Array:
    centred = x - x.mean((2, 3), keepdims=True)
    return _silu(centred / np.sqrt(np.square(centred).mean((2, 3), keepdims=True) + 1e-5) * gain[..., None])


def matrix_vector(case: Case, w: Array, v: Array) -> Array:
    return w @ v if case.options["axis"] else v @ w


def product(case: Case, a: Array, b: Array) -> Array:
    first, second = (letter == "n" for letter in str(case.options["layout"]))
    return (a if first else a.swapaxes(-1, -2)) @ (b if second else b.swapaxes(-1, -2))


def linear(case: Case, x: Array, w: Array, bias: Array) -> Array:
    y = x @ w.T
    y += bias
    return _silu(y) if case.options["then"] == "silu" else np.maximum(y, 0, out=y)


def product_and_residual(case: Case, a: Array, b: Array, residual: Array) -> Array:
    y = product(case, a, b)
    return np.add(y, residual, out=y)


def scaled_operand(case: Case, x: Array, w: Array, gain: Array) -> Array:
    return (x * gain) @ w.T


def convolution(case: Case, x: Array, w: Array) -> Array:
    options: Any = case.options
    window, stride, is_planar = options["window"], options["stride"], options["layout"] == "NCHW"
    x, w = (np.moveaxis(each, 1, 3) if is_planar else each for each in (x, w))
    padded = np.pad(x, [(0, 0), *[(window // 2,) * 2] * 2, (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (window, window), (1, 2))[:, ::stride, ::stride]
    y = np.tensordot(windows, w, ((4, 5, 3), (1, 2, 3)))
    return np.moveaxis(y, 3, 1).copy() if is_planar else y


def bytewise(case: Case, x: Array, w: Array, scales: Array) -> Array:
    return x @ (w.T if case.options["along"] == "k" else w).astype(x.dtype) * (scales / 64)
