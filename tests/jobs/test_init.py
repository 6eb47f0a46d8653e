"""What `tutti init` writes trains as it is."""

import json

import numpy as np
import onnx
import pytest
import yaml
from first_files import save_photos, start
from onnx_models import make
from PIL import Image


def test_folders_for_training_and_validation(job):
    save_photos(job.folder / "my #1 ${set}/Train")
    save_photos(job.folder / "my #1 ${set}/val")
    config, summary = start(job, "my #1 ${set}")
    assert config["model"] == {"name": "cnn", "outputs": 2}
    assert (summary["eval"]["count"], summary["eval"]["accuracy"]) == (40, 1)


@pytest.mark.parametrize(
    "layout", ["{kind}s/{set}", "{set}_{kind}s", "a/{set}/{kind}", "{held}{kind}s"]
)
def test_each_set_has_its_own_images_and_masks(job, layout):
    for name, held, count in ("training", "", 6), ("validation", "dev_", 4):
        for kind in "image", "mask":
            folder = job.folder / "scenes" / layout.format(set=name, kind=kind, held=held)
            folder.mkdir(parents=True)
            for i in range(count):
                pixels = np.random.default_rng(i + count).choice([0, 255], (16, 16))
                Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{i}.png")
    body = "output = Conv(input, w)"
    model = make(body, {"w": (1, 1, 1, 1)}, "float[N,1,16,16] input", "float[N,1,16,16] output")
    onnx.save(model, job.folder / "net.onnx")
    config, summary = start(job, "scenes", "net.onnx", settings=["train.steps=1"])
    assert (config["loss"], summary["eval"]["count"]) == ("binary_cross_entropy", 4)


@pytest.mark.parametrize(
    ("columns", "kind", "loss"),
    [
        (1, "float32", "binary_cross_entropy"),
        ([0, 1, 1], "int64", "binary_cross_entropy"),
        ([0, 1], "float32", "cross_entropy"),
        ([0, 1], "int64", "cross_entropy"),
    ],
)
def test_arrays_of_zeros_and_ones_are_classes(job, columns, kind, loss):
    x = np.linspace(-1, 1, 100, dtype="f")[:, None]
    (job.folder / "d").mkdir()
    np.save(job.folder / "d/x.npy", x)
    np.save(job.folder / "d/y.npy", np.hstack([x < 0, x > 0])[:, columns].astype(kind, "C"))
    config, summary = start(job, "d")
    assert config["loss"] == loss
    assert summary["eval"]["loss"] < 0.3


def test_sets_within_the_classes_are_not_joined(job):
    for name in "train", "val":
        save_photos(job.folder / name)
        for kind in "cat", "dog":
            (job.folder / "pets" / kind).mkdir(parents=True, exist_ok=True)
            (job.folder / name / kind).rename(job.folder / "pets" / kind / name)
    assert "has a folder for each set" in job.tutti("init", "pets", status=2).stderr


def test_tables_in_neither_set_are_named_as_left_out(job):
    (job.folder / "d").mkdir()
    (job.folder / "d/a.csv").write_text("x,y\n" + "0.5,0\n1.5,1\n" * 20)
    (job.folder / "d/b.jsonl").write_text('{"x": 0.5, "y": 0}\n')
    for name in ("valid.csv", "test.csv"):
        (job.folder / "d" / name).write_text("x,y\n0.5,0\n")
    (job.folder / "d/old").mkdir()
    (job.folder / "d/old/c.csv").write_text("x,y\n0.5,0\n")
    done = job.tutti("init", "d", "--target", "y", "-o", "first.yaml")
    assert "leaves out [b.jsonl, old/c.csv, test.csv]" in done.stderr


def test_sets_in_folders_take_nested_tables_and_name_a_missing_shard(job):
    for name in ("TrainData/a/p-0-of-2.csv", "../far/q.csv", "val/r.csv", "extra/s.csv"):
        (job.folder / "d" / name).parent.mkdir(parents=True)
        (job.folder / "d" / name).write_text("x,y\n" + "0.5,0\n1.5,1\n" * 10)
    (job.folder / "d/TrainData/b").symlink_to(job.folder / "far")
    done = job.tutti("init", "d", "--target", "y")
    assert "# 40 samples" in done.stdout
    assert 'leaves out [extra/s.csv, "the missing shard p-1-of-2"]' in done.stderr


