"""Views of another library's tensors, on the targets that share memory."""

import ctypes

import numpy as np
import pytest
from targets import TARGET_CASES

import treadle as td
from treadle.script import tirx as T


@pytest.fixture(params=[case for case in TARGET_CASES if case.values[0].startswith(("llvm", "cuda"))])
def target(request):
    return request.param


class View:
    """Exports a NumPy view's part of `whole`, a tensor on any device, as a DLPack producer may.

    Its address is `byte_offset` before its first element.
    """

    def __init__(self, whole, view, byte_offset=0):
        base = view if view.base is None else view.base
        self.whole, self.rank = whole, view.ndim
        self.start, self.byte_offset = view.ctypes.data - base.ctypes.data, byte_offset
        self.layout = np.array([view.shape, np.array(view.strides) // view.itemsize], "int64")

    def __dlpack_device__(self):
        return self.whole.__dlpack_device__()

    def __dlpack__(self, **options):
        capsule = self.whole.__dlpack__()
        pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        words = (ctypes.c_uint64 * 6).from_address(address)  # data, device, rank and type, shape, strides, byte_offset
        ctypes.c_int32.from_address(address + 16).value = self.rank
        words[0] += self.start - self.byte_offset
        words[3:] = [self.layout[0].ctypes.data, self.layout[1].ctypes.data, self.byte_offset]
        return capsule


def numbers(count):
    return np.arange(count, dtype="float32") * 3 - 7


@T.prim_func
def double(A: T.Buffer(("m", "n"), "float32"), B: T.Buffer(("m", "n"), "float32")):
    for i, j in T.grid(m, n):  # noqa: F821
        B[i, j] = A[i, j] * 2


@T.prim_func
def transpose_any_view(a: T.handle, b: T.handle):
    m, n, row, column = T.int32(), T.int32(), T.int32(), T.int32()
    A = T.match_buffer(a, (m, n), "float32", strides=(row, column))
    B = T.match_buffer(b, (n, m), "float32")
    for i, j in T.grid(n, m):
        B[i, j] = A[j, i]


@pytest.mark.parametrize("byte_offset", [0, 12, 256])
@pytest.mark.parametrize(("source_start", "result_start"), [(0, 0), (1, 0), (0, 3), (2, 1)])
def test_a_view_may_start_at_any_element(build, target, source_start, result_start, byte_offset):
    a, b = numbers(2100), numbers(2100)
    source, result = a[source_start:][:2000].reshape(20, 100), b[result_start:][:2000].reshape(20, 100)
    whole = td.tensor(b, target)
    build(double, target)(View(td.tensor(a, target), source, byte_offset), View(whole, result, byte_offset))
    result[...] = source * 2
    np.testing.assert_array_equal(whole.numpy(), b)


def test_a_view_with_gaps_is_refused_unless_the_buffer_has_strides(build, target):
    a, result = numbers(2400), td.empty((20, 20), "float32", target)
    source = a.reshape(40, 60)[1::2, ::3]
    with pytest.raises(td.ArgumentError, match=r"(?s)`A`.*contiguous"):
        build(double, target)(View(td.tensor(a, target), source), result)
    build(transpose_any_view, target)(View(td.tensor(a, target), source), result)
    np.testing.assert_array_equal(result.numpy(), source.T)


def test_an_axis_of_one_element_may_have_any_stride(build, target):
    a, result = numbers(9), td.empty((1, 9), "float32", target)
    build(double, target)(View(td.tensor(a, target), np.ndarray((1, 9), "float32", a, strides=(4, 4))), result)
    np.testing.assert_array_equal(result.numpy(), [a * 2])
