"""Random programs, with and without random schedules, against NumPy. `make fuzz` sets the two variables below."""

import os
from collections import Counter

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, note, reject, seed, settings
from hypothesis import strategies as st
from random_programs import InexactError, arrays_for, evaluate, random_program, schedule_randomly, script

import treadle as td

SEED = int(os.environ.get("TREADLE_FUZZ_SEED", "0"))
EXAMPLES = int(os.environ.get("TREADLE_FUZZ_EXAMPLES", "400"))
EXAMPLES_WITHOUT_DEVICE = 8

# What only `td.compile` can tell about loops that are bound one at a time.
LATE_REFUSALS = [
    "that another index of",
    "does not last from one kernel to the next",
    "but only some of them get here",
    "need a barrier here",
    "is not known when the kernel is launched",
    "bytes that a thread can hold",
    "but the target allows",
]


def compile_scheduled(module, target):
    """The executable, or None if the schedule asks for what a GPU cannot do."""
    try:
        return td.compile(module, target=target)
    except td.ProgramError as error:
        if target != "llvm" and any(reason in str(error) for reason in LATE_REFUSALS):
            return None
        raise


def test_random_programs_and_schedules_agree_with_numpy(call, target):
    has_device = td.device(target).exist
    tally = Counter()

    def check(executable, program, expected):
        if not has_device:
            return
        arrays = arrays_for(program)
        call(executable, target, *arrays.values(), *program.resolve(program.scalar_parameters))
        for name, array in arrays.items():
            np.testing.assert_array_equal(array, expected[name], err_msg=f"in {name}", strict=True)

    @seed(SEED)
    @settings(
        max_examples=EXAMPLES if has_device else EXAMPLES_WITHOUT_DEVICE,
        database=None,
        deadline=None,
        phases=[Phase.generate, Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.randoms(use_true_random=False))  # whose choices Hypothesis makes, and shrinks
    def agree(random):
        program = random_program(random)
        try:
            expected = evaluate(program, arrays_for(program))
        except InexactError:
            reject()
        note(f"{script(program)}\n# target: {target}, sizes: {program.sizes}")
        function = td.script.from_source(script(program))
        check(td.compile(function, target=target), program, expected)
        module, primitives = schedule_randomly(random, function, target)
        tally.update(["programs"])
        if executable := compile_scheduled(module, target):
            try:
                check(executable, program, expected)
            except td.DeviceError as error:
                if "but its limit on" not in str(error):
                    raise
                return  # a symbolic extent was bound to more threads than the device has
            tally.update(["schedules", *primitives])

    agree()
    print(f"checked on {target}: {dict(tally.most_common())}")
    assert tally["schedules"]
    if not has_device:
        pytest.skip(f"compiled for {target}, but there is no device to run on")
