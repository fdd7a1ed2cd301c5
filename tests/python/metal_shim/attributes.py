"""Reads the kernels' declarations, and checks what clang would pass over: attributes, and pointers' address spaces."""

import re
from dataclasses import dataclass

_MOST_BUFFERS = 31
_KERNEL = re.compile(r"\[\[max_total_threads_per_threadgroup\((\d+)\)\]\]\nkernel void (\w+)\((.*?)\) \{\n", re.DOTALL)
_PARAMETER = re.compile(r"(.+) \w+ \[\[(\w+)(?:\((\d+)\))?\]\]")
_TYPES_BY_ATTRIBUTE = {
    "buffer": r"(coherent\(device\) )?device (const )?\w+\*|constant \w+&",
    "threadgroup": r"threadgroup \w+\*",
    "threadgroup_position_in_grid": "uint3",
    "thread_position_in_threadgroup": "uint3",
    "thread_index_in_simdgroup": "uint",
}


@dataclass(frozen=True)
class Parameter:
    type: str
    attribute: str
    index: int | None


@dataclass(frozen=True)
class Kernel:
    most_threads: int
    parameters: list[Parameter]

    def indices(self, attribute):
        return {parameter.index for parameter in self.parameters if parameter.attribute == attribute}


def read_kernels(source):
    """By name."""
    found = _KERNEL.findall(source)
    kernels = {name: Kernel(int(most), _read_parameters(parameters)) for most, name, parameters in found}
    assert len(kernels) == source.count("kernel void"), "a kernel has no attribute, a misspelt one or another's name"
    assert source.count("[[") == sum(len(kernel.parameters) + 1 for kernel in kernels.values()), "a stray attribute"
    for pointer in re.findall(r"(\w+ )?(?:const )?\b\w+\*", source.replace("(const ", "( const ")):
        assert pointer in ("device ", "threadgroup ", "thread "), "a pointer has no address space"
    return kernels


def _read_parameters(text):
    parameters = []
    for declaration in text.split(","):
        match = _PARAMETER.fullmatch(declaration.strip())
        assert match, f"`{declaration}` has no attribute"
        type_, attribute, index = match.groups()
        assert attribute in _TYPES_BY_ATTRIBUTE, f"`{attribute}` is no attribute"
        assert re.fullmatch(_TYPES_BY_ATTRIBUTE[attribute], type_), f"`{attribute}` does not suit `{type_}`"
        assert (index is not None) == (attribute in ("buffer", "threadgroup")), f"`{declaration}` has a wrong index"
        assert int(index or 0) < _MOST_BUFFERS, f"`{declaration}` has a wrong index"
        parameters.append(Parameter(type_, attribute, index and int(index)))
    assert len({(each.attribute, each.index) for each in parameters}) == len(parameters), "an index is used twice"
    return parameters
