"""Distillation, the contrastive loss and layer-wise decay, against NumPy."""

import json
import re

import numpy as np
import onnx
import pandas as pd
import pytest
from first_files import save_photos
from onnx_models import make, use, weights_of
from scipy.special import log_softmax


def first_outputs(job, *overrides):
    """Of the untrained model, for the training set."""
    run = job.train("optimizer.lr=0", "train.steps=1", *overrides, output="untrained")
    return run.predict(np.load(job.folder / "train_x.npy")).astype(float)


def test_distillation_mixes_the_teachers_softened_probabilities_with_the_labels(job):
    teacher = job.train(
        "model.hidden=[32]", "model.dropout=0.5", "model.batch_norm=true", output="teacher"
    )
    own, labels = first_outputs(job), np.load(job.folder / "train_y.npy")
    soft = log_softmax(teacher.predict(np.load(job.folder / "train_x.npy")) / 3, 1)
    gap = (np.exp(soft) * (soft - log_softmax(own / 3, 1))).sum(1).mean()
    plain = -log_softmax(own, 1)[np.arange(96), labels].mean()
    job.config["task"] = {"name": "distill", "teacher": "teacher", "temperature": 3, "weight": 0.7}
    run = job.train("train.batch_size=96", "train.accumulate=2", ranks=2)
    assert run.metrics("loss")[0] == pytest.approx(0.3 * plain + 0.7 * 9 * gap, rel=1e-4)
    assert run.weights().keys() == job.run("untrained").weights().keys()
    assert (
        "normalisation" in job.train("data.transforms=[standardize]", output="other", status=2).log
    )
    teacher.path.rename(job.folder / "gone")
    job.tutti("export", "run", "-o", "student.onnx")


def use_table(job, target, weights, **keys):
    """With a linear teacher from elsewhere. Returns the features."""
    x = np.random.default_rng(0).normal(size=(64, 3)).astype(np.float32)
    pd.DataFrame(x, columns=list("abc")).assign(y=target(x)).to_csv(
        job.folder / "t.csv", index=False
    )
    ports = "float[N,3] input", f"float[N,{weights.shape[1]}] output"
    teacher = make("output = MatMul(input, w)", {"w": np.float32(weights)}, *ports)
    onnx.save(teacher, job.folder / "teacher.onnx")
    job.config["data"] = {"train": {"format": "csv", "path": "t.csv", "target": "y"} | keys}
    job.config["task"] = {"name": "distill", "teacher": "teacher.onnx", "weight": 1}
    job.config["train"] = {"steps": 100, "batch_size": 64}
    return x


def test_a_teachers_classes_are_matched_by_name(job):
    names = np.array(["low", "mid", "high"])
    x = use_table(job, lambda x: names[x.argmax(1)], 8 * np.eye(3))
    assert "hardly better than a guess" in job.train("train.steps=1", output="blind").log
    (job.folder / "config.json").write_text(json.dumps({"id2label": dict(enumerate(names))}))
    run = job.train()
    assert "guess" not in run.log
    assert np.mean(np.sort(names)[run.predict(x).argmax(1)] == names[x.argmax(1)]) > 0.9
    assert "another file" in job.tutti("export", "run", "-o", "teacher.onnx", status=2).stderr
    (job.folder / "config.json").write_text(json.dumps({"id2label": dict(enumerate("xyz"))}))
    assert "spell them alike" in job.train(output="other", status=2).log


def test_a_teacher_gives_targets_in_their_own_units(job):
    x = use_table(job, lambda x: 100 * x[:, 0], 100 * np.eye(3, 1), standardize_target=True)
    job.config |= {"loss": "mse", "model": {"name": "mlp", "outputs": 1, "hidden": []}}
    standard = (x[:, 0] - x[:, 0].mean()) / x[:, 0].std()
    assert job.train().predict(x).ravel() == pytest.approx(standard, abs=0.02)


def test_a_teacher_must_share_the_framing_and_the_split(job):
    save_photos(job.folder / "photos")
    resize = {"name": "resize", "size": 8}
    source = {"format": "image_folder", "path": "photos"}
    job.config["data"] = {"train": source, "eval_fraction": 0.2, "transforms": [resize]}
    job.train(output="teacher")
    job.config["task"] = {"name": "distill", "teacher": "teacher"}
    assert "the teacher was trained on" in job.train("data.eval_fraction=0.3", status=2).log
    job.config["data"]["transforms"] = [resize | {"name": "center_crop"}]
    assert "crop and resize them alike" in job.train(status=2).log
    job.config["data"]["transforms"] = [resize, resize | {"name": "random_crop", "padding": 1}]
    job.train()


