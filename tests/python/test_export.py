"""Libraries: `export_library`, and `load_module`. test_installed.py calls them from C and C++."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from stored_files import seal, unseal
from targets import needs

import treadle as td
from treadle import te
from treadle.script import from_source

DATA = Path(__file__).parent / "data"


@pytest.fixture
def runnable(target):
    """A target whose libraries can run here."""
    if target == "metal" or td.device(target).is_simulated:
        pytest.skip(f"libraries for {target} need a real device and a runtime")
    return target


@pytest.fixture
def reloaded(tmp_path):
    def reloaded(executable):
        executable.export_library(tmp_path / "library.tdl")
        return td.load_module(tmp_path / "library.tdl")

    return reloaded


def values(*shape, dtype="float32"):
    return (np.random.default_rng(0).permutation(np.prod(shape)).reshape(shape) - 20).astype(dtype)


def scaled(factor=3, dtype="int32"):
    A = te.placeholder((te.var("m"), te.var("n")), dtype, "A")
    return te.create_prim_func([A, te.compute(A.shape, lambda i, j: A[i, j] * factor, "B")])


@pytest.fixture(scope="module")
def library_bytes(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "iota.tdl"
    td.compile(te.create_prim_func([te.compute((5,), lambda i: i - 2)])).export_library(path)
    return path.read_bytes()


def test_a_library_has_every_variant_of_every_function(runnable, reloaded, call):
    A, shift = te.placeholder((te.var("m"), te.var("n")), "int32", "A"), te.var("shift")
    k = te.reduce_axis((0, A.shape[1]))
    sums = te.compute(A.shape[:1], lambda i: te.sum(A[i, k] + shift, k))
    module = td.IRModule({"triple": scaled(), "sums": te.create_prim_func([A, shift, sums])})
    executable = td.compile(module, runnable)
    library = reloaded(executable["sums"])
    assert (library.function_names, library.entry_name) == (["sums", "triple"], "sums")
    assert library.source == executable.source
    for columns in (8, 7):
        a, b, c = values(5, columns, dtype="int32"), np.zeros((5, columns), "int32"), np.zeros(5, "int32")
        call(library["triple"], runnable, a, b)
        call(library, runnable, a, -4, c)
        np.testing.assert_array_equal(b, a * 3)
        np.testing.assert_array_equal(c, (a - 4).sum(1))


def test_a_library_takes_unaligned_and_in_place_calls_and_refuses_misfits(reloaded):
    library = reloaded(td.compile(scaled()))
    memory = values(36, dtype="int32")
    a = memory[1:].reshape(5, 7)
    library(a, a)
    np.testing.assert_array_equal(memory[1:], values(36, dtype="int32")[1:] * 3)
    with pytest.raises(td.ArgumentError, match=r"`B` of `main` must have shape \(m, n\) where m = 5"):
        library(a, np.zeros((4, 7), "int32"))
    with pytest.raises(td.ArgumentError, match="comes from a library"):
        library.explain()


def test_a_library_keeps_the_hosts_steps_and_the_kernels_messages(reloaded):
    program = from_source("""
@T.prim_func
def main(A: T.Buffer((5,), "float64"), B: T.Buffer((5,), "float64"), rounds: T.int32):
    assert rounds >= 0, "rounds is negative"
    Kept = T.alloc_buffer((5,), "float64")
    for i in T.parallel(5):
        assert A[i] != 0, "a zero"
        Kept[i] = T.atan(A[i]) + T.call_pure_extern("float64", "cbrt", A[i])
    for turn in range(rounds):
        if turn % 2 == 0:
            T.call_packed("test.accumulate", Kept, B, turn, "text")
