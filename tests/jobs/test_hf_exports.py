"""An exported folder means to transformers what the run means to `tutti predict`."""

import json

import numpy as np
import pytest
from hf_jobs import edit_json, tensors_in, use_model
from PIL import Image
from sentencepiece import SentencePieceTrainer
from tokenizers import Tokenizer, models, pre_tokenizers


def use_table(job, name, columns, rows, outputs, loss, **keys):
    folder = use_model(job, name)
    (job.folder / "t.csv").write_text(f"text,{columns}\n" + f"abc,{rows[0]}\nde f,{rows[1]}\n" * 4)
    source = {"format": "csv", "path": "t.csv", "text": "text", "target": columns.split(",")}
    job.config["data"]["train"] = source | keys
    job.config["model"]["head"] = {"outputs": outputs}
    job.config["loss"] = loss
    return folder


def use_images(job, transforms):
    folder = use_model(job, "vit")
    keys = {"size": {"height": 8, "width": 8}, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(keys))
    for shade, name in enumerate("abc"):
        (job.folder / "photos" / name).mkdir(parents=True)
        Image.new("RGB", (12, 10), (100 * shade, 9, 0)).save(job.folder / f"photos/{name}/0.png")
    job.config["data"] = {"train": {"format": "image_folder", "path": "photos"}}
    job.config["data"]["transforms"] = transforms


def exported(run, name):
    return json.loads((run.path / "model" / name).read_text())


@pytest.mark.parametrize(
    ("columns", "rows", "loss", "labels", "problem"),
    [
        ("y", ["good", "bad"], "binary_cross_entropy", ["good"], "multi_label"),
        ("y", [1, 0], "hinge", ["LABEL_1"], "multi_label"),
        ("rude,dull", ["1,1", "0,1"], "binary_cross_entropy", ["rude", "dull"], "multi_label"),
        ("yes,no", ["1,0", "0,1"], "cross_entropy", ["yes", "no"], "single_label"),
        ("y", [0.5, 2.5], "mse", ["LABEL_0"], "regression"),
    ],
)
def test_the_config_says_what_each_output_means(job, columns, rows, loss, labels, problem):
    use_table(job, "bert", columns, rows, len(labels), loss)
    config = exported(job.train(), "config.json")
    assert list(config["id2label"].values()) == labels
    assert config["problem_type"].removesuffix("_classification") == problem
    job.config["model"] = {"hf": "run/model"}
    assert exported(job.train(output="on"), "config.json")["id2label"] == config["id2label"]


@pytest.mark.parametrize("kind", ["hf", "safetensors"])
def test_a_folder_that_is_written_again_keeps_its_permissions(job, kind):
    use_table(job, "bert", "y", ["a", "b"], 2, "cross_entropy")
    run = job.train()
    export = ("export", "run", "--format", kind, "-o", "out")
    job.tutti(*export)
    folders = [run.path / "model", job.folder / "out"]
    modes = dict.fromkeys(folders, 488)
    modes |= {file: 0o640 for folder in folders for file in folder.iterdir()}
    for path, mode in modes.items():
        path.chmod(mode)
    if kind == "hf":  # Then the old folder is moved aside.
        (run.path / "model/README.md").write_text("mine")
    job.train("train.steps=9")
    job.tutti(*export)
    assert {path: path.stat().st_mode & 0o777 for path in modes} == modes


def test_an_export_does_not_replace_the_result_of_another_run(job):
    job.train()
    job.train(output="other")
    job.tutti("export", "run", "-o", "run/model.onnx")
    own = max((job.folder / "run/checkpoints").glob("step-*"))
    job.tutti("export", f"{own}/", "-o", "run/model.onnx")
    assert "another run" in job.tutti("export", "run", "-o", "other/model.onnx", status=2).stderr


def test_an_export_does_not_replace_the_weights_of_the_base_model(job):
    folder = use_table(job, "bert", "y", ["a", "b"], 2, "cross_entropy")
    job.train()
    log = job.tutti("export", "run", "-o", folder / "model.safetensors", status=2).stderr
    assert "the run started from" in log


