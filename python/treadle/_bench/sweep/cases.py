"""The draw for GPUs. To change it is to move the goal: add to the scoreboard instead."""

import itertools
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from treadle._bench.sweep import layouts, products, quantised, reductions
from treadle._bench.sweep.program import Program

_HALVES = ("float16", "bfloat16")
_FLOATS = (*_HALVES, "float32")
_WIDTHS = (768, 1024, 2048, 2560, 3072, 4096, 5120, 8192)
_WEIGHTS = ((4096, 4096), (6144, 4096), (11008, 4096), (4096, 14336), (13824, 5120), (8192, 8192), (3584, 18944))
_VOCABULARIES = (32000, 50257, 128256, 151936)


@dataclass(frozen=True)
class Case:
    kind: Callable[..., Program]
    dtype: str
    sizes: tuple[int, ...]
    options: Mapping[str, object]

    @property
    def family(self) -> str:
        return self.kind.__module__.rpartition(".")[2]

    @property
    def name(self) -> str:
        options = (f"{name}={value}".replace(" ", "") for name, value in self.options.items())
        return ", ".join([self.kind.__name__, self.dtype, " x ".join(map(str, self.sizes)), *options])

    def program(self) -> Program:
        return self.kind(self.dtype, *self.sizes, **self.options)


def case_of(kind: Callable[..., Program], dtype: str, *sizes: int, **options: object) -> Case:
    return Case(kind, dtype, sizes, options)


