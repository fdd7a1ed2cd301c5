"""Each kind of fault, in a kernel that has it and in a repaired twin that has not."""

import numpy as np
import pytest
from twins import fault_unless, lines_of

import treadle as td
from treadle import _core, dlight, te
from treadle.script import tirx as T

ALL = 0xFFFFFFFF

pytestmark = pytest.mark.usefixtures("simulated")
line_of = lines_of(__file__)


def numbers(*shape, dtype="int32"):
    return (np.random.default_rng(0).permutation(np.prod(shape)).reshape(shape) - 17).astype(dtype)


# Races


@pytest.mark.parametrize("threads", [2, 32, 33, 1024])
def test_a_read_races_with_another_threads_write_even_within_a_warp(run, repaired, threads):
    @T.prim_func
    def reverse(A: T.Buffer((threads,), "int32"), B: T.Buffer((threads,), "int32")):
        with T.kernel():
            t = T.thread_id([threads])
            S = T.alloc_shared((threads,), "int32")
            S[t] = A[t]  # the write
            if repaired:
                T.cuda.cta_sync()
            B[t] = S[threads - 1 - t]  # the read

    a, b = numbers(threads), np.zeros(threads, "int32")
    with fault_unless(repaired, r"error: race: thread \d+ of block 0 (reads|writes) `S\[\d+\]`, and thread \d+"):
        run(reverse, "cuda", a, b)
        np.testing.assert_array_equal(b, a[::-1])


def test_a_race_names_both_lines_both_threads_and_the_element(run):
    @T.prim_func
    def late(A: T.Buffer((4, 16), "int32")):
        with T.kernel():
            x, y = T.thread_id([16, 4])
            if x == 3 and y == 0:
                A[2, 5] = 1  # first
            if x == 7 and y == 3:
                A[0, 0] = A[2, 5]  # second

    second = r"error: race: thread \(7, 3\) of block 0 reads `A\[2, 5\]`, and thread \(3, 0\) of block 0 writes it"
    with fault_unless(False, rf"{line_of('second')}{second}.*{line_of('first')}note: thread \(3, 0\).*help: .*barrier"):
        run(late, "cuda", numbers(4, 16))


def test_a_write_races_with_the_last_rounds_read(run, repaired):
    @T.prim_func
    def mirror_sums(A: T.Buffer((5, 96), "int32"), B: T.Buffer((96,), "int32")):
        with T.kernel():
            t = T.thread_id([96])
            S = T.alloc_shared((96,), "int32")
            for r in range(5):
                S[t] = A[r, t]
                T.cuda.cta_sync()
                B[t] += S[95 - t]
                if repaired:
                    T.cuda.cta_sync()

    a, b = numbers(5, 96), np.zeros(96, "int32")
    with fault_unless(repaired, "race: .*`S"):
        run(mirror_sums, "cuda", a, b)
        np.testing.assert_array_equal(b, a.sum(0)[::-1])


def test_a_warp_barrier_orders_only_its_own_warp(run, repaired):
    partner = 31 if repaired else 32

    @T.prim_func
    def swap(A: T.Buffer((64,), "int32")):
        with T.kernel():
            t = T.thread_id([64])
            S = T.alloc_shared((64,), "int32")
            S[t] = A[t]
            T.cuda.warp_sync()
            A[t] = S[t ^ partner]

    a = numbers(64)
    with fault_unless(repaired, "race"):
        run(swap, "cuda", a)
        np.testing.assert_array_equal(a, numbers(64)[np.arange(64) ^ 31])


def test_a_shuffle_orders_no_memory(run, repaired):
    @T.prim_func
    def swap(A: T.Buffer((32,), "int32")):
        with T.kernel():
            t = T.thread_id([32])
            S = T.alloc_shared((32,), "int32")
            S[t] = A[t]
            other = T.tvm_warp_shuffle_xor(ALL, t, 1, 32, 32)
            if repaired:
                T.cuda.warp_sync()
            A[t] = S[other]

    a = numbers(32)
    with fault_unless(repaired, "race"):
        run(swap, "cuda", a)
        np.testing.assert_array_equal(a, numbers(32)[np.arange(32) ^ 1])


