"""Reductions across the threads of a block (kind 19 of the faults: odd sizes)."""

import numpy as np
import pytest

import treadle as td
from treadle import te
from treadle.script import tirx as T


def numbers(*shape, dtype="int32"):
    return (np.random.default_rng(0).permutation(np.prod(shape)).reshape(shape) - 3000).astype(dtype)


def row_reduction(reducer, rows, columns, dtype="int32", **options):
    A, k = te.placeholder((rows, columns), dtype, "A"), te.reduce_axis((0, columns), "k")
    return td.Schedule(te.create_prim_func([A, te.compute((rows,), lambda i: reducer(A[i, k], k, **options), "B")]))


def spread(sch, threads, rows_a_block=1, axes="xy", block="B"):
    row, k = sch.get_loops(block)
    outer, inner = sch.split(row, [None, rows_a_block])
    sch.bind(outer, "blockIdx.x")
    sch.bind(inner, f"threadIdx.{axes[1]}")
    sch.bind(sch.split(k, [None, threads])[1], f"threadIdx.{axes[0]}")
    return sch


def test_a_product_over_seven_threads_leaves_out_the_idle_lanes(run, gpu):
    b = np.zeros(1, "int32")
    run(spread(row_reduction(te.prod, 1, 7), 7), gpu, np.arange(1, 8, dtype="int32")[None], b)
    assert b[0] == 5040


@pytest.mark.parametrize("axes", ["xy", "yx"])
@pytest.mark.parametrize(
    "threads, rows",
    [(2, 1), (3, 1), (3, 13), (8, 5), (32, 3), (33, 3), (64, 3), (100, 1), (5, 40), (320, 3), (1024, 1)],
)
def test_each_row_gets_its_own_maximum_and_sum_from_any_number_of_threads(run, gpu, threads, rows, axes):
    a = numbers(17, 157)
    for reducer, expected in [(te.max, a.max(1)), (te.sum, a.sum(1))]:
        b = np.zeros(17, "int32")
        run(spread(row_reduction(reducer, 17, 157), threads, rows, axes), gpu, a, b)
        np.testing.assert_array_equal(b, expected)


@pytest.mark.parametrize("axes", ["xy", "yz", "xz"])
def test_a_reduction_may_span_two_axes(run, gpu, axes):
    sch = row_reduction(te.sum, 7, 50)
    row, k = sch.get_loops("B")
    _, first, second = sch.split(k, [None, 3, 6])
    for loop, axis in zip([row, first, second], [*(set("xyz") - set(axes)), *axes], strict=True):
        sch.bind(loop, f"threadIdx.{axis}")
    a, b = numbers(7, 50), np.zeros(7, "int32")
    run(sch, gpu, a, b)
    np.testing.assert_array_equal(b, a.sum(1))


@pytest.mark.parametrize("dtype", ["int8", "uint64", "float16", "float64"])
@pytest.mark.parametrize("columns", [0, 1, 45])
def test_an_init_counts_once_even_if_the_row_is_empty(run, gpu, dtype, columns):
    sch = spread(row_reduction(te.sum, te.var("m"), te.var("n"), dtype, init=5), 40)
    a, b = (numbers(3, columns) % 7).astype(dtype), np.zeros(3, dtype)
    run(sch, gpu, a, b)
    np.testing.assert_array_equal(b, a.sum(1, dtype) + 5)


def test_a_maximum_across_threads_is_nan_if_any_term_is(run, gpu):
    a, b = np.array([[4, np.nan, 9], [np.nan, 1, 2], [-3, -2, -5]], "float32"), np.zeros(3, "float32")
    run(spread(row_reduction(te.max, 3, 3, "float32"), 3), gpu, a, b)
    np.testing.assert_array_equal(b, a.max(1))