class Draw(random.Random):
    powers = (22, 26)
    """Of two, that bound the elements of a matrix."""

    def odd(self, low: int, high: int) -> int:
        return self.randrange(low, high) | 1

    def matrix(self, columns: int) -> tuple[int, int]:
        """The count of rows is as round as that of the columns."""
        rows = max(1, 2 ** self.randint(*self.powers) // columns)
        return (rows if columns % 8 else 1 << rows.bit_length() - 1), columns

    def widths(self) -> tuple[int, int]:
        """One from a model, and an awkward one."""
        return self.choice(_WIDTHS), self.odd(100, 6000)


def _layouts(draw: Draw) -> Iterator[Case]:
    pick = draw.choice
    for kind in (layouts.gated_silu, layouts.bias_gelu, layouts.add_transposed):
        for width in draw.widths():
            yield case_of(kind, pick(_FLOATS), *draw.matrix(width))
    for shape, order in (
        ((pick((8, 16)), 2048, pick((12, 32)), pick((64, 128))), (0, 2, 1, 3)),
        ((32, pick((64, 256)), 56, 56), (0, 2, 3, 1)),
        ((64, 224, 224, 3), (0, 3, 1, 2)),
        ((draw.odd(20, 60), draw.odd(300, 900), draw.odd(300, 900)), (0, 2, 1)),
        ((draw.odd(200, 400), draw.odd(100, 300), draw.odd(200, 400)), (2, 1, 0)),
        ((draw.odd(10**6, 4 * 10**6), draw.randint(5, 12)), (1, 0)),
    ):
        yield case_of(layouts.permute, pick((*_FLOATS, "int8")), *shape, order=order)
    for first, second in zip(draw.widths(), draw.widths(), strict=True):
        yield case_of(layouts.concatenate, pick(_FLOATS), *draw.matrix(first), second)
    yield case_of(layouts.pad_images, pick(_FLOATS), 8192, pick((28, 56)), width=1)
    yield case_of(layouts.pad_images, pick(_FLOATS), 192, draw.odd(200, 500), width=3)
    yield case_of(layouts.upsample, pick(_FLOATS), 2048, pick((40, 64, 80)))
    yield case_of(layouts.embedding, pick(_HALVES), 16384, 50257, pick(_WIDTHS[:4]))
    for half in (64, 40):
        yield case_of(layouts.rotary, pick(_HALVES), pick((4096, 8192)), 32, half)


def _reductions(draw: Draw) -> Iterator[Case]:
    pick = draw.choice
    for kind in (reductions.softmax, reductions.layer_norm, reductions.add_and_rms_norm, reductions.masked_softmax):
        for width in draw.widths():
            yield case_of(kind, pick(_FLOATS), *draw.matrix(width))
    for kind in (reductions.softmax, reductions.log_softmax, reductions.cross_entropy, reductions.argmax):
        yield case_of(kind, pick(_FLOATS), *draw.matrix(pick(_VOCABULARIES)))
    for kind in (reductions.softmax, reductions.layer_norm, reductions.argmax):
        yield case_of(kind, pick(_FLOATS), *draw.matrix(draw.randint(5, 100)))
    yield case_of(reductions.softmax, "float32", draw.randint(2, 8), draw.odd(200_000, 900_000))
    yield case_of(reductions.add_and_rms_norm, pick(_HALVES), pick((16, 64)), pick(_WIDTHS))
    yield case_of(reductions.softmax_gradient, pick(_FLOATS), *draw.matrix(pick(_WIDTHS)))
    yield case_of(reductions.group_norm_silu, pick(_HALVES), pick((4, 16)), 32, pick((10, 20)), 4096)
    yield case_of(reductions.mean_squared_error, pick(_FLOATS), draw.odd(10**7, 5 * 10**7))
    for shape, axes in (
        (draw.matrix(draw.odd(1000, 6000)), (0,)),
        (draw.matrix(draw.randint(3, 40)), (0,)),
        ((pick((32, 64)), 256, 56 * 56), (0, 2)),
        ((4096, pick((6, 8)), pick(_WIDTHS[:4])), (1,)),
        ((256, 2048, 7, 7), (2, 3)),
    ):
        yield case_of(reductions.total, pick(_FLOATS), *shape, axes=axes)
    for axis in (0, 1):
        yield case_of(reductions.largest_size, pick(_FLOATS), *draw.matrix(pick(draw.widths())), axis=axis)
        yield case_of(reductions.matrix_vector, pick(_HALVES), *pick(_WEIGHTS), axis=axis)
    yield case_of(reductions.matrix_vector, "float32", draw.odd(2000, 9000), draw.odd(2000, 9000), axis=1)


def _products(draw: Draw) -> Iterator[Case]:
    pick = draw.choice
    orders = ("nn", "nt", "tn", "tt")
    for layout in orders:
        yield case_of(products.product, pick(_HALVES), *draw.choices(_WIDTHS, k=3), layout=layout)
    for dtype in _FLOATS:
        yield case_of(products.product, dtype, *(draw.odd(500, 4000) for _ in "mnk"), layout=pick(orders))
    for rows in (pick((4, 8)), pick((24, 48)), pick((192, 320))):
        yield case_of(products.product, pick(_HALVES), rows, *pick(_WEIGHTS), layout=pick(orders[:2]))
    for dtype, sizes, layout in (
        (pick(_HALVES), (pick((32, 64)), 1024, 1024, pick((64, 128))), "nt"),
        (pick(_HALVES), (pick((32, 64)), 1024, pick((64, 128)), 1024), "nn"),
        (pick(_HALVES), (384, 197, 197, 64), "nt"),
        ("float32", (draw.odd(1000, 4000), *draw.choices((24, 32, 48), k=3)), "nn"),
        (pick(_HALVES), (pick((128, 256)), pick((256, 768)), 65536), "tn"),
        ("float32", (draw.odd(50, 200), draw.odd(50, 200), draw.odd(30_000, 90_000)), "tn"),
        ("float32", draw.choices(_WIDTHS[:5], k=3), "nn"),
    ):
        yield case_of(products.product, dtype, *sizes, layout=layout)
    for dtype, then in zip(draw.sample(_FLOATS, 3), ("relu", "gelu", "silu"), strict=True):
        yield case_of(products.linear, dtype, pick((1576, 2048, 4096)), *draw.choices(_WIDTHS[:6], k=2), then=then)
    for rows, layout in ((4096, "nt"), (draw.odd(1000, 5000), "nn")):
        yield case_of(products.product_and_residual, pick(_HALVES), rows, *draw.choices(_WIDTHS, k=2), layout=layout)
    yield case_of(products.scaled_operand, pick(_HALVES), *draw.choices(_WIDTHS, k=3))
    yield case_of(products.int8_product, "int8", *draw.choices(_WIDTHS, k=3))
    yield case_of(products.float8_product, "float8_e4m3fn", *draw.choices(_WIDTHS, k=3))
    for dtype, sizes, window, stride, layout in (
        (pick(_HALVES), (64, *pick(((28, 128, 128), (14, 256, 256)))), 3, 1, "NHWC"),
        (pick(_HALVES), (32, 56, 128, 256), 3, 2, "NHWC"),
        (pick(_HALVES), (64, 28, 512, 128), 1, 1, "NHWC"),
        (pick(_HALVES), (32, 224, 3, 64), 7, 2, "NHWC"),
        ("float32", (16, draw.odd(20, 60), 64, 96), 3, 1, "NCHW"),
    ):
        yield case_of(products.convolution, dtype, *sizes, window=window, stride=stride, layout=layout)


def _quantised(draw: Draw) -> Iterator[Case]:
    pick = draw.choice
    formats = [(4, pick((32, 64, 128, 128))) for _ in range(10)] + [(3, 40), (3, 40), (8, 128), (2, 64)]
    for rows, (bits, group) in zip(itertools.cycle((1, 16, 4, 1, 8, 32, 3, 1, 64, 13)), formats):
        options = {"bits": bits, "group": group, "zeros": pick((False, True)), "along": pick("kkn")}
        yield case_of(quantised.packed, pick(_HALVES), rows, *pick(_WEIGHTS), **options)
    for weights, rows in itertools.product(("int8", "float8_e4m3fn"), (1, pick((5, 16, 24)))):
        yield case_of(quantised.bytewise, pick(_HALVES), rows, *pick(_WEIGHTS), weights=weights, along=pick("kn"))
    yield case_of(
        quantised.bytewise, "float16", 2, draw.odd(3000, 9000), draw.odd(3000, 9000), weights="int8", along="k"
    )
    yield case_of(quantised.packed, "bfloat16", 256, *pick(_WEIGHTS), bits=4, group=128, zeros=False, along="k")


CASES = [
    case for seed, family in enumerate((_layouts, _reductions, _products, _quantised)) for case in family(Draw(seed))
]
