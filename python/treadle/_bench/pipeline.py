"""Checks and times a hand-scheduled tensor-core product without and with its pipeline annotations, beside cuBLAS."""

import argparse
import functools
import runpy
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import treadle as td
from treadle._bench.machines import Gpu
from treadle._bench.method import check_result, set_count, timed
from treadle._bench.report import Bar, Report, Row
from treadle._bench.workloads import TensorSpec

Tiling = tuple[tuple[int, int, int], tuple[int, int], int]
"""A block's tile, its rows and columns of warps, and the stages of the pipeline."""

_LEAST_SPEEDUP = 1.2
_TOLERANCE = 4e-3  # enough for cuBLAS, which rounds its result to float16


class Product:
    """The data for one size. Each set has the two inputs, and an output in float32."""

    def __init__(self, gpu: Gpu, size: int) -> None:
        self.gpu, self.size = gpu, size
        specs = [TensorSpec((size, size), dtype) for dtype in ("float16", "float16", "float32")]
        count = set_count(sum(spec.bytes for spec in specs))
        self.sets = [[gpu.random(spec, "any") for spec in specs] for _ in range(count)]
        self.expected = self.sets[0][0].double() @ self.sets[0][1].double()

    def time(self, run: Callable[..., object], sets: Sequence[Sequence[Any]]) -> float:
        out = sets[0][-1]
        out[...] = 77
        run(*sets[0])
        check_result(out, self.expected, _TOLERANCE)
        return self.gpu.time(run, sets)

    @functools.cached_property
    def library_seconds(self) -> float:
        return self.time(lambda a, b, c: self.gpu.xp.mm(a, b, out=c), [[a, b, c.half()] for a, b, c in self.sets])


def measure(product: Product, schedule: Callable[..., td.PrimFunc], tiling: Tiling, folder: Path) -> Row:
    tile, warps, stages = tiling
    shape = "x".join(map(str, tile))
    name = f"{product.size}^3, tile {shape}, {warps[0]}x{warps[1]} warps, {stages} stages"
    row = Row("C", name, [Bar("unpipelined", 1 / _LEAST_SPEEDUP)])
    for who, depth in (("unpipelined", 1), ("treadle", stages)):
        with row.attempt(who):
            build = functools.partial(td.compile, schedule(product.size, tile, warps, depth), "cuda")
            executable, row.compile_seconds[who] = timed(build)
            (folder / f"{product.size}_{shape}_{warps[0]}x{warps[1]}_{depth}.cu").write_text(executable.source)
            row.seconds[who] = product.time(executable, product.sets)
    with row.attempt("torch"):
        row.seconds["torch"] = product.library_seconds
    return row


def main() -> int:
    parser = argparse.ArgumentParser("python -m treadle._bench.pipeline", description=__doc__)
    parser.add_argument("out", type=Path, help="the folder for the results and the CUDA sources")
    parser.add_argument("--sizes", type=int, nargs="+", default=[4096, 2048], help="(default: 4096 2048)")
    parser.add_argument("--tile", type=int, nargs=3, default=(128, 256, 64), help="a block's rows, columns and depth")
    parser.add_argument("--warps", type=int, nargs=2, default=(2, 4), help="a block's rows and columns of warps")
    parser.add_argument("--stages", type=int, default=4, help="the depth of the pipeline")
    parser.add_argument(
        "--example", type=Path, default="examples/matmul_tensor_cores.py", help="the schedule (default: %(default)s)"
    )
    options = parser.parse_args()
    if not options.example.is_file():
        parser.error(f"there is no {options.example}; run this in a checkout, or give --example")
    if not td.cuda().exist or td.cuda().is_simulated:
        parser.error("this needs a GPU, and PyTorch to make its data")

    schedule = runpy.run_path(str(options.example))["schedule"]
    gpu = Gpu()
    report = Report(options.out, gpu.description)
    for size in options.sizes:
        row = measure(Product(gpu, size), schedule, (options.tile, options.warps, options.stages), options.out)
        report.add(row)
        rates = (f"{who} {2 * size**3 / seconds / 1e12:.0f}" for who, seconds in row.seconds.items())
        print(f"   {'TFLOP/s':8}{', '.join(rates)}")
    report.finish()
    return int(any(row.errors for row in report.rows))


if __name__ == "__main__":
    sys.exit(main())
