"""Optimisers, schedules, losses and networks in float32 follow PyTorch's in float64."""

import json

import pytest
from pytorch_cases import BATCH, CASES, STEPS, VALUES, digest

RECORDED = json.loads(VALUES.read_text())


# Ranks and micro-batches then hold unequal numbers of valid targets.
SPREAD = [
    ("ignore_index", 3, ""),
    ("label_smoothing", 3, "train.accumulate=2"),
    ("sum", 3, ""),
    ("sum", 2, "train.accumulate=3"),
    ("clipping", 2, ""),
    ("groups", 3, "sync.shard_optimizer=true"),
    ("ema", 2, ""),
]


@pytest.mark.parametrize(
    ("name", "ranks", "override"), [*((name, 1, "") for name in CASES), *SPREAD]
)
def test_ten_steps_match(job, name, ranks, override):
    case = CASES[name]
    job.use_probes()
    job.set_data("train", *case.data())
    job.config["data"]["shuffle"] = False
    job.config |= {
        "model": {"name": "formula", "network": case.model},
        "loss": case.loss,
        "optimizer": case.optimizer,
        "schedule": case.schedule,
        "train": {
            "steps": STEPS,
            "batch_size": BATCH,
            "clip_norm": case.clip_norm,
            "ema": case.ema,
        },
    }
    run = job.train(*override.split(), ranks=ranks)

    # Rounding can tip a ReLU or a maximum in the wide networks, and later steps amplify that.
    tolerance = 1e-3 if name in ("mlp", "cnn") else 1e-5
    for key in ("loss", "gradient_norm", "lr"):
        assert run.metrics(key)[0] == pytest.approx(RECORDED[f"{name}.{key}"][0], rel=1e-5), key
        assert run.metrics(key) == pytest.approx(RECORDED[f"{name}.{key}"], rel=tolerance), key
    state = [digest(tensor) for _, tensor in sorted(run.tensors().items())]
    assert state == pytest.approx(RECORDED[f"{name}.state"], abs=tolerance)
