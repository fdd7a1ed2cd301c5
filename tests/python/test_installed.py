"""C and C++ programs outside the checkout, built against the Python package's runtime or an installed treadle."""

import ctypes
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import treadle as td
from treadle import te
from treadle.script import tirx as T

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build/dev"
CMAKE = shutil.which("cmake", path=os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]))
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]

pytestmark = pytest.mark.skipif(not shutil.which("cc") or not (ROOT / "examples").exists(), reason="needs a C compiler")


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


def config(*options):
    return output_of(sys.executable, "-m", "treadle", "config", *options)


@pytest.fixture(scope="module")
def flags():
    return shlex.split(config("--cflags", "--libs"))


@pytest.fixture(autouse=True)
def _outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build_the_c_example(target, flags):
    shutil.copytree(ROOT / "examples/c", ".", dirs_exist_ok=True)
    output_of(sys.executable, "export.py", target)
    output_of("cc", "-std=c99", *STRICT, "main.c", *flags, "-lm")


def test_a_c_program_runs_an_exported_kernel(target, flags):
    if target == "metal" or td.device(target).is_simulated:
        pytest.skip(f"libraries for {target} need a real device and a runtime")
    build_the_c_example(target, flags)
    assert output_of("./a.out", target) == "0 of 111 results are wrong"


