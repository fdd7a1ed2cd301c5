"""Programs that no special rule fits, with no schedule, and the rules that are applied by name."""

import numpy as np
import pytest

import treadle as td
from treadle import dlight
from treadle.script import tirx as T


def values(*shape, dtype="float32"):
    return np.random.default_rng(sum(shape)).integers(-99, 99, shape).astype(dtype)


def scheduled(function, *rules):
    with td.Target("cuda"):
        return dlight.ApplyDefaultSchedule(*rules)(td.IRModule({"main": function}))["main"]


def launches(function):
    """The extents of the block and thread loops that the fallback gives, in order."""
    lines = scheduled(function, dlight.gpu.Fallback()).script().splitlines()
    return [line.split("T.thread_binding(")[1].split(", thread=")[0] for line in lines if "T.thread_binding" in line]


@T.prim_func
def row_sums(a: T.handle, b: T.handle):
    m, n = T.int32(), T.int32()
    A = T.match_buffer(a, (m, n), "float32")
    B = T.match_buffer(b, (m,), "float32")
    for i, k in T.grid(m, n):
        with T.sblock("B"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                B[vi] = 0.0
            B[vi] = B[vi] + A[vi, vk]


@T.prim_func
def column_sums(a: T.handle, b: T.handle):
    m, n = T.int32(), T.int32()
    A = T.match_buffer(a, (m, n), "float32")
    B = T.match_buffer(b, (n,), "float32")
    for k, j in T.grid(m, n):
        with T.sblock("B"):
            vk, vj = T.axis.remap("RS", [k, j])
            with T.init():
                B[vj] = 0.0
            B[vj] = B[vj] + A[vk, vj]


@pytest.mark.parametrize(("function", "axis"), [(row_sums, 1), (column_sums, 0)])
def test_sums_of_any_size_including_empty_ones(function, axis, target, build, call):
    executable = build(function, target)
    for shape in [(4, 0), (0, 4), (1, 1), (37, 1001), (700, 3)]:
        a, b = values(*shape), values(shape[1 - axis])
        call(executable, target, a, b)
        np.testing.assert_array_equal(b, a.sum(axis))


@T.prim_func
def plain_product(A: T.Buffer((37, 50), "float32"), B: T.Buffer((50, 41), "float32"), C: T.Buffer((37, 41), "float32")):
    for i, j in T.grid(37, 41):
        C[i, j] = 0.0
        for k in range(50):
            C[i, j] = C[i, j] + A[i, k] * B[k, j]


def test_plain_loops_are_spread_and_accumulate_locally(target, run):
    assert launches(plain_product) == ["6", "256"]
    assert "C_local[0] + " in scheduled(plain_product, dlight.gpu.Fallback()).script()
    a, b, c = values(37, 50), values(50, 41), values(37, 41)
    run(plain_product, target, a, b, c)
    np.testing.assert_array_equal(c, a @ b)


def test_a_scan_is_spread_across_its_other_axis(target, run):
    @T.prim_func
    def main(A: T.Buffer((130, 300), "float32")):
        for i, j in T.grid(129, 300):
            A[i + 1, j] = A[i + 1, j] + A[i, j]

    assert launches(main) == ["2", "256"]
    a = values(130, 300)
    expected = a.cumsum(0)
    run(main, target, a)
    np.testing.assert_array_equal(a, expected)


def test_time_steps_become_a_host_loop_around_kernels(target, run):
    @T.prim_func
    def main(A: T.Buffer((500,), "float32")):
        B = T.sblock_alloc_buffer((500,), "float32")
        for _ in range(3):
            for i in range(500):
                B[i] = A[(i + 1) % 500] - A[i]
            for i in range(500):
                A[i] = B[499 - i]

    assert launches(main) == ["2", "256", "2", "256"]
    a = expected = values(500)
    for _ in range(3):
        expected = (np.roll(expected, -1) - expected)[::-1]
    run(main, target, a)
    np.testing.assert_array_equal(a, expected)


def test_a_histogram_runs_in_one_thread(target, run):
    @T.prim_func
    def main(X: T.Buffer((40_000,), "int32"), H: T.Buffer((7,), "int32")):
        for i in range(40_000):
            H[X[i] % 7] = H[X[i] % 7] + 1

    assert launches(main) == ["1", "1"]
    x, h = values(40_000, dtype="int32"), np.zeros(7, "int32")
    run(main, target, x, h)
    np.testing.assert_array_equal(h, np.bincount(x % 7))


def test_while_loops_and_private_scalars_are_spread(target, run):
    @T.prim_func
    def main(X: T.Buffer((300,), "int32"), N: T.Buffer((300,), "int32")):
        for i in range(300):
            rest = X[i]
            N[i] = 0
            while rest > 0:
                rest = rest // 2
                N[i] = N[i] + 1

    assert launches(main) == ["2", "256"]
    x, n = values(300, dtype="int32"), values(300, dtype="int32")
    run(main, target, x, n)
    np.testing.assert_array_equal(n, [max(int(v), 0).bit_length() for v in x])


def test_ragged_rows_are_spread(target, run):
    @T.prim_func
    def main(Start: T.Buffer((6,), "int32"), X: T.Buffer((20,), "float32"), Y: T.Buffer((5,), "float32")):
        for i in range(5):
            Y[i] = 0.0
            for k in range(Start[i + 1] - Start[i]):
                Y[i] = Y[i] + X[Start[i] + k]

    assert launches(main) == ["1", "5"]
    start, x, y = np.array([0, 3, 3, 10, 11, 20], "int32"), values(20), values(5)
    run(main, target, start, x, y)
    np.testing.assert_array_equal(y, [x[start[i] : start[i + 1]].sum() for i in range(5)])


def test_a_scalar_may_pass_between_nests(target, run):
    @T.prim_func
    def main(A: T.Buffer((300,), "float32")):
        largest = A[0]
        for i in range(300):
            largest = T.max(largest, A[i])
        for i in range(300):
            A[i] = A[i] - largest

    a = values(300)
    expected = a - a.max()
    run(main, target, a)
    np.testing.assert_array_equal(a, expected)


def test_a_temporary_too_large_for_a_thread_stays_outside_kernels(target, run):
    @T.prim_func
    def main(a: T.handle):
        n = T.int32()
        A = T.match_buffer(a, (3, n), "float32")
        for i in range(3):
            Row = T.alloc_buffer((n,), "float32")
            for j in range(n):
                Row[j] = A[i, j]
            for j in range(n):
                A[i, j] = Row[n - 1 - j]

    a = values(3, 77)
    expected = a[:, ::-1].copy()
    run(main, target, a)
    np.testing.assert_array_equal(a, expected)


def decode_transpose(rows, columns, packing):
    @T.prim_func
    def main(A: T.Buffer((-(-rows // packing), columns), "int32"), C: T.Buffer((columns, rows), "int32")):
        B = T.sblock_alloc_buffer((rows, columns), "int32")
        for i, j in T.grid(rows, columns):
            with T.sblock("B"):
                vi, vj = T.axis.remap("SS", [i, j])
                B[vi, vj] = A[vi // packing, vj] >> vi % packing
        for i, j in T.grid(columns, rows):
            with T.sblock("C"):
                vi, vj = T.axis.remap("SS", [i, j])
                C[vi, vj] = B[vj, vi]

    return main


@pytest.mark.parametrize(("rows", "columns", "packing"), [(33, 17, 1), (45, 101, 10), (7, 3, 8)])
def test_the_transpose_rule_tiles_any_size(rows, columns, packing, run, gpu):
    function = scheduled(decode_transpose(rows, columns, packing), dlight.gpu.Transpose())
    assert [buffer.name for buffer in function.body.allocations] == ["B_shared"]
    a, c = values(-(-rows // packing), columns, dtype="int32"), values(columns, rows, dtype="int32")
    run(function, gpu, a, c)
    row = np.arange(rows)
    np.testing.assert_array_equal(c, (a[row // packing] >> (row % packing)[:, None]).T)


@pytest.mark.parametrize("function", [row_sums, plain_product, decode_transpose(2, 600_000, 1)])
def test_a_rule_that_does_not_fit_declines(function):
    td.ir.assert_structural_equal(scheduled(function, dlight.gpu.Transpose()), function)
    assert scheduled(function, dlight.gpu.Transpose(), dlight.gpu.Fallback()).attrs["is_scheduled"]


def test_the_fallback_inlines_producers():
    assert launches(decode_transpose(33, 17, 8)) == ["3", "256"]


def test_a_marked_function_is_left_alone():
    marked = row_sums.with_attr("tirx.is_scheduled", True)
    td.ir.assert_structural_equal(scheduled(marked, dlight.gpu.Fallback()), marked)


def test_rules_need_a_target():
    with pytest.raises(td.ScheduleError, match="no target"):
        dlight.ApplyDefaultSchedule(dlight.gpu.Fallback())(td.IRModule({"main": row_sums}))


def filling(scalar, body):
    body = body.replace("FILL", "for i in range(700): B[i] = i").replace("\n", "\n  ")
    return td.script.from_source(f'@T.prim_func\ndef main(x: T.{scalar}, B: T.Buffer((700,), "int32")):\n  {body}\n')


@pytest.mark.parametrize(
    ("scalar", "body", "counts"),
    [
        ("float32", "if x > 0:\n  FILL", {0.5: 700, -0.5: 0}),
        ("float32", "y = x * 2\nif y > 1:\n  B[0] = 0\nelse:\n  FILL", {0.75: 1, 0.25: 700, np.nan: 700}),
        ("float32", 'assert x > 0, "positive"\nFILL', {0.5: 700}),
        ("float32", 'for i in range(T.Cast("int32", x)): B[i] = i', {300.5: 300, -2.0: 0}),
        ("int32", "for i in range(T.abs(x)): B[i] = i", {-300: 300}),
        ("int32", "n = T.abs(x)\nfor i in range(n): B[i] = i", {-300: 300}),
        ("uint64", 'for i in range(x): B[i] = T.Cast("int32", i)', {300: 300}),
        ("int32", "if x > 0:\n  return\nFILL", {1: 0, 0: 700}),
        ("int32", "if x > 0:\n  B[0] = 0\n  return\nFILL", {1: 1, 0: 700}),
    ],
)
def test_threads_work_out_what_the_host_cannot(scalar, body, counts, target, build, call):
    function = filling(scalar, body)
    assert any("256" in extent for extent in launches(function))
    executable = build(function, target)
    for x, count in counts.items():
        b = np.full(700, -1, "int32")
        call(executable, target, x, b)
        np.testing.assert_array_equal(b, np.where(np.arange(700) < count, np.arange(700), -1))


def test_a_return_inside_a_loop_skips_the_later_loops(target, run):
    b = np.full(700, -1, "int32")
    run(filling("int32", "for k in range(9):\n  if k == x:\n    return\n  B[k] = 5\nFILL"), target, 2, b)
    np.testing.assert_array_equal(b, [5, 5] + [-1] * 698)


def test_a_let_between_loops_does_not_part_them(target, run):
    @T.prim_func
    def scale_rows(A: T.Buffer((4, 640), "float32"), S: T.Buffer((4,), "float32"), B: T.Buffer((4, 640), "float32")):
        for i in range(4):
            s = S[i]
            for j in range(640):
                B[i, j] = A[i, j] * s

    assert launches(scale_rows) == ["10", "256"]
    a, s, b = values(4, 640), values(4), values(4, 640)
    run(scale_rows, target, a, s, b)
    np.testing.assert_array_equal(b, a * s[:, None])


def test_a_let_keeps_the_value_from_before_its_loop(target, run):
    @T.prim_func
    def shift_rows(A: T.Buffer((4, 640), "float32")):
        for i in range(4):
            first = A[i, 0]
            for j in range(640):
                A[i, j] = A[i, j] - first

    a = values(4, 640)
    expected = a - a[:, :1]
    run(shift_rows, target, a)
    np.testing.assert_array_equal(a, expected)


def test_a_prefetch_does_not_keep_a_gpu_to_one_thread(run, gpu):
    @T.prim_func
    def double(A: T.Buffer((9, 70), "float32"), B: T.Buffer((9, 70), "float32")):
        for i in range(9):
            for line in range(5):
                if i < 8:
                    T.prefetch(T.address_of(A[i + 1, line * 16]))
            for j in range(70):
                T.prefetch(T.address_of(A[i + 2, j]))
                B[i, j] = A[i, j] * 2

    a, b = values(9, 70), np.zeros((9, 70), "float32")
    assert [group.rule for group in run(double, gpu, a, b).explain().groups] == ["map"]
    np.testing.assert_array_equal(b, a * 2)
    assert np.prod([int(extent) for extent in launches(double)]) >= a.size
