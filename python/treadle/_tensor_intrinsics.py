"""The descriptions and implementations of the tensor-core intrinsics, which are made and named when first asked for."""

from collections.abc import Callable
from typing import Any, NamedTuple

from treadle import _core
from treadle._core import PrimFunc, TensorIntrin
from treadle._sites import program_error, unplaced
from treadle.script import _builder
from treadle.script import tirx as T
from treadle.script._buffers import BufferType

Index = tuple[Any, Any]
Pair = tuple[PrimFunc, PrimFunc]

# Where each element of a tile is in warp memory: the lane, and the place among that lane's registers.


def shared_16x16_to_ldmatrix_32x8_layout(i: Any, j: Any) -> Index:
    return i % 8 * 4 + j % 8 // 2, j // 8 * 4 + i // 8 * 2 + j % 2


def shared_16x32_to_ldmatrix_32x16_layout(i: Any, j: Any) -> Index:
    return i % 8 * 4 + j % 16 // 4, j // 16 * 8 + i // 8 * 4 + j % 4


def shared_32x16_to_ldmatrix_32x16_layout(i: Any, j: Any) -> Index:
    return j % 8 * 4 + i % 16 // 4, j // 8 * 8 + i // 16 * 4 + i % 4


def ldmatrix_32x8_to_shared_16x16_layout(thread_id: Any, local_id: Any) -> Index:
    return local_id % 4 // 2 * 8 + thread_id // 4, local_id // 4 * 8 + thread_id % 4 * 2 + local_id % 2


_WARP_LAYOUTS = {
    (16, 16): shared_16x16_to_ldmatrix_32x8_layout,
    (16, 32): shared_16x32_to_ldmatrix_32x16_layout,
    (32, 16): shared_32x16_to_ldmatrix_32x16_layout,
}


