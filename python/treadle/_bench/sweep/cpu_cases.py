"""The draw for CPUs: smaller, and mostly float32. To change it is to move the goal."""

from collections.abc import Iterator

from treadle._bench.sweep import layouts, products, quantised, reductions
from treadle._bench.sweep.cases import Case, Draw, case_of

_F32 = "float32"
_TYPES = (_F32, _F32, _F32, "float16", "bfloat16")
_WIDTHS = (256, 384, 512, 768, 1024, 1536, 2048)
_WEIGHTS = ((2048, 2048), (4096, 2048), (2048, 5632), (4096, 4096), (8960, 1536))


class _Draw(Draw):
    powers = (19, 24)

    def widths(self) -> tuple[int, int]:
        return self.choice(_WIDTHS), self.odd(100, 3000)


def _layouts(draw: Draw) -> Iterator[Case]:
    pick = draw.choice
    for kind in (layouts.gated_silu, layouts.bias_gelu, layouts.add_transposed):
        for width in (*draw.widths(), draw.odd(10, 100)):
            yield case_of(kind, pick(_TYPES), *draw.matrix(width))
    for shape, order in (
        ((pick((2, 4)), 512, pick((12, 32)), pick((64, 128))), (0, 2, 1, 3)),
        ((8, pick((64, 256)), 56, 56), (0, 2, 3, 1)),
        ((8, 56, 56, pick((64, 256))), (0, 3, 1, 2)),
        ((16, 224, 224, 3), (0, 3, 1, 2)),
        ((16, 3, 224, 224), (0, 2, 3, 1)),
        ((draw.odd(5, 20), draw.odd(300, 900), draw.odd(300, 900)), (0, 2, 1)),
        ((draw.odd(100, 200), draw.odd(50, 150), draw.odd(100, 200)), (2, 1, 0)),
        ((draw.odd(2 * 10**5, 10**6), draw.randint(5, 12)), (1, 0)),
    ):
        yield case_of(layouts.permute, pick((_F32, _F32, "float16", "int8")), *shape, order=order)
    for first, second in zip(draw.widths(), draw.widths(), strict=True):
        yield case_of(layouts.concatenate, pick(_TYPES), *draw.matrix(first), second)
    yield case_of(layouts.pad_images, _F32, 2048, pick((28, 56)), width=1)
    yield case_of(layouts.pad_images, pick(_TYPES), 48, draw.odd(200, 500), width=3)
    yield case_of(layouts.upsample, _F32, 512, pick((40, 64, 80)))
    yield case_of(layouts.embedding, _F32, 4096, 30522, pick(_WIDTHS[:4]))
    for half in (64, 40):
        yield case_of(layouts.rotary, pick(_TYPES), pick((512, 2048)), 32, half)


def _reductions(draw: Draw) -> Iterator[Case]:
    pick = draw.choice
    for kind in (reductions.softmax, reductions.layer_norm, reductions.add_and_rms_norm, reductions.masked_softmax):
        for width in draw.widths():
            yield case_of(kind, pick(_TYPES), *draw.matrix(width))
    for kind in (reductions.softmax, reductions.log_softmax, reductions.cross_entropy, reductions.argmax):
        yield case_of(kind, _F32, *draw.matrix(pick((32000, 50257, 128256))))
    for kind in (reductions.softmax, reductions.layer_norm, reductions.argmax):
        yield case_of(kind, _F32, *draw.matrix(draw.randint(5, 100)))
    yield case_of(reductions.softmax, _F32, draw.randint(1, 4), draw.odd(200_000, 900_000))
    yield case_of(reductions.add_and_rms_norm, _F32, pick((16, 64)), pick(_WIDTHS))
    yield case_of(reductions.softmax_gradient, _F32, *draw.matrix(pick(_WIDTHS)))
    yield case_of(reductions.group_norm_silu, _F32, pick((1, 4)), 32, pick((10, 20)), 4096)
    yield case_of(reductions.mean_squared_error, _F32, draw.odd(10**6, 10**7))
    for shape, axes in (
        (draw.matrix(draw.odd(1000, 6000)), (0,)),
        (draw.matrix(draw.randint(3, 40)), (0,)),
        ((pick((8, 16)), 128, 56 * 56), (0, 2)),
        ((1024, pick((6, 8)), pick(_WIDTHS[:4])), (1,)),
        ((32, 2048, 7, 7), (2, 3)),
    ):
        yield case_of(reductions.total, pick(_TYPES), *shape, axes=axes)
    for axis in (0, 1):
        yield case_of(reductions.largest_size, _F32, *draw.matrix(pick(draw.widths())), axis=axis)
        yield case_of(reductions.matrix_vector, _F32, *pick(_WEIGHTS), axis=axis)
    yield case_of(reductions.matrix_vector, _F32, draw.odd(1000, 4000), draw.odd(1000, 4000), axis=1)


