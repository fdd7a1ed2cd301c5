"""Modules, in scripts: `from treadle.script import ir as I`."""

from treadle.script._entry import ir_module, module_attrs

__all__ = ["ir_module", "module_attrs"]
