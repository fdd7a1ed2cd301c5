"""The `treadle` command."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

import treadle as td
from treadle._cli import config, doctor, programs, running, showing

_SUMMARIES = {
    "run": "run a Python program, with `import tvm` giving treadle",
    "check": "run a program likewise, with its GPU kernels on the simulator, and fail if one has a fault",
    "build": "compile a function to a library file, with a C header",
    "show": "print a function's generated source, or its IR after any pass",
    "bench": "time a function beside a plain copy of as many bytes",
    "tune": "search for a function's fastest schedule, and record it for later compiles",
    "merge": "add the tuning records of other machines to your own",
    "config": "say how a C or C++ program finds the runtime library",
    "doctor": "list the devices and compilers found, and what to install for the rest",
}
_TAKING_FUNCTIONS = ("build", "show", "bench", "tune")


def _parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = argparse.ArgumentParser(prog="treadle", description="A tensor compiler.")
    choices = parser.add_subparsers(dest="command", required=True)
    commands = {name: choices.add_parser(name, help=text, description=text) for name, text in _SUMMARIES.items()}
    commands["check"].add_argument("--memory", action="store_true", help="report sectors and bank conflicts by line")
    for command in (commands["run"], commands["check"]):
        command.add_argument("file", metavar="FILE")
        command.add_argument("arguments", metavar="ARGS", nargs=argparse.REMAINDER, default=[], help="for the program")
    for command in (commands[name] for name in _TAKING_FUNCTIONS):
        command.add_argument("file", metavar="FILE[:NAME]", help="a Python file, and a function or a module in it")
        command.add_argument(
            "arguments",
            metavar="ARG",
            nargs="*",
            default=[],
            help="for a jitted function: a tensor like 'float32[rows,4096]', a Python literal, or NAME=either",
        )
        command.add_argument("-t", "--target", help="such as cuda (default: the function's own, or llvm)")
    commands["build"].add_argument("-o", "--output", metavar="PATH", required=True, help="the library to write")
    views = commands["show"].add_mutually_exclusive_group()
    views.add_argument("--after", metavar="PASS", help="print the IR after this pass; `input` is before the first")
    views.add_argument("--passes", action="store_true", help="list the passes")
    views.add_argument("--explain", action="store_true", help="print the rule, launch and costs of each kernel")
    for command in (commands["bench"], commands["tune"]):
        command.add_argument(
            "--set",
            metavar="NAME=NUMBER",
            action="append",
            default=[],
            help="a symbolic size or a scalar; may be repeated",
        )
    add = commands["tune"].add_argument
    add("--seconds", type=float, default=30, help="how long to search (default: 30)")
    add("--schedule", metavar="NAME", help="search the decisions of this function of FILE, which takes a Schedule")
    add("--example", metavar="NAME=FILE.npy", action="append", default=[], help="a tensor's values; may be repeated")
    add("--tolerance", type=float, help="how far a candidate's floats may be from the default's, as a share")
    add("--cluster", metavar="ADDRESS", help="spread the work over this Ray cluster")
    add("--plot", metavar="PATH", help="draw the best time against the time spent")
    commands["merge"].add_argument("files", metavar="FILE", nargs="+", help="a database of tuning records")
    config.add_arguments(commands["config"])
    return parser, commands


def _use_program(options: argparse.Namespace) -> None:
    program = programs.load(options.file, options.arguments)
    if options.command == "build":
        td.compile(program.module, options.target).export_library(options.output)
    elif options.command == "bench":
        print(importlib.import_module("treadle._cli.timing").report(program, options.target, options.set))
    elif options.command == "tune":
        print(importlib.import_module("treadle._cli.tuning").report(program, options))
    elif options.passes:
        print("\n".join(showing.passes(program.module, options.target)))
    elif options.after:
        print(showing.ir_after(program.module, options.target, options.after))
    else:
        executable = td.compile(program.module, options.target)
        explanations = (str(executable[name].explain()) for name in executable.function_names)
        print("\n".join(explanations) if options.explain else executable.source)


def main(argv: Sequence[str] | None = None) -> int:
    parser, commands = _parsers()
    words = list(sys.argv[1:] if argv is None else argv)
    if words and words[0] in _TAKING_FUNCTIONS:  # whose options may come between the arguments
        options = commands[words[0]].parse_intermixed_args(words[1:], argparse.Namespace(command=words[0]))
    else:
        options = parser.parse_args(words)
    if options.command in ("run", "check"):
        if not os.path.isfile(options.file):
            commands[options.command].error(f"there is no file named {options.file}")
        if options.command == "check":
            return running.check(options.file, options.arguments, options.memory)
        return running.run(options.file, options.arguments)
    try:
        if options.command in ("config", "doctor"):
            print(config.report(options) if options.command == "config" else doctor.report())
        elif options.command == "merge":
            print(f"{td.merge_records(*options.files)} records were new")
        else:
            _use_program(options)
        sys.stdout.flush()
    except programs.UsageError as error:
        commands[options.command].error(str(error))
    except td.InternalError:
        raise
    except KeyboardInterrupt:
        return 130  # as a shell reports it
    except BrokenPipeError:  # as under `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        sys.stderr.write(running.describe(error))
        return 1
    return 0
