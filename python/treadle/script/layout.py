"""Layouts, which say where the elements of a tile lie: `T.layout`. docs/tiles.md describes them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from treadle import _core
from treadle._core import Layout
from treadle._sites import program_error

# fmt: off
__all__ = [
    "ComposeLayout", "Layout", "R", "S", "SwizzleLayout", "TileLayout", "laneid", "m", "mma_layout", "tid_in_wg", "tx",
    "warpid", "wgid", "wid_in_wg",
]
# fmt: on

_GROUPS = ("thread", "warp", "warpgroup", "cta")  # each lies within the next


@dataclass(frozen=True)
class _Axis:
    """`n @ axis` is a step of n times `unit` threads within a `group`; or of elements, if that is one thread."""

    name: str
    group: str = field(repr=False)
    unit: int = field(repr=False, default=1)

    def __rmatmul__(self, count: object) -> "_Places":
        return _Places(offsets=(_Step(_whole(count) * self.unit, self.group),))


m = _Axis("m", "thread")
laneid = _Axis("laneid", "warp")
tid_in_wg = _Axis("tid_in_wg", "warpgroup")
wid_in_wg = _Axis("wid_in_wg", "warpgroup", 32)
tx = _Axis("tx", "cta")
warpid = _Axis("warpid", "cta", 32)
wgid = _Axis("wgid", "cta", 128)


@dataclass(frozen=True)
class _Step:
    size: int
    group: str

    @property
    def picks_thread(self) -> bool:
        return self.group != "thread"


_Digits = tuple[tuple[int, _Step], ...]


@dataclass(frozen=True)
class _Places:
    """A sum of `S[...]`, `R[...]` and offsets."""

    digits: _Digits = ()
    replicas: _Digits = ()
    offsets: tuple[_Step, ...] = ()

    def __add__(self, term: object) -> "_Places":
        other = term if isinstance(term, _Places) else term @ m
        if self.digits and other.digits:
            raise program_error("a layout has one `S[...]`", "list all the extents and strides in it")
        return _Places(self.digits + other.digits, self.replicas + other.replicas, self.offsets + other.offsets)

    __radd__ = __add__


def _whole(value: object) -> int:
    expr = _core.convert(value)
    if expr.kind != "IntImm" or abs(int(expr)) > 2**31:
        raise program_error(f"a layout is made of constant integers up to 2^31, not `{expr}`")
    return int(expr)


def _several(value: object) -> Sequence[object]:
    return value if isinstance(value, list | tuple) else [value]


def _stride(value: object) -> _Step:
    places = value if isinstance(value, _Places) else value @ m
    if len(places.offsets) != 1 or places.digits or places.replicas:
        raise program_error("a stride is a number, or `n @ axis`")
    return places.offsets[0]


class _Spelling:
    """`S[extents : strides]`, where the strides are row-major if they are left out."""

    def __init__(self, part: str) -> None:
        self._part = part

    def __getitem__(self, key: Any) -> _Places:
        extents = [_whole(extent) for extent in _several(key.start if isinstance(key, slice) else key)]
        row_major = [math.prod(extents[axis + 1 :]) for axis in range(len(extents))]
        strides = _several(key.stop) if isinstance(key, slice) else row_major
        if len(strides) != len(extents):
            raise program_error(f"this layout has {len(extents)} extents, but {len(strides)} strides")
        digits: dict[str, Any] = {self._part: tuple(zip(extents, map(_stride, strides), strict=True))}
        return _Places(**digits)


S = _Spelling("digits")
R = _Spelling("replicas")


def TileLayout(spec: _Places) -> Layout:
    """From `S[extents : strides] + R[extents : strides] + offset`, of which the last two may be left out."""
    if not isinstance(spec, _Places) or not spec.digits:
        raise program_error("a `TileLayout` needs an `S[extents : strides]`")
    offsets = [step for step in spec.offsets if step.size != 0]
    steps = [step for _, step in spec.digits + spec.replicas] + offsets
    digits, replicas = (
        [(n, step.size, step.picks_thread) for n, step in part] for part in (spec.digits, spec.replicas)
    )
    offset, first_thread = (sum(step.size for step in offsets if step.picks_thread == each) for each in (False, True))
    group = max((step.group for step in steps), key=_GROUPS.index)
    return Layout(digits, replicas, offset, first_thread, group, (0, 0, 0))


def SwizzleLayout(per_element: int, swizzle_len: int, atom_len: int, swizzle_inner: bool = True) -> Layout:
    """Row-major, but `swizzle_len` bits of each address, from bit `per_element` up, are XORed with those that are
    `atom_len` higher."""
    if not swizzle_inner:
        raise program_error("a swizzle can only change the lower bits of an address")
    kept, bits, distance = (min(_whole(count), 64) for count in (per_element, swizzle_len, atom_len))
    return Layout([], [], 0, 0, "thread", (kept, bits, distance))


def ComposeLayout(*parts: Any, tile_layout: Layout | None = None, **swizzle: Any) -> Layout:
    """A `TileLayout` whose addresses are then swizzled. It follows a `SwizzleLayout`, or the arguments of one."""
    tiles = [part for part in (*parts, tile_layout) if isinstance(part, Layout) and part._digits]
    rest = [part for part in parts if not any(part is tile for tile in tiles)]
    if len(tiles) != 1 or tiles[0]._swizzle != (0, 0, 0) or not (rest or swizzle):
        raise program_error("`ComposeLayout` takes a swizzle and a `TileLayout`")
    tile, outer = (
        tiles[0],
        rest[0] if len(rest) == 1 and isinstance(rest[0], Layout) else SwizzleLayout(*rest, **swizzle),
    )
    return Layout(tile._digits, tile._replicas, tile._offset, tile._first_thread, tile._group, outer._swizzle)


def mma_layout(shape: Sequence[int], dtype: object) -> Layout:
    """For matrices in shared memory: what TMA writes and tensor cores read, with no bank conflict."""
    return _core.mma_layout([_whole(extent) for extent in _several(shape)], dtype)
