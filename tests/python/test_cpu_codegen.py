"""What the LLVM back end makes of kernels that are compiled as written."""

import concurrent.futures
import ctypes
import gc
import pathlib
import platform

import ml_dtypes
import numpy as np
import pytest

import treadle as td
from treadle.script import tirx as T

IS_X86 = platform.machine() == "x86_64"
needs_x86 = pytest.mark.skipif(not IS_X86, reason="names an x86 processor")
CPUS = ["llvm", pytest.param("llvm -mcpu=x86-64", marks=needs_x86)]
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]

rng = np.random.default_rng(0)


def compiled(function, target="llvm"):
    return td.compile(function, target=target, auto_schedule=False)


def lanewise(function, *arrays, result, lanes=8, target="llvm"):
    """`function` of the arrays' elements, computed in vectors of `lanes`."""
    a, b = (np.resize(array, -(-arrays[0].size // lanes) * lanes) for array in (arrays[0], arrays[-1]))
    size, a_type, b_type, arity = a.size, a.dtype.name, b.dtype.name, len(arrays)

    @T.prim_func
    def main(A: T.Buffer((size,), a_type), B: T.Buffer((size,), b_type), C: T.Buffer((size,), result)):
        for i in range(size // lanes):
            for j in T.vectorized(lanes):
                C[i * lanes + j] = function(*(A[i * lanes + j], B[i * lanes + j])[:arity])

    c = np.zeros(size, result)
    compiled(main, target)(a, b, c)
    return c[: arrays[0].size]


def all_pairs(values):
    return [grid.ravel() for grid in np.meshgrid(values, values)]


def extremes(dtype):
    info = np.iinfo(dtype)
    return np.array([value for value in (info.min, -7, -1, 0, 1, 3, 100, info.max) if value >= info.min], dtype)


@pytest.mark.parametrize("lanes", [1, 3])
@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_division_never_traps(dtype, lanes):
    a, b = all_pairs(extremes(dtype))
    quotient = lanewise(lambda x, y: x // y, a, b, result=dtype, lanes=lanes)
    remainder = lanewise(lambda x, y: x % y, a, b, result=dtype, lanes=lanes)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(quotient[b != 0], (a // b)[b != 0])
        np.testing.assert_array_equal(remainder[b != 0], (a % b)[b != 0])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_functions_at_the_extremes(dtype):
    a = extremes(dtype)
    width = a.itemsize * 8
    patterns = [int(value) % 2**width for value in a]
    assert lanewise(T.popcount, a, result=dtype).tolist() == [bits.bit_count() for bits in patterns]
    assert lanewise(T.clz, a, result=dtype).tolist() == [width - bits.bit_length() for bits in patterns]
    np.testing.assert_array_equal(lanewise(T.abs, a, result=dtype), np.abs(a))


@pytest.mark.parametrize("lanes", [1, 3, 8, 100])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_min_and_max_propagate_nan(dtype, lanes):
    a, b = all_pairs(np.array([np.nan, -np.inf, -2, 0, 5, np.inf], dtype))
    np.testing.assert_array_equal(lanewise(T.min, a, b, result=dtype, lanes=lanes), np.minimum(a, b))
    np.testing.assert_array_equal(lanewise(T.max, a, b, result=dtype, lanes=lanes), np.maximum(a, b))


@pytest.mark.parametrize("target", CPUS)
@pytest.mark.parametrize("narrow", [np.dtype("float16"), np.dtype(ml_dtypes.bfloat16)], ids=str)
def test_narrow_floats_convert_exactly(narrow, target):
    every = np.arange(2**16, dtype="uint16").view(narrow)
    wide = lanewise(lambda x: T.Cast("float32", x), every, result="float32", target=target)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(wide, every.astype("float32"))
        ties = wide[:-1] / 2 + wide[1:] / 2
        anything = rng.integers(0, 2**32, 2**16, "uint32").view("float32")
        values = np.concatenate([wide, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), anything, [65520]])
        values = values.astype("float32")
        result = lanewise(lambda x: T.Cast(narrow.name, x), values, result=narrow.name, target=target)
        expected = values.astype(narrow)
    is_nan = np.isnan(values)
    np.testing.assert_array_equal(np.isnan(result.astype("float32")), is_nan)
    np.testing.assert_array_equal(result.view("uint16")[~is_nan], expected.view("uint16")[~is_nan])


@pytest.mark.parametrize(("narrow", "exact_to"), [("float16", 2048), (ml_dtypes.bfloat16, 256)])
@pytest.mark.parametrize("is_exact", [True, False])
def test_whole_numbers_are_rounded_once_a_narrow_float_cannot_hold_them(narrow, exact_to, is_exact):
    mask, name = exact_to // (2 if is_exact else 1) - 1, np.dtype(narrow).name
    a = np.arange(5000, dtype="int32")
    result = lanewise(lambda x: T.Cast("float32", T.Cast(name, x & mask) + T.Cast(name, 8)), a, result="float32")
    np.testing.assert_array_equal(result, ((a & mask) + 8).astype(narrow).astype("float32"))


@pytest.mark.parametrize("lanes", [1, 5, 32])
def test_a_bool_is_a_byte_in_memory(lanes):
    flags, values = rng.random(70) < 0.5, rng.standard_normal(70, "float32")
    result = lanewise(lambda flag, value: T.And(flag, value > 0), flags, values, result="bool", lanes=lanes)
    np.testing.assert_array_equal(result.view("uint8"), flags & (values > 0))


@pytest.mark.parametrize("stride", [-9, -2, -1, 1, 2, 3, 9])
@pytest.mark.parametrize(("dtype", "lanes"), [("int8", 7), ("float32", 16)])
def test_strided_lanes_are_loaded_and_stored_in_order(dtype, lanes, stride):
    size = abs(stride) * (lanes - 1) + 1
    first = size - 1 if stride < 0 else 0

    @T.prim_func
    def main(A: T.Buffer((size,), dtype), Dense: T.Buffer((lanes,), dtype), Spread: T.Buffer((size,), dtype)):
        for j in T.vectorized(lanes):
            Dense[j] = A[first + j * stride]
        for j in T.vectorized(lanes):
            Spread[first + j * stride] = A[j]

    a, dense, spread = (np.arange(size) - 20).astype(dtype), np.zeros(lanes, dtype), np.full(size, 99, dtype)
    expected = spread.copy()
    expected[::stride] = a[:lanes]
    compiled(main)(a, dense, spread)
    np.testing.assert_array_equal(dense, a[::stride])
    np.testing.assert_array_equal(spread, expected)


@pytest.mark.parametrize("lanes", [1, 8])
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_a_guarded_gather_reads_only_where_it_is_told_to(dtype, lanes):
    @T.prim_func
    def main(A: T.Buffer((5,), dtype), Where: T.Buffer((16,), "int64"), B: T.Buffer((16,), dtype)):
        for i in range(16 // lanes):
            for j in T.vectorized(lanes):
                B[i * lanes + j] = T.if_then_else(
                    Where[i * lanes + j] < 5, A[Where[i * lanes + j]], T.Cast(dtype, -100)
                )

    a, b = np.array([4, -3, 2, -1, 9], dtype), np.zeros(16, dtype)
    where = np.resize([3, 2**44, 0, 4, 2**45], 16)
    compiled(main)(a, where, b)
    np.testing.assert_array_equal(b, np.where(where < 5, a[where % 5], -100))


def test_a_chain_of_guards_over_a_shared_value_stays_small():
    def chain(A, i):
        value = A[i]
        for step in range(40):
            value = T.if_then_else(i > step, value + A[i - step - 1], value * 3)
        return value

    @T.prim_func
    def main(A: T.Buffer((50,), "int64"), B: T.Buffer((50,), "int64")):
        for i in range(50):
            B[i] = chain(A, i)

    a, b = rng.integers(-9, 9, 50), np.zeros(50, "int64")
    compiled(main)(a, b)
    expected = a.copy()
    for step in range(40):
        expected = np.where(np.arange(50) > step, expected + np.roll(a, step + 1), expected * 3)
    np.testing.assert_array_equal(b, expected)


def test_an_expression_ten_thousand_deep_compiles():
    def mix(x, y):
        for step in range(5000):
            x = T.bitwise_xor(x, y) + step
        return x

    a, b = rng.integers(-(2**20), 2**20, (2, 3), "int32")
    expected = a
    for step in range(5000):
        expected = (expected ^ b) + step
    np.testing.assert_array_equal(lanewise(mix, a, b, result="int32", lanes=1), expected)


def test_nested_parallel_loops_see_the_values_around_them():
    @T.prim_func
    def main(A: T.Buffer((3, 37, 5), "float64"), scale: T.float32, shift: T.int8, negates: T.bool):
        for i in range(3):
            first = A[i, 0, 0]
            for j in T.parallel(37):
                for k in T.parallel(5):
                    A[i, j, k] = T.if_then_else(negates, -first, first) * T.Cast("float64", scale) + shift * j + k

    a = rng.integers(-9, 9, (3, 37, 5)).astype("float64")
    expected = -a[:, :1, :1] * 2.5 - 3 * np.arange(37)[:, None] + np.arange(5)
    compiled(main)(a, 2.5, -3, True)
    np.testing.assert_array_equal(a, expected)


@T.prim_func
def reverse_rows(a: T.handle, scratch_size: T.int64):
    n = T.int64()
    A = T.match_buffer(a, (8, n), "int32")
    for i in T.parallel(8):
        with T.allocate([scratch_size], "int32", "local") as scratch:
            Row = T.decl_buffer((scratch_size,), "int32", data=scratch, scope="local")
            for j in range(n):
                assert A[i, j] >= 0, "negative input"
                Row[j] = A[i, j]
            for j in range(n):
                A[i, j] = Row[n - 1 - j]


def test_each_iteration_of_a_parallel_loop_has_its_own_buffers():
    a = rng.integers(0, 1000, (8, 5001), "int32")
    expected = a[:, ::-1].copy()
    compiled(reverse_rows)(a, 5001)
    np.testing.assert_array_equal(a, expected)


@pytest.mark.parametrize("size", [2**50, 2**62, 2**63 - 1])
def test_a_buffer_too_large_for_memory_is_an_error(size):
    with pytest.raises(td.Error, match="not enough memory"):
        compiled(reverse_rows)(np.ones((8, 3), "int32"), size)


def memory_mapped():
    return int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * 4096


def test_a_failed_assertion_in_a_parallel_loop_is_reported_and_leaks_nothing():
    kernel, size = compiled(reverse_rows), 2**22
    before = memory_mapped()
    for _ in range(200):
        with pytest.raises(td.Error, match="negative input"):
            kernel(np.full((8, 3), -1, "int32"), size)
    assert memory_mapped() - before < 50 * size * 4


def test_while_break_and_continue():
    @T.prim_func
    def main(A: T.Buffer((12,), "int32"), Steps: T.Buffer((12,), "int32")):
        for i in range(12):
            if A[i] < 0:
                continue
            if A[i] == 0:
                break
            Steps[i] = 0
            while A[i] != 1:
                A[i] = T.if_then_else(A[i] % 2 == 0, A[i] // 2, A[i] * 3 + 1)
                Steps[i] = Steps[i] + 1

    steps = np.full(12, -1, "int32")
    compiled(main)(np.array([1, 6, -5, 27, 0, 2, 2, 2, 2, 2, 2, 2], "int32"), steps)
    assert steps.tolist() == [0, 8, -1, 111] + [-1] * 8


def test_c_functions_are_found_in_the_process():
    ctypes.CDLL("libm.so.6", ctypes.RTLD_GLOBAL)
    a, b = np.array([1.5, -3, 5], "float32"), np.array([3, -1, 0], "int8")
    result = lanewise(lambda x, n: T.call_pure_extern("float32", "ldexpf", x, n), a, b, result="float32")
    assert result.tolist() == [12, -1.5, 5]


def test_an_unknown_c_function_is_an_error():
    with pytest.raises(td.ProgramError, match=r"no C function named `llvm\.trap`"):
        lanewise(lambda x: T.call_extern("int32", "llvm.trap", x), np.ones(1, "int32"), result="int32")


def test_a_kernel_may_have_the_name_of_a_function_that_it_calls():
    @T.prim_func
    def labs(treadle_allocate: T.Buffer((1,), "int64")):
        treadle_allocate[0] = T.call_extern("int64", "labs", treadle_allocate[0])

    a = np.array([-4])
    compiled(labs)(a)
    assert a[0] == 4


def add_constant(amount):
    @T.prim_func
    def main(A: T.Buffer((5,), "int32")):
        for i in range(5):
            A[i] = A[i] + amount

    return main


def test_several_threads_compile_at_once():
    def compile_and_run(function):
        a = np.arange(5, dtype="int32")
        compiled(function)(a)
        return a[0]

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(compile_and_run, map(add_constant, range(12)))) == list(range(12))


def test_code_is_freed_with_its_kernel():
    def executable_bytes():
        gc.collect()
        regions = (line.split() for line in pathlib.Path("/proc/self/maps").read_text().splitlines())
        spans = (region[0].split("-") for region in regions if "x" in region[1] and len(region) == 5)
        return sum(int(end, 16) - int(start, 16) for start, end in spans)

    before = executable_bytes()
    kernels = [compiled(add_constant(amount)) for amount in range(100, 104)]
    assert executable_bytes() > before
    del kernels
    assert executable_bytes() == before


@pytest.mark.parametrize(
    ("target", "error", "message"),
    [
        ("llvm -mcpu=abacus", td.ProgramError, "unknown processor `abacus`"),
        ("llvm -mattr=+beads", td.ProgramError, "unknown processor feature `beads`"),
        ("llvm -mtriple=riscv64-linux-gnu", td.DeviceError, "cannot run code for riscv64"),
        pytest.param("llvm -mattr=+xop,+avx512f", td.DeviceError, "cannot run code that uses", marks=needs_x86),
        pytest.param("llvm -mcpu=i486", td.ProgramError, "needs the features", marks=needs_x86),
    ],
)
def test_a_target_that_cannot_run_here_is_refused(target, error, message):
    with pytest.raises(error, match=message):
        compiled(add_constant(1), target)


def test_a_prefetch_changes_nothing_even_beyond_its_buffer(run, target):
    @T.prim_func
    def clip(A: T.Buffer((37,), "float32"), B: T.Buffer((37,), "float32")):
        for i in range(37):
            T.prefetch(T.address_of(A[i + 1000]))
            B[i] = T.Select(A[i] < 0, -T.infinity("float32"), A[i])

    a, b = np.arange(-20, 17, dtype="float32"), np.zeros(37, "float32")
    run(clip, target, a, b)
    np.testing.assert_array_equal(b, np.where(a < 0, -np.inf, a))
    assert ("prefetch" in td.compile(clip, target).source) == (target == "llvm")
