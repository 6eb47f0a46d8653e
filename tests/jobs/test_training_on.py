"""Training on from any result of tutti keeps what its inputs and outputs mean, or is refused."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from hf_jobs import edit_json, tensors_in, use_model
from onnx_models import make, use
from PIL import Image
from safetensors.numpy import load_file

FILES = ["onnx", "checkpoint", "safetensors", "shards"]
FOLDERS = ["model", "adapter"]
STANDARD_TARGET = "data.train.standardize_target=true"
NORMALIZE = "data.transforms=[{name: normalize, mean: 1, std: 2}]"


def make_table():
    draw = np.random.default_rng(0)
    frame = pd.DataFrame(draw.normal(size=(90, 2)) * [1, 9], columns=["a", "b"])
    frame["kind"] = draw.choice(["p", "q", "r"], 90)
    frame["k"] = np.digitize(frame.a, [-0.5, 0.5])
    frame["y"] = np.array(["ant", "bee", "cat"])[frame.k]
    frame["text"] = np.array(["abc", "de f", "g"])[frame.k]
    return frame.assign(v=1000 + 50 * frame.a, w=frame.b - 7)


TABLE = make_table()
FEWER = TABLE[(TABLE.y != "ant") & (TABLE.kind != "p")][TABLE.columns[::-1]]


def train_first(job, source, *overrides, target="y"):
    """After this run, the job starts from its result, and leaves that as it is."""
    TABLE.to_csv(job.folder / "t.csv", index=False)
    data = {"format": "csv", "path": "t.csv", "target": target}
    outputs = 3 if target in ("y", "k") else len(target)
    if target not in ("y", "k"):
        job.config["loss"] = "mse"
    if source in FILES:
        job.config["model"] = {"name": "mlp", "hidden": [8], "outputs": outputs}
        data["drop"] = [name for name in ("k", "y", "v", "w", "text") if name not in target]
        job.config["data"] = {"train": data, "transforms": ["standardize"]}
    else:
        use_model(job, "bert")
        job.config["model"]["head"] = {"outputs": outputs}
        if source == "adapter":
            job.config["model"]["lora"] = {"rank": 2}
        data["text"] = "text"
        job.config["data"]["train"] = data
    start_from(job, source, job.train(*overrides, output="first"))
    data["path"] = "new.csv"


def start_from(job, source, run):
    if source == "onnx":
        job.config["model"] = {"onnx": "first/model.onnx"}
    elif source in FOLDERS:
        job.config["model"] = {"hf": f"first/{source}"}
    elif source == "checkpoint":
        job.config["model"]["weights"] = str(run.checkpoints()[max(run.checkpoints())])
    else:
        name = "w.safetensors" if source == "safetensors" else "w.safetensors.index.json"
        job.tutti("export", "first", "-o", name)
        job.config["model"]["weights"] = name
    job.config["optimizer"] = {"name": "sgd", "lr": 0}


def train_on(job, frame, *overrides, **keys):
    frame.to_csv(job.folder / "new.csv", index=False)
    return job.train(*overrides, **keys)


def predictions(job, run, file="t.csv"):
    lines = job.tutti("predict", run, file).stdout.splitlines()
    return pd.json_normalize([json.loads(line) for line in lines])


def assert_same_predictions(job, first="first", file="t.csv"):
    ours, expected = (predictions(job, run, file) for run in ("run", first))
    pd.testing.assert_frame_equal(ours, expected, rtol=1e-5, atol=1e-4, check_dtype=False)


@pytest.mark.parametrize("source", FILES + FOLDERS)
@pytest.mark.parametrize(
    ("target", "first", "then"),
    [
        ("y", [], []),
        ("v", [STANDARD_TARGET], [STANDARD_TARGET]),
        (["v", "w"], [STANDARD_TARGET], [STANDARD_TARGET, "data.train.target=[w, v]"]),
    ],
)
def test_a_part_of_the_table_in_another_order_means_the_same(job, source, target, first, then):
    train_first(job, source, *first, target=target)
    train_on(job, FEWER, *then)
    assert_same_predictions(job)


@pytest.mark.parametrize("source", FOLDERS)
@pytest.mark.parametrize(("first", "then"), [([STANDARD_TARGET], []), ([], [STANDARD_TARGET])])
def test_a_folder_trains_on_with_or_without_standardised_targets(job, source, first, then):
    train_first(job, source, *first, "optimizer.lr=1e-5", target="v")
    train_on(job, FEWER, *then)
    assert_same_predictions(job)


@pytest.mark.parametrize("source", ["onnx", "checkpoint"])
@pytest.mark.parametrize(
    ("target", "first", "then", "cause"),
    [
        ("y", [], ["data.transforms=[]"], "trained with 'standardize'"),
        ("y", [], [NORMALIZE], "trained with 'standardize'"),
        ("y", [NORMALIZE], [], "in place of their own normalisation"),
        ("y", [NORMALIZE], [NORMALIZE.replace("2", "3")], "in place of their own normalisation"),
        ("y", ["data.transforms=[]"], [], "trained without 'standardize'"),
        ("w", [], [STANDARD_TARGET], "trained without standardize_target"),
        ("w", [STANDARD_TARGET], [], "predicts standardised targets"),
        ("k", [], ["data.train.target=y", "data.train.drop=[k, v, w, text]"], "are numbers"),
        ("y", [], ["data.train.drop=[k, v, b, text]"], "features: [a, b, kind]"),
    ],
)
def test_another_meaning_is_refused_until_a_key_says_so(job, source, target, first, then, cause):
    train_first(job, source, *first, target=target)
    assert cause in train_on(job, TABLE, *then, status=2).log
    train_on(job, TABLE, *then, "model.refit=true")


@pytest.mark.parametrize("source", ["onnx", "checkpoint", "model"])
@pytest.mark.parametrize("more", ["data.balance=true", "data.split.by=stratified"])
def test_samples_that_the_model_knows_are_not_set_aside(job, source, more):
    split = ("data.eval_fraction=0.2", more)
    train_first(job, source, *split)
    assert "another split or none" in train_on(job, TABLE, "data.eval_fraction=0.3", status=2).log
    train_on(job, TABLE, *split, output="same")
    train_on(job, FEWER, *split, output="elsewhere")
    again = "model={onnx: elsewhere/model.onnx}", "data.eval_fraction=0.3"
    assert source != "onnx" or "another split" in train_on(job, TABLE, *again, status=2).log
    TABLE[5:].to_csv(job.folder / "t.csv", index=False)
    assert "an earlier version" in job.train(*split, "data.train.path=t.csv", status=2).log
    job.train("data.train.path=t.csv", "data.eval={format: csv, path: new.csv}")


@pytest.mark.parametrize(("first", "status"), [("time", 0), ("random", 2)])
def test_the_end_of_a_grown_set_is_new_only_after_a_split_by_time(job, first, status):
    (job.folder / "parts").mkdir()
    TABLE[:80].to_csv(job.folder / "parts/feb.csv", index=False)
    parts = "data.train.path=parts/*.csv"
    train_first(job, "onnx", parts, f"data.split.by={first}")
    TABLE[80:].to_csv(job.folder / "parts/mar.csv", index=False)
    job.train(parts, "data.split.by=time", "model.reinitialize=3", status=status)


@pytest.mark.parametrize(
    ("source", "key", "hidden", "last"),
    [
        ("onnx", "reinitialize", "1", "3"),
        ("onnx", "reinitialize", "3.bias", "'*'"),
        ("checkpoint", "skip_weights", "1.bias", "3"),
        ("safetensors", "skip_weights", "1", "3"),
        ("model", "reinitialize", "bert.pooler", "classifier"),
    ],
)
def test_only_a_new_last_layer_takes_new_classes(job, source, key, hidden, last):
    train_first(job, source)
    new = TABLE.replace("cat", "dog")
    assert "no class 'dog'" in train_on(job, new, status=2).log
    assert "no class 'dog'" in train_on(job, new, f"model.{key}={hidden}", status=2).log
    train_on(job, new, f"model.{key}={last}")
    train_on(job, new, "model.refit=true", output="refitted")


@pytest.mark.parametrize("source", ["onnx", "checkpoint"])
def test_the_record_reaches_every_rank_and_outlasts_its_file(job, source):
    train_first(job, source)
    job.config["data"]["eval_fraction"] = 0.2
    train_on(job, FEWER, ranks=2)
    shutil.rmtree(job.folder / "first/checkpoints")
    job.train("train.epochs=3")
    assert_same_predictions(job, "first/model.onnx")
    job.tutti("eval", "run")


def test_a_new_head_takes_new_classes_and_the_recorded_columns(job):
    train_first(job, "onnx")
    job.config["model"]["head"] = {"from": "output", "outputs": 2}
    table = TABLE.assign(y=np.where(TABLE.b > 0, "up", "down"))
    train_on(job, table, output="ordered")
    train_on(job, table[table.columns[::-1]])
    assert_same_predictions(job, "ordered")


def test_a_generative_model_takes_images_of_other_classes(job):
    for name in ("old/a", "old/b", "new/c", "new/d"):
        (job.folder / name).mkdir(parents=True)
        Image.new("L", (16, 16), 90).save(job.folder / name / "0.png")
    job.config["model"] = {"name": "vae"}
    job.config["data"] = {"train": {"format": "image_folder", "path": "old"}}
    job.config["train"] = {"steps": 2, "batch_size": 2}
    start_from(job, "safetensors", job.train(output="first"))
    job.train("data.train.path=new")


def test_gaps_that_only_the_new_data_has_are_filled(job):
    train_first(job, "onnx")
    train_on(job, TABLE.assign(b=TABLE.b.mask(TABLE.a > 1)), "data.train.missing=mean")
    assert_same_predictions(job)


@pytest.mark.parametrize(("refit", "evaluated"), [("false", [1, 2]), ("true", [0, 1, 2])])
def test_a_class_of_the_record_or_of_the_evaluation_set_is_averaged(job, refit, evaluated):
    train_first(job, "onnx", target="k")
    TABLE[TABLE.k.isin(evaluated)].to_csv(job.folder / "e.csv", index=False)
    job.config["data"]["eval"] = {"format": "csv", "path": "e.csv"}
    job.config["eval"] = {"metrics": ["f1", {"name": "f1", "average": "macro"}]}
    run = train_on(job, TABLE[TABLE.k > 0], f"model.refit={refit}")
    lines = (run.path / "metrics.jsonl").read_text().splitlines()
    scores = json.loads([line for line in lines if "f1_macro" in line][-1])
    assert scores["f1"] == scores["f1_macro"]


@pytest.mark.parametrize("source", ["onnx", "checkpoint"])
def test_libsvm_keeps_its_first_index_and_its_width(job, source):
    (job.folder / "t.svm").write_text("0 0:1 1:1\n1 2:1\n2 3:1\n" * 8)
    (job.folder / "new.svm").write_text("0 1:1\n1 2:1\n" * 12)
    job.config["model"] = {"name": "mlp", "outputs": 3}
    job.config["data"] = {"train": {"format": "libsvm", "path": "t.svm"}}
    start_from(job, source, job.train(output="first"))
    job.train("data.train.path=new.svm")
    assert_same_predictions(job, file="t.svm")
    (job.folder / "new.svm").write_text("0 1:1\n1 9:1\n" * 12)
    assert "model.refit" in job.train("data.train.path=new.svm", output="wider").log


def use_unsorted_classifier(job):
    """Its rows are for cat, ant and bee."""
    folder = use_model(job, "roberta")
    edit_json(folder / "config.json", id2label={"0": "cat", "1": "ant", "2": "bee"})
    TABLE.to_csv(job.folder / "t.csv", index=False)
    job.config["data"]["train"] = {"format": "csv", "path": "t.csv", "target": "y", "text": "text"}
    job.config["optimizer"] = {"name": "sgd", "lr": 0}
    return folder


@pytest.mark.parametrize("weights", ["roberta", "roberta/model.safetensors", "first/model"])
def test_the_weights_of_a_folder_have_its_own_order_of_classes(job, weights):
    folder = use_unsorted_classifier(job)
    job.train(output="first")
    run = job.train(f"model.weights={weights}")
    name = "classifier.out_proj.weight"
    assert (run.weights()[name] == tensors_in(folder)[name][[1, 2, 0]]).all()


def test_weights_for_other_classes_or_in_an_unknown_order_are_refused(job):
    other = shutil.copytree(use_unsorted_classifier(job), job.folder / "other")
    job.config["model"]["weights"] = "other/model.safetensors"
    edit_json(other / "config.json", id2label={"0": "dog", "1": "ant", "2": "bee"})
    assert "other classes" in job.train(status=2).log
    job.train("model.skip_weights=classifier.out_proj", output="skipped")
    (other / "config.json").unlink()
    assert "alphabetical" in job.train(output="bare", status=2).log
    job.train("model.refit=true", output="refitted")


@pytest.mark.parametrize("source", ["safetensors", "shards", "checkpoint"])
def test_exported_weights_have_the_bases_order_of_classes_and_train_on(job, source):
    folder = use_unsorted_classifier(job)
    start_from(job, source, job.train(output="first"))
    job.train()
    assert_same_predictions(job)
    job.tutti("export", "run", "-o", "again.safetensors")
    exported = load_file(job.folder / "again.safetensors")
    for name in ("classifier.out_proj.weight", "classifier.out_proj.bias"):
        assert (exported[name] == tensors_in(folder)[name]).all()


def test_the_weights_of_a_folder_need_its_tokenizer(job):
    other = shutil.copytree(use_unsorted_classifier(job), job.folder / "other")
    tokenizer = json.loads((other / "tokenizer.json").read_text())
    edit_json(
        other / "tokenizer.json", normalizer=None if tokenizer["normalizer"] else {"type": "NFD"}
    )
    job.train("data.train.tokenizer=other", output="first")
    job.config["model"]["weights"] = "first/model"
    assert "another tokenizer" in job.train(status=2).log
    job.train("data.train.tokenizer=first/model")
    assert_same_predictions(job)


@pytest.mark.parametrize("weights", ["checkpoint", "first/model"])
@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"model_max_length": 4}, "keeps 4 tokens"),
        ({"truncation_side": "left"}, "on the left"),
        ({"additional_special_tokens": ["de"], "split_special_tokens": True}, "other settings"),
    ],
)
def test_the_settings_of_a_tokenizer_are_part_of_it(job, weights, keys, cause):
    other = shutil.copytree(use_unsorted_classifier(job), job.folder / "other")
    edit_json(other / "tokenizer_config.json", **keys)
    start_from(job, "checkpoint", job.train("data.train.tokenizer=other", output="first"))
    if weights != "checkpoint":
        job.config["model"]["weights"] = weights
    assert cause in job.train(status=2).log
    job.train("data.train.tokenizer=first/model")
    assert_same_predictions(job)


@pytest.mark.parametrize(
    ("form", "key", "cause"),
    [
        ("npy", "data.transforms=[to_tensor]", "'to_tensor'"),
        ("image_folder", "data.transforms=[channels_last]", "'channels_last'"),
        ("image_folder", "data.train.alpha=ignore", "'alpha: "),
    ],
)
@pytest.mark.parametrize("is_added", [False, True])
def test_other_numbers_for_the_same_pixels_are_refused(job, form, key, cause, is_added):
    pixels = np.random.default_rng(0).integers(0, 255, (4, 4, 4, 4), dtype="uint8")
    np.save(job.folder / "x.npy", pixels)
    np.save(job.folder / "y.npy", np.arange(4) % 2)
    for i, image in enumerate(pixels):
        (job.folder / "photos" / "ab"[i % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(job.folder / "photos" / "ab"[i % 2] / f"{i}.png")
    files = {"inputs": "x.npy", "targets": "y.npy"} if form == "npy" else {"path": "photos"}
    job.config["model"] = {"name": "mlp", "outputs": 2}
    job.config["data"] = {"train": {"format": form} | files}
    job.config["train"] = {"steps": 2, "batch_size": 2}
    job.config["optimizer"] = {"name": "sgd", "lr": 0}
    first, then = ([], [key]) if is_added else ([key], [])
    start_from(job, "checkpoint", job.train(*first, output="first"))
    assert cause in job.train(*then, status=2).log
    job.train(*first)


def test_a_teacher_without_an_onnx_file_names_the_export(job):
    use_unsorted_classifier(job)
    job.train(output="first")
    job.config["task"] = {"name": "distill", "teacher": "first"}
    assert "tutti export" in job.train(status=2).log
    job.tutti("export", "first", "-o", "teacher.onnx")
    job.train("task.teacher=teacher.onnx")
    job.train("task.teacher=teacher.onnx", "model.hf=first/model", output="student")


def test_masks_may_lack_a_recorded_colour(job):
    colours = np.array([[0, 0, 0], [0, 200, 0], [200, 0, 0]], "uint8")
    for name, classes in {"all": [0, 1, 2, 2], "fewer": [0, 0, 2, 2]}.items():
        picture = Image.fromarray(colours[np.tile(np.repeat(classes, 2), (8, 1))])
        for part in ("images", "masks"):
            (job.folder / name / part).mkdir(parents=True)
            for i in range(2):
                picture.save(job.folder / name / part / f"{i}.png")

    def pairs(name):
        return {"format": "image_pairs", "images": f"{name}/images", "masks": f"{name}/masks"}

    layers = [{"name": "conv", "channels": 3, "size": 1}]
    job.config["model"] = {"name": "sequential", "layers": layers}
    job.config["data"] = {"train": pairs("all")}
    job.config["optimizer"] = {"name": "adam", "lr": 0.1}
    job.config["loss"] = {"name": "cross_entropy", "class_axis": 1}
    job.config["train"] = {"steps": 60, "batch_size": 2}
    start_from(job, "checkpoint", job.train(output="first"))
    job.config["data"] = {"train": pairs("fewer"), "eval": pairs("fewer")}
    assert job.train("eval.metrics=[accuracy]").summary()["eval"]["accuracy"] == 1


@pytest.mark.parametrize(("name", "last"), [("gpt2", "transformer.ln_f"), ("llama", "model.norm")])
def test_a_decoder_with_a_head_reads_tokenized_texts_whatever_their_padding(job, name, last):
    use_unsorted_classifier(job)
    job.config["data"]["train"]["tokenizer"] = "roberta"
    sizes = {"vocabulary": 1024, "depth": 1, "width": 16, "heads": 2, "context": 64}
    job.config["model"] = {"name": name, "head": {"from": last, "outputs": 3}} | sizes
    job.train()
    (job.folder / "alone.csv").write_text("text\nabc\n")
    (job.folder / "padded.csv").write_text("text\nabc\n" + "q z " * 10 + "\n")
    alone, padded = (predictions(job, "run", f) for f in ("alone.csv", "padded.csv"))
    alone, padded = (frame.select_dtypes("float")[:1] for frame in (alone, padded))
    assert not alone.empty
    pd.testing.assert_frame_equal(alone, padded, atol=1e-5)


def test_its_own_onnx_file_keeps_its_embeddings(job):
    train_first(job, "onnx", "data.train.max_one_hot=2", "data.eval_fraction=0.2")
    loss = json.loads(job.tutti("eval", "first/model.onnx").stdout)["loss"]
    assert loss == pytest.approx(job.run("first").summary()["eval"]["loss"], 1e-5)
    train_on(job, FEWER)
    assert_same_predictions(job)
    job.tutti("init", "new.csv", "first/model.onnx", "--target", "y", "-o", "then.yaml")
    assert "  # head:" in (job.folder / "then.yaml").read_text()


def test_an_onnx_classifier_keeps_the_order_of_the_config_beside_it(job):
    names = ["sadness", "joy", "anger"]
    labels = {str(i): name.upper() for i, name in enumerate(names)}
    (job.folder / "config.json").write_text(json.dumps({"id2label": labels}))
    table = pd.DataFrame(np.eye(3)[[0, 2] * 8], columns=list("abc"))
    table.assign(y=names[::2] * 8).to_csv(job.folder / "t.csv", index=False)
    use(job, make("output = MatMul(input, w)", {"w": 5 * np.eye(3, dtype="f")}, "float[N,3] input"))
    source = {"format": "csv", "path": "t.csv", "target": "y"}
    job.config["data"] = {"train": source, "eval": source}
    assert job.train("optimizer.lr=0").summary()["eval"]["accuracy"] == 1
    assert list(predictions(job, "run").label) == names[::2] * 8
    assert json.loads(job.tutti("eval", "net.onnx", "job.yaml").stdout)["accuracy"] == 1
    refitted = job.tutti("eval", "net.onnx", "job.yaml", "model.refit=true").stdout
    assert json.loads(refitted)["accuracy"] == 0
    sets = "data.train.label_separator=;", "loss=binary_cross_entropy"
    assert "target: [sadness, JOY, anger]" in job.train(*sets, status=2, output="sets").log


def test_numbers_stand_for_the_outputs_of_an_onnx_classifier(job):
    def name_outputs(names):
        (job.folder / "config.json").write_text(json.dumps({"id2label": dict(enumerate(names))}))

    for i, image in enumerate(np.eye(12, dtype=np.uint8) * 255):
        (job.folder / f"d/{i}").mkdir(parents=True)
        Image.fromarray(image.reshape(3, 4)).save(job.folder / f"d/{i}/0.png")
    body = "f = Flatten(input) output = MatMul(f, w)"
    use(job, make(body, {"w": np.eye(12, dtype="f")}, "float[N,1,3,4] input", "float[N,12] output"))
    name_outputs("abcdefghijkl")
    source = {"format": "image_folder", "path": "d", "channels": 1}
    job.config["data"] = {"train": source, "eval": source}
    assert job.train("optimizer.lr=0").summary()["eval"]["accuracy"] == 1
    name_outputs(sorted(map(str, range(12))))
    job.config["data"] = {}
    job.set_data("train", np.eye(12, dtype="f").reshape(12, 1, 3, 4), np.arange(12))
    assert "may be either" in job.train(status=2, output="numbers").log
