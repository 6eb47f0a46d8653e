"""Optimisers, schedules, losses and networks in float32 follow PyTorch's in float64."""

import json

import pytest
from pytorch_cases import BATCH, CASES, STEPS, VALUES, digest

RECORDED = json.loads(VALUES.read_text())


@pytest.mark.parametrize(
    ("name", "ranks"), [*((name, 1) for name in CASES), ("ignore_index", 3), ("clipping", 2)]
)
def test_ten_steps_match(job, name, ranks):
    case = CASES[name]
    job.use_probes()
    job.set_data("train", *case.data())
    job.config["data"]["shuffle"] = False
    job.config |= {
        "model": {"name": "formula", "network": case.model},
        "loss": case.loss,
        "optimizer": case.optimizer,
        "schedule": case.schedule,
        "train": {"steps": STEPS, "batch_size": BATCH, "clip_norm": case.clip_norm},
    }
    run = job.train(ranks=ranks)

    # Rounding can tip a ReLU or a maximum in the wide networks, and later steps amplify that.
    tolerance = 1e-3 if name in ("mlp", "cnn") else 1e-5
    for key in ("loss", "gradient_norm", "lr"):
        assert run.metrics(key)[0] == pytest.approx(RECORDED[f"{name}.{key}"][0], rel=1e-5), key
        assert run.metrics(key) == pytest.approx(RECORDED[f"{name}.{key}"], rel=tolerance), key
    state = [digest(tensor) for _, tensor in sorted(run.tensors().items())]
    assert state == pytest.approx(RECORDED[f"{name}.state"], abs=tolerance)
