import numpy as np
import pytest

import treadle as td
from treadle.script import tirx as T


@T.prim_func
def double(A: T.Buffer((4099,), "float32")):
    for i in range(4099):
        A[i] *= 2


def test_text_tags_and_dicts_name_the_same_target():
    assert td.Target("cuda  --arch=sm_86") == td.Target("nvidia/geforce-rtx-3090-ti")
    assert td.Target({"kind": "cuda", "arch": "sm_86"}) == td.Target("cuda -arch=sm_86")
    assert td.Target({"kind": "llvm", "mattr": ["+avx2", "+fma"]}).attrs == {"mattr": "+avx2,+fma"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tpu", "unknown target `tpu`"),
        ("", "unknown target"),
        ("cuda -arc=sm_80", "has no option `arc`"),
        ("cuda sm_80", "cannot read `sm_80`"),
        ("cuda -arch=hopper", "not a CUDA architecture"),
        ("cuda -max_num_threads=-1", "positive integer"),
        ('{"kind": ', "is an object with"),
    ],
)
def test_a_malformed_target_is_explained(text, message):
    with pytest.raises(td.ProgramError, match=message):
        td.Target(text)


def test_with_sets_the_default_target():
    with td.Target("cuda") as target:
        assert td.Target.current() is target
        assert "__global__" in td.compile(double).source
    assert td.Target.current() is None
    assert "__global__" not in td.compile(double).source


@pytest.mark.parametrize("arch", ["sm_80", "sm_86", "sm_89", "sm_90", "sm_90a"])
def test_compiles_for_a_gpu_that_need_not_be_present(arch):
    assert "float4" in td.compile(double, f"cuda -arch={arch}").source


def test_the_automatic_schedule_stays_within_the_targets_limits():
    assert "__launch_bounds__(64)" in td.compile(double, "cuda -max_num_threads=64").source


def test_the_automatic_schedule_can_be_turned_off():
    a = np.arange(4099, dtype="float32")
    td.compile(double, "llvm", auto_schedule=False)(a)
    np.testing.assert_array_equal(a, np.arange(4099) * 2)
    with pytest.raises(td.ProgramError, match="outside every kernel"):
        td.compile(double, "cuda", auto_schedule=False)


def test_compile_says_what_it_takes():
    with pytest.raises(td.ArgumentError, match="PrimFunc or an IRModule, not function"):
        td.compile(lambda: None)