def test_a_target_of_codes_with_zeros_in_front_is_classes(job):
    (job.folder / "t.csv").write_text("x,y\n" + "0.5,007\n1.5,012\n2.5,100\n" * 20)
    job.tutti("init", "t.csv", "--target", "y", "-o", "first.yaml")
    job.tutti("train", "first.yaml", "train.epochs=1")
    rows = job.tutti("predict", "runs/first", "t.csv").stdout.splitlines()
    assert {json.loads(row)["label"] for row in rows} <= {"007", "012", "100"}


def test_a_preview_does_not_replace_a_training_image(job):
    save_photos(job.folder / "photos")
    job.tutti("init", "photos", "-o", "first.yaml")
    photo = next((job.folder / "photos").rglob("*.*"))
    photo = photo.rename(photo.with_suffix(".png"))
    refusal = job.tutti("check", "first.yaml", "--preview", photo, status=2).stderr
    assert "part of the training set" in refusal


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


def test_whole_prices_are_a_quantity_and_grades_are_classes(job):
    rows = [f"2026-01-{i % 28 + 1};{i},125;{1 + i % 3};{1000 * i}" for i in range(60)]
    (job.folder / "t.csv").write_text("\n".join(["day;size;grade;price", *rows]))
    keys = ["t.csv", "--set", "drop=day", "--set", "decimal=comma"]
    grades = yaml.safe_load(job.tutti("init", *keys, "--target", "grade").stdout)
    assert (grades["model"]["outputs"], grades["loss"]) == (4, "cross_entropy")
    config, summary = start(job, *keys, "--target", "price")
    assert (config["model"]["outputs"], config["loss"]) == (1, "mse")
    assert summary["eval"]["rmse"] < 2000

    (job.folder / "new.csv").write_text("size:grade\n30.125:1")
    keys = ["--set", "separator=':'", "--set", "decimal=point"]
    price = json.loads(job.tutti("predict", "run", "new.csv", *keys).stdout)["value"]
    assert price == pytest.approx(30_000, abs=3000)
    assert "'missing'" in job.tutti("predict", "run", "t.csv", "--set=missing=0", status=2).stderr
    assert "masks" in job.tutti("predict", "run", "t.csv", "-o", "out", status=2).stderr


def test_the_test_set_is_left_alone_where_there_is_one_for_validation(job):
    (job.folder / "sales/notes").mkdir(parents=True)
    for name in ("train", "val", "test"):
        (job.folder / f"sales/{name}.csv").write_text("a,kind\n1,x\n2,y")
    data = yaml.safe_load(job.tutti("init", "sales", "--target", "kind").stdout)["data"]
    assert (data["train"]["path"], data["eval"]["path"]) == ("sales/train.csv", "sales/val.csv")


def test_a_class_may_be_called_train_and_images_of_any_size_are_predicted_on(job):
    save_photos(job.folder / "photos")
    (job.folder / "photos/cat").rename(job.folder / "photos/train")
    start(job, "photos")
    Image.new("RGB", (50, 31), (200, 50, 50)).save(job.folder / "wide.png")
    assert json.loads(job.tutti("predict", "run", "wide.png").stdout)["label"] == "train"
    (job.folder / "photos/train").rename(job.folder / "trains")
    assert "only one class" in job.tutti("init", "photos", status=2).stderr


@pytest.mark.parametrize(
    ("levels", "outputs"), [([0, 255], 2), ([0, 1, 2, 255], 3), ([0, 128, 255], 256)]
)
def test_white_in_masks_is_the_object_or_else_a_border(job, levels, outputs):
    for folder in ("images", "masks"):
        (job.folder / "scenes" / folder).mkdir(parents=True)
        for i in range(10):
            pixels = np.random.default_rng(i).choice(levels, (16, 16)).astype(np.uint8)
            Image.fromarray(pixels).save(job.folder / "scenes" / folder / f"{i}.png")
    assert start(job, "scenes", settings=["train.steps=1"])[0]["model"]["outputs"] == outputs


