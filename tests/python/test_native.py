"""The structure of a native kernel: its region, ids, storage and views, and the tools that run while parsing."""

from __future__ import annotations  # a template's annotations name its constants

import textwrap

import numpy as np
import pytest
from hardware import distinct

import treadle as td
from treadle.script import from_source
from treadle.script import tirx as T


def parse(body):
    head = '@T.prim_func\ndef f(A: T.Buffer((4, 8), "int32"), n: T.int32):\n    with T.kernel():\n'
    return from_source(head + textwrap.indent(body, " " * 8))


def test_device_entry_is_a_kernel_to_the_end_of_the_body(run, gpu):
    @T.prim_func
    def later(a: T.handle, k: T.int32):
        n = T.int32()
        A = T.match_buffer(a, (n,), "int32")
        shift = k * 2
        T.device_entry()
        b = T.cta_id([T.ceildiv(n, 32)])
        t = T.thread_id([32])
        if b * 32 + t < n:
            A[b * 32 + t] += shift

    @T.prim_func(name="later")
    def earlier(A: T.Buffer(("n",), "int32"), k: T.int32):
        shift = k * 2
        with T.kernel():
            b = T.cta_id([T.ceildiv(A.shape[0], 32)])
            t = T.thread_id([32])
            with T.cta(), T.thread(b * 32 + t < A.shape[0]):
                A[b * 32 + t] += shift

    td.ir.assert_structural_equal(later, earlier)
    a = distinct(75)
    run(later, gpu, a, -4)
    np.testing.assert_array_equal(a, distinct(75) - 8)


def test_host_code_may_launch_a_kernel_many_times(run, gpu):
    @T.prim_func
    def steps(A: T.Buffer((40,), "int32"), n: T.int32):
        for step in range(n):
            T.device_entry()
            t = T.thread_id([40])
            A[t] = A[t] * 2 + step
        with T.kernel():
            A[T.cta_id([40])] -= 1

    a = distinct(40)
    run(steps, gpu, a, 3)
    np.testing.assert_array_equal(a, distinct(40) * 8 + 3)


@pytest.mark.parametrize(
    ("ids", "blocks", "threads", "cluster"),
    [
        ("T.lane_id()", [], [32], []),
        ("T.thread_id_in_wg()", [], [128], []),
        ("T.warpgroup_id([3]), T.warp_id(), T.thread_id()", [], [384], []),
        ("T.warp_id([2, 3]), T.cta_id([5, 6, 7])", [5, 6, 7], [192], []),
        ("T.cta_id_in_cluster([2])", [2], [], [2, 1, 1]),
        ("T.cluster_id([3, 5]), T.cta_id_in_cluster([2, 2]), T.cta_id()", [6, 10], [], [2, 2, 1]),
        ("T.cluster_id([3]), T.cta_id([12]), T.cta_id_in_cluster()", [12], [], [4, 1, 1]),
        ("T.cta_id([12]), T.cta_id_in_cluster([4]), T.cluster_id()", [12], [], [4, 1, 1]),
    ],
)
def test_ids_fix_the_launch_even_if_they_are_unused(ids, blocks, threads, cluster):
    launch = parse(f"unused = {ids}\nA[0, 0] = 1").body
    for level, extents in {"blockIdx": blocks, "threadIdx": threads}.items():
        assert [int(extent) for axis, _, extent in launch.indices if axis.startswith(level)] == extents
    assert launch.cluster == cluster


