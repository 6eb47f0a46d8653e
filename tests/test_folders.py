"""A folder includes only itself and the folders below it in the architecture."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
MAY_USE = {
    "core": set(),
    "autograd": {"core"},
    "dist": {"core"},
    "models": {"core", "autograd"},
    "io": {"core", "autograd"},
    "train": {"core", "autograd", "dist", "models", "io"},
    "launch": {"core", "autograd", "dist", "models", "io", "train"},
}
INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)')


def forbidden_includes(root, folder):
    """Quoted includes start at the root, so "../" and a bare file name are forbidden too."""
    allowed = MAY_USE[folder] | {folder}
    found = []
    for file in sorted((root / folder).rglob("*")):
        if file.suffix not in {".h", ".cpp", ".cu", ".cuh"}:
            continue
        for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), 1):
            if not (include := INCLUDE.match(line)):
                continue
            bracket, path = include.groups()
            parts = path.split("/")
            is_ours = bracket == '"' or parts[0] in MAY_USE
            if is_ours and (parts[0] not in allowed or ".." in parts):
                found.append(f"{file.relative_to(root)}:{number}: {path}")
    return found


@pytest.mark.parametrize("folder", MAY_USE)
def test_folder_includes_only_what_it_may_use(folder):
    assert forbidden_includes(ROOT, folder) == []


def test_every_way_around_the_rule_is_found(tmp_path):
    allowed = ['"core/tensor.h"', '"dist/codec.h"', "<mpi.h>"]
    forbidden = ['"train/step.h"', "<io/file.h>", '"core/../io/file.h"', '"codec.h"']
    (tmp_path / "dist/mpi").mkdir(parents=True)
    (tmp_path / "dist/mpi/a.cpp").write_text(
        "".join(f"#include {path}\n" for path in allowed + forbidden)
    )
    assert forbidden_includes(tmp_path, "dist") == [
        f"dist/mpi/a.cpp:{number}: {path[1:-1]}" for number, path in enumerate(forbidden, 4)
    ]


def test_no_two_headers_define_one_type():
    """The linker would mix their inline members without a word."""
    homes = {}
    for header in (path for folder in MAY_USE for path in (ROOT / folder).rglob("*.h")):
        scope = []
        for line in header.read_text().splitlines():
            if opened := re.match(r"namespace ([\w:]*) ?\{", line):
                scope.append(opened[1])
            elif line.startswith("}  // namespace"):
                scope.pop()
            elif defined := re.match(r"(?:class|struct|enum class) (\w+) [^;]*$", line):
                homes.setdefault("::".join([*scope, defined[1]]), []).append(header.name)
    assert "tutti::Tensor" in homes
    assert {name: headers for name, headers in homes.items() if len(headers) > 1} == {}
