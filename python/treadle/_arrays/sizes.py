"""Extents, which may be symbolic, and what an operation needs of them."""

import numbers
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from treadle import _core, _transform
from treadle._core import Expr, Stmt
from treadle._sites import program_error, tracing

Size = Any
"""An int, or an integer expression."""

_checks: ContextVar[list[Stmt] | None] = ContextVar("checks", default=None)


@contextmanager
def array_code() -> Iterator[list[Stmt]]:
    """Around the body of a jitted function. It gives the assertions that each call must pass.

    There a tensor is always an array. Elsewhere, what TVM's programs do with one keeps its meaning.
    """
    checks: list[Stmt] = []
    token = _checks.set(checks)
    try:
        with tracing(is_formula=False):
            yield checks
    finally:
        _checks.reset(token)


def is_array_code() -> bool:
    return _checks.get() is not None


def as_size(value: object, role: str) -> Size:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return int(value)
    if not isinstance(value, Expr) or "int" not in value.dtype:
        raise program_error(f"{role} must be an integer, not {value!r}")
    return int(value) if value.kind == "IntImm" else value


def shape_of(tensor: _core.SymbolicTensor) -> list[Size]:
    return [as_size(extent, "an extent") for extent in tensor.shape]


def shape_text(shape: Sequence[Size]) -> str:
    return str(tuple(shape))


def is_unit(extent: Size) -> bool:
    return isinstance(extent, int) and extent == 1


def _facts(extents: Sequence[Size]) -> list[Expr]:
    return [extent >= 0 for extent in extents if isinstance(extent, Expr)]


def simplified(size: Size, extents: Sequence[Size] = ()) -> Size:
    """Given that none of `extents` is negative."""
    return size if isinstance(size, int) else as_size(_core.Analyzer().simplify(size, _facts(extents)), "a size")


def is_provable(condition: bool | Expr, extents: Sequence[Size] = ()) -> bool:
    return condition if isinstance(condition, bool) else _core.Analyzer().can_prove(condition, _facts(extents))


def reads_memory(value: Expr) -> bool:
    kinds = set()
    _transform.walk(value, lambda node: kinds.add(node.kind))
    return "Load" in kinds


def require(condition: bool | Expr, reason: str, extents: Sequence[Size] = (), may_trust: bool = False) -> None:
    """Refuses with `reason` now or, if only a call of a jitted function can tell, then.

    Elsewhere no call checks it, so it is refused unless the user may be trusted, as with the indices of a formula.
    """
    if is_provable(condition, extents):
        return
    if isinstance(condition, bool) or is_provable(~condition, extents):
        raise program_error(reason)
    checks = _checks.get()
    if checks is None and may_trust:
        return
    if checks is None or reads_memory(condition):
        raise program_error(f"{reason}, unless {condition}", "write sizes that are equal with the same variable")
    checks.append(Stmt._make("Assert", condition=condition, message=reason))


def broadcast(*shapes: Sequence[Size]) -> list[Size]:
    """Only an extent that is the constant 1 stretches."""
    result: list[Size] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, extent in enumerate(shape, len(result) - len(shape)):
            known = result[axis]
            if is_unit(extent) or extent is known:
                continue
            if not is_unit(known):
                require(known == extent, f"the shapes {' and '.join(map(shape_text, shapes))} do not broadcast")
            if is_unit(known) or isinstance(extent, int):
                result[axis] = extent
    return result


def as_axes(given: object, rank: int) -> list[int]:
    """One axis or several, each counted from the front."""
    axes = [as_size(axis, "an axis") for axis in (given if isinstance(given, list | tuple) else [given])]
    for axis in axes:
        if not isinstance(axis, int):
            raise program_error(f"an axis must be a constant, but `{axis}` is only known at run time")
        if not -rank <= axis < rank:
            raise program_error(f"there is no axis {axis} in a tensor of {rank} axes")
    axes = [axis % rank for axis in axes]
    if len(set(axes)) != len(axes):
        raise program_error(f"{given} names an axis twice")
    return axes
