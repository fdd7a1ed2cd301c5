"""Code for AArch64, compiled by clang and run under qemu."""

import platform
import shutil
import subprocess

import numpy as np
import pytest

import treadle as td
from treadle import te
from treadle._bench import programs, references

TARGET = "llvm -mtriple=aarch64-linux-gnu"

pytestmark = pytest.mark.skipif(platform.machine() == "aarch64", reason="the whole suite runs on it")

# It reads the tensors from its input and writes them back, and needs no C library for Arm.
DRIVER = r"""
static char memory[1 << 24] __attribute__((aligned(64))), *unused = memory;
void* treadle_allocate(long bytes) { return (unused += (bytes + 63) / 64 * 64) - (bytes + 63) / 64 * 64; }
void treadle_release(void* block) {}
int treadle_parallel_for(int (*task)(long, long, void*), long count, void* values) { return task(0, count, values); }
void* memcpy(void* to, const void* from, unsigned long n) { while (n--) ((char*)to)[n] = ((char*)from)[n]; return to; }
void* memset(void* to, int byte, unsigned long count) { while (count--) ((char*)to)[count] = byte; return to; }
int kernel(void** arguments) __asm__("kernel.main_kernel");

static long system_call(long number, long first, void* second, long third) {
  register long x8 __asm__("x8") = number, x0 __asm__("x0") = first, x1 __asm__("x1") = (long)second,
                x2 __asm__("x2") = third;
  __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
  return x0;
}

void _start(void) {
  enum { read = 63, write = 64, exit = 93 };
  static const long sizes[] = {SIZES};
  static void* tensors[sizeof sizes / sizeof *sizes];
  int last = sizeof sizes / sizeof *sizes - 1;
  for (int i = 0; i <= last; ++i) {
    char* tensor = tensors[i] = treadle_allocate(sizes[i]);
    for (long done = 0; done < sizes[i];) done += system_call(read, 0, tensor + done, sizes[i] - done);
  }
  int status = kernel(tensors);
  char* result = tensors[last];
  for (long done = 0; done < sizes[last];) done += system_call(write, 1, result + done, sizes[last] - done);
  system_call(exit, status, 0, 0);
}
"""


@pytest.mark.skipif(
    not all(map(shutil.which, ["clang-19", "ld.lld-19", "qemu-aarch64"])), reason="needs clang and qemu"
)
@pytest.mark.parametrize(
    ("name", "dtype", "sizes"),
    [
        ("matmul_bias_gelu", "float32", (67, 45, 301)),
        ("convolution", "float32", (2, 9, 12)),
        ("softmax", "float32", (37, 211)),
        ("column_sum", "float32", (301, 45)),
        ("transpose", "float16", (67, 131)),
    ],
)
def test_a_program_is_right_on_arm(tmp_path, name, dtype, sizes):
    tensors = getattr(programs, name)(te, dtype, *sizes)
    random = np.random.default_rng(0)
    arrays = [random.standard_normal([*map(int, each.shape)]).astype(dtype) for each in tensors]
    (tmp_path / "kernel.ll").write_text(td.compile(te.create_prim_func(tensors), TARGET).source)
    (tmp_path / "driver.c").write_text(DRIVER.replace("SIZES", ", ".join(str(each.nbytes) for each in arrays)))
    options = "--target=aarch64-linux-gnu -O1 -ffreestanding -nostdlib -static -fuse-ld=lld-19 -Wno-override-module"
    subprocess.run(["clang-19", *options.split(), "kernel.ll", "driver.c", "-o", "program"], cwd=tmp_path, check=True)
    output = subprocess.check_output(["qemu-aarch64", tmp_path / "program"], input=b"".join(map(bytes, arrays)))
    expected = getattr(references, name)(np, *(each.astype("float64") for each in arrays[:-1]))
    result = np.frombuffer(output, dtype).reshape(expected.shape)
    np.testing.assert_allclose(result, expected, 1e-5, 1e-5 * abs(expected).max())


def test_tiles_fill_arms_registers_and_a_call_here_is_refused():
    executable = td.compile(te.create_prim_func(programs.matmul(te, "float32", 96, 64, 8)), TARGET)
    rows, columns = map(int, executable.explain().groups[0].facts["tile in registers"].split(" x "))
    assert 16 < rows * columns // 4 < 32
    with pytest.raises(td.DeviceError, match="cannot run code for aarch64"):
        executable(np.ones((96, 8), "float32"), np.ones((64, 8), "float32"), np.empty((96, 64), "float32"))
