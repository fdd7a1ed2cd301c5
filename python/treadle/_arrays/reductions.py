"""Reductions along axes, and the matrix product. Narrow floats are summed in float32, and rounded once."""

from collections.abc import Callable, Sequence
from typing import Any

from treadle import _core, _reducers
from treadle._arrays import views
from treadle._arrays.elementwise import apply, astype, select
from treadle._arrays.promotion import as_type, is_float, result_type, widened
from treadle._arrays.sizes import Size, as_axes, broadcast, require, shape_of, shape_text
from treadle._arrays.stages import indices_for, stage, stages, stretched
from treadle._core import Expr, IterVar
from treadle._core import SymbolicTensor as Tensor


def _reduce_axis(extent: Size, name: str) -> IterVar:
    return _core.te_reduce_axis(*_core.range_between(0, extent), name)


def _as(tensor: Tensor, dtype: str) -> Tensor:
    return tensor if tensor.dtype == dtype else astype(tensor, dtype)


class _Along:
    """Some axes of a tensor, to reduce over."""

    def __init__(self, tensor: Tensor, axis: object, keepdims: bool) -> None:
        self.tensor, self.shape, self.keepdims = tensor, shape_of(tensor), keepdims
        self.axes = list(range(tensor.ndim)) if axis is None else sorted(as_axes(axis, tensor.ndim))
        self.count = views.count_of([self.shape[each] for each in self.axes])

    def reduce(self, name: str, formula: Callable[[Expr, list[IterVar]], Any]) -> Tensor:
        """`formula` gets the term and the reduce axes. Of several results, it is the last that counts."""
        kept = [extent for axis, extent in enumerate(self.shape) if axis not in self.axes]
        summed = {axis: _reduce_axis(self.shape[axis], f"k{axis}") for axis in self.axes}
        rest = iter(indices_for(kept))
        term = self.tensor(*(summed[axis] if axis in summed else next(rest) for axis in range(len(self.shape))))
        values = formula(term, list(summed.values()) or [_reduce_axis(1, "k")])
        result = stages(kept, _reducers.as_items(values), name)[-1]
        keys = [None if axis in summed else slice(None) for axis in range(len(self.shape))]
        return views.subscript(result, keys) if self.keepdims else result

    def by(self, reducer: Callable[..., Any], dtype: str) -> Tensor:
        return self.reduce(reducer.__name__, lambda term, axes: reducer(term.astype(dtype), axis=axes))

    def require_terms(self, name: str) -> None:
        reason = f"`{name}` needs at least one element along its axes, but the shape is {shape_text(self.shape)}"
        require(self.count > 0, reason, may_trust=True)


def _total(reducer: Callable[..., Any], along: _Along, dtype: object) -> Tensor:
    own = along.tensor.dtype
    default = own if is_float(own) else "uint64" if own.startswith("u") else "int64"
    result = default if dtype is None else as_type(dtype)
    return _as(along.by(reducer, widened(result)), result)


def sum(tensor: Tensor, axis: object = None, dtype: object = None, keepdims: bool = False) -> Tensor:
    return _total(_reducers.sum, _Along(tensor, axis, keepdims), dtype)


def prod(tensor: Tensor, axis: object = None, dtype: object = None, keepdims: bool = False) -> Tensor:
    return _total(_reducers.prod, _Along(tensor, axis, keepdims), dtype)


def _mean_type(tensor: Tensor, dtype: object) -> str:
    return as_type(dtype) if dtype is not None else tensor.dtype if is_float(tensor.dtype) else "float64"


def mean(tensor: Tensor, axis: object = None, dtype: object = None, keepdims: bool = False) -> Tensor:
    along, result = _Along(tensor, axis, keepdims), _mean_type(tensor, dtype)
    return _as(apply("divide", along.by(_reducers.sum, widened(result)), along.count), result)


