"""Metrics against NumPy on the exported model, and what follows from watching one."""

import json

import numpy as np
import onnx
import pytest


def softmax(logits, axis=-1):
    powers = np.exp(logits - logits.max(axis, keepdims=True), dtype=np.float64)
    return powers / powers.sum(axis, keepdims=True)


@pytest.mark.parametrize("ranks", [1, 3])
def test_metrics_of_classes(job, ranks):
    inputs, labels = job.samples(50, seed=1)
    labels[::7] = -100
    job.set_data("eval", inputs, labels)
    job.config["model"]["outputs"] = 5
    job.config["loss"] = {"name": "cross_entropy", "label_smoothing": 0.3}
    job.config["eval"] = {"metrics": [{"name": "top_k", "k": 2}, "perplexity", "mean_iou"]}
    run = job.train("train.steps=2", ranks=ranks)

    logits, labels = run.predict(inputs)[labels >= 0], labels[labels >= 0]
    guesses = logits.argmax(1)
    overlaps = [
        np.sum((guesses == c) & (labels == c)) / np.sum((guesses == c) | (labels == c))
        for c in np.union1d(guesses, labels)
    ]
    result = run.summary()["eval"]
    best_two = np.argsort(-logits)[:, :2]
    assert result["top_2_accuracy"] == pytest.approx((best_two == labels[:, None]).any(1).mean())
    surprise = -np.log(softmax(logits)[np.arange(len(labels)), labels]).mean()
    assert result["perplexity"] == pytest.approx(np.exp(surprise), rel=1e-5)
    assert result["mean_iou"] == pytest.approx(np.mean(overlaps))


def test_metrics_of_numbers(job):
    inputs, _ = job.samples(37)
    for split in ("train", "eval"):
        job.set_data(split, inputs, inputs[:, :3])
    run = job.train("loss=huber", "eval.metrics=[mae, rmse]", ranks=2)
    errors = run.predict(inputs) - inputs[:, :3]
    assert run.summary()["eval"]["mae"] == pytest.approx(np.abs(errors).mean(), rel=1e-5)
    assert run.summary()["eval"]["rmse"] == pytest.approx(np.sqrt((errors**2).mean(0)).mean(), 1e-5)


@pytest.mark.parametrize("loss", ["binary_cross_entropy", "hinge"])
def test_one_output_says_yes_or_no(job, loss):
    inputs, labels = job.samples(64)
    for split in ("train", "eval"):
        job.set_data(split, inputs, labels == 0)
    run = job.train(f"loss={loss}", "model.outputs=1")
    margins = run.predict(inputs)[:, 0] * np.where(labels == 0, 1, -1)
    terms = np.maximum(0, 1 - margins) if loss == "hinge" else np.log1p(np.exp(-margins))
    assert run.summary()["eval"]["loss"] == pytest.approx(terms.mean(), rel=1e-5)
    assert run.summary()["eval"]["accuracy"] == pytest.approx((margins > 0).mean())


def test_dice_and_cross_entropy_on_masks_with_unequal_holes(job):
    random = np.random.default_rng(0)
    images = random.normal(size=(9, 1, 4, 4)).astype(np.float32)
    masks = random.integers(3, size=(9, 4, 4))
    masks[random.random(masks.shape) < np.linspace(0, 1, 9)[:, None, None]] = -100
    for split in ("train", "eval"):
        job.set_data(split, images, masks)
    job.config["model"] = {"name": "unet", "channels": [4], "batch_norm": False, "outputs": 3}
    terms = [{"name": name, "class_axis": 1} for name in ("cross_entropy", "dice")]
    job.config["loss"] = {"name": "sum", "terms": terms}
    run = job.train("train.accumulate=2", ranks=3)
    run.assert_same_weights(job.train(output="alone"), 1e-6)

    valid = (masks >= 0)[:, None]
    predicted = softmax(run.predict(images), 1) * valid
    actual = masks[:, None] == np.arange(3)[:, None, None]
    dice = (2 * (predicted * actual).sum((2, 3)) + 1) / ((predicted + actual).sum((2, 3)) + 1)
    expected = -np.log(predicted[actual]).mean() + 1 - dice.mean()
    assert run.summary()["eval"]["loss"] == pytest.approx(expected, rel=1e-5)


