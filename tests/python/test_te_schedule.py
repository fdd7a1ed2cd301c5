"""TE schedules give the results of the formulas, and refuse an illegal step at its own line."""

import re

import numpy as np
import pytest

import treadle as td
from treadle import te

BLOCK_X, THREAD_X, THREAD_Y = (te.thread_axis(tag) for tag in ("blockIdx.x", "threadIdx.x", "threadIdx.y"))


def numbers(*shape, dtype="int32"):
    return np.random.default_rng(shape).integers(-50, 50, shape).astype(dtype)


def stale(*shape, dtype="int32"):
    return np.full(shape, 77, dtype)


def spread(stage, axis, threads=8):
    block, thread = stage.split(axis, factor=threads)
    stage.bind(block, BLOCK_X)
    stage.bind(thread, THREAD_X)
    return block, thread


def stencil(n):
    """C[i] = B[i] - B[i + 2], where B is three times A."""
    A = te.placeholder((n + 2,), "int32", "A")
    B = te.compute((n + 2,), lambda i: A[i] * 3, "B")
    C = te.compute((n,), lambda i: B[i] - B[i + 2], "C")
    return te.create_schedule(C.op), A, B, C


def check_stencil(run, function, target, n):
    a, c = numbers(n + 2), stale(n)
    executable = run(function, target, a, c)
    np.testing.assert_array_equal(c, 3 * (a[:-2] - a[2:]))
    return executable


def product(m, n, depth):
    A, B = te.placeholder((m, depth), "int32", "A"), te.placeholder((depth, n), "int32", "B")
    k = te.reduce_axis((0, depth), "k")
    C = te.compute((m, n), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), "C")
    return te.create_schedule(C.op), A, B, C


def check_product(run, function, target, m, n, depth):
    a, b, c = numbers(m, depth), numbers(depth, n), stale(m, n)
    executable = run(function, target, a, b, c)
    np.testing.assert_array_equal(c, a @ b)
    return executable


def row_sums(n, m, **options):
    A = te.placeholder((n, m), "int32", "A")
    k = te.reduce_axis((0, m), "k")
    B = te.compute((n,), lambda i: te.sum(A[i, k], axis=k, **options), "B")
    return te.create_schedule(B.op), A, B, k


@pytest.fixture(params=["static", "symbolic"])
def size(request):
    """Makes an extent: the number itself, or a variable that will take it."""
    return lambda value: value if request.param == "static" else te.var(f"n{value}")


def test_a_schedule_with_no_steps_gets_the_automatic_one(run, target):
    s, A, _, C = stencil(37)
    function = te.create_prim_func([A, C], s)
    td.ir.assert_structural_equal(function, te.create_prim_func([A, C]))
    check_stencil(run, function, target, 37)


def test_loop_steps_cover_each_element_once(run, size):
    s, A, B, C = product(size(7), size(10), size(5))
    i_outer, j_outer, i_inner, j_inner = s[C].tile(*C.op.axis, 3, 4)
    k_outer, k_inner = s[C].split(C.op.reduce_axis[0], nparts=2)
    s[C].reorder(k_outer, i_inner, k_inner, j_inner)
    fused = s[C].fuse(j_outer, i_outer)
    s[C].parallel(fused)
    s[C].unroll(i_inner)
    s[C].vectorize(j_inner)
    assert s[C].leaf_iter_vars == [fused, k_outer, i_inner, k_inner, j_inner]
    check_product(run, te.create_prim_func([A, B, C], s), "llvm", 7, 10, 5)


def test_a_schedule_is_built_changed_and_built_again_for_another_target(run, gpu):
    s, A, B, C = stencil(37)
    outer, inner = s[C].split(C.op.axis[0], factor=8)
    s[B].compute_at(s[C], outer)
    s[C].parallel(outer)
    check_stencil(run, te.create_prim_func([A, C], s), "llvm", 37)
    s[C].bind(outer, te.thread_axis("blockIdx.y"))
    s[C].bind(outer, BLOCK_X)
    s[C].bind(inner, THREAD_X)
    s[B].compute_inline()
    assert "blockIdx.y" not in check_stencil(run, te.create_prim_func([A, C], s), gpu, 37).source
    s[B].compute_root()
    spread(s[B], B.op.axis[0])
    source = check_stencil(run, te.create_prim_func([A, C], s), gpu, 37).source
    assert gpu != "cuda" or source.count("__global__") == 2


