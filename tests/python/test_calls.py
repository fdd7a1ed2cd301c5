"""What a compiled function takes, and how it refuses the rest."""

import ctypes
import re

import ml_dtypes
import numpy as np
import pytest

import treadle as td
from treadle import te
from treadle.script import ir as I
from treadle.script import tirx as T


def doubling(shape, dtype="float32"):
    A = te.placeholder(shape, dtype, "A")
    return te.create_prim_func([A, te.compute(shape, lambda *i: A[i] + A[i], "B")])


def storing(dtype):
    x = te.var("x", dtype)
    return te.create_prim_func([x, te.compute((1,), lambda i: x, "B")])


def numbers(*shape, dtype="float32"):
    return (np.arange(np.prod(shape, dtype=int)) - 7).reshape(shape).astype(dtype)


def refused(*fragments):
    return pytest.raises(td.ArgumentError, match="(?s)" + ".*".join(map(re.escape, fragments)))


@T.prim_func
def strided_double(a: T.handle, b: T.handle):
    m, n, a0, a1, b0, b1 = T.int32(), T.int32(), T.int32(), T.int32(), T.int32(), T.int32()
    A = T.match_buffer(a, (m, n), "float32", strides=(a0, a1))
    B = T.match_buffer(b, (m, n), "float32", strides=(b0, b1))
    for i, j in T.grid(m, n):
        with T.sblock("B"):
            vi, vj = T.axis.remap("SS", [i, j])
            B[vi, vj] = A[vi, vj] * 2


@pytest.fixture(scope="module")
def double():
    return td.compile(doubling((te.var("n"),)), target="llvm")


@pytest.fixture(scope="module")
def double_views():
    return td.compile(strided_double, target="llvm")


class Foreign:
    """A tensor of a library that has only `__dlpack__`, as it was before DLPack 1.0."""

    def __init__(self, array, skipped_bytes=0, lanes=1):
        self.array, self.skipped_bytes, self.lanes = array, skipped_bytes, lanes

    def __dlpack__(self, stream=None):
        capsule = self.array.__dlpack__()
        get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_uint64.from_address(address).value -= self.skipped_bytes
        ctypes.c_uint64.from_address(address + 40).value += self.skipped_bytes
        if self.lanes > 1:
            ctypes.c_int32.from_address(address + 16).value -= 1
            ctypes.c_uint16.from_address(address + 22).value = self.lanes
            ctypes.c_uint64.from_address(address + 32).value = 0
        return capsule


@pytest.mark.parametrize("wrap", [lambda x: x, td.from_dlpack, Foreign, lambda x: Foreign(x, skipped_bytes=12)])
def test_any_tensor_is_used_in_place(double, wrap):
    a, b = numbers(20), np.full(22, 99, "float32")
    double(wrap(a[1:]), wrap(b[2:-1]))
    np.testing.assert_array_equal(b, [99, 99, *(2 * a[1:]), 99])


@pytest.mark.parametrize("dtype", ["int8", "float32", "bfloat16"])
def test_pytorch_tensors_are_used_in_place(torch, build, target, dtype):
    double = build(doubling((te.var("n"),), dtype), target)
    if target != "llvm" and not (target == "cuda" and torch.cuda.is_available()):
        pytest.skip("needs PyTorch built for this device")
    a = (torch.arange(40, device=str(td.device(target))) - 7).to(getattr(torch, dtype))
    for start in (0, 1):
        b = torch.zeros_like(a)
        double(a[start:], b[start:])
        assert b.tolist() == [0] * start + (2 * a[start:]).tolist()


def test_a_pytorch_tensor_without_plain_data_is_refused(torch, double):
    for tensor in (torch.zeros(4).to_sparse(), torch.zeros(4, device="meta"), torch.zeros(4, dtype=torch.complex64)):
        with refused("argument `A` of `main`"):
            double(tensor, torch.zeros(4))


@pytest.mark.parametrize("shape", [(1, 1), (2, 3)], ids=str)
def test_a_lazily_negated_view_is_refused(torch, double_views, shape):
    z, b = torch.from_numpy(numbers(*shape) * 1j), torch.zeros(shape)
    with refused("`A`", "resolve_neg"):
        double_views(z.conj().imag, b)
    double_views(z.imag, b)
    np.testing.assert_array_equal(b, 2 * numbers(*shape))


