"""The targets that the tests run on, and what each lacks. `TREADLE_TEST_TARGETS=llvm,opencl` chooses others."""

import os
import re

TARGETS = (os.environ.get("TREADLE_TEST_TARGETS") or "llvm,cuda").split(",")
GPUS = [target for target in TARGETS if target != "llvm"]

# By kind, the words with which a program that needs more than the device has is refused.
_LACKS = {
    "opencl": ["assert"],
    "metal": ["float64", "printf", "assert", "64-bit atomics"],
}


def lacks(target, feature):
    return feature in _LACKS.get(target.split()[0], [])


def lack_named_by(error, target):
    """What the target lacks, if that is why the program was refused."""
    reason = str(error).partition("\n")[0]
    named = (feature for feature in _LACKS.get(target.split()[0], []) if re.search(rf"\bno `?{feature}\b", reason))
    return next(named, None)
