"""Runs many elementwise expressions in as few kernels as the target allows, so that they share one compile."""

import ml_dtypes
import numpy as np

import treadle as td
from treadle import te

INTEGERS = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")]
FLOATS = ["float16", "bfloat16", "float32", "float64"]


def array(values, dtype):
    return np.array(values, ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


def evaluate(run, target, expressions, *inputs):
    """`expressions(a, b, ...)` gives a dict of expressions over one element of each input. Returns a dict of arrays."""
    shape = inputs[0].shape
    sources = [te.placeholder(shape, x.dtype.name, name) for x, name in zip(inputs, "ABCDEFGHIJKLMNOP", strict=False)]
    names = list(expressions(*(source[(0,) * len(shape)] for source in sources)))
    if target.startswith("vulkan"):  # lavapipe compiles several small kernels much sooner than one large one
        target += f" -max_per_stage_descriptor_storage_buffer={len(sources) + 4}"
    room = td.Target(target).attrs.get("max_per_stage_descriptor_storage_buffer", 1000) - len(sources)

    def stage(chosen):
        tensors = te.compute(shape, lambda *i: [*map(expressions(*(each[i] for each in sources)).get, chosen)], "out")
        return tensors if len(chosen) > 1 else [tensors]

    results = [tensor for first in range(0, len(names), room) for tensor in stage(names[first : first + room])]
    outputs = [array(np.full(shape, 77), result.dtype) for result in results]
    run(te.create_prim_func([*sources, *results]), target, *inputs, *outputs)
    return dict(zip(names, outputs, strict=True))


def assert_same(actual, expected):
    """Equal in type and value, the sign of zero included. Any NaN equals any other."""
    assert actual.keys() == expected.keys()
    for name, values in actual.items():
        wanted = expected[name]
        assert values.dtype == wanted.dtype, name
        if "float" in values.dtype.name:
            values, wanted = values.astype("float64"), wanted.astype("float64")
            np.testing.assert_array_equal(np.signbit(values[wanted == 0]), np.signbit(wanted[wanted == 0]), name)
        np.testing.assert_array_equal(values, wanted, name)
