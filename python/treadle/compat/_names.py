"""What each module of TVM holds, in all eras at once."""

from collections.abc import Callable, Mapping
from types import ModuleType

import treadle as td
from treadle import _operators, dlight, script, te
from treadle.compat import (
    _build,
    _calls,
    _devices,
    _functors,
    _ir_builder,
    _nodes,
    _nvcc,
    _passes,
    _spellings,
    _tensor_intrin,
    _testing,
    _utils,
)
from treadle.script import layout, tile


def _from(module: ModuleType, names: str = "") -> dict[str, object]:
    """The named members, or else all that are public."""
    return {name: getattr(module, name) for name in names.split() or module.__all__}


_DEVICES = _devices.DEVICES
_DATA_TYPES = _from(_utils, "DataType DataTypeCode")
_UTILS = {"TempDirectory": _utils.TempDirectory, "tempdir": _utils.TempDirectory}
_TENSORS = {**_from(td, "Tensor from_dlpack"), "NDArray": td.Tensor, "empty": _spellings.empty}
_ARRAYS = {**_DEVICES, **_TENSORS, "array": _spellings.array}
_EXPRESSIONS = {**_from(td.ir, "Expr"), "PrimExpr": td.ir.Expr}
_SCHEDULES = {
    **_from(td.schedule, "BlockRV ExprRV Instruction LoopRV Schedule ScheduleError StmtSRef Trace"),
    "SBlockRV": td.BlockRV,
    "TensorIntrin": td.TensorIntrin,
}
_DLIGHT = {name: member for name, member in _from(dlight).items() if not isinstance(member, ModuleType)}
_REGISTRY = {**_from(td, "get_global_func register_func remove_global_func"), "register_global_func": td.register_func}
_TIRX = {
    **_from(_operators),
    **_from(td, "IndexMap TensorIntrin"),
    **_from(te, "comm_reducer max min sum"),
    **_from(td.ir, "Buffer Stmt Var"),
    **_from(_nodes, "ForKind"),
    **_nodes.CLASSES,
    **_from(_calls),
    **_calls.CALLS,
    **_EXPRESSIONS,
    "build": _build.build,
}
_TRANSFORM = _from(_passes, "Pass PassContext PassInfo PrintIR Sequential module_pass")
_TIR_TRANSFORM = {
    **_from(_passes, "Apply BindTarget DefaultGPUSchedule Filter InlinePrivateFunctions RemoveNoOp Simplify"),
    "StmtSimplify": _passes.Simplify,
    "prim_func_pass": _passes.prim_func_pass,
}
# In both `tvm.tir` and `tvm.tirx`.
_TIR_MODULES = {
    **dict.fromkeys(["buffer", "expr", "function", "op", "stmt"], _TIRX),
    "analysis": _from(_spellings, "verify_well_formed"),
    "ir_builder": _from(_ir_builder),
    "stmt_functor": _from(_functors, "ir_transform post_order_visit pre_order_visit substitute"),
    "transform": _TIR_TRANSFORM,
}

# The members of each module, a function that makes them when it is imported, or one of ours that is the same.
MODULES: Mapping[str, Mapping[str, object] | Callable[[], Mapping[str, object]] | ModuleType] = {
    "tvm": {
        **_DEVICES,
        **_DATA_TYPES,
        **_REGISTRY,
        **_from(_build),
        **_from(_spellings, "compile"),
        "__version__": "0.27.0+treadle",  # the latest release whose names we know
        "IRModule": td.IRModule,
        "TVMError": td.Error,
        "device_from_target": _devices.device,
    },
    "tvm.error": {"TVMError": td.Error},
    "tvm.ir": {
        **_from(td.ir, "IRModule assert_structural_equal structural_equal"),
        **_from(_calls, "GlobalVar"),
        **_from(_nodes, "Op"),
        **_EXPRESSIONS,
        "BaseFunc": td.PrimFunc,
        "PointerType": lambda element_type, storage_scope="": "handle",
        "PrimType": _utils.DataType,
        "Range": _nodes.CLASSES["Range"],
    },
    "tvm.ir.module": _from(td, "IRModule"),
    "tvm.ir.transform": _TRANSFORM,
    "tvm.transform": _TRANSFORM,
    "tvm.arith": _from(_functors, "Analyzer ConstIntBound"),
    "tvm.tir": {**_TIRX, **_SCHEDULES},
    "tvm.tir.schedule": _SCHEDULES,
    "tvm.tir.schedule.testing": td.schedule.testing,
    "tvm.tirx": _TIRX,
    **{f"tvm.{parent}.{name}": members for parent in ("tir", "tirx") for name, members in _TIR_MODULES.items()},
    "tvm.s_tir.transform": _TIR_TRANSFORM,
    "tvm.s_tir": _SCHEDULES,
    "tvm.s_tir.schedule": _SCHEDULES,
    "tvm.s_tir.schedule.testing": td.schedule.testing,
    **{
        f"tvm.{parent}.tensor_intrin{name}": _tensor_intrin.members
        for parent in ("tir", "s_tir")
        for name in ("", ".cuda")
    },
    "tvm.dlight": _DLIGHT,
    "tvm.dlight.cpu": _from(dlight.cpu),
    "tvm.dlight.gpu": _from(dlight.gpu),
    "tvm.s_tir.dlight": _DLIGHT,
    "tvm.s_tir.dlight.cpu": _from(dlight.cpu),
    "tvm.s_tir.dlight.gpu": _from(dlight.gpu),
    "tvm.script": _from(script),
    "tvm.script.ir": _from(script.ir),
    "tvm.script.tir": script.tir,
    "tvm.script.tirx": script.tirx,
    "tvm.script.tirx.tile": tile,
    "tvm.tirx.layout": layout,
    "tvm.te": {**_from(te), "create_prim_func": _spellings.create_prim_func},
    "tvm.te.schedule": _from(te, "Schedule Stage create_schedule"),
    "tvm.te.tensor": _from(te, "Operation Tensor"),
    "tvm.driver": _from(_build),
    "tvm.driver.build_module": _from(_build),
    "tvm.target": {
        "Target": td.Target,
        "create": td.Target,
        "cuda": _devices.cuda_target,
        "intel_graphics": _devices.intel_graphics_target,
    },
    "tvm.runtime": {
        **_DEVICES,
        **_TENSORS,
        **_from(td, "Device"),
        **_DATA_TYPES,
        **_from(td.ir, "const"),
        **_from(_devices, "enabled"),
        **_from(_spellings, "Module convert load_module"),
        "Executable": _spellings.Module,
        "tensor": _spellings.array,
    },
    "tvm.nd": _ARRAYS,
    "tvm.runtime.ndarray": _ARRAYS,
    "tvm.testing": {**_from(_testing), **_testing.DECORATORS},
    "tvm.testing.env": _testing.ENVIRONMENT,
    "tvm.testing.plugin": {"pytest_plugins": ["treadle.compat"]},
    "tvm.contrib": {},
    "tvm.contrib.cc": _from(_spellings, "create_shared"),
    "tvm.contrib.nvcc": _from(_nvcc),
    "tvm.contrib.utils": _UTILS,
    "tvm.support": {},
    "tvm.support.cc": _from(_spellings, "create_shared"),
    "tvm.support.nvcc": _from(_nvcc),
    "tvm.support.utils": _UTILS,
    "tvm_ffi": {**_REGISTRY, **_from(_spellings, "load_module")},
}
