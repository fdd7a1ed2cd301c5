import gc
import weakref

import ml_dtypes
import numpy as np
import pytest

import treadle as td

TYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
TYPES += ["float16", "bfloat16", "float32", "float64"]


@pytest.fixture
def device(target):
    return td.device(target)


def numbers(shape, dtype="float32"):
    return (np.arange(np.prod(shape, dtype=int)) - 5).reshape(shape).astype(dtype)


def test_devices_are_named_by_kind_number_or_target():
    assert td.device("llvm -mcpu=znver3") == td.device("cpu") == td.cpu() != td.cuda()
    assert td.device("cuda:3") == td.device("cuda", 3) == td.cuda(3) != td.cuda(0)
    assert (td.cuda(3).type, td.cuda(3).index, str(td.cuda(3))) == ("cuda", 3, "cuda:3")
    assert len({td.cpu(), td.device("llvm"), td.cuda()}) == 2


@pytest.mark.parametrize("name", ["tpu", "cuda:", "cuda:x", "cuda:-1", "cuda:99999999999", ""])
def test_an_unknown_device_is_refused(name):
    with pytest.raises(td.ArgumentError, match="device"):
        td.device(name)


def test_a_missing_gpu_can_be_named_but_not_used():
    missing = td.cuda(63)
    assert not missing.exist
    assert missing.compute_version is None
    with pytest.raises(td.DeviceError, match=r"no CUDA device|no device cuda:63"):
        td.empty(4, "float32", missing)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(), (0,), (4, 0), (3, 7)])
def test_a_tensor_keeps_its_values(device, dtype, shape):
    array = numbers(shape, dtype)
    tensor = td.tensor(array, device)
    assert (tensor.shape, tensor.dtype, tensor.device) == (shape, dtype, device)
    np.testing.assert_array_equal(tensor.numpy(), array, strict=True)


def test_a_tensor_is_a_copy_of_a_list_or_a_strided_array(device):
    array = numbers((4, 6))
    tensor = td.tensor(array.T[::-2], device)
    array += 1
    np.testing.assert_array_equal(tensor.numpy(), numbers((4, 6)).T[::-2])
    assert td.tensor([[1, -2]], device).numpy().tolist() == [[1, -2]]


def test_copies_reach_tensors_arrays_and_devices(device):
    first = td.empty((2, 3), np.int32, device).copyfrom(numbers((2, 3), "int64"))
    second = first.copyto(td.empty((2, 3), "int32", device))
    third = second.copyto(td.cpu())
    first.copyfrom(np.zeros((2, 3)))
    assert third.device == td.cpu()
    np.testing.assert_array_equal(third.copyto(np.empty((2, 3), "int32")), numbers((2, 3)))
    with pytest.raises(td.ArgumentError, match=r"shape \(3, 2\) into a int32 tensor of shape \(2, 3\)"):
        first.copyfrom(numbers((3, 2)))


def test_the_lanes_of_a_vector_type_are_the_last_axis_in_numpy(device):
    tensor = td.empty((5,), "int8x4", device).copyfrom(numbers((5, 4), "int8")).copyto(device)
    assert (tensor.shape, tensor.dtype) == ((5,), "int8x4")
    np.testing.assert_array_equal(tensor.numpy(), numbers((5, 4)))


def test_an_impossible_tensor_is_a_clear_error(device):
    with pytest.raises(td.ArgumentError, match="negative"):
        td.empty((2, -1), "float32", device)
    with pytest.raises(td.ArgumentError, match="holds numbers"):
        td.empty(2, "handle", device)
    for shape in [(2**45,), (2**62, 2**62)]:
        with pytest.raises(td.DeviceError, match="out of memory"):
            td.empty(shape, "float32", device)


@pytest.mark.parametrize("dtype", ["complex64", ">f4", "U3", ml_dtypes.float8_e5m2fnuz])
def test_an_unknown_type_is_refused(dtype):
    with pytest.raises(td.ArgumentError, match="no type like"):
        td.tensor(np.zeros(3, dtype))


def test_dlpack_shares_memory_both_ways():
    array = numbers((3, 4))
    back = np.from_dlpack(td.from_dlpack(array))
    assert np.shares_memory(array, back)
    np.testing.assert_array_equal(back, array)
    assert not np.shares_memory(array, np.from_dlpack(td.from_dlpack(array), copy=True))


def test_shared_memory_lives_as_long_as_its_last_user():
    array = numbers((3, 4))
    watcher = weakref.ref(array)
    tensor = td.from_dlpack(array)
    used, unused = td.from_dlpack(tensor.__dlpack__()), tensor.__dlpack__(max_version=(1, 0))
    del array, tensor
    np.testing.assert_array_equal(used.numpy(), numbers((3, 4)))
    del used
    assert watcher() is not None
    del unused
    gc.collect()
    assert watcher() is None


def test_a_capsule_is_taken_only_once():
    capsule = td.tensor([1]).__dlpack__()
    td.from_dlpack(capsule)
    with pytest.raises(td.ArgumentError, match="only once"):
        td.from_dlpack(capsule)


def test_a_read_only_array_stays_read_only():
    array = numbers((3,))
    array.flags.writeable = False
    tensor = td.from_dlpack(array)
    assert not np.from_dlpack(tensor).flags.writeable
    with pytest.raises(td.ArgumentError, match="read-only"):
        tensor.copyfrom([1, 2, 3])


def test_a_strided_view_cannot_be_shared():
    with pytest.raises(td.ArgumentError, match="strided view"):
        td.from_dlpack(numbers((6,))[::2])


@pytest.mark.parametrize("dtype", ["bool", "int8", "bfloat16", "float32"])
def test_pytorch_shares_memory_both_ways(request, device, dtype):
    if device not in (td.cpu(), td.cuda()):
        pytest.skip(f"memory on {device} is not shared")
    torch = request.getfixturevalue("torch" if device == td.cpu() else "cuda_torch")
    source = (torch.arange(6, device=str(device)) - 2).to(getattr(torch, dtype))
    tensor = td.from_dlpack(source[1:])
    assert (tensor.dtype, tensor.device) == (dtype, device)
    assert tensor.numpy().astype("float32").tolist() == source[1:].float().tolist()
    assert torch.from_dlpack(tensor).data_ptr() == source[1:].data_ptr()


def test_numpy_takes_a_tensor_as_an_array(device):
    tensor = td.tensor(numbers((3, 5)), device)
    np.testing.assert_array_equal(np.asarray(tensor), numbers((3, 5)), strict=True)
    np.testing.assert_array_equal(np.array(tensor, "float64"), numbers((3, 5)).astype("float64"), strict=True)
    with pytest.raises(ValueError, match="from_dlpack"):
        tensor.__array__(copy=False)


def test_any_dense_pytorch_tensor_can_be_copied(torch, device):
    x = torch.from_numpy(numbers((3, 5)))
    negated = torch.tensor([1 + 2j]).conj().imag
    for source in [x.T, x[:, ::2], x.clone().requires_grad_(), (x * 1j).conj().imag, negated]:
        assert td.tensor(source, device).numpy().tolist() == source.tolist()
    with pytest.raises(td.ArgumentError, match="resolve_neg"):
        td.from_dlpack(negated)
