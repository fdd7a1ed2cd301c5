"""Finds the user's code on the stack, and makes errors that point at it."""

import linecache
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any

from treadle import _core

_PACKAGE = os.path.dirname(__file__) + os.sep
_CONTEXT_MANAGERS = contextmanager.__code__.co_filename  # its frames stand between ours

# The global under which `from_source` keeps the lines of its text.
SCRIPT_LINES = "__script_lines__"

_files: dict[str, tuple[Sequence[str], _core.Site]] = {}
_is_tracing = ContextVar("is_tracing", default=False)
_is_in_formula = ContextVar("is_in_formula", default=False)
_is_unplaced = ContextVar("is_unplaced", default=False)


def source_lines(path: str, namespace: dict[str, Any]) -> Sequence[str]:
    """The lines of the file, or of the text, whose globals are `namespace`."""
    return namespace.get(SCRIPT_LINES) or linecache.getlines(path, namespace)


def file_site(path: str, lines: Sequence[str]) -> _core.Site:
    """The start of a file. Its text is copied once for each version of `lines`."""
    known = _files.get(path)
    if known is None or (known[0] is not lines and known[0] != lines):
        site = _core.Site(path.encode(errors="replace"), "".join(lines).encode(errors="replace"))
        known = _files[path] = (lines, site)
    return known[1]


def caller_site() -> _core.Site:
    """The line that is running in the innermost frame outside this package."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith((_PACKAGE, _CONTEXT_MANAGERS)):
        frame = frame.f_back
    if frame is None or _is_unplaced.get():
        return _core.Site()
    path, number = frame.f_code.co_filename, frame.f_lineno or 1
    lines = source_lines(path, frame.f_globals)
    line = lines[number - 1] if number <= len(lines) else ""
    return file_site(path, lines).at(number, len(line) - len(line.lstrip()))


@contextmanager
def tracing(is_formula: bool = True) -> Iterator[None]:
    """Around the user's code that says what a function computes: a script, the formula of a tensor, or array code."""
    tokens = _is_tracing.set(True), _is_in_formula.set(is_formula)
    try:
        yield
    finally:
        for token in tokens:
            token.var.reset(token)


@contextmanager
def unplaced() -> Iterator[None]:
    """Around the making of library code. It has no line of its own, and so takes that of the step that uses it."""
    token = _is_unplaced.set(True)
    try:
        yield
    finally:
        _is_unplaced.reset(token)


def is_in_formula() -> bool:
    """Whether the traced code works on single values."""
    return _is_in_formula.get()


def is_caller_traced() -> bool:
    """Whether the calling frame is traced code: the user's own, or the evaluator that stands in for it."""
    if not _is_tracing.get():
        return False
    frame = sys._getframe(1)
    return not frame.f_code.co_filename.startswith(_PACKAGE) or frame.f_globals["__name__"].endswith("._evaluator")


def _described(reason: str, help: str) -> str:
    return _core.describe_error(*(text.encode(errors="replace").decode() for text in (reason, help)))


def program_error(reason: str, help: str = "") -> _core.ProgramError:
    """An error at the current site, or else at the user's line."""
    return _core.ProgramError(_described(reason, help))


def schedule_error(reason: str, help: str = "") -> _core.ScheduleError:
    """A refusal at the current site, or else at the user's line."""
    return _core.ScheduleError(_described(reason, help))


def warn(text: str) -> None:
    """A warning at the current site, or else at the user's line."""
    site = _core.current_site()
    warnings.warn_explicit(text, UserWarning, site.path, site.line)
