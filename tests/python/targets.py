"""The targets that the tests run on, and what each lacks.

By default those are all five, and the cases of one that cannot run here are skipped. `TREADLE_TEST_TARGETS=llvm,opencl`
chooses some, and then it is a failure if one cannot run.
"""

import os
import re

import metal_shim
import pytest
from vulkan_checks import Checks

import treadle as td

_NAMED = os.environ.get("TREADLE_TEST_TARGETS")
_CHOSEN = (_NAMED or "llvm,cuda,opencl,vulkan,metal").split(",")

VULKAN_CHECKS = Checks() if any(target.startswith("vulkan") for target in _CHOSEN) else None


def _obstacle(target):
    """Why the target's cases do not run, or nothing."""
    if target not in _CHOSEN:
        return f"{target} is not among the tests' targets"
    if not _NAMED and target == "metal" and not metal_shim.CLANG:
        return "metal needs clang 19 or later, for its shim"
    if not _NAMED and target in ("opencl", "vulkan") and not td.device(target).exist:
        return f"{target} has no device here: `treadle doctor` says what to install"
    return ""


def needs(target):
    """The mark of a test that is about this target."""
    return pytest.mark.skipif(bool(_obstacle(target)), reason=_obstacle(target))


TARGETS = [target for target in _CHOSEN if not _obstacle(target)]
TARGET_CASES = [pytest.param(target, marks=needs(target)) for target in _CHOSEN]
GPU_CASES = [case for case in TARGET_CASES if not case.values[0].startswith("llvm")]

# By kind, the words with which a program that needs more than the device has is refused.
_LACKS = {
    "opencl": ["assert"],
    "metal": ["float64", "printf", "assert", "64-bit atomics"],
}
_ONLY_NVIDIAS = ["cuda.elect_sync"]  # which one case of a test uses


def types_on(target, types):
    """Those that the target has, for a test that covers several in one program."""
    return [dtype for dtype in types if dtype not in _LACKS.get(target.split()[0], [])]


def may_flush_subnormals(target):
    """In float32. Vulkan leaves that to the driver, and lavapipe keeps them."""
    return target.startswith("vulkan") and not td.vulkan().device_name.startswith("llvmpipe")


def lack_named_by(error, target):
    """What the target lacks, if that is why the program was refused."""
    reason = str(error).partition("\n")[0]
    if "the limit for one buffer" in reason:
        return "buffers so large"
    named = (
        feature
        for feature in [*_LACKS.get(target.split()[0], []), *_ONLY_NVIDIAS]
        if re.search(rf"\bno `?{feature}\b", reason)
    )
    return next(named, None)
