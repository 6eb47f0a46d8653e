"""`tutti.Run`."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tutti import program, tables
from tutti.errors import Error
from tutti.progress import show_warning

if TYPE_CHECKING:
    import torch

    from tutti.program import StrPath


class Run:
    """A run folder. Each property reads it anew, so it can follow a job that is still training."""

    def __init__(self, folder: StrPath) -> None:
        self._path = Path(folder).absolute()
        if not (self._path / "config.yaml").is_file():
            raise Error(f"{folder} is not a run folder: it has no config.yaml")
        checkpoints = self._path / "checkpoints"
        self._identity = checkpoints.stat() if checkpoints.exists() else None

    @property
    def folder(self) -> Path:
        """Where the run is now, also after a restart has moved it aside with its checkpoints."""
        aside = self._path.parent.glob(f"{glob.escape(self._path.name)}.*")
        for path in (self._path, *aside):
            with contextlib.suppress(OSError):
                if self._identity and os.path.samestat(
                    (path / "checkpoints").stat(), self._identity
                ):
                    return path
        return self._path

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    @property
    def summary(self) -> dict[str, Any]:
        """The totals and the last evaluation of a finished run."""
        try:
            return dict(json.loads((self.folder / "summary.json").read_bytes()))
        except FileNotFoundError:
            raise Error(f"the run in {self.folder} is not finished, so it has no summary") from None

    @property
    def metrics(self) -> Any:
        """A row for each progress line and evaluation: a DataFrame, or without pandas dicts."""
        file = self.folder / "metrics.jsonl"
        return tables.from_json_lines(file.read_text(encoding="utf-8") if file.exists() else "")

    def predict(
        self, file: StrPath, *files: StrPath, keep: str | Sequence[str] = (), device: str = "auto"
    ) -> Any:
        """A row for each sample of raw tables, images or texts: a DataFrame, or else dicts.

        `keep` names columns of a table to copy into the result, such as an id.
        """
        if not all(isinstance(path, (str, os.PathLike)) for path in (file, *files)):
            raise Error("predict takes paths; write a DataFrame to a file first, as by to_parquet")
        kept = [keep] if isinstance(keep, str) else keep
        options = [f"--keep={column}" for column in kept]
        options += ["--format=csv", "--verbatim", f"--device={device}"]
        text = program.call("predict", self.folder, file, *files, *options, on_line=show_warning)
        return tables.from_csv(text, len(kept))

    def export(self, path: StrPath, *, format: str | None = None) -> Path:
        """Writes the model as `tutti export` does, by default in the format of the extension."""
        options = ["--format", format] if format else []
        program.call("export", self.folder, "--output", path, *options, on_line=show_warning)
        return Path(path)

    def state_dict(self) -> dict[str, torch.Tensor]:
        """The trained weights, for `load_state_dict`. This needs PyTorch and safetensors."""
        try:
            from safetensors.torch import load
        except ImportError as missing:
            raise Error(f"state_dict needs torch and safetensors: {missing}") from missing
        with tempfile.TemporaryDirectory() as scratch:
            return dict(load(self.export(Path(scratch, "model.safetensors")).read_bytes()))
