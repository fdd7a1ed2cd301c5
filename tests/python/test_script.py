"""What scripts mean, checked by running them or against another spelling."""

import numpy as np
import pytest

import treadle as td
from treadle.script import from_source, tir
from treadle.script import ir as I
from treadle.script import tirx as T


def assert_same(a, b):
    td.ir.assert_structural_equal(a.without_attr("global_symbol"), b.without_attr("global_symbol"))


def signed(*shape, dtype="int32"):
    return np.random.default_rng(0).permutation(np.prod(shape)).reshape(shape).astype(dtype) - np.prod(shape) // 2


def test_both_block_spellings_give_one_function():
    @tir.prim_func
    def old(a: tir.handle, B: tir.Buffer[(5,), "float32"]):  # noqa: F821
        tir.func_attr({"tir.noalias": True})
        n = tir.var("int32")
        A = tir.match_buffer(a, [5, n])
        S = tir.alloc_buffer([5])
        for i in tir.serial(0, 5):
            for k in range(n):
                with tir.block("sum"):
                    vi = tir.axis.S(5, i)
                    vk = tir.axis.R((0, n), k)
                    tir.block_attr({"note": 1})
                    with tir.init():
                        S[vi] = 0.0
                    S[vi] = S[vi] + tir.exp(A[vi, vk], dtype="float32")
        B[0] = S[0]

    @T.prim_func(s_tir=True)
    def new(A: T.Buffer((5, "n")), B: T.Buffer((5,), "float32")):
        T.func_attr({"tirx.noalias": True})
        S = T.sblock_alloc_buffer((5,))
        for i, k in T.grid(5, A.shape[1]):
            with T.sblock("sum"):
                vi, vk = T.axis.remap("SR", [i, k])
                T.sblock_attr({"note": 1})
                with T.init():
                    S[vi] = T.float32(0)
                S[vi] += T.exp(A[vi, vk])
        B[0] = S[0]

    assert_same(old, new)
    assert (new.body.name, new.body.reads, len(new.body.allocations)) == ("root", [], 1)


def test_alloc_buffer_belongs_to_the_block_only_in_the_old_spelling():
    text = "@T.prim_func\ndef f():\n    X = T.alloc_buffer((4,))\n"
    assert from_source(text, {"T": tir}).body.kind == "Block"
    assert from_source(text).body.kind == "Allocate"
    assert from_source(text + "    Y = T.sblock_alloc_buffer((4,))", {"T": tir}).body.body.kind == "Allocate"


@pytest.mark.parametrize("dialect, expected", [(tir, [1, 1]), (T, [3, 0])])
@pytest.mark.filterwarnings("ignore:`x` is not mutable")
def test_assignment_and_chained_comparison_follow_the_spelling(dialect, expected, run):
    @dialect.prim_func
    def f(A: T.Buffer((2,), "int32"), n: T.int32):
        x = 1
        for i in range(2):
            x = x + 1 + i * 0
        A[0] = x
        A[1] = 0 < n < 2

    a = np.zeros(2, "int32")
    run(f, "llvm", a, 5)
    assert a.tolist() == expected


@pytest.mark.parametrize(
    "signature, declarations, dtype",
    [
        ("(A: T.Buffer(('n + 1', 'n')))", "pass", "int32"),
        ("(A: T.Buffer(('n + 1', 'n')))", "n = T.int32()", "int32"),
        ("(a: T.handle)", "n = T.int32(is_size_var=True); A = T.match_buffer(a, (n + 1, n))", "int32"),
        ("(a: T.handle)", "n, m = T.int64(), 1; rows = n + m; A = T.match_buffer(a, (rows, n))", "int64"),
        ("(A: T.Buffer((N + 1, N)))", "n = N", "int64"),
        ("(A: 'T.Buffer((N + 1, N))')", "n = N", "int64"),
    ],
)
def test_symbolic_size_in_every_spelling(signature, declarations, dtype, run):
    text = f"from typing import TypeVar\nN = TypeVar('N')\n@T.prim_func\ndef f{signature}:\n    {declarations}\n"
    function = from_source(text + "    A[n, n - 1] = n")
    assert function.buffer_map[function.params[0]].shape[1].dtype == dtype
    a = np.zeros((4, 3), "float32")
    run(function, "llvm", a)
    assert a[3, 2] == 3 and a.sum() == 3


