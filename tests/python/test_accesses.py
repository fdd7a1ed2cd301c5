"""What the compiler concludes from a program's loads and stores: bounds, overlap, and calls in place."""

import textwrap

import numpy as np
import pytest

import treadle as td

VECTORS = 'A: T.Buffer((1000,), "int32"), B: T.Buffer((1000,), "int32"), C: T.Buffer((1000,), "int32")'
SIZED = 'n = T.int32()\nA = T.match_buffer(a, (n,), "int32")\nB = T.match_buffer(b, (n,), "int32")\n'


def function(parameters, body):
    return td.script.from_source(f"@T.prim_func\ndef main({parameters}):\n{textwrap.indent(body, '  ')}\n")


def values(*shape):
    return np.random.default_rng(sum(shape)).integers(-99, 99, shape).astype("int32")


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("B[0] = A[-1]", "`A` is read out of bounds.*reaches -1"),
        ("for i in range(1001):\n  B[i] = 1", "`B` is written out of bounds.*reaches 1000, but the extent is 1000"),
        ("for i, j in T.grid(10, 100):\n  k = 998 - i * 100\n  B[k - j] = 1", "reaches -1"),
    ],
)
def test_a_certain_access_out_of_bounds_is_refused(body, reason):
    with pytest.raises(td.ProgramError, match=reason):
        td.compile(function(VECTORS, body), "llvm")


def test_a_step_past_a_symbolic_extent_is_refused():
    with pytest.raises(td.ProgramError, match="reaches n, but the extent is n"):
        td.compile(function("a: T.handle, b: T.handle", SIZED + "for i in range(n):\n  B[i] = A[i + 1]"), "llvm")


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(1000):\n  if i < 999:\n    B[i] = A[i + 1]",
        "for i in range(1000):\n  B[i] = T.if_then_else(i < 999, A[i + 1], B[i])",
        "for i in range(2000):\n  if i == 999:\n    break\n  B[i] = A[i + 1]",
        "for i in range(999):\n  B[i] = A[i + 1]\nif k == 0:\n  return\nB[-1] = 0",
        "for i in range(999):\n  B[i] = A[i + 1]\nfor i in range(k):\n  B[-1] = 0",
    ],
)
def test_an_access_that_is_not_made_may_be_out_of_bounds(body, target, run):
    a, b = values(1000), np.zeros(1000, "int32")
    run(function(VECTORS + ", k: T.int32", body), target, a, b, b.copy(), 0)
    np.testing.assert_array_equal(b, [*a[1:], 0])


@pytest.mark.parametrize("hop", ["1", "hop"])
def test_windows_that_overlap_add_up(hop, target, run):
    body = f"""V = T.decl_buffer((300, 200), "int32", data=B.data, strides=({hop}, 1))
for i, j in T.grid(300, 200):
  V[i, j] = V[i, j] + A[i, j]"""
    parameters = 'A: T.Buffer((300, 200), "int32"), B: T.Buffer((499,), "int32"), hop: T.int32'
    a, b = values(300, 200), np.zeros(499, "int32")
    run(function(parameters, body), target, a, b, 1)
    np.testing.assert_array_equal(b, np.bincount(np.add.outer(range(300), range(200)).ravel(), a.ravel()))


@pytest.mark.parametrize(
    ("declaration", "is_parallel"),
    [
        ('T.match_buffer(b, (8, 8), "int32", strides=(s, 1))', True),
        ('T.decl_buffer((8, 8), "int32", data=B.data, strides=(1, 9))', True),
        ('T.decl_buffer((8, 8), "int32", data=B.data, strides=(7, 1))', False),
        ('T.decl_buffer((8, 8), "int32", data=B.data, strides=(hop, 1))', False),
    ],
)
def test_rows_run_at_once_only_if_they_are_apart(declaration, is_parallel):
    body = f"""s = T.int32()
V = {declaration}
for i, j in T.grid(8, 8):
  with T.sblock("V"):
    vi, vj = T.axis.remap("SS", [i, j])
    V[vi, vj] = vi"""
    sch = td.Schedule(
        function("b: T.handle, hop: T.int32" if "match" in declaration else VECTORS + ", hop: T.int32", body)
    )
    if is_parallel:
        sch.parallel(sch.get_loops("V")[0])
        assert "T.parallel" in sch.mod.script()
    else:
        with pytest.raises(td.ScheduleError, match="two iterations may touch one element"):
            sch.parallel(sch.get_loops("V")[0])


def test_a_promise_about_one_buffer_does_not_cover_another():
    body = """X = T.sblock_alloc_buffer((1000,), "int32")
for i in range(1000):
  with T.sblock("X"):
    v = T.axis.remap("S", [i])
    X[v] = A[v] + 1
for i in T.thread_binding(1000, "threadIdx.x"):
  with T.sblock("C"):
    v = T.axis.remap("S", [i])
    C[B[v]] = X[v // 2]"""
    sch = td.Schedule(function(VECTORS, body))
    with pytest.raises(td.ScheduleError, match="one element of `X`"):
        sch.compute_at("X", sch.get_loops("C")[0])


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("x = A[i]\nB[i] = x * x", np.square),
        ("if A[i] > 0:\n  B[i] = A[i]\nelse:\n  B[i] = -A[i]", np.abs),
        ("x = A[i]\nif x < 0:\n  B[i] = 0", lambda a: np.maximum(a, 0)),
    ],
)
def test_elementwise_work_in_several_statements_may_be_in_place(step, expected, target, run):
    a = values(1000)
    run(function(VECTORS, "for i in range(1000):\n" + textwrap.indent(step, "  ")), target, a, a, a.copy())
    np.testing.assert_array_equal(a, expected(values(1000)))


@pytest.mark.parametrize(
    "body",
    [
        "x = A[0]\nfor i in range(1000):\n  B[i] = A[i] - x",
        "for i in range(1000):\n  x = A[i]\n  B[i] = x + 1\n  C[i] = x",
        "for i in range(16):\n  x = A[i % 8]\n  if i < 8:\n    B[i % 8] = x + 1\n  else:\n    C[i] = x",
    ],
)
def test_a_value_that_is_needed_after_the_store_rules_out_a_call_in_place(body):
    a = values(1000)
    with pytest.raises(td.ArgumentError, match="overlaps `A`"):
        td.compile(function(VECTORS, body), "llvm")(a, a, a.copy())
