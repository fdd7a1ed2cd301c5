"""The script language: `from treadle.script import tirx as T`. docs/script.md describes it."""

from contextlib import suppress as _suppress
from typing import Any as _Any

from treadle import _core
from treadle._operators import *  # noqa: F403
from treadle.script import (
    _blocks,
    _buffers,
    _builder,
    _control,
    _cuda,
    _entry,
    _expressions,
    _groups,
    _instructions,
    _intrinsics,
    _kernels,
    _pool,
    _ptx_literal,
    _reductions,
    _tensor_maps,
    _tile_sums,
    _warp_calls,
    layout,
    tile,
)

# Functions and macros.
prim_func = _entry.PrimFuncDecorator(is_legacy=False)
jit = _entry.jit
constexpr = _entry.constexpr
macro = inline = _entry.macro
func_attr = _builder.func_attr
target = _expressions.target
meta_var = _expressions.meta_var
meta_class = _expressions.identity
static_assert = _control.static_assert

# Types. Vectors, such as `float32x4`, are made on demand.
bool = boolean = _expressions.ScriptType("bool")
int8 = _expressions.ScriptType("int8")
int16 = _expressions.ScriptType("int16")
int32 = _expressions.ScriptType("int32")
int64 = _expressions.ScriptType("int64")
uint8 = _expressions.ScriptType("uint8")
uint16 = _expressions.ScriptType("uint16")
uint32 = _expressions.ScriptType("uint32")
uint64 = _expressions.ScriptType("uint64")
float8_e4m3fn = float8_e4m3 = e4m3_float8 = _expressions.ScriptType("float8_e4m3fn")
float8_e5m2 = e5m2_float8 = _expressions.ScriptType("float8_e5m2")
float16 = _expressions.ScriptType("float16")
bfloat16 = _expressions.ScriptType("bfloat16")
float32 = _expressions.ScriptType("float32")
float64 = _expressions.ScriptType("float64")
handle = _expressions.handle
var = _expressions.var

# Buffers.
Buffer = _buffers.buffer_spelling
match_buffer = _buffers.match_buffer
sblock_alloc_buffer = _buffers.sblock_alloc_buffer
alloc_buffer = _buffers.alloc_buffer
alloc_shared = _buffers.allocator("shared")
alloc_local = _buffers.allocator("local")
decl_buffer = _buffers.decl_buffer
allocate = _buffers.allocate
allocate_const = _buffers.allocate_const
SMEMPool = _pool.SMEMPool
local_scalar = _buffers.local_scalar
shared_scalar = _buffers.shared_scalar
buffer_store = _buffers.buffer_store
address_of = _buffers.address_of
tvm_access_ptr = _buffers.tvm_access_ptr

# Loops and other statements.
serial = _control.serial
parallel = _control.loop_of_kind("parallel")
vectorized = _control.loop_of_kind("vectorized")
unroll = _control.loop_of_kind("unrolled")
thread_binding = _control.thread_binding
grid = _control.grid
While = _builder.opener(_control.While)
If = _builder.opener(_control.If)
Then = _builder.opener(_control.Then)
Else = _builder.opener(_control.Else)
Assert = _control.Assert
let = _control.LetType()
Bind = LetStmt = _control.Bind
scope = _builder.opener(_builder.Frame)
evaluate = _builder.evaluate
assume = _expressions.assume
prefetch = _expressions.prefetch
break_loop = _control.break_loop
continue_loop = _control.continue_loop
ret = thread_return = _control.ret

# Blocks.
sblock = block = _builder.opener(_blocks.BlockFrame)
sblock_attr = block_attr = _blocks.sblock_attr
axis = _blocks.axis
reads = _blocks.reads
writes = _blocks.writes
where = _blocks.where
init = _builder.opener(_blocks.init)

# Threads.
kernel = _builder.opener(_kernels.KernelFrame)
device_entry = _kernels.device_entry
cluster = tile.cluster
cta = tile.cta
warpgroup = wg = tile.warpgroup
warp = tile.warp
thread = tile.thread
cluster_id = _kernels.ids_of_kind("cluster_id")
cta_id_in_cluster = _kernels.ids_of_kind("cta_id_in_cluster")
cta_id = _kernels.ids_of_kind("cta_id")
thread_id = _kernels.ids_of_kind("thread_id")
warp_id = _kernels.ids_of_kind("warp_id")
lane_id = _kernels.ids_of_kind("lane_id")
warpgroup_id = _kernels.ids_of_kind("warpgroup_id")
warp_id_in_wg = _kernels.ids_of_kind("warp_id_in_wg")
thread_id_in_wg = _kernels.ids_of_kind("thread_id_in_wg")
filter = _kernels.filter
cuda = _cuda.cuda
ptx = _ptx_literal.ptx
tvm_storage_sync = _intrinsics.tvm_storage_sync
tvm_warp_shuffle = _cuda.shuffle("tvm_warp_shuffle")
tvm_warp_shuffle_up = _cuda.shuffle("tvm_warp_shuffle_up")
tvm_warp_shuffle_down = _cuda.shuffle("tvm_warp_shuffle_down")
tvm_warp_shuffle_xor = _cuda.shuffle("tvm_warp_shuffle_xor")
tvm_warp_activemask = _cuda.tvm_warp_activemask
comm_reducer = _reductions.comm_reducer
tvm_thread_allreduce = _reductions.tvm_thread_allreduce
thread_all_reduce = _reductions.thread_all_reduce
env_thread = _kernels.env_thread
iter_var = _kernels.iter_var
launch_thread = _kernels.launch_thread
attr = _kernels.attr

