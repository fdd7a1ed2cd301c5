"""treadle compiles tensor programs to native code for CPUs and GPUs."""

import typing as _typing

from treadle import _nvrtc, _public, _simulate, dlight, ir, schedule, script, te, tensor_cores
from treadle._compile import compile
from treadle._core import (
    ArgumentError,
    BlockRV,
    Device,
    DeviceError,
    Error,
    Executable,
    Explanation,
    IndexMap,
    InternalError,
    IRModule,
    KernelFault,
    LoopRV,
    PrimFunc,
    ProgramError,
    ScheduleError,
    Tensor,
    TensorIntrin,
    TimeEvaluator,
    Timing,
    cpu,
    cuda,
    device,
    empty,
    from_dlpack,
    load_module,
    metal,
    opencl,
    tensor,
    vulkan,
)
from treadle._registry import get_global_func, register_func, remove_global_func
from treadle._simulate import MemoryTraffic, Simulation, simulate
from treadle._target import Target
from treadle.schedule import Schedule

if _typing.TYPE_CHECKING:
    from treadle._jit.function import JitFunction, jit
    from treadle._tune.api import merge_records, tune
    from treadle._tune.result import Tuned, TuningTrial
else:
    __getattr__, __dir__ = _public.imported_at_first_use(
        __name__,
        {
            "treadle._jit.function": ["JitFunction", "jit"],
            "treadle._tune.api": ["merge_records", "tune", "Tuned", "TuningTrial"],
        },
    )

__all__ = [
    "ArgumentError",
    "BlockRV",
    "Device",
    "DeviceError",
    "Error",
    "Executable",
    "Explanation",
    "IRModule",
    "IndexMap",
    "InternalError",
    "JitFunction",
    "KernelFault",
    "LoopRV",
    "MemoryTraffic",
    "PrimFunc",
    "ProgramError",
    "Schedule",
    "ScheduleError",
    "Simulation",
    "Target",
    "Tensor",
    "TensorIntrin",
    "TimeEvaluator",
    "Timing",
    "Tuned",
    "TuningTrial",
    "compile",
    "cpu",
    "cuda",
    "device",
    "dlight",
    "empty",
    "from_dlpack",
    "get_global_func",
    "ir",
    "jit",
    "load_module",
    "merge_records",
    "metal",
    "opencl",
    "register_func",
    "remove_global_func",
    "schedule",
    "script",
    "simulate",
    "te",
    "tensor",
    "tensor_cores",
    "tune",
    "vulkan",
]

_nvrtc.add_package_folders()
_simulate.follow_environment()
_public.name_classes(__name__, ir.__name__, te.__name__, schedule.__name__)
