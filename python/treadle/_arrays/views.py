"""Operations that only move elements."""

import math
from collections.abc import Sequence
from typing import Any

from treadle import _core, _operators
from treadle._arrays.promotion import as_type, result_type
from treadle._arrays.sizes import (
    Size,
    as_axes,
    as_size,
    is_provable,
    is_unit,
    reads_memory,
    require,
    shape_of,
    shape_text,
    simplified,
)
from treadle._arrays.stages import stage
from treadle._core import Expr
from treadle._core import SymbolicTensor as Tensor
from treadle._sites import is_in_formula, program_error

_HOW_TO_GATHER = "to gather, write `te.compute(shape, lambda i: table[ids[i]])`"


def as_tensor(value: object) -> Tensor:
    if isinstance(value, _core.TensorSlice):
        return subscript(value._tensor, value._indices)
    if not isinstance(value, Tensor):
        raise program_error(f"expected a `te` tensor, not a {type(value).__name__}")
    return value


def _from_front(position: Size, extent: Size) -> Size:
    """A negative position counts from the end."""
    if isinstance(position, int):
        return position + extent if position < 0 else position
    return _core.select(position < 0, position + extent, position, is_lazy=False)


def _as_step(given: object) -> int:
    step = as_size(given, "a step")
    if not isinstance(step, int) or step == 0:
        raise program_error(f"a step must be a constant other than 0, not {step}")
    return step


