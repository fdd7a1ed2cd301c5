"""Every operator and cast, in every type, against NumPy."""

import math
import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from lanewise import FLOATS, INTEGERS, array, assert_same, evaluate
from targets import types_on

import treadle as td
from treadle import te

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]


def pairs(values):
    return tuple(grid.ravel() for grid in np.meshgrid(values, values))


def integers(dtype):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    values = [low, low + 1, low // 3, -100, -7, -2, -1, 0, 1, 2, 3, 5, 7, 31, 100, high // 3, high // 2 + 1, high]
    return array(sorted({value for value in values if value >= low}), dtype)


def floats(dtype):
    limits = ml_dtypes.finfo(array(0, dtype).dtype)
    sizes = [0, limits.smallest_subnormal, limits.smallest_normal, 0.1, 0.5, 1, 1.5, 2.5, 3.3, 1001, limits.max, np.inf]
    return array([np.nan] + [sign * float(size) for size in sizes for sign in (1, -1)], dtype)


def python_operators(names, a, b):
    return {name: getattr(operator, name)(a, b) for name in names}


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_operators_wrap_as_numpy_does(run, target, dtype):
    def shared(a, b, one):
        names = ["add", "sub", "mul", "and_", "or_", "xor", "lshift", "rshift", *COMPARISONS]
        # These go wrong if an intermediate result keeps more bits than its type has.
        chains = {"sum": (a + b) >> one, "product": a * b < a, "inverse": ~a > b, "shifted": (a << one) >> one}
        return python_operators(names, a, b) | chains | {"neg": -a, "invert": ~a, "abs": abs(a)}

    def ours(a, b):
        functions = {"min": te.min(a, b), "max": te.max(a, b), "popcount": te.popcount(a), "clz": te.clz(a)}
        return shared(a, b, te.const(1, dtype)) | functions | {"choice": te.if_then_else(a < b, a - b, b)}

    a, b = pairs(integers(dtype))
    width = 8 * a.itemsize
    bits = [int(value) % 2**width for value in a]
    expected = shared(a, b, array(1, dtype)) | {
        "min": np.minimum(a, b),
        "max": np.maximum(a, b),
        "popcount": array([value.bit_count() for value in bits], dtype),
        "clz": array([width - value.bit_length() for value in bits], dtype),
        "choice": np.where(a < b, a - b, b),
    }
    assert_same(evaluate(run, target, ours, a, b), expected)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_division_rounds_as_asked(run, target, dtype):
    def ours(a, b):
        by_constants = {f"{op}{n}": getattr(operator, op)(a, te.const(n, dtype)) for op, n in constants}
        rounded = {"truncdiv": te.truncdiv(a, b), "truncmod": te.truncmod(a, b), "ceildiv": te.ceildiv(a, b)}
        return python_operators(["floordiv", "mod"], a, b) | rounded | by_constants

    constants = [(op, n) for op in ("floordiv", "mod") for n in (7, 8, -3, -4) if n > 0 or dtype.startswith("int")]
    a, b = pairs(integers(dtype))
    a, b = a[b != 0], b[b != 0]
    exact = [Fraction(int(x), int(y)) for x, y in zip(a, b, strict=True)]
    expected = python_operators(["floordiv", "mod"], a, b) | {
        "truncdiv": array([int(q) % 2**64 for q in exact], "uint64").astype(dtype),
        "truncmod": np.fmod(a, b),
        "ceildiv": array([-(-q // 1) % 2**64 for q in exact], "uint64").astype(dtype),
        **{f"{op}{n}": getattr(operator, op)(a, array(n, dtype)) for op, n in constants},
    }
    assert_same(evaluate(run, target, ours, a, b), expected)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "uint64"])
def test_a_division_by_zero_tells_the_compiler_nothing(run, target, dtype):
    def ours(a, b):
        quotient = a // b
        return {"marked": te.if_then_else(b == 0, te.const(7, dtype), quotient), "quotient": quotient}

    if td.device(target).is_simulated:
        pytest.skip("the simulator reports the division")
    a, b = pairs(integers(dtype))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(evaluate(run, target, ours, a, b)["marked"], np.where(b == 0, 7, a // b))


def test_bool_operators_match_numpy(run, target):
    names = ["and_", "or_", "xor", *COMPARISONS]

    def ours(a, b):
        functions = {"all": te.all(a, b), "any": te.any(a, b), "min": te.min(a, b), "max": te.max(a, b), "not": ~a}
        return python_operators(names, a, b) | functions

    a, b = pairs(np.array([False, True, True, False, True, False]))
    expected = python_operators(names, a, b) | {"all": a & b, "any": a | b, "min": a & b, "max": a | b, "not": ~a}
    assert_same(evaluate(run, target, ours, a, b), expected)


@pytest.mark.parametrize("dtype", FLOATS)
def test_exact_float_operations_match_numpy_bit_for_bit(run, target, dtype):
    unary = ["abs", "sqrt", "floor", "ceil", "trunc", "isnan", "isinf", "isfinite"]

    def apply(library, a, b):
        return (
            python_operators(["add", "sub", "mul", "truediv", *COMPARISONS], a, b)
            | {name: getattr(library, name)(a) for name in unary}
            | {"neg": -a, "fmod": library.fmod(a, b)}
        )

    def ours(a, b):
        return apply(te, a, b) | {"round": te.round(a), "copysign": te.copysign(a, b), "next": te.nextafter(a, b)}

    a, b = pairs(floats(dtype))
    expected = apply(np, a, b) | {"round": np.rint(a), "copysign": np.copysign(a, b)}
    expected["next"] = np.where(a == b, b, np.nextafter(a, b))
    assert_same(evaluate(run, target, ours, a, b), expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_round_after_every_operation(run, target, dtype):
    def formulas(a, b, c):
        return {"product_and_sum": a * b + c, "sums": a + b - c, "quotient": a / b * c}

    inputs = array(np.random.default_rng(0).standard_normal((3, 1003)), dtype)
    assert_same(evaluate(run, target, formulas, *inputs), formulas(*inputs))


@pytest.mark.parametrize(("dtype", "exact"), [("float16", 2048), ("bfloat16", 256)])
def test_whole_numbers_are_rounded_once_they_outgrow_a_narrow_float(run, target, dtype, exact):
    def formulas(a, number):
        small, large = (a & exact - 1).astype(dtype), (a & 2 * exact - 1).astype(dtype)
        return {
            "small": (small - number(3)) * number(0.3),
            "large": large - number(exact),
            "sum": small + number(exact - 1) - number(exact),
            "product": small * number(3) - number(exact),
        }

    a = np.arange(-exact - 5, 5, dtype="int32")
    actual = evaluate(run, target, lambda a: formulas(a, lambda x: te.const(x, dtype)), a)
    assert_same(actual, formulas(a, lambda x: array(x, dtype)))


MATH = {
    **{name: getattr(np, name) for name in ["exp", "exp2", "expm1", "log", "log2", "log10", "log1p"]},
    **{name: getattr(np, name) for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    **{name: getattr(np, "arc" + name[1:]) for name in ["asin", "acos", "atan", "asinh", "acosh", "atanh"]},
    "exp10": lambda x: 10**x,
    "rsqrt": lambda x: x**-0.5,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf),
}


@pytest.mark.parametrize("dtype", FLOATS)
def test_math_functions_are_within_a_few_ulps(run, target, dtype):
    def ours(a, b):
        others = {"pow": te.pow(a, b), "atan2": te.atan2(a, b), "hypot": te.hypot(a, b), "fma": te.fma(a, a, abs(b))}
        return {name: getattr(te, name)(a) for name in MATH} | others

    a, b = array(np.random.default_rng(1).uniform(-3, 3, (2, 203)), dtype)
    x, y = a.astype("float64"), b.astype("float64")
    expected = {name: function(x) for name, function in MATH.items()}
    expected |= {"pow": x**y, "atan2": np.arctan2(x, y), "hypot": np.hypot(x, y), "fma": x * x + abs(y)}
    limits = ml_dtypes.finfo(a.dtype)
    ulps = 1 if a.itemsize == 2 else 5
    for name, values in evaluate(run, target, ours, a, b).items():
        assert values.dtype == a.dtype
        wanted = array(expected[name], dtype).astype("float64")
        np.testing.assert_allclose(
            values.astype("float64"), wanted, ulps * float(limits.eps), float(limits.smallest_subnormal), err_msg=name
        )


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, *FLOATS])
def test_casts_match_numpy(run, target, dtype):
    types = types_on(target, ["bool", *INTEGERS, *FLOATS])
    x = floats(dtype) if dtype in FLOATS else integers("int8") > 1 if dtype == "bool" else integers(dtype)
    x = np.tile(x, 3)
    actual = evaluate(run, target, lambda a: {to: a.astype(to) for to in types}, x)
    for to in types:
        keep = np.full(x.shape, True)
        if dtype in FLOATS and to in INTEGERS:  # a float that does not fit has no stated result
            whole = np.trunc(x.astype("float64"))
            keep = (whole >= np.iinfo(to).min) & (whole < float(np.iinfo(to).max + 1))
        assert_same({to: actual[to][keep]}, {to: x[keep].astype(array(0, to).dtype)})


@pytest.mark.parametrize(
    "types",
    [
        ["int8", "uint8"],
        ["int16", "uint16", "float16", "bfloat16"],
        ["int32", "uint32", "float32"],
        ["int64", "uint64", "float64"],
    ],
)
def test_reinterpret_keeps_every_bit(run, target, types):
    types = types_on(target, types)

    def ours(*values):
        return {(value.dtype, to): te.reinterpret(to, value) for value in values for to in types}

    bits = np.random.default_rng(2).integers(0, 256, 37 * np.dtype(types[0]).itemsize, "uint8")
    actual = evaluate(run, target, ours, *(bits.view(array(0, dtype).dtype) for dtype in types))
    for key, values in actual.items():
        np.testing.assert_array_equal(values.view("uint8"), bits, str(key))
