"""`model.hf`, against what transformers and PEFT computed from the same folders."""

import csv
import json
import re
import shutil

import hf_cases as cases
import numpy as np
import onnxruntime
import pytest
import yaml
from conftest import ENVIRONMENT
from hf_jobs import VALUES, edit_json, generate, tensors_in, use_adapter, use_model, use_rows
from PIL import Image
from safetensors.numpy import save_file


def assert_as_recorded(run, name, start, result="model"):
    assert run.metrics("loss") == pytest.approx(VALUES[name]["losses"], 1e-4)
    moved = cases.changes(tensors_in(start), tensors_in(run.path / result))
    assert moved == pytest.approx(VALUES[name]["changes"], rel=1e-3, abs=2e-4)


def use_arrays(job, name):
    inputs, labels = cases.arrays(name)
    for key, array in (inputs | {"labels": labels}).items():
        np.save(job.folder / f"{key}.npy", array)
    files = {key: f"{key}.npy" for key in inputs}
    job.config["data"]["train"] = {"format": "npy", "inputs": files, "targets": "labels.npy"}
    return inputs, labels


def cross_entropy(logits, labels):
    logits, labels = logits[labels >= 0], labels[labels >= 0]
    return np.mean(np.log(np.exp(logits).sum(-1)) - logits[np.arange(len(labels)), labels])


@pytest.fixture
def llama(job):
    folder = use_model(job, "llama")
    use_rows(job, cases.chats())
    return folder


@pytest.mark.parametrize("name", cases.DECODERS)
def test_a_decoder_trains_and_writes_as_in_transformers(job, name):
    folder = use_model(job, name)
    use_rows(job, cases.chats())
    assert_as_recorded(job.train(), name, folder)
    assert generate(job, name) == VALUES[name]["texts"]


@pytest.mark.parametrize("name", cases.CLASSIFIERS)
def test_a_classifier_trains_as_in_transformers_and_exports_to_onnx(job, name):
    folder = use_model(job, name)
    inputs, labels = use_arrays(job, name)
    job.train("train.steps=1")
    job.tutti("export", "run", "-o", "net.onnx")
    batch = {key: array[cases.BATCH :] for key, array in inputs.items()}
    logits = onnxruntime.InferenceSession(job.folder / "net.onnx").run(None, batch)[0]
    second_loss = VALUES[name]["losses"][1]
    assert cross_entropy(logits, labels[cases.BATCH :]) == pytest.approx(second_loss, 1e-4)
    assert_as_recorded(job.train(), name, folder)


@pytest.mark.parametrize("name", ["llama", "qwen2", "gpt2"])
def test_a_decoder_in_onnx_takes_any_length(job, name):
    use_model(job, name)
    use_rows(job, cases.chats())
    job.train("optimizer.lr=0")
    job.tutti("export", "run", "-o", "net.onnx")
    session = onnxruntime.InferenceSession(job.folder / "net.onnx")
    spellings = [*cases.SPECIAL, *cases.LETTERS, "ab", "cd"]
    tokens = [0, spellings.index("a")]
    while len(tokens) < 26 and tokens[-1] not in (1, 3):
        tokens.append(session.run(None, {"input": np.array([tokens])})[0][0, -1].argmax())
    text = "".join(spellings[i] for i in tokens[2:] if len(cases.SPECIAL) <= i < len(spellings))
    assert text == VALUES[name]["texts"][0]


@pytest.mark.parametrize(
    ("ranks", "settings"),
    [
        (2, ["train.accumulate=2", "train.recompute=true"]),
        (3, ["sync.shard_parameters=true"]),
        (2, ["sync.shard_optimizer=true", "data.workers=2"]),
    ],
)
def test_any_split_of_the_batch_gives_the_same(job, llama, ranks, settings):
    assert_as_recorded(job.train(*settings, ranks=ranks), "llama", llama)


def test_documents_cannot_see_each_other(job, llama):
    use_rows(job, cases.documents(), "documents")
    assert_as_recorded(job.train(ranks=2), "documents", llama)


@pytest.mark.parametrize("shards", [[], ["sync.shard_parameters=true"]])
def test_an_adapter_of_peft_trains_on_as_in_peft(job, llama, shards):
    adapter = use_adapter(job)
    assert generate(job, "adapter") == VALUES["lora"]["texts"]
    job.train("train.steps=1", *shards, ranks=2)
    run = job.train(*shards, ranks=2)
    assert_as_recorded(run, "lora", adapter, "adapter")
    ours, theirs = (
        json.loads((f / "adapter_config.json").read_text()) for f in (run.path / "adapter", adapter)
    )
    assert (ours["r"], ours["lora_alpha"]) == (theirs["r"], theirs["lora_alpha"])
    assert all(".lora_" in name for name in run.weights())
    job.tutti("export", "run", "-o", "merged")
    assert generate(job, "merged") == generate(job, "run") == generate(job, "run/adapter")
    assert tensors_in(job.folder / "merged").keys() == tensors_in(llama).keys()


