"""Tensor expressions: say what a tensor is, by NumPy's operators or element by element, and get a function."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from treadle import _core, _operators
from treadle._arrays import methods
from treadle._arrays.functions import *  # noqa: F403
from treadle._arrays.functions import maximum, minimum, prod, sum, where
from treadle._arrays.views import arange, concatenate
from treadle._core import Buffer, Expr, IterVar, Operation, PrimFunc, Stage, Stmt, Var
from treadle._core import StageSchedule as Schedule
from treadle._core import SymbolicTensor as Tensor
from treadle._core import TensorIntrinsic as TensorIntrin
from treadle._reducers import as_exprs, as_items, comm_reducer
from treadle._sites import program_error, tracing, warn
from treadle.script import _builder, _parser

__all__ = [
    "IterVar",
    "Operation",
    "Schedule",
    "Stage",
    "Tensor",
    "TensorIntrin",
    "arange",
    "comm_reducer",
    "compute",
    "concatenate",
    "create_prim_func",
    "create_schedule",
    "decl_tensor_intrin",
    "extern",
    "maximum",
    "minimum",
    "placeholder",
    "prod",
    "reduce_axis",
    "scan",
    "size_var",
    "sum",
    "thread_axis",
    "var",
    "where",
]
__all__ += _operators.__all__

methods.install()


def var(name: str = "n", dtype: object = "int32") -> Var:
    """A size that each call binds from its tensors, or a scalar to list among the arguments."""
    return Var(name, dtype)


size_var = var


def placeholder(shape: object, dtype: object = None, name: str = "placeholder") -> Tensor:
    """An input."""
    return _core.te_placeholder(as_exprs(shape), _core.data_type("float32" if dtype is None else dtype), name)


def _index_names(fcompute: Callable[..., object], rank: int, tensor: str) -> list[str]:
    """What `fcompute` calls its indices."""
    names = [f"i{axis}" for axis in range(rank)]
    if not callable(fcompute):
        raise program_error(f"`{tensor}` needs a function from indices to a value", "write `lambda i, j: ...`")
    try:
        signature = inspect.signature(fcompute)
        arguments = signature.bind(*names).arguments
    except ValueError:  # a built-in function may have no signature
        return names
    except TypeError:
        raise program_error(f"`{tensor}` has {rank} axes, but its function takes {signature}") from None
    named = [name for name, value in arguments.items() if isinstance(value, str)]
    return named + names[len(named) :]


def compute(
    shape: object,
    fcompute: Callable[..., object],
    name: str = "compute",
    tag: str = "",
    attrs: Mapping[str, object] | None = None,
) -> Any:
    """The tensor whose element `(i, j, ...)` is `fcompute(i, j, ...)`; a tuple of them if that gives several values."""
    extents = as_exprs(shape)
    axes = _core.te_spatial_axes(extents, _index_names(fcompute, len(extents), name))
    with tracing():
        values = as_exprs(fcompute(*(axis.var for axis in axes)))
    tensors = _core.te_compute(axes, values, name, tag, dict(attrs or {}))
    return tensors[0] if len(tensors) == 1 else tuple(tensors)


def reduce_axis(dom: object, name: str = "rv") -> IterVar:
    """An axis to reduce over: `dom` is `(start, stop)`. Either end may use the tensor's indices and earlier axes."""
    if len(ends := as_items(dom)) != 2:
        raise program_error(f"the range of `{name}` must be a pair", "write `(0, n)`")
    return _core.te_reduce_axis(*_core.range_between(*ends), name)


def _all_of(kind: type, value: object, role: str) -> list[Any]:
    """One value or a list of them, as a list."""
    items = as_items(value)
    for item in items:
        if not isinstance(item, kind):
            raise program_error(f"{role} must be a {kind.__name__}, not a {type(item).__name__}")
    return items


def _alone_or_listed(tensors: list[Tensor]) -> Any:
    return tensors[0] if len(tensors) == 1 else tensors


def scan(
    init: object,
    update: object,
    state_placeholder: object,
    inputs: object = None,
    name: str = "scan",
    tag: str = "",
    attrs: Mapping[str, object] | None = None,
) -> Any:
    """The tensor that starts with `init` along its first axis, and goes on with `update`.

    `update` reads the earlier steps from `state_placeholder`. Give three lists for several states. The stages that run
    in each step are those that need the state, so `inputs` need not be named.
    """
    inits, updates, states = (
        _all_of(Tensor, each, "each part of a scan") for each in (init, update, state_placeholder)
    )
    return _alone_or_listed(_core.te_scan(inits, updates, states, name, tag, dict(attrs or {})))


def _statement(code: object) -> Stmt:
    if isinstance(code, Stmt):
        return code
    if not isinstance(code, Expr):
        raise program_error(f"`fcompute` must give a statement or a call, not a {type(code).__name__}")
    return Stmt._make("Evaluate", value=code)


def _code(fcompute: Callable[..., object], *arguments: object) -> object:
    """What `fcompute` returns or, if it is a script macro, emits."""
    if not callable(fcompute):
        raise program_error("`fcompute` must be a function of the input buffers and the output buffers")
    if not isinstance(fcompute, _parser.Macro):
        return fcompute(*arguments)
    builder = _builder.Builder("main")
    with builder.active():
        fcompute(*arguments)
    return builder.frames[0].body()