def test_sets_are_told_by_a_word_of_their_names(job):
    save_photos(job.folder / "scenes/seg_train")
    save_photos(job.folder / "scenes/seg_test")
    data = yaml.safe_load(job.tutti("init", "scenes").stdout)["data"]
    assert (data["train"]["path"], data["eval"]["path"]) == ("scenes/seg_train", "scenes/seg_test")
    save_photos(job.folder / "scenes/train_extra")
    assert "could be the training set" in job.tutti("init", "scenes", status=2).stderr

    (job.folder / "sales").mkdir()
    for name in ("train", "holdout", "sample_submission"):
        (job.folder / f"sales/{name}.csv").write_text("a,kind\n1,x\n2,y")
    text = job.tutti("init", "sales", "--target", "kind").stdout
    data = yaml.safe_load(text)["data"]
    assert (data["train"]["path"], data["eval"]["path"]) == ("sales/train.csv", "sales/holdout.csv")
    assert "Left out: [sample_submission.csv]" in text


@pytest.mark.parametrize("targets", [[-1, 1], [1200, 3400]])
def test_whole_numbers_that_are_no_class_numbers_are_not_guessed_at(job, targets):
    np.save(job.folder / "train_y.npy", np.resize(targets, 96))
    assert "number classes from 0" in job.tutti("init", ".", status=2).stderr


def test_arrays_of_bytes_are_images(job):
    np.save(job.folder / "train_x.npy", np.zeros((96, 8, 8), np.uint8))
    assert start(job, ".", settings=["train.steps=1"])[0]["model"]["name"] == "cnn"


def test_the_arrays_of_a_folder_and_then_a_sweep(job):
    assert start(job, ".")[0]["model"] == {"name": "mlp", "outputs": 3}
    assert job.tutti("sweep", "first.yaml", "train.epochs=1").stdout.count("finished") == 3
    job.tutti("train", "first.yaml", "train.epochs=1")
    assert job.tutti("report", "runs/first").stdout.count("finished") == 4


def test_it_overwrites_nothing_and_says_what_it_knows(job):
    (job.folder / "first.yaml").write_text("mine")
    assert "exists" in job.tutti("init", ".", "-o", "first.yaml", status=2).stderr
    assert (job.folder / "first.yaml").read_text() == "mine"
    assert "folder of images for each class" in job.tutti("init", "first.yaml", status=2).stderr


def test_a_table_whose_only_feature_is_an_identifier_is_refused_by_that_columns_name(job):
    rows = "".join(f"user{i}@example.org,{i % 2}\n" for i in range(200))
    (job.folder / "t.csv").write_text("email,y\n" + rows)
    assert "without 'email'" in job.tutti("init", "t.csv", "--target", "y", status=2).stderr


@pytest.mark.parametrize(
    ("names", "are_parts"),
    [
        (["train", "train_clean"], False),
        (["data", "data (1)"], False),
        (["sales_v1", "sales_v2"], False),
        (["raw_data", "Copy of data"], False),
        (["train", "train2"], True),
        (["2021_cleaned", "2022_cleaned"], True),
        (["sales.jan", "sales.feb"], True),
        (["niger", "nigeria"], True),
        (["jan", "feb"], True),
        (["2021.1", "2021.2"], True),
    ],
)
def test_versions_of_a_table_are_not_joined(job, names, are_parts):
    (job.folder / "data").mkdir()
    for name in names:
        (job.folder / f"data/{name}.csv").write_text("x,y\n" + "0.5,a\n0.7,b\n" * 5)
    result = job.tutti("init", "data", "--target", "y", status=0 if are_parts else 2)
    assert "20 samples" in result.stdout if are_parts else "versions of" in result.stderr


def test_points_of_the_compass_are_classes(job):
    points = ["North", "East", "South", "West", "North East", "North West", "South East"]
    (job.folder / "t.csv").write_text("x,y\n" + "".join(f"0.5,{y}\n" for y in points * 5))
    assert "outputs: 7" in job.tutti("init", "t.csv", "--target", "y").stdout
