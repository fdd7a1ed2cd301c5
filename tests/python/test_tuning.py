"""`tune`: its search, its checks, and what it survives. Where a winner is asserted, it does a 16,000th of the work."""

import contextlib
import functools
import importlib
import json
import math
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from targets import needs
from tuning_programs import check_triple, rows_of, sparing, splits, template_of, triple, wasteful

import treadle as td
from treadle import _core, te
from treadle._bench import programs
from treadle._tune import rig
from treadle._tune.builder import Builder, Candidate, Problem
from treadle._tune.examples import examples_for
from treadle._tune.spaces import Point, RuleSpace
from treadle._tune.worker import Worker
from treadle.script import tirx as T

HERE = Path(__file__).parent
KILLS = int(os.environ.get("TREADLE_TEST_KILLS", "1"))


@pytest.fixture
def records(tmp_path, monkeypatch):
    monkeypatch.setenv("TREADLE_RECORDS", str(tmp_path / "new folder/records?.sqlite"))


def function_of(*tensors):
    return te.create_prim_func(tensors)


def test_a_winner_is_returned_and_recorded(records, tmp_path, capfd, monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", sys)  # as in a notebook, which gets the bar
    untuned = td.compile(wasteful, "llvm")
    tuned = td.tune(wasteful, schedule=sparing, seconds=math.inf)
    monkeypatch.delitem(sys.modules, "ipykernel")
    assert tuned.is_exhaustive and tuned.trace.decisions and tuned.source != untuned.source
    assert "timed, 0 skipped, best" in capfd.readouterr().err
    a, b = np.arange(1, 2**16 + 1, dtype="float32"), np.zeros(4, "float32")
    tuned(a, b)
    np.testing.assert_allclose(b, np.log([1, 1001, 2001, 3001]), 1e-6)
    assert td.compile(wasteful, "llvm").source == tuned.source
    assert td.compile(wasteful, "llvm", auto_schedule=False).source == untuned.source
    pytest.importorskip("matplotlib")
    tuned.plot(tmp_path / "plot.svg")
    assert "best so far" in (tmp_path / "plot.svg").read_text()


def test_candidates_that_are_wrong_crash_or_hang_are_recorded_and_skipped(records):
    names = ["meddling", "wrong", "crashing", "refused", "hanging", "partial", "right"]
    tuned = td.tune(triple, schedule=template_of(*names), seconds=math.inf)
    check_triple(tuned)
    trials = {
        names[each.parameters["0.sample_categorical"]]: each
        for each in tuned.trials
        if each.parameters.get("0.sample_categorical") is not None
    }
    assert {name: each.outcome for name, each in trials.items()} == {
        "wrong": "wrong",
        "partial": "wrong",
        "meddling": "wrong",
        "crashing": "crashed",
        "hanging": "hung",
        "right": "timed",
    }
    assert trials["partial"].reason == "16 elements of `B` differ from the default's"
    assert "it changed an input" in trials["meddling"].reason
    stored = [row["outcome"] for row in rows_of(os.environ["TREADLE_RECORDS"], "trials")]
    assert sorted(stored) == sorted(each.outcome for each in tuned.trials)


@needs("cuda")
def test_a_launch_beyond_the_limits_is_refused_before_it_is_compiled():
    def bound(sch):
        (loop,) = sch.get_loops("B")
        blocks, threads = sch.split(loop, [None, sch.sample_categorical([128, 2048], [1, 1])])
        sch.bind(blocks, "blockIdx.x")
        sch.bind(threads, "threadIdx.x")

    A = te.placeholder((4100,), "float16", "A")
    function = function_of(A, te.compute(A.shape, lambda i: -A[i], "B"))
    tuned = td.tune(function, target="cuda", schedule=bound, seconds=math.inf)
    assert Counter(each.outcome for each in tuned.trials) == {"timed": 2, "refused": 1}
    assert "asks for 2048 threads" in next(each.reason for each in tuned.trials if each.reason)


def test_a_jitted_function_is_tuned_on_its_examples_and_compiled_anew(records):
    @td.jit(symbolic={"rows": {0: "n"}})
    def gathered(table, rows, scale):
        return te.compute(rows.shape, lambda i: table[rows[i], 0] + table[rows[i], 1]) * scale

    table, rows = np.arange(-20, 20, dtype="float32").reshape(20, 2), np.array([3, 19, 0], "int32")
    before = gathered.compile(table, rows, 0.5)
    tuned = td.tune(gathered, [table, rows, 0.5], seconds=0)
    assert tuned.entry_name == "gathered" and tuned.trials[0].outcome == "timed"
    assert gathered.compile(table, rows, 0.5) is not before
    np.testing.assert_array_equal(gathered(table, rows[:2], 2.0), table[rows[:2]].sum(1) * 2)


def test_the_search_of_the_rules_goes_on_from_the_fastest_and_covers_the_space_once():
    function = te.create_prim_func(programs.add(te, "float32", 2**20))
    builder, space = Builder(Problem(function.script(), "metal", {})), RuleSpace()
    point, tried, best = Point({"choices": {}}, Candidate({})), [], {"0.lanes": 1, "0.rounds": 8, "0.threads": 64}
    while point:
        point.survey = builder.survey(point.candidate)
        if point.parameters not in tried:
            point.seconds = 1 + sum(abs(math.log(point.parameters[name] / best[name])) for name in best)
            tried.append(point.parameters)
            space.add(point)
        point = space.propose()
    assert len(tried) == math.prod(map(len, builder.survey(Candidate({})).offered.values()))
    assert tried.index(best) < len(tried) / 3


@pytest.fixture
def verdict(monkeypatch):
    """`verdict(default, candidate)` is what the check says of one function in place of the other."""
    monkeypatch.setattr(rig, "_MOST_SETS", 1)
    monkeypatch.setattr(signal, "setitimer", lambda *_: None)  # it would end the tests' own process

    def verdict(default, candidate, target="llvm", arguments=(), **sizes):
        examples, sizes = examples_for(default, _core.Tunable(default, target, {}).written, arguments, sizes, None)
        problem = Problem(default.script(), target, sizes)
        answer = rig.Rig(problem, examples).measure(Builder(problem).build(Candidate({}, candidate.script())))
        return getattr(answer, "reason", "right")

    return verdict


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_sum_may_be_reordered_but_not_lose_a_term(verdict, dtype):
    def row_sums(index, terms=2000):
        X, k = te.placeholder((te.var("n"), 2000), dtype, "X"), te.reduce_axis((0, terms))
        wide = te.compute(X.shape[:1], lambda i: te.sum(X[i, index(k)].astype("float32"), axis=k))
        return function_of(X, te.compute(wide.shape, lambda i: wide[i].astype(dtype), "out"))

    default = row_sums(lambda k: k)
    assert verdict(default, row_sums(lambda k: k * 7 % 2000), n=300) == "right"
    assert "elements of `out` differ" in verdict(default, row_sums(lambda k: k, 1999), n=300)


def test_outputs_are_compared_on_each_target(verdict, target):
    def masked(fill):
        X = te.placeholder((30, 33), "float32", "X")
        return function_of(X, te.compute(X.shape, lambda i, j: te.if_then_else(j > i + 30, fill, X[i, j]), "out"))

    assert verdict(masked(-math.inf), masked(-math.inf), target) == "right"
    assert verdict(masked(-math.inf), masked(1.0), target).startswith("3 elements")


def test_nan_proves_nothing(verdict):
    X = te.placeholder((100,), "float32", "X")
    logarithm, nowhere, nan = (function_of(X, each) for each in (te.log(X), te.log(-1 - X * X), X * math.nan))
    assert verdict(logarithm, nan).startswith("100 elements")  # so the inputs were positive
    assert "all NaN or infinite" in verdict(nowhere, nowhere)


def test_zeros_prove_nothing(verdict):
    X = te.placeholder((9,), "int32", "X")
    one_hot = function_of(X, te.compute((9, 5), lambda i, j: (X[i] == j).astype("float32")))
    assert "all zero or unchanged" in verdict(one_hot, one_hot)
    assert verdict(one_hot, one_hot, arguments=[np.arange(9, dtype="int32")]) == "right"


def storing(dtype, statement):
    return td.script.from_source(f"""
@T.prim_func
def f(A: T.Buffer((3,), "{dtype}"), B: T.Buffer((3,), "{dtype}")):
    for i in range(3):
        {statement}""")


@pytest.mark.parametrize("dtype", ["float32", "bool"])
def test_what_an_output_held_before_does_not_hide_a_missing_store(verdict, dtype):
    copy, idle = storing(dtype, "B[i] = A[i]"), storing(dtype, "B[i] = B[i]")
    values = np.array([-2, 0, 5]).astype(dtype)
    for arguments in ([values], [values, values]):
        assert verdict(copy, idle, arguments=arguments).startswith("3 elements")


def test_an_example_stays_where_the_function_reads_it(verdict):
    root, values = storing("float32", "B[i] = T.sqrt(B[i] - 100) + A[i]"), np.array([101, 104, 109], "float32")
    assert verdict(root, root, arguments={"B": values}) == "right"
    add = storing("float32", "B[i] += A[i]")
    assert "all zero or unchanged" in verdict(add, add, arguments=[values * 0, values])


def test_an_index_that_each_call_advances_is_refused(verdict):
    values, start = np.array([7, -8, 9], "int32"), np.zeros(3, "int32")
    advancing, settled = (storing("int32", f"B[i] = {value}\n    A[B[0]] = 5") for value in ("B[i] + 1", "2 - i"))
    assert "`B` decides which elements are accessed, and each" in verdict(advancing, advancing, "llvm", [values, start])
    assert verdict(settled, settled, "llvm", [values, start]) == "right"


def test_a_function_that_does_not_repeat_itself_is_not_said_to_change_an_input(verdict):
    noisy = storing("int32", 'B[i] = A[i] ^ T.call_extern("int32", "rand")')
    assert verdict(noisy, noisy).startswith("3 elements of `B` differ")


def test_a_call_of_a_registered_function_is_explained(verdict):
    calling = storing("float32", 'B[i] = A[i]\n    T.call_packed("mine", B)')
    assert "which the tuner's own processes do not have" in verdict(calling, calling)


def test_an_output_that_is_also_read_starts_afresh(verdict):
    @T.prim_func
    def accumulate(A: T.Buffer((9,), "int32x4"), total: T.Buffer((), "int64"), flags: T.Buffer((9,), "bool")):
        for i in range(9):
            A[i] = A[i] + A[i]
            total[()] += T.if_then_else(flags[i], 1, 0)

    assert verdict(accumulate, accumulate) == "right"


@T.prim_func
def indirect(rows: T.Buffer((4,), "int32"), table: T.Buffer(("n",), "float32"), out: T.Buffer((4,), "float32")):
    shifted = T.alloc_buffer((4,), "int32")
    for i in range(4):
        shifted[i] = rows[i] + 1
    for i in range(4):
        with T.sblock("out"):
            row = T.axis.spatial(n, shifted[i])  # noqa: F821
            out[i] = table[row]


@T.prim_func
def counted(count: T.Buffer((1,), "int32"), out: T.Buffer((1,), "float32"), step: T.float32):
    for _ in range(count[0]):
        out[0] += step


ROWS = np.zeros(4, "int32")


@pytest.mark.parametrize(
    ("program", "options", "message"),
    [
        (indirect, {"sizes": {"n": 9}}, "`rows` decides which elements"),
        (counted, {"arguments": {"step": 1.0}}, "`count` decides"),
        (counted, {"arguments": [ROWS[:1]]}, "`step` needs a number"),
        (indirect, {"arguments": [ROWS]}, "the size `n` needs a value"),
        (indirect, {"arguments": [ROWS], "sizes": {"n": -1}}, r"would have the shape \(-1,\)"),
        (indirect, {"sizes": {"m": 9}}, "no size called `m`"),
        (indirect, {"arguments": [ROWS.astype("int64")]}, r"`rows` must be int32 of shape \(4,\), not int64"),
        (indirect, {"arguments": [[0, 0, 0, 0]]}, "`rows` must be a tensor, not a list"),
        (indirect, {"arguments": {"row": ROWS}}, "they are rows, table, out"),
        (triple, {"arguments": ROWS}, "must be a list or a dict"),
        (triple, {"seconds": math.nan}, "`seconds` must be a number"),
        (triple, {"schedule": "splits"}, "`schedule` must be a function"),
        (triple, {"schedule": template_of("refused")}, "no such block"),
        (td.IRModule({"a": triple, "b": counted}), {}, "one function at a time"),
        (td.jit(lambda x: x * 2), {"arguments": [np.ones((3, 4)).T]}, "only compact tensors"),
        (splits, {}, "not function"),
    ],
)
def test_what_cannot_be_tuned_is_explained(program, options, message):
    with pytest.raises(td.Error, match=message):
        td.tune(program, **options)


def test_a_device_that_is_absent_is_named():
    with td.simulate(""), pytest.raises(td.DeviceError, match="needs the device metal:0"):
        td.tune(triple, target="metal")


def test_a_worker_needs_no_tidy_path_and_is_not_blamed_for_a_kill(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, HERE])
    with contextlib.closing(Worker(functools.partial(importlib.import_module, "signal"), os.environ)) as worker:
        assert worker.call("raise_signal", signal.SIGKILL).outcome == "lost"