def test_bfloat16_arrays_are_taken(run, target):
    a, b = numbers(9, dtype=ml_dtypes.bfloat16), np.zeros(9, ml_dtypes.bfloat16)
    run(doubling((9,), "bfloat16"), target, a, b)
    np.testing.assert_array_equal(b, a + a)


def test_a_tensor_of_vectors_has_its_lanes_as_an_axis_or_in_its_type():
    double = td.compile(doubling((5,), "float32x4"), target="llvm")
    a, b = td.empty(5, "float32x4").copyfrom(numbers(5, 4)), np.zeros((5, 4), "float32")
    for source in (a, np.from_dlpack(a), Foreign(np.from_dlpack(a), lanes=4)):
        b[...] = 0
        double(source, b)
        np.testing.assert_array_equal(b, 2 * numbers(5, 4))
    with refused("`A`", "shape (5, 4), but has shape (5, 2)"):
        double(numbers(5, 2), b)


@pytest.mark.parametrize(
    "dtype, values",
    [
        ("bool", [True, np.False_, 1]),
        ("int8", [-128, np.int64(127), True]),
        ("uint64", [2**64 - 1, np.uint64(2**63)]),
        ("int64", [-(2**63)]),
        ("float16", [-0.1, np.float16(3.5), 7]),
        ("bfloat16", [1.01171875, ml_dtypes.bfloat16(-2.5)]),
        ("float32", [0.1, np.float32(-1e-40), np.float64(2), float("-inf"), 2**63]),
        ("float64", [1 + 2**-40]),
    ],
)
def test_scalars_arrive_exactly(build, call, target, dtype, values):
    store, out = build(storing(dtype), target), np.zeros(1, dtype)
    for value in values:
        call(store, target, value, out)
        assert out.tobytes() == np.array([value]).astype(dtype).tobytes()


@pytest.mark.parametrize(
    "dtype, values, reason",
    [
        ("int8", [128, -129, 2**63, 2**70], "out of range"),
        ("uint64", [-1, 2**64], "out of range"),
        ("bool", [2], "out of range"),
        ("float16", [65520.0], "out of range"),
        ("int32", [1.5, np.float32(1), np.zeros(1, "int32")], "must be a scalar of type int32"),
        ("float32", ["1", None, 1j, np.complex64(1), [1]], "neither a tensor nor a real number"),
    ],
)
def test_a_scalar_that_does_not_fit_is_refused(dtype, values, reason):
    store = td.compile(storing(dtype), target="llvm")
    for value in values:
        with refused("argument `x`", reason):
            store(value, np.zeros(1, dtype))


def test_a_wrong_argument_is_named_before_anything_is_written(build, target):
    double = build(doubling((te.var("n"), 3)), target)
    a, b = (td.tensor(numbers(4, 3), td.device(target)) for _ in range(2))
    cases = [
        ((a,), "takes 2 arguments (A, B), but got 1"),
        ((1.5, b), "argument `A` of `main` must be a float32 tensor of shape (n, 3), but is a scalar"),
        ((td.empty((4, 3), "int32", a.device), b), "`A` of `main` must have type float32, but has type int32"),
        ((td.empty(12, "float32", a.device), b), "`A` of `main` must have shape (n, 3), but has shape (12,)"),
        ((td.empty((5, 3), "float32", a.device), b), "`B` of `main` must have shape (n, 3) where n = 5 (from `A`)"),
    ]
    for arguments, reason in cases:
        with refused(reason, "\nhelp: "):
            double(*arguments)
    with refused("by position"):
        double(a, B=b)
    np.testing.assert_array_equal(b.numpy(), numbers(4, 3))


def test_a_cpu_array_is_refused_by_a_gpu_function():
    with refused("`A` of `main` must be on a cuda device, but is on cpu:0", "help: move it"):
        td.compile(doubling((4,)), target="cuda")(numbers(4), numbers(4))


def test_sizes_are_solved_from_shapes(build, call, target):
    n = te.var("n")
    A = te.placeholder((2 * n + 1,), "float32", "A")
    odd = build(te.create_prim_func([A, te.compute((n,), lambda i: A[2 * i + 1], "B")]), target)
    b = np.zeros(4, "float32")
    call(odd, target, numbers(9), b)
    np.testing.assert_array_equal(b, numbers(9)[1::2])
    with refused("must have shape"):
        call(odd, target, numbers(10), b)


