"""`tutti.train`."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tutti import program
from tutti.config import config_arguments, override_arguments
from tutti.errors import Error
from tutti.progress import Progress, show_warning
from tutti.run import Run

if TYPE_CHECKING:
    from tutti.program import StrPath

# Only the program resolves `output`. It names the result as it finishes, or finds the run finished.
FINISHED = re.compile(
    r"done: \d+ steps; the model(?: of step \d+)? is (?P<model>.+)"
    r"|the run in (?P<folder>.+) is finished, after .*"
)


def train(
    config: Mapping[str, Any] | StrPath,
    overrides: Mapping[str, Any] | None = None,
    *,
    ranks: int | None = None,
    hostfile: StrPath | None = None,
    restart: bool = False,
    quiet: bool = False,
) -> Run:
    """Trains, or resumes the run in the config's `output`, and returns it once it is finished.

    An interrupt saves a checkpoint before it is raised, and the same call then resumes.

    Args:
        config: A YAML file, or its keys. Paths among those are relative to the working folder.
        overrides: Keys to change, such as `{"optimizer.lr": 1e-3}`.
        ranks: How many; by default one, or one for each slot of the `hostfile`.
        hostfile: The hosts to train on, as for `tutti launch`.
        restart: Moves an earlier run aside, and starts from the first step.
        quiet: Shows only warnings.

    Raises:
        Stopped: The job stopped with a checkpoint, as at its `train.time_limit`.
        Error: The program refused the job, or the job failed.
    """
    command: list[StrPath] = ["train"]
    if hostfile is not None or ranks not in (None, 1):
        command = ["launch"]
        command += ["--ranks", str(ranks)] if ranks is not None else []
        command += ["--hostfile", hostfile] if hostfile is not None else []
    if restart:
        command.append("--restart")

    show = show_warning if quiet else Progress().show
    folders: list[Path] = []

    def follow(line: str) -> None:
        show(line)
        if found := FINISHED.fullmatch(line):
            folders.append(Path(found["model"]).parent if found["model"] else Path(found["folder"]))

    with tempfile.TemporaryDirectory() as scratch:
        if isinstance(config, Mapping):
            command += config_arguments(config, Path(scratch))
        else:
            command.append(Path(config))
        program.call(*command, *override_arguments(overrides or {}), on_line=follow)
    if not folders:
        raise Error(f"{program.find()} did not name its run folder; is it of another version?")
    return Run(folders[-1])
