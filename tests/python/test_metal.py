"""What is Metal's alone: its source, its launch description and its simulated device. The shared suite has the rest."""

import json
import re

import metal_shim
import numpy as np
import pytest
from targets import needs

import treadle as td
from treadle import te
from treadle.script import tirx as T

pytestmark = needs("metal")

WITH_SHUFFLES = "metal -thread_warp_size=32"


def numbers(*shape, dtype="float32"):
    count = np.prod(shape)
    return (np.random.default_rng(0).permutation(count) - count // 2).reshape(shape).astype(dtype)


@T.prim_func
def scaled_reverse(a: T.handle, b: T.handle, shift: T.int8, scale: T.float32):
    n = T.int64()
    A = T.match_buffer(a, (n,), "float32")
    B = T.match_buffer(b, (n,), "float32")
    Scaled = T.alloc_buffer((n,), "float32")
    for block in T.thread_binding(T.ceildiv(n, 64), "blockIdx.x"):
        for t in T.thread_binding(64, "threadIdx.x"):
            if block * 64 + t < n:
                Scaled[block * 64 + t] = A[block * 64 + t] * scale + shift
    for _ in T.thread_binding(1, "blockIdx.x"):
        Tile = T.alloc_buffer((n,), "float32", scope="shared.dyn")
        for t in T.thread_binding(n, "threadIdx.x"):
            Tile[t] = Scaled[t]
        for t in T.thread_binding(n, "threadIdx.x"):
            B[t] = Tile[n - 1 - t]


def test_a_launch_description_has_all_that_an_application_needs():
    a, b = numbers(101), np.zeros(101, "float32")
    description = json.loads(json.dumps(td.compile(scaled_reverse, "metal").describe_launches(a, b, -3, 0.5)))
    assert not b.any()
    assert description["workspaces"] == [{"name": "Scaled", "bytes": 404}]
    first, second = description["launches"]
    assert (first["threadgroups"], first["threads_per_threadgroup"]) == ([2, 1, 1], [64, 1, 1])
    assert (second["threadgroups"], second["threads_per_threadgroup"]) == ([1, 1, 1], [101, 1, 1])
    assert (first["threadgroup_memory_bytes"], second["threadgroup_memory_bytes"]) == (0, 416)
    assert first["buffers"] == [
        {"index": 0, "name": "A", "dtype": "float32", "is_written": False, "argument": 0, "offset": 0},
        {"index": 1, "name": "Scaled", "dtype": "float32", "is_written": True, "workspace": 0, "offset": 0},
    ]
    packed = bytes.fromhex(first["scalars"]["hex"])
    fields = {
        each["name"]: np.frombuffer(packed, each["dtype"], 1, each["offset"])[0] for each in first["scalars"]["fields"]
    }
    assert first["scalars"]["index"] == 2 and fields.items() >= {"n": 101, "shift": -3, "scale": 0.5}.items()

    metal_shim.launch(description, [a, b])
    np.testing.assert_array_equal(b, a[::-1] * 0.5 - 3)


def test_a_description_follows_the_sizes_and_the_alignment_of_its_tensors():
    A = te.placeholder((te.var("n"),), "int16", "A")
    executable = td.compile(te.create_prim_func([A, te.compute(A.shape, lambda i: -A[i], "B")]), "metal")
    a, b = numbers(1001, dtype="int16"), np.zeros(1001, "int16")
    assert executable.describe_launches(a[:0], b[:0])["launches"] == []
    aligned = executable.describe_launches(td.tensor(a), td.tensor(b))
    shifted = executable.describe_launches(a[1:], b[1:])
    assert aligned["source"] == executable.source and "uint4" in aligned["source"] and "uint4" not in shifted["source"]
    metal_shim.launch(shifted, [a[1:], b[1:]])
    np.testing.assert_array_equal(b, [0, *-a[1:]])


def test_a_loop_on_the_host_is_described_launch_by_launch():
    @T.prim_func
    def running_total(A: T.Buffer((9, 5), "int32"), steps: T.int32):
        for step in range(steps):
            for t in T.thread_binding(5, "threadIdx.x"):
                A[step + 1, t] += A[step, t]

    a = numbers(9, 5, dtype="int32")
    expected, executable = a.cumsum(0), td.compile(running_total, "metal")
    description = executable.describe_launches(a, 8)
    assert len(description["launches"]) == 8
    metal_shim.launch(description, [a])
    np.testing.assert_array_equal(a, expected)
    with pytest.raises(td.ArgumentError, match="too many to describe"):
        executable.describe_launches(a, 2**30)


def test_what_cannot_be_described_says_why():
    a, b = numbers(2000), np.zeros(2000, "float32")
    executable = td.compile(scaled_reverse, "metal")
    with pytest.raises(td.ArgumentError, match="`B` of `scaled_reverse` must have shape"):
        executable.describe_launches(a, b[:5], 0, 1.0)
    with pytest.raises(td.DeviceError, match=r"needs 2000 threads .* its limit on the target `metal` is 1024"):
        executable.describe_launches(a, b, 0, 1.0)
    with pytest.raises(td.DeviceError, match=r"needs 2000 threads .* its limit on the target `metal` is 1024"):
        executable(td.tensor(a, td.metal()), td.tensor(b, td.metal()), 0, 1.0)
    with pytest.raises(td.ArgumentError, match="only Metal has launch descriptions"):
        td.compile(te.create_prim_func([te.compute((4,), lambda i: i)])).describe_launches(np.zeros(4, "int32"))


def kernel_of(statement, dtype="int32"):
    return td.script.from_source(f"""
        @T.prim_func
        def main(A: T.Buffer((64,), "{dtype}"), B: T.Buffer((64,), "{dtype}")):
            for t in T.thread_binding(64, "threadIdx.x"):
                {statement}
    """)


@pytest.mark.parametrize(
    "statement, dtype, reason",
    [
        ("B[t] = A[t]", "float64", "no float64"),
        ("B[t] = T.exp(T.float64(A[t]))", "float32", "no float64"),
        ("T.printf('%d', A[t])", "int32", "no `printf`"),
        ("assert A[t] > 0, 'negative'", "int32", "no `assert`"),
        ("T.cuda.atomic_add(B.data, A[t])", "int64", "no 64-bit atomics"),
    ],
)
def test_what_metal_lacks_is_refused_by_name(statement, dtype, reason):
    with pytest.raises(td.ProgramError, match=reason):
        td.compile(kernel_of(statement, dtype), "metal")


def test_a_remainder_does_not_rest_on_the_operator_which_is_undefined_for_negatives(run):
    a, b = numbers(64, dtype="int32"), np.zeros(64, "int32")
    source = run(kernel_of("B[t] = T.truncmod(A[t], 7) * 10 + A[t] % -3"), "metal", a, b).source
    np.testing.assert_array_equal(b, np.fmod(a, 7) * 10 + a % -3)
    assert "%" not in source


@pytest.mark.parametrize("name", ["kernel", "device", "thread", "half", "scalars", "precise", "M_PI_F", "simd_lane"])
def test_a_name_may_be_one_of_metals_words(run, name):
    A = te.placeholder((te.var(name),), name=name)
    a, b = numbers(7), np.zeros(7, "float32")
    run(te.create_prim_func([A, te.compute(A.shape, lambda i: te.exp(A[i]), name)]), "metal", a, b)
    np.testing.assert_allclose(b, np.exp(a), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["int8", "float16", "bfloat16", "float32", "int64"])
@pytest.mark.parametrize("kind", ["", "_up", "_down", "_xor"])
def test_a_shuffle_keeps_to_its_group_of_lanes(run, kind, dtype):
    t = np.arange(64)
    other = {"": t - t % 8 + 3, "_up": t - 3, "_down": t + 3, "_xor": t ^ 3}[kind]
    a = numbers(64, dtype=td.empty(0, dtype).numpy().dtype)
    b = np.zeros_like(a)
    run(
        kernel_of(f"B[t] = T.tvm_warp_shuffle{kind}(T.tvm_warp_activemask(), A[t], 3, 8, 32)", dtype),
        WITH_SHUFFLES,
        a,
        b,
    )
    np.testing.assert_array_equal(b, a[np.where(other // 8 == t // 8, other, t)])


@pytest.mark.parametrize("target", ["metal", WITH_SHUFFLES, "apple/m1-gpu"])
def test_a_reduction_shuffles_only_if_the_width_of_a_simd_group_is_given(build, call, target):
    A, k = te.placeholder((5, 1000), "int32"), te.reduce_axis((0, 1000))
    sch = td.Schedule(te.create_prim_func([A, te.compute((5,), lambda i: te.sum(A[i, k], k), "B")]))
    row, column = sch.get_loops("B")
    sch.bind(row, "blockIdx.x")
    sch.bind(sch.split(column, [None, 96])[1], "threadIdx.x")
    a, b, executable = numbers(5, 1000, dtype="int32"), np.zeros(5, "int32"), build(sch, target)
    call(executable, "metal", a, b)
    np.testing.assert_array_equal(b, a.sum(1))
    assert ("simd_shuffle" in executable.source) == (target != "metal")


def test_the_device_is_there_only_while_it_is_simulated():
    a = numbers(9)
    with td.simulate(""):
        executable = td.compile(scaled_reverse, "metal")
        assert not td.metal().exist
        with pytest.raises(td.DeviceError, match="TREADLE_SIMULATE=metal"):
            td.tensor(a, td.metal())
        with td.simulate("metal") as simulation:
            assert td.metal().exist and td.metal().is_simulated and not td.cuda().is_simulated
            assert td.compile(scaled_reverse, "metal").source == executable.source
            b = td.empty(9, "float32", td.metal())
            executable(td.tensor(a, td.metal()), b, 1, 2.0)
    assert simulation.launches == 2
    np.testing.assert_array_equal(b.numpy(), a[::-1] * 2 + 1)


@pytest.mark.parametrize(
    "right, wrong, complaint",
    [
        ("buffer(1)", "buffer(0)", "used twice"),
        ("buffer(1)", "buffer(31)", "wrong index"),
        ("buffer(1)", "bufer(1)", "is no attribute"),
        (" [[buffer(1)]]", "", "has no attribute"),
        ("thread_position_in_threadgroup", "thread_position_in_thread_group", "is no attribute"),
        ("uint3 thread_position", "int thread_position", "does not suit"),
        ("max_total_threads", "max_threads", "misspelt"),
        ("(threadgroup any_float*)", "(any_float*)", "no address space"),
    ],
)
def test_the_check_of_attributes_finds_what_clang_passes_over(right, wrong, complaint):
    source = td.compile(scaled_reverse, "metal").source
    assert len(metal_shim.read_kernels(source)) == 2 and right in source
    with pytest.raises(AssertionError, match=complaint):
        metal_shim.read_kernels(source.replace(right, wrong))


def test_the_shim_gives_wrong_results_without_a_barrier():
    a, b = numbers(9), np.zeros(9, "float32")
    description = td.compile(scaled_reverse, "metal").describe_launches(a, b, 0, 1.0)
    description["source"] = re.sub(r"threadgroup_barrier\(.*", "", description["source"])
    metal_shim.launch(description, [a, b])
    assert (b != a[::-1]).any()
