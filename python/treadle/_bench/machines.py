"""Making data and telling the time: with NumPy on the CPU, and with PyTorch on a GPU."""

import functools
import importlib
import math
import platform
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol

import numpy as np

import treadle as td
from treadle import _core, te
from treadle._bench.method import median_seconds, random_array, time_on_cpu
from treadle._bench.workloads import TensorSpec

Array = Any
Sets = Sequence[Sequence[Array]]


class Machine(Protocol):
    """Its arrays hold uint32 as int32, which both libraries can compute on."""

    device: str
    target: str
    description: str
    xp: Any

    def random(self, spec: TensorSpec, values: str) -> Array: ...

    def duplicate(self, array: Array) -> Array: ...

    def time(self, run: Callable[..., object], sets: Sets) -> float:
        """The seconds for one `run(*arguments)`, as the arguments rotate through the sets."""

    def copier(self, words: int) -> Callable[[Array, Array], object]:
        """The floor: a copy from one float32 array of that length to another."""


class Cpu:
    device, target = "cpu", "llvm"
    xp: Any = np

    _REST_SECONDS = 0.2
    """The threads of the library that ran last spin for a while, and would hold the cores."""

    def __init__(self) -> None:
        self._threads = _core._configured_threads()
        self._pool = ThreadPoolExecutor(self._threads)
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        self.description = f"{model[1] if model else platform.machine()}, {self._threads} threads"

    def random(self, spec: TensorSpec, values: str) -> Array:
        array = random_array(spec.shape, spec.dtype, values)
        return array.view("int32") if spec.dtype == "uint32" else array

    def duplicate(self, array: Array) -> Array:
        return array.copy()

    def time(self, run: Callable[..., object], sets: Sets) -> float:
        time.sleep(self._REST_SECONDS)
        return time_on_cpu(run, sets)

    def copier(self, words: int) -> Callable[[Array, Array], object]:
        share = math.ceil(words / self._threads)
        own, *others = (slice(start, start + share) for start in range(0, words, share))

        def copy(source: Array, out: Array) -> None:
            # For compact arrays of one type this is a call of the C library's copy, with the GIL released.
            pending = [self._pool.submit(np.copyto, out[part], source[part]) for part in others]
            np.copyto(out[own], source[own])
            for each in pending:
                each.result()

        return copy


def copy_kernel(words: int, target: td.Target | str = "cuda") -> td.Executable:
    """A GPU copy of float32 in which each thread moves 16 bytes. No automatic rule has a say in it."""
    source = te.placeholder((words,), "float32", "source")
    schedule = td.Schedule(te.create_prim_func([source, te.compute((words,), lambda i: source[i], "copy")]))
    block, thread, lane = schedule.split(schedule.get_loops("copy")[0], [None, 256, 4])
    schedule.bind(block, "blockIdx.x")
    schedule.bind(thread, "threadIdx.x")
    schedule.vectorize(lane)
    return td.compile(schedule.mod, target=target)


class Gpu:
    device = target = "cuda"

    _LEAST_REPLAY_SECONDS = 2e-3
    """Beside this, the launch of a graph takes no time."""

    _REST_SECONDS = 0.2
    """Tensor cores draw enough power to slow the clock for whoever is timed next, by a tenth."""

    def __init__(self) -> None:
        self.xp = importlib.import_module("torch")
        self.description = f"{td.cuda().device_name}, PyTorch {self.xp.__version__}"
        self.xp.backends.cudnn.benchmark = True
        self._stream = self.xp.cuda.Stream()

    def random(self, spec: TensorSpec, values: str) -> Array:
        torch = self.xp
        dtype = torch.int32 if spec.dtype == "uint32" else getattr(torch, spec.dtype)
        if values == "bfloat16 pairs":
            return torch.randn((*spec.shape, 2), dtype=torch.bfloat16, device="cuda").view(dtype)[..., 0].contiguous()
        if not dtype.is_floating_point:
            return torch.randint(256, (spec.bytes,), dtype=torch.uint8, device="cuda").view(dtype).reshape(spec.shape)
        array = torch.empty(spec.shape, dtype=dtype, device="cuda")
        return array.uniform_(0.01, 4) if values == "positive" else array.normal_()

    def duplicate(self, array: Array) -> Array:
        return array.clone()

    def time(self, run: Callable[..., object], sets: Sets) -> float:
        def rotate(rounds: int) -> None:
            for arguments in list(sets) * rounds:
                run(*arguments)

        self.xp.cuda.synchronize()
        time.sleep(self._REST_SECONDS)
        with self.xp.cuda.stream(self._stream):
            run(*sets[0])
            once = self._capture(lambda: rotate(1))
            rounds = math.ceil(self._LEAST_REPLAY_SECONDS / max(self._time_replay(once), 1e-5))
            graph = self._capture(lambda: rotate(rounds)) if rounds > 1 else once
            return median_seconds(lambda: self._time_replay(graph)) / (rounds * len(sets))

    def copier(self, words: int) -> Callable[[Array, Array], object]:
        return copy_kernel(words)

    def _capture(self, work: Callable[[], None]) -> Any:
        # `torch.cuda.graph` would also collect garbage and empty the allocator, which takes longer than the timing.
        graph = self.xp.cuda.CUDAGraph()
        graph.capture_begin()
        try:
            work()
        finally:
            graph.capture_end()
        graph.replay()  # the first replay also uploads it
        return graph

    def _time_replay(self, graph: Any) -> float:
        start, end = (self.xp.cuda.Event(enable_timing=True) for _ in range(2))
        graph.replay()  # keeps the GPU busy while the timed replay is queued
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3


@functools.cache
def open_machine(device: str) -> Machine:
    """For "cpu" or "cuda"."""
    return Gpu() if device == "cuda" else Cpu()
