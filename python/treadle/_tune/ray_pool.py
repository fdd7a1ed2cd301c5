"""The work as Ray tasks. Ray places them, keeps each device to one timing, and repeats those of a lost node."""

import functools
import os
import uuid
from collections import defaultdict
from concurrent.futures import Future
from typing import Any

import ray

from treadle import _core
from treadle._target import Target
from treadle._tune.builder import Builder, Problem
from treadle._tune.examples import Examples
from treadle._tune.identity import Machine, machine_for
from treadle._tune.pool import simulation_setting
from treadle._tune.rig import Rig
from treadle._tune.worker import Failure, Worker

_RETRIES = 5
_PROBE_SECONDS = 120

# In one of Ray's processes: its worker for each role, and what that was made for.
_workers: dict[str, tuple[object, Worker]] = {}


def _task(role: str, search: str, setup: list[Any], method: str, *arguments: object) -> Any:
    """A candidate runs in a process of ours, so that Ray repeats a task only if it is not to blame."""
    environment = dict(os.environ)
    environment.pop("OMP_NUM_THREADS", None)  # Ray sets it for each task, and the rules must see the whole node
    if role == "builder" and not environment.get("CUDA_VISIBLE_DEVICES"):
        environment.pop("CUDA_VISIBLE_DEVICES", None)  # it runs nothing there, but the rules ask about the GPU
    purpose = (search, environment.get("CUDA_VISIBLE_DEVICES"))
    if role in _workers and _workers[role][0] != purpose:
        _workers.pop(role)[1].close()
    if role not in _workers:
        make, settings = ray.get(setup[0])
        _workers[role] = purpose, Worker(make, environment | settings)
    try:
        return _workers[role][1].call(method, *arguments)
    except BaseException:  # as when it is cancelled: the reply would reach the next task
        _workers.pop(role)[1].close()
        raise


class RayPool:
    """It uses the nodes that are like this machine, or else the most that are like each other."""

    def __init__(self, problem: Problem, examples: Examples, address: str) -> None:
        self._is_ours = not ray.is_initialized()
        if self._is_ours:
            try:
                ray.init(address, logging_level="error", log_to_driver=False)
            except (ConnectionError, ValueError, RuntimeError) as error:
                raise _core.DeviceError(f"the Ray cluster at {address} cannot be reached: {error}") from None
        try:
            settings = simulation_setting(problem.target)
            settings |= {name: os.environ[name] for name in ("OMP_NUM_THREADS", "TREADLE_CACHE") if name in os.environ}
            self._remote = ray.remote(max_calls=0, max_retries=_RETRIES)(_task)
            self._search = uuid.uuid4().hex
            self._setups = {
                "builder": ray.put((functools.partial(Builder, problem), settings)),
                "rig": ray.put((functools.partial(Rig, problem, examples), settings)),
            }
            self._tasks: dict[Future[Any], Any] = {}
            target = Target(problem.target)
            self._choose_nodes(target, uses_gpus=target.kind == "cuda" and not settings["TREADLE_SIMULATE"])
        except BaseException:
            self._disconnect()
            raise

    def call_builder(self, method: str, *arguments: object) -> Future[Any]:
        return self._future(self._submit("builder", self._nodes, {"num_cpus": 1}, method, *arguments))

    def call_rig(self, method: str, *arguments: object) -> Future[Any]:
        return self._future(self._submit("rig", self._nodes, self._rig_needs, method, *arguments))

    def abandon(self, futures: list[Future[Any]]) -> None:
        for future in futures:
            if task := self._tasks.pop(future, None):
                ray.cancel(task)

    def check(self) -> None:
        if not any(node["Alive"] and node["NodeID"] in self._nodes for node in ray.nodes()):
            raise _core.DeviceError("every node that was tuning has left the cluster\nhelp: another run resumes")

    def close(self) -> None:
        self.abandon(list(self._tasks))
        self._disconnect()

    def _disconnect(self) -> None:
        if self._is_ours:
            ray.shutdown()

    def _choose_nodes(self, target: Target, uses_gpus: bool) -> None:
        needed = ("CPU", "GPU") if uses_gpus else ("CPU",)
        nodes = [node for node in ray.nodes() if node["Alive"] and all(map(node["Resources"].get, needed))]
        probes = [self._submit("builder", [node["NodeID"]], {"num_cpus": 0}, "machine") for node in nodes]
        answered, _ = ray.wait(probes, num_returns=len(probes), timeout=_PROBE_SECONDS) if probes else ([], [])
        groups: defaultdict[tuple[Machine, float], list[Any]] = defaultdict(list)
        complaints = []
        for node, probe in zip(nodes, probes, strict=True):
            machine = _result_of(probe.future()) if probe in answered else Failure("lost", "it does not answer")
            if isinstance(machine, Failure):
                complaints.append(f"\nnote: on {node['NodeManagerAddress']}: {machine.reason}")
            elif machine.device:
                groups[machine, 0 if uses_gpus else node["Resources"]["CPU"]].append(node)
        if not groups:
            raise _core.DeviceError(
                f"no node of the cluster can run `{target}`{''.join(complaints)}\n"
                "help: a node needs the device, a CPU to spare, and the same versions of Python and treadle"
            )
        here = machine_for(target)
        (self.machine, cores), chosen = max(groups.items(), key=lambda group: (group[0][0] == here, len(group[1])))
        self._nodes = [node["NodeID"] for node in chosen]
        # A timing takes one GPU, or else the whole node.
        self._rig_needs = {"num_gpus": 1, "num_cpus": 0} if uses_gpus else {"num_cpus": cores}
        self.builders = max(int(sum(node["Resources"]["CPU"] for node in chosen)), 1)
        self.rigs = int(sum(node["Resources"]["GPU"] if uses_gpus else 1 for node in chosen))

    def _submit(self, role: str, nodes: list[str], needs: dict[str, Any], method: str, *arguments: object) -> Any:
        placed = self._remote.options(label_selector={"ray.io/node-id": f"in({','.join(nodes)})"}, **needs)
        return placed.remote(role, self._search, [self._setups[role]], method, *arguments)

    def _future(self, task: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._tasks[future] = task

        def finish(done: Future[Any]) -> None:
            self._tasks.pop(future, None)
            future.set_result(_result_of(done))

        task.future().add_done_callback(finish)
        return future


def _result_of(future: Future[Any]) -> Any:
    try:
        return future.result()
    except Exception as error:
        return Failure("lost", str(error).strip().rpartition("\n")[2])
