"""`tvm.lower`, the old `tvm.build`, and TE programs that use `ir_builder`."""

import numpy as np
import pytest
import tvm
from tvm import te, tir

X = np.arange(-5, 6, dtype="int32")


def scaled(factor):
    A = te.placeholder((te.var("n"),), "int32", "A")
    B = te.compute(A.shape, lambda i: A[i] * factor, "B")
    s = te.create_schedule(B.op)
    s[B].split(B.op.axis[0], factor=4)
    return s, [A, B]


def applied(function, x=X):
    y = np.zeros(x.shape, "int32")
    function(x, y)
    return y


def test_a_lowered_schedule_prints_and_builds():
    module = tvm.lower(*scaled(3), name="triple", simple_mode=True)
    assert "def triple(" in str(module) and "(n + 3) // 4, 4" in str(module)
    built = tvm.build(module, target="llvm", target_host="llvm")
    assert built.entry_name == "triple"
    np.testing.assert_array_equal(applied(built), 3 * X)


@pytest.mark.parametrize(("options", "name"), [({}, "default_function"), ({"name": "mine"}, "mine")])
def test_build_names_its_function(options, name):
    np.testing.assert_array_equal(applied(tvm.build(*scaled(3), "llvm", "stackvm", **options)[name]), 3 * X)


def test_several_lowered_modules_build_into_one():
    modules = [tvm.lower(*scaled(factor), name=f"times{factor}") for factor in (2, 5)]
    for built in (tvm.build(modules, "llvm"), tvm.build({"llvm": modules})):
        np.testing.assert_array_equal([applied(built["times2"]), applied(built["times5"])], [2 * X, 5 * X])
    with pytest.raises(tvm.TVMError, match="two functions are named `times2`"):
        tvm.build([modules[0], modules[0]], "llvm")


def test_a_bound_buffer_may_stand_among_the_arguments():
    s, (A, B) = scaled(3)
    strided = tir.decl_buffer(A.shape, A.dtype, "A", strides=[te.var("stride")])
    np.testing.assert_array_equal(applied(tvm.build(s, [strided, B], "llvm", binds={A: strided}), X[::3]), 3 * X[::3])


def test_a_schedule_needs_its_arguments():
    with pytest.raises(tvm.TVMError, match="needs the list"):
        tvm.build(scaled(3)[0], target="llvm")


@pytest.mark.parametrize("has_own_buffer", [False, True])
def test_external_code_comes_from_an_ir_builder(run, target, has_own_buffer):
    A = te.placeholder((11,), "int32", "A")

    def reverse(ins, outs):
        ib = tir.ir_builder.create()
        source, result = ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0])
        if target != "llvm":
            thread = te.thread_axis("threadIdx.x")
            ib.scope_attr(thread, "thread_extent", 11)
            result[thread] = source[10 - thread]
        else:
            with ib.for_range(0, 11) as i:
                result[i] = source[10 - i]
        return ib.get()

    own = [tir.decl_buffer(A.shape, A.dtype, offset_factor=1)] if has_own_buffer else None
    B = te.extern(A.shape, [A], reverse, in_buffers=own)
    y = np.zeros(11, "int32")
    run(tvm.lower(te.create_schedule(B.op), [A, B]), target, X, y)
    np.testing.assert_array_equal(y, X[::-1])


def test_a_store_predicate_is_written_with_equal(run, gpu):
    s, (A, B) = scaled(3)
    thread = te.thread_axis("threadIdx.x")
    s[B].bind(s[B].leaf_iter_vars[1], thread)
    s[B].set_store_predicate(te.any(thread.var.equal(0), thread.equal(3)))
    y = np.zeros(11, "int32")
    run(tvm.lower(s, [A, B]), gpu, X, y)
    np.testing.assert_array_equal(y, 3 * X * np.isin(np.arange(11) % 4, [0, 3]))


def test_a_step_that_is_not_offered_says_what_to_use():
    s, (_, B) = scaled(2)
    for owner, name, advice in [
        (s[B], "prefetch", "cache_read"),
        (s[B], "env_threads", "bind"),
        (s[B], "rolling_buffer", "compute_at"),
        (s[B], "transform_layout", "tir.Schedule"),
        (s[B], "vectorise", "did you mean `vectorize`"),
        (s, "create_group", "compute_at"),
    ]:
        with pytest.raises(AttributeError, match=rf"has no `\w+\.{name}`\nhelp: .*{advice}"):
            getattr(owner, name)
