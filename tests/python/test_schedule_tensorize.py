"""blockize and tensorize against NumPy, and the reason for each refusal."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest
from tiles import check_product, launched, product, refused, values

import treadle as td
from treadle import te
from treadle.script import tirx as T


def tiled(sch, sizes=(2, 4, 3)):
    """Returns the three outer loops of the product, and the three inner ones."""
    outer, inner = zip(
        *(sch.split(loop, [None, n]) for loop, n in zip(sch.get_loops("C"), sizes, strict=True)), strict=True
    )
    sch.reorder(*outer, *inner)
    return [*outer, *inner]


def update(dtype="float32", scope="global"):
    @T.prim_func
    def main(a: T.Buffer((2, 3), dtype, scope=scope), b: T.Buffer((4, 3), dtype), c: T.Buffer((2, 4), dtype)):
        for i, j, k in T.grid(2, 4, 3):
            with T.sblock("update"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                c[vi, vj] = c[vi, vj] + a[vi, vk] * b[vj, vk]

    return main


def by_vectors(dtype="float32"):
    @T.prim_func
    def main(a: T.Buffer((2, 3), dtype), b: T.Buffer((4, 3), dtype), c: T.Buffer((2, 4), dtype)):
        for k, i in T.grid(3, 2):
            column = T.Shuffle([b[0, k], b[1, k], b[2, k], b[3, k]], [0, 1, 2, 3])
            c.vstore([i, 0], c.vload([i, 0], f"{dtype}x4") + T.Broadcast(a[i, k], 4) * column)

    return main


@T.prim_func
def by_views(x: T.handle, y: T.handle, z: T.handle):
    sa, sb, sc = T.int32(), T.int32(), T.int32()
    a = T.match_buffer(x, (2, 3), strides=[sa, 1], offset_factor=1)
    b = T.match_buffer(y, (4, 3), strides=[sb, 1], offset_factor=1)
    c = T.match_buffer(z, (2, 4), strides=[sc, 1])
    with T.sblock("root"):
        flat_a = T.decl_buffer((sa + 3,), "float32", a.data, elem_offset=a.elem_offset)
        flat_b = T.decl_buffer((b.elem_offset + sb * 3 + 3,), "float32", b.data)
        flat_c = T.decl_buffer((sc + 4,), "float32", c.data)
        for i, j, k in T.grid(2, 4, 3):
            flat_c[i * sc + j] += flat_a[i * sa + k] * flat_b[b.elem_offset + j * sb + k]


@T.prim_func
def by_c(x: T.handle, y: T.handle, z: T.handle):
    sa, sb, sc = T.int32(), T.int32(), T.int32()
    a = T.match_buffer(x, (2, 3), strides=[sa, 1], offset_factor=1)
    b = T.match_buffer(y, (4, 3), strides=[sb, 1], offset_factor=1)
    c = T.match_buffer(z, (2, 4), strides=[sc, 1], offset_factor=1)
    with T.sblock("root"):
        T.reads(a[0:2, 0:3], b[0:4, 0:3], c[0:2, 0:4])
        T.writes(c[0:2, 0:4])
        T.call_extern("void", "add_row", c.access_ptr("rw"), a.data, a.elem_offset, b.access_ptr("r"), sb)
        rows = T.tvm_access_ptr(T.type_annotation("float32"), b.data, b.elem_offset, sb * 4, 1)
        T.call_extern("void", "add_row", c.access_ptr("rw", offset=sc), a.data, a.elem_offset + sa, rows, sb)


td.TensorIntrin.register("vectors", update(), by_vectors(), override=True)
td.TensorIntrin.register("views", update(), by_views, override=True)
td.TensorIntrin.register("c", update(), by_c, override=True)


@pytest.fixture(scope="module")
def add_row(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    source = """void add_row(float* c, const float* a, int offset, const float* b, int stride) {
      for (int j = 0; j < 4; ++j) for (int k = 0; k < 3; ++k) c[j] += a[offset + k] * b[j * stride + k];
    }"""
    library = tmp_path_factory.mktemp("c") / "add_row.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, text=True, check=True)
    ctypes.CDLL(library, ctypes.RTLD_GLOBAL)


def copying(shape, size, scope="global"):
    """An intrinsic that copies a row of `size` with memcpy, and a schedule of `B = A; C = -B`."""

    @T.prim_func
    def description(a: T.Buffer((size,), "float32"), b: T.Buffer((size,), "float32", scope=scope)):
        for i in range(size):
            b[i] = a[i]

    @T.prim_func
    def implementation(a: T.Buffer((size,), "float32"), b: T.Buffer((size,), "float32", scope=scope)):
        T.evaluate(T.call_extern("handle", "memcpy", b.data, a.access_ptr("r"), T.int64(size * 4)))

    A = te.placeholder(shape, name="A")
    B = te.compute(shape, lambda i, j: A[i, j], name="B")
    C = te.compute(shape, lambda i, j: -B[i, j], name="C")
    td.TensorIntrin.register("copy", description, implementation, override=True)
    return td.Schedule(te.create_prim_func([A, C]))


# blockize


@pytest.mark.parametrize("depth", range(6))
@pytest.mark.parametrize("sizes", [(4, 8, 6), (5, 7, 10)])
def test_a_block_of_any_loop_keeps_a_product(run, target, sizes, depth):
    sch = product(*sizes)
    sch.blockize(tiled(sch)[depth])
    check_product(run, sch, target, *sizes)


@pytest.mark.parametrize("sizes", [(5, 7, 10), (3, 2, 0)])
def test_a_block_of_symbolic_tiles_runs_its_init_even_for_an_empty_sum(run, target, sizes):
    sch = product(None, None, None)
    sch.blockize(tiled(sch)[3])
    check_product(run, sch, target, *sizes)


def test_the_new_block_has_an_iterator_for_each_tile_and_takes_the_init():
    sch = product(5, 8, 9)
    outer = sch.get(sch.blockize(tiled(sch)[3]))
    assert outer.name == "C_o"
    assert [int(extent) for _, extent, *_ in outer.iterators] == [3, 2, 3]
    assert [sch.get(block).name for block in sch.get_child_blocks("C_o")] == ["C_init", "C"]
    assert sch.get("C").init is None


def test_iterators_of_one_value_can_be_left_out():
    sch = product(5, 8, 9)
    assert len(sch.get(sch.blockize(sch.get_loops("C")[1], preserve_unit_iters=False)).iterators) == 1


def test_a_tile_inside_an_uneven_tile_keeps_its_guard(run, target):
    sch = product(13, 3, 11)
    i, _, k = sch.get_loops("C")
    sch.split(sch.split(k, [None, 5])[1], [None, 2])
    sch.blockize(sch.split(sch.split(i, [None, 6])[1], [None, 4])[1])
    sch.blockize(sch.get_loops("C")[-1])
    check_product(run, sch, target, 13, 3, 11)


def test_a_run_of_fused_loops_becomes_a_block(run, target):
    sch = product(5, 3, 4)
    sch.blockize(sch.split(sch.fuse(*sch.get_loops("C")[:2]), [None, 4])[1])
    check_product(run, sch, target, 5, 3, 4)


def test_part_of_a_reduction_that_is_no_tile_must_lose_its_init_first():
    sch = product(5, 3, 4)
    inner = sch.split(sch.fuse(*sch.get_loops("C")), [None, 7])[1]
    with refused(sch, "also reduces over.*decompose_reduction"):
        sch.blockize(inner)


def stages():
    A = te.placeholder((7, 12), name="A")
    B = te.compute((7, 12), lambda i, j: A[i, j] * 2, name="B")
    C = te.compute((7, 12), lambda i, j: te.if_then_else(j > 0, B[i, j - 1], 0.0) - B[i, j], name="C")
    D = te.compute((7, 12), lambda i, j: C[i, j] + 1, name="D")
    return td.Schedule(te.create_prim_func([A, D]))


def check_stages(run, sch, target):
    a, d = values(7, 12), values(7, 12)
    run(launched(sch, target), target, a, d)
    np.testing.assert_array_equal(d, 1 - np.diff(a * 2, prepend=0))


def test_a_tile_with_a_halo_becomes_a_block(run, target):
    sch = stages()
    sch.compute_at("B", sch.split(sch.get_loops("C")[1], [None, 4])[0])
    sch.blockize(sch.get_loops("B")[-1])
    check_stages(run, sch, target)


@pytest.mark.parametrize("is_fused", [False, True])
def test_adjacent_blocks_become_one(run, target, is_fused):
    sch = stages()
    if is_fused:
        sch.compute_at("B", sch.get_loops("C")[0])
    outer = sch.blockize([sch.get_block("B"), sch.get_block("C")])
    assert [sch.get(block).name for block in sch.get_child_blocks(outer)] == ["B", "C"]
    assert len(sch.get(outer).iterators) == is_fused
    check_stages(run, sch, target)


def test_blocks_with_another_between_them_are_refused():
    sch = stages()
    with refused(sch, "block `C` lies among them"):
        sch.blockize([sch.get_block("B"), sch.get_block("D")])
    sch.blockize(sch.get_loops("B")[1])
    with refused(sch, "not inside the same block"):
        sch.blockize([sch.get_block("B"), sch.get_block("C")])
    with refused(sch, "no blocks"):
        sch.blockize([])


# tensorize


@pytest.mark.parametrize("intrinsic", ["vectors", "views"])
@pytest.mark.parametrize("decomposes", [False, True])
def test_an_intrinsic_updates_each_tile(run, target, intrinsic, decomposes):
    sch = product(6, 8, 9)
    loops = tiled(sch)
    if decomposes:
        sch.decompose_reduction("C", loops[2])
    sch.tensorize(loops[3], intrinsic)
    assert "T.match_buffer" in sch.mod.script()
    check_product(run, sch, target, 6, 8, 9)


@pytest.mark.parametrize("intrinsic", ["vectors", "views"])
def test_loops_around_an_intrinsic_can_be_scheduled_further(run, target, intrinsic):
    sch = product(10, 8, 12)
    i, j, k, inner, *_ = tiled(sch)
    sch.tensorize(sch.blockize(inner), intrinsic)
    (i0, i1), (k0, k1) = sch.split(i, [None, 2]), sch.split(k, [None, 3])
    sch.reorder(j, k0, i1, k1)
    sch.decompose_reduction("C_o", k0)
    with refused(sch, "reduces over it"):
        sch.parallel(k1)
    if target != "llvm":
        sch.bind(i0, "blockIdx.x")
        sch.bind(j, "threadIdx.x")
    else:
        sch.parallel(i0)
    check_product(run, sch, target, 10, 8, 12)


def test_a_c_function_is_given_each_tile_on_many_threads(run, add_row):
    sch = product(6, 8, 9)
    i, j, k, inner, *_ = tiled(sch)
    sch.tensorize(inner, "c")
    sch.reorder(j, k, i)
    sch.parallel(j)
    check_product(run, sch, "llvm", 6, 8, 9)


@pytest.mark.parametrize("sizes", [(5, 7, 10), (1, 1, 1), (4, 8, 0)])
def test_a_padded_symbolic_product_takes_an_intrinsic(run, target, sizes):
    sch = product(None, None, None)
    sch.pad_einsum("C", [2, 4, 3])
    sch.tensorize(tiled(sch)[3], "views")
    check_product(run, sch, target, *sizes)


def test_a_cached_operand_shrinks_to_a_tile_of_each_thread(run, target):
    td.TensorIntrin.register("local", update(scope="local"), by_views, override=True)
    sch = product(64, 8, 900)
    i, _, k, inner, *_ = tiled(sch)
    sch.compute_at(sch.cache_read("C", 0, "local"), k)
    sch.tensorize(inner, "local")
    sch.bind(i, "threadIdx.x") if target != "llvm" else sch.parallel(i)
    executable = check_product(run, sch, target, 64, 8, 900)
    tile = "A_local[8]" if target.startswith("vulkan") else "A_local[6]"  # GLSL's arrays fill whole vectors
    assert tile in executable.source if target != "llvm" else "treadle_allocate" not in executable.source


def test_an_intrinsic_is_given_the_padded_stride_of_a_tile_that_threads_fetch_together(run, gpu):
    td.TensorIntrin.register("shared", update(scope="shared"), by_views, override=True)
    sch = product(8, 16, 9)
    i, j, k, inner, *_ = tiled(sch)
    sch.bind(i, "blockIdx.x")
    sch.bind(j, "threadIdx.x")
    fetch = sch.cache_read("C", 0, "shared")
    sch.compute_at(fetch, k)
    sch.bind(sch.split(sch.fuse(*sch.get_loops(fetch)[-2:]), [None, 4])[1], "threadIdx.x")
    sch.storage_align(fetch, 0, 0, 4, 1)
    sch.tensorize(inner, "shared")
    assert "A_shared[8]" in check_product(run, sch, gpu, 8, 16, 9).source


def test_a_temporary_that_a_c_function_fills_belongs_to_each_iteration(run):
    sch = copying((50, 4000), 8, "local")
    outer, _ = sch.split(sch.get_loops("C")[1], [None, 8])
    sch.compute_at("B", outer)
    sch.set_scope("B", 0, "local")
    sch.tensorize(sch.get_loops("B")[-1], "copy")
    sch.parallel(outer)
    a, c = values(50, 4000), values(50, 4000)
    run(sch, "llvm", a, c)
    np.testing.assert_array_equal(c, -a)


def test_a_description_with_an_init_replaces_a_whole_reduction(run, target):
    @T.prim_func
    def implementation(a: T.Buffer((2, 3), "float32"), b: T.Buffer((4, 3), "float32"), c: T.Buffer((2, 4), "float32")):
        for i, j in T.grid(2, 4):
            c[i, j] = a[i, 0] * b[j, 0] + a[i, 1] * b[j, 1] + a[i, 2] * b[j, 2]

    td.TensorIntrin.register("whole", product(2, 4, 3).mod["main"], implementation, override=True)
    sch = product(6, 8, 6)
    inner = tiled(sch)[3]
    with refused(sch, "starts a reduction afresh"):
        sch.tensorize(inner, "whole")
    sch = product(6, 8, 3)
    sch.tensorize(tiled(sch)[3], "whole")
    assert "init" not in sch.mod.script()
    check_product(run, sch, target, 6, 8, 3)


def scaling():
    """Registers `b = a * s` on rows of any length."""

    @T.prim_func
    def description(x: T.handle, y: T.handle, s: T.float32):
        n = T.int32()
        a, b = T.match_buffer(x, (n,)), T.match_buffer(y, (n,))
        for i in range(n):
            b[i] = a[i] * s

    @T.prim_func
    def implementation(x: T.handle, y: T.handle, s: T.float32):
        n = T.int32()
        a, b = T.match_buffer(x, (n,)), T.match_buffer(y, (n,))
        for i in range(n):
            with T.sblock("B"):
                v = T.axis.spatial(n, n - 1 - i)
                b[v] = a[v] * s

    td.TensorIntrin.register("scale", description, implementation, override=True)
    return "scale"


def test_a_description_takes_its_sizes_and_scalars_from_the_block(run, target):
    sch = stages()
    sch.tensorize(sch.get_loops("B")[1], scaling())
    check_stages(run, sch, target)


def test_an_intrinsic_works_under_if_and_while_in_a_kernel(run, gpu):
    @T.prim_func
    def main(A: T.Buffer((6, 4, 5), "float32"), B: T.Buffer((6, 4, 5), "float32")):
        for t in T.thread_binding(6, thread="threadIdx.x"):
            row = T.alloc_buffer((1,), "int32", scope="local")
            row[0] = 0
            while row[0] < 4:
                r: T.let = row[0]
                if t != 2:
                    for j in range(5):
                        with T.sblock("B"):
                            vt, vr, vj = T.axis.spatial(6, t), T.axis.spatial(4, r), T.axis.spatial(5, j)
                            B[vt, vr, vj] = A[vt, vr, vj] * 3
                row[0] = r + 1

    sch = td.Schedule(main)
    sch.tensorize(sch.get_loops("B")[-1], scaling())
    a, b = values(6, 4, 5), np.zeros((6, 4, 5), "float32")
    run(sch, gpu, a, b)
    np.testing.assert_array_equal(b, a * 3 * (np.arange(6) != 2)[:, None, None])


@pytest.mark.parametrize(
    ("sizes", "dtype", "tile", "reason"),
    [
        ((6, 8, 9), "int32", (2, 4, 3), "`C` holds int32, but the description's `c` holds float32"),
        ((6, 8, 9), "float32", (2, 2, 3), "of 2 steps where the description has a loop `j` of 4 steps"),
        ((6, 8, 10), "float32", (2, 4, 3), "the guard `.* < 10`.*pad_einsum"),
        ((None, 8, 9), "float32", (2, 4, 3), "the guard `.* < m`"),
    ],
)
def test_another_type_extent_or_a_guard_is_no_match(sizes, dtype, tile, reason):
    sch = product(*sizes, dtype)
    inner = tiled(sch, tile)[3]
    with refused(sch, reason):
        sch.tensorize(inner, "vectors")


@pytest.mark.parametrize(
    ("term", "reason"),
    [
        (lambda A, B, i, j, r: A[i, r] * B[r, j], "does not follow the description's `b.*transform_layout"),
        (lambda A, B, i, j, r: A[i, r * 2] * B[j, r], "does not follow the description's `a.* on axis 1"),
        (lambda A, B, i, j, r: A[i, r] - B[j, r], "where the description has the float32 `a.* \\* b"),
        (lambda A, B, i, j, r: A[i, r] * B[j, r] * 2, "where the description has"),
    ],
)
def test_another_computation_is_no_match(term, reason):
    A, B, r = te.placeholder((12, 12), name="A"), te.placeholder((12, 12), name="B"), te.reduce_axis((0, 6), "r")
    C = te.compute((6, 8), lambda i, j: te.sum(term(A, B, i, j, r), r), name="C")
    sch = td.Schedule(te.create_prim_func([A, B, C]))
    inner = tiled(sch)[3]
    with refused(sch, reason):
        sch.tensorize(inner, "vectors")


def test_one_buffer_of_the_description_is_one_tile():
    @T.prim_func
    def square(a: T.Buffer((4,), "float32"), b: T.Buffer((4,), "float32")):
        for i in range(4):
            b[i] = a[i] * a[i]

    td.TensorIntrin.register("square", square, square, override=True)
    A, B = te.placeholder((5,), name="A"), te.placeholder((5,), name="B")
    for other, reason in [(lambda i: B[i], "would be both `A` and `B`"), (lambda i: A[i + 1], "does not follow")]:
        sch = td.Schedule(te.create_prim_func([A, B, te.compute((4,), lambda i: A[i] * other(i), name="C")]))  # noqa: B023
        with refused(sch, reason):
            sch.tensorize(sch.get_loops("C")[0], "square")


def test_operands_must_not_overlap_whatever_the_block_declares():
    @T.prim_func
    def main(A: T.Buffer((9,), "float32")):
        for i in range(8):
            with T.sblock("A"):
                v = T.axis.spatial(8, i)
                T.reads()
                A[v + 1] = A[v] * 2

    sch = td.Schedule(main)
    with refused(sch, "may overlap in `A`"):
        sch.tensorize(sch.get_loops("A")[0], scaling())


def test_an_operand_must_be_in_the_described_scope():
    sch = copying((3, 8), 8, "local")
    with refused(sch, "`B` is in global memory, but the description's `b` is in local.*set_scope"):
        sch.tensorize(sch.get_loops("B")[1], "copy")


def test_a_pointer_to_a_compact_operand_is_not_given_a_strided_tile(build):
    @T.prim_func
    def compact(a: T.Buffer((2, 3), "float32"), b: T.Buffer((4, 3), "float32"), c: T.Buffer((2, 4), "float32")):
        T.call_extern("void", "add_tile", a.data)

    td.TensorIntrin.register("compact", update(), compact, override=True)
    sch = product(6, 8, 9)
    inner = tiled(sch)[3]
    reason = "axis 0 of its `a` to have a stride of 3, but in `A.*` that is 9"
    with refused(sch, reason):
        sch.tensorize(inner, "compact")
    sch.cache_read("C", 0, "global")
    sch.tensorize(inner, "compact")
    with pytest.raises(td.ProgramError, match=reason):
        build(sch, "llvm")


def test_intrinsics_are_registered_once_with_equal_signatures():
    td.ir.assert_structural_equal(td.TensorIntrin.get("views").impl, by_views)
    assert td.TensorIntrin.get("absent", allow_missing=True) is None
    with pytest.raises(td.ScheduleError, match="no intrinsic named `absent`"):
        td.TensorIntrin.get("absent")
    with pytest.raises(td.ProgramError, match=r"(?s)already.*override=True"):
        td.TensorIntrin.register("views", update(), by_views)
    with pytest.raises(td.ProgramError, match=r"`a` is int32\[2, 3\] in the description, but float32\[2, 3\]"):
        td.TensorIntrin.register("other", update("int32"), by_views)
