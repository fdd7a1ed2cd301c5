"""The faults of `cp.async`, each in a kernel that has it and in a repaired twin that has not."""

import numpy as np
import pytest
from hardware import distinct
from twins import fault_unless, lines_of

import treadle as td
from treadle.script import tirx as T

pytestmark = pytest.mark.usefixtures("simulated")
line_of = lines_of(__file__)
cp = T.ptx.cp_async


def test_a_wait_that_counts_more_groups_than_the_prologue_commits_leaves_a_stage_in_flight(run, repaired):
    """The loop commits each of two copies, so a prologue that commits them in pairs is three groups short."""

    @T.prim_func
    def shifted_sum(
        A: T.Buffer((16, 14), "float32"), B: T.Buffer((16, 14), "float32"), C: T.Buffer((16, 16), "float32")
    ):
        with T.kernel():
            t = T.thread_id([16])
            SA, SB = T.alloc_shared((4, 16), "float32"), T.alloc_shared((4, 16), "float32")
            SA[0, t] = 0
            SB[0, t] = 0
            cp.commit_group()
            for stage in [1, 2]:
                cp(SA.ptr_to([stage, t]), A.ptr_to([t, stage - 1]), 4)  # the prologue's copy
                if repaired:
                    cp.commit_group()
                cp(SB.ptr_to([stage, t]), B.ptr_to([t, stage - 1]), 4)
                cp.commit_group()
            for i in range(13):
                cp(SA.ptr_to([(i + 3) % 4, t]), A.ptr_to([t, i + 2]), 4, predicate=i < 12, fill_mode="zero")
                cp.commit_group()
                cp.wait_group(5)
                T.cuda.cta_sync()
                C[t, i] = SA[i % 4, t] + SB[i % 4, t]  # the loop's read
                T.cuda.cta_sync()
                cp(SB.ptr_to([(i + 3) % 4, t]), B.ptr_to([t, i + 2]), 4, predicate=i < 12, fill_mode="zero")
                cp.commit_group()
            for i in [13, 14, 15]:
                cp.wait_group(15 - i)
                T.cuda.cta_sync()
                C[t, i] = SA[i % 4, t] + SB[i % 4, t]

    a, c = distinct(16, 14, dtype="float32"), np.ones((16, 16), "float32")
    reads = line_of("the loop's read") + r"error: race: thread 0 of block 0 reads `SA\[1, 0\]`"
    with fault_unless(
        repaired, reads + ", which a `cp.async` .* may still be writing.*" + line_of("the prologue's copy")
    ):
        run(shifted_sum, "cuda", a, a * a, c)
        np.testing.assert_array_equal(c, np.pad(a + a * a, [(0, 0), (1, 1)]))


@pytest.mark.parametrize("missing", ["", "commit", "wait", "barrier", "barrier after the wait"])
@pytest.mark.parametrize("threads", [2, 96])
def test_a_neighbours_copy_is_read_after_a_commit_a_wait_and_a_barrier_in_that_order(run, threads, missing):
    @T.prim_func
    def reverse(A: T.Buffer((threads,), "int32"), B: T.Buffer((threads,), "int32")):
        with T.kernel():
            t = T.thread_id([threads])
            S = T.alloc_shared((threads,), "int32")
            cp(S.ptr_to([t]), A.ptr_to([t]), 4)
            if missing != "commit":
                cp.commit_group()
            if missing == "barrier after the wait":
                T.cuda.cta_sync()
            if missing != "wait":
                cp.wait_group(0)
            if not missing.startswith("barrier"):
                T.cuda.cta_sync()
            B[t] = S[threads - 1 - t]

    a, b = distinct(threads), np.zeros(threads, "int32")
    with fault_unless(not missing, r"race: .*a `cp.async` of thread \d+ of block 0"):
        run(reverse, "cuda", a, b)
        np.testing.assert_array_equal(b, a[::-1])


