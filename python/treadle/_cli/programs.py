"""Finds the function that a command names, and reads the arguments that it is to be compiled for."""

import ast
import contextlib
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import treadle as td
from treadle import te
from treadle._cli import running
from treadle._sites import unplaced

_KINDS = (td.JitFunction, td.PrimFunc, td.IRModule, td.Schedule)
_TENSOR = re.compile(r"(\w+)\[(.*)\]")


class UsageError(Exception):
    """The command itself is wrong."""


@dataclass(frozen=True)
class Program:
    module: td.IRModule
    members: Mapping[str, object]
    """The file's globals."""
    scalars: Mapping[str, object] = field(default_factory=dict)
    """The numbers that the command gave for a jitted function's parameters."""


def _find(place: str) -> tuple[str, Mapping[str, object]]:
    path, name = (place, "") if os.path.isfile(place) or ":" not in place else place.rsplit(":", 1)
    if not os.path.isfile(path):
        raise UsageError(f"there is no file named {path}")
    with contextlib.redirect_stdout(sys.stderr):  # standard output is for the result
        members = running.execute(path, [], "__treadle__")
    found = {key: value for key, value in members.items() if isinstance(value, _KINDS)}
    if not found:
        raise UsageError(f"{path} defines no jitted function, PrimFunc, IRModule or Schedule")
    if name not in found and (name or len(found) > 1):
        raise UsageError(f"write {path}:NAME, where NAME is one of {', '.join(found)}")
    return name or next(iter(found)), members


def _value(text: str) -> object:
    if tensor := _TENSOR.fullmatch(text):
        extents = [each.strip() for each in tensor[2].split(",")] if tensor[2].strip() else []
        if not all(each.isidentifier() or re.fullmatch("[0-9]{1,18}", each) for each in extents):
            raise UsageError(f"each extent in {text} must be a number or a name")
        try:
            with unplaced():
                return te.placeholder(
                    [te.var(each) if each.isidentifier() else int(each) for each in extents], tensor[1]
                )
        except td.ProgramError as error:
            raise UsageError(f"in {text}: {error}") from None
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        raise UsageError(f"{text} is neither a tensor like 'float32[rows,4096]' nor a Python literal") from None


def read_numbers(settings: Sequence[str]) -> dict[str, object]:
    numbers = {}
    for setting in settings:
        name, _, text = setting.partition("=")
        try:
            numbers[name] = ast.literal_eval(text)
        except (ValueError, SyntaxError):
            numbers[name] = None
        if not isinstance(numbers[name], int | float):
            raise UsageError(f"--set takes NAME=NUMBER, not {setting}")
    return numbers


def load(place: str, words: Sequence[str]) -> Program:
    name, members = _find(place)
    found = members[name]
    if not isinstance(found, td.JitFunction):
        if words:
            raise UsageError(f"`{name}` has its own types and shapes, so it takes no arguments here")
        whole = found.mod if isinstance(found, td.Schedule) else found
        return Program(td.IRModule.from_expr(whole) if isinstance(whole, td.PrimFunc) else whole, members)  # type: ignore[arg-type]
    positional, named = [], {}
    for word in words:
        key, equals, text = word.partition("=")
        if equals and key.isidentifier():
            named[key] = _value(text)
        else:
            positional.append(_value(word))
    try:
        given = found._parameters.read(positional, named)
    except td.ArgumentError as error:
        raise UsageError(f"{error}\nhelp: give each argument, a tensor like 'float32[rows,4096]'") from None
    function = found.trace(*positional, **named)
    if not found._parameters.function_name.isidentifier():  # a lambda
        function = function.with_attr("global_symbol", name)
    return Program(
        td.IRModule.from_expr(function), members, {each.name: each.value for each in given if not each.layout}
    )
