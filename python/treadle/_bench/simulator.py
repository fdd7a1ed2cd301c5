"""The simulator's time and memory: on the transposing programs at two sizes, and on any command that follows `--`."""

import argparse
import math
import multiprocessing
import os
import resource
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import treadle as td
from treadle import dlight
from treadle._bench import Trial, find_workload, method, open_machine

_TITLES = ("transpose", "int4 decode", "int3 decode")
_GROWTH = 10


def _resident_bytes(field: str) -> int:
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field)) * 1024


def _launch(title: str, uses_dlight: bool, growth: int) -> tuple[float, int]:
    """The processor seconds of one checked launch, and the most memory that it adds."""
    workload = find_workload("cuda", title)
    workload = replace(workload, sizes=tuple(round(size * math.sqrt(growth) / 32) * 32 for size in workload.sizes))
    method.ROTATION_BYTES = 1
    trial = Trial(open_machine("cpu"), workload)
    module = td.IRModule.from_expr(workload.function())
    with td.simulate("cuda"), td.Target("cuda"):
        executable = td.compile(dlight.ApplyDefaultSchedule(dlight.gpu.Transpose())(module) if uses_dlight else module)
        *inputs, out = trial.arguments(trial.sets[0])
        tensors = [*(td.tensor(array, "cuda") for array in inputs), td.empty(out.shape, out.dtype, "cuda")]
        with open("/proc/self/clear_refs", "w") as control:
            control.write("5")  # the peak starts again from here
        before, start = _resident_bytes("VmRSS"), time.process_time()
        executable(*tensors)
        cost = time.process_time() - start, _resident_bytes("VmHWM") - before
    trial.check(tensors[-1].numpy())
    return cost


def _report_growth() -> None:
    print(f"| Program | Schedule | Seconds | At {_GROWTH} times the size | MB | At {_GROWTH} times the size |")
    print("|---|---|---|---|---|---|")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for title in _TITLES:
            for uses_dlight in (False, True):
                small, large = (pool.submit(_launch, title, uses_dlight, growth).result() for growth in (1, _GROWTH))
                cells = [title, "`dlight`" if uses_dlight else "automatic"]
                cells += [f"{small[0]:.2f}", f"x {large[0] / small[0]:.1f}"]
                cells += [f"{small[1] / 1e6:.0f}", f"x {large[1] / small[1]:.1f}"]
                print(f"| {' | '.join(cells)} |", flush=True)


def _report_command(command: list[str]) -> None:
    seconds = method.seconds_of(
        lambda: subprocess.run(
            command,
            env=os.environ | {"TREADLE_SIMULATE": "cuda", "TREADLE_CACHE": "0", "TREADLE_RECORDS": "0"},
            check=True,
        )
    )
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    print(f"The command took {seconds:.1f} s, and at most {peak / 1e9:.2f} GB.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m treadle._bench.simulator", description=__doc__)
    parser.add_argument("command", nargs="*")
    if chosen := parser.parse_args().command:
        _report_command(chosen)
    else:
        _report_growth()
