"""`treadle tune`."""

import argparse
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np

import treadle as td
from treadle._cli.programs import Program, UsageError, read_numbers
from treadle._tune.examples import element_type
from treadle._tune.result import duration, new_figure


def _as_declared(array: Any, dtype: str | None) -> Any:
    """A `.npy` file cannot name the types of `ml_dtypes`, and holds their elements as plain bytes."""
    if array.dtype.kind == "V" and dtype in ("bfloat16", "float8_e4m3fn"):
        declared = np.dtype(getattr(ml_dtypes, dtype))
        return array.view(declared) if declared.itemsize == array.itemsize else array
    return array


def _examples(settings: Sequence[str], types: Mapping[str, str]) -> dict[str, Any]:
    examples = {}
    for setting in settings:
        name, _, path = setting.partition("=")
        try:
            with open(path, "rb") as file:
                examples[name] = _as_declared(np.lib.format.read_array(file, allow_pickle=False), types.get(name))
        except (OSError, ValueError) as error:
            raise UsageError(f"--example takes NAME=FILE.npy, and {setting} cannot be read: {error}") from None
    return examples


def _check_plot(path: str) -> None:
    """Before the time is spent."""
    formats = new_figure().canvas.get_supported_filetypes()
    if os.path.splitext(path)[1][1:].lower() not in formats or not os.path.isdir(os.path.dirname(path) or "."):
        raise UsageError(f"--plot takes a file such as plot.png or plot.svg in a folder that exists, not {path}")


def report(program: Program, options: argparse.Namespace) -> str:
    if options.plot:
        _check_plot(options.plot)
    template: Any = program.members.get(options.schedule)
    if options.schedule and not callable(template):
        raise UsageError(f"--schedule names a function of the file, and there is none called `{options.schedule}`")
    functions = program.module.functions.values()
    scalars = {each.name for function in functions for each in function.params if each not in function.buffer_map}
    types = {each.name: element_type(each.dtype) for function in functions for each in function.buffer_map.values()}
    numbers: dict[str, Any] = read_numbers(options.set)
    arguments = {name: value for name, value in {**program.scalars, **numbers}.items() if name in scalars}
    tuned = td.tune(
        program.module,
        arguments | _examples(options.example, types),
        target=options.target,
        seconds=options.seconds,
        schedule=template,
        sizes={name: value for name, value in numbers.items() if name not in scalars},
        tolerance=options.tolerance,
        cluster=options.cluster,
    )
    if options.plot:
        tuned.plot(options.plot)
    outcomes = Counter(trial.outcome for trial in tuned.trials)
    gain = tuned.default_seconds / tuned.seconds
    return "\n".join(
        [
            f"{tuned.entry_name}: {', '.join(f'{count} {outcome}' for outcome, count in outcomes.most_common())}",
            f"  default {duration(tuned.default_seconds):>10}",
            f"  tuned   {duration(tuned.seconds):>10}  {f'{gain:.2f} times as fast' if gain > 1 else 'the default'}",
            *(f"  {name} = {value}" for name, value in tuned.parameters.items()),
        ]
    )
