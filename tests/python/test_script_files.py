"""Scripts are found and read in files as people save them, and in IPython."""

import runpy
import sys

import pytest

import treadle as td
from treadle.script import from_source

PROGRAM = '''\
from treadle.script import tirx as T

def make(size, kind):
    offset = 2
    if size:
        @T.prim_func(
            s_tir=True,
        )
        def f(größe: T.Buffer((size,), kind),
B: T.Buffer((size,), kind)
        ) -> None:
            """A docstring
at the margin, déjà vu."""
# A comment at the margin.

            for i in range(B.shape[0]):
                B[i] = größe[i] \\
+ offset
        return f

f = make(4, "int32")
'''

EXPECTED = """
@T.prim_func
def f(A: T.Buffer((4,), "int32"), B: T.Buffer((4,), "int32")):
    for i in range(4):
        B[i] = A[i] + 2
"""

SAVED = {
    "plain": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "latin-1": lambda text: ("# -*- coding: latin-1 -*-\n" + text).encode("latin-1"),
    "decomposed": lambda text: text.replace("ö", "o\u0308").encode(),
    "form feed": lambda text: text.replace("\n\n", "\n\f\n").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "future annotations": lambda text: ("from __future__ import annotations\n" + text).encode(),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_saved_file_gives_the_same_function(save, tmp_path):
    path = tmp_path / "prögram.py"
    path.write_bytes(save(PROGRAM))
    td.ir.assert_structural_equal(runpy.run_path(str(path))["f"], from_source(EXPECTED))


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_from_source_reads_saved_bytes(save):
    td.ir.assert_structural_equal(from_source(save(PROGRAM)), from_source(EXPECTED))
    td.ir.assert_structural_equal(from_source(save(EXPECTED.replace("A", "größe"))), from_source(EXPECTED))


def test_from_source_takes_indented_text_and_counts_its_lines():
    indented = EXPECTED.replace("\n", "\n    ")
    td.ir.assert_structural_equal(from_source(indented), from_source(EXPECTED))
    with pytest.raises(td.ProgramError, match="<script>:5:20: error: `C` is not defined"):
        from_source(indented.replace("A[i]", "C[i]"))


def test_from_source_reads_the_old_spelling_from_the_header():
    text = "# from tvm.script import tir as T\n@T.prim_func\ndef f():\n    X = T.alloc_buffer((4,))"
    assert from_source(text).body.kind == "Block"


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs type parameters")
def test_type_parameter_is_a_symbolic_size():
    function = from_source("@T.prim_func\ndef f[M](A: T.Buffer((M,))):\n    for i in range(M):\n        A[i] = 0")
    assert function.body.extent.dtype == "int64"


def test_edited_file_is_read_again(tmp_path):
    path = tmp_path / "program.py"
    for offset in (2, 300):
        path.write_text(PROGRAM.replace("offset = 2", "pass").replace("+ offset", f"+ {offset}"), encoding="utf-8")
        assert runpy.run_path(str(path))["f"].body.body.value.b == offset


def test_function_defined_in_ipython(tmp_path):
    main = sys.modules["__main__"]
    shell = pytest.importorskip("IPython.core.interactiveshell").InteractiveShell(ipython_dir=str(tmp_path))
    try:
        shell.run_cell("from treadle.script import tirx as T").raise_error()
        shell.run_cell("%xmode Plain\n" + EXPECTED).raise_error()
        td.ir.assert_structural_equal(shell.user_ns["f"], from_source(EXPECTED))
    finally:
        shell.cleanup()
        sys.modules["__main__"] = main


def test_function_without_source_says_what_would_work():
    with pytest.raises(td.ProgramError, match=r"(?s)cannot find the source of `f`.*from_source"):
        exec("from treadle.script import tirx as T\n" + EXPECTED, {})
