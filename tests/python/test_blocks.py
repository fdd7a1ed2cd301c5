"""How blocks are lowered: where inits run, and where temporaries live and how large they are."""

import numpy as np
import pytest

import treadle as td
from treadle import _core, te
from treadle.script import tirx as T


def values(*shape):
    return np.random.default_rng(sum(shape)).integers(-99, 99, shape).astype("float32")


def allocations(function, target="llvm"):
    """For each temporary: its shape, its scope and the loops around it, once the blocks are gone."""
    steps = {}
    module = td.IRModule({"main": function})
    _core.compile(module, target, auto_schedule=False, verify=True, observer=steps.setdefault)
    found = {}

    def visit(stmt, loops):
        if stmt.kind == "Allocate":
            found[stmt.buffer.name] = ([extent.value for extent in stmt.buffer.shape], stmt.buffer.scope(), loops)
        inner = [*loops, stmt.var.name] if stmt.kind == "For" else loops
        for child in stmt.body if stmt.kind == "Seq" else [getattr(stmt, "body", getattr(stmt, "then", None))]:
            if child is not None:
                visit(child, inner)

    visit(steps["remove_blocks"].body, [])
    return found


def test_a_triangular_reduction_is_initialised_once(target, run):
    @T.prim_func
    def main(A: T.Buffer((3, 3), "float32"), Out: T.Buffer((3,), "float32")):
        for i in range(3):
            for p in range(i + 1):
                for q in range(p + 1):
                    with T.sblock("Out"):
                        vi, vp, vq = T.axis.spatial(3, i), T.axis.reduce(3, p), T.axis.reduce(3, q)
                        with T.init():
                            Out[vi] = 0.0
                        Out[vi] = Out[vi] + A[vp, vq]

    out = values(3)
    run(main, target, np.arange(1, 10, dtype="float32").reshape(3, 3), out)
    np.testing.assert_array_equal(out, [1, 10, 34])


def test_an_init_keeps_only_the_spatial_part_of_the_predicate(run):
    @T.prim_func
    def main(A: T.Buffer((5, 8), "float32"), B: T.Buffer((8,), "float32")):
        for k, j0, j1 in T.grid(5, 2, 4):
            with T.sblock("B"):
                vk, vj = T.axis.reduce(5, k), T.axis.spatial(6, j0 * 4 + j1)
                T.where(k >= 2 and j0 * 4 + j1 < 6)
                with T.init():
                    B[vj] = 0.0
                B[vj] = B[vj] + A[vk, vj]

    a, b = values(5, 8), values(8)
    expected = np.concatenate([a[2:, :6].sum(0), b[6:]])
    run(main, "llvm", a, b)
    np.testing.assert_array_equal(b, expected)


def test_a_write_cache_lives_across_the_outer_reduction_loop(run):
    @T.prim_func
    def main(A: T.Buffer((8, 6), "float32"), B: T.Buffer((6,), "float32")):
        Cache = T.sblock_alloc_buffer((6,), "float32", scope="local")
        for k0, j in T.grid(2, 6):
            for k1 in range(4):
                with T.sblock("Cache"):
                    vj, vk = T.axis.spatial(6, j), T.axis.reduce(8, k0 * 4 + k1)
                    with T.init():
                        Cache[vj] = 0.0
                    Cache[vj] = Cache[vj] + A[vk, vj]
            B[j] = Cache[j]

    assert allocations(main) == {"Cache": ([6], "local", [])}
    a, b = values(8, 6), values(6)
    run(main, "llvm", a, b)
    np.testing.assert_array_equal(b, a.sum(0))


def test_a_temporary_that_carries_values_is_not_shrunk(target, run):
    @T.prim_func
    def main(A: T.Buffer((5,), "float32"), B: T.Buffer((5,), "float32")):
        Twice = T.sblock_alloc_buffer((5,), "float32")
        for i in range(5):
            Twice[i] = 2 * A[i]
            if i >= 2:
                B[i] = Twice[i] + Twice[i - 2]

    assert allocations(main) == {"Twice": ([5], "global", [])}
    b = np.zeros(5, "float32")
    run(main, target, np.arange(1, 6, dtype="float32"), b)
    np.testing.assert_array_equal(b, [0, 0, 8, 12, 16])


