"""Frozen weights are held in fewer bits, and stored once."""

import json
from statistics import NormalDist

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file


def nf4_levels():
    """As the QLoRA paper derives them: 8 quantiles above zero and 7 below."""
    top = 1 - (1 / 30 + 1 / 32) / 2
    sides = [[NormalDist().inv_cdf(p) for p in np.linspace(top, 0.5, n)[:-1]] for n in (9, 8)]
    return np.sort([*sides[0], 0, *np.negative(sides[1])]) / sides[0][0]


def rounded(weight, frozen_type):
    if frozen_type == "bf16":
        bits = weight.view(np.uint32)
        return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)
    levels = nf4_levels() if frozen_type == "nf4" else np.arange(-127, 128) / 127
    blocks = np.pad(weight.ravel(), (0, -weight.size % 64)).reshape(-1, 64)
    scales = abs(blocks).max(1, keepdims=True)
    nearest = np.searchsorted((levels[1:] + levels[:-1]) / 2, blocks / scales)
    return (levels[nearest] * scales).ravel()[: weight.size].reshape(weight.shape).astype("f")


@pytest.fixture
def pretrained(job):
    """Its rows are no multiple of a block, and its middle layer is more than one tile."""
    job.config["model"] = {"name": "mlp", "hidden": [300, 270], "outputs": 3}
    weights = job.train("train.steps=1", output="start").tensors()
    save_file(weights, job.folder / "weights.safetensors")
    job.config["model"] |= {"weights": "weights.safetensors", "lora": {"rank": 2}}
    return weights


@pytest.mark.parametrize("frozen_type", ["bf16", "int8", "nf4"])
def test_adapters_train_as_on_the_rounded_weights_and_merge_into_the_originals(
    job, evaluation, pretrained, frozen_type
):
    near = {name: rounded(w, frozen_type) if w.ndim > 1 else w for name, w in pretrained.items()}
    save_file(near, job.folder / "near.safetensors")
    expected = job.train("model.weights=near.safetensors", output="near").tensors()
    job.config["model"]["frozen_type"] = frozen_type
    job.train("train.steps=5")
    run = job.train("sync.shard_parameters=true", ranks=2)
    adapters = run.tensors()
    for name, adapter in adapters.items():
        np.testing.assert_allclose(adapter, expected[name], 0, 2e-5, err_msg=name)
    assert json.loads(job.tutti("eval", "run").stdout) == pytest.approx(run.summary()["eval"], 1e-5)

    job.tutti("export", "run", "-o", "merged.safetensors")
    merged = load_file(job.folder / "merged.safetensors")["3.weight"]
    change = adapters["3.weight.lora_b"] @ adapters["3.weight.lora_a"]
    np.testing.assert_allclose(merged, pretrained["3.weight"] + change, 0, 1e-6)


def test_mixed_precision_decodes_to_its_own_type(job, pretrained):
    job.config["model"]["frozen_type"] = "nf4"
    exact = job.train(output="exact").metrics("loss")
    assert job.train("train.precision=bf16").metrics("loss") == pytest.approx(exact, abs=0.01)


def test_a_16_bit_file_is_held_as_it_is(job):
    data = {"format": "synthetic_tokens", "vocabulary": 500, "sequence_length": 4, "samples": 32}
    job.config["model"] = {"name": "gpt2", "vocabulary": 500, "width": 32, "depth": 1, "heads": 2}
    job.config["data"] = {"train": data}
    weights = job.train("train.steps=1", output="start").tensors()
    save_file({name: w.astype(np.float16) for name, w in weights.items()}, job.folder / "half.st")
    job.config["model"] |= {"weights": "half.st", "lora": {"rank": 2}}
    wide = job.train("model.frozen_type=fp32", output="wide")
    run = job.train()
    assert run.metrics("loss") == pytest.approx(wide.metrics("loss"), 1e-6)
    assert run.tensors("frozen")["transformer.wte.weight"].dtype == np.float16


def test_checkpoints_share_one_file_of_frozen_weights_and_outlive_its_source(job):
    job.config["model"] = {"name": "mlp", "hidden": [2100, 2100], "outputs": 3}
    start = job.train("train.steps=1", output="start")
    job.config["model"] |= {"weights": str(start.checkpoints()[1]), "freeze": "3.weight"}
    job.config["checkpoint"] = {"every": 1}
    job.train("train.steps=2")
    expected = start.tensors()["3.weight"]
    (start.checkpoints()[1] / "model.safetensors").unlink()
    run = job.train("train.steps=3")
    assert (
        len({(path / "frozen.safetensors").stat().st_ino for path in run.checkpoints().values()})
        == 1
    )
    np.testing.assert_array_equal(run.tensors("frozen")["3.weight"], expected)
    assert "3.weight" not in run.tensors()
    assert not list(run.path.glob("checkpoints/.*"))
    again = f"model.weights={run.checkpoints()[3] / 'model.safetensors'}"
    assert "6 of the model's 6 tensors" in job.train(again, "train.steps=1", output="again").log


def test_a_type_with_nothing_frozen_is_refused(job):
    assert "set model.lora or model.freeze" in job.train("model.frozen_type=nf4", status=2).log
