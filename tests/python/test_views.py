"""Views of a framework's tensors, on every target."""

import ctypes

import numpy as np
import pytest

import treadle as td
from treadle.script import tirx as T


@pytest.fixture
def values(request, target):
    """Makes a PyTorch tensor of distinct numbers on the target's device."""
    torch = request.getfixturevalue("cuda_torch" if target == "cuda" else "torch")
    return lambda count: torch.arange(count, dtype=torch.float32, device=target.replace("llvm", "cpu")) * 3 - 7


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


def assert_equal(actual, expected):
    np.testing.assert_array_equal(actual.cpu().numpy(), expected.cpu().numpy())


@pytest.mark.parametrize(("source_start", "result_start"), [(0, 0), (1, 0), (0, 3), (2, 1)])
def test_a_view_may_start_at_any_element(build, target, values, source_start, result_start):
    source, whole = values(2100)[source_start:][:2000].view(20, 100), values(2100)
    expected = whole.clone()
    expected[result_start:][:2000] = source.flatten() * 2
    build(double, target)(source, whole[result_start:][:2000].view(20, 100))
    assert_equal(whole, expected)


def test_a_view_with_gaps_is_refused_unless_the_buffer_has_strides(build, target, values):
    source, result = values(2400).view(40, 60)[1::2, ::3], values(400).view(20, 20)
    with pytest.raises(td.ArgumentError, match=r"(?s)`A`.*contiguous"):
        build(double, target)(source, result)
    build(transpose_any_view, target)(source, result)
    assert_equal(result, source.T)


def test_an_axis_of_one_element_may_have_any_stride(build, target, values):
    source, result = values(9).as_strided((1, 9), (1, 1)), values(9).view(1, 9)
    build(double, target)(source, result)
    assert_equal(result, source * 2)


class WithByteOffset:
    """Exports a tensor as a DLPack producer may: with an earlier address, and the way from there."""

    def __init__(self, tensor, offset):
        self.tensor, self.offset = tensor, offset

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()

    def __dlpack__(self, **options):
        capsule = self.tensor.__dlpack__()
        pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        words = (ctypes.c_uint64 * 6).from_address(address)  # a DLTensor starts with `data` and ends with `byte_offset`
        words[0] -= self.offset
        words[5] += self.offset
        return capsule


def test_a_byte_offset_is_added_to_the_address(build, target):
    executable, device = build(double, target), td.device(target)
    a = np.arange(-30, 30, dtype="float32").reshape(6, 10)
    result = td.tensor(np.zeros_like(a), device)
    executable(WithByteOffset(td.tensor(a, device), 12), WithByteOffset(result, 256))
    np.testing.assert_array_equal(result.numpy(), a * 2)