def test_a_size_too_large_for_its_variable_is_refused(double_views):
    with refused("`A`", "makes `m` equal to 2147483648", "declare `m` as int64"):
        double_views(np.broadcast_to(np.float32(1), (2**31, 1)), numbers(1, 1))


def test_an_empty_tensor_is_left_alone(build, call, target):
    double = build(doubling((te.var("m"), te.var("n"))), target)
    call(double, target, numbers(4, 0), numbers(4, 0))
    b = np.zeros((2, 3), "float32")
    call(double, target, numbers(2, 3), b)
    np.testing.assert_array_equal(b, 2 * numbers(2, 3))


def test_an_empty_sum_is_zero(run, target):
    n = te.var("n")
    A, k = te.placeholder((4, n), "float32", "A"), te.reduce_axis((0, n), "k")
    b = numbers(4)
    run(te.create_prim_func([A, te.compute((4,), lambda i: te.sum(A[i, k], axis=k), "B")]), target, numbers(4, 0), b)
    np.testing.assert_array_equal(b, np.zeros(4))


def test_a_strided_view_is_refused_with_the_remedy(double):
    with refused("`A`", "must be compact, but has strides (2,)", "ascontiguousarray"):
        double(numbers(20)[::2], numbers(10))


def test_the_stride_of_an_axis_of_one_is_ignored():
    a, b = np.lib.stride_tricks.as_strided(numbers(9), (1, 9), (4, 4)), np.zeros((1, 9), "float32")
    td.compile(doubling((1, 9)), target="llvm")(Foreign(a), b)
    np.testing.assert_array_equal(b, 2 * a)


@pytest.mark.parametrize("view", [np.s_[:], np.s_[::2, 1::3], np.s_[::-1, ::-2], np.s_[2:3, 4:5]], ids=str)
def test_symbolic_strides_take_any_view(double_views, view):
    a, b = numbers(70, 60).T, np.zeros((60, 70), "float32")
    expected = b.copy()
    expected[view] = 2 * a[view]
    double_views(a[view], b[view])
    np.testing.assert_array_equal(b, expected)


@pytest.mark.parametrize("rows", [0, 1])
def test_a_shared_stride_is_bound_by_an_axis_on_which_it_matters(rows):
    @T.prim_func
    def add_rows(a: T.handle, b: T.handle):
        n, m, s = T.int32(), T.int32(), T.int32()
        A = T.match_buffer(a, (n, 4), "float32", strides=(s, 1))
        B = T.match_buffer(b, (m, 4), "float32", strides=(2 * s + 1, 1))
        for i, k, j in T.grid(m, n, 4):
            B[i, j] += A[k, j]

    a, b = numbers(rows, 4), numbers(3, 11)
    expected = b + np.pad(a.sum(0), (0, 7))
    td.compile(add_rows, target="llvm")(a, b[:, :4])
    np.testing.assert_array_equal(b, expected)


def test_a_symbolic_offset_is_bound():
    @T.prim_func
    def first_and_offset(a: T.handle, B: T.Buffer((2,), "int32")):
        offset = T.int32()
        A = T.match_buffer(a, (4,), "int32", elem_offset=offset)
        B[0] = A[0]
        B[1] = offset

    b = np.zeros(2, "int32")
    td.compile(first_and_offset, target="llvm")(Foreign(numbers(7, dtype="int32")[3:], skipped_bytes=12), b)
    assert b.tolist() == [-4, 3]


def test_only_an_input_may_be_read_only(double):
    frozen, b = np.frombuffer(numbers(5).tobytes(), "float32"), np.zeros(5, "float32")
    double(frozen, b)
    np.testing.assert_array_equal(b, 2 * frozen)
    with refused("`B`", "is read-only"):
        double(b, frozen)


def test_a_misaligned_element_is_refused(double):
    with refused("`A`", "aligned to 4 bytes"):
        double(np.zeros(21, "uint8")[1:].view("float32"), numbers(5))


def test_elementwise_work_may_be_in_place(run, target):
    a = numbers(1003)
    run(doubling((1003,)), target, a, a)
    np.testing.assert_array_equal(a, 2 * numbers(1003))


def test_an_output_may_not_overlap_an_input(double, double_views):
    a = numbers(10)
    with refused("`B`", "overlaps `A`", "the very same one"):
        double(a[1:], a[:-1])
    A = te.placeholder((10,), "float32", "A")
    with refused("`B`", "overlaps `A`"):
        td.compile(te.create_prim_func([A, te.compute((10,), lambda i: A[9 - i], "B")]), target="llvm")(a, a)
    np.testing.assert_array_equal(a, numbers(10))


