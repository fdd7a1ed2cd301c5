"""What `attrs` gives."""

from typing import Any


def _without_prefix(key: object) -> object:
    if isinstance(key, str) and key.startswith(("tir.", "tirx.", "s_tir.")):
        return key.partition(".")[2]
    return key


class Attributes(dict[str, Any]):
    """A copy of the attributes, in which `noalias` is also found as `tir.noalias`, `tirx.noalias` and `.noalias`."""

    def __missing__(self, key: str) -> Any:
        bare = _without_prefix(key)
        if bare == key:
            raise KeyError(key)
        return self[str(bare)]

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or super().__contains__(_without_prefix(key))

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(key)
        return self[key]
