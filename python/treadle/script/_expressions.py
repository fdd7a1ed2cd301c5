"""Types, constructors that do not fold, and calls."""

import functools
import json
import math
from collections.abc import Callable, Sequence
from typing import Any

from treadle import _core, _operators
from treadle._core import Buffer, Expr, Var
from treadle.script import _builder
from treadle.script._builder import take_name


class ScriptType:
    """`T.int32` and its kin: an annotation, or when called a new variable, a constant or a cast."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"T.{self.name}"

    def __call__(self, value: object = None, *, is_size_var: bool = False) -> Any:
        return var(self.name) if value is None else _operators.const(value, self.name)


class _HandleType(ScriptType):
    def __call__(self, value: object = None, storage_scope: str = "global", *, is_size_var: bool = False) -> Any:
        return var("handle")


handle = _HandleType("handle")


def var(dtype: object, name: str = "v") -> Expr:
    """A new variable. At the top of a function, it is the size that the signature has named the same."""
    builder = _builder.current_or_none()
    if builder is None or not builder.names or len(builder.frames) > 1:
        return Var(take_name(name), dtype)
    name = take_name(name)
    if name in builder.undeclared:
        builder.undeclared.remove(name)
        return _core.cast(builder.symbols[name], dtype)
    builder.symbols[name] = Var(name, dtype)
    return builder.symbols[name]


def meta_var(value: Any) -> Any:
    """`x = T.meta_var(e)` names `e` while parsing, and leaves no statement."""
    take_name("")
    return value


def identity(value: Any, dtype: object = None) -> Any:
    return value


def target(config: object, host: object = None) -> str:
    return json.dumps(config) if isinstance(config, dict) else str(config)


def _promoted(*values: object) -> list[Expr]:
    operands = _core.to_operands(values)
    dtype = _core.promoted(operands[0].dtype, operands[1].dtype)
    return [_core.cast(operand, dtype) for operand in operands]


def binary_node(op: str) -> Callable[[object, object], Expr]:
    def make(a: object, b: object) -> Expr:
        a, b = _promoted(a, b)
        return Expr._make("Binary", op=op, a=a, b=b)

    return make


def IntImm(dtype: object, value: object) -> Expr:
    return _operators.const(value, dtype)


def StringImm(value: str) -> Expr:
    return Expr._make("StringImm", value=value)


def Cast(dtype: object, value: object) -> Expr:
    if isinstance(value, float) and _core.data_type(dtype) == "float64":
        return _core.cast(value, dtype)
    return Expr._make("Cast", type=dtype, value=value)


def Reinterpret(dtype: object, value: object) -> Expr:
    return Expr._make("Reinterpret", type=dtype, value=value)


def Not(value: object) -> Expr:
    return Expr._make("Not", value=value)


def Select(condition: object, then: object, otherwise: object, *, lazy: bool = False) -> Expr:
    """May evaluate both sides, unless it is lazy."""
    then, otherwise = _promoted(then, otherwise)
    return Expr._make("Select", condition=condition, then=then, otherwise=otherwise, is_lazy=lazy)


def Ramp(base: object, stride: object, lanes: Any) -> Expr:
    base, stride = _promoted(base, stride)
    return Expr._make("Ramp", base=base, stride=stride, lanes=int(lanes))


def Broadcast(value: object, lanes: Any) -> Expr:
    return Expr._make("Broadcast", value=value, lanes=int(lanes))


def Shuffle(vectors: Sequence[object], indices: Sequence[Any]) -> Expr:
    return Expr._make("Shuffle", vectors=vectors, lanes=[int(index) for index in indices])


def Let(expr: object, where: dict[Var, object]) -> Expr:
    """`expr` with values in place of variables."""
    return _core.convert(expr)._substitute([(name, _core.cast(value, name.dtype)) for name, value in where.items()])


def Call(dtype: object, op: str, args: Sequence[object] = ()) -> Any:
    """A call to an intrinsic. One with no result is a statement, and is emitted at once."""
    name = op.partition(".")[2] if op.startswith(("tir.", "tirx.")) else op
    call = Expr._make("Call", type=dtype or "void", intrinsic=name, operands=args)
    if call.dtype != "void":
        return call
    _builder.evaluate(call)
    return None


def split_type(args: tuple[object, ...], dtype: object) -> tuple[object, tuple[object, ...]]:
    """A call's type comes before its operands, or in older programs by name."""
    return (args[0], args[1:]) if dtype is None and args else (dtype, args)


def call_pure_extern(*args: object, dtype: object = None) -> Any:
    dtype, args = split_type(args, dtype)
    return Call(dtype, "call_pure_extern", args)


def type_annotation(dtype: object) -> Expr:
    return _core.cast(0, dtype)


def tvm_stack_make_shape(*extents: object, dtype: object = None) -> Any:
    return Call("handle", "tvm_stack_make_shape", extents)


def tvm_stack_make_array(*parts: object, dtype: object = None) -> Any:
    """A tensor for `call_packed`, from its data, shape, strides, rank, a value of its type, and its offset."""
    return Call("handle", "tvm_stack_make_array", parts)


def _true_strides(buffer: Buffer) -> Sequence[object]:
    """Empty for a compact buffer. One that is matched to a region has those of its source, whatever it declares."""
    builder = _builder.current_or_none()
    for frame in builder.frames if builder else ():
        for (source, _), alias in getattr(frame, "matches", ()):
            if alias == buffer:
                compact = [math.prod(source.shape[axis + 1 :]) for axis in range(len(source.shape))]
                return (_true_strides(source) or compact)[len(source.shape) - len(buffer.shape) :]
    return buffer.strides


def _packed(value: object) -> object:
    """A buffer as an operand. It goes by the address of its first element, which is right for a matched one too."""
    if not isinstance(value, Buffer):
        return value
    first = Expr._make("AddressOf", buffer=value, indices=[0] * len(value.shape))
    shape = tvm_stack_make_shape(*value.shape)
    strides = tvm_stack_make_shape(*steps) if (steps := _true_strides(value)) else 0
    element = type_annotation(value.dtype)
    return tvm_stack_make_array(first, shape, strides, len(value.shape), element, 0)


def call_packed(*args: object, dtype: object = "int32") -> Any:
    """Calls the registered function that the first argument names."""
    return Call(dtype, "call_packed", [_packed(arg) for arg in args])


def call_function(name: str, *args: object) -> None:
    """Calls a function of the same module. `Module.name(*args)` is the usual spelling."""
    Call("void", "call_function", [name, *map(_packed, args)])


class OwnModule:
    """What the name of a class means to the functions in it, while it is being made."""

    def __getattr__(self, name: str) -> Callable[..., None]:
        if name.startswith("__"):
            raise AttributeError(name)
        return functools.partial(call_function, name)


def assume(condition: object) -> None:
    Call("void", "assume", [condition])


def prefetch(ptr: object) -> None:
    """Hints that the element at this address will soon be read. Only a CPU takes the hint."""
    Call("void", "prefetch", [ptr])