@pytest.mark.parametrize(("level", "scope"), [(0, "shared"), (1, "local")])
def test_a_stage_with_no_scope_belongs_to_the_block_or_thread_that_it_is_under(run, gpu, level, scope):
    s, A, B, C = stencil(37)
    s[B].compute_at(s[C], spread(s[C], C.op.axis[0])[level])
    function = te.create_prim_func([A, C], s)
    assert f'scope="{scope}"' in function.script()
    check_stencil(run, function, gpu, 37)


@pytest.mark.parametrize("parts", [3, 8, 10])
def test_threads_fetch_together_even_if_the_loop_has_another_length(run, gpu, parts):
    s, A, B, C = stencil(37)
    s[B].set_scope("shared")
    s[B].compute_at(s[C], spread(s[C], C.op.axis[0])[1])
    s[B].bind(s[B].split(B.op.axis[0], nparts=parts)[0], THREAD_X)
    check_stencil(run, te.create_prim_func([A, C], s), gpu, 37)


def test_a_thread_axis_with_a_range_fixes_the_size_of_a_block(run, gpu):
    s, A, B, C = stencil(5)
    s[B].compute_inline()
    s[C].bind(C.op.axis[0], te.thread_axis((0, 32), "threadIdx.x"))
    source = check_stencil(run, te.create_prim_func([A, C], s), gpu, 5).source
    assert gpu != "cuda" or "__launch_bounds__(32)" in source


def test_a_tensor_with_no_axes_runs_on_a_gpu_by_a_fusion_of_nothing(run, gpu):
    A = te.placeholder((3,), "int32", "A")
    B = te.compute((), lambda: A[0] - A[2], "B")
    s = te.create_schedule(B.op)
    spread(s[B], s[B].fuse())
    a, b = numbers(3), stale()
    run(te.create_prim_func([A, B], s), gpu, a, b)
    assert b == a[0] - a[2]


def test_a_product_runs_through_shared_and_local_caches(run, gpu, size):
    s, A, B, C = product(size(11), size(19), size(13))
    shared = [s.cache_read(tensor, "shared", [C]) for tensor in (A, B)]
    local = [s.cache_read(tensor, "local", [C]) for tensor in shared]
    total = s.cache_write(C, "local")
    block_y, block_x, i, j = s[C].tile(*C.op.axis, 8, 8)
    thread_y, i = s[C].split(i, nparts=4)
    virtual, j = s[C].split(j, nparts=2)
    s[C].reorder(virtual, thread_y, j, i)
    tags = ["blockIdx.y", "blockIdx.x", "vthread", "threadIdx.y", "threadIdx.x"]
    for axis, tag in zip([block_y, block_x, virtual, thread_y, j], tags, strict=True):
        s[C].bind(axis, te.thread_axis(tag))
    s[total].compute_at(s[C], j)
    k_outer, k_inner = s[total].split(s[total].op.reduce_axis[0], factor=4)
    s[total].reorder(k_outer, k_inner, *s[total].op.axis)
    for cache in local:
        s[cache].compute_at(s[total], k_inner)
    for cache in shared:
        s[cache].compute_at(s[total], k_outer)
        s[cache].storage_align(s[cache].op.axis[0], 8, 1)
        s[cache].double_buffer()
        rest, x = s[cache].split(s[cache].fuse(*s[cache].op.axis), factor=4)
        s[cache].bind(x, THREAD_X)
        s[cache].bind(s[cache].split(rest, factor=4)[1], THREAD_Y)
    function = te.create_prim_func([A, B, C], s)
    assert function.script().count("double_buffer_scope") == function.script().count("[[0, 0, 8, 1]]") == 2
    check_product(run, function, gpu, 11, 19, 13)


def test_cache_write_lays_its_tensor_out_as_the_loops_are(run, size):
    s, A, B, C = product(size(7), 10, size(5))
    i, j = C.op.axis
    outer, inner = s[C].split(j, factor=4)
    s[C].reorder(outer, i, inner)
    cache = s.cache_write(C, "global")
    assert (cache.shape[0], cache.shape[2]) == (3, 4)
    assert s[C].leaf_iter_vars == [i, j]
    check_product(run, te.create_prim_func([A, B, C], s), "llvm", 7, 10, 5)


