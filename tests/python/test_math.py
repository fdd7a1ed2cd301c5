"""Each math function stays within the error that docs/numerics.md states for it."""

import math
import pathlib
import re

import numpy as np
import pytest
from targets import may_flush_subnormals

from treadle import te
from treadle.script import tirx as T

PAGE = pathlib.Path(__file__).parents[2] / "docs" / "numerics.md"
COLUMNS = {"llvm": "CPU", "cuda": "CUDA", "opencl": "OpenCL", "vulkan": "Vulkan", "metal": "Metal"}
WIDER = {"float32": np.float64, "float64": np.longdouble}
LANES = 8


def erf(x):
    """The series in e^(-x^2), whose terms all have one sign, so that it keeps the precision of x's type."""
    size = np.minimum(np.abs(x), 7)
    term, total = size, size
    for n in range(1, 160):
        term = term * 2 * size * size / (2 * n + 1)
        total = total + term
    return np.copysign(total * np.exp(-size * size) / np.sqrt(np.arctan(x.dtype.type(1))), x)


UNARY = {
    **{name: getattr(np, name) for name in ["exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt"]},
    **{name: getattr(np, name) for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    **{name: getattr(np, "arc" + name[1:]) for name in ["asin", "acos", "atan", "asinh", "acosh", "atanh"]},
    **{name: getattr(np, name) for name in ["floor", "ceil", "trunc", "round", "abs"]},
    "exp10": lambda x: np.power(10, x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": erf,
}
BINARY = {"pow": np.power, "fmod": np.fmod, "atan2": np.arctan2, "hypot": np.hypot, "copysign": np.copysign}


def stated_bound(name, target, dtype):
    if not PAGE.exists():
        pytest.skip("the bounds are in the checkout's docs")
    table = PAGE.read_text().partition("## Math functions")[2]
    header, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in re.findall(r"^\|.*", table, re.M))
    (row,) = (row for row in rows if f"`{name}`" in row[0])
    (column,) = (title for title in header if title in (COLUMNS[target], f"{COLUMNS[target]} {dtype}"))
    return float(row[header.index(column)])


def special_values(dtype):
    info = np.finfo(dtype)
    limits = [info.smallest_subnormal, info.tiny, info.max, math.log(info.max), -math.log(info.smallest_subnormal)]
    sizes = np.array([0, 0.5, 0.625, 1, 1.5, 2, 2.5, 3, 4, np.inf, np.nan, *limits], dtype)
    return np.concatenate([sizes, -sizes])


def samples(dtype, seed):
    """Any bit pattern, then ever narrower ranges around 0 and 1."""
    rng = np.random.default_rng(seed)
    anything = rng.integers(0, 256, 4096 * np.dtype(dtype).itemsize, "uint8").view(dtype)
    reaches = [np.finfo(dtype).maxexp * 1.2, 40, 6, 1.1, 0.01]
    ranges = [rng.uniform(-reach, reach, 2048) for reach in reaches] + [rng.uniform(0.6, 1.5, 2048)]
    return np.concatenate([anything[~np.isnan(anything)], *ranges], dtype=dtype)


def in_lanes_and_alone(function, arity, dtype, target="llvm"):
    """Computes `function` twice: in vectors, and one element at a time."""

    @T.prim_func
    def main(x: T.handle, y: T.handle, in_lanes: T.handle, alone: T.handle):
        n = T.int64()
        X = T.match_buffer(x, (n, LANES), dtype)
        Y = T.match_buffer(y, (n, LANES), dtype)
        InLanes = T.match_buffer(in_lanes, (n, LANES), dtype)
        Alone = T.match_buffer(alone, (n, LANES), dtype)
        for i in T.thread_binding(n, "blockIdx.x") if not target.startswith("llvm") else T.serial(n):
            for j in T.vectorized(LANES):
                InLanes[i, j] = function(*(X[i, j], Y[i, j])[:arity])
            for j in range(LANES):
                Alone[i, j] = function(*(X[i, j], Y[i, j])[:arity])

    return main


def compute(run, target, name, arity, dtype):
    """The operands, with every pair of special values among them, and the results."""
    pairs = np.meshgrid(special_values(dtype), special_values(dtype))
    x, y = (np.resize(np.concatenate([pairs[seed].ravel(), samples(dtype, seed)]), (2200, LANES)) for seed in range(2))
    in_lanes, alone = np.full((2, *x.shape), 7, dtype)
    run(in_lanes_and_alone(getattr(T, name), arity, dtype, target), target, x, y, in_lanes, alone)
    np.testing.assert_array_equal(in_lanes, alone)
    return (x, y)[:arity], in_lanes


def assert_within(bound, result, exact):
    rounded = exact.astype(result.dtype)
    np.testing.assert_array_equal(np.isnan(result), np.isnan(exact))
    is_special = np.isinf(exact) | (exact == 0)
    np.testing.assert_array_equal(result[is_special], rounded[is_special])
    np.testing.assert_array_equal(np.signbit(result[is_special]), np.signbit(exact[is_special]))

    # Infinity counts as the number after the largest float.
    info = np.finfo(result.dtype)
    beyond = np.ldexp(exact.dtype.type(1), info.maxexp)
    result, exact = (np.clip(each[~np.isnan(rounded)].astype(exact.dtype), -beyond, beyond) for each in (result, exact))
    exponent = np.minimum(np.frexp(np.maximum(np.abs(exact), info.tiny))[1], info.maxexp)
    errors = np.abs(result - exact) / np.ldexp(exact.dtype.type(1), exponent - info.nmant - 1)
    assert errors.max() <= bound * 1.002, f"{result[errors.argmax()]} should be {exact[errors.argmax()]}"


def check(run, target, name, dtype):
    reference, arity = (UNARY[name], 1) if name in UNARY else (BINARY[name], 2)
    operands, result = compute(run, target, name, arity, dtype)
    with np.errstate(all="ignore"):
        exact = reference(*(operand.astype(WIDER[dtype]) for operand in operands))
        if dtype == "float32" and may_flush_subnormals(target):
            result = np.where((result == 0) & (abs(exact) < 2 * np.finfo(dtype).tiny), exact.astype(dtype), result)
        assert_within(stated_bound(name, target.split()[0], dtype), result, exact)


@pytest.mark.parametrize("dtype", WIDER)
@pytest.mark.parametrize("name", [*UNARY, *BINARY])
def test_error_is_within_the_stated_bound(run, target, name, dtype):
    check(run, target, name, dtype)


@pytest.mark.skipif(np.finfo(np.longdouble).nmant != 63, reason="names an x86 processor")
@pytest.mark.parametrize("name", ["exp", "log", "sigmoid", "fmod", "round"])
def test_bounds_hold_without_fused_multiply_add(run, name):
    check(run, "llvm -mcpu=x86-64", name, "float32")


@pytest.mark.parametrize("dtype", WIDER)
@pytest.mark.parametrize("exponent", [-1, 0.5, 1, 2, 3])
def test_a_constant_power_is_arithmetic_within_the_bound(run, exponent, dtype):
    function = in_lanes_and_alone(lambda x: T.pow(x, T.Cast(dtype, exponent)), 1, dtype)
    x = np.resize(np.concatenate([special_values(dtype), samples(dtype, 0)]), (2200, LANES))
    result = np.empty_like(x)
    assert "pow" not in run(function, "llvm", x, x, result, np.empty_like(x)).source
    with np.errstate(all="ignore"):
        exact = np.power(x.astype(WIDER[dtype]), np.full(x.shape, exponent, WIDER[dtype]))
        assert_within(stated_bound("pow", "llvm", dtype), result, exact)


def test_one_plus_tanh_keeps_its_absolute_bound_on_cuda(run):
    x = np.concatenate([special_values("float32"), np.linspace(-50, 50, 200_001, dtype="float32")])
    X = te.placeholder(x.shape, "float32", "X")
    result = np.empty_like(x)
    executable = run(te.create_prim_func([X, te.compute(X.shape, lambda i: te.tanh(X[i]) + 1)]), "cuda", x, result)
    assert "tanhf" not in executable.source
    np.testing.assert_allclose(result, 1 + np.tanh(x.astype("float64")), rtol=0, atol=2**-21)


@pytest.mark.parametrize("dtype", WIDER)
def test_nextafter_gives_the_neighbour(run, target, dtype):
    operands, result = compute(run, target, "nextafter", 2, dtype)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(result, np.nextafter(*operands))


@pytest.mark.parametrize("name", [*UNARY, *BINARY])
@pytest.mark.parametrize("dtype", WIDER)
def test_cpu_math_makes_no_scalar_call(build, name, dtype):
    source = build(in_lanes_and_alone(getattr(T, name), 1 + (name in BINARY), dtype), "llvm").source
    assert re.search(r"<\d+ x (float|double)>", source)
    without_fallbacks = re.sub(r"^else\d*:.*?^$", "", source, flags=re.M | re.S)
    instructions = "fma|fabs|copysign|sqrt|floor|ceil|trunc|nearbyint"
    assert not re.search(rf"call (float|double) @(?!llvm\.({instructions})\.)", without_fallbacks)
