"""`tensor_intrin.cuda`. Importing it registers each stock intrinsic, and gives its name a constant."""

import functools
import itertools
import re
from collections.abc import Iterator

from treadle import _tensor_intrinsics, tensor_cores

_TYPES = [("float16", "float32"), ("float16", "float16"), ("int8", "int32")]
_FLOAT8 = [("float8_e4m3fn", "float32"), ("float8_e5m2", "float32")]
_SCOPES = [("shared", "global"), ("shared", "shared"), ("shared.dyn", "shared.dyn")]
_EITHER = (False, True)


def _names() -> Iterator[str]:
    for scopes, types, trans_b in itertools.product(_SCOPES, _TYPES, _EITHER):
        group = tensor_cores.get_wmma_intrin_group(*scopes, *types, trans_b)
        yield from group.values()
        name = group["load_a"].replace("_a_", "_a_trans_")  # in no group, since no product takes it
        make = _tensor_intrinsics.get_wmma_load_intrin
        yield _tensor_intrinsics.named(name, make, 16, 16, 16, types[0], scopes[0], False, True)
    for scopes, types, trans_a, trans_b, simple in itertools.product(
        _SCOPES, _TYPES + _FLOAT8, _EITHER, _EITHER, _EITHER
    ):
        if types[0] == "float16" or not trans_a:
            yield from tensor_cores.get_mma_intrin_group(*scopes, *types, trans_a, trans_b, simple).values()


def _constant(name: str) -> str:
    """`wmma_load_16x16x16_f16_a_shared` is `WMMA_LOAD_16x16x16_F16_A_INTRIN`."""
    if name.startswith(("mma_fill", "mma_store")):
        stem = name.removeprefix("mma").removesuffix("_")
        return f"MMA{stem.removesuffix('_simple')}_INTRIN{'_SIMPLE' * stem.endswith('_simple')}"
    name = name.replace("_shared", "") if name.startswith("wmma_load") else name.replace("mma_ldmatrix", "ldmatrix")
    # Shapes stay in lower case, and so do the types of products and of `ldmatrix`.
    lower = r"\d.*|.*\d" if name.startswith(("wmma_sync", "mma", "ldmatrix")) else r"\d.*"
    return "_".join(word if re.fullmatch(lower, word) else word.upper() for word in [*name.split("_"), "intrin"])


@functools.cache
def members() -> dict[str, object]:
    functions = {name: member for name, member in vars(_tensor_intrinsics).items() if re.match("get_|.*_layout$", name)}
    return {**functions, **{_constant(name): name for name in _names()}, "M_DIM": 16, "N_DIM": 16, "WARP_SIZE": 32}
