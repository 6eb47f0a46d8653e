"""What `tutti init` writes trains as it is."""

import json

import numpy as np
import pytest
import yaml
from first_files import save_classifier, save_photos


def start(job, *words, settings=()):
    job.tutti("init", *words, "-o", "first.yaml")
    job.tutti("train", "first.yaml", "output=run", *settings)
    return yaml.safe_load((job.folder / "first.yaml").read_text()), job.run().summary()


def test_folders_for_training_and_validation(job):
    save_photos(job.folder / "my #1 ${set}/Train")
    save_photos(job.folder / "my #1 ${set}/val")
    config, summary = start(job, "my #1 ${set}")
    assert config["model"] == {"name": "cnn", "outputs": 2}
    assert (summary["eval"]["count"], summary["eval"]["accuracy"]) == (40, 1)


def test_photos_and_a_pretrained_model_get_a_new_head(job):
    save_photos(job.folder / "photos", sides=(30, 45))
    save_classifier(job.folder / "net.onnx")
    config, _ = start(job, "photos", "net.onnx", settings=["optimizer.lr=0.03"])
    assert config["model"]["head"] == {"from": "/features: 1", "outputs": 2}
    lines = job.tutti("predict", "run/model.onnx", "photos/dog").stdout.splitlines()
    assert [json.loads(line)["label"] for line in lines] == ["dog"] * 20


def test_a_model_alone_names_the_arrays_that_it_needs(job):
    save_classifier(job.folder / "net.onnx")
    inputs, labels = job.samples(40, (3, 16, 16))
    np.save(job.folder / "x.npy", inputs)
    np.save(job.folder / "y.npy", labels)
    assert start(job, "net.onnx")[1]["eval"]["count"] == 4


@pytest.mark.parametrize(("target", "metric"), [("kind", "accuracy"), ("price", "rmse")])
def test_tables(job, target, metric):
    (job.folder / "sales").mkdir()
    for name, count in [("train.csv", 60), ("test.csv", 9)]:
        rows = [f"{i},{'ab'[i % 2]},{i * 1.5}" for i in range(count)]
        (job.folder / "sales" / name).write_text("\n".join(["size,kind,price", *rows]))
    assert "--target" in job.tutti("init", "sales", status=2).stderr
    evaluation = start(job, "sales", "--target", target)[1]["eval"]
    assert evaluation["count"] == 9
    assert metric in evaluation


def test_the_arrays_of_a_folder_and_then_a_sweep(job):
    assert start(job, ".")[0]["model"] == {"name": "mlp", "outputs": 3}
    assert job.tutti("sweep", "first.yaml", "train.epochs=1").stdout.count("finished") == 3


def test_it_overwrites_nothing_and_says_what_it_knows(job):
    (job.folder / "first.yaml").write_text("mine")
    assert "exists" in job.tutti("init", ".", "-o", "first.yaml", status=2).stderr
    assert (job.folder / "first.yaml").read_text() == "mine"
    assert "folder of images for each class" in job.tutti("init", "first.yaml", status=2).stderr
