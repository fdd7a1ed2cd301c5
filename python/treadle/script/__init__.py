"""Writing functions as Python: `from treadle.script import tirx as T, ir as I`."""

from treadle.script import ir, tir, tirx
from treadle.script._entry import from_source, ir_module

__all__ = ["from_source", "ir", "ir_module", "tir", "tirx"]