def _steps_between(start: Size, stop: Size, step: int, extents: Sequence[Size] = ()) -> Size:
    distance = stop - start if step > 0 else start - stop
    return simplified(_operators.max((distance + abs(step) - 1) // abs(step), 0), extents)


def _unclamped(extent: Size) -> Size:
    """`n - 1` for `max(n - 1, 0)`. Trimming gives the same from either, and this keeps a chain of slices simple."""
    if isinstance(extent, Expr) and extent.kind == "Binary" and extent.op == "max":
        return next((a for a, b in ((extent.a, extent.b), (extent.b, extent.a)) if is_provable(b == 0)), extent)
    return extent


def _span(part: slice, extent: Size, shape: Sequence[Size]) -> tuple[Size, int, Size]:
    """The first index, the step and the length."""
    step = _as_step(1 if part.step is None else part.step)
    skipped, dropped = (0 if end is None else as_size(end, "the end of a slice") for end in (part.start, part.stop))
    has_inner_start = step > 0 and isinstance(skipped, int) and skipped >= 0
    if has_inner_start and (part.stop is None or (isinstance(dropped, int) and dropped < 0)):
        return skipped, step, _steps_between(skipped, _unclamped(extent) + dropped, step, shape)
    low, high = (0, extent) if step > 0 else (-1, extent - 1)

    def end(given: object, default: Size) -> Size:
        if given is None:
            return default
        position = as_size(given, "the end of a slice")
        if isinstance(position, Expr) and reads_memory(position):
            raise program_error("the ends of a slice cannot come from a tensor", _HOW_TO_GATHER)
        return simplified(_operators.min(_operators.max(_from_front(position, extent), low), high), shape)

    first, last = (low, high) if step > 0 else (high, low)
    start = end(part.start, first)
    length = _steps_between(start, end(part.stop, last), step, shape)
    # Where there is an element at all, a constant start lies inside, and so needs no clamping.
    return skipped if has_inner_start else start, step, length


def _point(key: object, extent: Size, shape: Sequence[Size]) -> Size:
    if not hasattr(key, "__index__") or getattr(key, "shape", None):
        raise program_error(
            f"an index must be an integer, a slice, None or `...`, not a {type(key).__name__}", _HOW_TO_GATHER
        )
    position = as_size(key, "an index")
    if isinstance(position, Expr) and reads_memory(position):
        raise program_error("an index cannot come from a tensor", _HOW_TO_GATHER)
    reason = f"the index {position} is outside an axis of {extent}"
    require((position >= -extent) & (position < extent), reason, shape, may_trust=True)
    return simplified(_from_front(position, extent), shape)


def subscript(tensor: Tensor, keys: Sequence[Any]) -> Tensor:
    """NumPy's basic indexing."""
    shape = shape_of(tensor)
    ellipses = [place for place, key in enumerate(keys) if key is Ellipsis]
    given = sum(key is not None and key is not Ellipsis for key in keys)
    if len(ellipses) > 1:
        raise program_error("an index can have only one `...`")
    if given > len(shape):
        raise program_error(f"`{tensor.name}` has {len(shape)} axes, but is given {given} indices")
    if is_in_formula():
        _require_constants(keys)
    gap = ellipses[0] if ellipses else len(keys)
    result: list[Size] = []
    sources: list[tuple[Size, int, int]] = []  # the first index, the step, and the result's axis
    for key in [*keys[:gap], *[slice(None)] * (len(shape) - given), *keys[gap + 1 :]]:
        if key is None:
            result.append(1)
        elif isinstance(key, slice):
            start, step, length = _span(key, shape[len(sources)], shape)
            sources.append((start, step, len(result)))
            result.append(length)
        else:
            sources.append((_point(key, shape[len(sources)], shape), 0, 0))

    def formula(at: list[Any]) -> Expr:
        return tensor(*(start + step * at[axis] if step else start for start, step, axis in sources))

    return stage(result, formula, "slice")


def _require_constants(keys: Sequence[Any]) -> None:
    """In a formula, anything else may depend on its indices, which no other stage can."""
    parts = (part for key in keys for part in ((key.start, key.stop) if isinstance(key, slice) else (key,)))
    if any(isinstance(part, _core.ExprLike) and _core.convert(part).kind != "IntImm" for part in parts):
        raise program_error(
            "a formula gives one element, so it cannot take a slice that varies",
            "slice the tensor outside `compute`, or reduce over a `reduce_axis`",
        )


def transpose(tensor: Tensor, axes: object = None) -> Tensor:
    shape = shape_of(tensor)
    order = list(range(len(shape)))[::-1] if axes is None else as_axes(axes, len(shape))
    if len(order) != len(shape):
        raise program_error(f"`transpose` needs each of the {len(shape)} axes once, not {axes}")
    return stage(
        [shape[axis] for axis in order],
        lambda at: tensor(*(at[order.index(axis)] for axis in range(len(shape)))),
        "transpose",
    )


def swapaxes(tensor: Tensor, first: object, second: object) -> Tensor:
    order = list(range(tensor.ndim))
    [a], [b] = as_axes(first, tensor.ndim), as_axes(second, tensor.ndim)
    order[a], order[b] = b, a
    return transpose(tensor, order)


def count_of(shape: Sequence[Size]) -> Size:
    return math.prod(extent if isinstance(extent, int) else extent.astype("int64") for extent in shape)


def _completed(old: Sequence[Size], wanted: Sequence[object]) -> list[Size]:
    """With the -1 worked out."""
    new = [as_size(extent, "an extent") for extent in wanted]
    reason = f"a tensor of shape {shape_text(old)} cannot be reshaped to {shape_text(new)}"
    open_axes = [axis for axis, extent in enumerate(new) if isinstance(extent, int) and extent == -1]
    for axis in open_axes[:1]:
        left, others = list(old), []
        for extent in new[:axis] + new[axis + 1 :]:  # cancelling keeps a symbolic 0 from dividing
            twin = next((place for place, own in enumerate(left) if is_provable(own == extent)), None)
            if twin is None:
                others.append(extent)
            else:
                del left[twin]
        require(count_of(others) > 0, reason, old)
        new[axis] = simplified(count_of(left) // count_of(others), old)
    for extent in new:
        require(extent >= 0, reason, old)
    require(count_of(old) == count_of(new), reason, old)
    return new


def _runs(old: Sequence[Size], new: Sequence[Size]) -> list[tuple[range, range]]:
    """Pairs of the shortest runs of axes that hold the same elements, which keeps the indices simple."""
    runs, done = [], (0, 0)
    for i in range(1, len(old)):
        ends = range(done[1] + 1, len(new))
        j = next((j for j in ends if is_provable(count_of(old[done[0] : i]) == count_of(new[done[1] : j]))), None)
        if j is not None:
            runs.append((range(done[0], i), range(done[1], j)))
            done = (i, j)
    return [*runs, (range(done[0], len(old)), range(done[1], len(new)))]


def reshape(tensor: Tensor, wanted: Sequence[object]) -> Tensor:
    old = shape_of(tensor)
    new = _completed(old, wanted)

    def formula(at: list[Any]) -> Expr:
        if any(is_provable(extent == 0) for extent in old):
            return _core.cast(0, tensor.dtype)
        indices: list[Any] = [0] * len(old)
        for sources, targets in _runs(old, new):
            place: Any = 0
            for axis in targets:
                place = place if is_unit(new[axis]) else place * new[axis] + at[axis]
            moving = [axis for axis in sources if not is_unit(old[axis])]
            for axis in reversed(moving):
                indices[axis] = place if axis == moving[0] else place % old[axis]
                place = place // old[axis]
        return tensor(*indices)

    return stage(new, formula, "reshape")


def concatenate(tensors: Sequence[object], axis: object = 0) -> Tensor:
    """The tensors end to end along an axis."""
    if not isinstance(tensors, list | tuple) or not tensors:
        raise program_error("`concatenate` needs a list of tensors")
    parts = [as_tensor(each) for each in tensors]
    shapes = [shape_of(part) for part in parts]
    [along] = as_axes(axis, parts[0].ndim)
    reason = f"the shapes {' and '.join(map(shape_text, shapes))} cannot be joined along axis {along}"
    starts: list[Size] = [0]
    for shape in shapes:
        require(len(shape) == len(shapes[0]), reason)
        for other in set(range(len(shape))) - {along}:
            require(shape[other] == shapes[0][other], reason)
        starts.append(simplified(starts[-1] + shape[along]))
    dtype = result_type(part.dtype for part in parts)

    def formula(at: list[Any]) -> Expr:
        def read(number: int) -> Expr:
            return parts[number](*at[:along], at[along] - starts[number], *at[along + 1 :]).astype(dtype)

        filled = [number for number, shape in enumerate(shapes) if not is_provable(shape[along] == 0)] or [0]
        value = read(filled[-1])
        for number in reversed(filled[:-1]):
            value = _operators.if_then_else(at[along] < starts[number + 1], read(number), value)
        return value

    return stage([*shapes[0][:along], starts[-1], *shapes[0][along + 1 :]], formula, "concatenate")


def arange(start: object, stop: object = None, step: object = 1, dtype: object = "int64") -> Tensor:
    """The integers of `range(start, stop, step)`, as a tensor of that type."""
    first, last = (as_size(end, "an end of a range") for end in ((0, start) if stop is None else (start, stop)))
    stride = _as_step(step)
    length = _steps_between(first, last, stride)
    return stage([length], lambda at: _core.cast(first + at[0].astype("int64") * stride, as_type(dtype)), "arange")
