"""Explicit threads: native kernels and their ids, and the older `launch_thread`."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from typing import Any, NamedTuple

from treadle import _core, _operators
from treadle._core import Expr, Stmt, Var
from treadle._sites import program_error
from treadle._transform import simplify
from treadle.script._builder import Frame, current, enclose_rest, take_name
from treadle.script._control import Assert, LoopFrame

_AXES = [f"{level}.{axis}" for level in ("blockIdx", "threadIdx") for axis in "xyz"]

_Digit = tuple[Any, Any]  # an index along one axis, and its extent


class _IdKind(NamedTuple):
    level: str
    unit: int = 1  # how many threads one step of the id covers
    extent: int | None = None  # where the hardware fixes it


_ID_KINDS = {
    "cta_id": _IdKind("blockIdx"),
    "cluster_id": _IdKind("clusterIdx"),
    "cta_id_in_cluster": _IdKind("blockInCluster"),
    "thread_id": _IdKind("threadIdx"),
    "warp_id": _IdKind("threadIdx", 32),
    "warpgroup_id": _IdKind("threadIdx", 128),
    "lane_id": _IdKind("threadIdx", 1, 32),
    "warp_id_in_wg": _IdKind("threadIdx", 32, 4),
    "thread_id_in_wg": _IdKind("threadIdx", 1, 128),
}


class _Ids(NamedTuple):
    """One call such as `T.warp_id([4])`. The first of several ids runs fastest."""

    site: _core.Site
    name: str
    kind: _IdKind
    variables: list[Var]
    extents: list[Expr]  # empty if they were left out

    def total(self) -> Any:
        """How many blocks or threads these ids say that there are, if they do."""
        return math.prod(self.extents) * self.kind.unit if self.extents and self.kind.extent is None else None

    def check(self, total: Any) -> None:
        """Checks them against the launch's `total`."""
        group = self.kind.unit * (self.kind.extent or 1)
        if self.kind.extent and self.extents and math.prod(self.extents) != self.kind.extent:
            raise program_error(f"`{self.name}` must count to {self.kind.extent}")
        _require_zero(total % group, f"`{self.name}` needs a multiple of {group} threads, but the kernel has {total}")
        if self.total() is not None:
            what = {"threadIdx": "threads", "clusterIdx": "clusters"}.get(self.kind.level, "blocks")
            reason = f"this `{self.name}` makes {self.total()} {what}, but another id makes {total}"
            _require_zero(self.total() - total, reason)

    def values(self, flat: Any) -> list[Expr]:
        rest = flat // self.kind.unit
        rest = rest % self.kind.extent if self.kind.extent else rest
        values = []
        for extent in self.extents[:-1]:
            values.append(rest % extent)
            rest //= extent
        return [_core.cast(value, var.dtype) for value, var in zip([*values, rest], self.variables, strict=True)]


def _is_known_true(condition: object) -> bool:
    known = _core.convert(condition)
    return known.kind == "IntImm" and bool(known)


def _require_zero(value: object, reason: str) -> None:
    """What only a call can tell is asserted before the launch."""
    value = simplify(value)
    if value.kind != "IntImm":
        Assert(value == 0, reason)
    elif value:
        raise program_error(reason)


