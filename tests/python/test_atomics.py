"""Atomics: their values, their place among other accesses, and what schedules may do with them."""

import ml_dtypes
import numpy as np
import pytest

import treadle as td
from treadle.script import tirx as T

INTEGERS = ["int32", "uint32", "int64", "uint64"]
KEYS = (np.arange(203, dtype="int32") ** 2 % 7).astype("int32")


def scatter_add(dtype, add=T.cuda.atomic_add):
    @T.prim_func
    def scatter(K: T.Buffer((203,), "int32"), V: T.Buffer((203,), "int32"), H: T.Buffer((7,), dtype)):
        for i in range(203):
            with T.sblock("add"):
                vi = T.axis.remap("S", [i])
                add(H.ptr_to([K[vi]]), V[vi])

    return scatter


def check_scatter(run, function, dtype, target):
    values = np.arange(203, dtype="int32") % 5 - 3  # every partial sum is exact, even as a bfloat16
    sums, expected = np.arange(7).astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype), np.arange(7)
    np.add.at(expected, KEYS, values)
    executable = run(function, target, KEYS, values, sums)
    np.testing.assert_array_equal(sums, expected.astype(sums.dtype))
    return executable


@pytest.mark.parametrize("dtype", [*INTEGERS, "float16", "bfloat16", "float32", "float64"])
def test_a_scatter_add_is_spread_over_threads_in_every_type(run, gpu, dtype):
    source = check_scatter(run, scatter_add(dtype), dtype, gpu).source
    assert gpu != "cuda" or "threadIdx.x" in source


@pytest.mark.parametrize(("arch", "text"), [("sm_80", "atomicCAS"), ("sm_90", "atom.add.noftz.bf16")])
def test_bfloat16_is_added_with_what_the_architecture_has(arch, text):
    assert text in td.compile(scatter_add("bfloat16"), f"cuda -arch={arch}").source


@pytest.mark.parametrize(
    "add",
    [
        lambda pointer, value: T.call_extern("int32", "atomicAdd", pointer, value),
        lambda pointer, value: T.call_extern("atomicAdd", pointer, value, dtype="void"),
        lambda pointer, value: T.call_intrin("float32", "tir.atomic_add", pointer, value),
    ],
)
def test_the_old_spellings_mean_the_same(add):
    td.ir.assert_structural_equal(scatter_add("float32", add), scatter_add("float32"))


def test_the_loops_of_a_scatter_add_can_be_bound_and_vectorised(run, gpu):
    sch = td.Schedule(scatter_add("int32"))
    blocks, threads, lanes = sch.split(sch.get_loops("add")[0], [None, 16, 4])
    sch.reorder(threads, blocks)
    sch.bind(blocks, "blockIdx.x")
    sch.bind(threads, "threadIdx.x")
    sch.vectorize(lanes)
    assert "__syncthreads" not in check_scatter(run, sch, "int32", gpu).source


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("B[vi] = T.cuda.atomic_add(H.data, 1)", "order matters"),
        ("T.cuda.atomic_cas(H.data, vi, vi + 1)", "order matters"),
        ("T.cuda.atomic_add(H.data, 1); B[vi] = H[0]", "may touch one element of `H`"),
    ],
)
def test_a_loop_that_sees_the_order_of_its_atomics_stays_serial(run, gpu, body, message):
    function = td.script.from_source(f"""
@T.prim_func
def count(H: T.Buffer((1,), "int32"), B: T.Buffer((99,), "int32")):
    for i in range(99):
        with T.sblock("B"):
            vi = T.axis.remap("S", [i])
            {body}
""")
    sch = td.Schedule(function)
    with pytest.raises(td.ScheduleError, match=message):
        sch.bind(sch.get_loops("B")[0], "threadIdx.x")
    total, b = np.zeros(1, "int32"), np.arange(99, 0, -1, dtype="int32")
    run(function, gpu, total, b)
    assert total[0] == 99
    assert np.all(np.diff(b) == (-1 if "cas" in body else 1))


@pytest.mark.intrinsics("cuda.atomic_add")
def test_a_shared_histogram_has_barriers_only_against_plain_accesses(run, gpu):
    @T.prim_func
    def histogram(K: T.Buffer((203,), "int32"), H: T.Buffer((7,), "int32"), visits: T.Buffer((), "int32")):
        for b in T.thread_binding(2, "blockIdx.x"):
            S = T.alloc_shared((7,), "int32")
            T.cuda.atomic_add(visits.data, 1)
            for t in T.thread_binding(7, "threadIdx.x"):
                S[t] = 0
            for t in T.thread_binding(40, "threadIdx.x"):
                for i in range(b * 40 + t, 203, 80):
                    counter = S.ptr_to([K[i]])
                    T.cuda.atomic_add(counter, 3)
                    T.cuda.atomic_add(counter, -2)
            for t in T.thread_binding(7, "threadIdx.x"):
                T.cuda.atomic_add(T.address_of(H[t]), S[t])

    counts, visits = np.zeros(7, "int32"), np.zeros((), "int32")
    source = run(histogram, gpu, KEYS, counts, visits).source
    assert gpu != "cuda" or source.count("__syncthreads") == 2
    np.testing.assert_array_equal(counts, np.bincount(KEYS, minlength=7))
    assert visits == 2


