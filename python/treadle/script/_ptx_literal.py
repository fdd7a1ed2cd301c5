"""`T.ptx` by PTX's own names, as in `T.ptx.mbarrier.init.shared.b64(...)` or `T.ptx["bar.sync"](...)`.

Modifiers come in any order and operands in PTX's, results first. `pred=` guards the instruction.
"""

import re
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

from treadle import _core
from treadle._core import Expr
from treadle._sites import program_error
from treadle.script import _builder, _control, _ptx
from treadle.script._buffers import known_address
from treadle.script._instructions import (
    SPELLINGS,
    Namespace,
    Registers,
    element_type,
    is_ptx_type,
    keep_pointer,
    only_if,
    register,
    unknown_name,
)


class _Form(NamedTuple):
    required: set[str]
    optional: str  # a pattern for each other modifier
    emit: Callable[..., object]  # takes the modifiers, and then the operands


_FORMS: list[tuple[str, _Form]] = []  # by mnemonic

_SHARED = "shared|shared::cta|shared::cluster"
_ON_BARRIER = f"b64|release|acquire|relaxed|cta|cluster|{_SHARED}"
_TYPES = r"b?f\d+|tf32|[su]\d+|e4m3|e5m2"
_SHAPE = r"m(\d+)n(\d+)k(\d+)"


def _form(name: str, optional: str = "") -> Callable[[Callable[..., object]], None]:
    mnemonic, *required = name.split(".")
    return lambda emit: _FORMS.append((mnemonic, _Form(set(required), optional, emit)))


def _same(name: str, spelling: str, optional: str = "") -> None:
    """A form whose operands are those of another spelling."""
    _form(name, optional)(lambda modifiers, *operands: SPELLINGS[spelling](*operands))


def _numbers(modifiers: list[str], pattern: str, example: str) -> list[int]:
    for modifier in modifiers:
        if match := re.fullmatch(pattern, modifier):
            return [int(group) for group in match.groups()]
    raise program_error(f"this instruction needs a modifier such as `{example}`")


def _types(modifiers: list[str], count: int) -> list[str]:
    types = [element_type(modifier) for modifier in modifiers if is_ptx_type(modifier)]
    if len(types) != count:
        raise program_error(f"this instruction needs {count} types among its modifiers, not {len(types)}")
    return types


def _without_hint(modifiers: list[str], operands: tuple[object, ...]) -> tuple[object, ...]:
    return operands[:-1] if "L2::cache_hint" in modifiers else operands


for _mnemonic in ("bar", "barrier"):
    _same(f"{_mnemonic}.arrive", "ptx.bar.arrive", "cta|aligned")
    _same(f"{_mnemonic}.sync", "ptx.bar.sync", "cta|aligned")
_same("barrier.cluster.arrive", "ptx.barrier.cluster.arrive", "release|relaxed|aligned")
_same("barrier.cluster.wait", "ptx.barrier.cluster.wait", "acquire|aligned")
_same("fence.mbarrier_init", "ptx.fence.mbarrier_init", "release|cluster")
_same("fence.sys", "cuda.thread_fence_system", "sc|acq_rel|acquire|release")
for _scope in ("cta", "cluster", "gpu"):
    _same(f"fence.{_scope}", "cuda.thread_fence", "sc|acq_rel|acquire|release")
_same("mbarrier.init", "ptx.mbarrier.init", _ON_BARRIER)
_same("mbarrier.expect_tx", "ptx.mbarrier.expect_tx", _ON_BARRIER)
_same("cp.async.commit_group", "ptx.cp_async.commit_group")
_same("cp.async.wait_group", "ptx.cp_async.wait_group")
_same("cp.async.mbarrier.arrive.noinc", "ptx.cp_async.mbarrier_arrive", _ON_BARRIER)
_same("cp.async.bulk.commit_group", "ptx.cp_async.bulk.commit_group")
_same("prefetch.tensormap", "ptx.prefetch_tensormap", "const|param")
for _step in ("fence", "commit_group", "wait_group"):
    _same(f"wgmma.{_step}", f"ptx.wgmma.{_step}", "sync|aligned")


@_form("fence.proxy.async", f"global|{_SHARED}")
def _(modifiers: list[str]) -> None:
    _ptx.proxy_fence(*(modifier for modifier in modifiers if modifier not in ("proxy", "async")))


