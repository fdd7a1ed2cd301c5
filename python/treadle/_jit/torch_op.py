"""A jitted function as a PyTorch operator. Only `torch_op` imports this module."""

import inspect
import json
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from treadle._core import ArgumentError
from treadle._jit import tracing
from treadle._jit.arguments import Layout, layout_of
from treadle._jit.function import JitFunction

_SCALARS = ("bool", "int", "float", "str")
_EMPTY = inspect.Parameter.empty


@dataclass(frozen=True)
class _Parameter:
    name: str
    type: str
    """In the language of PyTorch's schemas."""
    default: object = _EMPTY

    def __str__(self) -> str:
        text = json.dumps(self.default) if isinstance(self.default, str) else repr(self.default)
        return f"{self.type} {self.name}" + ("" if self.default is _EMPTY else f"={text}")


def _parameter(function: JitFunction, parameter: inspect.Parameter) -> _Parameter:
    name, default, annotation = parameter.name, parameter.default, parameter.annotation
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        raise ArgumentError(f"an operator has a fixed number of parameters, so it cannot take `{parameter}`")
    if default is not _EMPTY and default is not None and type(default).__name__ not in _SCALARS:
        raise ArgumentError(f"an operator cannot take `{parameter}`\nhelp: use a tensor, a number, a bool or a string")
    if (isinstance(default, float) and not math.isfinite(default)) or not str(default).isascii():
        raise ArgumentError(f"PyTorch has no way to declare the default of `{parameter}`\nhelp: pass it in each call")
    # As text, since annotations may be postponed.
    text = annotation.__name__ if isinstance(annotation, type) else str(annotation)
    choices = re.sub(r"(?:\w+\.)?Optional\[(.*)\]", r"\1|None", text).replace(" ", "").split("|")
    kind = next((each for each in [*choices, type(default).__name__] if each in _SCALARS), "Tensor")
    if name in function._parameters.static and kind == "Tensor":
        raise ArgumentError(f"the type of `{name}` is not known\nhelp: annotate it, as in `{name}: int`")
    if kind == "int" and name not in function._parameters.static:
        kind = "SymInt"
    return _Parameter(name, kind + ("?" if default is None or "None" in choices else ""), default)


def _fake_layout(value: object) -> Layout | None:
    if isinstance(value, torch.Tensor):
        return Layout(str(value.dtype).removeprefix("torch."), None, tuple(value.shape))
    return layout_of(value)


def _fake_results(function: JitFunction, arguments: Sequence[Any]) -> tuple[Any, ...]:
    """An extent that is not declared symbolic becomes a constant, for which `torch.compile` adds a guard."""
    numbers = [0 if isinstance(each, torch.SymInt) else each for each in arguments]
    call = _bound(function, numbers)
    given = function._parameters.read(call.args, call.kwargs, _fake_layout)
    trace, _ = function._traced(given, len(call.args))
    values = {**_bound(function, arguments).arguments, **tracing.values_of([each for each in given if each.layout])}
    like = next(each for each in arguments if isinstance(each, torch.Tensor))
    return tuple(like.new_empty(each.shape(values), dtype=getattr(torch, each.dtype)) for each in trace.outputs)


def _bound(function: JitFunction, arguments: Sequence[object]) -> inspect.BoundArguments:
    """PyTorch passes all by position, even those that the function takes only by name."""
    signature = function._parameters.signature
    return inspect.BoundArguments(signature, dict(zip(signature.parameters, arguments, strict=False)))


def _as_tuple(result: object) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, list | tuple) else () if result is None else (result,)


def _define(function: JitFunction, name: str, parameters: Sequence[_Parameter], outputs: int | None) -> Any:
    """With no count of `outputs`, it returns a list."""
    own = function._parameters.signature.parameters.values()
    has_named = any(each.kind is each.KEYWORD_ONLY for each in own)

    def returned(results: tuple[Any, ...]) -> Any:
        if outputs is None:
            return list(results)
        if len(results) != outputs:
            raise ArgumentError(
                f"`{name}` gives {len(results)} results, not {outputs}\nhelp: register it with `outputs={len(results)}`"
            )
        return results[0] if outputs == 1 else results

    def run(*arguments: object) -> Any:
        call = _bound(function, arguments) if has_named else None
        with torch.no_grad():
            return returned(_as_tuple(function(*call.args, **call.kwargs) if call else function(*arguments)))

    results = "Tensor[]" if outputs is None else "Tensor" if outputs == 1 else f"({', '.join(['Tensor'] * outputs)})"
    schema = f"({', '.join(map(str, parameters))}) -> {results}"
    operator = torch.library.custom_op(name, run, mutates_args=(), schema=schema)
    operator.register_fake(lambda *arguments: returned(_fake_results(function, arguments)))
    return operator


def _differentiate(operator: Any, name: str, parameters: Sequence[_Parameter], backward: Callable[..., Any]) -> None:
    tensors = [place for place, each in enumerate(parameters) if each.type.startswith("Tensor")]

    def save(ctx: Any, inputs: Sequence[object], output: object) -> None:
        ctx.save_for_backward(*(inputs[place] for place in tensors))
        ctx.scalars = {place: value for place, value in enumerate(inputs) if place not in tensors}

    def run(ctx: Any, *gradients: object) -> tuple[object, ...]:
        inputs = ctx.scalars | dict(zip(tensors, ctx.saved_tensors, strict=True))
        results = _as_tuple(backward(*gradients, *(inputs[place] for place in range(len(inputs)))))
        if len(results) > len(tensors):
            raise ArgumentError(f"the backward of `{name}` gives {len(results)} gradients for {len(tensors)} tensors")
        given = dict(zip(tensors, results, strict=False))
        for place, is_needed in enumerate(ctx.needs_input_grad):
            if is_needed and place not in given:
                raise ArgumentError(
                    f"`{parameters[place].name}` requires a gradient, but the backward of `{name}` gives it none\n"
                    "help: return one, or detach that tensor"
                )
        return tuple(given[place] if is_needed else None for place, is_needed in enumerate(ctx.needs_input_grad))

    operator.register_autograd(run, setup_context=save)


def register(function: JitFunction, name: str, backward: Callable[..., Any] | None, outputs: int) -> Any:
    parts = name.split("::") if isinstance(name, str) else []
    if len(parts) != 2 or not all(part.isidentifier() and part.isascii() for part in parts):
        raise ArgumentError(f'an operator needs a name like "mine::norm", not {name!r}')
    if not isinstance(outputs, int) or outputs < 1:
        raise ArgumentError(f"`outputs` must be 1 or more, not {outputs!r}")
    parameters = [_parameter(function, each) for each in function._parameters.signature.parameters.values()]
    if not any(each.type == "Tensor" for each in parameters):
        raise ArgumentError(f"`{name}` needs a tensor parameter, from which it takes its device")
    if isinstance(backward, JitFunction):
        # It too must be an operator, for `torch.compile` to trace it.
        names = list(backward._parameters.signature.parameters)
        types = [*["Tensor"] * outputs, *(each.type for each in parameters)]
        if len(names) != len(types):
            raise ArgumentError(
                f"the backward of `{name}` must take {len(types)} parameters, not {len(names)}\n"
                "help: it gets the gradient of each output, and then all the arguments"
            )
        static = backward._parameters.static
        pairs = zip(names, types, strict=True)
        own = [_Parameter(each, kind.removeprefix("Sym") if each in static else kind) for each, kind in pairs]
        backward = _define(backward, f"{name}_backward", own, None)
    operator = _define(function, name, parameters, outputs)
    if backward is not None:
        _differentiate(operator, name, parameters, backward)
    return operator
