"""Pipelines whose fetches stop in registers, as TVM's rules for tensor cores ask for them."""

import numpy as np
import pytest

import treadle as td
from treadle import te
from treadle.tensor_cores import get_wmma_intrin_group

LOCAL_STAGE = "tir.manifest_shared_memory_local_stage"


def fetch_through_registers(sch, operand, step):
    fetch = sch.cache_read("C", operand, "shared.dyn")
    sch.compute_at(fetch, step)
    _, warp, lane, vector = sch.split(sch.fuse(*sch.get_loops(fetch)[-2:]), [None, 4, 32, 4])
    sch.bind(warp, "threadIdx.y")
    sch.bind(lane, "threadIdx.x")
    sch.vectorize(vector)
    sch.storage_align(fetch, 0, -2, 32, 16)
    sch.annotate(fetch, LOCAL_STAGE, 1)
    sch.annotate(fetch, "double_buffer_scope", 0)
    return fetch


def tensorize_tiles(sch, block, intrinsic):
    rows, columns = (sch.split(loop, [None, 16]) for loop in sch.get_loops(block)[-2:])
    sch.reorder(rows[0], columns[0], rows[1], columns[1])
    sch.tensorize(rows[1], intrinsic)


def padded_product(rows, columns, depth, dtype, out):
    """Four warps take a padded tile of 64 x 32, in steps of 32. The sums leave through shared memory."""
    A, B = te.placeholder((rows, depth), dtype, "A"), te.placeholder((columns, depth), dtype, "B")
    r = te.reduce_axis((0, depth))
    C = te.compute((rows, columns), lambda i, j: te.sum(A[i, r].astype(out) * B[j, r].astype(out), r), "C")
    intrinsics = get_wmma_intrin_group("shared.dyn", "shared.dyn", dtype, out, trans_b=True)

    sch = td.Schedule(te.create_prim_func([A, B, C]))
    sch.pad_einsum("C", [64, 32, 32])
    paddings, crops = sch.get_producers("C"), sch.get_consumers("C")
    i, j, k = sch.get_loops("C")
    block_i, warp_i, tile_i, i = sch.split(i, [None, 2, 2, 16])
    block_j, warp_j, j = sch.split(j, [None, 2, 16])
    step, tile_k, k = sch.split(k, [None, 2, 16])
    sch.reorder(block_i, block_j, warp_i, warp_j, step, tile_k, tile_i, i, j, k)
    warp = sch.fuse(warp_i, warp_j)
    for loop, axis in [(block_i, "blockIdx.x"), (block_j, "blockIdx.y"), (warp, "threadIdx.y")]:
        sch.bind(loop, axis)

    for operand in (0, 1):
        fetch_through_registers(sch, operand, step)
    for block in paddings:
        sch.compute_inline(block)
    for operand, name in enumerate("ab"):
        load = sch.cache_read("C", operand, f"wmma.matrix_{name}")
        sch.compute_at(load, tile_k)
        tensorize_tiles(sch, load, intrinsics[f"load_{name}"])

    output, store = sch.cache_write("C", 0, "shared.dyn"), sch.cache_write("C", 0, "wmma.accumulator")
    for block in crops:
        sch.reverse_compute_inline(block)
    sch.reverse_compute_at(store, warp)
    sch.reverse_compute_at(output, warp)
    tensorize_tiles(sch, store, intrinsics["store"])
    sch.bind(sch.split(sch.fuse(*sch.get_loops(output)[-2:]), [None, 32])[1], "threadIdx.x")
    sch.tensorize(sch.get_loops(sch.decompose_reduction("C", step))[-2], intrinsics["init"])
    sch.tensorize(i, intrinsics["compute"])

    for loop, stages, order in [(tile_k, [0, 0, 1], [0, 1, 2]), (step, [0, 0, 0, 0, 0, 1, 1], [0, 3, 1, 4, 5, 2, 6])]:
        sch.annotate(loop, "software_pipeline_stage", stages)
        sch.annotate(loop, "software_pipeline_order", order)
    return sch


@pytest.mark.parametrize(
    ("shape", "dtype", "out", "is_symbolic"),
    [
        ((64, 64, 128), "float16", "float32", False),
        ((70, 37, 150), "float16", "float32", False),
        ((70, 32, 96), "float16", "float16", True),
        ((5, 40, 20), "int8", "int32", False),
    ],
)
def test_a_fetch_with_a_local_stage_is_two_statements(run, shape, dtype, out, is_symbolic):
    rows, columns, depth = shape
    sch = padded_product(te.var("n") if is_symbolic else rows, columns, depth, dtype, out)
    random = np.random.default_rng(0)
    a, b = (random.integers(-4, 5, (side, depth)).astype(dtype) for side in (rows, columns))
    c = np.ones((rows, columns), out)
    run(sch, "cuda", a, b, c)
    np.testing.assert_array_equal(c, a.astype("int32") @ b.astype("int32").T)


@pytest.mark.parametrize(("extent", "value"), [("8", "S[7 - i]"), ("k + 1", "A[k, i]")])
def test_a_block_that_cannot_have_a_local_stage_is_refused(extent, value):
    source = f"""
@T.prim_func
def main(A: T.Buffer((8, 8), "int32"), S: T.Buffer((8,), "int32")):
    for k in T.serial(8, annotations={{"software_pipeline_stage": [0, 0], "software_pipeline_order": [0, 1]}}):
        for i in range({extent}):
            with T.sblock("fetch"):
                T.sblock_attr({{"{LOCAL_STAGE}": 1}})
                S[i] = {value}
"""
    with pytest.raises(td.ProgramError, match="cannot give block `fetch` a local stage"):
        td.compile(td.script.from_source(source), "llvm")