@_form("setmaxnreg", "inc|dec|sync|aligned|u32")
def _(modifiers: list[str], count: object) -> None:
    if ("inc" in modifiers) == ("dec" in modifiers):
        raise program_error("`setmaxnreg` needs one of `inc` and `dec`")
    _ptx.setmaxnreg("inc" in modifiers, count)


@_form("mapa", "shared::cluster|u32|u64")
def _(modifiers: list[str], *operands: object) -> Expr | None:
    if len(operands) != 3:
        return _ptx.map_shared_rank(*operands)
    keep_pointer(operands[0], _ptx.map_shared_rank(*operands[1:]))
    return None


def _without_state(operands: tuple[object, ...]) -> tuple[object, ...]:
    """An arrival's result is of use only to waits that name no parity, which are not offered."""
    has_state = len(operands) > 1 and known_address(operands[1]).kind == "AddressOf"
    return operands[1:] if has_state else operands


def _arrive(bar: object, count: object = 1) -> None:
    with nullcontext() if _core.convert(count).kind == "IntImm" and count == 1 else _control.serial(count):
        _ptx.mbarrier_arrive(bar)


@_form("mbarrier.arrive", _ON_BARRIER)
def _(modifiers: list[str], *operands: object) -> None:
    _arrive(*_without_state(operands))


@_form("mbarrier.arrive.expect_tx", _ON_BARRIER)
def _(modifiers: list[str], *operands: object) -> None:
    bar, byte_count = _without_state(operands)
    _ptx.mbarrier_arrive_expecting(bar, byte_count)


for _wait in ("test_wait", "try_wait"):

    @_form(f"mbarrier.{_wait}.parity", _ON_BARRIER)
    def _(modifiers: list[str], has_ended: object, bar: object, phase: object) -> None:
        _builder.store(register(has_ended, "the result"), _ptx.mbarrier_test(bar, phase))


for _cache in ("ca", "cg"):

    @_form(f"cp.async.{_cache}.global", f"{_SHARED}|L2::.*")
    def _(modifiers: list[str], *operands: object) -> None:
        dst, src, size, *rest = _without_hint(modifiers, operands)
        if rest and _core.convert(rest[0]).dtype == "bool":  # whether to ignore the source
            return _ptx.cp_async(dst, src, size, predicate=_core.negation(rest[0]), fill_mode="zero")
        return _ptx.cp_async(dst, src, size, *rest)


@_form("cp.async.wait_all")
def _(modifiers: list[str]) -> None:
    SPELLINGS["ptx.cp_async.commit_group"]()
    _ptx.cp_async_wait(0)


@_form("cp.async.bulk.wait_group", "read")
def _(modifiers: list[str], pending: object) -> None:
    _ptx.bulk_wait(pending, "read" in modifiers)


for _end in ("mbarrier::complete_tx::bytes", "bulk_group"):

    @_form(f"cp.async.bulk.{_end}", f"global|{_SHARED}|L2::cache_hint")
    def _(modifiers: list[str], *operands: object) -> None:
        _ptx.bulk_copy(*_without_hint(modifiers, operands))


_ON_TENSOR = rf"[1-5]d|tile|cta_group::1|L2::cache_hint|{_SHARED}"


@_form("cp.async.bulk.tensor.global.mbarrier::complete_tx::bytes", f"multicast::cluster|{_ON_TENSOR}")
def _(modifiers: list[str], dst: object, tensormap: object, *operands: object) -> None:
    rest = list(_without_hint(modifiers, operands))
    mask = rest.pop() if "multicast::cluster" in modifiers else 0
    (rank,) = _numbers(modifiers, r"(\d)d", "2d")
    _ptx.tensor_load(rank, dst, rest[-1], tensormap, mask, 1, "", *rest[:-1])


@_form("cp.async.bulk.tensor.global.bulk_group", _ON_TENSOR)
def _(modifiers: list[str], tensormap: object, *operands: object) -> None:
    *coordinates, src = _without_hint(modifiers, operands)
    (rank,) = _numbers(modifiers, r"(\d)d", "2d")
    _ptx.tensor_store(rank, src, tensormap, "", *coordinates)


_ON_MATRICES = "sync|aligned|m8n8|x[124]|trans|shared|shared::cta"


@_form("ldmatrix.b16", _ON_MATRICES)
def _(modifiers: list[str], *operands: object) -> None:
    (count,) = _numbers(modifiers, r"x(\d)", "x4")
    registers = Registers(operands[:-1])
    pointers = [registers.take("each matrix", 4) for _matrix in range(count)]
    registers.finish("`ldmatrix`")
    _ptx.ldmatrix("trans" in modifiers, count, ".b16", operands[-1], *pointers)


