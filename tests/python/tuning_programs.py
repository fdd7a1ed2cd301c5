"""Functions whose candidates are known to be right, wrong, or far faster, and checks on a search of them."""

import contextlib
import sqlite3

import numpy as np

import treadle as td
from treadle.script import tirx as T

LENGTH = 64
_PARAMETERS = """
@T.prim_func
def f(a: T.handle, b: T.handle):
    X, Y = T.match_buffer(a, (4,), "uint32", offset_factor=1), T.match_buffer(b, (4,), "uint32", offset_factor=1)
"""
_DESCRIPTION = """
    for i in range(4):
        with T.sblock("triple"):
            v = T.axis.spatial(4, i)
            Y[v] = X[v] * T.uint32(3)
"""
_IMPLEMENTATIONS = {
    "right": "    Y[0:4] = X[0:4] + X[0:4] + X[0:4]",
    "wrong": "    Y[0:4] = X[0:4] + X[0:4]",
    "partial": "    for i in range(3):\n        Y[i] = X[i] * T.uint32(3)",
    "meddling": "    Y[0:4] = X[0:4] + X[0:4] + X[0:4]\n    X[0] = T.uint32(0)",
    "crashing": "    Y[T.int64(X[0] | T.uint32(2**30)) * T.int64(2**20)] = X[1]",
    "hanging": "    while Y[0] != T.uint32(1):\n        Y[0] = (Y[0] + X[0]) * T.uint32(2)",
}
for name, body in _IMPLEMENTATIONS.items():
    td.TensorIntrin.register(
        f"tuning_{name}", *(td.script.from_source(_PARAMETERS + each) for each in (_DESCRIPTION, body))
    )


@T.prim_func
def triple(A: T.Buffer((LENGTH,), "uint32"), B: T.Buffer((LENGTH,), "uint32")):
    for i in range(LENGTH):
        with T.sblock("B"):
            v = T.axis.spatial(LENGTH, i)
            B[v] = A[v] * T.uint32(3)


def template_of(*names):
    def template(sch):
        name = names[sch.get(sch.sample_categorical(list(range(len(names))), [1] * len(names)))]
        if name == "refused":
            sch.get_block("no such block")
        sch.tensorize(sch.split(sch.get_loops("B")[0], [None, 4])[1], f"tuning_{name}")

    return template


def splits(sch):
    """Seven candidates, all right."""
    (loop,) = sch.get_loops("B")
    sch.unroll(sch.split(loop, sch.sample_perfect_tile(loop, 2, max_innermost_factor=-1))[1])


@T.prim_func
def wasteful(A: T.Buffer((2**16,), "float32"), B: T.Buffer((4,), "float32")):
    """It has a schedule, so no rule spares it the 65,532 values that nothing reads."""
    all_values = T.alloc_buffer((2**16,), "float32")
    for i in range(2**16):
        with T.sblock("all"):
            v = T.axis.spatial(2**16, i)
            all_values[v] = T.log(A[v])
    for i in T.unroll(4):
        with T.sblock("B"):
            v = T.axis.spatial(4, i)
            B[v] = all_values[v * 1000]


def sparing(sch):
    sch.compute_at("all", sch.sample_compute_location("all"))


def check_triple(executable):
    a, b = np.arange(5, 5 + LENGTH, dtype="uint32"), np.zeros(LENGTH, "uint32")
    executable(a, b)
    np.testing.assert_array_equal(b, 3 * a)


def rows_of(path, table):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.row_factory = sqlite3.Row
        assert database.execute("PRAGMA integrity_check").fetchone()[0] == "ok"
        return [dict(row) for row in database.execute(f"SELECT * FROM {table}")]
