"""What `import tvm` finds in a child process. It installs the alias there, and steps aside for it."""

import importlib
import sys

from treadle import compat

if __name__ == "tvm":
    del sys.modules[__name__]
    compat.install()
    importlib.import_module(__name__)
