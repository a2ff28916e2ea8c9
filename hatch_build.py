"""Compiles the `cpu` kernels into the wheel. A build that cannot do so still gives a wheel that works."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SHIPPED = "gpuami/devices/cpu/compiled"


class CompileKernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = TemporaryDirectory(prefix="gpuami-")
        if version == "editable":
            return
        settings = os.environ | {"NUMBA_CACHE_DIR": self.scratch.name, "PYTHONDONTWRITEBYTECODE": "1"}
        command = [sys.executable, "-m", "gpuami.api.compiling"]
        done = subprocess.run(command, cwd=self.root, env=settings, stdout=subprocess.PIPE, text=True)
        if done.returncode:
            self.app.display_warning(
                "The cpu kernels were not compiled. Run `gpuami compile` after installing."
            )
            return
        # Those that an earlier run stored were not compiled again, so they may be in other folders.
        kernels = [path for build in done.stdout.splitlines()[::-1] for path in Path(build).glob("*.nbc")]
        sources = {f"{SHIPPED}/{path.parent.name}/{path.name}": str(path) for path in kernels}
        build_data["force_include"] |= {source: target for target, source in sources.items()}

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
