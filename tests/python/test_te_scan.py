"""Scans and external code, with and without a schedule."""

import numpy as np
import pytest

import treadle as td
from treadle import te
from treadle.script import tirx as T


def numbers(*shape):
    return np.random.default_rng(shape).integers(-9, 9, shape).astype("int32")


def spread(stage, axis):
    block, thread = stage.split(axis, factor=8)
    stage.bind(block, te.thread_axis("blockIdx.x"))
    stage.bind(thread, te.thread_axis("threadIdx.x"))
    return block, thread


def scan_of(X, step):
    """Starts from the first row of X. `step(state)` gives the update."""
    state = te.placeholder(X.shape, X.dtype, "state")
    first = te.compute((1, X.shape[1]), lambda _, i: X[0, i], "first")
    later = step(state)
    return te.scan(first, later, state, [X]), first, later


@pytest.mark.parametrize("steps", [1, 6])
def test_a_cumulative_sum_needs_no_schedule(run, target, steps):
    X = te.placeholder((te.var("m"), te.var("n")), "int32", "X")
    sums, *_ = scan_of(X, lambda state: te.compute(X.shape, lambda t, i: state[t - 1, i] + X[t, i]))
    doubled = te.compute(X.shape, lambda t, i: sums[t, i] * 2)
    x, y = numbers(steps, 13), numbers(steps, 13)
    run(te.create_prim_func([X, doubled]), target, x, y)
    np.testing.assert_array_equal(y, 2 * x.cumsum(0))


def recurrence():
    """Each row is the row before it times a matrix, reversed, plus a row of X."""
    X, W = te.placeholder((5, 11), "int32", "X"), te.placeholder((11, 11), "int32", "W")
    k = te.reduce_axis((0, 11), "k")

    def step(state):
        mixed = te.compute(X.shape, lambda t, i: te.sum(state[t - 1, k] * W[k, i], axis=k), "mixed")
        return te.compute(X.shape, lambda t, i: mixed[t, 10 - i] + X[t, i], "later")

    return X, W, *scan_of(X, step)


def check_recurrence(run, function, target):
    x, w, y = numbers(5, 11), numbers(11, 11), numbers(5, 11)
    run(function, target, x, w, y)
    for t in range(1, 5):
        x[t] += (x[t - 1] @ w)[::-1]
    np.testing.assert_array_equal(y, x)


def test_a_stage_that_needs_the_state_runs_in_each_step(run, target):
    X, W, result, *_ = recurrence()
    check_recurrence(run, te.create_prim_func([X, W, result]), target)


@pytest.mark.parametrize("is_attached", [False, True])
def test_the_stages_of_a_scan_are_split_bound_and_attached(run, gpu, is_attached):
    X, W, result, first, later = recurrence()
    mixed = later.op.input_tensors[0]
    s = te.create_schedule(result.op)
    spread(s[first], first.op.axis[1])
    _, thread = spread(s[later], later.op.axis[1])
    if is_attached:
        s[mixed].compute_at(s[later], thread)
    else:
        spread(s[mixed], mixed.op.axis[1])
    check_recurrence(run, te.create_prim_func([X, W, result], s), gpu)


def test_an_update_may_be_a_reduction_and_use_another_of_the_same_step(run, target):
    start = te.placeholder((2, 3), "int32", "start")
    left, right = (te.placeholder((8, 3), "int32", name) for name in ("left", "right"))
    back = te.reduce_axis((1, 3), "back")
    fibonacci = te.compute((8, 3), lambda t, i: te.sum(left[t - back, i], axis=back), "fibonacci")
    negated = te.compute((8, 3), lambda t, i: -fibonacci[t, 2 - i], "negated")
    total = te.compute((8, 3), lambda t, i: right[t - 1, i] + negated[t, i], "total")
    results = te.scan([start, start], [fibonacci, total], [left, right])
    first, x, y = numbers(2, 3), numbers(8, 3), numbers(8, 3)
    run(te.create_prim_func([start, *results]), target, first, x, y)
    expected_x, expected_y = list(first), list(first)
    for _ in range(6):
        expected_x.append(expected_x[-1] + expected_x[-2])
        expected_y.append(expected_y[-1] - expected_x[-1][::-1])
    np.testing.assert_array_equal([x, y], [expected_x, expected_y])


def test_a_scan_refuses_to_read_a_step_that_is_still_to_come():
    X = te.placeholder((4, 3), "int32", "X")
    result, *_ = scan_of(X, lambda state: te.compute(X.shape, lambda t, i: state[t, i] + X[t, i]))
    with pytest.raises(td.ProgramError, match="has not yet computed"):
        te.create_prim_func([X, result])


def test_a_scan_refuses_parts_that_do_not_fit_and_steps_that_would_break_it():
    X, _, result, first, later = recurrence()
    with pytest.raises(td.ProgramError, match=r"`first` is int32\[1, 11\]"):
        te.scan(first, first, X)
    with pytest.raises(td.ProgramError, match="must be a placeholder"):
        te.scan(first, later, later)
    s = te.create_schedule(result.op)
    with pytest.raises(td.ScheduleError, match="needs those before it"):
        s[result].parallel(result.op.scan_axis)
    with pytest.raises(td.ScheduleError, match="fills the output of the scan"):
        s[later].compute_inline()


def test_external_code_runs_between_computes(run):
    n = te.var("n")
    A = te.placeholder((n,), "int32", "A")
    B = te.compute((n,), lambda i: A[i] * 3, "B")

    @T.macro
    def reverse_and_add_up(ins, outs):
        outs[1][0] = 0
        for i in range(n):
            outs[0][n - 1 - i] = ins[0][i]
            outs[1][0] += ins[0][i]

    backwards, total = te.extern([(n,), (1,)], [B], reverse_and_add_up, "both")
    C = te.compute((n,), lambda i: backwards[i] - total[0], "C")
    s = te.create_schedule(C.op)
    s[C].vectorize(s[C].split(C.op.axis[0], factor=4)[1])
    for schedule in (None, s):
        a, c = numbers(11), numbers(11)
        run(te.create_prim_func([A, C], schedule), "llvm", a, c)
        np.testing.assert_array_equal(c, 3 * (a[::-1] - a.sum()))


def test_external_code_must_be_a_statement():
    A = te.placeholder((4,), "int32", "A")
    with pytest.raises(td.ProgramError, match="must give a statement or a call, not a NoneType"):
        te.extern((4,), [A], lambda ins, outs: None)
