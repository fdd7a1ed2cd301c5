"""Hand-scheduled loops: vectors, unrolling, barriers, launches and their limits."""

import numpy as np
import pytest

import treadle as td
from treadle import te
from treadle.script import tirx as T

rng = np.random.default_rng(0)


def numbers(*shape):
    return rng.integers(-1000, 1000, shape).astype("float32")


def outer_loop(target):
    """A loop that runs on the threads of the target."""
    return (lambda n: T.thread_binding(n, "threadIdx.x")) if target != "llvm" else T.parallel


def barriers(function):
    return td.compile(function, "cuda").source.count("__syncthreads")


@pytest.mark.parametrize("lanes", [2, 3, 4, 16])
def test_vector_tails_and_guarded_loads_touch_only_their_lanes(run, target, lanes):
    threads = outer_loop(target)

    @T.prim_func
    def shift(A: T.Buffer((203,), "float32"), B: T.Buffer((220,), "float32")):
        for t in threads(-(-203 // lanes)):
            for lane in T.vectorized(lanes):
                i = t * lanes + lane
                if i < 203:
                    B[i] = T.if_then_else(i >= 1, A[i - 1], 0.0)

    a, b = numbers(203), np.full(220, 77, "float32")
    run(shift, target, a, b)
    np.testing.assert_array_equal(b, [0, *a[:-1], *[77] * 17])


def test_vector_lanes_may_branch_on_data_and_keep_variables(run, target):
    threads = outer_loop(target)

    @T.prim_func
    def fold(A: T.Buffer((6, 8, 5), "float32"), B: T.Buffer((6, 8), "float32"), C: T.Buffer((6, 8), "float32")):
        for t in threads(6):
            for lane in T.vectorized(8):
                total = 0.0
                for k in range(5):
                    total += A[t, lane, k]
                if total > 0:
                    B[t, lane] = total
                else:
                    C[t, 7 - lane] = A[t, 0, 0]

    a, b, c = numbers(6, 8, 5), np.full((6, 8), 77, "float32"), np.full((6, 8), 77, "float32")
    run(fold, target, a, b, c)
    total = a.sum(2)
    np.testing.assert_array_equal(b, np.where(total > 0, total, 77))
    np.testing.assert_array_equal(c, np.where(total > 0, 77, a[:, :1, 0])[:, ::-1])


def test_a_vector_loop_with_no_vector_form_runs_lane_by_lane(run, target):
    threads = outer_loop(target)

    @T.prim_func
    def halve_until_odd(A: T.Buffer((3, 4), "int32")):
        for t in threads(3):
            for lane in T.vectorized(4):
                while A[t, lane] % 2 == 0:
                    A[t, lane] //= 2

    a = np.array([[8, -12, 5, 6], [1, 2, 96, -7], [10, 20, 30, 40]], "int32")
    expected = a // (a & -a)
    run(halve_until_odd, target, a)
    np.testing.assert_array_equal(a, expected)


@pytest.mark.parametrize("trips", [0, 5, 50_000])
def test_unrolling_keeps_every_iteration(run, target, trips):
    threads = outer_loop(target)

    @T.prim_func
    def count(A: T.Buffer((2,), "int64")):
        for t in threads(2):
            for i in T.unroll(trips):
                A[t] += i % 7 + t

    a = np.zeros(2, "int64")
    run(count, target, a)
    np.testing.assert_array_equal(a, (np.arange(trips) % 7).sum() + np.array([0, trips]))


def test_buffers_of_vectors_have_a_last_axis_of_lanes(run, target):
    threads = outer_loop(target)

    @T.prim_func
    def reverse(A: T.Buffer((5, 2), "int8x4"), B: T.Buffer((5, 2), "int8x4")):
        for t in threads(5):
            B[t, 0:2] = A[4 - t, 0:2]

    a, b = np.arange(-20, 20, dtype="int8").reshape(5, 2, 4), np.zeros((5, 2, 4), "int8")
    run(reverse, target, a, b)
    np.testing.assert_array_equal(b, a[::-1])


@pytest.mark.parametrize("scope", ["shared", "shared.dyn"])
def test_barriers_guard_both_ends_of_a_round(run, gpu, scope):
    @T.prim_func
    def mirror_sums(A: T.Buffer((50, 128), "float32"), B: T.Buffer((128,), "float32")):
        S = T.alloc_buffer((128,), "float32", scope=scope)
        for t in T.thread_binding(128, "threadIdx.x"):
            total = 0.0
            for r in range(50):
                S[t] = A[r, t]
                total += S[127 - t]
            B[t] = total

    assert barriers(mirror_sums) == 2
    a, b = numbers(50, 128), np.zeros(128, "float32")
    run(mirror_sums, gpu, a, b)
    np.testing.assert_array_equal(b, a.sum(0)[::-1])


def test_a_thread_needs_no_barrier_for_its_own_elements():
    @T.prim_func
    def own(A: T.Buffer((64, 4), "float32")):
        for t in T.thread_binding(64, "threadIdx.x"):
            S = T.alloc_shared((64, 4), "float32")
            for k in range(4):
                S[t, k] = A[t, k]
            for k in range(4):
                A[t, k] = S[t, 3 - k]

    assert barriers(own) == 0


def test_every_thread_reaches_a_barrier_inside_a_shorter_loop(run, gpu):
    @T.prim_func
    def ragged(A: T.Buffer((96,), "float32"), B: T.Buffer((40,), "float32")):
        for _ in T.thread_binding(1, "blockIdx.x"):
            S = T.alloc_shared((40,), "float32")
            for t in T.thread_binding(96, "threadIdx.x"):
                A[t] += 1
            for t in T.thread_binding(40, "threadIdx.x"):
                S[t] = A[95 - t]
                B[t] = S[39 - t]

    lines = td.compile(ragged, "cuda").source.splitlines()
    assert [line for line in lines if "__syncthreads" in line] == ["  __syncthreads();"] * 2
    a, b = numbers(96), np.zeros(40, "float32")
    expected = a[56:] + 1
    run(ragged, gpu, a, b)
    np.testing.assert_array_equal(b, expected)


def test_an_update_outside_the_thread_loops_happens_once(run, gpu):
    @T.prim_func
    def count(A: T.Buffer((3, 256), "int32"), counts: T.Buffer((3,), "int32")):
        for b in T.thread_binding(3, "blockIdx.x"):
            counts[b] += 1
            for t in T.thread_binding(256, "threadIdx.x"):
                A[b, t] = counts[b]

    a, counts = np.zeros((3, 256), "int32"), np.array([5, -3, 0], "int32")
    run(count, gpu, a, counts)
    np.testing.assert_array_equal(a, np.repeat([[6], [-2], [1]], 256, 1))


def test_the_host_runs_loops_and_checks_around_kernels(run, gpu):
    @T.prim_func
    def steps(A: T.Buffer((8,), "int32"), count: T.int32):
        assert count < 10, "too many steps"
        for step in range(count):
            if step % 2 == 0:
                for t in T.thread_binding(8, "threadIdx.x"):
                    A[t] = A[t] * 2 + step

    a = np.arange(-4, 4, dtype="int32")
    expected = (a * 4 + 2) * 2 + 4
    executable = run(steps, gpu, a, 5)
    np.testing.assert_array_equal(a, expected)
    with pytest.raises(td.ArgumentError, match="too many steps"):
        executable(td.tensor(a, td.device(gpu)), 10)


def test_a_barrier_in_a_loop_of_uneven_length_is_refused():
    @T.prim_func
    def uneven(A: T.Buffer((32,), "float32")):
        for t in T.thread_binding(32, "threadIdx.x"):
            S = T.alloc_shared((32,), "float32")
            for _ in range(t):
                S[t] = A[t]
                A[t] = S[31 - t]

    with pytest.raises(td.ProgramError, match=r"test_lowering.py.*need a barrier here.*different numbers of times"):
        td.compile(uneven, "cuda")


def tiled(blocks, threads, shared):
    @T.prim_func
    def tiles(A: T.Buffer((blocks, threads), "float32")):
        for b in T.thread_binding(blocks, "blockIdx.y"):
            S = T.alloc_shared((shared,), "float32")
            for t in T.thread_binding(threads, "threadIdx.x"):
                S[shared - 1 - t] = A[b, t]
                A[b, t] = S[shared - threads + t]

    return tiles


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ((70_000, 32, 32), "70000 blocks on blockIdx.y, but the target allows 65535"),
        ((1, 2048, 2048), "2048 threads on threadIdx.x, but the target allows 1024"),
        ((1, 32, 10240), "40960 bytes of shared memory, but the target allows 32768"),
    ],
)
def test_a_kernel_beyond_a_limit_is_refused_when_it_is_built(sizes, message):
    with pytest.raises(td.ProgramError, match="kernel `tiles_kernel` asks for " + message):
        td.compile(tiled(*sizes), "cuda -max_shared_memory_per_block=32768")


