"""Very large programs give the right numbers, and those past a limit get a clear error. See docs/limits.md."""

import functools

import numpy as np
import pytest

import treadle as td
from treadle import te
from treadle.script import tirx as T

N = 13


def signed(count, dtype):
    return np.random.default_rng(0).integers(-50, 50, count).astype(dtype)


def run_map(run, target, a, value):
    """What `value(A, i)` is for each `i` below N."""
    A = te.placeholder(a.shape, str(a.dtype), "A")
    b = np.zeros(N, a.dtype)
    run(te.create_prim_func([A, te.compute((N,), lambda i: value(A, i), "B")]), target, a, b)
    return b


def script(*lines, size=N):
    header = f"def main(A: T.Buffer(({size},), 'int32'), B: T.Buffer(({N},), 'int32')):"
    return td.script.from_source("\n  ".join([f"@T.prim_func\n{header}", *lines]))


def threads(target):
    return f"for i in T.thread_binding({N}, 'threadIdx.x'):" if target != "llvm" else f"for i in T.parallel({N}):"


def test_a_sum_of_ten_thousand_products(run, target):
    a = signed(N, "float32")
    b = run_map(run, target, a, lambda A, i: sum(A[i] * float(k % 17 - 7) for k in range(10_000)))
    np.testing.assert_array_equal(b, a * sum(k % 17 - 7 for k in range(10_000)))


def test_a_sum_of_very_many_loads(run, target):
    terms = 1500  # enough to be cut into pieces; the benchmarks have 10,000
    if target.startswith("vulkan"):
        terms = 50  # GLSL is not cut, and lavapipe is slow to compile loads
    a = signed(N + terms, "float32")
    b = run_map(run, target, a, lambda A, i: sum(A[i + k] for k in range(terms)))
    np.testing.assert_array_equal(b, [a[i : i + terms].sum() for i in range(N)])


def test_hundreds_of_half_precision_loads_on_the_cpu(run):
    a = (signed(N + 300, "int32") % 5 - 2).astype("float16")
    b = run_map(run, "llvm", a, lambda A, i: sum(A[i + k] for k in range(300)))
    np.testing.assert_array_equal(b, [a[i : i + 300].sum() for i in range(N)])


def test_values_from_all_along_a_very_long_run_of_assignments_reach_its_end(run, target):
    steps = [f" x{k} = x{k - 1} + T.float32(A[i + {k % 5}]) * {k % 3 - 1}.0" for k in range(1, 1200)]
    function = script(
        threads(target), " x0 = T.float32(A[i])", *steps, " B[i] = T.int32(x1199 - x700 * x3)", size=N + 5
    )
    a, b = signed(N + 5, "int32"), np.zeros(N, "int32")
    executable = run(function, target, a, b)
    x = np.cumsum([a[k % 5 :][:N] * (k % 3 - 1 if k else 1) for k in range(1200)], axis=0)
    np.testing.assert_array_equal(b, x[1199] - x[700] * x[3])
    assert target != "cuda" or executable.source.count("noinline") > 1