def test_cache_write_takes_all_outputs_after_a_fusion(run):
    A = te.placeholder((3, 5), "int32", "A")
    low, high = te.compute(A.shape, lambda i, j: (A[i, j] - j, A[i, j] * i), "pair")
    s = te.create_schedule(low.op)
    s[low].split(s[low].fuse(*low.op.axis), factor=4)
    caches = s.cache_write([low, high], "local")
    assert [cache.shape for cache in caches] == [(4, 4), (4, 4)]
    a, x, y = numbers(3, 5), stale(3, 5), stale(3, 5)
    run(te.create_prim_func([A, low, high], s), "llvm", a, x, y)
    np.testing.assert_array_equal([x, y], [a - np.arange(5), a * np.arange(3)[:, None]])


def test_a_reduction_through_a_cache_keeps_its_total_across_an_outer_reduce_loop(run):
    s, A, B, k = row_sums(6, 8)
    cache = s.cache_write(B, "local")
    outer, inner = s[cache].split(k, factor=4)
    s[cache].reorder(outer, s[cache].op.axis[0], inner)
    a, b = numbers(6, 8), stale(6)
    run(te.create_prim_func([A, B], s), "llvm", a, b)
    np.testing.assert_array_equal(b, a.sum(1))


def test_graph_edits_leave_the_users_tensors_and_other_schedules_alone():
    s, A, B, C = product(4, 4, 4)
    before, copy = te.create_prim_func([A, B, C]), s.normalize()
    s.cache_read(A, "local", [s.cache_write(C, "local")])
    assert [stage.op.name for stage in s.stages] == ["A", "A_local", "B", "C_local", "C"]
    td.ir.assert_structural_equal(te.create_prim_func([A, B, C]), before)
    td.ir.assert_structural_equal(te.create_prim_func([A, B, C], copy), before)


@pytest.mark.parametrize("part", [0, 1])
@pytest.mark.parametrize("factor_axis", [0, -1])
def test_rfactor_keeps_the_guard_and_counts_the_init_once(run, size, part, factor_axis):
    s, A, B, k = row_sums(3, size(10), init=1000)
    partial = s.rfactor(B, s[B].split(k, factor=4)[part], factor_axis)
    s[partial].parallel(s[partial].op.axis[factor_axis])
    a, b = numbers(3, 10), stale(3)
    run(te.create_prim_func([A, B], s), "llvm", a, b)
    np.testing.assert_array_equal(b, a.sum(1) + 1000)


@pytest.mark.parametrize("choose", [lambda s, p, q: p, lambda s, p, q: s.split(s.fuse(p, q), factor=4)[1]])
def test_rfactor_follows_ranges_that_start_late_and_a_where(run, choose):
    A = te.placeholder((5, 7), "int32", "A")
    p, q = te.reduce_axis((2, 5), "p"), te.reduce_axis((1, 6), "q")
    B = te.compute((), lambda: te.sum(A[p, q], axis=[p, q], where=A[p, q] > 0), "B")
    s = te.create_schedule(B.op)
    s.rfactor(B, choose(s[B], p, q))
    a, b = numbers(5, 7), stale()
    run(te.create_prim_func([A, B], s), "llvm", a, b)
    assert b == np.maximum(a[2:, 1:6], 0).sum()


def test_a_triangular_reduction_can_be_cached_and_split(run):
    A = te.placeholder((3, 3), "int32", "A")

    def corner(i):
        p = te.reduce_axis((0, i + 1), "p")
        q = te.reduce_axis((0, p + 1), "q")
        return te.sum(A[p, q], axis=[p, q])

    B = te.compute((3,), corner, "B")
    s = te.create_schedule(B.op)
    cache = s.cache_write(B, "local")
    s[cache].split(s[cache].op.axis[0], factor=2)
    s[cache].split(s[cache].op.reduce_axis[1], factor=2)
    b = stale(3)
    run(te.create_prim_func([A, B], s), "llvm", np.arange(1, 10, dtype="int32").reshape(3, 3), b)
    np.testing.assert_array_equal(b, [1, 10, 34])


