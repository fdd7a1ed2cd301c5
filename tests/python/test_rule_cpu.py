"""What only the CPU's rules for products and reductions do. The tests of the other rules' pages run on them too."""

import os
import platform
import re
import subprocess
import sys

import numpy as np
import pytest
from test_rule_reductions import normal, reduced, softmax
from test_rule_thread_contractions import check_product, product, whole_numbers

import treadle as td
from treadle import _core, dlight, te
from treadle._bench import programs


def compiled(tensors, rule, **choices):
    executable = _core.compile(
        td.IRModule.from_expr(te.create_prim_func(tensors)), "llvm", verify=True, choices=choices
    )
    assert [group.rule for group in executable.explain().groups] == [rule]

    def check(*inputs, expected, tolerance=0):
        out = np.full(expected.shape, 77, str(tensors[-1].dtype))
        executable(*inputs, out)
        np.testing.assert_allclose(out, expected, tolerance)

    return check


@pytest.mark.parametrize("layout", ["nn", "nt", "tn", "tt"])
@pytest.mark.parametrize("symbolic", [False, True])
def test_a_product_of_several_ragged_blocks_each_way(layout, symbolic):
    sizes = (103, 85, 77)
    tensors = product(*(map(te.var, "mnk") if symbolic else sizes), layout)
    check_product(compiled(tensors, "product", block_rows=24, block_columns=32, depth=32), *sizes, layout)


@pytest.mark.parametrize(("dtype", "total"), [("int8", "int8"), ("uint8", "int32"), ("float16", "float32")])
def test_narrow_operands_are_widened_as_they_are_packed(dtype, total):
    a, b = (whole_numbers(*shape, dtype="int8").astype(dtype) for shape in ((13, 41), (19, 41)))
    compiled(product(13, 19, 41, "nt", dtype, total), "product")(a, b, expected=a.astype(total) @ b.astype(total).T)


@pytest.mark.parametrize(
    ("shape", "axes"), [((3, 1531), (1,)), ((5003,), (0,)), ((700, 15), (0,)), ((9, 5, 67), (0, 2))]
)
@pytest.mark.parametrize("symbolic", [False, True])
def test_few_long_rows_are_summed_in_parts(shape, axes, symbolic):
    X = te.placeholder([te.var(f"n{i}") if symbolic and i in axes else n for i, n in enumerate(shape)], "float32", "X")
    x = whole_numbers(*shape)
    compiled([X, reduced(X, axes)], "reduction", part_cycles=50)(x, expected=x.sum(axes))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it names an x86 processor")
def test_a_row_is_added_up_in_whole_registers():
    X = te.placeholder((5, 4096), "float32", "X")
    source = td.compile(te.create_prim_func([X, reduced(X, (1,))]), "llvm -mcpu=skylake-avx512").source
    assert set(re.findall(r"load <(\d+) x float>, ptr %\d+, align \d+, !alias", source)) == {"64"}


def test_each_pass_of_a_chain_may_be_in_parts():
    x = normal((2, 3001))
    check = compiled(programs.softmax(te, "float32", 2, 3001), "reduction", part_cycles=500)
    check(x, expected=softmax(x), tolerance=2e-6)


@pytest.mark.parametrize("kind", ["labels", "backwards", "computed values"])
@pytest.mark.parametrize("part_cycles", [5, 10**6])
def test_ties_go_to_the_first_term_whatever_names_it(kind, part_cycles):
    def larger(a, b):
        return te.max(a[0], b[0]), te.if_then_else(a[0] >= b[0], a[1], b[1])

    def term(X, Labels, k):
        return {"labels": (X[k], Labels[k]), "backwards": (X[k], n - k), "computed values": (k * k % 13, k)}[kind]

    n, argmax = 2999, te.comm_reducer(larger, lambda value, index: (te.min_value(value), te.const(-1, index)))
    X, Labels, k = te.placeholder((n,), "int32", "X"), te.placeholder((n,), "int32", "Labels"), te.reduce_axis((0, n))
    _, Name = te.compute((), lambda: argmax(term(X, Labels, k), k))
    x, labels = np.random.default_rng(0).permuted(np.arange(2 * n, dtype="int32").reshape(2, n), axis=1)
    x = np.where(np.arange(n) < 400, -1, x % 5)
    values, names = term(x, labels, np.arange(n))
    compiled([X, Labels, Name], "reduction", part_cycles=part_cycles)(x, labels, expected=names[values.argmax()])


@pytest.mark.parametrize("fields", [3, 5, 10])
@pytest.mark.parametrize(("rows", "rule"), [(2, "reduction"), (9, "product")])
def test_a_word_may_hold_any_number_of_weights(fields, rows, rule):
    bits, depth = 30 // fields, 23 * fields
    A, Q, k = (
        te.placeholder((rows, depth), "int32", "A"),
        te.placeholder((19, 23), "int32", "Q"),
        te.reduce_axis((0, depth)),
    )
    C = te.compute((rows, 19), lambda i, j: te.sum(A[i, k] * (Q[j, k // fields] >> k % fields * bits & 2**bits - 1), k))
    a, q = whole_numbers(rows, depth, dtype="int32"), np.random.default_rng(0).integers(0, 2**30, (19, 23), "int32")
    weights = (q[..., None] >> np.arange(fields) * bits & 2**bits - 1).reshape(19, depth)
    compiled([A, Q, C], rule, depth=64)(a, q, expected=a @ weights.T)


@pytest.mark.parametrize("shape", [(2**24 + 5,), (40, 2**19 + 3)])
def test_a_long_sum_is_as_accurate_as_numpys(shape):
    x = np.random.default_rng(1).random(shape, "float32")
    X, total = te.placeholder(shape, "float32", "X"), np.empty(shape[:-1], "float32")
    td.compile(te.create_prim_func([X, reduced(X, [len(shape) - 1])]))(x, total)
    exact = x.sum(-1, "float64")
    assert abs(total - exact).max() <= max(2 * abs(x.sum(-1) - exact).max(), exact.max() * 2**-23)


def test_results_do_not_depend_on_the_number_of_threads():
    script = """
import hashlib, numpy as np, treadle as td
from treadle._bench import programs
for program, sizes in [(programs.matmul, (150, 300, 700)), (programs.softmax, (2, 400001))]:
    tensors = program(td.te, "float32", *sizes)
    arrays = [np.random.default_rng(0).standard_normal([*map(int, each.shape)], "float32") for each in tensors]
    td.compile(td.te.create_prim_func(tensors))(*arrays)
    print(hashlib.sha256(arrays[-1]).hexdigest())
"""
    one, five = (
        subprocess.check_output([sys.executable, "-c", script], env={**os.environ, "OMP_NUM_THREADS": count})
        for count in "15"
    )
    assert one == five and len(one.split()) == 2


def test_dlights_gemv_takes_a_matrix_and_a_vector_on_a_cpu_only():
    gemv, matmul = (te.create_prim_func(each) for each in (programs.gemv(te, "float32", 37, 45), product(9, 9, 9)))
    rule, cpu = dlight.cpu.GEMV(), td.Target("llvm")
    assert rule.apply(matmul, cpu) is rule.apply(gemv, td.Target("cuda")) is dlight.gpu.GEMV().apply(gemv, cpu) is None
    w, x, out = whole_numbers(37, 45), whole_numbers(45), np.empty(37, "float32")
    td.compile(rule.apply(gemv, cpu).mod, cpu)(w, x, out)
    np.testing.assert_array_equal(out, w @ x)