# Each is a step from `x`, in terms that suit both NumPy and `te`.
REUSES = {
    "division": lambda x, k, A, i, where: x // 3 + x % 7 * k,
    "division by a variable": lambda x, k, A, i, where: (x + k) // (x % 7 + 1) + x,
    "index": lambda x, k, A, i, where: A[x % N] + x,
    "condition": lambda x, k, A, i, where: where(x > k, x - 70, x * 3 % 101),
    "both sides": lambda x, k, A, i, where: where(i > k % N, x + A[i - k % N], 5 - x),
    "one side": lambda x, k, A, i, where: where(i > k % 3, x // (i - k % 3), 1) + where(i != k % 5, x, k),
}


@pytest.mark.parametrize("step", REUSES.values(), ids=REUSES)
def test_a_value_may_be_reused_sixty_times_over(run, target, step):
    def value(A, i, where=te.if_then_else):
        return functools.reduce(lambda x, k: step(x, k, A, i, where), range(60), A[i])

    a = signed(N, "int32")
    with np.errstate(divide="ignore"):
        np.testing.assert_array_equal(run_map(run, target, a, value), value(a, np.arange(N), np.where))


def test_an_index_may_be_reused_sixty_times_over(run, target):
    def value(A, i):
        return A[functools.reduce(lambda x, k: (x // 3 + x % 7 * k + i) % 1000, range(60), i)]

    a = signed(1000, "int32")
    np.testing.assert_array_equal(run_map(run, target, a, value), value(a, np.arange(N)))


@pytest.mark.parametrize("is_scheduled", [False, True])
def test_a_load_that_many_selects_share_is_not_made_out_of_bounds(run, target, is_scheduled):
    step = " x = T.meta_var(T.if_then_else(i > 1, x, 1) - T.if_then_else(i > 2, x * 2, 3))"
    loop = threads(target) if is_scheduled else f"for i in range({N}):"
    function = script(loop, " x = T.meta_var(A[A[i]])", *[step] * 61, " B[i] = x")
    a, b = np.int32([2**30, -(2**30), *range(N - 1, 1, -1)]), np.zeros(N, "int32")
    run(function, target, a, b)
    assert b.tolist() == [-2, -2, a[a[2]] - 3 * 61, *-a[a[3:]]]


def test_a_function_of_a_thousand_blocks(run, target):
    def add(B, k):
        return te.compute((N,), lambda i: B[N - 1 - i] ^ k, f"map{k}")

    def total(B, k):
        r = te.reduce_axis((0, 3), "r")
        return te.compute((N,), lambda i: te.sum(B[(i + r) % N], r), f"sum{k}")

    tensors, arrays = [te.placeholder((N,), "uint32", "A")], [signed(N, "uint32")]
    for k in range(1000):
        x = arrays[-1]
        tensors.append(add(tensors[-1], k) if k % 20 else total(tensors[-1], k))
        arrays.append(x[::-1] ^ k if k % 20 else x + np.roll(x, -1) + np.roll(x, -2))
    outputs = np.zeros((40, N), "uint32")
    run(te.create_prim_func(tensors[::25]), target, arrays[0], *outputs)
    np.testing.assert_array_equal(outputs, arrays[25::25])


def test_a_long_chain_of_elif_is_not_deep(run, target):
    branches = [f" elif A[i] == {k}: B[i] = {k * k}" for k in range(-100, 100)]
    a, b = signed(N, "int32"), np.zeros(N, "int32")
    run(script(threads(target), " if A[i] == 500: B[i] = 1", *branches), target, a, b)
    np.testing.assert_array_equal(b, a * a)


def test_loops_that_nest_too_deeply_are_refused(target):
    function = script(f"for {', '.join(f'i{k}' for k in range(129))} in T.grid(*[2] * 129):", " B[i0] += A[i128]")
    with pytest.raises(td.ProgramError, match="nest more than 128 deep"):
        td.compile(function, target)


def test_an_expression_that_nests_too_deeply_is_refused():
    x = te.var("x", "float32")
    with pytest.raises(td.ProgramError, match="nests more than 200000 deep"):
        sum([x] * 200_002)


@pytest.mark.parametrize("loops", [["T.unroll(10**8)"], ["T.unroll(100)"] * 3])
def test_too_many_unrolled_copies_are_refused(target, loops):
    nest = [" " * depth + f"for k{depth} in {loop}:" for depth, loop in enumerate(loops, 1)]
    with pytest.raises(td.ProgramError, match="unrolling loop `k1` would make more than 65536 copies"):
        td.compile(script(threads(target), *nest, "    B[i] += k1"), target)


@pytest.mark.parametrize("loop", ["T.unroll(40)", "T.serial(40, annotations={'pragma_auto_unroll_max_step': 2**30})"])
def test_the_outer_loops_of_a_large_unrolled_nest_stay_loops(run, target, loop):
    nest = [f" for j in {loop}:", f"  for k in {loop}:", f"   for m in {loop}:"]
    function = script(threads(target), *nest, "    B[i] += A[(i + j + k) % 13] ^ m")
    a, b = signed(N, "int32"), np.zeros(N, "int32")
    run(function, target, a, b)
    i, j, k, m = np.indices((N, 40, 40, 40))
    np.testing.assert_array_equal(b, (a[(i + j + k) % 13] ^ m).sum((1, 2, 3)))


def test_too_many_lanes_are_refused():
    with pytest.raises(td.ProgramError, match="1 to 1024 lanes, not 1025"):
        T.ramp(0, 1, 1025)


@pytest.mark.parametrize(("scope", "reason"), [("local", "that a thread can hold"), ("shared", "of shared memory")])
def test_an_allocation_that_the_chip_cannot_hold_is_refused(scope, reason):
    allocation = f" C = T.decl_buffer((10**8,), 'int32', scope={scope!r})"
    with pytest.raises(td.ProgramError, match=reason):
        td.compile(script(threads("cuda"), allocation, " C[A[i]] = i", " B[i] = C[A[i]]"), "cuda")


@pytest.mark.parametrize("name", ["int", "threadIdx", "é", 'a"; }', "llvm.trap", "memset", "a\n#error\0b"])
def test_one_odd_name_may_be_given_to_everything(run, target, name):
    n = te.var(name)
    A = te.placeholder((n, 3), "int32", name)
    r = te.reduce_axis((0, 3), name)
    B = te.compute((n,), lambda i: te.sum(A[i, r], r), name)
    C = te.compute((n,), lambda i: B[i] - B[n - 1 - i] * 2, name)
    function = te.create_prim_func([A, C]).with_attr("global_symbol", name)
    a, c = signed((5, 3), "int32"), np.zeros(5, "int32")
    run(td.IRModule({name: function}), target, a, c)
    np.testing.assert_array_equal(c, a.sum(1) - a.sum(1)[::-1] * 2)
