"""Accumulation, clipping, and steps that are skipped."""

import numpy as np
import pytest


@pytest.mark.parametrize(("ranks", "accumulate"), [(1, 4), (2, 3)])
def test_accumulation_equals_one_large_batch(job, ranks, accumulate):
    # The last batch of 3 leaves some micro-batches empty.
    job.set_data("train", *job.samples(99))
    job.config["model"]["dropout"] = 0.3
    run = job.train(f"train.accumulate={accumulate}", ranks=ranks)
    whole = job.train(output="whole")
    assert f"batch 16 = {ranks} x {accumulate} x " in run.log
    run.assert_same_weights(whole, 1e-5)
    assert run.metrics("loss") == pytest.approx(whole.metrics("loss"), abs=1e-5)


def test_clipping_limits_the_norm_of_all_gradients_together(job):
    job.config |= {"optimizer": {"name": "sgd", "lr": 1}, "checkpoint": {"every": 1}}

    def second_step(run):
        before, after = run.tensors(step=1), run.tensors(step=2)
        return np.sqrt(sum(np.sum((after[name] - before[name]) ** 2) for name in before))

    clipped = job.train("train.steps=2", "train.clip_norm=0.1", ranks=2)
    assert min(clipped.metrics("gradient_norm")) > 0.2
    assert second_step(clipped) == pytest.approx(0.1, rel=1e-4)
    free = job.train("train.steps=2", "train.clip_norm=100", output="free")
    assert second_step(free) == pytest.approx(free.metrics("gradient_norm")[1], rel=1e-4)


@pytest.mark.parametrize(
    "setting", ["train.accumulate=1", "train.accumulate=2", "sync.compression=fp16"]
)
def test_skipped_step_changes_no_state_on_any_rank(job, setting):
    inputs, labels = job.samples(96)
    inputs[40, 2] = np.nan  # In the third batch, and there in the first slice of rank 1.
    job.set_data("train", inputs, labels)
    job.config["data"]["shuffle"] = False
    job.config["model"]["batch_norm"] = True
    job.config |= {"optimizer": "adam", "checkpoint": {"every": 1}}
    run = job.train("train.steps=4", setting, ranks=2)

    assert run.log.count("warning: step 3 skipped") == 1
    assert "train_x.npy, sample 40" in run.log
    assert run.summary()["skipped_steps"] == 1
    for group in ("model", "training", "ranks"):
        before, skipped, after = (run.tensors(group, step) for step in (2, 3, 4))
        assert all(np.array_equal(before[name], skipped[name]) for name in before)
        assert all(np.isfinite(tensor).all() for tensor in after.values())
        assert any(not np.array_equal(skipped[name], after[name]) for name in before)


def test_run_of_skipped_steps_ends_the_job_with_the_cause(job):
    run = job.train("optimizer.lr=1e30", "train.max_skipped_steps=3", ranks=2, status=1)
    assert run.log.count("stopped at step 4, after 3 skipped steps in a row") == 1
    assert "is not finite; lower optimizer.lr" in run.log
    assert not (run.path / "model.onnx").exists()


def test_short_run_that_skips_every_step_fails(job):
    inputs, labels = job.samples(10)
    inputs[7] = np.inf
    job.set_data("train", inputs, labels)
    run = job.train(status=1)
    assert "stopped at step 2, after 2 skipped steps in a row" in run.log
    assert not (run.path / "model.onnx").exists()


def test_evaluation_names_a_sample_that_is_not_finite(job):
    inputs, labels = job.samples(30, seed=1)
    inputs[21, 0] = np.nan
    job.set_data("eval", inputs, labels)
    run = job.train("train.epochs=1", ranks=2)
    assert run.log.count("eval_x.npy, sample 21") == 1
    assert run.summary()["eval"]["loss"] is None


def test_batch_norm_on_few_samples_gets_a_warning(job):
    job.config["model"]["batch_norm"] = True
    assert "warning" not in job.train("train.accumulate=2", output="eight").log
    assert "warning: batch norm sees only 4 samples" in job.train("train.accumulate=4").log


def test_batch_norm_of_one_value_is_refused_until_the_ranks_pool_theirs(job):
    job.config["model"]["batch_norm"] = True
    job.config["train"] = {"steps": 3, "batch_size": 3}
    assert "one value for each channel" in job.train(ranks=2, status=2).log
    pooled = job.train("sync.batch_norm=true", ranks=2)
    assert pooled.metrics("loss") == pytest.approx(job.train(output="one").metrics("loss"), 1e-3)
