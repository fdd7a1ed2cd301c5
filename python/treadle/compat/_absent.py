"""The parts of TVM that treadle does not offer, and what to use in their place."""

_GRAPHS = "treadle compiles tensor functions, not graphs; write each one with `tvm.te` or `tvm.script`"
_SEARCH = "compile the function with no schedule, and it gets one; or write one with `tvm.tir.Schedule`"
_LIBRARIES = "register a Python function that calls the library, and use `call_packed`"
_REMOTE = "run the program on the machine that has the device"
_LINKING = "treadle needs no other compiler; `export_library` writes a file that `load_module` and C programs read"

# These import, as does anything inside them, so that a program fails only where it uses one.
MODULES = {
    "tvm.topi": "write the operator with `tvm.te.compute`",
    **dict.fromkeys(["tvm.relax", "tvm.relay", "tvm.script.relax"], _GRAPHS),
    **dict.fromkeys(["tvm.contrib.graph_executor", "tvm.contrib.graph_runtime", "tvm.runtime.vm"], _GRAPHS),
    **dict.fromkeys(["tvm.autotvm", "tvm.auto_scheduler", "tvm.meta_schedule", "tvm.s_tir.meta_schedule"], _SEARCH),
    **dict.fromkeys(["tvm.rpc", "tvm.micro", "tvm.contrib.hexagon", "tvm.contrib.ndk"], _REMOTE),
    **{f"tvm.contrib.{name}": _LIBRARIES for name in ("cblas", "cublas", "cudnn", "cutlass", "mkl", "random")},
    **dict.fromkeys(["tvm.contrib.clang", "tvm.support.clang"], _LINKING),
    "tvm.contrib.download": "use `urllib.request`",
    "tvm.te.hybrid": "write the function with `tvm.script`",
}

# By the name's last part, since most are in several modules.
_NAMES = {
    "gradient": "write the derivative with `tvm.te.compute`",
    "call_llvm_intrin": "use the math functions, or `call_extern`",
    "call_llvm_pure_intrin": "use the math functions, or `call_pure_extern`",
    "register_intrin_lowering": "call the function by `call_pure_extern`",
    "load_json": "read a script with `tvm.script.from_source`",
    "save_json": "keep the text that `.script()` gives",
    **dict.fromkeys(["AutoInlineElemWise", "AutoInlineInjective"], "call `compute_inline` on each such stage"),
    # Of a TE schedule and its stages.
    "all_iter_vars": "use `leaf_iter_vars`, `op.axis` and `op.reduce_axis`",
    "create_group": "call `compute_at` on each stage of the group",
    "env_threads": "`bind` an axis of each stage to the thread axis",
    "prefetch": "leave it out, or copy the tile with `cache_read` and `compute_at`",
    "rolling_buffer": "use `compute_at` alone, which recomputes the overlap",
    "stage_map": "use `s[tensor]` or `s.stages`",
    "transform_layout": "call it on `tvm.tir.Schedule(tvm.te.create_prim_func(...))`",
}

# For any other name in one of these modules.
_MEMBERS = {
    "cc": _LINKING,
    "transform": "`tvm.compile` does all the lowering, and a pass of your own is made by `prim_func_pass`",
    "gpu": "`Fallback` takes any function, and so does `tvm.compile`",
}


def advice_for_module(name: str) -> str | None:
    """None unless the module is, or is inside, one of `MODULES`."""
    return next((advice for module, advice in MODULES.items() if f"{name}.".startswith(f"{module}.")), None)


def advice_for_member(module: str, name: str) -> str:
    return _NAMES.get(name) or _MEMBERS.get(module.rpartition(".")[2]) or "docs/tvm.md lists what treadle has"
