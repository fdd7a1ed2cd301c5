"""What `treadle doctor` prints: each target's compiler and devices, and what to install where one is missing."""

import itertools
import os
import textwrap
from collections.abc import Iterator

from treadle import _core
from treadle._target import Target

_WIDTH = 100
_REMEDIES = {
    "cuda": "install NVIDIA's driver, version 525 or later. With no GPU, TREADLE_SIMULATE=cuda gives a simulated one",
    "opencl": "install the loader (`apt-get install ocl-icd-libopencl1`) and a driver: `intel-opencl-icd`, "
    "`mesa-opencl-icd`, your GPU vendor's, or `pocl-opencl-icd` for the CPU",
    "vulkan": "install the loader (`apt-get install libvulkan1`) and a driver: your GPU vendor's, or "
    "`mesa-vulkan-drivers`, which has Intel's, AMD's and one for the CPU",
    "metal": "there is nothing to install: an application launches the source, as `describe_launches` says. "
    "TREADLE_SIMULATE=metal gives a simulated device",
}
_NVRTC_REMEDY = "run `pip install 'treadle[cuda]'`, or set TREADLE_NVRTC_DIR to the folder that holds libnvrtc"
_FEATURES = ["float16", "float64", "int8", "int16", "int64"]

_Row = tuple[str, str]


def _compiler(kind: str) -> Iterator[_Row]:
    if kind != "cuda":
        sources = {"opencl": "each driver's own", "vulkan": "glslang, built in", "metal": "none: treadle gives source"}
        yield "compiler", sources[kind]
    elif version := _core.nvrtc_version():
        yield "compiler", f"NVRTC {version}"
    else:
        yield "missing", "NVRTC 12 or 13"
        yield "help", _NVRTC_REMEDY


def _description(device: _core.Device) -> Iterator[_Row]:
    yield str(device), ", ".join(filter(None, [device.device_name, device.driver]))
    target = Target.from_device(device).attrs
    threads, shared_bytes = device.max_threads_per_block, device.max_shared_memory_per_block or 0
    yield "", f"{threads} threads and {shared_bytes >> 10} KiB of shared memory a block"
    if lacking := [name for name in _FEATURES if not target[f"supports_{name}"]]:
        yield "", f"no arithmetic in {', '.join(lacking)}"


def _devices(kind: str) -> Iterator[_Row]:
    try:
        _core.device(kind).sync()  # the runtime knows best why there is none
        for device in itertools.takewhile(lambda one: one.exist, (_core.device(kind, i) for i in itertools.count())):
            yield from _description(device)
    except _core.DeviceError as error:
        yield "missing", str(error).partition("\n")[0]
        yield "help", _REMEDIES[kind]


def _section(kind: str, rows: list[_Row]) -> str:
    lines = (
        textwrap.fill(text, _WIDTH, initial_indent=f"  {label:10}", subsequent_indent=12 * " ", break_on_hyphens=False)
        for label, text in rows
    )
    return "\n".join([kind, *lines])


def report() -> str:
    processor = f"{_core.resolved_arch('llvm')}, {_core._configured_threads()} threads"
    sections = [_section("llvm", [("compiler", "LLVM, built in"), ("cpu:0", processor)])]
    sections += [_section(kind, [*_compiler(kind), *_devices(kind)]) for kind in _REMEDIES]
    return "\n".join([f"treadle in {os.path.dirname(_core.__file__)}", *sections])