def test_numbered_labels_are_refused_where_the_outputs_are_named_by_other_numbers(job):
    use_table(job, "bert", "y", [0, 1], 2, "cross_entropy")
    config = json.loads((job.train().path / "model/config.json").read_text())
    config |= {"id2label": {"0": "-1", "1": "0"}, "label2id": {"-1": 0, "0": 1}}
    folder = job.folder / "run/model"
    (folder / "config.json").write_text(json.dumps(config))
    job.config["model"] = {"hf": str(folder)}
    assert "calls the output 0 '-1'" in job.train(output="on", status=2).log
    job.train("model.refit=true", output="on")


def test_a_regression_model_trains_on_with_its_own_loss(job):
    use_table(job, "bert", "y", [0.0, 1.0], 1, "mse")
    expected = job.train("optimizer.lr=0").metrics("loss")
    job.config["model"] = {"hf": "run/model"}
    del job.config["loss"]
    run = job.train("optimizer.lr=0", output="on")
    assert run.metrics("loss") == pytest.approx(expected, 1e-5)
    job.train("optimizer.lr=0", "model.lora={rank: 2}", output="lora")
    run = job.train("optimizer.lr=0", "model.hf=lora/adapter", output="again")
    assert run.metrics("loss") == pytest.approx(expected, 1e-5)


def test_a_tokenizer_of_no_class_still_gives_types_and_pads(job):
    folder = use_table(job, "bert", "y", ["a", "b"], 2, "cross_entropy")
    (folder / "tokenizer_config.json").write_text('{"padding_side": "left"}')
    config = exported(job.train(), "tokenizer_config.json")
    assert config["model_input_names"] == ["input_ids", "attention_mask", "token_type_ids"]
    assert (config["pad_token"], config["padding_side"]) == ("</s>", "right")


