"""Reductions that are split into partial results."""

import numpy as np
import pytest
from scheduling import check_matmul, extents, matmul, refused, values

import treadle as td
from treadle.script import tirx as T


def row_totals(n, combine=lambda x, y: x + y, start=0.0):
    n = td.te.var("n") if n is None else n

    @T.prim_func
    def main(A: T.Buffer((3, n), "float32"), S: T.Buffer((3,), "float32")):
        for i, k in T.grid(3, n):
            with T.sblock("S"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    S[vi] = start
                S[vi] = combine(S[vi], A[vi, vk])

    return main


def factored(function, part=1, axis=0):
    sch = td.Schedule(function)
    sch.rfactor(sch.split(sch.get_loops("S")[1], [None, 4])[part], axis)
    return sch


@pytest.mark.parametrize("part", [0, 1])
@pytest.mark.parametrize(("n", "is_symbolic"), [(10, False), (3, False), (0, False), (10, True), (3, True), (0, True)])
def test_a_tail_guard_survives_rfactor_and_the_init_counts_once(n, is_symbolic, part, run):
    a, s = np.arange(1, 3 * n + 1, dtype="float32").reshape(3, n), values(3)
    run(factored(row_totals(None if is_symbolic else n, start=5.0), part), "llvm", a, s)
    np.testing.assert_array_equal(s, 5 + a.sum(1))


@pytest.mark.parametrize(
    ("combine", "start", "expected"),
    [
        (T.max, -50.0, lambda a: np.maximum(a.max(1), -50)),
        (T.min, 0.0, lambda a: np.minimum(a.min(1), 0)),
        (lambda x, y: y * x, 3.0, lambda a: 3 * a.prod(1)),
        (lambda x, y: x + y + x * y, 0.0, lambda a: (a + 1).prod(1) - 1),
    ],
)
def test_rfactor_finds_the_reducer(combine, start, expected, run):
    a, s = np.array([[2, -3, 4, 2, -2, 5], [-60, -70, -9, -8, 1, 1], [1, 2, 3, 4, 5, 6]], "float32"), values(3)
    run(factored(row_totals(6, combine, start)), "llvm", a, s)
    np.testing.assert_array_equal(s, expected(a))


@pytest.mark.parametrize(("axis", "shape"), [(0, "4, 3"), (1, "3, 4"), (-1, "3, 4"), (-2, "4, 3")])
def test_factor_axis_places_the_partial_results(axis, shape):
    assert f"S_rf = T.sblock_alloc_buffer(({shape})" in factored(row_totals(10), axis=axis).mod.script()


def test_partial_results_can_be_factored_again_and_vectorized(run):
    sch = td.Schedule(matmul(3, 5, 37))
    *_, lanes = sch.split(sch.get_loops("C")[2], [None, 3, 4])
    partial = sch.rfactor(lanes, -1)
    assert extents(sch, sch.get_loops("C")) == [3, 5, 4]
    finer = sch.rfactor(sch.get_loops(partial)[3], 0)
    sch.vectorize(sch.get_loops(finer)[-1])
    sch.compute_at(partial, sch.get_loops("C")[1])
    assert sch.get(finer).name == "C_rf_rf"
    check_matmul(run, sch, 3, 5, 37)


@pytest.mark.parametrize("n", [0, 3, 50])
def test_threads_compute_the_partial_results(n, run, gpu):
    sch = factored(row_totals(None, start=2.0))
    i, outer, lanes = sch.get_loops("S_rf")
    sch.reorder(lanes, outer)
    sch.set_scope("S_rf", 0, "shared")
    sch.reverse_compute_at("S", i)
    sch.bind(i, "blockIdx.x")
    sch.bind(lanes, "threadIdx.x")
    sch.bind(sch.add_unit_loop(sch.get_loops("S")[-1]), "threadIdx.x")
    a, s = values(3, n), values(3)
    run(sch, gpu, a, s)
    np.testing.assert_array_equal(s, 2 + a.sum(1))


def test_rfactor_keeps_the_outputs_of_an_argmax_together(run):
    @T.prim_func
    def main(A: T.Buffer((3, 10), "float32"), place: T.Buffer((3,), "int32"), best: T.Buffer((3,), "float32")):
        for i, k in T.grid(3, 10):
            with T.sblock("S"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    place[vi] = -1
                    best[vi] = T.min_value("float32")
                new_place: T.int32 = T.Select(best[vi] >= A[vi, vk], place[vi], vk)
                new_best: T.float32 = T.Select(best[vi] >= A[vi, vk], best[vi], A[vi, vk])
                place[vi] = new_place
                best[vi] = new_best

    a = np.random.default_rng(0).permutation(30).reshape(3, 10).astype("float32") - 40
    for part in (0, 1):
        place, best = np.zeros(3, "int32"), values(3)
        run(factored(main, part), "llvm", a, place, best)
        np.testing.assert_array_equal([place, best], [a.argmax(1), a.max(1)])


@T.prim_func
def triangle(A: T.Buffer((3, 3), "float32"), S: T.Buffer((3,), "float32")):
    for i in range(3):
        for p in range(i + 1):
            for q in range(p + 1):
                with T.sblock("S"):
                    vi, vp, vq = T.axis.spatial(3, i), T.axis.reduce(3, p), T.axis.reduce(3, q)
                    with T.init():
                        S[vi] = 0.0
                    S[vi] = S[vi] + A[vp, vq]


def test_a_triangular_reduction_keeps_its_state_through_rfactor_and_a_write_cache(run):
    sch = td.Schedule(triangle)
    _, p, q = sch.get_loops("S")
    refused(sch, "its extent depends", sch.rfactor, q, 0)
    sch.rfactor(p, 0)
    sch.cache_write("S", 0, "local")
    s = values(3)
    run(sch, "llvm", np.arange(1, 10, dtype="float32").reshape(3, 3), s)
    np.testing.assert_array_equal(s, [1, 10, 34])


def test_an_update_without_an_init_adds_its_partial_results_to_the_old_value(run):
    sch = td.Schedule(row_totals(10, start=5.0))
    i, k = sch.get_loops("S")
    sch.decompose_reduction("S", k)
    sch.rfactor(sch.split(k, [None, 4])[1], 0)
    sch.parallel(i)
    a, s = values(3, 10), values(3)
    run(sch, "llvm", a, s)
    np.testing.assert_array_equal(s, 5 + a.sum(1))


def test_illegal_rfactors_are_refused():
    sch = td.Schedule(matmul(4, 5, 6))
    _, j, r = sch.get_loops("C")
    refused(sch, "rfactor loop `j`.*does not reduce over it", sch.rfactor, j, 0)
    refused(sch, "must be from -3 to 2", sch.rfactor, r, 3)
    refused(sch, "mixes the reduction", sch.rfactor, sch.fuse(j, r), 0)

    sch = td.Schedule(matmul(4, 5, 6))
    outer, inner = sch.split(sch.get_loops("C")[2], [2, 3])
    sch.compute_at(sch.cache_read("C", 0, "local"), outer)
    refused(sch, "holds 2 blocks", sch.rfactor, outer, 0)
    refused(sch, "hold more than block `C`", sch.rfactor, inner, 0)

    for reason, combine, start in [
        ("not an associative", lambda x, y: x * 0.5 + y, 0.0),
        ("no identity is known", lambda x, y: x + y + x * y, 2.0),
    ]:
        sch = td.Schedule(row_totals(6, combine, start))
        refused(sch, reason, sch.rfactor, sch.get_loops("S")[1], 0)


def test_a_reduction_whose_outer_loop_holds_a_producer_is_refused_even_with_no_init():
    A, r, s = td.te.placeholder((2,), "int32"), td.te.reduce_axis((0, 2)), td.te.reduce_axis((0, 4))
    Y = td.te.compute((2,), lambda i: A[i] * 3, "Y")
    sch = td.Schedule(td.te.create_prim_func([A, td.te.compute((), lambda: td.te.sum(Y[r] + s, [r, s]), "Z")]))
    outer, inner = sch.get_loops("Z")
    sch.compute_at("Y", outer)
    sch.decompose_reduction("Z", outer)
    refused(sch, "hold more than block", sch.rfactor, inner, 0)
