"""The CUDA C that is emitted: how it reads, and what it computes. Every source here is also compiled to a cubin."""

import re

import numpy as np
import pytest
from lanewise import array

import treadle as td
from treadle import te
from treadle.script import tirx as T


def source_of(function, arch="sm_90a"):
    return td.compile(function, target=f"cuda -arch={arch}").source


def one_thread_each(*tensors):
    """Rows on threads, and columns, if there are any, on lanes."""
    sch = td.Schedule(te.create_prim_func(tensors))
    row, *lanes = sch.get_loops(tensors[-1].name)
    sch.bind(row, "threadIdx.x")
    for lane in lanes:
        sch.vectorize(lane)
    return sch.mod


def test_a_simple_kernel_reads_as_if_written_by_hand():
    A = te.placeholder((64,), "uint32", "packed")
    B = te.compute((64,), lambda t: ((A[t] >> 4) & 15).astype("float32") * 0.5 - 1, "decoded")
    assert source_of(one_thread_each(A, B)).splitlines()[-3:] == [
        "  int t = threadIdx.x;",
        "  decoded[t] = (float)((packed[t] >> 4) & 15u) * 0.5f - 1.0f;",
        "}",
    ]


def test_a_kernel_states_its_bounds_and_what_it_only_reads():
    A = te.placeholder((96,), name="A")
    source = source_of(one_thread_each(A, te.compute((96,), lambda i: A[95 - i], "B")))
    assert source.startswith('extern "C" __global__ void __launch_bounds__(96) ')
    assert "const float* __restrict__ A" in source
    assert re.search(r"(?<!const )float\* B", source)


def test_only_the_helpers_that_are_used_are_defined():
    A = te.placeholder((8,), "float16", "A")
    source = source_of(one_thread_each(A, te.compute((8,), lambda i: A[i] * A[i], "B")))
    assert "#include" not in source
    assert re.findall(r"__device__ .*? (\S+)\(", source) == ["operator*"]


@pytest.mark.parametrize(("arch", "is_native"), [("sm_80", False), ("sm_86", False), ("sm_89", False), ("sm_90", True)])
def test_bfloat16_arithmetic_is_native_where_the_architecture_has_it(arch, is_native):
    A = te.placeholder((8,), "bfloat16", "A")
    B = te.compute((8,), lambda i: A[i] * A[i] + i, "B")
    assert ("mul.rn.bf16" in source_of(one_thread_each(A, B), arch)) == is_native


NAMES = ["int", "threadIdx", "é", 'a"; }', "expf", "half", "", "2x", "__device__", "NULL", "cudaStreamLegacy", "x", "x"]


def test_any_name_stays_a_name(run, target):
    inputs = [te.placeholder((5,), name=name) for name in NAMES]
    B = te.compute((5,), lambda x: te.exp(sum(A[x] for A in inputs)).astype("float16"), "float")
    arrays, b = np.random.default_rng(0).uniform(-0.5, 0.5, (len(NAMES), 5)).astype("float32"), np.zeros(5, "float16")
    run(te.create_prim_func([*inputs, B]).with_attr("global_symbol", "sin"), target, *arrays, b)
    np.testing.assert_allclose(b, np.exp(arrays.sum(0)), rtol=1e-3)


def test_a_value_that_is_reused_sixty_times_over_is_written_once_each_time(run, target):
    def squarings(x):
        for _ in range(60):
            x = x * x + np.uint32(3)
        return x

    A = te.placeholder((9,), "uint32", "A")
    function = te.create_prim_func([A, te.compute((9,), lambda i: squarings(A[i]), "B")])
    assert len(source_of(function)) < 30_000
    a, b = np.arange(9, dtype="uint32") * 1001, np.zeros(9, "uint32")
    run(function, target, a, b)
    np.testing.assert_array_equal(b, squarings(a))