@pytest.mark.parametrize("settings", [[], ["sync.shard_parameters=true", "train.accumulate=2"]])
@pytest.mark.parametrize("name", ["dpo", "dpo_lora"])
def test_dpo_equals_a_plain_loop_and_resumes(job, llama, name, settings):
    start = use_adapter(job) if name == "dpo_lora" else llama
    use_rows(job, cases.preferences(), "preferences")
    job.config["task"]["beta"] = 0.5
    job.train("train.steps=1", *settings, ranks=2)
    run = job.train(*settings, ranks=2)
    assert_as_recorded(run, name, start, "adapter" if name == "dpo_lora" else "model")


def test_an_adapter_trained_on_4_bits_is_merged_into_the_original_weights(job, llama):
    job.config["model"] |= {"lora": {"rank": 2, "targets": ["q_proj"]}, "frozen_type": "nf4"}
    adapter = job.train().weights()
    job.tutti("export", "run", "-o", "merged")
    merged = tensors_in(job.folder / "merged")
    for name, weight in tensors_in(llama).items():
        change = adapter[f"{name}.lora_b"] @ adapter[f"{name}.lora_a"] if "q_proj" in name else 0
        np.testing.assert_allclose(merged[name], weight + change, 0, 1e-6)


def test_bf16_with_a_tiny_rate_moves_the_weights(job, llama):
    run = job.train("train.precision=bf16", "optimizer={name: adamw, lr: 1e-6, weight_decay: 0}")
    name = "model.layers.0.mlp.up_proj.weight"
    moved = np.abs(tensors_in(run.path / "model")[name] - tensors_in(llama)[name])
    assert 1e-6 < np.median(moved) < 3e-6


def test_positions_past_256_stay_apart_in_bf16(job, llama):
    random = np.random.default_rng(0)
    use_rows(job, [{"text": "".join(random.choice(list("efgh"), 500))}] * 6, "documents")
    exact = job.train("train.steps=1", output="exact")
    run = job.train("train.steps=1", "train.precision=bf16")
    assert run.metrics("loss") == pytest.approx(exact.metrics("loss"), 2e-3)
    assert run.metrics("gradient_norm") == pytest.approx(exact.metrics("gradient_norm"), 0.02)


def test_dropout_follows_the_sample(job):
    use_model(job, "gpt2")
    use_rows(job, cases.chats())
    job.config["model"]["config"] = {"attn_pdrop": 0.3, "resid_pdrop": 0.2, "embd_pdrop": 0.1}
    alone = job.train(output="alone")
    assert alone.metrics("loss")[0] != pytest.approx(VALUES["gpt2"]["losses"][0], 1e-3)
    job.train("train.accumulate=2", ranks=2).assert_same_weights(alone, 1e-5)


@pytest.mark.parametrize(
    "sync", ["{mode: local, period: 2}", "{mode: diloco, period: 2}", "{compression: topk}"]
)
def test_lora_learns_in_other_sync_modes(job, llama, sync):
    job.config["model"]["lora"] = {"rank": 4}
    job.config["optimizer"] = {"lr": 0.02}
    losses = job.train(f"sync={sync}", "train.steps=20", ranks=2).metrics("loss")
    assert sum(losses[-2:]) < 0.9 * sum(losses[:2])


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"model_type": "mamba"}, "'mamba'"),
        ({"rope_scaling": {"type": "longrope", "factor": 2}}, "'longrope'"),
        ({"rope_scaling": {"type": "linear", "factor": 2, "mscale": 2}}, "mscale"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"attn_logit_softcapping": 50}, "attn_logit_softcapping"),
        ({"hidden_act": "mish"}, "'mish'"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"num_hidden_layers": 1}, "model.layers.1"),
        ({"tie_word_embeddings": False}, "lm_head.weight"),
        ({"num_attention_heads": 0}, "num_attention_heads"),
    ],
)
def test_what_tutti_lacks_is_refused_by_name(job, llama, keys, named):
    edit_json(llama / "config.json", **keys)
    assert named in job.train(status=2).log
    assert not (job.folder / "run").exists()


