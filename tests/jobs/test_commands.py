"""What the commands print and write."""

import contextlib
import json
import os
import re
from pathlib import Path

import numpy as np
import onnx
import pytest


@pytest.fixture
def images(job):
    """A small cnn on images, and its evaluation set."""
    job.config["model"] = {"name": "cnn", "channels": [4, 4], "hidden": [8], "outputs": 3}
    job.config["model"]["dropout"] = 0.2
    job.set_data("train", *job.samples(96, shape=(2, 8, 8)))
    evaluation = job.samples(75, shape=(2, 8, 8), seed=1)
    job.set_data("eval", *evaluation)
    return evaluation


def test_onnx_runtime_gets_the_logged_accuracy_at_any_batch_size(job, images):
    inputs, labels = images
    run = job.train("train={batch_size: 32, epochs: 20}", ranks=2)
    onnx.checker.check_model(run.path / "model.onnx", full_check=True)
    logits = run.predict(inputs)
    assert run.summary()["eval"]["accuracy"] == np.mean(logits.argmax(axis=1) == labels) > 0.6
    for size in (1, 7, 64):
        assert run.predict(inputs[:size]) == pytest.approx(logits[:size], abs=1e-4)


def test_eval_prints_the_logged_metrics(job, images):
    run = job.train("checkpoint.every=6")
    logged = run.summary()["eval"]
    assert json.loads(job.tutti("eval", "run").stdout) == logged
    assert json.loads(job.tutti("eval", "run", "job.yaml", ranks=3).stdout) == pytest.approx(logged)
    earlier = json.loads(job.tutti("eval", run.checkpoints()[6]).stdout)
    assert earlier["loss"] == run.metrics("loss", "eval")[0]
    assert json.loads(job.tutti("eval", "run", "eval.max_samples=9").stdout)["count"] == 9


def test_export_writes_the_model_of_any_checkpoint(job, images):
    inputs, labels = images
    run = job.train("checkpoint.every=6")
    for data in job.folder.glob("*.npy"):
        data.unlink()
    job.tutti("export", "run", "-o", "run/again.onnx")
    assert (run.path / "again.onnx").read_bytes() == (run.path / "model.onnx").read_bytes()
    job.tutti("export", run.checkpoints()[6], "-o", "run/early.onnx")
    logits = run.predict(inputs, "early.onnx")
    loss = np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[range(75), labels])
    assert run.metrics("loss", "eval")[0] == pytest.approx(loss, rel=1e-5)


def test_evaluation_comes_at_its_period_and_at_the_end(job, images):
    run = job.train("eval={every: 5, max_samples: 20}")
    assert run.metrics("step", "eval") == [5, 10, 12]
    assert run.metrics("count", "eval") == [20] * 3


def test_check_foretells_the_traffic_and_writes_nothing(job):
    report = job.start(job.command("check", "--ranks", "2")).finish().stdout
    assert not job.run().path.exists()
    assert "train: 96 samples" in report
    assert f"parameters: {(8 + 1) * 16 + (16 + 1) * 3}\n" in report
    sent = int(re.search(r"sent \((\d+) bytes\)", report)[1])
    assert job.train(ranks=2).summary()["bytes_sent"] == 12 * sent


def test_help_and_version_are_printed_once(job):
    assert re.fullmatch(r"tutti \d+\.\d+\.\d+\n", job.tutti("--version", ranks=2).stdout)
    commands = re.findall(r"^  ([a-z]+)  ", job.tutti("--help").stdout, re.MULTILINE)
    assert {"train", "check", "eval", "export"} <= set(commands)
    assert "KEY=VALUE" in job.tutti("train", "--help").stdout


@pytest.mark.parametrize("ranks", [1, 2])
def test_terminal_shows_a_progress_bar(job, ranks):
    screen, terminal = os.openpty()
    process = job.start(*[job.command("train")] * ranks, stdout=terminal, stderr=terminal)
    os.close(terminal)
    process.finish()
    shown = b""
    with contextlib.suppress(OSError):  # Linux ends a terminal's output with EIO.
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    assert re.search(rb"\[#*-*\] \d+/12  loss \d\.\d+  \d+ samples/s  \d+:\d\d left", shown)
    assert b"step 1/12" not in shown


def test_batch_log_gets_plain_lines(job):
    result = job.start(*[job.command("train", "log.every=5")] * 2).finish()
    assert result.stdout == ""
    assert "\x1b" not in result.stderr
    assert re.findall(r"^step (\d+)/12 .* left$", result.stderr, re.MULTILINE) == ["5", "10", "12"]


def test_closed_log_pipe_does_not_end_the_run(job):
    reader, writer = os.pipe()
    os.close(reader)
    job.start(job.command("train"), stderr=writer).finish()
    os.close(writer)
    assert job.run().summary()["steps"] == 12


@pytest.mark.parametrize(
    "saved_as",
    [
        lambda x, y: (x.astype(np.float64), y.astype(np.int32)),
        lambda x, y: (np.asfortranarray(x), y.astype(np.uint8).reshape(-1, 1)),
        lambda x, y: (x.astype(">f4").reshape(-1, 2, 4), y),
    ],
    ids=["float64", "column of labels", "big-endian"],
)
def test_arrays_train_alike_however_they_were_saved(job, saved_as):
    clean = job.train(output="clean")
    job.set_data("train", *saved_as(*job.samples(96)))
    job.train().assert_same_weights(clean, 1e-6)


def test_regression_finds_a_line(job):
    inputs = np.random.default_rng(0).normal(size=(96, 2))
    targets = inputs @ [2, -3] + 1
    job.set_data("train", inputs, targets)
    job.set_data("eval", inputs, targets)
    run = job.train("loss=mse", "model={hidden: [], outputs: 1}", "train.epochs=40")
    assert run.predict(inputs)[:, 0] == pytest.approx(targets, abs=1e-3)
    assert run.summary()["eval"] == {"loss": pytest.approx(0, abs=1e-6), "count": 96}


def test_epochs_override_the_steps_of_an_earlier_layer(job):
    job.config["train"] = {"steps": 2, "epochs": 9, "batch_size": 48}
    assert job.train(output="own").summary()["steps"] == 2
    assert job.train("train.steps=1", "train.epochs=3", output="both").summary()["steps"] == 1
    (job.folder / "long.yaml").write_text("{extends: job.yaml, output: long, train: {epochs: 2}}")
    job.tutti("train", "long.yaml")
    assert job.run("long").summary()["steps"] == 4
    assert job.train("train.epochs=3").summary()["steps"] == 6


def test_a_tilde_is_the_home_folder(job):
    assert f"{Path.home()}/none.npy" in job.train("data.train.inputs=~/none.npy", status=2).log
