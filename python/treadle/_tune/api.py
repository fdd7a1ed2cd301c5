"""`tune` and `merge_records`: they check what they are given, and only then import the rest."""

import contextlib
import numbers
import os
import sys
from collections.abc import Callable, Mapping, Sequence

from treadle._compile import target_for
from treadle._core import ArgumentError, IRModule, PrimFunc, SymbolicTensor
from treadle._jit.arguments import Constant
from treadle._jit.function import JitFunction, _target_for
from treadle._target import Target
from treadle._tune.location import records_path
from treadle._tune.result import Tuned, TuningTrial
from treadle.schedule import Schedule

__all__ = ["Tuned", "TuningTrial", "merge_records", "tune"]


def tune(
    program: JitFunction | PrimFunc | IRModule,
    arguments: Sequence[object] | Mapping[str, object] = (),
    *,
    target: Target | str | Mapping[str, object] | None = None,
    seconds: float = 30,
    schedule: Callable[[Schedule], object] | None = None,
    sizes: Mapping[str, int] | None = None,
    tolerance: float | None = None,
    cluster: str | None = None,
    progress: bool | None = None,
) -> Tuned:
    """Searches for `seconds`, or until Ctrl-C, and returns the compiled winner. `compile` and `jit` then use it too.

    It searches the rules' parameters, or else the decisions of `schedule`, which takes a `Schedule` and samples.
    `arguments` are examples, by position or by name, and are not changed. Tensors that are left out are random, and
    `sizes` gives the symbolic sizes that no example shows. A jitted function takes those of a call.
    A candidate's floats may differ from the default's by `tolerance` times their size plus the median size.
    `cluster` is the address of a Ray cluster. `progress` shows a bar, by default on a terminal or in a notebook.
    """
    for name, number in (("seconds", seconds), ("tolerance", 0 if tolerance is None else tolerance)):
        if not isinstance(number, numbers.Real) or not number >= 0:
            raise ArgumentError(f"`{name}` must be a number that is not negative, not {number!r}")
    if not isinstance(arguments, list | tuple | Mapping) or not isinstance(sizes, Mapping | None):
        raise ArgumentError("`arguments` must be a list or a dict, and `sizes` a dict\nhelp: write `tune(f, [x, y])`")
    if schedule is not None and not callable(schedule):
        raise ArgumentError(f"`schedule` must be a function that takes a Schedule, not a {type(schedule).__name__}")
    if cluster is not None and not (isinstance(cluster, str) and cluster):
        raise ArgumentError(f'`cluster` must be the address of a Ray cluster, or "auto", not {cluster!r}')

    jitted = program if isinstance(program, JitFunction) else None
    if isinstance(program, JitFunction):
        positional, named = ((), dict(arguments)) if isinstance(arguments, Mapping) else (arguments, {})
        given = program._parameters.read(positional, named)
        if target is None and any(each.layout and each.layout.device for each in given):
            target = _target_for(program._device_of(given))
        passed = (each.value for each in given if not isinstance(each.spec, Constant))
        arguments = [None if isinstance(value, SymbolicTensor) else value for value in passed]
        program = program.trace(*positional, **named)
    if not isinstance(program, PrimFunc | IRModule):
        raise ArgumentError(f"tune takes a jitted function, a PrimFunc or an IRModule, not {type(program).__name__}")
    module = IRModule.from_expr(program) if isinstance(program, PrimFunc) else program

    from treadle._tune.session import Request, run

    is_watched = bool(sys.stderr and sys.stderr.isatty()) or "ipykernel" in sys.modules
    shows_progress = is_watched if progress is None else progress
    request = Request(arguments, sizes or {}, tolerance, schedule, seconds, cluster, shows_progress)
    tuned = run(module, target_for(module, target), request, records_path())
    if jitted:
        jitted._forget_code()
    return tuned


def merge_records(*paths: str | os.PathLike[str]) -> int:
    """Adds the tuning records in these files to your own, and returns how many were new. The later of two wins."""
    from treadle._tune.records import Records

    own = records_path()
    if not own:
        raise ArgumentError("there are no tuning records to merge into\nhelp: name a file in TREADLE_RECORDS")
    with contextlib.ExitStack() as stack:
        others = []
        for path in paths:
            if not isinstance(path, str | os.PathLike):
                raise ArgumentError(f"merge_records takes paths, each as an argument, not a {type(path).__name__}")
            if not os.path.isfile(path):
                raise ArgumentError(f"there is no file named {path}")
            others.append(stack.enter_context(contextlib.closing(Records(os.fspath(path), may_create=False))))
        return stack.enter_context(contextlib.closing(Records(own, may_create=True))).merge(others)
