"""What is Vulkan's alone: its target, its GLSL, and the types that a device may lack. The shared suite has the rest."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hardware import distinct
from lanewise import array, assert_same, evaluate
from targets import VULKAN_CHECKS, needs
from vulkan_checks import SPIRV_VAL

import treadle as td
from treadle import te
from treadle.script import tirx as T

pytestmark = needs("vulkan")

FEATURES = ["8bit_buffer", "16bit_buffer", "int8", "int16", "float16", "int64", "float64"]


def without(*features):
    return " ".join(["vulkan", *(f"-supports_{feature}=0" for feature in features)])


def shared_transpose(dtype):
    @T.prim_func
    def transpose(A: T.Buffer((7, 9), dtype), B: T.Buffer((9, 7), dtype)):
        for _ in T.thread_binding(1, "blockIdx.x"):
            S = T.alloc_shared((63,), dtype)
            for t in T.thread_binding(64, "threadIdx.x"):
                if t < 63:
                    S[t] = A[t // 9, t % 9]
            for t in T.thread_binding(64, "threadIdx.x"):
                if t < 63:
                    B[t // 7, t % 7] = S[t % 7 * 9 + t // 7]

    return transpose


@pytest.mark.skipif(not SPIRV_VAL, reason="needs spirv-val")
def test_a_saved_module_passes_the_validator_and_a_damaged_one_is_noticed(monkeypatch):
    td.compile(shared_transpose("float32"), "vulkan")
    (module,) = VULKAN_CHECKS.modules.glob("transpose_kernel-*.spv")
    words = np.fromfile(module, "uint32")
    assert VULKAN_CHECKS.complaints() == ""
    (barrier,) = np.flatnonzero(words == (4 << 16 | 224))  # OpControlBarrier
    words[barrier + 1] = words[barrier + 3]  # its scope becomes its semantics
    words.tofile(module)
    assert "Invalid scope" in VULKAN_CHECKS.complaints()

    monkeypatch.setenv("TREADLE_SPIRV_DIR", str(module))
    with pytest.raises(td.ProgramError, match=r"(?s)cannot write.*a folder that exists"):
        td.compile(shared_transpose("float32"), "vulkan")


@pytest.mark.parametrize("lacking", [FEATURES[:2], FEATURES[2:], FEATURES], ids=["storage", "arithmetic", "both"])
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "float16"])
def test_narrow_elements_pass_through_memory_on_a_device_that_lacks_them(run, dtype, lacking):
    a = (distinct(7, 9) % 3 == 0) if dtype == "bool" else (distinct(7, 9) * 771).astype(dtype)
    b = np.ones((9, 7), dtype)
    source = run(shared_transpose(dtype), without(*lacking), a, b).source
    np.testing.assert_array_equal(b, a.T)
    assert "int8" not in lacking or "arithmetic_types" not in source
    assert "8bit_buffer" not in lacking or "_t A[]" not in source


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_are_exact_on_a_device_that_has_only_32_bits(run, dtype):
    def formulas(a, b):
        return {"product": a * b, "sum": a + b}

    a = np.arange(2**16 - 3, dtype="uint16").view(array(0, dtype).dtype)
    with np.errstate(all="ignore"):
        a = a[~(abs(a.astype("float32")) < 1e-30)]  # a device may flush float32 values that are subnormal
        b = np.resize(array([0.3, -7, 1.5], dtype), a.shape)
        assert_same(evaluate(run, without(*FEATURES), formulas, a, b), formulas(a, b))


def test_threads_that_store_one_byte_alike_never_see_it_cleared(run):
    @T.prim_func
    def main(A: T.Buffer((1,), "int8"), B: T.Buffer((4, 64), "int8")):
        with T.kernel():
            b, t = T.cta_id([4]), T.thread_id([64])
            A[0] = T.int8(-91)
            B[b, t] = A[0]

    b = np.zeros((4, 64), "int8")
    run(main, without(*FEATURES), np.int8([90]), b)
    assert (b == -91).all()


@pytest.mark.parametrize(("dtype", "feature"), [("float64", "float64"), ("int64", "int64"), ("uint64", "int64")])
def test_a_64_bit_type_that_the_target_lacks_is_refused_by_name(dtype, feature):
    with pytest.raises(td.ProgramError, match=f"has no {feature}"):
        td.compile(shared_transpose(dtype), without(feature))


def test_symbolic_sizes_need_no_64_bit_type(run):
    A = te.placeholder((te.var("n"), te.var("m")), "float32", "A")
    k = te.reduce_axis((0, A.shape[1]))
    totals = te.compute(A.shape[:1], lambda i: te.sum(A[i, k], k))
    B = te.compute(A.shape[::-1], lambda j, i: A[i, j] - totals[i])
    a, b = distinct(5, 37, dtype="float32"), np.zeros((37, 5), "float32")
    run(te.create_prim_func([A, B]), without(*FEATURES), a, b)
    np.testing.assert_array_equal(b, a.T - a.sum(1))


def test_limits_come_from_the_device_unless_the_target_gives_them():
    device, target = td.vulkan(), td.Target("vulkan -max_num_threads=24 -supports_int8=0")
    assert td.Target("vulkan").max_num_threads == device.max_threads_per_block
    assert (target.max_num_threads, target.max_shared_memory_per_block) == (24, device.max_shared_memory_per_block)
    assert (target.thread_warp_size, target.supports_int8) == (device.warp_size, 0)
    with pytest.raises(td.DeviceError, match="describes the device vulkan:63, which is not present"):
        td.compile(shared_transpose("int8"), "vulkan -from_device=63")


def test_with_no_driver_a_program_compiles_within_modest_limits_but_cannot_run():
    program = """if True:
        import treadle as td
        target, function = td.Target("vulkan"), td.te.create_prim_func([td.te.compute((4,), lambda i: i)])
        print(td.vulkan().exist, target.max_num_threads, target.max_shared_memory_per_block, target.max_grid_size_x)
        print(td.compile(function, target).source[:8])
        td.empty(4, "int32", td.vulkan())
    """
    environment = {**os.environ, "VK_DRIVER_FILES": "/nonexistent", "VK_ICD_FILENAMES": "/nonexistent"}
    result = subprocess.run([sys.executable, "-c", program], env=environment, text=True, capture_output=True)
    assert result.stdout.split() == ["False", "256", "16384", "65535", "#version"]
    assert "there is no device vulkan:0" in result.stderr and "treadle doctor" in result.stderr


@pytest.mark.parametrize("count", [70_001, "n"])
def test_a_grid_may_be_longer_than_the_limit_of_its_axis(run, count):
    @T.prim_func
    def count_up(A: T.Buffer((count,), "int32")):
        for b in T.thread_binding(A.shape[0], "blockIdx.x"):
            A[b] += b

    a = np.full(70_001, -9, "int32")
    run(count_up, "vulkan -max_grid_size_x=65535", a)
    np.testing.assert_array_equal(a, np.arange(70_001) - 9)


def test_a_long_loop_is_finished_or_reported(build, call):
    @T.prim_func
    def stir(A: T.Buffer((3,), "uint32"), n: T.int32):
        for t in T.thread_binding(3, "threadIdx.x"):
            for k in range(n):
                A[t] ^= T.uint32(k * 7 + t)

    executable = build(stir, "vulkan")
    for n in [70_001, 60_001]:
        a = np.zeros(3, "uint32")
        try:
            call(executable, "vulkan", a, n)
        except td.DeviceError as error:
            assert n > 65535 and "lavapipe stops a thread's loops after 65535 iterations" in str(error)
        else:
            np.testing.assert_array_equal(a, np.bitwise_xor.reduce(np.arange(n)[:, None] * 7 + np.arange(3)))


def test_the_loops_in_math_functions_count_toward_lavapipes_limit(run):
    @T.prim_func
    def main(A: T.Buffer((1000,), "float64")):
        for _ in T.thread_binding(1, "threadIdx.x"):
            for k in range(1000):
                A[k] = T.fmod(A[k], T.float64(7))

    a = np.arange(1000) * 1e304
    try:
        run(main, "vulkan", a)
    except td.DeviceError as error:
        assert "lavapipe stops a thread's loops" in str(error)
    else:
        np.testing.assert_array_equal(a, np.fmod(np.arange(1000) * 1e304, 7))


@pytest.mark.parametrize("depth", [70, 90])
@pytest.mark.parametrize("shape", ["nested", "returns"])
def test_deep_branches_are_followed_or_refused(run, shape, depth):
    steps = {
        "nested": [f"{' ' * k}if A[t] != {k}:\n   {' ' * k} A[t + 100] += 1" for k in range(depth)],
        "returns": [f"if A[t] == {k}: return\n   A[t + 100] += 1" for k in range(depth)],
    }
    head = "@T.prim_func\ndef main(A: T.Buffer((200,), 'int32')):\n with T.kernel():"
    function = td.script.from_source("\n   ".join([head, "t = T.thread_id([100])", *steps[shape]]))
    a = np.int32([*range(100), *[0] * 100])
    try:
        run(function, "vulkan", a)
    except td.ProgramError as error:
        assert depth > 72 and "which lavapipe cannot follow" in str(error)
    else:
        np.testing.assert_array_equal(a[100:], np.minimum(a[:100], depth))


def test_quotients_and_roots_that_are_close_to_a_tie_are_rounded_correctly(run):
    # An odd b has a multiple that is 1 off a multiple of 2^25, which puts a / b as close to a tie as it can be.
    divisors = [int(b) | 1 for b in np.random.default_rng(0).integers(2**23, 2**24, 2000)]
    pairs = [((b * (side * pow(b, -1, 2**25) % 2**25) - side) >> 25, b) for b in divisors for side in (1, -1)]
    a, b = np.ascontiguousarray(np.float32(pairs).T)
    b[:400] = np.r_[2**24 - np.arange(200), 2**24 + 2 * np.arange(200)]
    actual = evaluate(run, "vulkan", lambda a, b: {"quotient": -a / b, "root": te.sqrt(b)}, a, b)
    assert_same(actual, {"quotient": -a / b, "root": np.sqrt(b)})


WORDS = """
    in out inout uniform buffer shared layout precise precision highp flat smooth sample patch coherent readonly
    restrict discard input output filter common partition active half fixed uint vec4 ivec2 mat3 dmat2x3 f16vec2
    int8_t uint64_t float16_t sampler2D image2D texture2D subpassInput atomic_uint main gl_WorkGroupID gl_ GL_EXT_x
    VULKAN __LINE__ a__b length dot mix step sin barrier fma abs isnan floor bitfieldExtract packFloat2x16 atomicAnd
    Arguments Log Buffer_0 log_words first_message shared_bytes divide shortfall to_half exp_float32 print_0 X X_start
    loops_still_run unpackDouble2x32 unroll rough value