@pytest.mark.parametrize("threads", [7, 32, 100])
def test_a_reduction_across_threads_is_stored_under_a_predicate(run, gpu, size, threads):
    s, A, B, k = row_sums(size(5), size(150))
    partial = s.rfactor(B, s[B].split(k, factor=threads)[1])
    s[B].bind(s[B].op.axis[0], BLOCK_X)
    s[B].bind(s[B].op.reduce_axis[0], THREAD_X)
    s[partial].compute_at(s[B], s[B].op.reduce_axis[0])
    s[B].set_store_predicate(THREAD_X.var == threads - 1)
    a, b = numbers(5, 150), stale(5)
    run(te.create_prim_func([A, B], s), gpu, a, b)
    np.testing.assert_array_equal(b, a.sum(1))


def test_a_stage_after_a_reduction_across_threads_is_stored_by_one_of_them(run, gpu):
    _, A, B, k = row_sums(5, 70)
    C = te.compute((5,), lambda i: B[i] * 2, "C")
    s = te.create_schedule(C.op)
    partial = s.rfactor(B, s[B].split(k, factor=16)[1])
    s[C].bind(C.op.axis[0], BLOCK_X)
    s[B].compute_at(s[C], C.op.axis[0])
    s[B].bind(s[B].op.reduce_axis[0], THREAD_X)
    s[partial].compute_at(s[B], s[B].op.reduce_axis[0])
    for tensor in (B, C):
        s[tensor].set_store_predicate(THREAD_X.var == 0)
    a, c = numbers(5, 70), stale(5)
    run(te.create_prim_func([A, C], s), gpu, a, c)
    np.testing.assert_array_equal(c, 2 * a.sum(1))


def test_a_store_predicate_that_leaves_elements_out_is_obeyed(run, gpu):
    s, A, B, C = stencil(24)
    s[B].compute_inline()
    spread(s[C], C.op.axis[0])
    s[C].set_store_predicate(te.all(THREAD_X.var < 3, C.op.axis[0] != 9))
    a, c, i = numbers(26), stale(24), np.arange(24)
    run(te.create_prim_func([A, C], s), gpu, a, c)
    np.testing.assert_array_equal(c, np.where((i % 8 < 3) & (i != 9), 3 * (a[:-2] - a[2:]), 77))


def test_a_store_predicate_sees_all_of_an_axis_that_is_done_in_rounds(run, gpu):
    s, A, B, C = stencil(24)
    s[B].compute_inline()
    block, thread = s[C].split(C.op.axis[0], factor=8)
    s[C].bind(block, BLOCK_X)
    s[C].bind(thread, te.thread_axis((0, 3), "threadIdx.x"))
    s[C].set_store_predicate(thread.var < 5)
    a, c = numbers(26), stale(24)
    run(te.create_prim_func([A, C], s), gpu, a, c)
    np.testing.assert_array_equal(c, np.where(np.arange(24) % 8 < 5, 3 * (a[:-2] - a[2:]), 77))


@pytest.mark.parametrize("is_nested", [False, True])
def test_softmax_reduces_across_the_threads_that_then_use_the_result(run, gpu, size, is_nested):
    X = te.placeholder((size(3), size(75)), "float32", "X")
    k = te.reduce_axis((0, X.shape[1]), "k")
    top = te.compute(X.shape[:1], lambda i: te.max(X[i, k], axis=k), "top")
    E = te.compute(X.shape, lambda i, j: te.exp(X[i, j] - top[i]), "E")
    total = te.compute(X.shape[:1], lambda i: te.sum(E[i, k], axis=k), "total")
    Y = te.compute(X.shape, lambda i, j: E[i, j] / total[i], "Y")
    s = te.create_schedule(Y.op)
    s[E].compute_inline()
    thread, _ = s[Y].split(Y.op.axis[1], nparts=32)
    s[Y].bind(Y.op.axis[0], BLOCK_X)
    s[Y].bind(thread, THREAD_X)
    for tensor in (top, total):
        s[tensor].compute_at(s[Y], thread if is_nested else Y.op.axis[0])
        s[tensor].bind(s[tensor].split(k, nparts=32)[0], THREAD_X)
    x, y = numbers(3, 75, dtype="float32") / 8, stale(3, 75, dtype="float32")
    run(te.create_prim_func([X, Y], s), gpu, x, y)
    np.testing.assert_allclose(y, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)


