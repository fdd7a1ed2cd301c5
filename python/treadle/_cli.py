"""The `treadle` command."""

import argparse
import os
import re
import runpy
import sys
import traceback
from collections.abc import Sequence

from treadle import Error, InternalError, compat

_OUR_FILES = (os.path.dirname(__file__) + os.sep, runpy.__file__, "<frozen ")
_LOCATED = re.compile(r".*:\d+:\d+: error: ")


def _drop_our_frames(report: traceback.TracebackException | None) -> None:
    while report is not None:
        report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(_OUR_FILES)]
        report = report.__cause__ or report.__context__


def _describe(error: Exception) -> str:
    """What went wrong, in terms of the user's program alone."""
    if isinstance(error, Error) and _LOCATED.match(str(error)):
        return "".join(f"{line}\n" for line in [error, *getattr(error, "__notes__", [])])
    report = traceback.TracebackException.from_exception(error)
    _drop_our_frames(report)
    return "".join(report.format())


def _run(path: str, arguments: Sequence[str]) -> int:
    compat.install()
    sys.argv = [path, *arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    try:
        runpy.run_path(path, run_name="__main__")
    except InternalError:
        raise  # our own fault, for which our traceback is wanted
    except Exception as error:
        sys.stderr.write(_describe(error))
        return 1
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="treadle", description="A tensor compiler.")
    commands = parser.add_subparsers(dest="command", required=True)
    summary = "run a Python program, with `import tvm` giving treadle"
    run = commands.add_parser("run", help=summary, description=summary)
    run.add_argument("file", metavar="FILE")
    run.add_argument("arguments", metavar="ARGS", nargs=argparse.REMAINDER, default=[], help="passed on to the program")
    options = parser.parse_args(argv)
    if not os.path.isfile(options.file):
        run.error(f"there is no file named {options.file}")
    return _run(options.file, options.arguments)