""")
    library = reloaded(td.compile(program))
    a, b, seen = values(5, dtype="float64"), np.zeros(5), []

    def accumulate(kept, total, *rest):
        seen.append(rest)
        total.copyfrom(total.numpy() + kept.numpy())

    td.register_func("test.accumulate", accumulate)
    library(a, b, 4)
    td.remove_global_func("test.accumulate")
    assert seen == [(0, "text"), (2, "text")]
    np.testing.assert_allclose(b, 2 * (np.arctan(a) + np.cbrt(a)), rtol=1e-14)
    with pytest.raises(td.ArgumentError, match="rounds is negative"):
        library(a, b, -1)
    with pytest.raises(td.ArgumentError, match=r":7:9: a zero"):
        library(a * 0, b, 0)


@needs("cuda")
def test_a_cuda_library_with_tensor_maps_survives_and_runs_on_its_gpu(reloaded, call, tmp_path):
    A, B = (te.placeholder((256, 256), "float16", name) for name in "AB")
    k = te.reduce_axis((0, 256))
    C = te.compute((256, 256), lambda i, j: te.sum(A[i, k].astype("float32") * B[j, k].astype("float32"), k))
    library = reloaded(td.compile(te.create_prim_func([A, B, C]), "cuda -arch=sm_90a"))
    assert "cp.async.bulk.tensor" in library.source
    library.export_library(tmp_path / "again.tdl")
    assert (tmp_path / "again.tdl").read_bytes() == (tmp_path / "library.tdl").read_bytes()
    a, b = np.random.default_rng(0).integers(-4, 5, (2, 256, 256)).astype("float16")
    c = np.zeros((256, 256), "float32")
    if td.cuda().is_simulated:
        with pytest.raises(td.DeviceError, match="simulator cannot run a function from a library"):
            call(library, "cuda", a, b, c)
    elif td.cuda().compute_version == "9.0":
        call(library, "cuda", a, b, c)
        np.testing.assert_array_equal(c, a.astype("float32") @ b.T.astype("float32"))


@needs("cuda")
def test_a_cuda_library_for_another_gpu_says_which_target_would_run(reloaded, call):
    if td.cuda().is_simulated or td.cuda().compute_version != "9.0":
        pytest.skip("needs a GPU of sm_90")
    library = reloaded(td.compile(scaled(), "cuda -arch=sm_80"))
    with pytest.raises(td.DeviceError, match=r"(?s)another kind of GPU.*-arch=sm_90a"):
        call(library, "cuda", values(5, 7, dtype="int32"), np.zeros((5, 7), "int32"))


def test_a_library_is_divided_for_the_cores_that_its_target_names(reloaded):
    A, B, k = te.placeholder((512, 512)), te.placeholder((512, 512)), te.reduce_axis((0, 512))
    product = te.create_prim_func([A, B, te.compute(A.shape, lambda i, j: te.sum(A[i, k] * B[k, j], k))])
    a, b = np.random.default_rng(0).integers(-4, 5, (2, 512, 512)).astype("float32")
    tasks = []
    for cores in (2, 24):
        library, c = reloaded(td.compile(product, f"llvm -num-cores={cores}")), np.zeros_like(a)
        library(a, b, c)
        np.testing.assert_array_equal(c, a @ b)
        tasks.append(max(map(int, re.findall(r"@treadle_parallel_for\(.*?, i64 (\d+)", library.source))))
    assert 2 <= tasks[0] < 16 <= tasks[1]


def test_a_librarys_jump_tables_strings_and_outside_calls_are_linked(reloaded):
    cases = "".join(
        f"""
        {"elif" if case else "if"} A[i] == {case}:
            B[{case * 3 % 8}] = T.call_extern("int32", "atoi", "{-11 * case - 5}")"""
        for case in range(8)
    )
    program = from_source(f"""
@T.prim_func
def main(A: T.Buffer((8,), "int32"), B: T.Buffer((8,), "int32"), n: T.int32):
    for i in range(n):{cases}