def test_no_barrier_orders_two_blocks(run, repaired):
    @T.prim_func
    def rotate(A: T.Buffer((3, 8), "int32"), B: T.Buffer((3, 8), "int32")):
        with T.kernel():
            b, t = T.cta_id([3]), T.thread_id([8])
            A[b, t] = b * 8 + t
            T.cuda.cta_sync()
            B[b, t] = A[b if repaired else (b + 1) % 3, 7 - t]

    b = np.zeros((3, 8), "int32")
    with fault_unless(repaired, r"race: thread \d of block 1 writes `A\[1, \d\]`, and thread \d of block 0 reads it"):
        run(rotate, "cuda", numbers(3, 8), b)
        np.testing.assert_array_equal(b, np.arange(24).reshape(3, 8)[:, ::-1])


def test_writes_race_only_if_their_values_differ(run, repaired):
    @T.prim_func
    def everyone_writes(A: T.Buffer((1,), "int32"), B: T.Buffer((3, 40), "int32")):
        with T.kernel():
            b, t = T.cta_id([3]), T.thread_id([40])
            A[0] = 5 if repaired else 5 + t // 39 * (b // 2)
            B[b, t] = A[0] + t

    b = np.zeros((3, 40), "int32")
    with fault_unless(repaired, "race: thread 39 of block 2 writes `A.0.`"):
        run(everyone_writes, "cuda", numbers(1), b)
        np.testing.assert_array_equal(b, np.tile(np.arange(5, 45), (3, 1)))


@pytest.mark.parametrize("between", [lambda: None, T.cuda.warp_sync, T.cuda.cta_sync])
def test_a_thread_may_repeat_an_equal_write(run, repaired, between):
    @T.prim_func
    def any_positive(A: T.Buffer((3, 40, 5), "int32"), found: T.Buffer((1,), "int32")):
        with T.kernel():
            b, t = T.cta_id([3]), T.thread_id([40])
            for i in range(5):
                if t % 32 == 0 and A[b, t, i] > -99:
                    found[0] = 1 if repaired else 1 + T.int32(b == 0 and i == 0)
                between()

    found = np.zeros(1, "int32")
    with fault_unless(repaired, "race: .* writes another value there"):
        run(any_positive, "cuda", numbers(3, 40, 5), found)
        assert found[0] == 1


def test_an_equal_write_still_races_with_a_read_of_the_old_value(run, repaired):
    @T.prim_func
    def read_then_all_write(A: T.Buffer((2,), "int32")):
        with T.kernel():
            t = T.thread_id([64])
            if t == 0:
                A[1] = A[0]
            if repaired:
                T.cuda.cta_sync()
            A[0] = 9

    a = np.array([-4, 0], "int32")
    with fault_unless(repaired, "race: thread 1 of block 0 writes `A.0.`, and thread 0 of block 0 reads it"):
        run(read_then_all_write, "cuda", a)
        assert a.tolist() == [9, -4]


def test_a_byte_races_with_a_word_that_holds_it_but_not_with_its_neighbour(run, repaired):
    @T.prim_func
    def mixed(A: T.Buffer((8,), "int8")):
        with T.kernel():
            t = T.thread_id([5])
            if t == 4:
                A.view("int32")[0] = -1
            T.cuda.warp_sync() if repaired else None
            if t < 4:
                A[2 + t] = t

    a = np.zeros(8, "int8")
    with fault_unless(repaired, r"race: thread 0 of block 0 writes `A\[2\]`, and thread 4"):
        run(mixed, "cuda", a)
        assert a.tolist() == [-1, -1, 0, 1, 2, 3, 0, 0]


def test_an_update_of_one_element_by_many_threads_must_be_atomic(run, repaired):
    @T.prim_func
    def total(A: T.Buffer((7, 50), "int32"), B: T.Buffer((1,), "int32")):
        with T.kernel():
            b, t = T.cta_id([7]), T.thread_id([50])
            if repaired:
                T.cuda.atomic_add(B.ptr_to([0]), A[b, t])
            else:
                B[0] += A[b, t]

    a, b = numbers(7, 50), np.array([3], "int32")
    with fault_unless(repaired, "race"):
        run(total, "cuda", a, b)
        assert b[0] == a.sum() + 3


def test_an_atomic_races_with_a_plain_access(run, repaired):
    @T.prim_func
    def count(B: T.Buffer((64,), "int32")):
        with T.kernel():
            t = T.thread_id([64])
            T.cuda.atomic_add(B.ptr_to([0]), 1)
            if repaired:
                T.cuda.cta_sync()
            if t > 0:
                B[t] = B[0]

    b = np.zeros(64, "int32")
    with fault_unless(repaired, "race: .*atomically updates"):
        run(count, "cuda", b)
        assert b.tolist() == [64] * 64


