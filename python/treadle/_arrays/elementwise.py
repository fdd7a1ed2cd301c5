"""Operations that combine the elements at one place of their operands, once those are broadcast."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from treadle import _core, _operators
from treadle._arrays import stages, views
from treadle._arrays.promotion import as_type, float_for, is_float, result_type, widened
from treadle._arrays.sizes import broadcast, is_array_code, shape_of
from treadle._core import Expr
from treadle._core import SymbolicTensor as Tensor
from treadle._sites import is_in_formula, program_error

_WEAK_TYPES = {bool: "bool", int: "int64", float: "float64"}


def is_whole(value: object) -> bool:
    """Whether an operator or a function takes `value` as an array, and not as one number."""
    if not isinstance(value, Tensor | _core.TensorSlice) or is_in_formula():
        return False
    return not isinstance(value, Tensor) or value.ndim > 0 or is_array_code() or stages.is_array(value)


@dataclass(frozen=True)
class Operand:
    value: Any
    """A Python number, or an expression."""
    dtype: str
    is_weak: bool = False

    def to(self, dtype: str) -> Expr:
        is_literal = isinstance(self.value, int) or (self.is_weak and getattr(self.value, "kind", "") == "IntImm")
        return _operators.const(int(self.value), dtype) if is_literal else _core.cast(self.value, dtype)


def is_operand(value: object) -> bool:
    return isinstance(value, int | float | _core.ExprLike) or hasattr(value, "shape")


def _scalar(value: Any) -> Operand:
    """Sizes and scalar parameters are weak, like the Python numbers that they stand for."""
    if type(value) in _WEAK_TYPES:
        return Operand(value, _WEAK_TYPES[type(value)], is_weak=True)
    if isinstance(value, _core.ExprLike):
        expr = _core.convert(value)
        return Operand(expr, expr.dtype, is_weak=expr._is_pure)
    if type(value).__module__ in ("numpy", "ml_dtypes") and type(value).__name__ != "ndarray":
        return Operand(value.item(), _core.data_type(value.dtype))
    raise program_error(
        f"an operand must be a `te` tensor or a number, not a {type(value).__name__}",
        "pass data as an argument, so that each call reads it" if hasattr(value, "shape") else "",
    )


def elementwise(name: str, formula: Callable[..., Expr], values: Sequence[object], tag: str = "") -> Tensor:
    """`formula` gets an `Operand` for each of `values`."""
    items = [views.as_tensor(each) if isinstance(each, _core.TensorSlice) else each for each in values]
    shape = broadcast(*(shape_of(each) for each in items if isinstance(each, Tensor)))
    operands = [
        Operand(stages.element(each, shape), each.dtype) if isinstance(each, Tensor) else _scalar(each)
        for each in items
    ]
    return stages.stages(shape, [formula(*operands)], name, tag or stages.ELEMENTWISE)[0]


def common_type(*operands: Operand) -> str:
    return result_type(*([each.dtype for each in operands if each.is_weak == is_weak] for is_weak in (False, True)))


def promoting(function: Callable[..., Any], adjust: Callable[[str], str] = str) -> Callable[..., Expr]:
    """A formula that applies `function` in the operands' common type, as changed by `adjust`."""

    def formula(*operands: Operand) -> Expr:
        dtype = adjust(common_type(*operands))
        return _core.convert(function(*(each.to(dtype) for each in operands)))

    return formula


def _number(dtype: str) -> str:
    return "int8" if dtype == "bool" else dtype


def _either(for_bools: Callable[..., Any], otherwise: Callable[..., Any]) -> Callable[..., Expr]:
    return promoting(lambda *values: (for_bools if values[0].dtype == "bool" else otherwise)(*values))


def select(condition: object, then: object, otherwise: object) -> Expr:
    return _core.select(condition, then, otherwise, is_lazy=False)