def test_a_very_deep_expression_is_cut_into_short_lines():
    A = te.placeholder((8,), name="A")
    B = te.compute((8,), lambda i: sum((A[i] * float(k) for k in range(2, 1000)), A[i]), "B")
    assert max(map(len, source_of(one_thread_each(A, B)).splitlines())) < 300


def test_a_shared_load_stays_under_the_condition_that_guards_it(run, gpu):
    A, where = te.placeholder((4,), name="A"), te.placeholder((6,), "int32", "I")
    B = te.compute((6,), lambda t: te.if_then_else(where[t] < 4, A[where[t]] * A[where[t]], -1), "B")
    function = one_thread_each(A, where, B)
    (load,) = [line for line in source_of(function).splitlines() if " A[" in line]
    assert re.search(r"\? A\[\w+\] : 0.0f", load)
    b = np.zeros(6, "float32")
    run(function, gpu, array([2, -3, 4, 5], "float32"), array([3, 2**30, 0, 1, 2**29, 2], "int32"), b)
    assert b.tolist() == [25, -1, 4, 9, -1, 16]


@pytest.mark.parametrize("lanes", [1, 4])
def test_a_load_that_both_sides_of_many_nested_choices_use_is_made_once(run, lanes):
    def steps(x, signs, choose):
        for k in range(40):
            x = choose(signs[k] > 0, x - k, x + 1)
        return x

    A, S = te.placeholder((3, lanes), name="A"), te.placeholder((40,), name="S")
    function = one_thread_each(A, S, te.compute(A.shape, lambda *i: steps(A[i], S, te.if_then_else), "B"))
    assert len(re.findall(r"\bA\[", source_of(function))) == 1
    a, b = np.arange(3 * lanes, dtype="float32").reshape(3, lanes), np.zeros((3, lanes), "float32")
    signs = np.random.default_rng(0).standard_normal(40, "float32")
    run(function, "cuda", a, signs, b)
    np.testing.assert_array_equal(b, steps(a, signs, np.where))


def wide_accesses(source, name):
    """The type of each wide access to a buffer."""
    return re.findall(rf"\*\((?:const )?([\w ]+)\*\)&{name}\[", source)


