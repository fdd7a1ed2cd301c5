"""TVM's functions and methods, where they take other arguments or have other names than ours."""

import os
from collections.abc import Iterable
from typing import Any

import treadle as td
from treadle import _core, te
from treadle.compat._calls import GlobalVar
from treadle.compat._devices import AnyDevice, usable
from treadle.compat._passes import PassContext, with_users_passes

FilePath = str | os.PathLike[str]


class DeviceModule:
    """The code that a module launches on a GPU."""

    def __init__(self, host: td.Executable) -> None:
        self._host = host

    def inspect_source(self, fmt: str = "") -> str:
        return self._host.source

    get_source = inspect_source

    def save(self, file_name: FilePath, fmt: str = "") -> None:
        self._host.export_library(file_name)

    write_to_file = save


class Module(td.Executable):
    """What TVM's `build` and `compile` return."""

    @property
    def imports(self) -> list[DeviceModule]:
        """Our host side is a plan with no source, so a GPU's source is all device code."""
        return [DeviceModule(self)] if self._has_gpu_functions else []

    imported_modules = imports

    @property
    def mod(self) -> "Module":
        return self

    def jit(self) -> "Module":
        return self

    def get_function(self, name: str) -> td.Executable:
        return self[name]

    def inspect_source(self, fmt: str = "") -> str:
        return self.source

    get_source = inspect_source

    def export_library(self, file_name: FilePath, *tools: object, **options: object) -> None:  # type: ignore[override]
        """It runs no compiler or linker, so those and their options are not used."""
        super().export_library(file_name)

    def save(self, file_name: FilePath, fmt: str = "") -> None:
        """The whole library, whatever the file is called."""
        self.export_library(file_name)

    write_to_file = save

    def import_module(self, module: "Module | DeviceModule") -> None:
        """A saved module has its device code already."""
        if not isinstance(module, td.Executable | DeviceModule):
            raise td.ArgumentError(f"`import_module` takes a module, not a {type(module).__name__}")


def load_module(path: FilePath, fmt: str = "") -> Module:
    return Module(td.load_module(path))


def create_shared(
    output: FilePath, objects: FilePath | Iterable[FilePath], *options: object, **more_options: object
) -> None:
    """Joins what `save` wrote into one library."""
    paths = [objects] if isinstance(objects, str | os.PathLike) else objects
    _core.join_executables([td.load_module(path) for path in paths]).export_library(output)


def compile(mod: Any, target: Any = None, *, relax_pipeline: object = None, tir_pipeline: object = None) -> Module:
    """A function's body says which level it is at, so the pipelines need not be named."""
    use_async_copy = bool(PassContext.current().config.get("use_async_copy", False))
    return Module(td.compile(with_users_passes(mod), target=target, use_async_copy=use_async_copy))


def create_prim_func(ops: Iterable[te.Tensor | td.ir.Var], index_dtype_override: object = None) -> td.PrimFunc:
    """Lowering chooses the width of indices, so there is nothing to override."""
    return te.create_prim_func(ops)


def array(arr: Any, device: AnyDevice | None = None, ctx: AnyDevice | None = None) -> td.Tensor:
    return td.tensor(arr, usable(device or ctx))


def empty(
    shape: Any, dtype: Any = "float32", device: AnyDevice | None = None, ctx: AnyDevice | None = None
) -> td.Tensor:
    extents = [int(extent) for extent in shape] if isinstance(shape, Iterable) else [int(shape)]
    return td.empty(extents, dtype, usable(device or ctx))


def convert(value: object, span: object = None) -> Any:
    """Lists, text and dicts need no conversion here."""
    if isinstance(value, list | tuple):
        return [convert(item) for item in value]
    return value if isinstance(value, str | dict | td.ir.Buffer | td.ir.Stmt) else td.ir.convert(value)


def verify_well_formed(obj: td.PrimFunc | td.IRModule, assert_mode: bool = True) -> bool:
    try:
        for function in [obj] if isinstance(obj, td.PrimFunc) else obj.functions.values():
            _core.verify(function)
    except td.ProgramError:
        if assert_mode:
            raise
        return False
    return True


def _global_var(mod: td.IRModule, name: str) -> GlobalVar:
    mod[name]  # its error lists the functions that there are
    return GlobalVar(name)


def _add_module_methods(module: Any) -> None:
    own_items = module.functions_items
    module.functions_items = lambda mod: [(GlobalVar(name), function) for name, function in own_items(mod)]
    module.functions = property(lambda mod: dict(mod.functions_items()))
    module.get_global_vars = lambda mod: list(mod.functions)
    module.get_global_var = _global_var
    module.update_func = module.__setitem__


def add_old_methods() -> None:
    """Gives our classes the methods that TVM has since renamed."""
    td.ir.Expr.equal = te.IterVar.equal = td.ir.Expr.__eq__  # type: ignore[attr-defined]
    td.Tensor.asnumpy = td.Tensor.numpy  # type: ignore[attr-defined]
    td.Tensor.ctx = td.Tensor.device  # type: ignore[attr-defined]
    _add_module_methods(td.IRModule)
    td.Device.device_id = td.Device.index  # type: ignore[attr-defined]
