"""A folder includes only itself and the folders below it in the architecture."""

import re
from collections import Counter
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
# Within each of those, a folder includes only itself and the folders that come before it here.
ORDER = {
    "core": """base graph options ops ops/composites compile compile/loops compile/weights backends
               backends/reference backends/cpu/simd backends/cpu backends/cpu/convolution
               backends/cuda/kernels backends/cuda backends/cuda/nvidia runtime""",
    "autograd": ". cases",
    "dist": ". codecs health elastic mpi nccl",
    "models": "layers losses adapters transformers networks",
    "io": """files data/image data/dataset data/sources data/jinja/runtime data/jinja data/text
             data/transforms data/formats data/formats/images data/formats/tables
             data/formats/language data checkpoint run onnx/format onnx/export onnx/import
             onnx/import/operators onnx/import/restore onnx/import/restore/keras onnx""",
    "train": "optim probes loading tasks metrics parallel step eval state logging planning .",
    "launch": "config process init predict cluster experiments commands .",
}
MOST_MODULES = 20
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


def sources_in(folder):
    return [file for file in sorted((ROOT / folder).rglob("*")) if file.suffix in {".h", ".cpp"}]


def includes_of(file):
    return [found[2] for found in map(INCLUDE.match, file.read_text().splitlines()) if found]


@pytest.mark.parametrize("folder", ORDER)
def test_subfolders_include_only_downwards(folder):
    level = {Path(folder, name): i for i, name in enumerate(ORDER[folder].split())}
    assert level.keys() == {file.parent.relative_to(ROOT) for file in sources_in(folder)}
    upwards = [
        f"{file.relative_to(ROOT)}: {path}"
        for file in sources_in(folder)
        for path in includes_of(file)
        if level.get(Path(path).parent, -1) > level[file.parent.relative_to(ROOT)]
    ]
    assert upwards == []


def test_no_folder_has_too_many_modules():
    modules = {file.with_suffix("") for folder in ORDER for file in sources_in(folder)}
    counts = Counter(module.parent for module in modules)
    assert {folder: count for folder, count in counts.items() if count > MOST_MODULES} == {}


def test_below_the_trainer_nothing_sees_the_whole_job():
    seeing = [file for file in sources_in("train") if "train/job.h" in includes_of(file)]
    assert {file.stem for file in seeing} == {"job", "trainer", "engine", "results"}


def test_each_header_opens_with_what_it_is_for():
    headers = [file for folder in ORDER for file in sources_in(folder) if file.suffix == ".h"]
    assert [
        h for h in headers if not h.read_text().removeprefix("#pragma once\n\n").startswith("// ")
    ] == []


def test_every_way_around_the_rule_is_found(tmp_path):
    allowed = ['"core/graph/tensor.h"', '"dist/codec.h"', "<mpi.h>"]
    forbidden = ['"train/step.h"', "<io/files/file.h>", '"core/../io/file.h"', '"codec.h"']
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
