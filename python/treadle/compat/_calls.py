"""Calls and buffers, as plain Python makes them outside any script."""

from collections.abc import Sequence
from typing import Any

from treadle import _core, _operators
from treadle._core import Buffer, Expr, Var
from treadle._sites import program_error
from treadle.script import _builder, tirx

__all__ = ["call_extern", "call_intrin", "call_pure_extern", "decl_buffer", "likely"]

# Intrinsics whose operands are the arguments of the script's function of the same name.
# fmt: off
_CALLS = [
    "address_of", "assume", "call_packed", "tvm_call_packed", "tvm_stack_make_array", "tvm_stack_make_shape",
    "tvm_storage_sync", "tvm_warp_activemask", "tvm_warp_shuffle", "tvm_warp_shuffle_down", "tvm_warp_shuffle_up",
    "tvm_warp_shuffle_xor", "tvm_fill_fragment", "tvm_load_matrix_sync", "tvm_store_matrix_sync", "tvm_mma_sync",
    "ptx_ldmatrix", "ptx_mma", "mma_fill", "mma_store", "ptx_cp_async", "ptx_commit_group", "ptx_wait_group",
]
# fmt: on
_SCRIPT_FUNCTIONS = {*_CALLS, *_operators.__all__, "likely"} - {"reinterpret"}


def _as_value(function: Any, *args: object) -> Expr:
    """A script emits a call that has no result. Here it is an expression like any other."""
    if _builder.current_or_none():
        return function(*args)  # type: ignore[no-any-return]
    builder = _builder.Builder("")
    with builder.active():
        result = function(*args)
    return builder.frames[0].body().value if result is None else result  # type: ignore[no-any-return]


def call_intrin(dtype: object, func_name: object, *args: object, span: object = None) -> Expr:
    name = str(getattr(func_name, "name", func_name))
    bare = name.removeprefix("tir.").removeprefix("tirx.")
    if bare in _SCRIPT_FUNCTIONS:
        return _as_value(getattr(tirx, bare), *args)
    if bare == "reinterpret":
        return tirx.reinterpret(dtype, *args)
    if bare == "call_extern":
        return call_extern(dtype, *(getattr(arg, "value", arg) for arg in args[:1]), *args[1:])
    return _as_value(tirx.call_intrin, dtype, name, *args)


def call_extern(dtype: object, func_name: object, *args: object, span: object = None) -> Expr:
    return _as_value(tirx.call_extern, dtype or "void", func_name, *args)


def call_pure_extern(dtype: object, func_name: object, *args: object, span: object = None) -> Expr:
    return _as_value(tirx.call_pure_extern, dtype, func_name, *args)


def likely(cond: object, span: object = None) -> Expr:
    return _core.convert(cond)


def _spelt_as_call(name: str) -> Any:
    return lambda *args, span=None: call_intrin(None, name, *args)


CALLS = {name: _spelt_as_call(name) for name in _CALLS}


def decl_buffer(
    shape: Any,
    dtype: object = None,
    name: str = "buffer",
    data: Var | None = None,
    strides: Sequence[object] | None = None,
    elem_offset: object = None,
    scope: str = "",
    data_alignment: int = -1,
    offset_factor: int = 0,
    buffer_type: str = "",
    axis_separators: Sequence[int] | None = None,
    span: object = None,
) -> Buffer:
    """A buffer for a parameter. With an `offset_factor`, it may start anywhere in its storage."""
    if buffer_type not in ("", "default") or axis_separators:
        raise program_error("`buffer_type` and `axis_separators` are not supported", "give `strides`")
    if elem_offset is None:
        extents = shape if isinstance(shape, list | tuple) else [shape]
        elem_offset = Var(f"{name}_offset", _core.convert(extents[0] if extents else 0).dtype) if offset_factor else 0
    alignment = max(data_alignment, 0)
    return Buffer(shape, dtype or "float32", name, data, strides or (), elem_offset, scope or "global", alignment)


def attribute(node: Any, key: str, value: object) -> None:
    """`T.attr`, which here also takes a `te.thread_axis`."""
    if tag := getattr(node, "thread_tag", ""):
        node = tirx.iter_var(node.var, None, "ThreadIndex", tag)
    tirx.attr(node, key, value)


class GlobalVar(str):
    """The name of a function in a module."""

    @property
    def name_hint(self) -> str:
        return str(self)

    def __call__(self, *args: object) -> Expr:
        return _as_value(tirx.call_function, str(self), *args)
