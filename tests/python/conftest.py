"""Fixtures that run one test on every target. Nothing here needs the checkout, so the tests also suit a wheel."""

import os
import tempfile

import metal_shim
import numpy as np
import pytest
from targets import GPU_CASES, TARGET_CASES, VULKAN_CHECKS, lack_named_by

import treadle as td

os.environ.setdefault("TREADLE_VERIFY", "1")  # check the IR after every pass
os.environ.setdefault("TREADLE_CACHE", "0")  # leave the user's cache alone
os.environ["TREADLE_RECORDS"] = "0"  # and the tuning records

# With no GPU, the cases for `cuda` run on the simulator.
td.simulate("metal" if td.cuda().exist and not td.cuda().is_simulated else "cuda,metal")


@pytest.fixture(params=TARGET_CASES)
def target(request):
    return request.param


@pytest.fixture(params=GPU_CASES)
def gpu(request):
    """Each target but `llvm`, for a program that binds threads and uses nothing of NVIDIA's."""
    return request.param


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Skips a test whose program is refused, by name, for something that its target is known to lack."""
    try:
        return (yield)
    except td.Error as error:
        target = item.funcargs.get("target") or item.funcargs.get("gpu")
        if feature := target and lack_named_by(error, target):
            pytest.skip(f"{target} has no {feature}")
        raise


@pytest.fixture(autouse=True)
def _vulkans_validators_stay_silent():
    yield
    if complaints := VULKAN_CHECKS and VULKAN_CHECKS.complaints():
        pytest.fail(complaints)


@pytest.fixture
def simulated():
    """For a faulty kernel, which could hang a real GPU."""
    with td.simulate("cuda"):
        yield


@pytest.fixture(params=["faulty", "repaired"])
def repaired(request):
    return request.param == "repaired"


@pytest.fixture(autouse=True, scope="session")
def _every_compiled_program_prints_and_parses_back():
    compile_program = td.compile

    def compile_and_check(program, *arguments, **options):
        executable = compile_program(program, *arguments, **options)
        td.ir.assert_structural_equal(td.script.from_source(program.script()), program)
        return executable

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(td, "compile", compile_and_check)
        yield


def _build(function, target, **options):
    function = function.mod if isinstance(function, td.Schedule) else function
    return td.compile(function, target=target, **options)


def _call(executable, target, *arguments):
    device = td.device(target)
    if os.environ.get("TREADLE_TEST_LIBRARIES") and not device.is_simulated:
        with tempfile.TemporaryDirectory() as folder:
            executable.export_library(f"{folder}/library")
            executable = td.load_module(f"{folder}/library")
    if device == td.cpu():
        executable(*arguments)
        return
    arrays = {id(argument): argument for argument in arguments if isinstance(argument, np.ndarray)}
    tensors = {key: td.tensor(array, device) for key, array in arrays.items()}
    executable(*(tensors.get(id(argument), argument) for argument in arguments))
    # The simulator has looked for faults in the lowered kernels. The results are to come from the source.
    if device == td.metal() and metal_shim.call(executable, *arguments):
        return
    for key, array in arrays.items():
        if array.flags.writeable:
            array[...] = tensors[key].numpy()


@pytest.fixture
def build():
    """`build(function, target, **options)` compiles a function or a schedule."""
    return _build


@pytest.fixture
def call():
    """`call(executable, target, *arguments)` moves NumPy arrays to the device, calls, and copies them back in place."""
    return _call


def pytest_configure(config):
    config.addinivalue_line("markers", "intrinsics(*names): the test checks what these do, in its first `run`")


@pytest.fixture
def run(request):
    """`run(function, target, *arguments, **options)` is `build` and then `call`. It returns the executable."""
    promised = {name for mark in request.node.iter_markers("intrinsics") for name in mark.args}

    def run(function, target, *arguments, **options):
        if promised:
            main = function if isinstance(function, td.PrimFunc) else getattr(function, "mod", function)["main"]
            td.ir.walk(main, lambda node: promised.discard(getattr(node, "intrinsic", None)))
            assert not promised, "the test is marked with intrinsics that it does not call"
        executable = _build(function, target, **options)
        _call(executable, target, *arguments)
        return executable

    return run


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cuda_torch(torch):
    """PyTorch, if it can use a GPU."""
    if td.cuda().is_simulated or not torch.cuda.is_available():
        pytest.skip("needs a GPU, and PyTorch built for CUDA")
    return torch
