"""Makes tracebacks, `repr` and `help` show each class by the name that users import, and puts off costly imports."""

import importlib
import sys
from collections.abc import Callable


def name_classes(*modules: str) -> None:
    """A class that several of the modules export belongs to the first."""
    for module in map(sys.modules.__getitem__, modules):
        for name in module.__all__:
            member = vars(module).get(name)
            if isinstance(member, type) and member.__module__.startswith("treadle.") and "._" in member.__module__:
                member.__module__ = module.__name__
                member.__name__ = member.__qualname__ = name


def imported_at_first_use(
    package: str, names_by_module: dict[str, list[str]]
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """The package's `__getattr__` and `__dir__`."""
    members = vars(sys.modules[package])

    def get(name: str) -> object:
        for module, names in names_by_module.items():
            if name in names:
                members.update({each: getattr(importlib.import_module(module), each) for each in names})
                name_classes(package)
                return members[name]
        raise AttributeError(f"module {package!r} has no attribute {name!r}", name=name, obj=sys.modules[package])

    return get, lambda: sorted({*members, *members["__all__"]})
