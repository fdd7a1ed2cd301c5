"""The functions of `te` that take whole tensors as well as single values."""

import builtins
import functools
from collections.abc import Callable
from typing import Any

from treadle import _core, _operators, _reducers
from treadle._arrays import elementwise, reductions, views
from treadle._sites import program_error


def _lifted(scalar: str, whole: str = "") -> Callable[..., Any]:
    function = getattr(_operators, scalar)

    @functools.wraps(function)
    def apply(*operands: object, **options: object) -> Any:
        if not builtins.any(map(elementwise.is_whole, operands)):
            return function(*operands, **options)
        if options:
            raise program_error(f"`{scalar}` of whole tensors takes no `{next(iter(options))}`", "use `astype`")
        return elementwise.apply(whole or scalar, *operands)

    return apply


def _reducing(scalar: Callable[..., Any], whole: Callable[..., Any], pairwise: str = "") -> Callable[..., Any]:
    @functools.wraps(scalar)
    def apply(*operands: object, **options: object) -> Any:
        if not builtins.any(map(elementwise.is_whole, operands)) or _has_reduce_axis(
            *operands[1:2], options.get("axis")
        ):
            return scalar(*operands, **options)
        if pairwise and len(operands) > 1:
            raise program_error(
                f"the second argument of `{scalar.__name__}` could be an axis or a value",
                f"write `axis=` before an axis, or use `te.{pairwise}`",
            )
        return whole(views.as_tensor(operands[0]), *operands[1:], **options)

    return apply


def _has_reduce_axis(*values: object) -> bool:
    return builtins.any(isinstance(each, _core.IterVar) for value in values for each in _reducers.as_items(value))


def cast(value: object, dtype: object) -> Any:
    """`value.astype(dtype)`."""
    return elementwise.astype(value, dtype) if elementwise.is_whole(value) else _core.cast(value, dtype)


def reinterpret(*args: object, **kwargs: object) -> Any:
    """`reinterpret(dtype, value)`: the same bits as another type of the same size."""
    if len(args) == 2 and elementwise.is_whole(args[1]):
        return elementwise.elementwise("bits", lambda bits: _core.reinterpret(args[0], bits.value), args[1:])
    return _operators.reinterpret(*args, **kwargs)


const = _operators.const
infinity = _operators.infinity
max_value = _operators.max_value
min_value = _operators.min_value
q_multiply_shift = _operators.q_multiply_shift
q_multiply_shift_per_axis = _operators.q_multiply_shift_per_axis

all = _reducing(_operators.all, reductions.all, "bitwise_and")
any = _reducing(_operators.any, reductions.any, "bitwise_or")
sum = _reducing(_reducers.sum, reductions.sum)
prod = _reducing(_reducers.prod, reductions.prod)
max = _reducing(_reducers.max, reductions.max, "maximum")
min = _reducing(_reducers.min, reductions.min, "minimum")
maximum = _lifted("max", "maximum")
minimum = _lifted("min", "minimum")
where = _lifted("if_then_else", "where")

abs = _lifted("abs")
acos = _lifted("acos")
acosh = _lifted("acosh")
add = _lifted("add")
asin = _lifted("asin")
asinh = _lifted("asinh")
atan = _lifted("atan")
atan2 = _lifted("atan2")
atanh = _lifted("atanh")
bitwise_and = _lifted("bitwise_and")
bitwise_not = _lifted("bitwise_not")
bitwise_or = _lifted("bitwise_or")
bitwise_xor = _lifted("bitwise_xor")
ceil = _lifted("ceil")
ceildiv = _lifted("ceildiv")
clz = _lifted("clz")
copysign = _lifted("copysign")
cos = _lifted("cos")
cosh = _lifted("cosh")
div = _lifted("div", "truncdiv")
erf = _lifted("erf")
exp = _lifted("exp")
exp2 = _lifted("exp2")
exp10 = _lifted("exp10")
expm1 = _lifted("expm1")
fabs = _lifted("fabs", "abs")
floor = _lifted("floor")
floordiv = _lifted("floordiv")
floormod = _lifted("floormod")
fma = _lifted("fma")
fmod = _lifted("fmod")
hypot = _lifted("hypot")
if_then_else = _lifted("if_then_else", "where")
indexdiv = _lifted("indexdiv", "floordiv")
indexmod = _lifted("indexmod", "floormod")
isfinite = _lifted("isfinite")
isinf = _lifted("isinf")
isnan = _lifted("isnan")
log = _lifted("log")
log1p = _lifted("log1p")
log2 = _lifted("log2")
log10 = _lifted("log10")
multiply = _lifted("multiply")
nearbyint = _lifted("nearbyint", "round")
nextafter = _lifted("nextafter")
popcount = _lifted("popcount")
pow = _lifted("pow")
power = _lifted("power", "pow")
round = _lifted("round")
rsqrt = _lifted("rsqrt")
shift_left = _lifted("shift_left")
shift_right = _lifted("shift_right")
sigmoid = _lifted("sigmoid")
sin = _lifted("sin")
sinh = _lifted("sinh")
sqrt = _lifted("sqrt")
subtract = _lifted("subtract")
tan = _lifted("tan")
tanh = _lifted("tanh")
trunc = _lifted("trunc")
truncdiv = _lifted("truncdiv")
truncmod = _lifted("truncmod")
