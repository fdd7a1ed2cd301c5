"""Reducers: what combines a term over reduce axes, in the formula of a tensor."""

import builtins
import math
import operator
from collections.abc import Callable
from typing import Any

from treadle import _core, _operators
from treadle._core import Expr, IterVar, Var
from treadle._sites import program_error, tracing


def as_items(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def as_exprs(value: object) -> list[Expr]:
    return [_core.convert(item) for item in as_items(value)]


def comm_reducer(
    fcombine: Callable[[Any, Any], object], fidentity: Callable[..., object], name: str = "reduce"
) -> Callable[..., Any]:
    """Makes a reducer like `sum`.

    `fcombine(x, y)` must be commutative and associative, and `fidentity(dtype)` gives its neutral value. To reduce
    tuples, `x` and `y` are tuples, and `fidentity` takes a type for each member.
    """

    def reducer(expr: object, axis: object = None, *more: object, where: object = None, init: object = None) -> Any:
        axes = as_items(axis)
        if not builtins.all(isinstance(each, IterVar) for each in axes):
            return _combine_values(fcombine, name, expr, axis, *more)
        if more:
            where, init = (*more, init)[:2]
        is_tuple = isinstance(expr, list | tuple)
        terms = as_exprs(expr)
        left, right = ([Var(side, term.dtype) for term in terms] for side in "xy")

        def typed(values: object) -> list[Expr]:
            """Python numbers are rounded straight to their term's type."""
            items = as_items(values)
            return [_core.cast(item, term.dtype) for item, term in zip(items, terms, strict=False)] + as_exprs(
                items[len(terms) :]
            )

        with tracing():
            combined = fcombine(tuple(left), tuple(right)) if is_tuple else fcombine(left[0], right[0])
        results = _core.te_reduce(
            left,
            right,
            results=typed(combined),
            identities=typed(fidentity(*(term.dtype for term in terms))),
            terms=terms,
            axes=axes,
            condition=_core.convert(True if where is None else where),
            inits=[] if init is None else typed(init),
        )
        return tuple(results) if is_tuple else results[0]

    reducer.__name__ = reducer.__qualname__ = name
    reducer.__doc__ = (
        f"`{name}(expr, axis, where=None, init=None)` reduces over one axis or a list of them, leaving out the terms "
        f"for which `where` is false. `{name}(a, b, ...)` combines values."
    )
    return reducer


def _combine_values(fcombine: Callable[[Any, Any], object], name: str, *values: object) -> object:
    if values[1] is None or isinstance(values[1], list | tuple):
        raise program_error(f"`{name}` needs axes to reduce over", "make each with reduce_axis")
    total, *rest = _core.to_operands(values)
    for value in rest:
        total = _core.convert(fcombine(total, value))
    return total


def greatest(dtype: str) -> object:
    return math.inf if _operators._has_infinity(dtype) else _core.max_value(dtype)


def least(dtype: str) -> object:
    return -math.inf if _operators._has_infinity(dtype) else _core.min_value(dtype)


sum = comm_reducer(operator.add, lambda dtype: 0, "sum")
prod = comm_reducer(operator.mul, lambda dtype: 1, "prod")
min = comm_reducer(_operators.min, greatest, "min")
max = comm_reducer(_operators.max, least, "max")
