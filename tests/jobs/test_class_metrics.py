"""Metrics against scikit-learn's, on ONNX Runtime's outputs. Repeated samples make ties."""

import json

import numpy as np
import pytest
from onnx_models import MLP, make, predict, use
from scipy.special import expit, softmax
from sklearn import metrics

COUNTED = {
    "precision": metrics.precision_score,
    "recall": metrics.recall_score,
    "f1": metrics.f1_score,
}
RANKED = {"auroc": metrics.roc_auc_score, "average_precision": metrics.average_precision_score}


def evaluate(job, targets, outputs, listed):
    """The outputs for the samples, and the evaluations on 3 ranks and on 1."""
    inputs = job.samples(40)[0][np.random.default_rng(1).integers(40, size=len(targets))]
    for split in ("train", "eval"):
        job.set_data(split, inputs, targets)
    job.config["model"]["outputs"] = outputs
    job.config["eval"] = {"metrics": listed}
    run = job.train("train.steps=20", ranks=3)
    return run.predict(inputs), [run.summary()["eval"], json.loads(job.tutti("eval", "run").stdout)]


def assert_measured(evaluations, expected):
    for evaluation in evaluations:
        assert {key: evaluation[key] for key in expected} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("outputs", [1, 2])
def test_two_classes(job, outputs):
    labels = (np.random.default_rng(2).random(203) < 0.5).astype(np.int64)
    job.config["loss"] = "binary_cross_entropy" if outputs == 1 else "cross_entropy"
    logits, evaluations = evaluate(job, labels, outputs, [*COUNTED, *RANKED])
    scores = logits[:, 0] if outputs == 1 else logits[:, 1] - logits[:, 0]
    expected = {name: judge(labels, scores > 0) for name, judge in COUNTED.items()}
    assert_measured(
        evaluations, expected | {name: judge(labels, scores) for name, judge in RANKED.items()}
    )


@pytest.mark.parametrize("is_multi_label", [False, True])
def test_several_classes_under_each_average(job, is_multi_label):
    random = np.random.default_rng(2)
    labels = random.choice(4, 203, p=[0.4, 0.3, 0.2, 0.1])
    flags = random.random((203, 4)) < [0.6, 0.5, 0.4, 0.1] if is_multi_label else np.eye(4)[labels]
    job.config["loss"] = "binary_cross_entropy" if is_multi_label else "cross_entropy"
    listed = [
        {"name": name, "average": how}
        for name in COUNTED | RANKED
        for how in ("auto", "weighted", "per_class")
    ]
    listed += [{"name": name, "average": "micro"} for name in COUNTED]
    logits, evaluations = evaluate(
        job, flags.astype(np.float32) if is_multi_label else labels, 4, listed
    )
    scores = expit(logits) if is_multi_label else softmax(logits.astype(float), 1)
    chosen = logits > 0 if is_multi_label else np.eye(4)[logits.argmax(1)]
    expected = {
        f"{name}_micro": judge(flags, chosen, average="micro") for name, judge in COUNTED.items()
    }
    for name, judge in (COUNTED | RANKED).items():
        given, keys = (chosen, {"zero_division": 0}) if name in COUNTED else (scores, {})
        expected |= {
            f"{name}_{how}": judge(flags, given, average=how, **keys)
            for how in ("macro", "weighted")
        }
        expected |= {
            f"{name}/{i}": value
            for i, value in enumerate(judge(flags, given, average=None, **keys))
        }
        expected[name] = expected[f"{name}_macro"]
    assert_measured(evaluations, expected)


@pytest.mark.parametrize("used", [(1, 2), (2, 4), (0, 4), (1, 2, 3)])
def test_labels_that_skip_numbers_have_no_empty_class(job, used):
    labels = np.random.default_rng(2).choice(used, 203)
    logits, evaluations = evaluate(job, labels, max(used) + 1, [*COUNTED, *RANKED])
    scores, chosen = softmax(logits.astype(float), 1), logits.argmax(1)
    measured = used if len(used) > 2 else [1 if 1 in used else max(used)]
    keys = {"labels": None if len(used) > 2 else measured, "average": "macro", "zero_division": 0}
    expected = {name: judge(labels, chosen, **keys) for name, judge in COUNTED.items()}
    for name, judge in RANKED.items():
        own = [max(used)] if name == "auroc" and len(used) == 2 else measured
        expected[name] = np.mean([judge(labels == i, scores[:, i]) for i in own])
    assert_measured(evaluations, expected)


def test_three_classes_are_averaged_though_the_evaluation_set_lacks_one(job):
    inputs, labels = job.samples(96)
    inputs, labels = inputs[labels > 0], labels[labels > 0]
    job.set_data("eval", inputs, labels)
    job.config["eval"] = {"metrics": ["f1"]}
    run = job.train("train.steps=2")
    expected = metrics.f1_score(labels, run.predict(inputs).argmax(1), average="macro")
    again = json.loads(job.tutti("eval", "run/model.onnx").stdout)
    assert_measured([run.summary()["eval"], again], {"f1": expected})


@pytest.mark.filterwarnings("ignore:No positive class")
def test_a_label_that_never_or_always_applies_counts_in_average_precision(job):
    flags = np.random.default_rng(2).random((203, 3)) < [0.5, 0, 1]
    job.config["loss"] = "binary_cross_entropy"
    logits, evaluations = evaluate(job, flags.astype(np.float32), 3, ["average_precision"])
    assert_measured(evaluations, {"average_precision": RANKED["average_precision"](flags, logits)})


