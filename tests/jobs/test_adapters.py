"""LoRA and new heads on built-in networks. test_onnx_fine_tuning.py has them on ONNX files."""

import re

import numpy as np
import pytest
from onnx_models import loss_of
from safetensors.numpy import load_file, save_file

CONVOLUTIONS = [
    {"name": "conv", "channels": 4, "size": 3},
    "relu",
    {"name": "conv", "channels": 6, "size": 1, "groups": 2},
    "flatten",
    {"name": "linear", "outputs": 3},
]
TRANSFORMER = {"name": "gpt2", "vocabulary": 8, "width": 8, "depth": 1, "heads": 2}


def test_lora_takes_the_steps_that_numpy_takes(job):
    job.config["model"] = {
        "name": "mlp",
        "hidden": [],
        "outputs": 3,
        "lora": {"rank": 2, "alpha": 3},
    }
    job.config |= {"optimizer": {"name": "sgd", "lr": 0.2}, "train": {"steps": 4, "batch_size": 96}}
    first = job.train("optimizer.lr=0", output="first").tensors()
    w, bias, a, b = (
        first[f"1.{name}"] for name in ("weight", "bias", "weight.lora_a", "weight.lora_b")
    )
    x, labels = job.samples(96)
    for _ in range(4):
        odds = np.exp(x @ (w + 1.5 * b @ a).T + bias)
        whole = 1.5 * (odds / odds.sum(1, keepdims=True) - np.eye(3)[labels]).T @ x / 96
        a, b = a - 0.2 * b.T @ whole, b - 0.2 * whole @ a.T
    run = job.train(ranks=2)
    expected = first | {"1.weight.lora_a": a, "1.weight.lora_b": b}
    for name, tensor in run.tensors().items():
        np.testing.assert_allclose(tensor, expected[name], atol=1e-6, err_msg=name)
    job.tutti("export", "run", "-o", "merged.safetensors")
    merged = load_file(job.folder / "merged.safetensors")
    assert merged.keys() == {"1.weight", "1.bias"}
    np.testing.assert_allclose(merged["1.weight"], w + 1.5 * b @ a, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "is_text"),
    [
        ({"name": "sequential", "layers": CONVOLUTIONS, "lora": {"targets": "*.weight"}}, False),
        (TRANSFORMER | {"lora": {"rank": 2}}, True),
        ({"name": "lstm", "vocabulary": 8, "width": 8, "depth": 1, "lora": {"rank": 2}}, True),
    ],
)
def test_the_merged_export_computes_what_the_adapters_did(job, model, is_text):
    tokens = np.random.default_rng(0).integers(8, size=(32, 5))
    x, labels = (tokens, (tokens + 1) % 8) if is_text else job.samples(32, (2, 4, 4))
    for split in ("train", "eval"):
        job.set_data(split, x, labels)
    job.config |= {"model": model, "optimizer": {"name": "adam", "lr": 0.03}}
    first = job.train("optimizer.lr=0", output="first").tensors()
    run = job.train()
    for name, tensor in run.tensors().items():
        assert np.array_equal(tensor, first[name]) == (".lora_" not in name), name
    logits = run.predict(x).reshape(labels.size, -1)
    assert run.summary()["eval"]["loss"] == pytest.approx(loss_of(logits, labels.ravel()), 1e-5)


def test_lora_forms_no_gradient_of_the_weights_size(job):
    job.set_data("train", *job.samples(16, (512,)))
    job.config["model"] = {"name": "mlp", "hidden": [512] * 3, "outputs": 3}

    def gigaflops(*overrides):
        printed = job.start(job.command("check", *overrides)).finish().stdout
        return float(re.search(r"compute: (\S+) GFLOP", printed)[1])

    # Of a layer's three matmuls, two are left. The first layer has one of two.
    assert gigaflops("model.lora.rank=2") < 0.66 * gigaflops()


def test_a_new_head_pools_a_modules_output_and_what_lay_beyond_is_gone(job):
    x, labels = job.samples(32, (2, 4, 4))
    job.set_data("train", x, labels % 2)
    head = {"from": "1", "outputs": 2}
    job.config["model"] = {"name": "sequential", "layers": CONVOLUTIONS, "head": head}
    run = job.train()
    weights = run.tensors()
    assert weights.keys() == {"0.weight", "0.bias", "head.weight", "head.bias"}
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    features = np.einsum("nchwij,ocij->nhwo", windows, weights["0.weight"]) + weights["0.bias"]
    logits = np.maximum(features, 0).mean((1, 2)) @ weights["head.weight"].T + weights["head.bias"]
    np.testing.assert_allclose(run.predict(x), logits, atol=1e-5)
    assert "no module '7'" in job.train("model.head.from=7", output="other", status=2).log


