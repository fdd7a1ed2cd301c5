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


def random_arguments(program: Program, device: str) -> list[Array]:
    def fill(tensor: Any) -> Array:
        shape, dtype = (
            [int(size) for size in tensor.shape],
            getattr(torch, str(tensor.dtype).replace("uint32", "int32")),
        )
        if dtype.is_floating_point:
            return torch.randn(shape, device=device).to(dtype)
        whole = torch.iinfo(dtype)
        low, high = (0, program.limits[tensor.name]) if tensor.name in program.limits else (whole.min, whole.max)
        return torch.randint(low, high, shape, dtype=dtype, device=device)

    return [fill(tensor) for tensor in program.tensors]


def as_declared(program: Program, arrays: Sequence[Array]) -> list[Array]:
    return [array.view(getattr(torch, str(t.dtype))) for array, t in zip(arrays, program.tensors, strict=True)]


def checker(program: Program, inputs: Sequence[Array]) -> Callable[[Array], None]:
    """It raises WrongResult unless a result is near the one that PyTorch gets in float32."""
    expected = program.reference(*(x.float() if x.dtype in (torch.float16, torch.bfloat16) else x for x in inputs))
    tolerance = _TOLERANCES.get(str(program.tensors[-1].dtype), 0)
    return lambda result: check_result(result.to(expected.dtype) if tolerance else result, expected, tolerance)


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


def _time_peer(
    device: str, call: Callable[..., Array], sets: Sequence[Sequence[Array]], check: Callable[[Array], None]
) -> float:
    results = {}

    def run(*inputs: Array) -> None:
        results[id(inputs[0])] = call(*inputs)  # while it is kept, the next result goes elsewhere, as ours do

    check(call(*sets[0]))
    return open_machine(device).time(run, sets)


def _keep_freed_memory() -> None:
    """The peers allocate their results, and should not pay for new pages each time."""
    trim_threshold, most_mappings = -1, -4
    ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
    ctypes.CDLL(None).mallopt(most_mappings, 0)


def measure(case: Case, device: str) -> Row:
    _keep_freed_memory()
    row, program, calls = _prepared.pop(case.name)
    first = random_arguments(program, device)
    count = min(set_count(sum(array.nbytes for array in first)), _MOST_SETS)
    sets = [first, *([array.clone() for array in first] for _ in range(count - 1))]
    check = checker(program, first[:-1])
    for who, call in calls.items():
        with row.attempt(who):
            if who == "treadle":
                call(*as_declared(program, first))
                check(first[-1])
                row.seconds[who] = open_machine(device).time(call, [as_declared(program, each) for each in sets])
            else:
                row.seconds[who] = _time_peer(device, call, [each[:-1] for each in sets], check)
    if program.library and device == "cuda" and "torch" in row.seconds:
        with row.attempt("torch"):
            repack, call = program.library
            seconds = _time_peer(device, call, [repack(*each[:-1]) for each in sets], check)
            row.seconds["torch"] = min(row.seconds["torch"], seconds)
    torch.cuda.empty_cache()  # for the other processes
    return row
