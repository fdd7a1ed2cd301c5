"""The `tvm` alias and the command line. The alias lasts for a process, so these start their own."""

import subprocess
import sys
import textwrap
from pathlib import Path

import pytest


@pytest.fixture
def python(tmp_path):
    """`python(*arguments, name=text, ...)` writes each text to `name.py`, and runs Python beside them."""

    def python(*arguments, **files):
        for name, text in files.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(text))
        return subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True, check=False)

    return python


@pytest.fixture
def treadle_run(python):
    return lambda program, *arguments, **files: python(
        "-m", "treadle", "run", "program.py", *arguments, program=program, **files
    )


def test_importing_compat_changes_nothing_until_it_is_installed(python):
    program = """
        import sys
        finders = list(sys.meta_path)
        import treadle.compat
        assert sys.meta_path == finders and not hasattr(treadle.Tensor, "asnumpy")
        treadle.compat.install()
        treadle.compat.install()
        import tvm
        print(tvm.IRModule is treadle.IRModule, len(sys.meta_path) - len(finders))
    """
    assert python("program.py", program=program).stdout == "True 1\n"


def test_installing_after_another_tvm_was_imported_is_refused(python):
    result = python("-c", "import tvm, treadle.compat; treadle.compat.install()", tvm="")
    assert "`tvm` has been imported already" in result.stderr


