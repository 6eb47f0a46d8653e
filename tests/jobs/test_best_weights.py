"""The best weights of a run survive, and all that it reports of them agrees."""

import csv
import json
import signal

import numpy as np
import onnx
import onnxruntime
import pytest
from safetensors.numpy import load_file


@pytest.fixture
def held_out(job):
    """Half the evaluation labels are wrong, so its loss falls for a few steps and then rises."""
    inputs, labels = job.samples(40, seed=1)
    labels[20:] = (labels[20:] + 1) % 3
    job.set_data("eval", inputs, labels)
    job.config |= {"train": {"steps": 30, "batch_size": 16}, "eval": {"every": 2}}
    return inputs, labels


def loss_of(model, inputs, labels):
    logits = onnxruntime.InferenceSession(model).run(None, {"input": inputs})[0]
    return np.mean(np.logaddexp.reduce(logits, 1) - logits[np.arange(len(labels)), labels])


def test_a_run_that_ends_past_its_best_says_how_to_get_that(job, held_out):
    run = job.train()
    least = min(run.metrics("loss", "eval"))
    assert f"the best loss was {least:.4g}" in run.log
    again = job.train("checkpoint.export=best")
    assert loss_of(again.path / "model.onnx", *held_out) == pytest.approx(least, 1e-5)


def test_early_stopping_exports_the_best(job, held_out):
    run = job.train("eval.patience=3")
    losses = run.metrics("loss", "eval")
    assert loss_of(run.path / "model.onnx", *held_out) == pytest.approx(min(losses), 1e-5)
    last = job.train("eval.patience=3", "checkpoint.export=last", output="last")
    assert loss_of(last.path / "model.onnx", *held_out) == pytest.approx(losses[-1], 1e-5)


def test_eval_takes_the_choice_of_weights_from_its_command_line(job, held_out):
    losses = job.train().metrics("loss", "eval")
    for keys, loss in [([], losses[-1]), (["checkpoint.export=best"], min(losses))]:
        assert json.loads(job.tutti("eval", "run", *keys).stdout)["loss"] == pytest.approx(loss)


def test_finished_run_can_export_its_best_after_all(job, held_out):
    losses = job.train("checkpoint={every: 1, keep: 1}").metrics("loss", "eval")
    for choice, loss in [("auto", losses[-1]), ("best", min(losses)), ("last", losses[-1])]:
        run = job.train(f"checkpoint.export={choice}")
        assert loss_of(run.path / "model.onnx", *held_out) == pytest.approx(loss, 1e-5)
        assert json.loads(job.tutti("eval", "run").stdout)["loss"] == pytest.approx(loss, 1e-5)
    assert run.metrics("loss", "eval") == losses


@pytest.mark.parametrize(
    "change", ["eval.max_samples=39", "eval.monitor=accuracy", "data.eval=null"]
)
def test_best_survives_a_changed_evaluation(job, held_out, change):
    run = job.train()
    step, best = run.summary()["best"]["step"], run.tensors("best")
    assert (
        f"those of step {step} are kept in"
        in job.train(change, "train.steps=34", "checkpoint.every=1").log
    )
    kept = run.path / f"checkpoints/step-{step:06}-best"
    np.testing.assert_equal(load_file(kept / "model.safetensors"), best)
    job.tutti("export", kept, "-o", "best.onnx")
    least = min(run.metrics("loss", "eval")[:15])
    assert loss_of(job.folder / "best.onnx", *held_out) == pytest.approx(least, 1e-5)


@pytest.mark.parametrize("ranks", [1, 2])
def test_report_and_confusion_are_of_the_exported_model(job, held_out, ranks):
    inputs, labels = held_out
    job.config["model"]["batch_norm"] = True
    run = job.train("checkpoint.export=best", "train.ema=0.5", ranks=ranks)
    metadata = {
        entry.key: entry.value for entry in onnx.load(run.path / "model.onnx").metadata_props
    }
    [row] = csv.DictReader(job.tutti("report", "run", "--csv").stdout.splitlines())
    assert row["exported_step"] == metadata["tutti.step"] != row["step"]
    counts = np.zeros((3, 3), int)
    np.add.at(counts, (labels, run.predict(inputs).argmax(1)), 1)
    confusion = json.loads((run.path / "confusion.json").read_text())
    assert (confusion["step"], confusion["counts"]) == (int(row["exported_step"]), counts.tolist())


def test_the_search_starts_afresh_for_another_positive_class(job):
    x, labels = job.samples(40)
    job.set_data("train", x, labels % 2)
    job.config["data"]["eval"] = job.config["data"]["train"]
    job.config["model"]["outputs"] = 2
    for steps, positive in enumerate([0, 0, 1], 1):
        metrics = f"eval={{metrics: [{{name: recall, positive: {positive}}}], monitor: recall}}"
        log = job.train(metrics, f"train.steps={steps}").log
        assert ("starts afresh" in log) == (positive == 1)


def test_a_run_that_has_gone_on_predicts_with_its_last_checkpoint(job):
    run = job.train("train.steps=1")
    np.save(job.folder / "new.npy", job.samples(4)[0])
    before = job.tutti("predict", "run", "new.npy").stdout
    process = job.start(job.command("train", "train.steps=1000000", "checkpoint.every=20"))
    process.wait_until(lambda: len(run.checkpoints()) > 1)
    process.popen.send_signal(signal.SIGTERM)
    process.finish(75)
    job.tutti("export", "run", "-o", "now.onnx")
    now = job.tutti("predict", "now.onnx", "new.npy").stdout
    assert before != now == job.tutti("predict", "run", "new.npy").stdout


def test_a_finished_run_has_no_best_weights_by_another_metric(job, evaluation):
    job.train()
    refusal = job.train("checkpoint.export=best", "eval.monitor=accuracy", status=2).log
    assert "since it chose its best weights" in refusal
