"""Constructors, fields, functors and passes, by TVM's names."""

import numpy as np
import pytest
import tvm
from tvm import te, tir
from tvm.script import tir as T


def nodes_in(root, node_class):
    found = []
    tir.stmt_functor.post_order_visit(root, lambda node: isinstance(node, node_class) and found.append(node))
    return found


@T.prim_func
def row_sums(A: T.Buffer((16, 5), "float32"), B: T.Buffer((16,), "float32")):
    for i in T.parallel(16):
        for k in range(5):
            with T.block("B"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    B[vi] = 0.0
                B[vi] = B[vi] + T.if_then_else(vk > 0, T.abs(A[vi, vk]), 0.0)


def test_a_function_made_of_constructors_runs(run, target):
    n, i, x = tir.SizeVar("n", "int32"), tir.Var("i", "int32"), tir.Var("x", "int32")
    a, b = tir.Var("a", "handle"), tir.Var("b", "handle")
    A, B = tir.decl_buffer((n,), "int32", "A"), tir.decl_buffer((n,), "int32", "B")
    data = tir.Var("left", tvm.ir.PointerType(tvm.ir.PrimType("int32"), "local"))
    left = tir.decl_buffer((1,), "int32", "left", data, scope="local")
    halve = tir.While(tir.GT(tir.BufferLoad(left, [0]), 3), tir.BufferStore(left, tir.FloorDiv(left[0], 2), [0]))
    choose = tir.IfThenElse(x < 0, tir.BufferStore(B, -1, [i]), tir.BufferStore(B, tir.Add(left[0], i), [i]))
    steps = tir.SeqStmt([tir.BufferStore(left, x, [0]), halve, tir.Evaluate(0), choose])
    body = tir.LetStmt(x, A[i], tir.Allocate(data, "int32", [1], True, steps))
    loop = tir.AssertStmt(n > 2, tir.StringImm("too short"), tir.For(i, 2, n - 2, tir.ForKind.SERIAL, body))
    out = np.zeros(6, "int32")
    function = tir.PrimFunc([a, b], loop, buffer_map={a: A, b: B})
    run(tvm.IRModule({"main": function}), target, np.array([9, 9, 100, -4, 2, 17], "int32"), out)
    assert out.tolist() == [0, 0, 5, -1, 6, 7]


def test_an_attribute_launches_threads(run, gpu):
    A, tx = tir.decl_buffer((5,), "int32"), tir.IterVar(None, "tx", tir.IterVar.ThreadIndex, "threadIdx.x")
    out = np.zeros(5, "int32")
    run(tir.PrimFunc([A], tir.AttrStmt(tx, "thread_extent", 5, tir.BufferStore(A, tx * -2, [tx]))), gpu, out)
    assert out.tolist() == [0, -2, -4, -6, -8]


def test_nodes_have_tvms_classes_and_fields():
    inner, outer = nodes_in(row_sums.body, tir.For)
    assert isinstance(row_sums, tir.PrimFunc) and not isinstance(outer, tir.Block | tir.Add)
    assert outer.kind == tir.ForKind.PARALLEL != inner.kind
    assert (outer.loop_var.name, outer.min.value, outer.extent.value, outer.thread_binding) == ("i", 0, 16, None)
    block = inner.body.block
    assert [(it.iter_type, it.dom.extent) for it in block.iter_vars] == [(0, 16), (tir.IterVar.CommReduce, 5)]
    assert (block.name_hint, block.reads[0].buffer.name, block.writes[0].region[0].extent) == ("B", "A", 1)
    assert [call.op.name for call in nodes_in(block, tir.Call)] == ["tir.abs", "tir.if_then_else"]
    assert nodes_in(block, tir.Call)[0].op.same_as(tvm.ir.Op.get("tirx.abs"))


def test_nodes_are_made_again_from_their_fields():
    def remake(op):
        if isinstance(op, tir.For):
            return tir.For(op.loop_var, op.min, op.extent, op.kind, op.body, op.thread_binding, op.annotations)
        if isinstance(op, tir.BlockRealize):
            block = tir.Block(op.iter_vars, op.reads, op.writes, op.name_hint, op.body, op.init, op.alloc_buffers)
            return tir.BlockRealize(op.iter_values, op.predicate, block)
        return tir.Call(op.dtype, op.op, op.args) if isinstance(op, tir.Call) else None

    body = tir.stmt_functor.ir_transform(row_sums.body, None, remake)
    assert not body.same_as(row_sums.body)
    tvm.ir.assert_structural_equal(row_sums.with_body(body), row_sums)


def test_a_visit_in_pre_order_can_stop():
    kinds = []
    loop = row_sums.body.block.body
    tir.stmt_functor.pre_order_visit(loop, lambda node: kinds.append(str(node.kind)) or isinstance(node, tir.For))
    assert kinds == ["For", "IntImm", "For", "IntImm", "Block"]


@tir.transform.prim_func_pass(opt_level=0)
def vectorize_by_eight(function, mod, ctx):
    def split(op):
        outer, inner = te.var("outer"), te.var("inner")
        body = tir.stmt_functor.substitute(op.body, {op.loop_var: outer * 8 + inner})
        body = tir.For(inner, 0, 8, tir.ForKind.VECTORIZED, body)
        return tir.For(outer, 0, op.extent.value // 8, tir.ForKind.SERIAL, body)

    return function.with_body(tir.stmt_functor.ir_transform(function.body, None, split, ["tir.For"]))


def test_a_compile_runs_the_contexts_passes_in_the_order_of_their_phases():
    A = te.placeholder((40,), "int32")
    function, loops = te.create_prim_func([A, te.compute((40,), lambda i: A[i] - i)]), []
    count = tir.transform.Apply(lambda f: loops.extend(nodes_in(f.body, tir.For)) or f)
    with tvm.transform.PassContext(config={"tir.add_lower_pass": [(2, count), (1, vectorize_by_eight)]}):
        built = tvm.compile(function, "llvm")
    a, b = np.arange(40, dtype="int32") ** 2, np.zeros(40, "int32")
    built(a, b)
    np.testing.assert_array_equal(b, a - np.arange(40))
    assert [loop.extent for loop in loops] == [8, 5]


def test_lower_and_build_each_run_the_contexts_passes_once():
    B, seen = te.compute((4,), lambda i: i), []
    note = tir.transform.Apply(lambda function: seen.append(function) or function)
    with tvm.transform.PassContext(config={"tir.add_lower_pass": [(1, note)]}):
        tvm.lower(te.create_schedule(B.op), [B])
        tvm.build(te.create_schedule(B.op), [B], "llvm")
    assert len(seen) == 2


def test_a_sequence_follows_the_contexts_level_and_leaves_its_input_alone():
    @tvm.transform.module_pass(opt_level=3)
    class Duplicate:
        def __init__(self, suffix):
            self.suffix = suffix

        def transform_module(self, mod, ctx):
            for name, function in mod.functions_items():
                mod[name.name_hint + self.suffix] = function
            return mod

    mod, passes = tvm.IRModule({"f": row_sums}), tvm.transform.Sequential([Duplicate("2")])
    for options, names in [
        ({}, ["f"]),
        ({"opt_level": 3}, ["f", "f2"]),
        ({"required_pass": ["Duplicate"]}, ["f", "f2"]),
        ({"opt_level": 3, "disabled_pass": ["Duplicate"]}, ["f"]),
    ]:
        with tvm.transform.PassContext(**options):
            assert list(passes(mod)) == names


@pytest.mark.parametrize("config", [{}, {"tir.use_async_copy": 1}, {"tirx.use_async_copy": True}])
def test_the_context_says_whether_copies_are_asynchronous(config):
    annotations = {"software_pipeline_stage": [0, 1], "software_pipeline_order": [0, 1]}

    @T.prim_func
    def copy(A: T.Buffer((5, 8), "float32"), B: T.Buffer((5, 8), "float32")):
        for t in T.thread_binding(8, "threadIdx.x"):
            for k in T.serial(5, annotations=annotations | {"software_pipeline_async_stages": [0]}):
                S = T.alloc_buffer((8,), "float32", scope="shared")
                S[t] = A[k, t]
                B[k, t] = S[t]

    with tvm.transform.PassContext(config=config):
        source = tvm.build(copy, target="cuda -arch=sm_80").imported_modules[0].get_source()
    assert ("cp.async" in source) == bool(config)


def test_the_context_checks_its_options():
    with tvm.transform.PassContext(config={"tir.use_async_copy": 1}):
        assert tvm.transform.PassContext.current().config["tirx.use_async_copy"] == 1
    with pytest.raises(tvm.TVMError, match=r"did you mean `tir\.use_async_copy`"):
        tvm.transform.PassContext(config={"tir.use_async_cpy": 1})
    with pytest.raises(tvm.TVMError, match="pairs of a phase and a pass"):
        tvm.transform.PassContext(config={"tir.add_lower_pass": [vectorize_by_eight]})
    with pytest.raises(AttributeError, match="does all the lowering"):
        tir.transform.StorageRewrite()


def test_simplify_uses_the_loops_and_drops_what_they_decide():
    @T.prim_func(private=True)
    def before(A: T.Buffer((8,), "int32")):
        for i, j in T.grid(2, 4):
            if i * 4 + j < 8:
                A[(i * 4 + j) // 4] = (i * 4 + j) % 4
            else:
                T.evaluate(0)

    @T.prim_func(private=True)
    def after(A: T.Buffer((8,), "int32")):
        for i, j in T.grid(2, 4):
            A[i] = j

    tvm.ir.assert_structural_equal(tir.transform.Simplify()(tvm.IRModule.from_expr(before))["main"], after)


def test_the_analyzer_uses_ranges_values_and_constraints():
    analyzer, x, y, z = tvm.arith.Analyzer(), te.var("x"), te.var("y"), te.var("z")
    analyzer.bind(x, tvm.ir.Range(2, 8))
    analyzer.bind(z, x + 1)
    assert analyzer.simplify((y * 8 + x) // 8).same_as(y) and analyzer.can_prove_equal(z - x, 1)
    assert analyzer.const_int_bound(z * 2) == (6, 16)
    with analyzer.constraint_scope(y > x):
        assert analyzer.can_prove(y > 2)
    assert not analyzer.can_prove(y > 2)
