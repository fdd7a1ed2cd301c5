"""How a result is checked and timed. It imports none of treadle, so that peers in other processes can use it."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

ROTATION_BYTES = 400 * 10**6
"""Arguments rotate through this much memory, so that no cache helps."""

_Result = TypeVar("_Result")

_SAMPLES = 11
_PATIENCE_SECONDS = 3


class WrongResult(Exception):
    pass


def check_result(result: Any, expected: Any, tolerance: float) -> None:
    """For NumPy arrays or PyTorch tensors. The tolerance is a share of the element's size plus the mean size."""
    if tuple(result.shape) != tuple(expected.shape):
        raise WrongResult(f"the result has shape {tuple(result.shape)}, not {tuple(expected.shape)}")
    if tolerance:
        size = abs(expected)
        is_right = abs(result - expected) <= tolerance * (size + size.mean())
    else:
        is_right = result == expected
    if not is_right.all():
        wrong = ~is_right
        got, wanted = float(result[wrong][0]), float(expected[wrong][0])
        raise WrongResult(f"{int(wrong.sum())} elements are wrong; the first is {got}, not {wanted}")


def set_count(bytes_in_set: int) -> int:
    return math.ceil(ROTATION_BYTES / bytes_in_set)


def timed(work: Callable[[], _Result]) -> tuple[_Result, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def seconds_of(work: Callable[[], object]) -> float:
    return timed(work)[1]


def median_seconds(measure: Callable[[], float]) -> float:
    """Of 11 samples, or of as many as it takes to fill three seconds."""
    samples: list[float] = []
    while len(samples) < _SAMPLES and sum(samples) < _PATIENCE_SECONDS:
        samples.append(measure())
    return statistics.median(samples)


def time_on_cpu(run: Callable[..., object], sets: Sequence[Sequence[Any]]) -> float:
    """The seconds for one `run(*arguments)`. The sets' pages must have been touched."""
    if seconds_of(lambda: run(*sets[-1])) * len(sets) > _PATIENCE_SECONDS:
        sets = sets[:1]  # at this speed, memory is not what limits it

    def rotate() -> None:
        for arguments in sets:
            run(*arguments)

    return median_seconds(lambda: seconds_of(rotate)) / len(sets)


def random_array(shape: Sequence[int], dtype: str, values: str = "any") -> Any:
    generator = np.random.default_rng()
    if values == "bfloat16 pairs":
        halves = generator.standard_normal((2, *shape), "float32").view("uint32") >> 16
        return halves[0] | halves[1] << 16
    if "int" in dtype:
        return generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, np.dtype(dtype), endpoint=True)
    if values == "positive":
        return (generator.random(shape, "float32") * 3.99 + 0.01).astype(dtype, copy=False)
    return generator.standard_normal(shape, "float32").astype(dtype, copy=False)
