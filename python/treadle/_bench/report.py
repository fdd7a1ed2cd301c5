"""Results: held to their bars, printed as they come, and saved."""

import contextlib
import json
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

PEERS = ("numpy", "torch", "torch.compile", "triton", "tvm")
_GROUPS = {"best peer": PEERS, "best library": ("numpy", "torch")}


@dataclass(frozen=True)
class Bar:
    """The time of `subject` may be at most `limit` times that of `baseline`."""

    baseline: str
    limit: float
    stage: str = ""
    subject: str = "treadle"


@dataclass
class Row:
    section: str
    name: str
    bars: Sequence[Bar] = ()
    seconds: dict[str, float] = field(default_factory=dict)
    compile_seconds: dict[str, float] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)

    @contextlib.contextmanager
    def attempt(self, who: str) -> Iterator[None]:
        """Records a failure instead of ending the run."""
        try:
            yield
        except Exception as error:
            self.errors[who] = f"{type(error).__name__}: {error}"

    def ratios(self) -> list[tuple[Bar, float]]:
        """For the bars that have both their times."""
        return [(bar, ratio) for bar in self.bars if (ratio := self.ratio(bar)) is not None]

    def ratio(self, bar: Bar) -> float | None:
        times = [self.seconds[who] for who in _GROUPS.get(bar.baseline, (bar.baseline,)) if who in self.seconds]
        return self.seconds[bar.subject] / min(times) if times and bar.subject in self.seconds else None


def mean_row(section: str, name: str, bar: Bar, pairs: Sequence[tuple[float, float]]) -> Row:
    """The geometric means of pairs of our time and the baseline's."""
    ours, theirs = map(statistics.geometric_mean, zip(*pairs, strict=True))
    return Row(section, f"{name}, geometric mean of {len(pairs)}", [bar], {bar.subject: ours, bar.baseline: theirs})


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 2e-3 else (1e6, "us")
    return f"{seconds * scale:.4g} {unit}"


def _bar_name(bar: Bar) -> str:
    subject = "" if bar.subject == "treadle" else f"{bar.subject} "
    return f"{subject}/ {bar.baseline}" + (f" ({bar.stage})" if bar.stage else "")


class Report:
    def __init__(self, folder: Path, machine: str) -> None:
        self.folder, self.machine = folder, machine
        self.rows: list[Row] = []
        folder.mkdir(parents=True, exist_ok=True)
        print(f"{machine}. Ratios are of times, so lower is better.", flush=True)

    def add(self, row: Row) -> None:
        """Prints the row, and saves the results so far in case the run is cut short."""
        self.rows.append(row)
        print(f"\n{row.section}  {row.name}")
        for label, times in (("time", row.seconds), ("compile", row.compile_seconds)):
            if times:
                print(f"   {label:8}" + ", ".join(f"{who} {duration(seconds)}" for who, seconds in times.items()))
        for bar, ratio in row.ratios():
            print(f"   {'met' if ratio <= bar.limit else 'MISSED':8}{ratio:.3f} {_bar_name(bar)}, bar {bar.limit:.3g}")
        for who, error in row.errors.items():
            print(f"   {'FAILED':8}{who}: {error[:500]}")
        print(end="", flush=True)
        results = {"machine": self.machine, "rows": [self._record(each) for each in self.rows]}
        (self.folder / "results.json").write_text(json.dumps(results, indent=1) + "\n")

    def finish(self) -> None:
        verdicts = [ratio <= bar.limit for row in self.rows for bar, ratio in row.ratios()]
        unmeasured = sum(len(row.bars) for row in self.rows) - len(verdicts)
        print(f"\n{sum(verdicts)} bars met, {verdicts.count(False)} missed, {unmeasured} not measured.")
        try:
            from treadle._bench.chart import draw

            draw({row.name: row.seconds for row in self.rows}, self.machine, self.folder / "results.png")
        except ImportError:
            print("There is no chart, as matplotlib is not installed.")
        print(f"The results are in {self.folder}.")

    @staticmethod
    def _record(row: Row) -> dict[str, object]:
        return {**asdict(row), "bars": [{**asdict(bar), "ratio": row.ratio(bar)} for bar in row.bars]}