def test_size_in_a_string_is_the_scalar_parameter_of_that_name():
    @T.prim_func
    def f(A: T.Buffer(("n",)), n: T.int64):
        pass

    assert f.buffer_map[f.params[0]].shape[0].same_as(f.params[1])


@pytest.mark.parametrize("bounds", [(2, 9, 1), (2, 9, 3), (8, -1, -3), (5, 2, 1), (0, 9, 4)])
def test_loop_takes_the_values_of_pythons_range(bounds, run):
    start, stop, step = bounds

    @T.prim_func
    def f(A: T.Buffer((3, 10), "int32"), a: T.int32, b: T.int32, c: T.int32):
        for i in range(start, stop, step):
            with T.sblock():
                v = T.axis.remap("S", [i])
                A[0, v] += v + 1
        for i in T.serial(a, b, step=c):
            A[1, i] += i + 1
        for i in range(T.uint32(a), T.uint32(T.max(b, 0))):
            A[2, i] += 1

    a, expected = np.zeros((2, 3, 10), "int32")
    run(f, "llvm", a, *bounds)
    expected[:2, list(range(*bounds))] = np.arange(*bounds) + 1
    expected[2, start : max(stop, 0)] = 1
    np.testing.assert_array_equal(a, expected)


def test_loop_reads_its_start_once(run):
    @T.prim_func
    def f(A: T.Buffer((6,), "int32")):
        for i in range(A[0], 6):
            A[0] = 0
            A[i] = i

    a = np.array([3, 0, 0, 0, 0, 0], "int32")
    run(f, "llvm", a)
    assert a.tolist() == [0, 0, 0, 3, 4, 5]


def test_mutable_scalars_with_while_break_and_continue(target, run):
    @T.prim_func
    def f(A: T.Buffer((7,), "int32"), B: T.Buffer((7,), "int32")):
        for i in T.thread_binding(7, "threadIdx.x") if target != "llvm" else T.serial(7):
            a, b = A[i], 12
            before = a
            steps: T.int32 = 0
            while True:
                if b == 0:
                    break
                a, b = b, a % b
                if a % 2 == 0:
                    continue
                steps += 1
            B[i] = a * 10000 + before * 10 + steps

    def reference(a):
        before, b, steps = a, 12, 0
        while b:
            a, b = b, a % b
            steps += a % 2
        return a * 10000 + before * 10 + steps

    a, b = np.array([1, 7, 8, 9, 30, 35, -5], "int32"), np.zeros(7, "int32")
    run(f, target, a, b)
    assert b.tolist() == [reference(x) for x in a.tolist()]


def test_name_that_is_never_reassigned_is_a_let():
    @T.prim_func
    def f(A: T.Buffer((4,), "int32")):
        for i in range(4):
            x = A[i] + 1
            A[i] = x
        for i in range(4):
            x = A[i] * 2
            A[i] = x

    assert [loop.body.kind for loop in f.body.body] == ["Let", "Let"]


def test_swap_reads_both_sides_first(run):
    @T.prim_func
    def f(A: T.Buffer((6,), "int32")):
        A[0], A[1] = A[1], A[0]
        A[2:4], A[4:6] = A[4:6], A[2:4]

    a = np.arange(6, dtype="int32")
    run(f, "llvm", a)
    assert a.tolist() == [1, 0, 4, 5, 2, 3]


def test_literal_in_a_comparison_takes_the_other_type_if_it_fits(run):
    @T.prim_func
    def f(H: T.Buffer((1,), "float16"), U: T.Buffer((1,), "uint32"), R: T.Buffer((4,), "bool")):
        R[0] = H[0] == 0.1
        R[1] = U[0] > -1
        R[2] = T.int8(U[0]) < 200
        R[3] = U[0] in (1, 5)

    r = np.zeros(4, "bool")
    run(f, "llvm", np.array([0.1], "float16"), np.array([5], "uint32"), r)
    assert r.all()


def test_macros_and_plain_functions_emit_the_same_ir():
    @T.macro
    def clear_macro(A, count=4):
        for i in range(count):
            if i > 0 and i < 3:
                A[i] = 0
            else:
                A[i] = 1

    def clear_plain(A, count=4):
        for i in T.serial(count):
            with T.If(T.all(i > 0, i < 3)):
                with T.Then():
                    A[i] = 0
                with T.Else():
                    T.buffer_store(A, 1, [i])

    def calling(clear):
        @T.prim_func
        def f(A: T.Buffer((4,))):
            clear(A)

        return f

    assert_same(calling(clear_macro), calling(clear_plain))
    assert calling(clear_plain).body.body.kind == "If"


