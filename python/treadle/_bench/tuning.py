"""Measures the tuner against an exhaustive search, and the rules' defaults against the tuner.

Each winner is checked and timed again by the scoreboard's own method, in turns with its rival.
"""

import argparse
import functools
import json
import math
import os
import statistics
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import treadle as td
from treadle import te
from treadle._bench import programs
from treadle._bench.machines import Machine, open_machine
from treadle._bench.method import WrongResult
from treadle._bench.report import duration
from treadle._bench.trial import Trial
from treadle._bench.workloads import WORKLOADS, Workload, tolerance_of


def _workload(device: str, title: str, program: Callable[..., Any], *sizes: int) -> Workload:
    dtype = "bfloat16" if device == "cuda" else "float32"
    return Workload(title, program, dtype, sizes, tolerance=tolerance_of(dtype), device=device)


_OFF_THE_SCOREBOARD = [
    _workload("cuda", "product", programs.matmul, 1536, 5120, 2560),
    _workload("cuda", "softmax", programs.softmax, 6000, 12000),
    _workload("cuda", "int4 product", programs.int4_matmul, 8, 11008, 5120),
    _workload("cpu", "product", programs.matmul, 384, 640, 320),
    _workload("cpu", "softmax", programs.softmax, 600, 12000),
    _workload("cpu", "int4 product", programs.int4_matmul, 2, 2816, 1280),
]
_HEADINGS = {
    "search": "A short search against an exhaustive one",
    "defaults": "Untuned against tuned, on the scoreboard",
    "sweep": "Untuned against tuned, on the drawn programs",
}
_BARS = {"search": 1.03, "defaults": 1.07}

Row = dict[str, Any]


@dataclass(frozen=True)
class Subject:
    name: str
    function: td.PrimFunc
    examples: Mapping[str, object]
    new_timer: Callable[[], Callable[[td.Executable], float]]
    """Makes the data, and gives what checks and times an executable on it."""


def _from_workload(machine: Machine, workload: Workload) -> Subject:
    return Subject(workload.name, workload.function(), {}, lambda: Trial(machine, workload).time_compiled)


def _subjects(part: str, machine: Machine) -> Iterator[Subject]:
    if part != "sweep":
        workloads = _OFF_THE_SCOREBOARD if part == "search" else WORKLOADS
        yield from (_from_workload(machine, each) for each in workloads if each.device == machine.device)
        return
    # These need PyTorch, which the CPU's other parts do without.
    from treadle._bench.sweep import cases, cpu_cases, worker

    def from_case(case: cases.Case) -> Subject:
        program = case.program()
        limited = (each for each in program.tensors if each.name in program.limits)
        indices = {each.name: worker.random_argument(program, each, "cpu") for each in limited}
        function = te.create_prim_func(program.tensors)
        return Subject(case.name, function, indices, lambda: worker.Data(program, machine.device).time_compiled)

    yield from map(from_case, cases.CASES if machine.device == "cuda" else cpu_cases.CPU_CASES)


def _time_in_turns(subject: Subject, rivals: Sequence[td.Executable], rounds: int) -> list[float]:
    timer = subject.new_timer()
    times = [[timer(each) for each in rivals] for _ in range(rounds)]
    return [statistics.median(own) for own in zip(*times, strict=True)]


def _summary(tuned: td.Tuned) -> Row:
    return {
        "parameters": dict(tuned.parameters),
        "gain": tuned.default_seconds / tuned.seconds,
        "outcomes": dict(Counter(trial.outcome for trial in tuned.trials)),
        "is_exhaustive": tuned.is_exhaustive,
        "elapsed": tuned.trials[-1].elapsed,
        "trials": [vars(trial) for trial in tuned.trials],
    }


def _compare(part: str, machine: Machine, subject: Subject, options: argparse.Namespace) -> Row:
    """`ratio` is the time of the first over that of the second, and 1 if they are the same program."""
    tune = functools.partial(td.tune, subject.function, subject.examples, target=machine.target)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TREADLE_RECORDS"] = f"{folder}/records"  # so the second search resumes the first
        if part == "search":
            first: td.Executable = tune(seconds=options.seconds)
        else:
            first = td.compile(subject.function, machine.target)
        second = tune(seconds=options.exhaustive_seconds if part == "search" else options.row_seconds)
    rivals: list[td.Executable] = [second] if first.source == second.source else [first, second]
    times = _time_in_turns(subject, rivals, options.rounds)
    searches = [_summary(each) for each in (first, second) if isinstance(each, td.Tuned)]
    return {"seconds": [times[0], times[-1]], "ratio": times[0] / times[-1], "searches": searches}


def _show(row: Row) -> None:
    if "error" in row:
        print(f"{row['name']}: {row['error']}", flush=True)
        return
    print(f"{row['name']}: {' against '.join(map(duration, row['seconds']))}, ratio {row['ratio']:.3f}")
    for search in row["searches"]:
        extent = "all" if search["is_exhaustive"] else "some"
        print(f"  {extent} in {search['elapsed']:.0f} s, {search['outcomes']}, {search['gain']:.3f} times the default")
        print("   ", *(f"{name}={value}" for name, value in search["parameters"].items()), flush=True)
        for trial in search["trials"]:
            if trial["outcome"] not in ("timed", "refused") and trial["is_new"]:
                print(f"    {trial['outcome']}: {trial['parameters']}: {trial['reason']}", flush=True)


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m treadle._bench.tuning", description=__doc__)
    parser.add_argument("out", type=Path, help="the JSON file to write, with every trial")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--part", choices=list(_HEADINGS), help="by default, all but the sweep")
    parser.add_argument("--only", action="append", metavar="TEXT", help="rows with this in their name; may be repeated")
    parser.add_argument("--seconds", type=float, default=30, help="of the search that meets the exhaustive one")
    parser.add_argument("--exhaustive-seconds", type=float, default=math.inf, help="a limit on the exhaustive one")
    parser.add_argument("--row-seconds", type=float, default=10, help="of search for each row of the other parts")
    parser.add_argument("--rounds", type=int, default=3, help="in which the winner and its rival are timed")
    return parser.parse_args()


def main() -> int:
    options = _parse_options()
    os.environ.update(TREADLE_CACHE="0", CUDA_CACHE_DISABLE="1")
    machine = open_machine(options.device)
    options.out.parent.mkdir(parents=True, exist_ok=True)
    rows: list[Row] = []
    for part in [options.part] if options.part else _BARS:
        print(_HEADINGS[part])
        for subject in _subjects(part, machine):
            if not any(text in subject.name for text in options.only or [""]):
                continue
            rows.append({"part": part, "name": subject.name})
            try:
                rows[-1] |= _compare(part, machine, subject, options)
            except (td.Error, WrongResult) as error:
                rows[-1]["error"] = str(error)
            _show(rows[-1])
            options.out.write_text(json.dumps({"machine": machine.description, "rows": rows}))
        if ratios := [row["ratio"] for row in rows if row["part"] == part and "ratio" in row]:
            name, combine = ("worst", max) if part == "search" else ("geometric mean", statistics.geometric_mean)
            bar = f", and the bar is {_BARS[part]}" if part in _BARS else ""
            print(f"The {name} of {len(ratios)} ratios is {combine(ratios):.3f}{bar}\n")
    return 1 if any("error" in row for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
