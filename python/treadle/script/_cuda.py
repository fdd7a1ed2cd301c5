"""`T.cuda`: barriers, votes, atomics, copies, and reductions over a warp or a block."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from treadle import _core, _operators
from treadle._core import Expr
from treadle._sites import program_error
from treadle.script import _builder, _kernels
from treadle.script._buffers import BufferType, flat_index, known_address, view_at
from treadle.script._builder import as_condition, read_now
from treadle.script._control import If
from treadle.script._expressions import Call
from treadle.script._instructions import Namespace, address, integer, spell_plainly, spelt

cuda = Namespace("cuda")

_ALL_LANES = 0xFFFFFFFF

cta_sync = spell_plainly("cuda.cta_sync")
warp_sync = spell_plainly("cuda.warp_sync")
spell_plainly("cuda.grid_sync")
spell_plainly("cuda.thread_fence")
spell_plainly("cuda.thread_fence_system")


@spelt("cuda.warpgroup_sync")
def warpgroup_sync(bar_no: object) -> None:
    Call("void", "ptx.bar.sync", [integer(bar_no), 128])


@spelt("cuda.cluster_sync")
def cluster_sync() -> None:
    Call("void", "ptx.barrier.cluster.arrive")
    Call("void", "ptx.barrier.cluster.wait")


@spelt("cuda.syncthreads_and")
def syncthreads_and(cond: object) -> Any:
    return Call("int32", "cuda.syncthreads_and", [as_condition(cond)])


@spelt("cuda.syncthreads_or")
def syncthreads_or(cond: object) -> Any:
    return Call("int32", "cuda.syncthreads_or", [as_condition(cond)])


@spelt("cuda.ballot_sync")
def ballot_sync(mask: object, pred: object) -> Any:
    return Call("uint32", "cuda.ballot_sync", [integer(mask, "uint32"), as_condition(pred)])


@spelt("cuda.elect_sync", "ptx.elect_sync")
def elect_sync() -> Any:
    return Call("bool", "cuda.elect_sync")


@spelt("cuda.nano_sleep")
def nano_sleep(time: object) -> None:
    Call("void", "cuda.nano_sleep", [time])


@spelt("cuda.clock64")
def clock64() -> Any:
    return Call("int64", "cuda.clock64")


@spelt("cuda.cvta_generic_to_shared")
def cvta_generic_to_shared(ptr: object) -> Any:
    return Call("uint32", "cuda.cvta_generic_to_shared", [known_address(ptr)])


@spelt("cuda.printf")
def printf(*args: object) -> None:
    """`printf(format, *values)`, as in C."""
    Call("void", "printf", args)


@spelt("cuda.func_call")
def func_call(func_name: str, *args: object, source_code: str, return_type: object = "void") -> Any:
    """Calls a device function that `source_code` defines in CUDA C."""
    return Call(return_type, "cuda.func_call", [func_name, source_code, *args])


# Memory.


def _atomic(name: str, pointer: object, *values: object) -> Any:
    target: Any = known_address(pointer)
    if target.kind != "AddressOf":
        return Call("void", name, [target, *values])
    element = target.buffer.dtype.partition("x")[0]
    return Call(element, name, [target, *(_core.cast(value, element) for value in values)])


@spelt("cuda.atomic_add")
def atomic_add(ptr: object, value: object) -> Any:
    """Adds to an element, and gives what it held."""
    return _atomic("cuda.atomic_add", ptr, value)


@spelt("cuda.atomic_cas")
def atomic_cas(ptr: object, old: object, new: object) -> Any:
    """Stores `new` if the element holds `old`, and gives what it held."""
    return _atomic("cuda.atomic_cas", ptr, old, new)


@spelt("cuda.ldg")
def ldg(addr: object, dtype: object = None) -> Expr:
    source = address(addr, "the address of `ldg`")
    if dtype is None or _core.data_type(dtype) == source.buffer.dtype:
        return _core.convert(source.buffer[source.indices])
    return _core.convert(view_at(source, BufferType([1], dtype), source.buffer.name)[0])


def _copy(name: str, dst_ptr: object, src_ptr: object) -> None:
    Call("void", name, [known_address(dst_ptr), known_address(src_ptr)])


for _name in (f"cuda.copy_{bits}b" for bits in (8, 16, 32, 64, 128)):
    spelt(_name)(partial(_copy, _name))


# Shuffles, and the reductions that are made of them.


def shuffle(name: str) -> Callable[..., Any]:
    def exchange(
        mask: object, value: object, lane: object, width: object = 32, warp_size: object = 32, dtype: object = None
    ) -> Any:
        moved = _core.convert(value)
        return Call(moved.dtype, name, [integer(mask, "uint32"), moved, integer(lane), integer(width)])

    return exchange


def tvm_warp_activemask(dtype: object = None) -> Any:
    """The lanes that happen to be here together, which need not be all that will come."""
    return Call("uint32", "tvm_warp_activemask")


_COMBINERS: dict[str, Callable[[Any, Any], Any]] = {"sum": operator.add, "max": _operators.max, "min": _operators.min}


def _power_of_two(value: object, role: str) -> int:
    expr = _core.convert(value)
    if expr.kind != "IntImm" or int(expr) not in (1, 2, 4, 8, 16, 32):
        raise program_error(f"{role} must be a constant power of two up to 32, not `{expr}`")
    return int(expr)


@spelt("cuda.warp_reduce")
def warp_reduce(value: object, op: str, width: object = 32) -> Expr:
    """Combines each group of `width` lanes. All of the warp must call it, and each lane gets its group's result."""
    if op not in _COMBINERS:
        raise program_error(f"there is no reduction `{op}`", f"use {', '.join(_COMBINERS)}")
    total: Expr = read_now(op, _core.convert(value))
    distance = _power_of_two(width, "the width of a reduction")
    while distance := distance // 2:
        total = read_now(op, _COMBINERS[op](total, shuffle("tvm_warp_shuffle_xor")(_ALL_LANES, total, distance)))
    return total


