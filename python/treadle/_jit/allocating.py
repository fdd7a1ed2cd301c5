"""Makes the outputs of a call, as arrays of the caller's kind."""

import functools
import importlib
import math
import sys
from collections.abc import Callable
from typing import Any

from treadle import _core
from treadle._core import Device


def is_instance(value: object, module: str, name: str) -> bool:
    """What the program has not imported, it has no tensors of."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _direct_empty(torch: Any, device: Any) -> Callable[..., object] | None:
    """What `torch.compile`'s own code allocates with. It is private, but costs a fraction of `torch.empty`.

    It uses the current GPU. If that changes, the dispatcher sees where the output is, and has the call made anew.
    """
    if device.type != "cpu" and (device.type != "cuda" or device.index != torch.cuda.current_device()):
        return None
    try:
        empty: Callable[..., object] = getattr(torch._C._dynamo.guards, f"_empty_strided_{device.type}")
        empty((0,), (1,), torch.uint8)
    except (AttributeError, TypeError, RuntimeError):
        return None
    return empty


def _torch_allocator(torch: Any, device: Any, shape: tuple[int, ...], dtype: object) -> Callable[[], object]:
    empty = _direct_empty(torch, device)
    if empty is None:
        return functools.partial(torch.empty, shape, dtype=dtype, device=device)
    strides = tuple(math.prod(max(extent, 1) for extent in shape[axis + 1 :]) for axis in range(len(shape)))
    return functools.partial(empty, shape, strides, dtype)


def allocator(like: Any, device: Device, shape: tuple[int, ...], dtype: str) -> Callable[[], object]:
    """For the same kind of array as `like`, or else a treadle tensor."""
    if is_instance(like, "torch", "Tensor"):
        torch = sys.modules["torch"]
        return _torch_allocator(torch, like.device, shape, getattr(torch, dtype))
    if like is None or is_instance(like, "numpy", "ndarray"):
        numpy = importlib.import_module("numpy")
        element = getattr(numpy, dtype, None) or getattr(importlib.import_module("ml_dtypes"), dtype, dtype)
        return functools.partial(numpy.empty, shape, numpy.dtype(element))
    return functools.partial(_core.empty, shape, dtype, device)
