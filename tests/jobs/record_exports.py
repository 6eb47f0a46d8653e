"""Writes exports/: small models from PyTorch's two exporters, and how PyTorch trains each.

Run it where torch, onnxscript, transformers and PEFT are installed. The tests need none of them.
Arguments name the models to write. Those called bare_* need onnxscript 0.5.6, which leaves no notes
on the layers that it rewrites. `clamped` needs PyTorch 2.13 or earlier, and `strictly_clamped` a
later one.
"""

import contextlib
import io
import logging
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
import transformers
from export_cases import EXPORTERS, MODELS
from torch import nn

FOLDER = Path(__file__).parent / "exports"
STEPS, RATE = 5, 0.1


def export(net, inputs, names, path, options):
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        torch.onnx.export(net, inputs, path, input_names=names, external_data=False, **options)
    model = onnx.load(path)
    for node in model.graph.node:  # These notes are long, and some hold this machine's paths.
        kept = [note for note in node.metadata_props if note.key.endswith(("fx_node", "scopes"))]
        kept += [note for note in node.metadata_props if "<eval_with_key>" in note.value[:30]]
        for note in node.metadata_props:
            lines = [line for line in note.value.splitlines() if ".detach()" in line]
            if note.key.endswith("stack_trace") and lines:
                note.value = 'File "export_cases.py", in forward\n' + lines[0]
                kept.append(note)
        del node.metadata_props[:]
        node.metadata_props.extend(kept)
    onnx.save(model, path)


def state_of(net, stage):
    floats = {name: value for name, value in net.state_dict().items() if value.is_floating_point()}
    return {f"{stage}/{name}": value.numpy().copy() for name, value in floats.items()}


def record(name, make, shape, exporters):
    torch.manual_seed(0)
    net = make()
    x = torch.randint(10, (16, *shape)) if shape == (3,) else torch.randn(16, *shape)
    y = torch.randn(net.eval()(x).shape) + 1
    for exporter in exporters:
        export(net.eval(), (x[:2],), ["x"], FOLDER / f"{name}_{exporter}.onnx", EXPORTERS[exporter])
    arrays = {"x": x.numpy(), "y": y.numpy()} | state_of(net, "first")
    optimizer = torch.optim.SGD(net.train().parameters(), RATE)
    for _ in range(STEPS):
        optimizer.zero_grad()
        nn.functional.mse_loss(net(x), y).backward()
        optimizer.step()
    np.savez_compressed(FOLDER / f"{name}.npz", **arrays, **state_of(net, "last"))


def record_bert():
    """Only its graph matters: a padding mask and dropout, as transformers writes them."""
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.BertConfig(
        vocab_size=9, max_position_embeddings=16, num_hidden_layers=1, **sizes
    )
    net = transformers.BertForSequenceClassification(config).train()
    ids = torch.randint(1, 9, (2, 5))
    inputs = (ids, (torch.arange(5) < torch.tensor([[5], [3]])).long())
    names = ["input_ids", "attention_mask"]
    axes = {0: "batch", 1: "length"}
    training = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    for exporter, options in {
        "dynamo": {"dynamic_shapes": (axes, axes)},
        "torchscript": {"dynamo": False, "dynamic_axes": dict.fromkeys(names, axes), **training},
    }.items():
        export(net, inputs, names, FOLDER / f"bert_{exporter}.onnx", options)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    FOLDER.mkdir(exist_ok=True)
    for name in sys.argv[1:] or MODELS:
        record(name, *MODELS[name])
    if not sys.argv[1:]:
        record_bert()
