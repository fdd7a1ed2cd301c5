"""The threads that work together on a tile, and the loops that they share."""

from typing import Any

from treadle import _core
from treadle._core import Stmt
from treadle._sites import program_error
from treadle.script._builder import Frame, as_condition, current, read_now
from treadle.script._control import Domain, LoopFrame


class GroupFrame(Frame):
    """`with T.cta():` and its kin say who cooperates. They select no threads, but for their guard."""

    def __init__(self, group: str, guard: object = None) -> None:
        super().__init__()
        self.group = group
        self.condition = None if guard is None else as_condition(guard)

    def close(self, body: Stmt) -> Stmt:
        return body if self.condition is None else Stmt._make("If", condition=self.condition, then=body)


class CallFrame(GroupFrame):
    """Around one call, such as `T.cta.copy(...)`."""


def current_group(default: str = "thread") -> str:
    frame = current().innermost(GroupFrame)
    return frame.group if frame else default


def is_in_block_scope() -> bool:
    """Whether the group is a block, by a `with T.cta():`."""
    frame = current().innermost(GroupFrame)
    return type(frame) is GroupFrame and frame.group == "cta"


class _SpreadFrame(LoopFrame):
    def __init__(self, domains: list[Domain], group: str) -> None:
        super().__init__(domains, "spread")
        self.group = group

    def close(self, body: Stmt) -> Stmt:
        for var, domain, _ in reversed(self.ranged):
            body = Stmt._make("For", var=var, extent=domain.extent, loop_kind="spread", group=self.group, body=body)
        return body


def spread(*extents: object, group: str | None = None) -> LoopFrame:
    """Nested loops whose independent iterations are shared out among a group of threads."""
    if not extents:
        raise program_error("`spread` needs an extent")
    sizes: list[Any] = [read_now("extent", _core.convert(extent)) for extent in extents]
    return _SpreadFrame([Domain.between(0, size) for size in sizes], group or current_group())
