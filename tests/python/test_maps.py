"""The automatic schedule of elementwise, broadcast, padding, gather and transposing programs, and producer fusion."""

import numpy as np
import pytest

import treadle as td
from treadle import te
from treadle.script import tirx as T

rng = np.random.default_rng(0)


def distinct(shape, dtype="float32"):
    if "float" in dtype:
        return rng.standard_normal(shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype=dtype, endpoint=True)


def sizes_for(shape, symbolic):
    return [te.var(f"n{axis}") for axis in range(len(shape))] if symbolic else list(shape)


def check(run, target, tensors, inputs, expected):
    out = np.full(expected.shape, 77, expected.dtype)
    executable = run(te.create_prim_func(tensors), target, *inputs, out)
    np.testing.assert_array_equal(out, expected)
    return executable


def cuda_source(tensors):
    return td.compile(te.create_prim_func(tensors), "cuda -arch=sm_90a").source


@pytest.mark.parametrize(
    ("shape", "order", "dtype", "symbolic"),
    [
        ((67, 131), (1, 0), "float32", False),
        ((67, 131), (1, 0), "float16", True),
        ((128, 272), (1, 0), "int8", False),
        ((72, 136), (1, 0), "float16", True),
        ((131, 259), (1, 0), "int8", False),
        ((191, 69), (1, 0), "float16", False),
        ((65, 3, 77), (2, 1, 0), "int16", True),
        ((130, 66), (1, 0), "float64", False),
        ((33, 17), (1, 0), "float64", False),
        ((1000, 3), (1, 0), "float32", False),
        ((3, 1000), (1, 0), "uint8", False),
        ((3, 20, 5, 36), (0, 2, 3, 1), "float32", False),
        ((3, 20, 5, 36), (3, 1, 0, 2), "int16", True),
        ((4, 1, 9, 8), (2, 1, 0, 3), "int32", False),
        ((0, 40), (1, 0), "float32", True),
    ],
)
def test_permutes_any_axes(run, target, shape, order, dtype, symbolic):
    A = te.placeholder(sizes_for(shape, symbolic), dtype, "A")
    B = te.compute([A.shape[axis] for axis in order], lambda *i: A(*(i[order.index(k)] for k in range(len(i)))), "B")
    a = distinct(shape, dtype)
    check(run, target, [A, B], [a], a.transpose(order))


@pytest.mark.parametrize("symbolic", [False, True])
def test_mixes_plain_transposed_and_broadcast_loads(run, target, symbolic):
    m, n = sizes_for((45, 70), symbolic)
    A, B = te.placeholder((m, n), "int32", "A"), te.placeholder((n, m), "int8", "B")
    R, C = te.placeholder((m,), "int32", "R"), te.placeholder((n,), "int16", "C")
    out = te.compute((m, n), lambda i, j: A[i, j] * B[j, i] + R[i] - C[j], "out")
    a, b, r, c = distinct((45, 70), "int32"), distinct((70, 45), "int8"), distinct(45, "int32"), distinct(70, "int16")
    check(run, target, [A, B, R, C, out], [a, b, r, c], a * b.T + r[:, None] - c)


@pytest.mark.parametrize("symbolic", [False, True])
def test_pads_a_transposed_matrix(run, target, symbolic):
    m, n = sizes_for((70, 100), symbolic)
    A = te.placeholder((m, n), "float32", "A")

    def element(i, j):
        return te.if_then_else(te.all(i >= 2, i < n + 2, j >= 5, j < m + 5), A[j - 5, i - 2], -1.0)

    a = distinct((70, 100))
    expected = np.pad(a.T, ((2, 1), (5, 3)), constant_values=-1)
    check(run, target, [A, te.compute((n + 3, m + 8), element, "B")], [a], expected)


