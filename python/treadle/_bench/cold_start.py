"""A script that times the first and the later compiles of an add kernel, for "treadle" or "triton".

PyTorch has made the tensors and the CUDA context beforehand, for both alike.
"""

import importlib
import json
import os
import statistics
import sys
import tempfile
from typing import Any

import torch

# This folder is on the path, as the script's own. Importing its package would import treadle too early.
method = importlib.import_module("method")
programs = importlib.import_module("programs")


def add_with_treadle(a: Any, b: Any, out: Any) -> None:
    import treadle as td
    from treadle import te

    td.compile(te.create_prim_func(programs.add(te, "float32", len(out))), target="cuda")(a, b, out)


def add_with_triton(a: Any, b: Any, out: Any) -> None:
    importlib.import_module("triton_peer").add(a, b, out)


def time_new_kernel(compiler: str, n: int) -> float:
    add = add_with_treadle if compiler == "treadle" else add_with_triton
    a, b, out = (torch.randn(n, device="cuda") for _ in range(3))
    torch.cuda.synchronize()

    def compile_and_run() -> None:
        add(a, b, out)
        torch.cuda.synchronize()

    seconds: float = method.seconds_of(compile_and_run)
    if not torch.equal(out, a + b):
        raise RuntimeError("the sum is wrong")
    return seconds


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty_cache:
        os.environ.update(TRITON_CACHE_DIR=empty_cache, TREADLE_CACHE="0", TREADLE_RECORDS="0")
        first, *later = (time_new_kernel(json.loads(sys.argv[1]), 2**20 + 1024 * step) for step in range(8))
    print(json.dumps({"first": first, "later": statistics.median(later)}))
