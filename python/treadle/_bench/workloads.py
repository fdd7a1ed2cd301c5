"""What is measured, and the bar that each result is held to."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import treadle as td
from treadle import te
from treadle._bench import programs, references
from treadle._bench.report import Bar

_BYTES = {"int8": 1, "float16": 2, "bfloat16": 2, "float32": 4, "uint32": 4}


@dataclass(frozen=True)
class TensorSpec:
    shape: tuple[int, ...]
    dtype: str

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * _BYTES[self.dtype]


@dataclass(frozen=True)
class Workload:
    title: str
    program: Callable[..., list[Any]]
    dtype: str
    sizes: tuple[int, ...]
    bars: tuple[Bar, ...] = ()
    tolerance: float = 0
    """The error allowed, as a share of the element's size plus the mean size."""
    values: tuple[str, ...] = ()
    """What fills each input: "any" (the default), "positive", or "bfloat16 pairs"."""
    section: str = "A"
    device: str = "cuda"

    @property
    def name(self) -> str:
        return f"{self.title}, {self.dtype}, {' x '.join(map(str, self.sizes))}"

    @property
    def reference(self) -> Callable[..., Any]:
        reference: Callable[..., Any] = getattr(references, self.program.__name__)
        return reference

    @functools.cached_property
    def tensors(self) -> list[TensorSpec]:
        """The inputs, then the output."""
        return [TensorSpec(tuple(map(int, t.shape)), str(t.dtype)) for t in self.program(te, self.dtype, *self.sizes)]

    @property
    def bytes(self) -> int:
        """What one run must read and write."""
        return sum(tensor.bytes for tensor in self.tensors)

    def function(self, symbolic: bool = False) -> td.PrimFunc:
        sizes = [te.var(name) for name in "nmk"[: len(self.sizes)]] if symbolic else self.sizes
        return te.create_prim_func(self.program(te, self.dtype, *sizes))


def _floor(limit: float) -> tuple[Bar, ...]:
    return (Bar("floor", limit),)


def _share(of_speed: float, peer: str = "torch") -> tuple[Bar, ...]:
    return (Bar(peer, 1 / of_speed),)


def _layout(workload: Workload, gpu: float, cpu: float | None, numpy: float | None = None) -> list[Workload]:
    """A row of section A. `gpu` and `cpu` are its limits in floors, and `numpy` its least gain over NumPy."""
    cpu_bars = [Bar("best peer", 1 / 0.9, "first stage")]
    cpu_bars += [Bar("numpy", 1 / numpy, "first stage")] if numpy else []
    cpu_bars += [Bar("best peer", 1, "final")]
    cpu_bars += [Bar("floor", cpu, "final")] if cpu else []
    return [replace(workload, bars=_floor(gpu)), replace(workload, device="cpu", bars=tuple(cpu_bars))]


def _reduction(
    title: str, program: Callable[..., Any], dtype: str, sizes: tuple[int, ...], gpu: float
) -> list[Workload]:
    """A row of section B. The CPU has it in float32."""
    return [
        Workload(title, program, dtype, sizes, _floor(gpu), tolerance_of(dtype), section="B"),
        Workload(title, program, "float32", sizes, _share(1, "best peer"), tolerance_of("float32"), (), "B", "cpu"),
    ]


def _product(
    device: str, title: str, program: Callable[..., Any], dtype: str, sizes: tuple[int, ...], bars: tuple[Bar, ...]
) -> Workload:
    return Workload(title, program, dtype, sizes, bars, tolerance_of(dtype), section="C", device=device)


def tolerance_of(dtype: str) -> float:
    """For long sums, which may be added in any order."""
    return {"bfloat16": 2e-2, "float16": 4e-3, "float32": 2e-4}[dtype]


_P = programs
_LONG = (2**26,)

