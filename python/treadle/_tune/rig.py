"""Checks and times candidates on one device, in a worker."""

import itertools
import math
import statistics
import time
from collections.abc import Sequence
from typing import Any

from treadle import _core
from treadle._core import ArgumentError, Executable, Tensor
from treadle._tune.builder import Builder, Candidate, Problem
from treadle._tune.checks import Expected, random_values
from treadle._tune.examples import Examples, TensorExample
from treadle._tune.worker import Failure, time_limit

_ROTATION_BYTES = 400 * 10**6
"""Arguments rotate through this much memory, so that no cache helps. Small ones stay in one whatever is done."""
_MOST_SETS = 100
_MOST_CALLS = 500
_LEAST_SAMPLE_SECONDS = 2e-3
_MOST_SAMPLE_SECONDS = 20e-3
_SAMPLES = 3
_HOPELESS = 1.5
"""A candidate that takes so many times the default's time gets one sample."""
_LEAST_PATIENCE_SECONDS = 5
_PATIENCE_IN_CALLS = 50
_FINITE_SHARE = 0.9
_CALLS_PYTHON = "it calls a registered function, which the tuner's own processes do not have"
_GIVE_EXAMPLES = "help: give real examples of the inputs in `arguments`, or with `--example`"


class Rig:
    def __init__(self, problem: Problem, examples: Examples) -> None:
        self._problem, self._examples = problem, examples
        self._builder = Builder(problem)
        self._device = _core.device(problem.target)
        self._is_ready = False

    def prepare(self) -> Failure | None:
        """Makes the arguments and the default's results, unless that is done."""
        try:
            self._prepare()
        except _core.Error as error:
            # The user may well have registered it, but not in this process.
            is_registered = str(error).startswith("no function named")
            return Failure("unready", _CALLS_PYTHON if is_registered else str(error))
        return None

    def measure(self, built: bytes | Candidate) -> float | Failure:
        """The seconds of a call, if its results are the default's."""
        if failure := self.prepare():
            return failure
        executable = self._builder.load(built)
        with time_limit(self._patience):
            failure = self._check(executable)
            if self._check(self._default):
                self._is_ready = False  # or every later candidate would take the blame
                return failure or Failure("wrong", "the default gives other results after it, so it changed an input")
        if failure:
            return failure
        once = self._time(executable, 1, 1)[0]
        if once > _HOPELESS * self._default_seconds and once > _LEAST_SAMPLE_SECONDS:
            return once
        return self._median_time(executable, once)

    def compare(self, finalists: Sequence[bytes | Candidate], rounds: int) -> list[list[float]]:
        """The times of each. They take turns, so that a clock that drifts with the heat favours none."""
        self._prepare()
        executables = [self._builder.load(each) for each in finalists]
        for executable in executables:
            with time_limit(self._patience):
                self._run_afresh(executable)
        rough = [self._time(each, 1, 1)[0] for each in executables]
        rough = [min(rough) if each < 2 * min(rough) else each for each in rough]  # close rivals get the same calls
        times: list[list[float]] = [[] for _ in executables]
        order = list(range(len(executables)))
        for number in range(rounds):
            for each in reversed(order) if number % 2 else order:
                times[each].append(self._median_time(executables[each], rough[each]))
        return times

    def _median_time(self, executable: Executable, rough_seconds: float) -> float:
        once = max(rough_seconds, 1e-7)
        calls = max(_LEAST_SAMPLE_SECONDS / once, min(self._set_count, _MOST_SAMPLE_SECONDS / once))
        samples = _SAMPLES if once < _MOST_SAMPLE_SECONDS else 1
        return statistics.median(self._time(executable, min(math.ceil(calls), _MOST_CALLS), samples))

    def _time(self, executable: Executable, calls: int, samples: int) -> list[float]:
        with time_limit(self._patience * samples):
            return _core.time_calls(executable, list(itertools.islice(self._rotation, calls)), samples)

    def _check(self, executable: Executable) -> Failure | None:
        self._run_afresh(executable)
        for position, expected in self._expected.items():
            if wrong := expected.count_wrong(self._first[position]):
                return Failure("wrong", f"{wrong:,} elements of `{expected.name}` differ from the default's")
        return None

    def _run_afresh(self, executable: Executable) -> None:
        """An output starts with the same values each time, since it may be read, or left partly unwritten."""
        for position, values in self._initial.items():
            self._first[position].copyfrom(values)
        executable(*self._first)
        self._device.sync()

    def _prepare(self) -> None:
        if self._is_ready:
            return
        default = self._default = self._builder.load(self._builder.build(Candidate({})))
        for is_positive in (False, True):  # as for a logarithm
            self._fill(default, is_positive)
            worst = min(self._expected.values(), key=lambda each: each.finite_share)
            if worst.finite_share >= _FINITE_SHARE:
                break
        if worst.finite_share == 0:
            raise ArgumentError(
                f"`{worst.name}` comes out all NaN or infinite, so a wrong candidate would not show\n{_GIVE_EXAMPLES}"
            )
        for expected in self._expected.values():
            expected.prepare()
        self._require_repeatable(default)
        self._spoil_outputs(default)
        self._require_telling_output()
        tensors = [each for each in self._first if isinstance(each, Tensor)]
        total_bytes = sum(math.prod(each.shape) * _core.bytes_of(each.dtype) for each in tensors)
        self._set_count = min(math.ceil(_ROTATION_BYTES / total_bytes), _MOST_SETS)
        copies = [tuple(map(self._copy, self._first)) for _ in range(self._set_count - 1)]
        self._rotation = itertools.cycle([*copies, self._first])
        self._default_seconds = self._time(default, 1, 1)[0]
        self._is_ready = True

    def _require_repeatable(self, default: Executable) -> None:
        """A timing does not restore the arguments, so a position that each call advances would leave its tensor."""
        for position, example in enumerate(self._examples.arguments):
            if isinstance(example, TensorExample) and example.is_steering and position in self._expected:
                self._run_afresh(default)
                default(*self._first)
                if self._expected[position].count_wrong(self._first[position]):
                    raise ArgumentError(
                        f"`{example.name}` decides which elements are accessed, and each call changes it\n"
                        "help: write its new values to another tensor, so that a call can be repeated"
                    )

    def _spoil_outputs(self, default: Executable) -> None:
        """An example may hold zeros, or the result itself. Then a candidate could leave out a store, and pass."""
        for position, expected in self._expected.items():
            example, given = self._examples.arguments[position], self._initial[position]
            assert isinstance(example, TensorExample)
            if not example.is_steering and (example.data is not None or "float" not in example.dtype):
                self._initial[position] = _core.tensor(expected.unlike(position), self._device)
                if self._check(default):  # so its values matter
                    self._initial[position] = given

    def _require_telling_output(self) -> None:
        has_inputs = any(isinstance(each, TensorExample) and not each.is_written for each in self._examples.arguments)
        for position, expected in self._expected.items():
            if not (has_inputs and expected.is_zero) and not expected.equals(self._initial[position]):
                return
        raise ArgumentError(
            f"every output comes out all zero or unchanged, so a wrong candidate would not show\n{_GIVE_EXAMPLES}"
        )

    def _fill(self, default: Executable, is_positive: bool) -> None:
        examples = self._examples.arguments
        self._first = tuple(self._argument(each, seed, is_positive) for seed, each in enumerate(examples))
        outputs = {
            position: each.name
            for position, each in enumerate(examples)
            if isinstance(each, TensorExample) and each.is_written and all(each.shape)
        }
        self._initial = {position: self._copy(self._first[position]) for position in outputs}
        start = time.perf_counter()
        self._run_afresh(default)
        self._patience = _LEAST_PATIENCE_SECONDS + _PATIENCE_IN_CALLS * (time.perf_counter() - start)
        self._expected = {
            position: Expected(name, self._first[position], self._problem.target, self._examples.tolerance)
            for position, name in outputs.items()
        }

    def _argument(self, example: TensorExample | int | float, seed: int, is_positive: bool) -> Any:
        if not isinstance(example, TensorExample):
            return example
        data = random_values(example.shape, example.dtype, seed, is_positive) if example.data is None else example.data
        return _core.tensor(data, self._device)

    def _copy(self, argument: Any) -> Any:
        return argument.copyto(self._device) if isinstance(argument, Tensor) else argument
