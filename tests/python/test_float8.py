"""float8 as a storage type, against ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest
from lanewise import assert_same, evaluate
from targets import TARGET_CASES, types_on

import treadle as td
from treadle import te
from treadle.script import tirx as T

FLOAT8 = ["float8_e4m3fn", "float8_e5m2"]

pytestmark = [pytest.mark.parametrize("dtype", FLOAT8), pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def all_values(dtype):
    return np.arange(256, dtype="uint8").view(dtype)


def boundaries(dtype, source):
    """Every value, every tie (that with the first value too large among them), and their neighbours in `source`."""
    values = np.unique(np.abs(all_values(dtype).astype("float64")))
    values = values[np.isfinite(values)]
    values = np.append(values, 2 * values[-1] - values[-2])
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2, [1e-30, 1e30, np.inf, np.nan]]).astype(source)
    near = [np.nextafter(points, np.array(toward, source)) for toward in (0, np.inf)]
    return np.concatenate([points, *near, -points, *(-each for each in near)])


def rounded(x, dtype):
    """Some versions of ml_dtypes round a float64 twice. So what is just off a tie is first moved a float32 off it."""
    single = x.astype("float32")
    toward = np.where(x > single, np.inf, -np.inf).astype("float32")
    return np.where(single == x, single, np.nextafter(single, toward)).astype(dtype)


# A GPU has an instruction for this from sm_89 on.
@pytest.mark.parametrize("target", [*TARGET_CASES, "llvm -mcpu=x86-64", "cuda -arch=sm_80"])
def test_every_value_widens_exactly(run, target, dtype):
    if "sm_80" in target and not td.cuda().is_simulated:
        pytest.skip("the GPU may not run another architecture's code")
    x = all_values(dtype)
    types = types_on(target, ["float16", "bfloat16", "float32", "float64", "bool", *FLOAT8])
    actual = evaluate(run, target, lambda a: {name: a.astype(name) for name in types}, x)
    assert_same(actual, {name: x.astype("float64").astype(name) for name in types})


@pytest.mark.parametrize("source", ["float16", "bfloat16", "float32", "float64"])
def test_a_cast_rounds_once_and_does_not_saturate(run, target, dtype, source):
    x = boundaries(dtype, source)
    assert_same(evaluate(run, target, lambda a: {"cast": a.astype(dtype)}, x), {"cast": rounded(x, dtype)})


def test_integers_convert_both_ways(run, target, dtype):
    x = np.concatenate([np.arange(-500, 501), [57344, 61439, 61440, 2**31 - 1, -(2**31)]]).astype("int32")
    actual = evaluate(
        run, target, lambda a: {"to": a.astype(dtype), "back": (a % 400).astype(dtype).astype("int32")}, x
    )
    assert_same(actual, {"to": x.astype("float64").astype(dtype), "back": (x % 400).astype(dtype).astype("int32")})


def test_folding_gives_what_the_run_would(dtype):
    x = boundaries(dtype, "float64")
    folded = np.array([T.cast(T.float64(float(value)), dtype).value for value in x])
    assert_same({"cast": folded}, {"cast": rounded(x, dtype).astype("float64")})
    for bits, value in enumerate(all_values(dtype).astype("float64")):
        if not np.isnan(value):
            assert T.reinterpret(dtype, T.uint8(bits)).value == value
            assert T.reinterpret("uint8", T.cast(T.float64(value), dtype)).value == bits
    assert T.max_value(dtype).value == float(ml_dtypes.finfo(dtype).max)


def test_arithmetic_rounds_after_each_operation(run, target, dtype):
    x, y = (each.ravel()[::7].copy() for each in np.meshgrid(all_values(dtype), all_values(dtype)))

    def operations(a, b, library, where):
        results = {"sum": a * b + a, "quotient": a / b, "less": a < b, "choice": where(a == b, a, -b)}
        return results | {"root": library.sqrt(a), "nan": library.isnan(a), "mixed": a * b.astype("float32")}

    actual = evaluate(run, target, lambda a, b: operations(a, b, T, T.Select), x, y)
    assert_same(actual, operations(x, y, np, np.where))


def test_a_float8_meets_another_float_in_the_wider_type(dtype):
    x = td.ir.Var("x", dtype)
    for other in ["float16", "bfloat16", "float32"]:
        assert (x + td.ir.Var("y", other)).dtype == (td.ir.Var("y", other) + x).dtype == other
    assert (x + td.ir.Var("y", next(name for name in FLOAT8 if name != dtype))).dtype == "float32"


def test_vectors_constants_and_scalar_arguments(run, target, dtype):
    @T.prim_func
    def scale(A: T.Buffer((64,), f"{dtype}x4"), factor: getattr(T, dtype), B: T.Buffer((64,), "float32x4")):
        for i in range(64):
            B[i] = T.cast(T.max(A[i], T.cast(-1.5, dtype)), "float32x4") * T.cast(factor, "float32")

    a, b = all_values(dtype).reshape(64, 4), np.zeros((64, 4), "float32")
    executable = run(scale, target, a, -0.75, b)
    np.testing.assert_array_equal(b, np.maximum(a.astype("float32"), -1.5) * -0.75)
    with pytest.raises(td.ArgumentError, match=f"out of range for {dtype}"):
        executable(td.tensor(a, td.device(target)), 1e6, td.tensor(b, td.device(target)))


def test_a_transpose_decodes_scaled_weights(run, target, dtype):
    W, S = te.placeholder((131, 200), dtype), te.placeholder((131,), "float16")
    out = te.compute((200, 131), lambda j, i: W[i, j].astype("float16") * S[i])
    rng = np.random.default_rng(0)
    w, s = rng.choice(all_values(dtype), (131, 200)), rng.standard_normal(131).astype("float16")
    result = np.zeros((200, 131), "float16")
    run(te.create_prim_func([W, S, out]), target, w, s, result)
    np.testing.assert_array_equal(result, w.T.astype("float16") * s)


@pytest.mark.parametrize("name", ["min", "max"])
def test_an_extreme_starts_from_a_number(run, target, dtype, name):
    A, k = te.placeholder((37, 50), dtype), te.reduce_axis((0, 50))
    sch = td.Schedule(te.create_prim_func([A, te.compute((37,), lambda i: getattr(te, name)(A[i, k], k), "B")]))
    if target != "llvm":
        for loop, axis in zip(sch.get_loops("B"), ["blockIdx.x", "threadIdx.x"], strict=True):
            sch.bind(loop, axis)
    a, b = np.random.default_rng(0).normal(np.arange(-18, 19)[:, None], 1, (37, 50)).astype(dtype), np.zeros(37, dtype)
    run(sch, target, a, b)
    np.testing.assert_array_equal(b.astype("float32"), getattr(np, name)(a.astype("float32"), 1))


def test_tensors_pass_to_and_from_pytorch(torch, dtype):
    theirs = torch.arange(256, dtype=torch.uint8).view(getattr(torch, dtype))
    ours = td.from_dlpack(theirs)
    assert ours.dtype == ours.numpy().dtype.name == td.empty(1, theirs.dtype).dtype == dtype
    np.testing.assert_array_equal(ours.numpy().view("uint8"), np.arange(256))
    assert torch.from_dlpack(ours).dtype == theirs.dtype

    A = te.placeholder((256,), dtype)
    wide = torch.zeros(256)
    td.compile(te.create_prim_func([A, te.compute((256,), lambda i: A[i].astype("float32"))]), "llvm")(theirs, wide)
    np.testing.assert_array_equal(wide, theirs.float())


def test_older_spellings_name_the_same_types(dtype):
    for name in ["e4m3_float8", "float8_e4m3"] if "e4m3" in dtype else ["e5m2_float8"]:
        assert getattr(T, name)(1.5).dtype == dtype
        assert td.ir.Var("x", f"{name}x4").dtype == f"{dtype}x4"


def test_an_atomic_refuses_float8(dtype):
    with pytest.raises(td.Error, match="floats of 16 or more"):

        @T.prim_func
        def count(A: T.Buffer((1,), dtype)):
            for _ in T.thread_binding(32, thread="threadIdx.x"):
                T.cuda.atomic_add(A.ptr_to([0]), T.cast(1, dtype))