@pytest.mark.parametrize("overwrites", ["source", "destination", "by another copy"])
def test_what_a_copy_in_flight_touches_is_not_overwritten(run, repaired, overwrites):
    @T.prim_func
    def overwrite(A: T.Buffer((2, 8), "int32"), B: T.Buffer((8,), "int32")):
        with T.kernel():
            t = T.thread_id([8])
            S = T.alloc_shared((8,), "int32")
            cp(S.ptr_to([t]), A.ptr_to([0, t]), 4)
            cp.commit_group()
            cp.wait_group(0 if repaired else 1)
            if overwrites == "source":
                A[0, t] = 99
            elif overwrites == "destination":
                S[t] = A[1, t]
            else:
                cp(S.ptr_to([t]), A.ptr_to([1, t]), 4)
            cp.commit_group()
            cp.wait_group(0)
            B[t] = S[t]

    b, is_source = np.zeros(8, "int32"), overwrites == "source"
    with fault_unless(repaired, f"race: .* writes .* may still be {'reading' if is_source else 'writing'}"):
        run(overwrite, "cuda", distinct(2, 8), b)
        np.testing.assert_array_equal(b, distinct(2, 8)[0 if is_source else 1])


def test_a_copy_does_not_refill_a_slot_that_another_thread_may_still_read(run, repaired):
    @T.prim_func
    def reverse(A: T.Buffer((3, 64), "int32"), B: T.Buffer((3, 64), "int32")):
        with T.kernel():
            t = T.thread_id([64])
            S = T.alloc_shared((64,), "int32")
            for row in range(3):
                cp(S.ptr_to([t]), A.ptr_to([row, t]), 4)
                cp.commit_group()
                cp.wait_group(0)
                T.cuda.cta_sync()
                B[row, t] = S[63 - t]
                if repaired:
                    T.cuda.cta_sync()

    a, b = distinct(3, 64), np.zeros((3, 64), "int32")
    with fault_unless(repaired, "race: .*a `cp.async` of thread"):
        run(reverse, "cuda", a, b)
        np.testing.assert_array_equal(b, a[:, ::-1])


@pytest.mark.parametrize(
    ("to", "start", "size", "fault"),
    [
        (4, 4, 12, ""),
        (4, 1001, 0, ""),  # nothing is read
        (2, 0, 16, r"misaligned: thread 0 of block 0 writes `S\[2\]` as 16 bytes"),
        (0, 1, 16, r"misaligned: thread 0 of block 0 reads `A\[1\]` as 16 bytes"),
        (0, 1, 4, r"misaligned: thread 0 of block 0 reads `A\[1\]` by a copy, .* 4 past a multiple of 16"),
        (0, 4, 13, r"out of bounds: thread 0 of block 0 reads `A\[7\]`"),
        (8, 0, 0, r"out of bounds: thread 0 of block 0 writes `S\[8\]`"),
        (0, 0, 17, "invalid operand: `src_size` is not from 0 to 16"),
        (0, 0, -1, "invalid operand: `src_size` is not from 0 to 16"),
    ],
)
def test_a_copy_is_aligned_and_only_the_bytes_that_it_reads_need_exist(run, to, start, size, fault):
    @T.prim_func
    def copy(A: T.Buffer((7,), "int32"), B: T.Buffer((4,), "int32"), i: T.int32, j: T.int32, count: T.int32):
        with T.kernel():
            S = T.alloc_shared((8,), "int32", align=16)
            cp(S.ptr_to([i]), A.ptr_to([j]), 16, count)
            cp.commit_group()
            cp.wait_group(0)
            for k in range(4):
                B[k] = S[i + k]

    a, b = distinct(7), np.ones(4, "int32")
    with fault_unless(not fault, fault):
        run(copy, "cuda", a, b, to, start, size)
        np.testing.assert_array_equal(b, np.pad(a[start:], (0, 4))[:4])


def test_the_memory_report_counts_both_ends_of_a_copy(run):
    @T.prim_func
    def copy(A: T.Buffer((32, 8), "int32")):
        with T.kernel():
            t = T.thread_id([32])
            S = T.alloc_shared((32, 32), "int32", align=16)
            cp(S.ptr_to([t, 0]), A.ptr_to([t, 0]), 16)

    with td.simulate("cuda") as simulation:
        run(copy, "cuda", distinct(32, 8))
    rows = [line.split()[1:] for line in simulation.memory_report().splitlines()[1:]]
    assert rows == [["global", "load", "A", "1", "512", "32", "50%"], ["shared", "store", "S", "1", "512", "28"]]