def test_the_threads_may_be_the_outermost_loop_and_as_many_as_a_size_says(run, gpu):
    n = te.var("n")
    sch = row_reduction(te.sum, 3, n)
    row, k = sch.get_loops("B")
    sch.reorder(k, row)
    sch.bind(k, "threadIdx.x")
    a, b = numbers(3, 77), np.zeros(3, "int32")
    source = run(sch, gpu, a, b).source
    assert gpu != "cuda" or source.count("__global__") == 1
    np.testing.assert_array_equal(b, a.sum(1))


@pytest.mark.parametrize("threads", [6, 32, 200])
def test_an_argmax_across_threads(run, gpu, threads):
    def larger(x, y):
        return tuple(T.Select(x[1] >= y[1], old, new) for old, new in zip(x, y, strict=True))

    argmax = te.comm_reducer(larger, lambda index, value: (-1, te.min_value(value)))
    A, k = te.placeholder((5, 131), "float32", "A"), te.reduce_axis((0, 131), "k")
    sch = td.Schedule(te.create_prim_func([A, *te.compute((5,), lambda i: argmax((k.var, A[i, k]), k), "B")]))
    a, where, largest = numbers(5, 131, dtype="float32"), np.zeros(5, "int32"), np.zeros(5, "float32")
    run(spread(sch, threads), gpu, a, where, largest)
    np.testing.assert_array_equal([where, largest], [a.argmax(1), a.max(1)])


@pytest.mark.parametrize("scope", ["local", "shared"])
def test_every_thread_can_use_the_result(run, gpu, scope):
    A, k = te.placeholder((5, 300), "int32", "A"), te.reduce_axis((0, 300), "k")
    M = te.compute((5,), lambda i: te.max(A[i, k], k), "M")
    sch = td.Schedule(te.create_prim_func([A, te.compute((5, 300), lambda i, j: A[i, j] - M[i], "B")]))
    row, column = sch.get_loops("B")
    thread, _ = sch.split(column, [96, None])
    sch.compute_at("M", thread if scope == "local" else row)
    sch.set_scope("M", 0, scope)
    sch.bind(row, "blockIdx.x")
    sch.bind(thread, "threadIdx.x")
    sch.bind(sch.split(sch.get_loops("M")[-1], [None, 96])[1], "threadIdx.x")
    a, b = numbers(5, 300), np.zeros((5, 300), "int32")
    run(sch, gpu, a, b)
    np.testing.assert_array_equal(b, a - a.max(1, keepdims=True))


def test_a_reduction_in_a_loop_adds_to_what_a_separate_init_left(run, gpu):
    sch = row_reduction(te.sum, 6, 150, init=-4)
    row, k = sch.get_loops("B")
    sch.bind(sch.split(row, [2, None])[0], "blockIdx.x")
    outer, inner = sch.split(k, [None, 70])
    sch.decompose_reduction("B", outer)
    sch.bind(inner, "threadIdx.x")
    a, b = numbers(6, 150), np.zeros(6, "int32")
    run(sch, gpu, a, b)
    np.testing.assert_array_equal(b, a.sum(1) - 4)


@pytest.mark.parametrize("axis", ["blockIdx.x", "vthread.x"])
def test_only_threads_can_share_a_reduction(axis):
    sch = row_reduction(te.sum, 3, 40)
    with pytest.raises(td.ScheduleError, match=r"(?s)block `B` reduces over it.*rfactor"):
        sch.bind(sch.get_loops("B")[1], axis)


@pytest.mark.parametrize("combine", [lambda x, y: x * 2 + y, lambda x, y: te.min(x + y, 100)])
def test_an_update_that_cannot_be_regrouped_is_refused(combine):
    sch = row_reduction(te.comm_reducer(combine, lambda dtype: 0), 3, 40)
    with pytest.raises(td.ScheduleError, match="not an associative and commutative"):
        sch.bind(sch.get_loops("B")[1], "threadIdx.x")


