"""The rules that users apply by name, and rules of their own."""

import functools
import re

import numpy as np
import plain_programs as programs
import pytest

import treadle as td
from treadle import dlight, te
from treadle.dlight.gpu import GEMV, Fallback, GeneralReduction, LowBatchGEMV, Matmul, Reduction, RMSNorm
from treadle.script import tirx as T

NAMES = [Matmul, LowBatchGEMV, GEMV, Reduction, GeneralReduction, RMSNorm]

# Each program, and the rules that take it.
KINDS = {
    "map": (programs.scaled(7, 33), []),
    "sums": (programs.row_sums(7, 133), [Reduction, GeneralReduction]),
    "softmax": (programs.softmax(5, 70), [GeneralReduction]),
    "norm": (programs.rms_norm(5, 72), [Reduction, GeneralReduction, RMSNorm]),
    "product": (programs.biased_product(66, 65, 9), [Matmul]),
    "few rows": (programs.product(3, 70, 40), [Matmul, LowBatchGEMV]),
}
# Programs that look like a rule's own, but are degenerate.
NEAR_MISSES = {
    "broadcast result": (programs.broadcast_matrix_vector(5, 33, 4), [GEMV, Reduction, GeneralReduction]),
    "one row": (programs.product(1, 21, 35), [GEMV, Reduction, GeneralReduction]),
    "one column": (programs.product(21, 1, 35), [GEMV, Reduction, GeneralReduction]),
    "one term": (programs.product(21, 35, 1), [Matmul, LowBatchGEMV]),
    "one term of halves": (programs.product(21, 35, 1, dtype="float16"), [Matmul, LowBatchGEMV]),
    "one element": (programs.product(1, 1, 35), [Reduction, GeneralReduction]),
    "three taps": (programs.convolution(100, 3), [GEMV, Reduction, GeneralReduction]),
}


def scheduled(function, target, *rules):
    with td.Target(target):
        return dlight.ApplyDefaultSchedule(*rules)(td.IRModule.from_expr(function))["main"]


@pytest.mark.parametrize("name", KINDS | NEAR_MISSES)
def test_a_rule_takes_its_own_kind_and_the_fallback_gets_the_rest(name, run, gpu):
    program, takers = (KINDS | NEAR_MISSES)[name]
    assert [rule for rule in NAMES if rule().apply(program.function, td.Target(gpu))] == takers
    results = (scheduled(program.function, gpu, rule(), Fallback()) for rule in [*NAMES, dlight.gpu.Transpose])
    for function in {each.script(): each for each in results}.values():
        program.check(functools.partial(run, function, gpu))


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_the_automatic_schedule_is_right_for_a_near_miss(name, run, target):
    program, _ = NEAR_MISSES[name]
    program.check(functools.partial(run, program.function, target))


@pytest.mark.parametrize("rule", NAMES)
def test_a_rule_for_gpus_declines_on_a_cpu(rule):
    assert all(rule().apply(program.function, td.Target("llvm")) is None for program, _ in KINDS.values())


@pytest.mark.parametrize(("arch", "rows", "instruction"), [("sm_80", 8, "mma.sync"), ("sm_90a", 130, "wgmma")])
def test_a_product_of_halves_keeps_its_tensor_cores_through_printing(arch, rows, instruction, simulated, build, call):
    program, target = programs.product(rows, 72, 128, dtype="float16"), f"cuda -arch={arch}"
    executable = build(td.script.from_source(scheduled(program.function, target, Matmul()).script()), target)
    assert instruction in executable.source
    program.check(functools.partial(call, executable, "cuda"))


def test_the_batch_may_be_symbolic(build, call, gpu):
    program = programs.product(te.var("m"), 70, 24)
    executable = build(scheduled(program.function, gpu, LowBatchGEMV(bucket=2)), gpu)
    for m in (1, 3, 9):
        program.check(functools.partial(call, executable, gpu), m=m)


def test_a_call_in_place_is_refused_if_the_kernel_would_race(simulated):
    program = programs.product(20, 20, 20)
    executable = td.compile(scheduled(program.function, "cuda", Matmul()), "cuda")
    a, b = (td.tensor(np.ones((20, 20), "float32"), td.cuda()) for _ in "ab")
    with pytest.raises(td.ArgumentError, match="overlap"):
        executable(a, b, a)


@pytest.mark.parametrize("axis", [0, 2])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_batch_that_the_user_bound_stays_on_its_axis(axis, dtype, run, gpu):
    program = programs.product(3, 40, 24, 32, dtype=dtype)
    schedule = td.Schedule(program.function)
    schedule.bind(schedule.get_loops("out")[0], f"blockIdx.{'xyz'[axis]}")
    function = scheduled(schedule.mod["main"], gpu, Matmul())
    [group] = program.check(functools.partial(run, function, gpu)).explain().groups
    [kernel] = group.kernels
    assert kernel.grid[axis] % 3 == 0 and kernel.block[0] >= 32 and kernel.shared_bytes > 0


@pytest.mark.parametrize(("rows", "blocks"), [(12, [3]), (14, [3, 1]), (3, [1])])
def test_a_split_that_the_user_bound_may_be_uneven(rows, blocks, run, gpu):
    program = programs.row_sums(rows, 200)
    schedule = td.Schedule(program.function)
    schedule.bind(schedule.split(schedule.get_loops("out")[0], [None, 4])[0], "blockIdx.y")
    function = scheduled(schedule.mod["main"], gpu, Reduction())
    groups = program.check(functools.partial(run, function, gpu)).explain().groups
    assert [kernel.grid[1] for group in groups for kernel in group.kernels] == blocks


