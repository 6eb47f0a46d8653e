"""From raw files through `init`, `train` and `predict`, with nothing in between."""

import csv
import io
import json
import re

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import yaml
from PIL import Image
from scipy.special import softmax


def start(job, *arguments):
    job.tutti("init", *arguments, "-o", "first.yaml")
    return yaml.safe_load((job.folder / "first.yaml").read_text())


def test_images_with_several_labels_listed_in_a_csv(job):
    random = np.random.default_rng(0)
    tags = {}
    for name, count in (("train", 120), ("test", 9)):
        (job.folder / "data" / name).mkdir(parents=True)
        flags = random.random((count, 3)) < 0.5
        for number, own in enumerate(flags):
            pixels = (own * 150 + random.integers(100, size=(8, 8, 3))).astype(np.uint8)
            Image.fromarray(pixels).save(job.folder / f"data/{name}/{number}.webp", lossless=True)
        tags[name] = [" ".join(np.array(["blue", "green", "red"])[own[::-1]]) for own in flags]
    pd.DataFrame({"image_id": range(120), "tags": tags["train"]}).to_csv(
        job.folder / "data/train.csv", index=False
    )
    pd.DataFrame({"image_id": range(9)}).to_csv(job.folder / "data/test.csv", index=False)
    assert start(job, "data", "--target", "tags")["loss"] == "binary_cross_entropy"
    job.tutti("train", "first.yaml", "model.channels=[8]", ranks=2)
    job.tutti(
        "predict", "runs/first", "data/test.csv", "--keep", "image_id", "-o", "out.csv", ranks=2
    )
    out = pd.read_csv(job.folder / "out.csv", keep_default_na=False)
    assert list(out) == [
        "image_id",
        "label",
        "probability_blue",
        "probability_green",
        "probability_red",
    ]
    assert (out.image_id.tolist(), out.label.tolist()) == (list(range(9)), tags["test"])


def test_an_imbalanced_parquet_table_over_grouped_folds(job):
    random = np.random.default_rng(0)
    x = random.normal(size=600)
    pd.DataFrame(
        {
            "id": [f"=r{i}" for i in range(600)],
            "customer": random.integers(80, size=600),
            "day": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(random.integers(700, size=600), "D"),
            "x": np.where(random.random(600) < 0.05, np.nan, x),
            "y": np.where(x > 1.3, "fraud", "ok"),
        }
    ).to_parquet(job.folder / "t.parquet")
    config = start(job, "t.parquet", "--target", "y", "--group", "customer", "--folds", "3")
    assert sorted(config["data"]["train"]["drop"]) == ["customer", "id"]
    table = job.tutti(
        "sweep", "first.yaml", "model.hidden=[32]", "optimizer.lr=0.02", "device=cpu"
    ).stdout
    scores = [
        job.run(f"runs/first/trial-{i}").summary()["best"]["average_precision"] for i in range(3)
    ]
    mean, deviation = map(float, re.search(r"average_precision +(\S+) ± (\S+)", table).groups())
    assert min(scores) > 0.6
    assert (mean, deviation) == pytest.approx((np.mean(scores), np.std(scores, ddof=1)), abs=2e-3)
    arguments = [
        "predict",
        "runs/first/trial-0",
        "t.parquet",
        "--format",
        "csv",
        "--keep",
        "id",
        "--keep",
        "y",
    ]
    alone, shared = (
        list(
            csv.DictReader(io.StringIO(job.tutti(*arguments, "--batch-size", "7", ranks=n).stdout))
        )
        for n in (1, 3)
    )
    assert [row["id"] for row in shared] == [f"'=r{i}" for i in range(600)]
    assert [float(row["probability_ok"]) for row in shared] == pytest.approx(
        [float(row["probability_ok"]) for row in alone], abs=1e-6
    )
    assert np.mean([row["label"] == row["y"] for row in shared]) > 0.9
    job.tutti("report", "runs/first", "-o", "report.html")
    assert "ROC: class fraud" in (job.folder / "report.html").read_text()


