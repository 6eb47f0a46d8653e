"""What each release has stored opens in this one. released/ has short runs of each, on 2 ranks."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

CONFIGS = sorted((Path(__file__).parent / "released").glob("*/*.yaml"))
RAW_SAMPLES = {"table": ("rows.csv", 24), "images": ("photos", 8), "imported": ("x.npy", 24)}


def for_configs(configs):
    return pytest.mark.parametrize("config", configs, ids=lambda c: f"{c.parent.name}-{c.stem}")


@pytest.fixture
def stored(job, config):
    shutil.copytree(config.parent, job.folder, dirs_exist_ok=True)
    return job.run(f"runs/{config.stem}")


@for_configs(CONFIGS)
def test_its_run_resumes_as_if_this_release_had_begun_it(job, config, stored):
    log = job.tutti("train", config.name, "train.steps=8", ranks=2).stderr
    assert "resuming from the checkpoint of step 4" in log
    job.tutti("train", config.name, "train.steps=8", "output=anew", ranks=2)
    stored.assert_same_weights(job.run("anew"), 1e-5)
    assert stored.metrics("step") == [2, 4, 6, 8]


@for_configs([config for config in CONFIGS if config.stem in {"table", "imported", "qlora"}])
def test_its_run_resumes_with_sharded_parameters(job, config, stored):
    job.tutti("train", config.name, "train.steps=8", "sync.shard_parameters=true", ranks=3)
    job.tutti("train", config.name, "train.steps=8", "output=anew")
    stored.assert_same_weights(job.run("anew"), 1e-5)


@for_configs(CONFIGS)
def test_its_run_evaluates_exports_and_reports(job, config, stored):
    loss = stored.summary()["eval"]["loss"]
    evaluation = json.loads(job.tutti("eval", stored.path, config.name).stdout)
    assert evaluation["loss"] == pytest.approx(loss, 1e-5)
    job.tutti("export", stored.path, "-o", "again.onnx")
    onnx.checker.check_model(job.folder / "again.onnx", full_check=True)
    assert f"{loss:.4g}" in job.tutti("report", stored.path).stdout


@for_configs([config for config in CONFIGS if config.stem in RAW_SAMPLES])
def test_its_model_predicts_as_a_new_export_does(job, config, stored):
    samples, count = RAW_SAMPLES[config.stem]

    def probabilities(model):
        lines = job.tutti("predict", model, samples).stdout.splitlines()
        return [json.loads(line)["probability"] for line in lines]

    job.tutti("export", stored.path, "-o", "again.onnx")
    theirs = probabilities(stored.path / "model.onnx")
    assert len(theirs) == count
    np.testing.assert_allclose(theirs, probabilities("again.onnx"), 1e-5)