# fmt: off
WORKLOADS = [
    *_layout(Workload("add", _P.add, "float32", _LONG), gpu=1.02, cpu=1.3),
    *_layout(Workload("exp", _P.exp, "float32", _LONG, tolerance=1e-6), gpu=1.03, cpu=1.3),
    *_layout(Workload("log(x)^2", _P.log_squared, "float32", _LONG, tolerance=2e-6, values=("positive",)), 1.03, None),
    *_layout(Workload("fmod", _P.fmod, "float32", _LONG, values=("any", "positive")), gpu=1.02, cpu=None),
    *_layout(Workload("popcount", _P.popcount, "uint32", _LONG), gpu=1.03, cpu=1.3),
    *_layout(Workload("padded add", _P.padded_add, "float32", (2**22,)), gpu=1.03, cpu=2),
    *_layout(Workload("permute and pad", _P.permute_and_pad, "int8", (16384, 8192)), gpu=1.10, cpu=2),
    *_layout(Workload("permute and pad", _P.permute_and_pad, "float16", (8192, 8192)), gpu=1.04, cpu=2),
    *_layout(Workload("transpose", _P.transpose, "float32", (512, 4096)), gpu=1.08, cpu=1.7, numpy=4),
    *_layout(Workload("transpose", _P.transpose, "float32", (8192, 8192)), gpu=1.05, cpu=1.7, numpy=4),
    *_layout(Workload("transpose", _P.transpose, "float16", (8191, 4099)), gpu=1.20, cpu=2, numpy=4),
    *_layout(Workload("int4 decode", _P.int4_decode, "float32", (4096, 4096), values=("any", "bfloat16 pairs")),
             gpu=1.04, cpu=2, numpy=4),
    *_layout(Workload("int3 decode", _P.int3_decode, "float16", (4096, 4096)), gpu=1.04, cpu=2, numpy=4),

    *_reduction("softmax", _P.softmax, "bfloat16", (16384, 4096), gpu=1.05),
    *_reduction("softmax", _P.softmax, "bfloat16", (1024, 131072), gpu=1.15),
    *_reduction("add and RMSNorm", _P.add_and_rms_norm, "bfloat16", (16384, 4096), gpu=1.02),
    *_reduction("LayerNorm", _P.layer_norm, "float32", (32768, 1000), gpu=1.04),
    *_reduction("column sum", _P.column_sum, "float32", (16384, 4096), gpu=1.02),
    *_reduction("GEMV", _P.gemv, "bfloat16", (14336, 4096), gpu=1.03),
    *_reduction("int4 product", _P.int4_matmul, "bfloat16", (1, 14336, 4096), gpu=1.20),
    *_reduction("int4 product", _P.int4_matmul, "bfloat16", (16, 14336, 4096), gpu=1.60),

    _product("cuda", "product", _P.matmul, "bfloat16", (4096, 4096, 4096), _share(0.95)),
    _product("cuda", "product", _P.matmul, "bfloat16", (8192, 8192, 8192), _share(0.97)),
    _product("cuda", "product", _P.matmul, "bfloat16", (128, 14336, 4096), _share(0.95)),
    _product("cuda", "product", _P.matmul, "bfloat16", (4095, 4097, 4099), _share(1)),
    _product("cuda", "product, bias and GELU", _P.matmul_bias_gelu, "bfloat16", (8192, 4096, 1024), _share(0.95)),
    _product("cuda", "product", _P.matmul, "float32", (4096, 4096, 4096), _share(0.90)),
    _product("cuda", "3x3 convolution", _P.convolution, "float16", (32, 56, 128), _share(0.75)),
    _product("cpu", "product", _P.matmul, "float32", (1024, 1024, 1024), _share(0.95, "best library")),
    _product("cpu", "product", _P.matmul, "float32", (2048, 2048, 2048), _share(0.95, "best library")),
    _product("cpu", "product", _P.matmul, "float32", (1000, 999, 1001), _share(0.95, "best library")),
    _product("cpu", "product", _P.matmul, "float32", (64, 4096, 4096), _share(0.95, "best library")),
    _product("cpu", "product, bias and GELU", _P.matmul_bias_gelu, "float32", (1024,) * 3, _share(1, "best peer")),
    _product("cpu", "batch of products", _P.batch_matmul, "float32", (512, 32), _share(1.5, "best peer")),
    _product("cpu", "3x3 convolution", _P.convolution, "float32", (8, 56, 64), _share(0.85)),
]
# fmt: on


def find_workload(device: str, text: str) -> Workload:
    """The first one for "cpu" or "cuda" that has `text` in its name."""
    for workload in WORKLOADS:
        if workload.device == device and text in workload.name:
            return workload
    raise LookupError(f"no workload for {device} has {text!r} in its name")
