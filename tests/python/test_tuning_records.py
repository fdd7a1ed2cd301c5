"""The tuning records: how compiles use them, how they merge, and that no file breaks a compile."""

import contextlib
import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tuning_programs import rows_of

import treadle as td
from treadle import _core
from treadle._cli import main
from treadle._tune import recall
from treadle._tune.identity import digest, machine_for, only_function
from treadle._tune.recall import code_of
from treadle._tune.records import Key, Records, Result, Winner

SAMPLE = Path(__file__).parent / "data/records_version_1.sqlite"
X = np.arange(-600, 600, dtype="float32").reshape(30, 40)


def gram(x):
    return x @ x.T


FUNCTION = td.jit(gram).trace(X)


def other_choices(target):
    _, parameters, _ = _core.Tunable(FUNCTION, target, {}).schedule({})
    return {name: min(offered) for name, (_, offered) in parameters.items()}


CHOICES = other_choices("llvm")


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("TREADLE_RECORDS", str(tmp_path / "records"))
    return tmp_path / "records"


def opened(path):
    return contextlib.closing(Records(str(path), may_create=True))


def run_sql(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute(statement)


def record_winner(path, choices=CHOICES, target="llvm", **key):
    _, function = only_function(td.IRModule.from_expr(FUNCTION))
    winner = Winner({}, code_of(function, choices, td.Target(target), {}), {"choices": choices}, 1.0, 2.0)
    with opened(path) as records:
        records.set_winner(Key(digest(function), *machine_for(td.Target(target)))._replace(**key), winner)


def source_with(choices, target="llvm"):
    return _core.compile(td.IRModule.from_expr(FUNCTION), target, choices=choices).source


def test_compile_and_jit_use_the_winner_of_their_program_target_and_device(path):
    record_winner(path, device="another")
    record_winner(path, target="llvm -mcpu=x86-64")
    assert td.compile(FUNCTION, "llvm").source == source_with({}) != source_with(CHOICES)
    record_winner(path)
    for target in ("llvm", td.Target.from_device("cpu")):
        assert td.compile(FUNCTION, target).source == source_with(CHOICES, str(target))
    jitted = td.jit(gram)
    assert jitted.compile(X).source == source_with(CHOICES)
    np.testing.assert_allclose(jitted(X), X.astype("float64") @ X.T, 1e-6)
    renamed = td.compile(FUNCTION.with_attr("global_symbol", "other"), "llvm")
    assert renamed.entry_name == "other" and renamed.explain().groups[0].facts == jitted.explain(X).groups[0].facts


def test_a_compile_for_an_absent_device_uses_that_of_any_real_one(path):
    with td.simulate(""):
        choices = other_choices("metal")
        record_winner(path, choices, "metal", device="simulated")
        assert td.compile(FUNCTION, "metal").source == source_with({}, "metal")
        record_winner(path, choices, "metal", device="Some GPU")
        assert td.compile(FUNCTION, "metal").source == source_with(choices, "metal") != source_with({}, "metal")


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE winners SET code = 'what older rules made'",
        """UPDATE winners SET recipe = '{"choices": {"0.tile_rows": 4611686018427387904, "depth": 1}}'""",
        """UPDATE winners SET recipe = '{"choices": {"0.tile_rows": "four"}}'""",
        """UPDATE winners SET recipe = '{"trace": {"format": "treadle.trace", "version": 9}}'""",
        "UPDATE winners SET recipe = '[', sizes = x'ff'",
    ],
)
def test_a_record_that_does_not_fit_is_passed_over(path, change):
    record_winner(path)
    run_sql(path, change)
    assert td.compile(FUNCTION, "llvm").source == source_with({})


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda path: run_sql(path, "PRAGMA user_version = 2"), "have version 2, and this treadle reads 1"),
        (lambda path: run_sql(path, "PRAGMA application_id = 7"), "a database of something else"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "malformed"),
        (lambda path: run_sql(path, "DROP TABLE winners"), "no such table"),
        (lambda path: path.write_text("notes\n" * 100), "not a database"),
    ],
)
def test_a_file_that_cannot_be_used_is_left_alone(path, tmp_path, caplog, monkeypatch, spoil, reason):
    record_winner(path)
    spoil(path)
    before = path.read_bytes()
    assert td.compile(FUNCTION, "llvm").source == source_with({}) and reason in caplog.text
    with pytest.raises(td.ArgumentError, match=reason):
        td.tune(FUNCTION)
    monkeypatch.setenv("TREADLE_RECORDS", str(tmp_path / "own"))
    with pytest.raises(td.ArgumentError, match=reason):
        td.merge_records(SAMPLE, path)
    assert path.read_bytes() == before and not (tmp_path / "own").exists()


