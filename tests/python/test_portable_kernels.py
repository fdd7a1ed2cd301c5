"""Where the GPUs' languages and limits differ (kinds 20 and 25 of the faults), a program still means one thing."""

import functools

import numpy as np
import pytest
from hardware import distinct
from lanewise import assert_same, evaluate

import treadle as td
from treadle import te
from treadle.script import tirx as T

WORDS = [
    "kernel global local constant private generic read_only pipe half uchar float4 uint3 size_t barrier get_local_id",
    "from_half to_half vload_half any_ushort as_float A A_offset dynamic_shared INT_MAX M_PI CLK_LOCAL_MEM_FENCE",
    "cl_khr_fp64 image2d_t sampler_t isnan exp max step select device thread scalars shared buffer gl_WorkGroupID",
]


@pytest.mark.parametrize("names", WORDS, ids=["keywords", "helpers", "functions"])
def test_a_name_may_be_a_word_of_any_language(run, gpu, names):
    inputs = [te.placeholder((5,), "float16", name) for name in names.split()]
    B = te.compute((5,), lambda i: te.exp(te.max(sum(A[i].astype("float32") for A in inputs), -1)).astype("float16"))
    arrays, b = distinct(len(inputs), 5, dtype="float16") / 64, np.zeros(5, "float16")
    run(te.create_prim_func([*inputs, B]), gpu, *arrays, b)
    np.testing.assert_allclose(b, np.exp(np.maximum(arrays.sum(0, "float32"), -1)), rtol=1e-3)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "uint16"])
def test_a_widened_integer_is_an_int32_to_overloaded_functions(run, gpu, dtype):
    def expressions(a):
        wide = a.astype("int32")
        return {
            "max": T.max(wide, 3),
            "popcount": T.popcount(wide),
            "float": T.reinterpret("float32", wide),
        }

    a = np.array([0, 1, -100, 77, -32]).astype(dtype)
    wide = a.astype("int32")
    expected = {"max": np.maximum(wide, 3), "popcount": np.bitwise_count(wide.view("uint32")).astype("int32")}
    assert_same(evaluate(run, gpu, expressions, a), expected | {"float": wide.view("float32")})


@pytest.mark.parametrize("scope", ["global", "shared", "local"])
def test_a_store_through_a_view_of_another_type_is_seen_by_the_next_load(run, gpu, scope):
    @T.prim_func
    def main(A: T.Buffer((4,), "int16"), Where: T.Buffer((2,), "int32"), B: T.Buffer((2,), "int32")):
        with T.kernel():
            T.thread_id([1])
            Halves = T.meta_var(A if scope == "global" else T.alloc_buffer((4,), "int16", scope=scope))
            Words = Halves.view("int32")
            Halves[Where[0]] = 5
            Words[Where[1]] = -0x2FFF9
            B[0] = Halves[Where[0]]
            Halves[Where[0]] = 9
            B[1] = Words[Where[1]]

    b = np.zeros(2, "int32")
    run(main, gpu, np.zeros(4, "int16"), np.array([3, 1], "int32"), b)
    assert b.tolist() == [-3, 0x90007]


def test_the_automatic_schedule_keeps_within_small_limits(call, gpu):
    A, k = te.placeholder((37, 300), "int32", "A"), te.reduce_axis((0, 300))
    turned = te.compute((300, 37), lambda i, j: A[j, i], "turned")
    sums = te.compute((37,), lambda i: te.sum(A[i, k], k), "sums")
    gram = te.compute((37, 37), lambda i, j: te.sum(A[i, k] * A[j, k], k), "gram")
    target = f"{gpu} -max_num_threads={32 if gpu == 'cuda' else 24} -max_shared_memory_per_block=4096"
    a = distinct(37, 300) % 19 - 9
    for output, expected in [(turned, a.T), (sums, a.sum(1)), (gram, a @ a.T)]:
        result = np.zeros(expected.shape, "int32")
        call(td.compile(te.create_prim_func([A, output]), target), gpu, a, result)
        np.testing.assert_array_equal(result, expected)


def test_stages_are_fused_only_as_far_as_one_kernel_has_room_for_their_buffers(call, gpu):
    inputs = [te.placeholder((5,), "int32") for _ in range(21)]
    total = functools.reduce(lambda sofar, A: te.compute((5,), lambda i: sofar[4 - i] * 2 - A[i]), inputs)
    executable = td.compile(te.create_prim_func([*inputs, total]), f"{gpu} -max_per_stage_descriptor_storage_buffer=12")
    arrays, b = distinct(21, 5), np.zeros(5, "int32")
    call(executable, gpu, *arrays, b)
    np.testing.assert_array_equal(b, functools.reduce(lambda sofar, a: sofar[::-1] * 2 - a, arrays))


@pytest.mark.parametrize("is_seen", [False, True])
def test_without_shuffles_the_active_mask_serves_only_as_a_mask(run, gpu, is_seen):
    @T.prim_func
    def main(A: T.Buffer((32,), "uint32")):
        with T.kernel():
            t = T.thread_id([32])
            mask = T.alloc_local((1,), "uint32")
            mask[0] = T.tvm_warp_activemask() | 1
            A[t] = T.tvm_warp_shuffle_xor(mask[0], mask[0] if is_seen else A[t], 1, 32, 32)

    a = np.arange(32, dtype="uint32")
    if is_seen and gpu != "cuda":
        with pytest.raises(td.ProgramError, match=r"(?s)no `tvm_warp_activemask`, except.*mask\[0\] ="):
            td.compile(main, gpu)
        return
    run(main, gpu, a)
    np.testing.assert_array_equal(a, np.full(32, 2**32 - 1) if is_seen else np.arange(32) ^ 1)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("max_grid_size_y=65535", "70000 blocks on blockIdx.y, but the target allows 65535"),
        ("max_num_threads=16", "64 threads a block, but the target allows 16"),
        ("max_shared_memory_per_block=200", "256 bytes of shared memory, but the target allows 200"),
    ],
)
def test_a_kernel_beyond_a_limit_of_its_target_is_refused(gpu, option, message):
    @T.prim_func
    def reverse(A: T.Buffer((70_000, 64), "float32")):
        for b in T.thread_binding(70_000 if "grid" in option else 1, "blockIdx.y"):
            S = T.alloc_shared((64,), "float32")
            for t in T.thread_binding(64, "threadIdx.x"):
                S[t] = A[b, t]
                A[b, t] = S[63 - t]

    with pytest.raises(td.ProgramError, match=f"kernel `reverse_kernel` asks for {message}"):
        td.compile(reverse, f"{gpu} -{option}")
