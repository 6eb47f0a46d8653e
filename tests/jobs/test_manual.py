"""The manual's commands work, page by page and as they are written."""

import re
import shlex
import shutil

import hf_cases
import pytest
from build_folder import BIN, ROOT
from conftest import HAS_GLOO, MPIRUN
from first_files import save_classifier, save_photos

COMMAND = re.compile(r"^(?:mpirun -n (\d+) )?(?:build/bin/)?tutti (?!.*--device cuda)(.*)", re.M)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands_of(page):
    return COMMAND.findall("".join(blocks(page, "sh")))


PAGES = [page for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if commands_of(page)]


def lay_out(job, page):
    """What the pages take for granted, and each config that the README or this page names."""
    save_photos(job.folder / "photos")
    save_classifier(job.folder / "net.onnx")
    rows = [f"{i % 3 + i / 1000},{i % 7},{'abc'[i % 3]}" for i in range(600)]
    for name in ("flowers.csv", "new_flowers.csv"):
        (job.folder / name).write_text("\n".join(["petal,sepal,species", *rows]))
    for part in ("llama", "tokenizer"):
        model = job.folder / "HuggingFaceTB/SmolLM2-135M-Instruct"
        shutil.copytree(hf_cases.FOLDER / part, model, dirs_exist_ok=True)
    hf_cases.write_rows(job.folder / "chats.jsonl", hf_cases.chats())
    for config in blocks(ROOT / "README.md", "yaml") + blocks(page, "yaml"):
        if named := re.match(r"# (\S+\.yaml)\n", config):
            (job.folder / named[1]).write_text(config)
    (job.folder / "configs").symlink_to(ROOT / "configs")


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.stem)
def test_its_commands_run(job, page):
    if page.stem == "elastic" and not HAS_GLOO:
        pytest.skip("this build has no Gloo")
    lay_out(job, page)
    for ranks, arguments in commands_of(page):
        if "configs/" in arguments:  # These take many minutes, on data from Debian's packages.
            synthetic = "{format: synthetic, samples: 8}"
            arguments += f" train.steps=2 data.train='{synthetic}' data.eval='{synthetic}'"
        launcher = shlex.join([*MPIRUN, "-n", ranks]) if ranks else ""
        job.start(["bash", "-c", f"{launcher} {shlex.quote(str(BIN))}/tutti {arguments}"]).finish()


def test_every_command_and_flag_that_it_names_exists(job):
    text = "".join(page.read_text() for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
    flags = {}
    for command, rest in re.findall(r"`tutti ([a-z]+)([^`]*)`", text):
        flags.setdefault(command, set()).update(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", rest))
    assert len(flags) > 12
    commands = job.tutti("--help").stdout
    for command, named in flags.items():
        assert f"  {command} " in commands
        assert named <= set(re.findall(r"--?[a-z-]+", job.tutti(command, "--help").stdout))
