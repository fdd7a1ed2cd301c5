"""Each program in examples/ runs, and checks its own result against NumPy's or PyTorch's."""

import pathlib
import runpy

import pytest

EXAMPLES = sorted((pathlib.Path(__file__).parents[2] / "examples").glob("*.py"))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_matches_its_reference(path, capsys):
    needs_pytorch = "import torch" in path.read_text()
    if needs_pytorch:
        pytest.importorskip("torch")
    runpy.run_path(str(path), run_name="__main__")
    assert ("match PyTorch" if needs_pytorch else "NumPy") in capsys.readouterr().out
