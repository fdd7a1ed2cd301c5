"""`T.ptx`: barriers, asynchronous copies and tensor cores, one instruction at a time.

Each function also takes its intrinsic's operands in order, as they are printed. Hints that only tune the caches, and
orderings that are weaker than the default, are accepted and dropped.
"""

from collections.abc import Sequence
from typing import Any

from treadle import _core, _operators
from treadle._core import Buffer, Expr
from treadle._sites import program_error
from treadle.script import _builder, _cuda
from treadle.script._buffers import known_address, ptr_to
from treadle.script._builder import as_condition, emit_opening, read_now
from treadle.script._expressions import Call
from treadle.script._instructions import Registers, address, element_type, integer, only_if, spell_plainly, spelt
from treadle.script._tensor_maps import choice, map_operand

# Barriers, fences and clusters.

spell_plainly("ptx.fence.mbarrier_init")


@spelt("ptx.bar.sync")
def bar_sync(name_bar_id: object, thread_count: object = None) -> None:
    barrier = integer(name_bar_id)
    if thread_count is not None:
        Call("void", "ptx.bar.sync", [barrier, integer(thread_count)])
    elif barrier.kind == "IntImm" and int(barrier) == 0:
        _cuda.cta_sync()
    else:
        raise program_error("a barrier other than 0 needs a count of threads")


@spelt("ptx.bar.arrive")
def bar_arrive(name_bar_id: object, thread_count: object) -> None:
    Call("void", "ptx.bar.arrive", [integer(name_bar_id), integer(thread_count)])


@spelt("ptx.barrier.cluster.arrive")
def cluster_arrive(sem: str = "", aligned: bool = True) -> None:
    Call("void", "ptx.barrier.cluster.arrive")


@spelt("ptx.barrier.cluster.wait")
def cluster_wait(acquire: bool = False, aligned: bool = True) -> None:
    Call("void", "ptx.barrier.cluster.wait")


@spelt("ptx.fence")
def fence(sem: str, scope: str) -> None:
    if sem not in ("sc", "acq_rel", "acquire", "release") or scope not in ("cta", "cluster", "gpu", "sys"):
        raise program_error(f"there is no fence `{sem}.{scope}`", "give sc or acq_rel, then cta, cluster, gpu or sys")
    Call("void", "cuda.thread_fence_system" if scope == "sys" else "cuda.thread_fence")


@spelt("ptx.fence.proxy_async")
def proxy_fence(space: str = "") -> None:
    Call("void", "ptx.fence.proxy_async", ["shared" if space in ("shared::cta", "shared::cluster") else space])


@spelt("ptx.setmaxnreg")
def setmaxnreg(inc: object, reg_count: object) -> None:
    Call("void", "ptx.setmaxnreg", [inc, reg_count])


@spelt("ptx.map_shared_rank")
def map_shared_rank(ptr: object, rank: object) -> Expr:
    """The same element, in the shared memory of the cluster's block `rank`."""
    element = address(ptr, "what `map_shared_rank` maps")
    own = element.buffer
    placement = (own.data, own.strides, own.elem_offset, own.scope(), own.data_alignment)
    peer = read_now("rank", integer(rank))
    remote = Buffer(own.shape, own.dtype, f"{own.name}_peer", *placement, layout=own.layout, peer=peer)
    emit_opening("View", buffer=remote)
    return ptr_to(remote, element.indices)


# mbarriers.


def _barrier(bar: object, cta_id: object) -> Expr:
    return known_address(bar) if cta_id is None else map_shared_rank(bar, cta_id)


@spelt("ptx.mbarrier.init")
def mbarrier_init(bar: object, thread_count: object) -> None:
    Call("void", "ptx.mbarrier.init", [known_address(bar), integer(thread_count)])


@spelt("ptx.mbarrier.arrive")
def mbarrier_arrive(bar: object, cta_id: object = None) -> None:
    Call("void", "ptx.mbarrier.arrive", [_barrier(bar, cta_id)])


@spelt("ptx.mbarrier.arrive.expect_tx")
def mbarrier_arrive_expecting(bar: object, byte_count: object, cta_id: object = None) -> None:
    Call("void", "ptx.mbarrier.arrive.expect_tx", [_barrier(bar, cta_id), integer(byte_count)])


@spelt("ptx.mbarrier.expect_tx")
def mbarrier_expect(bar: object, byte_count: object) -> None:
    Call("void", "ptx.mbarrier.expect_tx", [known_address(bar), integer(byte_count)])


@spelt("ptx.mbarrier.try_wait", "cuda.mbarrier_wait")
def mbarrier_wait(bar: object, phase: object) -> None:
    """Waits until the phase of this parity has ended."""
    Call("void", "ptx.mbarrier.try_wait", [known_address(bar), integer(phase)])


