"""Exports models with both of PyTorch's exporters, trains them on 2 ranks, and holds the result to
PyTorch's. It needs torch, torchvision, onnxscript and onnxruntime, so it is not part of the tests.

    python tests/io/onnx/against_pytorch.py [--defaults] [MODEL ...]

The first step's loss and gradients must match in float64 to 1e-6. Ten steps' losses must match in
float32 to 1e-3, or to five times PyTorch's own gap between its two memory layouts. With --defaults
it exports with no flags at all, which folds batch norm away, and only checks that training runs.
"""

import argparse
import copy
import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from torchvision import models

ROOT = Path(__file__).resolve().parents[3]
sys.path.insert(0, str(ROOT / "bench"))
import peer_ddp  # noqa: E402

STEPS, BATCH, RATE, TOKENS = 10, 4, 1e-3, 8
peer_ddp.CONTEXT["gpt"] = TOKENS
IMAGE = (3, 32, 32)
STAGES = [models.convnext.CNBlockConfig(16, 32, 1), models.convnext.CNBlockConfig(32, None, 2)]
WORKLOADS = {
    "mlp": (1, 28, 28),
    "cnn": (1, 28, 28),
    "resnet18": (3, 16, 16),
    "mobilenet_v2": IMAGE,
    "gpt": (TOKENS,),
    "lstm": (TOKENS,),
}
ARCHITECTURES = {
    "squeezenet1_1": models.squeezenet1_1,
    "shufflenet_v2_x0_5": models.shufflenet_v2_x0_5,
    "mobilenet_v3_small": models.mobilenet_v3_small,
    # These are narrower and shallower than the published ones.
    "densenet": lambda **keys: models.DenseNet(8, (2, 2, 2), 16, **keys),
    "convnext": lambda **keys: models.ConvNeXt(STAGES, layer_scale=0.5, **keys),
    "vit": lambda **keys: models.VisionTransformer(32, 8, 2, 2, 32, 64, **keys),
    "swin": lambda **keys: models.SwinTransformer(
        [4, 4], 16, [2, 2], [2, 2], [4, 4], stochastic_depth_prob=0, **keys
    ),
}


def build(name):
    torch.manual_seed(0)
    model = peer_ddp.build(name) if name in WORKLOADS else ARCHITECTURES[name](num_classes=10)
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
    if name == "vit":  # Its head starts as zeros, which would hide every other gradient.
        model.heads.head.reset_parameters()
    shape = (STEPS * BATCH, *WORKLOADS.get(name, IMAGE))
    if len(shape) == 2:
        return model, torch.randint(256, shape), torch.randint(256, shape)
    return model, torch.randn(shape), torch.randint(10, shape[:1])


def export(model, x, path, exporter, defaults):
    flags = {"dynamo": exporter == "dynamo"}
    if not defaults and exporter == "dynamo":
        flags |= {"optimize": False, "dynamic_shapes": ({0: torch.export.Dim("batch")},)}
    elif not defaults:
        flags |= {
            "do_constant_folding": False,
            "dynamic_axes": {"x": {0: "batch"}, "y": {0: "batch"}},
        }
    torch.onnx.export(
        copy.deepcopy(model).eval(),
        (x[:2],),
        path,
        input_names=["x"],
        output_names=["y"],
        verbose=False,
        **flags,
    )


def pytorch_losses(model, x, y, layout):
    model = copy.deepcopy(model).to(memory_format=layout)
    x = x.contiguous(memory_format=layout) if x.dim() == 4 else x
    optimizer = torch.optim.SGD(model.parameters(), RATE, momentum=0.9)
    losses = []
    for inputs, labels in zip(x.split(BATCH), y.split(BATCH), strict=True):
        optimizer.zero_grad()
        loss = peer_ddp.loss_of(model, inputs, labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return np.array(losses)


def gradient_gap(model, x, y, folder):
    model, x, y = copy.deepcopy(model).double(), x[:BATCH], y[:BATCH]
    np.save(folder / "first_x.npy", x)
    np.save(folder / "first_y.npy", y)
    command = [ROOT / "build/bin/onnx_gradients", "net.onnx", "first_x.npy", "first_y.npy", "."]
    subprocess.run(command, cwd=folder, check=True)
    loss = peer_ddp.loss_of(model, x.double() if x.is_floating_point() else x, y)
    loss.backward()
    expected = {name: weight.grad for name, weight in model.named_parameters()} | {
        "loss": loss.detach()
    }
    return max(
        float(
            np.abs(np.load(folder / f"{name}.npy") - value.numpy()).max()
            / max(1, value.abs().max())
        )
        for name, value in expected.items()
    )


def train(x, y, folder):
    """The losses, and what tutti warned of."""
    np.save(folder / "x.npy", x)
    np.save(folder / "y.npy", y)
    source = {"format": "npy", "inputs": "x.npy", "targets": "y.npy"}
    config = {
        "output": "run",
        "model": {"onnx": "net.onnx"},
        "data": {"train": source, "eval": source, "shuffle": False},
        "optimizer": {"name": "sgd", "lr": RATE, "momentum": 0.9},
        "train": {"steps": STEPS, "batch_size": BATCH, "threads": 1},
        "sync": {"batch_norm": True},
        "log": {"every": 1},
    }
    (folder / "job.yaml").write_text(json.dumps(config))
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    result = subprocess.run(
        [*launcher, ROOT / "build/bin/tutti", "train", "job.yaml"],
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    lines = map(json.loads, (folder / "run/metrics.jsonl").read_text().splitlines())
    return np.array([line["loss"] for line in lines if line["split"] == "train"]), result.stderr


def check_export(x, y, folder):
    """ONNX Runtime must find the original names, and the loss that the run logged."""
    before, after = (
        {tensor.name for tensor in onnx.load(folder / file).graph.initializer}
        for file in ("net.onnx", "run/model.onnx")
    )
    assert before <= after, before - after
    (logits,) = onnxruntime.InferenceSession(folder / "run/model.onnx").run(["y"], {"x": x.numpy()})
    loss = torch.nn.functional.cross_entropy(torch.tensor(logits).flatten(0, -2), y.flatten())
    np.testing.assert_allclose(
        json.loads((folder / "run/summary.json").read_text())["eval"]["loss"], loss, 1e-4
    )


def compare(name, exporter, defaults, folder):
    model, x, y = build(name)
    export(model, x, folder / "net.onnx", exporter, defaults)
    losses, log = train(x, y, folder)
    check_export(x, y, folder)
    if defaults:
        return True, f"trains; warns of folding: {'has folded' in log}"
    expected = pytorch_losses(model, x, y, torch.contiguous_format)
    own_gap = np.abs(pytorch_losses(model, x, y, torch.channels_last) - expected).max()
    first, gap = gradient_gap(model, x, y, folder), np.abs(losses - expected).max()
    return (
        first <= 1e-6 and gap <= max(1e-3, 5 * own_gap),
        f"float64 {first:.0e}, ten losses {gap:.0e}, PyTorch's own gap {own_gap:.0e}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[*WORKLOADS, *ARCHITECTURES])
    parser.add_argument("--defaults", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    failures = 0
    for name in arguments.models:
        for exporter in ("dynamo", "torchscript"):
            with tempfile.TemporaryDirectory() as folder:
                try:
                    agrees, report = compare(name, exporter, arguments.defaults, Path(folder))
                except Exception as error:
                    agrees, report = False, repr(error)[:600]
            failures += not agrees
            print(f"{'ok  ' if agrees else 'FAIL'} {name}, {exporter}: {report}", flush=True)
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
