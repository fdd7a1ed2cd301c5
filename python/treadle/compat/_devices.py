"""Devices and targets by TVM's names, including the kinds of device that treadle has no back end for."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import treadle as td

# By their numbers in DLPack.
_KINDS = {1: "cpu", 2: "cuda", 4: "opencl", 7: "vulkan", 8: "metal", 10: "rocm", 15: "webgpu", 16: "hexagon"}
_OTHER_NAMES = {"llvm": "cpu", "stackvm": "cpu", "c": "cpu", "gpu": "cuda", "nvptx": "cuda", "cl": "opencl"}


@dataclass(frozen=True)
class AbsentDevice:
    """A device that a program may name, and then finds not to exist."""

    type: str
    index: int = 0
    exist = False

    def __str__(self) -> str:
        return f"{self.type}:{self.index}"


AnyDevice = td.Device | AbsentDevice
TargetLike = td.Target | str | Mapping[str, object]


def kind_of(target: TargetLike) -> str:
    """Like "opencl" for "opencl -device=intel_graphics", whether or not treadle has that kind."""
    word = str(target.get("kind", "")) if isinstance(target, Mapping) else str(target).strip().partition(" ")[0]
    return word if word.isalnum() or word.rpartition(":")[2].isdecimal() else td.Target(target).kind.name


def device(dev_type: TargetLike | AnyDevice | int, dev_id: int = 0) -> AnyDevice:
    """From a name, a target, or a number of DLPack's."""
    if isinstance(dev_type, AnyDevice):
        return dev_type
    name = _KINDS.get(dev_type, str(dev_type)) if isinstance(dev_type, int) else kind_of(dev_type)
    kind, colon, index = name.partition(":")
    kind = _OTHER_NAMES.get(kind, kind)
    try:
        return td.device(kind + colon + index, dev_id)
    except td.ArgumentError:
        if kind not in _KINDS.values() or dev_id < 0:
            raise
        return AbsentDevice(kind, int(index or dev_id))


def usable(place: AnyDevice | None) -> td.Device:
    """The device that a tensor goes to."""
    if isinstance(place, AbsentDevice):
        raise td.DeviceError(f"treadle has no {place.type} devices\nhelp: use `tvm.cpu()` or `tvm.cuda()`")
    return place or td.cpu()


def enabled(target: TargetLike) -> bool:
    """Whether treadle can compile for a kind of target, whether or not its device is present."""
    try:
        kind = kind_of(target)
        return kind in ("cpu", "gpu", "stackvm") or bool(td.Target(kind))
    except td.Error:
        return False


def _target_with(start: str, model: str, options: str | Sequence[str] | None) -> td.Target:
    words = options.split() if isinstance(options, str) else list(options or ())
    return td.Target(" ".join([start, f"-model={model}", *words]))


def cuda_target(
    model: str = "unknown", arch: str | None = None, options: str | Sequence[str] | None = None
) -> td.Target:
    return _target_with(f"cuda -arch={arch}" if arch else "cuda", model, options)


def intel_graphics_target(model: str = "unknown", options: str | Sequence[str] | None = None) -> td.Target:
    return _target_with("opencl -device=intel_graphics", model, options)


def _of_kind(kind: str) -> Callable[..., Any]:
    return functools.partial(device, kind)


DEVICES: Mapping[str, object] = {
    **{kind: _of_kind(kind) for kind in (*_KINDS.values(), "gpu", "cl")},
    "device": device,
    "context": device,
}
