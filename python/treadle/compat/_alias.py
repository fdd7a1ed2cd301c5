"""The import hook that makes `tvm` and its submodules from the table in `_names`."""

import difflib
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from treadle import Error
from treadle.compat import _names, _spellings

_ROOT = "tvm"
_FOLDER_FOR_CHILDREN = os.path.join(os.path.dirname(__file__), "_children")


def _missing(module: ModuleType, name: str) -> str:
    message = f"treadle stands in for TVM here, and has no `{module.__name__}.{name}`"
    if close := difflib.get_close_matches(name, dir(module), n=1, cutoff=0.8):
        message += f"; did you mean `{close[0]}`?"
    return message


class _Alias(ModuleType):
    """A module of TVM's. Its submodules are imported when they are first named."""

    def __getattr__(self, name: str) -> object:
        if (child := f"{self.__name__}.{name}") in _names.MODULES:
            return importlib.import_module(child)
        raise AttributeError(_missing(self, name))

    def __dir__(self) -> list[str]:
        children = (child.rpartition(".") for child in _names.MODULES)
        return sorted({*self.__dict__, *(name for parent, _, name in children if parent == self.__name__)})


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in _names.MODULES:
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        # A program that only asks whether a module exists expects None, and one that imports it gets our message.
        if name.startswith(_ROOT + ".") and sys._getframe(2).f_code is not importlib.util.find_spec.__code__:
            # `from tvm import x` comes here too, and passes on any error that does not carry the module's name.
            parent, _, child = name.rpartition(".")
            raise ModuleNotFoundError(_missing(sys.modules[parent], child))
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Alias(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        members = _names.MODULES[module.__name__]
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
    sys.meta_path.insert(0, _Finder())
    if _FOLDER_FOR_CHILDREN not in sys.path:
        sys.path.insert(1, _FOLDER_FOR_CHILDREN)  # programs expect their own folder first
