"""A Llama-style decoder in PyTorch, whose norms, gated activations and int4 linear layers are treadle kernels.

It is checked against the same model on PyTorch's own operators, and both are timed for one decode step. On a GPU the
layers have the sizes of Llama 3 8B, and the step is a CUDA graph. On a CPU they are small.
"""

import statistics
import time
from dataclasses import dataclass

import torch
import torch.nn.functional as F

import treadle as td
from treadle import te

GROUP = 128  # weights that share a scale
EPSILON = 1e-5


# The kernels.


@td.jit
def rms_norm(x, gain):
    wide = x.astype("float32")
    return (wide * te.rsqrt((wide * wide).mean(-1, keepdims=True) + EPSILON) * gain).astype(x.dtype)


@td.jit
def gated_silu(both):
    half = both.shape[-1] // 2
    gate, up = both[..., :half].astype("float32"), both[..., half:]
    return (gate * te.sigmoid(gate) * up).astype(both.dtype)


@td.jit
def int4_linear(x, words, scales):
    """Each int32 word holds eight weights, lowest bits first, and each is stored as 8 more than its value."""
    stored = (words[..., None] >> te.arange(0, 32, 4, dtype="int32")) & 15
    weights = (stored.astype(x.dtype) - 8).reshape(*scales.shape, GROUP) * scales[..., None]
    return x @ weights.reshape(words.shape[0], -1).T


class TreadleOperators:
    norm = staticmethod(rms_norm.torch_op("llama::rms_norm"))
    gate = staticmethod(gated_silu.torch_op("llama::gated_silu"))
    linear = staticmethod(int4_linear.torch_op("llama::int4_linear"))

    @staticmethod
    def pack(stored, scales):
        pairs = stored[:, 0::2] | stored[:, 1::2] << 4
        return pairs.contiguous().view(torch.int32), scales


class TorchOperators:
    @staticmethod
    def norm(x, gain):
        return F.rms_norm(x, gain.shape, gain, EPSILON)

    @staticmethod
    def gate(both):
        gate, up = both.chunk(2, dim=-1)
        return F.silu(gate) * up

    @staticmethod
    def linear(x, packed, groups):
        product = torch._weight_int4pack_mm if x.is_cuda else torch._weight_int4pack_mm_for_cpu
        return product(x, packed, GROUP, groups)

    @staticmethod
    def pack(stored, scales):
        groups = torch.stack([scales.T, torch.zeros_like(scales.T)], dim=-1).contiguous()
        if not stored.is_cuda:
            return torch._convert_weight_to_int4pack_for_cpu(stored.int(), 8), groups
        return torch._convert_weight_to_int4pack((stored[:, 0::2] << 4 | stored[:, 1::2]).contiguous(), 8), groups


# The model.


@dataclass(frozen=True)
class Sizes:
    hidden: int = 4096
    mlp: int = 14336
    heads: int = 32
    kv_heads: int = 8
    layers: int = 4
    vocabulary: int = 32768
    context: int = 512


SMALL = Sizes(hidden=256, mlp=512, heads=4, kv_heads=2, layers=2, vocabulary=256, context=32)