@pytest.mark.parametrize(("columns", "symbolic"), [(272, False), (2051, False), (160, True), (5, True)])
def test_interleaves_and_pads_rows_of_bytes(run, target, columns, symbolic):
    (n,) = sizes_for([columns], symbolic)
    A = te.placeholder((12, n), "int8", "A")

    def element(i, j, row):
        return te.if_then_else(te.all(j >= 3, j < n + 3), A[4 * i + row, j - 3], te.const(-5, "int8"))

    a = distinct((12, columns), "int8")
    expected = np.pad(a.reshape(3, 4, -1).transpose(0, 2, 1), ((0, 0), (3, 2), (0, 0)), constant_values=-5)
    check(run, target, [A, te.compute((3, n + 5, 4), element, "B")], [a], np.ascontiguousarray(expected))


def test_rows_of_odd_length_are_transposed_in_whole_vectors():
    A = te.placeholder((1001, 515), "int8", "A")
    source = cuda_source([A, te.compute((515, 1001), lambda i, j: A[j, i], "B")])
    assert "*(const uint4*)&A[" in source
    assert "*(uint4*)&B[" in source


@pytest.mark.parametrize(("rows", "columns", "per_word", "bits"), [(300, 72, 10, 3), (264, 67, 8, 4), (45, 130, 3, 9)])
@pytest.mark.parametrize("packs_rows", [True, False])
def test_decodes_and_transposes_packed_words(run, target, rows, columns, per_word, bits, packs_rows):
    count = -(-(rows if packs_rows else columns) // per_word)
    W = te.placeholder((count, columns) if packs_rows else (rows, count), "uint32", "W")

    def field(i, j):
        word, place = (W[i // per_word, j], i) if packs_rows else (W[i, j // per_word], j)
        return ((word >> (place % per_word * bits).astype("uint32")) & te.const(2**bits - 1, "uint32")).astype("int16")

    D = te.compute((rows, columns), field, "D")
    w = distinct(tuple(map(int, W.shape)), "uint32")
    i, j = np.indices((rows, columns), "uint32")
    word, place = (w[i // per_word, j], i) if packs_rows else (w[i, j // per_word], j)
    expected = (word >> (place % per_word * bits) & (2**bits - 1)).astype("int16").T
    check(run, target, [W, te.compute((columns, rows), lambda i, j: D[j, i], "B")], [w], expected)


def test_gathers_rows_by_computed_indices(run, target):
    table, keys = te.placeholder((13, 20), "float32", "table"), te.placeholder((37,), "int64", "keys")
    rows = te.compute((37,), lambda i: keys[i] % 13, "rows")
    t, k = distinct((13, 20)), distinct(37, "int64")
    check(run, target, [table, keys, te.compute((37, 20), lambda i, j: table[rows[i], j])], [t, k], t[k % 13])


@pytest.mark.parametrize("symbolic", [False, True])
def test_a_fused_hash_wraps_as_a_stored_one_would(run, target, symbolic):
    (n,) = sizes_for((100,), symbolic)
    A = te.placeholder((7,), "float32", "A")
    hashes = te.compute((n,), lambda i: i * 1103515245 + 12345, "hashes")
    a = distinct(7)
    expected = a[(np.arange(100, dtype="int32") * 1103515245 + 12345) % 7]
    check(run, target, [A, te.compute((n,), lambda i: A[hashes[i] % 7], "B")], [a], expected)


def test_a_chain_of_stencils_is_not_recomputed_without_bound(run, target):
    stage = A = te.placeholder((200,), "int32", "A")
    expected = a = distinct(200, "int32")
    for _ in range(24):
        stage = te.compute((stage.shape[0] - 2,), lambda i, x=stage: x[i] - x[i + 1] * 3 + x[i + 2])
        expected = expected[:-2] - expected[1:-1] * 3 + expected[2:]
    check(run, target, [A, stage], [a], expected)


def test_a_producer_is_not_fused_past_a_write_to_its_input(run, target):
    @T.prim_func
    def reverse_in_place(A: T.Buffer((3000,), "float32")):
        copy = T.alloc_buffer((3000,), "float32")
        for i in range(3000):
            copy[i] = A[i]
        for i in range(3000):
            A[i] = copy[2999 - i]

    a = distinct(3000)
    expected = a[::-1].copy()
    run(reverse_in_place, target, a)
    np.testing.assert_array_equal(a, expected)


def test_a_loop_that_carries_values_is_not_a_map(run, target):
    @T.prim_func
    def running_sum(A: T.Buffer((2000,), "int32")):
        for i in range(1, 2000):
            A[i] = A[i - 1] + A[i]

    a = distinct(2000, "int32")
    expected = np.cumsum(a, dtype="int32")
    run(running_sum, target, a)
    np.testing.assert_array_equal(a, expected)


def test_loops_with_negative_extents_run_nothing(run, target):
    @T.prim_func
    def interior(A: T.Buffer(("m", "n"), "int32")):
        for i, j in T.grid(m - 2, n - 2):  # noqa: F821
            A[i + 1, j + 1] = 1

    a = np.full((1, 1), 5, "int32")
    run(interior, target, a)
    assert a[0, 0] == 5


def test_producers_fuse_into_one_kernel():
    A = te.placeholder((64, 64), "float32", "A")
    B = te.compute((64, 64), lambda i, j: te.exp(A[i, j]), "B")
    C = te.compute((64, 64), lambda i, j: B[j, i] + 1, "C")
    assert cuda_source([A, te.compute((64, 64), lambda i, j: C[i, j] * C[i, j])]).count("__global__") == 1


def test_a_costly_producer_is_not_recomputed_for_a_broadcast():
    A = te.placeholder((64,), "float32", "A")
    B = te.compute((64,), lambda i: te.erf(te.exp(te.sin(A[i]))), "B")
    assert cuda_source([A, te.compute((64, 4096), lambda i, j: B[i])]).count("__global__") == 2


def test_symbolic_sizes_still_get_wide_accesses_and_narrow_indices():
    m, n = te.var("m"), te.var("n")
    A = te.placeholder((m, n), "float32", "A")
    source = cuda_source([A, te.compute((m, n), lambda i, j: A[i, j] + 1, "B")])
    assert "float4" in source
    assert "long long" not in source
    assert " / " not in source


def test_a_named_hash_has_one_value_in_an_index_and_outside_it(run, target):
    @T.prim_func
    def look_up(H: T.Buffer((64,), "int32"), A: T.Buffer((1000,), "int32"), B: T.Buffer((64,), "int32")):
        for i in range(64):
            of_data = H[i] * 1103515245 % 1000
            of_counter = i * 1103515245
            B[i] = A[of_data] - of_data + A[of_counter % 1000] * (of_counter % 1000)

    h, a, b = distinct(64, "int32"), distinct(1000, "int32"), np.zeros(64, "int32")
    run(look_up, target, h, a, b)
    of_data, of_counter = h * 1103515245 % 1000, np.arange(64, dtype="int32") * 1103515245 % 1000
    np.testing.assert_array_equal(b, a[of_data] - of_data + a[of_counter] * of_counter)


def test_hashes_of_a_counter_wrap_at_any_symbolic_size(run, target):
    def element(i):
        wide = i.astype("int64") * 2685821657736338 % 1000
        return te.if_then_else(i * 40503 % 7 == 3, -wide, wide)

    i = np.arange(100_000, dtype="int32")
    wide = i.astype("int64") * 2685821657736338 % 1000
    check(run, target, [te.compute((te.var("n"),), element)], [], np.where(i * 40503 % 7 == 3, -wide, wide))


def test_symbolic_offsets_are_bound_from_the_tensors(run, target):
    @T.prim_func
    def add_one(a: T.handle, b: T.handle):
        n = T.int32()
        A = T.match_buffer(a, (n,), "float32", offset_factor=1)
        B = T.match_buffer(b, (n,), "float32", offset_factor=1)
        for i in range(n):
            B[i] = A[i] + 1

    a, b = distinct(1003), np.zeros(1003, "float32")
    run(add_one, target, a, b)
    np.testing.assert_array_equal(b, a + 1)


def test_irregular_loads_are_not_written_out_for_many_lanes():
    n = te.var("n")
    A = te.placeholder((n,), "int8", "A")
    B = te.compute((n,), lambda i: A[i * 3 % n] + A[i * 5 % n] + A[i * 7 % n], "B")
    assert cuda_source([A, B]).count("A[") <= 16