def overfit(job):
    """Half the evaluation labels are wrong, so its loss falls for a few steps and then rises."""
    inputs, labels = job.samples(40, seed=1)
    labels[20:] = (labels[20:] + 1) % 3
    job.set_data("eval", inputs, labels)
    job.config["optimizer"] = {"name": "sgd", "lr": 0.05}
    job.config["train"] = {"steps": 60, "batch_size": 16}
    job.config["eval"] = {"every": 2}
    return inputs, labels


def test_early_stopping_is_one_decision_and_exports_the_best(job):
    # With two ranks, one evaluates mostly right labels and the other mostly wrong ones.
    inputs, labels = overfit(job)
    job.config["train"]["batch_size"] = 40
    job.config["eval"]["patience"] = 3
    job.config["checkpoint"] = {"export": "best", "keep": 1}
    run = job.train(ranks=2)

    losses, steps = run.metrics("loss", "eval"), run.metrics("step", "eval")
    best = int(np.argmin(losses))
    assert 0 < best == len(losses) - 4
    summary = run.summary()
    assert (summary["stopped_early"], summary["steps"]) == (True, steps[-1])
    assert (summary["best"]["step"], summary["best"]["loss"]) == (steps[best], losses[best])
    surprise = -np.log(softmax(run.predict(inputs))[np.arange(40), labels]).mean()
    assert surprise == pytest.approx(losses[best], rel=1e-5)
    assert json.loads(job.tutti("eval", "run").stdout)["loss"] == pytest.approx(losses[best])
    job.tutti("export", "run", "-o", "again.onnx")
    assert onnx.load(job.folder / "again.onnx") == onnx.load(run.path / "model.onnx")

    assert "raise eval.patience" in job.train(ranks=2).log
    longer = job.train("eval.patience=5", ranks=2).summary()
    assert (longer["steps"], longer["best"]) == (steps[-1] + 4, summary["best"])


def test_plateaus_lower_the_rate_and_survive_a_resume(job):
    overfit(job)
    job.config["schedule"] = {"name": "plateau", "patience": 1, "factor": 0.5, "min_lr": 0.004}
    job.config["train"]["ema"] = 0.5
    run = job.train(ranks=2)

    rates, rate, best, waits = [], 0.05, np.inf, 0
    for loss in run.metrics("loss", "eval"):
        rates += [max(rate, 0.004)] * 2
        best, waits = (loss, 0) if loss < best * (1 - 1e-4) else (best, waits + 1)
        if waits > 1:
            rate, waits = rate / 2, 0
    assert run.metrics("lr") == pytest.approx(rates)
    assert len(set(rates)) == 5

    job.train("train.steps=22", ranks=2, output="resumed")
    job.train(ranks=2, output="resumed").assert_same_weights(run)


def test_the_last_evaluation_of_a_run_that_is_extended_is_no_plateau(job):
    overfit(job)
    job.config["schedule"] = {"name": "plateau", "patience": 1, "factor": 0.5}
    job.config["train"]["steps"] = 30
    job.train("train.steps=21", output="extended")
    job.train(output="extended").assert_same_weights(job.train())


@pytest.mark.parametrize(
    "change",
    [
        "eval.max_samples=30",
        "data.eval.inputs=other_x.npy",
        "data.eval_transforms=[{name: normalize, mean: 1, std: 2}]",
    ],
)
def test_another_test_starts_the_search_for_the_best_afresh(job, change):
    inputs, labels = overfit(job)
    job.save_data("other", -inputs, labels)
    job.config["data"]["transforms"] = [{"name": "normalize", "mean": 0, "std": 1}]
    job.config["eval"]["patience"] = 2
    job.config["checkpoint"] = {"export": "best"}
    before = job.train().summary()
    assert before["stopped_early"]
    assert job.train(change).summary()["best"]["step"] > before["steps"]


@pytest.mark.parametrize(
    ("loss", "value"),
    [
        ("binary_cross_entropy", 2),
        ("binary_cross_entropy", -1),
        ("binary_cross_entropy", np.inf),
        ("hinge", 2),
        ("dice", 255),
        ("{name: sum, terms: [hinge, dice]}", -1),
    ],
)
def test_targets_of_yes_or_no_are_checked(job, loss, value):
    inputs, labels = job.samples(20)
    targets = (labels == 0).astype(type(value))
    targets[17] = value
    job.set_data("train", inputs, targets)
    log = job.train(f"loss={loss}", "model.outputs=1", status=2).log
    assert f"train_y.npy, sample 17: the target {value} is outside" in log


