"""The step of a wheel's build that compiles tutti, and puts its bundle into the package."""

import os
import platform
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BundleHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        bundle = Path(self.scratch.name) / "bundle"
        scripts = Path(self.root) / "scripts"
        # pip's isolation of this build would hide the packages of the scripts' own environments.
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        subprocess.run([scripts / "build"], env=environment, check=True)
        subprocess.run([scripts / "bundle", bundle], env=environment, check=True)

        glibc = (bundle / "share/glibc").read_text().strip().replace(".", "_")
        build_data["tag"] = f"py3-none-manylinux_{glibc}_{platform.machine()}"
        build_data["pure_python"] = False
        build_data["force_include"][str(bundle)] = "tutti/_bundle"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
