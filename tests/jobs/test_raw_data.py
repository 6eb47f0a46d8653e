"""Whole jobs on raw files: training, skipping, resuming, checking and predicting."""

import io
import json
import os
import shutil

import numpy as np
import pytest
from build_folder import has_sanitizers
from data_files import encoded, fashion_mnist, photo, refusal, write, write_in_every_format
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors

NAMES = ["blue", "green", "red"]


def write_photos(folder, count, seed=0):
    """Of different sizes, and each a little tinted with its class's colour."""
    random = np.random.default_rng(seed)
    for i in range(count):
        pixels = np.array(photo(*random.integers(30, 60, size=2), seed=seed + i)) * 0.8
        pixels[..., 2 - i % 3] += 25
        write(folder / f"{NAMES[i % 3]}/{i:03}.jpg", encoded(pixels.astype(np.uint8), "JPEG"))


@pytest.fixture
def photos(job):
    write_photos(job.folder / "photos", 100)
    job.config["data"] = {
        "train": {"format": "image_folder", "path": "photos"},
        "transforms": [
            {"name": "random_resized_crop", "size": 8},
            "horizontal_flip",
            "standardize",
        ],
    }
    return job.folder / "photos"


def predict(job, *arguments, status=0):
    """With nothing but the model's file."""
    if (job.folder / "run").exists():
        shutil.move(job.folder / "run/model.onnx", job.folder / "alone.onnx")
        shutil.rmtree(job.folder / "run")
    done = job.tutti("predict", "alone.onnx", *arguments, status=status)
    return [json.loads(line) for line in done.stdout.splitlines()] if status == 0 else done.stderr


def test_every_format_trains_to_the_same_weights(job):
    images, labels = fashion_mnist("t10k", 600)
    # A folder's samples come class by class.
    order = np.argsort(labels, kind="stable")
    job.config["model"]["outputs"] = 10
    runs = []
    for name, keys in write_in_every_format(job.folder, images[order], labels[order]).items():
        job.config["data"] = {"train": {"format": name} | keys, "eval_fraction": 0.2}
        runs.append(job.train("optimizer.lr=0.02", "train.epochs=4", ranks=2, output=name))
    assert runs[0].summary()["eval"]["accuracy"] > 0.55
    for run in runs[1:]:
        run.assert_same_weights(runs[0])


def test_one_truncated_jpeg_among_a_hundred(job, photos):
    bad = photos / "green/040.jpg"
    write(bad, bad.read_bytes()[:-100])
    assert "green/040.jpg: the JPEG data is cut short" in job.train(ranks=2, status=2).log
    checked = job.start(job.command("check")).finish(2)
    assert "green/040.jpg: the JPEG data is cut short" in checked.stdout
    assert "34  34.3%  class 0, blue" in checked.stdout

    job.config["data"] |= {"on_error": "skip", "eval": job.config["data"]["train"]}
    run = job.train(ranks=3, output="skipping")
    assert (run.summary()["eval"]["count"], run.summary()["skipped_samples"]) == (99, 1)
    assert (run.path / "skipped.txt").read_text().startswith(f"{bad}: the JPEG data is cut short")
    assert run.log.count("skipped 1 bad sample") == 1
    run.assert_same_weights(job.train(output="alone"), 1e-5)


def test_a_pipe_that_is_named_as_an_image_is_a_bad_sample(job, photos):
    os.mkfifo(photos / "blue/0.jpg")
    assert "blue/0.jpg: it is not a regular file" in job.train(status=2).log
    assert job.train("data.on_error=skip", output="skipping").summary()["skipped_samples"] == 1


def test_a_resumed_run_on_images_is_as_an_unbroken_one(job, photos):
    whole = job.train("train.steps=11", output="whole", ranks=2)
    job.train("train.steps=4", ranks=2)
    job.train("train.steps=11", ranks=2).assert_same_weights(whole)


def test_the_export_alone_labels_raw_images_as_evaluation_did(job, photos):
    write_photos(job.folder / "val", 60, seed=1000)
    job.config["data"]["eval"] = {"format": "image_folder", "path": "val"}
    evaluation = job.train().summary()["eval"]
    shutil.rmtree(photos)
    rows = predict(job, "val")
    hits = [row["source"].split("/")[1] == row["label"] for row in rows]
    assert len(hits) == 60
    assert 0.4 < np.mean(hits) == pytest.approx(evaluation["accuracy"])
    again = json.loads(job.tutti("eval", "alone.onnx", "job.yaml").stdout)
    assert again == pytest.approx(evaluation, rel=1e-4)
    [one] = predict(job, rows[7]["source"])
    assert one["probability"] == pytest.approx(rows[7]["probability"], rel=1e-4)
    assert "job.yaml: this is not a JPEG" in predict(job, "job.yaml", status=2)