def test_the_runtime_library_needs_only_the_systems_libraries():
    library = Path(config("--libdir")) / "libtreadle_runtime.so"
    needed = re.findall(r"NEEDED.*\[(\w[\w+]*)", output_of("readelf", "--dynamic", library))
    assert "libc" in needed and set(needed) <= {"libstdc++", "libm", "libgcc_s", "libc", "ld"}
    exported = output_of("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split()
    header = (Path(config("--prefix")) / "include/treadle/runtime.h").read_text()
    assert sorted(exported) == sorted(re.findall(r"^TREADLE_API .*?(treadle_\w+)\(", header, re.MULTILINE))


@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu-user")
@pytest.mark.parametrize(("processor", "lacks"), [("x86-64-v3", "avx, avx2, bmi"), ("x86-64-v2", None)])
def test_an_older_processor_runs_a_library_or_says_what_it_lacks(processor, lacks, flags):
    build_the_c_example(f"llvm -mcpu={processor}", flags)
    result = subprocess.run(["qemu-x86_64", "-cpu", "Nehalem", "a.out"], capture_output=True, text=True)
    assert result.returncode == (1 if lacks else 0)
    assert f"processor lacks {lacks}" in result.stderr if lacks else result.stdout.startswith("0 of 111")


def test_any_names_give_a_header_that_compiles_and_calls_the_right_functions(flags):
    odd = '"); */ ??/\n#error é\\'

    def filled(value):
        names = ["int", "NULL", "library", "", "__LINE__", "1", odd, odd + "!"]
        types = ["int8", "uint64", "bool", "float16", "float64", "int32", "uint8", "int64"]
        scalars = [te.var(name, dtype) for name, dtype in zip(names, types, strict=True)]
        total = sum((scalar.astype("float64") for scalar in scalars), te.const(value, "float64"))
        return te.create_prim_func([*scalars, te.compute((te.var(odd),), lambda i: total, odd)])

    module = td.IRModule({"a b": filled(100), "a_b": filled(200), odd: filled(300)})
    td.compile(module).export_library("my $(lib).so")
    Path("main.c").write_text("""
        #include <stdio.h>
        #include "my $(lib).so.h"
        #define SHOW(name) (name(library, -1, 2, true, 0.5f, 0.25, 3, 255, -4, &out, NULL) || printf("%g ", result) < 0)
        int main(void) {
          double result;
          int64_t one = 1;
          DLTensor out = {&result, {kDLCPU, 0}, 1, {kDLFloat, 64, 1}, &one, NULL, 0};
          TreadleLibrary* library;
          return treadle_load("my $(lib).so", &library) ||
                 SHOW(td_my_lib_a_b_2) || SHOW(td_my_lib_a_b) || SHOW(td_my_lib_error);
        }
    """)
    for language in (["-std=c99"], ["-xc++", "-std=c++11"]):
        output_of("cc", *language, *STRICT, "main.c", *flags)
        assert output_of("./a.out") == "356.75 456.75 556.75"


def test_a_kernel_calls_the_programs_own_function_or_says_how_it_could(flags):
    Path("own.c").write_text("int shipping_triple(int x) { return 3 * x; }")
    output_of("cc", "-shared", "-fPIC", "own.c", "-o", "own.so")
    ctypes.CDLL("./own.so", ctypes.RTLD_GLOBAL)
    tripled = te.compute((1,), lambda i: T.call_extern("int32", "shipping_triple", i - 7))
    td.compile(te.create_prim_func([tripled])).export_library("k.tdl")
    Path("main.c").write_text("""
        #include <stdio.h>
        #include "k.tdl.h"
        int main(void) {
          int32_t result;
          int64_t one = 1;
          DLTensor out = {&result, {kDLCPU, 0}, 1, {kDLInt, 32, 1}, &one, NULL, 0};
          TreadleLibrary* library;
          if (treadle_load("k.tdl", &library) || td_k_main(library, &out, NULL)) puts(treadle_last_error());
          else printf("%d", result);
        }
    """)
    output_of("cc", "main.c", "own.c", *flags)
    assert re.search(r"(?s)`shipping_triple`.*-rdynamic", output_of("./a.out"))
    output_of("cc", "main.c", "own.c", "-rdynamic", *flags)
    assert output_of("./a.out") == "-21"


def test_opencl_and_vulkan_tensors_must_lie_in_treadles_own_memory(gpu, flags):
    if gpu not in ("opencl", "vulkan"):
        pytest.skip("its memory has addresses")
    Path("main.c").write_text("""
        #include <stdio.h>
        #include <treadle/runtime.h>
        #define SHOW(to) puts(treadle_copy(to, &host) ? treadle_last_error() : "copied")
        int main(void) {
          static float data[1000];
          int64_t few = 4, many = 1000;
          DLTensor host = {data, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &few, NULL, 0}, view = host, *own;
          view.device.device_type = KIND;
          SHOW(&view);
          if (treadle_empty(1, &few, host.dtype, view.device, &own)) return 1;
          SHOW(own);
          view.data = own->data;
          view.shape = host.shape = &many;
          SHOW(&view);
        }
    """)
    output_of("cc", f"-DKIND={'kDLOpenCL' if gpu == 'opencl' else 'kDLVulkan'}", "main.c", *flags)
    foreign, own, overlong = output_of("./a.out").splitlines()
    assert "not from `treadle_empty`" in foreign and own == "copied" and "(1000,) reaches outside" in overlong


def test_a_c_call_is_queued_on_the_callers_stream(cuda_torch, flags):
    """Only what is queued on the capturing stream waits for the graph's replay."""
    torch = cuda_torch
    shutil.copytree(ROOT / "examples/c", ".", dirs_exist_ok=True)
    output_of(sys.executable, "export.py", "cuda")
    Path("norm.c").write_text("""
        #include "kernels.tdl.h"
        int norm(void* x, void* y, void* stream) {
          TreadleLibrary* library;
          int64_t shape[] = {3, 100003};
          DLTensor in = {x, {kDLCUDA, 0}, 2, {kDLFloat, 32, 1}, shape, NULL, 0}, out = in;
          out.data = y;
          return treadle_load("kernels.tdl", &library) || td_kernels_rms_norm(library, &in, 0.25f, &out, stream);
        }
    """)
    output_of("cc", "-shared", "-fPIC", "norm.c", "-o", "norm.so", *flags)
    norm = ctypes.CDLL("./norm.so").norm
    x, y = torch.randn(3, 100003, device="cuda"), torch.zeros(3, 100003, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        status = norm(*map(ctypes.c_void_p, (x.data_ptr(), y.data_ptr(), torch.cuda.current_stream().cuda_stream)))
    assert status == 0 and not y.any()
    graph.replay()
    torch.testing.assert_close(y, x * torch.rsqrt((x * x).mean(1, keepdim=True) + 0.25))


def test_the_runtimes_cpp_header_needs_only_cpp17(flags):
    output_of("c++", "-std=c++17", *STRICT, "-fsyntax-only", flags[0], ROOT / "examples/cpp/load.cpp")


def build_the_cpp_examples(prefix):
    shutil.copytree(ROOT / "examples/cpp", "project")
    output_of(
        CMAKE, "-S", "project", "-B", ".", f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_CXX_FLAGS={' '.join(STRICT)}"
    )
    output_of(CMAKE, "--build", ".")


@pytest.mark.skipif(not CMAKE or not (BUILD / "src/api/libtreadle.so").exists(), reason="needs the checkout's build")
def test_a_cmake_project_builds_against_an_installed_treadle(tmp_path):
    output_of(CMAKE, "--install", BUILD, "--prefix", "first")
    os.rename("first", "moved")
    build_the_cpp_examples(tmp_path / "moved")
    assert output_of("./matmul") == "58 24 -83 10"
    assert output_of("./load") == "58 24"
    shutil.rmtree("moved")


@pytest.mark.skipif(not CMAKE, reason="needs CMake")
def test_a_cmake_project_builds_against_the_python_package():
    build_the_cpp_examples(config("--prefix"))
    A, B, k = te.placeholder((1, 3)), te.placeholder((3, 2)), te.reduce_axis((0, 3))
    product = te.create_prim_func([A, B, te.compute((1, 2), lambda i, j: te.sum(A[i, k] * B[k, j], k))])
    td.compile(td.IRModule({"matmul": product})).export_library("matmul.tdl")
    assert output_of("./load") == "58 24"


@pytest.mark.skipif(not (ROOT / "docs/cpp.md").exists(), reason="needs the manual")
def test_the_manuals_c_and_cpp_are_what_runs(flags):
    def block(page, language):
        return re.search(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S)[1]

    assert " ".join(block("cpp.md", "cpp").split()) in " ".join((ROOT / "examples/cpp/matmul.cpp").read_text().split())
    exec(block("shipping.md", "python"), {})
    include, statements = block("shipping.md", "c").split("\n", 1)
    Path("main.c").write_text(f"""{include}
        #include <stdio.h>
        int main(void) {{
          float data[] = {{1, -2, 0, 0}};
          int64_t n = 2;
          DLTensor x = {{data, {{kDLCPU, 0}}, 1, {{kDLFloat, 32, 1}}, &n, NULL, 0}}, y = x;
          y.byte_offset = 8;
          {statements}
          printf("%g %g", data[2], data[3]);
        }}
    """)
    output_of("cc", "main.c", *flags)
    assert output_of("./a.out") == "2 -4"
