"""From a stored recipe to something to compile."""

import contextlib
import logging
from collections.abc import Callable

from treadle import _core
from treadle._core import Executable, IRModule, PrimFunc
from treadle._target import Target
from treadle._tune.identity import digest, machine_for, only_function
from treadle._tune.records import Key, Recipe, Records, Winner
from treadle.schedule import Schedule, Trace

Compiler = Callable[[IRModule, dict[str, int]], Executable]

_PATIENCE_SECONDS = 2
_troubled: set[str] = set()
"""The files that have had their warning. A lock on one is not waited for again."""


def follow(recipe: Recipe, function: PrimFunc) -> tuple[PrimFunc, dict[str, int]]:
    """The function after the recipe's steps, and the choices for the rules."""
    if "trace" not in recipe:
        # A bare name would get round the rules' own lists of values.
        return function, {name: value for name, value in recipe["choices"].items() if "." in name}
    schedule = Schedule(function)
    Trace.from_json(recipe["trace"]).apply_to_schedule(schedule)
    return schedule.mod["main"], {}


def code_of(function: PrimFunc, choices: dict[str, int], target: Target, sizes: dict[str, int]) -> str:
    """The hash of what the rules make of it."""
    return digest(_core.Tunable(function, str(target), sizes).schedule(choices)[0])


def compile_recorded(path: str, module: IRModule, target: Target, compiler: Compiler) -> Executable | None:
    """Nothing unless the records have a winner that still gives the program which was checked and timed."""
    # Whatever the records hold, the plain compile is there to fall back on, and it reports the program's own errors.
    with contextlib.suppress(Exception):
        found = only_function(module)
        if found and (winner := _winner_of(path, digest(found[1]), target)):
            function, choices = follow(winner.recipe, found[1])
            if code_of(function, choices, target, winner.sizes) == winner.code:
                return compiler(IRModule({found[0]: function}), choices)
    return None


def _winner_of(path: str, program: str, target: Target) -> Winner | None:
    patience = 0 if path in _troubled else _PATIENCE_SECONDS
    try:
        with contextlib.closing(Records(path, may_create=False, patience=patience)) as records:
            # Naming the device starts its driver, which most compiles can do without.
            return records.winner(Key(program, *machine_for(target))) if records.has_winner(program) else None
    except _core.ArgumentError as error:
        if path not in _troubled:
            logging.getLogger("treadle").warning("compiling untuned, as %s", error)
        _troubled.add(path)
        return None
