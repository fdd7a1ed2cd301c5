"""`tvm.testing`. The fixtures `target` and `dev` are in `_pytest_plugin`.

NumPy and pytest are imported where they are used: every program loads this, and only tests need them.
"""

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import treadle as td
from treadle.compat import _devices

__all__ = [
    "assert_allclose",
    "device_enabled",
    "enabled_targets",
    "exclude_targets",
    "fixture",
    "known_failing_targets",
    "main",
    "parameter",
    "parameters",
    "parametrize_targets",
    "requires_cuda_compute_version",
    "requires_package",
    "uses_gpu",
]


def assert_allclose(actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7, verbose: bool = True) -> None:
    """NumPy's check, but with no broadcasting."""
    import numpy as np

    np.testing.assert_equal(np.shape(actual), np.shape(desired), "the shapes differ")
    np.testing.assert_allclose(actual, desired, rtol=rtol, atol=atol, verbose=verbose)


def main() -> NoReturn:
    """Runs the tests in the file that calls this, with the command line's options for pytest."""
    import pytest

    sys.exit(pytest.main(["-p", "treadle.compat", sys._getframe(1).f_code.co_filename, *sys.argv[1:]]))


# Targets.


def tested_targets() -> list[str]:
    """Those that `TVM_TEST_TARGETS` lists, with semicolons between them; or else all of ours."""
    listed = [target.strip() for target in os.environ.get("TVM_TEST_TARGETS", "").split(";")]
    return list(dict.fromkeys(filter(None, listed))) or ["llvm", "cuda", "opencl", "vulkan", "metal"]


def _can_run(target: _devices.TargetLike) -> bool:
    return _devices.enabled(target) and _devices.device(target).exist


def device_enabled(target: _devices.TargetLike) -> bool:
    """Whether tests should use a target: its device is present, and `TVM_TEST_TARGETS` does not leave it out."""
    if not _can_run(target):
        return False
    kind = _devices.kind_of(target)
    return kind == "stackvm" or kind in map(_devices.kind_of, tested_targets())


def enabled_targets() -> list[tuple[str, _devices.AnyDevice]]:
    return [(target, _devices.device(target)) for target in tested_targets() if device_enabled(target)]


def _mark(name: str, *args: object, **kwargs: object) -> Any:
    import pytest

    return getattr(pytest.mark, name).with_args(*args, **kwargs)


def parametrize_targets(*targets: Any) -> Any:
    """Runs a test on each of these targets. A bare decorator leaves that to the `target` fixture."""
    if len(targets) == 1 and callable(targets[0]):
        return targets[0]
    return _mark("parametrize", "target", targets) if targets else lambda test: test


def exclude_targets(*targets: str) -> Any:
    return _mark("exclude_targets", *targets)


def known_failing_targets(*targets: str) -> Any:
    return _mark("known_failing_targets", *targets)


# Requirements.


class Requirement(NamedTuple):
    """A decorator that skips a test unless something is there."""

    what: str
    is_met: Callable[[], bool]
    can_compile: Callable[[], bool] | None = None  # where that needs less
    is_gpu: bool = False

    def marks(self, support_required: str = "compile-and-run") -> list[Any]:
        check = {"optional": lambda: True, "compile-only": self.can_compile}.get(support_required) or self.is_met
        return [_mark("skipif", not check(), reason=f"needs {self.what}"), *([_mark("gpu")] if self.is_gpu else [])]

    def __call__(self, test: Any = None, *, support_required: str = "compile-and-run") -> Any:
        if test is None:
            return lambda test: self(test, support_required=support_required)
        for mark in self.marks(support_required):
            test = mark(test)
        return test


def _gpus() -> list[td.Device]:
    return [device for _, device in enabled_targets() if isinstance(device, td.Device) and device != td.cpu()]


def has_cuda_compute(major: int, minor: int = 0, exact: bool = False) -> bool:
    if not device_enabled("cuda"):
        return False
    version = tuple(map(int, str(td.cuda().compute_version).split(".")))
    return version == (major, minor) if exact else version >= (major, minor)


