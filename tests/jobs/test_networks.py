"""Layers and networks compute what PyTorch's, torchvision's, timm's and Hugging Face's do."""

import json
import subprocess

import huggingface_hub
import numpy as np
import pytest
from conftest import BIN, DEADLINE_SECONDS, ENVIRONMENT
from network_cases import CONFIGS, LAYERS, NETWORKS, PUBLISHED, STEPS, VALUES, WORKLOADS, weight_for
from pytorch_cases import digest
from safetensors.numpy import load_file, save_file

RECORDED = json.loads(VALUES.read_text())
each_workload = pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.name)


def probe(folder, mode, model, **batch):
    files = [folder / "in.safetensors", folder / "out.safetensors"]
    save_file(batch, files[0])
    command = [BIN / "network_probe", mode, json.dumps(model), *files]
    subprocess.run(command, check=True, env=ENVIRONMENT, timeout=DEADLINE_SECONDS)
    return load_file(files[1])


def with_weights(folder, model, inputs):
    """The same model, with the weights that record_networks.py gives PyTorch's."""
    state = probe(folder, "state", model, input=inputs)
    path = folder / "weights.safetensors"
    save_file({name: weight_for(name, tensor.shape) for name, tensor in state.items()}, path)
    return model | {"weights": str(path)}


def assert_exact_step(folder, model, recorded, **batch):
    gradients = probe(folder, "gradients", with_weights(folder, model, batch["input"]), **batch)
    assert gradients.pop("loss") == pytest.approx(recorded[0], rel=1e-6)
    sizes = {name: np.sqrt(np.mean(gradient**2)) for name, gradient in gradients.items()}
    # Some gradients, such as that of a bias before a norm, are zero but for rounding.
    noise = 1e-12 * max(sizes.values())
    for name, expected in zip(sorted(gradients), recorded[1:], strict=True):
        assert digest(gradients[name]) == pytest.approx(expected, abs=1e-6 * sizes[name] + noise), (
            name
        )


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_has_pytorchs_names_values_and_gradients(tmp_path, name):
    case = LAYERS[name]
    assert_exact_step(tmp_path, case.model, RECORDED[f"layer.{name}"], input=case.inputs())


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_has_its_librarys_names_values_and_gradients(tmp_path, name):
    case = NETWORKS[name]
    assert_exact_step(tmp_path, case.model, RECORDED[f"network.{name}"], input=case.inputs())


@each_workload
def test_a_workloads_first_step_matches_in_float64(tmp_path, workload):
    inputs, targets = workload.data(workload.exact_batch, workload.exact_shape)
    recorded = RECORDED[f"{workload.name}.exact"]
    assert_exact_step(tmp_path, workload.model(), recorded, input=inputs, target=targets)


@each_workload
def test_a_workloads_ten_steps_match_in_float32(job, workload):
    inputs, targets = workload.data(STEPS * workload.batch, workload.shape)
    job.config = {
        "extends": str(CONFIGS / f"{workload.name}.yaml"),
        "device": "cpu",
        "model": with_weights(job.folder, workload.model(), inputs[:1]),
        "data": {"train": job.save_data("train", inputs, targets), "shuffle": False},
        "train": {"steps": STEPS, "batch_size": workload.batch},
        "log": {"every": 1},
    }
    losses = job.train().metrics("loss")
    expected = np.array(RECORDED[f"{workload.name}.losses"])
    own_gap = np.abs(expected - RECORDED[f"{workload.name}.losses_channels_last"]).max()
    assert losses[0] == pytest.approx(expected[0], abs=1e-4)
    assert losses == pytest.approx(expected, abs=max(1e-3, 5 * own_gap))


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_weights_give_the_published_models_logits(tmp_path, name):
    try:
        weights = huggingface_hub.hf_hub_download(name, "model.safetensors")
    except (OSError, huggingface_hub.errors.EntryNotFoundError) as problem:
        pytest.skip(f"{name} cannot be downloaded: {problem}")
    case = PUBLISHED[name]
    model = case.network.model | {"weights": weights}
    logits = probe(tmp_path, "output", model, input=case.network.inputs())["output"]
    assert logits.ravel()[:: case.stride] == pytest.approx(RECORDED[name], abs=1e-3)
