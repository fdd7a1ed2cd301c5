"""Asynchronous stores: those that `cp.async` can make, and those that fall back to plain ones."""

import re

import numpy as np
import pytest

import treadle as td
from treadle.script import tirx as T


def numbers(size, dtype):
    return (np.random.default_rng(0).permutation(size) % 251 - 125).astype(dtype)


def copy_sizes(executable):
    return {int(size) for size in re.findall(r"cp\.async\.c[ag]\.\S+ \[%\d\], \[%\d\], (\d+)", executable.source)}


def reversing(dtype, lanes, shift=0, limit=None):
    """Each thread fetches `lanes` elements from `shift` on, or zeros from `limit` on, and another thread reads them."""
    size = 32 * lanes

    @T.prim_func
    def reverse(A: T.Buffer((size + shift,), dtype), B: T.Buffer((size,), dtype)):
        for t in T.thread_binding(32, "threadIdx.x"):
            S = T.alloc_shared((size,), dtype)
            for v in range(lanes):
                S[t * lanes + v] = T.Cast(dtype, 99)
            for v in T.vectorized(lanes):
                i: T.let = t * lanes + v
                S.vstore([i], T.if_then_else(i < (limit or size), A[i + shift], T.Cast(dtype, 0)), asynchronous=True)
            T.ptx.cp_async.commit_group()
            T.ptx.cp_async.wait_group(0)
            for v in range(lanes):
                B[t * lanes + v] = S[size - 1 - t * lanes - v]

    return reverse


@pytest.mark.parametrize(
    ("dtype", "lanes", "shift", "limit", "sizes"),
    [
        ("float32", 1, 0, None, {4}),
        ("float64", 1, 1, 19, {8}),
        ("float32", 8, 0, None, {16}),
        ("float16", 8, 8, 200, {16}),
        ("int8", 16, 0, 48, {16}),
        ("int8", 4, 4, None, {4}),
        ("float32", 4, 2, None, {8}),
        ("float32", 4, 1, None, {4}),
        ("float32", 3, 0, None, {4}),
        ("float32", 4, 0, 37, {4, 8}),
        ("float16", 1, 0, None, set()),
        ("float16", 8, 1, None, set()),
        ("float16", 8, 0, 37, set()),
    ],
)
def test_a_copy_is_as_wide_as_both_its_ends_and_its_guard_allow(run, dtype, lanes, shift, limit, sizes):
    a, b = numbers(32 * lanes + shift, dtype), np.zeros(32 * lanes, dtype)
    executable = run(reversing(dtype, lanes, shift, limit), "cuda", a, b)
    np.testing.assert_array_equal(b[::-1], np.where(np.arange(b.size) < (limit or b.size), a[shift:], 0))
    assert copy_sizes(executable) == sizes


def test_a_target_without_cp_async_copies_at_once(run):
    a, b = numbers(256, "float16"), np.zeros(256, "float16")
    with td.simulate("cuda"):
        executable = run(reversing("float16", 8, limit=200), "cuda -arch=sm_75", a, b)
    np.testing.assert_array_equal(b[::-1], np.where(np.arange(256) < 200, a, 0))
    assert "cp.async" not in executable.source


def test_a_guarded_gather_reads_no_index_that_its_guard_rules_out(run):
    @T.prim_func
    def gather(A: T.Buffer((40, 4), "int32"), rows: T.Buffer((19,), "int32"), B: T.Buffer((32, 4), "int32")):
        with T.kernel():
            t = T.thread_id([32])
            S = T.alloc_shared((32, 4), "int32")
            S.vstore([t, 0], T.if_then_else(t < 19, A[rows[t], 0:4], T.Broadcast(0, 4)), asynchronous=True)
            T.ptx.cp_async.commit_group()
            T.ptx.cp_async.wait_group(0)
            B[t, 0:4] = S[t, 0:4]

    a, rows, b = numbers(160, "int32").reshape(40, 4), np.arange(38, 0, -2, "int32"), np.ones((32, 4), "int32")
    assert copy_sizes(run(gather, "cuda", a, rows, b)) == {16}
    np.testing.assert_array_equal(b, np.pad(a[rows], ((0, 13), (0, 0))))


def test_a_store_that_is_no_copy_into_shared_memory_is_made_at_once(run):
    @T.prim_func
    def not_copies(A: T.Buffer((32,), "int32"), B: T.Buffer((32,), "int32")):
        with T.kernel():
            t = T.thread_id([32])
            S, P, L = T.alloc_shared((32,), "int32"), T.alloc_shared((32,), "int32"), T.alloc_local((1,), "int32")
            S.vstore([t], A[t] * 2, asynchronous=True)
            P.vstore([t], T.if_then_else(t < 5, A[t], 7), asynchronous=True)
            L.vstore([0], A[31 - t], asynchronous=True)
            T.ptx.cp_async.commit_group()
            T.ptx.cp_async.wait_group(0)
            B[t] = S[t] + P[t] + L[0]

    a, b = numbers(32, "int32"), np.zeros(32, "int32")
    assert copy_sizes(run(not_copies, "cuda", a, b)) == set()
    np.testing.assert_array_equal(b, a * 2 + np.where(np.arange(32) < 5, a, 7) + a[::-1])