def test_bound_tiles_may_be_ragged_in_both_directions_and_symbolic(build, call, gpu):
    program = programs.biased_product(te.var("m"), 21, 10)
    schedule = td.Schedule(program.function)
    i, j, _ = schedule.get_loops("total")
    (rows, row), (columns, column) = schedule.split(i, [None, 8]), schedule.split(j, [None, 16])
    schedule.reorder(rows, columns, row, column)
    schedule.bind(rows, "blockIdx.y")
    schedule.bind(columns, "blockIdx.x")
    function = scheduled(schedule.mod["main"], gpu, Matmul())
    assert "left_tiles" in function.script()
    executable = build(function, gpu)
    for m in (0, 5, 16, 19):
        program.check(functools.partial(call, executable, gpu), m=m)


def test_stages_under_one_bound_loop_share_a_kernel(run, gpu):
    program = programs.softmax(5, 70)
    schedule = td.Schedule(program.function)
    rows = schedule.get_loops("out")[0]
    for block in ("total", "peak"):
        schedule.compute_at(block, rows)
    schedule.bind(rows, "blockIdx.x")
    function = scheduled(schedule.mod["main"], gpu, GeneralReduction())
    explanation = program.check(functools.partial(run, function, gpu)).explain()
    [[kernel]] = [group.kernels for group in explanation.groups]
    assert kernel.grid == [5, 1, 1] and kernel.block != [1, 1, 1] and not explanation.workspaces


def test_a_stage_that_has_its_threads_is_left_as_it_is(run, gpu):
    program = programs.biased_product(7, 11, 20)
    schedule = td.Schedule(program.function)
    for loop, axis in zip(schedule.get_loops("out"), ["blockIdx.x", "threadIdx.x"], strict=True):
        schedule.bind(loop, axis)
    function = scheduled(schedule.mod["main"], gpu, Matmul())
    _, last = program.check(functools.partial(run, function, gpu)).explain().groups
    assert (last.kernels[0].grid[0], last.kernels[0].block[0]) == (7, 11)

    for loop, axis in zip(schedule.get_loops("total")[:2], ["blockIdx.x", "threadIdx.x"], strict=True):
        schedule.bind(loop, axis)
    assert Matmul().apply(schedule.mod["main"], td.Target(gpu)) is None


class RowsToBlocks(dlight.ScheduleRule):
    def apply(self, func, target, tunable):
        schedule = td.Schedule(func)
        *others, last = schedule.get_child_blocks(schedule.get_block("root"))
        if others or len(schedule.get_loops(last)) != 2:
            return None
        schedule.bind(schedule.get_loops(last)[0], "blockIdx.x")
        return schedule

    def is_target_available(self, target):
        return "gpu" in target.keys


def test_a_users_rule_goes_among_the_others(run, gpu):
    program = programs.row_sums(7, 33)
    function = scheduled(program.function, gpu, Matmul(), RowsToBlocks(), Reduction())
    [group] = program.check(functools.partial(run, function, gpu)).explain().groups
    assert (group.kernels[0].grid, group.kernels[0].block) == ([7, 1, 1], [1, 1, 1])


def test_compile_tries_the_users_rules_first(run, target):
    for program, rule in [(programs.row_sums(7, 33), "RowsToBlocks"), (programs.softmax(3, 9), None)]:
        check = functools.partial(run, program.function, target, rules=[GEMV(), RowsToBlocks()])
        first = program.check(check).explain().groups[0]
        taken = rule and target != "llvm"
        assert (first.rule == "RowsToBlocks") == bool(taken)
        assert list(first.declined)[:2] == (["GEMV"] if taken else ["GEMV", "RowsToBlocks"])


def test_compile_offers_no_rule_a_function_that_has_a_schedule():
    offered = []
    spy = dlight.ScheduleRule.from_callable("Spy")(lambda func, target, tunable: offered.append(target.kind))
    schedule = td.Schedule(programs.scaled(4, 4).function)
    td.compile(schedule.mod, "llvm", rules=[spy])
    schedule.parallel(schedule.get_loops("out")[0])
    td.compile(schedule.mod, "llvm", rules=[spy])
    assert offered == ["llvm"]


def test_a_rule_is_offered_a_function_with_its_calls_inlined(run, gpu):
    @td.script.ir_module
    class Module:
        @T.prim_func(private=True)
        def double(A: T.Buffer((9,), "int32")):
            for i in range(9):
                A[i] = A[i] * 2

        @T.prim_func
        def main(A: T.Buffer((9,), "int32")):
            Module.double(A)
            for i in range(9):
                A[i] = A[i] + 1

    a = np.arange(-4, 5, dtype="int32")
    run(Module, gpu, a, rules=[Fallback()])
    np.testing.assert_array_equal(a, np.arange(-4, 5) * 2 + 1)


def failing(func, target, tunable):
    raise KeyError("mine")


@pytest.mark.parametrize(
    ("rules", "error", "text"),
    [
        ([Matmul], td.ArgumentError, "as in `dlight.gpu.Matmul()`"),
        (Matmul(), td.ArgumentError, "as a list"),
        ([dlight.ScheduleRule.from_callable("Odd")(lambda func, *_: func)], td.ScheduleError, "`Odd` returned a Prim"),
        ([dlight.ScheduleRule.from_callable("Failing")(failing)], KeyError, "mine"),
    ],
)
def test_a_faulty_rule_is_reported(rules, error, text):
    with pytest.raises(error, match=re.escape(text)):
        td.compile(programs.scaled(4, 4).function, "llvm", rules=rules)
