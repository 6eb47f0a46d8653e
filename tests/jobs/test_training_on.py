"""Training on from tutti's own model.onnx keeps what its inputs and outputs mean."""

import json

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def table(job):
    """After a first run on it, the job starts from that run's model, and leaves it as it is."""
    draw = np.random.default_rng(0)
    frame = pd.DataFrame(draw.normal(size=(90, 2)) * [1, 9], columns=["a", "b"])
    frame["kind"] = draw.choice(["p", "q", "r"], 90)
    frame["y"] = np.array(["ant", "bee", "cat"])[np.digitize(frame.a, [-0.5, 0.5])]
    frame.to_csv(job.folder / "t.csv", index=False)
    source = {"format": "csv", "path": "t.csv", "target": "y"}
    job.config["data"] = {"train": source, "transforms": ["standardize"]}
    job.train(output="first")
    job.config["model"] = {"onnx": "first/model.onnx"}
    job.config["optimizer"] = {"name": "sgd", "lr": 0}
    source["path"] = "new.csv"
    return frame


def train_on(job, frame, *overrides, **keys):
    frame.to_csv(job.folder / "new.csv", index=False)
    return job.train(*overrides, **keys)


def predictions(job, run):
    return [json.loads(line) for line in job.tutti("predict", run, "t.csv").stdout.splitlines()]


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_table_of_fewer_classes_and_categories_in_another_order_means_the_same(job, table, ranks):
    new = table[(table.y != "ant") & (table.kind != "p")][["y", "kind", "b", "a"]]
    train_on(job, new, "data.eval_fraction=0.2", ranks=ranks)
    job.train("data.eval_fraction=0.2", "train.epochs=3")
    assert predictions(job, "run") == predictions(job, "first")
    job.tutti("eval", "run")


def test_other_columns_or_another_normalisation_are_refused_until_a_key_says_so(job, table):
    assert "standardize" in train_on(job, table, "data.transforms=[]", status=2).log
    renamed = table.rename(columns={"b": "c"})
    assert "features: [a, b, kind]" in train_on(job, renamed, status=2).log
    train_on(job, renamed, "model.refit=true")


@pytest.mark.parametrize("key", ["model.refit=true", "model.reinitialize=*"])
def test_a_new_class_needs_a_key(job, table, key):
    new = table.replace("cat", "dog")
    assert "no class 'dog'" in train_on(job, new, status=2).log
    train_on(job, new, key.replace("*", "'*'"))


def test_a_new_head_takes_new_classes_and_the_recorded_columns(job, table):
    job.config["model"]["head"] = {"from": "output", "outputs": 2}
    table["y"] = np.where(table.b > 0, "up", "down")
    train_on(job, table, output="ordered")
    train_on(job, table[["kind", "b", "a", "y"]])
    assert predictions(job, "run") == predictions(job, "ordered")
