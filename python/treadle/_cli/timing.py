"""`treadle bench`: a function's time, beside that of a copy of as many bytes."""

import importlib.util
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ml_dtypes  # noqa: F401, which gives NumPy its names of types
import numpy as np

import treadle as td
from treadle import _core
from treadle._bench.machines import copy_kernel, open_machine
from treadle._bench.method import random_array, set_count
from treadle._bench.other_gpus import time_queued
from treadle._bench.report import duration
from treadle._cli.programs import Program, UsageError, read_numbers
from treadle._compile import target_for

_MOST_SETS = 1000
"""Small tensors would need millions of sets to outgrow the caches."""


def _arguments(
    function: td.PrimFunc, scalars: Mapping[str, object], settings: Mapping[str, object], device: td.Device
) -> list[Any]:
    numbers, needed = {**scalars, **settings}, set()

    def number_for(variable: td.ir.Var) -> object:
        needed.add(variable.name)
        if variable.name not in numbers:
            raise UsageError(f"`{variable.name}` needs a value: add --set {variable.name}=NUMBER")
        if "int" in variable.dtype and isinstance(numbers[variable.name], float):
            raise UsageError(f"`{variable.name}` must be an integer, not {numbers[variable.name]}")
        return numbers[variable.name]

    def extent_of(size: td.ir.Expr) -> int:
        known = td.ir.rewrite(
            size, lambda node: td.ir.cast(number_for(node), node.dtype) if node.kind == "Var" else None
        )
        extent = int(td.ir.simplify(known))
        if extent < 0:
            raise UsageError(f"the extent `{size}` would be {extent}")
        return extent

    def tensor_for(buffer: td.ir.Buffer) -> td.Tensor:
        tensor = td.empty([extent_of(size) for size in buffer.shape], buffer.dtype, device)
        lanes = _core.lanes_of(buffer.dtype)
        shape = (*tensor.shape, lanes) if lanes > 1 else tensor.shape
        # An integer may be an index, and 0 is the one that is safe.
        return tensor.copyfrom(random_array(shape, "float32") if "float" in buffer.dtype else np.zeros(shape, "int8"))

    buffers = function.buffer_map
    arguments = [tensor_for(buffers[each]) if each in buffers else number_for(each) for each in function.params]
    if unknown := sorted(settings.keys() - needed):
        raise UsageError(f"there is no size or scalar called `{unknown[0]}`: it has {sorted(needed) or 'none'}")
    return arguments


def _bytes_of(arguments: Sequence[object]) -> int:
    tensors = (each for each in arguments if isinstance(each, td.Tensor))
    return sum(math.prod(each.shape) * _core.bytes_of(each.dtype) for each in tensors)


def _rotation(first: Sequence[Any]) -> list[Sequence[Any]]:
    def copy(argument: object) -> object:
        return argument.copyto(argument.device) if isinstance(argument, td.Tensor) else argument

    return [first, *([*map(copy, first)] for _ in range(min(set_count(_bytes_of(first)), _MOST_SETS) - 1))]


def _timer(device: td.Device) -> tuple[Callable[..., float], str]:
    if device.type == "cpu":
        return open_machine("cpu").time, open_machine("cpu").description
    if (
        device == td.cuda()
        and importlib.util.find_spec("torch")
        and importlib.import_module("torch").cuda.is_available()
    ):
        return open_machine("cuda").time, f"{device.device_name}, in a CUDA graph"
    return time_queued, f"{device.device_name}, with the time to launch from Python"


def _floor(total_bytes: int, target: td.Target, device: td.Device, time: Callable[..., float]) -> float:
    words = math.ceil(total_bytes / 8 / 1024) * 1024
    sets = _rotation([td.tensor(random_array((words,), "float32"), device) for _ in range(2)])
    if device.type == "cpu":
        # Waking other threads takes longer than a small copy.
        copies = open_machine("cpu").copier(words), lambda source, out: np.copyto(out, source)
        arrays = [[*map(np.from_dlpack, each)] for each in sets]
        return min(time(copy, arrays) for copy in copies)
    return time(copy_kernel(words, target), sets)


def report(program: Program, named_target: str | None, settings: Sequence[str]) -> str:
    target = target_for(program.module, named_target)
    device = td.device(target)
    if device.is_simulated or not device.exist:
        raise UsageError(f"timing needs a real {device}: `treadle doctor` lists the devices")
    executable = td.compile(program.module, target)
    if not executable.entry_name:
        raise UsageError("the module has several functions, and none is called `main`")
    function = program.module[executable.entry_name]
    arguments = _arguments(function, program.scalars, read_numbers(settings), device)
    total_bytes = _bytes_of(arguments)
    if total_bytes == 0:
        raise UsageError("the tensors are empty, so there is nothing to time")
    time, place = _timer(device)
    executable(*arguments)
    seconds, floor = time(executable, _rotation(arguments)), _floor(total_bytes, target, device, time)
    lines = [f"{executable.entry_name} on {place}"]
    for label, taken in (("time", seconds), ("a copy", floor)):
        lines.append(f"  {label:8}{duration(taken):>10}  {total_bytes / taken / 1e9:.4g} GB/s")
    return "\n".join([*lines, f"  {seconds / floor:.2f} times a copy that moves the tensors' {total_bytes:,} bytes"])
