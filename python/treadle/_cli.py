"""The `treadle` command."""

import argparse
import os
import re
import runpy
import sys
import traceback
from collections.abc import Sequence

from treadle import Error, InternalError, KernelFault, _config, _doctor, compat, simulate

_OUR_FILES = (os.path.dirname(__file__) + os.sep, runpy.__file__, "<frozen ")
_SUMMARIES = {
    "run": "run a Python program, with `import tvm` giving treadle",
    "check": "run a program likewise, with its GPU kernels on the simulator, and fail if one has a fault",
}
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


def _run(path: str, arguments: Sequence[str], shows_faults: bool = True) -> int:
    compat.install()
    sys.argv = [path, *arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    try:
        runpy.run_path(path, run_name="__main__")
    except InternalError:
        raise  # our own fault, for which our traceback is wanted
    except Exception as error:
        if shows_faults or not isinstance(error, KernelFault):
            sys.stderr.write(_describe(error))
        return 1
    return 0


def _check(path: str, arguments: Sequence[str], wants_report: bool) -> int:
    kinds = os.environ["TREADLE_SIMULATE"] = os.environ.get("TREADLE_SIMULATE") or "cuda,metal"  # for children too
    with simulate(kinds) as simulation:
        try:
            status = _run(path, arguments, shows_faults=False)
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


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="treadle", description="A tensor compiler.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in _SUMMARIES.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name == "check":
            command.add_argument("--memory", action="store_true", help="report sectors and bank conflicts by line")
        command.add_argument("file", metavar="FILE")
        command.add_argument("arguments", metavar="ARGS", nargs=argparse.REMAINDER, default=[], help="for the program")
    commands.add_parser("doctor", help="list the devices and compilers found, and what to install for the rest")
    _config.add_arguments(commands.add_parser("config", help="say how a C or C++ program finds the runtime library"))
    options = parser.parse_args(argv)
    if options.command == "config":
        print(_config.report(options))
        return 0
    if options.command == "doctor":
        print(_doctor.report())
        return 0
    if not os.path.isfile(options.file):
        commands.choices[options.command].error(f"there is no file named {options.file}")
    if options.command == "check":
        return _check(options.file, options.arguments, options.memory)
    return _run(options.file, options.arguments)
