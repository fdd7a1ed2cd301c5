"""A script for a Python that has apache-tvm: compiles one of the programs there, and perhaps times it on the CPU."""

import importlib
import itertools
import json
import sys
import types
from typing import Any

import numpy as np
import tvm

# This folder is on the path, as the script's own. Its package cannot be imported here.
method = importlib.import_module("method")
programs = importlib.import_module("programs")
references = importlib.import_module("references")


def build_tensors(request: dict[str, Any]) -> Any:
    te = types.SimpleNamespace(**vars(tvm.te), reinterpret=tvm.tirx.reinterpret)
    return getattr(programs, request["program"])(te, request["dtype"], *request["sizes"])


def schedule_for_cpu(function: Any) -> Any:
    """TVM has no rule for these on a CPU, so do what a user would: inline, run in parallel, vectorise."""
    schedule = tvm.s_tir.Schedule(function)
    *producers, last = schedule.get_child_blocks(schedule.get_sblock("root"))
    for block in [*producers, last]:
        is_spatial = all(axis.iter_type == 0 for axis in schedule.get(block).iter_vars)
        loops = list(schedule.get_loops(block))
        if is_spatial and block is not last:
            schedule.compute_inline(block)
            continue
        if is_spatial:
            loops[-1:] = schedule.split(loops[-1], [None, min(int(schedule.get(loops[-1]).extent), 16)])
            schedule.vectorize(loops[-1])
        schedule.parallel(loops[0])
    return schedule.mod


def compile_program(request: dict[str, Any]) -> Any:
    function = tvm.te.create_prim_func(build_tensors(request))
    if request["target"] == "llvm":
        target = tvm.target.Target({"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()})
        executable = tvm.compile(schedule_for_cpu(function), target=target)
        return executable["main"]  # machine code is made on this first lookup
    dlight = importlib.import_module("tvm.s_tir.dlight")
    with tvm.target.Target({"kind": "cuda", "arch": "sm_90"}) as target:
        module = dlight.ApplyDefaultSchedule(dlight.gpu.Transpose(), dlight.gpu.Fallback())(
            tvm.IRModule({"main": function})
        )
    source = tvm.compile(module, target=target).mod.imports[0].inspect_source()
    return importlib.import_module("tvm.support.nvcc").compile_cuda(source, "cubin", "sm_90", compiler="nvrtc")


def time_program(request: dict[str, Any]) -> float:
    fills = itertools.chain(request["values"], itertools.repeat("any"))
    arrays = [
        method.random_array([int(extent) for extent in tensor.shape], str(tensor.dtype), fill)
        for tensor, fill in zip(build_tensors(request), fills, strict=False)
    ]
    count = method.set_count(sum(array.nbytes for array in arrays))
    sets = [[tvm.runtime.tensor(array) for array in arrays] for _ in range(count)]
    function = compile_program(request)
    function(*sets[0])
    inputs = [array.view("int32") if array.dtype == "uint32" else array for array in arrays[:-1]]
    expected = getattr(references, request["program"])(np, *inputs)
    method.check_result(sets[0][-1].numpy(), expected, request["tolerance"])
    return float(method.time_on_cpu(function, sets))


def main(request: dict[str, Any]) -> dict[str, float]:
    if request["runs"]:
        return {"run": time_program(request)}
    compile_program(request)
    return {"compile": method.median_seconds(lambda: method.seconds_of(lambda: compile_program(request)))}


if __name__ == "__main__":
    print(json.dumps(main(json.loads(sys.argv[1]))))
