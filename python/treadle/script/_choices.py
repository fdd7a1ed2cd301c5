"""An operand that the run may skip, as in `a if c else b`. What it calls may make statements, to be skipped with it."""

from typing import Any, NamedTuple

from treadle import _core, _operators
from treadle._core import Expr, Stmt
from treadle.script import _builder, _control
from treadle.script._buffers import local_variable


class Side(NamedTuple):
    value: Any
    statements: tuple[Any, ...] = ()


class Recorder:
    """Watches the current body from now on."""

    def __init__(self, builder: _builder.Builder) -> None:
        self._frame = builder.frames[-1]
        self._items, self._lets = len(self._frame.items), len(self._frame.lets)

    def side(self, value: object) -> Side:
        """Takes back the statements made since, unless they only give names to what reads no memory."""
        items, lets = self._frame.items[self._items :], self._frame.lets[self._lets :]
        if not any(isinstance(item, Stmt) for item in items) and all(bound._is_pure for _, bound in lets):
            return Side(value)
        del self._frame.items[self._items :], self._frame.lets[self._lets :]
        return Side(value, tuple(items))


def choose(test: Expr, then: Side, otherwise: Side) -> Any:
    if not then.statements and not otherwise.statements:
        return _operators.if_then_else(test, then.value, otherwise.value)
    result = None
    if then.value is not None or otherwise.value is not None:
        result = local_variable("choice", _operators.if_then_else(test, then.value, otherwise.value).dtype)
    with _control.If(test):
        for body, side in ((_control.Then(), then), (_control.Else(), otherwise)):
            with body:
                body.items += side.statements
                if result is not None:
                    _builder.store(result, _core.cast(side.value, result.dtype))
    return result
