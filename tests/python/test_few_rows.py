"""Products of a few rows with weights that are decoded on the way to the tensor cores."""

import re

import ml_dtypes
import numpy as np
import pytest

import treadle as td
from treadle import _core, te

HALVES = ("float16", "bfloat16")
rng = np.random.default_rng(7)


def numpy_type(dtype):
    return np.dtype(getattr(ml_dtypes, dtype, dtype))


def normal(shape, dtype):
    return rng.normal(size=shape).astype(numpy_type(dtype))


def random_bits(shape, dtype):
    return rng.integers(256, size=(*shape, numpy_type(dtype).itemsize), dtype="uint8").view(numpy_type(dtype))[..., 0]


def wide(value):
    return value.astype("float32")


def product(X, n, weight):
    k = te.reduce_axis((0, X.shape[1]), "k")
    return te.compute((X.shape[0], n), lambda i, j: te.sum(wide(X[i, k]) * wide(weight(j, k)), axis=k), "product")


def compiled(tensors, target="cuda", **choices):
    module = td.IRModule.from_expr(te.create_prim_func(tensors))
    return _core.compile(module, str(td.Target(target)), verify=True, choices=choices)


def is_taken(executable):
    return "quad" in executable.source


def assert_is_product(out, x, weights):
    x, weights = x.astype("float64"), weights.astype("float64")
    assert (np.abs(out - x @ weights.T) <= 1e-5 * (np.abs(x) @ np.abs(weights).T)).all()


def field(word, position, bits):
    return (word >> (position * bits).astype(word.dtype)) & te.const(2**bits - 1, word.dtype)


