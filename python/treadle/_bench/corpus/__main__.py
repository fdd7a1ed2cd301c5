"""Runs the functions that apache-tvm prints as TVMScript, and compares the results with those of its CPU build."""

import argparse
import json
import os
import pickle
import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

import treadle as td
from treadle._bench import method
from treadle._bench.peers import run_script

_TARGETS = {"plain": ("llvm", "cuda"), "cpu": ("llvm",), "gpu": ("cuda",)}
_TOLERANCES = {"bfloat16": 2e-2, "float16": 4e-3, "float32": 2e-5, "float64": 1e-12}
_OUTCOMES = ("right", "faulty as printed", "not compiled", "failed", "different")  # from best to worst
_FAULTS_AS_PRINTED = (
    # dlight's fallback puts its tail guard inside the `if` that reads the map.
    r"kv_append_\w+/gpu.py.* out of bounds: .* reads `position_map",
    # Every thread of a row reads the row's `S`, and then each stores it, with no barrier between.
    r"kv_merge_state_\w+/gpu.py.* race: .* `S\[",
    # The rows that pad the last tile of queries look themselves up in the tree.
    r"kv_tree_\w+/gpu.py.* out of bounds: .* reads `(mask|tree_order)\[",
)
_LEAST_SHARE_COMPILED = _LEAST_RELATIVE_SPEED = 0.95
_TIMING_ROUNDS = 3


def _check(result: Any, answer: Any) -> None:
    tolerance = _TOLERANCES.get(answer.dtype.name, 0)
    is_specified = ~np.ma.getmaskarray(answer)
    result, answer = result[is_specified], np.asarray(answer)[is_specified]
    if tolerance:
        result, answer = result.astype("float64"), answer.astype("float64")
    method.check_result(result, answer, tolerance)


def _call_and_check(executable: td.Executable, target: str, folder: Path) -> list[Any]:
    """Inputs must be unchanged too. Returns the arguments, on the device."""
    arguments, answers = pickle.loads((folder / "values.pickle").read_bytes())
    values = [td.tensor(each, td.device(target)) if isinstance(each, np.ndarray) else each for each in arguments]
    executable(*values)
    for value, answer in zip(values, answers, strict=True):
        if isinstance(value, td.Tensor):
            _check(value.numpy(), answer)
    return values


def _compile(script: Path, target: str) -> td.Executable:
    return td.compile(td.script.from_source(script.read_text(), path=str(script)), target=target)


def _try(script: Path, target: str) -> tuple[str, str]:
    """The outcome, and its reason."""
    try:
        executable = _compile(script, target)
    except td.Error as error:
        return "not compiled", str(error)
    try:
        _call_and_check(executable, target, script.parent)
    except td.Error as error:
        is_known = any(re.search(fault, str(error)) for fault in _FAULTS_AS_PRINTED)
        return "faulty as printed" if is_known else "failed", str(error)
    except method.WrongResult as error:
        return "different", str(error)
    return "right", ""


def _report_results(options: argparse.Namespace) -> bool:
    folder = options.out / "programs"
    run_script("corpus/printer.py", {"folder": str(folder), "only": options.only}, options.tvm_python)
    counts: dict[str, Counter[str]] = {}
    results = {}
    for script in sorted(folder.glob("*/*.py")):
        if not any(text in script.parent.name for text in options.only):
            continue
        tries = {target: _try(script, target) for target in _TARGETS[script.stem]}
        results[f"{script.parent.name}/{script.stem}"] = tries
        for target, (outcome, reason) in tries.items():
            if reason:
                print(f"{script.parent.name}/{script.stem} on {target}: {outcome}\n{reason}\n", flush=True)
        family = "KV cache" if script.parent.name.startswith("kv_") else "TOPI"
        worst = max((outcome for outcome, _ in tries.values()), key=_OUTCOMES.index)
        counts.setdefault(f"{family}, {script.stem}", Counter())[worst] += 1
    (options.out / "corpus.json").write_text(json.dumps(results, indent=1))

    total = sum(counts.values(), Counter[str]())
    print(f"| Functions | Printed | {' | '.join(outcome.capitalize() for outcome in _OUTCOMES)} |")
    print("|---" * (len(_OUTCOMES) + 2) + "|")
    for title, count in [*sorted(counts.items()), ("All", total)]:
        print(f"| {title} | {count.total()} | {' | '.join(str(count[outcome]) for outcome in _OUTCOMES)} |")
    print(f"\n`cuda` ran on {'the simulator' if td.cuda().is_simulated else 'the GPU'}.\n")
    compiled = total.total() - total["not compiled"]
    return total["right"] + total["faulty as printed"] == compiled >= _LEAST_SHARE_COMPILED * total.total()


def _report_speeds(options: argparse.Namespace) -> bool:
    folder = options.out / "schedules"
    samples: dict[str, list[tuple[float, float]]] = {}
    for _ in range(_TIMING_ROUNDS):  # in turn, so that a busy moment does not fall on one side
        for name, theirs in run_script("corpus/timer.py", {"folder": str(folder)}, options.tvm_python).items():
            executable = _compile(folder / name / "cpu.py", "llvm")
            ours = method.time_on_cpu(executable, [_call_and_check(executable, "llvm", folder / name)] * 10)
            samples.setdefault(name, []).append((ours, theirs))
    best = {name: np.min(pairs, axis=0) for name, pairs in samples.items()}
    print("| Schedule | treadle, ms | TVM, ms | Relative speed |\n|---|---|---|---|")
    for name, (ours, theirs) in best.items():
        print(f"| {name} | {ours * 1e3:.3g} | {theirs * 1e3:.3g} | {theirs / ours:.2f} |")
    return all(theirs / ours >= _LEAST_RELATIVE_SPEED for ours, theirs in best.values())


def main() -> int:
    parser = argparse.ArgumentParser("python -m treadle._bench.corpus", description=__doc__)
    parser.add_argument("--tvm-python", metavar="PATH", required=True, help="a Python that has apache-tvm")
    parser.add_argument("--out", type=Path, required=True, help="a folder of your own; a later run reuses its programs")
    parser.add_argument("--only", action="append", metavar="TEXT", help="programs with this in their name; repeatable")
    parser.add_argument("--part", choices=["results", "speeds"], help="by default both")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="for both sides' CPU kernels")
    options = parser.parse_args()
    options.only = options.only or [""]
    os.environ["OMP_NUM_THREADS"] = os.environ["TVM_NUM_THREADS"] = str(options.threads)
    os.environ.update(TREADLE_CACHE="0", TREADLE_RECORDS="0")
    if not td.cuda().exist:
        td.simulate("cuda")
    parts = {"results": _report_results, "speeds": _report_speeds}
    verdicts = [report(options) for part, report in parts.items() if options.part in (None, part)]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
