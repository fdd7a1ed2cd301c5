from collections import Counter
from dataclasses import replace

import pytest

pytest.importorskip("torch")

import treadle as td
from treadle import te
from treadle._bench.report import Row
from treadle._bench.sweep import __main__ as sweep
from treadle._bench.sweep import worker
from treadle._bench.sweep.cases import CASES
from treadle._bench.sweep.cpu_cases import CPU_CASES

VARIETIES = {(case.kind, case.options.get("layout"), case.options.get("along")): case for case in CASES}.values()


def test_the_draw_stays_what_it_was():
    assert Counter(case.family for case in CASES) == {"layouts": 20, "reductions": 30, "products": 30, "quantised": 20}
    assert len({case.name for case in CASES}) == 100
    assert sum(sum(case.sizes) for case in CASES) == 50030186
    assert Counter(case.family for case in CPU_CASES) == {
        "layouts": 25,
        "reductions": 30,
        "products": 30,
        "quantised": 15,
    }
    assert sum(sum(case.sizes) for case in CPU_CASES) == 11671943


@pytest.mark.parametrize("case", VARIETIES, ids=lambda case: case.name)
def test_each_kind_of_program_agrees_with_its_reference(case):
    program = replace(case, sizes=tuple(5 + 2 * place for place in range(len(case.sizes)))).program()
    arguments = worker.random_arguments(program, "cpu")
    td.compile(te.create_prim_func(program.tensors), "llvm")(*worker.as_declared(program, arguments))
    worker.checker(program, arguments[:-1])(arguments[-1])


def test_a_family_is_summed_up_against_the_better_peer_of_each_case():
    times = {"a": {"treadle": 1, "torch": 8, "torch.compile": 9}, "b": {"treadle": 4, "torch": 3, "torch.compile": 2}}
    mean, worst = sweep.summary(
        [Row("products", name, [sweep._EACH_CASE], each) for name, each in times.items()], "cuda"
    )
    assert mean.ratios()[0][1] == pytest.approx(0.5)
    assert (worst.name, worst.ratios()[0][1]) == ("worst: b", 2)
