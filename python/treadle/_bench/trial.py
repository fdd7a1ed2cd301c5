"""One workload's data on one machine."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from treadle._bench.machines import Array, Machine
from treadle._bench.method import check_result, set_count
from treadle._bench.workloads import TensorSpec, Workload


class Trial:
    def __init__(self, machine: Machine, workload: Workload) -> None:
        self.machine = machine
        self.workload = workload
        self.sets = self._rotation(workload.tensors, workload.values)
        """Lists of the inputs and then the output, in the machine's own arrays."""

    @property
    def floor_words(self) -> int:
        """The length of a float32 copy that moves as many bytes, in whole blocks of the copy kernel."""
        return math.ceil(self.workload.bytes / 8 / 1024) * 1024

    def arguments(self, arrays: Sequence[Array]) -> list[Array]:
        """One of the sets, with the types that the program declares."""
        pairs = zip(arrays, self.workload.tensors, strict=True)
        return [array.view(self.machine.xp.uint32) if spec.dtype == "uint32" else array for array, spec in pairs]

    def time_compiled(self, executable: Callable[..., object]) -> float:
        """Checks a function that takes the program's arguments, and returns the seconds for one call."""
        sets = [self.arguments(each) for each in self.sets]
        out = self.sets[0][-1]
        out[...] = 77
        executable(*sets[0])
        self.check(out)
        return self.machine.time(executable, sets)

    def time_floor(self) -> float:
        """The seconds for a plain copy that reads and writes as many bytes as the workload."""
        words = self.floor_words
        return self.machine.time(self.machine.copier(words), self._rotation([TensorSpec((words,), "float32")] * 2))

    def check(self, result: Array) -> None:
        """Raises WrongResult unless this is the answer for the first set."""
        check_result(result, self._expected, self.workload.tolerance)

    @functools.cached_property
    def _expected(self) -> Array:
        expected = self.workload.reference(self.machine.xp, *self.sets[0][:-1])
        return np.ascontiguousarray(expected) if self.machine.xp is np else expected

    def _rotation(self, specs: Sequence[TensorSpec], values: Sequence[str] = ()) -> list[list[Array]]:
        fills = itertools.chain(values, itertools.repeat("any"))
        first = [self.machine.random(spec, fill) for spec, fill in zip(specs, fills, strict=False)]
        copies = set_count(sum(spec.bytes for spec in specs)) - 1
        return [first, *([self.machine.duplicate(array) for array in first] for _ in range(copies))]