def extern(
    shape: Any,
    inputs: object,
    fcompute: Callable[..., object],
    name: str = "extern",
    dtype: object = None,
    in_buffers: object = None,
    out_buffers: object = None,
    tag: str = "",
    attrs: Mapping[str, object] | None = None,
) -> Any:
    """The tensor that the code from `fcompute(input_buffers, output_buffers)` fills; a list, for a list of shapes.

    `dtype` is one type or one for each output, and by default that of the inputs.
    """
    tensors = _all_of(Tensor, inputs, f"an input of `{name}`")
    if in_buffers is None:
        in_buffers = [Buffer(tensor.shape, tensor.dtype, tensor.name) for tensor in tensors]
    if out_buffers is None:
        shapes = shape if isinstance(shape, list | tuple) and shape and isinstance(shape[0], list | tuple) else [shape]
        types = as_items(dtype) if dtype else list({tensor.dtype for tensor in tensors})
        if len(types) != 1 and (not dtype or len(types) != len(shapes)):
            raise program_error(f"the types of the outputs of `{name}` are unknown", "give `dtype`, or one for each")
        out_buffers = [Buffer(as_exprs(each), types[index % len(types)], name) for index, each in enumerate(shapes)]
    ins, outs = (_all_of(Buffer, each, f"a buffer of `{name}`") for each in (in_buffers, out_buffers))
    if len(ins) != len(tensors):
        raise program_error(f"`{name}` has {len(tensors)} inputs, but {len(ins)} `in_buffers`")
    with _core.SiteScope():
        body = _statement(_code(fcompute, ins, outs))
    return _alone_or_listed(_core.te_extern(tensors, ins + outs, body, name, tag, dict(attrs or {})))


def create_schedule(ops: Tensor | Operation | Sequence[Tensor | Operation]) -> Schedule:
    """A schedule with a stage for each operation that the outputs `ops` need."""
    outputs = [each.op if isinstance(each, Tensor) else each for each in as_items(ops)]
    return _core.te_create_schedule(_all_of(Operation, outputs, "an output"))


def thread_axis(dom: object = None, tag: str = "", name: str = "") -> IterVar:
    """An axis to bind to, such as `thread_axis("threadIdx.x")`. `thread_axis((0, n), tag)` also fixes its extent."""
    if isinstance(dom, str):
        return thread_axis(None, dom, name or tag)
    extent = None
    if dom is not None:
        ends = (dom.min, dom.extent) if isinstance(dom, _core.Range) else as_exprs(dom)
        if len(ends) != 2 or ends[0].kind != "IntImm" or ends[0].value != 0:
            raise program_error("the range of a thread axis must be a pair that starts at 0", "write `(0, n)`")
        extent = ends[1]
    return _core.te_thread_axis(str(tag), extent, name or str(tag))


def _checked_binds(binds: Mapping[Tensor, Buffer] | None) -> dict[Tensor, Buffer]:
    given = dict(binds or {})
    _all_of(Tensor, list(given), "a key of `binds`")
    _all_of(Buffer, list(given.values()), "a value of `binds`")
    return given


def decl_tensor_intrin(
    op: Operation,
    fcompute: Callable[..., object],
    name: str = "tensor_intrin",
    binds: Mapping[Tensor, Buffer] | None = None,
    scalar_params: Sequence[object] | None = None,
    default_buffer_params: Mapping[str, Any] | None = None,
) -> TensorIntrin:
    """Says, for `tensorize`, that the code from `fcompute(input_buffers, output_buffers)` computes `op`.

    For a reduction it may give `(body, reset, update)`: `reset` starts the outputs, `update` adds to them, and `body`
    does both. `binds` has a buffer for any tensor whose strides the code needs to know.
    """
    if scalar_params:
        raise program_error("`scalar_params` are not supported", "pass the value in a tensor with no axes")
    _all_of(Operation, [op], "what an intrinsic computes")
    scope = (default_buffer_params or {}).get("scope") or "global"

    given = _checked_binds(binds)

    def buffer_of(tensor: Tensor) -> Buffer:
        offset = Var(f"{tensor.name}_offset")
        return given.get(tensor, Buffer(tensor.shape, tensor.dtype, tensor.name, elem_offset=offset, scope=scope))

    with _core.SiteScope():
        ins = [buffer_of(tensor) for tensor in op.input_tensors]
        outs = [buffer_of(op.output(index)) for index in range(op.num_outputs)]
        body, *others = as_items(_code(fcompute, ins, outs)) or [None]
        if len(others) > 2:
            raise program_error("`fcompute` must give one statement, or (body, reset, update)")
        reset, update = (None if code is None else _statement(code) for code in [*others, None, None][:2])
        return TensorIntrin(name, op, ins + outs, _statement(body), reset, update)


def create_prim_func(
    arguments: Iterable[Tensor | Var], schedule: Schedule | None = None, binds: Mapping[Tensor, Buffer] | None = None
) -> PrimFunc:
    """The function that takes `arguments` in order, and computes those of them that are not placeholders or scalars.

    With a `schedule`, it is laid out as that now says. `binds` gives tensors among the arguments buffers of your own.
    """
    items = [arguments] if isinstance(arguments, Tensor) else list(arguments)
    for item in items:
        if not isinstance(item, Tensor | Var):
            raise program_error(f"an argument must be a tensor or a variable, not a {type(item).__name__}")
    tensors = [item for item in items if isinstance(item, Tensor)]
    if schedule is None:
        schedule = create_schedule(tensors)
    _all_of(Schedule, [schedule], "`schedule`")
    function = _core.te_create_function(schedule, items, list(_checked_binds(binds).items()))
    for tensor in filter(schedule._is_inlined, tensors):
        with _core.SiteScope():
            warn(f"the argument `{tensor.name}` is inlined, so calls leave it as it was")
    return function
