"""Tells the compiler where pip puts NVIDIA's NVRTC package, without importing it."""

import os
import sys

from treadle import _core

# CUDA 13 keeps all its libraries in one folder, and CUDA 12 has a folder for each.
_FOLDERS = ("nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib")


def add_package_folders() -> None:
    for folder in _FOLDERS:
        for root in sys.path:
            if os.path.isabs(root) and os.path.isdir(path := os.path.join(root, folder)):
                _core.add_nvrtc_folder(path)