@pytest.mark.parametrize("missing", ["release", "acquire", "barrier", None])
def test_the_last_block_sees_the_others_results_through_fences(run, missing):
    @T.prim_func
    def last_block_sums(parts: T.Buffer((9,), "int32"), done: T.Buffer((1,), "int32"), out: T.Buffer((1,), "int32")):
        with T.kernel():
            b, t = T.cta_id([9]), T.thread_id([40])
            arrivals = T.alloc_shared((1,), "int32")
            if t == 39:
                parts[b] = b * b - 5
            if missing != "barrier":
                T.cuda.cta_sync()
            if t == 0:
                if missing != "release":
                    T.cuda.thread_fence()
                arrivals[0] = T.cuda.atomic_add(done.ptr_to([0]), 1)
                if missing != "acquire":
                    T.cuda.thread_fence()
            T.cuda.cta_sync()
            if arrivals[0] == 8 and t < 9:
                T.cuda.atomic_add(out.ptr_to([0]), parts[t])

    out = np.zeros(1, "int32")
    with fault_unless(missing is None, "race: .*`parts"):
        run(last_block_sums, "cuda", numbers(9), np.zeros(1, "int32"), out)
        assert out[0] == sum(b * b - 5 for b in range(9))


@pytest.mark.parametrize("missing", ["barrier", "acquire", None])
def test_a_fence_counts_for_an_atomic_on_the_other_side_of_a_barrier(run, missing):
    @T.prim_func
    def last_block_sums(A: T.Buffer((5, 40), "int32"), done: T.Buffer((1,), "int32"), out: T.Buffer((40,), "int32")):
        with T.kernel():
            b, t = T.cta_id([5]), T.thread_id([40])
            arrivals = T.alloc_shared((1,), "int32")
            A[b, t] = A[b, t] * 3
            T.cuda.thread_fence()
            if missing != "barrier":
                T.cuda.cta_sync()
            if t == 0:
                arrivals[0] = T.cuda.atomic_add(done.ptr_to([0]), 1)
            T.cuda.cta_sync()
            if arrivals[0] == 4:
                if missing != "acquire":
                    T.cuda.thread_fence()
                for i in range(5):
                    out[t] += A[i, t]

    out = np.zeros(40, "int32")
    with fault_unless(missing is None, "race: .*`A"):
        run(last_block_sums, "cuda", numbers(5, 40), np.zeros(1, "int32"), out)
        np.testing.assert_array_equal(out, 3 * numbers(5, 40).sum(0))


def lowered(function):
    steps = {}
    _core.compile(td.IRModule.from_expr(function), "cuda", observer=steps.__setitem__)
    return steps["form_launches"].script()


