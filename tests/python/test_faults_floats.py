"""bfloat16, rounding, NaN, literals, and agreement between folding and running."""

import itertools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from lanewise import FLOATS, array, assert_same, evaluate
from targets import types_on

from treadle import te
from treadle.script import tirx as T

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def test_bfloat16_stays_a_float_through_a_local_buffer_and_a_let(run, target):
    @T.prim_func
    def add(A: T.Buffer((2,), "bfloat16"), B: T.Buffer((1,), "bfloat16")):
        for i in range(1):
            held = T.alloc_buffer((1,), "bfloat16", scope="local")
            held[0] = A[0]
            other: T.let = A[1]
            B[i] = held[0] + other

    b = array([0], "bfloat16")
    run(add, target, array([1.5, 2.25], "bfloat16"), b)
    assert float(b[0]) == 3.75


def test_rounding_to_bfloat16_sends_ties_to_even_and_keeps_nan(run, target):
    nans = array([0x7F800001, 0xFFFFFFFF], "uint32").view("float32")
    x = np.concatenate([array([1.00390625, 1.01171875, -1.00390625, 3.4e38], "float32"), nans])
    actual = evaluate(run, target, lambda a: {"x": a.astype("bfloat16")}, x)
    assert_same(actual, {"x": array([1, 1.015625, -1, np.inf, np.nan, np.nan], "bfloat16")})


def rounded(value, digits):
    """The nearest number with so many binary digits, ties to even."""
    exact = Fraction(value)
    exponent = int(abs(exact)).bit_length()
    return float(round(exact * Fraction(2) ** (digits - exponent)) * Fraction(2) ** (exponent - digits))


@pytest.mark.parametrize(("dtype", "digits"), [("float16", 11), ("bfloat16", 8)])
def test_float64_is_rounded_once(run, target, dtype, digits):
    ties = [sign * (1 + odd * 2.0**-digits) for sign in (1, -1) for odd in (1, 3)]
    x = array([tie + nudge for tie in ties for nudge in (-(2.0**-40), 0, 2.0**-40)], "float64")
    actual = evaluate(run, target, lambda a: {"x": a.astype(dtype)}, x)
    assert_same(actual, {"x": array([rounded(value, digits) for value in x.tolist()], dtype)})


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_long_integers_are_rounded_to_bfloat16_once(run, target, dtype):
    limits = np.iinfo(dtype)
    ties = [sign * ((256 + odd) << shift) for sign in (1, -1) for odd in (1, 3) for shift in range(12, 56)]
    values = [tie + nudge for tie in ties for nudge in (-1, 0, 1) if limits.min <= tie <= limits.max]
    actual = evaluate(run, target, lambda a: {"x": a.astype("bfloat16")}, array(values, dtype))
    assert_same(actual, {"x": array([rounded(value, 8) for value in values], "bfloat16")})


@pytest.mark.parametrize("dtype", FLOATS)
def test_min_and_max_give_nan_whichever_side_it_is_on(run, target, dtype):
    def ours(a, b):
        nan, two = te.const("nan", dtype), te.const(2, dtype)
        sides = {"loaded": (a, b), "constant": (nan, two), "mixed": (nan, b), "other": (a, two)}
        return {
            (reducer.__name__, name, order): reducer(*pair[::order])
            for reducer in (te.min, te.max)
            for name, pair in sides.items()
            for order in (1, -1)
        }

    # Long enough for whole vectors and a scalar tail.
    actual = evaluate(run, target, ours, array([np.nan] * 67, dtype), array([2] * 67, dtype))
    assert [key for key, values in actual.items() if not np.isnan(values).all()] == []


def test_a_reduction_by_min_or_max_keeps_a_nan_from_any_position(run, target):
    A = te.placeholder((4, 3), "float32", "A")
    k = te.reduce_axis((0, 3), "k")
    low, high = (te.compute((4,), lambda i, f=f: f(A[i, k], axis=k)) for f in (te.min, te.max))
    a = array([[np.nan, 4, 9], [4, np.nan, 9], [4, 9, np.nan], [-4, -9, -5]], "float32")
    lows, highs = np.zeros((2, 4), "float32")
    run(te.create_prim_func([A, low, high]), target, a, lows, highs)
    np.testing.assert_array_equal([lows, highs], [a.min(1), a.max(1)])


