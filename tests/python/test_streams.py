"""Launches on a GPU: streams, graphs, threads and limits."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import treadle as td
from treadle import te
from treadle.script import tirx as T

N = 100003
SLOW_CYCLES = 10**8


def doubling():
    A = te.placeholder((te.var("n"),), "float32", "A")
    return te.create_prim_func([A, te.compute(A.shape, lambda i: A[i] * 2, "B")])


@pytest.fixture
def double(build):
    return build(doubling(), "cuda")


class Foreign:
    """A tensor of a library that has only DLPack's Python protocol."""

    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


@pytest.mark.parametrize("wrap", [lambda x: x, td.from_dlpack, Foreign], ids=["torch", "treadle", "foreign"])
def test_a_launch_follows_the_current_stream(double, cuda_torch, wrap):
    torch = cuda_torch
    a, b = torch.zeros(N, device="cuda"), torch.zeros(N, device="cuda")
    arguments = wrap(a), wrap(b)
    double(*arguments)
    torch.cuda.synchronize()
    for value in (3, 5):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(SLOW_CYCLES)
            a.fill_(value)
            double(*arguments)
            assert (b == 2 * value).all()


@pytest.mark.parametrize("is_warm", [True, False])
def test_a_captured_call_runs_on_each_replay_even_once_its_function_is_gone(build, cuda_torch, is_warm):
    torch, double = cuda_torch, build(doubling(), "cuda")
    a, b = torch.zeros(N, device="cuda"), torch.zeros(N, device="cuda")
    if is_warm:
        double(a, b)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        double(a, b)
    del double
    for value in (3, -4):
        a.fill_(value)
        graph.replay()
        assert (b == 2 * value).all()


def test_a_function_with_a_temporary_can_be_captured(build, cuda_torch):
    torch = cuda_torch
    A, k = te.placeholder((300, 7), "float32", "A"), te.reduce_axis((0, 7), "k")
    sums = te.compute((300,), lambda i: te.sum(A[i, k], axis=k), "sums")
    function = build(te.create_prim_func([A, te.compute((300,), lambda i: sums[i] - sums[299 - i], "B")]), "cuda")
    a, b = torch.zeros(300, 7, device="cuda"), torch.zeros(300, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        function(a, b)
        function(a, b)
    for run in (graph.replay, lambda: function(a, b), graph.replay):
        a.random_(-99, 99)
        run()
        assert torch.equal(b, a.sum(1) - a.sum(1).flip(0))


def test_an_exported_tensor_waits_for_the_work_that_fills_it(double, cuda_torch):
    torch = cuda_torch
    a, b = td.tensor(np.full(N, 3, "float32"), "cuda"), td.tensor(np.zeros(N, "float32"), "cuda")
    torch.cuda._sleep(SLOW_CYCLES)
    double(a, b)
    consumer = torch.cuda.Stream()
    capsule = b.__dlpack__(stream=consumer.cuda_stream)
    with torch.cuda.stream(consumer):
        assert (torch.from_dlpack(capsule) == 6).all()


def test_a_thread_that_never_used_cuda_can_call(double, call):
    a, b = np.arange(N, dtype="float32"), np.zeros(N, "float32")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(call, double, "cuda", a, b).result()
    np.testing.assert_array_equal(b, 2 * a)


def test_a_gpu_tensor_is_refused_by_a_cpu_function(double):
    a = td.empty(4, "float32", "cuda")
    with pytest.raises(td.ArgumentError, match=r"`A` .* must be on a cpu device, but is on cuda:0"):
        td.compile(doubling(), target="llvm")(a, a)


@pytest.mark.skipif(not td.cuda(1).exist, reason="needs two GPUs")
def test_a_call_runs_on_its_tensors_device_and_keeps_the_current_one(double, cuda_torch):
    a = cuda_torch.ones(N, device="cuda:1")
    double(a, a)
    assert cuda_torch.cuda.current_device() == 0
    assert (a == 2).all()
    with pytest.raises(td.ArgumentError, match=r"`B` .* is on cuda:0, but `A` is on cuda:1"):
        double(a, a.to("cuda:0"))


def test_a_launch_beyond_the_limits_names_the_request_and_the_limit(build, call):
    @T.prim_func
    def number(a: T.handle):
        rows, columns = T.int32(), T.int32()
        A = T.match_buffer(a, (rows, columns), "int32")
        for i in T.thread_binding(rows, thread="blockIdx.y"):
            for j in T.thread_binding(columns, thread="threadIdx.x"):
                A[i, j] = i - j

    executable = build(number, "cuda")
    with pytest.raises(td.DeviceError, match=r"kernel `number.*70000 blocks along blockIdx.y.*65535"):
        call(executable, "cuda", np.zeros((70000, 1), "int32"))
    with pytest.raises(td.DeviceError, match=r"kernel `number.*2048 threads.*1024"):
        call(executable, "cuda", np.zeros((1, 2048), "int32"))
    a = np.zeros((3, 5), "int32")
    call(executable, "cuda", a)
    np.testing.assert_array_equal(a, np.subtract.outer(range(3), range(5)))


def test_a_block_may_have_more_than_48_kib_of_dynamic_shared_memory(run):
    @T.prim_func
    def reverse(A: T.Buffer((80, 256), "float32"), B: T.Buffer((80, 256), "float32")):
        for _ in T.thread_binding(1, thread="blockIdx.x"):
            for t in T.thread_binding(256, thread="threadIdx.x"):
                with T.sblock():
                    S = T.sblock_alloc_buffer((80, 256), "float32", scope="shared.dyn")
                    for i in range(80):
                        S[i, t] = A[i, t]
                    for i in range(80):
                        B[i, t] = S[79 - i, 255 - t]

    a, b = np.arange(80 * 256, dtype="float32").reshape(80, 256), np.zeros((80, 256), "float32")
    run(reverse, "cuda -max_shared_memory_per_block=98304", a, b)
    np.testing.assert_array_equal(b, a[::-1, ::-1])
