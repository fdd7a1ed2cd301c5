"""What one process does for its share of the cases: compile them all, and later check and time each."""

import ctypes
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import treadle as td
from treadle import _core, te
from treadle._bench.machines import Array, open_machine
from treadle._bench.method import check_result, set_count, timed
from treadle._bench.report import Row
from treadle._bench.sweep import in_numpy
from treadle._bench.sweep.cases import Case
from treadle._bench.sweep.program import Program, torch

_TOLERANCES = {"bfloat16": 3e-2, "float16": 4e-3, "float32": 3e-4, "float64": 1e-11}
_MOST_SETS = 200
"""Tiny cases would need thousands to get out of the cache, and are bound by their launches anyway."""

_prepared: dict[str, tuple[Row, Program, dict[str, Callable[..., Any]]]] = {}


def random_argument(program: Program, tensor: Any, device: str) -> Array:
    shape = [int(size) for size in tensor.shape]
    dtype = getattr(torch, str(tensor.dtype).replace("uint32", "int32"))
    if dtype.is_floating_point:
        return torch.randn(shape, device=device).to(dtype)
    whole = torch.iinfo(dtype)
    low, high = (0, program.limits[tensor.name]) if tensor.name in program.limits else (whole.min, whole.max)
    return torch.randint(low, high, shape, dtype=dtype, device=device)


def random_arguments(program: Program, device: str) -> list[Array]:
    return [random_argument(program, tensor, device) for tensor in program.tensors]


def as_declared(program: Program, arrays: Sequence[Array]) -> list[Array]:
    return [array.view(getattr(torch, str(t.dtype))) for array, t in zip(arrays, program.tensors, strict=True)]


def checker(program: Program, inputs: Sequence[Array]) -> Callable[[Array], None]:
    """It raises WrongResult unless a result is near the one that PyTorch gets in float32."""
    expected = program.reference(*(x.float() if x.dtype in (torch.float16, torch.bfloat16) else x for x in inputs))
    tolerance = _TOLERANCES.get(str(program.tensors[-1].dtype), 0)
    return lambda result: check_result(result.to(expected.dtype) if tolerance else result, expected, tolerance)


class Data:
    """Sets of one program's arguments, on which each rival is checked and timed."""

    def __init__(self, program: Program, device: str) -> None:
        self._program, self._machine = program, open_machine(device)
        first = random_arguments(program, device)
        count = min(set_count(sum(array.nbytes for array in first)), _MOST_SETS)
        self._sets = [first, *([array.clone() for array in first] for _ in range(count - 1))]
        self._check = checker(program, first[:-1])

    def time_compiled(self, executable: Callable[..., object]) -> float:
        sets, out = [as_declared(self._program, each) for each in self._sets], self._sets[0][-1]
        out.fill_(77)
        executable(*sets[0])
        self._check(out)
        return self._machine.time(executable, sets)

    def time_peer(self, call: Callable[..., Array], repack: Callable[..., Sequence[Array]] | None = None) -> float:
        sets = [repack(*each[:-1]) if repack else each[:-1] for each in self._sets]
        results = {}

        def run(*inputs: Array) -> None:
            results[id(inputs[0])] = call(*inputs)  # while it is kept, the next result goes elsewhere, as ours do

        self._check(call(*sets[0]))
        return self._machine.time(run, sets)


def prepare(case: Case, device: str, peers: Collection[str], choices: Mapping[str, int]) -> None:
    torch.backends.cudnn.allow_tf32 = False
    row, program = Row(case.family, case.name), case.program()
    calls = {"torch": program.reference} if "torch" in peers else {}
    if "numpy" in peers and in_numpy.has(case):
        in_arrays = functools.partial(getattr(in_numpy, case.kind.__name__), case)
        calls["numpy"] = lambda *inputs: torch.from_numpy(in_arrays(*(each.numpy() for each in inputs)))
    with row.attempt("treadle"):
        module = td.IRModule.from_expr(te.create_prim_func(program.tensors))
        build = functools.partial(_core.compile, module, open_machine(device).target, choices=dict(choices))
        calls["treadle"], row.compile_seconds["treadle"] = timed(build)
    if "torch.compile" in peers:
        with row.attempt("torch.compile"):
            compiled = torch.compile(program.reference, dynamic=False, options={"coordinate_descent_tuning": True})
            torch._dynamo.config.cache_size_limit = 100  # cases of one kind share their code
            inputs = random_arguments(program, device)[:-1]
            row.compile_seconds["torch.compile"] = timed(lambda: compiled(*inputs))[1]
            calls["torch.compile"] = compiled
    _prepared[case.name] = row, program, calls


def _keep_freed_memory() -> None:
    """The peers allocate their results, and should not pay for new pages each time."""
    trim_threshold, most_mappings = -1, -4
    ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
    ctypes.CDLL(None).mallopt(most_mappings, 0)


def measure(case: Case, device: str) -> Row:
    _keep_freed_memory()
    row, program, calls = _prepared.pop(case.name)
    data = Data(program, device)
    for who, call in calls.items():
        with row.attempt(who):
            row.seconds[who] = data.time_compiled(call) if who == "treadle" else data.time_peer(call)
    if program.library and device == "cuda" and "torch" in row.seconds:
        with row.attempt("torch"):
            repack, call = program.library
            row.seconds["torch"] = min(row.seconds["torch"], data.time_peer(call, repack))
    del data
    torch.cuda.empty_cache()  # for the other processes
    return row