def test_a_temporary_that_is_only_partly_rewritten_keeps_the_rest(run):
    @T.prim_func
    def main(A: T.Buffer((3, 4), "float32"), B: T.Buffer((3, 4), "float32")):
        Row = T.sblock_alloc_buffer((4,), "float32")
        for i in range(3):
            for j in range(4):
                if i == 0 or j % 2 == 1:
                    Row[j] = A[i, j]
            for j in range(4):
                B[i, j] = Row[j]

    assert allocations(main) == {"Row": ([4], "global", [])}
    a, b = values(3, 4), values(3, 4) + 1
    run(main, "llvm", a, b, auto_schedule=False)
    np.testing.assert_array_equal(b, np.where(np.arange(4) % 2, a, a[0]))


def test_shrinking_follows_real_accesses_and_not_declared_regions(run):
    @T.prim_func
    def main(A: T.Buffer((30,), "float32"), B: T.Buffer((28,), "float32")):
        Tile = T.sblock_alloc_buffer((30,), "float32")
        for i in range(4):
            for j in range(9):
                Tile[i * 7 + j] = A[i * 7 + j] * 2
            for j in range(7):
                with T.sblock("B"):
                    v = T.axis.spatial(28, i * 7 + j)
                    T.reads(Tile[v])
                    B[v] = Tile[v] - Tile[v + 2]

    assert allocations(main) == {"Tile": ([9], "global", ["i"])}
    a, b = values(30), values(28)
    run(main, "llvm", a, b, auto_schedule=False)
    np.testing.assert_array_equal(b, 2 * (a[:-2] - a[2:]))


def test_each_scope_is_shrunk_to_those_who_share_it(run, gpu):
    @T.prim_func
    def main(A: T.Buffer((4, 32, 3), "float32"), B: T.Buffer((4, 32, 3), "float32")):
        Global = T.sblock_alloc_buffer((4, 32, 3), "float32")
        Shared = T.sblock_alloc_buffer((4, 32, 3), "float32", scope="shared")
        Local = T.sblock_alloc_buffer((4, 32, 3), "float32", scope="local")
        for b in T.thread_binding(4, thread="blockIdx.x"):
            for t in T.thread_binding(32, thread="threadIdx.x"):
                for k in range(3):
                    Shared[b, t, k] = A[b, t, k]
                    Local[b, t, k] = A[b, t, k] * 2
            for t in T.thread_binding(32, thread="threadIdx.x"):
                for k in range(3):
                    Global[b, t, k] = Shared[b, 31 - t, k] + Local[b, t, 2 - k]
                    B[b, t, k] = Global[b, t, k]

    assert allocations(main, "cuda") == {
        "Global": ([4, 32, 3], "global", []),
        "Shared": ([1, 32, 3], "shared", ["b"]),
        "Local": ([1, 1, 3], "local", ["b"]),
    }
    a, b = values(4, 32, 3), values(4, 32, 3) + 1
    run(main, gpu, a, b)
    np.testing.assert_array_equal(b, a[:, ::-1] + 2 * a[:, :, ::-1])


def test_storage_align_pads_the_shrunk_buffer(run):
    @T.prim_func
    def main(A: T.Buffer((12, 5), "float32"), B: T.Buffer((12, 5), "float32")):
        Tile = T.sblock_alloc_buffer((12, 5), "float32")
        for i in range(3):
            for r, c in T.grid(4, 5):
                with T.sblock("Tile"):
                    T.sblock_attr({"buffer_dim_align": [[0, 0, 8, 1]]})
                    Tile[i * 4 + r, c] = A[i * 4 + r, c]
            for r, c in T.grid(4, 5):
                B[i * 4 + r, c] = Tile[i * 4 + 3 - r, c]

    steps = {}
    _core.compile(td.IRModule({"main": main}), "llvm", auto_schedule=False, observer=steps.setdefault)
    assert [stride.value for stride in steps["remove_blocks"].body.body.buffer.strides] == [9, 1]
    a, b = values(12, 5), values(12, 5) + 1
    run(main, "llvm", a, b, auto_schedule=False)
    np.testing.assert_array_equal(b, a.reshape(3, 4, 5)[:, ::-1].reshape(12, 5))