def test_a_contrastive_loss_has_the_negatives_of_all_ranks(job, evaluation):
    job.config["model"]["outputs"] = 5
    points, labels = first_outputs(job), np.load(job.folder / "train_y.npy")
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    surprises = -log_softmax(points @ points.T / 0.5 - 1e9 * np.eye(96), 1)
    positives = (labels[:, None] == labels) & ~np.eye(96, dtype=bool)
    job.config["loss"] = {"name": "contrastive", "temperature": 0.5}
    whole = job.train("train.batch_size=96", "train.steps=1", ranks=3, output="whole")
    assert whole.metrics("loss")[0] == pytest.approx(
        np.mean(surprises.sum(1, where=positives) / positives.sum(1)), rel=1e-4
    )
    # The last batch has two samples, which leaves a rank without any.
    alone, shared = (job.train("train.batch_size=47", ranks=n, output=f"on{n}") for n in (1, 3))
    shared.assert_same_weights(alone, 1e-5)
    assert shared.summary()["eval"]["loss"] == pytest.approx(
        alone.summary()["eval"]["loss"], rel=1e-4
    )
    assert "whole batch at once" in job.train("train.accumulate=2", status=2).log


def test_a_contrastive_evaluation_mixes_sorted_classes_and_skips_ignored_labels(job):
    inputs, labels = job.samples(96)
    order = np.argsort(labels)
    job.set_data("eval", inputs[order], labels[order])
    job.config |= {"loss": "contrastive", "train": {"steps": 60, "batch_size": 16}}
    run = job.train()
    # Among the 15 others of one class, no embedding does better than this.
    assert run.summary()["eval"]["loss"] < np.log(15) - 0.3

    losses = []
    for count, given in (12, labels[:12]), (16, np.append(labels[:12], [-100] * 4)):
        job.set_data("eval", inputs[:count], given)
        losses.append(json.loads(job.tutti("eval", "run").stdout)["loss"])
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


def test_predictions_are_of_the_output_that_a_contrastive_loss_names(job):
    body = "logits = MatMul(input, u) points = MatMul(input, v)"
    use(job, make(body, {"u": (8, 3), "v": (8, 4)}, outputs="float[N,3] logits, float[N,4] points"))
    contrast = {"name": "contrastive", "outputs": ["points"]}
    both = {"name": "sum", "terms": [contrast, {"name": "cross_entropy", "output": "logits"}]}
    rows = []
    for loss in contrast, both:
        job.config["loss"] = loss
        job.train(output=loss["name"])
        lines = job.tutti("predict", loss["name"], "train_x.npy").stdout.splitlines()
        rows.append(json.loads(lines[0]))
    assert len(rows[0]["values"]) == 4
    assert "label" in rows[1]


def test_a_heads_layers_are_no_blocks(job):
    names = ["layers.0.weight", "layers.1.weight", "head.0.weight", "head.2.weight"]
    model = make(
        "a = MatMul(input, w0) b = MatMul(a, w1) c = MatMul(b, w2) output = MatMul(c, w3)",
        {"w0": (8, 8), "w1": (8, 8), "w2": (8, 8), "w3": (8, 3)},
    )
    for name, node, stored in zip(names, model.graph.node, model.graph.initializer, strict=True):
        node.input[1] = stored.name = f"model.{name}"
    use(job, model)
    listed = job.tutti(
        *job.command("check", "optimizer.lr=1", "optimizer.layer_decay=0.5")[1:]
    ).stdout
    assert re.findall(r"\.weight .* lr ([\d.]+)", listed) == ["0.25", "0.5", "1", "1"]


def test_two_outputs_are_matched_both_ways_as_in_clip(job):
    towers = make(
        "left = MatMul(input, u) right = MatMul(input, v)",
        {"u": (8, 4), "v": (8, 4)},
        outputs="float[N,4] left, float[N,4] right",
    )
    points = [
        np.load(job.folder / "train_x.npy") @ w for w in weights_of(use(job, towers)).values()
    ]
    left, right = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in points)
    expected = np.mean([-log_softmax(left @ right.T / 0.5, axis).diagonal() for axis in (0, 1)])
    job.config["loss"] = {"name": "contrastive", "temperature": 0.5}
    run = job.train("train.batch_size=96", "train.steps=1", ranks=3)
    assert run.metrics("loss")[0] == pytest.approx(expected, rel=1e-4)


def test_layer_decay_scales_each_blocks_step(job):
    job.config["model"]["hidden"] = [8, 8]
    start, plain, decayed = (
        job.train("train.steps=1", setting, output=f"run{i}").weights()
        for i, setting in enumerate(
            ["optimizer.lr=0", "optimizer.lr=0.05", "optimizer.layer_decay=0.5"]
        )
    )
    for name, factor in (("1", 0.25), ("3", 0.5), ("5", 1)):
        for key in (f"{name}.weight", f"{name}.bias"):
            np.testing.assert_allclose(
                decayed[key] - start[key], factor * (plain[key] - start[key]), atol=1e-7
            )
