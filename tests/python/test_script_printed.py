"""Spellings that TVM's printer uses and people seldom write."""

import numpy as np
import pytest
from lanewise import array, evaluate

import treadle as td
from treadle import te
from treadle.script import from_source


def test_a_size_is_in_quotes_only_where_it_first_appears(run, target):
    function = from_source("""
        @T.prim_func
        def lengths(starts: T.Buffer(("rows + 1",), "int32"), out: T.Buffer((rows,), "int32")):
            rows = T.int32()
            for i in range(rows):
                out[i] = starts[i + 1] - starts[i]
    """)
    out = np.zeros(3, "int32")
    run(function, target, array([-4, 1, 3, 10], "int32"), out)
    assert out.tolist() == [5, 2, 7]


ANNOUNCED = """
    @T.prim_func
    def last(A: T.Buffer((6,), "int32"), out: T.Buffer((1,), "int32")):
        with T.sblock("pick"):
            count = T.Buffer((1,), "{dtype}")
            T.reads(A[0 : count[0]])
            T.writes(out[0])
            count = T.sblock_alloc_buffer((1,), "int32")
            count[0] = A[0]
            out[0] = A[count[0] - 1]
"""


def test_a_region_may_name_a_buffer_that_the_block_allocates_later(run, target):
    out = np.zeros(1, "int32")
    run(from_source(ANNOUNCED.format(dtype="int32")), target, array([4, -1, -2, -3, -4, -5], "int32"), out)
    assert out[0] == -3


def test_an_allocation_of_another_type_is_not_the_buffer_that_was_named():
    with pytest.raises(td.ProgramError, match="`count` is not declared"):
        from_source(ANNOUNCED.format(dtype="int8"))


def test_hints_may_name_buffers_and_come_in_dictionaries(run, gpu):
    function = from_source("""
        @T.prim_func
        def reverse(A: T.Buffer((8,), "int32")):
            S = T.sblock_alloc_buffer((8,), "int32", scope="shared")
            for t in T.thread_binding(8, thread="threadIdx.x"):
                with T.sblock("swap"):
                    T.sblock_attr({"may_change_layout": [A]})
                    T.attr({"pragma_note": "short"})
                    for _ in range(1):
                        S[t] = A[t]
                    T.tvm_storage_sync("shared", T.bool(False), -1)
                    A[t] = S[7 - t]
    """)
    assert '"may_change_layout": ["A"]' in function.script()
    assert '"pragma_note": "short"' in function.script()
    a = np.arange(-4, 4, dtype="int32")
    run(function, gpu, a)
    assert a.tolist() == list(range(3, -5, -1))


def test_truncmod_of_floats_has_the_sign_of_the_dividend(run, target):
    x = array([-7.5, -0.25, 3.0, 9.25], "float32")
    results = evaluate(run, target, lambda a: {"rest": te.truncmod(a, -2)}, x)
    assert results["rest"].tolist() == [-1.5, -0.25, 1.0, 1.25]


def test_a_fixed_point_product_rounds_to_nearest_with_ties_going_up(run, target):
    def ours(x, shift):
        left, right = te.max(shift, 0), te.max(-shift, 0)
        return {
            "whole": te.q_multiply_shift(x, 3 << 29, 31, shift),
            "per axis": te.q_multiply_shift_per_axis(x, 3 << 29, left, right, 31, True, True),
        }

    x, shift = array([2, -2, 1001, -1001, 2**31 - 1, 7], "int32"), array([0, 0, -3, 2, 0, 5], "int32")
    for result in evaluate(run, target, ours, x, shift).values():
        np.testing.assert_array_equal(result, np.floor(x * 0.75 * 2.0**shift + 0.5))
