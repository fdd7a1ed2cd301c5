"""Runs programs written for Apache TVM, of any era, by answering to the name `tvm`.

Importing this changes nothing. Call `install()`, or use `treadle run FILE` or `pytest -p treadle.compat`.
"""

from treadle.compat._alias import install

__all__ = ["install"]

# pytest imports these as soon as it has imported this module, and before any conftest.py.
pytest_plugins = ["treadle.compat._pytest_plugin"]
