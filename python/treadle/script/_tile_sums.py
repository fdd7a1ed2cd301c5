"""The tile primitives that sum over an axis, reductions and `gemm`, and the registers for their results."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from treadle import _core, _operators
from treadle._core import Buffer, BufferRegion
from treadle._sites import program_error
from treadle.script import _buffers, _builder, _cuda, _tiles
from treadle.script._builder import as_condition
from treadle.script._control import grid
from treadle.script._expressions import Call
from treadle.script._groups import current_group
from treadle.script._tiles import Tile, each_index, elementwise, have_same_shape

_WARPS = {"warp": (1, 1), "warpgroup": (4, 1)}


def _constants(values: Sequence[object], role: str) -> list[int]:
    sizes = [_core.convert(value) for value in values]
    if any(size.kind != "IntImm" for size in sizes):
        raise program_error(f"{role} must be constant, not ({', '.join(map(str, sizes))})")
    return [int(size) for size in sizes]


def alloc_accumulator(
    shape: Sequence[object], dtype: object = "float32", *, warps: Sequence[int] | None = None, group: str | None = None
) -> Buffer:
    """A matrix in the registers of a group, laid out as tensor cores give their results.

    `warps` is how many of them lie down it and across it. The group is by default the enclosing one, or else the block.
    """
    group = group or current_group("cta")
    if group == "thread" or (warps is None and group not in _WARPS):
        raise program_error(
            "it is not clear which warps share this accumulator",
            'give a block\'s as `warps=(rows, columns)`, or `group="warp"` or `group="warpgroup"`',
        )
    sizes = _constants([*shape, *(warps or _WARPS[group])], "the shape of an accumulator, and its warps,")
    if len(shape) != 2 or len(sizes) != 4:
        raise program_error("an accumulator has two axes, and so have its warps")
    layout = _core.accumulator_layout(sizes[0], sizes[1], sizes[2], sizes[3], group)
    return _buffers.allocator("local")(shape, dtype, layout=layout)


def _axes_of(axes: int | Sequence[int], rank: int) -> set[int]:
    listed = _constants(axes if isinstance(axes, Sequence) else [axes], "an axis")
    if any(not -rank <= axis < rank for axis in listed):
        raise program_error(f"a tile with {rank} axes has no axis {axes}")
    return {axis % rank for axis in listed}


def alloc_like(tile: Buffer, dtype: object = None, *, without: int | Sequence[int] = ()) -> Buffer:
    """Registers in which each thread holds the same elements as of `tile`.

    The axes `without` get extent 1, as a reduction's result needs. Threads that differed along them hold copies.
    """
    if not isinstance(tile, Buffer) or tile.scope() != "local":
        raise program_error("`alloc_like` takes a whole local buffer")
    sizes = _constants(tile.shape, "the shape of a tile")
    dropped = _axes_of(without, len(sizes))
    kept = [axis for axis in range(len(sizes)) if axis not in dropped]
    layout = tile.layout._with_axes(sizes, kept) if tile.layout is not None and dropped else tile.layout
    shape = [1 if axis in dropped else size for axis, size in enumerate(sizes)]
    return _buffers.allocator("local")(shape, dtype or tile.dtype, layout=layout)


def _part_like(tile: Tile, name: str, dtype: str, without: Sequence[int] = ()) -> BufferRegion:
    """The part of a new `alloc_like` that matches the tile."""
    _builder.current().names = [name]
    buffer = alloc_like(tile.buffer, dtype, without=without)
    ranges = enumerate(zip(tile.start, tile.extents, strict=True))
    return BufferRegion(
        buffer[tuple(slice(0, 1) if axis in without else slice(at, at + size) for axis, (at, size) in ranges)]
    )


_COMBINERS: dict[str, Callable[[Any, Any], Any]] = {"sum": operator.add, "max": _operators.max, "min": _operators.min}


def _identity(op: str, dtype: str) -> Any:
    if op == "sum":
        return _core.cast(0, dtype)
    if "float" in dtype and not dtype.endswith("fn"):
        return _operators.const("inf" if op == "min" else "-inf", dtype)
    return _core.max_value(dtype) if op == "min" else _core.min_value(dtype)


def reduction(op: str) -> Callable[..., None]:
    combine = _COMBINERS[op]

    def reduce(
        dst: object, src: object, axes: int | Sequence[int] = -1, accum: bool = False, *, thread_reduce: bool = False
    ) -> None:
        """With `accum`, the old `dst` counts too. `thread_reduce` also combines the lanes' own buffers."""
        result, source, dtype = Tile(dst), Tile(src), BufferRegion(dst).buffer.dtype
        reduced = _axes_of(axes, len(source.extents))
        kept = [axis for axis in source.axes if axis not in reduced]
        summed = [axis for axis in source.axes if axis in reduced]
        if not have_same_shape(result.shape, [source.extents[axis] for axis in kept]):
            raise program_error(f"reducing {source} along axis {axes} does not give the shape of {result}")
        group = _tiles.group_for(result, [source])
        if source.is_spread:
            part = _part_like(source, op, dtype, sorted(reduced))
            totals = Tile(part)
            _tiles.fill(part, _identity(op, dtype))
            with each_index(source.shape, group) as indices:
                total = totals[[indices[source.axes.index(axis)] for axis in kept]]
                _builder.store(total, combine(total, _core.cast(source[indices], dtype)))
            elementwise(dst, combine if accum else lambda old, new: new, BufferRegion(dst), part)
            return
        _tiles.require_apart(result, source, kept)
        with each_index(result.shape, group) as indices:
            total = _buffers.local_variable(op, dtype)
            _builder.store(total, _identity(op, dtype))
            with grid(*(source.extents[axis] for axis in summed)) as steps:
                at = dict(
                    zip([*kept, *summed], (*indices, *(steps if isinstance(steps, tuple) else [steps])), strict=True)
                )
                _builder.store(total, combine(total, _core.cast(source[[at[axis] for axis in source.axes]], dtype)))
            whole = _cuda.warp_reduce(total, op) if thread_reduce and source.is_private else total
            _builder.store(result[indices], combine(result[indices], whole) if accum else whole)

    return reduce


