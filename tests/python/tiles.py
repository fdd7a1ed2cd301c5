"""Programs and checks for the tests of layouts, blockize and tensorize."""

import contextlib

import numpy as np
import pytest

import treadle as td
from treadle import te


def values(*shape, dtype="float32"):
    return np.random.default_rng([len(shape), *shape]).integers(-99, 99, shape).astype(dtype)


def product(m, n, k, dtype="float32"):
    """A schedule of `C = A @ B.T`. A size that is None is symbolic."""
    m, n, k = (te.var(name) if size is None else size for name, size in zip("mnk", (m, n, k), strict=True))
    A, B = te.placeholder((m, k), dtype, name="A"), te.placeholder((n, k), dtype, name="B")
    r = te.reduce_axis((0, k), "r")
    C = te.compute((m, n), lambda i, j: te.sum(A[i, r] * B[j, r], r), name="C")
    return td.Schedule(te.create_prim_func([A, B, C]))


def check_product(run, sch, target, m, n, k, dtype="float32"):
    a, b, c = values(m, k, dtype=dtype), values(n, k, dtype=dtype)[::-1].copy(), values(m, n, dtype=dtype)
    executable = run(launched(sch, target), target, a, b, c)
    np.testing.assert_array_equal(c, a @ b.T)
    return executable


def launched(sch, target):
    """On a GPU, each nest that is not yet a kernel becomes one of a single thread."""
    if target == "llvm" or "Idx." in sch.mod.script():
        return sch
    nests = [(sch.get_loops(block) or [block])[0] for block in sch.get_child_blocks("root")]
    for nest in {sch.get(nest).var if isinstance(nest, td.LoopRV) else nest: nest for nest in nests}.values():
        sch.bind(sch.add_unit_loop(nest), "blockIdx.x")
    return sch


@contextlib.contextmanager
def refused(sch, reason):
    before = sch.mod.script()
    with pytest.raises(td.ScheduleError, match=f"(?s){reason}"):
        yield
    assert sch.mod.script() == before
