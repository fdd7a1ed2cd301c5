"""Checks and times a hundred drawn programs, against the better of two peers."""

import argparse
import contextlib
import itertools
import multiprocessing
import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from pathlib import Path

import treadle as td
from treadle._bench.machines import open_machine
from treadle._bench.report import PEERS, Bar, Report, Row, mean_row
from treadle._bench.sweep import worker
from treadle._bench.sweep.cases import CASES, Case
from treadle._bench.sweep.cpu_cases import CPU_CASES

_MEAN_SPEEDS = {
    "cuda": {"layouts": 1.0, "reductions": 1.0, "products": 0.95, "quantised": 1.2},
    "cpu": {"layouts": 1.2, "reductions": 1.2, "products": 0.95, "quantised": 1.2},
}
_USUAL_PEERS = {"cuda": ["torch", "torch.compile"], "cpu": ["numpy", "torch"]}
_EACH_CASE = Bar("best peer", 1 / 0.7)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m treadle._bench.sweep", description=__doc__)
    parser.add_argument("--out", type=Path, help="the folder for the results; without it, the cases are only listed")
    parser.add_argument("--device", choices=list(_MEAN_SPEEDS), default="cuda")
    parser.add_argument("--family", action="append", choices=list(_MEAN_SPEEDS["cpu"]), help="may be repeated")
    parser.add_argument("--only", action="append", metavar="TEXT", help="cases with this in their name; likewise")
    parser.add_argument(
        "--peers", nargs="*", choices=["numpy", "torch", "torch.compile"], help="(default: two for each device)"
    )
    parser.add_argument("--choose", action="append", default=[], metavar="NAME=N", help="sets a parameter of a rule")
    parser.add_argument("--jobs", type=int, help="processes that compile (default: one a core, for a GPU)")
    options = parser.parse_args()
    try:
        options.choose = {name: int(value) for name, value in (choice.split("=") for choice in options.choose)}
    except ValueError:
        parser.error("--choose takes a name, = and a whole number")
    options.peers = _USUAL_PEERS[options.device] if options.peers is None else options.peers
    options.jobs = options.jobs or (os.cpu_count() if options.device == "cuda" else 1)
    if options.out and options.device == "cuda" and (not td.cuda().exist or td.cuda().is_simulated):
        parser.error("this needs a GPU")
    return options


def measured(cases: Sequence[Case], options: argparse.Namespace) -> Iterator[Row]:
    """Compiles run side by side. Timing starts when all have ended, as torch.compile tunes on the GPU."""
    os.environ.update(TORCHINDUCTOR_COMPILE_THREADS="1", TREADLE_CACHE="0", TREADLE_RECORDS="0")
    with contextlib.ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        processes = [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in cases[: max(options.jobs, 1)]]
        shares = list(zip(cases, itertools.cycle(processes)))
        compiles = [
            process.submit(worker.prepare, case, options.device, options.peers, options.choose)
            for case, process in shares
        ]
        wait(compiles)
        for (case, process), compiled in zip(shares, compiles, strict=True):
            row = Row(case.family, case.name)
            with row.attempt("treadle"):
                compiled.result()
                row = process.submit(worker.measure, case, options.device).result()
            row.bars = [_EACH_CASE]
            yield row


def summary(rows: Sequence[Row], device: str) -> Iterator[Row]:
    """Each family's mean, and its worst case."""
    for family, speed in _MEAN_SPEEDS[device].items():
        ratios = [(ratio, row) for row in rows if row.section == family for _, ratio in row.ratios()]
        if ratios:
            times = [(row.seconds["treadle"], row.seconds["treadle"] / ratio) for ratio, row in ratios]
            yield mean_row(family, "all", Bar("best peers", 1 / speed), times)
            _, worst = max(ratios, key=lambda pair: pair[0])
            yield Row(family, f"worst: {worst.name}", worst.bars, worst.seconds)


def main() -> int:
    options = parse_options()
    cases = [
        case
        for case in (CASES if options.device == "cuda" else CPU_CASES)
        if case.family in (options.family or [case.family])
    ]
    cases = [case for case in cases if any(text in case.name for text in options.only or [""])]
    if not options.out:
        print("\n".join(f"{case.family:12}{case.name}" for case in cases))
        return 0
    report = Report(options.out, open_machine(options.device).description)
    for row in measured(cases, options):
        report.add(row)
    for row in list(summary(report.rows, options.device)):
        report.add(row)
    report.finish()
    return 1 if any(who not in PEERS for row in report.rows for who in row.errors) else 0


if __name__ == "__main__":
    sys.exit(main())
