"""`treadle config`: where a C or C++ build finds the runtime library that this package holds."""

import argparse
import shlex
from pathlib import Path

_PREFIX = Path(__file__).resolve().parents[1]
_LIBRARIES = _PREFIX / "lib"

# By option: what it prints, and its help.
_ANSWERS = {
    "cflags": (shlex.join([f"-I{_PREFIX / 'include'}"]), "the compiler's options"),
    "libs": (shlex.join([f"-L{_LIBRARIES}", f"-Wl,-rpath,{_LIBRARIES}", "-ltreadle_runtime"]), "the linker's options"),
    "libdir": (str(_LIBRARIES), "the folder with the libraries to ship"),
    "prefix": (str(_PREFIX), "the folder for CMAKE_PREFIX_PATH"),
}


def add_arguments(command: argparse.ArgumentParser) -> None:
    for option, (_, summary) in _ANSWERS.items():
        command.add_argument(f"--{option}", action="append_const", dest="asked", const=option, help=summary)


def report(options: argparse.Namespace) -> str:
    """What was asked for, on one line, or else a table of it all."""
    if options.asked:
        return " ".join(_ANSWERS[option][0] for option in options.asked)
    return "\n".join(f"--{option:8}{answer}" for option, (answer, _) in _ANSWERS.items())
