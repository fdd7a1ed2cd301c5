"""What `explain` says of a compiled function."""

import re
import shutil
import subprocess

import numpy as np
import plain_programs as programs
import pytest

import treadle as td
from treadle import _core, dlight, te
from treadle.script import tirx as T

needs_nvrtc = pytest.mark.skipif(not _core.has_nvrtc(), reason="needs NVRTC")


def test_bytes_and_operations_are_those_of_the_math(target):
    groups = td.compile(programs.biased_product(37, 21, 35).function, target).explain().groups
    assert [stage for group in groups for stage in group.stages] == ["total", "out"]
    assert sum(group.operations for group in groups) == 2 * 37 * 21 * 35 + 37 * 21
    assert all(group.is_exact and group.kernels for group in groups)
    if target != "llvm":  # the total stays in registers
        assert (groups[0].bytes_read, groups[0].bytes_written) == (4 * (37 * 35 + 35 * 21 + 21), 4 * 37 * 21)


def test_a_lookup_reads_only_its_rows_and_indices_are_no_arithmetic():
    ids, table = te.placeholder((6,), "int32", "ids"), te.placeholder((1000, 20), "float16", "table")
    out = te.compute((6, 10), lambda i, j: table[ids[i], 2 * j + 1], "out")
    [group] = td.compile(te.create_prim_func([ids, table, out]), "llvm").explain().groups
    assert (group.bytes_read, group.bytes_written, group.operations) == (6 * 4 + 60 * 2, 60 * 2, 0)


def test_each_kernel_is_listed_under_the_rule_that_made_it(gpu):
    A, B, total = programs.product(9, 14, 2001).tensors
    k = te.reduce_axis((0, 9), "k")
    peak = te.compute((14,), lambda j: te.max(total[k, j], axis=k), "peak")
    flipped = te.compute((14,), lambda j: peak[13 - j], "flipped")
    executable = td.compile(te.create_prim_func([A, B, flipped]), gpu)
    product, reduction, last = executable.explain().groups
    assert [product.rule, reduction.rule, last.rule] == ["contraction by threads", "reduction", "map"]
    assert int(product.facts["parts of the depth"]) > 1 and re.fullmatch(r"\d+ x \d+ x \d+", product.facts["tile"])
    names = [[kernel.name for kernel in group.kernels] for group in (product, reduction, last)]
    assert names == [["main_kernel", "main_kernel_1"], ["main_kernel_2"], ["main_kernel_3"]]
    assert reduction.declined["contraction by threads"] == "it is not a plain sum"
    assert max(executable.explain().workspaces.values()) == int(product.facts["parts of the depth"]) * 9 * 14 * 4


def by_hand():
    schedule = td.Schedule(programs.scaled(10, 30).function)
    block, thread = schedule.split(schedule.fuse(*schedule.get_loops("out")), [None, 64])
    schedule.bind(block, "blockIdx.x")
    schedule.bind(thread, "threadIdx.x")
    schedule.compute_at(schedule.cache_read("out", 0, "shared"), thread)
    return schedule.mod


def test_the_text_for_a_schedule_by_hand():
    text = str(td.compile(by_hand(), "metal").explain())
    shared = re.search(r"threadgroup float X_shared\[(\d+)\]", td.compile(by_hand(), "metal").source)
    assert re.sub(r"\(.*plain_programs.py:\d+\)|\(.*test_explain.py:\d+\)", "(SITE)", text).splitlines() == [
        "main, for metal",
        "in calls where tensors start at multiples of 16 bytes",
        "",
        "out (SITE)",
        "  rule        as written",
        "  memory      reads 1200 bytes, writes 1200 bytes",
        "  arithmetic  at most 640 operations, or 0.27 a byte",
        "  kernel      main_kernel: 5 blocks of 64 threads",
        f"              {4 * int(shared[1])} bytes of shared memory",
    ]


def test_products_on_tensor_cores_count_in_a_kernel_that_is_compiled_as_written():
    function = programs.product(128, 128, 256, dtype="float16").function
    kernels = dlight.gpu.Matmul().apply(function, td.Target("cuda -arch=sm_80")).mod
    groups = td.compile(kernels, "cuda -arch=sm_80").explain().groups
    assert 1 <= sum(group.operations for group in groups) / (2 * 128 * 128 * 256) < 1.1