def fields(words, bits):
    shifts = np.arange(8 * words.itemsize // bits) * bits
    return (words[..., None].astype("int64") >> shifts & 2**bits - 1).reshape(len(words), -1)


def packed(dtype, m, n, k, bits=4, group=32, along="k"):
    """The tensors of a product with scaled fields, and a function that makes their arrays and the weights."""
    per_word, middle = 32 // bits, 2 ** (bits - 1)
    stored = (lambda *at: at) if along == "k" else (lambda *at: at[::-1])
    X = te.placeholder((m, k), dtype, "X")
    groups = (k + group - 1) // group
    words = te.placeholder(stored(n, groups * (group // per_word)), "uint32", "words")
    scales = te.placeholder(stored(n, groups), dtype, "scales")

    def weight(j, r):
        value = field(words[stored(j, r // per_word)], r % per_word, bits).astype(dtype)
        return (value - te.const(middle, dtype)) * scales[stored(j, r // group)]

    def arrays(m=m, n=n, k=k):
        groups = -(-k // group)
        w, s = random_bits((n, groups * group // per_word), "uint32"), normal((n, groups), dtype)
        weights = ((fields(w, bits) - middle).astype(s.dtype) * s.repeat(group, 1))[:, :k]
        inputs = [np.ascontiguousarray(each if along == "k" else each.T) for each in (w, s)]
        return [normal((m, k), dtype), *inputs, np.full((m, n), np.nan, "float32")], weights

    return [X, words, scales, product(X, n, weight)], arrays


@pytest.mark.parametrize(
    ("dtype", "m", "n", "k", "bits", "group", "along", "choices"),
    [
        ("bfloat16", 1, 48, 768, 4, 128, "k", {"runs": 2, "teams": 2}),
        ("float16", 13, 37, 717, 4, 64, "k", {"team_warps": 2, "teams": 2, "column_tiles": 1, "stages": 2}),
        ("bfloat16", 5, 72, 530, 4, 32, "n", {"column_tiles": 4, "teams": 3}),
        ("float16", 41, 50, 350, 3, 40, "k", {"tile_rows": 16}),
        ("bfloat16", 2, 40, 256, 2, 64, "n", {}),
        ("bfloat16", 9, 50, 300, 8, 12, "k", {"parts": 3, "teams": 2}),
    ],
)
def test_packed_weights_of_any_width_and_layout_are_multiplied(call, dtype, m, n, k, bits, group, along, choices):
    tensors, make_arrays = packed(dtype, m, n, k, bits, group, along)
    executable = compiled(tensors, **choices)
    arrays, weights = make_arrays()
    call(executable, "cuda", *arrays)
    assert is_taken(executable)
    assert_is_product(arrays[-1], arrays[0], weights)


@pytest.mark.parametrize(("arch", "kernels"), [("sm_80", 2), ("sm_90", 1)])
def test_parts_of_the_depth_meet_in_a_cluster_if_there_are_any(call, simulated, arch, kernels):
    tensors, make_arrays = packed("bfloat16", 3, 35, 656)
    executable = compiled(tensors, f"cuda -arch={arch}", parts=2, teams=2)
    arrays, weights = make_arrays()
    call(executable, "cuda", *arrays)
    assert is_taken(executable) and executable.source.count("__global__") == kernels
    assert_is_product(arrays[-1], arrays[0], weights)


@pytest.mark.parametrize(("m", "along"), [(1, "k"), (5, "n")])
def test_float32_rows_are_left_to_rules_that_every_gpu_has(run, gpu, m, along):
    tensors, make_arrays = packed("float32", m, 37, 200, along=along)
    arrays, weights = make_arrays()
    assert not is_taken(run(te.create_prim_func(tensors), gpu, *arrays))
    assert_is_product(arrays[-1], arrays[0], weights)


def test_symbolic_sizes_may_be_odd_zero_or_large(call):
    tensors, make_arrays = packed("float16", *(te.var(name) for name in "mnk"))
    executable = compiled(tensors, most_rows=64)
    assert is_taken(executable)
    for sizes in [(1, 20, 136), (11, 16, 8), (19, 4, 264), (40, 4, 128), (0, 4, 8), (3, 4, 0)]:
        arrays, weights = make_arrays(*sizes)
        call(executable, "cuda", *arrays)
        assert_is_product(arrays[-1], arrays[0], weights)


def test_halves_with_a_float32_scale_stay_on_tensor_cores_beyond_the_rows_of_plain_ones(call):
    m, n, k = 35, 40, 128
    X, W, S = te.placeholder((m, k), "float16"), te.placeholder((n, k), "float16"), te.placeholder((n, k // 64))
    executable = compiled([X, W, S, product(X, n, lambda j, r: wide(W[j, r]) * S[j, r // 64])])
    x, w, s = normal((m, k), "float16"), normal((n, k), "float16"), normal((n, k // 64), "float32")
    out = np.full((m, n), np.nan, "float32")
    call(executable, "cuda", x, w, s, out)
    assert is_taken(executable)
    assert_is_product(out, x, wide(w) * s.repeat(64, 1))


@pytest.mark.parametrize(("stored", "group"), [("float8_e4m3fn", 128), ("int8", 16)])
def test_a_float32_scale_multiplies_the_sum_of_its_group(call, stored, group):
    n, k = 40, 300
    X, W = te.placeholder((10, k), "bfloat16", "X"), te.placeholder((n, k), stored, "W")
    S = te.placeholder((n // 4, -(-k // group)), "float32", "S")
    executable = compiled([X, W, S, product(X, n, lambda j, r: S[j // 4, r // group] * wide(W[j, r]))])
    x, w = normal((10, k), "bfloat16"), (rng.normal(size=(n, k)) * 30).astype(numpy_type(stored))
    s, found = normal((n // 4, -(-k // group)), "float32"), np.zeros((10, n), "float32")
    call(executable, "cuda", x, w, s, found)
    assert is_taken(executable)
    assert_is_product(found, x, wide(w) * s.repeat(4, 0).repeat(group, 1)[:, :k])


def test_a_product_may_be_added_to_a_residual_in_place(call):
    X, W = te.placeholder((4, 128), "float16", "X"), te.placeholder((40, 128), "float16", "W")
    R, total = te.placeholder((4, 40), "float32", "R"), product(X, 40, lambda j, r: W[j, r])
    executable = compiled([X, W, R, te.compute(R.shape, lambda i, j: R[i, j] + total[i, j])])
    x, w, residual = normal((4, 128), "float16"), normal((40, 128), "float16"), normal((4, 40), "float32")
    expected = residual + wide(x) @ wide(w).T
    call(executable, "cuda", x, w, residual, residual)
    assert is_taken(executable)
    np.testing.assert_allclose(residual, expected, atol=1e-4)


def _nibble(w, r):
    return field(w[r // 8], r % 8, 4)


def _signed(values, bits):
    return (values ^ 2 ** (bits - 1)) - 2 ** (bits - 1)


# The type of the stored elements, how many weights each holds, and the decoder in treadle and in NumPy. A decoder takes
# a column's elements, a number `z` of 4 bits, a scale `s` and the type `t` of the rows.
DECODERS = {
    "int8": ("int8", 1, lambda w, r, z, s, t: w[r].astype(t) * s, lambda w, z, s, t: w.astype(t) * s),
    "int8, widened": ("int8", 1, lambda w, r, z, s, t: w[r], lambda w, z, s, t: w),
    "uint8 and a zero point": (
        "uint8",
        1,
        lambda w, r, z, s, t: (w[r].astype("int32") - z.astype("int32") * 16).astype(t),
        lambda w, z, s, t: w.astype(int) - z.astype(int) * 16,
    ),
    "e4m3": ("float8_e4m3fn", 1, lambda w, r, z, s, t: w[r].astype(t), lambda w, z, s, t: w),
    "e5m2": ("float8_e5m2", 1, lambda w, r, z, s, t: w[r], lambda w, z, s, t: w),
    "nibbles of bytes and a zero point": (
        "uint8",
        2,
        lambda w, r, z, s, t: (field(w[r // 2], r % 2, 4).astype("int32") - (z.astype("int32") + 1)).astype(t) * s,
        lambda w, z, s, t: (fields(w, 4) - (z + 1)).astype(t) * s,
    ),
    "nibbles and a zero point of any byte": (
        "uint32",
        8,
        lambda w, r, z, s, t: _nibble(w, r).astype(t) - (z * te.const(17, "uint8")).astype(t),
        lambda w, z, s, t: fields(w, 4) - z * 17,
    ),
    "the low nibbles of 16 bytes, and then their high ones": (
        "uint8",
        2,
        lambda w, r, z, s, t: field(w[r // 32 * 16 + r % 16], r % 32 // 16, 4).astype(t),
        lambda w, z, s, t: fields(w, 4).reshape(len(w), -1, 16, 2).swapaxes(2, 3).reshape(len(w), -1),
    ),
    "signed nibbles": (
        "int32",
        8,
        lambda w, r, z, s, t: ((w[r // 8] << (28 - r % 8 * 4).astype("int32")) >> 28).astype(t) * s + s,
        lambda w, z, s, t: _signed(fields(w, 4), 4).astype(t) * s + s,
    ),
    "rounded from float32": (
        "uint32",
        8,
        lambda w, r, z, s, t: ((wide(_nibble(w, r)) - 7.5) * wide(s)).astype(t),
        lambda w, z, s, t: (wide(fields(w, 4) - 7.5) * wide(s)).astype(t),
    ),
    "a difference that wraps": (
        "uint8",
        1,
        lambda w, r, z, s, t: (w[r] - z).astype(t),
        lambda w, z, s, t: w - z,
    ),
    "a choice": (
        "uint32",
        8,
        lambda w, r, z, s, t: te.if_then_else(_nibble(w, r) < 5, s, _nibble(w, r).astype(t)),
        lambda w, z, s, t: np.where(fields(w, 4) < 5, s, fields(w, 4).astype(t)),
    ),
}


class Column:
    def __init__(self, tensor, j):
        self.tensor, self.j = tensor, j

    def __getitem__(self, r):
        return self.tensor[self.j, r]


def decoded_by_product(call, dtype, name, w):
    """The weights as the rows of an identity matrix pick them out, and as they should be."""
    stored, per_element, decode, reference = DECODERS[name]
    n, k = len(w), w.shape[1] * per_element
    X, W = te.placeholder((32, k), dtype, "X"), te.placeholder(w.shape, stored, "W")
    Z, S = te.placeholder((n,), "uint8", "Z"), te.placeholder((n,), dtype, "S")
    out = product(X, n, lambda j, r: decode(Column(W, j), r, Z[j] & te.const(15, "uint8"), S[j], dtype))
    executable = compiled([X, W, Z, S, out])
    assert is_taken(executable)
    z, s, found = random_bits((n,), "uint8"), normal((n,), dtype), np.zeros((k // 32, 32, n), "float32")
    for x, part in zip(np.eye(k, dtype=s.dtype).reshape(-1, 32, k), found, strict=True):
        call(executable, "cuda", x, w, z, s, part)
    return found.reshape(k, n).T, wide(reference(w, z[:, None] & 15, s[:, None], s.dtype))


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("name", DECODERS)
def test_each_weight_is_exactly_what_its_expression_gives(call, name, dtype):
    stored, per_element = DECODERS[name][:2]
    w = random_bits((32, 128 // per_element), stored).copy()
    if stored.startswith("float8"):  # the last columns have one infinity or NaN each, which spoils their other sums
        special = np.unique(w.view("uint8")[~np.isfinite(w)]).view(w.dtype)
        w[~np.isfinite(w)] = 0
        w[-len(special) :, 5] = special
    found, expected = decoded_by_product(call, dtype, name, w)
    is_finite = np.isfinite(expected).all(1)
    np.testing.assert_array_equal(found[is_finite], expected[is_finite])
    np.testing.assert_array_equal(found[:, 5], expected[:, 5])


def test_words_packed_along_the_columns_and_a_table_of_values(call):
    X, W = te.placeholder((3, 136), "float16", "X"), te.placeholder((136, 9), "uint32", "W")
    table = te.placeholder((16,), "float16", "table")
    out = product(X, 72, lambda j, r: table[field(W[r, j // 8], j % 8, 4).astype("int32")])
    x, w, values = normal((3, 136), "float16"), random_bits((136, 9), "uint32").copy(), normal((16,), "float16")
    executable, found = compiled([X, W, table, out]), np.zeros((3, 72), "float32")
    call(executable, "cuda", x, w, values, found)
    assert is_taken(executable)
    assert_is_product(found, x, values[fields(w, 4)].T)


def test_three_bits_may_straddle_words(call):
    X, W = te.placeholder((2, 288), "bfloat16", "X"), te.placeholder((27, 36), "uint32", "W")

    def weight(j, r):
        low, high = (W[(r * 3 + bit) // 32, j].astype("uint64") for bit in (0, 2))
        return ((low | high << te.const(32, "uint64")) >> (r * 3 % 32).astype("uint64")).astype("int32") & 7

    x, w, found = normal((2, 288), "bfloat16"), random_bits((36, 27), "uint32").copy(), np.zeros((2, 36), "float32")
    executable = compiled([X, W, product(X, 36, weight)])
    call(executable, "cuda", x, w.T.copy(), found)
    assert is_taken(executable)
    assert_is_product(found, x, fields(w, 1).reshape(36, 288, 3) @ [1, 2, 4])


def test_a_batch_chooses_its_weights_and_the_prologue_and_epilogue_are_fused(call):
    X, W = te.placeholder((2, 4, 140), "bfloat16", "X"), te.placeholder((3, 140, 35), "bfloat16", "W")
    expert, bias = te.placeholder((2,), "int32", "expert"), te.placeholder((35,), "float32", "bias")
    k = te.reduce_axis((0, 140), "k")
    total = te.compute(
        (2, 35, 4), lambda b, j, i: te.sum(wide(X[b, i, k] * X[b, i, k]) * wide(W[expert[b], k, j]), axis=k)
    )
    out = te.compute(total.shape, lambda b, j, i: te.max(total[b, j, i] + bias[j], 0.0))
    x, w, offsets = normal((2, 4, 140), "bfloat16"), normal((3, 140, 35), "bfloat16"), normal((35,), "float32")
    executable, found = compiled([X, W, expert, bias, out]), np.zeros((2, 35, 4), "float32")
    call(executable, "cuda", x, w, np.array([2, 0], "int32"), offsets, found)
    assert is_taken(executable) and executable.source.count("__global__") == 1
    expected = np.maximum(wide(x * x) @ wide(w[[2, 0]]) + offsets, 0)
    np.testing.assert_allclose(found, expected.transpose(0, 2, 1), atol=1e-3)


def test_weights_that_the_rows_type_would_round_are_left_to_another_rule(call):
    X, W = te.placeholder((2, 128), "bfloat16", "X"), te.placeholder((32, 128), "int16", "W")
    executable = compiled([X, W, product(X, 32, lambda j, r: W[j, r])])
    x, w, found = normal((2, 128), "bfloat16"), random_bits((32, 128), "int16").copy(), np.zeros((2, 32), "float32")
    call(executable, "cuda", x, w, found)
    assert not is_taken(executable)
    assert_is_product(found, x, w)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_decoding_needs_no_conversion_and_weights_move_in_whole_vectors(arch):
    source = compiled(packed("bfloat16", 16, 256, 1024, group=128)[0], f"cuda -arch={arch}").source
    assert "cvt" not in source and "bf16x2" in source
    assert len(re.findall(r"\bwords\[", source)) == source.count("uint4*)&words[") > 0
    assert "#pragma unroll 1" in source


@pytest.mark.parametrize(
    ("m", "n", "dtype", "reason"),
    [(200, 256, "float16", "200 rows"), (2, 8, "float16", "only 8 x 256"), (2, 64, "float32", "float32 by float32")],
)
def test_a_refusal_is_explained(m, n, dtype, reason):
    (group,) = compiled(packed(dtype, m, n, 256)[0]).explain().groups
    assert reason in dict(group.declined)["few rows"]
