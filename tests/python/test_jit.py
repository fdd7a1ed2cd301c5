"""`treadle.jit`: what it compiles, when it compiles again, and what it returns."""

import copy
import functools
import gc
import pickle
import sys
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import treadle as td
from treadle import te
from treadle._jit import function as jit_module
from treadle.script import tirx as T


def values(*shape, dtype="float32", seed=0):
    return (np.random.default_rng(seed).standard_normal(shape) * 9).astype(dtype)


@pytest.fixture
def compiles(monkeypatch):
    """The target of each compile."""
    targets, compile_program = [], jit_module.compile

    def record(program, target):
        targets.append(target)
        return compile_program(program, target)

    monkeypatch.setattr(jit_module, "compile", record)
    return targets


@td.jit
def axpy(a, x, y):
    """A multiple of one, plus the other."""
    return a * x + y


def test_it_compiles_once_for_each_signature(compiles):
    function = td.jit(axpy.__wrapped__)
    for a, shape, dtype in 2 * [
        (2.5, (7,), "float32"),
        (-0.5, (7,), "float32"),
        (3.0, (7, 1), "float32"),
        (0.1, (7,), "float64"),
    ]:
        x, y = values(*shape, dtype=dtype), values(*shape, dtype=dtype, seed=1)
        for result in (function(a, x, y), function(y=y, x=x, a=a), function(np.float64(a), x, y=y)):
            assert type(result) is np.ndarray and result.dtype == dtype
            np.testing.assert_allclose(result, a * x + y, rtol=8 * np.finfo(dtype).eps)
    assert compiles == 3 * ["llvm"]


def test_a_repeated_call_runs_no_python_and_gives_a_new_array():
    x, frames = values(5), []
    first = axpy(2, x, y=x)
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code.co_name))
    try:
        second = axpy(3, x, y=x)
    finally:
        sys.setprofile(None)
    assert frames == []
    np.testing.assert_allclose([first, second], [3 * x, 4 * x], rtol=1e-6)


def test_a_repeated_call_is_still_checked_and_may_start_anywhere():
    function, base = td.jit(lambda x, a, n: x * a + n), values(70)
    for start, a, n in [(0, 2.0, 1), (1, -np.inf, 2), (3, 0.5, -(2**40)), (4, 3.0, 7)]:
        x = base[start : start + 64]
        for scalars in [(a, n), (np.float32(a), np.int64(n))]:
            np.testing.assert_allclose(function(x, *scalars), x * a + n, rtol=1e-6, atol=1e-5)
    askew = base.view("uint8")[1:257].view("float32")
    for arguments, reason in [
        ((askew, 2.0, 1), "aligned"),
        ((x, 1e39, 1), "`a`.*range"),
        ((x, 2.0, 2**63), "`n`.*range"),
    ]:
        with pytest.raises(td.ArgumentError, match=reason):
            function(*arguments)


def test_a_registered_function_may_keep_a_result_or_write_an_input():
    kept = []

    def calling(pick):
        return td.jit(lambda x: te.extern((4,), [x], lambda *buffers: T.call_packed("tests.keep", buffers[pick][0])))

    td.register_func("tests.keep", lambda tensor: kept.append(tensor.copyfrom(np.arange(4) + len(kept))), override=True)
    fills, overwrites, x = calling(1), calling(0), values(4)
    for _ in range(3):
        fills(x)
    np.testing.assert_array_equal([each.numpy() for each in kept], np.arange(4) + np.arange(3)[:, None])
    overwrites(x)
    x.flags.writeable = False
    with pytest.raises(td.ArgumentError, match="read-only"):
        overwrites(x)


def test_the_device_picks_the_target(target, compiles):
    function, x = td.jit(lambda x: x[::-1] * 2), values(33)
    np.testing.assert_array_equal(function(x), x[::-1] * 2)
    for _ in range(2):
        result = function(td.tensor(x, td.device(target)))
        assert type(result) is td.Tensor and result.device == td.device(target)
        np.testing.assert_array_equal(result.numpy(), x[::-1] * 2)
    assert compiles == list(dict.fromkeys(["llvm", target]))


