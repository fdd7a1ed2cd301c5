"""What the tests of the GPU's instructions share."""

import math

import numpy as np


def distinct(*shape, dtype="int32"):
    """Whole numbers of both signs, which differ as far as the type allows."""
    count = math.prod(shape)
    return (np.random.default_rng(0).permutation(count) - count // 2).reshape(shape).astype(dtype)


def swizzled(address, width):
    """Where a byte goes when rows of `width` bytes are swizzled: address bits 7 and up flip those from 4 up."""
    return address ^ (address >> 7) % (width // 16) << 4 if width else address
