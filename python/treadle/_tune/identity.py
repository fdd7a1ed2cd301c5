"""What makes two programs, targets or devices the same to the tuner."""

import hashlib
import json
import platform
import re
from pathlib import Path
from typing import NamedTuple

from treadle import _core
from treadle._core import IRModule, PrimFunc
from treadle._target import Target


class Machine(NamedTuple):
    target: str
    """With the architecture that was left open, and without the device's number."""
    device: str
    """Empty if it is not present."""


def only_function(module: IRModule) -> tuple[str, PrimFunc] | None:
    """The function that holds all of the module's work, if one does, and its name. It is itself called "main"."""
    functions = _core.inline_calls(module).functions_items()
    if len(functions) != 1:
        return None
    name, function = functions[0]
    return name, IRModule({"main": function.without_attr("global_symbol")})["main"]


def digest(function: PrimFunc) -> str:
    return hashlib.sha256(function.script().encode()).hexdigest()


def machine_for(target: Target) -> Machine:
    options = {name: value for name, value in target._options.items() if name != "from_device"}
    if architecture := {"llvm": "mcpu", "cuda": "arch"}.get(target.kind):
        options[architecture] = _core.resolved_arch(str(target))
    return Machine(_core.parse_target(json.dumps({"kind": target.kind, **options}))[2], _name_of(_core.device(target)))


def _name_of(device: _core.Device) -> str:
    if device.is_simulated:
        return "simulated"
    if device.type != "cpu":
        return device.device_name or ""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{model[1] if model else platform.machine()}, {_core._configured_threads()} threads"