def test_check_draws_an_augmented_batch(job, photos):
    job.start([*job.command("check", "train.batch_size=9"), "--preview", "batch.png"]).finish()
    picture = np.array(Image.open(job.folder / "batch.png"))
    assert picture.shape == (30, 30, 3)
    # The photos' levels lie around 110, which standardisation must not have changed.
    assert picture[1:9, 1:9].mean() == pytest.approx(110, abs=35)
    assert picture.min() > 0


def test_masks_are_checked_trained_on_and_predicted(job):
    random = np.random.default_rng(0)
    for i in range(32):
        labels = np.kron(random.integers(3, size=(2, 2)), np.ones((12, 12))).astype(np.uint8)
        write(job.folder / f"masks/{i}.png", encoded(labels))
        write(
            job.folder / f"images/{i}.jpg", encoded(np.eye(3, dtype=np.uint8)[labels] * 255, "JPEG")
        )
    job.config |= {
        "model": {"name": "unet", "channels": [4, 8], "outputs": 3},
        "loss": {"name": "cross_entropy", "class_axis": 1},
        "optimizer": {"name": "adamw", "lr": 0.03},
        "data": {
            "train": {"format": "image_pairs", "images": "images", "masks": "masks"},
            "transforms": [{"name": "resize", "size": 16}, "horizontal_flip"],
        },
    }
    assert ".png: the label 2 is outside" in job.train("model.outputs=2", status=2).log
    job.train("train.epochs=25")
    [row] = predict(job, "images/31.jpg", "-o", "out")
    mask = Image.open(io.BytesIO((job.folder / row["mask"]).read_bytes()))
    assert (np.array(mask) == np.kron(labels[::12, ::12], np.ones((12, 12)))).mean() > 0.9
    assert sum(row["pixels"].values()) == 24 * 24


def test_a_standardised_target_is_measured_and_predicted_in_its_own_units(job):
    random = np.random.default_rng(0)
    areas, towns = random.uniform(30, 200, size=300), random.choice(["Ayr", "Bath"], size=300)
    prices = 3000 * areas + 1e5 * (towns == "Bath")
    rows = [f"{a},{t},{p}" for a, t, p in zip(areas, towns, prices, strict=True)]
    write(job.folder / "train.csv", "\n".join(["area,town,price", *rows[:250]]))
    write(job.folder / "test.csv", "\n".join(["area,town,price", *rows[250:]]))
    job.config |= {"model": {"name": "mlp", "hidden": [16], "outputs": 1}, "loss": "mse"}
    job.config["data"] = {
        "train": {"format": "csv", "path": "train.csv", "target": "price"},
        "eval": {"format": "csv", "path": "test.csv"},
        "transforms": ["standardize"],
    }
    run = job.train(
        "data.train.standardize_target=true", "optimizer.lr=0.02", "train.epochs=5", ranks=2
    )
    evaluation = run.summary()["eval"]
    job.tutti("export", "run", "-o", "run/model.onnx")
    new = [f"{t};{a}".replace(".", ",") for a, t in zip(areas[250:], towns[250:], strict=True)]
    write(job.folder / "new.csv", "\r\n".join(["Town;Area", *new]))
    errors = [row["value"] for row in predict(job, "new.csv")] - prices[250:]
    assert 100 < np.abs(errors).mean() == pytest.approx(evaluation["mae"], rel=1e-3)
    assert np.sqrt(np.square(errors).mean()) == pytest.approx(evaluation["rmse"], rel=1e-3)
    assert evaluation["rmse"] < prices.std() / 10


def test_a_launched_job_reads_a_table_without_a_header_and_predicts_on_one(job):
    inputs, labels = job.samples(96)
    np.savetxt(job.folder / "t.csv", np.column_stack([inputs, labels]), "%.4f", ";")
    np.savetxt(job.folder / "new.csv", inputs, "%.4f", ",")
    source = {"format": "csv", "path": "t.csv", "header": False, "target": 9}
    job.config["data"] = {"train": source, "eval": source, "transforms": ["standardize"]}
    job.start([*job.command("launch"), "-n", "2"]).finish()
    accuracy = job.run().summary()["eval"]["accuracy"]
    hits = [row["class"] for row in predict(job, "new.csv")] == labels
    assert 0.6 < hits.mean() == pytest.approx(accuracy)


