"""treadle compiles tensor programs to native code for CPUs and GPUs."""

from treadle._core import ArgumentError, DeviceError, Error, InternalError, ProgramError, ScheduleError

__all__ = [
    "ArgumentError",
    "DeviceError",
    "Error",
    "InternalError",
    "ProgramError",
    "ScheduleError",
]