def transposes():
    A = te.placeholder((96, 80), "int32", "A")
    plain = te.create_prim_func([A, te.compute((80, 96), lambda i, j: A[j, i], "B")])
    with td.Target("cuda"):
        by_rule = dlight.ApplyDefaultSchedule(dlight.gpu.Transpose())(td.IRModule.from_expr(plain))["main"]

    @T.prim_func
    def looped(A: T.Buffer((96, 80), "int32"), B: T.Buffer((80, 96), "int32")):
        for b in T.thread_binding(5, "blockIdx.x"):
            S = T.alloc_shared((16, 17), "int32")
            for tile in range(6):
                for t in T.thread_binding(256, "threadIdx.x"):
                    S[t // 16, t % 16] = A[tile * 16 + t // 16, b * 16 + t % 16]
                for t in T.thread_binding(256, "threadIdx.x"):
                    B[b * 16 + t // 16, tile * 16 + t % 16] = S[t % 16, t // 16]

    return {"automatic": plain, "dlight": by_rule, "looped": looped}


@pytest.mark.parametrize("name", ["automatic", "dlight", "looped"])
def test_removing_any_one_barrier_from_a_transpose_is_caught(run, name):
    pieces = lowered(transposes()[name]).split("T.cuda.cta_sync()")
    assert len(pieces) > 1
    for removed in range(len(pieces)):
        barriers = ["pass" if number == removed else "T.cuda.cta_sync()" for number in range(len(pieces) - 1)]
        text = "".join(piece + barrier for piece, barrier in zip(pieces, [*barriers, ""], strict=True))
        a, b = numbers(96, 80), np.zeros((80, 96), "int32")
        with fault_unless("pass" not in barriers, "error: race"):
            run(td.script.from_source(text), "cuda", a, b)
            np.testing.assert_array_equal(b, a.T)


# Bounds, initialisation and alignment


@pytest.mark.parametrize("wrong", [-1, 6, 2**31 - 1])
@pytest.mark.parametrize("scope", ["global", "shared", "shared.dyn", "local"])
def test_bounds_are_those_of_the_buffer_not_of_the_memory_around_it(run, repaired, scope, wrong):
    @T.prim_func
    def pick(where: T.Buffer((1,), "int32"), A: T.Buffer((6,), "int32"), out: T.Buffer((1,), "int32")):
        with T.kernel():
            T.thread_id([1])
            before, S, after = (T.alloc_buffer((6,), "int32", scope=scope.replace("global", "local")) for _ in range(3))
            for i in range(6):
                before[i], S[i], after[i] = 0, A[i], 0
            out[0] = (A if scope == "global" else S)[where[0]] + before[0] + after[0]

    a, out = numbers(6), np.zeros(1, "int32")
    with fault_unless(
        repaired, rf"out of bounds: thread 0 of block 0 reads `(\w+)\[{wrong}\]`, but `\1` has 6 elements"
    ):
        run(pick, "cuda", np.array([5 if repaired else wrong], "int32"), a, out)
        assert out[0] == a[5]


def test_a_missing_tail_guard_is_out_of_bounds(run, repaired):
    @T.prim_func
    def fill(A: T.Buffer(("n",), "int32")):
        with T.kernel():
            i = T.cta_id([T.ceildiv(A.shape[0], 32)]) * 32 + T.thread_id([32])
            if i < A.shape[0] + (0 if repaired else 1):
                A[i] = -i  # past the end

    a = np.zeros(70, "int32")
    with fault_unless(
        repaired, rf"{line_of('past the end')}error: out of bounds: thread 6 of block 2 writes `A\[70\]`"
    ):
        run(fill, "cuda", a)
        np.testing.assert_array_equal(a, -np.arange(70))


@pytest.mark.parametrize("scope", ["shared", "shared.dyn", "local"])
def test_a_temporary_must_be_written_before_it_is_read(run, repaired, scope):
    @T.prim_func
    def accumulate(A: T.Buffer((2, 5), "int32"), B: T.Buffer((2,), "int32")):
        with T.kernel():
            b = T.cta_id([2])
            total = T.alloc_buffer((1,), "int32", scope=scope)
            if repaired or b == 0:
                total[0] = 0
            for k in range(5):
                total[0] += A[b, k]
            B[b] = total[0]

    a, b = numbers(2, 5), np.zeros(2, "int32")
    with fault_unless(repaired, r"uninitialised: thread 0 of block 1 reads `total\[0\]`"):
        run(accumulate, "cuda", a, b)
        np.testing.assert_array_equal(b, a.sum(1))


def test_a_local_does_not_last_into_the_next_iteration(run, repaired):
    @T.prim_func
    def stale(B: T.Buffer((3,), "int32")):
        with T.kernel():
            T.thread_id([1])
            for i in range(3):
                kept = T.alloc_local((1,), "int32")
                if repaired or i == 0:
                    kept[0] = 7
                B[i] = kept[0]

    b = np.zeros(3, "int32")
    with fault_unless(repaired, "uninitialised"):
        run(stale, "cuda", b)
        assert b.tolist() == [7, 7, 7]


def test_an_empty_tensor_is_uninitialised_until_something_writes_it(repaired):
    A, B = te.placeholder((40,), "int32", "A"), te.placeholder((40,), "int32", "B")
    negate = td.compile(te.create_prim_func([A, te.compute((40,), lambda i: -A[i], "C")]), "cuda")
    add = td.compile(te.create_prim_func([A, B, te.compute((40,), lambda i: A[i] + 3 * B[i], "C")]), "cuda")
    a, b, c = td.tensor(numbers(40), "cuda"), td.empty(40, "int32", "cuda"), td.empty(40, "int32", "cuda")
    if repaired:
        negate(a, b)
    with fault_unless(repaired, r"uninitialised: .* reads `B\[0\]`"):
        add(a, b.copyto(td.cuda()), c)  # a copy is as initialised as its source
        np.testing.assert_array_equal(c.numpy(), -2 * numbers(40))


@pytest.mark.parametrize("dtype", ["int8", "float16", "float64"])
def test_unwritten_elements_may_be_copied_so_long_as_they_are_not_used(run, repaired, dtype):
    @T.prim_func
    def stages(A: T.Buffer((16,), dtype), B: T.Buffer((16,), dtype)):
        part, copy = T.alloc_buffer((16,), dtype), T.alloc_buffer((16,), dtype)
        for t in T.thread_binding(13, "threadIdx.x"):
            part[t] = A[t]
        for _ in T.thread_binding(1, "threadIdx.x"):
            for i in T.vectorized(16):
                copy[15 - i] = part[i]  # copies
        for t in T.thread_binding(13 if repaired else 14, "threadIdx.x"):
            B[t] = copy[15 - t] + A[t]  # uses

    a, b = numbers(16, dtype=dtype), np.zeros(16, dtype)
    pattern = rf"{line_of('copies')}error: uninitialised: .*`part\[13\]`.*{line_of('uses')}note: thread 13"
    with fault_unless(repaired, pattern):
        run(stages, "cuda", a, b)
        np.testing.assert_array_equal(b, 2 * a * (np.arange(16) < 13))


def test_a_wide_access_must_be_aligned(run, repaired):
    @T.prim_func
    def rows(A: T.Buffer((8, 4), "int32"), B: T.Buffer((8, 4), "int32")):
        with T.kernel():
            t = T.thread_id([8])
            S = T.alloc_shared((8, 8 if repaired else 5), "int32")
            T.cuda.copy_128b(S.ptr_to([t, 0]), A.ptr_to([t, 0]))
            T.cuda.cta_sync()
            T.cuda.copy_128b(B.ptr_to([t, 0]), S.ptr_to([7 - t, 0]))

    a, b = numbers(8, 4), np.zeros((8, 4), "int32")
    with fault_unless(repaired, r"misaligned: thread 1 of block 0 writes `S\[1, 0\]` as 16 bytes at once.* 4 past"):
        run(rows, "cuda", a, b)
        np.testing.assert_array_equal(b, a[::-1])


# Waiting


@pytest.mark.parametrize("way", ["branch", "two barriers", "loop"])
def test_all_of_a_blocks_threads_must_reach_a_barrier(run, repaired, way):
    limit = 64 if repaired else 40

    @T.prim_func
    def some(A: T.Buffer((64,), "int32")):
        with T.kernel():
            t = T.thread_id([64])
            if way == "loop":
                for _ in range(2 + t // limit):
                    T.cuda.cta_sync()
            elif t < limit:
                T.cuda.cta_sync()
            elif way == "two barriers":
                A[t] = 0
                T.cuda.cta_sync()
            A[t] = t

    a = numbers(64)
    with fault_unless(
        repaired, r"divergent barrier: thread (0|40) of block 0 waits at this barrier, but thread (0|40)"
    ):
        run(some, "cuda", a)
        np.testing.assert_array_equal(a, np.arange(64))


def test_threads_that_wait_for_each_other_at_different_places_deadlock(run, repaired):
    @T.prim_func
    def crossed(A: T.Buffer((32,), "int32")):
        with T.kernel():
            t = T.thread_id([32])
            if t < 16:
                A[t] = T.tvm_warp_shuffle(0xFFFF if repaired else ALL, t, 3, 32, 32)  # half a warp
            T.cuda.cta_sync()

    a = np.zeros(32, "int32")
    with fault_unless(repaired, rf"{line_of('half a warp')}error: deadlock: thread 0 .* for thread 16"):
        run(crossed, "cuda", a)
        assert a.tolist() == [3] * 16 + [0] * 16


@pytest.mark.parametrize("counts_tries", [False, True])
@pytest.mark.parametrize("blocks, threads", [(1, 70), (50, 1), (3, 33)])
def test_a_thread_may_wait_for_one_that_has_not_started(run, blocks, threads, counts_tries):
    @T.prim_func
    def relay(turn: T.Buffer((1,), "int32"), order: T.Buffer((blocks * threads + 1,), "int32")):
        with T.kernel():
            mine = blocks * threads - 1 - T.cta_id([blocks]) * threads - T.thread_id([threads])
            tries = 0
            while T.cuda.atomic_add(turn.ptr_to([0]), 0) != mine:
                tries += int(counts_tries)
            T.cuda.thread_fence()
            order[mine + 1] = order[mine] + mine
            T.cuda.thread_fence()
            T.cuda.atomic_add(turn.ptr_to([0]), 1)

    order = np.zeros(blocks * threads + 1, "int32")
    run(relay, "cuda", np.zeros(1, "int32"), order)
    np.testing.assert_array_equal(order[1:], np.arange(blocks * threads).cumsum())


def test_waiting_for_a_block_that_cannot_start_is_a_deadlock(run, repaired):
    blocks = 264 if repaired else 265  # an H100 holds two such blocks on each of 132 processors

    @T.prim_func
    def meet(arrived: T.Buffer((1,), "int32")):
        with T.kernel():
            T.cta_id([blocks])
            if T.thread_id([1024]) == 0:
                T.cuda.atomic_add(arrived.ptr_to([0]), 1)
                while T.cuda.atomic_add(arrived.ptr_to([0]), 0) < blocks:  # spins
                    pass

    arrived = np.zeros(1, "int32")
    with fault_unless(repaired, rf"{line_of('spins')}error: deadlock: .*help: 1 more block"):
        run(meet, "cuda", arrived)
        assert arrived[0] == 264


# Values


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint64"])
@pytest.mark.parametrize("operation", ["floordiv", "floormod"])
def test_dividing_an_integer_by_zero_is_a_fault_only_if_the_result_is_used(run, repaired, operation, dtype):
    A, B = te.placeholder((1003,), dtype, "A"), te.placeholder((1003,), dtype, "B")

    def divide(i):
        quotient = getattr(te, operation)(A[i], B[i])  # divides
        return te.if_then_else(B[i] != 0, quotient, A[i]) if repaired else quotient

    a, b, c = numbers(1003, dtype=dtype), (numbers(1003) % 7).astype(dtype), np.zeros(1003, dtype)
    with fault_unless(repaired, rf"{line_of('divides')}error: division by zero: thread \d+ of block \d"):
        run(te.create_prim_func([A, B, te.compute((1003,), divide)]), "cuda", a, b, c)
        result = (np.floor_divide if operation == "floordiv" else np.mod)(a, np.maximum(b, 1))
        np.testing.assert_array_equal(c, np.where(b != 0, result, a))


def test_a_value_shuffled_from_a_missing_lane_must_not_be_used(run, repaired):
    @T.prim_func
    def next_one(A: T.Buffer((7,), "int32")):
        with T.kernel():
            t = T.thread_id([7])
            value: T.let = T.tvm_warp_shuffle_down(ALL, A[t], 1, 32, 32)
            if t < (6 if repaired else 7):
                A[t] = value

    a = numbers(7)
    with fault_unless(repaired, "uninitialised: thread 6 of block 0 shuffles a value from a lane that takes no part"):
        run(next_one, "cuda", a)
        np.testing.assert_array_equal(a[:6], numbers(7)[1:])


def test_a_variable_may_hold_a_value_from_a_missing_lane_until_it_is_used(run, repaired):
    @T.prim_func
    def total(A: T.Buffer((2, 8), "int32"), B: T.Buffer((2,), "int32")):
        with T.kernel():
            b, t = T.cta_id([2]), T.thread_id([8])
            value = A[b, t]
            for step in range(3):
                value += T.tvm_warp_shuffle_down(0xFF, value, 4 >> step, 32, 32)  # reaches past lane 7
            if t == (0 if repaired else 1):
                B[b] = value
            value = -t
            A[b, t] = value

    a, b = numbers(2, 8), np.zeros(2, "int32")
    with fault_unless(repaired, rf"{line_of('reaches past lane 7')}error: uninitialised: .* thread 1 of block 0 uses"):
        run(total, "cuda", a, b)
        np.testing.assert_array_equal(b, numbers(2, 8).sum(1))


@pytest.mark.parametrize(
    "mask, width, reason", [(0xFFFE, 32, "is not in its own mask"), (ALL, 12, "gives the width 12")]
)
def test_a_shuffle_needs_a_mask_and_a_width_that_make_sense(run, mask, width, reason):
    @T.prim_func
    def odd(A: T.Buffer((16,), "int32"), chosen_width: T.int32):
        with T.kernel():
            t = T.thread_id([16])
            A[t] = T.tvm_warp_shuffle(mask, t, 1, chosen_width, 32)

    with fault_unless(False, f"invalid shuffle: thread 0 of block 0 {reason}"):
        run(odd, "cuda", numbers(16), width)


def test_an_assertion_must_hold(run, repaired):
    @T.prim_func
    def double(A: T.Buffer((9,), "int32")):
        with T.kernel():
            t = T.thread_id([9])
            assert A[t] > 0, "only positive numbers"
            A[t] = A[t] * 2

    a = np.array([1, 2, 3, 4, 5 if repaired else -5, 6, 7, 8, 9], "int32")
    with fault_unless(repaired, "failed assertion: only positive numbers, in thread 4"):
        run(double, "cuda", a)
        np.testing.assert_array_equal(a, np.arange(2, 20, 2))
