"""The add kernel in Triton."""

from typing import Any

import triton
import triton.language as tl


@triton.jit  # type: ignore[untyped-decorator]
def _add(a, b, out, n: tl.constexpr):  # type: ignore[no-untyped-def]  # Triton reads annotations as its own types
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out + i, tl.load(a + i, mask=i < n) + tl.load(b + i, mask=i < n), mask=i < n)


def add(a: Any, b: Any, out: Any) -> None:
    """Each new length is a new compile."""
    n = len(out)
    _add[((n + 1023) // 1024,)](a, b, out, n)