def test_the_pytest_plugin_installs_the_alias_before_conftest_loads(python, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    test = "from conftest import tvm\ndef test_it(): assert tvm.cpu().exist"
    result = python("-m", "pytest", "-q", "-p", "treadle.compat", conftest="import tvm", test_it=test)
    assert "1 passed" in result.stdout, result.stdout + result.stderr


def test_the_tests_that_are_written_for_tvm_pass(python, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    result = python("-m", "pytest", "-q", "-p", "treadle.compat", Path(__file__).parent / "as_tvm")
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_decorators_parameters_and_fixtures_choose_the_cases(python, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("TREADLE_SIMULATE", "cuda")
    monkeypatch.setenv("TVM_TEST_TARGETS", "llvm;cuda")
    test = """
        import tvm.testing as tt

        n = tt.parameter(by_dict={"one": 1, "two": 2})
        a, b = tt.parameters((1, -1), (5, -5))

        @tt.fixture(cache_return_value=True)
        def doubled(n): return 2 * n

        def test_all(target, dev): assert dev.type == {"llvm": "cpu"}.get(target, target)
        def test_fixture(n, doubled): assert doubled == n + n
        def test_rows(a, b): assert a == -b
        def test_column(b): pass

        class TestInClass:
            m = tt.parameter(7)
            def test_it(self, m): assert m == 7

        @tt.parametrize_targets("llvm", "rocm -mcpu=gfx90a")
        def test_listed(target, dev): assert dev.exist

        @tt.exclude_targets("llvm")
        def test_excluded(target): pass

        @tt.known_failing_targets("cuda")
        def test_failing(target): assert target != "cuda"

        @tt.requires_gpu
        @tt.requires_cuda_compute_version(7)
        def test_gpu(): assert tt.env.has_cuda() and not tt.env.has_rocm()

        @tt.requires_rocm
        def test_rocm(): pass

        @tt.requires_cuda_compute_version(99)
        def test_future(): pass
    """
    conftest = "pytest_plugins = ['tvm.testing.plugin']"
    result = python("-m", "pytest", "-v", "--strict-markers", "-p", "treadle.compat", test_it=test, conftest=conftest)
    cases = [
        line.rpartition("::")[2].split(" (")[0].split("  ")[0] for line in result.stdout.splitlines() if "::" in line
    ]
    assert [case.removesuffix(" PASSED") for case in cases] == [
        *("test_all[llvm]", "test_all[cuda]", "test_fixture[one]", "test_fixture[two]"),
        *("test_rows[1--1]", "test_rows[5--5]", "test_column[-1]", "test_column[-5]", "test_it[7]"),
        *("test_listed[llvm]", "test_listed[rocm -mcpu=gfx90a] SKIPPED", "test_excluded[cuda]"),
        *("test_failing[llvm]", "test_failing[cuda] XFAIL", "test_gpu", "test_rocm SKIPPED", "test_future SKIPPED"),
    ], result.stdout + result.stderr


def test_programs_of_every_era_run(treadle_run):
    result = treadle_run("""
        import numpy as np
        import tvm
        import tvm.testing
        from tvm import dlight, s_tir, te, tir
        from tvm.script import ir as I, tir as T, tirx

        @tvm.script.ir_module
        class Old:
            @T.prim_func
            def double(A: T.Buffer((5,), "float32"), B: T.Buffer((5,), "float32")):
                for i in range(5):
                    with T.block("B"):
                        vi = T.axis.remap("S", [i])
                        B[vi] = A[vi] * 2.0

        x = np.arange(5, dtype="float32") - 2
        a, b = tvm.nd.array(x, ctx=tvm.cpu(0)), tvm.nd.empty((5,), "float32", tvm.cpu(0))
        tvm.build(Old, target="llvm")["double"](a, b)
        tvm.testing.assert_allclose(b.asnumpy(), x * 2)

        A = te.placeholder((5,), name="A")
        function = te.create_prim_func([A, te.compute(A.shape, lambda i: tvm.tirx.max(A[i], 0), name="B")])
        b = tvm.runtime.empty(A.shape)
        tvm.compile(function, "llvm")(tvm.runtime.tensor(x, device=tvm.cpu()), b)
        tvm.testing.assert_allclose(b.numpy(), np.maximum(x, 0))

        with tvm.target.Target("nvidia/nvidia-a100"):
            scheduled = dlight.ApplyDefaultSchedule(dlight.gpu.Fallback())(tvm.IRModule({"main": function}))
            new = tvm.compile(scheduled).mod.imports[0].inspect_source()
        old = tvm.build(scheduled, "nvidia/nvidia-a100").imported_modules[0].get_source()
        assert "__global__" in new and new == old
        assert tir.Schedule is s_tir.Schedule and issubclass(tir.ScheduleError, tvm.TVMError)
        assert tvm.gpu(1) == tvm.cuda(1)
        try:
            tvm.testing.assert_allclose(np.zeros(3), np.zeros(1))
        except AssertionError:
            print("done")
    """)
    assert result.stdout == "done\n", result.stderr


def test_a_missing_name_says_that_treadle_lacks_it(treadle_run):
    result = treadle_run("""
        import tvm
        for line in ["tvm.te.placeholdr", "import tvm.nowhere", "from tvm.ir import load_json"]:
            try:
                exec(line)
            except (AttributeError, ImportError) as error:
                print(error)
    """)
    assert result.stdout.splitlines() == [
        "treadle stands in for TVM here, and has no `tvm.te.placeholdr`",
        "help: did you mean `placeholder`?",
        "treadle stands in for TVM here, and has no `tvm.nowhere`",
        "help: docs/tvm.md lists what treadle has",
        "treadle stands in for TVM here, and has no `tvm.ir.load_json`",
        "help: read a script with `tvm.script.from_source`",
    ]


def test_a_program_can_ask_which_modules_exist(treadle_run):
    program = "from importlib.util import find_spec; print(find_spec('tvm.relax'), find_spec('tvm.te').name)"
    assert treadle_run(program).stdout == "None tvm.te\n"


def test_constructors_the_version_and_a_built_functions_name_are_there(treadle_run):
    result = treadle_run("""
        import tvm
        from tvm import te, tir

        def element(i):
            return tir.Select(i < tir.IntImm("int32", 2), tir.Cast("float32", i), tir.FloatImm("float32", -0.5))

        built, out = tvm.build(te.create_prim_func([te.compute((3,), element)]), name="fill"), tvm.nd.empty(3)
        built["fill"](out)
        print(built.entry_name, out.numpy().tolist(), int(tvm.__version__.split(".")[1]) >= 19)
    """)
    assert result.stdout == "fill [0.0, 1.0, -0.5] True\n", result.stderr


def test_a_file_can_run_its_own_tests(treadle_run, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    result = treadle_run("""
        import tvm.testing
        def test_right(): assert tvm.cpu().exist
        def test_wrong(): assert not tvm.cpu().exist
        if __name__ == "__main__":
            tvm.testing.main()
    """)
    assert result.returncode == 1 and "1 failed, 1 passed" in result.stdout


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_child_processes_have_the_alias(treadle_run, method):
    program = """
        import multiprocessing, sys
        from tvm.script import tirx

        def report():
            import tvm
            print(tvm.cpu().type, tirx.__name__)

        if __name__ == "__main__":
            child = multiprocessing.get_context(sys.argv[1]).Process(target=report)
            child.start()
            child.join()
    """
    result = treadle_run(program, method)
    assert result.stdout == "cpu treadle.script.tirx\n", result.stderr


def test_a_program_gets_its_arguments_its_neighbours_and_its_exit_status(treadle_run):
    program = "import sys, neighbour; print(__name__, sys.argv, neighbour.x); sys.exit(3)"
    result = treadle_run(program, "--help", "a b", neighbour="x = 1")
    assert (result.stdout, result.returncode) == ("__main__ ['program.py', '--help', 'a b'] 1\n", 3)


def test_an_error_in_a_tensor_program_is_shown_with_no_traceback(treadle_run):
    result = treadle_run("from tvm import te\nte.placeholder((4,), 'float33')\n")
    assert result.returncode == 1
    assert result.stderr.startswith("program.py:2:1: error: ")
    assert "Traceback" not in result.stderr


def test_an_error_keeps_its_notes(treadle_run):
    result = treadle_run("""
        import tvm
        try:
            tvm.te.placeholder((4,), "float33")
        except tvm.TVMError as error:
            error.add_note("while making the input")
            raise
    """)
    assert result.stderr.startswith("program.py:4:") and result.stderr.endswith("\nwhile making the input\n")


def test_any_other_error_shows_only_the_programs_own_frames(treadle_run):
    result = treadle_run("from tvm import te\nte.compute((4,), lambda i: 1 / 0)\n")
    assert result.returncode == 1
    assert [line.split(",")[0] for line in result.stderr.splitlines() if "File" in line] == ['  File "program.py"'] * 2
    assert result.stderr.endswith("ZeroDivisionError: division by zero\n")


def test_a_missing_file_is_a_usage_error(python):
    result = python("-m", "treadle", "run", "nowhere.py")
    assert result.returncode == 2
    assert "there is no file named nowhere.py" in result.stderr