# Tiles.
TileLayout = layout.TileLayout
SwizzleLayout = layout.SwizzleLayout
ComposeLayout = layout.ComposeLayout
S = layout.S
R = layout.R
alloc_accumulator = _tile_sums.alloc_accumulator
alloc_like = _tile_sums.alloc_like
spread = _groups.spread
copy = tile.copy
copy_async = tile.copy_async
permute_layout = tile.permute_layout
fill = memset = tile.fill
zero = tile.zero
reciprocal = tile.reciprocal
silu = tile.silu
sub = tile.sub
mul = tile.mul
fdiv = tile.fdiv
maximum = tile.maximum
minimum = tile.minimum
sum = tile.sum
gemm = tile.gemm
gemm_wait = _tile_sums.gemm_wait
globals().update(
    {name: tile._or_function(name, 1) for name in ("exp", "exp2", "log2", "sqrt")},
    add=tile._or_function("add", 2),
    fma=tile._or_function("fma", 3),
    **{name: tile._or_function(name) for name in ("cast", "max", "min")},
)

# The older calls for tensor cores and asynchronous copies.
ptx_legacy = _instructions.Namespace("ptx_legacy")
tvm_fill_fragment = _warp_calls.tvm_fill_fragment
tvm_load_matrix_sync = _warp_calls.tvm_load_matrix_sync
tvm_store_matrix_sync = _warp_calls.tvm_store_matrix_sync
tvm_mma_sync = _warp_calls.tvm_mma_sync
ptx_ldmatrix = _warp_calls.ptx_ldmatrix
ptx_mma = _warp_calls.ptx_mma
mma_fill = _warp_calls.mma_fill
mma_store = _warp_calls.mma_store
ptx_cp_async = _warp_calls.ptx_cp_async
ptx_commit_group = _warp_calls.ptx_commit_group
ptx_wait_group = _warp_calls.ptx_wait_group
ptx_cp_async_bulk = _warp_calls.ptx_cp_async_bulk
create_barriers = _warp_calls.create_barriers
ptx_init_barrier_thread_count = _warp_calls.ptx_init_barrier_thread_count
ptx_cp_async_barrier = _warp_calls.ptx_cp_async_barrier
ptx_arrive_barrier = _warp_calls.ptx_arrive_barrier
ptx_arrive_barrier_expect_tx = _warp_calls.ptx_arrive_barrier_expect_tx
ptx_wait_barrier = _warp_calls.ptx_wait_barrier

# Calls and hints.
printf = _cuda.printf
call_extern = _intrinsics.call_extern
call_pure_extern = _expressions.call_pure_extern
call_packed = tvm_call_packed = _tensor_maps.call_packed
tvm_stack_alloca = _tensor_maps.tvm_stack_alloca
call_function = _expressions.call_function
call_intrin = _intrinsics.call_intrin
tvm_stack_make_shape = _expressions.tvm_stack_make_shape
tvm_stack_make_array = _expressions.tvm_stack_make_array
type_annotation = _expressions.type_annotation
likely = tvm_thread_invariant = _expressions.identity

# Nodes, made just as they are written.
IntImm = FloatImm = _expressions.IntImm
StringImm = _expressions.StringImm
Cast = _expressions.Cast
Reinterpret = _expressions.Reinterpret
Not = _expressions.Not
Select = _expressions.Select
Ramp = ramp = _expressions.Ramp
Broadcast = broadcast = _expressions.Broadcast
Shuffle = _expressions.Shuffle
Let = _expressions.Let
Call = _expressions.Call
Add = _expressions.binary_node("+")
Sub = _expressions.binary_node("-")
Mul = _expressions.binary_node("*")
Div = _expressions.binary_node("/")
Mod = _expressions.binary_node("truncmod")
FloorDiv = _expressions.binary_node("//")
FloorMod = _expressions.binary_node("%")
Min = _expressions.binary_node("min")
Max = _expressions.binary_node("max")
BitAnd = _expressions.binary_node("&")
BitOr = _expressions.binary_node("|")
BitXor = _expressions.binary_node("^")
ShiftLeft = _expressions.binary_node("<<")
ShiftRight = _expressions.binary_node(">>")
EQ = _expressions.binary_node("==")
NE = _expressions.binary_node("!=")
LT = _expressions.binary_node("<")
LE = _expressions.binary_node("<=")
GT = _expressions.binary_node(">")
GE = _expressions.binary_node(">=")
And = _expressions.binary_node("and")
Or = _expressions.binary_node("or")

__all__ = sorted(name for name in globals() if not name.startswith("_"))


def __getattr__(name: str) -> _Any:
    if name.startswith("_"):
        raise AttributeError(name)
    with _suppress(_core.ProgramError):
        if _core.lanes_of(name) > 1:
            return _expressions.ScriptType(_core.data_type(name))
    import difflib

    close = difflib.get_close_matches(name, __all__, 1, 0.75)
    raise AttributeError(
        f"the script language has no `T.{name}`" + (f"; did you mean `T.{close[0]}`?" if close else "")
    )
