"""The functions that make expressions, which `treadle.ir`, `te` and scripts share.

Operands are promoted to one type, and constants are folded.
"""

import functools
import struct
from collections.abc import Callable

from treadle import _core
from treadle._core import Expr, cast, max_value, min_value
from treadle._sites import program_error

# fmt: off
__all__ = [
    "abs", "acos", "acosh", "add", "all", "any", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and",
    "bitwise_not", "bitwise_or", "bitwise_xor", "cast", "ceil", "ceildiv", "clz", "const", "copysign", "cos", "cosh",
    "div", "erf", "exp", "exp2", "exp10", "expm1", "fabs", "floor", "floordiv", "floormod", "fma", "fmod", "hypot",
    "if_then_else", "indexdiv", "indexmod", "infinity", "isfinite", "isinf", "isnan", "log", "log1p", "log2", "log10",
    "max", "max_value", "min", "min_value", "multiply", "nearbyint", "nextafter", "popcount", "pow", "power",
    "q_multiply_shift", "q_multiply_shift_per_axis", "reinterpret", "round", "rsqrt", "shift_left", "shift_right",
    "sigmoid", "sin", "sinh", "sqrt", "subtract", "tan", "tanh", "trunc", "truncdiv", "truncmod",
]
# fmt: on


def const(value: object, dtype: object = None) -> Expr:
    """A constant: by default an int32, a float32 or a bool.

    A float may be given as text: "inf", "nan", or "nan:" and the sixteen hex digits of a float64.
    """
    if isinstance(value, str):
        try:
            is_bits = value.startswith("nan:")
            value = struct.unpack(">d", bytes.fromhex(value[4:]))[0] if is_bits else float(value)
        except (ValueError, struct.error):
            raise program_error(f"{value!r} is not a number") from None
    if dtype is None:
        return _core.convert(value)
    result = cast(value, dtype)
    if type(value) is int and result.kind == "IntImm" and result.dtype != "bool" and int(result) != value:
        raise program_error(f"{value} does not fit in {result.dtype}")
    return result


def _has_infinity(dtype: object) -> bool:
    return "float" in str(dtype) and "e4m3" not in str(dtype)


def infinity(dtype: object) -> Expr:
    """Positive infinity, in a float type that has one."""
    if not _has_infinity(dtype):
        raise program_error(f"{dtype} has no infinity", "use `max_value`")
    return const("inf", dtype)


def reinterpret(*args: object, **kwargs: object) -> Expr:
    """`reinterpret(dtype, value)`: the same bits as another type of the same size."""
    if len(args) == 1 and "dtype" in kwargs:  # the older order
        return _core.reinterpret(kwargs["dtype"], args[0])
    return _core.reinterpret(*args, **({} if len(args) == 2 else kwargs))


def if_then_else(condition: object, then: object, otherwise: object, dtype: object = None) -> Expr:
    """Evaluates only the chosen side, so it can guard a load."""
    return _core.select(condition, then, otherwise, is_lazy=True)


def ceildiv(a: object, b: object) -> Expr:
    """The quotient, rounded up."""
    return _core.ceil_div(a, b)


def truncmod(a: object, b: object, dtype: object = None) -> Expr:
    """The remainder that has the sign of `a`."""
    operands = _core.to_operands((a, b))
    is_float = "float" in _core.promoted(*(operand.dtype for operand in operands))
    return _core.call("fmod", operands) if is_float else _core.binary("truncmod", a, b)


def _fixed_point_product(x: object, y: object, left_shift: object, right_shift: object) -> Expr:
    dtype = _core.promoted("int32", _core.convert(x).dtype)
    x, y, one = (cast(value, dtype.replace("32", "64", 1)) for value in (x, y, 1))
    return cast(((x << left_shift) * y + (one << subtract(right_shift, 1))) >> right_shift, dtype)