""")
    b = np.zeros(8, "int32")
    reloaded(td.compile(program))(np.arange(8, dtype="int32"), b, 8)
    np.testing.assert_array_equal(b[np.arange(8) * 3 % 8], -11 * np.arange(8) - 5)


@needs("vulkan")
def test_a_variant_that_cannot_be_compiled_fails_only_the_calls_that_need_it(reloaded, call):
    library = reloaded(td.compile(scaled(), "vulkan -supports_int64=0"))
    a, b = values(5, 7, dtype="int32"), np.zeros((5, 7), "int32")
    call(library, "vulkan", a, b)
    np.testing.assert_array_equal(b, a * 3)


def test_a_library_of_format_1_still_runs(runnable, call):
    """data/library_version_1.py says what is in it."""
    library = td.load_module(DATA / f"library_version_1.{runnable.split()[0]}.tdl")
    if runnable == "cuda" and td.cuda().compute_version != "9.0":
        pytest.skip("it is for sm_90")
    for n in (12, 13):
        a, b = values(3, n), np.zeros((3, n), "float32")
        call(library, runnable, a, 3, 0.5, b)
        np.testing.assert_array_equal(b, (a[:, ::-1] * 0.5 + 1) * 2)
    with pytest.raises(td.ArgumentError, match="rounds is negative"):
        call(library, runnable, a, -1, 0.5, b)


@pytest.mark.parametrize("kind", ["llvm", "cuda", "opencl", "vulkan"])
def test_a_library_of_format_1_opens_with_no_device(kind):
    assert td.load_module(DATA / f"library_version_1.{kind}.tdl").function_names == ["main"]


@pytest.mark.parametrize(
    ("kind", "reason"), [("metal", "no runtime for Metal"), ("llvm -mtriple=aarch64-linux-gnu", "only source")]
)
def test_what_has_no_machine_code_is_not_exported(kind, reason, tmp_path):
    with pytest.raises(td.ProgramError, match=f"cannot export `main`: .*{reason}"):
        td.compile(scaled(), kind).export_library(tmp_path / "library.tdl")
    assert os.listdir(tmp_path) == []


def refusal(file, folder, kind=td.ArgumentError):
    (folder / "bad.tdl").write_bytes(file)
    with pytest.raises(kind) as caught:
        td.load_module(folder / "bad.tdl")
    return str(caught.value)


def test_any_damage_is_found(library_bytes, tmp_path):
    for place in [*range(30), *range(30, len(library_bytes), 23), len(library_bytes) - 1]:
        assert "bad.tdl` is damaged: it is cut short" in refusal(library_bytes[:place], tmp_path)
        flipped = bytearray(library_bytes)
        flipped[place] ^= 1 << place % 8
        assert ("is damaged" if place >= 8 else "is not a treadle library") in refusal(flipped, tmp_path)
    assert "other bytes follow" in refusal(library_bytes + b"\0", tmp_path)
    magic, version, contents = unseal(library_bytes)
    assert "is damaged" in refusal(seal(magic, version, contents[: len(contents) // 2]), tmp_path)


def test_a_newer_library_asks_for_an_upgrade(library_bytes, tmp_path):
    magic, version, contents = unseal(library_bytes)
    assert seal(magic, version, contents) == library_bytes
    message = refusal(seal(magic, version + 1, b"anything"), tmp_path)
    assert f"has format version {version + 1}" in message and "upgrade" in message


def test_a_library_names_the_feature_that_the_processor_lacks(library_bytes, tmp_path):
    magic, version, contents = unseal(library_bytes)
    file = seal(magic, version, contents.replace(b"\x0cpopcnt", b"\x0cavx999"))
    assert "processor lacks avx999" in refusal(file, tmp_path, td.DeviceError)


def test_a_path_that_will_not_do_is_named_and_nothing_is_lost(tmp_path):
    executable = td.compile(te.create_prim_func([te.compute((5,), lambda i: i)]))
    os.mkfifo(tmp_path / "pipe")
    for path, reason in [("no/file", "No such file"), ("", "not a plain file"), ("pipe", "not a plain file")]:
        with pytest.raises(td.ArgumentError, match=f"cannot read `{tmp_path}.*{reason}"):
            td.load_module(tmp_path / path)
        with pytest.raises(td.ArgumentError, match=f"cannot write `{tmp_path}.*{reason}"):
            executable.export_library(tmp_path / path)
    (tmp_path / "real").write_text("old")
    (tmp_path / "link").symlink_to("real")
    executable.export_library(str(tmp_path / "link"))
    assert td.load_module(tmp_path / "real").entry_name == "main" and (tmp_path / "link").is_symlink()
    assert sorted(os.listdir(tmp_path)) == ["link", "link.h", "pipe", "real"]


def test_an_export_replaces_only_its_own_header_and_keeps_permissions(tmp_path):
    executable = td.compile(te.create_prim_func([te.compute((5,), lambda i: i)]))
    library, header = tmp_path / "kernels", tmp_path / "kernels.h"
    header.write_text("int mine(void);")
    with pytest.raises(td.ArgumentError, match=r"would replace `.*kernels\.h`, which treadle did not write"):
        executable.export_library(library)
    assert header.read_text() == "int mine(void);" and not library.exists()
    header.unlink()
    executable.export_library(library)
    library.chmod(0o600)
    executable.export_library(library)
    assert library.stat().st_mode & 0o777 == 0o600