@pytest.mark.parametrize(
    ("dtype", "lanes", "shift", "loads", "stores"),
    [
        ("float32", 4, 0, ["float4"], ["float4"]),
        ("float32", 4, 2, ["float2", "float2"], ["float4"]),
        ("float32", 4, 1, ["float2"], ["float4"]),
        ("float32", 3, 0, [], []),
        ("float64", 4, 0, ["double2", "double2"], ["double2", "double2"]),
        ("float16", 8, 0, ["uint4"], ["uint4"]),
        ("bfloat16", 8, 2, ["unsigned", "uint2", "unsigned"], ["uint4"]),
        ("int8", 16, 0, ["uint4"], ["uint4"]),
        ("int8", 4, 2, ["unsigned short", "unsigned short"], ["unsigned"]),
        ("bool", 8, 4, ["unsigned", "unsigned"], ["uint2"]),
    ],
)
def test_accesses_are_as_wide_as_their_alignment_allows(run, dtype, lanes, shift, loads, stores):
    A = te.placeholder((10 * lanes + shift,), dtype, "A")
    B = te.compute((10, lanes), lambda t, lane: A[t * lanes + lane + shift], "B")
    function = one_thread_each(A, B)
    source = source_of(function)
    assert (wide_accesses(source, "A"), wide_accesses(source, "B")) == (loads, stores)
    a = array(
        np.random.default_rng(0).integers(-100, 100, 10 * lanes + shift) * (np.arange(10 * lanes + shift) % 3), dtype
    )
    b = array(np.ones((10, lanes)), dtype)
    run(function, "cuda", a, b)
    np.testing.assert_array_equal(b.ravel(), a[shift:])


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32"])
@pytest.mark.parametrize(
    ("index", "load_count"),
    [
        (lambda t, lane: 8 * t + 2 * lane, 4),
        (lambda t, lane: 4 * t + 3 - lane, 1),
        (lambda t, lane: 2 * t + lane // 2, 1),
        (lambda t, lane: 2 * t + lane % 2 + lane // 2 * 32, 2),
        (lambda t, lane: t + lane * 0, 1),
    ],
    ids=["strided", "reversed", "repeated", "two runs", "uniform"],
)
def test_a_gather_loads_each_run_once_and_keeps_sign_and_order(run, dtype, index, load_count):
    A = te.placeholder((64,), dtype, "A")
    function = one_thread_each(A, te.compute((8, 4), lambda t, lane: A[index(t, lane)], "B"))
    assert len(re.findall(r"\bA\[", source_of(function))) == load_count
    a, b = array(np.arange(64) * 3 - 100, dtype), array(np.zeros((8, 4)), dtype)
    run(function, "cuda", a, b)
    np.testing.assert_array_equal(b, a[index(*np.indices((8, 4)))])


def test_lanes_under_equal_masks_load_together(run):
    A = te.placeholder((5, 14), name="A")
    B = te.compute((20, 4), lambda t, x: te.if_then_else(t % 4 * 4 + x < 14, A[t // 4, t % 4 * 4 + x], -1), "B")
    function = one_thread_each(A, B)
    assert wide_accesses(source_of(function), "A") == ["float2", "float2"]
    a, b = np.arange(70, dtype="float32").reshape(5, 14), np.zeros((20, 4), "float32")
    run(function, "cuda", a, b)
    np.testing.assert_array_equal(b.reshape(5, 16), np.pad(a, ((0, 0), (0, 2)), constant_values=-1))


def test_a_vector_is_read_whole_before_any_lane_is_written(run, target):
    @T.prim_func
    def shift(A: T.Buffer((9,), "int16")):
        for _ in T.thread_binding(1, "threadIdx.x") if target != "llvm" else T.unroll(1):
            A[T.Ramp(1, 1, 7)] = A[T.Ramp(0, 1, 7)] + T.Broadcast(A[1], 7)

    a = array([1, -20, 3, -4, 5, -6, 7, -8, 9], "int16")
    run(shift, target, a)
    assert a.tolist() == [1, -19, -40, -17, -24, -15, -26, -13, 9]


def test_loops_shared_memory_and_assertions_are_spelt_as_in_cuda(run):
    @T.prim_func
    def halvings(A: T.Buffer((32,), "int32"), B: T.Buffer((32,), "int32")):
        with T.kernel():
            t = T.thread_id([32])
            tile = T.alloc_buffer((32,), "int32", scope="shared.dyn")
            assert A[t] >= 0, 'not 100% "right"\n'
            tile[31 - t] = A[t]
            T.cuda.cta_sync()
            count = 0
            while tile[t] * tile[t] > 1:
                tile[t] = tile[t] // 2
                count = count + 1
            B[t] = count

    source = source_of(halvings)
    for text in ["extern __shared__", "__syncthreads();", r'printf("%s\n", "not 100% \"right\"\n");', "__trap();"]:
        assert text in source
    a, b = np.arange(1, 97, 3, dtype="int32"), np.zeros(32, "int32")
    run(halvings, "cuda", a, b)
    np.testing.assert_array_equal(b, np.log2(a[::-1]).astype("int32"))


def calling(name):
    A = te.placeholder((4,), name="A")
    return one_thread_each(A, te.compute((4,), lambda i: T.call_pure_extern("float32", name, A[i]), "B"))


def test_an_extern_call_needs_the_name_of_a_function_that_exists():
    assert "__expf(A[i])" in source_of(calling("__expf"))
    with pytest.raises(td.ProgramError, match="not the name of a C function"):
        source_of(calling("f(); g"))
    with pytest.raises(td.DeviceError, match='"missing" is undefined'):
        source_of(calling("missing"))
