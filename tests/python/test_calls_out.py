"""Calls from a compiled function: to registered Python functions, and to other functions of its module."""

import gc

import numpy as np
import pytest

import treadle as td
from treadle import te
from treadle.script import from_source
from treadle.script import ir as I
from treadle.script import tirx as T


@pytest.fixture
def register():
    """`register(function)` makes it the one called "test.callee"."""
    yield lambda function: td.register_func("test.callee", function, override=True)
    td.remove_global_func("test.callee")


def values(*shape, dtype="float32"):
    return (np.random.default_rng(0).permutation(np.prod(shape)).reshape(shape) - 20).astype(dtype)


def script(*lines):
    return from_source("@T.prim_func\ndef f(A: T.Buffer((4,), 'int32'), n: T.int32):\n  " + "\n  ".join(lines))


# Registered functions.


@T.prim_func
def sorts_between_stages(a: T.handle, b: T.handle):
    n = T.int32()
    A, B = T.match_buffer(a, (3, n)), T.match_buffer(b, (3, n))
    Doubled = T.alloc_buffer((3, n))
    for i, j in T.grid(3, n):
        Doubled[i, j] = A[i, j] * 2
    T.call_packed("test.callee", Doubled, B)
    for i, j in T.grid(3, n):
        B[i, j] += 1


@pytest.mark.parametrize("n", [7, 16])
def test_a_registered_function_runs_between_stages_on_shared_memory(run, target, register, n):
    register(lambda source, out: out.copyfrom(np.sort(source.numpy())) and None)
    a, b = values(3, n), np.zeros((3, n), "float32")
    run(sorts_between_stages, target, a, b)
    np.testing.assert_array_equal(b, np.sort(a * 2) + 1)


def test_a_registered_function_fills_an_extern_tensor(run, target, register):
    register(lambda source, out: out.copyfrom(np.sort(source.numpy())) and None)
    A = te.placeholder((te.var("n"), 7), name="A")
    Negated = te.compute(A.shape, lambda i, j: -A[i, j], "Negated")
    Sorted = te.extern(A.shape, [Negated], lambda ins, outs: T.call_packed("test.callee", ins[0], outs[0]), "Sorted")
    B = te.compute(A.shape, lambda i, j: Sorted[i, j] + 1, "B")
    a, b = values(3, 7), np.zeros((3, 7), "float32")
    run(te.create_prim_func([A, B]), target, a, b)
    np.testing.assert_array_equal(b, np.sort(-a) + 1)


def test_a_tensor_that_the_callee_keeps_stays_valid(run, target, register):
    kept = []
    register(lambda *tensors: kept.extend(tensors))
    executable = run(sorts_between_stages, target, values(3, 7), np.zeros((3, 7), "float32"))
    for _ in range(3):
        executable(*(td.tensor(np.ones((3, 7), "float32"), td.device(target)) for _ in range(2)))
        gc.collect()
    np.testing.assert_array_equal(kept[0].numpy(), values(3, 7) * 2)
    np.testing.assert_array_equal(kept[1].numpy(), np.ones((3, 7)))