def test_a_head_on_a_language_model_leaves_padding_out_and_trains_beside_lora(job):
    (job.folder / "texts.txt").write_text("a\tone\nb\tanother\n" * 8)
    job.config["data"] = {"train": {"format": "lines", "path": "texts.txt"}, "shuffle": False}
    head = {"from": "transformer.ln_f", "outputs": 2}
    job.config["model"] = TRANSFORMER | {"vocabulary": 256, "head": head, "lora": {"rank": 2}}
    run = job.train()
    run.assert_same_weights(job.train("data.train.buckets=[9]", output="shorter"), 1e-6)
    assert run.tensors("training").keys() >= {"optimizer.momentum.head.weight"}


@pytest.mark.parametrize("last", ["dropout", "instance_norm", {"name": "group_norm", "groups": 1}])
def test_a_head_finds_the_channels_of_a_sequence_behind_other_layers(job, last):
    job.set_data("train", *job.samples(16, (2, 9)))
    layers = [{"name": "conv", "channels": 5, "size": 3}, last]
    job.config["model"] = {
        "name": "sequential",
        "layers": layers,
        "head": {"from": "1", "outputs": 3},
    }
    assert job.train().tensors()["head.weight"].shape == (3, 5)


@pytest.mark.parametrize(
    "block",
    [
        [{"name": "residual", "layers": [{"name": "linear", "outputs": 6}]}],
        ["channels_first", {"name": "conv", "channels": 4, "size": 2}],
    ],
)
def test_a_head_leaves_out_the_padding_of_arrays_however_the_layers_move_it(job, block):
    tokens = np.random.default_rng(0).integers(1, 9, size=(16, 5))
    layers = [{"name": "embedding", "vocabulary": 9, "width": 6}, *block]
    head = {"from": str(len(block)), "outputs": 3}
    job.config["model"] = {"name": "sequential", "layers": layers, "padding": 0, "head": head}
    job.set_data("train", tokens, tokens[:, 0] % 3)
    bare = job.train(output="bare")
    job.set_data("train", np.pad(tokens, [(0, 0), (0, 7)]), tokens[:, 0] % 3)
    job.train().assert_same_weights(bare, 1e-6)


def test_weights_without_their_outer_module_load_under_a_head(job):
    tokens = np.random.default_rng(0).integers(8, size=(16, 5))
    job.set_data("train", tokens, tokens)
    job.config["model"] = TRANSFORMER
    trained = job.train(output="first").tensors()
    save_file(
        {name.partition(".")[2]: x for name, x in trained.items()}, job.folder / "w.safetensors"
    )
    job.set_data("train", tokens, tokens[:, 0] % 2)
    head = {"from": "transformer.ln_f", "outputs": 2}
    job.config["model"] = TRANSFORMER | {"head": head, "weights": "w.safetensors"}
    loaded = job.train("optimizer.lr=0").tensors()
    np.testing.assert_equal({name: loaded[name] for name in trained}, trained)


def test_a_layer_that_the_weights_leave_random_trains_beside_lora(job):
    save_file(job.train(output="first").tensors(), job.folder / "w.safetensors")
    job.config["model"] |= {"weights": "w.safetensors", "skip_weights": "3", "lora": {"rank": 2}}
    trained = {name.removeprefix("optimizer.momentum.") for name in job.train().tensors("training")}
    assert trained >= {"3.weight", "3.bias", "1.weight.lora_a"}
    assert "1.weight" not in trained


def test_a_generative_model_takes_neither(job):
    job.set_data("train", *job.samples(16, (1, 8, 8)))
    job.config["model"] = {"name": "vae", "lora": {"rank": 2}}
    assert "two networks" in job.train(status=2).log


def test_a_checkpoints_adapters_keep_their_scale(job):
    job.config["model"]["lora"] = {"rank": 2, "alpha": 4}
    (checkpoint,) = job.train("train.steps=1", output="first").checkpoints().values()
    job.config["model"] |= {"weights": str(checkpoint), "lora": {"rank": 2}}
    assert "have 'alpha: 4'" in job.train(status=2).log
    job.train("model.lora.alpha=4")