@pytest.mark.parametrize("threads, length", [(3, 3), (32, 3), (70, 41)])
def test_an_explicit_reduction_combines_only_those_who_take_part(run, gpu, threads, length):
    @T.prim_func
    def smallest(A: T.Buffer((2, length), "int32"), B: T.Buffer((2, threads), "int32")):
        for row in T.thread_binding(2, "threadIdx.y"):
            for t in T.thread_binding(threads, "threadIdx.x"):
                least = T.alloc_local((1,), "int32")
                with T.attr(T.comm_reducer(lambda x, y: T.min(x, y), [T.int32(0)]), "reduce_scope", 0):
                    T.tvm_thread_allreduce(T.uint32(1), A[row, t], t < length, least[0], t)
                B[row, t] = least[0]

    a, b = numbers(2, length) + 3003, np.zeros((2, threads), "int32")
    run(smallest, gpu, a, b)
    np.testing.assert_array_equal(b, np.repeat(a.min(1, keepdims=True), threads, 1))


@pytest.mark.intrinsics("thread_all_reduce")
def test_an_explicit_reduction_of_a_pair_in_a_native_kernel(run, gpu):
    @T.prim_func
    def both(A: T.Buffer((4, 96), "float32"), B: T.Buffer((4, 2), "float32")):
        with T.kernel():
            t = T.thread_id([96])
            out = T.alloc_local((2,), "float32")
            T.attr(T.comm_reducer(lambda s, m, x, y: (s + x, T.max(m, y)), [0, 0]), "reduce_scope", 0)
            for row in range(4):
                T.tvm_thread_allreduce(2, A[row, t], A[row, t], True, out[0], out[1], t)
                if t < 2:
                    B[row, t] = out[t]

    a, b = numbers(4, 96, dtype="float32"), np.zeros((4, 2), "float32")
    run(both, gpu, a, b)
    np.testing.assert_array_equal(b.T, [a.sum(1), a.max(1)])


def test_an_explicit_reduction_needs_a_reducer():
    with pytest.raises(td.ProgramError, match="has no reducer"):

        @T.prim_func
        def lacking(A: T.Buffer((4,), "int32")):
            for t in T.thread_binding(4, "threadIdx.x"):
                T.tvm_thread_allreduce(1, A[t], True, A[0], t)


@pytest.mark.parametrize("threads", [2, 4])
def test_a_reducer_that_branches_sees_nothing_from_the_missing_lanes_of_a_warp(run, gpu, threads):
    @T.prim_func
    def argmax(A: T.Buffer((1, threads), "int32"), most: T.Buffer((1,), "int32"), at: T.Buffer((1,), "int32")):
        for row, column in T.grid(1, threads):
            with T.sblock("B"):
                i, k = T.axis.remap("SR", [row, column])
                with T.init():
                    most[i] = -9999
                    at[i] = -1
                place: T.int32 = T.Select(most[i] > A[i, k] or (most[i] == A[i, k] and at[i] < k), at[i], k)
                value: T.int32 = T.max(most[i], A[i, k])
                most[i] = value
                at[i] = place

    a, most, at = numbers(1, threads), np.zeros(1, "int32"), np.zeros(1, "int32")
    run(spread(td.Schedule(argmax), threads), gpu, a, most, at)
    assert (most[0], at[0]) == (a.max(), a.argmax())


@pytest.mark.parametrize("columns", [0, 5])
@pytest.mark.parametrize("is_symbolic", [False, True])
def test_a_sum_across_no_threads_is_still_stored(run, gpu, columns, is_symbolic):
    sch = row_reduction(te.sum, 3, te.var("n") if is_symbolic else columns)
    for loop, axis in zip(sch.get_loops("B"), ["blockIdx.x", "threadIdx.x"], strict=True):
        sch.bind(loop, axis)
    a, b = numbers(3, columns), np.ones(3, "int32")
    run(sch, gpu, a, b)
    np.testing.assert_array_equal(b, a.sum(1))


def test_the_count_of_threads_may_be_a_quotient_of_a_size(run, gpu):
    sch = row_reduction(te.sum, 1, te.var("n"))
    sch.bind(sch.split(sch.get_loops("B")[1], [None, 3])[0], "threadIdx.x")
    a, b = numbers(1, 50), np.ones(1, "int32")
    run(sch, gpu, a, b)
    assert b[0] == a.sum()
