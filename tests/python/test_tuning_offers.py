"""Every value that a rule offers the tuner gives a right result, or is refused.

`TREADLE_TEST_CANDIDATES=300` walks further into each program's space.
"""

import os
import random

import numpy as np
import pytest
from targets import needs

import treadle as td
from treadle import _core, te
from treadle._bench import programs, references
from treadle._bench.method import check_result
from treadle._tune.identity import digest

CANDIDATES = int(os.environ.get("TREADLE_TEST_CANDIDATES", "2"))
HOPPER, AMPERE = "cuda -arch=sm_90a", "cuda -arch=sm_80"

# fmt: off
CASES = [
    (["llvm", HOPPER, "vulkan"], programs.add, "float32", (70001,)),
    (["llvm", HOPPER], programs.padded_add, "float16", (1001,)),
    (["llvm", HOPPER], programs.transpose, "float32", (132, 260)),
    (["llvm", HOPPER], programs.transpose, "float16", (131, 259)),
    ([HOPPER], programs.permute_and_pad, "int8", (64, 272)),
    (["llvm"], programs.permute_and_pad, "int8", (1024, 1040)),
    (["llvm", HOPPER], programs.int3_decode, "float16", (200, 200)),
    (["llvm", HOPPER, "vulkan"], programs.softmax, "float32", (9, 1003)),
    (["llvm", HOPPER, AMPERE], programs.softmax, "float32", (2, 70000)),
    (["llvm", HOPPER], programs.layer_norm, "float32", (37, 200)),
    (["llvm", HOPPER, "opencl"], programs.column_sum, "float32", (3001, 68)),
    (["llvm", HOPPER], programs.gemv, "float32", (3, 40004)),
    (["llvm", HOPPER, "vulkan"], programs.matmul, "float32", (3, 70, 520)),
    (["llvm", HOPPER], programs.matmul, "float32", (70, 45, 301)),
    ([HOPPER, AMPERE], programs.matmul, "float16", (150, 136, 328)),
    (["llvm", HOPPER, AMPERE], programs.int4_matmul, "float16", (5, 136, 1152)),
    ([HOPPER], programs.matmul, "float16", (20, 264, 520)),
    (["llvm", HOPPER], programs.convolution, "float16", (2, 9, 32)),
]
# fmt: on


def inputs_for(tensors):
    draw = np.random.default_rng(0)
    return [
        draw.integers(2**32, size=shape).astype(tensor.dtype)
        if "int" in tensor.dtype
        else draw.standard_normal(shape).astype(tensor.dtype)
        for tensor in tensors
        for shape in [tuple(map(int, tensor.shape))]
    ]


def answer_of(program, inputs):
    if program is programs.convolution:
        image, filters = (each.astype("float32") for each in inputs)
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, [(0,), (1,), (1,), (0,)]), (3, 3), (1, 2))
        return np.einsum("nyxcij,fijc->nyxf", windows, filters)
    wide = [each.view("int32") if each.dtype == "uint32" else each.astype("float32") for each in inputs]
    return getattr(references, program.__name__)(np, *wide)


def random_walk(tunable, draw):
    """Choices that each give another program."""
    choices, codes = {}, set()
    for _ in range(20 * CANDIDATES):
        function, parameters, rankings = tunable.schedule(choices)
        if digest(function) not in codes:
            codes.add(digest(function))
            if choices:
                yield choices
        if len(codes) > CANDIDATES or not parameters:
            return
        name = draw.choice(sorted(parameters))
        by_rank = rankings and draw.random() < 0.5
        choices = choices | (
            draw.choice(draw.choice(rankings)) if by_rank else {name: draw.choice(parameters[name][1])}
        )


@pytest.mark.parametrize(
    ("device", "program", "dtype", "sizes"),
    [
        pytest.param(target, *case, marks=needs(target.split()[0]), id=f"{target}-{case[0].__name__}-{case[2]}")
        for targets, *case in CASES
        for target in targets
    ],
)
def test_offered_values_give_right_results(call, device, program, dtype, sizes):
    version = {HOPPER: "9.", AMPERE: "8."}.get(device)
    if version and not td.cuda().is_simulated and not td.cuda().compute_version.startswith(version):
        pytest.skip("the GPU is of another generation")
    tensors = program(te, dtype, *sizes)
    function = te.create_prim_func(tensors)
    *inputs, out = inputs_for(tensors)
    expected, right = answer_of(program, inputs), 0
    compiler = (lambda source, target: (b"", True)) if td.cuda().is_simulated else None
    for choices in random_walk(_core.Tunable(function, device, {}), random.Random(f"{device} {sizes}")):
        print(choices)
        try:
            module = td.IRModule.from_expr(function)
            executable = _core.compile(module, device, verify=True, choices=choices, compiler=compiler)
        except td.ProgramError as error:
            assert "but the target allows" in str(error)
            continue
        out[...] = 77
        call(executable, device, *inputs, out)
        check_result(out.astype("float32"), expected, {"int8": 0, "float16": 4e-3, "float32": 2e-4}[dtype])
        right += 1
    assert right


def two_kernels():
    x = te.placeholder((300, 1000), "float32", "x")
    y = te.placeholder((90000,), "float32", "y")
    return te.create_prim_func([x, y, x.sum(1), y * 2])


def threads_of(function, choices):
    compiled = _core.compile(td.IRModule.from_expr(function), "metal", choices=choices)
    return [kernel.block for group in compiled.explain().groups for kernel in group.kernels]


def test_each_kernel_has_parameters_of_its_own():
    function = two_kernels()
    assert {"0.threads", "1.threads"} <= _core.Tunable(function, "metal", {}).schedule({})[1].keys()
    first, second = threads_of(function, {})
    assert threads_of(function, {"1.threads": 64}) == [first, [64, 1, 1]] and second != [64, 1, 1]


@pytest.mark.parametrize("choices", [{"1.threads": 77}, {"1.threads": 2**62}, {"1.threads": -1}, {"7.gone": 1}])
def test_a_value_that_is_not_offered_changes_nothing(choices):
    assert threads_of(two_kernels(), choices) == threads_of(two_kernels(), {})


def test_a_ranking_starts_with_the_default_and_each_of_its_tilings_can_be_had():
    tunable = _core.Tunable(te.create_prim_func(programs.matmul(te, "bfloat16", 1000, 3000, 512)), HOPPER, {})
    default, _, (ranking,) = tunable.schedule({})
    assert digest(tunable.schedule(ranking[0])[0]) == digest(default)
    for tiling in ranking[1::20]:
        assert {name: value for name, (value, _) in tunable.schedule(tiling)[1].items()}.items() >= tiling.items()


def test_only_the_variant_of_the_example_is_tuned():
    function = te.create_prim_func(programs.transpose(te, "float32", te.var("rows"), te.var("columns")))
    even, odd = (_core.Tunable(function, "llvm", {"rows": 8, "columns": n}).schedule({})[1] for n in (8, 9))
    assert even and odd and not even.keys() & odd.keys()