def test_a_worker_ends_with_its_tuner_even_in_an_endless_call():
    program = """import os, threading
from treadle._tune.worker import Worker
worker = Worker(threading.Event, os.environ)
worker.call("is_set")
worker._connection.send(("wait", ()))"""
    with subprocess.Popen([sys.executable, "-c", program], start_new_session=True) as tuner:
        assert tuner.wait() == 0
    assert_all_end(tuner.pid)


TUNER = """
import signal
import treadle as td
from treadle._bench import programs
from treadle._tune.search import Search

def note(self, point, result, is_new, note=Search._note):
    note(self, point, result, is_new)
    print(point.survey.code, is_new, flush=True)

Search._note = note
signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background inherits deafness to it
tuned = td.tune(td.te.create_prim_func(programs.matmul(td.te, "float32", 40, 50, 60)), seconds=600)
print("winner", len(tuned.trials), tuned.is_exhaustive)
"""


def start_tuner():
    return subprocess.Popen([sys.executable, "-c", TUNER], stdout=subprocess.PIPE, text=True, start_new_session=True)


def processes_in_session(session):
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, _, own = path.read_text().rpartition(")")[2].split()[:4]
        except OSError:
            continue
        if int(own) == session and state != "Z":
            yield path


def assert_all_end(session):
    for _ in range(600):
        if not any(processes_in_session(session)):
            return
        time.sleep(0.1)
    pytest.fail("a worker was left behind")


