"""What to try next: among the rules' parameters, or among the decisions of a schedule function."""

import itertools
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from treadle._core import PrimFunc, ScheduleError
from treadle._tune.builder import Candidate, Survey
from treadle._tune.records import Recipe
from treadle.schedule import Schedule


@dataclass(eq=False)
class Point:
    """A candidate, and what is known of it so far."""

    recipe: Recipe
    candidate: Candidate
    survey: Survey | None = None
    built: Any = None
    seconds: float = math.inf
    has_outcome: bool = False

    @property
    def parameters(self) -> dict[str, Any]:
        if "trace" not in self.recipe:
            return dict(self.survey.values if self.survey else self.candidate.choices)
        samples = (step for step in self.recipe["trace"]["steps"] if "decision" in step)
        return {f"{number}.{step['step']}": step["decision"] for number, step in enumerate(samples)}


class Space(Protocol):
    def propose(self) -> Point | None:
        """Nothing if there is nothing new, until more points are added."""

    def add(self, point: Point) -> None:
        """One that is right, or the default. Its time may come later."""


@dataclass
class _Origin:
    point: Point
    moves: Iterator[dict[str, int]]
    made: int = 0

    def promise(self) -> float:
        """Lower is better. The runners-up get their turn as the leader's moves are used up."""
        return self.point.seconds * (1 + self.made / 500)


class RuleSpace:
    """Best first. A move changes one parameter, or takes the next tiling in a rule's own ranking."""

    def __init__(self) -> None:
        self._origins: list[_Origin] = []
        self._seen: set[frozenset[tuple[str, int]]] = set()

    def add(self, point: Point) -> None:
        if point.survey and "choices" in point.recipe:
            self._seen.add(frozenset(point.survey.values.items()))
            self._origins.append(_Origin(point, _moves(point.survey)))

    def propose(self) -> Point | None:
        while self._origins:
            origin = min(self._origins, key=_Origin.promise)
            assert origin.point.survey
            for move in origin.moves:
                values = frozenset((origin.point.survey.values | move).items())
                if values not in self._seen:
                    self._seen.add(values)
                    origin.made += 1
                    choices = origin.point.candidate.choices | move
                    return Point({"choices": choices}, Candidate(choices))
            self._origins.remove(origin)
        return None


def _moves(survey: Survey) -> Iterator[dict[str, int]]:
    values = survey.values
    ranking_of = {name: ranking for ranking in survey.rankings for name in ranking[0]}

    def changed(name: str, value: int) -> dict[str, int]:
        tilings = (tiling for tiling in ranking_of.get(name, []) if tiling[name] == value)
        return min(tilings, key=lambda tiling: len(tiling.items() - values.items()), default={name: value})

    def changes(name: str) -> Iterator[dict[str, int]]:
        others = sorted(set(survey.offered[name]) - {values[name]}, key=lambda each: abs(math.log(each / values[name])))
        return (changed(name, value) for value in others)

    return _in_turn([_in_turn([*map(changes, values)]), _in_turn([*map(iter, survey.rankings)])])


def _in_turn(streams: list[Iterator[dict[str, int]]]) -> Iterator[dict[str, int]]:
    return (move for moves in itertools.zip_longest(*streams) for move in moves if move is not None)


@dataclass
class TemplateSpace:
    """Draws afresh, or draws one decision of a fast candidate again."""

    function: PrimFunc
    template: Callable[[Schedule], object]
    _timed: list[Point] = field(default_factory=list)
    _seen: set[str] = field(default_factory=set)
    _random: random.Random = field(default_factory=lambda: random.Random(0))
    _misses: int = 0

    _MOST_MISSES = 300
    _FRESH_SHARE = 0.3

    def add(self, point: Point) -> None:
        if "trace" in point.recipe:
            self._timed.append(point)

    def propose(self) -> Point | None:
        while self._misses < self._MOST_MISSES:
            self._misses += 1
            schedule = _Steered(self.function, self._random.getrandbits(62), self._decisions())
            try:
                self.template(schedule)
                trace = schedule.trace.as_json()
            except ScheduleError:
                if self._misses == self._MOST_MISSES and not self._seen:
                    raise
                continue
            if (text := repr(trace)) not in self._seen:
                self._seen.add(text)
                self._misses = 0
                return Point({"trace": trace}, Candidate({}, schedule.mod["main"].script()))
        return None

    def _decisions(self) -> list[Any]:
        if not self._timed or self._random.random() < self._FRESH_SHARE:
            return []
        self._timed.sort(key=lambda point: point.seconds)
        parent = self._timed[min(int(self._random.expovariate(0.5)), len(self._timed) - 1)]
        decisions = list(parent.parameters.values())
        if decisions:
            decisions[self._random.randrange(len(decisions))] = None
        return decisions


class _Steered(Schedule):
    """Its `sample_*` steps take these decisions in order. They draw where one is None, or no longer fits."""

    def __init__(self, function: PrimFunc, seed: int, decisions: list[Any]) -> None:
        super().__init__(function, seed=seed)
        self._planned = iter(decisions)

    def _sample(self, step: Callable[..., Any], *arguments: object, **named: object) -> Any:
        try:
            return step(*arguments, **{"decision": next(self._planned, None), **named})
        except (ScheduleError, TypeError):
            return step(*arguments, **named)

    def sample_categorical(self, *arguments: object, **named: object) -> Any:
        return self._sample(super().sample_categorical, *arguments, **named)

    def sample_perfect_tile(self, *arguments: object, **named: object) -> Any:
        return self._sample(super().sample_perfect_tile, *arguments, **named)

    def sample_compute_location(self, *arguments: object, **named: object) -> Any:
        return self._sample(super().sample_compute_location, *arguments, **named)
