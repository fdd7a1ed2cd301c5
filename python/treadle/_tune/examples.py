"""The arguments that candidates are checked and timed on: the user's, and descriptions of the rest."""

import numbers
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from treadle import _core, ir
from treadle._core import ArgumentError, Buffer, Expr, PrimFunc, Var

# For long sums, added in any order, of what has so many bits after the point.
_TOLERANCES = {52: 1e-10, 23: 2e-4, 10: 4e-3, 7: 2e-2}


@dataclass(frozen=True)
class TensorExample:
    name: str
    shape: tuple[int, ...]
    """The lanes of a vector type are one more axis."""
    dtype: str
    is_written: bool
    is_steering: bool
    """Whether its values may reach an index, so that no others are safe."""
    data: Any
    """A NumPy array, or None for random values."""


@dataclass(frozen=True)
class Examples:
    arguments: list[TensorExample | int | float]
    tolerance: float


def element_type(dtype: str) -> str:
    return dtype.removesuffix(f"x{_core.lanes_of(dtype)}")


def examples_for(
    function: PrimFunc,
    written: Sequence[bool],
    arguments: Sequence[object] | Mapping[str, object],
    sizes: Mapping[str, int],
    tolerance: float | None,
) -> tuple[Examples, dict[str, int]]:
    """Also the value of each symbolic size and integer parameter."""
    buffers = function.buffer_map
    names = [buffers[each].name if each in buffers else each.name for each in function.params]
    given = _by_position(names, arguments)
    known = _Sizes(function, sizes)
    for position, (parameter, name) in enumerate(zip(function.params, names, strict=True)):
        if parameter not in buffers:
            given[position] = known.scalar(parameter, given[position])
        elif given[position] is not None:
            given[position] = _as_array(name, given[position])
            known.read(buffers[parameter], given[position].shape)

    steering = _steering_storage(function)
    examples: list[TensorExample | int | float] = []
    for parameter, name, is_written, value in zip(function.params, names, written, given, strict=True):
        if parameter not in buffers:
            examples.append(value)
            continue
        buffer, lanes = buffers[parameter], _core.lanes_of(buffers[parameter].dtype)
        shape, dtype = (*known.shape_of(buffer), *[lanes] * (lanes > 1)), element_type(buffer.dtype)
        if value is None and buffer.data in steering:
            raise ArgumentError(
                f"`{name}` decides which elements are accessed or how long a loop runs, so random values are not safe\n"
                "help: give a real example of it in `arguments`, or with `--example`"
            )
        if value is not None and (value.shape, value.dtype.name) != (shape, dtype):
            raise ArgumentError(f"`{name}` must be {dtype} of shape {shape}, not {value.dtype} of shape {value.shape}")
        examples.append(TensorExample(name, shape, dtype, is_written, buffer.data in steering, value))
    if not any(isinstance(each, TensorExample) and each.is_written and all(each.shape) for each in examples):
        raise ArgumentError("the function writes no element, so there is nothing to tune")
    return Examples(examples, _tolerance_for(function) if tolerance is None else tolerance), known.values


def _by_position(names: list[str], arguments: Sequence[object] | Mapping[str, object]) -> list[Any]:
    if not isinstance(arguments, Mapping):
        if len(arguments) > len(names):
            raise ArgumentError(f"there are {len(arguments)} arguments, but the parameters are {', '.join(names)}")
        return [*arguments, *[None] * (len(names) - len(arguments))]
    for name in arguments:
        if names.count(name) != 1:
            raise ArgumentError(f"`{name}` is not the name of one parameter: they are {', '.join(names)}")
    return [arguments.get(name) for name in names]


def _as_array(name: str, value: object) -> Any:
    if not _core.describe_tensor(value):
        raise ArgumentError(f"`{name}` must be a tensor, not a {type(value).__name__}")
    return _core.tensor(value).numpy()


