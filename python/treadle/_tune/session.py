"""One search, from the user's request to the recorded winner."""

import contextlib
import importlib.util
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from treadle import _core
from treadle._compile import compile_with
from treadle._core import ArgumentError, IRModule
from treadle._target import Target
from treadle._tune.builder import Problem
from treadle._tune.examples import Examples, examples_for
from treadle._tune.identity import digest, machine_for, only_function
from treadle._tune.pool import LocalPool, Pool
from treadle._tune.progress import Progress
from treadle._tune.recall import code_of, follow
from treadle._tune.records import Key, Records, Winner
from treadle._tune.result import Tuned
from treadle._tune.search import Search
from treadle._tune.spaces import RuleSpace, TemplateSpace
from treadle.schedule import Schedule, Trace


@dataclass(frozen=True)
class Request:
    arguments: Sequence[object] | Mapping[str, object]
    sizes: Mapping[str, int]
    tolerance: float | None
    template: Callable[[Schedule], object] | None
    seconds: float
    cluster: str | None
    shows_progress: bool


def run(module: IRModule, target: Target, request: Request, records_path: str | None) -> Tuned:
    found = only_function(module)
    if not found:
        raise ArgumentError('tune takes one function at a time\nhelp: pass `module["name"]`')
    name, function = found
    written = _core.Tunable(function, str(target), {}).written
    examples, sizes = examples_for(function, written, request.arguments, request.sizes, request.tolerance)
    problem = Problem(function.script(), str(target), sizes)
    space = TemplateSpace(function, request.template) if request.template else RuleSpace()

    with (
        contextlib.closing(Records(records_path, may_create=True)) as records,
        contextlib.closing(_pool_for(problem, examples, request.cluster)) as pool,
        contextlib.closing(Progress(request.seconds, request.shows_progress)) as progress,
    ):
        key = Key(digest(function), *pool.machine)
        search = Search(function, space, pool, records, key, {"sizes": sizes, "tolerance": examples.tolerance})
        search.run(request.seconds, progress)
        winner, seconds, default_seconds = search.final()
        if pool.machine != machine_for(target):
            target = Target(pool.machine.target)
        scheduled, choices = follow(winner.recipe, function)
        # Not the worker's hash, which is of a parsed copy whose expressions may be shared in other ways.
        code = code_of(scheduled, choices, target, sizes)
        records.set_winner(key, Winner(sizes, code, winner.recipe, seconds, default_seconds))

    tuned = Tuned(compile_with(IRModule({name: scheduled}), choices, target))
    tuned.seconds, tuned.default_seconds, tuned.parameters = seconds, default_seconds, winner.parameters
    tuned.trace = Trace.from_json(winner.recipe["trace"]) if "trace" in winner.recipe else None
    tuned.trials, tuned.is_exhaustive = search.trials, search.is_exhausted
    return tuned


def _pool_for(problem: Problem, examples: Examples, cluster: str | None) -> Pool:
    if cluster is None:
        return LocalPool(problem, examples)
    if not importlib.util.find_spec("ray"):
        raise ArgumentError("tuning on a cluster needs Ray\nhelp: run `pip install 'treadle[ray]'`")
    from treadle._tune.ray_pool import RayPool

    return RayPool(problem, examples, cluster)
