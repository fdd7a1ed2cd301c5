"""Checks and times the warp-specialised bfloat16 product beside cuBLAS."""

import argparse
import os
import runpy
import statistics
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import treadle as td
from treadle._bench.machines import Gpu
from treadle._bench.method import check_result, set_count
from treadle._bench.report import Bar, Report, Row
from treadle._bench.workloads import TensorSpec

_LEAST_SHARE = 0.9
_TOLERANCE = 1e-2
_ROUNDS = 5


def compare(gpu: Gpu, size: int, products: Mapping[str, Callable[..., object]]) -> dict[str, float]:
    """The products take turns, so that a drift in the clock touches all alike."""
    spec = TensorSpec((size, size), "bfloat16")
    sets = [[gpu.random(spec, "any") for _ in range(3)] for _ in range(set_count(3 * spec.bytes))]
    a, b, c = sets[0]
    expected = a.float() @ b.float()
    for product in products.values():
        c[...] = 77
        product(a, b, c)
        check_result(c, expected, _TOLERANCE)
    samples: dict[str, list[float]] = {who: [] for who in products}
    for who in list(products) * _ROUNDS:
        samples[who].append(gpu.time(products[who], sets))
    return {who: statistics.median(times) for who, times in samples.items()}


def main() -> int:
    parser = argparse.ArgumentParser("python -m treadle._bench.hopper", description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the folder for the results")
    parser.add_argument("--sizes", type=int, nargs="+", default=[4096, 8192], help="(default: 4096 8192)")
    parser.add_argument("--example", type=Path, default="examples/matmul_hopper.py", help="(default: %(default)s)")
    options = parser.parse_args()
    os.environ["TREADLE_RECORDS"] = "0"
    if not options.example.is_file():
        parser.error(f"there is no {options.example}; run this in a checkout, or give --example")
    if not td.cuda().exist or td.cuda().is_simulated:
        parser.error("this needs a Hopper GPU, and PyTorch")

    matmul = runpy.run_path(str(options.example))["matmul"]
    gpu = Gpu()
    report = Report(options.out, gpu.description)
    for size in options.sizes:
        products: dict[str, Callable[..., object]] = {
            "treadle": td.compile(matmul(size, size, size), "cuda"),
            "torch": lambda a, b, c: gpu.xp.mm(a, b, out=c),
        }
        report.add(Row("C", f"bfloat16, {size}^3", [Bar("torch", 1 / _LEAST_SHARE)], compare(gpu, size, products)))
    report.finish()
    return 0


if __name__ == "__main__":
    sys.exit(main())
