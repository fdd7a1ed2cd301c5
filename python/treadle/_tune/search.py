"""Takes candidates through survey, compile and timing, and then holds the final."""

import contextlib
import functools
import json
import statistics
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from treadle import _core
from treadle._core import PrimFunc
from treadle._tune.builder import Candidate, Survey
from treadle._tune.pool import Pool
from treadle._tune.progress import Progress
from treadle._tune.recall import follow
from treadle._tune.records import Key, Recipe, Records, Result
from treadle._tune.result import TuningTrial
from treadle._tune.spaces import Point, Space
from treadle._tune.worker import Failure

_TICK_SECONDS = 0.2
_FINALISTS = 6
_SLOWEST_FINALIST = 1.25
"""Times the default's time. A slower one cannot win, and would only prolong the final."""
_HEAT_ROUNDS = 5
_DUEL_ROUNDS = 10
_LEAST_WINS = 8
_LEAST_GAIN = 1.01

_Handler = Callable[[Any], None]


class Search:
    def __init__(
        self, function: PrimFunc, space: Space, pool: Pool, records: Records, key: Key, example: object
    ) -> None:
        self.trials: list[TuningTrial] = []
        self.default = Point({"choices": {}}, Candidate({}))
        self.is_exhausted = False
        self._space, self._pool, self._records, self._key = space, pool, records, key
        self._example = json.dumps(example, sort_keys=True)
        self._earlier = records.results(key, self._example)
        self._by_code: dict[str, Point] = {}
        self._is_interrupted = False
        self._right: list[Point] = []
        self._building: dict[Future[Any], _Handler] = {}
        self._timing: dict[Future[Any], _Handler] = {}
        self._built: deque[Point] = deque()
        self._start = time.monotonic()

        winner = records.winner(key)
        fastest = sorted((each for each in self._earlier.values() if each.seconds), key=lambda each: each.seconds or 0)
        self._champion = _revive(winner.recipe, function) if winner else None
        revived = [self._champion, *(_revive(each.recipe, function) for each in fastest[:_FINALISTS])]
        self._seeds = deque(point for point in revived if point)

    def run(self, seconds: float, progress: Progress) -> None:
        """Ends after that time, at Ctrl-C, or when all has been tried. The default and the last winner come first."""
        try:
            self._survey(self.default)
            for _ in range(self._pool.rigs):  # while the first candidates compile
                self._timing[self._pool.call_rig("prepare")] = _require_ready
            while time.monotonic() - self._start < seconds or not self._may_end():
                self._feed()
                if not self._building and not self._timing:
                    self.is_exhausted = True
                    break
                for future in self._wait([*self._building, *self._timing]):
                    (self._building.pop(future, None) or self._timing.pop(future))(future.result())
                progress.show(time.monotonic() - self._start, self.trials, self.default.seconds)
        except KeyboardInterrupt:
            if not self._may_end():
                raise
            self._is_interrupted = True
        if not self.is_exhausted:
            self._pool.abandon([*self._building, *self._timing])

    def final(self) -> tuple[Point, float, float]:
        """The winner, its time and the default's. The least of many timings is too low, so they are taken again."""
        rivals = sorted((each for each in self._right if each is not self.default), key=lambda each: each.seconds)
        hopeful = [each for each in rivals[:_FINALISTS] if each.seconds < _SLOWEST_FINALIST * self.default.seconds]
        rivals = [each for each in rivals if each in hopeful or each is self._champion]
        builds = {each: self._pool.call_builder("build", each.candidate) for each in rivals if each.built is None}
        rivals = [each for each in rivals if each not in builds or self._is_still_right(each, builds[each])]
        if len(rivals) > 1:
            medians = map(statistics.median, self._compare(rivals, _HEAT_ROUNDS))
            rivals = [min(zip(rivals, medians, strict=True), key=lambda pair: pair[1])[0]]
        if not rivals:
            return self.default, self.default.seconds, self.default.seconds
        usual, own = self._compare([self.default, rivals[0]], _DUEL_ROUNDS)
        if is_really_faster(own, usual):
            return rivals[0], statistics.median(own), statistics.median(usual)
        return self.default, statistics.median(usual), statistics.median(usual)

    def _may_end(self) -> bool:
        """Any sooner, and the default would take the last winner's place in the records."""
        return self.default.has_outcome and (not self._champion or self._champion.has_outcome)

    def _is_still_right(self, point: Point, build: Future[Any]) -> bool:
        """Its record may come from other examples, or from another release."""
        answer = point.built = self._result(build)
        if not isinstance(answer, Failure):
            answer = self._result(self._pool.call_rig("measure", point.built))
        if isinstance(answer, Failure):
            self._finish(point, answer)
        return not isinstance(answer, Failure)

    def _compare(self, points: list[Point], rounds: int) -> list[list[float]]:
        times = self._result(self._pool.call_rig("compare", [each.built for each in points], rounds))
        if isinstance(times, Failure):
            raise _core.DeviceError(
                f"the finalists could not be timed again: {times.reason}\nhelp: another run resumes from the records"
            )
        return list(times)

    def _wait(self, futures: list[Future[Any]]) -> set[Future[Any]]:
        done = wait(futures, _TICK_SECONDS, FIRST_COMPLETED).done
        if not done:
            self._pool.check()
        return done

    def _result(self, future: Future[Any]) -> Any:
        """The first Ctrl-C only ends the search, even if it comes too late for that."""
        while not future.done():
            try:
                self._wait([future])
            except KeyboardInterrupt:
                if self._is_interrupted:
                    raise
                self._is_interrupted = True
        return future.result()

    def _feed(self) -> None:
        while self._built and len(self._timing) < 2 * self._pool.rigs:
            self._measure(self._built.popleft())
        # A long queue for the device would be of moves from candidates that have since been beaten.
        while self.default.survey and len(self._building) < self._pool.builders > len(self._built) // 2:
            point = self._seeds.popleft() if self._seeds else self._space.propose()
            if not point:
                break
            self._survey(point)

    def _survey(self, point: Point) -> None:
        self._building[self._pool.call_builder("survey", point.candidate)] = functools.partial(self._surveyed, point)

    def _surveyed(self, point: Point, survey: Survey | Failure) -> None:
        if isinstance(survey, Failure):
            return self._finish(point, survey)
        if (first := self._by_code.setdefault(survey.code, point)) is not point:
            self._champion = first if point is self._champion else self._champion
            return None
        point.survey = survey
        if point is self.default:
            self._space.add(point)
        elif earlier := self._earlier.get(survey.code):
            return self._note(point, earlier, is_new=False)
        self._building[self._pool.call_builder("build", point.candidate)] = functools.partial(self._compiled, point)
        return None

    def _compiled(self, point: Point, built: Any) -> None:
        if isinstance(built, Failure):
            self._finish(point, built)
        else:
            point.built = built
            (self._built.appendleft if point is self.default else self._built.append)(point)

    def _measure(self, point: Point) -> None:
        self._timing[self._pool.call_rig("measure", point.built)] = functools.partial(self._finish, point)

    def _finish(self, point: Point, answer: float | Failure) -> None:
        if not isinstance(answer, Failure):
            result = Result(point.recipe, "timed", answer, "")
        elif point is self.default or answer.outcome == "unready":
            raise _error_for_default(answer)
        else:
            result = Result(point.recipe, answer.outcome, None, answer.reason)
        if point.survey and result.outcome != "lost":
            self._records.add_result(self._key, self._example, point.survey.code, result)
        self._note(point, result, is_new=True)

    def _note(self, point: Point, result: Result, is_new: bool) -> None:
        elapsed = time.monotonic() - self._start
        self.trials.append(
            TuningTrial(point.parameters, result.outcome, result.seconds, result.reason, elapsed, is_new)
        )
        if result.seconds is not None:
            point.seconds = result.seconds
            self._right.append(point)
            if point is not self.default:
                self._space.add(point)
        point.has_outcome = True


def is_really_faster(own: list[float], usual: list[float]) -> bool:
    """By a margin, and in nearly every round."""
    gains = [other / each for each, other in zip(own, usual, strict=True)]
    return statistics.median(gains) >= _LEAST_GAIN and sum(gain > 1 for gain in gains) >= _LEAST_WINS


def _revive(recipe: Recipe, function: PrimFunc) -> Point | None:
    with contextlib.suppress(_core.Error, LookupError, TypeError, AttributeError):
        scheduled, choices = follow(recipe, function)
        if "trace" in recipe:
            return Point(recipe, Candidate({}, scheduled.script()))
        return Point({"choices": choices}, Candidate(choices))
    return None


def _require_ready(failure: Failure | None) -> None:
    if failure and failure.outcome != "lost":
        raise _error_for_default(failure)


def _error_for_default(failure: Failure) -> Exception:
    if failure.outcome == "wrong":
        return _core.ArgumentError(
            f"two runs of the untuned function disagree: {failure.reason}\nhelp: allow for it with `tolerance`"
        )
    kind = _core.ArgumentError if failure.outcome in ("refused", "unready") else _core.DeviceError
    return kind(f"the untuned function cannot be timed: {failure.reason}")