@spelt("ptx.mbarrier.test_wait")
def mbarrier_test(bar: object, phase: object) -> Any:
    return Call("bool", "ptx.mbarrier.test_wait", [known_address(bar), integer(phase)])


# Asynchronous copies.

spell_plainly("ptx.cp_async.commit_group")
spell_plainly("ptx.cp_async.bulk.commit_group")


@spelt("ptx.cp_async")
def cp_async(
    dst_ptr: object,
    src_ptr: object,
    cp_size: object,
    src_size: object = None,
    *,
    predicate: object = None,
    fill_mode: str = "",
    prefetch_size: object = -1,
    cache_hint: str = "",
) -> None:
    """Where `predicate` is false it does nothing, or with `fill_mode="zero"` it stores zeros."""
    if fill_mode not in ("", "zero"):
        raise program_error(f'`fill_mode` must be "" or "zero", not "{fill_mode}"')
    read = integer(cp_size if src_size is None else src_size)
    if fill_mode and predicate is not None:
        read, predicate = _operators.if_then_else(as_condition(predicate), read, 0), None
    with only_if(predicate):
        Call("void", "ptx.cp_async", [known_address(dst_ptr), known_address(src_ptr), cp_size, read])


@spelt("ptx.cp_async.wait_group")
def cp_async_wait(num: object = 0) -> None:
    Call("void", "ptx.cp_async.wait_group", [num])


@spelt("ptx.cp_async.mbarrier_arrive", "ptx.cp_async.mbarrier.arrive.noinc")
def cp_async_arrive(bar: object) -> None:
    Call("void", "ptx.cp_async.mbarrier_arrive", [known_address(bar)])


@spelt("ptx.cp_async.bulk")
def bulk_copy(dst_ptr: object, src_ptr: object, size: object, bar: object = 0) -> None:
    Call("void", "ptx.cp_async.bulk", [*map(known_address, (dst_ptr, src_ptr)), integer(size), known_address(bar)])


@spelt("ptx.cp_async.bulk.wait_group")
def bulk_wait(n: object = 0, read: object = True) -> None:
    Call("void", "ptx.cp_async.bulk.wait_group", [n, read])


@spelt("ptx.cp_async.bulk.tensor.g2c")
def tensor_load(
    dim: object,
    dst_ptr: object,
    bar: object,
    tensormap: object,
    cta_mask: object,
    cta_group: object,
    cache_hint: str,
    *coords: object,
) -> None:
    places = [known_address(dst_ptr), known_address(bar), map_operand(tensormap)]
    options = [integer(cta_mask), cta_group, cache_hint]
    Call("void", "ptx.cp_async.bulk.tensor.g2c", [dim, *places, *options, *map(integer, coords)])


@spelt("ptx.cp_async.bulk.tensor.s2g")
def tensor_store(dim: object, src_ptr: object, tensormap: object, cache_hint: str, *coords: object) -> None:
    places = [known_address(src_ptr), map_operand(tensormap)]
    Call("void", "ptx.cp_async.bulk.tensor.s2g", [dim, *places, cache_hint, *map(integer, coords)])


# Tensor cores.

spell_plainly("ptx.wgmma.fence")
spell_plainly("ptx.wgmma.commit_group")


@spelt("ptx.ldmatrix")
def ldmatrix(trans: object, num: object, dtype: str, smem_ptr: object, *dst_ptrs: object) -> None:
    kind = ".b16" if dtype == "b16" else dtype
    Call("void", "ptx.ldmatrix", [trans, num, kind, *map(known_address, (smem_ptr, *dst_ptrs))])


@spelt("ptx.stmatrix")
def stmatrix(smem_ptr: object, local_ptr: object, num: object, trans: object = False) -> None:
    Call("void", "ptx.stmatrix", [known_address(smem_ptr), known_address(local_ptr), num, trans])


@spelt("ptx.mma")
def mma(
    shape: str,
    a_layout: str,
    b_layout: str,
    d_type: object,
    a_type: object,
    b_type: object,
    c_type: object,
    d_ptr: object,
    a_ptr: object,
    b_ptr: object,
    c_ptr: object = 0,
    saturate: object = False,
) -> None:
    types = map(element_type, (d_type, a_type, b_type, c_type))
    pointers = map(known_address, (d_ptr, a_ptr, b_ptr, c_ptr))
    Call("void", "ptx.mma", [shape, a_layout, b_layout, *types, *pointers, saturate])


