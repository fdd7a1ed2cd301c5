"""The names of a script.

A run-time body is parsed once, however often it runs, so a change to a Python value cannot be carried out of it or
round a loop. Such changes are found here, and reported where they would matter.
"""

import itertools
from collections.abc import Iterable
from types import ModuleType
from typing import Any, NamedTuple

from treadle._core import ExprLike
from treadle._sites import program_error
from treadle.script._source import Namespace

_serials = itertools.count()


class Names:
    """The names of one body, and through `outer` those of the bodies around it and of the Python that defines it."""

    def __init__(self, outer: Namespace, end_line: int = 0, depth: int = 0) -> None:
        self.outer = outer
        self.end_line = end_line
        self.depth = depth  # how many frames are open here
        self.serial = next(_serials)
        self.own: dict[str, Any] = {}
        # Each of these gives the line of an assignment.
        self.rebound: dict[str, int] = {}  # the names of outer bodies that were assigned in this one
        self.lost: dict[str, int] = {}  # the names that were assigned in an inner body, which has ended

    def owner_of(self, name: str) -> "Names | None":
        """The body that binds `name`, unless the Python around the script does."""
        names: Namespace = self
        while isinstance(names, Names):
            if name in names.own:
                return names
            names = names.outer
        return None

    def get(self, name: str, default: Any = None) -> Any:
        names: Namespace = self
        while isinstance(names, Names):
            if name in names.own:
                return names.own[name]
            names = names.outer
        return names.get(name, default)

    def bind(self, name: str, value: object) -> None:
        self.own[name] = value
        self.lost.pop(name, None)

    def line_that_lost(self, name: str) -> int | None:
        """The line of an assignment that Python would see from here, but whose body has ended."""
        names: Namespace = self
        while isinstance(names, Names):
            if name in names.lost or name in names.own:
                return names.lost.get(name)
            names = names.outer
        return None


def _members(container: Any) -> Iterable[object]:
    return itertools.chain(container, container.values()) if isinstance(container, dict) else container


class Snapshot:
    """What a Python value holds: the attributes that it has now, and the members of its containers."""

    def __init__(self, value: object) -> None:
        is_record = not (callable(value) or isinstance(value, ModuleType | ExprLike))
        self.value = value
        self.attributes = dict(getattr(value, "__dict__", {})) if is_record else {}
        self.containers: dict[int, tuple[object, list[object]]] = {}
        pending = [value, *self.attributes.values()]
        for item in pending:
            if isinstance(item, list | tuple | dict | set) and id(item) not in self.containers:
                members = list(_members(item))
                self.containers[id(item)] = (item, members)
                pending += members

    def has_changed(self) -> bool:
        return any(vars(self.value).get(name) is not old for name, old in self.attributes.items()) or any(
            list(map(id, _members(container))) != list(map(id, old)) for container, old in self.containers.values()
        )


class _Read(NamedTuple):
    owner: Names | None
    name: str


class Flow:
    """A run-time loop or branch, and what has been read in it from outside."""

    def __init__(self) -> None:
        self.serial = next(_serials)
        self.reads: dict[_Read, Snapshot] = {}

    def _is_outside(self, owner: Names | None) -> bool:
        return owner is None or owner.serial < self.serial

    def note(self, owner: Names | None, name: str, value: object) -> None:
        if self._is_outside(owner) and not self.has_read(owner, name):
            self.reads[_Read(owner, name)] = Snapshot(value)

    def has_read(self, owner: Names | None, name: str) -> bool:
        return _Read(owner, name) in self.reads

    def end(self, outer: "Flow | None") -> None:
        for read, snapshot in self.reads.items():
            if snapshot.has_changed():
                raise program_error(
                    f"`{read.name}` is a Python {type(snapshot.value).__name__}, so it cannot change at run time",
                    "keep the values in a buffer or a `T.local_scalar(dtype)`, or loop over a Python list",
                )
            if outer and outer._is_outside(read.owner):
                outer.reads.setdefault(read, snapshot)