def test_sizes_turn_formulas_into_numbers_and_choose_the_variant(gpu):
    executable = td.compile(programs.scaled(te.var("m"), te.var("n")).function, gpu)
    [group] = executable.explain().groups
    assert eval(group.operations, {"m": 5, "n_by_4": 2}) == 2 * 5 * 8 and isinstance(group.kernels[0].grid[0], str)
    for n, is_multiple in [(1000, True), (1001, False)]:
        explanation = executable.explain(m=np.int64(7), n=n)
        [group] = explanation.groups
        assert ("n is 4 * n_by_4" in explanation.assumptions) == is_multiple
        assert (group.bytes_read, group.operations) == (4 * 7 * n, 2 * 7 * n)
        assert group.kernels[0].grid[0] == -(-7 * n // (4 * group.kernels[0].block[0]))
    assert executable.explain(m=2**20, n=2**20).assumptions == []


def test_the_hosts_branches_and_loops_are_shown(gpu):
    @T.prim_func
    def repeated(A: T.Buffer((300,), "float32"), count: T.int32):
        if count > 2:
            for _ in range(count):
                for block in T.thread_binding(300, "blockIdx.x"):
                    A[block] = A[block] * 2

    executable = td.compile(repeated, gpu)
    assert executable.explain().groups[0].kernels[0].conditions == ["if count > 2", "count times"]
    assert executable.explain(count=5).groups[0].kernels[0].conditions == ["5 times"]
    assert executable.explain(count=1).groups[0].kernels == []


def test_work_that_depends_on_the_data_has_no_count(target):
    @T.prim_func
    def halve(A: T.Buffer((8,), "float32")):
        for i in range(8):
            while A[i] > 1:
                A[i] = A[i] / 2

    explanation = td.compile(halve, target).explain()
    [group] = explanation.groups
    assert (group.rule, group.operations, group.bytes_written) == ("fallback", None, 32)
    assert "depends on the data" in str(explanation)


@needs_nvrtc
def test_registers_and_local_memory_are_the_cubins(tmp_path):
    @T.prim_func
    def shuffled(order: T.Buffer((32, 100), "int32"), B: T.Buffer((32,), "int32")):
        for t in T.thread_binding(32, "threadIdx.x"):
            own = T.alloc_buffer((100,), "int32", scope="local")
            for i in range(100):
                own[order[t, i]] = i
            B[t] = own[t]

    executable = td.compile(shuffled, "cuda -arch=sm_80")
    [kernel] = executable.explain().groups[0].kernels
    assert kernel.local_bytes == 400 and 4 <= kernel.registers <= 255
    if shutil.which("cuobjdump"):
        (tmp_path / "k.cubin").write_bytes(_core.compile_with_nvrtc(executable.source, "sm_80", False, []))
        usage = subprocess.run(["cuobjdump", "-res-usage", tmp_path / "k.cubin"], capture_output=True, check=True)
        assert f"REG:{kernel.registers} STACK:400" in usage.stdout.decode()


def test_a_callback_is_not_called_again_and_hides_the_registers():
    calls = []
    executable = _core.compile(by_hand(), "cuda", postprocess=lambda source, _: calls.append(source) or source)
    assert executable.explain().groups[0].kernels[0].registers is None and len(calls) == 1


def test_each_function_of_a_module_has_its_own():
    executable = td.compile(td.IRModule({"f": programs.scaled(2, 3).function, "g": programs.scaled(5, 7).function}))
    assert [executable[name].explain().groups[0].operations for name in "fg"] == [12, 70]
    with pytest.raises(td.ArgumentError, match=r"executable\[name\].explain"):
        executable.explain()


@pytest.mark.parametrize(
    ("sizes", "text"),
    [
        ({"k": 3}, "no size called `k`\nhelp: its sizes are: n"),
        ({"n": -1}, "cannot be -1"),
        ({"n": 2**40}, "cannot be 1099511627776"),
        ({"n": 2.5}, "must be an integer"),
    ],
)
def test_a_wrong_size_is_refused(sizes, text):
    with pytest.raises(td.ArgumentError, match=text):
        td.compile(programs.scaled(3, te.var("n")).function, "llvm").explain(**sizes)
