"""Mixed precision. The CPU rounds where a GPU would, so it shows the same effects."""

import re

import numpy as np
import pytest


@pytest.fixture
def job(job):
    job.set_data("train", *job.samples(96, shape=(2, 6, 6)))
    job.config["model"] = {"name": "cnn", "channels": [4], "hidden": [16], "outputs": 3}
    job.config["train"] = {"steps": 12, "batch_size": 16}
    return job


def test_bf16_rounds_what_products_take_and_give(job):
    def bf16(x):
        mantissa, exponent = np.frexp(x)
        return np.ldexp(np.rint(mantissa * 256), exponent - 8)

    x, y = job.samples(16)
    job.set_data("train", x, y.astype(np.float32))
    job.config |= {"model": {"name": "mlp", "hidden": [], "outputs": 1}, "loss": "mse"}
    start = job.train("train.steps=1", "optimizer.lr=0", output="start").tensors()
    run = job.train("train.steps=1", "optimizer.lr=1", "train.precision=bf16")
    weight, bias = start["1.weight"].astype(np.float64), start["1.bias"]
    d_output = bf16(2 * (bf16(bf16(x) @ bf16(weight).T) + bias - y[:, None]))
    expected = weight - bf16(d_output.T @ bf16(x)) / 16
    np.testing.assert_allclose(run.tensors()["1.weight"], expected, 0, 1e-6)
    assert run.tensors()["1.weight"].dtype == np.float32


@pytest.mark.parametrize(("precision", "tolerance"), [("bf16", 0.05), ("fp16", 0.01)])
def test_training_stays_near_fp32(job, precision, tolerance):
    job.config["optimizer"]["lr"] = 0.01
    job.config["train"]["accumulate"] = 2
    exact = job.train(ranks=2, output="exact")
    run = job.train(f"train.precision={precision}", ranks=2)
    assert run.summary()["skipped_steps"] == 0
    assert run.metrics("loss") != exact.metrics("loss")
    assert run.metrics("loss") == pytest.approx(exact.metrics("loss"), abs=tolerance)


@pytest.mark.parametrize("ranks", [1, 2])
def test_mixed_repeats_and_its_step_is_as_near_to_fp32s_as_bf16s_is(job, ranks):
    job.config["model"] = {"name": "gpt2", "width": 96, "heads": 2, "depth": 1, "context": 64}
    job.config["data"] = {"train": {"format": "synthetic_tokens", "sequence_length": 64}}
    job.config["train"] = {"steps": 1, "batch_size": 4}

    def weights(precision, output):
        run = job.train(f"train.precision={precision}", ranks=ranks, output=output)
        return np.concatenate([tensor.ravel() for _, tensor in sorted(run.tensors().items())])

    exact, mixed, coarse = (weights(each, each) for each in ("fp32", "mixed", "bf16"))
    assert (weights("mixed", "again") == mixed).all()
    assert np.linalg.norm(mixed - exact) <= np.linalg.norm(coarse - exact)


def test_the_loss_scale_falls_on_all_ranks_until_gradients_fit(job):
    x, y = job.samples(16)
    y = y.astype(np.float32)
    y[-1] = 1e5  # Only the last rank overflows, for more steps in a row than may be skipped.
    job.set_data("train", x, y)
    job.config |= {"model": {"name": "mlp", "hidden": [], "outputs": 1}, "loss": "mse"}
    job.config["data"]["shuffle"] = False
    job.config["optimizer"]["lr"] = 1e-6
    job.config["train"] |= {"steps": 40, "precision": "fp16"}
    assert "7 of the 7" in job.train("train.steps=7", ranks=2, output="resumed", status=1).log
    run, resumed = job.train(ranks=2), job.train(ranks=2, output="resumed")

    halvings = len(re.findall("the loss scale is halved", run.log))
    assert 10 < halvings == run.summary()["skipped_steps"] < 20
    assert run.tensors("training")["loss_scale.value"] == 2.0 ** (16 - halvings)
    assert run.tensors("training")["optimizer.updates"] == 40 - halvings
    resumed.assert_same_weights(run)


def test_the_loss_scale_grows_after_a_long_sound_run(job):
    job.config["model"] = {"name": "mlp", "hidden": [], "outputs": 3}
    run = job.train(
        "train={steps: 2001, precision: fp16}", "log.every=1000", "checkpoint.every=5000"
    )
    assert run.summary()["skipped_steps"] == 0
    assert run.tensors("training")["loss_scale.value"] == 2**17