def test_a_missing_shard_is_named(job):
    shard = sorted(use_model(job, "mistral").glob("model-*"))[1]
    use_rows(job, cases.chats())
    shard.unlink()
    assert shard.name in job.train(status=2).log


def test_a_plan_needs_only_the_config_and_so_does_training_from_scratch(job, llama):
    count = sum(tensor.size for tensor in tensors_in(llama).values())
    for file in llama.iterdir():
        if file.name != "config.json":
            file.unlink()
    edit_json(llama / "config.json", vocab_size=256)
    plan = json.loads(job.tutti(*job.command("check", "--json")[1:]).stdout)
    assert plan["parameters"] == count + (256 - cases.VOCABULARY) * 16
    assert "model.reinitialize" in job.train(status=2).log
    assert len(job.train("model.reinitialize='*'").metrics("loss")) == cases.STEPS


def test_a_changed_base_is_noticed_and_a_whole_model_outlives_its_base(job, llama):
    job.train(output="whole")
    job.train("model.lora.rank=2")
    expected = generate(job, "whole")
    save_file({k: v * 2 for k, v in tensors_in(llama).items()}, llama / "model.safetensors")
    assert "has changed" in job.tutti("export", "run", "-o", "out", status=2).stderr
    assert "model.hf" in job.train("model.lora.rank=2", "train.steps=3", status=2).log
    shutil.rmtree(llama)
    assert generate(job, "whole") == expected


def test_a_repository_is_found_in_the_cache(job, llama, monkeypatch):
    repository = job.folder / "hub/models--owner--tiny"
    shutil.copytree(llama, repository / "snapshots/abc")
    shutil.copytree(cases.FOLDER / "gpt2", repository / "snapshots/older")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("abc")
    monkeypatch.setitem(ENVIRONMENT, "HF_HOME", str(job.folder))
    run = job.train("model={hf: owner/tiny, lora: {rank: 2}}")
    assert run.metrics("loss")[0] == pytest.approx(VALUES["llama"]["losses"][0], 1e-4)
    adapter = json.loads((run.path / "adapter/adapter_config.json").read_text())
    assert adapter["base_model_name_or_path"] == "owner/tiny"
    assert "hf download" in job.train("model.hf=owner/other", output="other", status=2).log


def test_an_export_replaces_no_folder_of_the_users(job, llama):
    job.train()
    for _ in range(2):
        job.tutti("export", "run", "-o", "out", "--dtype=fp16", "--shard-size=4KB")
    assert {tensor.dtype.name for tensor in tensors_in(job.folder / "out").values()} == {"float16"}
    (job.folder / "out/notes.txt").write_text("mine")
    for folder in ("out", "llama", "."):
        assert "name another folder" in job.tutti("export", "run", "-o", folder, status=2).stderr
    (job.folder / "run/model/notes.txt").write_text("mine")
    job.train("train.steps=3")
    assert (job.folder / "run/model.1/notes.txt").read_text() == "mine"
    (job.folder / "other/model").mkdir(parents=True)
    assert "would be replaced" in job.train(output="other", status=2).log


@pytest.mark.parametrize("cause", ["zero", "equal to another", "no template"])
def test_a_token_that_the_base_never_trained_must_train_under_lora(job, llama, cause):
    job.config["model"]["lora"] = {"rank": 2}
    tensors = tensors_in(llama)
    table = tensors["model.embed_tokens.weight"]
    if cause == "no template":
        (llama / "chat_template.jinja").rename(job.folder / "mine.jinja")
        job.config["data"]["train"]["chat_template"] = "mine.jinja"
    else:
        table[3] = 0 if cause == "zero" else table[4]
    save_file(tensors, llama / "model.safetensors")
    assert "model.train: [model.embed_tokens.weight]" in job.train(status=2).log
    run = job.train("model.train=[model.embed_tokens.weight]")
    trained = tensors_in(run.path / "adapter")["base_model.model.model.embed_tokens.weight"]
    assert np.abs(trained[3] - table[3]).max() > 1e-3


def test_a_decoder_classifies_by_the_last_token_that_is_not_its_padding(job):
    """transformers does so whatever the mask says, as when the EOS that ends a text also pads."""
    folder = use_model(job, "llama_scores")
    inputs, _ = use_arrays(job, "llama_scores")
    np.save(job.folder / "attention_mask.npy", np.ones_like(inputs["attention_mask"]))
    assert_as_recorded(job.train(), "llama_scores", folder)


