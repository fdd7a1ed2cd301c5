"""`treadle run` and `treadle check`, and how every command runs a file and reports its errors."""

import contextlib
import os
import re
import runpy
import sys
import traceback
from collections.abc import Sequence

from treadle import Error, InternalError, KernelFault, compat, simulate

_OUR_FILES = (os.path.dirname(os.path.dirname(__file__)) + os.sep, runpy.__file__, contextlib.__file__, "<frozen ")
_LOCATED = re.compile(r".*:\d+:\d+: error: ")


def _drop_our_frames(report: traceback.TracebackException | None) -> None:
    while report is not None:
        report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(_OUR_FILES)]
        report = report.__cause__ or report.__context__


def describe(error: Exception) -> str:
    """What went wrong, in terms of the user's program alone."""
    if isinstance(error, Error) and _LOCATED.match(str(error)):
        return "".join(f"{line}\n" for line in [error, *getattr(error, "__notes__", [])])
    report = traceback.TracebackException.from_exception(error)
    _drop_our_frames(report)
    return "".join(report.format())


def execute(path: str, arguments: Sequence[str], name: str) -> dict[str, object]:
    """Runs the file as the module `name`, and returns its globals."""
    compat.install()
    sys.argv = [path, *arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    return runpy.run_path(path, run_name=name)


def run(path: str, arguments: Sequence[str], shows_faults: bool = True) -> int:
    try:
        execute(path, arguments, "__main__")
    except InternalError:
        raise  # our own fault, for which our traceback is wanted
    except Exception as error:
        if shows_faults or not isinstance(error, KernelFault):
            sys.stderr.write(describe(error))
        return 1
    return 0


def check(path: str, arguments: Sequence[str], wants_report: bool) -> int:
    kinds = os.environ["TREADLE_SIMULATE"] = os.environ.get("TREADLE_SIMULATE") or "cuda,metal"  # for children too
    with simulate(kinds) as simulation:
        try:
            status = run(path, arguments, shows_faults=False)
        except SystemExit as request:
            status = _exit_status(request)
    sys.stdout.flush()
    for fault in simulation.faults:
        print(fault, file=sys.stderr)
    if wants_report:
        print(simulation.memory_report())
    launches, faults = simulation.launches, len(simulation.faults)
    summary = f"{launches} kernel launch{'' if launches == 1 else 'es'} simulated, {faults or 'none'} with a fault"
    print(f"treadle check: {summary if launches else 'no kernel was launched on a GPU'}", file=sys.stderr)
    return status or int(faults > 0)


def _exit_status(request: SystemExit) -> int:
    if isinstance(request.code, int | None):
        return request.code or 0
    print(request.code, file=sys.stderr)
    return 1
