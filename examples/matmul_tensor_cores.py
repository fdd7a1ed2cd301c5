"""A float16 matrix product on tensor cores, scheduled by hand. Without a GPU it is simulated.

With `stages` above 1, annotations on one loop overlap its copies with its math. Nothing else changes.
`python -m treadle._bench.pipeline results` times both forms.
"""

import numpy as np

import treadle as td
from treadle import te
from treadle.tensor_cores import get_wmma_intrin_group


def product(size):
    A, B = te.placeholder((size, size), "float16", "A"), te.placeholder((size, size), "float16", "B")
    k = te.reduce_axis((0, size), "k")
    C = te.compute((size, size), lambda i, j: te.sum(A[i, k].astype("float32") * B[k, j].astype("float32"), k), "C")
    return te.create_prim_func([A, B, C])


def schedule(size, tile=(128, 256, 32), warps=(2, 4), stages=1):
    """A block computes `tile` in steps of its last side. Its warps, in rows and columns, share that out."""
    sch = td.Schedule(product(size))
    intrinsics = get_wmma_intrin_group("shared.dyn", "global", "float16", "float32", trans_b=False)

    i, j, k = sch.get_loops("C")
    block_i, warp_i, tile_i, i = sch.split(i, [None, warps[0], tile[0] // warps[0] // 16, 16])
    block_j, warp_j, tile_j, j = sch.split(j, [None, warps[1], tile[1] // warps[1] // 16, 16])
    step, tile_k, k = sch.split(k, [None, tile[2] // 16, 16])
    sch.reorder(block_i, block_j, warp_i, warp_j, step, tile_k, tile_i, tile_j, i, j, k)
    warp = sch.fuse(warp_i, warp_j)
    sch.bind(block_i, "blockIdx.y")
    sch.bind(block_j, "blockIdx.x")
    sch.bind(warp, "threadIdx.y")
    sch.unroll(tile_k)

    def tensorize_tiles(block, job):
        rows, columns = (sch.split(loop, [None, 16]) for loop in sch.get_loops(block)[-2:])
        sch.reorder(rows[0], columns[0], rows[1], columns[1])
        sch.tensorize(rows[1], intrinsics[job])

    for operand, (scope, job) in enumerate([("wmma.matrix_a", "load_a"), ("wmma.matrix_b", "load_b")]):
        fetch = sch.cache_read("C", operand, "shared.dyn")
        load = sch.cache_read("C", operand, scope)
        sch.compute_at(load, tile_k)
        sch.compute_at(fetch, step)
        # Each thread fetches 16 bytes at a time. Rows are padded by as much, so that eight of them cover all the banks.
        sch.storage_align(fetch, 0, 0, 16, 8)
        elements = sch.fuse(*sch.get_loops(fetch)[-2:])
        turn, fetch_warp, lane, vector = sch.split(elements, [None, warps[0] * warps[1], 32, 8])
        sch.unroll(turn)
        sch.bind(fetch_warp, "threadIdx.y")
        sch.bind(lane, "threadIdx.x")
        sch.vectorize(vector)
        tensorize_tiles(load, job)

    store = sch.cache_write("C", 0, "wmma.accumulator")
    sch.reverse_compute_at(store, warp)
    tensorize_tiles(store, "store")
    init = sch.decompose_reduction("C", step)
    sch.tensorize(sch.get_loops(init)[-2], intrinsics["init"])
    sch.tensorize(i, intrinsics["compute"])

    if stages == 1:
        return sch.mod["main"]
    # A step has three statements: two fetches, which now run `stages - 1` steps ahead, and the math.
    sch.annotate(step, "software_pipeline_stage", [0, 0, stages - 1])
    sch.annotate(step, "software_pipeline_order", [0, 1, 2])
    sch.annotate(step, "software_pipeline_async_stages", [0])
    return sch.mod["main"].with_attr("use_async_copy", True)


if __name__ == "__main__":
    if not td.cuda().exist:
        td.simulate("cuda")
    SIZE = 256
    a, b = np.random.default_rng(0).standard_normal((2, SIZE, SIZE)).astype("float16")
    for stages in (1, 3):
        result = td.empty((SIZE, SIZE), "float32", td.cuda())
        td.compile(schedule(SIZE, stages=stages), "cuda")(td.tensor(a, td.cuda()), td.tensor(b, td.cuda()), result)
        np.testing.assert_allclose(result.numpy(), a.astype("float64") @ b.astype("float64"), atol=1e-3)
    print("Both products match NumPy's.")
