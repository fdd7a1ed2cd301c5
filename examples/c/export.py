"""Writes kernels.tdl and kernels.tdl.h, for main.c. The argument, if there is one, is the target."""

import sys

import treadle as td
from treadle import te

rows, columns, epsilon = te.var("rows"), te.var("columns"), te.var("epsilon", "float32")
x = te.placeholder((rows, columns), "float32", "x")
k = te.reduce_axis((0, columns), "k")
squares = te.compute((rows,), lambda i: te.sum(x[i, k] * x[i, k], k), "squares")
y = te.compute(x.shape, lambda i, j: x[i, j] * te.rsqrt(squares[i] / columns + epsilon), "y")

module = td.IRModule({"rms_norm": te.create_prim_func([x, epsilon, y])})
td.compile(module, target=sys.argv[1] if sys.argv[1:] else "llvm").export_library("kernels.tdl")
