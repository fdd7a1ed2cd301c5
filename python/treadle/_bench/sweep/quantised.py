"""Products of m rows with n x k weights that are decoded on the way.

With `along` "k" the weights are stored as [n, k], and with "n" as [k, n]. Either way a word packs neighbours in k.
"""

from collections.abc import Callable
from typing import Any

from treadle import te
from treadle._bench.sweep.program import Program, converted, summed, torch, wide


def _stored(along: str, j: Any, r: Any) -> tuple[Any, Any]:
    return (j, r) if along == "k" else (r, j)


def _product(X: Any, n: int, weight: Callable[[Any, Any], Any]) -> Any:
    m, k = X.shape
    W = te.compute((n, k), weight, "W")
    return summed([m, n], k, lambda i, j, r: wide(X[i, r]) * wide(W[j, r]), "product")


def _fields(words: Any, bits: int) -> Any:
    """The last axis grows by the number of fields in a word."""
    shifts = torch.arange(32 // bits, dtype=torch.int32, device=words.device) * bits
    return (words[..., None] >> shifts & 2**bits - 1).flatten(-2)


def _int4_library(group: int, along: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def repack(x: Any, *stored: Any) -> tuple[Any, ...]:
        words, scales, *zeros = (each if along == "k" else each.T for each in stored)
        values = _fields(words, 4)
        pairs = (values[:, ::2] << 4 | values[:, 1::2]).to(torch.uint8).contiguous()
        offsets = (8 - zeros[0].to(x.dtype)) * scales if zeros else torch.zeros_like(scales)
        return x, torch._convert_weight_to_int4pack(pairs, 8), torch.stack((scales.T, offsets.T), -1).contiguous()

    return repack, lambda x, packed, groups: torch._weight_int4pack_mm(x, packed, group, groups)


def packed(dtype: str, m: int, n: int, k: int, *, bits: int, group: int, zeros: bool, along: str) -> Program:
    """Each group of weights has a scale and, with `zeros`, a zero point; without, zero is the middle value."""
    per_word, groups, middle = 32 // bits, -(-k // group), 2 ** (bits - 1)
    X = te.placeholder((m, k), dtype, "X")
    words = te.placeholder(_stored(along, n, groups * group // per_word), "uint32", "words")
    scales = te.placeholder(_stored(along, n, groups), dtype, "scales")
    points = te.placeholder(scales.shape, "uint8", "zeros")

    def weight(j: Any, r: Any) -> Any:
        word, of_group = words[_stored(along, j, r // per_word)], _stored(along, j, r // group)
        field = (word >> (r % per_word * bits).astype("uint32")) & te.const(2**bits - 1, "uint32")
        zero = points[of_group].astype(dtype) if zeros else te.const(middle, dtype)
        return (field.astype(dtype) - zero) * scales[of_group]

    def reference(x: Any, *stored: Any) -> Any:
        w, s, *z = (each if along == "k" else each.T for each in stored)
        values = _fields(w, bits).to(x.dtype).reshape(n, groups, group)
        return x @ ((values - (z[0][..., None] if z else middle)) * s[..., None]).flatten(1)[:, :k].T

    tensors = [X, words, scales, *[points] * zeros, converted(_product(X, n, weight), dtype)]
    has_library = bits == 4 and dtype == "bfloat16" and k % 128 == 0
    return Program(tensors, reference, {"zeros": 2**bits}, _int4_library(group, along) if has_library else None)


def bytewise(dtype: str, m: int, n: int, k: int, *, weights: str, along: str) -> Program:
    """The weights are int8 or float8, and each column of the result has a scale."""
    X, W = te.placeholder((m, k), dtype, "X"), te.placeholder(_stored(along, n, k), weights, "weights")
    scales = te.placeholder((n,), dtype, "scales")
    total = _product(X, n, lambda j, r: W[_stored(along, j, r)].astype(dtype))
    out = te.compute((m, n), lambda i, j: (total[i, j] * wide(scales[j]) / 64).astype(dtype), "out")
    return Program([X, W, scales, out], lambda x, w, s: x @ (w.T if along == "k" else w).to(x.dtype) * (s / 64))
