"""A process that compiles and calls for ever does not grow. `TREADLE_TEST_COMPILES=10000` is the full check."""

import os
import subprocess
import sys

import pytest

MEASURE = """
import ctypes, gc, sys
import numpy as np
import treadle as td
from treadle import te

class Heap(ctypes.Structure):
    _fields_ = [("numbers", ctypes.c_size_t * 10)]

mallinfo2 = ctypes.CDLL(None).mallinfo2
mallinfo2.restype = Heap

def bytes_in_use():
    gc.collect()
    heap = mallinfo2().numbers
    with open("/proc/self/maps") as maps:
        code = [line.split()[0].split("-") for line in maps if line.split()[1:2] == ["r-xp"]]
    return heap[4] + heap[7] + sum(int(end, 16) - int(start, 16) for start, end in code)

target, folder, compiles = sys.argv[1], sys.argv[2], int(sys.argv[3])
device = td.device(target)
x, y = td.tensor(np.arange(-5, 6, dtype="int32"), device), td.empty(1, "int32", device)

def work(numbers):
    for number in numbers:
        A, k = te.placeholder((11,), "int32", f"A{number}"), te.reduce_axis((0, 11))
        B = te.compute((1,), lambda i: te.sum(A[k] * A[k] + number, k), f"B{number}")
        executable = td.compile(td.IRModule({f"f{number}": te.create_prim_func([A, B])}), target)
        if target == "llvm" and number % 2:
            executable.export_library(folder + "/library")
            executable = td.load_module(folder + "/library")
        for _ in range(100):
            executable(x, y)
        assert y.numpy()[0] == 110 + 11 * number

work(range(-30, 0))
before = bytes_in_use()
work(number // 2 for number in range(compiles))  # on a CPU, every other one is in the cache
print(bytes_in_use() - before)
"""


@pytest.mark.parametrize(("kind", "few"), [("llvm", "200"), ("cuda", "20")])
def test_compiles_and_calls_leave_nothing_behind(kind, few, tmp_path):
    """NVRTC and the drivers keep a little of each compile, so the GPU is simulated, with no NVRTC."""
    settings = {
        "TREADLE_CACHE": "1",
        "TREADLE_CACHE_DIR": str(tmp_path),
        "TREADLE_CACHE_MB": "1",
        "TREADLE_SIMULATE": "cuda",
        "TREADLE_NVRTC_DIR": str(tmp_path),
        "PYTHONMALLOC": "malloc",
        "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0",  # what it holds would count as in use
    }
    command = [sys.executable, "-c", MEASURE, kind, tmp_path, os.environ.get("TREADLE_TEST_COMPILES", few)]
    growth = subprocess.run(command, env=os.environ | settings, stdout=subprocess.PIPE, check=True).stdout
    print(f"{int(growth)} bytes")
    assert int(growth) < 8 << 10
