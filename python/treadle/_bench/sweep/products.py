"""Matrix products and convolutions.

A `layout` has a letter for each operand: n if it is stored as in `A[i, k] * B[k, j]`, and t if it is transposed.
"""

from typing import Any

from treadle import te
from treadle._bench.sweep.program import Program, converted, functional, gelu, silu, summed, torch, wide


def _product(dtype: str, batch: tuple[int, ...], m: int, n: int, k: int, layout: str) -> tuple[Any, Any, Any]:
    def stored(operand: int, *pair: Any) -> tuple[Any, ...]:
        return pair if layout[operand] == "n" else pair[::-1]

    A, B = te.placeholder(batch + stored(0, m, k), dtype, "A"), te.placeholder(batch + stored(1, k, n), dtype, "B")

    def term(*index: Any) -> Any:
        *b, i, j, r = index
        return wide(A[(*b, *stored(0, i, r))]) * wide(B[(*b, *stored(1, r, j))])

    return A, B, summed([*batch, m, n], k, term, "product")


def _viewed(layout: str, *operands: Any) -> list[Any]:
    return [operand if letter == "n" else operand.mT for letter, operand in zip(layout, operands, strict=True)]


def product(dtype: str, *sizes: int, layout: str) -> Program:
    """The sizes are those of any batch, and then m, n and k."""
    *batch, m, n, k = sizes
    A, B, total = _product(dtype, tuple(batch), m, n, k, layout)
    return Program([A, B, converted(total, dtype)], lambda a, b: torch.matmul(*_viewed(layout, a, b)))


def linear(dtype: str, m: int, n: int, k: int, *, then: str) -> Program:
    """With a bias, and `then` an activation."""
    X, W, total = _product(dtype, (), m, n, k, "nt")
    bias = te.placeholder((n,), dtype, "bias")
    activate = {"relu": lambda x: te.if_then_else(x > 0, x, 0.0), "gelu": gelu, "silu": silu}[then]
    out = te.compute((m, n), lambda i, j: activate(total[i, j] + wide(bias[j])).astype(dtype), "out")
    activation = getattr(functional, then)
    return Program([X, W, bias, out], lambda x, w, b: activation(functional.linear(x, w, b)))


def product_and_residual(dtype: str, m: int, n: int, k: int, *, layout: str) -> Program:
    A, B, total = _product(dtype, (), m, n, k, layout)
    R = te.placeholder((m, n), dtype, "R")
    out = te.compute((m, n), lambda i, j: (total[i, j] + wide(R[i, j])).astype(dtype), "out")
    return Program([A, B, R, out], lambda a, b, r: torch.addmm(r, *_viewed(layout, a, b)))


def scaled_operand(dtype: str, m: int, n: int, k: int) -> Program:
    X, W = te.placeholder((m, k), dtype, "X"), te.placeholder((n, k), dtype, "W")
    gain = te.placeholder((k,), dtype, "gain")
    total = summed([m, n], k, lambda i, j, r: wide(X[i, r] * gain[r]) * wide(W[j, r]), "product")
    return Program([X, W, gain, converted(total, dtype)], lambda x, w, g: (x * g) @ w.T)


def int8_product(dtype: str, m: int, n: int, k: int) -> Program:
    return Program(_product(dtype, (), m, n, k, "nt"), lambda a, b: torch._int_mm(a, b.T))


def float8_product(dtype: str, m: int, n: int, k: int) -> Program:
    """The result is bfloat16."""
    A, B, total = _product(dtype, (), m, n, k, "nt")

    def call(a: Any, b: Any, one: Any) -> Any:
        return torch._scaled_mm(a, b.T, one, one, out_dtype=torch.bfloat16)

    return Program(
        [A, B, converted(total, "bfloat16")],
        lambda a, b: a.bfloat16() @ b.bfloat16().T,
        library=(lambda a, b: (a, b, torch.ones((), device=a.device)), call),
    )


def convolution(
    dtype: str, batch: int, side: int, channels: int, filters: int, *, window: int, stride: int, layout: str
) -> Program:
    """Padded by half a window. The layout is NHWC or NCHW, for images and filters alike."""

    def stored(n: Any, h: Any, w: Any, c: Any) -> tuple[Any, ...]:
        return (n, h, w, c) if layout == "NHWC" else (n, c, h, w)

    X = te.placeholder(stored(batch, side, side, channels), dtype, "X")
    W = te.placeholder(stored(filters, window, window, channels), dtype, "W")
    dy, dx, c = (te.reduce_axis((0, size), name) for size, name in ((window, "dy"), (window, "dx"), (channels, "c")))

    def element(*index: Any) -> Any:
        b, y, x, f = (index[layout.index(letter)] for letter in "NHWC")
        y, x = y * stride + dy - window // 2, x * stride + dx - window // 2
        pixel = te.if_then_else(te.all(y >= 0, y < side, x >= 0, x < side), X[stored(b, y, x, c)], te.const(0, dtype))
        return te.sum(wide(pixel) * wide(W[stored(f, dy, dx, c)]), axis=list(stored(None, dy, dx, c)[1:]))

    def reference(x: Any, w: Any) -> Any:
        if layout == "NCHW":
            return functional.conv2d(x, w, None, stride, window // 2)
        return functional.conv2d(x.movedim(3, 1), w.movedim(3, 1), None, stride, window // 2).movedim(1, 3)

    new_side = (side - 1) // stride + 1
    total = te.compute(stored(batch, new_side, new_side, filters), element, "product")
    return Program([X, W, converted(total, dtype)], reference)