def test_the_tokenizer_of_tagged_words_puts_a_blank_before_each(job):
    folder = use_model(job, "bert_tokens")
    tokenizer = Tokenizer(models.BPE({"<pad>": 0, "a": 1, "Ġ": 2, "Ġa": 3}, [("Ġ", "a")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text("{}")
    (job.folder / "t.conll").write_text("a X\na Y\na Z\n\n" * 4)
    job.config["data"]["train"] = {"format": "tagged", "path": "t.conll"}
    job.config["model"]["head"] = {"outputs": 3}
    written = Tokenizer.from_file(str(job.train().path / "model/tokenizer.json"))
    assert written.encode(["a", "a"], is_pretokenized=True).tokens == ["Ġa", "Ġa"]


def export_decoder(job, **keys):
    (job.folder / "t.txt").write_text("the cat sat on the mat\n" * 40)
    sizes = {"vocabulary": 256, "depth": 1, "width": 16, "heads": 2, "context": 8}
    job.config["model"] = {"name": "llama"} | sizes
    job.config["data"] = {"train": {"format": "text", "path": "t.txt", "sequence_length": 8} | keys}
    job.config["train"] = {"steps": 1, "batch_size": 2}
    job.train()
    job.tutti("export", "run", "-o", "out", "--format", "hf")
    return job.folder / "out"


def test_bytes_are_exported_as_a_tokenizer(job):
    written = Tokenizer.from_file(str(export_decoder(job) / "tokenizer.json"))
    text = "".join(map(chr, range(0x250))) + " 😀"
    assert written.encode(text).ids == list(text.encode())
    assert written.decode(list(text.encode()), skip_special_tokens=False) == text
    assert written.encode("a", "b").ids == list(b"a\nb")


def test_a_sentencepiece_model_is_exported_as_it_is(job):
    with (job.folder / "s.model").open("wb") as file:
        SentencePieceTrainer.train(
            sentence_iterator=iter(["the cat sat on the mat"]), model_writer=file, vocab_size=13
        )
    folder = export_decoder(job, tokenizer="s.model", add_bos=True)
    assert (folder / "tokenizer.model").read_bytes() == (job.folder / "s.model").read_bytes()
    config = json.loads((folder / "tokenizer_config.json").read_text())
    assert config["tokenizer_class"] == "SentencePieceBackend"
    assert (config["special_tokens_pattern"], config["bos_token"]) == ("bos", "<s>")


@pytest.mark.parametrize("result", ["model", "adapter"])
def test_the_last_layer_gives_targets_in_their_own_units(job, result):
    use_table(job, "bert", "y", [90.0, 10.0], 1, "mse", standardize_target=True)
    if result == "adapter":
        job.config["model"]["lora"] = {"rank": 2}
    run = job.train()
    ours = {
        k.removeprefix("base_model.model."): v for k, v in tensors_in(run.path / result).items()
    }
    weight, bias = (run.tensors()[f"classifier.{part}"] for part in ("weight", "bias"))
    np.testing.assert_allclose(ours["classifier.weight"], weight * 40, 1e-5)
    np.testing.assert_allclose(ours["classifier.bias"], bias * 40 + 50, 1e-5)


def test_the_image_processor_has_the_runs_transforms(job):
    normalize = {"name": "normalize", "mean": [0.1, 0.2, 0.3], "std": 0.25}
    crop = {"name": "random_crop", "size": 8}
    use_images(job, [{"name": "resize", "size": 9}, crop, "horizontal_flip", normalize])
    keys = exported(job.train(), "preprocessor_config.json")
    assert (keys["size"], keys["crop_size"]) == ({"shortest_edge": 9}, {"height": 8, "width": 8})
    assert (keys["image_mean"], keys["image_std"]) == ([0.1, 0.2, 0.3], 0.25)
    job.config["data"]["transforms"] = [{"name": "resize", "size": [8, 8]}]
    edit_json(job.folder / "vit/preprocessor_config.json", do_normalize=False)
    assert not exported(job.train(output="plain"), "preprocessor_config.json")["do_normalize"]


def test_the_image_processor_of_the_base_is_followed_and_kept(job):
    use_images(job, None)
    del job.config["data"]["transforms"]
    keys = {"size": {"shortest_edge": 9}, "resample": 3, "do_center_crop": True}
    edit_json(job.folder / "vit/preprocessor_config.json", crop_size=8, **keys)
    run = job.train()
    assert exported(run, "preprocessor_config.json").items() >= keys.items()
    resize, crop, _ = exported(run, "tutti_preparation.json")["transforms"]
    assert (resize["interpolation"], crop["rounding"]) == ("bicubic", "down")
    edit_json(job.folder / "vit/preprocessor_config.json", resample=1)
    assert "bicubically" in job.train(output="other", status=2).log


def test_a_table_of_grey_images_gets_the_processors_steps_too(job):
    use_images(job, None)
    Image.new("L", (12, 10), 7).save(job.folder / "grey.png")
    (job.folder / "t.csv").write_text("file,y\ngrey.png,a\ngrey.png,b\ngrey.png,c\n")
    job.config["data"] = {"train": {"format": "csv", "path": "t.csv", "image": "file"}}
    job.config["data"]["train"]["target"] = "y"
    processor = job.folder / "vit/preprocessor_config.json"
    keys = {"size": 9, "do_center_crop": True, "crop_size": 8}
    edit_json(processor, image_processor_type="CLIPImageProcessor", **keys)
    written = exported(job.train(), "preprocessor_config.json")
    assert (written["size"], written["image_std"]) == ({"shortest_edge": 9}, [0.5] * 3)
    edit_json(processor, image_processor_type="ConvNextImageProcessor")
    assert "ConvNextImageProcessor" in job.train(output="other", status=2).log


@pytest.mark.parametrize("cause", ["standardize_target", "resize"])
def test_a_run_that_no_folder_can_hold_writes_onnx(job, cause):
    if cause == "resize":
        use_images(job, [{"name": "center_crop", "size": 10}, {"name": "resize", "size": 8}])
    else:
        folder = use_table(job, "llama", "y", [90.0, 10.0], 1, "mse", standardize_target=True)
        edit_json(folder / "config.json", pad_token_id=1)
    run = job.train()
    assert cause in run.log
    assert not (run.path / "model").exists()
    job.tutti("predict", "run", "photos/a" if cause == "resize" else "t.csv")
    assert cause in job.tutti("export", "run", "-o", "out", status=2).stderr


def test_a_lone_output_without_a_problem_type_is_a_number(job):
    use_table(job, "bert", "y", [0.5, 2.5], 1, "mse")
    config = job.train().path / "model/config.json"
    edit_json(config, problem_type=None)
    job.config["model"] = {"hf": "run/model"}
    del job.config["loss"]
    assert exported(job.train(output="on"), "config.json")["problem_type"] == "regression"
