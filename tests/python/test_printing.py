"""`T.printf` inside kernels, against Python's own formatting."""

import ml_dtypes
import numpy as np
import pytest

import treadle as td
from treadle.script import tir
from treadle.script import tirx as T


@pytest.fixture
def printed(run, capfd):
    def printed(function, target, *arguments):
        run(function, target, *arguments)
        td.device(target).sync()
        return capfd.readouterr().out

    return printed


def printer(dtype, text, count):
    @T.prim_func
    def show(A: T.Buffer((count,), dtype)):
        for i in range(count):
            T.printf(text, *[A[i]] * text.count("%"))

    return show


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_an_integer_prints_whole_whatever_its_length_modifier(printed, target, dtype):
    limits = np.iinfo(dtype)
    values = [limits.min, limits.max, 37]
    text = printed(printer(dtype, "%d|%-6hhi|%05ld|%u|%llX|%o\n", 3), target, np.array(values, dtype))
    bits = [value % 2**limits.bits for value in values]
    assert text == "".join(f"{v}|{v:<6}|{v:05}|{b}|{b:X}|{b:o}\n" for v, b in zip(values, bits, strict=True))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_a_float_prints_as_its_exact_value(request, printed, target, dtype):
    if dtype is np.float64 and "Portable Computing Language" in (td.device(target).driver or ""):
        request.applymarker(pytest.mark.xfail(reason="PoCL 3.1's printf rounds to float32", raises=AssertionError))
    a = np.array([-0.1, 1234.5, -0.0, np.inf], dtype)
    text = printed(printer(a.dtype.name, "%f %+.17g %12.3le\n", 4), target, a)
    assert text == "".join(f"{x:f} {x:+.17g} {x:12.3e}\n" for x in map(float, a))


def test_text_characters_and_bools_print_in_every_spelling(printed, target):
    @T.prim_func
    def show(A: T.Buffer((1,), "int32")):
        T.printf('100%% "é"\\ ??/\n')
        T.cuda.printf("%5s|%.2s|%c%c|%d %d\n", "50%d", "long", A[0], 107, A[0] > 0, False)
        T.evaluate(T.call_extern("int32", "printf", "%s%d\n", "", -A[0]))
        tir.call_extern("printf", "end\n", dtype="void")

    assert printed(show, target, np.array([111], "int32")) == '100% "é"\\ ??/\n 50%d|lo|ok|1 0\n-111\nend\n'


def test_an_automatic_schedule_keeps_the_order_of_prints(printed, target):
    count = 60001 if target.startswith("vulkan") else 70001  # lavapipe stops a loop at 65535

    @T.prim_func
    def double(A: T.Buffer((count,), "int32"), B: T.Buffer((count,), "int32")):
        for i in range(count):
            B[i] = A[i] * 2
            if i % 997 == 0:
                T.printf("%d\n", B[i])

    a, b = np.arange(count, dtype="int32") - 999, np.zeros(count, "int32")
    assert printed(double, target, a, b).split() == [str(x) for x in a[::997] * 2]
    np.testing.assert_array_equal(b, a * 2)


def test_a_loop_that_prints_can_be_scheduled_and_each_line_stays_whole(printed, target):
    @T.prim_func
    def show(A: T.Buffer((1003,), "int32")):
        for i in range(1003):
            with T.sblock("show"):
                vi = T.axis.remap("S", [i])
                T.printf("A[%d] is %d\n", vi, A[vi])

    sch = td.Schedule(show)
    outer, inner = sch.split(sch.get_loops("show")[0], [None, 4])
    sch.parallel(outer) if target == "llvm" else sch.bind(outer, "threadIdx.x")
    sch.vectorize(inner)
    lines = printed(sch, target, 500 - np.arange(1003, dtype="int32")).splitlines()
    assert sorted(lines) == sorted(f"A[{i}] is {500 - i}" for i in range(1003))


def test_a_print_outside_the_thread_loops_happens_once_a_block(printed, gpu):
    @T.prim_func
    def show(A: T.Buffer((3, 40), "int32")):
        for b in T.thread_binding(3, "blockIdx.x"):
            T.printf("%d\n", b)
            for t in T.thread_binding(40, "threadIdx.x"):
                A[b, t] = t

    assert sorted(printed(show, gpu, np.zeros((3, 40), "int32")).split()) == ["0", "1", "2"]


def test_only_a_gpu_limits_the_count_of_values(printed):
    a = np.array([-7], "int32")
    assert printed(printer("int32", "%d" * 33, 1), "llvm", a) == "-7" * 33
    with pytest.raises(td.ProgramError, match="at most 32 numbers, not 33"):
        td.compile(printer("int32", "%d" * 33, 1), "cuda")
    assert printed(printer("int32", "%d" * 32, 1), "cuda", a) == "-7" * 32


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "needs a format first"),
        ("A[0]", "needs a format first"),
        ("'%d %d', 1", "takes 2 values, but is given 1"),
        ("'%d', 1, 2", "takes 1 value, but is given 2"),
        ("'%d', A[0]", r"`%d` prints an integer, but `A\[0\]` is a float"),
        ("'%.2f', 1", "`%.2f` prints a float, but `1` is an integer"),
        ("'%s', 1", "`%s` prints text"),
        ("'%s', A.data", "is a pointer"),
        ("'%d', 'one'", "is text"),
        ("'%f', A[0:4]", "cannot print the vector"),
        ("'%n', A.data", "no conversion `%n`"),
        ("'%*d', 1, 2", r"no conversion `%\*`"),
        ("'%é', 1", "no conversion `%`"),
        ("'100%'", "no conversion `%`"),
        ("'%9999999999d', 1", "below 1000"),
        (r"'a\0%d', 1", "null character"),
    ],
)
def test_a_format_that_does_not_fit_its_values_is_refused_at_its_line(arguments, message):
    with pytest.raises(td.ProgramError, match=f":3:.*{message}"):
        td.script.from_source(f"@T.prim_func\ndef f(A: T.Buffer((4,), 'float32')):\n    T.printf({arguments})")
