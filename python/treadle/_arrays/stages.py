"""Makes the stage of an operation, and reads the stages of its operands."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from treadle import _core
from treadle._arrays.sizes import Size, is_unit, shape_of
from treadle._core import Expr, Var
from treadle._core import SymbolicTensor as Tensor
from treadle._sites import unplaced

# Tags of the operations.
ARRAY = "array"
ELEMENTWISE = "array, elementwise"
"""Another elementwise operation of the same shape takes its formula, so that a whole expression is one stage."""
COMPARISONS = {True: "array, comparison that is true", False: "array, comparison that is false"}


@functools.cache
def _index(axis: int, dtype: str) -> Var:
    """All stages share these, so that one can take another's formula as it stands, and shared parts stay shared."""
    with unplaced():
        return Var(f"i{axis}", dtype)


def indices_for(shape: Sequence[Size]) -> list[Var]:
    return [_index(axis, _core.convert(extent).dtype) for axis, extent in enumerate(shape)]


def stages(shape: Sequence[Size], values: Sequence[Expr], name: str, tag: str = ARRAY) -> list[Tensor]:
    """The tensors that have `values` at `indices_for(shape)`."""
    pairs = zip(indices_for(shape), shape, strict=True)
    axes = [_core.te_spatial_axis(index, _core.convert(extent)) for index, extent in pairs]
    return _core.te_compute(axes, list(values), name, tag, {})


def stage(shape: Sequence[Size], formula: Callable[[list[Any]], Expr], name: str, tag: str = ARRAY) -> Tensor:
    return stages(shape, [formula(indices_for(shape))], name, tag)[0]


def is_array(tensor: Tensor) -> bool:
    """Whether one of these operations made it."""
    return tensor.op.tag in (ARRAY, ELEMENTWISE, *COMPARISONS.values())


def stretched(shape: Sequence[Size], indices: Sequence[Any]) -> list[Any]:
    """Where a tensor of that shape is read, when it is broadcast to a tensor with these indices."""
    own = indices[len(indices) - len(shape) :]
    return [0 if is_unit(extent) else index for extent, index in zip(shape, own, strict=True)]


def element(tensor: Tensor, shape: Sequence[Size]) -> Expr:
    """Of the tensor broadcast to `shape`, at `indices_for(shape)`."""
    own, indices = shape_of(tensor), indices_for(shape)
    has_same_axes = len(own) == len(shape) and all(
        is_unit(a) == is_unit(b) and i is j for a, b, i, j in zip(own, shape, indices_for(own), indices, strict=True)
    )
    if has_same_axes and tensor.op.tag == ELEMENTWISE:
        return tensor.op._values[0]
    return tensor(*stretched(own, indices))
