"""The automatic schedule of maps on a CPU: every path through rows, bundles, transposed tiles and streaming stores."""

import ctypes
import mmap
import pathlib
import platform

import numpy as np
import pytest

import treadle as td
from treadle import te
from treadle.script import tirx as T

WIDTHS = ["int8", "float16", "float32", "int64"]
TARGETS = ["llvm", "llvm -mcpu=x86-64"] if platform.machine() == "x86_64" else ["llvm"]
CACHE_SIZES = pathlib.Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
#: Outputs of this many bytes are streamed.
LARGE = max((int(size.read_text().strip()[:-1]) << 10 for size in CACHE_SIZES), default=32 << 20) // 4
MARGIN = 64

rng = np.random.default_rng(0)


def random(shape, dtype):
    """Ends just before a page that cannot be read, as near as 16-byte alignment allows."""
    dtype, count = np.dtype(dtype), int(np.prod(shape))
    size = -(-count * dtype.itemsize // 16) * 16
    readable = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = mmap.mmap(-1, readable + mmap.PAGESIZE)
    last_page = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(memory)) + readable)
    assert ctypes.CDLL(None).mprotect(last_page, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    array = np.frombuffer(memory, dtype, count, readable - size).reshape(shape)
    low, high = {"b": (0, 2), "u": (0, 2 ** (8 * dtype.itemsize))}.get(dtype.kind, (-128, 128))
    array[...] = np.resize(rng.integers(low, high, min(count, 100_003)).astype(dtype), shape)
    return array


def compile_map(inputs, shape, value, target="llvm"):
    """`inputs` are (shape, dtype) pairs, and `value(*tensors)` is the function of the output's indices."""
    tensors = [te.placeholder(shape, dtype, name=f"A{position}") for position, (shape, dtype) in enumerate(inputs)]
    return td.compile(te.create_prim_func([*tensors, te.compute(shape, value(*tensors), name="Out")]), target=target)


def assert_computes(kernel, arrays, expected):
    """Also checks that nothing around the output is written."""
    memory = np.full(expected.nbytes + 2 * MARGIN, 0x55, "uint8")
    result = memory[MARGIN:-MARGIN].view(expected.dtype).reshape(expected.shape)
    kernel(*arrays, result)
    bits = f"u{expected.itemsize}"
    if not np.array_equal(result.view(bits), expected.view(bits)):
        np.testing.assert_array_equal(result, expected)
    assert (memory[:MARGIN] == 0x55).all()
    assert (memory[-MARGIN:] == 0x55).all()


def check(inputs, value, reference, target="llvm"):
    arrays = [random(*each) for each in inputs]
    expected = reference(*arrays)
    kernel = compile_map(inputs, expected.shape, value, target)
    assert_computes(kernel, arrays, expected)
    return kernel


def permuted(order):
    return lambda A: lambda *index: A[tuple(index[order.index(axis)] for axis in range(len(order)))]


def streams(kernel):
    return "!nontemporal" in kernel.source


@pytest.mark.parametrize("size", [0, 1, 31, 1003, 300_007])
@pytest.mark.parametrize("dtype", WIDTHS)
def test_elementwise_covers_any_length(dtype, size):
    check([((size,), dtype)] * 2, lambda A, B: lambda i: A[i] - B[i], np.subtract)


def test_only_large_work_gets_threads_and_only_large_outputs_stream():
    sizes = [1000, LARGE // 8, LARGE // 4 + 5]
    kernels = [check([((size,), "int32")], lambda A: lambda i: A[i] * 3, lambda a: a * 3) for size in sizes]
    assert ["treadle_parallel_for" in kernel.source for kernel in kernels] == [False, True, True]
    assert [streams(kernel) for kernel in kernels] == [False, False, True]


@pytest.mark.parametrize("shape", [(5, 2), (101, 3), (70, 4), (9, 13), (7, 100), (3001, 67), (2, 70_001), (4, 0)])
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_broadcasts_along_both_axes(dtype, shape):
    inputs = [(shape, dtype), (shape[:1], dtype), (shape[1:], dtype)]
    check(inputs, lambda A, B, C: lambda i, j: A[i, j] * B[i] - C[j], lambda a, b, c: a * b[:, None] - c)


@pytest.mark.parametrize("shape", [(2, 50), (3, 99), (99, 3), (5, 70), (16, 16), (37, 41), (1100, 531), (0, 9)])
@pytest.mark.parametrize("dtype", WIDTHS)
def test_transposes(dtype, shape):
    check([(shape, dtype)], permuted((1, 0)), np.transpose)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["bool", *WIDTHS])
def test_one_symbolic_transpose_serves_every_size(dtype, target):
    m, n = te.var("m"), te.var("n")
    kernel = compile_map([((m, n), dtype)], (n, m), permuted((1, 0)), target)
    for shape in [(0, 5), (1, 1), (3, 70), (70, 3), (33, 65), (1030, 300), (32, 48)]:
        a = random(shape, dtype)
        assert_computes(kernel, [a], a.T)


@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize(("dtype", "rows"), [("int8", 8195), ("float16", 4097), ("float32", 1024), ("int64", 1027)])
def test_a_large_transpose_streams_whatever_its_rows_are_aligned_to(dtype, rows, is_symbolic):
    a = random((rows, LARGE // np.dtype(dtype).itemsize // rows + 3), dtype)
    shape = (te.var("m"), te.var("n")) if is_symbolic else a.shape
    kernel = compile_map([(shape, dtype)], shape[::-1], permuted((1, 0)))
    assert_computes(kernel, [a], a.T)
    assert streams(kernel)


@pytest.mark.parametrize("order", [(0, 2, 3, 1), (0, 3, 1, 2), (0, 2, 1, 3), (3, 2, 1, 0), (1, 3, 0, 2)])
@pytest.mark.parametrize("shape", [(3, 19, 5, 23), (2, 3, 40, 33)])
def test_permutations(shape, order):
    check([(shape, "float32")], permuted(order), lambda a: a.transpose(order))


def test_transposed_and_straight_inputs_of_several_widths_meet():
    inputs = [((70, 45), "int8"), ((45, 70), "float32"), ((70, 45), "int64"), ((70,), "float32")]
    check(
        inputs,
        lambda A, B, C, D: lambda i, j: A[j, i].astype("float32") * D[j] * B[i, j] + T.Select(C[j, i] > 0, B[i, j], 1),
        lambda a, b, c, d: a.T * d * b + np.where(c.T > 0, b, 1),
    )


def padded(A, *index, before):
    inner = [position - margin for position, margin in zip(index, before, strict=True)]
    inside = te.all(
        *(te.all(position >= 0, position < extent) for position, extent in zip(inner, A.shape, strict=True))
    )
    return te.if_then_else(inside, A[tuple(inner)], T.Cast(A.dtype, 0))


@pytest.mark.parametrize(
    ("shape", "margins"),
    [
        ((50, 14), ((0, 0), (0, 2))),
        ((9, 56), ((1, 1), (1, 1))),
        ((40, 3), ((0, 0), (0, 1))),
        ((3, 5), ((2, 0), (70, 90))),
    ],
)
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_padding(dtype, shape, margins):
    before = [margin[0] for margin in margins]
    check([(shape, dtype)], lambda A: lambda i, j: padded(A, i, j, before=before), lambda a: np.pad(a, margins))


def test_padding_written_as_where_the_input_is_not():
    def value(A):
        return lambda i, j: te.if_then_else(te.any(i < 2, j < 1, j >= 57), T.int8(-1), A[i - 2, j - 1])

    check([((9, 56), "int8")], value, lambda a: np.pad(a, ((2, 0), (1, 1)), constant_values=-1))


def test_a_padded_transpose():
    value = lambda A: lambda i, j: padded(A, j, i, before=(2, 3))  # noqa: E731
    check([((41, 75), "float32")], value, lambda a: np.pad(a, ((2, 1), (3, 20))).T)


@pytest.mark.parametrize(("members", "length", "is_large"), [(4, 16, False), (3, 201, False), (4, 2051, True)])
@pytest.mark.parametrize("dtype", WIDTHS)
def test_permute_and_pad(dtype, members, length, is_large):
    groups = LARGE // (members * length * np.dtype(dtype).itemsize) + 1 if is_large else 5
    kernel = check(
        [((groups * members, length), dtype)],
        lambda A: lambda i, j, k: padded(A, i * members + k, j, before=(0, 3)),
        lambda a: np.pad(a.reshape(groups, members, length).transpose(0, 2, 1), ((0, 0), (3, 3), (0, 0))),
    )
    assert streams(kernel) == is_large


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_concatenation_of_symbolic_lengths(dtype):
    m, n = te.var("m"), te.var("n")
    value = lambda A, B: lambda i: te.if_then_else(i < m, A[i], B[i - m])  # noqa: E731
    kernel = compile_map([((m,), dtype), ((n,), dtype)], (m + n,), value)
    for lengths in [(0, 0), (0, 40), (37, 0), (64, 64), (75, 101), (LARGE, 3)]:
        arrays = [random((length,), dtype) for length in lengths]
        assert_computes(kernel, arrays, np.concatenate(arrays))


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(
    ("word", "bits", "dtype"), [("uint32", 4, "float32"), ("uint32", 3, "float16"), ("uint8", 4, "float16")]
)
def test_packed_fields_are_decoded(word, bits, dtype, is_transposed):
    fields = np.dtype(word).itemsize * 8 // bits
    rows, count = 37, 333
    place = np.arange(count)
    turn = (lambda pair: pair[::-1]) if is_transposed else tuple

    def value(Words, Scales):
        def decode(i, j):
            field = (Words[turn((i, j // fields))] >> (j % fields * bits).astype(word)) & (2**bits - 1)
            return field.astype(dtype) * Scales[turn((i, j // (4 * fields)))]

        return decode

    def reference(words, scales):
        words, scales = (words.T, scales.T) if is_transposed else (words, scales)
        field = (words[:, place // fields] >> (place % fields * bits)) & (2**bits - 1)
        return field.astype(dtype) * scales[:, place // (4 * fields)]

    check(
        [(turn((rows, -(-count // fields))), word), (turn((rows, -(-count // fields // 4))), dtype)], value, reference
    )


def test_gathers_of_elements_and_of_rows():
    inputs = [((256, 45), "float32"), ((77,), "uint8")]
    check(inputs, lambda A, Where: lambda i, j: A[Where[i], j], lambda a, where: a[where])
    check(inputs, lambda A, Where: lambda j, i: A[Where[i], j], lambda a, where: a[where].T)


def test_reversed_and_strided_loads():
    check([((303,), "int16")], lambda A: lambda i: A[302 - i] - A[3 * i + 2], lambda a: a[::-1][:101] - a[2::3])


@pytest.mark.parametrize("columns", [3, 1001])
def test_an_output_may_be_an_input(columns):
    rows = LARGE // 4 // columns + 1
    inputs = [((rows, columns), "int32"), ((columns, rows), "int32")]
    a, b = (random(*each) for each in inputs)
    expected = a * 3 + b.T
    compile_map(inputs, a.shape, lambda A, B: lambda i, j: A[i, j] * 3 + B[j, i])(a, b, a)
    assert np.array_equal(a, expected)


def test_two_outputs_with_different_layouts():
    @T.prim_func
    def main(A: T.Buffer((35, 51), "int32"), B: T.Buffer((51, 35), "int32"), C: T.Buffer((35, 51), "int8")):
        for i, j in T.grid(35, 51):
            B[j, i] = A[i, j] + 1
            C[i, j] = T.Cast("int8", A[i, j])

    a, b, c = random((35, 51), "int32"), np.zeros((51, 35), "int32"), np.zeros((35, 51), "int8")
    td.compile(main, target="llvm")(a, b, c)
    np.testing.assert_array_equal(b, a.T + 1)
    np.testing.assert_array_equal(c, a)
