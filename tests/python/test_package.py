"""The package as a user meets it: its names, its optional parts and the examples in its manual."""

import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest
from targets import TARGETS

import treadle as td

ROOT = Path(__file__).parent.parent.parent
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def examples_in(page):
    return EXAMPLE.findall(page.read_text())


# Tests that were copied beside a wheel have no manual, and pytest skips an empty list of cases.
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if (ROOT / "docs/runtime.md").exists() else []


def python(*arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("page", [page for page in PAGES if examples_in(page)], ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # some write files
    program = tmp_path / "examples.py"
    program.write_text("\n".join(examples_in(page)))
    needs_pytorch = "import torch" in program.read_text() and pytest.importorskip("torch")
    result = python(program, TREADLE_SIMULATE="" if needs_pytorch else "cuda,metal")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("module", [td, td.ir, td.te], ids=lambda module: module.__name__)
def test_a_class_is_shown_by_a_public_name(module):
    for member in (getattr(module, name) for name in module.__all__):
        if isinstance(member, type):
            assert member.__name__ in sys.modules[member.__module__].__all__
            assert pickle.loads(pickle.dumps(member)) is member


def test_what_schedules_and_timers_return_can_be_named():
    function = td.te.create_prim_func([td.te.compute((4,), lambda i: i, "B")])
    schedule = td.Schedule(function)
    assert isinstance(schedule.get_block("B"), td.BlockRV) and isinstance(schedule.get_loops("B")[0], td.LoopRV)
    timer = td.compile(function, target="llvm").time_evaluator("main", td.cpu())
    assert isinstance(timer, td.TimeEvaluator) and isinstance(timer(td.empty(4, "int32")), td.Timing)


def test_without_nvrtc_compiling_for_cuda_says_what_to_install(tmp_path):
    program = "import treadle as td; td.compile(td.te.create_prim_func([td.te.compute((4,), lambda i: i)]), 'cuda')"
    message = python("-c", program, TREADLE_NVRTC_DIR=str(tmp_path), TREADLE_SIMULATE="").stderr
    assert re.search(r"treadle.DeviceError: .*needs NVRTC.*\nhelp: .*treadle\[cuda\]", message), message


def doctor(**environment):
    """Its section on each target, with lines joined."""
    result = python("-m", "treadle", "doctor", **environment)
    assert result.returncode == 0, result.stderr
    return {name: " ".join(text.split()) for name, text in re.findall(r"^(\w+)\n((?:  .*\n)+)", result.stdout, re.M)}


def test_the_doctor_lists_the_devices_that_are_there():
    sections = doctor(TREADLE_SIMULATE="cuda,metal")
    assert list(sections) == ["llvm", "cuda", "opencl", "vulkan", "metal"]
    assert "(simulated)" in sections["cuda"] and "no arithmetic in float64" in sections["metal"]
    for device in (td.device(target) for target in TARGETS if target in ("opencl", "vulkan")):
        assert " ".join(f"{device} {device.device_name}".split()) in sections[device.type]
        assert "missing" not in sections[device.type]


def test_the_doctor_says_what_to_install_for_each_thing_that_is_missing(tmp_path):
    folders = dict.fromkeys(
        ["TREADLE_NVRTC_DIR", "OCL_ICD_VENDORS", "VK_ICD_FILENAMES", "VK_DRIVER_FILES"], str(tmp_path)
    )
    sections = doctor(TREADLE_SIMULATE="", CUDA_VISIBLE_DEVICES="", OCL_ICD_FILENAMES="", **folders)
    assert "treadle[cuda]" in sections["cuda"] and "install NVIDIA's driver" in sections["cuda"]
    assert "pocl-opencl-icd" in sections["opencl"] and "mesa-vulkan-drivers" in sections["vulkan"]
    assert "TREADLE_SIMULATE=metal" in sections["metal"]
