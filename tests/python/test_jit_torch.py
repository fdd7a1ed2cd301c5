"""Jitted functions on PyTorch's tensors, and as its operators."""

import subprocess
import sys
from typing import Optional

import pytest

import treadle as td
from treadle import te


@pytest.fixture(params=["cpu", "cuda"])
def torch(request, torch):
    """PyTorch, with a default device."""
    if request.param == "cuda" and (td.cuda().is_simulated or not torch.cuda.is_available()):
        pytest.skip("needs a GPU, and PyTorch built for CUDA")
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.device(request.param):
        yield torch


@td.jit(symbolic={"x": {0: "rows"}})
def rms_norm(x, gain, eps=1e-5):
    return x * te.rsqrt((x * x).mean(-1, keepdims=True) + eps) * gain


@td.jit(symbolic={"x": {0: "rows"}, "grad": {0: "rows"}})
def rms_norm_backward(grad, x, gain, eps):
    scale = te.rsqrt((x * x).mean(-1, keepdims=True) + eps)
    unit, pulled = x * scale, grad * gain
    return scale * (pulled - unit * (pulled * unit).mean(-1, keepdims=True)), (grad * unit).sum(0)


@pytest.fixture
def norm(torch):
    return rms_norm.torch_op("tests::rms_norm", backward=rms_norm_backward)


def test_tensors_and_their_views_give_tensors(torch):
    base, gain = torch.randn(9, 18), torch.randn(9)
    for x in 2 * [base[:, :9].contiguous(), base[:, ::2], base[:, 1:10].T, gain.expand(4, 9)]:
        torch.testing.assert_close(rms_norm(x, gain), torch.nn.functional.rms_norm(x, (9,), gain, 1e-5))
    x = base.bfloat16()
    torch.testing.assert_close(td.jit(lambda x: (x * 3, x > 0))(x), (x * 3, x > 0))


@pytest.mark.parametrize("has_direct_allocator", [True, False])
def test_results_are_like_those_of_pytorchs_operators(torch, monkeypatch, has_direct_allocator):
    x, double = torch.randn(2, 3, 1), td.jit(lambda x: x * 2)
    if not has_direct_allocator:
        monkeypatch.delattr(torch._C._dynamo.guards, f"_empty_strided_{x.device.type}")
    for is_inference in (False, True, False):
        for view in (x, x[:, :0], x[0, 0, 0]):
            with torch.inference_mode(is_inference):
                result = double(view)
            torch.testing.assert_close(result, view * 2)
            assert result.stride() == torch.empty(view.shape).stride()
            assert result.is_inference() == is_inference
            assert result.untyped_storage().resizable()


def test_a_plain_call_refuses_to_lose_a_gradient(torch):
    x, gain = torch.randn(3, 8), torch.nn.Parameter(torch.randn(8))
    with torch.no_grad():
        torch.testing.assert_close(rms_norm(x, gain), torch.nn.functional.rms_norm(x, (8,), gain, 1e-5))
    with pytest.raises(td.ArgumentError, match=r"`gain` of `rms_norm` requires a gradient"):
        rms_norm(x, gain)


def test_an_operator_passes_opcheck(torch, norm):
    x, gain = torch.randn(5, 33, requires_grad=True), torch.randn(33, requires_grad=True)
    torch.library.opcheck(norm, (x, gain))
    torch.library.opcheck(norm, (torch.randn(33, 4).T, gain.detach()), {"eps": 0.5})


def test_gradients_match_pytorchs_also_when_compiled(torch, norm):
    ours = torch.compile(lambda x, gain: norm(x + 1, gain, 0.25).sin(), fullgraph=True, backend="aot_eager")
    for rows in (3, 7, 12):
        inputs = [torch.randn(shape, requires_grad=True) for shape in ((rows, 33), (33,))]
        for result in (ours(*inputs), norm(inputs[0] + 1, inputs[1], eps=0.25).sin()):
            expected = torch.nn.functional.rms_norm(inputs[0] + 1, (33,), inputs[1], 0.25).sin()
            torch.testing.assert_close(result, expected)
            gradients = (torch.autograd.grad(each.sum(), inputs) for each in (result, expected))
            torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_one_compiled_graph_serves_every_extent_of_a_symbolic_axis(torch):
    steps = td.jit(lambda x: x[1:] - x[:-1], symbolic={"x": {0: "n"}}).torch_op("tests::steps")
    compiled = torch.compile(lambda x: steps(x * 2) + 1, fullgraph=True, dynamic=True)
    compiled(torch.randn(5, 3))
    with torch.compiler.set_stance("fail_on_recompile"):
        for x in (torch.randn(9, 3), torch.randn(40, 3)):
            torch.testing.assert_close(compiled(x), (x * 2).diff(dim=0) + 1)


