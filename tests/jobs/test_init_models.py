"""What `tutti init` writes for a trained model keeps what that has learnt."""

import json

import numpy as np
import onnx
import pandas as pd
import pytest
import yaml
from data_files import load
from first_files import save_classifier, save_photos, start
from hf_jobs import edit_json, use_model
from onnx_models import make
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

ONE_NUMBER = "float[N,1] input", "float[N,1] output"


def test_photos_and_a_pretrained_model_get_a_new_head(job):
    save_photos(job.folder / "photos", sides=(30, 45))
    save_classifier(job.folder / "net.onnx")
    config, _ = start(job, "photos", "net.onnx", settings=["optimizer.lr=0.03"])
    assert config["model"]["head"] == {"from": "/features: 1", "outputs": 2}
    lines = job.tutti("predict", "run/model.onnx", "photos/dog").stdout.splitlines()
    assert [json.loads(line)["label"] for line in lines] == ["dog"] * 20


@pytest.mark.parametrize(
    ("end", "classes", "head"),
    [("Sigmoid(z)", 2, None), ("Sigmoid(z)", 3, "h"), ("Squeeze(z, axis)", 3, "h")],
)
def test_a_new_head_replaces_the_last_layer_unless_one_score_will_do(job, end, classes, head):
    x = np.linspace(-1, 1, 120)
    labels = np.array(["a", "b", "c"])[np.arange(120) * classes // 120]
    pd.DataFrame({"x": x, "y": labels}).to_csv(job.folder / "t.csv", index=False)
    body = f"a = MatMul(input, w) h = Tanh(a) z = MatMul(h, v) output = {end}"
    output = "float[N] output" if "axis" in end else "float[N,1] output"
    model = make(body, {"w": (1, 8), "v": (8, 1), "axis": [1]}, "float[N,1] input", output)
    onnx.save(model, job.folder / "net.onnx")
    settings = ["optimizer.lr=0.1"]
    config, summary = start(job, "t.csv", "net.onnx", "--target", "y", settings=settings)
    assert config["model"].get("head", {}).get("from") == head
    assert summary["eval"]["accuracy"] > 0.9


def test_a_model_that_tutti_trained_keeps_its_standardisation(job):
    frame = pd.DataFrame({"x": np.arange(40.0) % 7, "y": pd.Categorical([10, 20] * 20)})
    frame.to_parquet(job.folder / "t.parquet")
    config, _ = start(job, "t.parquet", "--target", "y")
    assert config["loss"] == "cross_entropy"
    job.tutti("init", "t.parquet", "run/model.onnx", "--target", "y", "-o", "then.yaml")
    job.tutti("check", "then.yaml")
    then = yaml.safe_load((job.folder / "then.yaml").read_text())
    assert then["data"]["transforms"] == ["standardize"]


@pytest.mark.parametrize(("tokens", "tokenizer"), [(256, None), (300, "tokenizer.json")])
def test_text_goes_through_a_language_models_tokenizer(job, tokens, tokenizer):
    (job.folder / "a.txt").write_text("a b " * 200)
    words = Tokenizer(models.WordLevel({"a": 0, "b": 1}, "a"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.save(str(job.folder / "tokenizer.json"))
    ports = "int64[N,16] input", f"float[N,16,{tokens}] output"
    model = make("output = Gather(w, input)", {"w": (tokens, tokens)}, *ports)
    onnx.save(model, job.folder / "net.onnx")
    source = yaml.safe_load(job.tutti("init", "a.txt", "net.onnx").stdout)["data"]["train"]
    assert (source.get("tokenizer"), source["sequence_length"]) == (tokenizer, 16)


@pytest.mark.parametrize(
    ("first", "processor", "last"),
    [
        ("Identity(input)", None, "normalize"),
        ("Sub(input, half)", None, "to_tensor"),
        ("Mul(input, half)", None, "normalize"),
        ("Sigmoid(input)", None, "normalize"),
        ("Identity(input)", {"size": 8, "image_mean": [0.25] * 3, "image_std": [1] * 3}, 0.25),
    ],
)
def test_images_are_normalised_once_and_as_the_model_says(job, first, processor, last):
    body = f"s = {first} c = Conv(s, w) p = GlobalAveragePool(c) output = Flatten(p)"
    weights = {"w": (2, 3, 3, 3), "half": np.float32(0.5)}
    model = make(body, weights, "float[N,3,8,8] input", "float[N,2] output")
    onnx.save(model, job.folder / "net.onnx")
    if processor:
        (job.folder / "preprocessor_config.json").write_text(json.dumps(processor))
    save_photos(job.folder / "photos")
    config, _ = start(job, "photos", "net.onnx", settings=["train.steps=1"])
    step = config["data"]["transforms"][-1]
    assert last == (
        step if isinstance(step, str) else step["mean"][0] if processor else step["name"]
    )


def test_its_own_model_keeps_its_framing(job):
    save_photos(job.folder / "photos")
    start(job, "photos", settings=["train.steps=1"])
    then = yaml.safe_load(job.tutti("init", "photos", "run/model.onnx").stdout)
    resize, standardize = then["data"]["transforms"]
    assert (resize["name"], standardize) == ("resize", "standardize")


@pytest.mark.parametrize(
    ("labels", "known", "has_head"),
    [([0, 1, 2], None, False), (list("cab"), "abc", False), (list("abd"), "abc", True)],
)
def test_a_last_layer_stays_for_its_own_classes_alone(job, labels, known, has_head):
    table = pd.DataFrame({"x": np.linspace(0, 1, 30), "y": labels * 10})
    table.to_csv(job.folder / "t.csv", index=False)
    model = make("output = MatMul(input, w)", {"w": (1, 3)}, "float[N,1] input")
    onnx.save(model, job.folder / "net.onnx")
    if known:
        (job.folder / "config.json").write_text(json.dumps({"id2label": dict(enumerate(known))}))
    config, _ = start(job, "t.csv", "net.onnx", "--target", "y", settings=["train.steps=1"])
    assert ("head" in config["model"]) == has_head
    if has_head:
        refusal = job.tutti("check", "first.yaml", "model.head=null", status=2).stderr
        assert "spell them alike" in refusal
    elif not known:
        table.assign(y=table.y + 1).to_csv(job.folder / "t.csv", index=False)
        refusal = job.tutti("init", "t.csv", "net.onnx", "--target", "y", status=2).stderr
        assert "count from 1" in refusal


def test_a_hugging_face_classifier_keeps_the_layer_for_its_classes(job):
    use_model(job, "bert")
    job.config["model"]["head"] = {"outputs": 2}
    (job.folder / "t.csv").write_text("t,y\n" + "a b,up\nc d,down\n" * 10)
    job.config["data"]["train"] = {"format": "csv", "path": "t.csv", "text": "t", "target": "y"}
    job.train("train.steps=1")
    (job.folder / "run/model/tutti_preparation.json").unlink()  # As if transformers had saved it.
    for labels in ("up", "down"), ("UP", "Down"), (1, 0):
        (job.folder / "new.csv").write_text("t,y\n" + "b a,{}\nc d,{}\n".format(*labels) * 10)
        words = "new.csv", "run/model", "--text", "t", "--target", "y", "-o", f"{labels[1]}.yaml"
        job.tutti("init", *words)
        assert yaml.safe_load((job.folder / words[-1]).read_text())["model"] == {"hf": "run/model"}
        job.tutti("check", words[-1])


def test_its_own_classifier_stays_one_where_class_numbers_are_missing(job):
    table = pd.DataFrame({"x": np.linspace(0, 1, 40), "y": [0, 1, 2, 3] * 10})
    table.to_csv(job.folder / "t.csv", index=False)
    start(job, "t.csv", "--target", "y", settings=["train.steps=1"])
    for absent in 1, 3:
        table[table.y != absent].to_csv(job.folder / "new.csv", index=False)
        then = yaml.safe_load(
            job.tutti("init", "new.csv", "run/model.onnx", "--target", "y").stdout
        )
        assert (then["loss"], "head" in then["model"]) == ("cross_entropy", False)


def test_a_model_alone_names_the_arrays_that_it_needs(job):
    save_classifier(job.folder / "net.onnx")
    inputs, labels = job.samples(40, (3, 16, 16))
    np.save(job.folder / "x.npy", inputs)
    np.save(job.folder / "y.npy", labels)
    assert start(job, "net.onnx")[1]["eval"]["count"] == 4


def first_inputs(job, *words):
    job.tutti("init", *words, "-o", "first.yaml")
    data = yaml.safe_load((job.folder / "first.yaml").read_text())["data"]
    return load(job.folder, **data)["input"]


@pytest.mark.parametrize(
    ("first", "takes_levels"),
    [
        ("g = MatMul(input, grey) s = Div(g, white)", True),
        ("g = ReduceMean<axes=[3]>(input) m = Sub(g, ten) s = Div(m, ten)", True),
        ("g = MatMul(input, grey) u = Mul(g, white) s = Sub(u, ten)", False),
        ("g = MatMul(input, grey) s = Mul(g, gates)", False),
    ],
)
def test_levels_are_told_by_what_reaches_the_first_layer(job, first, takes_levels):
    body = f"{first} f = Flatten(s) output = MatMul(f, w)"
    weights = {"grey": np.float32([[0.3], [0.6], [0.1]]), "white": np.float32(255)}
    weights |= {"ten": np.float32(10), "gates": np.full((12, 12, 1), 0.01, "f"), "w": (144, 5)}
    onnx.save(
        make(body, weights, "float[N,12,12,3] input", "float[N,5] output"), job.folder / "n.onnx"
    )
    save_photos(job.folder / "photos")
    assert (first_inputs(job, "photos", "n.onnx").max() > 100) == takes_levels


@pytest.mark.parametrize(("mean", "deviation"), [(0, 1), (0.5, 0.5), (0, 1 / 255)])
@pytest.mark.parametrize("kind", ["files", "arrays"])
def test_a_classifier_gets_the_normalisation_that_it_was_trained_with(job, kind, mean, deviation):
    labels = np.arange(48) % 4
    images = np.broadcast_to(np.uint8(30 + 60 * labels)[:, None, None, None], (48, 4, 4, 3))
    inputs = (images / 255 - mean) / deviation
    # The scores are least squares: each class's centre is the nearest to its own images.
    centres = inputs[:4, 0, 0, 0]
    weights = {"w": np.float32(np.tile(2 * centres / 48, (48, 1))), "b": np.float32(-(centres**2))}
    body = "f = Flatten(input) output = Gemm(f, w, b)"
    model = make(body, weights, "float[N,3,4,4] input", "float[N,4] output")
    onnx.save(model, job.folder / "net.onnx")
    (job.folder / "d").mkdir()
    if kind == "arrays":
        np.save(job.folder / "d/x.npy", images)
        np.save(job.folder / "d/y.npy", labels)
    for i, label in enumerate(labels if kind == "files" else []):
        (job.folder / f"d/{label}").mkdir(exist_ok=True)
        Image.fromarray(images[i]).save(job.folder / f"d/{label}/{i}.png")
    given = first_inputs(job, "d", "net.onnx")
    assert np.unique(given) == pytest.approx(centres, rel=1e-5)
    job.tutti("check", "first.yaml")


@pytest.mark.parametrize("kind", ["table", "arrays"])
def test_a_regressor_of_ratings_stays_one(job, kind):
    x = np.float32(np.arange(40) % 5)
    model = make("output = MatMul(input, w)", {"w": np.ones((1, 1), "f")}, *ONE_NUMBER)
    onnx.save(model, job.folder / "net.onnx")
    (job.folder / "d").mkdir()
    np.save(job.folder / "d/x.npy", x[:, None])
    np.save(job.folder / "d/y.npy", np.int64(x))
    pd.DataFrame({"x": x, "y": np.int64(x)}).to_csv(job.folder / "t.csv", index=False)
    words = ["t.csv", "--target", "y"] if kind == "table" else ["d"]
    config, summary = start(job, *words, "net.onnx", settings=["train.steps=1"])
    assert (config["loss"], "head" in config["model"]) == ("mse", False)
    assert summary["eval"]["rmse"] < 1e-3


def test_float_labels_do_not_cost_a_model_its_two_outputs(job):
    model = make("output = MatMul(input, w)", {"w": (1, 2)}, ONE_NUMBER[0], "float[N,2] output")
    onnx.save(model, job.folder / "net.onnx")
    (job.folder / "d").mkdir()
    np.save(job.folder / "d/x.npy", np.ones((8, 1), "f"))
    np.save(job.folder / "d/y.npy", np.float32([0, 1] * 4))
    assert "save them as integers" in job.tutti("init", "d", "net.onnx", status=2).stderr


@pytest.mark.parametrize(
    ("outputs", "labels", "loss"),
    [
        (2, [0, 1], "cross_entropy"),
        (1, [0.5, 1.5], "mse"),
        (1, [1, 2, 3], "mse"),
        (1, [0, 1], "binary_cross_entropy"),
    ],
)
def test_a_hugging_face_model_without_names_keeps_its_last_layer(job, outputs, labels, loss):
    use_model(job, "bert")
    job.config["model"]["head"] = {"outputs": outputs}
    job.config["loss"] = loss
    table = pd.DataFrame({"t": ["a b", "c d", "b"] * 8, "y": labels * (24 // len(labels))})
    table.to_csv(job.folder / "t.csv", index=False)
    job.config["data"]["train"] = {"format": "csv", "path": "t.csv", "text": "t", "target": "y"}
    job.train("train.steps=1", output="base")
    (job.folder / "base/model/tutti_preparation.json").unlink()
    names = {i: f"LABEL_{i}" for i in range(outputs)}
    edit_json(job.folder / "base/model/config.json", id2label=names)
    words = "t.csv", "base/model", "--text", "t", "--target", "y"
    config, _ = start(job, *words, settings=["train.steps=1"])
    assert (config["model"], config["loss"]) == ({"hf": "base/model"}, loss)


def test_its_own_regressor_of_whole_numbers_stays_one_and_keeps_none(job):
    table = pd.DataFrame({"x": np.linspace(0, 1, 40), "y": 57710 + np.arange(40) * 7})
    table.to_csv(job.folder / "t.csv", index=False)
    job.config["data"]["train"] = {"format": "csv", "path": "t.csv", "target": "y"}
    run = job.train("loss=mse", "model.outputs=1", "optimizer.lr=0")
    assert not [file for file, content in run.files().items() if b'"57710"' in content]
    then = yaml.safe_load(job.tutti("init", "t.csv", "run/model.onnx", "--target", "y").stdout)
    assert (then["loss"], "head" in then["model"]) == ("mse", False)


def test_a_tagger_keeps_the_layer_for_its_tags(job):
    folder = use_model(job, "bert_tokens")
    edit_json(folder / "config.json", id2label={0: "O", 1: "B-X", 2: "I-X"})
    for inside, has_head in ("I-X", False), ("I-Y", True):
        (job.folder / "t.conll").write_text(f"a O\nb B-X\nc {inside}\n\n" * 4)
        config = yaml.safe_load(job.tutti("init", "bert_tokens", "t.conll").stdout)
        assert ("head" in config["model"]) == has_head
    words = "init", "bert_tokens", "t.conll", "--group", "user"
    assert "split a table" in job.tutti(*words, status=2).stderr