def test_r2_and_rmse(job):
    targets = (np.random.default_rng(2).normal(size=(203, 2)) * [1, 5] + [0, 3]).astype(np.float32)
    job.config["loss"] = "mse"
    outputs, evaluations = evaluate(job, targets, 2, ["r2", "rmse"])
    rmse = metrics.root_mean_squared_error(targets, outputs)
    assert_measured(evaluations, {"r2": metrics.r2_score(targets, outputs), "rmse": rmse})


def test_the_positive_class_must_be_plain_or_named(job):
    (job.folder / "t.csv").write_text("x,y\n" + "1,fraud\n0,ok\n0,ok\n0,fraud\n" * 10)
    source = {"format": "csv", "path": "t.csv", "target": "y"}
    job.config["data"] = {"train": source, "eval": source}
    job.config["model"]["outputs"] = 2
    assert (
        "which of 'fraud' and 'ok' is the positive" in job.train("eval.metrics=[f1]", status=2).log
    )
    run = job.train(
        "eval.metrics=[{name: recall, positive: fraud}]", "train.steps=100", "eval.monitor=recall"
    )
    assert run.summary()["eval"]["recall"] == 0.5


def test_a_model_with_its_own_loss_is_measured_by_its_other_output(job, evaluation):
    body = f"{MLP} loss = SoftmaxCrossEntropyLoss(output, target)"
    inputs, outputs = "float[N,8] input, int64[N] target", "float loss, float[N,3] output"
    use(job, make(body, inputs=inputs, outputs=outputs))
    job.config |= {"loss": "model", "eval": {"metrics": ["f1", "auroc"]}}
    run = job.train("optimizer.lr=0", "train.steps=1", ranks=3)
    samples, labels = (np.load(job.folder / f"eval_{part}.npy") for part in "xy")
    logits = predict(make(MLP), input=samples).astype(float)
    expected = {
        "f1": metrics.f1_score(labels, logits.argmax(1), average="macro"),
        "auroc": metrics.roc_auc_score(labels, softmax(logits, 1), multi_class="ovr"),
    }
    assert_measured([run.summary()["eval"]], expected)
    lines = job.tutti("predict", "run", "eval_x.npy").stdout.splitlines()
    np.testing.assert_allclose([json.loads(line)["values"] for line in lines], logits, atol=1e-5)


def test_spare_outputs_leave_two_classes_two(job):
    x = np.random.default_rng(0).normal(size=(60, 2))
    labels = np.where(x.sum(1) > 0.5, "yes", "no")
    rows = "".join(f"{a},{label}\n" for a, label in zip(x[:, 0], labels, strict=True))
    (job.folder / "t.csv").write_text("x,y\n" + rows)
    source = {"format": "csv", "path": "t.csv", "target": "y"}
    job.config |= {"data": {"train": source, "eval": source}, "eval": {"metrics": ["f1"]}}
    run = job.train("model.outputs=10", "train.steps=40")
    said_yes = run.predict(np.float32(x[:, :1])).argmax(1) == 1
    assert run.summary()["eval"]["f1"] == pytest.approx(metrics.f1_score(labels == "yes", said_yes))


@pytest.mark.parametrize("places", [(7,), (4, 5)])
def test_channels_are_labels_or_quantities_of_their_own(job, places):
    random = np.random.default_rng(0)
    x = random.normal(size=(32, 3, *places)).astype(np.float32)
    offsets = np.float32([0, 1, 2]).reshape(3, *[1] * len(places))
    numbers = np.float32(x + random.normal(size=x.shape) - offsets)
    sizes = ",".join(map(str, places))
    ports = f"float[N,3,{sizes}] input", f"float[N,3,{sizes}] output"
    use(job, make("output = Conv(input, w)", {"w": (3, 3, *[1] * len(places))}, *ports))

    def measured(targets, loss, listed):
        for split in "train", "eval":
            job.set_data(split, x, targets)
        job.config |= {"loss": loss, "eval": {"metrics": listed}}
        run = job.train("train.steps=30", output=loss)
        rows = (np.moveaxis(a, 1, -1).reshape(-1, 3) for a in (targets, run.predict(x)))
        return run.summary()["eval"], *rows

    scores, wanted, logits = measured(
        np.float32(numbers > 0), "binary_cross_entropy", ["f1", "mean_iou"]
    )
    assert scores["f1"] == pytest.approx(metrics.f1_score(wanted, logits > 0, average="macro"))
    assert scores["mean_iou"] == pytest.approx(
        metrics.jaccard_score(wanted, logits > 0, average="macro")
    )
    lines = job.tutti("predict", "binary_cross_entropy", "train_x.npy").stdout.splitlines()
    own = expit(job.run("binary_cross_entropy").predict(x[:1])).ravel()
    assert json.loads(lines[0])["probabilities"] == pytest.approx(own, abs=1e-5)
    scores, wanted, outputs = measured(numbers, "mse", ["r2"])
    assert scores["r2"] == pytest.approx(metrics.r2_score(wanted, outputs), abs=1e-5)


def test_a_models_own_loss_on_one_hot_targets_is_of_one_class(job):
    inputs, labels = job.samples(48)
    body = """scores = MatMul(input, w) logs = LogSoftmax(scores) own = Mul(logs, target)
              gain = ReduceMean<axes=[1], keepdims=0>(own) loss = Neg(gain)"""
    ports = "float[N,8] input, float[N,3] target", "float[N] loss, float[N,3] scores"
    use(job, make(body, {"w": (8, 3)}, *ports))
    targets = np.eye(3, dtype=np.float32)[labels]
    for split in "train", "eval":
        job.set_data(split, inputs, targets)
    job.config |= {"loss": "model", "eval": {"metrics": ["accuracy"]}}
    run = job.train("train.steps=2")
    right = (inputs @ run.weights()["w"]).argmax(1) == labels
    assert run.summary()["eval"]["accuracy"] == pytest.approx(right.mean())
