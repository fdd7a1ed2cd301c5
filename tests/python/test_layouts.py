"""Layouts put each element where they say: at an address, and in a thread."""

import numpy as np
import pytest
from hardware import distinct, swizzled

import treadle as td
from treadle.script import tirx as T
from treadle.script.layout import ComposeLayout, R, S, SwizzleLayout, TileLayout, laneid, mma_layout, tx, warpid

ROW, COLUMN = np.indices((16, 32))
POSITION = ROW * 32 + COLUMN


@pytest.mark.parametrize(
    ("layout", "address"),
    [
        (TileLayout(S[16, 32]), POSITION),
        (TileLayout(S[(16, 32) : (1, 17)] + 5), ROW + COLUMN * 17 + 5),
        (TileLayout(S[(4, 4, 4, 8) : (128, 8, 32, 1)]), ROW // 4 * 128 + ROW % 4 * 8 + COLUMN // 8 * 32 + COLUMN % 8),
        (TileLayout(S[(64, 8) : (1, 64)]), POSITION // 8 + POSITION % 8 * 64),
        (SwizzleLayout(2, 3, 3), POSITION ^ (POSITION >> 5) % 8 << 2),
        (ComposeLayout(SwizzleLayout(0, 2, 4), TileLayout(S[(16, 32) : (1, 16)])), ROW ^ COLUMN % 4 | COLUMN * 16),
        (ComposeLayout(0, 2, 4, TileLayout(S[(16, 32) : (1, 16)])), ROW ^ COLUMN % 4 | COLUMN * 16),
        (mma_layout((16, 32), "int32"), swizzled(POSITION * 4, 128) // 4),
    ],
)
def test_an_element_lies_at_its_address(layout, address, run, gpu):
    span = int(address.max()) + 1

    @T.prim_func
    def main(A: T.Buffer((16, 32), "int32"), B: T.Buffer((span,), "int32")):
        with T.kernel():
            T.thread_id([64])
            memory = T.alloc_shared((span,), "int32")
            tile = T.decl_buffer((16, 32), "int32", memory.data, layout=layout)
            T.cta.fill(memory, -1000)
            T.cuda.cta_sync()
            with T.cta():
                T.copy(tile, A)
                T.copy(B, memory)

    a, b, expected = distinct(16, 32), np.zeros(span, "int32"), np.full(span, -1000)
    run(main, gpu, a, b)
    expected[address] = a
    np.testing.assert_array_equal(b, expected)


@pytest.mark.parametrize(
    ("places", "threads", "slot"),
    [
        (S[(16, 32) : (1, 1 @ laneid)], [COLUMN, COLUMN + 32, COLUMN + 64], ROW),
        (S[(16, 4, 8) : (4 @ tx, 1 @ tx, 1)] + 16 @ tx, [ROW * 4 + COLUMN // 8 + 16], COLUMN % 8),
        (S[(2, 8, 32) : (2 @ warpid, 2, 1 @ laneid)] + 1, [ROW // 8 * 64 + COLUMN], ROW % 8 * 2 + 1),
        (S[(16, 32) : (3 @ tx, 1)] + R[2 : 1 @ tx], [ROW * 3, ROW * 3 + 1], COLUMN),
    ],
)
def test_each_thread_holds_its_own_elements(places, threads, slot, run, gpu):
    slots = int(slot.max()) + 1

    @T.prim_func
    def main(A: T.Buffer((16, 32), "int32"), B: T.Buffer((96, slots), "int32")):
        with T.kernel():
            x, y = T.thread_id([48, 2])
            tile = T.alloc_local((16, 32), "int32", layout=TileLayout(places))
            own = tile.local()
            T.fill(own, -1000)
            T.cta.copy(tile, A)
            T.copy(B[y * 48 + x, :], own)

    a, b, expected = distinct(16, 32), np.zeros((96, slots), "int32"), np.full((96, slots), -1000)
    run(main, gpu, a, b)
    for thread in threads:
        expected[thread, slot] = a
    np.testing.assert_array_equal(b, expected)


def test_a_view_and_a_permutation_keep_the_layout(run, gpu):
    @T.prim_func
    def main(A: T.Buffer((8, 64), "int16"), B: T.Buffer((64, 8), "int16"), C: T.Buffer((8, 4, 16), "int16")):
        with T.kernel():
            T.lane_id([32])
            shared = T.alloc_shared((8, 64), "int16", layout=mma_layout((8, 64), "int16"))
            registers = T.alloc_local((8, 64), "int16", layout=TileLayout(S[(8, 4, 16) : (4 @ laneid, 1 @ laneid, 1)]))
            with T.cta():
                T.copy(shared, A)
                T.copy(registers.permute(1, 0), shared.permute(1, 0))
                T.copy(B, registers.permute(1, 0))
                T.copy(C, shared.view(8, 4, 16))

    a, b, c = distinct(8, 64, dtype="int16"), np.zeros((64, 8), "int16"), np.zeros((8, 4, 16), "int16")
    run(main, gpu, a, b, c)
    np.testing.assert_array_equal(b, a.T)
    np.testing.assert_array_equal(c, a.reshape(8, 4, 16))


def test_a_parameter_may_have_a_layout(target, run):
    @T.prim_func
    def main(A: T.Buffer((3, 5), "int32", layout=TileLayout(S[(3, 5) : (1, 3)])), B: T.Buffer((3, 5), "int32")):
        for i, j in T.grid(3, 5):
            B[i, j] = A[i, j]

    a, b = distinct(3, 5), np.zeros((3, 5), "int32")
    run(main, target, a, b)
    np.testing.assert_array_equal(b, a.reshape(5, 3).T)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: TileLayout(S[(4, 4) : (2, 1)]), "overlaps its finer ones"),
        (lambda: TileLayout(S[(4, 4) : 1]), "2 extents, but 1 strides"),
        (lambda: TileLayout(S[64 : 1 @ laneid]), "needs 64 threads, but a warp has at most 32"),
        (lambda: TileLayout(S[4:1] + R[2:4]), "only threads can hold the copies"),
        (lambda: TileLayout(S[td.te.var("n")]), "constant integers"),
        (lambda: TileLayout(S[2**40]), "up to 2\\^31"),
        (lambda: TileLayout(S[4] + S[4]), "has one `S"),
        (lambda: TileLayout((4, 4)), "needs an `S"),
        (lambda: SwizzleLayout(3, 3, 2), "not a swizzle"),
        (lambda: ComposeLayout(SwizzleLayout(0, 1, 1), TileLayout(S[4 : 1 @ tx])), "cannot be swizzled"),
        (lambda: ComposeLayout(TileLayout(S[4])), "takes a swizzle and a `TileLayout`"),
        (lambda: mma_layout((12, 64), "float16"), "multiple of 8 rows"),
        (lambda: mma_layout((8, 4), "float16"), "multiple of 16 bytes"),
    ],
)
def test_an_unsound_layout_is_refused(make, message):
    with pytest.raises(td.ProgramError, match=message):
        make()
