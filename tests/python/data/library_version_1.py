"""Made the libraries beside it. They stand for users' files, so they must never be made again."""

import treadle as td

PROGRAM = """
@T.prim_func
def main(a: T.handle, rounds: T.int32, scale: T.float32, b: T.handle):
    n = T.int32()
    A, B = T.match_buffer(a, (3, n)), T.match_buffer(b, (3, n))
    assert rounds >= 0, "rounds is negative"
    Scaled = T.alloc_buffer((3, n))
    for i in T.{outer}:
        for j in range(n):
            Scaled[i, j] = A[i, j] * scale + 1
    for turn in range(rounds):
        if turn % 2 == 0:
            for i in T.{outer}:
                for j in range(n):
                    B[i, j] += Scaled[i, n - 1 - j]
"""

for target in ["llvm -mcpu=x86-64", "cuda -arch=sm_90", "opencl", "vulkan"]:
    kind = target.split()[0]
    outer = "parallel(3)" if kind == "llvm" else "thread_binding(3, thread='threadIdx.x')"
    program = td.script.from_source(PROGRAM.format(outer=outer))
    td.compile(program, target).export_library(f"library_version_1.{kind}.tdl")