def _requires_target(kind: str) -> Requirement:
    return Requirement(kind, lambda: device_enabled(kind), lambda: _devices.enabled(kind), is_gpu=kind != "llvm")


def _requires_library(name: str) -> Requirement:
    return Requirement(f"{name}, which treadle does not call", lambda: False)


def _machine_is(*names: str) -> Callable[[], bool]:
    return lambda: os.uname().machine in names


_REQUIREMENTS = {
    **{
        kind: _requires_target(kind)
        for kind in ("llvm", "cuda", "nvptx", "opencl", "vulkan", "metal", "rocm", "hexagon")
    },
    **{name: _requires_library(name) for name in ("cublas", "cudnn", "cutlass", "nccl", "rpc")},
    "gpu": Requirement("a GPU", lambda: bool(_gpus()), is_gpu=True),
    "multi_gpu": Requirement("two GPUs", lambda: any(td.device(gpu.type, 1).exist for gpu in _gpus()), is_gpu=True),
    "tensorcore": Requirement("tensor cores", lambda: has_cuda_compute(7), is_gpu=True),
    "x86": Requirement("an x86 processor", _machine_is("x86_64")),
    "aarch64": Requirement("a 64-bit Arm processor", _machine_is("aarch64", "arm64")),
}

DECORATORS = {f"requires_{name}": requirement for name, requirement in _REQUIREMENTS.items()}
ENVIRONMENT = {
    **{f"has_{name}": requirement.is_met for name, requirement in _REQUIREMENTS.items()},
    **{f"is_{name}": _REQUIREMENTS[name].is_met for name in ("x86", "aarch64")},
    "has_cuda_compute": has_cuda_compute,
}

uses_gpu = Requirement("nothing", lambda: True, is_gpu=True)


def requires_cuda_compute_version(major_version: int, minor_version: int = 0, exact: bool = False) -> Requirement:
    what = f"a CUDA GPU of compute capability {major_version}.{minor_version}"
    return Requirement(what, lambda: has_cuda_compute(major_version, minor_version, exact), is_gpu=True)


def requires_package(*packages: str) -> Requirement:
    from importlib.util import find_spec

    return Requirement(" and ".join(packages), lambda: all(find_spec(name.partition(".")[0]) for name in packages))


# Parameters.


def fixture(func: Callable[..., Any] | None = None, *, cache_return_value: bool = False) -> Any:
    """pytest's. Nothing is cached: each test would get a copy of its own anyway."""
    import pytest

    return pytest.fixture(func) if func else pytest.fixture


def _parameter_fixture(**options: Any) -> Any:
    import pytest

    def value(*self: object, request: Any) -> Any:  # it may be in a class
        return request.param

    return pytest.fixture(**options)(value)


def parameter(*values: object, ids: Iterable[str] | None = None, by_dict: Mapping[str, object] | None = None) -> Any:
    """A fixture that takes each of the values."""
    if by_dict is not None:
        if values or ids:
            raise td.ArgumentError("`by_dict` gives both the values and the ids, so leave those out")
        ids, values = by_dict.keys(), tuple(by_dict.values())
    return _parameter_fixture(params=values, ids=ids and list(ids))


class Table(NamedTuple):
    """Fixtures that take their values together, a row at a time."""

    fixtures: list[Any]
    rows: Sequence[Sequence[object]]
    ids: Sequence[str] | None


tables: list[Table] = []  # the plugin gives them their values


def parameters(*value_sets: Sequence[object], ids: Sequence[str] | None = None) -> list[Any]:
    """A fixture for each column of these rows."""
    if len({len(row) for row in value_sets}) != 1:
        raise td.ArgumentError("`parameters` takes one or more rows of one length")
    tables.append(Table([_parameter_fixture() for _ in value_sets[0]], value_sets, ids))
    return tables[-1].fixtures
