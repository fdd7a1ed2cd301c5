"""Structural equality, and the verifier."""

import pytest

import treadle as td
from treadle.script import tirx as T

TILED = """
@T.prim_func
def main(A: T.Buffer((100,), "float32"), B: T.Buffer((100,), "float32")):
    S = T.sblock_alloc_buffer((100,), "float32", scope="shared")
    for a, b, c in T.grid(2, 8, 10):
        with T.sblock("copy"):
            v = T.axis.spatial(100, (a * 8 + b) * 10 + c)
            T.where((a * 8 + b) * 10 + c < 100 and c < 9)
            T.reads(A[v])
            B[v] = A[v] + 1.0
"""


def variant(old, new):
    assert old in TILED
    return td.script.from_source(TILED.replace(old, new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("copy", "another_name"),
        ("A", "X"),
        ("100, (a * 8 + b) * 10 + c", "100, c + a * 80 + b * 10"),
        ("(a * 8 + b) * 10 + c < 100 and c < 9", "c <= 8 and 100 > a * 80 + b * 10 + c"),
        ("T.reads(A[v])", "T.writes(B[v : v + 1])"),
    ],
)
def test_names_and_the_form_of_index_arithmetic_are_ignored(old, new):
    td.ir.assert_structural_equal(td.script.from_source(TILED), variant(old, new))


@pytest.mark.parametrize(
    ("old", "new", "report"),
    [
        ("100, (a * 8 + b) * 10 + c", "100, (a * 8 + b) * 10 + 9 - c", "bindings differ.*in block `copy`"),
        (" and c < 9", "", "predicates differ"),
        ("T.reads(A[v])", "T.reads(A[0:100])", r"reads differ: `A\[v\]` against `A\[0:100\]`"),
        ("A[v] + 1.0", "1.0 + A[v]", "expressions differ"),
        ("B[v] = A[v]", "B[v] = B[v]", "buffers differ: `A` against `B`"),
        ("T.grid(2, 8, 10)", "T.grid(3, 8, 10)", "`2`.*against `3`"),
        ("T.axis.spatial", "T.axis.opaque", "kinds of iterators"),
        ('scope="shared"', 'scope="local"', "scopes differ.*in buffer `S`"),
        ('scope="shared"', 'scope="shared", align=128', "alignments differ"),
        ("def main", "def other", "global_symbol: main.*global_symbol: other"),
    ],
)
def test_the_first_difference_is_reported(old, new, report):
    with pytest.raises(ValueError, match=f"(?s){report}"):
        td.ir.assert_structural_equal(td.script.from_source(TILED), variant(old, new))


def test_free_variables_match_only_when_asked_and_one_to_one():
    x, y = T.int32(), T.int32()
    assert td.ir.structural_equal(x + 1, x + 1)
    assert not td.ir.structural_equal(x + 1, y + 1)
    assert td.ir.structural_equal(x - y, y - x, map_free_vars=True)
    assert not td.ir.structural_equal(x - y, x - x, map_free_vars=True)


def test_constants_differ_by_type():
    assert not td.ir.structural_equal(T.int32(1), T.int64(1))
    assert td.ir.structural_equal(T.float32(float("nan")), T.float32(float("nan")))


def test_modules_are_compared_by_function_name():
    function = td.script.from_source(TILED)
    assert td.ir.structural_equal(td.IRModule({"f": function}), td.IRModule({"f": function}))
    assert not td.ir.structural_equal(td.IRModule({"f": function}), td.IRModule({"g": function}))
    assert not td.ir.structural_equal(td.IRModule({"f": function}), function)


def test_deep_shared_expressions_are_compared_quickly():
    def doubled(value):
        for _ in range(10_000):
            value = value + value
        return value

    x, y = T.float32(), T.float32()
    assert td.ir.structural_equal(doubled(x), doubled(y), map_free_vars=True)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("n = T.int32()\nA[0] = n", "has no value here.*symbolic size"),
        ("for i in T.parallel(4):\n    break", "cannot `break` in loop `i`"),
        ("B = T.Buffer((4,), 'int32')\nA[0] = B[0]", "`B` is not declared|has no storage"),
        (
            "with T.sblock():\n    B = T.match_buffer(A[0:4], (4,), 'float32')\n    B[0] = 1.0",
            "cannot match a region of `A`",
        ),
    ],
)
def test_an_ill_formed_function_is_refused(body, reason):
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    with pytest.raises(td.ProgramError, match=f"(?s){reason}"):
        td.script.from_source(f"@T.prim_func\ndef main(A: T.Buffer((4,), 'int32')):\n{lines}")
