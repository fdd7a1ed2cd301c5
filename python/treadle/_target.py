"""What to compile for."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextvars import ContextVar

from treadle import _core

_entered: ContextVar[tuple[Target, ...]] = ContextVar("entered", default=())


class Kind(str):
    """The name of a kind of target, such as `"cuda"`."""

    @property
    def name(self) -> str:
        return str(self)


class Target:
    """A kind with options (`"cuda -arch=sm_90a"`), a tag (`"nvidia/nvidia-h100"`), or a dict with a `"kind"`.

    What it leaves open is taken from the device that is present. Inside `with target:` it is the default for `compile`.
    `host` has no effect, since the host's part of a GPU function needs no compiler.
    """

    def __init__(self, target: Target | str | Mapping[str, object], host: Target | str | None = None) -> None:
        if not isinstance(target, Target | str | Mapping):
            raise _core.ArgumentError(f'a target is text such as "llvm" or "cuda", not {type(target).__name__}')
        text = json.dumps(dict(target), default=str) if isinstance(target, Mapping) else str(target)
        kind, self._options, self._text = _core.parse_target(text)
        self.kind = Kind(kind)
        host = host or getattr(target, "host", None)
        self.host: Target | None = Target("llvm" if host in ("stackvm", "c") else host) if host else None

    @property
    def attrs(self) -> Mapping[str, str | int]:
        """The options, and a GPU's limits and features, such as `max_num_threads` and `supports_float64`."""
        options = self._options | _core.target_abilities(self._text)
        return {key: int(value) if value.isdecimal() else value for key, value in options.items()}

    @staticmethod
    def from_device(device: _core.Device | str) -> Target:
        """The target that describes a device that is present."""
        found = _core.device(device)
        if not found.exist:
            raise _core.DeviceError(f'the device {found} is not present\nhelp: name a target, like "cuda -arch=sm_80"')
        if found.type not in ("cpu", "cuda"):
            return Target({"kind": found.type, "from_device": found.index})
        kind, option = ("llvm", "mcpu") if found.type == "cpu" else (found.type, "arch")
        return Target({"kind": kind, option: _core.resolved_arch(kind)})

    def with_host(self, host: Target | str | None = None) -> Target:
        return Target(self._text, host)

    def __getattr__(self, name: str) -> str | int:
        """An entry of `attrs`, such as `arch` or `max_num_threads`."""
        if name == "arch" and self.kind == "cuda":
            return _core.resolved_arch(self._text)
        if name.startswith("_") or name not in self.attrs:
            raise AttributeError(f"this target has no `{name}`")
        return self.attrs[name]

    @property
    def keys(self) -> list[str]:
        """The families that the target belongs to."""
        return ["cpu"] if self.kind == "llvm" else [self.kind.name, "gpu"]

    @staticmethod
    def current(allow_none: bool = True) -> Target | None:
        """The target of the innermost `with` statement."""
        entered = _entered.get()
        if not entered and not allow_none:
            raise _core.ProgramError('there is no current target; use `with Target("cuda"):`')
        return entered[-1] if entered else None

    def __enter__(self) -> Target:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.set(_entered.get()[:-1])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Target) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"Target({self._text!r})"
