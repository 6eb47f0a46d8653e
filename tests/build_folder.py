"""The build that the tests run: build/, or the folder that TUTTI_BUILD names."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / os.environ.get("TUTTI_BUILD", "build")
BIN = BUILD / "bin"
# For a program that starts Open MPI, which leaves memory of its own behind.
SANITIZER_OPTIONS = {
    "LSAN_OPTIONS": "detect_leaks=0",
    "TSAN_OPTIONS": f"suppressions='{ROOT}/tests/thread_sanitizer.txt'",
}


def has_sanitizers():
    return "-fsanitize=" in (BUILD / "compile_commands.json").read_text()