def test_an_exported_tokenizer_pads_and_cuts_as_its_model_was_trained(job):
    folder = use_model(job, "llama_scores")
    edit_json(folder / "tokenizer_config.json", pad_token="<|unused|>", truncation_side="left")
    (job.folder / "texts.tsv").write_text("0\tabc\n1\tdefg h\n2\tq\n" * 2)
    job.config["data"]["train"] = {"format": "lines", "path": "texts.tsv", "buckets": [4]}
    config = json.loads((job.train().path / "model/tokenizer_config.json").read_text())
    expected = {"pad_token": "</s>", "truncation_side": "left", "model_max_length": 4}
    assert {key: config[key] for key in expected} == expected


def test_a_kept_classifier_follows_the_datas_order_of_classes(job):
    folder = use_model(job, "roberta")
    (job.folder / "texts.tsv").write_text("x\tabc\ny\tdefg h\nz\tq\n" * 2)
    job.config["data"]["train"] = {"format": "lines", "path": "texts.tsv"}
    edit_json(folder / "config.json", id2label={"0": "z", "1": "x", "2": "y"})
    run = job.train("optimizer.lr=0")
    name = "classifier.out_proj.weight"
    assert (tensors_in(run.path / "model")[name] == tensors_in(folder)[name][[1, 2, 0]]).all()
    assert json.loads((run.path / "model/config.json").read_text())["id2label"]["2"] == "z"
    edit_json(folder / "config.json", id2label={"0": "a", "1": "x", "2": "y"})
    assert "model.head" in job.train(output="other", status=2).log


def test_class_weights_go_by_name_where_the_classes_have_two_orders(job):
    folder = use_model(job, "roberta")
    (job.folder / "texts.tsv").write_text("x\tabc\ny\tdefg h\nz\tq\n")
    job.config["data"]["train"] = {"format": "lines", "path": "texts.tsv"}
    edit_json(folder / "config.json", id2label={"0": "z", "1": "x", "2": "y"})
    assert "by name" in job.train("loss.class_weights=[1, 0, 0]", status=2).log
    assert "no such class" in job.train("loss.class_weights={w: 2}", status=2).log
    job.config["data"]["eval"] = job.config["data"]["train"]
    scores = job.train("loss.class_weights={x: 0, y: 0}", "optimizer.lr=0").summary()
    table = job.tutti("predict", "run", "texts.tsv", "--format", "csv").stdout
    odds = float(list(csv.DictReader(table.splitlines()))[2]["probability_z"])
    assert scores["eval"]["loss"] == pytest.approx(-np.log(odds), rel=1e-4)


def test_a_later_stage_may_train_what_a_checkpoint_left_to_its_base(job):
    folder = use_model(job, "llama")
    use_rows(job, cases.chats())
    first = job.train("model.freeze='*.mlp'", "train.steps=1", output="first")
    run = job.train(f"model.weights={first.checkpoints()[1]}", "optimizer.lr=0")
    for name, tensor in run.weights().items():
        assert (tensor == (tensors_in(folder) if ".mlp." in name else first.weights())[name]).all()


def test_a_classifiers_adapter_keeps_the_bases_order_of_classes(job):
    folder = use_model(job, "roberta")
    (job.folder / "texts.tsv").write_text("x\tabc\ny\tdefg h\nz\tq\n" * 2)
    job.config["data"]["train"] = {"format": "lines", "path": "texts.tsv"}
    labels = {"0": "z", "1": "x", "2": "y"}
    edit_json(folder / "config.json", id2label=labels)
    job.train("optimizer.lr=0", "model.lora={rank: 2}", output="first")
    run = job.train("optimizer.lr=0", "model.hf=first/adapter")
    name = "classifier.out_proj.weight"
    assert (run.weights()[name] == tensors_in(folder)[name][[1, 2, 0]]).all()
    stored = tensors_in(run.path / "adapter")[f"base_model.model.{name}"]
    assert (stored == tensors_in(folder)[name]).all()
    assert json.loads((run.path / "adapter/id2label.json").read_text()) == labels
    (job.folder / "texts.tsv").write_text("a\tabc\ny\tdefg h\nz\tq\n" * 2)
    assert "other classes" in job.train("model.hf=first/adapter", output="other", status=2).log
    job.train("model.hf=first/adapter", "model.skip_weights=classifier.out_proj", output="other")