def _is_number(value: object, number: int) -> bool:
    expr: Any = _core.convert(value)
    return expr.kind in ("IntImm", "FloatImm") and expr.value == number


def gemm(
    D: object,
    A: object,
    B: object,
    C: object = None,
    transpose_A: bool = False,
    transpose_B: bool = False,
    alpha: Any = 1.0,
    beta: Any = 0.0,
    *,
    accumulate: object = False,
    wait: bool = True,
) -> None:
    """`D = alpha * A @ B + beta * C`; or `D += A @ B` where `accumulate` holds, which need not be a constant.

    With `wait=False` it may still be running, and using its operands, until `gemm_wait`.
    """
    result = Tile(D)
    dtype = result.buffer.dtype

    def multiply(into: Tile, adds: object, is_async: bool = False) -> None:
        operands = [into.operand(), Tile(A).operand(), Tile(B).operand()]
        product(current_group(), *operands, bool(transpose_A), bool(transpose_B), as_condition(adds), is_async)

    for factor in map(_core.convert, (alpha, beta)):
        is_whole = "float" not in factor.dtype or (factor.kind == "FloatImm" and factor.value % 1 == 0)
        if not is_whole and "float" not in dtype:
            raise program_error(f"a product in {dtype} cannot be scaled by `{factor}`", "scale it with `T.mul`")
    has_term = not _is_number(beta, 0)
    if has_term and C is None:
        raise program_error("`beta` scales `C`, which is not given")
    if accumulate is not False and (has_term or not _is_number(alpha, 1)):
        raise program_error("`accumulate` cannot be combined with `alpha` or `beta`", "pass `C=D` and `beta=1`")
    if _is_number(alpha, 1):
        if has_term and not (_is_number(beta, 1) and _is_same(Tile(C), result)):
            elementwise(D, operator.mul, BufferRegion(C), _core.cast(beta, dtype))
        multiply(result, has_term or accumulate, not wait)
        return
    bare = _part_like(result, "product", dtype)
    multiply(Tile(bare), False)
    terms = [BufferRegion(C), _core.cast(beta, dtype)] if has_term else [0, 0]
    elementwise(D, lambda ab, alpha, c, beta: ab * alpha + c * beta, bare, _core.cast(alpha, dtype), *terms)


def _is_same(a: Tile, b: Tile) -> bool:
    return a.buffer == b.buffer and have_same_shape(a.start + a.extents, b.start + b.extents)


def product(*operands: object) -> None:
    """The call that the IR keeps, as it is printed."""
    Call("void", "tile.product", operands)


def gemm_wait(pending: object = 0) -> None:
    """Waits until only the latest `pending` of this thread's products with `wait=False` may be running."""
    Call("void", "gemm_wait", [pending])
