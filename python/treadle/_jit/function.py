"""The decorator, and the first call with each kind of arguments. The extension's dispatcher repeats the others."""

from __future__ import annotations

import functools
import importlib
import sys
import threading
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, overload

from treadle import _core
from treadle._compile import compile
from treadle._core import ArgumentError, Device, Executable, Explanation, PrimFunc
from treadle._jit import tracing, watching
from treadle._jit.allocating import allocator, is_instance
from treadle._jit.arguments import Argument, Constant, Parameters, ScalarSpec
from treadle._jit.tracing import Trace

_MOST_TRACES = 1024
"""A function may meet new signatures for ever, as when it reads a global that counts steps."""


def _target_for(device: Device) -> str:
    if device.type == "cpu":
        return "llvm"
    return f"{device.type} -from_device={device.index}" if device.index else device.type


class JitFunction(_core.Dispatcher):
    """What `jit` makes. Call it as you would the function, with arrays in place of `te` tensors."""

    __name__: str
    __qualname__: str
    __wrapped__: Callable[..., Any]

    def __init__(
        self, function: Callable[..., object], symbolic: Mapping[str, Mapping[int, str]], static: Collection[str]
    ) -> None:
        super().__init__()
        if not callable(function):
            raise ArgumentError(f"`jit` takes a function, not a {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self._parameters = Parameters(function, symbolic, static)
        self._lock = threading.RLock()
        self._traces: dict[Hashable, Trace] = {}

    def __repr__(self) -> str:
        return f"<treadle.jit {self._parameters.function_name}{self._parameters.signature}>"

    def __set_name__(self, owner: type, name: str) -> None:
        if next(iter(self._parameters.signature.parameters), "") == "self":
            raise ArgumentError(
                f"`{owner.__name__}.{name}` is a method, which cannot be jitted\n"
                "help: jit a plain function, and have the method pass it the tensors and numbers of `self`"
            )

    def __reduce__(self) -> str:
        """Like a function, it is pickled by name, and a copy is itself."""
        return self.__qualname__

    def trace(self, /, *arguments: object, **named: object) -> PrimFunc:
        """The function that such a call runs. It takes the tensors and scalars, and then the outputs.

        A `te.placeholder` may stand for a tensor, with `te.var`s as extents.
        """
        return self._traced(self._parameters.read(arguments, named), len(arguments))[0].function

    def compile(self, /, *arguments: object, **named: object) -> Executable:
        """That function, compiled for the tensors' device. Nothing is run."""
        given = self._parameters.read(arguments, named)
        return self._compiled(self._traced(given, len(arguments))[0], self._device_of(given))

    def explain(self, /, *arguments: object, **named: object) -> Explanation:
        """The rules, kernels and costs of such a call."""
        values = tracing.values_of([each for each in self._parameters.read(arguments, named) if each.layout])
        sizes = {name: value for name, value in values.items() if isinstance(value, int)}
        return self.compile(*arguments, **named).explain(**sizes)

    def torch_op(self, name: str, *, backward: Callable[..., Any] | None = None, outputs: int = 1) -> Any:
        """Registers the function as the PyTorch operator `name`, such as "mine::norm", and returns that.

        A parameter is a tensor, unless its annotation or its default says `int`, `float`, `bool` or `str`. `outputs` is
        the number of results. `backward` takes the gradient of each, and then the arguments. It returns the gradients
        of the leading tensors.
        """
        return importlib.import_module("treadle._jit.torch_op").register(self, name, backward, outputs)

    def _traced(self, arguments: Sequence[Argument], positional_count: int) -> tuple[Trace, list[watching.Watched]]:
        constants = [each.value for each in arguments if isinstance(each.spec, Constant)]
        watched = watching.watched_by([self.__wrapped__, *constants])
        key = (*((each.name, each.spec) for each in arguments), *(watching.state_of(each.value) for each in watched))
        with self._lock:
            trace = self._traces.pop(key, None)  # the most recently used go last
            if trace is None:
                trace = tracing.trace(self.__wrapped__, self._parameters.function_name, arguments, positional_count)
            self._traces[key] = trace
            if len(self._traces) > _MOST_TRACES:
                del self._traces[next(iter(self._traces))]
            return trace, watched

    def _compiled(self, trace: Trace, device: Device) -> Executable:
        target = _target_for(device)
        with self._lock:
            if target not in trace.executables:
                trace.executables[target] = compile(trace.function, target)
            return trace.executables[target]

    def _forget_code(self) -> None:
        """So that later calls look at the tuning records again."""
        with self._lock:
            for trace in self._traces.values():
                trace.executables.clear()
            self._forget()

    def _device_of(self, arguments: Sequence[Argument]) -> Device:
        places = [(each.name, each.layout.device) for each in arguments if each.layout and each.layout.device]
        for name, device in places:
            if device != places[0][1]:
                raise ArgumentError(
                    f"argument `{name}` of `{self._parameters.function_name}` is on {device}, "
                    f"but `{places[0][0]}` is on {places[0][1]}\nhelp: move all the tensors to one device"
                )
        return places[0][1] if places else _core.cpu()

    def _refuse_to_lose_gradients(self, tensors: Sequence[Argument]) -> None:
        for each in tensors:
            if each.value.requires_grad and sys.modules["torch"].is_grad_enabled():
                raise ArgumentError(
                    f"argument `{each.name}` of `{self._parameters.function_name}` requires a gradient, "
                    "but autograd would not see this call\n"
                    "help: call it under `torch.no_grad()`, or use its `torch_op(name, backward=...)`"
                )

    def _call_anew(self, positional: tuple[object, ...], named: dict[str, object]) -> object:
        if any(isinstance(value, _core.ExprLike) for value in (*positional, *named.values())):
            return self.__wrapped__(*positional, **named)  # as a part of a larger function
        arguments = self._parameters.read(positional, named)
        device = self._device_of(arguments)
        tensors = [each for each in arguments if each.layout]
        of_torch = [each for each in tensors if is_instance(each.value, "torch", "Tensor")]
        self._refuse_to_lose_gradients(of_torch)
        trace, watched = self._traced(arguments, len(positional))
        executable = self._compiled(trace, device)

        like, values = tensors[0].value if tensors else None, tracing.values_of(arguments)
        allocators = [
            allocator(like, device, tuple(max(int(extent), 0) for extent in output.shape(values)), output.dtype)
            for output in trace.outputs
        ]
        passed = [each for each in arguments if not isinstance(each.spec, Constant)]
        results = tuple(allocate() for allocate in allocators)
        everything = (*(each.value for each in passed), *results)
        executable(*everything)

        if all(each.layout and each.layout.is_plain for each in tensors):
            shaping = [each for each in passed if isinstance(each.spec, ScalarSpec) and each.name in trace.shaping]
            constants = [each for each in arguments if isinstance(each.spec, Constant)]
            self._remember(
                positional,
                named,
                constants=[each.place for each in constants + shaping],
                watched=watched,
                passed=[each.place for each in passed],
                may_need_gradient=[each.place for each in of_torch],
                executable=executable,
                values=everything,
                allocators=allocators,
                gives_tuple=trace.gives_tuple,
            )
        return results if trace.gives_tuple else results[0]


@overload
def jit(
    function: Callable[..., object],
    /,
    *,
    symbolic: Mapping[str, Mapping[int, str]] | None = None,
    static: Collection[str] = (),
) -> JitFunction: ...


@overload
def jit(
    *, symbolic: Mapping[str, Mapping[int, str]] | None = None, static: Collection[str] = ()
) -> Callable[[Callable[..., object]], JitFunction]: ...


def jit(
    function: Callable[..., object] | None = None,
    /,
    *,
    symbolic: Mapping[str, Mapping[int, str]] | None = None,
    static: Collection[str] = (),
) -> Any:
    """Makes a function of `te` tensors callable with NumPy arrays, PyTorch tensors or treadle tensors.

    It is compiled for their device, once for each set of types, shapes and strides, and returns new arrays of their
    kind. `symbolic={"x": {0: "rows"}}` names the axes that may have any extent. Numbers are passed at each call, but
    for the parameters in `static`, whose values are compiled in.
    """
    if function is None:
        return functools.partial(jit, symbolic=symbolic, static=static)
    return JitFunction(function, {} if symbolic is None else symbolic, static)
