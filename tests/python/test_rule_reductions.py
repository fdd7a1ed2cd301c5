"""The automatic schedule of reductions, alone and in chains."""

import ml_dtypes
import numpy as np
import pytest

import treadle as td
from treadle import _core, te
from treadle._bench import programs, references
from treadle.script import tirx as T

rng = np.random.default_rng(0)

HOPPER = "cuda -arch=sm_90a"


def normal(shape, dtype="float32"):
    return rng.standard_normal(shape).astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


def whole(shape, dtype="int32"):
    return rng.integers(-99, 100, shape).astype(dtype)


def compiled(program, target, **choices):
    function = program if isinstance(program, td.PrimFunc) else te.create_prim_func(program)
    return _core.compile(td.IRModule.from_expr(function), target, verify=True, choices=choices)


def kernels(executable):
    return executable.source.count("__global__")


@pytest.fixture
def check(call):
    def check(executable, target, inputs, *expected, tolerance=0):
        outputs = [np.full_like(each, 77, order="C") for each in expected]
        call(executable, target, *inputs, *outputs)
        for out, right in zip(outputs, expected, strict=True):
            np.testing.assert_allclose(out.astype("float64"), right.astype("float64"), tolerance, tolerance / 100)

    return check


def reduced(X, axes, reducer=te.sum, term=lambda x: x):
    steps = {axis: te.reduce_axis((0, X.shape[axis]), f"k{axis}") for axis in axes}
    kept = [axis for axis in range(len(X.shape)) if axis not in axes]

    def element(*index):
        point = dict(zip(kept, index, strict=True)) | steps
        return reducer(term(X[tuple(point[axis] for axis in sorted(point))]), axis=list(steps.values()))

    return te.compute([X.shape[axis] for axis in kept], element, "total")


def softmax(x, axis=1):
    powers = np.exp(x.astype("float64") - x.astype("float64").max(axis, keepdims=True))
    return (powers / powers.sum(axis, keepdims=True)).astype(x.dtype)


@pytest.mark.parametrize(
    ("shape", "axes", "dtype", "choices"),
    [
        ((37, 3), (1,), "int32", {}),
        ((37, 49), (1,), "int16", {}),
        ((3, 1531), (1,), "int8", {}),
        ((2, 2100), (1,), "int64", {"threads": 64, "parts": 4}),
        ((5003,), (0,), "int32", {"threads": 32, "parts": 3, "kernels": 2}),
        ((301, 44), (0,), "int32", {}),
        ((700, 15), (0,), "int16", {"parts": 5, "kernels": 2}),
        ((5, 3, 72), (0, 2), "int32", {}),
        ((3, 6, 40), (1,), "int8", {}),
        ((4, 1), (1,), "int32", {}),
        ((4, 0), (1,), "int32", {}),
    ],
)
def test_sums_over_any_axes(check, target, shape, axes, dtype, choices):
    X, x = te.placeholder(shape, dtype, "X"), whole(shape, dtype)
    check(compiled([X, reduced(X, axes)], target, **choices), target, [x], np.asarray(x.sum(axes, dtype)))


@pytest.mark.parametrize("axis", [0, 1])
def test_one_compile_serves_every_size(check, target, axis):
    X = te.placeholder((te.var("m"), te.var("n")), "int32", "X")
    executable = compiled([X, reduced(X, (axis,))], target, threads=64, steps=2)
    for shape in [(5, 12), (0, 8), (8, 0), (3, 600), (600, 4), (2, 1), (7, 131), (1, 9001)]:
        x = whole(shape)
        check(executable, target, [x], x.sum(axis, "int32"))


@pytest.mark.parametrize(
    ("shape", "dtype", "choices"),
    [
        ((21, 7), "float32", {}),
        ((3, 1000), "bfloat16", {}),
        ((3, 333), "float16", {}),
        ((2, 1100), "float32", {"threads": 32, "held_words": 8}),
        ((2, 1100), "float32", {"threads": 32, "held_words": 1, "parts": 1, "steps": 2}),
    ],
)
def test_softmax_in_registers_or_from_memory(check, target, shape, dtype, choices):
    x = normal(shape, dtype)
    executable = compiled(programs.softmax(te, dtype, *shape), target, **choices)
    check(executable, target, [x], softmax(x), tolerance=1e-5 if dtype == "float32" else 1e-2)


