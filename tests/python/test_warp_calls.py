"""Shuffles between the lanes of a warp, and wide copies."""

import ml_dtypes
import numpy as np
import pytest

import treadle as td
from treadle.script import tirx as T

INTEGERS = ["int8", "uint16", "int32", "uint32", "int64", "uint64"]


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, "float16", ml_dtypes.bfloat16, "float32", "float64"])
@pytest.mark.intrinsics(
    *(f"tvm_warp_{name}" for name in ("shuffle", "shuffle_up", "shuffle_down", "shuffle_xor", "activemask"))
)
def test_each_shuffle_reads_its_lane_within_a_group(run, gpu, dtype):
    a = np.random.default_rng(0).integers(-(2**62), 2**62, 64)
    a = (a > 0 if dtype == "bool" else a if dtype in INTEGERS else a / 2**55).astype(dtype)

    @T.prim_func
    def shuffles(A: T.Buffer((64,), a.dtype.name), B: T.Buffer((4, 64), a.dtype.name)):
        with T.kernel():
            t = T.thread_id([64])
            B[0, t] = T.tvm_warp_shuffle(0xFFFFFFFF, A[t], t * 3, 16, 32)
            B[1, t] = T.tvm_warp_shuffle_up(-1, A[t], 3, 8, 32)
            B[2, t] = T.tvm_warp_shuffle_down(T.tvm_warp_activemask(), A[t], T.int64(5), 32, 32)
            B[3, t] = T.tvm_warp_shuffle_xor(T.uint32(0xFFFFFFFF), A[t], 9, 32, 32)

    b, t = np.zeros((4, 64), dtype), np.arange(64)
    run(shuffles, gpu, a, b)
    sources = [t // 16 * 16 + t * 3 % 16, np.where(t % 8 < 3, t, t - 3), np.where(t % 32 < 27, t + 5, t), t ^ 9]
    np.testing.assert_array_equal(b, a[np.array(sources)])


def test_a_butterfly_gives_every_lane_the_sum_of_its_warp(run, gpu):
    @T.prim_func
    def sums(A: T.Buffer((3, 32), "int32")):
        for row in T.thread_binding(3, "threadIdx.y"):
            for lane in T.thread_binding(32, "threadIdx.x"):
                total = A[row, lane]
                for step in T.unroll(5):
                    total += T.tvm_warp_shuffle_xor(-1, total, 1 << step, 32, 32)
                A[row, lane] = total

    a = (np.arange(96, dtype="int32").reshape(3, 32) - 40) ** 3
    expected = np.broadcast_to(a.sum(axis=1, keepdims=True), a.shape)
    run(sums, gpu, a)
    np.testing.assert_array_equal(a, expected)


@pytest.mark.parametrize(
    ("bits", "dtype"), [(8, "int8"), (16, "float16"), (32, "int8"), (64, "float32"), (128, "int16"), (128, "float64")]
)
def test_copies_move_their_bits_with_a_barrier_between_threads(run, gpu, bits, dtype):
    copy, width = getattr(T.cuda, f"copy_{bits}b"), bits // 8 // np.dtype(dtype).itemsize

    @T.prim_func
    def reverse(A: T.Buffer((37, width), dtype), B: T.Buffer((37, width), dtype)):
        S = T.alloc_shared((37, width), dtype)
        for t in T.thread_binding(37, "threadIdx.x"):
            L = T.alloc_local((width,), dtype)
            copy(L.data, A.ptr_to([t, 0]))
            copy(S.ptr_to([t, 0]), L.data)
            copy(B.ptr_to([t, 0]), S.ptr_to([36 - t, 0]))

    source = td.compile(reverse, "cuda").source
    assert f"tvm_builtin_copy_{bits}b" in source and source.count("__syncthreads") == 1
    a = (np.arange(37 * width) - 70).astype(dtype).reshape(37, width)
    b = np.zeros_like(a)
    run(reverse, gpu, a, b)
    np.testing.assert_array_equal(b, a[::-1])


def test_threads_fill_shared_memory_together_with_no_barrier_between_copies(run, gpu):
    @T.prim_func
    def reverse(A: T.Buffer((200,), "int32"), B: T.Buffer((64,), "int32")):
        S = T.alloc_shared((200,), "int32")
        for t in T.thread_binding(64, "threadIdx.x"):
            for pair in range(t, 100, 64):
                T.cuda.copy_64b(S.ptr_to([pair * 2]), A.ptr_to([pair * 2]))
            B[t] = S[199 - t * 3]

    a, b = np.arange(-50, 150, dtype="int32"), np.zeros(64, "int32")
    source = run(reverse, gpu, a, b).source
    assert gpu != "cuda" or source.count("__syncthreads") == 1
    np.testing.assert_array_equal(b, a[::-3][:64])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("T.tvm_warp_shuffle(-1, A[0:2], 0, 32, 32)", "moves one number"),
        ("T.tvm_warp_shuffle_up(-1, A[0], A[1], 32, 32)", "the lane of `tvm_warp_shuffle_up` must be int32"),
        ("T.tvm_warp_shuffle_xor(-1, A[0], 1, 24, 32)", "a power of two up to 32, not 24"),
        ("T.cuda.copy_32b(A.data, A[1])", "needs a pointer into a buffer"),
    ],
)
def test_wrong_operands_are_refused_at_their_line(body, message):
    with pytest.raises(td.ProgramError, match=f":3:.*{message}"):
        td.script.from_source(f"@T.prim_func\ndef f(A: T.Buffer((4,), 'float32')):\n    {body}")