@spelt("ptx.wgmma.mma_async")
def wgmma(
    N: object,
    d_type: object,
    a_type: object,
    b_type: object,
    transA: object,
    transB: object,
    scaleA: object,
    scaleB: object,
    d_ptr: object,
    a: object,
    descB: object,
    scaleD: object,
) -> None:
    """`a` is a descriptor, or a pointer to registers."""
    a = known_address(a) if _core.convert(a).dtype == "handle" else integer(a, "uint64")
    transposes = (bool(choice(transA, "`transA`", 2)), bool(choice(transB, "`transB`", 2)))
    form = [N, *map(element_type, (d_type, a_type, b_type)), *transposes, scaleA, scaleB]
    operands = [known_address(d_ptr), a, integer(descB, "uint64"), as_condition(scaleD)]
    Call("void", "ptx.wgmma.mma_async", [*form, *operands])


def check_wgmma_shape(rows: int, depth: int, in_dtype: object) -> None:
    wanted = 32 // _core.bytes_of(element_type(in_dtype))
    if rows != 64 or depth != wanted:
        raise program_error(f"a wgmma of {in_dtype} has M=64 and K={wanted}, not M={rows} and K={depth}")


def accumulator_bytes(columns: int, dtype: object) -> int:
    """In each thread of a wgmma."""
    return int(columns) // 2 * _core.bytes_of(element_type(dtype))


def _wgmma_by_keywords(
    a: object,
    descB: object,
    accumulators: Sequence[object],
    *,
    M: int,
    N: int,
    K: int,
    in_dtype: object,
    out_dtype: object,
    transA: object = False,
    transB: object = False,
    scaleA: Any = 1,
    scaleB: Any = 1,
    scaleD: object = True,
) -> None:
    check_wgmma_shape(M, K, in_dtype)
    registers = Registers(accumulators)
    d = registers.take("the accumulator", accumulator_bytes(N, out_dtype))
    registers.finish("the accumulator")
    signs = (int(scale) if isinstance(scale, float) and scale.is_integer() else scale for scale in (scaleA, scaleB))
    wgmma(N, out_dtype, in_dtype, in_dtype, transA, transB, next(signs), next(signs), d, a, descB, scaleD)


@spelt("ptx.wgmma.mma_async.ss")
def wgmma_from_shared(descA: object, descB: object, *accums: object, **form: Any) -> None:
    _wgmma_by_keywords(descA, descB, accums, **form)


@spelt("ptx.wgmma.mma_async.rs")
def wgmma_from_registers(descB: object, *regs: object, **form: Any) -> None:
    """`regs` are the 16 bytes of A, and then the accumulator."""
    registers = Registers(regs)
    _wgmma_by_keywords(registers.take("A", 16), descB, registers.rest, **form)


@spelt("ptx.wgmma.wait_group")
def wgmma_wait(n: object = 0) -> None:
    Call("void", "ptx.wgmma.wait_group", [n])


@spelt("ptx.wgmma.pin_registers")
def pin_registers(ptr: object, count: object) -> None:
    Call("void", "ptx.wgmma.pin_registers", [known_address(ptr), count])


@spelt("ptx.wgmma.noop_barrier", "cuda.wgmma.noop_barrier")
def noop_barrier(reg: object) -> None:
    """Does nothing, as lowering pins the registers of each wgmma."""


@spelt("ptx.wgmma.matrix_descriptor", "cuda.wgmma.matrix_descriptor")
def matrix_descriptor(addr: object, ldo: object, sdo: object, swizzle: object) -> Expr:
    """The offsets are in units of 16 bytes. `swizzle` is 0 for none, or 1, 2 or 3 for 32, 64 or 128 bytes."""
    mode = -choice(swizzle, "a descriptor's swizzle", 4) % 4  # the hardware counts down from 128 bytes
    start, leading, stride = (
        _core.cast(integer(field, "uint32") & _core.cast(0x3FFF, "uint32"), "uint64")
        for field in (_cuda.cvta_generic_to_shared(addr) >> 4, ldo, sdo)
    )
    return _core.convert(start | (leading << 16 | stride << 32 | _core.cast(mode, "uint64") << 62))


@spelt("ptx.wgmma.encode_matrix_descriptor", "cuda.wgmma.encode_matrix_descriptor")
def encode_matrix_descriptor(desc: object, addr: object, ldo: object, sdo: object, swizzle: object) -> None:
    """Stores `matrix_descriptor` through the pointer `desc`."""
    place = address(desc, "`desc`")
    if place.buffer.dtype not in ("uint64", "int64"):
        raise program_error(f"a descriptor is a uint64, but `{place.buffer}` holds {place.buffer.dtype}")
    _builder.store(place.buffer[place.indices], matrix_descriptor(addr, ldo, sdo, swizzle))