@pytest.mark.parametrize("strides", [(0, 4), (4, 4), (12, 4), (-12, 4), (4, 8)], ids=str)
def test_only_an_input_may_overlap_itself(double_views, strides):
    windows, b = np.lib.stride_tricks.as_strided(numbers(40)[20:], (3, 4), strides), np.zeros((3, 4), "float32")
    double_views(windows, b)
    np.testing.assert_array_equal(b, 2 * windows)
    with refused("`B`", "may repeat an element"):
        double_views(b, windows)


@pytest.mark.parametrize("source, result", [(np.s_[:, :3], np.s_[:, 3:]), (np.s_[:, ::2], np.s_[:, 1::2])], ids=str)
def test_interleaved_views_do_not_overlap(double_views, source, result):
    a = numbers(4, 6)
    double_views(a[source], a[result])
    np.testing.assert_array_equal(a[result], 2 * numbers(4, 6)[source])


def test_a_function_may_have_very_many_parameters(run, target):
    def sum_of(count):
        inputs = [te.placeholder((3,), "int32", f"A{i}") for i in range(count)]
        return te.create_prim_func([*inputs, te.compute((3,), lambda i: sum(A[i] for A in inputs), "B")])

    count = min(80, td.Target(target).attrs.get("max_per_stage_descriptor_storage_buffer", 81) - 1)
    arrays, total = list(numbers(count, 3, dtype="int32")), np.zeros(3, "int32")
    run(sum_of(count), target, *arrays, total)
    np.testing.assert_array_equal(total, np.sum(arrays, 0))
    if count < 80:
        with pytest.raises(td.ProgramError, match=f"{count + 2} buffers, but the target allows {count + 1}"):
            td.compile(sum_of(count + 1), target)


def test_a_module_has_its_functions_by_name():
    @I.ir_module
    class Pair:
        @T.prim_func
        def one(A: T.Buffer((1,), "int32")):
            A[0] = 1

        @T.prim_func
        def two(A: T.Buffer((1,), "int32")):
            A[0] = 2

    module, a = td.compile(Pair, target="llvm"), np.zeros(1, "int32")
    module["two"](a)
    assert (a[0], module["two"].entry_name, "one" in module, "three" in module) == (2, "two", True, False)
    with refused("no function named `three`", "one, two"):
        module["three"]
    with refused("no entry function"):
        module(a)


def test_an_executable_can_be_subclassed(double):
    class Wrapper(td.Executable):
        pass

    b = np.zeros(3, "float32")
    Wrapper(double)(numbers(3), b)
    np.testing.assert_array_equal(b, 2 * numbers(3))
    with refused("empty"):
        Wrapper.__new__(Wrapper)(b, b)


def test_the_timer_runs_once_to_warm_up_and_then_as_asked(build, target):
    @T.prim_func
    def count(A: T.Buffer((1,), "int32")):
        A[0] = A[0] + 1

    executable = build(count, target)
    a = td.tensor(np.zeros(1, "int32"), td.device(target))
    timing = executable.time_evaluator(executable.entry_name, a.device, number=5, repeat=3)(a)
    assert a.numpy()[0] == 16
    assert (timing.mean, timing.median) == pytest.approx((np.mean(timing.results), np.median(timing.results)))
    executable.time_evaluator(executable.entry_name, a.device, number=1, min_repeat_ms=200)(a)
    assert a.numpy()[0] > 18
    with refused("at least 1"):
        executable.time_evaluator(executable.entry_name, a.device, number=0)


def test_a_temporary_too_large_for_the_machine_is_a_clear_error(build, call, target):
    @T.prim_func
    def wasteful(n: T.int64, A: T.Buffer((2,), "int64")):
        table = T.sblock_alloc_buffer((n,), "int64")
        table[0] = 0
        for i in range(1, n):
            table[i] = table[i - 1] + 3
        A[1] = table[A[0]]

    executable, a = build(wasteful, target), np.array([4, 0])
    for n in (2**44, 2**62):
        with pytest.raises(td.Error, match=r"memory.*`table`|`table`.*memory"):
            call(executable, target, n, a)
    call(executable, target, 5, a)
    assert a[1] == 12
