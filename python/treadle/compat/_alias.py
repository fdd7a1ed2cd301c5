"""The import hook that makes `tvm` and its submodules from the table in `_names`."""

import difflib
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NoReturn

from treadle import Error, te
from treadle._sites import program_error
from treadle.compat import _absent, _fields, _names, _spellings

_ROOT = "tvm"
_FOLDER_FOR_CHILDREN = os.path.join(os.path.dirname(__file__), "_children")


def _missing(owner: ModuleType | type, name: str) -> str:
    close = difflib.get_close_matches(name, dir(owner), n=1, cutoff=0.85)
    advice = _absent.advice_for_module(owner.__name__) or (
        f"did you mean `{close[0]}`?" if close else _absent.advice_for_member(owner.__name__, name)
    )
    return f"treadle stands in for TVM here, and has no `{owner.__name__}.{name}`\nhelp: {advice}"


def _missing_method(self: object, name: str) -> NoReturn:
    raise AttributeError(_missing(type(self), name))


class _Alias(ModuleType):
    """A module of TVM's. Its submodules are imported when they are first named."""

    def __getattr__(self, name: str) -> object:
        if (child := f"{self.__name__}.{name}") in _names.MODULES or child in _absent.MODULES:
            return importlib.import_module(child)
        raise AttributeError(_missing(self, name))

    def __dir__(self) -> list[str]:
        children = (child.rpartition(".") for child in _names.MODULES)
        return sorted({*self.__dict__, *(name for parent, _, name in children if parent == self.__name__)})


class _AbsentModule(_Alias):
    """Imports, but cannot be used. `from tvm.topi import add` makes one too, so it may be called or derived from."""

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        parent, _, name = self.__name__.rpartition(".")
        raise program_error(*_missing(sys.modules[parent], name).split("\nhelp: "))

    __mro_entries__ = __call__


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in _names.MODULES:
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        # A program that only asks whether a module exists expects None, and one that imports it gets our message.
        if name.startswith(_ROOT + ".") and sys._getframe(2).f_code is not importlib.util.find_spec.__code__:
            if _absent.advice_for_module(name):
                return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
            # `from tvm import x` comes here too, and passes on any error that does not carry the module's name.
            parent, _, child = name.rpartition(".")
            raise ModuleNotFoundError(_missing(sys.modules[parent], child))
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return (_Alias if spec.name in _names.MODULES else _AbsentModule)(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        members = _names.MODULES.get(module.__name__, {})
        members = members() if callable(members) else members
        if isinstance(members, ModuleType):
            sys.modules[module.__name__] = members
        else:
            vars(module).update(members, __all__=list(members))


def install() -> None:
    """From now on, `import tvm` gives treadle under TVM's names, even if TVM is installed."""
    if any(isinstance(finder, _Finder) for finder in sys.meta_path):
        return
    if _ROOT in sys.modules:
        raise Error("`tvm` has been imported already; call treadle.compat.install() before importing it")
    _spellings.add_old_methods()
    _fields.add_fields()
    te.Schedule.__getattr__ = te.Stage.__getattr__ = _missing_method  # type: ignore[attr-defined]
    sys.meta_path.insert(0, _Finder())
    if _FOLDER_FOR_CHILDREN not in sys.path:
        sys.path.insert(1, _FOLDER_FOR_CHILDREN)  # programs expect their own folder first