def test_a_pragma_around_a_kernel_unrolls_its_loops_and_others_are_kept(run, gpu):
    s, A, B, k = row_sums(9, 5)
    scope, rows = s[B].split(B.op.axis[0], nparts=1)
    spread(s[B], rows)
    s[B].pragma(scope, "auto_unroll_max_step", 16)
    s[B].pragma(scope, "unroll_explicit", True)
    s[B].pragma(k, "colour", "blue")
    function = te.create_prim_func([A, B], s)
    assert '"pragma_colour": "blue"' in function.script()
    a, b = numbers(9, 5), stale(9)
    source = run(function, gpu, a, b).source
    assert gpu != "cuda" or "#pragma unroll" in source
    np.testing.assert_array_equal(b, a.sum(1))


def test_four_gathered_bytes_make_one_32_bit_store_a_thread(run, gpu):
    A = te.placeholder((8, 5), "int8", "A")
    zero = te.const(0, "int8")
    B = te.compute((2, 9, 4), lambda i, j, k: te.if_then_else(te.all(j >= 2, j < 7), A[i * 4 + k, j - 2], zero), "B")
    s = te.create_schedule(B.op)
    s[B].bind(B.op.axis[0], BLOCK_X)
    s[B].bind(B.op.axis[1], THREAD_X)
    s[B].vectorize(B.op.axis[2])
    a, b = numbers(8, 5, dtype="int8"), stale(2, 9, 4, dtype="int8")
    source = run(te.create_prim_func([A, B], s), gpu, a, b).source
    np.testing.assert_array_equal(b, np.pad(a.reshape(2, 4, 5).transpose(0, 2, 1), [(0, 0), (2, 2), (0, 0)]))
    assert gpu != "cuda" or re.findall(r"(\S*)\bB\[.*\] = ", source) == ["*(unsigned*)&"]
    assert "for (" not in source


def test_an_attached_argument_is_still_stored_and_an_inlined_one_draws_a_warning(run):
    s, A, B, C = stencil(9)
    s[B].compute_at(s[C], C.op.axis[0])
    a, b, c = numbers(11), stale(11), stale(9)
    run(te.create_prim_func([A, B, C], s), "llvm", a, b, c)
    np.testing.assert_array_equal(b, 3 * a)
    np.testing.assert_array_equal(c, b[:-2] - b[2:])
    s[C].parallel(C.op.axis[0])
    with pytest.raises(td.ScheduleError, match=r"two iterations of `i` may write one element"):
        te.create_prim_func([A, B, C], s)
    s[B].compute_inline()
    with pytest.warns(UserWarning, match="`B` is inlined"):
        te.create_prim_func([A, B, C], s)


def test_binds_gives_an_argument_strides(run):
    s, A, B, k = row_sums(3, 5)
    s[B].split(k, factor=2)
    strided = td.ir.Buffer(A.shape, "int32", "A", strides=[te.var("row"), te.var("column")])
    a, b = numbers(5, 6).T[::2], stale(3)
    run(te.create_prim_func([A, B], s, binds={A: strided}), "llvm", a, b)
    np.testing.assert_array_equal(b, a.sum(1))


class Example:
    """D is C plus one, and C is a product. D's rows are split, and its columns bound."""

    def __init__(self):
        _, self.A, self.B, self.C = product(8, 8, te.var("depth"))
        self.D = te.compute((8, 8), lambda row, column: self.C[row, column] + 1, "D")
        self.s = te.create_schedule(self.D.op)
        self.a, self.c, self.d = self.s[self.A], self.s[self.C], self.s[self.D]
        (self.i, self.j), (self.k,), (self.row, self.column) = self.C.op.axis, self.C.op.reduce_axis, self.D.op.axis
        self.outer, self.inner = self.d.split(self.row, factor=4)
        self.d.bind(self.column, THREAD_X)

    def function(self):
        return te.create_prim_func([self.A, self.B, self.D], self.s)


