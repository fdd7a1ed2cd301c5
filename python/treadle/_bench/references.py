"""The programs again in NumPy and PyTorch: the answers to check against, and the peers to time.

Each has its program's name. It takes `xp`, which is either library, then the inputs, and returns the result. It writes
to `out` if that spares an allocation. A uint32 tensor arrives as int32, which PyTorch can shift.
"""

import math
from typing import Any

import numpy as np

Array = Any


def _cast(xp: Any, array: Array, dtype: Any) -> Array:
    return array.astype(dtype) if xp is np else array.to(dtype)


def _stored(view: Array, out: Array) -> Array:
    if out is None:
        return view
    out[...] = view
    return out


def _padded(xp: Any, array: Array, width: int, out: Array) -> Array:
    """With zeros at both ends of axis 1."""
    if out is not None:
        out[:, :width] = 0
        out[:, -width:] = 0
        out[:, width:-width] = array
        return out
    if xp is np:
        return np.pad(array, [(width, width) if axis == 1 else (0, 0) for axis in range(array.ndim)])
    return xp.nn.functional.pad(array, (0, 0) * (array.ndim - 2) + (width, width))


def _fields(xp: Any, words: Array, bits: int) -> Array:
    """From (rows, columns) to (rows, fields in a word, columns)."""
    place = {} if xp is np else {"device": words.device}
    shifts = xp.arange(32 // bits, dtype=xp.int32, **place) * bits
    return (words[:, None, :] >> shifts[:, None]) & (2**bits - 1)


def add(xp: Any, a: Array, b: Array, out: Array = None) -> Array:
    return xp.add(a, b, out=out)


def exp(xp: Any, a: Array, out: Array = None) -> Array:
    return xp.exp(a, out=out)


def log_squared(xp: Any, a: Array, out: Array = None) -> Array:
    return xp.square(xp.log(a, out=out), out=out)


def fmod(xp: Any, a: Array, b: Array, out: Array = None) -> Array:
    return xp.fmod(a, b, out=out)


def popcount(xp: Any, a: Array, out: Array = None) -> Array:
    if hasattr(xp, "bitwise_count"):
        return xp.bitwise_count(a.view(xp.uint32), out=out)
    for width, mask in ((1, 0x55555555), (2, 0x33333333), (4, 0x0F0F0F0F), (8, 0x00FF00FF)):
        a = (a & mask) + ((a >> width) & mask)
    return xp.add(a & 0xFFFF, a >> 16, out=out)


def padded_add(xp: Any, a: Array, b: Array, out: Array = None) -> Array:
    if out is None:
        return _padded(xp, a + b, 1, None)
    out[:, ::15] = 0
    xp.add(a, b, out=out[:, 1:-1])
    return out


def permute_and_pad(xp: Any, a: Array, out: Array = None) -> Array:
    return _padded(xp, a.reshape(-1, 4, a.shape[1]).swapaxes(1, 2), 3, out)


def transpose(xp: Any, a: Array, out: Array = None) -> Array:
    return _stored(a.T, out)


def int4_decode(xp: Any, words: Array, groups: Array, out: Array = None) -> Array:
    columns = words.shape[1]
    scale, bias = (groups << 16).view(xp.float32), (groups & -65536).view(xp.float32)
    values = _cast(xp, _fields(xp, words, 4), xp.float32).reshape(-1, 32, columns)
    return _stored((values * scale[:, None] + bias[:, None]).reshape(-1, columns).T, out)


def int3_decode(xp: Any, words: Array, scales: Array, out: Array = None) -> Array:
    """The matrix is square: its rows cannot be told from the words, whose last group is part empty."""
    columns = words.shape[1]
    values = _cast(xp, _fields(xp, words, 3) - 3, scales.dtype).reshape(-1, 40, columns)
    return _stored((values * scales[:, None]).reshape(-1, columns)[:columns].T, out)


def softmax(xp: Any, x: Array, out: Array = None) -> Array:
    if xp is not np:
        return xp.softmax(x, 1, out=out)
    power = np.exp(np.subtract(x, x.max(1, keepdims=True), out=out), out=out)
    return np.divide(power, power.sum(1, keepdims=True), out=out)


def add_and_rms_norm(xp: Any, x: Array, residual: Array, gain: Array, out: Array = None) -> Array:
    total = xp.add(x, residual, out=out)
    if xp is not np:
        return xp.nn.functional.rms_norm(total, gain.shape, gain, 1e-5)
    total /= np.sqrt(np.einsum("ij,ij->i", total, total) / len(gain) + 1e-5)[:, None]
    return np.multiply(total, gain, out=out)


def layer_norm(xp: Any, x: Array, gain: Array, bias: Array, out: Array = None) -> Array:
    if xp is not np:
        return xp.nn.functional.layer_norm(x, gain.shape, gain, bias, 1e-5)
    return np.add(add_and_rms_norm(np, x, -x.mean(1, keepdims=True), gain, out), bias, out=out)


def column_sum(xp: Any, x: Array, out: Array = None) -> Array:
    return xp.sum(x, 0, out=out)


def gemv(xp: Any, w: Array, x: Array, out: Array = None) -> Array:
    return xp.matmul(w, x, out=out)


def int4_matmul(xp: Any, x: Array, words: Array, scales: Array, out: Array = None) -> Array:
    values = _cast(xp, _fields(xp, words.reshape(-1, 1), 4) - 8, x.dtype).reshape(*scales.shape, 128)
    return matmul(xp, x, (values * scales[..., None]).reshape(len(words), -1), out)


def matmul(xp: Any, x: Array, w: Array, out: Array = None) -> Array:
    return xp.matmul(x, w.T, out=out)


def matmul_bias_gelu(xp: Any, x: Array, w: Array, bias: Array, out: Array = None) -> Array:
    if xp is np:
        y = x @ w.T + bias
        return np.multiply(0.5 * y, 1 + np.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y * y * y)), out=out)
    if x.is_cuda and out is not None:
        return xp._addmm_activation(bias, x, w.T, use_gelu=True, out=out)  # cuBLASLt's fused kernel
    return xp.nn.functional.gelu(xp.addmm(bias, x, w.T, out=out), approximate="tanh")


def batch_matmul(xp: Any, a: Array, b: Array, out: Array = None) -> Array:
    return xp.matmul(a, b, out=out)


def convolution(xp: Any, x: Array, w: Array, out: Array = None) -> Array:
    if xp is not np:
        return xp.nn.functional.conv2d(x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), padding=1).permute(0, 2, 3, 1)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
    return np.tensordot(windows, w, ((4, 5, 3), (1, 2, 3)))