def test_symbolic_axes_take_any_extent(target, compiles):
    function = td.jit(lambda x, y: ((x * y).sum(1), x[1:]), symbolic={"x": {0: "rows"}, "y": {-2: "rows"}})
    for rows in (3, 1, 0, 70, 3):
        x, y = values(rows, 5), values(rows, 1, seed=1)
        total, rest = function(*(td.tensor(each, td.device(target)) for each in (x, y)))
        np.testing.assert_allclose(total.numpy(), (x * y).sum(1), atol=1e-3)
        np.testing.assert_array_equal(rest.numpy(), x[1:], strict=True)
    assert len(compiles) == 1
    with pytest.raises(td.ArgumentError, match=r"`y` .* rows = 3 \(from `x`\)"):
        function(values(3, 5), values(4, 1))


@pytest.mark.parametrize("symbolic", [{}, {"x": {0: "n", 1: "m"}}])
def test_strided_views_are_read_in_place(symbolic):
    function, base = td.jit(lambda x: (x * 2, x.sum(1), x @ x.T), symbolic=symbolic), values(12, 12)
    views = [base[:6, :6], base[::2, ::2], base[:6, :6].T, base[:5:-1, 7:1:-1], np.broadcast_to(base[0, 1:7], (6, 6))]
    for x in 2 * [*views, base[:6, 3:4], base[:6, :6].copy()]:
        for result, expected in zip(function(x), (x * 2, x.sum(1), x @ x.T), strict=True):
            np.testing.assert_allclose(result, expected, atol=1e-3)


def test_scalars_are_weak_and_keep_their_digits():
    function = td.jit(lambda x, a: x * a)
    for dtype, a in [("float16", 0.1), (ml_dtypes.bfloat16, 3), ("int8", -3), ("int32", 0.1), ("int64", 2**40 + 1)]:
        x = values(9, dtype=dtype)
        np.testing.assert_array_equal(function(x, a), x * a, strict=True)


def test_a_float_keeps_its_digits_where_only_a_middle_value_is_float64():
    x = np.array([10, -100_000_000, 2**24 + 1], "int32")
    for function, a in [(lambda x, a: (x * a).astype("int32"), 0.7), (lambda x, a: x > a, 2.0**24 + 1)]:
        np.testing.assert_array_equal(td.jit(function)(x, a), function(x, a), strict=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: x[:, :k],
        lambda x, k: x[::-1, :k:3] * 2,
        lambda x, k: x[:, k:].T,
        lambda x, k: x[:, k::-2].sum(0),
        lambda x, k: x[:k, None, k:] - x[0, k:],
    ],
)
def test_the_end_of_a_slice_may_be_negative_on_any_axis(function, target):
    jitted, x = td.jit(function), values(5, 7, dtype="int32")
    for k in (2, -1, -5, 0, -9, 9):
        result = jitted(td.tensor(x, td.device(target)), k)
        np.testing.assert_array_equal(result.numpy(), function(x, k), strict=True)


def test_a_power_of_one_half_is_a_square_root():
    x = np.array([-np.inf, -0.0, 6.25], "float32")
    assert str(td.jit(lambda x: x**0.5)(x).tolist()) == "[nan, -0.0, 2.5]"


def test_a_type_equals_numpys_spellings_of_it():
    def answers(x):
        spellings = (np.float32, np.dtype("float32"), "float32", np.float64, float, np.complex64, "int8")
        return [(x.dtype == each, x.dtype != each) for each in spellings]

    found, x = [], values(3)
    td.jit(lambda x: found.extend(answers(x)) or x)(x)
    assert found == answers(x)


def test_only_so_many_signatures_are_kept(monkeypatch, compiles):
    monkeypatch.setattr(jit_module, "_MOST_TRACES", 2)
    function = td.jit(lambda x: -x)
    for size, count in [(1, 1), (2, 2), (1, 2), (3, 3), (1, 3), (2, 4)]:
        function.compile(values(size))
        assert len(compiles) == count


def test_a_method_is_refused():
    with pytest.raises((td.ArgumentError, RuntimeError)) as caught:  # Python 3.11 wraps it
        type("Layer", (), {"forward": td.jit(lambda self, x: x)})
    assert "`Layer.forward` is a method" in str(caught.value.__cause__ or caught.value)


