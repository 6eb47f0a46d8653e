"""Bad input gives exit status 2 and one message that says where and how to mend it."""

import numpy as np
import pytest

CONFIG = """\
output: run
model: {name: mlp, hidden: [16], outputs: 3}
data:
  train: {format: npy, inputs: train_x.npy, targets: train_y.npy}
optimizer:
  name: sgd
  lr: 0.05
train: {steps: 5}
"""


def refusal(job, *arguments, config=CONFIG, ranks=1):
    """The message, once it is known to be the only one and that no file was written."""
    (job.folder / "job.yaml").write_text(config)
    before = job.run(".").files(), set(job.folder.rglob("*"))
    result = job.tutti(*(arguments or ["train", "job.yaml"]), ranks=ranks, status=2)
    assert (job.run(".").files(), set(job.folder.rglob("*"))) == before
    assert result.stdout == ""
    [message] = [line for line in result.stderr.splitlines() if line.startswith("tutti: ")]
    return message


@pytest.mark.parametrize(
    ("good", "bad", "parts"),
    [
        ("lr: 0.05", "momentun: 0.9", ["job.yaml:7:", "did you mean 'momentum'?"]),
        ("name: sgd", "name: sgd\n  lr: 1", ["job.yaml:8:", "lr", "line 7"]),
        ("0.05", "1e-3x", ["job.yaml:7:", "optimizer.lr", "1e-3x", "number"]),
        ("train_x", "absent", ["job.yaml:4:", "absent.npy"]),
        ("outputs: 3", "outputs: 2", ["job.yaml:2:", "train_y.npy, sample 0", "label 2"]),
        ("name: mlp", "name: cnn", ["job.yaml:2:", "[channels, height, width], not [8]"]),
        ("output: run", "loss: mse", ["job.yaml:2:", "differ in shape", "model.outputs"]),
    ],
)
def test_fault_in_a_config_is_shown_once_for_all_ranks(job, good, bad, parts):
    message = refusal(job, config=CONFIG.replace(good, bad), ranks=2)
    assert [part for part in parts if part not in message] == [], message


def test_truncated_file_is_named(job):
    file = job.folder / "train_x.npy"
    file.write_bytes(file.read_bytes()[:-4])
    message = refusal(job, ranks=2)
    assert "job.yaml:4:" in message
    assert "train_x.npy" in message


def test_evaluation_samples_must_be_like_those_for_training(job):
    job.save_data("wide", *job.samples(10, shape=(9,)))
    source = "data.eval={format: npy, inputs: wide_x.npy, targets: wide_y.npy}"
    message = refusal(job, "check", "job.yaml", source)
    assert "float32[9]" in message
    assert "float32[8]" in message


def test_images_with_their_channels_last_are_pointed_to_the_transform(job):
    job.save_data("train", np.zeros((4, 32, 32, 3), np.uint8), np.zeros(4, np.int64))
    assert "to_tensor" in refusal(job, "check", "job.yaml", "model.name=cnn")


@pytest.mark.parametrize(
    ("arguments", "part"),
    [
        (["trian", "job.yaml"], "trian"),
        (["train", "absent.yaml"], "absent.yaml"),
        (["train", "job.yaml", "optimizer.lr"], "optimizer.lr"),
        (["train", "job.yaml", "output=job.yaml/run"], "choose another 'output'"),
        (["eval", "absent"], "absent is neither a run folder"),
        (["eval", "."], ". is neither a run folder"),
        (["train", "job.yaml", "train.accumulate=100"], "a batch has only 96 samples"),
        (["export", "absent"], "--output"),
    ],
)
def test_bad_arguments_are_refused(job, arguments, part):
    assert part in refusal(job, *arguments)


@pytest.mark.parametrize("name", ["config.yaml", "model.onnx"])
def test_run_does_not_overwrite_files_that_no_run_wrote(job, name):
    (job.folder / "checkpoints/of_another_tool").mkdir(parents=True)
    (job.folder / name).write_text(CONFIG)
    assert name in refusal(job, "train", "job.yaml", "output=.")


def test_spellings_of_a_number_train_alike(job):
    first, *others = (
        job.train(f"optimizer.lr={rate}", output=f"run{rate}")
        for rate in ("1e-3", "1.0e-3", "0.001")
    )
    assert first.metrics("lr") == [0.001] * 12
    for run in others:
        run.assert_same_weights(first)
