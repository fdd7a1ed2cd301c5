"""Declaring buffers: parameters, allocations, views and mutable scalars."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from treadle import _core
from treadle._core import Buffer, BufferRegion, Expr, ExprLike, Var
from treadle._sites import program_error
from treadle.script import _builder
from treadle.script._blocks import BlockFrame
from treadle.script._builder import Frame, current, emit_opening, take_name
from treadle.script._expressions import Ramp
from treadle.script._kernels import KernelFrame


class _Symbols(dict[str, Any]):
    def __missing__(self, name: str) -> Var:
        return current().symbol(name)


def _size(value: object, header: Frame | None) -> object:
    """An extent, a stride or an offset, which may be text such as "n + 1", or a TypeVar."""
    if isinstance(value, str):
        return eval(value, {"__builtins__": {}}, _Symbols())
    if isinstance(value, TypeVar):
        return current().symbol(value.__name__, "int64")
    return current().hoist(value, header) if header and isinstance(value, Expr) else value


def _sizes(values: object, header: Frame | None) -> list[object]:
    is_several = isinstance(values, Iterable) and not isinstance(values, str)
    return [_size(value, header) for value in (values if is_several else [values])]  # type: ignore[attr-defined]


class BufferType:
    """What `T.Buffer(...)` says of a buffer. Each function that declares one takes these arguments."""

    def __init__(
        self,
        shape: object,
        dtype: object = "float32",
        data: Var | None = None,
        strides: object = None,
        elem_offset: object = None,
        scope: str | None = None,
        align: int = 0,
        offset_factor: int = 0,
        buffer_type: str = "",
        axis_separators: Sequence[int] | None = None,
        *,
        byte_offset: Any = None,
        layout: object = None,
        exclusive: bool = False,
        peer: object = None,
    ) -> None:
        if buffer_type not in ("", "default") or axis_separators:
            raise program_error("`buffer_type` and `axis_separators` are not supported", "give `strides`")
        if layout not in (None, "default") and not isinstance(layout, _core.Layout):
            raise program_error("`layout` must be a layout", "make one with `T.layout.TileLayout`")
        self.layout = layout if isinstance(layout, _core.Layout) else None
        self.peer = peer
        self.shape, self.dtype, self.data, self.strides = shape, _core.data_type(dtype), data, strides
        self.elem_offset, self.offset_factor = elem_offset, offset_factor
        self.scope, self.align, self.exclusive = scope, max(int(align), 0), exclusive
        if byte_offset is not None:
            size = _core.bytes_of(self.dtype)
            if _core.convert(byte_offset).kind == "IntImm" and byte_offset % size:
                raise program_error(f"the byte offset {byte_offset} is not a whole number of {self.dtype} elements")
            self.elem_offset = byte_offset // size

    def declare_sizes(self) -> None:
        """Makes the variables that its text names."""
        for part in (self.shape, self.strides, self.elem_offset):
            _sizes(part, None)

    def make(self, name: str, header: Frame | None = None, *, binds_offset: bool = False) -> Buffer:
        """The buffer itself. Its layout goes in the header of the frame `header`, if one is given."""
        builder = current()
        shape = _sizes(self.shape, header)
        offset = self.elem_offset
        if offset is None and binds_offset and self.offset_factor:
            offset = Var(f"{name}_offset", _core.convert(shape[0] if shape else 0).dtype)
        if self.data in builder.pointers:
            raise program_error(f"`{self.data}` is an address, not storage", "view it with `T.decl_buffer`")
        owner = builder.storage.get(self.data) if self.data is not None else None
        buffer = Buffer(
            shape,
            self.dtype,
            name,
            self.data,
            () if self.strides is None else _sizes(self.strides, header),
            0 if offset is None else _size(offset, header),
            self.scope or (owner.scope() if owner else "global"),
            self.align,
            self.exclusive,
            self.layout,
            self.peer,
        )
        builder.storage.setdefault(buffer.data, buffer)
        return buffer


class _BufferSpelling:
    """`T.Buffer`: in a signature, a parameter's type. In a body, a view of `data`, or with no `data` a buffer that
    a block's regions name before the block allocates it."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        spec = BufferType(*args, **kwargs)
        builder = _builder.current_or_none()
        if builder is None or (spec.data is None and not builder.names):
            return spec
        if spec.data is not None:
            return _declare(spec)
        buffer = spec.make(take_name("buffer"))
        builder.announced[buffer.name] = buffer
        return buffer

    def __getitem__(self, key: Any) -> Any:
        has_dtype = isinstance(key, tuple) and len(key) == 2 and isinstance(key[1], str)
        return self(*key) if has_dtype else self(key)


