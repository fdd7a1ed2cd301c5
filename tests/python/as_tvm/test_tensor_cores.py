"""Tensor cores under TVM's names: the stock intrinsics, and a TE schedule that declares its own."""

import numpy as np
import pytest
import tvm
from tvm import te, tir
from tvm.tir.tensor_intrin import cuda


@pytest.mark.parametrize(
    ("constant", "name"),
    [
        ("WMMA_SYNC_16x16x16_f16f16f32_TRANS_INTRIN", "wmma_sync_16x16x16_f16f16f32_trans"),
        ("WMMA_LOAD_16x16x16_S8_A_TRANS_DYN_INTRIN", "wmma_load_16x16x16_s8_a_trans_shared_dyn"),
        ("WMMA_STORE_16x16x16_F32_SHARED_INTRIN", "wmma_store_16x16x16_f32_shared"),
        ("LDMATRIX_f16_B_DYN_INTRIN", "mma_ldmatrix_f16_b_dyn"),
        ("MMA_e4m3e4m3f32_TRANS_B_INTRIN", "mma_e4m3e4m3f32_trans_b"),
        ("MMA_fill_16x16_i32_INTRIN", "mma_fill_16x16_i32"),
        ("MMA_store_16x16_f16_shared_dyn_INTRIN_SIMPLE", "mma_store_16x16_f16_shared_dyn_simple_"),
    ],
)
def test_importing_the_stock_intrinsics_registers_them(constant, name):
    assert getattr(cuda, constant) == name
    assert tir.TensorIntrin.get(name, allow_missing=True) is not None


def wmma(name, *operands):
    ib = tir.ir_builder.create()
    ib.emit(tir.call_intrin("handle", f"tir.tvm_{name}", *operands))
    return ib.get()


def intrinsic(result, scopes, code):
    """`code` takes each tile's buffer, and then the number of its fragment."""
    tensors = [*result.op.input_tensors, result]
    binds = {
        tensor: tir.decl_buffer(tensor.shape, tensor.dtype, scope=scope, data_alignment=32, offset_factor=256)
        for tensor, scope in zip(tensors, scopes, strict=True)
    }
    operands = [part for buffer in binds.values() for part in (buffer, buffer.elem_offset // 256)]
    return te.decl_tensor_intrin(result.op, lambda ins, outs: code(*operands), binds=binds)


def copy_intrinsic(dtype, source, destination):
    def code(a, a_index, b, b_index):
        if destination == "global":
            return wmma("store_matrix_sync", a.data, 16, 16, 16, a_index, b.access_ptr("w"), 16, "row_major")
        return wmma("load_matrix_sync", b.data, 16, 16, 16, b_index, a.access_ptr("r"), 16, "row_major")

    tile = te.placeholder((16, 16), dtype)
    return intrinsic(te.compute((16, 16), lambda i, j: tile[i, j]), [source, destination], code)


def product_intrinsic():
    def code(a, a_index, b, b_index, c, c_index):
        update = wmma("mma_sync", c.data, c_index, a.data, a_index, b.data, b_index, c.data, c_index)
        return update, wmma("fill_fragment", c.data, 16, 16, 16, c_index, 0.0), update

    a, b, k = te.placeholder((16, 16), "float16"), te.placeholder((16, 16), "float16"), te.reduce_axis((0, 16))
    c = te.compute((16, 16), lambda i, j: te.sum(a[i, k].astype("float") * b[k, j].astype("float"), axis=k))
    return intrinsic(c, ["wmma.matrix_a", "wmma.matrix_b", "wmma.accumulator"], code)


def test_a_te_convolution_runs_on_tensor_cores():
    """Over one axis of 3 points, with 64 images, 32 channels and 64 filters, each in tiles of 16."""
    X, W = te.placeholder((4, 3, 2, 16, 16), "float16", "X"), te.placeholder((3, 2, 4, 16, 16), "float16", "W")
    tap, group, channel = te.reduce_axis((0, 3)), te.reduce_axis((0, 2)), te.reduce_axis((0, 16))
    padded = te.compute(
        (4, 5, 2, 16, 16),
        lambda n, x, c, i, j: tir.if_then_else(tir.all(x >= 1, x <= 3), X[n, x - 1, c, i, j], tir.const(0, "float16")),
    )

    def element(n, x, f, i, j):
        term = padded[n, x + tap, group, i, channel].astype("float32") * W[tap, group, f, channel, j].astype("float32")
        return te.sum(term, axis=[group, tap, channel])

    Y = te.compute((4, 3, 4, 16, 16), element, "Y")
    s = te.create_schedule(Y.op)
    s[padded].compute_inline()
    shared = [s.cache_read(tensor, "shared", [Y]) for tensor in (padded, W)]
    scopes = ["wmma.matrix_a", "wmma.matrix_b"]
    fragments = [s.cache_read(tensor, scope, [Y]) for tensor, scope in zip(shared, scopes, strict=True)]
    total = s.cache_write(Y, "wmma.accumulator")

    n, x, f, i, j = Y.op.axis
    (warp_n, n), (warp_f, f) = s[Y].split(n, factor=2), s[Y].split(f, factor=2)
    s[Y].reorder(x, warp_n, warp_f, n, f, i, j)
    for axis, tag in ((x, "blockIdx.x"), (warp_n, "threadIdx.y"), (warp_f, "threadIdx.z")):
        s[Y].bind(axis, te.thread_axis(tag))
    s[Y].tensorize(i, copy_intrinsic("float32", "wmma.accumulator", "global"))

    s[total].compute_at(s[Y], warp_f)
    n, x, f, i, j = total.op.axis
    group, tap, channel = total.op.reduce_axis
    s[total].reorder(group, tap, n, f, i, j, channel)
    s[total].tensorize(i, product_intrinsic())
    for fragment, scope in zip(fragments, scopes, strict=True):
        s[fragment].compute_at(s[total], tap)
        s[fragment].tensorize(fragment.op.axis[-2], copy_intrinsic("float16", "shared", scope))
    for copy in shared:
        s[copy].compute_at(s[total], group)
        rest, lane = s[copy].split(s[copy].fuse(*copy.op.axis[-2:]), factor=32)
        s[copy].bind(lane, te.thread_axis("threadIdx.x"))
        for tag in ("threadIdx.y", "threadIdx.z"):
            rest, warp = s[copy].split(rest, factor=2)
            s[copy].bind(warp, te.thread_axis(tag))

    random = np.random.default_rng(0)
    images, filters = (random.integers(-4, 5, [int(side) for side in each.shape]).astype("float16") for each in (X, W))
    device = tvm.cuda()
    result = tvm.nd.empty((4, 3, 4, 16, 16), "float32", device)
    tvm.build(s, [X, W, Y], "cuda")(tvm.nd.array(images, device), tvm.nd.array(filters, device), result)
    wide = np.pad(images.astype("float64"), [(0, 0), (1, 1), (0, 0), (0, 0), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(wide, 3, 1)
    np.testing.assert_array_equal(result.numpy(), np.einsum("nxgict,tgfcj->nxfij", windows, filters, optimize=True))
