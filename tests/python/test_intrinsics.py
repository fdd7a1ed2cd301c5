"""Every intrinsic of a GPU has a test of its numbers, which runs on the simulator or on a GPU alike."""

import importlib
import inspect
import pathlib

from treadle import _core

WITHOUT_NUMBERS = {
    "cuda.func_call",  # the simulator cannot run CUDA C
    "ptx.tensor_map_parameter",  # what lowering makes of each `ptx.tensor_map`
}


def test_each_intrinsic_has_a_test_that_is_marked_with_it():
    files = [path for path in pathlib.Path(__file__).parent.glob("test_*.py") if "mark.intrinsics" in path.read_text()]
    members = [member for path in files for member in vars(importlib.import_module(path.stem)).values()]
    marks = [mark for test in members if inspect.isfunction(test) for mark in getattr(test, "pytestmark", ())]
    tested = {name for mark in marks if mark.name == "intrinsics" for name in mark.args}
    assert set(_core.gpu_intrinsics()) - tested == WITHOUT_NUMBERS
