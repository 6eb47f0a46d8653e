"""A run that diverges says so, and leaves a way to go on."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

SOUND_LOSS = 4  # That of a model that gives zeros.


@pytest.fixture
def inputs(job):
    """A regression whose targets are twice its inputs."""
    inputs = np.random.default_rng(0).normal(size=(512, 3)).astype(np.float32)
    job.set_data("train", inputs, 2 * inputs)
    job.config |= {"model": {"name": "mlp", "hidden": [64], "outputs": 3}, "loss": "mse"}
    job.config |= {"optimizer": {"name": "sgd", "lr": 3}, "log": {"every": 10}}
    return inputs


@pytest.fixture
def diverged(job, inputs):
    """The rate warms up, so the run learns for some tens of steps and then blows up."""
    job.config["train"]["steps"] = 200
    job.config["schedule"] = {"name": "constant", "warmup_steps": 200}
    job.config["checkpoint"] = {"every": 3, "keep": 2}
    return job.train(status=1)


def loss_of(weights, inputs):
    hidden = np.maximum(inputs.astype(np.float64) @ weights["1.weight"].T + weights["1.bias"], 0)
    return np.mean((hidden @ weights["3.weight"].T + weights["3.bias"] - 2 * inputs) ** 2)


def test_last_checkpoint_from_before_a_divergence_survives(job, inputs, diverged):
    spared, *newest = diverged.checkpoints()
    assert len(newest) == 2
    every = job.train("checkpoint.keep=999", output="every", status=1)
    losses = {step: loss_of(every.tensors(step=step), inputs) for step in every.checkpoints()}
    assert losses[spared] < SOUND_LOSS / 2
    assert spared >= max(step for step in losses if losses[step] < SOUND_LOSS / 10)


@pytest.mark.parametrize(
    ("remedy", "ranks"),
    [("optimizer.lr=0.1", 1), ("train.clip_norm=0.02", 2), ("schedule.warmup_steps=9999", 1)],
)
def test_advice_works_on_the_rerun(job, inputs, diverged, remedy, ranks):
    assert "lower optimizer.lr or set train.clip_norm" in diverged.log
    spared = min(diverged.checkpoints())
    assert "seed: 0 before, 1 now" in job.train(remedy, "seed=1", status=2).log
    run = job.train(remedy, ranks=ranks)
    assert f"resuming from the checkpoint of step {spared}\n" in run.log
    assert np.mean((run.predict(inputs) - 2 * inputs) ** 2) < SOUND_LOSS / 10
    assert run.metrics("step") == list(range(10, 201, 10))
    assert len(list(run.path.glob("checkpoints/*-diverged"))) == 2
    assert "other settings" in job.train("optimizer.lr=0.2", status=2).log


@pytest.mark.parametrize(
    ("every", "ranks", "sync"), [(500, 1, {}), (20, 2, {}), (500, 2, {"shard_parameters": True})]
)
def test_best_weights_that_no_healthy_checkpoint_has_survive(job, inputs, every, ranks, sync):
    job.set_data("eval", inputs, 2 * inputs)
    job.config["train"]["steps"] = 200
    job.config["schedule"] = {"name": "constant", "warmup_steps": 200}
    job.config |= {"checkpoint": {"every": every, "export": "best"}, "eval": {"every": 1}}
    job.config["sync"] = sync
    run = job.train(status=1, ranks=ranks)
    best = min(loss for loss in run.metrics("loss", "eval") if loss is not None)
    (kept,) = run.path.glob("checkpoints/*-best")
    assert f"checkpoints/{kept.name}" in run.log

    def exported_loss(source):
        job.tutti("export", source, "-o", "best.safetensors")
        return loss_of(load_file(job.folder / "best.safetensors"), inputs)

    assert exported_loss("run") == pytest.approx(best, 1e-4)
    job.train("optimizer.lr=1e-6")
    assert exported_loss(kept) == pytest.approx(best, 1e-4)


def test_launch_does_not_retry_a_divergence(job, inputs, diverged):
    for output in ("run", "fresh"):
        log = job.tutti("launch", "job.yaml", "-n", "2", f"output={output}", status=1).stderr
        assert log.count("starting ranks") == 1
        assert "lower optimizer.lr" in log


def test_remedy_that_falls_short_leaves_room_for_another(job, inputs, diverged):
    job.train("optimizer.lr=2.9", status=1)
    job.train("optimizer.lr=2.9", status=1)
    assert loss_of(job.train("optimizer.lr=0.1").tensors(), inputs) < SOUND_LOSS / 10


def test_replica_that_diverges_leaves_the_same_way_on(job, inputs):
    job.config |= {"sync": {"mode": "local"}, "checkpoint": {"every": 50}}
    job.train("train.steps=100", ranks=2, status=1)
    run = job.train("train.steps=100", "optimizer.lr=0.05", ranks=2)
    assert loss_of(run.tensors(), inputs) < SOUND_LOSS / 10


@pytest.mark.parametrize(
    ("steps", "rate", "message"),
    [
        (1, 1e38, "has overflowed"),
        (2, 1e15, "ends among skipped steps"),
        (8, 1e15, "7 of the 8 steps were skipped"),
        (4, 1, "its loss has grown"),
    ],
)
def test_run_that_ends_diverged_exports_nothing(job, inputs, steps, rate, message):
    job.config["train"]["steps"] = steps
    job.config["optimizer"]["lr"] = rate
    job.config["model"]["hidden"] = [64] if rate > 1 else []
    if rate == 1:
        job.set_data("train", 10 * inputs, inputs)
    assert message in job.train(status=1).log
    assert not (job.train(status=1).path / "model.onnx").exists()
    assert json.loads((job.run().path / "status.json").read_text())["state"] == "failed"
    job.train("optimizer.lr=1e-3").assert_same_weights(
        job.train("optimizer.lr=1e-3", output="calm")
    )


def test_bad_samples_at_the_end_are_no_divergence(job):
    inputs, labels = job.samples(160)
    inputs[-48::16] = np.nan
    job.set_data("train", inputs, labels)
    assert job.train("data.shuffle=false", "train.epochs=1").summary()["skipped_steps"] == 3


@pytest.mark.parametrize(("steps", "message"), [(40, "35 of the 40"), (10**6, "101 skipped")])
def test_run_that_skips_most_steps_fails(job, steps, message):
    inputs, labels = job.samples(128)
    inputs[16:, 0] = 1e5
    job.set_data("train", inputs, labels)
    job.config["data"]["shuffle"] = False
    job.config["train"]["steps"] = steps
    log = job.train("train.precision=fp16", status=1).log
    assert message in log
    assert "train.precision=bf16" in log.splitlines()[-1]


def test_skipped_steps_do_not_use_up_the_warm_up(job):
    inputs, labels = job.samples(96)
    job.config["data"]["shuffle"] = False
    job.config["schedule"] = {"name": "constant", "warmup_steps": 4}
    job.set_data("train", inputs[32:], labels[32:])
    clean = job.train("train.steps=4", output="clean")
    inputs[:32] = np.nan
    job.set_data("train", inputs, labels)
    run = job.train("train.steps=6")
    assert run.metrics("lr")[2:] == pytest.approx([0.0125, 0.025, 0.0375, 0.05])
    run.assert_same_weights(clean)


def test_bad_sample_of_another_replica_is_named(job):
    inputs, labels = job.samples(96)
    inputs[43, 0] = np.nan
    job.set_data("train", inputs, labels)
    log = job.train("sync.mode=local", "data.shuffle=false", "log.every=1000", ranks=2).log
    assert "step 3 skipped by rank 1's replica" in log
    assert "train_x.npy, sample 43" in log