def _require_room(start: Any, size: int) -> None:
    owner = start.buffer
    room = _core.convert((math.prod(owner.shape) - flat_index(owner, start.indices)) * _core.bytes_of(owner.dtype))
    if room.kind == "IntImm" and not owner.strides and int(room) < size:
        raise program_error(f"the scratch space needs {size} bytes, but `{owner}` has only {room} from there on")


@spelt("cuda.cta_reduce")
def cta_reduce(value: object, op: str, num_warps: object, scratch: object) -> Expr:
    """Combines a whole block, through one element of shared memory for each warp. They are free again afterwards."""
    warps = _power_of_two(num_warps, "the number of warps")
    start = address(scratch, "the scratch space")
    if not start.buffer.scope().startswith("shared"):
        raise program_error(f"the scratch space must be in shared memory, but `{start.buffer}` is not")
    (warp,), (lane,) = _kernels.declare_ids("warp_id", [warps], ["warp"]), _kernels.declare_ids("lane_id", [], ["lane"])
    own = warp_reduce(value, op)
    _require_room(start, warps * _core.bytes_of(own.dtype))
    slots = view_at(start, BufferType([warps], own.dtype), start.buffer.name)
    with If(lane == 0):
        _builder.store(slots[warp], own)
    cta_sync()
    total = warp_reduce(slots[lane % warps], op, warps)
    cta_sync()
    return total


def _spell_reductions(op: str) -> None:
    spelt(f"cuda.warp_{op}")(lambda value, width=32: warp_reduce(value, op, width))
    spelt(f"cuda.cta_{op}")(lambda value, num_warps, scratch: cta_reduce(value, op, num_warps, scratch))


for _name in _COMBINERS:
    _spell_reductions(_name)