def test_columns_without_a_header_may_not_shift(job):
    inputs, labels = job.samples(32)
    np.savetxt(job.folder / "t.csv", np.column_stack([labels, inputs]), "%.4f", ",")
    np.savetxt(job.folder / "new.csv", inputs, "%.4f", ",")
    source = {"format": "csv", "path": "t.csv", "header": False, "target": 1, "drop": 9}
    job.config["data"] = {"train": source}
    job.train()
    assert (
        "has 8 columns, and the training" in job.tutti("predict", "run", "new.csv", status=2).stderr
    )


@pytest.mark.parametrize("form", ["csv", "lines"])
def test_a_file_of_texts_is_read_as_it_is_laid_out(job, form):
    texts = ["good film", "text", "bad film"] * 4
    rows = "".join(f"{'ab'[len(text) % 2]}\t{text}\n" for text in texts)
    (job.folder / "t.txt").write_text("y\ttext\n" * (form == "csv") + rows)
    keys = {"text": "text", "target": "y"} if form == "csv" else {}
    job.config["data"] = {"train": {"format": form, "path": "t.txt", **keys}}
    job.config["model"] = {"name": "text_cnn", "outputs": 2}
    job.train()
    (job.folder / "bare.txt").write_text("\n".join(texts))
    (job.folder / "one.csv").write_text("\n".join(["text", *texts]))

    def probabilities(file):
        return [row["probability"] for row in predict(job, file)]

    assert probabilities("t.txt") == probabilities("bare.txt")
    if form == "csv":
        assert probabilities("one.csv") == probabilities("bare.txt")
    else:
        assert "is a table" in predict(job, "one.csv", status=2)


@pytest.mark.parametrize(
    ("row", "keys"),
    [
        ("{text},{label}", {"label": "last", "separator": ",", "skip_lines": 1}),
        ("__label__{label} {text}", {"separator": " "}),
        ("{label}.0\t{text}", {}),
        ("{label}\t{text}\n%", {"divider": "%"}),
    ],
)
def test_labelled_lines_are_predicted_on_as_their_bare_texts_are(job, row, keys):
    texts = ["good film", "dull, long", "bad film"] * 4
    rows = [row.format(text=text, label=len(text) % 2) for text in texts]
    (job.folder / "t.txt").write_text("\n".join(["text,y"] * keys.get("skip_lines", 0) + rows))
    (job.folder / "bare.txt").write_text("\n".join(texts))
    job.config["data"] = {"train": {"format": "lines", "path": "t.txt", **keys}}
    job.config["model"] = {"name": "text_cnn", "outputs": 2}
    job.train()
    labelled, bare = (
        [one["probability"] for one in predict(job, f)] for f in ("t.txt", "bare.txt")
    )
    assert labelled == bare
    assert len(bare) == len(texts)


def test_texts_to_predict_on_lose_neither_a_first_number_nor_a_first_line(job):
    texts = ["10 good", "20 good", "30 good"]
    (job.folder / "new.txt").write_text("\n".join(texts))
    (job.folder / "t.txt").write_text("0 10 good\n1 20 bad\n" * 8)
    job.config["data"] = {"train": {"format": "lines", "path": "t.txt", "separator": " "}}
    job.config["model"] = {"name": "text_cnn", "outputs": 2}
    job.train()
    assert len({row["probability"] for row in predict(job, "new.txt")}) == len(texts)

    for name in "ab":
        (job.folder / f"{name}.txt").write_text("title\n" + f"{name} text\n" * 8)
    source = {"format": "lines", "path": ["a.txt", "b.txt"], "label": "file", "skip_lines": 1}
    job.config["data"] = {"train": source}
    job.train("--restart")
    assert len(predict(job, "new.txt")) == len(texts)


def test_labels_to_predict_on_may_be_unknown_but_not_lack_in_one_line(job):
    (job.folder / "t.txt").write_text("y\ttext\n" + "a\tgood\nb\tbad\n" * 8)
    job.config["data"] = {"train": {"format": "lines", "path": "t.txt", "skip_lines": 1}}
    job.config["model"] = {"name": "text_cnn", "outputs": 2}
    job.train()
    (job.folder / "new.txt").write_text("y\ttext\n?\tgood\n\tbad\n")
    assert [row["probability"] for row in predict(job, "new.txt")] == pytest.approx(
        [row["probability"] for row in predict(job, "t.txt")[:2]]
    )
    (job.folder / "new.txt").write_text("y\ttext\na\tgood\nb\tbad\nso so\n")
    assert "new.txt:4: no tab" in predict(job, "new.txt", status=2)


