"""Rules for CPUs. Each declines on any other target."""

from treadle._core import NamedRule
from treadle.dlight.gpu import _Automatic

__all__ = ["GEMV"]


class GEMV(_Automatic):
    """Fits a function with a product of a matrix and a vector, either of which may be decoded on the way."""

    _kind = NamedRule.gemv
    _is_for_cpus = True
