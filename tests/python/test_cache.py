"""The disk cache of compiled code."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from stored_files import seal, unseal
from targets import needs

import treadle as td
from treadle import _core, te
from treadle.script import from_source

X = np.arange(-5, 6, dtype="int32")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TREADLE_CACHE", "1")
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("TREADLE_CACHE_MB", raising=False)
    monkeypatch.delenv("TREADLE_SPIRV_DIR", raising=False)
    return tmp_path / "cache"


def entries(cache):
    """A hit leaves this as it was, and a miss does not."""
    return {path: path.stat().st_ino for path in cache.glob("*.treadle")}


def scaled(factor=3):
    A = te.placeholder((te.var("n"),), "int32", "A")
    return te.create_prim_func([A, te.compute(A.shape, lambda i: A[i] * factor, "B")])


def assert_scales(executable, factor=3):
    result = np.zeros_like(X)
    executable(X, result)
    np.testing.assert_array_equal(result, X * factor)


def test_a_second_compile_takes_the_stored_code_and_lacks_nothing(target, cache, call):
    if target == "metal":
        pytest.skip("Metal has only source, which is not kept")
    first = td.compile(scaled(), target)
    (entry,) = entries(cache)
    magic, version, contents = unseal(entry.read_bytes())
    source = first.source.encode()
    assert contents.endswith(source)
    entry.write_bytes(seal(magic, version, contents[: -len(source)] + b"#" + source[1:]))

    second = td.compile(scaled(), target)
    assert second.source == "#" + first.source[1:]
    assert str(second.explain(n=11)) == str(first.explain(n=11))
    result = np.zeros_like(X)
    call(second, target, X, result)
    np.testing.assert_array_equal(result, X * 3)


@needs("cuda")
def test_the_simulator_finds_a_race_in_stored_code(cache, call):
    text = """
@T.prim_func
def main(A: T.Buffer((11,), "int32")):
    for i in T.thread_binding(10, thread="threadIdx.x"):
        A[i] = A[i + 1]
"""
    td.compile(from_source(text), "cuda -arch=sm_80")
    before = entries(cache)
    stored = td.compile(from_source(text), "cuda -arch=sm_80")
    assert entries(cache) == before != {}
    with td.simulate("cuda"), pytest.raises(td.KernelFault, match="race"):
        call(stored, "cuda", X.copy())


def test_a_variant_that_is_compiled_later_is_kept_too(cache):
    for _ in range(2):
        before, result = entries(cache), np.zeros(10, "int32")
        td.compile(scaled())(X[1:], result)
        np.testing.assert_array_equal(result, X[1:] * 3)
    assert entries(cache) == before and len(before) == 2


BASE = """
@T.prim_func
def main(A: T.Buffer((8,), "float32"), B: T.Buffer((8,), "float32"), n: T.int32, m: T.int32):
    T.func_attr({"note": [1, "a"]})
    for i in T.serial(8):
        assert A[i] >= n, "low"
        B[i] = A[i] * 0.0 + m
