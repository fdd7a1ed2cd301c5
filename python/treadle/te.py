"""Tensor expressions: say what each element of a tensor is, and get a function that computes it."""

import builtins
import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from treadle import _core, _operators
from treadle._core import Expr, IterVar, Operation, PrimFunc, Var
from treadle._core import SymbolicTensor as Tensor
from treadle._operators import *  # noqa: F403
from treadle._sites import program_error, tracing

__all__ = [
    "IterVar",
    "Operation",
    "Tensor",
    "comm_reducer",
    "compute",
    "create_prim_func",
    "placeholder",
    "prod",
    "reduce_axis",
    "size_var",
    "sum",
    "var",
]
__all__ += _operators.__all__


def var(name: str = "n", dtype: object = "int32") -> Var:
    """A size that each call binds from its tensors, or a scalar to list among the arguments."""
    return Var(name, dtype)


size_var = var


def _items(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _exprs(value: object) -> list[Expr]:
    return [_core.convert(item) for item in _items(value)]


def placeholder(shape: object, dtype: object = None, name: str = "placeholder") -> Tensor:
    """An input."""
    return _core.te_placeholder(_exprs(shape), _core.data_type("float32" if dtype is None else dtype), name)


def _index_names(fcompute: Callable[..., object], rank: int, tensor: str) -> list[str]:
    """What `fcompute` calls its indices."""
    names = [f"i{axis}" for axis in range(rank)]
    if not callable(fcompute):
        raise program_error(f"`{tensor}` needs a function from indices to a value", "write `lambda i, j: ...`")
    try:
        signature = inspect.signature(fcompute)
        arguments = signature.bind(*names).arguments
    except ValueError:  # a built-in function may have no signature
        return names
    except TypeError:
        raise program_error(f"`{tensor}` has {rank} axes, but its function takes {signature}") from None
    named = [name for name, value in arguments.items() if isinstance(value, str)]
    return named + names[len(named) :]


def compute(
    shape: object,
    fcompute: Callable[..., object],
    name: str = "compute",
    tag: str = "",
    attrs: Mapping[str, object] | None = None,
) -> Any:
    """The tensor whose element `(i, j, ...)` is `fcompute(i, j, ...)`; a tuple of them if that gives several values."""
    extents = _exprs(shape)
    axes = _core.te_spatial_axes(extents, _index_names(fcompute, len(extents), name))
    with tracing():
        values = _exprs(fcompute(*(axis.var for axis in axes)))
    tensors = _core.te_compute(axes, values, name, tag, dict(attrs or {}))
    return tensors[0] if len(tensors) == 1 else tuple(tensors)


def reduce_axis(dom: object, name: str = "rv") -> IterVar:
    """An axis to reduce over: `dom` is `(start, stop)`. Either end may use the tensor's indices and earlier axes."""
    if len(ends := _items(dom)) != 2:
        raise program_error(f"the range of `{name}` must be a pair", "write `(0, n)`")
    return _core.te_reduce_axis(*_core.range_between(*ends), name)


def comm_reducer(
    fcombine: Callable[[Any, Any], object], fidentity: Callable[..., object], name: str = "reduce"
) -> Callable[..., Any]:
    """Makes a reducer like `sum`.

    `fcombine(x, y)` must be commutative and associative, and `fidentity(dtype)` gives its neutral value. To reduce
    tuples, `x` and `y` are tuples, and `fidentity` takes a type for each member.
    """

    def reducer(expr: object, axis: object = None, *more: object, where: object = None, init: object = None) -> Any:
        axes = _items(axis)
        if not builtins.all(isinstance(each, IterVar) for each in axes):
            return _combine_values(fcombine, name, expr, axis, *more)
        if more:
            where, init = (*more, init)[:2]
        is_tuple = isinstance(expr, list | tuple)
        terms = _exprs(expr)
        left, right = ([Var(side, term.dtype) for term in terms] for side in "xy")

        def typed(values: object) -> list[Expr]:
            """Python numbers are rounded straight to their term's type."""
            items = _items(values)
            return [_core.cast(item, term.dtype) for item, term in zip(items, terms, strict=False)] + _exprs(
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


sum = comm_reducer(_operators.add, lambda dtype: 0, "sum")
prod = comm_reducer(_operators.multiply, lambda dtype: 1, "prod")
min = comm_reducer(_operators.min, lambda dtype: math.inf if "float" in dtype else _core.max_value(dtype), "min")
max = comm_reducer(_operators.max, lambda dtype: -math.inf if "float" in dtype else _core.min_value(dtype), "max")


def create_prim_func(arguments: Iterable[Tensor | Var]) -> PrimFunc:
    """The function that takes `arguments` in order, and computes those of them that are not placeholders or scalars."""
    items = [arguments] if isinstance(arguments, Tensor) else list(arguments)
    for item in items:
        if not isinstance(item, Tensor | Var):
            raise program_error(f"an argument must be a tensor or a variable, not a {type(item).__name__}")
    return _core.te_create_function(items)
