"""What the sweep's programs are made of."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from treadle import te

torch: Any = importlib.import_module("torch")
functional = torch.nn.functional


@dataclass(frozen=True)
class Program:
    tensors: Sequence[Any]
    """The inputs, then the output."""
    reference: Callable[..., Any]
    """The same in PyTorch, from the inputs to a compact result. A uint32 tensor arrives as int32."""
    limits: Mapping[str, int] = field(default_factory=dict)
    """The integer inputs, by name, whose values are from 0 to below a limit."""
    library: tuple[Callable[..., Sequence[Any]], Callable[..., Any]] | None = None
    """If PyTorch has a special GPU kernel for it: what repacks the inputs, which is not timed, and the call."""


def wide(value: Any) -> Any:
    """In the type that sums of such values are kept in."""
    dtype = str(value.dtype)
    return value if dtype == "float64" else value.astype("int32" if "int" in dtype else "float32")


def converted(tensor: Any, dtype: str) -> Any:
    return tensor if tensor.dtype == dtype else te.compute(tensor.shape, lambda *i: tensor[i].astype(dtype), "out")


def summed(shape: Sequence[int], extent: int, term: Callable[..., Any], name: str, reducer: Any = te.sum) -> Any:
    """`term` takes the indices of the result, and then the one that is reduced."""
    k = te.reduce_axis((0, extent), "k")
    return te.compute(tuple(shape), lambda *i: reducer(term(*i, k), axis=k), name)


def silu(x: Any) -> Any:
    return x / (1 + te.exp(-x))


def gelu(x: Any) -> Any:
    return 0.5 * x * (1 + te.erf(x * 0.5**0.5))