def test_scalars_and_text_arrive_as_python_values_and_a_result_comes_back(run, target, register):
    @T.prim_func
    def f(A: T.Buffer((5,), "int32"), n: T.int32, x: T.float32, h: T.float16):
        for i in range(2):
            got: T.let = T.call_packed("test.callee", 'a"b', (n - i) // 2, n < 0, x, h, T.float64(0.1))
            for j in range(5):
                A[j] += got * j

    seen = []
    register(lambda *arguments: seen.append(arguments) or -len(seen))
    a = np.zeros(5, "int32")
    run(f, target, a, -4, 1.5, -0.25)
    assert seen == [('a"b', -2, True, 1.5, -0.25, 0.1), ('a"b', -3, True, 1.5, -0.25, 0.1)]
    np.testing.assert_array_equal(a, np.arange(5) * -3)


def test_a_part_of_a_buffer_can_be_passed(run, target, register):
    @T.prim_func
    def f(A: T.Buffer((3, 4), "int8x2")):
        for i in range(3):
            with T.sblock("row"):
                v = T.axis.spatial(3, i)
                Row = T.match_buffer(A[v, 1:4], (3,), "int8x2")
                T.call_packed("test.callee", Row)
        shape = T.tvm_stack_make_shape(2, 5)
        T.call_packed("test.callee", T.tvm_stack_make_array(A.data, shape, 0, 2, T.int8(0), 3))

    seen = []
    register(lambda tensor: seen.append(tensor.numpy().tolist()))
    a = values(3, 4, 2, dtype="int8")
    run(f, target, a)
    assert seen == [*a[:, 1:].tolist(), a.ravel()[3:13].reshape(2, 5).tolist()]


def test_a_tile_with_gaps_is_not_passed_as_if_it_were_compact(run, register):
    @T.prim_func
    def f(A: T.Buffer((2, 3), "float32")):
        with T.sblock("tile"):
            Tile = T.match_buffer(A[0:2, 1:3], (2, 2))
            T.call_packed("test.callee", Tile)

    register(print)
    with pytest.raises(td.ArgumentError, match="is a strided view"):
        run(f, "llvm", values(2, 3))


def test_on_a_cpu_loaded_values_may_decide_a_call_even_in_a_parallel_loop(run, register):
    @T.prim_func
    def f(A: T.Buffer((40,), "float32"), B: T.Buffer((40,), "float32")):
        for i in T.parallel(40):
            half = T.alloc_local((1,), "float32")
            half[0] = A[i] / 2
            if A[i] > 0:
                B[i] = T.call_packed("test.callee", half[0], T.int64(A[i]), dtype="float32") + half[0]

    register(lambda x, k: x * k)
    a, b = values(40), np.zeros(40, "float32")
    executable = run(f, "llvm", a, b)
    for _ in range(3):  # a brief call keeps the GIL
        executable(a, b)
    np.testing.assert_array_equal(b, np.where(a > 0, a * a / 2 + a / 2, 0))


@pytest.mark.parametrize("loop", ["range", "T.vectorized", "T.unroll"])
def test_calls_come_in_the_programs_order(run, target, register, loop):
    seen = []
    register(lambda i, j: seen.append((i, j)))
    f = script("for i in range(n):", f"  for j in {loop}(4):", "    T.call_packed('test.callee', i, j)")
    run(f, target, np.zeros(4, "int32"), 3)
    assert seen == [(i, j) for i in range(3) for j in range(4)]


def test_the_callees_exception_reaches_the_caller_and_a_missing_callee_is_named(build, call, target, register):
    executable, arguments = build(sorts_between_stages, target), (values(3, 7), values(3, 7))
    with pytest.raises(td.ArgumentError, match=r"no function named `test\.callee`"):
        call(executable, target, *arguments)
    register(lambda *tensors: {}["key"])
    with pytest.raises(KeyError, match="key"):
        call(executable, target, *arguments)


def test_a_result_of_the_wrong_type_is_an_error(run, register):
    register(lambda: "three")
    with pytest.raises(td.ArgumentError, match="int32 result, but returned 'three'"):
        run(script("A[0] = T.call_packed('test.callee')"), "llvm", np.zeros(4, "int32"), 0)


@pytest.mark.parametrize(
    ("target", "lines", "message"),
    [
        ("cuda", ["for i in T.thread_binding(4, 'threadIdx.x'):", "  T.call_packed('g', i)"], "GPU thread cannot"),
        ("cuda", ["T.call_packed('g', A[0])"], "the host only does integer arithmetic"),
        ("llvm", ["while A[0] > 0:", "  T.call_packed('g', A)"], "cannot be in a `while`"),
        ("llvm", ["if n > 0:", "  return", "T.call_packed('g', A)"], "beside a `break`"),
        ("llvm", ["A[0] = T.if_then_else(n > 0, T.call_packed('g'), 1)"], "inside this expression"),
        ("llvm", ["T.call_packed('g', A.data)"], "cannot pass"),
        ("llvm", ["T.call_packed('g', T.tvm_stack_make_array(A.data, 4, 0, 1, 0, 0))"], "shape must be written"),
    ],
)
def test_a_call_that_cannot_be_made_is_refused(build, target, lines, message):
    with pytest.raises(td.ProgramError, match=message):
        build(script(*lines), target)


# Functions of the module.


@I.ir_module
class Layers:
    @T.prim_func
    def main(A: T.Buffer((3, 7), "float32"), B: T.Buffer((3, 7), "float32"), k: T.int32):
        cls = Layers
        Scaled = T.alloc_buffer((3, 7))
        cls.scale(A, Scaled, k + 1)
        Layers.scale(Scaled, B, -1)
        for i in range(1, 3):
            cls.shift(B.ptr_to([i, 2]), A.data, 5)

    @T.prim_func
    def scale(x: T.handle, y: T.handle, factor: T.float32):
        m, n = T.int64(), T.int64()
        X, Y = T.match_buffer(x, (m, n)), T.match_buffer(y, (m, n))
        Copy = T.sblock_alloc_buffer((m, n))
        for i, j in T.grid(m, n):
            with T.sblock("copy"):
                vi, vj = T.axis.remap("SS", [i, j])
                Copy[vi, vj] = X[vi, vj]
        for i, j in T.grid(m, n):
            with T.sblock("scale"):
                vi, vj = T.axis.remap("SS", [i, j])
                Y[vi, vj] = Copy[vi, vj] * factor

    @T.prim_func(private=True)
    def shift(out: T.handle("float32"), by: T.handle("float32"), n: T.int32):
        Out, By = T.decl_buffer((n,), data=out), T.decl_buffer((n,), data=by)
        for i in range(n):
            Out[i] += By[i]


def test_a_function_calls_others_with_buffers_pointers_and_scalars(run, target):
    a, b = values(3, 7), np.zeros((3, 7), "float32")
    executable = run(Layers, target, a, b, 2)
    expected = a * -3
    expected[1:, 2:] += a[0, :5]
    np.testing.assert_array_equal(b, expected)
    assert executable.function_names == ["main", "scale"]


def test_a_return_in_a_callee_goes_back_to_its_caller_in_a_kernel_too(run, target):
    threads = "T.parallel(9)" if target == "llvm" else "T.thread_binding(9, 'threadIdx.x')"
    module = from_source(f"""
        @I.ir_module
        class Search:
            @T.prim_func
            def search(A: T.Buffer((9, 2, 3), "int32"), B: T.Buffer((9,), "int32")):
                for t in {threads}:
                    found = T.alloc_local((1,), "int32")
                    found[0] = 0
                    Search.first_above(A.ptr_to([t, 0, 0]), found.data, found[0])
                    B[t] = found[0] * 10

            @T.prim_func(private=True)
            def first_above(X: T.Buffer((2, 3), "int32"), Out: T.Buffer((1,), "int32"), limit: T.int32):
                Out[0] = -1
                for i in range(2):
                    for j in range(3):
                        if X[i, j] > limit:
                            Out[0] = i * 3 + j
                            return
                Out[0] = -2
    """)
    a, b = values(9, 2, 3, dtype="int32") - 20, np.zeros(9, "int32")
    run(module, target, a, b)
    above = a.reshape(9, 6) > 0
    np.testing.assert_array_equal(b, np.where(above.any(1), above.argmax(1), -2) * 10)


def module_with(call, callee="X[0] = n"):
    return from_source(f"""
        @I.ir_module
        class M:
            @T.prim_func
            def main(a: T.handle, F: T.Buffer((4,)), Five: T.Buffer((5,), "int32")):
                A = T.match_buffer(a, ("m",), "int32")
                {call}
            @T.prim_func(private=True)
            def g(X: T.Buffer((4,), "int32"), n: T.int32):
                {callee}
    """)


def test_a_symbolic_shape_is_checked_at_the_call(run):
    with pytest.raises(td.Error, match="`X` of `g` needs the extent 4"):
        run(module_with("M.g(A, 1)"), "llvm", np.zeros(3, "int32"), values(4), np.zeros(5, "int32"))


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (["M.h(A, 1)"], "no function `h`"),
        (["M.g(A)"], "takes 2 arguments, but is given 1"),
        (["M.g(A, 1.5)"], "is int32, but is given float32"),
        (["M.g(F, 1)"], "int32 with 1 axes, but is given float32"),
        (["M.g(Five, 1)"], "needs the extent 4 on axis 0, but is given 5"),
        (["M.g(3, 1)"], "is a buffer, but is given `3`"),
        (["M.g(A, 1)", "M.g(X, n - 1)"], "calls itself: main -> g -> g"),
    ],
)
def test_a_call_that_does_not_fit_is_refused_at_its_line(build, parts, message):
    with pytest.raises(td.ProgramError, match=rf"<script>:\d+:\d+: error: .*{message}"):
        build(module_with(*parts), "llvm")
