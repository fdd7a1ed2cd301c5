"""The spellings of `T.ptx` and `T.cuda`, and what they refuse. The tests of the intrinsics check their numbers."""

import textwrap

import numpy as np
import pytest
from hardware import distinct

import treadle as td
from treadle.script import from_source
from treadle.script import tirx as T

HEAD = """\
@T.prim_func
def f(G: T.Buffer((64, 64), "float16"), n: T.int32):
    box = T.ptx.tensor_map(G.data, 0, 0, False, 64, 64, 128, 8, 8, 1, 1)
    with T.kernel():
        rank, t = T.cta_id_in_cluster([2]), T.thread_id([128])
        S, Bars = T.alloc_shared((64, 64), "float16"), T.alloc_shared((2,), "uint64")
        H, D, W = T.alloc_local((16,), "float16"), T.alloc_local((8,), "float32"), T.alloc_local((4,), "uint32")
        L = T.alloc_local((2,), "uint64")
        g, s, bar = G.ptr_to([t % 64, 0]), S.ptr_to([t % 64, 0]), Bars.ptr_to([1])
"""


def parse(body):
    def regs(buffer, start, stop):
        return [buffer[i] for i in range(start, stop)]

    return from_source(HEAD + textwrap.indent(body, " " * 8), {"regs": regs, "ptx": T.ptx, "cuda": T.cuda})


MMA = 'ptx.mma("m16n8k16", "row", "col", "float32", "float16", "float16", "float32", D.data, H.data, H.ptr_to([8]), {})'
WGMMA = 'ptx.wgmma.mma_async(16, "float32", "float16", "float16", {}, D.data, {}, L[1], n != 0)'
WGMMA_FORM = 'M=64, N=16, K=16, in_dtype="float16", out_dtype="float32", scaleD=n'
LOAD = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
BULK = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"

