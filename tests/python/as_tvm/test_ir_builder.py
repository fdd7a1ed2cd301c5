import numpy as np
import pytest
import tvm
from tvm import te, tir


def values(*shape):
    return np.random.default_rng(0).permutation(np.prod(shape)).reshape(shape).astype("int32") - 20


@pytest.mark.parametrize("kind", ["serial", "parallel", "vectorize", "unroll"])
def test_one_index_counts_through_a_matrix(run, kind):
    A, B = tir.decl_buffer((5, 7), "int32", "A"), tir.decl_buffer((35,), "int32", "B")
    ib = tir.ir_builder.create()
    a, b = ib.buffer_ptr(A), ib.buffer_ptr(B)
    with ib.for_range(3, 35, kind=kind) as i:
        b[i] = a[i] - a[0, 1]
    x, y = values(5, 7), np.zeros(35, "int32")
    run(tir.PrimFunc([A, B], ib.get()), "llvm", x, y)
    np.testing.assert_array_equal(y, [0, 0, 0, *(x.ravel()[3:] - x[0, 1])])


def test_branches_and_a_while_loop_count_collatz_steps(run):
    ib = tir.ir_builder.create()
    steps = ib.pointer("int32", "steps")
    with ib.for_range(0, 12) as i:
        n = ib.allocate("int32", (1,), "n", scope="local")
        n[0], steps[i] = ib.let("first", i + 1), 0
        with ib.while_loop(n[0] > 1):
            with ib.if_scope(ib.likely(n[0] % 2 == 1)):
                n[0] = 3 * n[0] + 1
            with ib.else_scope():
                n[0] = n[0] >> 1
            steps[i] += 1
    out = np.full(12, -1, "int32")
    run(tir.PrimFunc([steps.asobject()], ib.get()), "llvm", out)
    assert out.tolist() == [0, 1, 7, 2, 5, 8, 16, 3, 19, 6, 14, 9]


def test_two_kernels_share_thread_axes_and_one_has_a_barrier(run, gpu):
    A, B, total = tir.decl_buffer((3, 40), "int32", "A"), tir.decl_buffer((120,), "int32"), tir.decl_buffer((), "int32")
    ib = tir.ir_builder.create()
    a, b = ib.buffer_ptr(A), ib.buffer_ptr(B)
    bx, tx = te.thread_axis("blockIdx.x"), te.thread_axis("threadIdx.x")
    with ib.new_scope():
        ib.scope_attr(tx, "thread_extent", 40)
        ib.scope_attr(bx, "thread_extent", 3)
        row = ib.allocate("int32", 40, "row", scope="shared")
        row[tx.var] = a[bx.var * 40 + tx.var]
        ib.emit(tir.call_intrin("int32", "tir.tvm_storage_sync", "shared"))
        b[bx.var * 40 + tx.var] = row[39 - tx.var]
    with ib.new_scope():
        ib.scope_attr(tx, "thread_extent", 64)
        with ib.if_scope(tx.var < 50):
            address = tir.call_intrin("handle", "tir.address_of", ib.buffer_ptr(total)[0])
            ib.emit(tir.call_intrin("int32", "tir.atomic_add", address, b[tx.var]))
    x, y, z = values(3, 40), np.zeros(120, "int32"), np.zeros((), "int32")
    run(tir.PrimFunc([A, B, total], ib.get()), gpu, x, y, z)
    np.testing.assert_array_equal(y, x[:, ::-1].ravel())
    assert z == y[:50].sum()


def test_two_builders_can_be_used_in_turn():
    first, second = tir.ir_builder.create(), tir.ir_builder.create()
    a, b = first.pointer("int32", "a"), second.pointer("int32", "b")
    with first.for_range(0, 4, "j") as j:
        b[0] = 1
        a[j] = 2
    assert "for j in range(4)" in first.get().script() and second.get().script().strip().endswith("b[0] = 1")


def test_a_misplaced_call_is_reported_at_its_line():
    ib = tir.ir_builder.create()
    with (
        pytest.raises(tvm.TVMError, match=r"(?s)test_ir_builder.py:\d+.*straight after an `if_scope`"),
        ib.else_scope(),
    ):
        pass
    with pytest.raises(tvm.TVMError, match="unknown kind of loop `fast`"):
        ib.for_range(0, 4, kind="fast")
    with pytest.raises(tvm.TVMError, match="still open"), ib.new_scope():
        ib.get()
