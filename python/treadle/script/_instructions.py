"""What `T.cuda` and `T.ptx` share: one table of dotted names, and the ways in which operands are read."""

import difflib
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from treadle import _core
from treadle._core import Expr, Stmt
from treadle._sites import program_error
from treadle._transform import simplify, walk
from treadle.script import _builder
from treadle.script._buffers import flat_index, known_address, ptr_to
from treadle.script._control import If
from treadle.script._expressions import Call

Function = TypeVar("Function", bound=Callable[..., Any])

SPELLINGS: dict[str, Callable[..., Any]] = {}


def spelt(*names: str) -> Callable[[Function], Function]:
    """Makes a function `T.<name>`, for each of these dotted names."""

    def add(function: Function) -> Function:
        SPELLINGS.update(dict.fromkeys(names, function))
        return function

    return add


def spell_plainly(name: str, *other_names: str) -> Callable[[], None]:
    """Spells an intrinsic that has no operands and no result."""

    def call() -> None:
        Call("void", name)

    return spelt(name, *other_names)(call)


def unknown_name(name: str, help: str = "") -> Exception:
    close = difflib.get_close_matches(name, SPELLINGS, 1, 0.85)
    return program_error(f"the script language has no `T.{name}`", f"did you mean `T.{close[0]}`?" if close else help)


class Namespace:
    """`T.cuda`, or a longer name. One name may be both a function and the start of others."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"T.{self._name}"

    def __dir__(self) -> list[str]:
        start = f"{self._name}."
        return sorted({name.removeprefix(start).partition(".")[0] for name in SPELLINGS if name.startswith(start)})

    def __getattr__(self, word: str) -> Any:
        if word.startswith("__"):
            raise AttributeError(word)
        return type(self)(f"{self._name}.{word}")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._name not in SPELLINGS:
            raise unknown_name(self._name)
        try:
            return SPELLINGS[self._name](*args, **kwargs)
        except TypeError as error:
            if not (misfit := re.fullmatch(r"[\w.<>]+\(\) (.*)", str(error))):  # as Python says of a wrong call
                raise
            raise program_error(f"`{self}` {misfit[1].replace('missing', 'is missing')}") from None


def integer(value: object, dtype: str = "int32") -> Expr:
    """Any integer, as `dtype`. Anything else is left for the call to refuse."""
    expr = _core.convert(value)
    return _core.cast(expr, dtype) if "int" in expr.dtype or expr.dtype == "bool" else expr


def address(pointer: object, role: str) -> Any:
    """`known_address`, where nothing else will do."""
    found = known_address(pointer)
    if found.kind != "AddressOf":
        raise program_error(f"{role} must be a pointer into a buffer, not `{found}`", "write `buffer.ptr_to(indices)`")
    return found


def only_if(predicate: object) -> AbstractContextManager[object]:
    return nullcontext() if predicate is None or predicate is True else If(predicate)


_PTX_TYPES = {
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": "bfloat16",
    "tf32": "float32",
    "tfloat32": "float32",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "s8": "int8",
    "u8": "uint8",
    "s32": "int32",
}


def is_ptx_type(word: str) -> bool:
    return word in _PTX_TYPES


def element_type(name: object) -> str:
    """A type by our name for it, or by PTX's."""
    return _core.data_type(_PTX_TYPES.get(name, name) if isinstance(name, str) else name)


def register(element: object, role: str) -> Any:
    """The load of an element of a local buffer."""
    load: Any = _core.convert(element)
    if load.kind != "Load" or load.buffer.scope() != "local" or load.dtype != load.buffer.dtype:
        raise program_error(
            f"{role} must be in a local buffer, but `{load}` is not an element of one",
            "write the elements in the call, as `*[D[i] for i in range(n)]`, or name that list with `T.meta_var`",
        )
    return load


def keep_pointer(destination: object, pointer: Any) -> None:
    """Makes a register stand for a pointer in the rest of this body. It gets no value, so only calls may use it."""
    load = register(destination, "a result")
    element, (*outer, frame) = _builder.fixed_element(load), _builder.current().frames
    advice = "name the pointer instead: `remote = T.ptx.mapa.u64(ptr, rank)`"
    if element is None or any(element in each.mapped for each in outer):
        raise program_error(f"only the run could tell which pointer `{load}` holds", advice)
    frame.mapped[element] = ptr_to(pointer.buffer, _builder.read_members_now("index", pointer.indices))

    def may_touch(node: Any) -> bool:
        is_access = node.kind in ("Load", "Store", "AddressOf") and node.buffer.data.same_as(load.buffer.data)
        return is_access and (node.buffer != load.buffer or _builder.fixed_element(node) in (element, None))

    def check(body: Stmt) -> Stmt:
        nodes: list[object] = []
        walk(body, nodes.append)
        if any(map(may_touch, nodes)):
            raise program_error(f"`{load}` holds a pointer, so it can only be passed to calls in this body", advice)
        return body

    _builder.enclose_function(check)


class Registers:
    """Operands that PTX lists register by register. The IR has a pointer to the first of each group."""

    def __init__(self, elements: Sequence[object]) -> None:
        self.rest = list(elements)

    def take(self, role: str, size: int) -> Expr:
        """A pointer to the next `size` bytes of them. A pointer may also stand for them all."""
        if self.rest and _core.convert(self.rest[0]).dtype == "handle":
            return known_address(self.rest.pop(0))
        run: list[Any] = []
        while self.rest and sum(_core.bytes_of(load.dtype) for load in run) < size:
            run.append(register(self.rest.pop(0), role))
            if len(run) > 1 and not _follows(*run[-2:]):
                raise program_error(f"{role} must be consecutive elements, but `{run[-1]}` follows `{run[-2]}`")
        if (given := sum(_core.bytes_of(load.dtype) for load in run)) != size:
            raise program_error(f"{role} needs {size} bytes of registers in each thread, not {given}")
        return ptr_to(run[0].buffer, run[0].indices)

    def finish(self, role: str) -> None:
        if self.rest:
            raise program_error(f"there are {len(self.rest)} more registers here than {role} needs")


def _follows(first: Any, second: Any) -> bool:
    if first.buffer != second.buffer:
        return False
    step = simplify(flat_index(second.buffer, second.indices) - flat_index(first.buffer, first.indices))
    return step.kind == "IntImm" and int(step) == 1
