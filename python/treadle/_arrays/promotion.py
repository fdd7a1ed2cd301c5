"""The types of results, by NumPy 2's rules. bfloat16 and float8 meet integers as float16 does."""

import functools
from collections.abc import Iterable

from treadle import _core

_DEFAULTS = ("bool", "int64", "float64")


def as_type(given: object) -> str:
    """Python's own types are NumPy's 64-bit ones. Those of PyTorch are known by name."""
    if type(given).__module__ == "torch":
        return _core.data_type(str(given).removeprefix("torch."))
    return "int64" if given is int else "float64" if given is float else _core.data_type(given)


class TypeName(str):
    """A tensor's type in a jitted function, where `x.dtype == np.float32` must not be false for want of a spelling."""

    def __eq__(self, other: object) -> bool:
        if isinstance(other, type) or type(other).__module__ == "torch":
            try:
                other = as_type(other)
            except _core.ProgramError:
                return False
        return str(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def is_float(dtype: str) -> bool:
    return "float" in dtype


def _kind(dtype: str) -> int:
    return 0 if dtype == "bool" else 2 if is_float(dtype) else 1


def _bits(dtype: str) -> int:
    return 8 * _core.bytes_of(dtype)


def _promoted(a: str, b: str) -> str:
    a, b = sorted((a, b), key=lambda dtype: (_kind(dtype), dtype))
    if a == b or a == "bool":
        return b
    if is_float(a):
        return "float32" if (a, b) == ("bfloat16", "float16") else _core.promoted(a, b)
    if is_float(b):
        needed = min(2 * _bits(a), 64)
        return b if _bits(b) >= needed else f"float{needed}"
    if a[0] == b[0]:
        return max(a, b, key=_bits)
    needed = max(_bits(a), 2 * _bits(b))  # `a` is the signed one
    return f"int{needed}" if needed <= 64 else "float64"


def result_type(firm: Iterable[str], weak: Iterable[str] = ()) -> str:
    """A weak type is that of a Python number. It counts only if it is of a higher kind than all the others."""
    dtype = functools.reduce(_promoted, firm, "bool")
    kind = max(map(_kind, weak), default=0)
    return dtype if kind <= _kind(dtype) else _DEFAULTS[kind]


def float_for(dtype: str) -> str:
    """That in which a math function takes the type."""
    return dtype if is_float(dtype) else _promoted(dtype, "float16")


def widened(dtype: str) -> str:
    """That in which narrow floats are worked on."""
    return "float32" if is_float(dtype) and _bits(dtype) < 32 else dtype