REFUSED_AT_ONCE = {
    "no longer an axis of `D`.*split here": lambda e: e.d.split(e.row, factor=2),
    "`i`: it is not an axis of `D`.*row_outer, row_inner, column": lambda e: e.d.vectorize(e.i),
    "an axis is needed here": lambda e: e.d.reorder([e.inner, e.outer]),
    "cannot reorder: `i` is named twice": lambda e: e.c.reorder(e.i, e.j, e.i),
    "cannot tile: `i` is named twice": lambda e: e.c.tile(e.i, e.i, 2, 2),
    "by 0: that must be a positive integer": lambda e: e.c.tile(e.i, e.j, 2, 0),
    "either `factor` or `nparts`": lambda e: e.c.split(e.i),
    "it is not the next axis": lambda e: e.c.fuse(e.i, e.k),
    "`column` is already bound": lambda e: e.d.fuse(e.inner, e.column),
    "cannot parallelize `k`: `C` reduces over it.*rfactor": lambda e: e.c.parallel(e.k),
    "cannot bind `k` to `blockIdx.x`": lambda e: e.c.bind(e.k, BLOCK_X),
    "cannot vectorize `k`": lambda e: e.c.vectorize(e.k),
    "not a thread axis": lambda e: e.c.bind(e.i, e.j),
    "takes integers": lambda e: e.c.pragma(e.i, "auto_unroll_max_step", "many"),
    "cannot inline `C`: it is a reduction": lambda e: e.c.compute_inline(),
    "cannot inline `D`: it is an output": lambda e: e.d.compute_inline(),
    "cannot inline `A`: it is a placeholder": lambda e: e.a.compute_inline(),
    "cannot attach `D`: it is an output": lambda e: e.d.compute_at(e.c, e.i),
    "in the loops of `C`, which does not use it": lambda e: e.c.compute_at(e.c, e.i),
    "cannot compute `C` at `row`": lambda e: e.c.compute_at(e.d, e.row),
    "another schedule": lambda e: e.c.compute_at(e.s.normalize()[e.D], e.outer),
    "`A` for `D`, which does not read it": lambda e: e.s.cache_read(e.A, "shared", [e.C, e.D]),
    "unknown storage scope": lambda e: e.s.cache_write(e.C, "texture"),
    "all the outputs of one operation": lambda e: e.s.cache_write([e.C, e.D], "local"),
    "`C` does not reduce over it": lambda e: e.s.rfactor(e.C, e.i),
    "`factor_axis` must be from -3 to 2": lambda e: e.s.rfactor(e.C, e.k, 3),
    "not an axis of the tensor `C`": lambda e: e.c.storage_align(e.k, 2, 1),
    "must be a condition on axes": lambda e: e.c.set_store_predicate(e.i + 1),
    "`other` is not in this schedule": lambda e: e.s[te.placeholder((1,), name="other")],
}

REFUSED_BY_THE_BUILD = {
    "its extent `depth` is not a constant": lambda e: e.s[e.s.rfactor(e.C, e.k)].vectorize(e.k),
    "cannot compute `C` at `row_inner`": lambda e: (e.c.compute_at(e.d, e.inner), e.d.split(e.inner, factor=2)),
    "not a temporary": lambda e: e.d.set_scope("local"),
    "uses `threadIdx.y`, which has no value": lambda e: e.d.set_store_predicate(THREAD_Y.var == 0),
    "may leave no thread": lambda e: (e.c.bind(e.k, THREAD_X), e.c.set_store_predicate(THREAD_X.var < 0)),
}


def at_line_of(step, reason):
    return f"(?s)^{re.escape(__file__)}:{step.__code__.co_firstlineno}:.*{reason}"


@pytest.mark.parametrize("reason", REFUSED_AT_ONCE)
def test_an_illegal_step_is_refused_at_once_and_changes_nothing(reason):
    example, step = Example(), REFUSED_AT_ONCE[reason]
    before = example.function().script()
    with pytest.raises(td.ScheduleError, match=at_line_of(step, reason)):
        step(example)
    assert example.function().script() == before


@pytest.mark.parametrize("reason", REFUSED_BY_THE_BUILD)
def test_what_only_the_build_can_tell_points_at_the_step(reason):
    example, step = Example(), REFUSED_BY_THE_BUILD[reason]
    step(example)
    with pytest.raises(td.ScheduleError, match=at_line_of(step, reason)):
        example.function()