class _Sizes:
    def __init__(self, function: PrimFunc, given: Mapping[str, int]) -> None:
        buffers = function.buffer_map
        names = {each.name for each in function.params if each not in buffers}
        for extent in (extent for buffer in buffers.values() for extent in buffer.shape):
            ir.walk(extent, lambda node: names.add(node.name) if isinstance(node, Var) else None)
        for name, value in given.items():
            if name not in names:
                raise ArgumentError(f"there is no size called `{name}`: the function has {sorted(names) or 'none'}")
            if not isinstance(value, numbers.Integral) or abs(value) >= 2**63:
                raise ArgumentError(f"the size `{name}` must be a 64-bit integer, not {value!r}")
        self.values = {name: int(value) for name, value in given.items()}

    def scalar(self, parameter: Var, value: object) -> int | float:
        value = self.values.get(parameter.name) if value is None else value
        if isinstance(value, numbers.Integral):
            self.values[parameter.name] = int(value)
            return int(value)
        if not isinstance(value, numbers.Real):
            raise ArgumentError(f"`{parameter.name}` needs a number\nhelp: give one in `arguments`, or with `--set`")
        return float(value)

    def read(self, buffer: Buffer, shape: Sequence[int]) -> None:
        for extent, value in zip(buffer.shape, shape, strict=False):
            if isinstance(extent, Var):
                self.values.setdefault(extent.name, value)

    def shape_of(self, buffer: Buffer) -> list[int]:
        shape = [self._value(extent) for extent in buffer.shape]
        if min(shape, default=0) < 0:
            raise ArgumentError(f"with these sizes, `{buffer.name}` would have the shape {tuple(shape)}")
        compact = 1
        for extent, stride in zip(reversed(shape), reversed(buffer.strides), strict=False):
            if isinstance(stride, Var):
                self.values.setdefault(stride.name, compact)
            if extent > 1 and self._value(stride) != compact:
                raise ArgumentError(f"`{buffer.name}` has strides of its own, and only compact tensors can be tuned on")
            compact *= extent
        if isinstance(buffer.elem_offset, Var):
            self.values.setdefault(buffer.elem_offset.name, 0)
        return shape

    def _value(self, size: Expr) -> int:
        def number_for(node: Any) -> Expr | None:
            if not isinstance(node, Var):
                return None
            if node.name not in self.values:
                raise ArgumentError(f"the size `{node.name}` needs a value\nhelp: give one in `sizes`, or with `--set`")
            return ir.cast(self.values[node.name], node.dtype)

        return int(ir.simplify(ir.rewrite(size, number_for)))


def _steering_storage(function: PrimFunc) -> set[Var]:
    """That whose values may reach an index, or the length of a loop."""
    sources: defaultdict[Var, list[Expr]] = defaultdict(list)  # of a variable or of storage
    pending: list[Expr] = []

    def note(node: Any) -> None:
        if node.kind in ("Load", "Store", "AddressOf"):
            pending.extend(node.indices)
        if node.kind == "Store":
            sources[node.buffer.data].append(node.value)
        elif node.kind == "Let":
            sources[node.var].append(node.value)
        elif node.kind in ("For", "While"):
            pending.append(node.extent if node.kind == "For" else node.condition)
        elif node.kind == "Block":
            fields = node._fields
            for var, extent, binding, _ in fields["iterators"]:
                sources[var].append(binding)
                pending.append(extent)
            for (buffer, ranges), alias in fields["matches"]:
                sources[alias.data].append(buffer.data)
                pending.extend(start for start, _ in ranges)

    ir.walk(function, note)
    found: set[Var] = set()

    def follow(node: Any) -> None:
        var = node if isinstance(node, Var) else node.buffer.data if node.kind == "Load" else None
        if var is not None and var not in found:
            found.add(var)
            pending.extend(sources[var])

    while pending:
        ir.walk(pending.pop(), follow)
    return found


def _tolerance_for(function: PrimFunc) -> float:
    """By the coarsest float that is stored, since a sum in another order may round the other way."""
    stored: set[str] = set()
    ir.walk(function, lambda node: stored.add(element_type(node.buffer.dtype)) if node.kind == "Store" else None)
    return max(map(_tolerance_of, _floats(stored)), default=0.0)


def _floats(dtypes: Iterable[str]) -> Iterable[str]:
    return (dtype for dtype in dtypes if "float" in dtype)


def _tolerance_of(dtype: str) -> float:
    bits = int(ml_dtypes.finfo(np.dtype(dtype)).nmant)
    return _TOLERANCES.get(bits, 2.0**-bits)