def _products(draw: Draw) -> Iterator[Case]:
    pick = draw.choice
    orders = ("nn", "nt", "tn", "tt")
    for layout in orders:
        yield case_of(products.product, _F32, *draw.choices(_WIDTHS, k=3), layout=layout)
        yield case_of(products.product, _F32, *(draw.odd(100, 1500) for _ in "mnk"), layout=layout)
    for rows in (pick((2, 3)), pick((4, 8)), pick((24, 48)), pick((96, 160))):
        yield case_of(products.product, _F32, rows, *pick(_WEIGHTS), layout=pick(orders[:2]))
    for dtype, sizes, layout in (
        ("float64", draw.choices(_WIDTHS[:5], k=3), "nn"),
        ("float64", [draw.odd(100, 900) for _ in "mnk"], "nt"),
        (_F32, (pick((12, 32)), 512, 512, pick((64, 128))), "nt"),
        (_F32, (pick((12, 32)), 512, pick((64, 128)), 512), "nn"),
        (_F32, (96, 197, 197, 64), "nt"),
        (_F32, (draw.odd(1000, 4000), *draw.choices((8, 16, 24, 48), k=3)), "nn"),
        (_F32, (draw.odd(50, 200), draw.odd(50, 200), draw.odd(30_000, 90_000)), "tn"),
        (_F32, (draw.odd(20_000, 90_000), draw.randint(8, 40), draw.randint(20, 200)), "nn"),
        (_F32, draw.choices((96, 128, 200), k=3), "nn"),
    ):
        yield case_of(products.product, dtype, *sizes, layout=layout)
    for then in ("relu", "gelu", "silu"):
        yield case_of(products.linear, _F32, pick((197, 512, 1024)), *draw.choices(_WIDTHS, k=2), then=then)
    yield case_of(products.product_and_residual, _F32, draw.odd(300, 1500), *draw.choices(_WIDTHS, k=2), layout="nn")
    yield case_of(products.scaled_operand, _F32, *draw.choices(_WIDTHS, k=3))
    for sizes, window, stride, layout in (
        ((8, *pick(((28, 128, 128), (14, 256, 256)))), 3, 1, "NHWC"),
        ((8, 28, 512, 128), 1, 1, "NHWC"),
        ((4, 224, 3, 64), 7, 2, "NHWC"),
        ((8, draw.odd(20, 60), 64, 96), 3, 1, "NCHW"),
    ):
        yield case_of(products.convolution, _F32, *sizes, window=window, stride=stride, layout=layout)


def _quantised(draw: Draw) -> Iterator[Case]:
    pick = draw.choice
    formats = [(4, pick((32, 64, 128, 128))) for _ in range(7)] + [(3, 40), (8, 128), (2, 64)]
    for rows, (bits, group) in zip((1, 16, 4, 1, 8, 64, 3, 1, 2, 1), formats, strict=True):
        options = {"bits": bits, "group": group, "zeros": pick((False, True)), "along": pick("kkn")}
        yield case_of(quantised.packed, _F32, rows, *pick(_WEIGHTS), **options)
    for rows, along in ((1, "k"), (1, "n"), (pick((5, 16)), "k"), (pick((24, 128)), "n")):
        yield case_of(quantised.bytewise, _F32, rows, *pick(_WEIGHTS), weights="int8", along=along)
    yield case_of(quantised.bytewise, _F32, 2, draw.odd(1000, 4000), draw.odd(1000, 4000), weights="int8", along="k")


CPU_CASES = [
    case for seed, family in enumerate((_layouts, _reductions, _products, _quantised)) for case in family(_Draw(seed))
]
