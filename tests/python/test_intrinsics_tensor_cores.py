"""`ldmatrix`, `stmatrix`, `mma` and `wgmma`. Where each element lies is written here from the PTX manual's tables."""

import ml_dtypes  # noqa: F401 (it tells NumPy the names of the narrow floats)
import numpy as np
import pytest
from hardware import distinct, swizzled

from treadle.script import tirx as T

intrinsics = pytest.mark.intrinsics
E4M3, E5M2 = "float8_e4m3fn", "float8_e5m2"

LANE = np.arange(32)[:, None]
GROUP, PLACE = LANE // 4, LANE % 4


def small(dtype, *shape, seed=0, most=4):
    """Whole numbers that every type holds, with products and sums that are exact. Bytes use their whole range."""
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype in ("int8", "uint8") else (-most, most)
    return np.random.default_rng(seed).integers(low, high + 1, shape).astype(dtype)


def product(a, b):
    return a.astype("float64") @ b.astype("float64")


# 8 x 8 matrices of 16 bits.

ROWS = np.random.default_rng(1).permutation(40)[:32].astype("int32")  # lane l gives row l % 8 of matrix l // 8


def matrix_places(count, transposes):
    """The row of shared memory and the column of each lane's elements."""
    matrix, half = np.divmod(np.arange(count * 2), 2)
    row, column = (PLACE * 2 + half, GROUP) if transposes else (GROUP, PLACE * 2 + half)
    return ROWS[matrix * 8 + row], column


