"""A program with its arguments and its right results, against which schedules are checked."""

import numpy as np
from targets import lack_named_by

import treadle as td
from treadle.schedule.testing import verify_trace_roundtrip

from .evaluate import evaluate
from .generate import arrays_for
from .session import Session
from .write import script

# What can be told only of a whole schedule, since loops are bound one at a time, or only at the call.
LATE_REFUSALS = [
    "copies of a statement",
    "cannot pipeline loop",
    "that another index of",
    "does not last from one kernel to the next",
    "but only some of them get here",
    "need a barrier here",
    "is not known when the kernel is launched",
    "bytes that a thread can hold",
    "but the target allows",
    "but its limit on",
]


class Case:
    def __init__(self, program, call):
        """Raises InexactError if the program has more than one right answer."""
        self.before = arrays_for(program)
        self.expected = evaluate(program, self.before)
        self.scalars = program.resolve(program.scalar_parameters)
        self.text = f"{script(program)}\n# sizes: {program.sizes}"
        self.function = td.script.from_source(self.text)
        self.call = call

    def check(self, module, target):
        """Says what became of it."""
        try:
            executable = td.compile(module, target=target, use_async_copy=True)
        except td.Error as error:
            if feature := lack_named_by(error, target):
                return f"refused for {feature} on {target}"
            raise
        return self.check_call(executable, target)

    def check_call(self, executable, target):
        arrays = {name: array.copy() for name, array in self.before.items()}
        try:
            self.call(executable, target, *arrays.values(), *self.scalars)
        except td.DeviceError as error:
            if "lavapipe stops a thread's loops" in str(error):
                return "too long for lavapipe"
            raise
        for name, array in arrays.items():
            np.testing.assert_array_equal(array, self.expected[name], err_msg=f"in {name}", strict=True)
        return f"right on {target}"

    def check_in_place(self, executable, target):
        """Passes the first input as the last output too."""
        arrays = [array.copy() for array in self.before.values()]
        if (arrays[0].shape, arrays[0].dtype) != (arrays[-1].shape, arrays[-1].dtype):
            return "cannot be in place"
        try:
            self.call(executable, target, *arrays[:-1], arrays[0], *self.scalars)
        except td.ArgumentError as error:
            if "overlap" not in str(error):
                raise
            return "refused in place"
        np.testing.assert_array_equal(arrays[0], [*self.expected.values()][-1], err_msg="in place")
        return "right in place"

    def check_schedule(self, sch, target, replays):
        if replays:
            verify_trace_roundtrip(sch, self.function)
        try:
            return self.check(sch.mod, target)
        except (td.ProgramError, td.DeviceError) as error:
            allowed = LATE_REFUSALS[:2] if target == "llvm" else LATE_REFUSALS
            if reason := next((reason for reason in allowed if reason in str(error)), None):
                return f"refused late on {target}: ... {reason} ..."
            raise

    def shrunk(self, lines, seed, target, error):
        """Few of the steps that still raise such an error, and that error."""
        if "outside every kernel" in str(error):  # which is also what dropping a `bind` leads to
            return lines, error
        for place in reversed(range(len(lines))):
            session = Session(self.function, seed)
            try:
                for line in lines[:place] + lines[place + 1 :]:
                    session.attempt(line)
                self.check_schedule(session.sch, target, replays=True)
            except Exception as other:
                if type(other) is type(error) and _gist(other) == _gist(error) and len(session.lines) < len(lines):
                    return self.shrunk(session.lines, seed, target, other)
        return lines, error

    def describe(self, lines, seed, target):
        steps = [f"sch = td.Schedule(main, seed={seed})", *(f"sch.{line}" for line in lines)]
        return "\n".join([self.text, f"# target: {target}", *steps])


def _gist(error):
    """The first words of the reason."""
    return str(error).split("error: ")[:2][-1].split()[:2]
