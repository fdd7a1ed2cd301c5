"""Division of negatives, rewrites that overflow or hold for part of a range, index width, and empty tensors."""

import numpy as np
import pytest
from lanewise import array, evaluate

import treadle as td
from treadle import te
from treadle.script import tirx as T


def lists(results):
    return {name: values.tolist() for name, values in results.items()}


def test_division_of_negatives_rounds_down_unless_it_truncates(run, target):
    def ours(x):
        return {"x // 3": x // 3, "x % 3": x % 3, "x // -3": x // -3, "truncdiv": te.truncdiv(x, 3)}

    assert lists(evaluate(run, target, ours, array([-7, -1, 0, 8], "int32"))) == {
        "x // 3": [-3, -1, 0, 2],
        "x % 3": [2, 2, 0, 2],
        "x // -3": [2, 0, 0, -3],
        "truncdiv": [-2, 0, 0, 2],
    }


def test_an_index_that_goes_negative_is_divided_rounding_down(run, target):
    A = te.placeholder((7,), "int32", "A")
    B = te.compute((40,), lambda i: A[(i - 17) % 7] * 100 + A[(i - 17) // 8 + 3], "B")
    a, b, i = np.arange(7, dtype="int32") - 3, np.zeros(40, "int32"), np.arange(40)
    run(te.create_prim_func([A, B]), target, a, b)
    np.testing.assert_array_equal(b, a[(i - 17) % 7] * 100 + a[(i - 17) // 8 + 3])


def test_division_does_not_overflow_where_the_program_does_not(run, target):
    def ours(n, x):
        return {"ceildiv": te.ceildiv(n, 12), "short": (x + te.const(2, "int16")) // te.const(3, "int16")}

    n, x = array([25, -2147483647, 2147483647], "int32"), array([32000, -32768, 32765], "int16")
    assert lists(evaluate(run, target, ours, n, x)) == {
        "ceildiv": [3, -178956970, 178956971],
        "short": [10667, -10922, 10922],
    }


def test_a_scalar_argument_is_divided_without_overflow(run, target):
    n = te.var("n")
    B = te.compute((1,), lambda i: te.ceildiv(n, 12), "B")
    b = np.zeros(1, "int32")
    run(te.create_prim_func([B, n]), target, b, -2147483647)
    assert b[0] == -178956970


def partial_rules(x, truncdiv):
    return {
        "nested modulo": x % 12 % 5,
        "subtracted modulo": 9 - x % 2,
        "truncation": truncdiv(6 * x + 1, 6),
        "quotient of a remainder": x % 12 // 5,
        "scaled remainder": (4 * x + 2) % 6,
    }


def test_simplifications_hold_over_the_whole_range_of_values_and_indices(run, target):
    A = te.placeholder((41,), "int32", "A")
    x = np.arange(-20, 21, dtype="int32")
    expected = list(partial_rules(x, lambda a, b: np.trunc(a / b)).values()) * 2
    results = te.compute(
        (41,), lambda i: [*partial_rules(A[i], te.truncdiv).values(), *partial_rules(i - 20, te.truncdiv).values()]
    )
    outputs = [np.full(41, 77, "int32") for _ in results]
    run(te.create_prim_func([A, *results]), target, x, *outputs)
    np.testing.assert_array_equal(outputs, expected)


def lanes_by_thread(target, A, B):
    """Schedules the rows of `B` on threads and its columns on lanes."""
    sch = td.Schedule(te.create_prim_func([A, B]))
    row, lane = sch.get_loops("B")
    sch.vectorize(lane)
    if target != "llvm":
        sch.bind(row, "threadIdx.x")
    return sch


def test_a_vector_index_that_wraps_around_is_not_a_ramp(run, target):
    A = te.placeholder((8,), "float32", "A")
    B = te.compute((4, 4), lambda t, lane: A[(6 * t + lane) % 8], "B")
    b = np.zeros((4, 4), "float32")
    run(lanes_by_thread(target, A, B), target, np.arange(8, dtype="float32"), b)
    assert b.tolist() == [[0, 1, 2, 3], [6, 7, 0, 1], [4, 5, 6, 7], [2, 3, 4, 5]]


@pytest.mark.parametrize("dtype", ["int64", "uint64", "uint32", "int16", "uint8"])
def test_a_loaded_index_may_have_any_integer_type(run, target, dtype):
    A, where = te.placeholder((250, 3), "float32", "A"), te.placeholder((37,), dtype, "I")
    B = te.compute((37,), lambda i: A[where[i], 2], "B")
    a, b = -np.arange(750, dtype="float32").reshape(250, 3), np.zeros(37, "float32")
    indices = np.random.default_rng(0).permutation(250)[:37].astype(dtype)
    run(te.create_prim_func([A, where, B]), target, a, indices, b)
    np.testing.assert_array_equal(b, a[indices, 2])


@pytest.mark.parametrize("is_symbolic", [False, True])
def test_an_offset_beyond_32_bits_does_not_wrap(run, target, is_symbolic):
    n = te.var("n") if is_symbolic else 50000
    A = te.placeholder((n, n), "int8", "A")
    B = te.compute((n,), lambda i: A[n - 1, i], "B")
    a, b = np.zeros((50000, 50000), "int8"), np.zeros(50000, "int8")  # only the pages that are touched exist
    a[-1] = np.arange(50000) % 251 - 125
    a.flags.writeable = False  # so that it is not copied back
    run(te.create_prim_func([A, B]), target, a, b)
    np.testing.assert_array_equal(b, a[-1])


def test_a_temporary_of_four_gibibytes_does_not_wrap_to_nothing(run, target):
    @T.prim_func
    def corners(at: T.Buffer((2,), "int32"), B: T.Buffer((2,), "float32")):
        big = T.alloc_buffer((32768, 32768), "float32")
        for i in range(2):
            big[at[i], at[i]] = T.float32(i + 1)
        for i in range(2):
            B[i] = big[at[1 - i], at[1 - i]]

    b = np.zeros(2, "float32")
    run(corners, target, array([0, 32767], "int32"), b)
    assert b.tolist() == [2, 1]


@pytest.mark.parametrize("columns", [0, te.var("n")], ids=["static", "symbolic"])
def test_empty_tensors_are_left_alone_and_sum_to_zero(run, target, columns):
    A = te.placeholder((4, columns), "float32", "A")
    k = te.reduce_axis((0, columns), "k")
    doubled = te.compute(A.shape, lambda i, j: A[i, j] * 2, "doubled")
    total = te.compute((4,), lambda i: te.sum(A[i, k], axis=k), "total")
    sums = np.full(4, 77, "float32")
    run(te.create_prim_func([A, doubled, total]), target, *np.empty((2, 4, 0), "float32"), sums)
    assert sums.tolist() == [0, 0, 0, 0]


def test_a_split_symbolic_loop_fuses_with_the_loop_around_it(run, target):
    n = te.var("n")
    A = te.placeholder((n, n), "int32", "A")
    r, s = te.reduce_axis((0, n)), te.reduce_axis((0, n))
    sch = td.Schedule(te.create_prim_func([A, te.compute((), lambda: te.sum(A[r, s], [r, s]), "B")]))
    rows, columns = sch.get_loops("B")
    outermost = sch.add_unit_loop(sch.fuse(rows, sch.split(columns, [None, 3])[0]))
    if target != "llvm":
        sch.bind(outermost, "blockIdx.x")
    a, b = np.arange(-20, 44, dtype="int32").reshape(8, 8), np.array(7, "int32")
    run(sch, target, a, b)
    assert b == a.sum()
