"""Puts every test under Vulkan's validation layers and `spirv-val`, where those are installed."""

import atexit
import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import treadle as td

SPIRV_VAL = shutil.which("spirv-val")
_ARE_INSTALLED = any(Path("/usr").glob("share/vulkan/explicit_layer.d/*khronos_validation*"))

_SETTINGS = """
khronos_validation.debug_action = VK_DBG_LAYER_ACTION_LOG_MSG
khronos_validation.report_flags = error,warn,perf
khronos_validation.log_filename = {log}
khronos_validation.enables = VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT,\
VALIDATION_CHECK_ENABLE_SYNCHRONIZATION_VALIDATION_QUEUE_SUBMIT
khronos_validation.disables = VK_VALIDATION_FEATURE_DISABLE_SHADER_VALIDATION_CACHE_EXT
khronos_validation.duplicate_message_limit = 0
"""


class Checks:
    """Must be made before anything else in the process looks for a Vulkan device."""

    def __init__(self):
        self.modules = Path(tempfile.mkdtemp())
        atexit.register(shutil.rmtree, self.modules)
        os.environ.setdefault("GALLIVM_PERF", "nopt")  # lavapipe then compiles several times sooner
        self._log, self._read_bytes = self.modules / "log", 0
        self._log.touch()
        if SPIRV_VAL:
            os.environ["TREADLE_SPIRV_DIR"] = str(self.modules)
        settings = self.modules / "vk_layer_settings.txt"
        settings.write_text(_SETTINGS.format(log=self._log))
        layers = {"VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation", "VK_LAYER_SETTINGS_PATH": str(settings)}
        # Only for now, as a child process would empty the log.
        with mock.patch.dict(os.environ, layers if _ARE_INSTALLED else {}):
            self.has_layers = td.vulkan().exist and _ARE_INSTALLED

    def complaints(self):
        """Those about what has been compiled and run since the last call."""
        logged = self._log.read_bytes()[self._read_bytes :]
        self._read_bytes += len(logged)
        text = logged.decode(errors="replace")
        for module in self.modules.glob("*.spv"):
            verdict = subprocess.run([SPIRV_VAL, "--target-env", "vulkan1.1", module], capture_output=True, text=True)
            module.unlink()
            if verdict.returncode:
                text += f"spirv-val refuses {module.name}: {verdict.stderr}"
        return text