def test_one_thread_takes_the_ticket_of_a_block(run, gpu):
    @T.prim_func
    def tickets(N: T.Buffer((1,), "int32"), B: T.Buffer((5, 40), "int32")):
        for _ in T.thread_binding(5, "blockIdx.x"):
            S = T.alloc_shared((1,), "int32")
            S[0] = T.cuda.atomic_add(N.data, 1)
            for t in T.thread_binding(40, "threadIdx.x"):
                B[S[0], t] = S[0] * 40 + t

    b = np.zeros((5, 40), "int32")
    run(tickets, gpu, np.zeros(1, "int32"), b)
    np.testing.assert_array_equal(b.ravel(), np.arange(200))


def test_each_call_happens_once_and_in_the_order_of_python(run, gpu):
    @T.prim_func
    def steps(N: T.Buffer((1,), "int32"), B: T.Buffer((20,), "int32")):
        def step():
            return T.cuda.atomic_add(N.data, 1)

        B[0] = step() - step()
        B[1] = N[0] * 100 + step() * 10 + N[0]
        B[step()] = step() + 50
        B[step()] += 70
        B[6] = step() * 0 + step() // -3 + T.max(step(), 0) % 5
        B[7] = step() if B[0] > 0 else -5
        if B[0] > 0 and step() > 0:
            B[8] = 1
        while step() < 12:
            B[9] += 1
        for _ in range(step() - 10):
            B[10] += 1
        first = step()
        second = step()
        B[second - first + 10] = T.cuda.atomic_add(N.data, step())

    n, b = np.zeros(1, "int32"), np.zeros(20, "int32")
    run(steps, gpu, n, b)
    assert list(b[:12]) == [-1, 223, 0, 0, 53, 70, 7 // -3 + 8 % 5, -5, 0, 3, 3, 17]
    assert n[0] == 33


def test_a_call_that_an_operator_needs_twice_is_still_one_call_once_printed(run, gpu):
    @T.prim_func
    def steps(N: T.Buffer((1,), "int32"), B: T.Buffer((2,), "int32")):
        B[0] = T.ceildiv(T.cuda.atomic_add(N.data, 1), 3)
        B[1] = 6 < T.cuda.atomic_add(N.data, 1) < 8

    n, b = np.array([6], "int32"), np.zeros(2, "int32")
    run(td.script.from_source(steps.script()), gpu, n, b)
    assert (n[0], b[0], b[1]) == (8, 2, 1)


def test_an_atomic_in_an_index_is_not_vectorised_by_the_automatic_schedule(run, gpu):
    @T.prim_func
    def append(A: T.Buffer((64,), "int32"), N: T.Buffer((1,), "int32"), B: T.Buffer((64, 64), "int32")):
        for i in range(64):
            B[T.cuda.atomic_add(N.data, 1), i] = A[i]

    a, b = np.arange(-9, 55, dtype="int32"), np.zeros((64, 64), "int32")
    run(append, gpu, a, np.zeros(1, "int32"), b)
    np.testing.assert_array_equal(b, np.diag(a))


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.intrinsics("cuda.atomic_cas")
def test_a_lock_from_compare_and_swap_and_fences_guards_plain_accesses(run, gpu, dtype):
    held = T.max_value(dtype)

    @T.prim_func
    def locked(lock: T.Buffer((1,), dtype), total: T.Buffer((1,), "int32")):
        with T.kernel():
            b = T.cta_id([9])
            while T.cuda.atomic_cas(lock.data, 0, held) != 0:
                pass
            T.cuda.thread_fence()
            total[0] += b - 20
            T.cuda.thread_fence()
            T.cuda.atomic_cas(lock.data, held, 0)

    lock, total = np.zeros(1, dtype), np.zeros(1, "int32")
    run(locked, gpu, lock, total)
    assert (lock[0], total[0]) == (0, sum(range(-20, -11)))


@pytest.mark.parametrize(
    ("body", "target", "message"),
    [
        ("T.cuda.atomic_add(A[0], 1)", "cuda", r"needs a pointer into a buffer, not `A\[0\]`"),
        ("p = A.ptr_to([1]); V = T.alloc_buffer((1,), data=p)", "cuda", "`p` is an address, not storage"),
        ("T.cuda.atomic_add(C.data, 1)", "cuda", "cannot update `C`, which holds int8"),
        ("T.cuda.atomic_cas(A.data, 0, 1)", "cuda", "cannot update `A`, which holds float32"),
        ("T.cuda.atomic_add(A.data, A[0:4])", "cuda", "cannot cast float32x4"),
        ("T.cuda.atomic_add(A.data, 1)", "llvm", "has no `cuda.atomic_add`"),
        ("T.cuda.atomic_add(T.alloc_local((1,), 'int32').data, 1)", "cuda", "each thread has its own"),
        ("A[0:4] = T.cuda.atomic_add(A.data, 1) if A[0:4] > 0 else A[0:4]", "cuda", "only some lanes"),
    ],
)
def test_a_misused_atomic_is_refused_at_its_line(body, target, message):
    header = "@T.prim_func\ndef f(A: T.Buffer((4,), 'float32'), C: T.Buffer((4,), 'int8')):\n    "
    with pytest.raises(td.ProgramError, match=f":3:.*{message}"):
        td.compile(td.script.from_source(header + body), target)


def test_a_result_that_only_one_thread_would_have_is_refused():
    @T.prim_func
    def tickets(N: T.Buffer((1,), "int32"), B: T.Buffer((5, 40), "int32")):
        for _ in T.thread_binding(5, "blockIdx.x"):
            row = T.cuda.atomic_add(N.data, 1)
            for t in T.thread_binding(40, "threadIdx.x"):
                B[row, t] = t

    with pytest.raises(td.ProgramError, match=r"(?s)others need its result.*shared memory"):
        td.compile(tickets, "cuda")