@intrinsics("ptx.ldmatrix")
@pytest.mark.parametrize("transposes", [False, True])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_ldmatrix_gives_each_lane_two_elements_of_each_matrix(run, count, transposes):
    @T.prim_func
    def load(A: T.Buffer((40, 24), "float16"), Rows: T.Buffer((32,), "int32"), B: T.Buffer((32, count * 2), "float16")):
        with T.kernel():
            lane = T.lane_id([32])
            S = T.alloc_shared((40, 24), "float16", align=16)
            R = T.alloc_local((count, 2), "float16")
            for i in range(lane, 40 * 24, 32):
                S[i // 24, i % 24] = A[i // 24, i % 24]
            T.cuda.warp_sync()
            backwards = [R.ptr_to([count - 1 - matrix, 0]) for matrix in range(count)]
            T.ptx.ldmatrix(transposes, count, ".b16", S.ptr_to([Rows[lane], 8]), *backwards)
            for matrix, half in T.grid(count, 2):
                B[lane, matrix * 2 + half] = R[count - 1 - matrix, half]

    a, b = distinct(40, 24, dtype="float16"), np.zeros((32, count * 2), "float16")
    run(load, "cuda", a, ROWS, b)
    np.testing.assert_array_equal(b, a[:, 8:][matrix_places(count, transposes)])


@intrinsics("ptx.stmatrix")
@pytest.mark.parametrize("transposes", [False, True])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_stmatrix_takes_two_elements_of_each_matrix_from_each_lane(run, count, transposes):
    @T.prim_func
    def store(A: T.Buffer((32, count * 2), "int16"), Rows: T.Buffer((32,), "int32"), B: T.Buffer((40, 24), "int16")):
        with T.kernel():
            lane = T.lane_id([32])
            S = T.alloc_shared((40, 24), "int16", align=16)
            R = T.alloc_local((count * 2,), "int16")
            for i in range(lane, 40 * 24, 32):
                S[i // 24, i % 24] = 999
            for i in T.unroll(count * 2):
                R[i] = A[lane, i]
            T.cuda.warp_sync()
            T.ptx.stmatrix(S.ptr_to([Rows[lane], 8]), R.data, num=count, trans=transposes)
            T.cuda.warp_sync()
            for i in range(lane, 40 * 24, 32):
                B[i // 24, i % 24] = S[i // 24, i % 24]

    a, b, expected = distinct(32, count * 2, dtype="int16"), np.zeros((40, 24), "int16"), np.full((40, 24), 999)
    run(store, "cuda", a, ROWS, b)
    expected[:, 8:][matrix_places(count, transposes)] = a
    np.testing.assert_array_equal(b, expected)


# For each shape and width in bytes: the row and the column of a lane's element i of A, and the row of that of B.
FRAGMENTS = {
    (16, 8, 2): (lambda i: (GROUP + 8 * (i >= 2), PLACE * 2 + i % 2), lambda i: PLACE * 2 + i),
    (16, 16, 2): (
        lambda i: (GROUP + 8 * (i % 4 >= 2), PLACE * 2 + i % 2 + 8 * (i >= 4)),
        lambda i: PLACE * 2 + i % 2 + 8 * (i >= 2),
    ),
    (16, 4, 4): (lambda i: (GROUP + 8 * i, PLACE), lambda i: PLACE),
    (16, 8, 4): (lambda i: (GROUP + 8 * (i % 2), PLACE + 4 * (i >= 2)), lambda i: PLACE + 4 * i),
    (8, 4, 8): (lambda i: (GROUP, PLACE), lambda i: PLACE),
    (8, 16, 1): (lambda i: (GROUP, PLACE * 4 + i), lambda i: PLACE * 4 + i),
    (16, 16, 1): (lambda i: (GROUP + 8 * (i >= 4), PLACE * 4 + i % 4), lambda i: PLACE * 4 + i),
    (16, 32, 1): (
        lambda i: (GROUP + 8 * (i % 8 >= 4), PLACE * 4 + i % 4 + 16 * (i >= 8)),
        lambda i: PLACE * 4 + i % 4 + 16 * (i >= 4),
    ),
}


def a_fragments(a):
    return a[FRAGMENTS[(*a.shape, a.itemsize)][0](np.arange(a.size // 32))]


def b_fragments(b, m):
    return b[FRAGMENTS[m, len(b), b.itemsize][1](np.arange(b.size // 32)), GROUP]


def sum_fragments(c):
    """Of a warp's rows of an accumulator, which may be wider than 8."""
    i = np.arange(c.size // 32)
    return c[GROUP + 8 * (i % 4 >= 2), i // 4 * 8 + PLACE * 2 + i % 2]


@T.inline
def registers_from(Source, t):
    R = T.alloc_local(Source.shape[1:], Source.dtype)
    for i in T.unroll(Source.shape[1]):
        R[i] = Source[t, i]
    return R


def buffer_like(array):
    return T.Buffer(array.shape, array.dtype.name)


def mma(run, a, b, c, *, adds=True, saturate=False):
    """The fragments of the result."""
    shape = f"m{a.shape[0]}n8k{a.shape[1]}"
    a, b, c = map(np.ascontiguousarray, (a_fragments(a), b_fragments(b, len(a)), sum_fragments(c)))
    a_type, b_type, c_type = map(buffer_like, (a, b, c))

    @T.prim_func
    def multiply(A: a_type, B: b_type, C: c_type):
        with T.kernel():
            lane = T.lane_id([32])
            RA, RB, RC = registers_from(A, lane), registers_from(B, lane), registers_from(C, lane)
            RD = T.alloc_local(RC.shape, C.dtype)
            types = [C.dtype, A.dtype, B.dtype, C.dtype]
            T.ptx.mma(shape, "row", "col", *types, RD.data, RA.data, RB.data, RC.data if adds else 0, saturate)
            for i in T.unroll(C.shape[1]):
                C[lane, i] = RD[i]

    run(multiply, "cuda", a, b, c)
    return c


@intrinsics("ptx.mma")
@pytest.mark.parametrize(
    ("m", "k", "a_type", "b_type", "sum_type"),
    [
        *((16, k, "float16", "float16", sum_type) for k in (8, 16) for sum_type in ("float16", "float32")),
        *((16, k, "bfloat16", "bfloat16", "float32") for k in (8, 16)),
        *((16, k, "float32", "float32", "float32") for k in (4, 8)),
        (8, 4, "float64", "float64", "float64"),
        (8, 16, "int8", "int8", "int32"),
        (16, 16, "uint8", "int8", "int32"),
        (16, 32, "int8", "uint8", "int32"),
        (16, 32, E4M3, E4M3, "float32"),
        (16, 32, E5M2, E4M3, "float32"),
    ],
)
def test_mma_multiplies_the_fragments_of_a_warp(run, m, k, a_type, b_type, sum_type):
    a, b, c = small(a_type, m, k), small(b_type, k, 8, seed=1), distinct(m, 8, dtype=sum_type)
    np.testing.assert_array_equal(mma(run, a, b, c), sum_fragments(product(a, b) + c))


def test_mma_without_c_starts_from_zero(run):
    a, b, c = small("float16", 16, 16), small("float16", 16, 8, seed=1), distinct(16, 8, dtype="float32")
    np.testing.assert_array_equal(mma(run, a, b, c, adds=False), sum_fragments(product(a, b)))


@pytest.mark.parametrize("saturate", [False, True])
def test_an_integer_mma_wraps_unless_it_saturates(run, saturate):
    signs = np.array([1, -1] * 4)
    a, b = small("int8", 16, 32) & 127, ((small("int8", 32, 8, seed=1) & 127) * signs).astype("int8")
    c = np.tile(signs * (2**31 - 130_000), (16, 1)).astype("int32")
    exact = (product(a, b) + c).astype("int64")
    expected = exact.clip(-(2**31), 2**31 - 1) if saturate else exact.astype("int32")
    assert 0 < (expected != exact).mean() < 1
    np.testing.assert_array_equal(mma(run, a, b, c, saturate=saturate), sum_fragments(expected))


def test_mma_drops_the_low_13_bits_of_a_float32(run):
    a, b = small("float32", 16, 8), small("float32", 8, 8, seed=1)
    noisy = (a.view("uint32") | np.where(a != 0, 0x1FFF, 0).astype("uint32")).view("float32")
    np.testing.assert_array_equal(mma(run, noisy, b, np.zeros((16, 8), "float32")), sum_fragments(product(a, b)))


# wgmma.

STEPS = 4  # of 32 bytes of K each


class SharedMatrix:
    """The bytes of a matrix of M or N rows and K columns, in one of the manual's canonical layouts."""

    def __init__(self, matrix, swizzle, is_transposed):
        stored = matrix.T if is_transposed else matrix
        width = swizzle or 16
        line, column = np.indices(stored.shape)
        panel, byte = np.divmod(column * stored.itemsize, width)
        panel_bytes, group_bytes = len(stored) * width, 8 * width
        address = panel * panel_bytes + line * width + byte
        self.elements = np.zeros(stored.size, stored.dtype)
        self.elements[swizzled(address, swizzle) // stored.itemsize] = stored
        along_k = address[:, 0] if is_transposed else address[0]
        self.starts = (along_k[:: 32 // stored.itemsize] // stored.itemsize).tolist()
        leading, stride = (group_bytes, panel_bytes) if is_transposed and not swizzle else (panel_bytes, group_bytes)
        self.fields = (leading // 16, stride // 16, [0, 32, 64, 128].index(swizzle))


@T.inline
def shared_from(Source, t):
    S = T.alloc_shared(Source.shape, Source.dtype, align=1024)
    for i in range(t, Source.shape[0], 128):
        S[i] = Source[i]
    return S


def by_warp(fragments, matrix):
    return np.ascontiguousarray(np.concatenate([fragments(rows) for rows in np.split(matrix, 4)]))


def wgmma(run, a, b, c, *, swizzle=128, in_registers=False, transA=False, transB=False, signs=(1, 1), adds=True):
    """The fragments of the result, after as many wgmmas as K takes."""
    n, k = b.shape[1], 32 // a.itemsize
    in_a, in_b = SharedMatrix(a, swizzle, transA), SharedMatrix(b.T, swizzle, transB)
    steps = [by_warp(a_fragments, part) for part in np.split(a, STEPS, axis=1)]
    arrays = [np.hstack(steps) if in_registers else in_a.elements, in_b.elements, by_warp(sum_fragments, c)]
    a_type, b_type, c_type = map(buffer_like, arrays)

    @T.prim_func
    def multiply(A: a_type, B: b_type, C: c_type, keeps: T.int32):
        with T.kernel():
            t = T.thread_id([128])
            OwnA = (registers_from if in_registers else shared_from)(A, t)
            SB, D = shared_from(B, t), registers_from(C, t)
            T.ptx.fence.proxy_async("shared")
            T.cuda.cta_sync()
            T.ptx.wgmma.fence()
            for step in list(range(STEPS)):
                if in_registers:
                    source = OwnA.ptr_to([step * k // 2])
                else:
                    source = T.ptx.wgmma.matrix_descriptor(OwnA.ptr_to([in_a.starts[step]]), *in_a.fields)
                form = [n, C.dtype, A.dtype, B.dtype, transA, transB, *signs]
                descB = T.ptx.wgmma.matrix_descriptor(SB.ptr_to([in_b.starts[step]]), *in_b.fields)
                T.ptx.wgmma.mma_async(*form, D.data, source, descB, keeps if step == 0 else True)
            T.ptx.wgmma.commit_group()
            T.ptx.wgmma.wait_group(0)
            T.ptx.wgmma.pin_registers(D.data, n // 2)
            for i in T.unroll(n // 2):
                C[t, i] = D[i]

    run(multiply, "cuda", *arrays, int(adds))
    return arrays[2]


def check_wgmma(run, n, a_type="float16", b_type=None, sum_type="float32", **options):
    k = STEPS * 32 // np.dtype(a_type).itemsize
    a, b = small(a_type, 64, k, most=3), small(b_type or a_type, k, n, seed=1, most=3)
    c = small(sum_type, 64, n, seed=2, most=99)
    expected = product(a, b) * np.prod(options.get("signs", 1)) + c * options.get("adds", True)
    np.testing.assert_array_equal(wgmma(run, a, b, c, **options), by_warp(sum_fragments, expected))


@intrinsics(*(f"ptx.wgmma.{name}" for name in ("mma_async", "fence", "commit_group", "wait_group", "pin_registers")))
@pytest.mark.parametrize("swizzle", [0, 32, 64, 128])
@pytest.mark.parametrize(("transA", "transB"), [(False, False), (True, False), (False, True)])
def test_wgmma_reads_each_canonical_layout(run, swizzle, transA, transB):
    check_wgmma(run, 128 if transB else 24, swizzle=swizzle, transA=transA, transB=transB)


@pytest.mark.parametrize("in_registers", [False, True])
@pytest.mark.parametrize(
    "types",
    [
        ("float16", "float16", "float16"),
        ("bfloat16", "bfloat16", "float32"),
        ("float32", "float32", "float32"),
        ("int8", "uint8", "int32"),
        (E4M3, E5M2, "float32"),
    ],
    ids="-".join,
)
def test_wgmma_takes_each_type_with_a_in_shared_memory_or_in_registers(run, types, in_registers):
    check_wgmma(run, 16, *types, in_registers=in_registers)


@pytest.mark.parametrize(
    ("n", "options"),
    [
        (8, {"adds": False}),
        (8, {"signs": (-1, 1)}),
        (8, {"signs": (-1, -1), "in_registers": True}),
        (64, {"transB": True, "in_registers": True, "signs": (1, -1)}),
        (256, {"transA": True, "transB": True}),
    ],
    ids=str,
)
def test_wgmma_can_overwrite_negate_and_be_narrow_or_wide(run, n, options):
    check_wgmma(run, n, **options)