def test_shared_memory_beyond_the_static_limit_is_given_at_launch(build, call):
    executable = build(tiled(2, 64, 15_000), td.Target("cuda -max_shared_memory_per_block=65536"))
    a = numbers(2, 64)
    expected = a[:, ::-1].copy()
    call(executable, "cuda", a)
    np.testing.assert_array_equal(a, expected)


def test_work_outside_every_kernel_is_refused():
    @T.prim_func
    def unbound(A: T.Buffer((4,), "float32")):
        for i in T.unroll(4):
            A[i] = 0

    with pytest.raises(td.ProgramError, match="outside every kernel"):
        td.compile(unbound, "cuda")


def test_gpu_threads_are_refused_on_a_cpu():
    with pytest.raises(td.ProgramError, match="runs on GPU threads, but the target is `llvm`"):
        td.compile(tiled(1, 4, 4), "llvm")


@pytest.mark.parametrize(("step", "expected"), [(1, 1), (128, 0)])
def test_rounds_that_write_over_each_other_are_kept_in_order(step, expected):
    @T.prim_func
    def slide(A: T.Buffer((8, 128), "float32"), B: T.Buffer((1024,), "float32")):
        for _ in T.thread_binding(1, "blockIdx.x"):
            for r in range(8):
                for t in T.thread_binding(128, "threadIdx.x"):
                    B[r * step + t] = A[r, t]

    assert barriers(slide) == expected


def test_a_program_of_many_stages_runs_them_all_in_order(run, target):
    stage = A = te.placeholder((9,), "int32", "A")
    expected = a = np.arange(-4, 5, dtype="int32")
    for number in range(70):
        k = te.reduce_axis((0, 2))
        stage = te.compute((9,), lambda i, x=stage, k=k, n=number: te.sum(x[(i + k) % 9] + n, axis=k))
        expected = expected + np.roll(expected, -1) + 2 * number
    b = np.zeros(9, "int32")
    run(te.create_prim_func([A, stage]), target, a, b)
    np.testing.assert_array_equal(b, expected)