def test_macro_sees_its_own_names_unless_it_is_unhygienic():
    value = 1

    def put(A):
        A[0] = value

    @T.prim_func
    def f(A: T.Buffer((1,), "int32")):
        value = 2  # noqa: F841
        T.macro(put)(A)
        T.macro(hygienic=False)(put)(A)

    assert [store.value for store in f.body.body] == [1, 2]


def test_python_values_are_computed_while_parsing(run):
    weights = {"near": 2, "far": -3}

    @T.prim_func
    def f(A: T.Buffer((5,), "int32"), B: T.Buffer((3,), "int32")):
        @T.inline
        def twice(x):
            return x * 2

        shifted = lambda k, by=1: A[k + by]  # noqa: E731
        for i in range(3):
            B[i] = sum(shifted(i, k) * w for k, w in enumerate(weights.values()) if w)
            for bonus in [1, 10, 100]:
                if bonus > 10:
                    break
                B[i] += twice(bonus)
            if "mid" in weights:
                B[i] = undefined  # noqa: F821
            B[i] = max(B[i], 20)

    a, b = signed(5), np.zeros(3, "int32")
    run(f, "llvm", a.astype("int32"), b)
    np.testing.assert_array_equal(b, np.maximum(2 * a[:3] - 3 * a[1:4] + 22, 20))


def test_block_header_may_use_names_bound_before_it():
    @T.prim_func
    def named(A: T.Buffer((8,))):
        for i in range(2):
            with T.sblock():
                first = i * 4
                v = T.axis.spatial(8, first)
                last = v + 4
                T.writes(A[v:last])
                A[v] = 0

    block = named.body.body.body
    assert repr(block.iterators[0][2]) == "i * 4"
    assert "last" not in repr(block.writes[0].ranges)


def test_region_extent_is_simplified():
    @T.prim_func
    def f(A: T.Buffer((4, 16))):
        for i in range(4):
            with T.sblock():
                row = T.match_buffer(A[i, i * 4 : (i + 1) * 4], (4,), offset_factor=1)
                row[0:4] = A[0, 0:16:4]

    block = f.body.body.body
    assert block.matches[0][0].ranges[1][1] == 4
    assert repr(block.body.value) == "A[0, T.Ramp(0, 4, 4)]"


def test_old_statement_forms_become_loops_and_allocations():
    @tir.prim_func
    def old(A: T.Buffer((32,))):
        tx = T.env_thread("threadIdx.x")
        for _ in (0, 1):
            with T.launch_thread(tx, 32):
                data = T.allocate([32], "float32", "shared")
                S = T.Buffer((32,), data=data)
                with T.LetStmt(T.tvm_thread_invariant(tx + 1)) as x:
                    S[tx] = A[tx] * x
                T.tvm_storage_sync("shared")
                T.attr(0, "pragma_auto_unroll_max_step", 16)
                for k in range(2):
                    if T.likely(k < 1):
                        T.ret(0)

    @T.prim_func
    def new(A: T.Buffer((32,))):
        for _ in (0, 1):
            for tx in T.thread_binding(32, "threadIdx.x"):
                storage = T.alloc_shared((32,))
                S = T.decl_buffer((32,), data=storage.data)
                with T.scope():
                    x: T.let[T.int32] = tx + 1
                    S[tx] = A[tx] * x
                T.cuda.cta_sync()
                for k in T.serial(2, annotations={"pragma_auto_unroll_max_step": 16}):
                    if k < 1:
                        return

    assert_same(old, new)


def test_constants_and_views_read_the_right_elements(run):
    @T.prim_func
    def f(A: T.Buffer((2, 6), "int32"), B: T.Buffer((4,), "int32")):
        table = T.Buffer((2, 2), "int32", data=T.allocate_const([5, -6, 7, -8], "int32", [2, 2]))
        B[0] = table[1, 1]
        B[1] = A.view(-1, 4)[2, 1]
        B[2] = A.permute(1, 0)[4, 1]
        B[3] = T.decl_buffer((2,), "int16", A.data, byte_offset=8)[0]

    a, b = signed(2, 6).astype("int32"), np.zeros(4, "int32")
    run(f, "llvm", a, b)
    assert b.tolist() == [-8, a.reshape(-1, 4)[2, 1], a.T[4, 1], a.view("int16")[0, 4]]