buffer_spelling = _BufferSpelling()


def _match_parameter(handle: Var, spec: BufferType) -> Buffer | None:
    builder = current()
    for position, parameter in enumerate(builder.parameters):
        if isinstance(parameter, Var) and parameter.same_as(handle) and handle.dtype == "handle":
            spec.data = handle
            buffer = spec.make(take_name(handle.name), builder.frames[0], binds_offset=True)
            builder.parameters[position] = buffer
            return buffer
    return None


def match_buffer(param: object, shape: object = None, *args: Any, **kwargs: Any) -> Buffer:
    """Gives a handle parameter its shape and type; or, in a block, gives a part of a buffer a name."""
    builder = current()
    if isinstance(param, Var):
        buffer = _match_parameter(param, BufferType(shape, *args, **kwargs))
        if buffer is None:
            raise program_error(f"`{param}` is not a `T.handle` parameter, or has been matched already")
        return buffer
    block = builder.innermost(BlockFrame)
    if block is None:
        raise program_error("a part of a buffer can only be matched inside a block")
    source = BufferRegion(param)
    if not args:
        kwargs.setdefault("dtype", source.buffer.dtype)
    spec = BufferType([extent for _, extent in source.ranges] if shape is None else shape, *args, **kwargs)
    spec.scope = spec.scope or source.buffer.scope()
    buffer = spec.make(take_name("buffer"), block, binds_offset=True)
    block.matches.append((block.region(source), buffer))
    return buffer


def _layout_of(buffer: Buffer) -> str:
    return str((buffer.dtype, buffer.scope(), buffer.shape, buffer.strides, buffer.elem_offset))


def sblock_alloc_buffer(*args: Any, **kwargs: Any) -> Buffer:
    """A buffer that belongs to the enclosing block. Lowering moves it inward and shrinks it."""
    builder = current()
    block = builder.innermost(BlockFrame)
    buffer = BufferType(*args, **kwargs).make(take_name("buffer"), block or builder.frames[0])
    if (early := builder.announced.pop(buffer.name, None)) is not None and _layout_of(early) == _layout_of(buffer):
        buffer = early
    (block.allocations if block else builder.root_allocations).append(buffer)
    return buffer


def _allocate(spec: BufferType, name: str) -> Buffer:
    buffer = spec.make(name)
    emit_opening("Allocate", buffer=buffer)
    return buffer


def _declare(spec: BufferType) -> Buffer:
    if spec.data is None:
        return _allocate(spec, take_name("buffer"))
    start = current().pointers.get(spec.data, spec.data) if isinstance(spec.data, Var) else spec.data
    if isinstance(start, Expr) and start.kind == "AddressOf":
        return view_at(start, spec, take_name("view"))
    if not isinstance(spec.data, Var):
        raise program_error("`data` must be the `.data` of another buffer, or a pointer into one")
    buffer = _match_parameter(spec.data, spec)
    if buffer is None:
        buffer = spec.make(take_name("view"))
        emit_opening("View", buffer=buffer)
    return buffer


def flat_index(buffer: Buffer, indices: Sequence[Any]) -> Any:
    """How many elements past the buffer's first this one is."""
    return sum(index * stride for index, stride in zip(indices, strides_of(buffer), strict=True))


