"""What is OpenCL's alone: its target, its runtime and Oclgrind's verdict. The shared suite has the rest."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hardware import distinct
from targets import needs

import treadle as td
from treadle import te
from treadle.script import tirx as T

pytestmark = needs("opencl")

HERE = Path(__file__).parent
OCLGRIND = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")


def elementwise(function, dtype="float32", size=1003):
    A = te.placeholder((size,), dtype, "A")
    return te.create_prim_func([A, te.compute(A.shape, lambda i: function(A[i]), "B")])


def kernel_of(statement, dtype="int32"):
    return td.script.from_source(f"""
        @T.prim_func
        def main(A: T.Buffer((64,), "{dtype}"), B: T.Buffer((64,), "{dtype}")):
            for t in T.thread_binding(64, "threadIdx.x"):
                {statement}
    """)


def python(*arguments, vendors, **environment):
    """With only the drivers that the folder `vendors` lists."""
    environment = {**os.environ, "OCL_ICD_VENDORS": f"{vendors}/", "OCL_ICD_FILENAMES": "", **environment}
    return subprocess.run([sys.executable, *arguments], env=environment, cwd=HERE, text=True, capture_output=True)


@pytest.mark.parametrize(
    "name", ["opencl -device=intel_graphics", "opencl -device=mali -model=rk3399 -keys=mali", "opencl -from_device=0"]
)
def test_a_target_may_name_its_device_as_tvm_does(run, name):
    a, b = distinct(1003), np.zeros(1003, "int32")
    run(elementwise(lambda x: x // -3, "int32"), name, a, b)
    np.testing.assert_array_equal(b, a // -3)


def test_limits_come_from_the_device_unless_the_target_gives_them():
    device = td.opencl()
    limits = device.max_threads_per_block, device.max_shared_memory_per_block
    for target in (td.Target("opencl"), td.Target.from_device(device)):
        assert (target.max_num_threads, target.max_shared_memory_per_block) == limits
    narrow = td.Target("opencl -max_num_threads=24")
    assert (narrow.max_num_threads, narrow.max_shared_memory_per_block) == (24, limits[1])
    with pytest.raises(td.DeviceError, match="describes the device opencl:63, which is not present"):
        td.compile(elementwise(abs), "opencl -from_device=63")
    assert td.device(td.Target("opencl -from_device=63 -keys=mali")) == td.opencl(63)


def test_with_no_driver_a_program_compiles_within_modest_limits_but_cannot_run(tmp_path):
    program = """if True:
        import treadle as td
        target, source = td.Target("opencl"), td.te.create_prim_func([td.te.compute((4,), lambda i: i)])
        print(td.opencl().exist, target.max_num_threads, target.max_shared_memory_per_block)
        print("kernel void" in td.compile(source, target).source)
        td.empty(4, "int32", td.opencl())
    """
    result = python("-c", program, vendors=tmp_path)
    assert result.stdout.split() == ["False", "256", "32768", "True"]
    assert "found no driver that has a device" in result.stderr and "treadle doctor" in result.stderr


@pytest.mark.parametrize(
    ("statement", "dtype", "option", "reason"),
    [
        ("B[t] = A[t]", "float64", "supports_float64", "no float64"),
        ("B[t] = T.exp(T.float64(A[t]))", "float32", "supports_float64", "no float64"),
        ("B[t] = A[t]", "int64", "supports_int64", "no int64"),
        ("T.cuda.atomic_add(B.data, A[t])", "int64", "supports_int64_atomics", "no 64-bit atomics"),
        ("T.cuda.atomic_add(B.data, A[t])", "float64", "supports_int64_atomics", "no 64-bit atomics"),
        ("assert A[t] > 0, 'negative'", "int32", "supports_float16", "no `assert`"),
        ("T.cuda.nano_sleep(A[t])", "int32", "supports_float16", "no `cuda.nano_sleep`"),
    ],
)
def test_what_the_target_lacks_is_refused_by_name(statement, dtype, option, reason):
    with pytest.raises(td.ProgramError, match=reason):
        td.compile(kernel_of(statement, dtype), f"opencl -{option}=0")


def test_float16_needs_no_extension_and_no_64_bit_type(run):
    a = np.arange(2**16, dtype="uint16").view("float16")
    b = np.zeros_like(a)
    function = elementwise(lambda x: x * T.float16(0.3), "float16", a.size)
    source = run(function, "opencl -supports_float16=0 -supports_float64=0 -supports_int64=0", a, b).source
    assert not any(word in source for word in ("EXTENSION", "long", "double"))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(b, a * np.float16(0.3))


def test_a_launch_beyond_the_devices_limits_gives_them_and_leaves_it_usable(call):
    @T.prim_func
    def reverse(A: T.Buffer(("n",), "int32"), room: T.int32):
        for t in T.thread_binding(A.shape[0], "threadIdx.x"):
            S = T.alloc_shared((room,), "int32")
            S[t] = A[t]
            A[t] = S[A.shape[0] - 1 - t]

    executable, device = td.compile(reverse, "opencl"), td.opencl()
    threads, shared = device.max_threads_per_block, device.max_shared_memory_per_block
    with pytest.raises(td.DeviceError, match=rf"`reverse_kernel` needs {threads + 1} threads.* is {threads}"):
        call(executable, "opencl", distinct(threads + 1), threads + 1)
    with pytest.raises(td.DeviceError, match=rf"needs \d+ bytes of shared memory.* is {shared}"):
        call(executable, "opencl", distinct(7), shared)
    with pytest.raises(td.DeviceError, match=r"no room .* the limit for one buffer on .* is \d+ bytes"):
        td.empty(2**46, "uint8", device)
    a = distinct(7)
    call(executable, "opencl", a, 7)
    np.testing.assert_array_equal(a, distinct(7)[::-1])


def test_an_extern_call_reaches_the_drivers_functions_or_gives_its_complaint(run):
    a, b = distinct(64), np.zeros(64, "int32")
    run(kernel_of("B[t] = T.call_pure_extern('int32', 'clamp', A[t], -5, 9)"), "opencl", a, b)
    np.testing.assert_array_equal(b, a.clip(-5, 9))
    with pytest.raises(td.DeviceError, match=r"(?s)refused the kernels.*no_such_function"):
        run(kernel_of("B[t] = T.call_pure_extern('int32', 'no_such_function', A[t])"), "opencl", a, b)


def test_a_tensor_of_another_device_is_refused():
    a = distinct(64)
    with pytest.raises(td.ArgumentError, match=r"`A`.*opencl.*cpu"):
        td.compile(kernel_of("B[t] = A[t]"), "opencl")(a, td.tensor(a, td.opencl()))


def test_threads_may_share_an_executable_and_drop_tensors_that_are_in_use():
    A = te.placeholder((te.var("n"),), "int32", "A")
    totals = te.compute(A.shape, lambda i: A[i] * 3, "totals")
    function = te.create_prim_func([A, te.compute(A.shape, lambda i: totals[A.shape[0] - 1 - i], "B")])
    sch = td.Schedule(function)
    for block in ("totals", "B"):
        sch.bind(sch.get_loops(block)[0], "blockIdx.x")
    executable = td.compile(sch.mod, "opencl")

    def check(size):
        b = td.empty(size, "int32", td.opencl())
        executable(td.tensor(distinct(size), td.opencl()), b)
        return np.array_equal(b.numpy(), distinct(size)[::-1] * 3)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(check, range(1, 80)))


def test_a_forked_child_gets_an_error_and_does_not_wait_for_the_drivers_threads():
    program = """if True:
        import os, treadle as td
        tensor = td.tensor([1, 2], td.opencl())
        os.wait() if os.fork() else tensor.numpy()
    """
    result = subprocess.run([sys.executable, "-c", program], text=True, capture_output=True, timeout=120)
    assert "DeviceError: OpenCL cannot be used in a child" in result.stderr


@pytest.fixture
def oclgrind(tmp_path):
    """`oclgrind(*arguments)` runs Python with Oclgrind as its only device, and returns the faults that were found."""
    if not OCLGRIND.exists():
        pytest.skip("needs Oclgrind")
    (tmp_path / "oclgrind.icd").write_text(f"{OCLGRIND}\n")
    log = tmp_path / "faults"
    checks = {f"OCLGRIND_{name}": "1" for name in ("DATA_RACES", "CHECK_API")}
    checks["OCLGRIND_BUILD_OPTIONS"] = "-cl-opt-disable"  # it cannot run all that its optimiser makes
    checks |= {"TREADLE_TEST_TARGETS": "opencl", "PYTEST_ADDOPTS": ""}

    def faults(*arguments):
        result = python(*arguments, vendors=tmp_path, OCLGRIND_LOG=str(log), **checks)
        assert result.returncode == 0, result.stdout + result.stderr
        return log.read_text()

    return faults


def test_oclgrind_finds_a_missing_barrier(oclgrind):
    program = '''if True:
        import treadle as td
        function = td.script.from_source("""
            @T.prim_func
            def main(A: T.Buffer((8,), "int32")):
                with T.kernel():
                    t = T.thread_id([8])
                    S = T.alloc_shared((8,), "int32")
                    S[t] = t
                    A[t] = S[7 - t]
        """)
        td.compile(function, "opencl")(td.empty(8, "int32", td.opencl()))
        td.opencl().sync()
    '''
    assert "data race" in oclgrind("-c", program)


def test_oclgrind_is_silent_on_kernels_that_share_memory(oclgrind):
    files = ["test_thread_memory.py", "test_warp_calls.py", "test_portable_kernels.py"]
    assert oclgrind("-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "opencl", *files) == ""
