"""The JSON Schema, as a validator reads it, and the completion, as bash runs it."""

import json
import re
import subprocess

import jsonschema
import pytest
import yaml
from build_folder import BIN, ROOT

TUTTI = BIN / "tutti"


class Yaml12(yaml.SafeLoader):
    """Editors follow YAML 1.2, in which 1e-3 is a number."""


Yaml12.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[\d.]+e-?\d+$"), "0123456789")


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(subprocess.check_output([TUTTI, "schema"]))
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


def test_the_schema_takes_every_config_that_ships(validator):
    configs = list((ROOT / "configs").rglob("*.yaml"))
    assert len(configs) > 20
    for config in configs:
        validator.validate(yaml.load(config.read_text(), Yaml12))


@pytest.mark.parametrize(
    "text",
    [
        "optimiser: sgd",
        "optimizer: sgdd",
        "optimizer: {name: adam, momentum: 0.9}",
        "train: {batch_size: 0}",
        "data: {train: {format: csv, inputs: x.npy}}",
    ],
)
def test_the_schema_finds_faults(validator, text):
    assert not validator.is_valid(yaml.safe_load(text))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("tutti s", ["selftest", "submit", "sweep", "status", "stop", "schema"]),
        ("tutti sweep --sl", ["--slurm"]),
        ("tutti train job.yaml train.ep", ["train.epochs="]),
        ("tutti train job.yaml optimizer.nes", ["optimizer.nesterov="]),
        ("tutti train tr", []),
    ],
)
def test_bash_completes(line, expected):
    script = subprocess.check_output([TUTTI, "completion"], text=True)
    script += 'COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _tutti; echo "${COMPREPLY[@]}"'
    words = subprocess.check_output(["bash", "-c", script, "bash", *line.split()], text=True)
    assert words.split() == expected