def test_segmentation_from_colour_masks(job):
    colours = np.array([[0, 0, 0], [20, 200, 90], [250, 0, 0]], np.uint8)
    random = np.random.default_rng(0)
    for folder in ("images", "masks"):
        (job.folder / "data" / folder).mkdir(parents=True)
    for number in range(24):
        mask = colours[random.integers(3, size=(2, 2))].repeat(8, 0).repeat(8, 1)
        Image.fromarray(mask).save(job.folder / f"data/masks/{number}.png")
        Image.fromarray(255 - mask).save(job.folder / f"data/images/{number}.bmp")
    assert start(job, "data")["model"] == {"name": "unet", "outputs": 3}
    job.tutti(
        "train",
        "first.yaml",
        "model.channels=[8, 8]",
        "optimizer.lr=0.02",
        "train.epochs=40",
        "train.batch_size=8",
    )
    job.tutti("predict", "runs/first", "data/images", "-o", "out", ranks=2)
    predicted, right = (
        np.stack([Image.open(job.folder / pattern.format(n)).convert("RGB") for n in range(24)])
        for pattern in ("out/{}.mask.png", "data/masks/{}.png")
    )
    assert (predicted == right).all(-1).mean() > 0.97


def test_all_probabilities_and_an_inner_tensor_are_onnx_runtimes(job):
    run = job.train()
    inputs = np.load(job.folder / "train_x.npy")
    job.tutti("predict", "run", "train_x.npy", "-o", "out.csv")
    np.testing.assert_allclose(
        pd.read_csv(job.folder / "out.csv").filter(like="probability_"),
        softmax(run.predict(inputs), 1),
        atol=1e-6,
    )
    assert (
        "does not hold such predictions"
        in job.tutti(
            "predict", "run", "train_x.npy", "--tensor", "/2/Relu", "-o", "out.csv", status=2
        ).stderr
    )
    onnx.utils.extract_model(
        run.path / "model.onnx", job.folder / "cut.onnx", ["input"], ["/2/Relu"]
    )
    lines = job.tutti("predict", "run", "train_x.npy", "--tensor", "/2/Relu").stdout.splitlines()
    expected = onnxruntime.InferenceSession(job.folder / "cut.onnx").run(None, {"input": inputs})[0]
    np.testing.assert_allclose([json.loads(line)["values"] for line in lines], expected, atol=1e-5)


def test_init_gives_all_its_doubts_at_once(job):
    rows = [f"${i}.50,{i % 3},0{i % 9 + 1}/02/2020,{'mM'[i % 2]},{i % 2}" for i in range(40)]
    (job.folder / "t.csv").write_text("\n".join(["price,fine,day,unit,y", *rows]))
    message = job.tutti("init", "t.csv", "--target", "y", status=2).stderr
    assert all(doubt in message for doubt in ("column 'price'", "'date_order'", "column 'unit'"))


@pytest.mark.parametrize(
    ("cells", "separator"),
    [
        (["very low", "low", "high", "very high"], None),
        (["a", "a b", "a c", "a b c", "a d", "a b d", "a c d", "a b c d"], " "),
    ],
)
def test_init_tells_classes_of_several_words_from_sets_of_labels(job, cells, separator):
    pd.DataFrame({"x": np.sin(range(80)), "y": np.resize(cells, 80)}).to_csv(job.folder / "t.csv")
    source = start(job, "t.csv", "--target", "y")["data"]["train"]
    assert source.get("label_separator") == separator


def test_masks_with_a_palette_each_and_a_split_that_lacks_a_class_are_refused(job):
    for folder in ("images", "masks"):
        (job.folder / "data" / folder).mkdir(parents=True)
    for number, colour in enumerate(["red", "green"]):
        image = Image.new("RGB", (8, 8), colour)
        image.save(job.folder / f"data/images/{number}.png")
        image.quantize().save(job.folder / f"data/masks/{number}.png")
    assert "the label 0 is the colour #ff0000" in job.tutti("init", "data", status=2).stderr
    job.set_data("train", job.samples(40)[0], (np.arange(40) < 1).astype(np.int64))
    assert (
        "fall on one side"
        in job.train("data.split={by: stratified, folds: 4}", "data.split.fold=3", status=2).log
    )
