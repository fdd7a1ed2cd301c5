"""The tile primitives, for one thread and for each group: `T.tile.copy`, `T.tile.cta.copy`. See docs/tiles.md."""

import inspect as _inspect
import operator as _operator
from collections.abc import Callable as _Callable
from typing import Any as _Any

from treadle import _core, _operators, _sites
from treadle.script import _builder, _groups, _tile_sums, _tiles

_IGNORED = {"workspace", "dispatch", "vec_len", "cache_hint", "prefetch_size", "cta_group"}


def _primitive(function: _Callable[..., None]) -> _Callable[..., None]:
    """Drops the keywords that TVM's variants need or tune. One that is nearly ours is a mistake."""
    signature = _inspect.signature(function)

    def call(*args: _Any, **kwargs: _Any) -> None:
        import difflib

        for key in sorted(kwargs.keys() - signature.parameters.keys()):
            if key not in _IGNORED:
                if near := difflib.get_close_matches(key, signature.parameters, 1):
                    raise _sites.program_error(f"this primitive takes no `{key}`", f"did you mean `{near[0]}`?")
                _sites.warn(f"`{key}` is ignored: this primitive takes {', '.join(signature.parameters)}")
            del kwargs[key]
        _builder.current().names = []
        signature.bind(*args, **kwargs)  # whose errors name no function of ours
        function(*args, **kwargs)

    call.__doc__ = function.__doc__
    return call


copy = _primitive(_tiles.copy)
copy_async = _primitive(_tiles.copy_async)
permute_layout = _primitive(_tiles.permute_layout)
fill = memset = _primitive(_tiles.fill)
zero = _primitive(_tiles.zero)
cast = _primitive(_tiles.cast)
sqrt = _primitive(_tiles.unary(_operators.sqrt))
exp = _primitive(_tiles.unary(_operators.exp))
exp2 = _primitive(_tiles.unary(_operators.exp2))
log2 = _primitive(_tiles.unary(_operators.log2))
reciprocal = _primitive(_tiles.unary(lambda x: 1 / x))
silu = _primitive(_tiles.unary(lambda x: x * _operators.sigmoid(x)))
add = _primitive(_tiles.binary(_operator.add))
sub = _primitive(_tiles.binary(_operator.sub))
mul = _primitive(_tiles.binary(_operator.mul))
fdiv = _primitive(_tiles.binary(_operator.truediv))
maximum = _primitive(_tiles.binary(_operators.max))
minimum = _primitive(_tiles.binary(_operators.min))
fma = _primitive(_tiles.fma)
sum = _primitive(_tile_sums.reduction("sum"))
max = _primitive(_tile_sums.reduction("max"))
min = _primitive(_tile_sums.reduction("min"))
gemm = _primitive(_tile_sums.gemm)

_PRIMITIVES = {name: member for name, member in globals().items() if not name.startswith("_")}


class _Group:
    """Both the scope, `with T.cta():`, and the start of one call's name, `T.cta.copy(...)`."""

    def __init__(self, group: str) -> None:
        self._group = group

    def __call__(self, guard: object = None) -> _groups.GroupFrame:
        return _groups.GroupFrame(self._group, guard)

    def __dir__(self) -> list[str]:
        return [*_PRIMITIVES, "spread"]

    def spread(self, *extents: object) -> _builder.Frame:
        return _groups.spread(*extents, group=self._group)

    def __getattr__(self, name: str) -> _Callable[..., None]:
        if name not in _PRIMITIVES:
            raise AttributeError(f"there is no tile primitive `{name}`; there are {', '.join(sorted(_PRIMITIVES))}")

        def call(*args: _Any, **kwargs: _Any) -> None:
            with _groups.CallFrame(self._group):
                _PRIMITIVES[name](*args, **kwargs)

        return call


thread = _Group("thread")
warp = _Group("warp")
warpgroup = wg = _Group("warpgroup")
cta = _Group("cta")
cluster = _Group("cluster")

# What printed functions call.
region = _tiles.region
copy_bulk = _tiles.copy_bulk
product = _tile_sums.product


def _or_function(name: str, most_operands: float = float("inf")) -> _Callable[..., _Any]:
    """One name for a primitive and for a function of values, which may be slices that load vectors."""
    of_tiles, of_values = _PRIMITIVES[name], getattr(_operators, name)

    def call(*args: _Any, **kwargs: _Any) -> _Any:
        kinds = {type(each) for each in (*args, *kwargs.values())}
        builder = _builder.current_or_none()
        gives_nothing = (builder and builder.call_is_statement) or len(args) > most_operands
        takes_tiles = _core.Buffer in kinds or (_core.BufferRegion in kinds and gives_nothing)
        return (of_tiles if takes_tiles else of_values)(*args, **kwargs)

    call.__name__ = call.__qualname__ = name
    call.__doc__ = of_values.__doc__
    return call
