"""Turns a config's keys into the program's arguments."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def config_arguments(config: Mapping[str, Any], scratch: Path) -> list[str]:
    """A file in `scratch`, and the keys as overrides, whose paths start at the working folder."""
    keys, file = dict(config), scratch / "job.yaml"
    base = keys.pop("extends", None)
    file.write_text(_as_yaml({"extends": Path(base).absolute()} if base else {}), encoding="utf-8")
    return [str(file), *override_arguments(keys)]


def override_arguments(keys: Mapping[str, Any]) -> list[str]:
    return [f"{key}={_as_yaml(value)}" for key, value in keys.items()]


def _as_yaml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=_as_plain)


def _as_plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value).replace("${", "$${")
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's numbers and arrays.
        return value.tolist()
    raise TypeError(f"a config cannot hold a {type(value).__name__}")