def strides_of(buffer: Buffer) -> Sequence[object]:
    return buffer.strides or [math.prod(buffer.shape[axis + 1 :]) for axis in range(len(buffer.shape))]


def view_at(start: Any, spec: BufferType, name: str) -> Buffer:
    """A view that begins at the address `start`."""
    owner = start.buffer
    if owner.layout is not None and not all(_is_constant(index, 0) for index in start.indices):
        raise program_error(f"`{owner}` has a layout, so a view of it must start at its first element")
    old, new = _core.bytes_of(owner.dtype), _core.bytes_of(spec.dtype)
    first = owner.elem_offset + flat_index(owner, start.indices)
    if first.kind == "IntImm" and int(first) * old % new:
        raise program_error(f"`{start}` is not aligned for {spec.dtype}")
    first = first * (old // new) if old % new == 0 else first * old // new
    spec.data, spec.scope, spec.peer = owner.data, owner.scope(), owner.peer if spec.peer is None else spec.peer
    spec.elem_offset = _builder.read_now("offset", first if spec.elem_offset is None else first + spec.elem_offset)
    buffer = spec.make(name)
    emit_opening("View", buffer=buffer)
    return buffer


def decl_buffer(*args: Any, **kwargs: Any) -> Buffer:
    """A view of `data`, or with no `data` a new allocation."""
    return _declare(BufferType(*args, **kwargs))


def alloc_buffer(*args: Any, **kwargs: Any) -> Buffer:
    """Allocates right here, at full size. In the 0.19 spelling, it is `sblock_alloc_buffer`."""
    builder = current()
    if builder.blocks_own_buffers and not builder.innermost(KernelFrame):
        return sblock_alloc_buffer(*args, **kwargs)
    return _allocate(BufferType(*args, **kwargs), take_name("buffer"))


def local_variable(name: str, dtype: str) -> Expr:
    """The element of a new local buffer."""
    return _core.convert(_allocate(BufferType((1,), dtype, scope="local"), name)[0])


def allocator(scope: str) -> Callable[..., Buffer]:
    def allocate_in_scope(*args: Any, **kwargs: Any) -> Buffer:
        kwargs["scope"] = scope
        return _allocate(BufferType(*args, **kwargs), take_name("buffer"))

    return allocate_in_scope


def allocate(
    extents: object, dtype: object, scope: str = "global", condition: object = None, annotations: object = None
) -> Var:
    """Storage, for `T.Buffer(..., data=)` to view."""
    return _allocate(BufferType(extents, dtype, scope=scope), take_name("storage")).data


def allocate_const(data: Iterable[Any], dtype: object, extents: object, annotations: object = None) -> Var:
    """Storage that holds `data`."""
    count = math.prod(int(_core.convert(extent)) for extent in _sizes(extents, None))
    values = list(getattr(data, "flat", data))
    if len(values) != count:
        raise program_error(f"the extents hold {count} values, but {len(values)} are given")
    is_threaded = any(isinstance(frame, KernelFrame) or getattr(frame, "axis", None) for frame in current().frames)
    buffer = _allocate(BufferType([count], dtype, scope="local" if is_threaded else "global"), take_name("constants"))
    for position, value in enumerate(values):
        _builder.store(buffer[position], _core.cast(value, dtype))
    return buffer.data


class Scalar(ExprLike):
    """A mutable scalar: a buffer of one element. Assigning to its name stores to it."""

    def __init__(self, name: str, dtype: object, scope: str = "local") -> None:
        super().__init__()
        self.buffer = _allocate(BufferType([1], dtype, scope=scope), name)
        self.dtype = self.buffer.dtype

    def _as_expr(self) -> Any:
        return self.buffer[0]


class Variable(Scalar):
    """The mutable scalar that a name becomes when it is assigned more than once. Its first value gives its type."""

    def __init__(self, name: str, value: object) -> None:
        super().__init__(name, _core.convert(value).dtype)
        self.literal = None if isinstance(value, ExprLike) else value
        _builder.store(self, value)

    def check_holds(self, value: object) -> None:
        """A bare literal does not show that the author meant its type, so nothing is narrowed to it."""
        if self.literal is not None and (wide := _core.promoted(self.dtype, _core.convert(value).dtype)) != self.dtype:
            raise program_error(
                f"`{self.buffer}` is {self.dtype}, since it starts as `{self.literal}`, so it cannot hold this {wide}",
                f"start it with `{self.buffer}: T.{wide} = {self.literal}`, or cast this value",
            )


def local_scalar(dtype: object = "float32") -> Scalar:
    return Scalar(take_name("scalar"), dtype)


def shared_scalar(dtype: object = "float32") -> Scalar:
    return Scalar(take_name("scalar"), dtype, "shared")


def buffer_store(buffer: Buffer, value: object, indices: object, predicate: object = None) -> None:
    _builder.store(buffer[indices], value, predicate)


def address_of(element: object, dtype: object = None) -> Expr:
    """A pointer to an element, or to the start of a buffer or a region."""
    builder = _builder.current_or_none()
    if builder and isinstance(element, Var) and (element in builder.descriptors or element in builder.pointers):
        return element  # a tensor map, which is only ever passed by address
    region = BufferRegion(element)
    return ptr_to(region.buffer, [start for start, _ in region.ranges])


def known_address(pointer: object) -> Expr:
    """The element that `pointer` is known to point at. Anything else is left for the call to refuse."""
    expr, builder = _core.convert(pointer), _builder.current_or_none()
    if builder is None:
        return expr
    if expr.kind == "Load":
        element = _builder.fixed_element(expr)
        return next((frame.mapped[element] for frame in builder.frames if element in frame.mapped), expr)
    if expr.dtype == "uint32":  # PTX takes shared memory by such addresses
        bound = (value for frame in builder.frames for var, value in frame.lets if var.same_as(expr) and value._is_pure)
        number = next(bound, expr)
        return number.operands[0] if getattr(number, "intrinsic", "") == "cuda.cvta_generic_to_shared" else expr
    if not isinstance(expr, Var):
        return expr
    owner = builder.storage.get(expr)
    if owner is not None and _is_constant(owner.elem_offset, 0):
        return address_of(owner)
    return builder.pointers.get(expr, expr)


def tvm_access_ptr(ptype: Any, data: Var, offset: Any, extent: Any, rw_mask: object, dtype: object = None) -> Expr:
    element = ptype.dtype if isinstance(ptype, Expr) else ptype
    return ptr_to(decl_buffer([offset + extent], element, data), [offset])


# The rest are methods of Buffer.


def ptr_to(buffer: Buffer, indices: object) -> Expr:
    return Expr._make("AddressOf", buffer=buffer, indices=_sizes(indices, None))


def access_ptr(buffer: Buffer, access_mask: object, ptr_type: object = None, offset: Any = 0, **_: object) -> Expr:
    """A pointer to `offset` elements past the buffer's first, in memory."""
    if _is_constant(offset, 0):
        return address_of(buffer)
    if not buffer.shape or buffer.layout is not None or (buffer.strides and not _is_constant(buffer.strides[-1], 1)):
        buffer = decl_buffer([offset + 1], buffer.dtype, buffer.data, None, buffer.elem_offset, peer=buffer.peer)
    return ptr_to(buffer, [*(0 for _ in buffer.shape[1:]), offset])


def _is_constant(value: object, number: int) -> bool:
    expr = _core.convert(value)
    return expr.kind == "IntImm" and int(expr) == number


def _vector_at(buffer: Buffer, begin: object, dtype: object) -> Any:
    """The load that starts at `begin`, widened to the lanes of `dtype`."""
    indices = _sizes(begin, None)
    load = buffer[indices]
    count = _core.lanes_of(dtype or load.dtype) // _core.lanes_of(load.dtype)
    return buffer[[*indices[:-1], Ramp(indices[-1], 1, count)]] if count > 1 else load


def vload(buffer: Buffer, begin: object, dtype: object = None, predicate: object = None) -> Expr:
    load = Expr._make("Load", buffer=buffer, indices=_vector_at(buffer, begin, dtype).indices, mask=predicate)
    if dtype is not None and load.dtype != _core.data_type(dtype):
        raise program_error(f"cannot load {dtype} from `{buffer}`, which holds {buffer.dtype}")
    return load


def vstore(
    buffer: Buffer,
    begin: object,
    value: object,
    predicate: object = None,
    *,
    streaming: bool = False,
    asynchronous: bool = False,
) -> None:
    mode = "asynchronous" if asynchronous else "streaming" if streaming else "plain"
    _builder.store(_vector_at(buffer, begin, _core.convert(value).dtype), value, predicate, mode=mode)


def view(buffer: Buffer, *shape: Any) -> Buffer:
    """The same elements in another shape, in which one extent may be -1; or the same bytes as another type."""
    if buffer.strides:
        raise program_error(f"`{buffer}` has strides, so it cannot be viewed in another shape")
    if len(shape) == 1 and isinstance(shape[0], str) and buffer.shape:
        if buffer.layout is not None:
            raise program_error(f"`{buffer}` has a layout, so it cannot be viewed as another type")
        old, new = _core.bytes_of(buffer.dtype), _core.bytes_of(shape[0])
        extents = [*buffer.shape[:-1], buffer.shape[-1] * old // new]
        _require_equal(extents[-1] * new, buffer.shape[-1] * old, f"a row of `{buffer}` is not whole {shape[0]}s")
        return decl_buffer(extents, shape[0], buffer.data, byte_offset=buffer.elem_offset * old, peer=buffer.peer)
    count: Any = math.prod(buffer.shape)
    known = math.prod(extent for extent in shape if extent != -1)
    extents = [count // known if extent == -1 else extent for extent in shape]
    _require_equal(math.prod(extents), count, f"`{buffer}` has {count} elements, which do not fit the shape {shape}")
    return _same_storage(buffer, extents, layout=buffer.layout)


def local(buffer: Buffer, *shape: Any) -> Buffer:
    """The elements that this thread holds of a tile in registers, in the order of their addresses."""
    if buffer.scope() != "local":
        raise program_error(f"`{buffer}` is not a local buffer, so no thread has a part of its own")
    count: Any = math.prod(buffer.shape)
    own = buffer if buffer.layout is None else _same_storage(buffer, [buffer.layout._span(int(count))])
    return view(own, *shape) if shape else own


def _same_storage(buffer: Buffer, shape: object, strides: object = None, layout: object = None) -> Buffer:
    return decl_buffer(shape, buffer.dtype, buffer.data, strides, buffer.elem_offset, layout=layout, peer=buffer.peer)


def _require_equal(a: object, b: object, reason: str) -> None:
    differs = _core.binary("!=", a, b)
    if differs.kind == "IntImm" and differs:
        raise program_error(reason)


def permute(buffer: Buffer, *axes: int) -> Buffer:
    """A view whose axis `i` is the buffer's axis `axes[i]`."""
    if sorted(axes) != list(range(len(buffer.shape))):
        raise program_error(f"{axes} is not an order of the {len(buffer.shape)} axes of `{buffer}`")
    shape, strides = ([sizes[axis] for axis in axes] for sizes in (buffer.shape, strides_of(buffer)))
    if buffer.layout is not None:
        return _same_storage(buffer, shape, layout=buffer.layout._with_axes([int(n) for n in buffer.shape], axes))
    return _same_storage(buffer, shape, strides)


def __setitem__(buffer: Buffer, indices: object, value: object) -> None:
    with _core.SiteScope():
        _builder.store(buffer[indices], value)


for _method in (ptr_to, access_ptr, vload, vstore, view, local, permute, __setitem__):
    setattr(Buffer, _method.__name__, _method)
