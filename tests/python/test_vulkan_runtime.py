"""Vulkan's memory, batches and pipelines."""

import os
import shutil
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hardware import distinct
from targets import VULKAN_CHECKS, needs

import treadle as td
from treadle import te
from treadle.script import tirx as T

pytestmark = needs("vulkan")

HERE = Path(__file__).parent


@T.prim_func
def reverse(A: T.Buffer(("n",), "int32"), room: T.int32):
    for t in T.thread_binding(A.shape[0], "threadIdx.x"):
        S = T.alloc_shared((room,), "int32")
        S[t] = A[t]
        A[t] = S[A.shape[0] - 1 - t] + 1


def test_a_copy_may_be_larger_than_the_staging_buffer():
    a = np.arange((4 << 20) + 1003, dtype="int32")
    tensor = td.tensor(a, td.vulkan())
    np.testing.assert_array_equal(tensor.copyto(tensor).copyto(td.vulkan()).numpy(), a)


def test_each_of_many_launches_gets_its_own_scalars_when_they_are_too_many_to_push():
    scalars = [te.var(f"x{k}", ["int8", "int64", "float32"][k % 3]) for k in range(30)]
    A = te.placeholder((3,), "int64", "A")
    B = te.compute((3,), lambda i: A[i] * 3 + sum(x.astype("int64") * k for k, x in enumerate(scalars)))
    executable = td.compile(te.create_prim_func([A, *scalars, B]), "vulkan")
    assert "push_constant" not in executable.source
    expected = np.int64([1, -2, 3])
    tensor = td.tensor(expected, td.vulkan())
    for values in np.random.default_rng(0).integers(-128, 128, (700, 30)):  # enough for every batch to be used again
        executable(tensor, *values.tolist(), tensor)
        expected = expected * 3 + values @ np.arange(30)
    np.testing.assert_array_equal(tensor.numpy(), expected)


def test_a_kernel_with_all_the_buffers_that_its_target_allows_may_also_print_and_take_many_scalars(run, capfd):
    count = min(td.Target("vulkan").max_per_stage_descriptor_storage_buffer, 40)
    buffers = ", ".join(f"A{k}: T.Buffer((1,), 'int32'), x{k}: T.int32" for k in range(count))
    function = td.script.from_source(f"""
        @T.prim_func
        def main({buffers}):
            T.printf("%d", {" + ".join(f"A{k}[0] * x{k}" for k in range(count))})
    """)
    a = distinct(count, 1)
    run(function, "vulkan", *(each for k in range(count) for each in (a[k], k)))
    assert capfd.readouterr().out == str(a[:, 0] @ np.arange(count))


def test_a_request_beyond_the_devices_limits_gives_them_and_leaves_it_usable(call):
    executable, device = td.compile(reverse, "vulkan"), td.vulkan()
    threads, shared = device.max_threads_per_block, device.max_shared_memory_per_block
    with pytest.raises(td.DeviceError, match=rf"`reverse_kernel` needs {threads + 1} threads.* is {threads}"):
        call(executable, "vulkan", distinct(threads + 1), threads + 1)
    with pytest.raises(td.DeviceError, match=rf"needs {4 * shared} bytes of shared memory.* is {shared}"):
        call(executable, "vulkan", distinct(7), shared)
    most = td.Target("vulkan").max_storage_buffer_range
    with pytest.raises(td.DeviceError, match=rf"the limit for one buffer on .* is {most} bytes"):
        td.empty(most + 1, "uint8", device)
    a = distinct(7)
    call(executable, "vulkan", a, shared // 4)
    np.testing.assert_array_equal(a, distinct(7)[::-1] + 1)


def test_threads_may_share_the_device_and_drop_executables_that_are_in_use():
    shared = td.compile(reverse, "vulkan")

    def check(size):
        tensor = td.tensor(distinct(size), td.vulkan())
        for _ in range(20):
            shared(tensor, size)
        td.compile(reverse, "vulkan")(tensor, size)
        return np.array_equal(tensor.numpy(), distinct(size)[::-1] + 21)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(check, [5, 33] * 6))