@pytest.mark.parametrize("mistake", [lambda x: x.float(), lambda x: x.sum(dim=0), np.exp, lambda x: x / len(x)])
def test_another_librarys_spelling_gets_help(mistake):
    with pytest.raises((TypeError, AttributeError), match="tensors are those of `te`"):
        td.jit(lambda x: mistake(x))(values(3))


def test_an_integer_may_index_and_shape_the_result(compiles):
    function, x = td.jit(lambda x, row, stop: x[row, :stop]), values(4, 9)
    for row, stop in 2 * [(0, 3), (-1, 3), (2, 99), (3, -2), (1, 0)]:
        np.testing.assert_array_equal(function(x, row, stop), x[row, :stop], strict=True)
    assert len(compiles) == 1
    for row in (4, -5):
        with pytest.raises(td.Error, match="index row is outside an axis of 4"):
            function(x, row, 3)


def test_constants_are_compiled_in(compiles):
    @td.jit(static=["axis", "divisor"])
    def function(x, axis=0, bias=None, how="sum", negated=False, divisor=1, then=lambda x: x):
        total = then(getattr(x if bias is None else x + bias, how)(axis)) / divisor
        return -total if negated else total

    x = values(3, 3)
    cases = [{}, {"axis": 1}, {"axis": (0, 1)}, {"bias": x[0]}, {"bias": None}, {"how": "max"}, {"how": "min"}]
    cases += [{"negated": True}, {"negated": False}, {"divisor": 0.0}, {"divisor": -0.0}, {"then": abs}]
    for options in 2 * cases:
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(function(x, **options), function.__wrapped__(x, **options), rtol=1e-5)
    assert len(compiles) == len(cases)


SCALE = 2.0
SETTINGS = types.SimpleNamespace(shift=1.0)


def shifted(x):
    return x + SETTINGS.shift


def test_a_changed_global_closure_variable_or_attribute_is_noticed(monkeypatch, compiles):
    power = 1
    function, x = td.jit(lambda x: shifted(x**power * SCALE)), values(5)

    def check(count):
        for _ in range(2):
            np.testing.assert_allclose(function(x), x**power * SCALE + SETTINGS.shift, rtol=1e-6)
        assert len(compiles) == count

    check(1)
    monkeypatch.setitem(globals(), "SCALE", -3.0)
    check(2)
    power = 2
    check(3)
    monkeypatch.setattr(SETTINGS, "shift", 7.0)
    check(4)
    monkeypatch.setitem(globals(), "SCALE", float("-3"))
    check(4)


def test_a_global_is_noticed_through_whatever_holds_the_function(monkeypatch):
    def scaled(x, unused=None):
        return x * SCALE

    x, listed = values(5), (scaled,)
    method = types.MethodType(lambda self, x: x * SCALE, object())
    holders = [functools.partial(scaled, unused=0), method, lambda x: listed[0](x), lambda x, then=scaled: then(x)]
    functions = [td.jit(each) for each in holders]
    for scale in (2.0, -3.0):
        monkeypatch.setitem(globals(), "SCALE", scale)
        for function in functions:
            np.testing.assert_array_equal(function(x), x * scale)


def test_results_may_be_inputs_repeats_scalars_and_formulas():
    @td.jit
    def function(x, point, n):
        state = te.placeholder(x.shape)
        first, later = te.compute((1,), lambda _: x[0]), te.compute(x.shape, lambda t: state[t - 1] + x[t])
        twice = x * 2
        return x, twice, twice, point * 0.5, n + 1, te.scan(first, later, state), axpy(n, x, twice)

    x, point = values(6), np.array(3, "float16")
    results = function(x, point, 4)
    for result, expected in zip(results, (x, x * 2, x * 2, point * 0.5, 5, x.cumsum(), 6 * x), strict=True):
        np.testing.assert_allclose(result, np.asarray(expected), rtol=1e-6, strict=True)
    assert not np.shares_memory(results[0], x) and not np.shares_memory(results[1], results[2])