def test_the_ids_of_clusters_agree_with_those_of_blocks(run):
    @T.prim_func
    def ids(B: T.Buffer((4, 6, 5), "int32")):
        with T.kernel():
            x, y = T.cta_id([6, 4])
            for k, value in enumerate([*T.cluster_id([3, 2]), *T.cta_id_in_cluster([2, 2]), T.cta_id_in_cluster()]):
                B[y, x, k] = value

    b, (y, x) = np.zeros((4, 6, 5), "int32"), np.indices((4, 6))
    run(ids, "cuda", b)
    np.testing.assert_array_equal(b, np.stack([x // 2, y // 2, x % 2, y % 2, x % 2 + y % 2 * 2], axis=-1))


def test_guards_of_nested_scopes_and_filters_all_hold(run, gpu):
    @T.prim_func
    def chosen(B: T.Buffer((256,), "int32")):
        with T.kernel():
            group, warp, lane = T.warpgroup_id([2]), T.warp_id_in_wg([4]), T.lane_id([32])
            with T.cluster(), T.cta(), T.warpgroup(group == 1), T.warp(T.filter(warp, 1, 3)):
                if T.filter(lane, lane % 5 == 0):
                    B[T.thread_id()] = warp

    b, t = np.zeros(256, "int32"), np.arange(256)
    run(chosen, gpu, b)
    np.testing.assert_array_equal(b, np.where((t >= 160) & (t < 224) & (t % 32 % 5 == 0), t // 32 - 4, 0))


def test_each_thread_loops_on_its_own_with_mutable_scalars(run, gpu):
    @T.prim_func
    def collatz(A: T.Buffer((50,), "int32"), Most: T.Buffer((1,), "int32")):
        with T.kernel():
            t = T.thread_id([50])
            total = T.shared_scalar("int32")
            if t == 0:
                total = 0
            T.cuda.cta_sync()
            value = t + 1
            halvings = T.local_scalar("int32")
            halvings = 0
            while True:
                if value == 1:
                    break
                if value % 2:
                    value = value * 3 + 1
                    continue
                value //= 2
                halvings += 1
            A[t] = halvings
            T.cuda.atomic_add(T.address_of(total), halvings)
            T.cuda.cta_sync()
            if t == 49:
                Most[0] = total

    def halvings(value):
        return 0 if value == 1 else halvings(value * 3 + 1) if value % 2 else 1 + halvings(value // 2)

    a, total, expected = np.zeros(50, "int32"), np.zeros(1, "int32"), [halvings(t + 1) for t in range(50)]
    run(collatz, gpu, a, total)
    assert a.tolist() == expected and total[0] == sum(expected)


def test_views_of_shared_memory_see_the_same_bytes(run, gpu):
    @T.prim_func
    def views(A: T.Buffer((6, 8), "int16"), B: T.Buffer((7, 6), "int32")):
        with T.kernel():
            t = T.thread_id([6])
            S = T.alloc_buffer((6, 8), "int16", scope="shared.dyn", align=16)
            S.vstore([t, 0], A.vload([t, 0], "int16x8"))
            T.cuda.cta_sync()
            B[0, t] = S.view(-1, 4)[t + 3, 1]
            B[1, t] = S.permute(1, 0)[7, t]
            B[2, t] = S.view("int32")[t, 3]
            B[3, t] = T.decl_buffer((6,), "int16", S.data, elem_offset=9)[t]
            B[4, t] = T.decl_buffer((6,), "int32", S.data, byte_offset=20)[t]
            B[5, t] = T.decl_buffer((2,), "int8", S.ptr_to([5 - t, 2]))[1]
            T.cuda.copy_32b(B.ptr_to([6, t]), S.access_ptr("r", offset=t * 2))

    a, b = distinct(6, 8, dtype="int16") * 300, np.zeros((7, 6), "int32")
    run(views, gpu, a, b)
    words = a.view("int32")
    expected = [a.reshape(-1, 4)[3:9, 1], a[:, 7], words[:, 3], a.flat[9:15], words.flat[5:11]]
    np.testing.assert_array_equal(b, [*expected, a.view("int8")[::-1, 5], words.flat[:6]])


def test_a_pool_aligns_its_buffers_and_can_reuse_their_memory(run):
    starts = []

    @T.prim_func
    def carve(A: T.Buffer((20_000,), "int32"), B: T.Buffer((3,), "int32")):
        with T.kernel():
            t = T.thread_id([100])
            pool = T.SMEMPool()
            Flags = pool.alloc((3,), "int8")
            Wide = pool.alloc((1,), "int64")
            Large = pool.alloc((20_000,), "int32", align=128)  # more than a kernel can declare statically
            pool.move_base_to(136)
            Again = pool.alloc((2, 2), "int32", strides=(5, 1))
            starts.extend([*(each.elem_offset for each in (Flags, Wide, Large, Again)), pool.offset])
            pool.commit()
            for i in range(t, 20_000, 100):
                Large[i] = A[i]
            if t == 0:
                Flags[2], Wide[0] = -3, 2**40
            T.cuda.cta_sync()
            if t == 99:
                B[0], B[1], B[2] = Again[1, 1], Large[19_900], Flags[2] + (Wide[0] >> 30)

    assert list(map(int, starts)) == [0, 1, 32, 34, 164]
    a, b = distinct(20_000), np.zeros(3, "int32")
    run(carve, "cuda", a, b)
    assert b.tolist() == [a[8], a[19_900], 1021]


def test_a_reduction_in_one_side_of_a_choice_is_skipped_with_it(run, gpu):
    @T.prim_func
    def sums(A: T.Buffer((64,), "int32"), B: T.Buffer((96,), "int32")):
        with T.kernel():
            t = T.thread_id([96])
            B[t] = T.cuda.warp_sum(A[t]) if t < 64 else -1

    a, b = distinct(64), np.zeros(96, "int32")
    run(sums, gpu, a, b)
    np.testing.assert_array_equal(b, np.repeat([a[:32].sum(), a[32:].sum(), -1], 32))


def test_a_meta_class_keeps_buffers_and_scalars_for_its_inline_methods(run, gpu):
    @T.meta_class
    class Ring:
        def __init__(self, size):
            self.size, self.slots, self.position = size, T.alloc_local((size,), "int32"), T.local_scalar("int32")

        @T.inline
        def start(self):
            T.static_assert(self.size > 1, "a ring needs two slots")
            self.position = 0

        @T.inline
        def push(self, value):
            self.slots[self.position] = value
            self.position += 1
            if self.position == self.size:
                self.position = 0

    @T.prim_func
    def latest(A: T.Buffer((4, 8), "int32")):
        with T.kernel():
            t = T.thread_id([4])
            ring = T.meta_var(Ring(3))
            ring.start()
            for i in range(8):
                ring.push(A[t, i])
            for i in range(3):
                A[t, i] = ring.slots[i]

    a = distinct(4, 8)
    run(latest, gpu, a)
    np.testing.assert_array_equal(a[:, :3], distinct(4, 8)[:, [6, 7, 5]])


@T.jit
def scale(A: T.Buffer((N,), dtype), k: T.int32, *, N: T.constexpr, dtype: T.constexpr = "int32"):  # noqa: F821
    T.device_entry()
    t = T.thread_id([N])
    if dtype == "int32":
        A[t] *= k
    else:
        A[t] /= k


def test_a_template_is_parsed_for_each_value_of_its_constants(run, gpu):
    a, x = distinct(5), distinct(37, dtype="float32")
    run(scale.specialize(N=5), gpu, a, 4)
    run(scale.specialize(N=37, dtype="float32"), gpu, x, 4)
    np.testing.assert_array_equal(a, distinct(5) * 4)
    np.testing.assert_array_equal(x, distinct(37) / 4)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: scale.specialize(), "needs a value for `N`"),
        (lambda: scale.specialize(N=4, k=2), "no `T.constexpr` parameter `k`"),
        (lambda: td.compile(scale, target="cuda"), "specialize"),
    ],
)
def test_a_template_must_be_given_just_its_constants(use, message):
    with pytest.raises(td.Error, match=message):
        use()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("T.device_entry()", "a kernel cannot be inside another"),
        ("T.thread_id(32)", "a list of one to three extents"),
        ("T.thread_id()", "nothing gives the extent of `thread_id`"),
        ("T.cta_id_in_cluster()", "nothing gives the extent of `cta_id_in_cluster`"),
        ("T.thread_id([2048])", "1024"),
        ("T.thread_id([1.5])", "integer"),
        ("T.lane_id([16])", "`lane_id` must count to 32"),
        ("T.thread_id([48]), T.warp_id()", "`warp_id` needs a multiple of 32 threads, but the kernel has 48"),
        ("T.thread_id([64]), T.warp_id([3])", "makes 96 threads, but another id makes 64"),
        ("T.cta_id([5]), T.cta_id_in_cluster([2])", "5 blocks are not a whole number of clusters of 2"),
        ("T.cta_id([5]), T.cluster_id([2])", "makes 5 blocks, but another id makes 4"),
        ("T.cta_id_in_cluster([n])", "the size of a cluster must be a constant"),
        ("T.cta_id_in_cluster([8, 4])", "a cluster has 1 to"),
        ("T.cta_id([A[0, 0]])", "launch|host"),
        ("T.cta()", "needs a `with`"),
        ("T.static_assert(n > 0)", "run"),
        ("T.static_assert(1 > 2, 'too few')", "too few"),
        ("break", "not inside a loop|outside loop"),
        ("T.alloc_shared((100_000,), 'int32')[n] = 1", "shared memory"),
        ("T.alloc_local((n,), 'int32')[0] = 1", "constant size"),
        ("A.view(5, -1)", "32 elements, which do not fit"),
        ("A.permute(0, 0)", "not an order of the 2 axes"),
        ("A.ptr_to([1])", "2 axes|2 indices"),
        ("T.decl_buffer((1,), 'int64', A.ptr_to([0, 1]))", "not aligned for int64"),
        ("T.decl_buffer((1,), 'int32', A.data, byte_offset=2)", "not a whole number of int32"),
        ("T.SMEMPool().alloc((n,))", "an extent in a pool must be a constant"),
        ("T.SMEMPool().alloc((4,), align=24)", "power of two"),
        ("T.SMEMPool().move_base_to(-4)", "not negative"),
        ("p = T.SMEMPool(); p.alloc((4,)); p.commit(8)", "need 16 bytes, not 8"),
        ("p = T.SMEMPool(); p.commit(8); X = p.alloc((4,))", "`X` ends at byte 16, but the pool was committed at 8"),
        ("with T.sblock('b'): A[0, 0] = 1", "block `b` is inside a kernel"),
    ],
)
def test_a_kernel_that_cannot_be_launched_is_refused_at_its_line(body, message):
    with pytest.raises(td.ProgramError, match=rf"(?s)^<script>:[34]:\d+: error: .*({message})"):
        td.compile(parse(f"{body}\nA[0, 0] = 1"), target="cuda")


@pytest.mark.parametrize("call", ["T.thread_id([4])", "T.cuda.cta_sum(1, 1, T.alloc_shared((1,), 'int32').data)"])
def test_an_id_outside_a_kernel_is_refused(call):
    with pytest.raises(td.ProgramError, match="not inside a kernel"):
        from_source(f"@T.prim_func\ndef f(): {call}")


def test_ids_whose_extents_are_symbolic_must_agree_when_they_are_called(build, call, gpu):
    executable = build(parse("t, warp = T.thread_id([32]), T.warp_id([n])\nA[t // 8, t % 8] = warp + 1"), gpu)
    a = np.zeros((4, 8), "int32")
    call(executable, gpu, a, 1)
    assert a.all()
    with pytest.raises(td.Error, match="another id"):
        call(executable, gpu, a, 2)
