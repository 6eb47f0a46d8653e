"""What each release has stored opens in this one. released/ has a short run of each."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

RELEASES = sorted((Path(__file__).parent / "released").iterdir())


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def stored(job, request):
    shutil.copytree(request.param, job.folder, dirs_exist_ok=True)
    return job.run()


def test_its_run_resumes_as_if_this_release_had_begun_it(job, stored):
    log = job.tutti("train", "released.yaml", "train.steps=8", ranks=2).stderr
    assert "resuming from the checkpoint of step 4" in log
    job.tutti("train", "released.yaml", "train.steps=8", "output=anew", ranks=2)
    stored.assert_same_weights(job.run("anew"), 1e-5)
    assert stored.metrics("step") == [2, 4, 6, 8]


def test_its_run_exports_and_reports_and_its_model_predicts(job, stored):
    def probabilities(model):
        lines = job.tutti("predict", model, "rows.csv").stdout.splitlines()
        return [json.loads(line)["probability"] for line in lines]

    job.tutti("export", "run", "-o", "again.onnx")
    assert len(probabilities("run/model.onnx")) == 24
    np.testing.assert_allclose(probabilities("run/model.onnx"), probabilities("again.onnx"), 1e-5)
    assert f"{stored.summary()['eval']['loss']:.4g}" in job.tutti("report", "run").stdout