def test_matched_regions_alias_their_source_and_bind_its_layout(target, run):
    @T.prim_func
    def main(A: T.Buffer((3, 4, 10), "int32")):
        for i in range(3):
            with T.sblock("outer"):
                v = T.axis.spatial(3, i)
                stride, unit = T.int32(), T.int32()
                Part = T.match_buffer(A[v, 1:3, 2:7], (2, 5), "int32", strides=[stride, unit])
                with T.sblock("inner"):
                    Row = T.match_buffer(Part[1, 1:4], (3,), "int32")
                    for j in range(3):
                        Row[j] = stride * 10 + unit + j

    a = np.zeros((3, 4, 10), "int32")
    expected = a.copy()
    expected[:, 2, 3:6] = [101, 102, 103]
    run(main, target, a)
    np.testing.assert_array_equal(a, expected)


@pytest.mark.parametrize("is_viewed", [False, True])
def test_the_data_of_a_match_with_no_layout_must_have_no_gaps(run, is_viewed):
    def copier(width):
        @T.prim_func
        def main(A: T.Buffer((4, width), "int32"), B: T.Buffer((4,), "int32")):
            with T.sblock("copy"):
                Tile = T.match_buffer(A[1:3, 0:2], (2, 2), "int32")
                if is_viewed:
                    Flat = T.decl_buffer((4,), "int32", data=Tile.data)
                    for i in range(4):
                        B[i] = Flat[i]
                else:
                    T.call_extern("handle", "memcpy", B.data, Tile.data, T.int64(16))

        return main

    a, b = np.arange(-3, 5, dtype="int32").reshape(4, 2), np.zeros(4, "int32")
    run(copier(2), "llvm", a, b)
    np.testing.assert_array_equal(b, a[1:3].ravel())
    with pytest.raises(td.ProgramError, match=r"(?s)`data` of `Tile`.*gaps.*strides"):
        td.compile(copier(3))


def test_a_parallel_reduction_loop_is_a_clear_error():
    @T.prim_func
    def main(A: T.Buffer((40,), "float32"), B: T.Buffer((1,), "float32")):
        for k in T.parallel(40):
            with T.sblock("B"):
                v = T.axis.reduce(40, k)
                with T.init():
                    B[0] = 0.0
                B[0] = B[0] + A[v]

    with pytest.raises(td.ProgramError, match=r"(?s)loop `k` cannot run at once.*`B` reduces over it.*serial"):
        td.compile(main)


def repeated_sum(steps):
    @T.prim_func
    def main(A: T.Buffer((2,), "int32"), Y: T.Buffer((2,), "int32")):
        for step, element in T.grid(steps, 2):
            with T.sblock("Y"):
                _, i = T.axis.remap("RS", [step, element])
                with T.init():
                    Y[i] = 0
                Y[i] += A[i]

    return td.Schedule(main)


def test_an_empty_reduction_cannot_be_fused_with_its_elements():
    sch = repeated_sum(0)
    with pytest.raises(td.ScheduleError, match="may have no first step"):
        sch.fuse(*sch.get_loops("Y"))


@pytest.mark.parametrize("steps", [0, 1])
def test_an_empty_reduction_cannot_be_merged_with_its_reader(run, steps):
    @T.prim_func
    def main(A: T.Buffer((1,), "int32"), Y: T.Buffer((), "int32"), Z: T.Buffer((1,), "int32")):
        for step in range(steps):
            with T.sblock("Y"):
                k = T.axis.reduce(steps, step)
                with T.init():
                    Y[()] = 1
                Y[()] += A[k]
        for element in range(steps):
            with T.sblock("Z"):
                i = T.axis.spatial(steps, element)
                Z[i] = Y[()]

    sch = td.Schedule(main)
    loops = [sch.get_loops(name)[0] for name in "YZ"]
    if steps:
        sch.merge(*loops)
    else:
        with pytest.raises(td.ScheduleError, match="may have no first step"):
            sch.merge(*loops)
    y, z = np.full((), 100, "int32"), np.zeros(1, "int32")
    run(sch, "llvm", np.array([-5], "int32"), y, z)
    assert (y, z[0]) == ((-4, -4) if steps else (1, 0))


@pytest.mark.parametrize("factors", [[None, 2], [8, None], [1, 1]])
def test_an_empty_reduction_keeps_its_init_when_it_is_split(run, factors):
    sch = repeated_sum(0)
    sch.split(sch.get_loops("Y")[0], factors)
    y = np.full(2, 100, "int32")
    run(sch, "llvm", np.array([3, -5], "int32"), y)
    assert y.tolist() == [0, 0]


