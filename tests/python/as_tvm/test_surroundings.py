"""Devices, targets, small helpers, and the parts of TVM that are not there."""

import os

import numpy as np
import pytest
import tvm
import tvm.testing
from tvm.contrib import utils


@pytest.mark.parametrize("name", ["webgpu", "rocm -mcpu=gfx90a", {"kind": "rocm"}])
def test_a_device_that_we_lack_can_be_named_and_does_not_exist(name):
    device = tvm.device(name, 0)
    assert not device.exist and not tvm.testing.device_enabled(name) and not tvm.runtime.enabled(name)
    with pytest.raises(tvm.TVMError, match=f"has no {device.type} devices"):
        tvm.nd.array(np.zeros(3), device)


@pytest.mark.parametrize("name", ["cuda -arch=sm_80", "nvidia/nvidia-a100", "gpu", 2, {"kind": "cuda"}, "cuda:1"])
def test_a_device_is_found_by_any_name_of_its_target(name):
    assert tvm.device(name, 1) == tvm.gpu(1) == tvm.cuda(1)


def test_an_unknown_device_is_an_error():
    with pytest.raises(ValueError, match="unknown device `tpu`"):
        tvm.device("tpu")


def test_the_old_host_is_enabled():
    assert tvm.testing.device_enabled("stackvm") and tvm.device("stackvm") == tvm.cpu()
    assert tvm.target.Target("cuda", host="stackvm").host.kind.name == "llvm"


def test_the_environment_narrows_the_targets(monkeypatch):
    monkeypatch.setenv("TVM_TEST_TARGETS", "llvm;rocm")
    assert tvm.testing.enabled_targets() == [("llvm", tvm.cpu())]
    assert not tvm.testing.device_enabled("cuda") and not tvm.testing.env.has_gpu()


def test_a_target_comes_from_a_device_or_from_its_parts():
    assert tvm.target.Target.from_device(tvm.cuda()).arch.startswith(f"sm_{tvm.cuda().compute_version[0]}")
    assert tvm.target.Target.from_device("cpu").kind.name == "llvm"
    assert tvm.target.cuda(arch="sm_86", options="-max_num_threads=256").max_num_threads == 256
    assert tvm.target.Target("nvidia/nvidia-a100").attrs["thread_warp_size"] == 32
    with pytest.raises(tvm.TVMError, match="not present"):
        tvm.target.Target.from_device(tvm.cuda(99))


def test_a_data_type_is_its_name_and_knows_its_parts():
    dtype = tvm.DataType("uint8x4")
    assert (dtype, dtype.bits, dtype.lanes, dtype.type_code) == ("uint8x4", 8, 4, tvm.DataTypeCode.UINT)
    assert tvm.nd.empty((3,), tvm.DataType(np.float16).with_lanes(2)).numpy().shape == (3, 2)


def test_a_temporary_folder_goes_when_nothing_refers_to_it():
    folder = utils.tempdir()
    (folder / "a.txt").write_text("a")
    path = folder.relpath("a.txt")
    assert folder.listdir() == ["a.txt"] and os.path.exists(path)
    del folder
    assert not os.path.exists(os.path.dirname(path))


def test_a_module_that_we_lack_imports_and_its_use_says_what_to_do():
    import tvm.topi.testing
    from tvm import auto_scheduler, relay
    from tvm.topi.utils import get_const_tuple

    with pytest.raises(AttributeError, match=r"no `tvm.topi.nn`\nhelp: .*te.compute"):
        tvm.topi.nn.relu(None)
    with pytest.raises(AttributeError, match=r"no `tvm.relay.var`\nhelp: .*not graphs"):
        relay.var("x")
    with pytest.raises(AttributeError, match="no schedule, and it gets one"):
        auto_scheduler.SearchTask()
    with pytest.raises(tvm.TVMError, match=r"(?s)test_surroundings.py.*no `tvm.topi.utils.get_const_tuple`"):
        get_const_tuple(())
    with pytest.raises(AttributeError, match=r"no `tvm.dlight.gpu.Nothing`\nhelp: `Fallback`"):
        tvm.dlight.gpu.Nothing()
