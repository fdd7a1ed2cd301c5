"""`treadle build`, `show`, `bench` and `tune`."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import treadle as td

PAGE = Path(__file__).parents[2] / "docs/command_line.md"
PROGRAMS = """
import treadle as td
from treadle import te
from treadle.script import ir as I, tirx as T

print("noise")
scaled_sum = td.jit(lambda x, scale, axis: x.sum(axis) * scale, static=["axis"])

@I.ir_module
class Module:
    @T.prim_func
    def main(A: T.Buffer(("n + 1",), "int32"), k: T.int32):
        for i in range(n):
            A[i] += k

    @T.prim_func
    def clear(B: T.Buffer((3,), "float16")):
        for i in range(3):
            B[i] = 0

if __name__ == "__main__":
    raise SystemExit("this is not to run")
"""
SCALED_SUM = ["programs.py:scaled_sum", "float32[n, 5]", "0.5", "axis=1"]


@pytest.fixture
def treadle(tmp_path):
    (tmp_path / "programs.py").write_text(PROGRAMS)

    def run(*words, status=0):
        command = [sys.executable, "-m", "treadle", *words]
        environment = os.environ | {"TREADLE_SIMULATE": "cuda"}
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
        assert result.returncode == status, result.stderr
        return result.stderr if status else result.stdout

    return run


@pytest.mark.skipif(not PAGE.exists(), reason="the manual is not beside these tests")
def test_the_commands_of_the_manual_run(treadle, tmp_path):
    text = PAGE.read_text()
    (tmp_path / "kernels.py").write_text(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1])
    source, explanation, passes, ir, times, _ = (
        treadle(*shlex.split(line)) for line in re.findall(r"^treadle (.*)", text, re.MULTILINE)
    )
    assert "kernel void rms_norm" in source and "reduction" in explanation and "T.parallel" in ir
    assert passes.split()[:2] == ["input", "schedule"]
    assert f"{(2 * 2048 + 1) * 4096 * 4:,} bytes" in times and (tmp_path / "rms_norm.tdl.h").exists()


def test_a_built_library_computes_the_function(treadle, tmp_path):
    treadle("build", "-o", "sum.tdl", *SCALED_SUM)
    x, out = np.arange(-20, 15, dtype="float32").reshape(7, 5), np.empty(7, "float32")
    td.load_module(tmp_path / "sum.tdl")["scaled_sum"](x, -3.0, out)
    np.testing.assert_array_equal(out, x.sum(1) * -3)


def test_the_ir_after_a_pass_is_a_script_that_still_computes_the_function(treadle):
    function = td.script.from_source(treadle("show", *SCALED_SUM, "--after", "remove_blocks"))
    x, out = np.arange(-20, 15, dtype="float32").reshape(7, 5), np.empty(7, "float32")
    td.compile(function)(x, 2.0, out)
    np.testing.assert_array_equal(out, x.sum(1) * 2)


def test_each_function_of_a_module_is_shown_and_its_main_is_timed(treadle):
    assert treadle("show", "programs.py:Module", "--after", "schedule").count("@T.prim_func") == 2
    assert "400,004 bytes" in treadle("bench", "programs.py:Module", "--set", "n=100000", "--set", "k=2")
    assert "`n` must be an integer" in treadle("bench", "programs.py:Module", "--set", "n=1.5", status=2)


@pytest.mark.parametrize(
    ("words", "status", "reason"),
    [
        (["show", "programs.py"], 2, "NAME is one of scaled_sum, Module"),
        (["show", "programs.py:scaled_sum", "float32[4]"], 2, "missing a required argument: 'scale'"),
        (["show", "programs.py:scaled_sum", "float32[-4]"], 2, "must be a number or a name"),
        (["show", *SCALED_SUM, "--after", "nothing"], 2, "no pass `nothing`"),
        (["show", *SCALED_SUM[:3], "axis=2"], 1, r"programs.py:7:1: error: there is no axis 2"),
        (["bench", *SCALED_SUM], 2, "add --set n=NUMBER"),
        (["bench", *SCALED_SUM, "--set", "n=4", "--set", "size=4"], 2, "no size or scalar called `size`"),
        (["bench", *SCALED_SUM, "--target", "cuda"], 2, "needs a real cuda:0"),
        (["build", *SCALED_SUM, "-o", "nowhere/sum.tdl"], 1, "nowhere"),
    ],
)
def test_a_mistake_is_refused_with_no_traceback(treadle, words, status, reason):
    message = treadle(*words, status=status)
    assert re.search(reason, message) and "Traceback" not in message


def test_tune_takes_sizes_scalars_examples_and_a_schedule_function(treadle, tmp_path):
    pytest.importorskip("matplotlib")
    template = "\ndef unrolled(sch):\n    sch.unroll(sch.get_loops(sch.get_output_blocks('root')[0])[0])\n"
    (tmp_path / "picks.py").write_text(
        "import treadle as td\npick = td.jit(lambda x, at, k: td.te.compute((3,), lambda i: x[at[i]] * k))" + template
    )
    np.save(tmp_path / "x.npy", np.arange(-3, 4).astype(ml_dtypes.bfloat16))
    np.save(tmp_path / "at.npy", np.array([6, 0, 2], "int32"))
    words = ["tune", "picks.py", "bfloat16[n]", "int32[3]", "0.5", "--set", "n=7", "--schedule", "unrolled"]
    assert "`at` decides which elements" in treadle(*words, status=1)
    assert "cannot be read" in treadle(*words, "--example", "at=picks.py", status=2)
    assert "--plot takes" in treadle(*words, "--plot", "plot.txt", status=2)
    report = treadle(*words, "--example", "at=at.npy", "--example", "x=x.npy", "--plot", "plot.png")
    assert report.startswith("pick: 2 timed\n") and (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
