"""`te` tensors as arrays. Each formula runs on NumPy's arrays too, and must give the same values, type and shape."""

import itertools
import os
import random

import ml_dtypes
import numpy as np
import pytest

import treadle as td
from treadle import te
from treadle._bench import programs

EXAMPLES = int(os.environ.get("TREADLE_ARRAY_EXAMPLES", "12"))
TYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
TYPES += ["float16", "float32", "float64"]


def values(shape, dtype="float32", seed=0):
    numbers = np.random.default_rng(seed).standard_normal(shape) * 9
    return np.asarray(
        numbers > 0 if dtype == "bool" else numbers.astype("int64") if "int" in dtype else numbers
    ).astype(dtype)


def assert_like(result, expected, tolerance=None):
    expected = np.asarray(expected)
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    if "float" not in expected.dtype.name:
        np.testing.assert_array_equal(result, expected)
        return
    tolerance = 16 * float(ml_dtypes.finfo(expected.dtype).eps) if tolerance is None else tolerance
    wide = expected.astype("float64")
    scale = np.abs(wide[np.isfinite(wide)]).mean() if np.isfinite(wide).any() else 0
    np.testing.assert_allclose(result.astype("float64"), wide, rtol=tolerance, atol=tolerance * scale)


def check(formula, *arrays, target="llvm", tolerance=None, **options):
    """`formula(xp, *arrays)` gives a list of results. It returns the jitted function."""
    function = td.jit(lambda *tensors: formula(te, *tensors), **options)
    results = function(*(td.tensor(array, td.device(target)) for array in arrays))
    with np.errstate(all="ignore"):
        for result, expected in zip(results, formula(np, *arrays), strict=True):
            assert_like(result.numpy(), expected, tolerance)
    return function


def rms_norm(xp, x, gain):
    return [x / xp.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * gain]


def softmax(xp, x):
    powers = xp.exp(x - x.max(-1, keepdims=True))
    return [powers / powers.sum(-1, keepdims=True)]


def test_a_norm_a_softmax_and_a_product_match_numpy(target):
    x, gain, w = values((3, 5, 37)), values((37,), seed=1), values((11, 74), seed=2)
    check(
        lambda xp, x, gain, w: [*softmax(xp, rms_norm(xp, x, gain)[0] @ w[:, ::-2].T / 99)],
        x,
        gain,
        w,
        target=target,
        tolerance=1e-4,
    )


