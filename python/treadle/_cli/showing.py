"""`treadle show`: the IR on its way through the compiler."""

from collections import Counter

import treadle as td
from treadle import _core
from treadle._cli.programs import UsageError
from treadle._compile import target_for


def _snapshots(module: td.IRModule, target: str | None) -> dict[str, list[td.PrimFunc]]:
    """Each function after each pass. A pass that runs again is numbered, as in `simplify.2`."""
    snapshots = {"input": [function for _, function in module.functions_items()]}
    runs: Counter[tuple[str, str]] = Counter()

    def observe(step: str, function: td.PrimFunc) -> None:
        runs[step, function.name] += 1
        count = runs[step, function.name]
        snapshots.setdefault(step if count == 1 else f"{step}.{count}", []).append(function)

    _core.compile(module, str(target_for(module, target)), observer=observe)
    return snapshots


def passes(module: td.IRModule, target: str | None) -> list[str]:
    return list(_snapshots(module, target))


def ir_after(module: td.IRModule, target: str | None, step: str) -> str:
    if step == "input":  # even if the function does not compile
        return "\n".join(function.script() for _, function in module.functions_items())
    snapshots = _snapshots(module, target)
    if step not in snapshots:
        raise UsageError(f"there is no pass `{step}` for this target, only {', '.join(snapshots)}")
    return "\n".join(function.script() for function in snapshots[step])
