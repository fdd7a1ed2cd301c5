"""The script language as TVM 0.19 meant it. It has all the names of `tirx`; docs/script.md lists what differs."""

from typing import Any

from treadle.script import _entry, tirx

__all__ = tirx.__all__

prim_func = _entry.PrimFuncDecorator(is_legacy=True)


def __getattr__(name: str) -> Any:
    return getattr(tirx, name)


def __dir__() -> list[str]:
    return dir(tirx)
