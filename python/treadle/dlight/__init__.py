"""Scheduling rules that are applied by name.

    with td.Target("cuda"):
        module = dlight.ApplyDefaultSchedule(dlight.gpu.Transpose(), dlight.gpu.Fallback())(module)

`treadle.compile` schedules a plain function by itself. Use these to see or edit a schedule first.
"""

from treadle.dlight import cpu, gpu
from treadle.dlight._apply import ApplyDefaultSchedule, ScheduleRule

__all__ = ["ApplyDefaultSchedule", "ScheduleRule", "cpu", "gpu"]