def test_softmax_of_any_length(check, target):
    executable = compiled(programs.softmax(te, "float32", te.var("m"), te.var("n")), target, steps=1)
    for shape in [(19, 8), (3, 100), (2, 700), (1, 4100)]:
        x = normal(shape)
        check(executable, target, [x], softmax(x), tolerance=1e-5)


def test_a_long_row_stays_in_a_cluster_and_is_read_once():
    source = compiled(programs.softmax(te, "bfloat16", 999, 65536), HOPPER).source
    assert source.count("__global__") == 1
    assert "__launch_bounds__(128, 6) __cluster_dims__(1, 8, 1)" in source
    assert source.count("&X[") * 8 == source.count("expf(")
    assert "barrier.cluster.arrive;" not in source  # which is a fence too


@pytest.mark.parametrize(
    ("shape", "dtype", "choices"),
    [((2, 17001), "float16", {}), ((2, 2100), "float32", {"threads": 32, "held_words": 12})],
)
def test_a_cluster_passes_on_its_totals(check, shape, dtype, choices):
    x = normal(shape, dtype)
    executable = compiled(programs.softmax(te, dtype, *shape), HOPPER, **choices)
    check(executable, "cuda", [x], softmax(x), tolerance=1e-5 if dtype == "float32" else 1e-2)
    assert "__cluster_dims__" in executable.source


def test_long_rows_that_fit_in_the_cache_need_no_cluster():
    source = compiled(programs.softmax(te, "bfloat16", 130, 50000), HOPPER).source
    assert source.count("__global__") == 1
    assert "__cluster_dims__" not in source


def test_rows_that_overflow_the_cache_are_held_by_smaller_blocks():
    few, many = (compiled(programs.softmax(te, "bfloat16", rows, 12000), HOPPER) for rows in (600, 6000))
    kernels = [each.explain().groups[0].kernels for each in (few, many)]
    assert [(kernel.block[0], kernel.grid) for [kernel] in kernels] == [(384, [600, 1, 1]), (256, [6000, 1, 1])]


def test_a_norm_that_fits_in_a_block_has_the_registers_for_its_other_inputs():
    [kernel] = compiled(programs.add_and_rms_norm(te, "bfloat16", 6000, 12288), HOPPER).explain().groups[0].kernels
    assert not kernel.local_bytes