def test_another_librarys_tensor_gives_a_treadle_tensor():
    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    for x in (values(4), values(9), values(8)[::2]):
        np.testing.assert_allclose(axpy(2, Foreign(x), x).numpy(), 3 * x, rtol=1e-6)


def test_threads_share_one_compile(compiles):
    function, start = td.jit(lambda x, a: (x * a).sum(1), symbolic={"x": {0: "n"}}), threading.Barrier(6)

    def work(seed):
        start.wait()
        for rows in range(1, 60):
            x = values(rows, 40, dtype="int32", seed=seed)
            np.testing.assert_array_equal(function(x, seed), (x * seed).sum(1))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))
    assert len(compiles) == 1


def test_it_can_be_traced_compiled_and_explained():
    function = td.jit(lambda x, *, gain: x.sum(1) * gain, symbolic={"x": {0: "n"}})
    x, out = values(3, 8), np.empty(3, "float32")
    assert function.explain(x, gain=2.0).groups[0].bytes_read == x.nbytes
    for executable in (function.compile(x, gain=1.0), td.compile(function.trace(te.placeholder((9, 8)), gain=1.0))):
        out[:] = 0
        executable(x, -2.0, out)
        np.testing.assert_allclose(out, x.sum(1) * -2, rtol=1e-5)


def test_it_looks_like_its_function_and_is_collected():
    assert (axpy.__name__, axpy.__doc__) == ("axpy", "A multiple of one, plus the other.")
    assert pickle.loads(pickle.dumps(axpy)) is axpy and copy.deepcopy(axpy) is axpy
    namespace = {"td": td, "GAIN": 2}
    exec("function = td.jit(lambda x: x * GAIN)", namespace)
    namespace["function"](values(3))
    gone = weakref.ref(namespace["function"])
    del namespace
    gc.collect()
    assert gone() is None


X = values(4)


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        (lambda: axpy(1, X), "missing a required argument: 'y'"),
        (lambda: axpy(1, X, [1, 2]), "argument `y` of `axpy`: a list is not a tensor"),
        (lambda: axpy(1, X, (X, X)), "a tuple is not a tensor"),
        (lambda: axpy(1, X, X.astype("complex64")), "argument `y` of `axpy`: .*complex64"),
        (lambda: axpy(1, X, np.ma.array(X, mask=X > 0)), "argument `y` of `axpy`: the mask"),
        (lambda: td.jit(lambda x: np.dot(x, x))(X), "NumPy's `dot` cannot take a `te` tensor"),
        (lambda: axpy(2**70, X, X), "argument `a` of `axpy`.*out of range"),
        (lambda: axpy(1, X, td.tensor(X, td.cuda())), "`y` of `axpy` is on cuda:0, but `x` is on cpu"),
        (lambda: axpy(1, X, X[:3]), "do not broadcast"),
        (lambda: td.jit(lambda x: None)(X), "must return a `te` tensor"),
        (lambda: td.jit(lambda x: x if x[0] == 0 else -x)(X), "cannot branch"),
        (lambda: td.jit(lambda x, n: x if n == 0 else -x)(X, 0), r'(?s)cannot branch on `n == 0`.*static=\["n"\]'),
        (lambda: td.jit(lambda x: x if x.shape == (4,) else -x, symbolic={"x": {0: "n"}})(X), "cannot branch"),
        (lambda: td.jit(lambda x: x * X)(X), "pass data as an argument"),
        (lambda: td.jit(lambda x, axis: x.sum(axis))(X, 0), r'static=\["axis"\]'),
        (lambda: td.jit(lambda x: x, static=["x"])(X), "a tensor cannot be static"),
        (lambda: td.jit(lambda x: x, static=["y"]), "no parameter `y`"),
        (lambda: td.jit(lambda x: x, symbolic={"x": 0}), "write it like"),
        (lambda: td.jit(lambda x: x, symbolic={"x": {1: "n"}})(X), r"axis 1 is declared symbolic.*\(4,\)"),
        (lambda: td.jit("cuda"), "takes a function"),
    ],
)
def test_a_mistake_is_refused_in_the_users_terms(mistake, reason):
    with pytest.raises(td.Error, match=reason):
        mistake()