@_form("stmatrix.b16", _ON_MATRICES)
def _(modifiers: list[str], row: object, *operands: object) -> None:
    (count,) = _numbers(modifiers, r"x(\d)", "x4")
    registers = Registers(operands)
    pointer = registers.take("the matrices", 4 * count)
    registers.finish("`stmatrix`")
    _ptx.stmatrix(row, pointer, count, "trans" in modifiers)


@_form("mma.row.col", f"sync|aligned|satfinite|{_SHAPE}|{_TYPES}")
def _(modifiers: list[str], *operands: object) -> None:
    m, n, k = _numbers(modifiers, _SHAPE, "m16n8k16")
    d_type, a_type, b_type, c_type = _types(modifiers, 4)
    registers = Registers(operands)
    d, a, b = (
        registers.take(role, elements * _core.bytes_of(dtype) // 32)
        for role, elements, dtype in (("D", m * n, d_type), ("A", m * k, a_type), ("B", k * n, b_type))
    )
    c: object = 0
    if not registers.rest or not all(map(_is_zero, registers.rest)):
        c = registers.take("C", m * n * _core.bytes_of(c_type) // 32)
        registers.finish("`mma`")
    _ptx.mma(f"m{m}n{n}k{k}", "row", "col", d_type, a_type, b_type, c_type, d, a, b, c, "satfinite" in modifiers)


def _is_zero(value: object) -> bool:
    expr: Any = _core.convert(value)
    return expr.kind in ("IntImm", "FloatImm") and expr.value == 0


@_form("wgmma.mma_async", f"sync|aligned|{_SHAPE}|{_TYPES}")
def _(modifiers: list[str], *operands: object) -> None:
    m, n, k = _numbers(modifiers, _SHAPE, "m64n128k16")
    d_type, a_type, b_type = _types(modifiers, 3)
    _ptx.check_wgmma_shape(m, k, a_type)
    registers = Registers(operands)
    d = registers.take("the accumulator", _ptx.accumulator_bytes(n, d_type))
    is_shared = bool(registers.rest) and _core.convert(registers.rest[0]).dtype in ("uint64", "int64")
    a = registers.rest.pop(0) if is_shared else registers.take("A", 16)
    # Integers have no signs, only 16-bit types have transposes, and an A in registers has none.
    names = ["descB", "scaleD", *(["scaleA", "scaleB"] if "float" in a_type else [])]
    names += [*(["transA"] if is_shared else []), "transB"] if _core.bytes_of(a_type) == 2 else []
    if len(registers.rest) != len(names):
        raise program_error(f"after A, this wgmma takes {', '.join(names)}")
    options = {"transA": False, "transB": False, "scaleA": 1, "scaleB": 1} | dict(
        zip(names, registers.rest, strict=True)
    )
    _ptx.wgmma(n, d_type, a_type, b_type, d_ptr=d, a=a, **options)


def _literal(spelling: str) -> Callable[..., object]:
    words = spelling.removeprefix("ptx.").split(".")
    mnemonic, *modifiers = (word.removesuffix("_").replace("__", "::") for word in words)
    for name, form in _FORMS:
        others = set(modifiers) - form.required
        if name == mnemonic and form.required <= set(modifiers) and all(re.fullmatch(form.optional, m) for m in others):
            return partial(form.emit, modifiers)
    raise unknown_name(spelling, "docs/native.md lists the instructions; `T.cuda.func_call` can run any other")


class _Ptx(Namespace):
    def __getitem__(self, text: str) -> "_Ptx":
        return _Ptx(f"{self._name}.{text}")

    def _call_literally(self, *operands: object, **options: object) -> object:
        emit = _literal(self._name)
        try:
            return emit(*operands, **options)
        except _core.Error:
            raise
        except (TypeError, ValueError, IndexError) as error:  # from unpacking them
            advice = "give them in PTX's order, results first; the only keyword is `pred`"
            raise program_error(f"these are not the operands of `{self}`", advice) from error

    def __call__(self, *args: Any, pred: object = None, **kwargs: Any) -> Any:
        with only_if(pred):
            result = (super().__call__ if self._name in SPELLINGS else self._call_literally)(*args, **kwargs)
        if pred is not None and result is not None:
            raise program_error(f"`{self}` gives a value, so it cannot take `pred`")
        return result


ptx = _Ptx("ptx")
