"""What the tests of the GPU's instructions share."""

import math

import numpy as np

from treadle.script import tirx as T


def distinct(*shape, dtype="int32"):
    """Whole numbers of both signs, which differ as far as the type allows."""
    count = math.prod(shape)
    return (np.random.default_rng(0).permutation(count) - count // 2).reshape(shape).astype(dtype)


def swizzled(address, width):
    """Where a byte goes when rows of `width` bytes are swizzled: address bits 7 and up flip those from 4 up."""
    return address ^ (address >> 7) % (width // 16) << 4 if width else address


@T.inline
def new_barrier(t, arrivals=1):
    bar = T.alloc_shared((1,), "uint64")
    if t == 0:
        T.ptx.mbarrier.init(bar.data, arrivals)
        T.ptx.fence.mbarrier_init()
        T.ptx.fence.proxy_async()
    T.cuda.cta_sync()
    return bar.ptr_to([0])


def descriptor(A, box, *, steps=None, swizzle=0, fills_nan=False):
    """A tensor map of all of `A`. The box is outermost first, as NumPy has it."""
    size = np.dtype(A.dtype).itemsize
    strides = [size * math.prod(A.shape[axis:]) for axis in range(len(A.shape) - 1, 0, -1)]
    sizes = [*A.shape[::-1], *strides, *box[::-1], *(steps or [1] * len(box))[::-1]]
    enums = [0, [0, 32, 64, 128].index(swizzle), 2, int(fills_nan)]
    result = T.tvm_stack_alloca("tensormap", 1)
    T.call_packed("runtime.cuTensorMapEncodeTiled", result, A.dtype, len(box), A.data, *sizes, *enums)
    return result
