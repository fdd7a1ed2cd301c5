"""Finds the globals and closure variables that a function reads, so that a change of one is not missed."""

import dis
import functools
from collections.abc import Hashable, Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from treadle._jit.arguments import constant_key

_MISSING = object()
_STEADY_PACKAGES = ("treadle", "numpy", "math", "torch")
"""Watching `te.exp` would only slow each call."""


class Watched(NamedTuple):
    holder: Any
    """A dict, or what has the attribute."""
    name: str
    value: object


@functools.lru_cache(maxsize=1024)
def _paths_read(code: CodeType) -> tuple[tuple[str, ...], ...]:
    """A variable, and the attributes that follow it. One that the code itself assigns is its own affair."""
    paths: list[list[str]] = []
    assigned = set()
    pending = [code]
    while pending:
        current, path = pending.pop(), None
        pending += [each for each in current.co_consts if isinstance(each, CodeType)]
        for step in dis.get_instructions(current):
            is_outer = "GLOBAL" in step.opname or ("DEREF" in step.opname and step.argval in code.co_freevars)
            if is_outer and step.opname.startswith("LOAD"):
                paths.append(path := [step.argval])
            elif path and step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
                path.append(step.argval)
            elif step.opname != "EXTENDED_ARG":
                path = None
                assigned |= {step.argval} if is_outer else set()
    return tuple(dict.fromkeys(tuple(path) for path in paths if path[0] not in assigned))


def _package(value: object) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return str(name).partition(".")[0]


def _read_by(function: FunctionType) -> Iterator[Watched]:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    for variable, *attributes in _paths_read(function.__code__):
        holder, name = (cells[variable], "cell_contents") if variable in cells else (function.__globals__, variable)
        try:
            value = holder[name] if isinstance(holder, dict) else holder.cell_contents
        except (KeyError, ValueError):  # a built-in, or not yet assigned
            continue
        if isinstance(value, ModuleType) and _package(value) in _STEADY_PACKAGES:
            continue
        yield Watched(holder, name, value)
        for attribute in attributes:
            member = getattr(value, attribute, _MISSING)
            # What is made anew on each read, as a bound method is, would always seem to have changed.
            if isinstance(value, dict) or member is _MISSING or member is not getattr(value, attribute):
                break
            yield Watched(value, attribute, member)
            value = member


def _held_by(value: object) -> Iterable[object]:
    """What may be a function that is called through `value`."""
    if isinstance(value, tuple):
        return value
    if isinstance(value, functools.partial):
        return value.func, *value.args, *value.keywords.values()
    if isinstance(value, MethodType):
        return [value.__func__]
    wrapped = [getattr(value, "__wrapped__", None)] if callable(value) else []
    if isinstance(value, FunctionType):
        return *wrapped, *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()
    return wrapped


def watched_by(functions: Iterable[object]) -> list[Watched]:
    """What those read, and what the Python functions that they name read in turn."""
    found: dict[tuple[int, str], Watched] = {}
    seen: dict[int, object] = {}
    pending = list(functions)
    while pending:
        function = pending.pop()
        if id(function) in seen:
            continue
        seen[id(function)] = function
        pending += _held_by(function)
        if isinstance(function, FunctionType) and _package(function) not in _STEADY_PACKAGES:
            for each in _read_by(function):
                found[id(each.holder), each.name] = each
                pending.append(each.value)
    return list(found.values())


class _Identity:
    """Stands for an object in a key, and keeps it alive so that no other takes its address."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __hash__(self) -> int:
        return id(self._value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other._value is self._value


def state_of(value: object) -> Hashable:
    """A number that is assigned again with the same value needs no new compile."""
    if isinstance(value, tuple):
        return tuple(map(state_of, value))
    return constant_key(value) if isinstance(value, int | float | str) else _Identity(value)