def test_hinge_takes_minus_one_for_no(job):
    inputs, labels = job.samples(20)
    job.set_data("train", inputs, labels == 0)
    usual = job.train("loss=hinge", "model.outputs=1", output="usual")
    job.set_data("train", inputs, np.where(labels == 0, 1, -1))
    job.train("loss=hinge", "model.outputs=1").assert_same_weights(usual)
    for run, no in [("usual", "0"), ("run", "-1")]:
        lines = job.tutti("predict", run, "train_x.npy").stdout.splitlines()
        assert {json.loads(line)["label"] for line in lines} - {"1"} == {no}


@pytest.mark.parametrize("ignored", [-1, 0])
def test_ignore_index_is_refused_for_a_label_that_is_numbered_anew(job, ignored):
    (job.folder / "t.csv").write_text("a,y\n" + "1,-1\n2,0\n3,1\n" * 6)
    job.config["data"]["train"] = {
        "format": "csv",
        "path": "t.csv",
        "target": "y",
        "categorical": "y",
    }
    log = job.train(f"loss={{name: cross_entropy, ignore_index: {ignored}}}", status=2).log
    assert f"the label {ignored} has become the class {ignored + 1}" in log


def test_check_shows_the_rule_of_each_parameter(job):
    group = {"match": "1", "lr": 0.002, "weight_decay": 0.5}
    job.config["optimizer"] = {"name": "muon", "lr": 0.02, "adamw_lr": 0.003, "groups": [group]}
    lines = job.start(job.command("check")).finish().stdout.splitlines()
    rules = {line.split()[0]: line.split("]  ")[1] for line in lines if ", lr " in line}
    assert rules["1.weight"] == "muon, lr 0.002, weight_decay 0.5"
    assert rules["1.bias"] == "adamw, lr 0.0003, weight_decay 0"
    assert rules["3.bias"] == "adamw, lr 0.003, weight_decay 0"


def test_an_average_that_is_longer_than_the_run_is_warned_of(job):
    assert "about 100 steps, but the run has 12" in job.train("train.ema=0.99").log
    assert "train.ema" not in job.train("train.ema=0.9", output="short").log


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["eval.monitor=acc"], "evaluation gives accuracy, loss, but no 'acc'"),
        (["eval.metrics=[rmse]"], "rmse needs a loss on numbers"),
        (["data.eval=null", "eval.patience=1"], "set data.eval, data.eval_fraction"),
        (["optimizer.groups=[{match: head, lr: 1}]"], "'head' matches no parameter"),
        (["model.skip_weights=3"], "there is no file to skip them in"),
        (["loss.class_weights=[1, 2]"], "has 2 numbers for 3 classes"),
    ],
)
def test_settings_that_cannot_work_are_refused(job, overrides, message):
    overfit(job)
    assert message in job.train(*overrides, status=2).log


def test_only_the_runs_own_split_is_evaluated_on(job):
    job.config["data"]["eval_fraction"] = 0.25
    loss = job.train().summary()["eval"]["loss"]
    assert json.loads(job.tutti("eval", "run").stdout)["loss"] == pytest.approx(loss, 1e-6)
    refusal = job.tutti("eval", "run", "data.eval_fraction=0.5", status=2).stderr
    assert "may have trained on them" in refusal
    file = ("eval", "run/model.onnx")
    assert json.loads(job.tutti(*file).stdout)["loss"] == pytest.approx(loss, 1e-6)
    assert "may have trained" in job.tutti(*file, "data.eval_fraction=0.5", status=2).stderr
    job.set_data("train", *job.samples(100))
    assert "not what the run was trained on" in job.tutti("eval", "run", status=2).stderr
    assert "may have trained on them" in job.tutti(*file, status=2).stderr


