"""The CPU's thread pool, and calls from several Python threads."""

import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import treadle as td
from treadle import te
from treadle._bench import programs
from treadle.script import tirx as T

NEGATE = """
@T.prim_func
def negate(A: T.Buffer((100003,), "int32")):
    for i in T.parallel(100003):
        A[i] = -A[i]
"""

PRELUDE = f"""
import os
import numpy as np
import treadle as td

negate = td.compile(td.script.from_source({NEGATE!r}), target="llvm")

def threads_started_by_a_call():
    before = len(os.listdir("/proc/self/task"))
    a = np.arange(100003, dtype="int32")
    negate(a)
    assert (a == -np.arange(100003)).all()
    return len(os.listdir("/proc/self/task")) - before
"""


def output_of(code, threads=""):
    environment = {**os.environ, "OMP_NUM_THREADS": threads}
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
    return subprocess.check_output(command, env=environment, text=True, timeout=120).split()


def test_the_pool_obeys_omp_num_threads_and_starts_again_after_a_fork():
    code = """
        print(threads_started_by_a_call(), threads_started_by_a_call(), flush=True)
        if os.fork() == 0:
            print(threads_started_by_a_call(), flush=True)
            os._exit(0)
        print(os.wait()[1], threads_started_by_a_call())
    """
    assert output_of(code, threads="5") == ["4", "0", "4", "0", "0"]


def test_the_pool_obeys_affinity():
    code = """
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(threads_started_by_a_call())
    """
    assert output_of(code) == ["0"]


def test_many_threads_may_call_one_function():
    negate = td.compile(td.script.from_source(NEGATE), target="llvm")

    def negate_often(start):
        a = np.arange(start, start + 100003, dtype="int32")
        for _ in range(51):
            negate(a)
        return (a == -np.arange(start, start + 100003)).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(negate_often, range(8)))


def test_threads_that_share_a_product_do_not_share_its_panels():
    matmul = td.compile(te.create_prim_func(programs.matmul(te, "float32", 150, 300, 700)), target="llvm")

    def multiply_often(seed):
        a, b = np.split(np.random.default_rng(seed).integers(-9, 10, (450, 700)).astype("float32"), [150])
        results = np.zeros((10, 150, 300), "float32")
        for result in results:
            matmul(a, b, result)
        return (results == a @ b.T).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(multiply_often, range(4)))


def test_calls_may_alternate_with_pytorchs_parallel_operations(torch):
    matmul = td.compile(te.create_prim_func(programs.matmul(te, "float32", 256, 256, 256)), target="llvm")
    start, b = np.random.default_rng(0).integers(-9, 10, (2, 256, 256)).astype("float32")
    a, weights, expected = torch.tensor(start), torch.tensor(b), start
    for _ in range(10):
        result = torch.empty(256, 256)
        matmul(a, weights, result)
        a = (result % 7) @ weights % 11
        expected = (expected @ b.T % 7) @ b % 11
    np.testing.assert_array_equal(a.numpy(), expected)


def test_other_threads_run_during_a_long_call_even_after_short_ones():
    @T.prim_func
    def churn(rounds: T.int32, A: T.Buffer((8,), "uint32")):
        for _ in range(rounds):
            A[A[0] % T.uint32(7) + T.uint32(1)] = A[0]
            A[0] = A[0] * T.uint32(69069) + T.uint32(1)

    executable, a = td.compile(churn, target="llvm"), np.zeros(8, "uint32")
    for _ in range(5):
        executable(0, a)
    caller, seen = threading.Thread(target=executable, args=(10**8, a)), set()
    caller.start()
    while caller.is_alive():
        seen.add(int(a[1]))
    assert len(seen) > 2  # more than the states before and after


def test_a_call_that_its_data_made_long_stops_counting_as_brief():
    @T.prim_func
    def churn(rounds: T.Buffer((1,), "int32"), A: T.Buffer((8,), "uint32")):
        for _ in range(rounds[0]):
            A[A[0] % T.uint32(7) + T.uint32(1)] = A[0]
            A[0] = A[0] * T.uint32(69069) + T.uint32(1)

    executable, a = td.compile(churn, target="llvm"), np.zeros(8, "uint32")
    for rounds in [0] * 5 + [3 * 10**7] * 8:
        executable(np.array([rounds], "int32"), a)
    caller, seen = threading.Thread(target=executable, args=(np.array([10**8], "int32"), a)), set()
    caller.start()
    while caller.is_alive():
        seen.add(int(a[1]))
    assert len(seen) > 2
