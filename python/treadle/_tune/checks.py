"""Random inputs, and the comparison of outputs with the default's."""

import math
from typing import Any

import ml_dtypes  # noqa: F401, which gives NumPy its names of types
import numpy as np

from treadle import _core, te
from treadle._core import Tensor

_PERIOD = 1_000_003
"""Random values repeat after so many, which is prime, as drawing them all would take seconds."""
_SAMPLE = 100_000


def random_values(shape: tuple[int, ...], dtype: str, seed: int, is_positive: bool) -> Any:
    generator, count = np.random.default_rng(seed), min(math.prod(shape), _PERIOD)
    values: Any
    if dtype == "bool":
        values = generator.random(count) < 0.5
    elif "int" in dtype:
        values = generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, count, np.dtype(dtype), endpoint=True)
    else:
        values = generator.uniform(0.01, 1, count) if is_positive else generator.standard_normal(count)
    return np.resize(values.astype(dtype), shape)


class Expected:
    """One output of the default. It is compared on the device, since a copy to the host takes longer than a timing."""

    def __init__(self, name: str, tensor: Tensor, target: str, tolerance: float) -> None:
        self.name = name
        self._tensor, self._target, self._tolerance = tensor.copyto(tensor.device), target, tolerance
        values = tensor.numpy().reshape(-1)
        self.is_zero = not values[:_SAMPLE].any() and not values.any()
        if values.size > _SAMPLE:
            values = values[np.random.default_rng(0).integers(values.size, size=_SAMPLE)]
        with np.errstate(invalid="ignore"):
            sample = values.astype("float64")
        sizes = np.abs(sample[np.isfinite(sample)])
        self.finite_share = sizes.size / sample.size
        self._usual_size = float(np.median(sizes[sizes > 0])) if sizes.any() else 0.0
        self._counter: _core.Executable | None = None

    def prepare(self) -> None:
        """Compiles the kernel that counts the wrong elements."""
        shape, dtype = self._tensor.shape or (1,), self._tensor.dtype
        found, wanted = (te.placeholder(self._tensor.shape, dtype, name) for name in ("found", "wanted"))
        axes = [te.reduce_axis((0, extent), f"i{number}") for number, extent in enumerate(shape)]
        point = tuple(axes[: len(self._tensor.shape)])
        a, b = found[point], wanted[point]
        if "float" in dtype:
            a, b = (each.astype("float64" if dtype == "float64" else "float32") for each in (a, b))
            is_near = te.abs(a - b) <= self._tolerance * (te.abs(b) + self._usual_size)
            is_right = te.any(a == b, te.all(is_near, te.isfinite(b)), te.all(te.isnan(a), te.isnan(b)))
        else:
            is_right = a == b
        count = te.compute((1,), lambda _: te.sum(te.if_then_else(is_right, 0.0, 1.0), axis=axes), "count")
        module = _core.IRModule.from_expr(te.create_prim_func([found, wanted, count]))
        self._counter = _core.compile(module, self._target)

    def unlike(self, seed: int) -> Any:
        """Values that will not pass for these. Random integers might, if they are few and narrow."""
        if "float" in self._tensor.dtype:
            return random_values(self._tensor.shape, self._tensor.dtype, seed, is_positive=False)
        return np.asarray(~self._tensor.numpy())

    def equals(self, other: Tensor) -> bool:
        return not self.count_wrong(other) and other.numpy().tobytes() == self._tensor.numpy().tobytes()

    def count_wrong(self, found: Tensor) -> int:
        assert self._counter
        count = _core.empty(1, "float32", found.device)
        self._counter(found, self._tensor, count)
        return int(count.numpy()[0])