def test_an_operator_takes_scalars_constants_and_optional_tensors(torch):
    @td.jit(static=["axis"])
    def extremes(x, count: int, bias=None, *, axis=0, how="max", negated=False):
        y = (x if bias is None else x + bias)[:count]
        return getattr(-y if negated else y, how)(axis), y.argmax(axis)

    operator, x = extremes.torch_op("tests::extremes", outputs=2), torch.randn(6, 5)
    torch.testing.assert_close(operator(x, 4), tuple(x[:4].max(0)))
    options = {"bias": x[0].clone(), "axis": 1, "how": "min", "negated": True}
    y = (x + x[0])[:3]
    torch.testing.assert_close(torch.ops.tests.extremes(x, 3, **options), ((-y).amin(1), y.argmax(1)))
    torch.library.opcheck(operator, (x, 3), options)


def test_a_scalar_may_be_annotated_as_optional(torch):
    def scaled(x, a: Optional[float] = None, b: "Optional[int]" = None):  # noqa: UP045
        return x * (1 if a is None else a) + (0 if b is None else b)

    operator, x = td.jit(scaled).torch_op("tests::scaled"), torch.randn(5)
    torch.testing.assert_close((operator(x), operator(x, 0.5, -3)), (x, x * 0.5 - 3))


def test_pytorchs_types_compare_and_its_functions_are_refused(torch):
    signed, x = td.jit(lambda x: x if x.dtype in (torch.float16, torch.bfloat16) else -x), torch.randn(5)
    torch.testing.assert_close((signed(x), signed(x.bfloat16())), (-x, x.bfloat16()))
    with pytest.raises(td.ProgramError, match="PyTorch's `silu` cannot take a `te` tensor"):
        td.jit(lambda x: torch.nn.functional.silu(x))(x)
    with pytest.raises(td.ProgramError, match="pass data as an argument"):
        td.jit(lambda y: x * y)(x)


def test_a_backward_may_be_written_in_pytorch_and_must_give_what_is_needed(torch):
    operator = td.jit(lambda x, y: x * y).torch_op("tests::product", backward=lambda grad, x, y: grad * y)
    x, y = torch.randn(5, requires_grad=True), torch.randn(5)
    torch.testing.assert_close(torch.autograd.grad(operator(x, y).sum(), x)[0], y)
    with pytest.raises(td.ArgumentError, match="`y` requires a gradient"):
        operator(x, y.requires_grad_()).sum().backward()
    forgetful = td.jit(lambda x: -x).torch_op("tests::negated", backward=lambda grad, x: None)
    with pytest.raises(td.ArgumentError, match="`x` requires a gradient"):
        forgetful(x).sum().backward()


def test_a_wrong_registration_is_refused(torch):
    for mistake, reason in [
        (lambda: rms_norm.torch_op("norm"), "needs a name like"),
        (lambda: td.jit(lambda *xs: xs).torch_op("tests::many"), "fixed number"),
        (lambda: td.jit(lambda x, n: x, static=["n"]).torch_op("tests::untyped"), "annotate it"),
        (lambda: td.jit(lambda x, fill=-1e999: x).torch_op("tests::infinite"), "default of `fill=-inf`"),
        (lambda: rms_norm.torch_op("tests::unfit", backward=rms_norm), "must take 4 parameters"),
        (lambda: td.jit(lambda x: (x, x)).torch_op("tests::pair")(torch.ones(2)), "outputs=2"),
    ]:
        with pytest.raises(td.ArgumentError, match=reason):
            mistake()


def test_calls_and_operators_replay_in_a_cuda_graph(torch, norm):
    x, gain = torch.randn(7, 300), torch.randn(300)
    if not x.is_cuda:
        pytest.skip("graphs are CUDA's")
    norm(x, gain)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = norm(rms_norm(x, gain), gain)
    x.normal_()
    graph.replay()
    expected = torch.nn.functional.rms_norm(torch.nn.functional.rms_norm(x, (300,), gain, 1e-5), (300,), gain, 1e-5)
    torch.testing.assert_close(result, expected)


@pytest.mark.parametrize("imports", ["import torch, treadle", "import treadle, sys; assert 'torch' not in sys.modules"])
def test_either_order_of_imports_works(imports):
    pytest.importorskip("torch")
    program = f"{imports}; f = treadle.jit(lambda x: -x).torch_op('a::b'); import torch; print(f(torch.ones(1)).item())"
    assert (
        subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout == "-1.0\n"
    )