def test_native_ids_are_derived_from_the_thread_index(run, gpu):
    @T.prim_func
    def f(out: T.Buffer((2, 256, 6), "int32")):
        with T.kernel():
            block = T.cta_id([2])
            group = T.warpgroup_id([2])
            x, y = T.thread_id([16, 16])
            with T.cta():
                S = T.alloc_shared((256,), "int32")
                t = x + y * 16
                S[t] = t
                T.cuda.cta_sync()
                with T.thread(T.filter(t, 1, 256)):
                    ids = [S[255 - t], group, T.warp_id([8]), T.lane_id(), T.warp_id_in_wg([4]), T.thread_id_in_wg()]
                    for k, value in enumerate(ids):
                        out[block, t, k] = value

    assert [(axis, int(extent)) for axis, _, extent in f.body.indices] == [
        ("blockIdx.x", 2),
        ("threadIdx.x", 16),
        ("threadIdx.y", 16),
    ]
    out, t = np.zeros((2, 256, 6), "int32"), np.arange(256)
    run(f, gpu, out)
    expected = np.stack([255 - t, t // 128, t // 32, t % 32, t // 32 % 4, t % 128], 1) * (t > 0)[:, None]
    np.testing.assert_array_equal(out, [expected, expected])


def test_warps_and_lanes_fix_the_launch_size():
    @T.prim_func
    def f(out: T.Buffer((3, 32), "int32")):
        with T.kernel():
            warp = T.warp_id([3])
            lane = T.lane_id([32])
            out[warp, lane] = 1

    @T.prim_func
    def expected(out: T.Buffer((3, 32), "int32")):
        with T.kernel():
            t = T.thread_id([96])
            warp = t // 32
            lane = t % 32
            out[warp, lane] = 1

    assert_same(f, expected)


def test_module_collects_its_functions():
    @I.ir_module(s_tir=True)
    class Module:
        I.module_attrs({"origin": "test"})

        @T.prim_func
        def main():
            pass

        @T.prim_func(private=True)
        def helper():
            pass

    assert list(Module) == ["helper", "main"] and Module.attrs == {"origin": "test"}
    assert Module["main"].attrs == {"global_symbol": "main"} and Module["helper"].attrs == {}


def test_long_expression_and_long_elif_chain_parse():
    terms = " + ".join(f"A[{k}]" for k in range(2000))
    branches = "".join(f"    elif n == {k}:\n        A[0] = {k}\n" for k in range(1, 600))
    head = "@T.prim_func\ndef f(A: T.Buffer((2000,)), n: T.int32):\n"
    function = from_source(f"{head}    if n == 0:\n        A[0] = {terms}\n{branches}")
    assert function.body.then.value.b.indices == [1999]
    assert_same(from_source(function.script()), function)


@pytest.mark.parametrize(
    "body, message",
    [
        ("A[0] = missing", "`missing` is not defined"),
        ("A[0, 0] = 1", "has 1 axes, but is given 2 indices"),
        ("A[0.5] = 1", "must be an integer"),
        ("A[0] = A", "whole buffer"),
        ("A[0] = A[0:2]", "lane counts must agree"),
        ("A[0] = n / 2", "ambiguous"),
        ("A[0] = 1 // 0", "ZeroDivisionError"),
        ("A[0] = T.expp(1)", "did you mean `T.exp`"),
        ("A[0] = T.int32()", "has no value here"),
        ("A[0:n] = 1", "constant length"),
        ("T.cuda.cta_sync", "not called"),
        ("T.sblock('b')", "needs a `with`"),
        ("T.reads(A[0])", "not inside a block"),
        ("T.match_buffer(n, (4,))", "not a `T.handle` parameter"),
        ("T.alloc_buffer((4,), scope='texture')", "unknown storage scope"),
        ("T.func_attr({'a': n})", "must be a constant"),
        ("T.lane_id([32])", "not inside a kernel"),
        ("with T.sblock(): v = T.axis.remap('S', [n])", "not a loop variable"),
        ("with T.sblock(): T.axis.remap('X', [n])", "an S or an R"),
        ("with T.kernel(): T.thread_id([64]); T.warp_id([3])", "96 threads, but another id makes 64"),
        ("with T.kernel(): T.thread_id([48]); T.lane_id()", "multiple of 32 threads"),
        ("with T.kernel(): T.lane_id([16])", "must count to 32"),
        ("with T.kernel(): T.cta_id()", "nothing gives the extent"),
        ("for i in n: pass", "cannot loop over"),
        ("for i in range(2.0): pass", "must be an integer"),
        ("for i in range(0, 4, 0): pass", "step cannot be zero"),
        ("for i, j in T.grid(2, 2, 2): pass", "2 names here for 3 values"),
        ("for i in T.thread_binding(4, 'thread.w'): pass", "unknown thread axis"),
        ("for i in T.parallel(4): break", "cannot `break`"),
        ("for i, j in T.grid(2, 2): break", "only the last loop"),
        ("with T.sblock(): x = A[0]; T.where(x > 1)", r"write `A\[0\]` in its place"),
        ("A[0] = [n, 1].index(1)", "only known at run time"),
        ("A[0] = T.call_extern('int32', 'rand') or 1", "twice"),
        ("break", "not inside a loop"),
        ("return n", "cannot return a value"),
        ("assert 1 > 2, 'too small'", "too small"),
        ("import os", "`Import` syntax"),
        ("A[0] = = 1", "invalid syntax"),
    ],
)
def test_error_gives_the_line_and_the_reason(body, message):
    with pytest.raises(td.ProgramError, match=rf"(?s)^<script>:4:\d+: error: .*{message}") as caught:
        from_source(f"@T.prim_func\ndef f(A: T.Buffer((4,)), n: T.int32):\n    A[1] = 0\n    {body}\n")
    assert body in str(caught.value)


def test_error_underlines_the_subexpression():
    with pytest.raises(td.ProgramError) as caught:
        from_source("@T.prim_func\ndef f(Ä: T.Buffer((4,))):\n    Ä[0] = 1 + Ä[0, 0] * 2")
    assert str(caught.value).splitlines()[1:] == [
        "    3 |     Ä[0] = 1 + Ä[0, 0] * 2",
        "      |                ^^^^^^^",
    ]


@pytest.mark.parametrize("wrap", [T.macro, lambda function: function])
def test_error_in_a_helper_points_into_it(wrap):
    def helper(A):
        A[0, 0] = 1

    call = wrap(helper)
    with pytest.raises(td.ProgramError, match=rf"test_script.py:{helper.__code__.co_firstlineno + 1}:"):

        @T.prim_func
        def f(A: T.Buffer((4,))):
            call(A)


def test_endless_macro_is_an_error():
    with pytest.raises(td.ProgramError, match="RecursionError"):
        from_source("@T.macro\ndef again(): again()\n@T.prim_func\ndef f(): again()")


def test_plain_python_cannot_leave_a_loop_open():
    def helper():
        for _ in T.serial(4):
            break

    with pytest.raises(td.ProgramError, match="left before its end"):
        from_source("@T.prim_func\ndef f(): helper()", {"helper": helper})


def test_storing_a_float_to_an_integer_warns():
    with pytest.warns(UserWarning, match="truncated"):
        from_source("@T.prim_func\ndef f(A: T.Buffer((4,), 'int32')):\n    A[0] = 0.5")


def test_module_of_undecorated_functions_is_an_error():
    with pytest.raises(td.ProgramError, match=r"put `@T\.prim_func` above `f`"):
        from_source("@I.ir_module\nclass M:\n    def f(): pass")


def test_calling_a_function_suggests_compiling_it():
    with pytest.raises(td.ProgramError, match=r"treadle\.compile"):
        from_source("@T.prim_func\ndef f(): pass")()


def test_comment_does_not_choose_the_spelling():
    text = "# from T.block(...), with import tir as T\n@T.prim_func\ndef f():\n    X = T.alloc_buffer((4,))\n"
    assert from_source(text).body.kind == "Allocate"
    assert from_source(text + "    with T.block(): X[0] = 0").body.kind == "Block"


def test_both_spellings_export_the_same_names():
    assert {"prim_func", "exp", "grid"} <= set(T.__all__) == set(tir.__all__)


def test_the_builders_frames_are_not_public():
    assert not [name for name in T.__all__ if hasattr(getattr(T, name), "__enter__")]


def test_check_well_formed_can_be_turned_off():
    text = "@T.prim_func\ndef f(A: T.Buffer((4,))):\n    free = T.int32()\n    A[free] = 0"
    assert from_source(text, check_well_formed=False).body.indices[0].name == "free"
