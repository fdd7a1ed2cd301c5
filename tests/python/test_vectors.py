"""Vector code for every type and lane count, and the faults that tails, alignment and packed lanes invite."""

import itertools
import re
from types import SimpleNamespace

import numpy as np
import pytest
from lanewise import FLOATS, INTEGERS, array, assert_same
from targets import types_on

import treadle as td
from treadle import te
from treadle.script import tirx as T

TYPES = ["bool", *INTEGERS, *FLOATS]
LANES = [2, 3, 4, 8, 16]
ROWS = 5
EVERY_PAIR = list(itertools.product(TYPES, LANES))
SOME_PAIRS = list(zip(TYPES, itertools.cycle([16, 4, 3, 8, 2, 3, 16])))


def values(dtype, *shape):
    """Signed and small enough for every type to hold exactly."""
    numbers = np.random.default_rng(shape).integers(-120, 120, shape)
    return numbers > 0 if dtype == "bool" else array(numbers if dtype in FLOATS else numbers.astype(dtype), dtype)


def threads(target, count):
    return T.thread_binding(count, "threadIdx.x") if target != "llvm" else T.serial(count)


def evaluate_in_lanes(run, target, lanes, count, expressions, *inputs):
    """`expressions(i, A, B, ...)` gives a dict of expressions. Returns a dict of arrays."""
    sources = [te.placeholder(x.shape, x.dtype.name, name) for x, name in zip(inputs, "ABCD", strict=False)]
    names = list(expressions(te.var("i"), *sources))
    results = te.compute((count,), lambda i: list(expressions(i, *sources).values()), "out")
    results = results if len(names) > 1 else [results]
    outputs = [array(np.full(count, 77), result.dtype) for result in results]
    schedule = td.Schedule(te.create_prim_func([*sources, *results]))
    outer, inner = schedule.split(schedule.get_loops("out")[0], [None, lanes])
    schedule.vectorize(inner)
    if target != "llvm":
        schedule.bind(outer, "threadIdx.x")
    run(schedule, target, *inputs, *outputs)
    return dict(zip(names, outputs, strict=True))


