"""Index maps, layouts of buffers and of blocks, and pad_einsum against NumPy, and the reason for each refusal."""

import itertools
import math
import random

import numpy as np
import pytest
from tiles import check_product, launched, product, refused, values

import treadle as td
from treadle import te
from treadle.script import tirx as T


def numbers(exprs):
    return [int(expr) for expr in exprs]


def check_inverse(function, shape):
    """Compares the inverse, and its test for padding, with a table."""
    index_map = td.IndexMap.from_func(function, ndim=len(shape))
    table = {tuple(function(*point)): list(point) for point in np.ndindex(*shape)}
    inverse, is_padding = index_map.non_surjective_inverse(shape)
    assert len(table) == math.prod(shape)
    padding = td.IndexMap(inverse.initial_indices, [is_padding])
    for point in np.ndindex(*numbers(index_map.map_shape(shape))):
        assert numbers(padding.map_indices(point)) == [point not in table]
        if point in table:
            assert numbers(inverse.map_indices(point)) == table.pop(point)
    assert not table


MAPS = [
    (lambda i, j: (j, i), (10, 5)),
    (lambda i, j: (i * 10 + j,), (50,)),
    (lambda i, j: (j // 4, i, j % 4), (3, 5, 4)),
    (lambda i, j: (i // 2, j // 8, i % 2, j % 8 // 2, j % 2), (3, 2, 2, 4, 2)),
    (lambda i, j: ((i * 10 + j) // 7, (i * 10 + j) % 7), (8, 7)),
    (lambda i, j: (0, i + 2, 9 - j), (1, 7, 10)),
    (lambda i, j: (i, j * 3), (5, 28)),
    (lambda i, j: (i, i + j), (5, 14)),
    (lambda i, j: (i, (i + j) % 10), (5, 10)),
    (lambda i, j: (i, (j // 2) ^ i, j % 2), (5, 8, 2)),
    (lambda i, j: (i % 8, i // 8, (j + 3) // 4, (j + 3) % 4), (8, 1, 4, 4)),
]


@pytest.mark.parametrize(("function", "shape"), MAPS)
def test_a_map_has_a_shape_and_an_inverse(function, shape):
    assert numbers(td.IndexMap.from_func(function).map_shape((5, 10))) == list(shape)
    check_inverse(function, (5, 10))


def test_random_maps_are_inverted_rightly_or_refused():
    rng, inverted = random.Random(0), 0
    steps = [
        lambda a, b, c: [a // c, a % c, b],
        lambda a, b, c: [a * c + b],
        lambda a, b, c: [a * 8 + b],
        lambda a, b, c: [a + c, b],
        lambda a, b, c: [20 - a % 16, b],
        lambda a, b, c: [(a + b) % c, b],
        lambda a, b, c: [a // c, b],
    ]
    for _ in range(300):
        plan = [(rng.choice(steps), rng.randrange(3), rng.randint(2, 6)) for _ in range(rng.randint(1, 3))]

        def function(*indices, plan=plan):
            for step, turn, c in plan:
                a, b, *rest = (*indices[turn:], *indices[:turn], *[0] * (len(indices) < 2))
                indices = (*rest, *step(a, b, c))
            return indices

        try:
            check_inverse(function, (rng.randint(1, 7), rng.randint(1, 5)))
            inverted += 1
        except td.ScheduleError:
            pass
    assert inverted > 150


def test_a_map_takes_symbolic_shapes_and_wide_indices():
    m, n = te.var("m", "int64"), te.var("n", "int64")
    flat = td.IndexMap.from_func(lambda i, j: i * n + j)
    assert str(flat.map_shape((m, n))[0]) in ("m * n", "n * m")
    assert str(flat.inverse((m, n))) == "IndexMap.from_func(lambda v0: (v0 // n, v0 % n))"
    assert numbers(td.IndexMap.from_func(lambda i, j: i * 70000 + j).map_shape((70000, 70000))) == [70000**2]


def test_a_map_that_cannot_be_used_says_why():
    for action, reason in [
        (lambda: td.IndexMap.from_func(lambda *i: i), "ndim"),
        (lambda: td.IndexMap.from_func(lambda i: i).map_indices([1, 2]), "takes 1 indices, but there are 2"),
        (lambda: td.IndexMap.from_func(lambda i: i - 1).map_shape([4]), "may be negative"),
        (lambda: td.IndexMap.from_func(lambda i: i * 0.5).map_shape([4]), "gives integers"),
        (lambda: td.IndexMap.from_func(lambda i: i // 2).inverse([4]), "several indices to one"),
        (lambda: td.IndexMap.from_func(lambda i: (i // 4, i % 4)).inverse([7]), "leaves padding"),
    ]:
        with pytest.raises(td.ScheduleError, match=reason):
            action()


# transform_layout


def stages(m=5, n=10):
    A = te.placeholder((m, n), name="A")
    B = te.compute((m, n), lambda i, j: A[i, j] * 2, name="B")
    C = te.compute((m, n), lambda i, j: B[i, j] - B[m - 1 - i, n - 1 - j] * 3, name="C")
    return td.Schedule(te.create_prim_func([A, C]))


def expected(a):
    return a * 2 - a[::-1, ::-1] * 6


def laid_out(array, function, shape, padding):
    result = np.full(shape, padding, array.dtype)
    for point in np.ndindex(*array.shape):
        result[function(*point)] = array[point]
    return result


@pytest.mark.parametrize(("function", "shape"), MAPS)
def test_inputs_temporaries_and_outputs_are_laid_out_anew(run, target, function, shape):
    sch = stages()
    sch.transform_layout("B", ("read", 0), function, pad_value=0)
    sch.transform_layout("B", "B", function, pad_value=0)
    sch.transform_layout("C", ("write", 0), td.IndexMap.from_func(function), pad_value=-7.5)
    a, c = values(5, 10), values(*shape)
    run(launched(sch, target), target, laid_out(a, function, shape, np.nan), c)
    np.testing.assert_array_equal(c, laid_out(expected(a), function, shape, -7.5))


def test_padding_is_left_alone_or_computed_from_its_indices(run, target):
    for pad_value, padding in [(None, [5, 5]), (lambda i, j, k: j * 10 + k, [22, 23])]:
        sch = stages()
        output = list(sch.mod["main"].buffer_map.values())[1]
        sch.transform_layout("C", output, lambda *i: (*i[:-1], i[-1] // 4, i[-1] % 4), pad_value)
        a, c = values(5, 10), np.full((5, 3, 4), 5, "float32")
        run(launched(sch, target), target, a, c)
        np.testing.assert_array_equal(c.reshape(5, 12), np.hstack([expected(a), [padding] * 5]))


@pytest.mark.parametrize("shape", [(5, 10), (1, 1), (3, 0)])
def test_symbolic_buffers_are_laid_out_anew(run, target, shape):
    m, n = te.var("m"), te.var("n")
    sch = stages(m, n)
    sch.transform_layout("B", "B", lambda i, j: ((i * n + j) // 8, (i * n + j) % 8))
    sch.transform_layout("C", "C", lambda i, j: (j // 4, i, j % 4), pad_value=1)
    with refused(sch, "no parameter would then give `n` its value"):
        sch.transform_layout("B", "A", lambda i, j: (i, j // 4, j % 4))
    tiles = (-(-shape[1] // 4), shape[0], 4)
    a, c = values(*shape), values(*tiles)
    run(launched(sch, target), target, a, c)
    np.testing.assert_array_equal(c, laid_out(expected(a), lambda i, j: (j // 4, i, j % 4), tiles, 1))


def test_a_map_that_may_not_be_one_to_one_needs_a_promise(run, target):
    sch = stages()
    with refused(sch, "would put several elements in one place"):
        sch.transform_layout("B", "B", lambda i, j: i + j, assume_injective_transform=True)
    for function in [lambda i, j: (i * 100, j // 2), lambda i, j: (i, j * j)]:
        with refused(sch, "may put several elements in one place.*assume_injective_transform"):
            sch.transform_layout("B", "B", function)
    sch.transform_layout("B", "B", lambda i, j: (i, j * j), assume_injective_transform=True)
    a, c = values(5, 10), values(5, 10)
    run(launched(sch, target), target, a, c)
    np.testing.assert_array_equal(c, expected(a))


def test_a_buffer_that_the_block_lacks_is_refused():
    sch = stages()
    for buffer, reason in [("C", "no buffer `C`.*A, B"), (("read", 1), "has no input 1"), (("in", 0), "read.* or ")]:
        with refused(sch, reason):
            sch.transform_layout("B", buffer, lambda i, j: (j, i))


@T.prim_func
def kernel(A: T.Buffer((6, 8), "float32"), C: T.Buffer((6, 8), "float32")):
    for t in T.thread_binding(6, thread="threadIdx.x"):
        with T.sblock("row"):
            row = T.sblock_alloc_buffer((2, 8), "float32", scope="local")
            left = T.sblock_alloc_buffer((1,), "int32", scope="local")
            with T.sblock("load"):
                T.reads(A[t, 0:8])
                T.writes(row[0, 0:8])
                row[0, 0:8] = A[t, 0:8]
            left[0] = t
            while left[0] > 0:
                if t != 3:
                    for i, j in T.grid(1, 7):
                        with T.sblock("double"):
                            vi, vj = T.axis.remap("SS", [i, j])
                            row[vi, vj] = row[vi, vj] * 2
                left[0] = left[0] - 1
            C[t, 0:8] = row[0, 0:8]


def test_the_primitives_work_under_if_and_while_in_a_kernel(run, gpu):
    sch = td.Schedule(kernel)
    with refused(sch, "lanes of the vector.*no longer lie along the last axis"):
        sch.transform_layout("load", "row", lambda i, j: (j, i))
    sch.transform_block_layout("double", lambda i, j: (j, i))
    sch.pad_einsum("double", [4, 1])
    sch.transform_layout("load", "row", lambda i, j: (j * 2 + i,))
    a, c = values(6, 8), values(6, 8)
    run(sch, gpu, a, c)
    a[:, :7] *= np.array([1, 2, 4, 1, 16, 32], "float32")[:, None]
    np.testing.assert_array_equal(c, a)


def test_a_buffer_with_a_view_or_strides_keeps_its_layout():
    @T.prim_func
    def main(A: T.Buffer((4, 4), "float32"), B: T.Buffer((4, 4), "float32", strides=(8, 1))):
        with T.sblock("B"):
            flat = T.decl_buffer((16,), "float32", A.data)
            B[0, 1] = A[0, 1] + flat[2]

    sch = td.Schedule(main)
    for name, reason in [("A", "through a pointer or a view"), ("B", "strides")]:
        with refused(sch, reason):
            sch.transform_layout("B", name, lambda i, j: (j, i))


# transform_block_layout


@pytest.mark.parametrize(
    ("function", "extents"),
    [
        *[
            (lambda *v, order=order: [v[i] for i in order], [(5, 8, 6)[i] for i in order])
            for order in itertools.permutations(range(3))
        ],
        (lambda i, j, k: (0, i * 8 + j, k), [1, 40, 6]),
        (lambda i, j, k: (k % 3, j // 4, 4 - i, k // 3, j % 4), [3, 2, 5, 2, 4]),
    ],
)
def test_a_product_takes_other_iterators(run, target, function, extents):
    sch = product(5, 8, 6)
    sch.transform_block_layout("C", function)
    assert numbers(sch.get(loop).extent for loop in sch.get_loops("C")) == extents
    check_product(run, sch, target, 5, 8, 6)


@pytest.mark.parametrize("sizes", [(5, 7, 3), (2, 3, 0)])
def test_symbolic_iterators_are_fused(run, target, sizes):
    sch = product(None, None, None)
    rows = sch.get(sch.get_loops("C")[0]).extent
    sch.transform_block_layout("C", lambda i, j, k: (k, j * rows + i))
    check_product(run, sch, target, *sizes)


def test_a_buffer_laid_out_like_its_block_has_plain_indices():
    sch = stages(4, 6)
    sch.transform_layout("B", "B", lambda i, j: (j // 2, i * 2 + j % 2))
    sch.transform_block_layout("B", lambda i, j: (j // 2, i * 2 + j % 2))
    assert "B[v0, v1] = " in sch.mod.script()


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda i, j, k: (i, j * 6 + k), "mixes `.*j` and `.*r`"),
        (lambda i, j, k: (i, k), "several instances may become one"),
        (lambda i, j, k: (i // 2, i % 2, j, k), "may add instances.*pad_einsum"),
        (lambda i, j: (j, i), "takes 2 indices"),
    ],
)
def test_iterators_must_number_the_same_instances(function, reason):
    sch = product(5, 8, 6)
    with refused(sch, reason):
        sch.transform_block_layout("C", function)


def test_an_empty_reduction_does_not_hide_added_instances():
    sch = product(4, 4, 0)
    with refused(sch, "has no values"):
        sch.transform_block_layout("C", lambda i, j, k: (i // 3, i % 3, j, k))


def test_instances_that_depend_on_each_other_keep_their_order(run, target):
    @T.prim_func
    def main(A: T.Buffer((5, 7), "float32")):
        for i, j in T.grid(4, 6):
            with T.sblock("A"):
                vi, vj = T.axis.remap("SS", [i, j])
                A[vi + 1, vj] = A[vi, vj + 1] + 1

    sch = td.Schedule(main)
    with refused(sch, "depend on each other"):
        sch.transform_block_layout("A", lambda i, j: (j, i))
    sch.transform_block_layout("A", lambda i, j: (i * 2 + j // 3, j % 3))
    a, wanted = values(5, 7), values(5, 7)
    run(launched(sch, target), target, a)
    for i in range(4):
        wanted[i + 1, :6] = wanted[i, 1:] + 1
    np.testing.assert_array_equal(a, wanted)


def test_a_block_whose_loops_were_changed_is_refused():
    for change, reason in [
        (lambda sch, loop: sch.split(loop, [None, 2]), "not to a loop of its own"),
        (lambda sch, loop: sch.split(loop, [None, 3]), "has a predicate"),
        (lambda sch, loop: sch.unroll(loop), "has a kind"),
    ]:
        sch = product(4, 4, 4)
        change(sch, sch.get_loops("C")[1])
        with refused(sch, reason):
            sch.transform_block_layout("C", lambda i, j, k: (j, i, k))
        with refused(sch, reason):
            sch.pad_einsum("C", [3, 3, 3])


# pad_einsum


@pytest.mark.parametrize(
    ("multiples", "extents", "blocks"),
    [
        ([4, 4, 4], [8, 8, 8], "A_pad B_pad C C_pad"),
        ([2, 4, 3], [6, 8, 6], "A_pad C C_pad"),
        ([1, 1, 7], [5, 8, 7], "A_pad B_pad C"),
        ([5, 1, 2], [5, 8, 6], "C"),
    ],
)
def test_only_the_operands_that_grow_are_copied(run, target, multiples, extents, blocks):
    sch = product(5, 8, 6)
    loops = sch.get_loops("C")
    sch.pad_einsum("C", multiples)
    assert numbers(sch.get(loop).extent for loop in loops) == extents
    assert [sch.get(block).name for block in sch.get_child_blocks("root")] == blocks.split()
    check_product(run, sch, target, 5, 8, 6)


def test_a_padded_block_may_add_to_its_output_and_read_one_buffer_twice(run, target):
    @T.prim_func
    def main(A: T.Buffer((7, 9), "int32"), C: T.Buffer((6, 6), "int32")):
        for i, j, k in T.grid(5, 3, 9):
            with T.sblock("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                C[vi, vj] = C[vi, vj] - A[vi, vk] * (A[vj, vk] + 1)

    sch = td.Schedule(main)
    sch.pad_einsum("C", [4, 4, 4])
    a, c, wanted = values(7, 9, dtype="int32"), values(6, 6, dtype="int32"), values(6, 6, dtype="int32")
    run(launched(sch, target), target, a, c)
    wanted[:5, :3] -= a[:5] @ (a[:3] + 1).T
    np.testing.assert_array_equal(c, wanted)


@pytest.mark.parametrize(
    ("reduce", "reason"),
    [
        (lambda A, i, r: te.max(A[i, r], r), "over zeros may change `C`"),
        (lambda A, i, r: te.sum(A[i, r] + 1, r), "over zeros may change `C`"),
        (lambda A, i, r: te.sum(te.exp(A[i, r]), r), "over zeros may change `C`"),
        (lambda A, i, r: te.sum(A[i, r] * A[i, 0], r), "over zeros may change `C`"),  # zero times infinity
        (lambda A, i, r: te.sum(A[i, r + 1], r), "not a plain iterator.*reindex"),
    ],
)
def test_a_reduction_that_zeros_would_change_is_padded_only_across(run, reduce, reason):
    A, r = te.placeholder((5, 7), name="A"), te.reduce_axis((0, 6), "r")
    function = te.create_prim_func([A, te.compute((5,), lambda i: reduce(A, i, r), name="C")])
    sch = td.Schedule(function)
    with refused(sch, reason):
        sch.pad_einsum("C", [4, 4])
    with refused(sch, "for each of its 2 iterators"):
        sch.pad_einsum("C", [4, 0])
    sch.pad_einsum("C", [4, 1])
    a, c, wanted = -abs(values(5, 7)) / 64, values(5), values(5)
    run(sch, "llvm", a, c)
    run(function, "llvm", a, wanted)
    np.testing.assert_allclose(c, wanted, rtol=1e-6)


def test_a_spatial_iterator_that_indexes_no_output_is_not_padded():
    @T.prim_func
    def product(A: T.Buffer((3, 4), "int32"), B: T.Buffer((4, 1), "int32"), C: T.Buffer((3,), "int32")):
        for i, j, k in T.grid(3, 1, 4):
            with T.sblock("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    C[vi] = 0
                C[vi] += A[vi, vk] * B[vk, vj]

    with pytest.raises(td.ScheduleError, match="neither an index of `C` nor a reduction"):
        td.Schedule(product).pad_einsum("C", [1, 2, 1])
