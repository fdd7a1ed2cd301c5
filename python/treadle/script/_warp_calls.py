"""The older calls for tensor cores and asynchronous copies: `T.tvm_mma_sync`, `T.ptx_mma` and their kin.

They take pointers and offsets apart. Each may be given a type, first or as `dtype`, which says nothing new.
"""

import functools
from collections.abc import Callable
from typing import Any

from treadle._core import Expr, Var
from treadle._sites import program_error
from treadle.script import _buffers, _builder, _ptx
from treadle.script._expressions import Call
from treadle.script._instructions import address, element_type, spelt

Spelling = Callable[..., None]


def _typed(function: Spelling) -> Spelling:
    """Drops the type from a call whose own first operand is not text."""

    @functools.wraps(function)
    def call(*args: object, dtype: object = None, **kwargs: object) -> None:
        function(*(args[1:] if args and isinstance(args[0], str) else args), **kwargs)

    return call


def _as_written(name: str) -> Spelling:
    return _typed(lambda *operands: Call("void", name, operands))


tvm_fill_fragment = _as_written("tvm_fill_fragment")
tvm_load_matrix_sync = _as_written("tvm_load_matrix_sync")
tvm_store_matrix_sync = _as_written("tvm_store_matrix_sync")
tvm_mma_sync = _as_written("tvm_mma_sync")
ptx_ldmatrix = spelt("ptx.ldmatrix_legacy", "ptx_legacy.ldmatrix")(_as_written("ptx_ldmatrix"))
mma_fill = spelt("cuda.mma_fill_legacy")(_as_written("mma_fill"))
mma_store = spelt("cuda.mma_store_legacy")(_as_written("mma_store"))


@spelt("ptx.mma.legacy", "ptx_legacy.mma")
def ptx_mma(*args: Any, dtype: object = None) -> None:
    """(shape, A's and B's layouts, the types of A, B and C, a pointer and an offset for each, saturate)"""
    operands = list(args if args and str(args[0]).startswith("m") else args[1:])
    operands[3:6] = (element_type(str(name).replace("fp", "f")) for name in operands[3:6])
    Call("void", "ptx_mma", operands)


def _advanced(pointer: object, offset: object) -> Expr:
    """`offset` elements further. The `data` of a matched buffer is the start of the storage that it is a part of."""
    if isinstance(found := _buffers.known_address(pointer), Var) and found in _builder.current().storage:
        return _buffers.tvm_access_ptr(_builder.current().storage[found].dtype, found, offset, 1, 0)
    start = address(pointer, "each end of a copy")
    return _buffers.access_ptr(start.buffer, "rw", offset=_buffers.flat_index(start.buffer, start.indices) + offset)


@spelt("ptx.cp_async.legacy")
@_typed
def ptx_cp_async(
    shared_ptr: object,
    shared_offset: object,
    global_ptr: object,
    global_offset: object,
    bytes: object,
    predicate: object = None,
) -> None:
    """Stores zeros where `predicate` is false."""
    ends = _advanced(shared_ptr, shared_offset), _advanced(global_ptr, global_offset)
    _ptx.cp_async(*ends, bytes, predicate=predicate, fill_mode="zero")


@_typed
def ptx_commit_group() -> None:
    Call("void", "ptx.cp_async.commit_group")


ptx_wait_group = _typed(_ptx.cp_async_wait)


@_typed
def create_barriers(barrier_count: object) -> None:
    """Allocates the mbarriers that the calls below name by number."""
    _builder.current().names = ["barriers"]
    _builder.current().barriers = _buffers.allocator("shared")([barrier_count], "uint64")


def _barrier(number: object) -> Expr:
    if (barriers := _builder.current().barriers) is None:
        raise program_error(f"there is no barrier {number}", "call `T.create_barriers(count)` first")
    return _buffers.ptr_to(barriers, [number])


@_typed
def ptx_init_barrier_thread_count(barrier_id: object, thread_count: object) -> None:
    _ptx.mbarrier_init(_barrier(barrier_id), thread_count)


@_typed
def ptx_arrive_barrier(barrier_id: object) -> None:
    _ptx.mbarrier_arrive(_barrier(barrier_id))


@_typed
def ptx_arrive_barrier_expect_tx(barrier_id: object, byte_count: object) -> None:
    _ptx.mbarrier_arrive_expecting(_barrier(barrier_id), byte_count)


@_typed
def ptx_wait_barrier(barrier_id: object) -> None:
    """Waits for the barrier's first phase to end."""
    _ptx.mbarrier_wait(_barrier(barrier_id), 0)


@_typed
def ptx_cp_async_barrier(barrier_id: object) -> None:
    """Keeps the phase from ending before this thread's copies have, by waiting for them. It is not an arrival."""
    _barrier(barrier_id)
    ptx_commit_group()
    ptx_wait_group(0)


@_typed
def ptx_cp_async_bulk(
    shared_ptr: object,
    shared_offset: object,
    global_ptr: object,
    global_offset: object,
    bytes: object,
    barrier_id: object,
) -> None:
    ends = _advanced(shared_ptr, shared_offset), _advanced(global_ptr, global_offset)
    _ptx.bulk_copy(*ends, bytes, _barrier(barrier_id))
