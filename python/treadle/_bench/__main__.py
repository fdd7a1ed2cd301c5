"""Checks and times treadle beside its peers and a plain copy, and holds each result to its bar."""

import argparse
import functools
import importlib.util
import os
import sys
import tempfile
from pathlib import Path

import treadle as td
from treadle._bench import other_gpus, peers
from treadle._bench.growth import growth_rows
from treadle._bench.machines import Machine, open_machine
from treadle._bench.method import timed
from treadle._bench.report import PEERS, Bar, Report, Row, mean_row
from treadle._bench.trial import Trial
from treadle._bench.waiting import waiting_rows
from treadle._bench.workloads import WORKLOADS, Workload


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m treadle._bench", description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the folder for results.json and results.png")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="by default a GPU if there is one, and PyTorch")
    parser.add_argument(
        "--sections",
        default="A,D",
        help="A: elementwise and layout; B: reductions; C: matrix products; D: calls and compiles; "
        "E: A, B and C on the CPU; F: compiles of very large programs (default: A,D)",
    )
    parser.add_argument("--only", action="append", metavar="TEXT", help="rows with this in their name; may be repeated")
    parser.add_argument(
        "--peers", default=",".join(PEERS), help="none, or some of %(default)s (default: all installed)"
    )
    parser.add_argument("--targets", default="", help="also time the workloads on these: opencl, vulkan or both")
    parser.add_argument("--tvm-python", metavar="PATH", help="a Python that has apache-tvm")
    options = parser.parse_args()

    options.sections = set(options.sections.upper().split(","))
    options.peers = set(options.peers.split(",")) - {"none"}
    if unknown := (options.sections - set("ABCDEF")) | (options.peers - set(PEERS)):
        parser.error(f"unknown section or peer: {', '.join(sorted(unknown))}")
    options.peers = {peer for peer in options.peers if (options.tvm_python if peer == "tvm" else is_installed(peer))}
    options.targets = list(filter(None, options.targets.split(",")))
    for target in options.targets:
        if target not in other_gpus.KINDS or not td.device(target).exist:
            parser.error(f"--targets takes opencl and vulkan, where they have a device; not {target}")
    has_gpu = td.cuda().exist and not td.cuda().is_simulated and is_installed("torch")
    if options.device == "cuda" and not has_gpu:
        parser.error("--device cuda needs a GPU, and PyTorch to make its data")
    options.device = options.device or ("cuda" if has_gpu else "cpu")
    options.tvm_python = options.tvm_python if "tvm" in options.peers else None
    return options


def is_installed(peer: str) -> bool:
    return importlib.util.find_spec(peer.partition(".")[0]) is not None


def measure(row: Row, machine: Machine, workload: Workload, options: argparse.Namespace) -> None:
    wanted, tvm_python = options.peers, options.tvm_python

    def build(symbolic: bool) -> td.Executable:
        return td.compile(workload.function(symbolic), target=machine.target)

    trial = Trial(machine, workload)
    for who in ("treadle", "symbolic") if workload.section == "A" else ("treadle",):
        with row.attempt(who):
            executable, row.compile_seconds[who] = timed(functools.partial(build, who == "symbolic"))
            row.seconds[who] = trial.time_compiled(executable)
    if workload.section != "C":
        with row.attempt("floor"):
            row.seconds["floor"] = trial.time_floor()
    if options.targets:
        other_gpus.measure_other_gpus(row, trial, options.targets)
    if "numpy" in wanted and machine.device == "cpu":
        with row.attempt("numpy"):
            row.seconds["numpy"] = peers.time_numpy(trial)
    if "torch" in wanted:
        with row.attempt("torch"):
            row.seconds["torch"] = peers.time_torch(trial)
    if "torch.compile" in wanted:
        with row.attempt("torch.compile"):
            row.seconds["torch.compile"], row.compile_seconds["torch.compile"] = peers.time_torch_compile(trial)
    if tvm_python and machine.device == "cpu":
        with row.attempt("tvm"):
            row.seconds["tvm"] = peers.time_tvm(workload, tvm_python, machine.target, runs=True)["run"]


def workload_row(workload: Workload) -> Row:
    if workload.device == "cpu":
        return Row(f"E/{workload.section}", workload.name, workload.bars)
    symbolic = [Bar("treadle", 1.10, subject="symbolic")] if workload.section == "A" else []
    return Row(workload.section, workload.name, [*workload.bars, *symbolic])


def add_means(report: Report) -> None:
    """The bars that are on many rows together."""
    compiles = [
        (row.compile_seconds["treadle"], row.compile_seconds["torch.compile"])
        for row in report.rows
        if row.section in ("A", "B") and {"treadle", "torch.compile"} <= row.compile_seconds.keys()
    ]
    if compiles:
        report.add(mean_row("D", "compile", Bar("torch.compile", 0.1), compiles))
    reductions = [
        (row.seconds["treadle"], row.seconds["treadle"] / ratio)
        for row in report.rows
        if row.section == "E/B"
        for _, ratio in row.ratios()
    ]
    if reductions:
        report.add(mean_row("E/B", "reductions", Bar("best peers", 1 / 1.3), reductions))


def run(options: argparse.Namespace) -> Report:
    def is_wanted(name: str) -> bool:
        return not options.only or any(text in name for text in options.only)

    machines = [open_machine(device) for device in dict.fromkeys([options.device, "cpu"])]
    others = [f"{device.type}: {device.device_name}, {device.driver}" for device in map(td.device, options.targets)]
    report = Report(options.out, "; ".join([*(machine.description for machine in machines), *others]))
    for workload in WORKLOADS:
        is_asked_for = workload.device == options.device and workload.section in options.sections
        if (is_asked_for or (workload.device == "cpu" and "E" in options.sections)) and is_wanted(workload.name):
            row = workload_row(workload)
            with row.attempt("treadle"):
                measure(row, open_machine(workload.device), workload, options)
            report.add(row)
    for row, fill in [*waiting_rows(machines, options.peers, options.tvm_python), *growth_rows()]:
        if row.section in options.sections and is_wanted(row.name):
            with row.attempt("treadle"):
                fill()
            report.add(row)
    add_means(report)
    report.finish()
    return report


def main() -> int:
    # Everyone compiles with an empty cache. CUDA reads its setting when it starts, which `parse_options` makes it do.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches:
        os.environ.update(CUDA_CACHE_DISABLE="1", TORCHINDUCTOR_CACHE_DIR=caches, TRITON_CACHE_DIR=f"{caches}/triton")
        os.environ.update(TREADLE_CACHE="0", TREADLE_RECORDS="0")
        report = run(parse_options())
    return 1 if any(who not in PEERS for row in report.rows for who in row.errors) else 0


if __name__ == "__main__":
    sys.exit(main())