def test_the_init_of_a_reduction_of_one_step_stays_in_its_kernel(run, gpu):
    sch = repeated_sum(1)
    sch.bind(sch.get_loops("Y")[0], "threadIdx.x")
    y = np.full(2, 100, "int32")
    run(sch, gpu, np.array([3, -5], "int32"), y)
    assert y.tolist() == [3, -5]


def test_an_init_gets_a_kernel_if_the_only_thread_loop_is_one_step_of_the_reduction(run, gpu):
    sch = repeated_sum(2)
    sch.bind(sch.split(sch.get_loops("Y")[0], [2, None])[1], "threadIdx.x")
    y = np.full(2, 100, "int32")
    run(sch, gpu, np.array([3, -5], "int32"), y)
    assert y.tolist() == [6, -10]


def column_sums():
    A, k = te.placeholder((2, 33), "int32"), te.reduce_axis((0, 2))
    return td.Schedule(te.create_prim_func([A, te.compute((33,), lambda j: te.sum(A[k, j], k), "Y")]))


def test_an_init_keeps_a_guard_that_a_unit_loop_is_part_of(run):
    sch = column_sums()
    j, k = sch.get_loops("Y")
    outer, inner = sch.split(sch.add_unit_loop(j), [None, 3])
    sch.reorder(sch.fuse(inner, j), k, outer)
    a, y = np.arange(-20, 46, dtype="int32").reshape(2, 33), np.zeros(33, "int32")
    run(sch, "llvm", a, y)
    np.testing.assert_array_equal(y, a.sum(0))


def test_loops_that_mix_a_reduction_with_another_axis_keep_their_order():
    sch = column_sums()
    j, k = sch.get_loops("Y")
    sch.reorder(k, j)
    outer, inner = sch.split(sch.fuse(k, j), [None, 8])
    with pytest.raises(td.ScheduleError, match="mix the reduction of block `Y`"):
        sch.reorder(inner, outer)


def test_an_empty_reduction_keeps_its_init_when_a_unit_loop_inside_is_split(run):
    sch = repeated_sum(0)
    sch.split(sch.add_unit_loop("Y"), [3, None])
    y = np.full(2, 100, "int32")
    run(sch, "llvm", np.array([3, -5], "int32"), y)
    assert y.tolist() == [0, 0]


def test_a_consumer_that_skips_its_load_at_an_edge_is_not_inlined_into_the_producer():
    A = te.placeholder((7,), "int32")
    X = te.compute((7,), lambda i: A[i] * 2, "X")
    sch = td.Schedule(te.create_prim_func([A, te.compute((7,), lambda i: te.if_then_else(i > 0, X[i - 1], -1), "Y")]))
    sch.compute_at("X", sch.get_loops("Y")[0])
    with pytest.raises(td.ScheduleError, match="exactly the elements"):
        sch.reverse_compute_inline("Y")


def test_a_global_total_that_every_block_would_work_out_and_read_is_refused():
    A, k = te.placeholder((4, 6), "int32"), te.reduce_axis((0, 6))
    X = te.compute((4,), lambda i: te.sum(A[i, k], k), "X")
    sch = td.Schedule(te.create_prim_func([A, te.compute((4, 3), lambda i, j: X[i] + j, "Y")]))
    i, j = sch.get_loops("Y")
    sch.bind(j, "blockIdx.x")
    sch.compute_at("X", i)
    sch.cache_read("Y", 0, "local")
    sch.bind(sch.add_unit_loop(i), "blockIdx.y")
    with pytest.raises(td.ProgramError, match=r"`X` that another index of blockIdx\.x writes"):
        td.compile(sch.mod, "cuda")


def test_a_loop_that_repeats_a_reduction_is_not_fused_with_its_steps():
    @T.prim_func
    def twice(A: T.Buffer((3,), "int32"), B: T.Buffer((1,), "int32")):
        for _, k in T.grid(2, 3):
            with T.sblock("B"):
                vk = T.axis.reduce(3, k)
                with T.init():
                    B[0] = 0
                B[0] += A[vk]

    sch = td.Schedule(twice)
    with pytest.raises(td.ScheduleError, match="which repeats block `B`"):
        sch.fuse(*sch.get_loops("B"))