def test_a_forked_child_is_refused_and_both_may_exit_with_work_queued():
    if td.vulkan().device_name.startswith("NVIDIA"):
        pytest.skip("the driver's own exit handler hangs in a forked child")
    program = """if True:
        import os, treadle as td
        executable = td.compile(td.te.create_prim_func([td.te.compute((4,), lambda i: i)]), "vulkan")
        tensor = td.empty(4, "int32", td.vulkan())
        for _ in range(50):
            executable(tensor)
        print(os.waitstatus_to_exitcode(os.wait()[1]) if os.fork() else tensor.numpy())
    """
    environment = {**os.environ, "MESA_SHADER_CACHE_DISABLE": "true"}  # or Mesa waits at exit for its cache's thread
    result = subprocess.run(
        [sys.executable, "-c", program], env=environment, text=True, capture_output=True, timeout=30
    )
    assert (result.returncode, result.stdout) == (0, "1\n") and "forked after Vulkan had started" in result.stderr


@pytest.fixture(scope="module")
def spied_on(tmp_path_factory):
    """`spied_on(program)` runs it in a new process, under the validation layers. `spy(name)` is in vulkan_spy.c."""
    if not (shutil.which("cc") and VULKAN_CHECKS.has_layers):
        pytest.skip("needs a C compiler and the validation layers")
    loader = subprocess.check_output(["cc", "-print-file-name=libvulkan.so.1"], text=True).strip()
    library = tmp_path_factory.mktemp("spy") / "spy.so"
    options = ["-shared", "-fPIC", "-Wl,-soname,libvulkan.so.1", f'-DLOADER="{loader}"']
    subprocess.run(["cc", *options, HERE / "vulkan_spy.c", "-o", library], check=True)

    def run(program, hides_features=False):
        start = f"""
            import ctypes
            library = ctypes.CDLL({str(library)!r})
            spy = lambda name: ctypes.c_int.in_dll(library, name)
            spy("hides_features").value = {hides_features}
            from test_vulkan_runtime import *
        """
        text = textwrap.dedent(start) + textwrap.dedent(program) + "\nassert not VULKAN_CHECKS.complaints()"
        environment = {**os.environ, "TREADLE_TEST_TARGETS": "vulkan"}
        result = subprocess.run([sys.executable, "-"], input=text, cwd=HERE, env=environment, text=True)
        assert result.returncode == 0

    return run


def test_launches_share_submissions_and_pipelines_and_freed_memory_comes_back(spied_on):
    spied_on("""
        executable, tensors = td.compile(reverse, "vulkan"), [td.tensor(distinct(n), td.vulkan()) for n in (5, 9)]
        spy("submissions").value = 0
        for tensor in tensors * 500:
            executable(tensor, 9)
        assert spy("submissions").value < 20 and spy("pipelines").value == 2
        assert all((tensor.numpy() == distinct(tensor.shape[0]) + 500).all() for tensor in tensors)

        held = spy("allocations").value
        for _ in range(40):
            executable(tensors[0], 9)
            td.empty(64 << 20, "int8", td.vulkan())
        td.vulkan().sync()
        assert spy("most_allocations").value < held + 10 and spy("allocations").value == held
    """)


def test_the_validation_layers_would_report_a_missing_barrier(spied_on):
    spied_on("""
        A = te.placeholder((5,), "int32", "A")
        executable = td.compile(te.create_prim_func([A, te.compute((5,), lambda i: A[4 - i])]), "vulkan")
        a, b = (td.empty(5, "int32", td.vulkan()) for _ in range(2))
        spy("drops_barriers").value = 1
        for arguments in [(a, b), (b, a)] * 2:
            executable(*arguments)
        td.vulkan().sync()
        complaints = VULKAN_CHECKS.complaints()
        assert "vkCmdDispatch: Hazard" in complaints and "vkQueueSubmit: Hazard" in complaints
    """)


def test_a_device_with_no_optional_feature_runs_what_was_compiled_for_it_and_refuses_the_rest(spied_on):
    program = """
        A = te.placeholder((te.var("n"),), "int8", "A")
        function = te.create_prim_func([A, te.compute(A.shape, lambda i: A[i].astype("float16") / 3)])
        a = distinct(203).astype("int8")
        tensors = td.tensor(a, td.vulkan()), td.empty(203, "float16", td.vulkan())
        td.compile(function, "vulkan")(*tensors)
        np.testing.assert_array_equal(tensors[1].numpy(), a.astype("float16") / 3)
        with pytest.raises(td.DeviceError, match="has no float16, which kernel .* was compiled to use"):
            td.compile(function, "vulkan -supports_float16=1")(*tensors)
    """
    spied_on(program, hides_features=True)
