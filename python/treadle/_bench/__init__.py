"""The benchmarks. `python -m treadle._bench --help` runs them, and a script can use their parts:

trial = Trial(open_machine("cuda"), find_workload("cuda", "int4 decode"))
executable = td.compile(trial.workload.function(), target="cuda")
print(trial.time_compiled(executable) / trial.time_floor())
"""

from treadle._bench.machines import open_machine
from treadle._bench.method import WrongResult
from treadle._bench.trial import Trial
from treadle._bench.workloads import WORKLOADS, Workload, find_workload

__all__ = ["WORKLOADS", "Trial", "Workload", "WrongResult", "find_workload", "open_machine"]