def _float_divmod(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """As Python's: the quotient follows from the exact remainder, so that the two agree."""
    dtype = a.dtype
    a, b, zero = (_core.cast(each, widened(dtype)) for each in (a, b, 0))
    rest = _operators.fmod(a, b)
    is_past = (rest != 0) & ((b < 0) != (rest < 0))
    quotient = _operators.round((a - rest) / b - is_past.astype(a.dtype))
    quotient = select(b == 0, a / b, select(quotient == 0, _operators.copysign(zero, a / b), quotient))
    remainder = select(rest == 0, _operators.copysign(zero, b), select(is_past, rest + b, rest))
    return quotient.astype(dtype), remainder.astype(dtype)


def _power(base: Operand, exponent: Operand) -> Expr:
    dtype = _number(common_type(base, exponent))
    value, count = base.to(dtype), exponent.to(dtype)
    if is_float(dtype):
        known = count.value if count.kind == "FloatImm" else None
        if known == 0.5:  # as NumPy has it, which differs from `pow` at -0.0 and -inf
            return _operators.sqrt(value)
        return value * value if known == 2 else _operators.pow(value, count)
    if count.kind != "IntImm" or int(count) < 0:
        raise program_error("a power of integers needs a constant exponent of 0 or more", "cast the base to a float")
    result = _core.cast(1, dtype)
    for bit in f"{int(count):b}":
        result = result * result * value if bit == "1" else result * result
    return result


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[..., Expr]:
    """Integers are compared exactly, whatever their types."""

    def formula(a: Operand, b: Operand) -> Expr:
        if is_float(a.dtype) or is_float(b.dtype):
            return promoting(compare)(a, b)
        if type(a.value) is int or type(b.value) is int:
            sides = (each.value if type(each.value) is int else each.to(_number(each.dtype)) for each in (a, b))
            return _core.convert(compare(*sides))
        dtype = _number(result_type([a.dtype, b.dtype]))
        if not is_float(dtype):
            return _core.convert(compare(a.to(dtype), b.to(dtype)))
        signed, if_negative = (a, compare(0, 1)) if b.dtype == "uint64" else (b, compare(1, 0))
        return select(signed.value < 0, if_negative, compare(a.to("uint64"), b.to("uint64")))

    return formula


def _where(condition: Operand, then: Operand, otherwise: Operand) -> Expr:
    dtype = common_type(then, otherwise)
    return select(condition.to("bool"), then.to(dtype), otherwise.to(dtype))


def _rounding(function: Callable[[Expr], Expr]) -> Callable[..., Expr]:
    return promoting(lambda value: function(value) if is_float(value.dtype) else value)


FORMULAS: dict[str, Callable[..., Expr]] = {
    "add": _either(operator.or_, operator.add),
    "subtract": promoting(operator.sub),
    "multiply": _either(operator.and_, operator.mul),
    "divide": promoting(operator.truediv, lambda dtype: dtype if is_float(dtype) else "float64"),
    "floordiv": promoting(lambda a, b: _float_divmod(a, b)[0] if is_float(a.dtype) else a // b, _number),
    "floormod": promoting(lambda a, b: _float_divmod(a, b)[1] if is_float(a.dtype) else a % b, _number),
    "fmod": promoting(_operators.truncmod, _number),
    "pow": _power,
    "shift_left": promoting(operator.lshift, _number),
    "shift_right": promoting(operator.rshift, _number),
    "negative": promoting(operator.neg),
    "positive": promoting(operator.pos),
    "bitwise_not": promoting(operator.invert),
    "abs": _either(operator.pos, operator.abs),
    "maximum": _either(operator.or_, _operators.max),
    "minimum": _either(operator.and_, _operators.min),
    "where": _where,
    **{name: _comparison(getattr(operator, name)) for name in ("lt", "le", "gt", "ge", "eq", "ne")},
    **{name: _rounding(getattr(_operators, name)) for name in ("floor", "ceil", "trunc", "round")},
    **{
        name: promoting(getattr(_operators, name))
        for name in "bitwise_and bitwise_or bitwise_xor ceildiv clz popcount truncdiv truncmod".split()  # noqa: SIM905
    },
}


def apply(name: str, *values: object, tag: str = "") -> Tensor:
    """One of `FORMULAS`, or else a math function of floats."""
    return elementwise(name, FORMULAS.get(name) or promoting(getattr(_operators, name), float_for), values, tag)


def astype(tensor: object, dtype: object) -> Tensor:
    return elementwise("cast", functools.partial(Operand.to, dtype=as_type(dtype)), [tensor])
