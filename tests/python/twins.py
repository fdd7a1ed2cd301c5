"""For tests of a kernel that has a fault, and of its repaired twin."""

import re
from contextlib import contextmanager
from pathlib import Path

import pytest

import treadle as td


@contextmanager
def fault_unless(repaired, pattern):
    """The rest of the `with` checks the repaired twin's result."""
    if repaired:
        yield
        return
    with pytest.raises(td.KernelFault) as caught:
        yield
    assert re.search(pattern, str(caught.value), re.DOTALL), caught.value


def lines_of(file):
    path = Path(file)

    def line_of(marker):
        """The pattern for the line of the file that ends in the comment `marker`."""
        lines = path.read_text().splitlines()
        (number,) = (number for number, line in enumerate(lines, 1) if line.endswith(f"# {marker}"))
        return rf"{path.name}:{number}:\d+: "

    return line_of