@pytest.mark.parametrize("dtype", FLOATS)
def test_identities_of_integers_are_not_applied_to_floats(run, target, dtype):
    def formulas(x, zero):
        return {"x - x": x - x, "x * 0": x * zero, "x + 0": x + zero, "x / x": x / x, "eq": x == x, "not": ~(x < zero)}

    x = array([np.inf, -np.inf, np.nan, -0.0, -3], dtype)
    assert_same(evaluate(run, target, lambda a: formulas(a, te.const(0, dtype)), x), formulas(x, array(0, dtype)))


LITERALS = {
    "float16": [np.inf, -np.inf, -0.0, 65504, 2.0**-24, 0.1],
    "bfloat16": [np.inf, -0.0, 3.3e38, 2.0**-133, 0.1],
    "float32": [16777215.0, -0.0, 0.1, 1e-45, 3.4028235e38, -np.inf, np.nan, 1e10, 7.038531e-26],
    "float64": [1 + 2**-40, 3e-300, -0.0, 5e-324, 1.7976931348623157e308, np.inf, np.nan, 1e22, 2.0**63],
    "int8": [-128, 127],
    "uint16": [65535],
    "int32": [-(2**31), 2**31 - 1],
    "uint32": [2**32 - 1],
    "int64": [-(2**63), 2**63 - 1, -(2**31), 2**32],
    "uint64": [2**64 - 1, 2**63],
}


def test_literals_come_back_bit_for_bit(run, target):
    cases = {f"{dtype} {value}": (value, dtype) for dtype in types_on(target, LITERALS) for value in LITERALS[dtype]}
    actual = evaluate(
        run, target, lambda _: {name: te.const(*case) for name, case in cases.items()}, np.zeros(1, "int32")
    )
    assert_same(actual, {name: array([value], dtype) for name, (value, dtype) in cases.items()})


def test_round_sends_ties_to_even_whether_folded_or_run(run, target):
    values = [4.5, 5.5, -6.5]

    def ours(x):
        return {"run": te.round(x)} | {value: te.round(te.const(value)) for value in values}

    actual = evaluate(run, target, ours, array(values, "float32"))
    assert actual["run"].tolist() == [actual[value][0] for value in values] == [4, 6, -6]


def foldable(a, b, target):
    names = ["add", "sub", "mul", "eq", "ne", "lt", "le", "gt", "ge"]
    binary, unary = ["min", "max", "div"], ["abs"]
    casts = types_on(target, ["bool", *FLOATS])
    if a.dtype in FLOATS:
        binary += ["fmod", "copysign"]
        unary += ["sqrt", "floor", "ceil", "trunc", "round", "isnan", "isinf", "isfinite"]
    else:
        names += ["floordiv", "mod", "and_", "or_", "xor"]
        binary += ["truncmod", "ceildiv"]
        unary += ["popcount", "clz", "bitwise_not"]
        casts += ["int8", "uint16", "int32", "uint64"]
    results = {name: getattr(operator, name)(a, b) for name in names}
    results |= {name: getattr(te, name)(a, b) for name in binary} | {name: getattr(te, name)(a) for name in unary}
    if a.dtype not in FLOATS:
        count = b & te.const(7, a.dtype)
        results |= {"<<": a << count, ">>": a >> count}
    return results | {to: a.astype(to) for to in casts}


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64", *FLOATS])
def test_folding_gives_what_the_run_gives(run, target, dtype):
    if dtype in FLOATS:
        values = [0.0, -0.0, 0.1, -2.5, 3.5, 1001.7, 6e4, 1e-7, math.inf, math.nan]
    else:
        values = [value for value in (np.iinfo(dtype).min, -7, -1, 1, 3, 100, np.iinfo(dtype).max) if value != 0]
        values = [value for value in values if value >= np.iinfo(dtype).min]
    cases = list(itertools.product(values, repeat=2))
    folded = [foldable(te.const(a, dtype), te.const(b, dtype), target) for a, b in cases]
    number = {name: float if value.dtype in FLOATS else int for name, value in folded[0].items()}
    expected = {name: array([number[name](row[name]) for row in folded], folded[0][name].dtype) for name in number}
    operands = np.ascontiguousarray(array(cases, dtype).T)
    assert_same(evaluate(run, target, lambda a, b: foldable(a, b, target), *operands), expected)