# Each spelling, and the plainest one with the same meaning.
SYNONYMS = [
    ("ptx.bar.sync(0)", "cuda.cta_sync()"),
    ("ptx.barrier.cta.sync.aligned(0)", "cuda.cta_sync()"),
    ("ptx.barrier.sync(3, 64)", "ptx.bar.sync(3, 64)"),
    ("ptx.barrier.arrive(3, 64)", "ptx.bar.arrive(3, 64)"),
    ("cuda.warpgroup_sync(3)", "ptx.bar.sync(3, 128)"),
    ("ptx.barrier.cluster.arrive.release.aligned()\nptx.barrier.cluster.wait.acquire()", "cuda.cluster_sync()"),
    ("ptx.fence.acq_rel.gpu()", "cuda.thread_fence()"),
    ("ptx.fence.sc.sys()", "cuda.thread_fence_system()"),
    ("ptx.fence.mbarrier_init.release.cluster()", "ptx.fence.mbarrier_init()"),
    ("ptx.fence.proxy.async_.shared__cta()", 'ptx.fence.proxy_async("shared")'),
    ("ptx.fence.proxy.async_.global_()", 'ptx.fence.proxy_async("global")'),
    ('ptx["fence.proxy.async"]()', "ptx.fence.proxy_async()"),
    ("ptx.setmaxnreg.dec.sync.aligned.u32(40)", "ptx.setmaxnreg(False, 40)"),
    ("ptx.setmaxnreg.inc.sync.aligned.u32(232)", "ptx.setmaxnreg(True, 232)"),
    ("ptx.mbarrier.init.shared.b64(bar, T.uint32(2))", "ptx.mbarrier.init(bar, 2)"),
    ("ptx.mbarrier.b64.shared__cta.init(cuda.cvta_generic_to_shared(bar), 2)", "ptx.mbarrier.init(bar, 2)"),
    ("ptx.mbarrier.arrive.shared.b64(bar, pred=t == 0)", "if t == 0: ptx.mbarrier.arrive(bar)"),
    ("ptx.mbarrier.arrive.shared.b64(L[0], bar)", "ptx.mbarrier.arrive(bar)"),
    ("ptx.mbarrier.arrive.shared.b64(bar, 3)", "for _ in range(3): ptx.mbarrier.arrive(bar)"),
    ("ptx.mbarrier.arrive.expect_tx.release.cta.shared.b64(bar, n)", "ptx.mbarrier.arrive.expect_tx(bar, n)"),
    ("ptx.mbarrier.arrive.expect_tx.shared.b64(L[0], bar, n)", "ptx.mbarrier.arrive.expect_tx(bar, n)"),
    ("ptx.mbarrier.expect_tx.relaxed.cta.shared.b64(bar, n)", "ptx.mbarrier.expect_tx(bar, n)"),
    ("ptx.mbarrier.try_wait.parity.shared.b64(W[0], bar, n)", "W[0] = ptx.mbarrier.test_wait(bar, n)"),
    ("cuda.mbarrier_wait(bar, 1)", "ptx.mbarrier.try_wait(bar, 1)"),
    ("ptx.mbarrier.arrive.shared__cluster.b64(ptx.mapa.u64(bar, 1))", "ptx.mbarrier.arrive(bar, cta_id=1)"),
    (
        "ptx.mapa.u64(L[0], bar, 0)\nptx.mapa.u64(L[1], bar, 1)\nptx.mbarrier.arrive(L[1])",
        "unused = ptx.map_shared_rank(bar, 0)\nptx.mbarrier.arrive(bar, cta_id=1)",
    ),
    (
        'X = T.decl_buffer((1,), "uint64", T.reinterpret("handle", ptx.map_shared_rank(bar, 1)))\nX[0] = 1',
        'X = T.decl_buffer((1,), "uint64", ptx.map_shared_rank(bar, 1))\nX[0] = 1',
    ),
    ("ptx.cp.async_.cg.shared.global_(s, g, 16)", "ptx.cp_async(s, g, 16)"),
    ('ptx["cp.async.ca.shared.global.L2::cache_hint.L2::128B"](s, g, 8, n, L[0])', "ptx.cp_async(s, g, 8, n)"),
    ("ptx.cp.async_.ca.shared.global_(s, g, 4, t < n)", "ptx.cp_async(s, g, 4, 4 if not t < n else 0)"),
    ("ptx.cp.async_.commit_group()\nptx.cp.async_.wait_group(0)", "ptx.cp.async_.wait_all()"),
    ("ptx.cp.async_.wait_all()", "ptx.cp_async.commit_group()\nptx.cp_async.wait_group(0)"),
    ("ptx.cp.async_.mbarrier.arrive.noinc.shared.b64(bar)", "ptx.cp_async.mbarrier_arrive(bar)"),
    (f'ptx["{BULK}"](s, g, 32, bar)', "ptx.cp_async.bulk(s, g, 32, bar)"),
    ('ptx["cp.async.bulk.global.shared::cta.bulk_group"](g, s, 32)', "ptx.cp_async.bulk(g, s, 32)"),
    ("ptx.cp.async_.bulk.commit_group()", "ptx.cp_async.bulk.commit_group()"),
    ("ptx.cp.async_.bulk.wait_group(1)", "ptx.cp_async.bulk.wait_group(1, read=False)"),
    ("ptx.cp.async_.bulk.wait_group.read(1)", "ptx.cp_async.bulk.wait_group(1)"),
    (f'ptx["{LOAD}"](s, T.address_of(box), 8, n, bar)', 'ptx.cp_async.bulk.tensor.g2c(2, s, bar, box, 0, 1, "", 8, n)'),
    (
        f'ptx["{LOAD}.multicast::cluster.L2::cache_hint"](s, box, 8, n, bar, T.uint16(3), L[0])',
        'ptx.cp_async.bulk.tensor.g2c(2, s, bar, box, 3, 1, "", 8, n)',
    ),
    (
        'ptx["cp.async.bulk.tensor.2d.global.shared::cta.tile.bulk_group"](box, 8, n, s)',
        'ptx.cp_async.bulk.tensor.s2g(2, s, box, "", 8, n)',
    ),
    ("ptx.prefetch.tensormap(box)\nG[0, 0] = 1", "G[0, 0] = 1"),
    (
        "ptx.ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16(W[3], W[1], s)",
        'ptx.ldmatrix(True, 2, ".b16", s, W.ptr_to([3]), W.ptr_to([1]))',
    ),
    ("ptx.stmatrix.sync.aligned.m8n8.x4.shared.b16(s, *regs(W, 0, 4))", "ptx.stmatrix(s, W.data, num=4)"),
    (
        "ptx.mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32(*regs(D, 0, 4), *regs(H, 0, 12), *regs(D, 4, 8))",
        MMA.format("D.ptr_to([4])"),
    ),
    (
        "ptx.mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32(*regs(D, 0, 4), *regs(H, 0, 12), 0.0, 0.0, 0.0, 0.0)",
        MMA.format(0),
    ),
    (
        "ptx.wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16(*regs(D, 0, 8), L[0], L[1], n, 1, -1, 1, 0)",
        WGMMA.format("True, False, 1, -1", "L[0]"),
    ),
    (
        "ptx.wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16(*regs(D, 0, 8), *regs(W, 0, 4), L[1], n, -1, 1, 1)",
        WGMMA.format("False, True, -1, 1", "W.data"),
    ),
    (
        f"ptx.wgmma.mma_async.ss(L[0], L[1], *regs(D, 0, 8), {WGMMA_FORM}, transA=True, scaleB=-1.0)",
        WGMMA.format("True, False, 1, -1", "L[0]"),
    ),
    (
        f"ptx.wgmma.mma_async.rs(L[1], *regs(H, 0, 8), *regs(D, 0, 8), {WGMMA_FORM}, transB=True)",
        WGMMA.format("False, True, 1, 1", "H.data"),
    ),
    ("ptx.wgmma.fence.sync.aligned()", "ptx.wgmma.fence()\ncuda.wgmma.noop_barrier(D[0])"),
    ("ptx.wgmma.commit_group.sync.aligned()", "ptx.wgmma.commit_group()"),
    ("ptx.wgmma.wait_group.sync.aligned(1)", "ptx.wgmma.wait_group(1)"),
    ("cuda.wgmma.encode_matrix_descriptor(L.data, s, 1, 64, 3)", "L[0] = ptx.wgmma.matrix_descriptor(s, 1, 64, 3)"),
    ("W[0] = ptx.elect_sync()", "W[0] = cuda.elect_sync()"),
    ('H[0] = cuda.ldg(g, "float16")', "H[0] = G[t % 64, 0]"),
]


