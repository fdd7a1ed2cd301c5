import json
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from treadle._bench import WORKLOADS, Trial, WrongResult, find_workload, method, open_machine, other_gpus, peers
from treadle._bench.machines import copy_kernel
from treadle._bench.report import Bar, Report, Row

SMALL_SIZES = {
    "permute_and_pad": (12, 35),
    "int4_decode": (96, 37),
    "int3_decode": (47, 47),
    "int4_matmul": (3, 5, 256),
    "convolution": (2, 5, 3),
}


def shrunk(workload):
    return replace(workload, sizes=SMALL_SIZES.get(workload.program.__name__, (37, 19, 45)[: len(workload.sizes)]))


SMALL = {(small.device, small.name): small for small in map(shrunk, WORKLOADS)}


@pytest.fixture(autouse=True)
def little_data(monkeypatch):
    monkeypatch.setattr(method, "ROTATION_BYTES", 1)


def trial_of(request, workload):
    if workload.device == "cuda":
        request.getfixturevalue("cuda_torch")
    return Trial(open_machine(workload.device), workload)


@pytest.mark.parametrize("workload", SMALL.values(), ids=map(": ".join, SMALL))
def test_each_program_agrees_with_its_reference(run, workload):
    trial = Trial(open_machine("cpu"), workload)
    *inputs, out = arrays = trial.sets[0]
    expected = workload.reference(np, *(x.astype("float32") if x.dtype == ml_dtypes.bfloat16 else x for x in inputs))
    for symbolic in (False, True) if workload.section == "A" else (False,):
        out[...] = 77
        run(workload.function(symbolic), "cuda" if workload.device == "cuda" else "llvm", *trial.arguments(arrays))
        method.check_result(out, expected, workload.tolerance)


def test_a_compiled_program_is_checked_and_timed(request, build, target):
    workload = next(each for each in SMALL.values() if each.device == ("cuda" if target == "cuda" else "cpu"))
    trial = trial_of(request, workload)
    if target in ("llvm", "cuda"):
        assert trial.time_compiled(build(workload.function(), target)) > 0
    else:
        assert other_gpus.time_on(target, trial) > 0


@pytest.mark.parametrize("workload", SMALL.values(), ids=map(": ".join, SMALL))
def test_the_peers_agree_with_the_reference(request, torch, workload):
    trial = trial_of(request, workload)
    assert peers.time_torch(trial) > 0
    assert workload.device == "cuda" or peers.time_numpy(trial) > 0


@pytest.mark.parametrize("name", ["add", "exp"])
def test_one_wrong_element_is_caught_before_timing(name):
    trial = Trial(open_machine("cpu"), shrunk(find_workload("cpu", name)))

    def nearly_right(*arrays):
        trial.workload.reference(np, *arrays[:-1], out=arrays[-1])
        arrays[-1][20] += 0.01

    with pytest.raises(WrongResult, match="1 elements are wrong"):
        trial.time_compiled(nearly_right)


def test_the_floor_copies_everything(call):
    source = np.arange(3072, dtype="float32")
    on_cpu, on_gpu = np.zeros_like(source), np.zeros_like(source)
    open_machine("cpu").copier(3072)(source, on_cpu)
    np.testing.assert_array_equal(on_cpu, source)
    kernel = copy_kernel(3072)
    assert "4*" in kernel.source.replace(" ", "")  # through a pointer to float4 or uint4
    call(kernel, "cuda", source, on_gpu)
    np.testing.assert_array_equal(on_gpu, source)


def test_a_report_holds_times_to_their_bars_and_survives_a_failure(tmp_path, capsys):
    row = Row("A", "add", [Bar("floor", 1.1), Bar("best peer", 1), Bar("tvm", 1)])
    row.seconds = {"treadle": 3.0, "floor": 2.0, "numpy": 12.0, "torch": 6.0}
    with row.attempt("tvm"):
        raise RuntimeError("it broke")
    report = Report(tmp_path, "a machine")
    report.add(row)
    report.finish()
    (saved,) = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert [bar["ratio"] for bar in saved["bars"]] == [1.5, 0.5, None]
    assert saved["errors"] == {"tvm": "RuntimeError: it broke"}
    assert "1 bars met, 1 missed, 1 not measured" in capsys.readouterr().out