"""
CHANGES = [
    ("0.0 + m", "0.0 + n"),
    ("* 0.0", "* -0.0"),
    ("* 0.0", "/ 0.0"),
    ('"low"', '"LOW"'),
    ('"a"', '"b"'),
    ("A", "C"),
    ("def main", "def mane"),
    ("float32", "float64"),
    ("T.serial", "T.unroll"),
    ("(8)", "(7)"),
    ("n: T.int32, m", "m: T.int32, n"),
    ("        assert", "\n        assert"),
]


def test_whatever_may_change_the_code_or_its_messages_changes_the_key(cache):
    base = from_source(BASE)
    compiles = [
        lambda: td.compile(base),
        *(lambda change=change: td.compile(from_source(BASE.replace(*change))) for change in CHANGES),
        lambda: td.compile(td.IRModule({"other": base})),
        lambda: td.compile(base, "llvm -mcpu=x86-64"),
        lambda: td.compile(base, "llvm -mcpu=x86-64 -mattr=+sse3"),
        lambda: td.compile(base, auto_schedule=False),
        lambda: _core.compile(td.IRModule.from_expr(base), "llvm", verify=True, choices={"tile": 2}),
    ]
    for count, compile_one in enumerate(compiles, 1):
        compile_one()
        assert len(entries(cache)) == count
    before = entries(cache)
    for compile_one in compiles:
        compile_one()
    assert entries(cache) == before


def test_an_entry_under_anothers_name_is_not_taken(cache):
    td.compile(scaled(2))
    (two,) = entries(cache)
    td.compile(scaled(3))
    (three,) = entries(cache).keys() - {two}
    three.write_bytes(two.read_bytes())
    assert_scales(td.compile(scaled(3)))


def test_a_users_rule_always_runs_and_its_result_decides():
    class Replace(td.dlight.ScheduleRule):
        def apply(self, function, target, tunable):
            return td.Schedule(scaled(factor))

    for factor in (2, 5):
        assert_scales(td.compile(scaled(), rules=[Replace()]), factor)


@needs("cuda")
def test_a_source_callback_always_runs(cache):
    td.compile(scaled(), "cuda")
    before = entries(cache)
    td.register_func("tvm_callback_cuda_postproc", lambda source, target: source + "// seen\n")
    try:
        assert td.compile(scaled(), "cuda").source.endswith("// seen\n")
    finally:
        td.remove_global_func("tvm_callback_cuda_postproc")
    assert entries(cache) == before


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: b"",
        lambda file: file[:-100],
        lambda file: file[:-900] + bytes([file[-900] ^ 4]) + file[-899:],
        lambda file: seal(b"TREADLEC", 999, b"from the future"),
    ],
    ids=["empty", "short", "flipped", "newer"],
)
def test_a_damaged_entry_is_compiled_and_written_again(cache, damage):
    td.compile(scaled())
    (entry,) = entries(cache)
    whole = entry.read_bytes()
    entry.write_bytes(damage(whole))
    assert_scales(td.compile(scaled()))
    assert entry.read_bytes() == whole


@pytest.mark.parametrize("obstacle", ["file", "tally", "entry", "read-only"])
def test_a_cache_that_cannot_be_written_costs_only_a_compile(cache, obstacle, monkeypatch):
    td.compile(scaled())
    (entry,) = entries(cache)
    entry.unlink()
    if obstacle == "file":
        monkeypatch.setenv("TREADLE_CACHE_DIR", str(cache / "treadle.tally" / "below"))
    elif obstacle == "tally":
        (cache / "treadle.tally").unlink()
        (cache / "treadle.tally").mkdir()
    elif obstacle == "entry":
        os.mkfifo(entry)
    else:
        cache.chmod(0o500)
    assert_scales(td.compile(scaled()))
    cache.chmod(0o700)


def test_the_entries_used_longest_ago_make_room_and_other_files_stay(cache, monkeypatch):
    td.compile(scaled(2))
    (favourite,) = entries(cache)
    others = [cache / "notes.treadle", cache / "0123456789abcdef.txt"]
    old = [cache / f"{number:016x}.treadle{'.1-1.tmp' if number == 0 else ''}" for number in range(10)]
    for age, path in enumerate([favourite, *others, *old]):
        if path != favourite:
            path.write_bytes(bytes(200_000))
        os.utime(path, (age, age))
    (cache / "treadle.tally").unlink()
    monkeypatch.setenv("TREADLE_CACHE_MB", "1")
    td.compile(scaled(2))
    td.compile(scaled(3))
    assert [path.exists() for path in old] == [False] * 7 + [True] * 3
    assert favourite.exists() and all(path.exists() for path in others)


def test_the_settings_choose_the_place_or_none(cache, tmp_path, monkeypatch):
    for name, value, folder in [
        ("TREADLE_CACHE", "0", None),
        ("TREADLE_CACHE_MB", "0", None),
        ("XDG_CACHE_HOME", tmp_path / "xdg", tmp_path / "xdg/treadle"),
        ("HOME", tmp_path / "home", tmp_path / "home/.cache/treadle"),
    ]:
        with monkeypatch.context() as patch:
            if folder:
                patch.delenv("TREADLE_CACHE_DIR")
                patch.delenv("XDG_CACHE_HOME", raising=False)
            patch.setenv(name, str(value))
            td.compile(scaled())
        assert not cache.exists() and (not folder or len(entries(folder)) == 1)
    for name, value in [("TREADLE_CACHE", "off"), ("TREADLE_CACHE_MB", "1G"), ("TREADLE_CACHE_MB", "-1")]:
        with monkeypatch.context() as patch, pytest.raises(td.ArgumentError, match=f"{name} is `{value}`"):
            patch.setenv(name, value)
            td.compile(scaled())


# The padding makes each entry large, so that the cache overflows all the time.
WORKER = """
import random, resource, signal, sys
import numpy as np
import treadle as td

seed, rounds, fate = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
x, y = np.arange(-5, 6, dtype="int32"), np.zeros(11, "int32")
if fate in ("dies writing", "disk is full"):
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL if fate == "dies writing" else signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
for factor in [100 + seed, *random.Random(seed).choices(range(2, 30), k=rounds)]:
    A = td.te.placeholder((11,), "int32", "A")
    B = td.te.compute((11,), lambda i: A[i] * factor)
    td.compile(td.te.create_prim_func([A, B]).with_attr("padding", "x" * 60_000))(x, y)
    assert (y == x * factor).all()
    print(factor, flush=True)
"""


def test_eight_processes_share_a_cache_while_some_are_killed(cache):
    rounds = int(os.environ.get("TREADLE_TEST_CACHE_ROUNDS", "25"))

    def start(seed, fate):
        command = [sys.executable, "-c", WORKER, str(seed), str(10**5 if fate == "is killed" else rounds), fate]
        return subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"TREADLE_CACHE_MB": "1"})

    fates = ["is killed", "is killed", "dies writing", "disk is full", *["lives"] * 4]
    workers = [start(seed, fate) for seed, fate in enumerate(fates)]
    for count, victim in enumerate(workers[:2], 1):
        assert all(victim.stdout.readline() for _ in range(count * rounds // 3))
        victim.kill()
    workers.append(start(2, "lives"))  # it asks for the entry that was cut short
    lines = [len(worker.communicate()[0].split()) for worker in workers]
    assert [worker.returncode for worker in workers] == [-signal.SIGKILL] * 2 + [-signal.SIGXFSZ] + [0] * 6
    assert lines[3:] == [rounds + 1] * 6
    # Each writer that raced with the last trim may have added one entry more.
    assert 0 < sum(path.stat().st_size for path in cache.iterdir()) < 2**20 + 2 * 70_000
