"""C and C++ programs outside the checkout, built against the Python package's runtime or an installed treadle."""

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