@pytest.mark.parametrize(("spelling", "meaning"), SYNONYMS)
def test_a_spelling_gives_the_same_function_as_its_plainest_form(spelling, meaning):
    function = parse(spelling)
    td.ir.assert_structural_equal(function, parse(meaning))
    td.ir.assert_structural_equal(from_source(function.script()), function)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("cuda.cta_synch()", r"no `T.cuda.cta_synch`.*did you mean `T.cuda.cta_sync`"),
        ("cuda.cta_sync", "named, but not called"),
        ("cuda.cta_sync(1)", r"`T.cuda.cta_sync` takes 0 positional arguments"),
        ("ptx.mbarrier.init(bar)", r"`T.ptx.mbarrier.init` .*thread_count"),
        ("ptx.mbarrier.init.shared.b64(bar)", r"not the operands of `T.ptx.mbarrier.init.shared.b64`"),
        ("ptx.mbarrier.arrive.expect_tx.shared.b64(bar)", "operands"),
        ("ptx.cp.async_.ca.shared.global_(s)", "operands"),
        (f'ptx["{LOAD}"](s, box)', "operands"),
        ("ptx.ldmatrix.sync.aligned.m8n8.x1.shared.b16()", "needs 4 bytes of registers"),
        ("ptx.tcgen05.commit()", r"no `T.ptx.tcgen05.commit`.*func_call"),
        ("ptx.mbarrier.init.global_.b64(bar, 1)", "the script language has no"),
        ("ptx.bar.sync(16, 32)", "`id` of `ptx.bar.sync` must be from 0 to 15, not 16"),
        ("ptx.bar.sync(1, 48)", "a multiple of 32"),
        ("ptx.barrier.sync(1)", "needs a count of threads"),
        ('ptx.fence("weak", "gpu")', "no fence `weak.gpu`"),
        ('ptx.fence.proxy_async("local")', 'must be one of "", "shared", "global"'),
        ("ptx.setmaxnreg(True, 100)", "a multiple of 8 from 24 to 256"),
        ("ptx.setmaxnreg(True, n)", "must be a constant integer"),
        ("ptx.setmaxnreg.sync.aligned.u32(40)", "one of `inc` and `dec`"),
        ("ptx.mbarrier.init(g, 1)", "must be a pointer into shared memory"),
        ("ptx.mbarrier.init(Bars[0], 1)", "must be a pointer into shared memory"),
        ("ptx.mbarrier.init(bar, 0)", "from 1 to"),
        ("ptx.mbarrier.init(bar, 1.5)", "must be an int32"),
        ("ptx.mbarrier.try_wait(bar, 2)", "from 0 to 1"),
        ("ptx.mbarrier.try_wait(ptx.map_shared_rank(bar, 1), 0)", "this block's own memory"),
        ("W[0] = ptx.mbarrier.test_wait(bar, 0, pred=t == 0)", "gives a value, so it cannot take `pred`"),
        ("ptx.map_shared_rank(g, 1)", "shared memory"),
        ("ptx.mapa.u64(L[n], bar, 1)", r"which pointer `L\[n\]` holds"),
        ("ptx.mapa.u64(L[0], bar, 0)\nif n: ptx.mapa.u64(L[0], bar, 1)", r"which pointer `L\[0\]` holds"),
        ("ptx.mapa.u64(L[0], bar, 1)\nL[n] += 8", r"`L\[0\]` holds a pointer"),
        ("if n: ptx.mapa.u64(L[0], bar, 1)\nL[1] = L[0]", r"`L\[0\]` holds a pointer"),
        ("ptx.cp_async(s, g, 12)", "one of 4, 8, 16, not 12"),
        ("ptx.cp_async(g, s, 16)", "`dst` of `ptx.cp_async` must be a pointer into shared memory"),
        ('ptx.cp_async(s, g, 16, fill_mode="nan")', "`fill_mode` must be"),
        ("ptx.cp_async.wait_group(n)", "must be a constant integer"),
        ("ptx.cp_async.bulk(s, g, 24, bar)", "a multiple of 16"),
        ("ptx.cp_async.bulk(s, g, 32)", "without an mbarrier"),
        ('ptx.cp_async.bulk.tensor.g2c(2, s, bar, box, 0, 1, "", 0)', "has 2 axes, but .* 1 coordinates"),
        ('ptx.cp_async.bulk.tensor.g2c(2, s, bar, box, 0, 2, "", 0, 0)', "`cta_group` .* not 2"),
        ('ptx.cp_async.bulk.tensor.s2g(2, s, g, "", 0, 0)', "must be a tensor map"),
        ('ptx.cp_async.bulk.tensor.s2g(2, s, T.tvm_stack_alloca("tensormap", 1), "", 0, 0)', "has not been filled"),
        ('T.tvm_stack_alloca("shape", 4)', "only `tvm_stack_alloca"),
        ('T.call_packed("runtime.cuTensorMapEncodeTiled", g, "float16", 2, G.data)', "fills what"),
        ("ptx.tensor_map(G.data, 0, 0, False, 64, 64, 128, 4, 8, 1, 1)", "a row of this tensor map's box has 8 bytes"),
        ('ptx.ldmatrix(False, 2, ".b16", s, W.data)', "needs a pointer for each"),
        ("ptx.ldmatrix.sync.aligned.m8n8.shared.b16(W[0], s)", "a modifier such as `x4`"),
        ("ptx.ldmatrix.sync.aligned.m8n8.x1.shared.b16(W[0], W[1], s)", "1 more registers"),
        ("ptx.ldmatrix.sync.aligned.m8n8.x1.shared.b16(G[0, 0], s)", "must be in a local buffer"),
        ("ptx.stmatrix.sync.aligned.m8n8.x2.shared.b16(s, W[0], W[2])", r"consecutive elements, but `W\[2\]` follows"),
        (MMA.format(0).replace("k16", "k32"), "no shape .*it has m16n8k16, m16n8k8"),
        (MMA.format(0).replace('"float16"', '"int8"', 1), "cannot multiply int8 by float16"),
        ("ptx.mma.sync.aligned.m16n8k16.row.col.f32.f16.f16(D[0])", "4 types"),
        (f"ptx.wgmma.mma_async.ss(L[0], L[1], *regs(D, 0, 4), {WGMMA_FORM})", "needs 32 bytes .* not 16"),
        (f"ptx.wgmma.mma_async.ss(L[0], L[1], D.data, {WGMMA_FORM.replace('K=16', 'K=32')})", "M=64 and K=16"),
        ("ptx.wgmma.mma_async.ss(L[0], L[1], D.data, M=64)", "`T.ptx.wgmma.mma_async.ss` .*N"),
        ("ptx.wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16(D.data, L[0], L[1])", "takes descB, scaleD"),
        (WGMMA.format("True, False, 1, 1", "W.data"), "transposes only"),
        ("ptx.wgmma.matrix_descriptor(s, 1, 64, 128)", "a constant from 0 to 3"),
        ("ptx.wgmma.encode_matrix_descriptor(W.data, s, 1, 64, 3)", "a descriptor is a uint64"),
        ("cuda.warp_sum(D[0], 12)", "power of two"),
        ('cuda.warp_reduce(D[0], "product")', "no reduction `product`"),
        ("cuda.cta_sum(D[0], 4, g)", "must be in shared memory"),
        ("cuda.cta_sum(D[0], 2, s)", "makes 64 threads, but another id makes 128"),
        ("cuda.cta_sum(L[0], 4, Bars.data)", "needs 32 bytes"),
        ("cuda.ldg(n)", "must be a pointer into a buffer"),
        ("cuda.copy_32b(s, H[0])", "pointer"),
        ('cuda.func_call("f", source_code=3)', "its source, as text"),
    ],
)
def test_a_call_that_no_gpu_can_make_is_refused_at_its_line(body, message):
    with pytest.raises(td.ProgramError, match=rf"(?s)^<script>:1[01]:\d+: error: .*{message}"):
        parse(body)


