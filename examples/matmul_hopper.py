"""A bfloat16 matrix product for Hopper, from tile primitives. docs/hopper.md builds it up step by step.

One warp loads tiles by TMA into a ring of stages, and two warpgroups multiply them. Blocks stay for tile after tile, in
pairs that share each tile of B.
"""

import math

import ml_dtypes
import numpy as np

import treadle as td
from treadle.script import tirx as T

ROWS, COLUMNS, DEPTH = 128, 256, 64  # a block's tile
STAGES = 4
STAGE_BYTES = (ROWS + COLUMNS) * DEPTH * 2
PANEL = 64  # the columns that one store takes


def matmul(M, N, K, processors=132):
    """C = A @ B. N and K are multiples of 8; TMA takes care of the edges."""
    down, across, steps = math.ceil(M / (2 * ROWS)), math.ceil(N / COLUMNS), math.ceil(K / DEPTH)
    pairs = min(down * across, processors // 2)
    band = math.gcd(down, 8)  # tiles are visited in bands of so many rows, which share their inputs in L2

    def corner(tile, rank):
        return ((tile // (band * across) * band + tile % band) * 2 + rank) * ROWS, tile // band % across * COLUMNS

    @T.prim_func
    def main(A: T.Buffer((M, K), "bfloat16"), B: T.Buffer((K, N), "bfloat16"), C: T.Buffer((M, N), "bfloat16")):
        with T.kernel():
            pair, rank = T.cluster_id([pairs]), T.cta_id_in_cluster([2])
            role, thread, lane = T.warpgroup_id([3]), T.thread_id_in_wg([128]), T.lane_id([32])
            pool = T.SMEMPool()
            As = pool.alloc_mma((STAGES, ROWS, DEPTH), "bfloat16")
            Bs = pool.alloc_mma((STAGES, DEPTH, COLUMNS), "bfloat16")
            Cs = pool.alloc_mma((2, 2, ROWS // 2, PANEL), "bfloat16")
            full = pool.alloc((STAGES,), "uint64")
            empty = pool.alloc((STAGES,), "uint64")
            turns = (down * across - pair + pairs - 1) // pairs

            if role == 0 and thread < STAGES:
                T.ptx.mbarrier.init(full.ptr_to([thread]), 1)
                T.ptx.mbarrier.init(empty.ptr_to([thread]), 16)  # each warp that multiplies, in both blocks
                T.ptx.fence.mbarrier_init()
            T.cuda.cluster_sync()

            @T.inline
            def release(step):
                if lane < 2:
                    T.ptx.mbarrier.arrive(empty.ptr_to([step % STAGES]), cta_id=lane)

            if role == 2:
                T.ptx.setmaxnreg(False, 40)
                if thread == 0:
                    for turn, k in T.grid(turns, steps):
                        row, column = corner(turn * pairs + pair, rank)
                        step, at, half = turn * steps + k, k * DEPTH, COLUMNS // 2
                        stage, own = step % STAGES, rank * half
                        landed = full.ptr_to([stage])
                        T.ptx.mbarrier.try_wait(empty.ptr_to([stage]), (step // STAGES + 1) % 2)
                        T.ptx.mbarrier.arrive.expect_tx(landed, STAGE_BYTES)
                        T.copy_async(As[stage, :, :], A[row : row + ROWS, at : at + DEPTH], mbar=landed)
                        part = B[at : at + DEPTH, column + own : column + own + half]
                        T.copy_async(Bs[stage, :, own : own + half], part, mbar=landed, cta_mask=0b11)
            else:
                T.ptx.setmaxnreg(True, 232)
                with T.warpgroup():
                    total = T.alloc_accumulator((ROWS // 2, COLUMNS))
                    top = role * (ROWS // 2)
                    for turn in range(turns):
                        for k in range(steps):
                            step = turn * steps + k
                            stage = step % STAGES
                            T.ptx.mbarrier.try_wait(full.ptr_to([stage]), step // STAGES % 2)
                            T.gemm(total, As[stage, top : top + 64, :], Bs[stage, :, :], accumulate=k > 0, wait=False)
                            T.gemm_wait(1)  # so the product before this one has let go of its stage
                            if k > 0:
                                release(step - 1)
                        T.gemm_wait(0)
                        release(turn * steps + steps - 1)

                        row, column = corner(turn * pairs + pair, rank)
                        for panel in T.unroll(COLUMNS // PANEL):
                            staged, left = Cs[role, panel % 2, :, :], panel * PANEL
                            T.ptx.cp_async.bulk.wait_group(1, read=True)
                            T.cuda.warpgroup_sync(role + 1)
                            T.cast(staged, total[:, left : left + PANEL])
                            T.ptx.fence.proxy_async("shared")
                            T.cuda.warpgroup_sync(role + 1)
                            T.copy_async(C[row + top : row + top + 64, column + left : column + left + PANEL], staged)
                            T.ptx.cp_async.bulk.commit_group()
                    T.ptx.cp_async.bulk.wait_group(0, read=False)
            T.cuda.cluster_sync()  # the other block may still be signalling this one

    return main


if __name__ == "__main__":
    if not td.cuda().exist:
        td.simulate("cuda")
    M, N, K = 300, 264, 200
    random = np.random.default_rng(0)
    a, b = (random.integers(-3, 4, shape).astype(ml_dtypes.bfloat16) for shape in ((M, K), (K, N)))
    c = td.tensor(np.zeros((M, N), ml_dtypes.bfloat16), td.cuda())
    td.compile(matmul(M, N, K, processors=4), "cuda -arch=sm_90a")(td.tensor(a, td.cuda()), td.tensor(b, td.cuda()), c)
    np.testing.assert_array_equal(c.numpy(), (a.astype("float32") @ b.astype("float32")).astype(ml_dtypes.bfloat16))
    print("the product matches NumPy's")