class _Tile(NamedTuple):
    """An operand. In scope "warp" its buffer has a row for each lane."""

    rows: int
    columns: int
    dtype: str
    scope: str
    is_transposed: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return (self.columns, self.rows) if self.is_transposed else (self.rows, self.columns)

    def declare(self, name: str) -> BufferType:
        if self.scope == "warp":
            return BufferType((32, self.rows * self.columns // 32), self.dtype, scope="warp", offset_factor=1)
        return BufferType(self.shape, self.dtype, strides=(f"{name}_stride", 1), scope=self.scope, offset_factor=1)

    def at(self, row: Any, column: Any) -> Index:
        index = (column, row) if self.is_transposed else (row, column)
        return _WARP_LAYOUTS[self.shape](*index) if self.scope == "warp" else index


def _function(tiles: dict[str, _Tile], body: Callable[..., object]) -> PrimFunc:
    with unplaced(), (builder := _builder.Builder("main")).active():
        for name, tile in tiles.items():
            builder.parameters.append(tile.declare(name).make(name, builder.frames[0], binds_offset=True))
        with T.sblock("root"):
            body(*builder.parameters)
        return builder.finish()


def _fill(tile: _Tile, code: Callable[..., object]) -> Pair:
    def describe(C: Any) -> None:
        with T.grid(*tile.shape) as loops, T.sblock("fill"):
            C[tile.at(*T.axis.remap("SS", loops))] = T.cast(0, tile.dtype)

    return _function({"C": tile}, describe), _function({"C": tile}, code)


def _copy(source: _Tile, destination: _Tile, code: Callable[..., object]) -> Pair:
    def describe(A: Any, B: Any) -> None:
        with T.grid(*source.shape) as loops, T.sblock("copy"):
            i, j = T.axis.remap("SS", loops)[:: -1 if source.is_transposed else 1]
            B[destination.at(i, j)] = A[source.at(i, j)]

    tiles = {"A": source, "B": destination}
    return _function(tiles, describe), _function(tiles, code)


def _product(a: _Tile, b: _Tile, c: _Tile, code: Callable[..., object]) -> Pair:
    def describe(A: Any, B: Any, C: Any) -> None:
        with T.grid(c.rows, c.columns, a.columns) as loops, T.sblock("product"):
            i, j, k = T.axis.remap("SSR", loops)
            C[c.at(i, j)] += A[a.at(i, k)].astype(c.dtype) * B[b.at(k, j)].astype(c.dtype)

    tiles = {"A": a, "B": b, "C": c}
    return _function(tiles, describe), _function(tiles, code)


# wmma: buffers keep their shapes, and are cut into fragments.


def get_wmma_fragment_index(buffer: Any, stride: Any, m_dim: Any, n_dim: Any) -> Any:
    """The number of the tile at which a matched buffer starts, counting along rows of tiles."""
    return buffer.elem_offset // (stride * m_dim) * (stride // n_dim) + buffer.elem_offset % stride // n_dim


def _fragment(buffer: Any) -> Any:
    return get_wmma_fragment_index(buffer, buffer.strides[0], *buffer.shape)


def get_wmma_fill_intrin(m_dim: int, n_dim: int, k_dim: int, dtype: str) -> Pair:
    tile = _Tile(m_dim, n_dim, dtype, "wmma.accumulator")
    return _fill(tile, lambda C: T.tvm_fill_fragment(C.data, m_dim, n_dim, k_dim, _fragment(C), T.cast(0, dtype)))


def get_wmma_load_intrin(
    m_dim: int, n_dim: int, k_dim: int, dtype: str, shared_scope: str, is_b: bool, is_col_major: bool
) -> Pair:
    def load(A: Any, B: Any) -> None:
        layout = "col_major" if is_col_major else "row_major"
        T.tvm_load_matrix_sync(B.data, m_dim, n_dim, k_dim, _fragment(B), A.access_ptr("r"), A.strides[0], layout)

    source = _Tile(k_dim if is_b else m_dim, n_dim if is_b else k_dim, dtype, shared_scope, is_col_major)
    return _copy(source, source._replace(scope="wmma.matrix_b" if is_b else "wmma.matrix_a"), load)


def get_wmma_store_intrin(m_dim: int, n_dim: int, k_dim: int, dtype: str, scope: str) -> Pair:
    def store(A: Any, B: Any) -> None:
        T.tvm_store_matrix_sync(A.data, m_dim, n_dim, k_dim, _fragment(A), B.access_ptr("w"), B.strides[0], "row_major")

    return _copy(_Tile(m_dim, n_dim, dtype, "wmma.accumulator"), _Tile(m_dim, n_dim, dtype, scope), store)


def get_wmma_sync_intrin(m_dim: int, n_dim: int, k_dim: int, in_dtype: str, out_dtype: str, b_transposed: bool) -> Pair:
    def multiply(A: Any, B: Any, C: Any) -> None:
        T.tvm_mma_sync(*(part for buffer in (C, A, B, C) for part in (buffer.data, _fragment(buffer))))

    a, b = _Tile(m_dim, k_dim, in_dtype, "wmma.matrix_a"), _Tile(k_dim, n_dim, in_dtype, "wmma.matrix_b", b_transposed)
    return _product(a, b, _Tile(m_dim, n_dim, out_dtype, "wmma.accumulator"), multiply)


# mma: buffers are in warp memory, and the schedule gives them one of the layouts above. A load that transposes puts the
# elements where `mma` wants them, not where its description says, so nothing else may read what it writes.


def _lanes() -> Any:
    return T.thread_binding(32, thread="threadIdx.x")


def get_mma_fill_intrin(dtype: str, local_size: int) -> Pair:
    return _fill(_Tile(16, 16, dtype, "warp"), lambda C: T.mma_fill(local_size, C.data, C.elem_offset))


def get_ldmatrix_intrin(
    k_dim: int, dtype: str, matrix_name: str, transposed: bool, shared_scope: str = "shared"
) -> Pair:
    transposes = (matrix_name == "B") != transposed
    if transposed and transposes and k_dim != 16:
        raise program_error(f"`ldmatrix` cannot transpose an A of {dtype}", "transpose it on its way to shared memory")

    def load(A: Any, B: Any) -> None:
        with _lanes() as lane:
            row, half = (lane // 16 * 8 + lane % 8, lane // 8 % 2) if transposed else (lane % 16, lane // 16)
            offset = A.strides[0] if transposes and k_dim != 16 else row * A.strides[0] + half * (k_dim // 2)
            held = B.elem_offset + lane * B.shape[1]
            T.ptx_ldmatrix(transposes, 4, ".b16", B.data, held, A.access_ptr("r"), offset)

    source = _Tile(*((k_dim, 16) if matrix_name == "B" else (16, k_dim)), dtype, shared_scope, transposed)
    return _copy(source, source._replace(scope="warp"), load)


def get_mma_intrin(
    k_dim: int,
    a_dtype: str = "float16",
    b_dtype: str = "float16",
    out_dtype: str = "float16",
    a_transposed: bool = False,
    b_transposed: bool = False,
) -> Pair:
    def multiply(A: Any, B: Any, C: Any) -> None:
        with _lanes() as lane:
            a, b, c = (buffer.elem_offset + lane * buffer.shape[1] for buffer in (A, B, C))
            for half in range(2):
                operands = A.data, a, B.data, b + half * k_dim // 4, C.data, c + half * 4
                T.ptx_mma(f"m16n8k{k_dim}", "row", "col", a_dtype, b_dtype, out_dtype, *operands, False)

    a, b = _Tile(16, k_dim, a_dtype, "warp", a_transposed), _Tile(k_dim, 16, b_dtype, "warp", b_transposed)
    return _product(a, b, _Tile(16, 16, out_dtype, "warp"), multiply)


def get_mma_store_intrin(
    dtype: str, local_size: int, scope: str = "global", use_mma_store_intrinic: bool = True
) -> Pair:
    def store(A: Any, B: Any) -> None:
        T.mma_store(16, 16, B.access_ptr("w"), A.data, A.elem_offset, B.strides[0])

    return _copy(_Tile(16, 16, dtype, "warp"), _Tile(16, 16, dtype, scope), store)


# Groups.


def named(name: str, make: Callable[..., Pair], *arguments: object) -> str:
    name = name.replace(".", "_")
    if TensorIntrin.get(name, allow_missing=True) is None:
        TensorIntrin.register(name, *make(*arguments))
    return name


def _brief(dtype: str, signed: str) -> str:
    """As in "f16", "e4m3", and "s8" or "i8"."""
    name = _core.data_type(dtype).removeprefix("float8_").removesuffix("fn")
    return name.replace("float", "f").replace("uint", "u").replace("int", signed)


def get_wmma_intrin_group(
    load_scope: str,
    store_scope: str,
    in_dtype: str,
    out_dtype: str,
    trans_b: bool,
    *,
    shape: tuple[int, int, int] = (16, 16, 16),
) -> dict[str, str]:
    """For buffers in the scopes "wmma.matrix_a", "wmma.matrix_b" and "wmma.accumulator". `shape` is (m, n, k)."""
    if len(shape) != 3:
        raise program_error(f"`shape` is (m, n, k), not {shape}")
    size, given, out = "x".join(map(str, shape)), _brief(in_dtype, "s"), _brief(out_dtype, "s")
    trans = "_trans" * trans_b

    def load(name: str, is_b: bool) -> str:
        name = f"wmma_load_{size}_{given}_{name}_{load_scope}"
        return named(name, get_wmma_load_intrin, *shape, in_dtype, load_scope, is_b, is_b and trans_b)

    product = f"wmma_sync_{size}_{given}{given}{out}{trans}"
    store = f"wmma_store_{size}_{out}_{store_scope}"
    return {
        "init": named(f"wmma_fill_{size}_{out}", get_wmma_fill_intrin, *shape, out_dtype),
        "load_a": load("a", False),
        "load_b": load(f"b{trans}", True),
        "compute": named(product, get_wmma_sync_intrin, *shape, in_dtype, out_dtype, trans_b),
        "store": named(store, get_wmma_store_intrin, *shape, out_dtype, store_scope),
    }


def get_mma_intrin_group(
    load_scope: str,
    store_scope: str,
    in_dtype: str,
    out_dtype: str,
    trans_a: bool,
    trans_b: bool,
    not_use_mma_store_intrinic: bool = True,
    store_to_smem_dtype: str | None = None,
) -> dict[str, str]:
    """For buffers in scope "warp", in tiles of 16 x 16 x 16, or of 16 x 16 x 32 for inputs of one byte."""
    depth, stored = 32 // _core.bytes_of(in_dtype), store_to_smem_dtype or out_dtype
    if depth not in (16, 32):
        raise program_error(f"these intrinsics multiply elements of one or two bytes, not {in_dtype}")
    given, out = _brief(in_dtype, "i"), _brief(out_dtype, "i")

    def load(matrix: str, trans: bool) -> str:
        name = f"mma_ldmatrix_{given}_{matrix.lower()}{'_trans' * trans}{load_scope.removeprefix('shared')}"
        return named(name, get_ldmatrix_intrin, depth, in_dtype, matrix, trans, load_scope)

    product = f"mma_{given}{given}{out}{'_trans_a' * trans_a}{'_trans_b' * trans_b}"
    store = f"mma_store_16x16_{_brief(stored, 'i')}_{store_scope}_{'simple_' * not_use_mma_store_intrinic}"
    return {
        "init": named(f"mma_fill_16x16_{out}", get_mma_fill_intrin, out_dtype, 8),
        "load_a": load("A", trans_a),
        "load_b": load("B", trans_b),
        "compute": named(product, get_mma_intrin, depth, in_dtype, in_dtype, out_dtype, trans_a, trans_b),
        "store": named(store, get_mma_store_intrin, stored, 8, store_scope),
    }
