"""The build that the tests run: build/, or the folder that TUTTI_BUILD names."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / os.environ.get("TUTTI_BUILD", "build")
BIN = BUILD / "bin"


def has_sanitizers():
    return "-fsanitize=" in (BUILD / "compile_commands.json").read_text()
