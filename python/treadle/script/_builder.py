"""The IR builder. `T.*` calls act on the one that is current, whether a script, a macro or plain Python makes them."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, ParamSpec, TypeVar

from treadle import _core
from treadle._core import Buffer, Expr, PrimFunc, Site, SiteScope, Stmt, Var
from treadle._sites import program_error, tracing, warn
from treadle.script._names import Flow

_current: ContextVar["Builder | None"] = ContextVar("builder", default=None)
_Parameters = ParamSpec("_Parameters")


class _Opening(NamedTuple):
    """A statement whose body is everything that follows it in its frame."""

    site: Site
    close: Callable[[Stmt], Stmt]


class Frame:
    """A body under construction. Subclasses put a statement around it."""

    ends_with_outer = False  # if it was opened by a statement, and not by `with` or `for`

    def __init__(self) -> None:
        self.site = _core.current_site()
        self.items: list[Stmt | _Opening] = []
        self.lets: list[tuple[Var, Expr]] = []
        self.mapped: dict[object, Expr] = {}  # the pointers that registers stand for, by `fixed_element`

    def open(self) -> Any:
        """What `with ... as` binds."""

    def close(self, body: Stmt) -> Stmt | None:
        return body

    def body(self) -> Stmt:
        last_first: list[Stmt] = []
        for item in reversed(self.items):
            if isinstance(item, _Opening):
                with SiteScope(item.site):
                    last_first = [item.close(_core.sequence(last_first[::-1]))]
            else:
                last_first.append(item)
        return _core.sequence(last_first[::-1])

    def __enter__(self) -> Any:
        self.items, self.lets, self.mapped = [], [], {}
        value = self.open()
        current().frames.append(self)
        return value

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        frames = current().frames
        if error is None and frames[-1] is not self:
            try:
                current().end_body()
            except BaseException:
                del frames[frames.index(self) :]
                raise
        is_innermost = frames[-1] is self
        while frames.pop() is not self:
            pass
        if error is None:
            with SiteScope(self.site):
                if not is_innermost:
                    raise _left_open()
                if (statement := self.close(self.body())) is not None:
                    frames[-1].items.append(statement)


def opener(kind: Callable[_Parameters, Frame]) -> Callable[_Parameters, AbstractContextManager[Any]]:
    """A frame's constructor as a plain function, so that the class and its members are not public."""

    @functools.wraps(kind, assigned=("__name__", "__qualname__", "__doc__"), updated=())
    def make(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> Frame:
        return kind(*args, **kwargs)

    return make


def _left_open() -> Exception:
    return program_error("a loop in here was left before its end", "plain Python cannot `break` out of a script loop")


FrameKind = TypeVar("FrameKind", bound=Frame)


class Builder:
    """One function under construction."""

    def __init__(self, name: str, *, is_legacy: bool = False) -> None:
        self.name = name
        self.is_legacy = is_legacy  # the meanings of TVM 0.19
        self.blocks_own_buffers = is_legacy  # what `alloc_buffer` means
        self.frames = [Frame()]
        self.parameters: list[Var | Buffer] = []
        self.attributes: dict[str, object] = {}
        self.root_allocations: list[Buffer] = []
        self.has_block = False
        self.storage: dict[Var, Buffer] = {}  # the buffer that each `data` was made for
        self.announced: dict[str, Buffer] = {}  # buffers that are named, but not yet allocated
        self.pointers: dict[Var, Expr] = {}  # the address, or the tensor map, that each name stands for
        self.descriptors: dict[Var, Frame] = {}  # the body that made room for each tensor map
        self.thread_tags: dict[Var, str] = {}
        self.barriers: Buffer | None = None  # of the last `create_barriers`
        self.reducer: object = None  # of the last `reduce_scope`
        self.symbols: dict[str, Var] = {}  # the sizes that strings may name
        self.undeclared: set[str] = set()  # those that only strings have named so far
        self.parsers: list[Any] = []  # of the function, and of each macro that is running
        self.flows: list[Flow] = []  # the run-time loops and branches that they are in
        self.names: list[str] = []  # for whatever the running call declares
        self.has_declared = False
        self.call_is_statement = False  # whether nothing uses the result of the running call

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            with tracing():
                yield
        finally:
            _current.reset(token)

    def innermost(self, kind: type[FrameKind]) -> FrameKind | None:
        return next((frame for frame in reversed(self.frames) if isinstance(frame, kind)), None)

    @property
    def depth(self) -> int:
        """How many bodies deep the script is."""
        return sum(not frame.ends_with_outer for frame in self.frames)

    def end_body(self) -> None:
        while self.frames[-1].ends_with_outer:
            self.frames[-1].__exit__(None, None, None)

    def symbol(self, name: str, dtype: str = "int32") -> Var:
        if name not in self.symbols:
            self.symbols[name] = Var(name, dtype)
            self.undeclared.add(name)
        return self.symbols[name]

    def hoist(self, value: object, frame: Frame, *, may_read: bool = False) -> Expr:
        """`value` without the names bound since `frame` began, for use in that frame's header."""
        expr = _core.convert(value)
        for inner in reversed(self.frames):
            for var, bound in reversed(inner.lets):
                before, expr = expr, expr._substitute([(var, bound)])
                if not (may_read or bound._is_pure or expr.same_as(before)):
                    raise program_error(
                        f"this is needed before the body starts, but `{var}` is only read inside it",
                        f"write `{bound}` in its place, or bind `{var}` further out",
                    )
            if inner is frame:
                break
        return expr

    def finish(self, *, root_block: bool = True) -> PrimFunc:
        self.end_body()
        if len(self.frames) != 1:
            raise _left_open()
        body = self.frames[0].body()
        is_rooted = body.kind == "Block" and not body.iterators
        if self.root_allocations or (root_block and self.has_block and not is_rooted):
            body = Stmt._make("Block", name="root", allocations=self.root_allocations, reads=[], writes=[], body=body)
        return PrimFunc(self.parameters, body, self.name).with_attrs(self.attributes)


def current() -> Builder:
    builder = _current.get()
    if builder is None:
        raise program_error("this makes a statement, so it can only be used inside a `prim_func`")
    return builder


def current_or_none() -> Builder | None:
    return _current.get()


def take_name(default: str) -> str:
    """The name that the script gives to what is being declared."""
    builder = _current.get()
    if builder is None:
        return default
    builder.has_declared = True
    return builder.names.pop(0) if builder.names else default


def emit(kind: str, **fields: object) -> None:
    current().frames[-1].items.append(Stmt._make(kind, **fields))


def enclose_rest(close: Callable[[Stmt], Stmt]) -> None:
    """Gives everything from here to the end of the current frame to `close`."""
    current().frames[-1].items.append(_Opening(_core.current_site(), close))


def enclose_function(close: Callable[[Stmt], Stmt]) -> None:
    current().frames[0].items.insert(0, _Opening(_core.current_site(), close))


def emit_opening(kind: str, **fields: object) -> None:
    enclose_rest(lambda body: Stmt._make(kind, body=body, **fields))


def let(var: Var, value: Expr) -> Var:
    builder = current()
    if isinstance(value, Var) and value in builder.descriptors:
        return value
    intrinsic = value.intrinsic if value.kind == "Call" else ""
    if value.kind == "AddressOf" or intrinsic == "ptx.tensor_map":
        # Calls take the address itself, so that the compiler sees what they touch.
        builder.pointers[var] = value = _fixed_now(value)
        enclose_rest(lambda body: body._substitute([(var, value)]))
    else:
        emit_opening("Let", var=var, value=value)
    builder.frames[-1].lets.append((var, value))
    return var


def _fixed_now(pointer: Any) -> Expr:
    if pointer.kind == "AddressOf":
        return Expr._make("AddressOf", buffer=pointer.buffer, indices=read_members_now("index", pointer.indices))
    data, *sizes = pointer.operands
    operands = [_fixed_now(data), *read_members_now("size", sizes)]
    return Expr._make("Call", type="handle", intrinsic=pointer.intrinsic, operands=operands)


def read_now(name: str, value: Any) -> Any:
    """`value` as it is here, whatever is stored later."""
    if not isinstance(value, _core.ExprLike) or (expr := _core.convert(value))._is_pure:
        return value
    return let(Var(name, expr.dtype), expr)


def read_members_now(name: str, value: Any) -> Any:
    """`read_now` for an expression, or for those in a list, a tuple or a dict, which is copied only if need be."""
    if type(value) not in (list, tuple, dict):
        return read_now(name, value) if isinstance(value, Expr) else value
    old = list(value.values() if isinstance(value, dict) else value)
    new = [read_members_now(name, member) for member in old]
    if all(a is b for a, b in zip(old, new, strict=True)):
        return value
    return type(value)(zip(value, new, strict=True) if isinstance(value, dict) else new)


def fixed_element(access: Any) -> tuple[Buffer, tuple[int, ...]] | None:
    """What a load, a store or an address is of, if its indices are constants."""
    is_fixed = all(index.kind == "IntImm" for index in access.indices)
    return (access.buffer, tuple(map(int, access.indices))) if is_fixed else None


def as_condition(value: object) -> Expr:
    condition = _core.convert(value)
    return condition if condition.dtype.startswith("bool") else _core.binary("!=", condition, 0)


def store(place: object, value: object, mask: object = None, *, mode: str = "plain") -> None:
    """Writes the element, or the vector, that `place` would load."""
    load = _core.convert(place)
    dtype, given = load.dtype, _core.convert(value).dtype
    if given != dtype:
        if _core.lanes_of(given) != _core.lanes_of(dtype):
            raise program_error(f"cannot store {given} to {dtype} in `{load.buffer}`", "the lane counts must agree")
        if "float" in given and "int" in dtype:
            warn(f"a {given} is truncated to {dtype} when it is stored in `{load.buffer}`")
        value = _core.cast(value, dtype)
    emit("Store", buffer=load.buffer, indices=load.indices, value=value, mask=mask, mode=mode)


def evaluate(value: object) -> None:
    """Evaluates `value` for its effect. A call with no result has emitted itself, and is None here."""
    if value is not None:
        emit("Evaluate", value=value)


def func_attr(attrs: dict[str, object]) -> None:
    builder = current()
    PrimFunc([], _core.sequence([])).with_attrs(attrs)  # so that a bad value is reported at this line
    builder.attributes.update(attrs)