def test_results_have_numpys_types():
    operations = [lambda a, b: a + b, lambda a, b: a / b, lambda a, b: a < b, lambda a, b: a // b]
    numbers = [True, 3, 0.5, np.float32(2), np.int16(2)]
    for a, operation in itertools.product(TYPES, operations):
        array, tensor = np.ones(2, a), te.placeholder((2,), a)
        for b in TYPES:
            assert operation(tensor, te.placeholder((2,), b)).dtype == operation(array, np.ones(2, b)).dtype, (a, b)
        for b in numbers:
            assert operation(tensor, b).dtype == operation(array, b).dtype, (a, b)
            assert operation(b, tensor).dtype == operation(b, array).dtype, (a, b)
        for method in ("sum", "prod", "mean", "var", "max", "argmin", "any"):
            assert getattr(tensor, method)().dtype == getattr(array, method)().dtype, (a, method)
        assert te.exp(tensor).dtype == np.exp(array).dtype and (tensor @ tensor).dtype == (array @ array).dtype


@pytest.mark.parametrize(
    ("other", "result"), [(0.5, "bfloat16"), ("int8", "bfloat16"), ("int16", "float32"), ("float16", "float32")]
)
def test_bfloat16_is_promoted_as_float16_is(other, result):
    operand = te.placeholder((2,), other) if isinstance(other, str) else other
    assert (te.placeholder((2,), "bfloat16") * operand).dtype == result


@pytest.mark.parametrize(
    "types", [("int8", "uint8"), ("int32", "float32"), ("float16", "float16"), ("uint64", "int64")]
)
def test_operators_broadcast_and_match_numpy(types):
    def formula(xp, a, b):
        results = [a + b, b - a, a * b, a / b, a // b, a % b, a < b, a >= b, a == b, a != b, -a, abs(a), a**3, a**2]
        return [*results, 3 - a, 7 // b, 2.5 * a, a > 300, xp.maximum(a, b), xp.where(a > 1, b, 2), xp.floor(a)]

    b = values((5, 1), types[1], 1)
    check(formula, values((2, 1, 7), types[0]), np.where(b == 0, 3, b))


def test_bit_operations_and_bools_match_numpy():
    def formula(xp, a, p, q):
        bits = [a >> 2 & 5, a << p, ~a ^ 9 | a, 1 << (a & 3)]
        return [*bits, p + q, p * q, ~p, p ^ q, p < q, p * a, xp.minimum(p, q), p**2, p**3, xp.power(p, 2)]

    check(formula, values((9,), "int16"), values((9,), "bool", 1), values((4, 1), "bool", 2))


def test_float_remainders_have_numpys_signs_and_special_values():
    special = np.array([-7.5, -1, -0.0, 0, 0.1, 1, 6, 1e30, np.inf, -np.inf, np.nan], "float32")
    results = td.jit(lambda a: (a[:, None] // a, a[:, None] % a))(special)
    with np.errstate(all="ignore"):
        for result, expected in zip(results, np.divmod(special[:, None], special), strict=True):
            np.testing.assert_allclose(result, expected, rtol=2e-7)
            assert (np.signbit(result) == np.signbit(expected))[~np.isnan(expected)].all()


def random_key(rank, draw):
    def end():
        return draw.choice([None, None, *range(-7, 8)])

    parts = [
        draw.choice([-2, 0, 1]) if draw.random() < 0.2 else slice(end(), end(), draw.choice([None, 2, 3, -1, -2]))
        for _ in range(draw.randint(0, rank))
    ]
    for extra in (None, ...):
        if draw.random() < 0.5:
            parts.insert(draw.randint(0, len(parts)), extra)
    return tuple(parts)


@pytest.mark.parametrize("is_symbolic", [False, True])
def test_random_slices_match_numpy(is_symbolic):
    draw = random.Random(1)
    for _ in range(0, EXAMPLES, 6):
        keys = [random_key(3, draw) for _ in range(6)]
        function = td.jit(
            lambda x, keys=keys: [x[key] for key in keys], symbolic={"x": {0: "a", 2: "c"}} if is_symbolic else {}
        )
        for shape in [(4, 5, 6), (2, 5, 9)][: 1 + is_symbolic]:
            x = values(shape)
            for key, result in zip(keys, function(x), strict=True):
                assert result.shape == x[key].shape and (result == x[key]).all(), (key, shape)


def test_reshapes_transposes_and_joins_match_numpy(target):
    def formula(xp, x):
        shapes = [(-1,), (4, 3, 5), (2, 1, 2, 15), (5, -1, 1), (6, 10)]
        moved = [x.T, x.mT, x.transpose(1, 2, 0), x.swapaxes(0, 1), x.T.reshape(6, 10)[1], x[-1][0]]
        joined = xp.concatenate([-x[..., 3:], x[..., :0], x[..., :3]], axis=-1)
        return [*(x.reshape(shape) for shape in shapes), *moved, joined, xp.arange(9, -4, -3) * x.size]

    check(formula, values((2, 6, 5)), target=target)


@pytest.mark.parametrize("dtype", ["float32", "int8", "bool"])
@pytest.mark.parametrize(("axis", "keepdims"), [(None, False), (1, True), ((0, -1), False)])
def test_reductions_match_numpy(dtype, axis, keepdims):
    names = ["sum", "max", "min", "mean", "var", "any", "all"] + (
        [] if isinstance(axis, tuple) else ["argmax", "argmin"]
    )
    check(lambda xp, x: [getattr(x, name)(axis, keepdims=keepdims) for name in names], values((3, 21, 5), dtype))


def test_reductions_of_nothing_of_no_axes_and_as_functions():
    def formula(xp, x, empty):
        results = [xp.sum(x, 0), xp.max(x, axis=1), xp.prod(x, axis=0), x.sum(()), x.sum().sum() / 2, x - x.mean()]
        return [*results, empty.sum(1), empty.prod(), empty.reshape(0, 7), empty @ empty.T, x.var(0, ddof=1)]

    check(formula, values((3, 4)), values((4, 0)))


def test_argmax_gives_the_first_of_equals_and_the_first_nan(target):
    x = np.round(values((4, 300)) / 9)
    x[1, [200, 77]], x[2] = np.nan, -np.inf
    check(lambda xp, x: [x.argmax(1), x.argmin(1), x.max(1)], x, target=target)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_are_summed_in_float32(dtype):
    x = (np.abs(values((2, 5000))) / 9).astype(dtype)
    total, mean, product = td.jit(lambda x: (x.sum(1), x.mean(1), x @ x.T))(x)
    wide = x.astype("float64")
    for result, expected in ((total, wide.sum(1)), (mean, wide.mean(1)), (product, wide @ wide.T)):
        assert_like(result, expected.astype(dtype), float(ml_dtypes.finfo(dtype).eps))


def test_products_of_vectors_matrices_and_batches_match_numpy():
    def formula(xp, v, m, batch):
        small = m.astype("int8")
        return [v @ v, m @ v, v @ m.T, batch @ v, batch @ m.T, m @ batch.mT, batch @ batch[0].mT, small @ small.T]

    check(formula, values((7,)), values((5, 7), seed=1), values((2, 1, 3, 7), seed=2))


def test_symbolic_sizes_are_checked_at_each_call(target):
    @td.jit(symbolic={"x": {0: "n"}, "y": {0: "m"}})
    def halves(x, y):
        half = x.shape[0] // 2
        return x[:half] * x[half:] + y, x.reshape(-1, 2).mean(0), x[5]

    def on_device(*arrays):
        return [each.numpy() for each in halves(*(td.tensor(array, td.device(target)) for array in arrays))]

    for n in (6, 14):
        x, y = values((n,)), values((n // 2,), seed=1)
        for result, expected in zip(
            on_device(x, y), (x[: n // 2] * x[n // 2 :] + y, x.reshape(-1, 2).mean(0), x[5]), strict=True
        ):
            assert_like(result, expected)
    for n, m, reason in ((7, 3, "do not broadcast"), (6, 4, "do not broadcast"), (4, 2, "index 5 is outside")):
        with pytest.raises(td.Error, match=reason):
            on_device(values((n,)), values((m,)))


def test_a_long_chain_of_symbolic_slices_stays_simple():
    def smoothed(xp, x):
        for _ in range(25):
            x = (x[1:] + x[:-1]) * 0.5
        return [x]

    for length in (40, 7):
        check(smoothed, values((length,)), symbolic={"tensors": {0: "n"}})


def test_constant_extents_and_pythons_types_mean_what_they_do_in_numpy():
    def formula(xp, x):
        return [x.astype(float) * (1 / x.shape[1]) ** 0.5, x.astype(int), xp.all(x > 0), xp.any(x > 9, axis=0)]

    check(formula, values((3, 7)))


def test_arrays_and_formulas_mix_without_jit(run, target):
    n = te.var("n")
    X = te.placeholder((n, 6), name="X")
    steps = X[1:] - X[:-1]
    Y = te.compute(steps.shape, lambda i, j: steps.T[j, i] * j) / X.max() + X[0] * (X[1:] == X[:-1])
    x, y = values((5, 6)), np.empty((4, 6), "float32")
    x[2, 3] = x[1, 3]
    run(te.create_prim_func([X, Y]), target, x, y)
    assert_like(y, np.diff(x, axis=0) * np.arange(6, dtype="float32") / x.max() + x[0] * (x[1:] == x[:-1]))


def test_tensors_are_still_keys_and_list_members():
    A, B, C = te.placeholder((4,)), te.placeholder((4,)), te.placeholder((5,))
    D = A * 2
    assert [C, B, D, A].index(A) == 3 and A not in [B, C, D, 0, None, "A"] and {A: 1, D: 2}[D.op.output(0)] == 2
    assert A.op.output(0) == A and A != B and A != C and A and not A != A  # noqa: SIM202


def test_a_shared_expression_does_not_grow_with_each_use():
    def formula(xp, a, b):
        for _ in range(60):
            a, b = (a + b) * 0.75, (b - a) * 0.625
        return [a + b]

    function = check(formula, values((9,), "float64"), values((9,), "float64", 1), tolerance=1e-12)
    assert len(function.explain(values((9,), "float64"), values((9,), "float64")).groups) == 1


A, N = te.placeholder((4, 6), name="A"), te.placeholder((te.var("n"),), "int8", "N")


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        (lambda: A + A.T, r"shapes \(4, 6\) and \(6, 4\) do not broadcast"),
        (lambda: A + N, "do not broadcast, unless"),
        (lambda: A @ A, "cannot be multiplied"),
        (lambda: A[:, 6], "index 6 is outside an axis of 6"),
        (lambda: A[-5], "outside"),
        (lambda: A[:, :, :], "has 2 axes, but is given 3"),
        (lambda: A[..., ...], "only one"),
        (lambda: A[::0], "other than 0"),
        (lambda: A[:1.5], "must be an integer"),
        (lambda: A[N], "to gather"),
        (lambda: A.reshape(5, -1), "cannot be reshaped"),
        (lambda: A.reshape(-1, -1), "cannot be reshaped"),
        (lambda: A.reshape(0, -1), "cannot be reshaped"),
        (lambda: A.transpose(0), "each of the 2 axes"),
        (lambda: A.sum(2), "no axis 2"),
        (lambda: A.sum((1, -1)), "twice"),
        (lambda: A[:0].max(0), "at least one element"),
        (lambda: te.max(A, 0), "te.maximum"),
        (lambda: te.concatenate([A, A.T]), "cannot be joined"),
        (lambda: N + 300, "300 does not fit in int8"),
        (lambda: N**-1, "constant exponent"),
        (lambda: A & 1, "does not take"),
        (lambda: A * np.ones(6), "pass data as an argument"),
        (lambda: bool(A.sum() > 0), "cannot branch"),
        (lambda: te.compute((4,), lambda i: A[i, :].sum()), "slice that varies"),
    ],
)
def test_a_mistake_is_refused_at_the_users_line(mistake, reason):
    with pytest.raises(td.ProgramError, match=reason) as refusal:
        mistake()
    assert "test_arrays.py:" in str(refusal.value)


def wide(x):
    return x.astype("float32")


def layer_norm(x, gain, bias):
    centred = wide(x) - wide(x).mean(-1, keepdims=True)
    return (centred * te.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * gain + bias).astype(x.dtype)


def add_and_rms_norm(x, residual, gain):
    return rms_norm(te, wide(x + residual), gain)[0].astype(x.dtype)


def int4_matmul(x, words, scales):
    stored = words[..., None] >> te.arange(0, 32, 4, dtype="uint32") & 15
    weights = (stored.astype(x.dtype) - 8).reshape(*scales.shape, -1) * scales[..., None]
    return x @ weights.reshape(words.shape[0], -1).T


def matmul_bias_gelu(x, w, bias):
    y = wide(x) @ wide(w).T + bias
    return (0.5 * y * (1 + te.tanh(0.7978845608028654 * (y + 0.044715 * y * y * y)))).astype(x.dtype)


@pytest.mark.parametrize("target", ["llvm", "cuda -arch=sm_90a"])
@pytest.mark.parametrize(
    ("name", "formula", "sizes"),
    [
        ("softmax", lambda x: softmax(te, wide(x))[0].astype(x.dtype), (512, 1024)),
        ("layer_norm", layer_norm, (512, 1000)),
        ("add_and_rms_norm", add_and_rms_norm, (512, 1024)),
        ("int4_matmul", int4_matmul, (16, 4096, 1024)),
        ("matmul_bias_gelu", matmul_bias_gelu, (1024, 2048, 256)),
    ],
)
def test_array_code_gets_the_kernel_that_formulas_get(name, formula, sizes, target):
    *inputs, out = getattr(programs, name)(te, "float32" if target == "llvm" else "bfloat16", *sizes)
    [ours], [theirs] = (
        td.compile(te.create_prim_func([*inputs, each]), target).explain().groups for each in (formula(*inputs), out)
    )
    assert (ours.rule, ours.facts, len(ours.kernels)) == (theirs.rule, theirs.facts, len(theirs.kernels))
    assert (ours.bytes_read, ours.bytes_written) == (theirs.bytes_read, theirs.bytes_written)