def test_a_line_whose_label_is_nan_is_left_out_and_counted(job):
    (job.folder / "t.txt").write_text("0.0\tgood\n1.0\tbad\nnan\tso so\n" * 8)
    job.config["data"] = {"train": {"format": "lines", "path": "t.txt"}}
    job.config["model"] = {"name": "text_cnn", "outputs": 2}
    assert job.train().summary()["data"]["data.train"] == {"rows left out for lack of a target": 8}


def test_the_export_carries_its_tokenizer(job):
    words = ["[PAD]", "[UNK]", "[CLS]", "good", "bad", "film", "a", "very"]
    tokenizer = Tokenizer(models.WordPiece({word: i for i, word in enumerate(words)}))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A", None, [("[CLS]", 2)])
    tokenizer.save(str(job.folder / "tokenizer.json"))
    rows = [
        f"a {'very ' * (i % 11)}{words[3 + i % 2]} film,{['up', 'down'][i % 2]}" for i in range(88)
    ]
    write(job.folder / "t.csv", "\n".join(["review,verdict", *rows]))
    source = {"format": "csv", "path": "t.csv", "text": "review", "target": "verdict"}
    job.config["data"] = {"train": source | {"tokenizer": "tokenizer.json", "buckets": [8, 16]}}
    job.config["model"] = {"name": "text_cnn", "vocabulary": 8, "outputs": 2}
    assert "t.csv:2: the token 6 is outside" in job.train("model.vocabulary=6", status=2).log
    job.train("optimizer.name=adamw", "optimizer.lr=0.01", "train.epochs=5", ranks=2)
    (job.folder / "tokenizer.json").unlink()
    write(job.folder / "new.txt", "a very bad film\n\na very very very very very very good film\n")
    assert [row["label"] for row in predict(job, "new.txt")] == ["down", "up"]
    assert [row["label"] for row in predict(job, "t.csv")] == ["up", "down"] * 44


def test_a_million_sparse_features(job):
    random = np.random.default_rng(0)
    rows = [
        f"{2 * (i % 2) - 1} {1 + i % 2}:1 "
        + " ".join(f"{j}:0.1" for j in sorted(random.integers(3, 10**6, size=i % 20)))
        for i in range(200)
    ]
    write(job.folder / "a.svm", "\n".join(rows))
    job.config["data"] = {"train": {"format": "libsvm", "path": "a.svm", "sparse": True}}
    job.config["model"] = {"name": "sparse_mlp", "hidden": [], "outputs": 2}
    job.train("optimizer.momentum=0", ranks=2)
    job.tutti("export", "run", "-o", "run/model.onnx")
    assert [row["class"] for row in predict(job, "a.svm")] == [0, 1] * 100


@pytest.mark.skipif(has_sanitizers(), reason="they take memory of their own")
def test_peak_memory_is_the_ranks_and_not_its_parents(job):
    ballast = np.ones(400 << 20, dtype=np.uint8)
    assert 10 << 20 < job.train().summary()["peak_rss_bytes"] < ballast.nbytes


@pytest.mark.skipif(has_sanitizers(), reason="they keep freed memory for a while")
@pytest.mark.parametrize("name", ["webdataset", "recordio", "csv"])
def test_memory_does_not_grow_with_streamed_data(job, name):
    """The larger run reads over 25 MB more, far above the tenth of a rank's memory that it may."""
    noise = np.random.default_rng(0).integers(256, size=(40, 280, 280), dtype=np.uint8)
    images = noise[:, :90, :90] if name == "csv" else noise
    keys = write_in_every_format(job.folder, images, np.arange(40, dtype=np.uint8) % 3)[name]
    job.config["model"]["hidden"] = []
    peaks = []
    for copies in (1, 10):
        job.config["data"] = {"train": {"format": name} | keys | {"path": [keys["path"]] * copies}}
        run = job.train("train.batch_size=4", "optimizer.lr=1e-5", output=f"run{copies}")
        peaks.append(run.summary()["peak_rss_bytes"])
    assert peaks[1] < 1.1 * peaks[0]


def test_lines_with_several_of_fasttexts_labels_are_refused(tmp_path):
    write(tmp_path / "t.txt", "__label__a how\n__label__b __label__c why\n")
    source = {"format": "lines", "path": "t.txt", "separator": " "}
    assert "t.txt:2: it has several labels" in refusal(tmp_path, source)