@pytest.mark.parametrize("suffix", ["jsonl", "conll"])
def test_a_words_label_goes_to_its_first_token(job, suffix):
    use_model(job, "bert")
    random = np.random.default_rng(0)
    sentences = [[str(w) for w in random.choice(["ab", "efg", "h"], 5)] for _ in range(12)]
    tags = {"ab": "O", "efg": "B-PLACE", "h": "I-PLACE"}
    rows = [{"tokens": words, "ner_tags": [tags[word] for word in words]} for words in sentences]
    cases.write_rows(job.folder / "ner.jsonl", rows)
    lines = ["".join(f"{word} x {tags[word]}\r\n" for word in words) for words in sentences]
    (job.folder / "ner.conll").write_text("-DOCSTART- O\n\n# id = 1\n" + "\n".join(lines))
    job.config["model"]["head"] = {"outputs": 3}
    job.config["data"]["train"] = {"format": "tagged", "path": f"ner.{suffix}"}
    job.config["data"]["eval"] = job.config["data"]["train"]
    job.train("optimizer.lr=0", "train.steps=1", output="start")
    job.tutti("export", "start", "-o", "net.onnx")
    session = onnxruntime.InferenceSession(job.folder / "net.onnx")
    spellings = [*cases.SPECIAL, *cases.LETTERS, "ab"]
    logits, labels = [], []
    for words in sentences[: cases.BATCH]:
        pieces = [[" ", *([word] if word == "ab" else word)] for word in words]
        ids = np.array([[0, *(spellings.index(piece) for each in pieces for piece in each)]])
        batch = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        starts = np.cumsum([1, *map(len, pieces[:-1])])
        logits.append(session.run(None, batch)[0][0, starts])
        labels += [sorted(tags.values()).index(tags[word]) for word in words]
    logits, labels = np.concatenate(logits), np.array(labels)
    assert job.run("start").metrics("loss") == pytest.approx([cross_entropy(logits, labels)], 1e-4)

    def labels_from(run):
        lines = job.tutti("predict", run, f"ner.{suffix}").stdout.splitlines()
        return [json.loads(line)["labels"] for line in lines]

    assert labels_from("start")[0] == [sorted(tags.values())[i] for i in logits[:5].argmax(1)]

    def entities(tagged):
        initials = " ".join("".join(tag[0] for tag in sentence) for sentence in tagged)
        return {match.span() for match in re.finditer("[BI]I*", initials)}

    run = job.train("optimizer={name: adam, lr: 0.01}", "train.steps=8", "eval.metrics=[f1]")
    found, right = entities(labels_from("run")), entities(row["ner_tags"] for row in rows)
    assert found & right and found != right
    f1 = 2 * len(found & right) / (len(found) + len(right))
    assert run.summary()["eval"]["f1"] == pytest.approx(f1)


def test_images_are_prepared_as_the_folder_says(job):
    folder = use_model(job, "vit")
    keys = {"size": {"height": 8, "width": 8}, "image_mean": [0.2] * 3, "image_std": [0.4] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(keys))
    for shade, name in enumerate(["cat", "dog"]):
        (job.folder / "pets" / name).mkdir(parents=True)
        for i in range(10):
            Image.new("RGB", (12 + i, 9), (100 * shade + i,) * 3).save(
                job.folder / f"pets/{name}/{i}.png"
            )
    job.tutti("init", "vit", "pets", "-o", "pets.yaml")
    job.tutti("train", "pets.yaml", "train.epochs=1")
    job.tutti("export", "runs/pets", "-o", "net.onnx")
    pixels = np.full((1, 3, 8, 8), (103 / 255 - 0.2) / 0.4, np.float32)
    odds = np.exp(
        onnxruntime.InferenceSession(job.folder / "net.onnx").run(None, {"pixel_values": pixels})[0]
    )
    record = json.loads(job.tutti("predict", "runs/pets", "pets/dog/3.png").stdout)
    assert record["probabilities"] == pytest.approx(odds[0] / odds.sum(), 1e-4)

    resize = "{name: resize, size: [8, 8]}"
    own = (
        f"data.transforms=[{resize}, horizontal_flip, random_erasing]",
        f"data.eval_transforms=[{resize}]",
    )
    job.tutti("train", "pets.yaml", "train.epochs=1", "output=own", *own)
    stored = yaml.safe_load((job.folder / "own/config.yaml").read_text())["data"]
    assert stored["transforms"][2]["std"] == stored["eval_transforms"][1]["std"] == [0.4] * 3
    job.tutti(
        "train", "pets.yaml", "output=other", f"data.transforms=[{resize}, standardize]", own[1]
    )
    stored = yaml.safe_load((job.folder / "other/config.yaml").read_text())["data"]
    assert stored["eval_transforms"][1]["name"] == "standardize"