def test_an_idle_thread_divides_by_nothing(check, target):
    X, k = te.placeholder((3, 200), "int32", "X"), te.reduce_axis((0, 200), "k")
    least = te.comm_reducer(lambda a, b: te.if_then_else(a < b, a, b), te.max_value)
    out = te.compute((3,), lambda i: least(1000 // X[i, k], axis=k), "out")
    x = np.random.default_rng(0).permutation(np.arange(-599, 600, 2, dtype="int32")).reshape(3, 200)
    check(compiled([X, out], target), target, [x], (1000 // x).min(1))


def test_rows_of_odd_length_are_loaded_in_vectors():
    X = te.placeholder((300, 1001), "float32", "X")
    assert "(const float4*)&X[" in compiled([X, reduced(X, (1,))], HOPPER).source


@pytest.mark.parametrize("choices", [{}, {"threads": 32, "held_words": 1, "parts": 3, "kernels": 2, "steps": 1}])
def test_softmax_keeps_infinities_and_nan_in_their_rows(check, target, choices):
    x = normal((7, 203))
    x[0, 3:150], x[1], x[2, 202], x[3, 0], x[4], x[5] = -np.inf, -np.inf, np.nan, np.inf, x[4] * 40, x[5] - 1000
    with np.errstate(invalid="ignore"):
        expected = softmax(x)
    check(compiled(programs.softmax(te, "float32", 7, 203), target, **choices), target, [x], expected, tolerance=1e-4)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_largest_size_of_narrow_floats(check, target, dtype):
    X, x = te.placeholder((5, 150), dtype, "X"), normal((5, 150), dtype)
    x[1, 77], x[2, 149] = np.nan, -np.inf
    expected = np.abs(x.astype("float32")).max(1).astype(x.dtype)
    check(compiled([X, reduced(X, (1,), te.max, te.abs)], target), target, [x], expected)


def test_softmax_down_columns(check, target):
    X, x = te.placeholder((70, 20), "float32", "X"), normal((70, 20))
    peak = reduced(X, (0,), te.max)
    power = te.compute(X.shape, lambda i, j: te.exp(X[i, j] - peak[j]), "power")
    total = reduced(power, (0,))
    out = te.compute(X.shape, lambda i, j: power[i, j] / total[j], "out")
    check(compiled([X, out], target), target, [x], softmax(x, 0), tolerance=1e-5)


def test_softmax_in_place(call, target):
    x = normal((5, 200))
    expected = softmax(x)
    call(compiled(programs.softmax(te, "float32", 5, 200), target), target, x, x)
    np.testing.assert_allclose(x, expected, 1e-5)


def test_layer_norm(check, target):
    inputs = [normal((9, 250)), normal(250), normal(250)]
    executable = compiled(programs.layer_norm(te, "float32", 9, 250), target)
    check(executable, target, inputs, references.layer_norm(np, *inputs), tolerance=1e-4)


def test_a_norm_with_several_outputs_is_one_kernel(check):
    X, R = (te.placeholder((6, 136), "float32", name) for name in "XR")
    H = te.compute(X.shape, lambda i, j: X[i, j] + R[i, j], "H")
    squares = reduced(H, (1,), term=lambda h: h * h)
    scale = te.compute((6,), lambda i: te.rsqrt(squares[i] / 136), "scale")
    out = te.compute(X.shape, lambda i, j: H[i, j] * scale[i], "out")
    x, r = normal((6, 136)), normal((6, 136))
    expected = ((x + r) ** 2).mean(1) ** -0.5
    executable = compiled([X, R, H, scale, out], "cuda")
    check(executable, "cuda", [x, r], x + r, expected, (x + r) * expected[:, None], tolerance=1e-5)
    assert kernels(executable) == 1


def test_cross_entropy_under_a_causal_mask(check, target):
    X, labels = te.placeholder((40, 40), "float32", "X"), te.placeholder((40,), "int32", "labels")
    scores = te.compute(X.shape, lambda i, j: te.if_then_else(j <= i, X[i, j], -np.inf), "scores")
    peak = reduced(scores, (1,), te.max)
    total = reduced(te.compute(X.shape, lambda i, j: te.exp(scores[i, j] - peak[i]), "power"), (1,))
    loss = te.compute((40,), lambda i: te.log(total[i]) + peak[i] - X[i, labels[i]], "loss")
    x, y = normal((40, 40)), rng.integers(0, np.arange(1, 41), dtype="int32")
    expected = -np.log(softmax(np.where(np.tri(40), x, -np.inf))[np.arange(40), y])
    check(compiled([X, labels, loss], target), target, [x, y], expected, tolerance=1e-4)


@pytest.mark.parametrize("choices", [{}, {"threads": 32, "parts": 3, "kernels": 2}])
def test_a_reducer_of_tuples_needs_no_identity(check, target, choices):
    def first_largest(a, b):
        keeps = te.any(a[1] > b[1], te.all(a[1] == b[1], a[0] < b[0]))
        return te.if_then_else(keeps, a[0], b[0]), te.if_then_else(keeps, a[1], b[1])

    reducer = te.comm_reducer(first_largest, lambda index, value: (te.const(-1, index), te.const(-50, value)))
    X, k = te.placeholder((3, 777), "int32", "X"), te.reduce_axis((0, 777), "k")
    at, most = te.compute((3,), lambda i: reducer((k, X[i, k]), axis=k), "best")
    x = whole((3, 777)) - np.array([[0], [120], [200]], "int32")
    first = np.where(x.max(1) > -50, x.argmax(1), -1).astype("int32")
    check(compiled([X, at, most], target, **choices), target, [x], first, x.max(1, initial=-50))


@pytest.mark.parametrize(
    ("wins", "shape", "axes", "choices"),
    [
        ("first", (3, 777), (1,), {}),
        ("last", (3, 777), (1,), {"threads": 32, "parts": 2}),
        ("first", (300, 6), (0,), {"threads": 32, "parts": 3, "kernels": 2}),
        ("last", (9, 2, 20), (0, 2), {}),
    ],
)
def test_ties_go_as_they_would_in_the_loop(check, target, wins, shape, axes, choices):
    def larger(a, b):
        return te.max(a[0], b[0]), te.if_then_else(a[0] >= b[0] if wins == "first" else a[0] > b[0], a[1], b[1])

    reducer = te.comm_reducer(larger, lambda value, index: (te.min_value(value), te.const(-1, index)))
    X, x = te.placeholder(shape, "int32", "X"), whole(shape) // 20

    def with_place(element):
        indices = [element.indices[axis] for axis in axes]
        return element, indices[0] if len(axes) == 1 else indices[0] * shape[-1] + indices[1]

    rows = np.moveaxis(x, axes, range(-len(axes), 0))
    rows = rows.reshape(len(rows), -1)
    places = rows.argmax(1) if wins == "first" else rows.shape[1] - 1 - rows[:, ::-1].argmax(1)
    executable = compiled([X, *reduced(X, axes, reducer, with_place)], target, **choices)
    check(executable, target, [x], rows.max(1), places.astype("int32"))


@pytest.mark.parametrize("label", ["looked up", "reversed", "scrambled"])
def test_ties_between_labels_go_as_they_would_in_the_loop(check, target, label):
    n = 1499
    X, Labels, k = te.placeholder((n,), "int32", "X"), te.placeholder((n,), "int32", "Labels"), te.reduce_axis((0, n))
    x, labels, place = whole(n) // 20, rng.permutation(n).astype("int32"), np.arange(n, dtype="int32")
    term, values = {
        "looked up": (Labels[k], labels),
        "reversed": (n - k, n - place),
        "scrambled": (k * 37 % 101, place * 37 % 101),
    }[label]
    first_largest = te.comm_reducer(
        lambda a, b: (te.max(a[0], b[0]), te.if_then_else(a[0] >= b[0], a[1], b[1])),
        lambda value, index: (te.min_value(value), te.const(-1, index)),
    )
    outputs = te.compute((), lambda: first_largest((X[k], term), axis=k))
    check(compiled([X, Labels, *outputs], target), target, [x, labels], np.array(x.max()), np.array(values[x.argmax()]))


def test_a_start_counts_once_and_a_condition_drops_terms(call, target):
    @T.prim_func
    def add_rows(X: T.Buffer((5, 300), "int32"), Y: T.Buffer((5,), "int32"), Z: T.Buffer((5, 300), "int32")):
        for i, k in T.grid(5, 300):
            with T.sblock("Y"):
                vi, vk = T.axis.remap("SR", [i, k])
                if vk < 290:
                    Y[vi] = Y[vi] + X[vi, vk + 10]
        for i, j in T.grid(5, 300):
            with T.sblock("Z"):
                vi, vj = T.axis.remap("SS", [i, j])
                Z[vi, vj] = X[vi, vj] - Y[vi]

    x, y, z = whole((5, 300)), whole(5), whole((5, 300))
    expected = y + x[:, 10:].sum(1)
    call(compiled(add_rows, target), target, x, y, z)
    np.testing.assert_array_equal(y, expected)
    np.testing.assert_array_equal(z, x - expected[:, None])


def test_an_empty_loop_after_a_reduction_stores_nothing(call, target):
    @T.prim_func
    def nothing(X: T.Buffer((5, 0), "int32"), Y: T.Buffer((5,), "int32"), Z: T.Buffer((5,), "int32")):
        for i, k in T.grid(5, 0):
            with T.sblock("Y"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    Y[vi] = 3
                Y[vi] = Y[vi] + X[vi, vk]
        for i, _ in T.grid(5, 0):
            Z[i] = Y[i]

    y, z = np.zeros((2, 5), "int32")
    call(compiled(nothing, target), target, whole((5, 0)), y, z)
    assert (y.tolist(), z.tolist()) == ([3] * 5, [0] * 5)


@pytest.mark.parametrize("reads", ["another row", "a transpose", "a broadcast"])
def test_a_consumer_that_does_not_line_up_runs_afterwards(check, target, reads):
    X, x = te.placeholder((33, 33), "int32", "X"), whole((33, 33))
    total, sums = reduced(X, (1,)), x.sum(1, "int32")
    shape, element, expected = {
        "another row": ((33,), lambda i: total[i] - total[32 - i], sums - sums[::-1]),
        "a transpose": ((33, 33), lambda i, j: total[i] * total[j] + X[i, j], np.outer(sums, sums) + x),
        "a broadcast": ((33, 4), lambda i, j: total[i] + j, sums[:, None] + np.arange(4, dtype="int32")),
    }[reads]
    check(compiled([X, te.compute(shape, element, "out")], target), target, [x], expected)


@pytest.mark.parametrize(("rows", "bits", "along"), [(1, 32, "k"), (3, 32, "n"), (3, 4, "k"), (2, 3, "k"), (1, 4, "n")])
def test_few_rows_times_packed_weights(check, target, rows, bits, along):
    n, k, per_word = 28, 680, 32 // bits
    codes, x, scales = rng.integers(0, 8, (n, k)), whole((rows, k)), whole((n, k // 40))
    words = (codes.reshape(n, -1, per_word) << bits * np.arange(per_word)).sum(2).astype("uint32")
    words = words if along == "k" else words.T.copy()
    X, W, S = (te.placeholder(a.shape, str(a.dtype), name) for a, name in zip((x, words, scales), "XWS", strict=True))
    r = te.reduce_axis((0, k), "r")

    def weight(j):
        word = W[j, r // per_word] if along == "k" else W[r // per_word, j]
        return ((word >> (r % per_word * bits).astype("uint32")) & 7).astype("int32") * S[j, r // 40]

    out = te.compute((rows, n), lambda i, j: te.sum(X[i, r] * weight(j), axis=r), "out")
    expected = (x @ (codes * scales.repeat(40, 1)).T).astype("int32")
    check(compiled([X, W, S, out], target, repeated_rows=3, steps=1), target, [x, words, scales], expected)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_division_by_a_total_is_correctly_rounded(call, axis):
    X, D = (te.placeholder((64, 128) if axis else (128, 64), "float32", name) for name in "XD")
    divisor = reduced(D, (axis,), te.max)
    out = te.compute(X.shape, lambda *i: X[i] / divisor[i[1 - axis]], "out")
    x, d = normal((64, 128)), np.abs(normal((64, 1)))
    x[8:40] = np.ldexp(x[8:40], rng.integers(-150, 125, (32, 32)).repeat(4, 1))
    x[:, 5], x[:, 9], x[::2, 13], x[::2, 17] = 0.0, -0.0, np.inf, np.nan
    d[24:56] = np.ldexp(d[24:56], rng.integers(-45, 45, (32, 1)))
    d[56:, 0] = [0, -3, np.inf, np.nan, 1e-40, 1e38, np.nextafter(np.float32(2), 0), 1]
    x, d = (np.ascontiguousarray(each if axis else each.T) for each in (x, d.repeat(128, 1)))
    result = np.zeros_like(x)
    call(compiled([X, D, out], "cuda"), "cuda", x, d, result)
    with np.errstate(all="ignore"):
        expected = x / d
    np.testing.assert_array_equal(result, expected)
    np.testing.assert_array_equal(np.signbit(result[expected == 0]), np.signbit(expected[expected == 0]))


def test_a_long_combiner_with_guarded_loads_is_not_unrolled_far():
    n, m = te.var("n"), te.var("m")
    X, r = te.placeholder((n, m, 8), "float32", "X"), te.reduce_axis((0, m), "r")

    def larger(a, b):
        is_first = te.any(a[0] > b[0], te.all(a[0] == b[0], a[1] < b[1]))
        return [te.if_then_else(is_first, own, other) for own, other in zip(a, b, strict=True)]

    argmax = te.comm_reducer(larger, lambda value, index: (te.min_value(value), te.max_value(index)))

    def element(i, j, _):
        return argmax((te.if_then_else(te.all(j <= i, i < j + 16), X[j, r, (i - j) // 2], 3.0), r), axis=r)

    outputs = te.compute((m, n, m), element)
    assert len(td.compile(te.create_prim_func([X, *outputs]), "cuda").source) < 200_000
