"""A stored run goes on reading its data by the rules that it began with.

released/rules/VERSION has runs of two steps, on files that other versions read otherwise or refuse.
Its losses.json has what the tutti that made them logged when it went on to the sixth.
"""

import json
import shutil
from pathlib import Path

import pytest

CONFIGS = sorted((Path(__file__).parent / "released/rules").glob("*/*.yaml"))


@pytest.mark.parametrize("config", CONFIGS, ids=lambda c: f"{c.parent.name}-{c.stem}")
def test_a_run_resumes_to_the_losses_of_the_tutti_that_began_it(job, config):
    shutil.copytree(config.parent, job.folder, dirs_exist_ok=True)
    job.tutti("train", config.name, "train.steps=4", ranks=2)
    job.tutti("train", config.name, "train.steps=6")
    lines = (job.folder / "runs" / config.stem / "metrics.jsonl").read_text().splitlines()
    expected = json.loads((config.parent / "losses.json").read_text())[config.stem]
    assert [json.loads(line)["loss"] for line in lines] == pytest.approx(expected, rel=1e-4)
