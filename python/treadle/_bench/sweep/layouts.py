"""Programs with no sums."""

from typing import Any

from treadle import te
from treadle._bench.sweep.program import Program, functional, gelu, silu, torch, wide


def gated_silu(dtype: str, rows: int, columns: int) -> Program:
    X = te.placeholder((rows, 2 * columns), dtype, "X")
    out = te.compute((rows, columns), lambda i, j: (silu(wide(X[i, j])) * wide(X[i, j + columns])).astype(dtype), "out")
    return Program([X, out], lambda x: functional.silu(x[:, :columns]) * x[:, columns:])


def bias_gelu(dtype: str, rows: int, columns: int) -> Program:
    X, bias = te.placeholder((rows, columns), dtype, "X"), te.placeholder((columns,), dtype, "bias")
    out = te.compute(X.shape, lambda i, j: gelu(wide(X[i, j]) + wide(bias[j])).astype(dtype), "out")
    return Program([X, bias, out], lambda x, b: functional.gelu(x + b))


def add_transposed(dtype: str, rows: int, columns: int) -> Program:
    A, B = te.placeholder((rows, columns), dtype, "A"), te.placeholder((columns, rows), dtype, "B")
    return Program([A, B, te.compute(A.shape, lambda i, j: A[i, j] + B[j, i], "out")], lambda a, b: a + b.T)


def permute(dtype: str, *shape: int, order: tuple[int, ...]) -> Program:
    X = te.placeholder(shape, dtype, "X")
    places = [order.index(axis) for axis in range(len(shape))]
    out = te.compute([shape[axis] for axis in order], lambda *i: X[tuple(i[place] for place in places)], "out")
    return Program([X, out], lambda x: x.permute(order).contiguous())


def concatenate(dtype: str, rows: int, first: int, second: int) -> Program:
    A, B = te.placeholder((rows, first), dtype, "A"), te.placeholder((rows, second), dtype, "B")
    out = te.compute((rows, first + second), lambda i, j: te.if_then_else(j < first, A[i, j], B[i, j - first]), "out")
    return Program([A, B, out], lambda a, b: torch.cat((a, b), 1))


def pad_images(dtype: str, images: int, side: int, *, width: int) -> Program:
    X = te.placeholder((images, side, side), dtype, "X")

    def pixel(b: Any, y: Any, x: Any) -> Any:
        is_inside = te.all(y >= width, y < side + width, x >= width, x < side + width)
        return te.if_then_else(is_inside, X[b, y - width, x - width], te.const(0, dtype))

    out = te.compute((images, side + 2 * width, side + 2 * width), pixel, "out")
    return Program([X, out], lambda x: functional.pad(x, (width,) * 4))


def upsample(dtype: str, images: int, side: int) -> Program:
    X = te.placeholder((images, side, side), dtype, "X")
    out = te.compute((images, 2 * side, 2 * side), lambda b, y, x: X[b, y // 2, x // 2], "out")
    return Program([X, out], lambda x: functional.interpolate(x[None], scale_factor=2)[0])


def embedding(dtype: str, tokens: int, words: int, columns: int) -> Program:
    ids, table = te.placeholder((tokens,), "int32", "ids"), te.placeholder((words, columns), dtype, "table")
    out = te.compute((tokens, columns), lambda i, j: table[ids[i], j], "out")
    return Program([ids, table, out], functional.embedding, {"ids": words})


def rotary(dtype: str, tokens: int, heads: int, half: int) -> Program:
    X = te.placeholder((tokens, heads, 2 * half), dtype, "X")
    cos, sin = (te.placeholder((tokens, half), dtype, name) for name in ("cos", "sin"))

    def element(t: Any, h: Any, d: Any) -> Any:
        other = te.if_then_else(d < half, -wide(X[t, h, d + half]), wide(X[t, h, d - half]))
        return (wide(X[t, h, d]) * wide(cos[t, d % half]) + other * wide(sin[t, d % half])).astype(dtype)

    def reference(x: Any, c: Any, s: Any) -> Any:
        low, high, c, s = x[..., :half], x[..., half:], c[:, None], s[:, None]
        return torch.cat((low * c - high * s, high * c + low * s), -1)

    return Program([X, cos, sin, te.compute(X.shape, element, "out")], reference)
