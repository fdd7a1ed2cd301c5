"""Rules for GPUs. Each declines on any other target."""

from typing import ClassVar

from treadle import _core
from treadle._core import NamedRule, PrimFunc
from treadle._target import Target
from treadle.dlight._apply import ScheduleRule
from treadle.schedule import Schedule

__all__ = ["GEMV", "Fallback", "GeneralReduction", "LowBatchGEMV", "Matmul", "RMSNorm", "Reduction", "Transpose"]


def _schedule_of(function: PrimFunc | None) -> Schedule | None:
    return None if function is None else Schedule(function)


class Fallback(ScheduleRule):
    """Fits any function. Inlines what it can, and spreads the independent loops over blocks and threads."""

    def apply(self, func: PrimFunc, target: Target, tunable: bool = False) -> Schedule | None:
        return _schedule_of(_core.gpu_fallback(func, str(target)))


class Transpose(ScheduleRule):
    """Fits elementwise work around a two-dimensional transpose of constant size, and tiles it in shared memory."""

    def apply(self, func: PrimFunc, target: Target, tunable: bool = False) -> Schedule | None:
        return _schedule_of(_core.gpu_transpose(func, str(target)))


class _Automatic(ScheduleRule):
    """Gives the automatic schedule to a function that has a stage of one kind."""

    _kind: ClassVar[NamedRule]
    _is_for_cpus: ClassVar[bool] = False

    def apply(self, func: PrimFunc, target: Target, tunable: bool = False) -> Schedule | None:
        if (Target(target).kind.name == "llvm") != self._is_for_cpus:
            return None
        return _schedule_of(_core.apply_named_rule(self._kind, func, str(target)))


class Matmul(_Automatic):
    """Fits a function with a matrix product or a convolution."""

    _kind = NamedRule.matmul


class LowBatchGEMV(_Automatic):
    """Fits a function with a matrix product of at most 64 rows, or of a symbolic number.

    `bucket` has no effect: the rule chooses how many rows go together.
    """

    _kind = NamedRule.low_batch_gemv

    def __init__(self, bucket: int = 4) -> None:
        self.bucket = bucket


class GEMV(_Automatic):
    """Fits a function with a product of a matrix and a vector, either of which may be decoded on the way."""

    _kind = NamedRule.gemv


class Reduction(_Automatic):
    """Fits a function with just one reduction, unless that is a matrix product."""

    _kind = NamedRule.reduction


class GeneralReduction(_Automatic):
    """Fits a function with any reductions other than matrix products, such as softmax or LayerNorm."""

    _kind = NamedRule.general_reduction


class RMSNorm(_Automatic):
    """Fits a function with just one reduction, a sum of squares, whose result is applied to each element of a row."""

    _kind = NamedRule.rms_norm