def test_a_locked_file_is_waited_for_once(path, caplog, monkeypatch):
    record_winner(path)
    monkeypatch.setattr(recall, "_PATIENCE_SECONDS", 0.01)
    with contextlib.closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert td.compile(FUNCTION, "llvm").source == source_with({})
        monkeypatch.setattr(recall, "_PATIENCE_SECONDS", 10**6)
        assert td.compile(FUNCTION, "llvm").source == source_with({}) and caplog.text.count("is locked") == 1
    assert td.compile(FUNCTION, "llvm").source == source_with(CHOICES)


def test_the_device_is_not_asked_about_a_program_without_a_winner(path, monkeypatch):
    record_winner(path, program="another")
    monkeypatch.setattr(recall, "machine_for", lambda _: pytest.fail("it was asked"))
    assert td.compile(FUNCTION, "llvm").source == source_with({})


def test_without_records_a_compile_imports_nothing_for_them(tmp_path):
    program = """import sys, treadle as td
td.compile(td.te.create_prim_func([td.te.compute((4,), lambda i: i)]))
print(*{"sqlite3", "ray", "treadle._tune.recall", "treadle._tune.api", "treadle._jit"} & sys.modules.keys())
assert {"jit", "tune"} <= {*dir(td)} and repr(td.Tuned) == "<class 'treadle.Tuned'>" """
    environment = os.environ | {"TREADLE_RECORDS": "", "XDG_DATA_HOME": str(tmp_path)}

    def imported():
        return subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).split()

    assert imported() == [] and not any(tmp_path.iterdir())
    (tmp_path / "treadle").mkdir()
    (tmp_path / "treadle/tuning.sqlite").touch()
    assert sorted(imported()) == ["sqlite3", "treadle._tune.recall"]


def test_records_that_are_switched_on_are_in_the_usual_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setenv("TREADLE_RECORDS", "1")
    td.merge_records(SAMPLE)
    assert os.listdir() == ["treadle"] and rows_of("treadle/tuning.sqlite", "winners")


def test_a_merge_of_what_is_no_database_shows_no_traceback(path, capsys):
    assert main(["merge", __file__]) == 1
    assert capsys.readouterr().err.startswith(f"treadle.ArgumentError: the tuning records in {__file__} cannot")


def test_a_merge_keeps_the_later_of_two_records(path, tmp_path, capsys):
    first, second = Key("it's", "llvm", "one"), Key("it's", "llvm", "two")
    for file, key, seconds in [
        (tmp_path / "a", first, 1),
        (path, first, 2),
        (path, second, 3),
        (tmp_path / "b", second, 4),
    ]:
        with opened(file) as records:
            records.add_result(key, "{}", "code", Result({}, "timed", seconds, ""))
            records.set_winner(key, Winner({}, "code", {}, seconds, 9))
    assert main(["merge", str(tmp_path / "a"), str(tmp_path / "b")]) == 0
    assert capsys.readouterr().out == "2 records were new\n"
    assert td.merge_records(tmp_path / "b", path) == 0
    for table in ("trials", "winners"):
        assert {row["device"]: row["seconds"] for row in rows_of(path, table)} == {"one": 2, "two": 4}
    with pytest.raises(td.ArgumentError, match="no file named"):
        td.merge_records(tmp_path / "c")
    with pytest.raises(td.ArgumentError, match="each as an argument, not a list"):
        td.merge_records([tmp_path / "a"])


def test_records_of_version_1_are_read(path, tmp_path):
    assert td.merge_records(shutil.copy(SAMPLE, tmp_path)) == 4
    key = Key("1" * 64, "cuda -arch=sm_90a", "A GPU")
    with opened(path) as records:
        assert records.winner(key) == Winner({"n": 7}, "a" * 64, {"choices": {"0.threads": 64}}, 2e-6, 3e-6)
        results = records.results(key, '{"sizes": {"n": 7}, "tolerance": 0.0002}')
        assert [(each.outcome, each.seconds) for _, each in sorted(results.items())] == [
            ("timed", 2e-6),
            ("hung", None),
        ]
        assert td.schedule.Trace.from_json(records.winner(key._replace(program="2" * 64)).recipe["trace"]).decisions


def test_a_writer_that_is_killed_mid_write_leaves_every_finished_record(path):
    program = """import itertools, os, sys
from treadle._tune.records import Key, Records, Result
records = Records(sys.argv[1], may_create=True)
for number in itertools.count():
    code = f"{os.getpid()}.{number}"
    records.add_result(Key("", "", ""), "", code, Result({}, "wrong", None, "long" * 9999))
    print(code, flush=True)"""
    finished = set()
    for _ in range(2 * int(os.environ.get("TREADLE_TEST_KILLS", "1"))):
        with subprocess.Popen([sys.executable, "-c", program, path], stdout=subprocess.PIPE, text=True) as writer:
            finished.update(writer.stdout.readline().strip() for _ in range(3))
            writer.kill()
            finished.update(writer.stdout.read().split())
        with contextlib.closing(Records(str(path), may_create=False)) as records:
            assert finished <= records.results(Key("", "", ""), "").keys()