@pytest.mark.parametrize(("dtype", "lanes"), SOME_PAIRS)
def test_lanes_are_gathered_broadcast_guarded_and_computed(run, target, dtype, lanes):
    def expressions(i, a, where, choose, xp, cast):
        results = {
            "shifted": a[i + 1],
            "reversed": a[count - 1 - i],
            "strided": a[i * 2],
            "repeated": a[i // 2],
            "gathered": a[where[i]],
            "broadcast": a[i // lanes],
            "padded": choose(i >= 3, a[i - 3], a[0]),
            "chosen": choose(where[i] % 3 == 0, a[i], a[i + 1]),
            "compared": a[i] < a[i + 1],
        }
        results |= {other: cast(a[i], other) for other in types_on(target, ["bool", "int8", "int64", *FLOATS])}
        if dtype == "bool":
            return results | {"xor": a[i] ^ a[i + 1]}
        results |= {"sum": a[i] + a[i + 1], "product": a[i] * a[i + 1], "most": xp.maximum(a[i], a[i + 1])}
        if dtype in FLOATS:
            return results | {"root": xp.sqrt(xp.abs(a[i])), "floor": xp.floor(a[i] / cast(where[i] + 1, dtype))}
        divisor = cast(where[i] % 7 + 1, dtype)
        return results | {"quotient": a[i] // divisor, "rest": a[i] % divisor, "bits": a[i] >> divisor ^ a[i + 1]}

    count = ROWS * lanes + 1
    a, where = values(dtype, 2 * count), np.random.default_rng(0).permutation(count).astype("int32")
    ours = SimpleNamespace(maximum=te.max, sqrt=te.sqrt, abs=te.abs, floor=te.floor)
    actual = evaluate_in_lanes(
        run, target, lanes, count, lambda i, A, B: expressions(i, A, B, te.if_then_else, ours, T.cast), a, where
    )
    i = np.arange(count)
    with np.errstate(over="ignore"):
        expected = expressions(i, a, where, np.where, np, lambda x, dtype: x.astype(array(0, dtype).dtype))
    expected["padded"] = a[np.maximum(i - 3, 0)]
    assert_same(actual, expected)


@pytest.mark.parametrize(("dtype", "lanes"), SOME_PAIRS)
def test_buffers_of_vectors_are_moved_cast_and_shuffled_whole(run, target, dtype, lanes):
    vector, wide = f"{dtype}x{lanes}", f"float32x{lanes}"
    scope = "shared" if target != "llvm" else "global"

    @T.prim_func
    def mix(A: T.Buffer((ROWS,), vector), B: T.Buffer((ROWS, 4), vector), C: T.Buffer((ROWS,), wide)):
        S = T.sblock_alloc_buffer((ROWS,), vector, scope=scope)
        for t in threads(target, ROWS):
            own = T.alloc_local((1,), vector)
            own[0] = A[t]
            S[t] = own[0]
            B[t, 0] = T.Shuffle([own[0]], list(reversed(range(lanes))))
            B[t, 1] = T.Broadcast(T.Shuffle([S[t]], [1]), lanes)
            for k in T.vectorized(2):
                B[t, k + 2] = T.Select(S[t] < A[k], A[k], S[t])
            C[t] = T.Cast(wide, S[t])

    a, b, c = values(dtype, ROWS, lanes), values(dtype, ROWS, 4, lanes), np.zeros((ROWS, lanes), "float32")
    run(mix, target, a, b, c)
    rows = [a[:, ::-1], a[:, [1] * lanes], np.maximum(a, a[0]), np.maximum(a, a[1])]
    assert_same({"B": b, "C": c}, {"B": np.stack(rows, 1), "C": a.astype("float32")})


@pytest.mark.parametrize(("dtype", "lanes"), [pair for pair in SOME_PAIRS if pair[1] != 3])
@pytest.mark.parametrize("is_element", [False, True])
def test_a_gpu_thread_moves_up_to_sixteen_bytes_at_once(dtype, lanes, is_element):
    element, count = (f"{dtype}x{lanes}", 1) if is_element else (dtype, lanes)

    @T.prim_func
    def copy(A: T.Buffer((32, count), element), B: T.Buffer((32, count), element)):
        for t in threads("cuda", 32):
            own = T.alloc_local((count,), element)
            for lane in T.vectorized(count):
                own[lane] = A[t, lane]
            for lane in T.vectorized(count):
                B[t, lane] = T.Select(t % 2 == 0, own[lane], own[0])

    source = td.compile(copy, "cuda").source
    pieces = -(-array(0, dtype).itemsize * lanes // 16)
    assert [len(re.findall(rf"\b{name}\[", source)) for name in "AB"] == [pieces, pieces]


def test_a_vector_loop_over_vector_elements_joins_them(run, target):
    @T.prim_func
    def scale(A: T.Buffer((ROWS, 4), "int8x4"), W: T.Buffer((1,), "int8x4"), B: T.Buffer((ROWS, 4), "int32")):
        for t in threads(target, ROWS):
            for k in T.vectorized(4):
                turned = T.Shuffle([A[t, k], W[0]], [3, 5, 1, 0]) * W[0] + T.Broadcast(T.int8(k), 4)
                B[t, k] = T.reinterpret("int32", T.Select(k == 1, A[t, k], turned))

    a, w, b = values("int8", ROWS, 4, 4), values("int8", 1, 4), np.zeros((ROWS, 4), "int32")
    source = run(scale, target, a, w, b).source
    assert {"cuda": "(const uint4*)&A[", "llvm": "<16 x i8>"}.get(target, "") in source
    expected = np.dstack([a, np.tile(w, (ROWS, 4, 1))])[..., [3, 5, 1, 0]] * w + np.arange(4, dtype="int8")[:, None]
    expected[:, 1] = a[:, 1]
    np.testing.assert_array_equal(b, expected.copy().view("int32")[..., 0])


@pytest.mark.parametrize("width", [3, 4])
def test_vector_loops_may_nest_whether_or_not_their_rows_are_adjacent(run, target, width):
    @T.prim_func
    def outer_product(
        A: T.Buffer((ROWS, 2), "int16"), B: T.Buffer((3,), "int16"), C: T.Buffer((ROWS, 2, width), "int16")
    ):
        for t in threads(target, ROWS):
            for i in T.vectorized(2):
                for j in T.vectorized(3):
                    C[t, i, j] += A[t, i] * B[j]

    a, b, c = values("int16", ROWS, 2), values("int16", 3), values("int16", ROWS, 2, width)
    expected = c + np.pad(a[..., None] * b, [(0, 0), (0, 0), (0, width - 3)])
    run(outer_product, target, a, b, c)
    np.testing.assert_array_equal(c, expected)


def test_a_guard_keeps_a_vector_loop_from_the_vector_elements_beyond_it(run, target):
    @T.prim_func
    def shift(A: T.Buffer((ROWS * 2 - 1,), "float16x2"), B: T.Buffer((ROWS * 2,), "float16x2")):
        for t in threads(target, ROWS):
            for k in T.vectorized(2):
                B[t * 2 + k] = T.if_then_else(t * 2 + k > 0, A[t * 2 + k - 1], T.float16x2(0))

    a, b = values("float16", ROWS * 2 - 1, 2), values("float16", ROWS * 2, 2)
    run(shift, target, a, b)
    np.testing.assert_array_equal(b, [[0, 0], *a])


@pytest.mark.parametrize("n", [1, 2])
@pytest.mark.parametrize("is_vector", [False, True])
def test_the_tail_guard_of_fused_symbolic_loops_is_not_proved_away(run, target, n, is_vector):
    @T.prim_func
    def number(out: T.Buffer((400,), "int32"), rows: T.int32):
        for i, j, k in T.grid(rows, 3, 50):
            with T.sblock("out"):
                vi, vj, vk = T.axis.remap("SSS", [i, j, k])
                out[vi * 150 + vj * 50 + vk] = vi * 1000 - vj * 100 + vk

    schedule = td.Schedule(number)
    outer, inner = schedule.split(schedule.fuse(*schedule.get_loops("out")), [None, 64])
    if is_vector:
        inner, lane = schedule.split(inner, [None, 4])
        schedule.vectorize(lane)
    if target != "llvm":
        schedule.bind(outer, "blockIdx.x")
        schedule.bind(inner, "threadIdx.x")
    out = np.full(400, 7777, "int32")
    run(schedule, target, out, n)
    i, j, k = np.indices((n, 3, 50)).reshape(3, -1)
    assert out.tolist() == [*(i * 1000 - j * 100 + k), *[7777] * (400 - 150 * n)]


def test_a_vector_tail_and_a_guarded_load_touch_no_other_lane(run, target):
    @T.prim_func
    def shift(A: T.Buffer((1003,), "float32"), B: T.Buffer((1012,), "float32")):
        for t in threads(target, 251):
            for lane in T.vectorized(4):
                i = t * 4 + lane
                if i < 1003:
                    B[i] = T.if_then_else(i >= 1, A[i - 1], 0.0)

    a, b = np.arange(-500, 503, dtype="float32"), np.full(1012, 7777, "float32")
    run(shift, target, a, b)
    assert b.tolist() == [0, *a[:-1], *[7777] * 9]


def test_a_misaligned_vector_is_loaded_in_narrower_pieces(run, target):
    a = values("float32", 66)
    results = evaluate_in_lanes(run, target, 4, 64, lambda i, A: {"B": A[i + 2]}, a)
    assert_same(results, {"B": a[2:]})


def test_three_lanes_move_twelve_bytes_and_not_sixteen(run, target):
    @T.prim_func
    def copy_even_rows(A: T.Buffer((10, 3), "float32"), B: T.Buffer((10, 3), "float32")):
        for t in threads(target, 5):
            B[t * 2, 0:3] = A[t * 2, 0:3]

    a, b = values("float32", 10, 3), np.full((10, 3), 7777, "float32")
    run(copy_even_rows, target, a, b)
    np.testing.assert_array_equal(b[::2], a[::2])
    assert (b[1::2] == 7777).all()


def test_packed_lanes_of_a_fill_keep_their_sign(run, target):
    @T.prim_func
    def fill(A: T.Buffer((3, 4), "int8"), B: T.Buffer((3, 4), "int8"), value: T.int8):
        for t in threads(target, 3):
            for lane in T.vectorized(4):
                A[t, lane] = T.int8(-100)
                B[t, lane] = value

    a, b = np.zeros((3, 4), "int8"), np.zeros((3, 4), "int8")
    run(fill, target, a, b, -100)
    assert a.ravel().tolist() == b.ravel().tolist() == [-100] * 12


@pytest.mark.parametrize("lanes", [2, 4, 8])
def test_packed_lanes_of_a_gather_keep_their_order(run, target, lanes):
    results = evaluate_in_lanes(run, target, lanes, 8, lambda i, A: {"B": A[i * 2]}, array(range(1, 17), "float16"))
    assert results["B"].tolist() == list(range(1, 16, 2))


@pytest.mark.parametrize(("dtype", "step"), [("int8", 8), ("float16", 8), ("int8", 2), ("int8", 1)])
def test_a_local_array_that_moves_in_whole_words_stays_packed(run, gpu, dtype, step):
    @T.prim_func
    def swap_halves(A: T.Buffer((ROWS, 16), dtype), B: T.Buffer((ROWS, 16), dtype)):
        for i in T.thread_binding(ROWS, "threadIdx.x"):
            with T.sblock("row"):
                held = T.alloc_buffer((16,), dtype, scope="local")
                for j in T.vectorized(16):
                    held[j] = A[i, j]
                for piece in T.unroll(16 // step):
                    for j in T.vectorized(step):
                        B[i, piece * step + j] = T.Select(i == 2, T.cast(-7, dtype), held[(piece * step + 8) % 16 + j])

    a, b = values(dtype, ROWS, 16), np.zeros((ROWS, 16), dtype)
    run(swap_halves, gpu, a, b)
    expected = np.roll(a, 8, axis=1)
    expected[2] = -7
    np.testing.assert_array_equal(b, expected)
    if gpu == "cuda":
        assert bool(re.search(r"unsigned held\[", td.compile(swap_halves, gpu).source)) == (step == 8)