""".split()  # noqa: SIM905


@pytest.mark.parametrize("names", [WORDS[start::3] for start in range(3)], ids=lambda names: names[0])
def test_a_name_may_be_a_word_of_glsl(run, names):
    inputs = [te.placeholder((5,), "float16", name) for name in names]
    scalars = [te.var(name, "float32") for name in names]
    k = te.reduce_axis((0, 2), names[0])

    def term(i):
        return te.exp(sum(A[i].astype("float32") / x for A, x in zip(inputs, scalars, strict=True))).astype("float16")

    B = te.compute((5,), lambda i: te.sum(term(i), k), names[1])
    arrays, numbers, b = distinct(len(names), 5, dtype="float16"), np.arange(len(names)) + 99.0, np.zeros(5, "float16")
    run(te.create_prim_func([*inputs, *scalars, B]), "vulkan", *arrays, *numbers.tolist(), b)
    np.testing.assert_allclose(b, 2 * np.exp((arrays / numbers[:, None]).sum(0)), rtol=2e-3)


def test_an_extern_call_reaches_glsls_functions_or_gives_its_complaint(run):
    def calling(name):
        return evaluate(run, "vulkan", lambda a: {name: T.call_pure_extern("int32", name, a, -5, 9)}, distinct(64))

    np.testing.assert_array_equal(calling("clamp")["clamp"], distinct(64).clip(-5, 9))
    with pytest.raises(td.ProgramError, match=r"(?s)could not compile.*no_such_function"):
        calling("no_such_function")