MMA_OF = "T.ptx.mma('{0}', 'row', 'col', 'f32', '{1}', '{1}', 'f32', *[T.alloc_local((4,)).data] * 4)"


@pytest.mark.parametrize(
    ("call", "arch", "message"),
    [
        ("T.ptx.cp_async(S.data, G.data, 16)", "sm_75", "`ptx.cp_async` needs sm_80, but the target is sm_75"),
        ("T.ptx.mbarrier.expect_tx(S.data, 16)", "sm_80", "needs sm_90"),
        (MMA_OF.format("m16n8k16", "float16"), "sm_75", "of float16 in the shape m16n8k16 needs sm_80"),
        (MMA_OF.format("m16n8k32", "e4m3"), "sm_80", "needs sm_89"),
        ("T.ptx.wgmma.fence()", "sm_90", 'compile for "cuda -arch=sm_90a"'),
        ("T.cta_id_in_cluster([2])", "sm_80", "clusters, which need CUDA on sm_90"),
        ("T.decl_buffer((1,), 'uint64', S.data, peer=1)[0] = 1", "sm_80", "another block, which needs CUDA on sm_90"),
        ("T.call_extern('void', 'f', T.ptx.tensor_map_parameter(G.data, 0))", "sm_90", "only in lowered"),
        ("T.cuda.func_call('a b', source_code='')", "sm_80", "not the name of a C function"),
    ],
)
def test_a_call_that_the_target_cannot_make_says_why(call, arch, message):
    function = from_source(f"""
        @T.prim_func
        def f(G: T.Buffer((4,), "int32")):
            with T.kernel():
                S = T.alloc_shared((2,), "uint64")
                {call}
                G[0] = 1""")
    with pytest.raises(td.ProgramError, match=message):
        td.compile(function, target=f"cuda -arch={arch}")


