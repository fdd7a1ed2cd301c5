"""The tile primitives, for one thread and for each group: `T.tile.copy`, `T.tile.cta.copy`. See docs/tiles.md."""

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from treadle._core import Buffer, BufferRegion
from treadle.script import _builder, _groups, _tile_sums, _tiles


def _primitive(function: Callable[..., None], group: str | None = None) -> Callable[..., None]:
    """Takes what TVM's variants need or tune, and drops it. A keyword that is nearly one of ours is a mistake."""
    own = inspect.signature(function).parameters

    def call(*args: Any, **kwargs: Any) -> None:
        import difflib

        known = {key: value for key, value in kwargs.items() if difflib.get_close_matches(key, own, 1, 0.7)}
        _builder.current().names = []
        with _groups.for_one_call(group) if group else nullcontext():
            function(*args, **known)

    call.__doc__ = function.__doc__
    return call


_FUNCTIONS = {**_tiles.ELEMENTWISE, **_tile_sums.SUMS}


class _Group:
    """Both the scope, `with T.cta():`, and the start of one call's name, `T.cta.copy(...)`."""

    def __init__(self, group: str) -> None:
        self._group = group

    def __call__(self, guard: object = None) -> _groups.GroupFrame:
        return _groups.GroupFrame(self._group, guard)

    def __dir__(self) -> list[str]:
        return [*_FUNCTIONS, "spread"]

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name == "spread":
            return lambda *extents: _groups.spread(*extents, group=self._group)
        if name not in _FUNCTIONS:
            raise AttributeError(f"there is no tile primitive `{name}`; there are {', '.join(sorted(_FUNCTIONS))}")
        return _primitive(_FUNCTIONS[name], self._group)


thread, warp, warpgroup, cta, cluster = map(_Group, ("thread", "warp", "warpgroup", "cta", "cluster"))
wg = warpgroup

# What printed functions call.
region, copy_bulk, product = _tiles.region, _tiles.copy_bulk, _tile_sums.product

__all__ = [*_FUNCTIONS, "cluster", "cta", "thread", "warp", "warpgroup", "wg"]


def __getattr__(name: str) -> Callable[..., None]:
    if name not in _FUNCTIONS:
        raise AttributeError(f"there is no tile primitive `{name}`")
    return _primitive(_FUNCTIONS[name])


def _also_for_values(name: str, for_values: Callable[..., Any], operands: int) -> Callable[..., Any]:
    """One name for a tile primitive and for a function of so many values, which may be slices that load vectors."""
    for_tiles = __getattr__(name)

    def call(*args: Any, **kwargs: Any) -> Any:
        kinds = {type(each) for each in (*args, *kwargs.values())}
        if Buffer in kinds:
            return for_tiles(*args, **kwargs)
        builder = _builder.current_or_none()
        has_result = not (builder and builder.call_is_statement) and len(args) <= operands
        return (for_values if has_result or BufferRegion not in kinds else for_tiles)(*args, **kwargs)

    call.__name__ = call.__qualname__ = name
    call.__doc__ = for_values.__doc__
    return call