def test_errors_are_exact_beside_a_large_mean(job):
    seconds = np.arange(32) % 7
    rows = [f"{i},{1_700_000_000 + second}" for i, second in enumerate(seconds)]
    (job.folder / "t.csv").write_text("\n".join(["a,time", *rows]))
    table = {"format": "csv", "path": "t.csv", "target": "time", "standardize_target": True}
    job.config |= {"data": {"train": table, "eval": table}, "loss": "mse"}
    job.config["model"]["outputs"] = 1
    result = job.train("optimizer.lr=0").summary()["eval"]
    assert result["rmse"] == pytest.approx(np.sqrt(result["loss"]) * seconds.std(), 1e-4)


def test_another_config_takes_the_runs_normalisation_and_model(job, evaluation):
    own = job.train("data.transforms=[{name: normalize, mean: 3, std: 9}]").summary()["eval"]
    (job.folder / "test.yaml").write_text(json.dumps({"data": job.config["data"]}))
    for model in "run", "run/model.onnx":
        assert json.loads(job.tutti("eval", model, "test.yaml").stdout) == pytest.approx(own)
    other = "eval", "run", "test.yaml", "data.transforms=[{name: normalize, mean: 0, std: 1}]"
    assert "it was trained with" in job.tutti(*other, status=2).stderr
    assert json.loads(job.tutti(*other, "model.refit=true").stdout)["loss"] != own["loss"]


def test_a_config_file_may_ask_for_the_best_weights(job):
    inputs, labels = job.samples(24, seed=1)
    job.set_data("eval", inputs, (labels + 1) % 3)
    summary = job.train("train.steps=18").summary()
    config = job.config | {"checkpoint": {"export": "best"}}
    (job.folder / "best.yaml").write_text(json.dumps(config))
    loss = json.loads(job.tutti("eval", "run", "best.yaml").stdout)["loss"]
    assert loss == pytest.approx(summary["best"]["loss"])
    assert loss < summary["eval"]["loss"]


def test_patience_waits_for_the_average_of_the_weights(job, evaluation):
    job.config["eval"] = {"every": 1, "patience": 2, "min_delta": 100}
    assert job.train("train.steps=40", output="plain").summary()["steps"] == 3
    assert job.train("train.steps=40", "train.ema=0.95").summary()["steps"] == 22


def test_class_weights_may_go_by_the_classes_numbers(job):
    by_number = job.train("loss.class_weights={1: 7}", output="by_number")
    by_number.assert_same_weights(job.train("loss.class_weights=[1, 7, 1]"), 0)


@pytest.mark.parametrize(
    ("names", "weight"), [(["spam", "valid"], 7), (["fraud", "legit"], {"fraud": 7})]
)
def test_pos_weight_is_for_the_positive_class_whatever_its_place(job, names, weight):
    (job.folder / "t.csv").write_text("x,y\n" + "1,{}\n2,{}\n".format(*names) * 8)
    source = {"format": "csv", "path": "t.csv", "target": "y"}
    job.config |= {"data": {"train": source, "eval": source}}
    job.config["model"]["outputs"] = 1
    job.config["loss"] = {"name": "binary_cross_entropy", "pos_weight": weight}
    run = job.train()
    first, second = run.predict(np.float32([[1], [2]])).ravel()
    expected = (7 * np.logaddexp(0, first) + np.logaddexp(0, -second)) / 2
    assert run.summary()["eval"]["loss"] == pytest.approx(expected, rel=1e-5)
    if weight != 7:
        assert "say which of" in job.train("loss.pos_weight=7", output="other", status=2).log


def test_both_sets_are_normalised_or_neither(job, evaluation):
    keys = "data.transforms=[standardize]", "data.eval_transforms=[]"
    assert "lacks their normalisation" in job.train(*keys, status=2).log
    only_evaluation = "data.eval_transforms=[{name: normalize, mean: 1, std: 2}]"
    assert "add that step there" in job.train(only_evaluation, status=2).log


def test_the_last_line_after_an_early_stop_is_of_its_step(job):
    overfit(job)
    every_step = job.train("eval.patience=2", output="every").metrics("loss")
    run = job.train("eval.patience=2", "log.every=1000", ranks=2)
    assert run.summary()["stopped_early"]
    assert run.metrics("step") == [run.summary()["steps"]]
    assert run.metrics("loss") == pytest.approx([np.mean(every_step)], rel=1e-5)
