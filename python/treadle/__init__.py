"""treadle compiles tensor programs to native code for CPUs and GPUs."""

from treadle._core import (
    ArgumentError,
    Device,
    DeviceError,
    Error,
    Executable,
    InternalError,
    ProgramError,
    ScheduleError,
    Tensor,
    cpu,
    cuda,
    device,
    empty,
    from_dlpack,
    tensor,
)

__all__ = [
    "ArgumentError",
    "Device",
    "DeviceError",
    "Error",
    "Executable",
    "InternalError",
    "ProgramError",
    "ScheduleError",
    "Tensor",
    "cpu",
    "cuda",
    "device",
    "empty",
    "from_dlpack",
    "tensor",
]
