"""treadle compiles tensor programs to native code for CPUs and GPUs."""

from treadle import _nvrtc, dlight, ir, script, te
from treadle._compile import compile
from treadle._core import (
    ArgumentError,
    Device,
    DeviceError,
    Error,
    Executable,
    InternalError,
    IRModule,
    PrimFunc,
    ProgramError,
    Schedule,
    ScheduleError,
    Tensor,
    cpu,
    cuda,
    device,
    empty,
    from_dlpack,
    tensor,
)
from treadle._target import Target

__all__ = [
    "ArgumentError",
    "Device",
    "DeviceError",
    "Error",
    "Executable",
    "IRModule",
    "InternalError",
    "PrimFunc",
    "ProgramError",
    "Schedule",
    "ScheduleError",
    "Target",
    "Tensor",
    "compile",
    "cpu",
    "cuda",
    "device",
    "dlight",
    "empty",
    "from_dlpack",
    "ir",
    "script",
    "te",
    "tensor",
]

_nvrtc.add_package_folders()
