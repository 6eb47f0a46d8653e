"""What `tutti init` writes trains as it is."""

import json

import numpy as np
import onnx
import pytest
import yaml
from onnx import TensorProto, helper, numpy_helper
from PIL import Image


def save_photos(folder, sides=(12, 12)):
    random = np.random.default_rng(0)
    for channel, name in enumerate(["red", "green"]):
        (folder / name).mkdir(parents=True)
        for i in range(20):
            pixels = random.integers(100, size=(sides[i % 2], sides[0], 3), dtype=np.uint8)
            pixels[..., channel] += 150
            Image.fromarray(pixels).save(folder / name / f"{i}.jpg")


def save_classifier(path):
    random = np.random.default_rng(0)
    weights = {"filters": (8, 3, 3, 3), "weight": (1000, 8)}
    graph = helper.make_graph(
        [
            helper.make_node("Conv", ["x", "filters"], ["maps"]),
            helper.make_node("GlobalAveragePool", ["maps"], ["pooled"]),
            helper.make_node("Flatten", ["pooled"], ["/features: 1"]),
            helper.make_node("Gemm", ["/features: 1", "weight"], ["y"], transB=1),
        ],
        "classifier",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 3, 16, 16])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", 1000])],
        [
            numpy_helper.from_array(random.normal(size=shape).astype(np.float32), name)
            for name, shape in weights.items()
        ],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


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
    lines = job.tutti("predict", "run/model.onnx", "photos/green").stdout.splitlines()
    assert [json.loads(line)["label"] for line in lines] == ["green"] * 20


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
