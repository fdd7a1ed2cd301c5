"""One line on standard error, with the best time so far."""

import math
import shutil
import sys
from collections.abc import Sequence

from treadle._tune.result import TuningTrial, duration

_WIDTH = 20


class Progress:
    def __init__(self, seconds: float, is_shown: bool) -> None:
        self._seconds, self._is_shown = seconds, is_shown
        self._line = ""

    def show(self, elapsed: float, trials: Sequence[TuningTrial], default_seconds: float) -> None:
        times = [trial.seconds for trial in trials if trial.seconds is not None]
        filled = min(int(_WIDTH * elapsed / self._seconds), _WIDTH) if self._seconds else _WIDTH
        line = f"[{'#' * filled:.<{_WIDTH}}] {elapsed:.0f} s, {len(times)} timed, {len(trials) - len(times)} skipped"
        if math.isfinite(default_seconds):
            line += f", best {duration(min(times))} ({default_seconds / min(times):.2f}x)"
        self._write(line)

    def close(self) -> None:
        if self._line:
            print(file=sys.stderr)

    def _write(self, line: str) -> None:
        line = line[: shutil.get_terminal_size().columns - 1]
        if self._is_shown and line != self._line:
            print(f"\r{line:{len(self._line)}}", end="", file=sys.stderr, flush=True)
            self._line = line
