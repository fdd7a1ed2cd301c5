"""Random programs, with and without random schedules, against NumPy. `make fuzz` sets the variables below."""

import itertools
import os
import zlib
from random import Random

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, note, reject, seed, settings
from hypothesis import strategies as st
from random_programs import (
    SMALL_EXTENTS,
    Case,
    InexactError,
    RandomPipeline,
    Session,
    Tally,
    random_chain,
    random_product,
    random_program,
    schedule_randomly,
)
from targets import TARGETS, lack_named_by

import treadle as td
from treadle import _core
from treadle.schedule._steps import STEPS

SEED = int(os.environ.get("TREADLE_FUZZ_SEED", "0"))
EXAMPLES = int(os.environ.get("TREADLE_FUZZ_EXAMPLES", "100"))
SCHEDULES = int(os.environ.get("TREADLE_FUZZ_SCHEDULES", "400"))

PRIMITIVES = [name for name in STEPS if not name.startswith("get_") and name not in ("work_on", "enter_postproc")]
TARGETS_OF_A_PROGRAM = TARGETS + ["cuda", "cuda"] * ("cuda" in TARGETS)  # the simulator is quicker, and finds races
MOST_FAILURES = 20


def targets_for(case):
    """The portable targets compile slowly, so each gets a share of the programs unless their number was given."""
    portable = [target for target in TARGETS if not target.startswith(("llvm", "cuda"))]
    if "TREADLE_FUZZ_EXAMPLES" in os.environ or not portable:
        return TARGETS
    chosen = portable[zlib.crc32(case.text.encode()) % len(portable)]
    return [target for target in TARGETS if target == chosen or target not in portable]


def test_random_programs_agree_with_numpy(call):
    tally = Tally()
    passed = set()  # Hypothesis may draw a program again, with other steps

    @seed(SEED)
    @settings(
        max_examples=EXAMPLES,
        database=None,
        deadline=None,
        phases=[Phase.generate, Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.randoms(use_true_random=False))  # whose choices Hypothesis makes, and shrinks
    def agree(random):
        try:
            case = Case(random_program(random), call)
        except InexactError:
            reject()
        for target in targets_for(case):
            session = Session(case.function, SEED, tally)
            try:
                if (case.text, target) not in passed:
                    tally.outcomes[f"{case.check(case.function, target)} with no schedule"] += 1
                    passed.add((case.text, target))
                schedule_randomly(random, session, target)
                tally.outcomes[case.check_schedule(session.sch, target, replays=False)] += 1
            except Exception:
                note(case.describe(session.lines, SEED, target))
                raise

    agree()
    print(f"seed {SEED}: {tally}")
    assert all(tally.outcomes[f"right on {target}"] for target in TARGETS)


# Small values of the rules' parameters send short rows down the paths of long ones.
CPU_CHOICES = {
    "block_rows": [1, 20],
    "block_columns": [1, 20],
    "depth": [4, 32],
    "tile_rows": [1, 3, 6],
    "part_cycles": [1, 20],
    "strip_bytes": [64],
}
GPU_CHOICES = {
    "threads": [32, 64],
    "steps": [1, 2, 3],
    "held_words": [1, 8],
    "parts": [2, 3, 4],
    "kernels": [1, 2],
}


@pytest.mark.parametrize("draw", [random_chain, random_product])
def test_random_work_for_the_rules_agrees_with_numpy(call, draw):
    outcomes = Tally().outcomes
    # The simulator needs no cubin, which would take most of the time.
    compiler = (lambda source, target: (b"", True)) if td.cuda().is_simulated else None
    for number in range(SEED * 10**6, SEED * 10**6 + EXAMPLES // 5):
        random, target = Random(f"chain {number}"), TARGETS[number % len(TARGETS)]
        parameters = CPU_CHOICES if target == "llvm" else GPU_CHOICES
        choices = {name: random.choice(values) for name, values in parameters.items() if random.random() < 0.4}
        try:
            case = Case(draw(random), call)
            module = td.IRModule.from_expr(case.function)
            executable = _core.compile(module, target, verify=True, choices=choices, compiler=compiler)
            outcomes[case.check_call(executable, target)] += 1
            outcomes[case.check_in_place(executable, target)] += 1
        except InexactError:
            outcomes["inexact"] += 1
        except Exception as error:
            if not lack_named_by(error, target):
                print(f"{case.text}\n# {draw.__name__} {number} on {target}, with {choices}")
                raise

    print(f"seed {SEED}: {outcomes}")
    assert outcomes["inexact"] <= EXAMPLES / 20
    assert outcomes["right in place"] or draw is random_product


def small_cases(call):
    """Each with a target and a seed for its schedule."""
    for number in itertools.count(SEED * 10**6, len(TARGETS_OF_A_PROGRAM)):
        try:
            case = Case(random_program(Random(f"program {number}"), SMALL_EXTENTS), call)
        except InexactError:
            continue
        yield from ((case, target, own_seed) for own_seed, target in enumerate(TARGETS_OF_A_PROGRAM, number))


def test_each_random_step_is_refused_or_keeps_the_results(call):
    tally, failures = Tally(), []
    for case, target, own_seed in itertools.islice(small_cases(call), SCHEDULES):
        session = Session(case.function, own_seed, tally)
        try:
            schedule_randomly(Random(own_seed), session, target)
            tally.outcomes[case.check_schedule(session.sch, target, replays=own_seed % 11 == 0)] += 1
        except Exception as error:
            lines, cause = case.shrunk(session.lines, own_seed, target, error)
            failures.append(cause)
            print(f"\n{case.describe(lines, own_seed, target)}\n# raises {type(cause).__name__}: {cause}", flush=True)
            if len(failures) == MOST_FAILURES:
                break

    print(f"seed {SEED}: {tally}")
    if failures:
        raise failures[0]
    assert tally.share_accepted >= 0.5
    unused = {"parallel"} if "llvm" not in TARGETS else {"bind"} if len(TARGETS) == 1 else set()
    assert {name for name in PRIMITIVES if tally.accepted[name] < SCHEDULES / 100} <= unused
    late = sum(count for outcome, count in tally.outcomes.items() if "refused late" in outcome)
    assert late <= (0.1 if "llvm" in TARGETS else 0.2) * SCHEDULES  # most of those refusals are a GPU's


def test_each_random_pipeline_is_refused_or_keeps_the_results_of_its_steps(call):
    outcomes = Tally().outcomes
    for number in range(SEED * 10**6, SEED * 10**6 + SCHEDULES // 2):
        pipeline = RandomPipeline(Random(f"pipeline {number}"))
        target = TARGETS_OF_A_PROGRAM[number % len(TARGETS_OF_A_PROGRAM)]
        try:
            executable = td.compile(td.script.from_source(pipeline.script(target)), target, use_async_copy=True)
            for steps in [0, 1, 2, 3, 4, 9] if pipeline.loop.extent == "n" else [0]:
                arrays = pipeline.arguments()
                call(executable, target, *arrays, steps)
                np.testing.assert_array_equal(np.vstack(arrays), np.vstack(pipeline.evaluate(steps)), f"n = {steps}")
        except Exception as error:
            if not isinstance(error, td.ProgramError) or "cannot pipeline loop" not in str(error):
                print(pipeline.script(target))
                raise
            outcomes["refused"] += 1
        else:
            outcomes["right with cp.async" if "cp.async.ca" in executable.source else "right"] += 1

    print(f"seed {SEED}: {outcomes}")
    expected = ["refused", "right", *["right with cp.async"] * ("cuda" in TARGETS)]
    assert min(outcomes[name] for name in expected) >= outcomes.total() / 20
