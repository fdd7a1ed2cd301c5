"""The same workload through OpenCL and Vulkan, beside the machine's own target.

Neither has CUDA's graphs, so a sample is many calls from Python and one wait, by the wall clock. CUDA is timed that way
too.
"""

import math
from collections.abc import Callable, Sequence

import treadle as td
from treadle._bench.method import median_seconds, seconds_of
from treadle._bench.report import Bar, Row
from treadle._bench.trial import Trial

KINDS = ("opencl", "vulkan")

_LIMIT = 1.25
_LEAST_SAMPLE_SECONDS = 0.02
"""Beside this, the wait takes no time."""


def time_queued(run: Callable[..., object], sets: Sequence[Sequence[object]]) -> float:
    """The seconds for one `run(*arguments)`, as the arguments rotate through the sets."""

    def rotate(rounds: int) -> None:
        for arguments in list(sets) * rounds:
            run(*arguments)
        next(each for each in sets[0] if isinstance(each, td.Tensor)).device.sync()

    rotate(1)
    rounds = math.ceil(_LEAST_SAMPLE_SECONDS / seconds_of(lambda: rotate(1)))
    return median_seconds(lambda: seconds_of(lambda: rotate(rounds))) / (rounds * len(sets))


def time_on(target: str, trial: Trial) -> float:
    """Checks the workload on copies of the trial's data, and returns the seconds for one call."""
    executable = td.compile(trial.workload.function(), target=target)
    device = td.device(target)
    trial.sets[0][-1][...] = 77
    arrays = trial.arguments(trial.sets[0])
    first = [td.tensor(array, device) for array in arrays]
    executable(*first)
    first[-1].copyto(arrays[-1])
    trial.check(trial.sets[0][-1])
    return time_queued(executable, [first, *([tensor.copyto(device) for tensor in first] for _ in trial.sets[1:])])


def measure_other_gpus(row: Row, trial: Trial, targets: Sequence[str]) -> None:
    if trial.machine.target == "cuda":
        baselines = {"cuda": "the same method", "treadle": "a CUDA graph"}
        row.bars = [*row.bars, *(Bar(who, _LIMIT, how, target) for target in targets for who, how in baselines.items())]
        targets = ["cuda", *targets]
    for target in targets:
        with row.attempt(target):
            row.seconds[target] = time_on(target, trial)