class KernelFrame(Frame):
    """`with T.kernel():` is one launch. Every thread runs all of its body."""

    def __init__(self, *, cluster: Sequence[int] = ()) -> None:
        super().__init__()
        self.cluster = [*cluster, 1, 1][: max(3, len(cluster))] if cluster else []
        if current().innermost(KernelFrame):
            raise program_error("a kernel cannot be inside another")
        self.indices: dict[str, tuple[Var, Expr]] = {}
        self.ids: list[_Ids] = []

    def close(self, body: Stmt) -> Stmt:
        self._settle_clusters()
        threads, blocks = self._hardware_digits("threadIdx"), self._hardware_digits("blockIdx")
        sides = list(zip(blocks, self.cluster or [1, 1, 1], strict=True))
        for (_, extent), side in sides:
            if _is_known_true(extent % side != 0):
                raise program_error(f"{extent} blocks are not a whole number of clusters of {side}")
        digits = {
            "threadIdx": threads,
            "blockIdx": blocks,
            "clusterIdx": [(index // side, extent // side) for (index, extent), side in sides],
            "blockInCluster": [(index % side, side) for (index, _), side in sides],
        }
        for level, level_digits in digits.items():
            body = _bind_ids(self._calls_at(level), level_digits, body)
        indices = [(axis, *self.indices[axis]) for axis in _AXES if axis in self.indices]
        return Stmt._make("Launch", indices=indices, cluster=self.cluster, body=body)

    def _calls_at(self, level: str) -> list[_Ids]:
        return [ids for ids in self.ids if ids.kind.level == level]

    def _extents_at(self, level: str) -> list[Any]:
        """Along x, y and z, if some call gives them."""
        return next(([*ids.extents, 1, 1][:3] for ids in self._calls_at(level) if ids.extents), [])

    def _settle_clusters(self) -> None:
        """Any two of the grid, its clusters and their blocks give the third."""
        grid, clusters, sides = map(self._extents_at, ("blockIdx", "clusterIdx", "blockInCluster"))
        if grid and clusters and not sides and not self.cluster:
            sides = [simplify(blocks // count) for blocks, count in zip(grid, clusters, strict=True)]
        if sides and not self.cluster:
            if any(_core.convert(side).kind != "IntImm" for side in sides):
                raise program_error("the size of a cluster must be a constant", "give it to `cta_id_in_cluster`")
            self.cluster = [int(side) for side in sides]
        if not self.cluster and (unsized := self._calls_at("blockInCluster")):
            _implied_total(unsized)
        if (clusters or (sides and not grid)) and not any(axis in self.indices for axis in _AXES[:3]):
            for axis, count, side in zip(_AXES, clusters or [1, 1, 1], self.cluster or [1, 1, 1], strict=False):
                extent = _core.convert(count * side)
                if axis == _AXES[0] or not _is_known_true(extent == 1):
                    self.indices[axis] = (Var(f"b{axis[-1]}", extent.dtype), extent)

    def _hardware_digits(self, level: str) -> list[_Digit]:
        """Makes one call's ids the hardware's, unless this level has its axes already."""
        axes, calls = [axis for axis in _AXES if axis.startswith(level)], self._calls_at(level)
        if calls and not any(axis in self.indices for axis in axes):
            direct = next((ids for ids in calls if ids.extents and ids.kind == _IdKind(level)), None)
            if direct:
                self.indices.update(zip(axes, zip(direct.variables, direct.extents, strict=True), strict=False))
                self.ids = [ids for ids in self.ids if ids is not direct]
            else:
                extent = _implied_total(calls)
                self.indices[axes[0]] = (Var("tx", extent.dtype), extent)
        return [self.indices.get(axis, (0, 1)) for axis in axes]


def _bind_ids(calls: list[_Ids], digits: list[_Digit], body: Stmt) -> Stmt:
    flat: Any = 0
    total: Any = 1
    for index, extent in digits if calls else ():
        flat, total = flat + index * total, total * extent
    for ids in reversed(calls):
        with _core.SiteScope(ids.site):
            ids.check(total)
            for var, value in zip(ids.variables[::-1], ids.values(flat)[::-1], strict=True):
                body = Stmt._make("Let", var=var, value=value, body=body)
    return body


def device_entry() -> None:
    """Makes the rest of the body a kernel."""
    kernel = KernelFrame()
    kernel.ends_with_outer = True
    kernel.__enter__()


def _implied_total(calls: list[_Ids]) -> Expr:
    totals = [total for ids in calls if (total := ids.total()) is not None]
    groups = [ids.kind.unit * ids.kind.extent for ids in calls if ids.kind.extent]
    if not totals and not groups:
        with _core.SiteScope(calls[0].site):
            raise program_error(f"nothing gives the extent of `{calls[0].name}`", f"write `{calls[0].name}([extent])`")
    return _core.convert(totals[0] if totals else max(groups))


def _extent_in(kernel: KernelFrame, extent: object) -> Expr:
    return current().hoist(_core.range_between(0, extent)[1], kernel)


def declare_ids(name: str, extents: Sequence[object], names: Iterable[str]) -> list[Var]:
    kernel = current().innermost(KernelFrame)
    if kernel is None:
        raise program_error(f"`{name}` is not inside a kernel", "put it under `with T.kernel():`")
    sizes = [_extent_in(kernel, extent) for extent in extents]
    types = [size.dtype for size in sizes] or ["int32"]
    variables = [Var(each, dtype) for dtype, each in zip(types, names, strict=False)]
    kernel.ids.append(_Ids(_core.current_site(), name, _ID_KINDS[name], variables, sizes))
    return variables


def ids_of_kind(name: str) -> Callable[..., Any]:
    def declare(extents: Sequence[object] | None = None) -> Any:
        if extents is not None and not (isinstance(extents, list | tuple) and 1 <= len(extents) <= 3):
            raise program_error(f"`{name}` takes a list of one to three extents")
        variables = declare_ids(name, extents or (), map(take_name, repeat(name)))
        return variables[0] if len(variables) == 1 else variables

    return declare


def filter(var: Any, low: object, high: object = None) -> object:
    """`low <= var < high`; or with one argument after `var`, that condition."""
    return low if high is None else _operators.all(var >= low, var < high)


def env_thread(thread_tag: str, dtype: object = "int32") -> Var:
    """A thread index, to be given its extent by `launch_thread`."""
    return iter_var(Var(take_name(thread_tag), dtype), None, "ThreadIndex", thread_tag)


def iter_var(v: Var, dom: object, iter_type: str, thread_tag: str) -> Var:
    current().thread_tags[v] = thread_tag
    return v


def launch_thread(thread: Var | str, extent: object) -> Var:
    """Runs the rest of the body on each index of a thread axis. In a kernel, it declares that axis."""
    builder = current()
    axis = thread if isinstance(thread, str) else builder.thread_tags.get(thread)
    if axis is None:
        raise program_error(f"`{thread}` is not a thread axis", 'make it with `T.env_thread("threadIdx.x")`')
    size = _core.range_between(0, extent)[1]
    var = Var(take_name(axis if isinstance(thread, str) else thread.name), size.dtype)
    if kernel := builder.innermost(KernelFrame):
        if axis not in _AXES or axis in kernel.indices or not isinstance(thread, str):
            raise program_error(f"a kernel may launch each of {', '.join(_AXES)} once, by name")
        kernel.indices[axis] = (var, _extent_in(kernel, size))
        return var

    def close(body: Stmt) -> Stmt:
        if not isinstance(thread, str):  # one `env_thread` may be launched many times, but a variable is bound once
            body = body._substitute([(thread, _core.cast(var, thread.dtype))])
        return Stmt._make("For", var=var, extent=size, loop_kind="thread", axis=axis, body=body)

    enclose_rest(close)
    return var


def attr(node: Any, attr_key: str = "", value: object = None) -> None:
    """Launches a thread axis, names a reducer, or gives a pragma to the loop over `node` or to those that follow.

    `attr({key: value})` gives attributes that have no node.
    """
    if isinstance(node, dict):
        for key in node:
            attr(None, key, node[key])
        return
    if attr_key in ("thread_extent", "virtual_thread"):
        launch_thread(node, value)
        return
    if attr_key == "reduce_scope":
        current().reducer = node
        return
    if not attr_key.startswith("pragma_"):
        raise program_error(
            f"unknown attribute `{attr_key}`", "use thread_extent, virtual_thread, reduce_scope or pragma_*"
        )
    for frame in current().frames:
        if isinstance(frame, LoopFrame) and any(ranged.value == node for ranged in frame.ranged):
            frame.annotations[attr_key] = value
            return
    enclose_rest(lambda body: _with_pragma(body, {attr_key: value}))


def _with_pragma(stmt: Stmt, pragma: dict[str, object]) -> Stmt:
    fields = stmt._fields
    if stmt.kind == "Seq":
        return _core.sequence([_with_pragma(member, pragma) for member in stmt.body])
    if stmt.kind == "For":
        fields["attributes"] |= pragma
    elif stmt.kind in ("Let", "Allocate", "View"):
        fields["body"] = _with_pragma(stmt.body, pragma)
    else:
        return stmt
    with _core.SiteScope(stmt._site):
        return Stmt._make(stmt.kind, **fields)
