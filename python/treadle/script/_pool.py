"""`SMEMPool`, which lays buffers out in a kernel's dynamic shared memory."""

import math
from collections.abc import Sequence

from treadle import _core
from treadle._core import Buffer, Stmt, Var
from treadle._sites import program_error
from treadle.script import _buffers
from treadle.script._builder import enclose_rest, take_name
from treadle.script.layout import mma_layout


def _constant(value: object, role: str) -> int:
    expr = _core.convert(value)
    if expr.kind != "IntImm" or int(expr) < 0:
        raise program_error(f"{role} must be a constant that is not negative, not `{expr}`")
    return int(expr)


def _bytes_spanned(buffer: Buffer) -> int:
    count = math.prod(_constant(extent, "an extent in a pool") for extent in buffer.shape)
    if buffer.layout is not None:
        count = buffer.layout._span(count)
    elif buffer.strides and count:
        steps = (_constant(stride, "a stride in a pool") for stride in buffer.strides)
        count = 1 + sum((int(extent) - 1) * step for extent, step in zip(buffer.shape, steps, strict=True))
    return count * _core.bytes_of(buffer.dtype)


class SMEMPool:
    """One allocation, from here to the end of the body. It is as large as its buffers need."""

    __slots__ = ("_alignment", "_data", "_is_committed", "_size", "offset")  # a run-time body may allocate too

    def __init__(self) -> None:
        self._data = Var(take_name("pool"), "handle")
        self._size, self._alignment, self._is_committed = 0, 16, False
        self.offset = 0  # where the next buffer may start, in bytes
        enclose_rest(self._allocate)

    def _allocate(self, body: Stmt) -> Stmt:
        storage = Buffer([self._size], "uint8", self._data.name, self._data, (), 0, "shared.dyn", self._alignment)
        return Stmt._make("Allocate", buffer=storage, body=body)

    def alloc(
        self, shape: object, dtype: object = "float32", strides: object = None, *, align: int = 0, layout: object = None
    ) -> Buffer:
        """A buffer at the next multiple of `align` bytes, and of its element's size."""
        if isinstance(layout, _core.Layout) and layout._swizzle[1]:  # the hardware swizzles real addresses
            align = max(_constant(align, "an alignment"), min(_core.bytes_of(dtype) << sum(layout._swizzle), 1024))
        alignment = max(_constant(align, "an alignment"), _core.bytes_of(dtype))
        start = -(-self.offset // alignment) * alignment
        buffer = _buffers.decl_buffer(
            shape, dtype, self._data, strides, scope="shared.dyn", align=align, byte_offset=start, layout=layout
        )
        self.offset = start + _bytes_spanned(buffer)
        if self._is_committed and self.offset > self._size:
            raise program_error(f"`{buffer}` ends at byte {self.offset}, but the pool was committed at {self._size}")
        self._size, self._alignment = max(self._size, self.offset), max(self._alignment, align)
        return buffer

    def alloc_mma(self, shape: Sequence[int], dtype: object = "float16", *, align: int = 1024) -> Buffer:
        """Matrices for TMA and tensor cores, in `T.layout.mma_layout`."""
        return self.alloc(shape, dtype, align=align, layout=mma_layout(shape, dtype))

    def move_base_to(self, offset: object) -> None:
        """Makes the next buffers start at this byte, so that they can reuse the memory of earlier ones."""
        self.offset = _constant(offset, "an offset in a pool")

    def commit(self, size: object = None) -> None:
        """Fixes the size: at what the buffers so far need, unless more is asked for."""
        wanted = self._size if size is None else _constant(size, "the size of a pool")
        if wanted < self._size:
            raise program_error(f"the buffers of this pool need {self._size} bytes, not {wanted}")
        self._size, self._is_committed = wanted, True