def test_a_killed_tuner_loses_no_record_and_ctrl_c_gives_the_best_so_far(records):
    finished = set()
    for ending in [signal.SIGKILL] * KILLS + [signal.SIGINT]:
        with start_tuner() as tuner:
            new = 0
            while new < 3:
                code, is_new = tuner.stdout.readline().split()
                new += is_new == "True" and code not in finished
                finished.add(code)
            time.sleep(random.random() / 5)
            os.killpg(tuner.pid, ending)
            rest = [line.split() for line in tuner.stdout]
        finished.update(words[0] for words in rest if words[0] != "winner")
        assert finished <= {row["code"] for row in rows_of(os.environ["TREADLE_RECORDS"], "trials")}
        assert_all_end(tuner.pid)
    assert tuner.returncode == 0 and rest[-1][::2] == ["winner", "False"]
    assert len(rows_of(os.environ["TREADLE_RECORDS"], "winners")) == 1


def test_a_cluster_that_loses_a_node_finishes():
    pytest.importorskip("ray")
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:  # short, for Ray's sockets
        command = [sys.executable, HERE / "ray_cluster.py", folder]
        result = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert result.returncode == 0, result.stderr
    report = json.loads(next(line for line in result.stdout.splitlines() if line.startswith('{"before"')))
    assert report["before"] < report["after"] == 8 and report["outcomes"] == ["timed"] * 8
