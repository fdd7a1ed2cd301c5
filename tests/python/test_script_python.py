"""A script gives the answer that Python gives for the same text, or says why it cannot."""

import numpy as np
import pytest

import treadle as td
from treadle.script import from_source, tir

HEAD = "@T.prim_func\ndef f(A: T.Buffer((4,), 'int32'), B: T.Buffer((4,), 'int32'), n: T.int32):\n"


def parse(body, **names):
    return from_source(HEAD + "".join(f"    {line}\n" for line in body.split("\n")), names)


@pytest.mark.parametrize(
    "body",
    [
        "while n > 0:\n  B[0] += n\n  n = n - 1\nB[1] = n",
        "if A[1] < 0: n += 4\nB[0] = n",
        "def clamp(x):\n  if x < 0: x = 0\n  return x\nfor i in range(4): B[i] = clamp(A[i])",
        "def put(i):\n  B[i] = 7\n  return i\nB[0] = put(1) if n > 99 else put(2) + (put(3) if n < -99 else 5)",
        "def put(i):\n  B[i] = 7\n  return i\nB[0] = (n > 99 and put(1)) + (n or put(2)) + (n > 99 or put(3))",
        "def put(i): B[i] = 7\nfor i in range(4): put(i) if A[i] < 0 else None",
        "def twice(i):\n  x = A[i]\n  return x + x\nfor i in range(4): B[i] = twice(i + 2) if i < 2 else -1",
        "def pick(k):\n  if k > 1: k = 1\n  return [5, 6][k]\nB[0] = pick(3)",
        "t = A[0]\ndef square(x):\n  t = x * x\n  return t\ny = square(A[1])\nB[0] = t + y",
        "def put(x):\n  nonlocal t\n  t = x\nt = 0\nfor i in range(4):\n  if A[i] < 0: put(i)\nB[0] = t",
        "X = A\ndef switch():\n  nonlocal X\n  X = B\nswitch()\nX[0] = 9",
        "X = A\nif n > 9:\n  X = B\n  X[0] = 1\nelif n > 8: X = B\nelse:\n  B[1] = 2\n  B[2] = X[0]",
        "X = A\nfor i in range(4):\n  X = B\n  X[i] = i\nX = A\nB[0] = X[0]",
        "X, Y = A, B\nfor t in [0, 1, 2]:\n  Y[0] = X[0] + 1\n  X, Y = Y, X",
        "v = [A[0], (A[1],)]\nv.append(A[2])\nv[0] = A[3]\nfor i in range(4): A[i] = 9\nB[0] = v[0] + v[1][0] * v[2]",
        "for i in range(4):\n  v = [1]\n  v[0] += A[i]\n  B[i] = v[0]",
        "for i in range(4): B[i] = (A[i] or 7) * 100 + (A[i] and 5) * 10 + (i > 1 and 3)",
        "for i in range(4): B[i] = bool(A[i] == 3) + 2 * bool(A[i])",
        "for i in range(4): B[i] = ((i, n) == (1, 3)) * 4 + (2 in (i, A[i])) * 2 + ([i, 0] != [3, 0])",
        "for i in range(4): B[i] = (i, n) in [(0, 3), (2, 3), (1, 1)]",
        "for i in range(2):\n  for j in range(2):\n    B[i * 2 + j] = 1\n    break",
    ],
)
def test_script_agrees_with_python(body, run):
    actual, expected = (np.array([[3, -2, 0, 7], [0] * 4], "int32") for _ in range(2))
    run(parse(body), "llvm", *actual, 3)
    plain = {}
    exec("def f(A, B, n):\n" + "".join(f"    {line}\n" for line in body.split("\n")), plain)
    plain["f"](*expected, 3)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    "body, message",
    [
        ("X, Y = A, B\nfor t in range(3):\n  Y[0] = X[0] + 1\n  X, Y = Y, X", "line 6 assigns.*next turn"),
        ("X = A\nif n < 0: X = B\nB[0] = X[0]", "line 4 assigns.*not seen here"),
        ("X = A\nfor i in range(4):\n  if i < 2: X = B\n  else: X[i] = 0", "next turn"),
        ("X = A\ndef put(i): X[i] = 1\nfor i in range(4):\n  put(i)\n  X = B", "next turn"),
        ("X = A\nwhile X[0] > 0: X = B", "next turn"),
        ("for i in range(4):\n  if n < 0: i = 0\n  A[i] = 1", "`i` is not mutable"),
        ("X = A\ndef switch():\n  nonlocal X\n  X = B\nif n < 0: switch()", "from an inner body"),
        ("s = 0\nfor i in range(4): s += T.int64(A[i])", "`s: T.int64 = 0`"),
        ("s = 0.0\ns = T.float64(A[0])", "`s: T.float64 = 0.0`"),
        ("v = [0]\nfor i in range(4): v[0] += 1", "`v` is a Python list"),
        ("v = {0: []}\nif n < 0: v[0].append(1)", "`v` is a Python dict"),
        ("v = type('Count', (), {})()\nv.n = 0\nif n < 0: v.n += 1", "`v` is a Python Count"),
        ("with T.sblock():\n  if n < 0: T.where(n < 2)", "`T.where` cannot be under"),
        ("with T.sblock():\n  if n < 0:\n    with T.init(): A[0] = 0", "`T.init` cannot be under"),
        ("A[0] = is_zero(n)", "only known at run time"),
    ],
)
def test_what_cannot_follow_python_is_refused(body, message):
    with pytest.raises(td.ProgramError, match=message):
        parse(body, is_zero=lambda x: 1 if x == 0 else 0)


def test_old_spelling_warns_of_a_lost_sum():
    with pytest.warns(UserWarning, match="`s` is not mutable"):
        parse("s = T.int32(0)\nfor k in range(4): s = s + A[k]\nB[0] = s", T=tir)


def test_inner_function_may_store_to_an_outer_scalar(run):
    body = "s = 0\nt = T.local_scalar('int32')\ndef step(x):\n  s += x\n  t = x\nstep(2)\nstep(5)\nB[0], B[1] = s, t"
    a, b = np.zeros((2, 4), "int32")
    run(parse(body), "llvm", a, b, 0)
    assert b.tolist() == [7, 5, 0, 0]
