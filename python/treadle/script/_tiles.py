"""Tiles as operands, and the tile primitives that work element by element. Each is a nest of `spread` loops."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from treadle import _core
from treadle._core import Buffer, BufferRegion, Expr
from treadle._sites import program_error
from treadle._transform import simplify
from treadle.script import _builder, _cuda
from treadle.script._buffers import known_address, ptr_to, strides_of
from treadle.script._builder import read_now
from treadle.script._expressions import Call
from treadle.script._groups import current_group, is_in_block_scope, spread
from treadle.script._instructions import integer
from treadle.script._ptx import map_shared_rank


def is_tile(value: object) -> bool:
    return isinstance(value, Buffer | BufferRegion)


def _is_one(extent: Expr) -> bool:
    return extent.kind == "IntImm" and int(extent) == 1


def _is_known(condition: object) -> bool:
    return _is_one(simplify(condition))


class Tile:
    """A region of a buffer. Its `shape` leaves out the axes of extent 1."""

    def __init__(self, part: object) -> None:
        indices = part.indices if isinstance(part, Expr) and part.kind == "Load" else ()
        if any(index.kind == "Ramp" and not _is_one(index.stride) for index in indices):
            raise program_error("a tile is a slice with no step", "use `view`, or a `T.spread` loop")
        region = BufferRegion(part)
        self.buffer = region.buffer
        self.start: list[Any] = [read_now("start", start) for start, _ in region.ranges]
        self.extents: list[Any] = [read_now("extent", simplify(extent)) for _, extent in region.ranges]
        if any(_is_known(extent < 0) for extent in self.extents):
            raise program_error(f"{self} has a negative extent", "a slice does not count back from the end")
        self.axes = [axis for axis, extent in enumerate(self.extents) if not _is_one(extent)]
        self.shape = [self.extents[axis] for axis in self.axes]

    @property
    def is_spread(self) -> bool:
        return self.buffer.layout is not None and self.buffer.layout._group != "thread"

    @property
    def is_private(self) -> bool:
        """Whether each thread has all of its own."""
        return self.buffer.scope() == "local" and not self.is_spread

    def __getitem__(self, indices: Sequence[Any]) -> Any:
        steps = dict(zip(self.axes, indices, strict=True))
        return self.buffer[[start + steps.get(axis, 0) for axis, start in enumerate(self.start)]]

    def covers(self, axis: int) -> bool:
        return _is_known(self.extents[axis] == self.buffer.shape[axis])

    def operand(self) -> Any:
        return Call("handle", "tile.region", [ptr_to(self.buffer, self.start), *self.extents])

    def __str__(self) -> str:
        return f"`{self.buffer}` ({' x '.join(map(str, self.extents))})"


def have_same_shape(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return len(a) == len(b) and all(_is_known(x - y == 0) for x, y in zip(a, b, strict=True))


def _surely_overlap(a: Tile, b: Tile) -> bool:
    if a.buffer.data != b.buffer.data or a.buffer.peer is not None or b.buffer.peer is not None:
        return False
    if a.buffer != b.buffer:
        starts = [tile.buffer.elem_offset * _core.bytes_of(tile.buffer.dtype) for tile in (a, b)]
        is_whole = all(tile.covers(axis) for tile in (a, b) for axis in range(len(tile.start)))
        return is_whole and _is_known(starts[0] == starts[1])
    return all(
        a.covers(axis) or b.covers(axis) or (_is_known(x < y + b.extents[axis]) and _is_known(y < x + a.extents[axis]))
        for axis, (x, y) in enumerate(zip(a.start, b.start, strict=True))
    )


def _lie_alike(a: Buffer, b: Buffer) -> bool:
    sizes = ([_core.bytes_of(each.dtype), *each.shape, *strides_of(each)] for each in (a, b))
    return a.layout == b.layout and have_same_shape(*sizes)


def require_apart(result: Tile, source: Tile, axes: Sequence[int]) -> None:
    """An element of `result` may only replace what it alone is made from. `axes` of `source` run with its own."""
    if not result.axes or not _surely_overlap(result, source):
        return
    starts = ([tile.start[axis] for axis in axes] for tile in (result, source))
    if _lie_alike(result.buffer, source.buffer) and list(axes) == result.axes and have_same_shape(*starts):
        return
    raise program_error(
        f"{result} overlaps {source}, so it would overwrite elements that are still needed",
        "copy the source to another tile first",
    )


def group_for(result: Tile, sources: Sequence[Tile]) -> str:
    """Who shares the work of making `result`."""
    if result.is_private:
        if shared := next((source for source in sources if source.is_spread), None):
            raise program_error(
                f"{shared} is spread over threads, so no one thread can make all of {result}",
                f"use `T.alloc_like({shared.buffer})`, or `{shared.buffer}.local()` for this thread's part",
            )
        return "thread"
    group = current_group()
    own = next((source for source in sources if source.is_private), None)
    if own and group != "thread" and not result.is_spread:
        raise program_error(
            f"each thread of the {group} has its own {own}, so they cannot share this work",
            "give it a layout over threads, or use `T.thread`",
        )
    return group


@contextmanager
def each_index(shape: Sequence[Any], group: str) -> Iterator[tuple[Any, ...]]:
    _builder.current().names = list("ijklmn"[: len(shape)])
    with spread(*(shape or [1]), group=group) as indices:
        yield (indices if isinstance(indices, tuple) else (indices,))[: len(shape)]


def _reader(source: Tile, result: Tile, broadcasts: bool) -> Callable[[Sequence[Any]], Any]:
    """Gives the element of `source` for one of `result`. Its axes of extent 1 repeat, as in NumPy."""
    if have_same_shape(source.shape, result.shape):
        return source.__getitem__
    axes = [axis + len(result.extents) - len(source.extents) for axis in source.axes]
    if not (
        broadcasts
        and set(axes) <= set(result.axes)
        and have_same_shape(source.shape, [result.extents[axis] for axis in axes])
    ):
        raise program_error(f"{source} does not have the shape of {result}")
    return lambda indices: source[[indices[result.axes.index(axis)] for axis in axes]]


def elementwise(
    dst: object, function: Callable[..., Any], *operands: object, is_copy: bool = False, mode: str = "plain"
) -> None:
    """`dst = function(*operands)`, where each operand is a tile or a scalar."""
    result = Tile(dst)
    values = [Tile(each) if is_tile(each) or is_copy else read_now("value", each) for each in operands]
    sources = [value for value in values if isinstance(value, Tile)]
    if is_copy and sources[0].buffer.dtype != result.buffer.dtype:
        raise program_error(f"cannot copy {sources[0].buffer.dtype} to {result.buffer.dtype}", "use `cast`")
    readers = {id(source): _reader(source, result, not is_copy) for source in sources}
    for source in sources:
        require_apart(result, source, source.axes)
    with each_index(result.shape, group_for(result, sources)) as indices:
        value = function(*(readers[id(each)](indices) if isinstance(each, Tile) else each for each in values))
        _builder.store(result[indices], _core.cast(value, result.buffer.dtype), mode=mode)


def _same(value: object) -> object:
    return value


def copy(dst: object, src: object) -> None:
    """Under `with T.cta():`, a copy into shared memory ends with a barrier."""
    elementwise(dst, _same, src, is_copy=True)
    if is_in_block_scope() and BufferRegion(dst).buffer.scope().startswith("shared"):
        _cuda.cta_sync()


_VARIANTS = {
    "non-bulk-copy": False,
    "ldgsts": False,
    "tma": True,
    "tma_auto": True,
    "tma_explicit": True,
    "dsmem": True,
}


def copy_async(
    dst: object,
    src: object,
    *,
    mbar: object = None,
    cta_mask: object = 0,
    remote_cta_id: object = None,
    dispatch: str | None = None,
) -> None:
    """Starts a copy: by TMA if it has an `mbar` or goes to global memory, and otherwise by `cp.async`."""
    if dispatch is not None and dispatch not in _VARIANTS:
        raise program_error(f'`copy_async` has no variant "{dispatch}"', f"it has {', '.join(_VARIANTS)}")
    is_bulk = mbar is not None or remote_cta_id is not None or BufferRegion(dst).buffer.scope() == "global"
    if dispatch is not None and _VARIANTS[dispatch] != is_bulk:
        raise program_error(
            f'"{dispatch}" does not suit this copy', "TMA into shared memory, and only that, takes an `mbar`"
        )
    if not is_bulk:
        elementwise(dst, _same, src, is_copy=True, mode="asynchronous")
        return
    result, barrier = Tile(dst), known_address(0 if mbar is None else mbar)
    if remote_cta_id is not None:
        remote: Any = map_shared_rank(ptr_to(result.buffer, result.start), remote_cta_id)
        result.buffer, barrier = remote.buffer, map_shared_rank(barrier, remote_cta_id)
    copy_bulk(current_group(), result.operand(), Tile(src).operand(), barrier, integer(cta_mask))


def fill(dst: object, value: object) -> None:
    elementwise(dst, _same, value)


def zero(dst: object, src: object = None) -> None:
    fill(dst, 0)


def cast(dst: object, src: object = None) -> None:
    elementwise(dst, _same, dst if src is None else src)


def unary(function: Callable[[Any], Any]) -> Callable[..., None]:
    def apply(dst: object, src: object = None, bias: object = None, scale: object = None) -> None:
        """Of `src * scale + bias`. With no `src`, it works in place."""

        def element(x: Any, bias: Any, scale: Any) -> Any:
            x = x if scale is None else x * scale
            return function(x if bias is None else x + bias)

        elementwise(dst, element, dst if src is None else src, bias, scale)

    return apply


def binary(function: Callable[[Any, Any], Any]) -> Callable[..., None]:
    def apply(dst: object, src1: object, src2: object) -> None:
        elementwise(dst, function, src1, src2)

    return apply


def fma(dst: object, src: object, scale: object, bias: object) -> None:
    elementwise(dst, lambda x, factor, term: x * factor + term, src, scale, bias)


def permute_layout(dst: object, src: object) -> None:
    elementwise(dst, _same, src, is_copy=True)


# The calls that the IR keeps, as they are printed.


def region(first: object, *extents: object) -> Any:
    return Call("handle", "tile.region", [first, *extents])


def copy_bulk(*operands: object) -> None:
    Call("void", "tile.copy_bulk", operands)