def random_linear(operators, outputs, inputs):
    stored = torch.randint(1, 16, (outputs, inputs), dtype=torch.uint8)
    scales = (torch.rand(outputs, inputs // GROUP) + 0.5) / (4.5 * inputs**0.5)
    return operators.pack(stored, scales.bfloat16())


def random_gain(sizes):
    return (torch.rand(sizes.hidden) + 0.5).bfloat16()


class Layer(torch.nn.Module):
    def __init__(self, operators, sizes, batch):
        super().__init__()
        self.operators, self.sizes = operators, sizes
        head = sizes.hidden // sizes.heads
        self.attention_gain, self.mlp_gain = random_gain(sizes), random_gain(sizes)
        self.qkv = random_linear(operators, (sizes.heads + 2 * sizes.kv_heads) * head, sizes.hidden)
        self.mix = random_linear(operators, sizes.hidden, sizes.hidden)
        self.gate_and_up = random_linear(operators, 2 * sizes.mlp, sizes.hidden)
        self.down = random_linear(operators, sizes.hidden, sizes.mlp)
        self.keys, self.values = torch.randn(2, batch, sizes.kv_heads, sizes.context, head).bfloat16()

    def attend(self, qkv, position, turn):
        heads, kv_heads, batch = self.sizes.heads, self.sizes.kv_heads, qkv.shape[0]
        qk, v = qkv.view(batch, heads + 2 * kv_heads, -1).split([heads + kv_heads, kv_heads], dim=1)
        qk = torch.view_as_real(torch.view_as_complex(qk.float().unflatten(-1, (-1, 2))) * turn).flatten(-2).bfloat16()
        self.keys[:, :, position], self.values[:, :, position] = qk[:, heads:], v
        queries = qk[:, :heads].unflatten(1, (kv_heads, -1))  # those that share keys are the rows of one product
        keys, values = self.keys[:, :, : position + 1], self.values[:, :, : position + 1]
        return F.scaled_dot_product_attention(queries, keys, values).reshape(batch, -1)

    def forward(self, x, position, turn):
        norm, gate, linear = self.operators.norm, self.operators.gate, self.operators.linear
        x = x + linear(self.attend(linear(norm(x, self.attention_gain), *self.qkv), position, turn), *self.mix)
        return x + linear(gate(linear(norm(x, self.mlp_gain), *self.gate_and_up)), *self.down)


class Decoder(torch.nn.Module):
    def __init__(self, operators, sizes, batch):
        super().__init__()
        torch.manual_seed(0)  # the same weights and cache, whichever the operators
        self.operators = operators
        self.embedding = torch.randn(sizes.vocabulary, sizes.hidden).bfloat16()
        self.layers = torch.nn.ModuleList(Layer(operators, sizes, batch) for _ in range(sizes.layers))
        self.gain, self.head = random_gain(sizes), random_linear(operators, sizes.vocabulary, sizes.hidden)
        pairs = sizes.hidden // sizes.heads // 2
        angles = torch.outer(torch.arange(sizes.context), 500000.0 ** (-torch.arange(pairs) / pairs))
        self.turns = torch.complex(angles.cos(), angles.sin())

    def forward(self, tokens, position):
        """The logits of the next token of each sequence."""
        x = F.embedding(tokens, self.embedding)
        for layer in self.layers:
            x = layer(x, position, self.turns[position])
        return self.operators.linear(self.operators.norm(x, self.gain), *self.head)


# The comparison.


def as_graph(step):
    """A function that replays the step, and returns its logits."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()  # compiles the kernels
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = step()
    return lambda: (graph.replay(), logits)[1]


def measure(operators, sizes, batch, on_gpu):
    """The logits of a step at the end of the context, and its seconds."""
    model = Decoder(operators, sizes, batch)
    tokens = torch.randint(sizes.vocabulary, (batch,))

    def step():
        return model(tokens, sizes.context - 1)

    run, wait, steps = (as_graph(step), torch.cuda.synchronize, 50) if on_gpu else (step, lambda: None, 2)
    logits, seconds = run().float(), []
    for _ in range(11):
        wait()
        start = time.perf_counter()
        for _ in range(steps):
            run()
        wait()
        seconds.append((time.perf_counter() - start) / steps)
    return logits, statistics.median(seconds)


def main():
    on_gpu = torch.cuda.is_available() and not td.cuda().is_simulated
    sizes = Sizes() if on_gpu else SMALL
    print(f"{torch.cuda.get_device_name() if on_gpu else 'CPU'}: {sizes}")
    for batch in (1, 16):
        with torch.no_grad(), torch.device("cuda" if on_gpu else "cpu"):
            expected, theirs = measure(TorchOperators, sizes, batch, on_gpu)
            logits, ours = measure(TreadleOperators, sizes, batch, on_gpu)
        error = float((logits - expected).norm() / expected.norm())
        print(
            f"batch {batch:2}: PyTorch {theirs * 1e6:.0f} us, treadle {ours * 1e6:.0f} us, "
            f"{theirs / ours:.2f} times as fast; the logits differ by {error:.2%}"
        )
        assert error < 0.03, "that is more than bfloat16's rounding explains"
    print("the logits match PyTorch's")


if __name__ == "__main__":
    main()
