"""Intrinsics with which `Schedule.tensorize` reaches NVIDIA's tensor cores.

Each group has the names of five, by their jobs: "init", "load_a", "load_b", "compute" and "store".
"""

from treadle._tensor_intrinsics import (
    get_mma_intrin_group,
    get_wmma_intrin_group,
    ldmatrix_32x8_to_shared_16x16_layout,
    shared_16x16_to_ldmatrix_32x8_layout,
    shared_16x32_to_ldmatrix_32x16_layout,
    shared_32x16_to_ldmatrix_32x16_layout,
)

__all__ = [
    "get_mma_intrin_group",
    "get_wmma_intrin_group",
    "ldmatrix_32x8_to_shared_16x16_layout",
    "shared_16x16_to_ldmatrix_32x8_layout",
    "shared_16x32_to_ldmatrix_32x16_layout",
    "shared_32x16_to_ldmatrix_32x16_layout",
]
