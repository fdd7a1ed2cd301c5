"""Runs the user's function on placeholders, and makes a PrimFunc of what it returns."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from treadle import _core, _transform, te
from treadle._arrays import sizes, stages, views
from treadle._core import Buffer, Executable, Expr, PrimFunc, Stmt, Var
from treadle._jit.arguments import Argument, Constant, ScalarSpec, TensorSpec
from treadle._sites import program_error

Values = Mapping[str, Any]
"""Of the symbolic sizes and the scalars, by name."""

_ARE_NOT_ARRAYS = (
    "help: in a jitted function, tensors are those of `te`. They have NumPy's operators and its main methods, "
    "as in `x.astype('float32').sum(axis=-1, keepdims=True)`, and functions such as `te.exp` and `te.where`"
)

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": lambda a, b: a // b if b != 0 else 0,
    "%": lambda a, b: a % b if b != 0 else 0,
    "min": min,
    "max": max,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "&": operator.and_,
    "|": operator.or_,
    "and": operator.and_,
    "or": operator.or_,
}


@dataclass(frozen=True)
class Output:
    dtype: str
    extents: Sequence[Callable[[Values], Any]]

    def shape(self, values: Values) -> tuple[Any, ...]:
        return tuple(extent(values) for extent in self.extents)


@dataclass(frozen=True)
class Trace:
    function: PrimFunc
    """It takes the tensors and the scalars, and then the outputs."""
    outputs: Sequence[Output]
    gives_tuple: bool
    shaping: frozenset[str]
    """The names of the values that the outputs' shapes depend on."""
    executables: dict[str, Executable] = field(default_factory=dict)
    """By target."""


def values_of(arguments: Sequence[Argument]) -> Values:
    values: dict[str, Any] = {}
    for argument in reversed(arguments):  # if two differ on a size, the call is refused in the terms of the first
        if isinstance(argument.spec, TensorSpec) and argument.layout:
            pairs = zip(argument.spec.shape, argument.layout.shape, strict=True)
            values |= {name: extent for name, extent in pairs if isinstance(name, str)}
        elif isinstance(argument.spec, ScalarSpec):
            values[argument.name] = argument.value
    return values


class _Tracer:
    def __init__(self, float_type: str) -> None:
        self._float_type = float_type
        self._variables: dict[str, Var] = {}
        self._parameters: list[te.Tensor | Var] = []
        self._layouts: dict[te.Tensor, Buffer] = {}
        self._shaping: set[str] = set()

    def _variable(self, name: str, dtype: str = "int64") -> Var:
        return self._variables.setdefault(name, Var(name, dtype))

    def stand_in(self, argument: Argument) -> object:
        name, spec = argument.name, argument.spec
        if isinstance(spec, Constant):
            return spec.value
        if isinstance(spec, ScalarSpec):
            self._parameters.append(self._variable(name, self._float_type if spec.is_float else "int64"))
            return self._parameters[-1]
        shape = [self._variable(extent) if isinstance(extent, str) else extent for extent in spec.shape]
        tensor = te.placeholder(shape, spec.dtype, name)
        if spec.strides is not None:
            strides = [
                Var(f"{name}_stride{axis}", "int64") if stride is None else _core.cast(stride, "int64")
                for axis, stride in enumerate(spec.strides)
            ]
            self._layouts[tensor] = Buffer(shape, spec.dtype, name, strides=strides)
        self._parameters.append(tensor)
        return tensor

    def finish(self, name: str, result: object, checks: Sequence[Stmt]) -> Trace:
        results = result if isinstance(result, list | tuple) else [result]
        if not results or not all(isinstance(each, _core.ExprLike) for each in results):
            wrong = next((each for each in results if not isinstance(each, _core.ExprLike)), result)
            raise program_error(f"`{name}` must return a `te` tensor or a tuple of them, not {wrong!r}")
        tensors: dict[te.Tensor, None] = {}
        for each in results:
            tensor = (
                views.as_tensor(each)
                if hasattr(each, "shape")
                else stages.stages([], [_core.convert(each)], "value")[0]
            )
            is_taken = tensor in tensors or tensor in set(self._parameters)
            tensors[views.subscript(tensor, []) if is_taken else tensor] = None
        for number, tensor in enumerate(tensors):  # or each would be named after its last operation
            self._layouts[tensor] = Buffer(tensor.shape, tensor.dtype, f"out_{number}" if len(tensors) > 1 else "out")
        function = te.create_prim_func([*self._parameters, *tensors], binds=self._layouts)
        if checks:
            root = function.body
            body = Stmt._make("Seq", body=[*checks, root.body])
            function = function.with_body(Stmt._make("Block", **{**root._fields, "body": body}))
        outputs = [Output(each.dtype, [self._formula(extent) for extent in each.shape]) for each in tensors]
        return Trace(function.with_attr("global_symbol", name), outputs, results is result, frozenset(self._shaping))

    def _formula(self, size: Expr) -> Callable[[Values], Any]:
        """It uses Python's operators, so that it also works on PyTorch's symbolic integers."""
        if size.kind == "IntImm":
            number = int(size)
            return lambda values: number
        if isinstance(size, Var) and size.name in self._variables:
            self._shaping.add(size.name)
            return operator.itemgetter(size.name)
        if size.kind == "Cast" and "int" in size.value.dtype:
            return self._formula(size.value)
        if size.kind == "Select":
            condition, then, otherwise = map(self._formula, (size.condition, size.then, size.otherwise))
            return lambda values: then(values) if condition(values) else otherwise(values)
        if size.kind == "Binary" and size.op in _OPERATORS:
            combine, a, b = _OPERATORS[size.op], self._formula(size.a), self._formula(size.b)
            return lambda values: combine(a(values), b(values))
        raise program_error(
            f"the shape of an output cannot depend on `{size}`",
            "use `+`, `-`, `*`, `//`, `%`, `min` and `max` on the extents and the integers among the arguments",
        )


def _run(function: Callable[..., object], name: str, arguments: Sequence[Argument], count: int, floats: str) -> Trace:
    tracer = _Tracer(floats)
    stand_ins = [tracer.stand_in(argument) for argument in arguments]
    named = {argument.name: value for argument, value in zip(arguments[count:], stand_ins[count:], strict=True)}
    try:
        with sizes.array_code() as checks:
            result = function(*stand_ins[:count], **named)
    except (TypeError, AttributeError, _core.ProgramError) as error:
        if not isinstance(error, _core.Error) and re.search("'Tensor'|ArrayMethods", str(error)):
            error.add_note(_ARE_NOT_ARRAYS)
        for argument in arguments:
            if isinstance(argument.spec, ScalarSpec) and f"`{argument.name}" in str(error):
                error.add_note(f'help: to compile for each value of it, write `jit(static=["{argument.name}"])`')
        raise
    return tracer.finish(name, result, checks)


def _has_float64(function: PrimFunc) -> bool:
    types = set()
    _transform.walk(function, lambda node: types.add(node.dtype) if isinstance(node, Expr) else None)
    return "float64" in types


def trace(function: Callable[..., object], name: str, arguments: Sequence[Argument], positional_count: int) -> Trace:
    """A float scalar is a float32, unless something else in the function is float64."""
    specs = [argument.spec for argument in arguments]
    if not any(isinstance(spec, TensorSpec) and spec.dtype == "float64" for spec in specs):
        narrow = _run(function, name, arguments, positional_count, "float32")
        if ScalarSpec(is_float=True) not in specs or not _has_float64(narrow.function):
            return narrow
    return _run(function, name, arguments, positional_count, "float64")