def var(tensor: Tensor, axis: object = None, ddof: object = 0, keepdims: bool = False) -> Tensor:
    result = _mean_type(tensor, None)
    wide = _as(tensor, widened(result))
    centred = apply("subtract", wide, mean(wide, axis, keepdims=True))
    along = _Along(apply("multiply", centred, centred), axis, keepdims)
    freedom = along.count if ddof == 0 else _reducers.max(along.count - ddof, 0)
    return _as(apply("divide", along.by(_reducers.sum, wide.dtype), freedom), result)


def _extreme(reducer: Callable[..., Any], along: _Along) -> Tensor:
    dtype = along.tensor.dtype
    if isinstance(along.count, int):  # otherwise an empty axis gives the identity, and costs no check
        along.require_terms(reducer.__name__)
    return _as(along.by(reducer, "uint8" if dtype == "bool" else widened(dtype)), dtype)


def max(tensor: Tensor, axis: object = None, keepdims: bool = False) -> Tensor:
    return _extreme(_reducers.max, _Along(tensor, axis, keepdims))


def min(tensor: Tensor, axis: object = None, keepdims: bool = False) -> Tensor:
    return _extreme(_reducers.min, _Along(tensor, axis, keepdims))


def any(tensor: Tensor, axis: object = None, keepdims: bool = False) -> Tensor:
    return astype(_Along(_as(tensor, "bool"), axis, keepdims).by(_reducers.max, "uint8"), "bool")


def all(tensor: Tensor, axis: object = None, keepdims: bool = False) -> Tensor:
    return astype(_Along(_as(tensor, "bool"), axis, keepdims).by(_reducers.min, "uint8"), "bool")


def position_of_extreme(tensor: Tensor, axis: object, keepdims: bool, is_greatest: bool) -> Tensor:
    """The first of equals, and the first NaN if there is one."""
    along, name = _Along(tensor, axis, keepdims), "argmax" if is_greatest else "argmin"
    along.require_terms(name)

    def better(x: Sequence[Expr], y: Sequence[Expr]) -> list[Expr]:
        wins, ties = (x[0] > y[0] if is_greatest else x[0] < y[0]), x[0] == y[0]
        if is_float(x[0].dtype):
            x_nan, y_nan = (_core.call("isnan", [each[0]]) for each in (x, y))
            wins, ties = wins | (x_nan & ~y_nan), ties | (x_nan & y_nan)
        return [select(wins | (ties & (x[1] < y[1])), *pair) for pair in zip(x, y, strict=True)]

    worst = _reducers.least if is_greatest else _reducers.greatest
    reducer = _reducers.comm_reducer(better, lambda value, index: (worst(value), _core.max_value(index)))

    def formula(term: Expr, axes: list[IterVar]) -> Any:
        position = _core.cast(0, "int64")
        for each, number in zip(axes, along.axes, strict=False):
            position = position * along.shape[number] + each.var.astype("int64")
        return reducer((term.astype("uint8" if term.dtype == "bool" else widened(term.dtype)), position), axis=axes)

    return along.reduce(name, formula)


def matmul(left: object, right: object) -> Tensor:
    a, b = views.as_tensor(left), views.as_tensor(right)
    first, second = shape_of(a), shape_of(b)
    reason = f"a tensor of shape {shape_text(first)} cannot be multiplied by one of shape {shape_text(second)}"
    require(bool(first and second), reason)
    # A vector has no rows, or no columns.
    rows, columns = first[-2:-1], second[-1:] if b.ndim > 1 else []
    depth = second[-1 - len(columns)]
    require(first[-1] == depth, reason)
    batch = broadcast(first[:-2], second[:-2])
    dtype = result_type([a.dtype, b.dtype])
    total = "int32" if dtype == "bool" else widened(dtype)

    def formula(at: list[Any]) -> Any:
        k = _reduce_axis(depth if isinstance(depth, int) else first[-1], "k")
        outer, row, column = at[: len(batch)], at[len(batch) :][: len(rows)], at[len(batch) + len(rows) :]
        x, y = a(*stretched(first[:-2], outer), *row, k), b(*stretched(second[:-2], outer), k, *column)
        return _reducers.sum(x.astype(total) * y.astype(total), axis=k)

    return _as(stage([*batch, *rows, *columns], formula, "matmul"), dtype)
