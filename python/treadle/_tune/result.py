"""What a search gives."""

import importlib
import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from treadle._core import ArgumentError, Executable
from treadle.schedule import Trace


@dataclass(frozen=True)
class TuningTrial:
    """One candidate of a search."""

    parameters: Mapping[str, Any]
    """The rules' parameters, or the decisions of the `sample_*` steps. The names may change between releases."""
    outcome: str
    """`"timed"`, `"refused"`, `"wrong"`, `"crashed"`, `"hung"`, or `"lost"` with its process or its node."""
    seconds: float | None
    """Of one call, if it was timed."""
    reason: str
    """Why it was not."""
    elapsed: float
    """The seconds from the start of the search."""
    is_new: bool
    """False if the outcome came from the records."""


class Tuned(Executable):
    """The compiled winner of a search, which is the default unless another was really faster."""

    seconds: float
    """Of one call."""
    default_seconds: float
    """Of one call of the untuned function, timed in turns with the winner."""
    parameters: Mapping[str, Any]
    """As in a `TuningTrial`."""
    trace: Trace | None
    """Its steps, if it came from a schedule function."""
    trials: Sequence[TuningTrial]
    """In the order in which they ended."""
    is_exhaustive: bool
    """Whether the search ran out of candidates before it ran out of time."""

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draws the best time against the time spent, in the format that the path ends in. It needs Matplotlib."""
        timed = [(trial.elapsed, trial.seconds * 1e6) for trial in self.trials if trial.seconds is not None]
        spent, times = zip(*timed, strict=True)
        figure = new_figure()
        axes = figure.subplots()
        axes.plot(spent, times, ".", color="silver", label="candidates")
        axes.step(spent, list(itertools.accumulate(times, min)), where="post", label="best so far")
        axes.axhline(self.default_seconds * 1e6, color="black", linestyle=":", label="default")
        axes.set(xlabel="seconds of search", ylabel="microseconds a call", xlim=(0, None))
        axes.set_ylim(0.9 * min(times), 1.5 * max(min(times), self.default_seconds * 1e6))
        axes.set_title(self.entry_name, parse_math=False)
        axes.legend()
        figure.savefig(path)


def new_figure() -> Any:
    try:
        return importlib.import_module("matplotlib.figure").Figure(layout="constrained")
    except ImportError:
        raise ArgumentError("a plot needs Matplotlib\nhelp: run `pip install matplotlib`") from None


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.4g} {unit}"
