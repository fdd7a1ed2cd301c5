"""Runs Metal source with no Apple machine: clang compiles it as C++, against `metal_stdlib` in this folder.

`launch` plays the application. It knows a function only by its launch description, and a kernel by its attributes.
"""

import ctypes
import functools
import hashlib
import os
import platform
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import treadle as td

from .attributes import read_kernels

__all__ = ["CLANG", "call", "launch", "read_kernels"]

CLANG = next(filter(None, (shutil.which(f"clang++-{version}") for version in range(19, 30))), None)

_HERE = Path(__file__).parent
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "treadle-metal-shim"
_KERNEL_OPTIONS = [
    *("-x", "c++", "-std=c++14", "-O0", "-nostdinc", "-nostdlib", "-I.", "-fsigned-char", "-fno-builtin"),
    "-Werror=double-promotion",
    *("-fsanitize=signed-integer-overflow,shift-exponent,array-bounds", "-fsanitize-minimal-runtime"),
    *(["-mf16c"] if platform.machine() == "x86_64" else []),
]
_THREADGROUP_SLOT = 31  # after the buffers
_BUILT_INS = {
    "threadgroup_position_in_grid": "uint3{group[0], group[1], group[2]}",
    "thread_position_in_threadgroup": "uint3{place[0], place[1], place[2]}",
    "thread_index_in_simdgroup": "lane",
}
_MARGIN = 64
_FILLER = 0xA5
_MOST_FILLED = 1 << 20  # at each end, since the rest of a huge buffer takes no room until it is touched


def _load(text, options, mode=ctypes.DEFAULT_MODE):
    assert CLANG, "the tests of Metal need clang 19 or later"
    command = [CLANG, "-shared", "-fPIC", *options, "-"]
    inputs = [*command, os.stat(CLANG).st_mtime, (_HERE / "metal_stdlib").read_text(), text]
    path = _CACHE / f"{hashlib.sha256(repr(inputs).encode()).hexdigest()}.so"
    if not path.exists():
        _CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_CACHE) as folder:  # another process must not see half a library
            built = Path(folder) / path.name
            result = subprocess.run([*command, "-o", built], input=text, text=True, capture_output=True, cwd=_HERE)
            assert result.returncode == 0, f"{text[-20000:]}\n{result.stderr[:5000]}"
            built.replace(path)
    return ctypes.CDLL(str(path), mode)


@functools.cache
def _launcher():
    options = ["-x", "c++", "-std=c++20", "-O1", "-U_FORTIFY_SOURCE", "-Wl,--no-as-needed", "-lm"]
    function = _load((_HERE / "threads.cpp").read_text(), options, ctypes.RTLD_GLOBAL).shim_launch
    function.restype = ctypes.c_char_p
    return function


def _argument(parameter):
    if parameter.attribute in _BUILT_INS:
        return _BUILT_INS[parameter.attribute]
    slot = _THREADGROUP_SLOT if parameter.attribute == "threadgroup" else parameter.index
    return f"{'*' if parameter.type.endswith('&') else ''}({parameter.type[:-1]}*)buffers[{slot}]"


@functools.lru_cache(maxsize=64)
def _compile(source):
    _launcher()
    kernels = read_kernels(source)
    text = re.sub(r"\[\[.*?\]\]", "", source)
    # One array for all the threads is what C++ calls static.
    text = re.sub(r"^(  alignas\(\d+\)) (threadgroup \w+ \w+\[)", r"\1 static \2", text, flags=re.MULTILINE)
    for name, kernel in kernels.items():
        text += f'extern "C" void enter_{name}(void** buffers, uint* group, uint* place, uint lane) {{\n'
        text += f"  {name}({', '.join(map(_argument, kernel.parameters))});\n}}\n"
    return _load(text, _KERNEL_OPTIONS), kernels


class _Memory:
    """Uninitialised and aligned, between margins that must stay as they are."""

    def __init__(self, size):
        self._all = np.empty(size + 3 * _MARGIN, "uint8")
        self._all[:_MOST_FILLED] = self._all[-_MOST_FILLED:] = _FILLER
        self._start = _MARGIN + -self._all.ctypes.data % _MARGIN
        self.bytes = self._all[self._start : self._start + size]
        self.address = self._all.ctypes.data + self._start

    def check_margins(self):
        margins = np.concatenate([self._all[: self._start], self._all[self._start + len(self.bytes) :]])
        assert (margins == _FILLER).all(), "a kernel wrote outside its memory"


def launch(description, arguments):
    """Does what the description says. `arguments` are the NumPy arrays and scalars for which it was made."""
    workspaces = [_Memory(workspace["bytes"]) for workspace in description["workspaces"]]
    for step in description["launches"]:
        library, kernels = _compile(description["source"])
        kernel = kernels[step["kernel"]]
        addresses = {}
        for buffer in step["buffers"]:
            is_workspace = "workspace" in buffer
            start = (
                workspaces[buffer["workspace"]].address if is_workspace else arguments[buffer["argument"]].ctypes.data
            )
            addresses[buffer["index"]] = start + buffer["offset"]
        if step["scalars"]:
            values = bytes.fromhex(step["scalars"]["hex"])
            scalars = _Memory(len(values))
            scalars.bytes[:] = list(values)
            addresses[step["scalars"]["index"]] = scalars.address
        shared = _Memory(step["threadgroup_memory_bytes"])
        assert set(addresses) == kernel.indices("buffer")
        assert kernel.indices("threadgroup") == ({0} if len(shared.bytes) else set()) and len(shared.bytes) % 16 == 0
        assert np.prod(step["threads_per_threadgroup"]) <= min(kernel.most_threads, 1024)

        fault = _launcher()(
            getattr(library, f"enter_{step['kernel']}"),
            (ctypes.c_void_p * (_THREADGROUP_SLOT + 1))(*map(addresses.get, range(_THREADGROUP_SLOT)), shared.address),
            (ctypes.c_uint32 * 3)(*step["threadgroups"]),
            (ctypes.c_uint32 * 3)(*step["threads_per_threadgroup"]),
            bool(re.search(r"_barrier\(|simd_shuffle\(", description["source"])),
        )
        assert fault is None, f"{description['source']}\nhas {fault.decode()}"
        shared.check_margins()
    for workspace in workspaces:
        workspace.check_margins()


def call(executable, *arguments):
    """Copies writeable NumPy arrays to memory of their own, launches, and copies them back in place.

    Returns False instead for a function that calls registered ones, which no description covers.
    """
    arrays = {id(each): each for each in arguments if isinstance(each, np.ndarray) and each.flags.writeable}
    memories = {key: _Memory(array.nbytes) for key, array in arrays.items()}
    copies = {key: memories[key].bytes.view(array.dtype).reshape(array.shape) for key, array in arrays.items()}
    for key, array in arrays.items():
        copies[key][...] = array
    arguments = [copies.get(id(argument), argument) for argument in arguments]
    try:
        description = executable.describe_launches(*arguments)
    except td.ArgumentError as error:
        if "has no calls of registered functions" in str(error):
            return False
        raise
    launch(description, arguments)
    for key, array in arrays.items():
        memories[key].check_margins()
        array[...] = copies[key]
    return True
