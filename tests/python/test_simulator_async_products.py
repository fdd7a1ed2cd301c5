"""Idiomatic matrix products, which raise no alarm, and the faults of tensor cores, one mistake at a time."""

import ml_dtypes
import numpy as np
import pytest
from hardware import descriptor, new_barrier
from twins import fault_unless, lines_of

from treadle.script import tirx as T

line_of = lines_of(__file__)
mbarrier, tma, wgmma = T.ptx.mbarrier, T.ptx.cp_async.bulk, T.ptx.wgmma


def small(*shape, seed=0, dtype="float16"):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


# A warp-specialised product


def specialised(m, n, k, *, width=64, blocks=1, releasers="warpgroup", mistake=""):
    """`A @ B.T`, by one cluster. Its blocks have rows of their own, and each loads a part of B for all."""
    stages, steps, part = 3, k // 64, width // blocks
    arrivals = 2 * blocks * {"warpgroup": 1, "warp": 4}[releasers]
    stage_bytes = (128 + (part if mistake == "counts only its own bytes" else width)) * 128

    @T.inline
    def release(empty, step, t):
        rank = t % (128 if releasers == "warpgroup" else 32)
        if rank < blocks:
            mbarrier.arrive(empty.ptr_to([step % stages]), cta_id=rank)

    @T.prim_func
    def product(A: T.Buffer((m, k), "bfloat16"), B: T.Buffer((n, k), "bfloat16"), C: T.Buffer((m, n), "float32")):
        a_boxes, b_boxes = descriptor(A, (128, 64), swizzle=128), descriptor(B, (part, 64), swizzle=128)
        with T.kernel():
            rank, group, t = T.cta_id_in_cluster([blocks]), T.warpgroup_id([3]), T.thread_id_in_wg()
            pool = T.SMEMPool()
            full, empty = pool.alloc((stages,), "uint64"), pool.alloc((stages,), "uint64")
            SA = pool.alloc((stages, 128, 64), "bfloat16", align=1024)
            SB = pool.alloc((stages, width, 64), "bfloat16", align=1024)
            if group == 0 and t < stages:
                mbarrier.init(full.ptr_to([t]), 1)
                mbarrier.init(empty.ptr_to([t]), arrivals)
                T.ptx.fence.mbarrier_init()
            (T.cuda.cta_sync if mistake == "starts alone" else T.cuda.cluster_sync)()
            rows, columns = m // 128 // blocks, n // width
            if group == 0:
                T.ptx.setmaxnreg(False, 40)
                if t < 32:
                    for row, column, i in T.grid(rows, columns, steps):
                        step = (row * columns + column) * steps + i
                        slot, bar = step % stages, full.ptr_to([step % stages])
                        if mistake != "never waits for a free slot":
                            mbarrier.try_wait(empty.ptr_to([slot]), step // stages % 2 ^ 1)
                        if T.ptx.elect_sync():
                            mbarrier.arrive.expect_tx(bar, stage_bytes)
                            top, left = (row * blocks + rank) * 128, column * width + rank * part
                            tma.tensor.g2c(2, SA.ptr_to([slot, 0, 0]), bar, a_boxes, 0, 1, "", i * 64, top)  # A's load
                            mask = 2**blocks - 1 if blocks > 1 else 0
                            tma.tensor.g2c(
                                2, SB.ptr_to([slot, rank * part, 0]), bar, b_boxes, mask, 1, "", i * 64, left
                            )
            else:
                T.ptx.setmaxnreg(True, 232)
                D = T.alloc_local((width // 2,), "float32")
                for row, column in T.grid(rows, columns):
                    first = (row * columns + column) * steps
                    for i in range(steps):
                        slot = (first + i) % stages
                        mbarrier.try_wait(full.ptr_to([slot]), (first + i) // stages % 2)
                        wgmma.fence()
                        for j in T.unroll(4):
                            a = wgmma.matrix_descriptor(SA.ptr_to([slot, group * 64 - 64, j * 16]), 1, 64, 3)
                            b = wgmma.matrix_descriptor(SB.ptr_to([slot, 0, j * 16]), 1, 64, 3)
                            form = (width, "float32", "bfloat16", "bfloat16", False, False, 1, 1)
                            wgmma.mma_async(*form, D.data, a, b, i + j > 0)  # the product
                        wgmma.commit_group()
                        wgmma.wait_group(2 if mistake == "frees a slot too soon" else 1)
                        if i > 0:
                            release(empty, first + i - 1, t)
                    wgmma.wait_group(1 if mistake == "reads the sums too soon" else 0)
                    release(empty, first + steps - 1, t)
                    for i in T.unroll(width // 2):
                        y = (row * blocks + rank) * 128 + group * 64 - 64 + t // 32 * 16 + t % 32 // 4 + i // 2 % 2 * 8
                        C[y, column * width + i // 4 * 8 + t % 4 * 2 + i % 2] = D[i]  # the epilogue
            if mistake != "ends alone":
                T.cuda.cluster_sync()

    return product


def check_specialised(run, m, n, k, **options):
    a, b = (small(rows, k, seed=seed, dtype=ml_dtypes.bfloat16) for seed, rows in enumerate((m, n)))
    c = np.zeros((m, n), "float32")
    run(specialised(m, n, k, **options), "cuda", a, b, c)
    np.testing.assert_array_equal(c, a.astype("float32") @ b.astype("float32").T)


@pytest.mark.parametrize(("width", "blocks", "releasers"), [(256, 1, "warp"), (128, 2, "warpgroup"), (64, 2, "warp")])
def test_a_producer_feeds_two_warpgroups_through_a_ring_with_or_without_a_cluster(run, width, blocks, releasers):
    check_specialised(run, 256, 256, 256, width=width, blocks=blocks, releasers=releasers)


@pytest.mark.parametrize(
    ("mistake", "fault"),
    [
        ("starts alone", "race: .* may not have started|not an initialised mbarrier"),
        ("never waits for a free slot", r"wrong phase: .* `full\[0\]`"),
        ("counts only its own bytes", "wrong byte count: .* expects 20480 bytes, but copies bring 24576"),
        (
            "frees a slot too soon",
            line_of("A's load") + "error: race: .* a `wgmma` .* still be reading.*" + line_of("the product"),
        ),
        (
            "reads the sums too soon",
            line_of("the epilogue") + "error: race: .* still be writing.*" + line_of("the product"),
        ),
        ("ends alone", r"early exit: block 0 may end while thread \d+ of block 1"),
    ],
)
def test_each_mistake_in_a_specialised_product_is_found(simulated, run, mistake, fault):
    with fault_unless(False, fault):
        check_specialised(run, 256, 64, 320, blocks=2, mistake=mistake)


def test_two_warpgroups_take_turns_at_one_ring_and_store_their_tiles_in_bulk(run):
    tiles, steps, stages = 5, 4, 3

    @T.prim_func
    def grams(A: T.Buffer((tiles * 64, steps * 16), "float16"), C: T.Buffer((tiles * 64, 16), "float16")):
        a_boxes, c_boxes = descriptor(A, (64, 16), swizzle=32), descriptor(C, (64, 16))
        with T.kernel():
            group, t = T.warpgroup_id([3]), T.thread_id_in_wg()
            S, Out = T.alloc_shared((stages, 64, 16), "float16", align=256), T.alloc_shared((2, 64, 16), "float16")
            full, empty = T.alloc_shared((stages,), "uint64"), T.alloc_shared((stages,), "uint64")
            if group == 0 and t < stages:
                mbarrier.init(full.ptr_to([t]), 1)
                mbarrier.init(empty.ptr_to([t]), 1)
                T.ptx.fence.mbarrier_init()
            T.cuda.cta_sync()
            if group == 2 and t == 0:
                for step in range(tiles * steps):
                    slot, bar = step % stages, full.ptr_to([step % stages])
                    mbarrier.try_wait(empty.ptr_to([slot]), step // stages % 2 ^ 1)
                    mbarrier.arrive.expect_tx(bar, 2048)
                    tma.tensor.g2c(
                        2, S.ptr_to([slot, 0, 0]), bar, a_boxes, 0, 1, "", step % steps * 16, step // steps * 64
                    )
            elif group < 2:
                D = T.alloc_local((8,), "float16")
                for tile in range(group, tiles, 2):
                    if tile > 0:
                        T.ptx.bar.sync(1 + group, 256)
                    for step in range(tile * steps, tile * steps + steps):
                        mbarrier.try_wait(full.ptr_to([step % stages]), step // stages % 2)
                        a = wgmma.matrix_descriptor(S.ptr_to([step % stages, 0, 0]), 1, 16, 1)
                        wgmma.fence()
                        wgmma.mma_async(16, *["float16"] * 3, False, False, 1, 1, D.data, a, a, step % steps > 0)
                        wgmma.commit_group()
                        wgmma.wait_group(0)
                        mbarrier.arrive(empty.ptr_to([step % stages]), pred=t == 0)
                    if tile + 1 < tiles:
                        T.ptx.bar.arrive(2 - group, 256)
                    tma.wait_group(0)
                    T.cuda.warpgroup_sync(3 + group)
                    T.ptx.stmatrix(Out.ptr_to([group, t // 32 * 16 + t % 16, t % 32 // 16 * 8]), D.data, num=4)
                    T.ptx.fence.proxy_async("shared")
                    T.cuda.warpgroup_sync(3 + group)
                    if t == 0:
                        tma.tensor.s2g(2, Out.ptr_to([group, 0, 0]), c_boxes, "", 0, tile * 64)
                        tma.commit_group()
                tma.wait_group(0)

    a, c = small(tiles, 64, steps * 16), np.zeros((tiles, 64, 16), "float16")
    run(grams, "cuda", a.reshape(tiles * 64, -1), c.reshape(-1, 16))
    np.testing.assert_array_equal(c, a @ a[:, :16].transpose(0, 2, 1))


# One wgmma


@T.inline
def core_matrices(Source, t):
    """A matrix of 16 columns, as blocks of 8 x 8."""
    S = T.alloc_shared((Source.shape[0] // 8, 2, 8, 8), "float16", align=128)
    for i in range(t, Source.shape[0] * 16, 128):
        S[i // 128, i % 16 // 8, i // 16 % 8, i % 8] = Source[i // 16, i % 16]  # the operand's write
    return S


@pytest.mark.parametrize(
    ("steps", "fault"),
    [
        ("proxy barrier fence multiply commit wait spoil_a barrier spoil_b", ""),
        ("proxy barrier fence multiply commit read_a wait", ""),
        (
            "barrier fence multiply commit wait",
            "missing fence: a `wgmma` .* reads `S.*" + line_of("the operand's write"),
        ),
        ("proxy fence multiply commit wait", "race: a `wgmma` of warpgroup 0 of block 0 reads"),
        ("proxy barrier multiply commit wait", r"missing fence: .* `RA\[0\]` to a `wgmma`"),
        ("proxy barrier fence clear multiply commit wait", r"missing fence: .* `D\[0\]` .* since it was written"),
        ("proxy barrier fence multiply wait", r"race: .* reads `D\[0\]`, which a `wgmma` may still be writing"),
        ("proxy barrier fence multiply commit", r"race: .* reads `D\[0\]`, which a `wgmma` may still be writing"),
        ("proxy barrier fence multiply commit clear wait", r"race: .* writes `D\[0\]`"),
        ("proxy barrier fence multiply commit spoil_a wait", r"race: .* writes `RA\[0\]`, .* may still be reading"),
        ("proxy barrier fence multiply commit barrier spoil_b wait", "race: .* a `wgmma` of .* may still be reading"),
    ],
)
def test_a_wgmma_has_its_registers_and_its_operands_from_the_fences_to_the_wait(simulated, run, steps, fault):
    @T.prim_func
    def product(A: T.Buffer((64, 16), "float16"), B: T.Buffer((8, 16), "float16"), C: T.Buffer((64, 8), "float32")):
        with T.kernel():
            t = T.thread_id([128])
            row, column = t // 32 * 16 + t % 32 // 4, t % 4 * 2
            SB, RA, D = core_matrices(B, t), T.alloc_local((8,), "float16"), T.alloc_local((4,), "float32")
            for i in T.unroll(8):
                RA[i] = A[row + i // 2 % 2 * 8, column + i // 4 * 8 + i % 2]
            for step in steps.split():
                if step == "multiply":
                    b = wgmma.matrix_descriptor(SB.data, 8, 16, 0)
                    wgmma.mma_async(8, "float32", "float16", "float16", False, False, 1, 1, D.data, RA.data, b, False)
                elif step == "clear":
                    D[0] = 0
                elif step == "read_a":
                    A[row, column] = RA[0]
                elif step == "spoil_a":
                    RA[0] = 9
                elif step == "spoil_b":
                    SB[0, t // 64, t // 8 % 8, t % 8] = 9
                elif step == "proxy":
                    T.ptx.fence.proxy_async("shared")
                elif step == "barrier":
                    T.cuda.cta_sync()
                else:
                    getattr(wgmma, step if step == "fence" else f"{step}_group")()
            for i in T.unroll(4):
                C[row + i // 2 * 8, column + i % 2] = D[i]

    a, b, c = small(64, 16), small(8, 16, seed=1), np.zeros((64, 8), "float32")
    with fault_unless(not fault, fault):
        run(product, "cuda", a, b, c)
        np.testing.assert_array_equal(c, a @ b.T)


@pytest.mark.parametrize(
    ("threads", "stride", "skew", "keeps", "fault"),
    [
        (128, 16, 0, 0, ""),
        (128, 16, 0, 1, r"uninitialised: .* reads `D\[0\]`"),
        (128, 32, 0, 0, r"out of bounds: .* starts in `S\w*`, but whose row 32 lies outside it"),
        (128, 16, 1, 0, "invalid operand: thread 32 .* another descriptor"),
        (96, 16, 0, 0, "deadlock: .* for the rest of its warpgroup"),
        (112, 16, 0, 0, "divergent warp: .* without lane 16"),
    ],
)
def test_a_whole_warpgroup_gives_a_wgmma_one_descriptor_of_a_matrix_that_exists(
    simulated, run, threads, stride, skew, keeps, fault
):
    @T.prim_func
    def gram(A: T.Buffer((64, 16), "float16"), C: T.Buffer((64, 8), "float32"), takers: T.int32):
        with T.kernel():
            t = T.thread_id([128])
            SA, D = core_matrices(A, t), T.alloc_local((4,), "float32")
            T.ptx.fence.proxy_async("shared")
            T.cuda.cta_sync()
            if t < takers:
                a = wgmma.matrix_descriptor(SA.ptr_to([t // 32 * skew, 0, 0, 0]), 8, stride, 0)
                wgmma.fence()
                wgmma.mma_async(8, "float32", "float16", "float16", False, False, 1, 1, D.data, a, a, keeps)
                wgmma.commit_group()
                wgmma.wait_group(0)
                for i in T.unroll(4):
                    C[t // 32 * 16 + t % 32 // 4 + i // 2 * 8, t % 4 * 2 + i % 2] = D[i]

    a, c = small(64, 16), np.zeros((64, 8), "float32")
    with fault_unless(not fault, fault):
        run(gram, "cuda", a, c, threads)
        np.testing.assert_array_equal(c, a @ a[:8].T)


# ldmatrix and mma


@pytest.mark.parametrize(
    ("mistake", "fault"),
    [
        ({}, ""),
        ({"written": 13, "stored": 13}, ""),  # the sums of the other rows are dropped
        ({"written": 13, "stored": 14}, r"uninitialised: .* reads `S\[13, "),
        ({"pitch": 20}, r"misaligned: thread 1 of block 0 reads `S\[1, 0\]` as 16 bytes"),
        ({"syncs": False}, r"race: .* reads `S\["),
        ({"lanes": 16}, "divergent warp: .* `ptx.ldmatrix` without lane 16"),
    ],
    ids=str,
)
def test_a_whole_warp_loads_aligned_rows_that_it_has_been_shown(simulated, run, mistake, fault):
    def gram(written=16, stored=16, pitch=24, syncs=True, lanes=32):
        @T.prim_func
        def product(A: T.Buffer((16, 16), "float16"), C: T.Buffer((stored, 8), "float32")):
            with T.kernel():
                lane = T.lane_id([32])
                S = T.alloc_shared((16, pitch), "float16", align=16)
                RA, RB, D = (
                    T.alloc_local((8,), "float16"),
                    T.alloc_local((4,), "float16"),
                    T.alloc_local((4,), "float32"),
                )
                for i in range(lane, written * 16, 32):
                    S[i // 16, i % 16] = A[i // 16, i % 16]
                if syncs:
                    T.cuda.warp_sync()
                if lane < lanes:
                    load_fragments(S, RA, RB, lane)
                    T.ptx.mma(*FORM, D.data, RA.data, RB.data)
                    for i in T.unroll(4):
                        if lane // 4 + i // 2 * 8 < stored:
                            C[lane // 4 + i // 2 * 8, lane % 4 * 2 + i % 2] = D[i]

        return product

    a, c = small(16, 16), np.zeros((mistake.get("stored", 16), 8), "float32")
    with fault_unless(not fault, fault):
        run(gram(**mistake), "cuda", a, c)
        np.testing.assert_array_equal(c, a[: len(c)] @ a[:8].T)


FORM = ("m16n8k16", "row", "col", "float32", "float16", "float16", "float32")


@T.inline
def load_fragments(S, RA, RB, lane):
    """A is the 16 rows, and B the transpose of the first 8."""
    T.ptx.ldmatrix(False, 4, ".b16", S.ptr_to([lane % 16, lane // 16 * 8]), *[RA.ptr_to([i]) for i in (0, 2, 4, 6)])
    T.ptx.ldmatrix(False, 2, ".b16", S.ptr_to([lane % 8, lane // 8 * 8]), RB.ptr_to([0]), RB.ptr_to([2]))


def test_one_lane_frees_a_tile_for_its_warp_after_an_ldmatrix(run):
    @T.prim_func
    def gram(A: T.Buffer((16, 80), "float16"), C: T.Buffer((16, 8), "float32")):
        boxes = descriptor(A, (16, 16))
        with T.kernel():
            t = T.thread_id([33])
            S = T.alloc_shared((16, 16), "float16", align=128)
            RA, RB, D = T.alloc_local((8,), "float16"), T.alloc_local((4,), "float16"), T.alloc_local((4,), "float32")
            full, empty = new_barrier(t), new_barrier(t)
            for i in T.unroll(4):
                D[i] = 0
            for step in range(5):
                if t == 32:
                    mbarrier.try_wait(empty, step % 2 ^ 1)
                    mbarrier.arrive.expect_tx(full, 512)
                    tma.tensor.g2c(2, S.data, full, boxes, 0, 1, "", step * 16, 0)
                else:
                    mbarrier.try_wait(full, step % 2)
                    load_fragments(S, RA, RB, t)
                    T.ptx.mma(*FORM, D.data, RA.data, RB.data, D.data)
                    mbarrier.arrive(empty, pred=t == 0)
            if t < 32:
                for i in T.unroll(4):
                    C[t // 4 + i // 2 * 8, t % 4 * 2 + i % 2] = D[i]

    a, c = small(16, 80), np.zeros((16, 8), "float32")
    run(gram, "cuda", a, c)
    np.testing.assert_array_equal(c, a @ a[:8].T)