def test_ldg_reads_the_bytes_at_a_pointer_as_any_type(run):
    @T.prim_func
    def pairs(A: T.Buffer((5, 4), "int16"), B: T.Buffer((5,), "int32")):
        with T.kernel():
            t = T.thread_id([5])
            B[t] = T.cuda.ldg(A.ptr_to([t, 2]), "int32")

    a, b = distinct(5, 4, dtype="int16"), np.zeros(5, "int32")
    run(pairs, "cuda", a, b)
    np.testing.assert_array_equal(b, a.view("int32")[:, 1])


def test_func_call_pastes_its_source_once_and_runs_only_on_a_gpu(build, call):
    source = "__device__ int64_t add_and_halve(int32_t* to, uint32_t k) { *to += k; return *to / 2; }"

    @T.prim_func
    def twice(A: T.Buffer((7,), "int32"), B: T.Buffer((7,), "int32")):
        with T.kernel():
            t = T.thread_id([7])
            T.cuda.func_call("add_and_halve", A.ptr_to([t]), t, source_code=source)
            B[t] = T.cuda.func_call("add_and_halve", A.ptr_to([t]), 10, source_code=source, return_type="int32") - A[t]

    executable, a, b = build(twice, "cuda"), distinct(7), np.zeros(7, "int32")
    assert executable.source.count(source) == 1
    if td.cuda().is_simulated:
        with pytest.raises(td.DeviceError, match='cannot run "add_and_halve"'):
            call(executable, "cuda", a, b)
        return
    call(executable, "cuda", a, b)
    sums = distinct(7) + np.arange(7) + 10
    np.testing.assert_array_equal([a, b], [sums, sums // 2 - sums])


def test_func_call_can_take_a_tensor_map(build, call):
    source = """
    __device__ void add_box(const void* map, uint32_t box) {
      asm volatile("cp.reduce.async.bulk.tensor.1d.global.shared::cta.add.bulk_group [%0, {4}], [%1];"
                   : : "l"(map), "r"(box) : "memory");
    }"""

    @T.prim_func
    def add(A: T.Buffer((40,), "int32")):
        boxes = T.ptx.tensor_map(A.data, 0, 0, False, 40, 32, 1)
        with T.kernel():
            S = T.alloc_shared((32,), "int32", align=128)
            for i in range(32):
                S[i] = i * 100
            T.ptx.fence.proxy_async("shared")
            T.cuda.func_call("add_box", boxes, T.cuda.cvta_generic_to_shared(S.data), source_code=source)
            T.ptx.cp_async.bulk.commit_group()
            T.ptx.cp_async.bulk.wait_group(0, read=False)

    executable, a = build(add, "cuda"), distinct(40)
    if td.cuda().is_simulated:
        pytest.skip("it compiles, but only a GPU can run CUDA C")
    call(executable, "cuda", a)
    np.testing.assert_array_equal(a, distinct(40) + np.pad(np.arange(32) * 100, 4))
