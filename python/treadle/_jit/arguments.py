"""Sorts the arguments of a call into tensors, scalars and constants, and says what of each is compiled in."""

import inspect
import numbers
import struct
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from treadle import _core
from treadle._core import ArgumentError, Device
from treadle._jit.allocating import is_instance

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


@dataclass(frozen=True)
class TensorSpec:
    dtype: str
    shape: tuple[int | str, ...]
    """A symbolic extent is its name."""
    strides: tuple[int | None, ...] | None = None
    """In elements, unless it is compact. None is one that each call gives."""


@dataclass(frozen=True)
class ScalarSpec:
    is_float: bool


@dataclass(frozen=True)
class Constant:
    key: Hashable
    value: object = field(compare=False)


Spec = TensorSpec | ScalarSpec | Constant


@dataclass(frozen=True)
class Layout:
    """What a tensor is like. The extents of one of PyTorch's fake tensors may be its symbolic integers."""

    dtype: str
    device: Device | None
    shape: Sequence[Any]
    strides: Sequence[int] | None = None
    is_plain: bool = False
    """Whether the dispatcher can read all this by itself."""


@dataclass(frozen=True)
class Argument:
    name: str
    place: int
    """Among the arguments as they were given, the named ones last."""
    value: Any
    spec: Spec
    layout: Layout | None = None


def constant_key(value: object) -> Hashable:
    """Equal only for values that a function cannot tell apart, as it could 1 and True, or 0.0 and -0.0."""
    if isinstance(value, tuple):
        return type(value), *map(constant_key, value)
    return type(value), struct.pack("d", value) if isinstance(value, float) else value


def layout_of(value: object) -> Layout | None:
    if isinstance(value, _core.SymbolicTensor):
        shape = [each.name if isinstance(each, _core.Var) else int(each) for each in value.shape]
        return Layout(value.dtype, None, shape)
    if is_instance(value, "numpy.ma", "MaskedArray"):
        raise ArgumentError("the mask of a masked array would be lost\nhelp: pass `x.filled(value)`, or `x.data`")
    is_scalar = type(value).__module__ in ("numpy", "ml_dtypes") and type(value).__name__ != "ndarray"
    found = None if isinstance(value, numbers.Number | type) or is_scalar else _core.describe_tensor(value)
    return found and Layout(*found)


class Parameters:
    """A function's parameters, and what its decorator says of them."""

    def __init__(
        self, function: Callable[..., object], symbolic: Mapping[str, Mapping[int, str]], static: Collection[str]
    ) -> None:
        self.function_name: str = getattr(function, "__name__", "main")
        self.signature = inspect.signature(function)
        self.static = frozenset([static] if isinstance(static, str) else static)
        self._check_declarations(symbolic)
        self.symbolic = {name: dict(axes) for name, axes in symbolic.items()}
        parameters = self.signature.parameters.values()
        self._order = {each.name: place for place, each in enumerate(parameters)}
        self._positional = [each.name for each in parameters if each.kind in _POSITIONAL]
        self._rest = next((each.name for each in parameters if each.kind is each.VAR_POSITIONAL), "")

    def _check_declarations(self, symbolic: object) -> None:
        known = self.signature.parameters
        example = 'help: write it like `symbolic={"x": {0: "rows"}}`'
        if not isinstance(symbolic, Mapping) or not all(isinstance(axes, Mapping) for axes in symbolic.values()):
            raise ArgumentError(f"`symbolic` must give the names of axes for each parameter\n{example}")
        for name in [*symbolic, *self.static]:
            if name not in known:
                raise ArgumentError(f"`{self.function_name}` has no parameter `{name}`, only {', '.join(known)}")
        for axis, size in (pair for axes in symbolic.values() for pair in axes.items()):
            if not isinstance(axis, int) or not isinstance(size, str) or not size:
                raise ArgumentError(f"`symbolic` needs a number and a name, not {axis!r} and {size!r}\n{example}")
            if size in known:
                raise ArgumentError(f"the size `{size}` has the name of a parameter\nhelp: rename either")

    def read(
        self,
        positional: Sequence[object],
        named: Mapping[str, object],
        describe: Callable[[Any], Layout | None] = layout_of,
    ) -> list[Argument]:
        """In the order of the parameters."""
        try:
            self.signature.bind(*positional, **named)
        except TypeError as error:
            raise ArgumentError(f"`{self.function_name}{self.signature}`: {error}") from None
        extra = range(len(positional) - len(self._positional))
        names = [*self._positional[: len(positional)], *(f"{self._rest}[{each}]" for each in extra), *named]
        values = [*positional, *named.values()]
        arguments = [self._argument(name, place, values[place], describe) for place, name in enumerate(names)]
        by_name = sorted(arguments[len(positional) :], key=lambda each: self._order.get(each.name, len(self._order)))
        return arguments[: len(positional)] + by_name

    def _argument(self, name: str, place: int, value: object, describe: Callable[[Any], Layout | None]) -> Argument:
        parameter = name.partition("[")[0]
        try:
            layout = describe(value)
            spec = self._tensor_spec(parameter, layout) if layout else self._other_spec(parameter, value)
        except (TypeError, RuntimeError, BufferError, _core.Error) as error:
            reason = str(error) if isinstance(error, _core.Error) else str(error).partition("\n")[0]
            raise ArgumentError(f"argument `{name}` of `{self.function_name}`: {reason}") from None
        return Argument(name, place, value, spec, layout)

    def _tensor_spec(self, parameter: str, layout: Layout) -> TensorSpec:
        if parameter in self.static:
            raise ArgumentError("a tensor cannot be static\nhelp: pass a number, such as `x.item()`")
        rank, names = len(layout.shape), {}
        for axis, name in self.symbolic.get(parameter, {}).items():
            if not -rank <= axis < rank:
                raise ArgumentError(f"axis {axis} is declared symbolic, but the shape is {tuple(layout.shape)}")
            names[axis % rank] = name
        shape = tuple(
            names.get(axis) or (extent if isinstance(extent, str) else int(extent))
            for axis, extent in enumerate(layout.shape)
        )
        if layout.strides is None:
            return TensorSpec(layout.dtype, shape)
        # Strides may follow from symbolic extents. Those of 0 and 1 are kept, since they decide the schedule.
        strides = tuple(
            0 if extent == 1 else stride if stride in (0, 1) or not names else None
            for extent, stride in zip(shape, layout.strides, strict=True)
        )
        return TensorSpec(layout.dtype, shape, strides)

    def _other_spec(self, parameter: str, value: object) -> ScalarSpec | Constant:
        if isinstance(value, numbers.Real) and not isinstance(value, bool) and parameter not in self.static:
            return ScalarSpec(is_float=not isinstance(value, numbers.Integral))
        if not _is_constant(value):
            raise ArgumentError(
                f"a {type(value).__name__} is not a tensor, a number or a constant\n"
                "help: pass each tensor as an argument of its own, and a list of numbers as an array or a tuple"
            )
        return Constant(constant_key(value), value)


def _is_constant(value: object) -> bool:
    if isinstance(value, tuple):
        return all(_is_constant(item) and not layout_of(item) for item in value)
    return isinstance(value, Hashable)
