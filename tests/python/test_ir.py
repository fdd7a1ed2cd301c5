"""Expressions, functions and modules as plain Python sees them."""

import numpy as np
import pytest

import treadle as td
from treadle import ir
from treadle.script import tirx as T


def var(dtype):
    return ir.Var("x", dtype)


@pytest.mark.parametrize(
    "dtype, other, result",
    [
        ("int8", 1, "int32"),
        ("int32", 2**40, "int64"),
        ("uint32", 1, "uint32"),
        ("float16", 2.0, "float32"),
        ("float16", 2, "float16"),
        ("float32", 1e300, "float64"),
        ("int8", var("int8"), "int8"),
        ("int64", var("float16"), "float16"),
        ("int32", var("uint32"), "uint32"),
        ("bfloat16", var("float16"), "float16"),
        ("int16x4", 3, "int32x4"),
        ("int8", np.int64(3), "int32"),
        ("float16", np.float32(3), "float32"),
    ],
)
def test_operands_are_promoted_on_either_side(dtype, other, result):
    assert (var(dtype) + other).dtype == result
    assert (other * var(dtype)).dtype == result


def test_python_float_keeps_its_digits_beside_a_float64():
    x = var("float64")
    assert (x * 0.1).b.value == 0.1
    assert (0.1 - x).a.value == 0.1
    assert ir.max(x, 0.1).b.value == 0.1
    assert ir.if_then_else(var("bool"), 0.1, x).then.value == 0.1
    assert ir.pow(x, 0.1).operands[1].value == 0.1
    assert (var("float32") * 0.1).b.value == float(np.float32(0.1))


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: var("int32") // 0, "divided by zero"),
        (lambda: var("int32") % 0, "divided by zero"),
        (lambda: ir.truncdiv(var("int32"), 0), "divided by zero"),
        (lambda: ir.ceildiv(var("int32"), 0), "divided by zero"),
        (lambda: var("int32") << 32, "from 0 to 31"),
        (lambda: var("uint64") >> -1, "from 0 to 63"),
        (lambda: var("int32") / 2, "ambiguous"),
        (lambda: var("float32") // 2, "does not take operands of type float32"),
        (lambda: var("int32") + 2**64, "does not fit in 64 bits"),
        (lambda: var("int8x2") + var("int8x4"), "cannot combine"),
        (lambda: var("int32") < 1 or True, "only known at run time"),
        (lambda: ir.const(300, "int8"), "does not fit in int8"),
        (lambda: ir.exp(), "takes 1 operands"),
        (lambda: ir.exp([1]), "not a list"),
        (lambda: ir.Var("x", "float8"), "unknown data type"),
    ],
)
def test_bad_expression_is_refused_at_the_users_line(make, message):
    with pytest.raises(td.ProgramError, match=rf"(?s)test_ir.py:{make.__code__.co_firstlineno}:.*{message}"):
        make()


def test_constants_fold_as_python_computes_them():
    assert int(ir.const(-7) // 3) == -3
    assert int(ir.const(-7) % 3) == 2
    assert int(ir.truncmod(-7, 3)) == -1
    assert int(ir.ceildiv(25, 12)) == 3
    assert int(ir.max_value("uint64")) == 2**64 - 1
    assert float(ir.min_value("float16")) == -65504
    assert float(ir.const(3).astype(np.float32) / 2) == 1.5


def test_equality_is_an_expression_and_also_finds_keys():
    x, y, pointer = var("int32"), var("int32"), var("handle")
    assert (x == y).dtype == "bool"
    assert x == x and x != y and x != "x"
    assert {x: 1, y: 2, pointer: 3}[(x + 1).a] == 1
    assert x not in [y, pointer, None, 0]
    assert ir.Buffer((4, 5)).shape == (4, 5)


def test_comparison_keeps_its_operands_in_order():
    i, n = ir.Var("i"), ir.Var("n")
    assert repr(i + 1 < n) == "i + 1 < n"
    assert repr(i + 1 == n) == "i + 1 == n"


def test_all_and_any_take_python_bools_too():
    x = var("int32")
    assert repr(ir.all(x > 0, True, x < 4)) == "x > 0 and x < 4"
    assert repr(ir.any(False, x > 0)) == "x > 0"
    assert ir.all() and not ir.any()


def test_message_text_of_a_huge_dag_is_short():
    value = var("int32")
    for _ in range(5000):
        value = value * value + value
    assert len(repr(value)) < 700


@T.prim_func
def scale(A: T.Buffer((4,), "float32"), factor: T.float32):
    T.func_attr({"tir.noalias": True})
    for i in range(4):
        A[i] *= factor


def test_function_shows_its_parts(capsys):
    data, factor = scale.params
    assert (factor.name, factor.dtype) == ("factor", "float32")
    assert list(scale.buffer_map) == [data] and scale.buffer_map[data].name == "A"
    assert (scale.body.kind, scale.body.extent, scale.body.body.value.op) == ("For", 4, "*")
    assert scale.attrs["tirx.noalias"] and scale.attrs.global_symbol == "scale"
    scale.show()
    assert capsys.readouterr().out == scale.script() + "\n"


def test_with_attr_leaves_the_function_alone():
    marked = scale.with_attr("tir.is_scheduled", True).with_attr({"sizes": [1, 2.5, "x"]})
    assert "tirx.is_scheduled" in marked.attrs and marked.attrs["sizes"] == [1, 2.5, "x"]
    assert "is_scheduled" not in scale.attrs
    ir.assert_structural_equal(marked.without_attr("tir.is_scheduled").without_attr("sizes"), scale)
    with pytest.raises(ValueError, match="attributes differ"):
        ir.assert_structural_equal(marked, scale)


def test_module_names_a_function_by_its_global_symbol():
    module = td.IRModule.from_expr(scale)
    assert [name for name, _ in module.functions_items()] == ["scale"]
    assert ir.structural_equal(module["scale"], scale)
    assert "main" in td.IRModule.from_expr(scale.without_attr("global_symbol"))
    with pytest.raises(KeyError, match="no function `main`; it has: scale"):
        module["main"]
