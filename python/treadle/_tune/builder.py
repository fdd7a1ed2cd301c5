"""Surveys and compiles candidates, in a worker."""

import functools
import os
from dataclasses import dataclass

from treadle import _core
from treadle._target import Target
from treadle._tune.identity import Machine, digest, machine_for
from treadle._tune.worker import time_limit
from treadle.script import from_source

COMPILE_SECONDS = 120


@dataclass(frozen=True)
class Problem:
    script: str
    target: str
    sizes: dict[str, int]


@dataclass(frozen=True)
class Candidate:
    choices: dict[str, int]
    script: str | None = None
    """In place of the problem's, if a schedule function has changed it."""


@dataclass(frozen=True)
class Survey:
    code: str
    """The hash of the scheduled program."""
    values: dict[str, int]
    offered: dict[str, list[int]]
    rankings: list[list[dict[str, int]]]


class Builder:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._verify = os.environ.get("TREADLE_VERIFY", "0") != "0"
        self._tunable = functools.lru_cache(maxsize=4)(self._parse)

    def machine(self) -> Machine:
        return machine_for(Target(self._problem.target))

    def survey(self, candidate: Candidate) -> Survey:
        with time_limit(COMPILE_SECONDS):
            function, parameters, rankings = self._tunable(candidate.script).schedule(candidate.choices)
            values = {name: value for name, (value, _) in parameters.items()}
            offered = {name: others for name, (_, others) in parameters.items()}
            return Survey(digest(function), values, offered, rankings)

    def build(self, candidate: Candidate) -> bytes | Candidate:
        """What `load` takes. The simulator runs lowered kernels, which a library does not hold."""
        if _core.device(self._problem.target).is_simulated:
            return candidate
        with time_limit(COMPILE_SECONDS):
            return self._tunable(candidate.script).build_library(candidate.choices)

    def load(self, built: bytes | Candidate) -> _core.Executable:
        if isinstance(built, bytes):
            return _core.read_library(built)
        module = _core.IRModule({"main": self._function(built.script)})
        with time_limit(COMPILE_SECONDS):
            return _core.compile(
                module, self._problem.target, True, self._verify, built.choices, compiler=lambda *_: (b"", True)
            )

    def _function(self, script: str | None) -> _core.PrimFunc:
        function = from_source(script or self._problem.script)
        assert isinstance(function, _core.PrimFunc)
        return function

    def _parse(self, script: str | None) -> _core.Tunable:
        return _core.Tunable(self._function(script), self._problem.target, self._problem.sizes, self._verify)