def q_multiply_shift(x: object, y: object, q: object, s: object, dtype: object = None) -> Expr:
    """`x * y * 2**(s - q)` for int32 values, rounded to the nearest integer, with ties going up."""
    return _fixed_point_product(x, y, max(s, 0), subtract(q, min(s, 0)))


def q_multiply_shift_per_axis(
    x: object, y: object, ls: object, rs: object, q: object, is_lshift_required: object, is_rshift_required: object
) -> Expr:
    """The same, with `s` as a left shift and a right shift."""
    return _fixed_point_product(x, y, if_then_else(cast(is_lshift_required, "bool"), ls, 0), add(q, rs))


def _reduce(op: str, values: tuple[object, ...]) -> Expr:
    return _core.convert(functools.reduce(functools.partial(_core.binary, op), values))


def all(*conditions: object) -> Expr:
    """Whether every condition holds. All of them may be evaluated."""
    return _reduce("and", (True, *conditions))


def any(*conditions: object) -> Expr:
    """Whether some condition holds. All of them may be evaluated."""
    return _reduce("or", (False, *conditions))


def min(a: object, b: object, *more: object, dtype: object = None) -> Expr:
    """The least value, or NaN if there is one."""
    return _reduce("min", (a, b, *more))


def max(a: object, b: object, *more: object, dtype: object = None) -> Expr:
    """The greatest value, or NaN if there is one."""
    return _reduce("max", (a, b, *more))


# Old programs pass a `dtype` to any of these. The operands decide the type.
def _operator(op: str) -> Callable[..., Expr]:
    def apply(a: object, b: object, dtype: object = None) -> Expr:
        return _core.binary(op, a, b)

    return apply


def _intrinsic(name: str) -> Callable[..., Expr]:
    def apply(*operands: object, dtype: object = None) -> Expr:
        return _core.call(name, operands)

    apply.__name__ = apply.__qualname__ = name
    return apply


add = _operator("+")
subtract = _operator("-")
multiply = _operator("*")
div = _operator("/")
truncdiv = _operator("/")
floordiv = _operator("//")
floormod = _operator("%")
indexdiv = _operator("//")
indexmod = _operator("%")
bitwise_and = _operator("&")
bitwise_or = _operator("|")
bitwise_xor = _operator("^")
shift_left = _operator("<<")
shift_right = _operator(">>")

exp = _intrinsic("exp")
exp2 = _intrinsic("exp2")
exp10 = _intrinsic("exp10")
expm1 = _intrinsic("expm1")
log = _intrinsic("log")
log2 = _intrinsic("log2")
log10 = _intrinsic("log10")
log1p = _intrinsic("log1p")
sqrt = _intrinsic("sqrt")
rsqrt = _intrinsic("rsqrt")
erf = _intrinsic("erf")
sigmoid = _intrinsic("sigmoid")
sin = _intrinsic("sin")
cos = _intrinsic("cos")
tan = _intrinsic("tan")
asin = _intrinsic("asin")
acos = _intrinsic("acos")
atan = _intrinsic("atan")
sinh = _intrinsic("sinh")
cosh = _intrinsic("cosh")
tanh = _intrinsic("tanh")
asinh = _intrinsic("asinh")
acosh = _intrinsic("acosh")
atanh = _intrinsic("atanh")
floor = _intrinsic("floor")
ceil = _intrinsic("ceil")
trunc = _intrinsic("trunc")
round = _intrinsic("round")
pow = _intrinsic("pow")
fmod = _intrinsic("fmod")
atan2 = _intrinsic("atan2")
hypot = _intrinsic("hypot")
copysign = _intrinsic("copysign")
nextafter = _intrinsic("nextafter")
fma = _intrinsic("fma")
isnan = _intrinsic("isnan")
isinf = _intrinsic("isinf")
isfinite = _intrinsic("isfinite")
abs = _intrinsic("abs")
popcount = _intrinsic("popcount")
clz = _intrinsic("clz")
bitwise_not = _intrinsic("bitwise_not")
nearbyint = round
power = pow
fabs = abs
