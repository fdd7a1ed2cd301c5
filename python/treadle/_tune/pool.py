"""Where the work is done, and the plain way: in processes on this machine."""

import functools
import os
import queue
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

from treadle import _core
from treadle._target import Target
from treadle._tune.builder import Builder, Problem
from treadle._tune.examples import Examples
from treadle._tune.identity import Machine, machine_for
from treadle._tune.rig import Rig
from treadle._tune.worker import Worker

_MOST_BUILDERS = 32
"""One device cannot time what more would compile."""


class Pool(Protocol):
    """A call's future gives its result or a `Failure`."""

    machine: Machine
    builders: int
    rigs: int

    def call_builder(self, method: str, *arguments: object) -> Future[Any]: ...

    def call_rig(self, method: str, *arguments: object) -> Future[Any]: ...

    def abandon(self, futures: list[Future[Any]]) -> None:
        """Stops these calls, which are all that are under way, where that can be done."""

    def check(self) -> None:
        """Raises DeviceError if no call can ever finish."""

    def close(self) -> None: ...


def simulation_setting(target: str) -> dict[str, str]:
    """For a worker, whose device must be simulated if this process's is."""
    device = _core.device(target)
    return {"TREADLE_SIMULATE": device.type if device.is_simulated else ""}


class LocalPool:
    rigs = 1

    def __init__(self, problem: Problem, examples: Examples) -> None:
        target = Target(problem.target)
        self.machine = machine_for(target)
        if not self.machine.device:
            raise _core.DeviceError(
                f"tuning needs the device {_core.device(target)}, which is not present\n"
                "help: `treadle doctor` lists the devices, and `cluster` can name machines that have it"
            )
        # Other devices than CUDA's may be this very CPU, and then nothing must run beside a timing.
        is_apart = target.kind == "cuda" and self.machine.device != "simulated"
        self.builders = min(max(len(os.sched_getaffinity(0)) - is_apart, 1), _MOST_BUILDERS)
        self._cores_of_timing = 0 if is_apart else self.builders
        self._cores = threading.Semaphore(self.builders)
        environment = {**os.environ, **simulation_setting(problem.target)}
        self._new_builder = functools.partial(Worker, functools.partial(Builder, problem), environment)
        self._rig = Worker(functools.partial(Rig, problem, examples), environment)
        self._timing = ThreadPoolExecutor(1)
        self._building = ThreadPoolExecutor(self.builders)
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        self._all: list[Worker] = []
        self._hire()

    def call_builder(self, method: str, *arguments: object) -> Future[Any]:
        def call(idle: queue.LifoQueue[Worker]) -> Any:
            with self._cores:
                worker = idle.get()
                try:
                    return worker.call(method, *arguments)
                finally:
                    idle.put(worker)

        return self._building.submit(call, self._idle)

    def call_rig(self, method: str, *arguments: object) -> Future[Any]:
        def call() -> Any:
            for _ in range(self._cores_of_timing):
                self._cores.acquire()
            try:
                return self._rig.call(method, *arguments)
            finally:
                for _ in range(self._cores_of_timing):
                    self._cores.release()

        return self._timing.submit(call)

    def abandon(self, futures: list[Future[Any]]) -> None:
        for future in futures:
            future.cancel()
        for worker in self._all:
            worker.interrupt()
        self._hire()

    def check(self) -> None:
        pass

    def close(self) -> None:
        workers = [*self._all, self._rig]
        for worker in workers:
            worker.interrupt()
        for threads in (self._building, self._timing):
            threads.shutdown(cancel_futures=True)
        for worker in workers:
            worker.close()

    def _hire(self) -> None:
        self._idle = queue.LifoQueue()
        for _ in range(self.builders):
            self._all.append(self._new_builder())
            self._idle.put(self._all[-1])
