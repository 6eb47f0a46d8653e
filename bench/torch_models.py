#!/usr/bin/env python3
"""Takes twenty models through `tutti.export_torch`, and trains each in tutti and in PyTorch.

tutti runs on 2 ranks, with synchronised batch norm. The two sides cannot draw the same dropout, so
on both it keeps every unit, and still scales it. docs/python.md says how to run this.
"""

import argparse
import copy
import os
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy
import peft
import timm
import torch
import transformers
import tutti
from onnxscript import ir
from torch import Tensor, nn
from torchvision import models as vision
from tutti.export import probe

ROOT = Path(__file__).resolve().parents[1]
STEPS, BATCH, RATE = 5, 8, 1e-3
CLASSES, WORDS, LENGTH = 10, 100, 12
NUDGE, TOLERANCE = 1e-7, 1e-3

Batch = dict[str, Tensor]


def images(name: str = "x", side: int = 64) -> Callable[[int], Batch]:
    return lambda count: {
        name: torch.randn(count, 3, side, side),
        "labels": torch.randint(CLASSES, (count,)),
    }


def sentences(count: int) -> Batch:
    """They are padded, to half their length at most."""
    mask = torch.arange(LENGTH) < torch.randint(LENGTH // 2, LENGTH + 1, (count, 1))
    return {
        "input_ids": torch.randint(3, WORDS, (count, LENGTH)) * mask,
        "attention_mask": mask.long(),
        "labels": torch.randint(CLASSES, (count,)),
    }


def documents(count: int) -> Batch:
    batch = sentences(count)
    return batch | {"labels": batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)}


def translations(count: int) -> Batch:
    return sentences(count) | {"labels": documents(count)["labels"][:, 3:].contiguous()}


@dataclass(frozen=True)
class Case:
    """A model of transformers takes the labels and gives its own loss. The others give logits."""

    make: Callable[[], nn.Module]
    data: Callable[[int], Batch]
    has_loss: bool = False


def from_torchvision(make: Callable[..., nn.Module], *args: Any, **keys: Any) -> Case:
    return Case(lambda: make(*args, num_classes=CLASSES, **keys), images())


def from_timm(name: str, side: int = 64, **keys: Any) -> Case:
    keys |= {"num_classes": CLASSES, "drop_rate": 0.1, "drop_path_rate": 0.1}
    return Case(lambda: timm.create_model(name, **keys), images(side=side))


def from_transformers(name: str, data: Callable[[int], Batch], **keys: Any) -> Case:
    def make() -> nn.Module:
        model = getattr(transformers, name)
        return model(model.config_class(num_labels=CLASSES, **keys))

    return Case(make, data, has_loss=True)


def with_lora(case: Case) -> Case:
    lora = peft.LoraConfig(r=4, lora_dropout=0.1, target_modules="all-linear")
    return Case(lambda: peft.get_peft_model(case.make(), lora), case.data, case.has_loss)


ENCODER: dict[str, Any] = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT = ENCODER | {"intermediate_size": 64, "vocab_size": WORDS}
DECODER = TEXT | {"num_key_value_heads": 2, "tie_word_embeddings": True}
STAGES = [vision.convnext.CNBlockConfig(16, 32, 2), vision.convnext.CNBlockConfig(32, None, 2)]
CASES = {
    "torchvision/resnet18": from_torchvision(vision.resnet18),
    "torchvision/mobilenet_v3_small": from_torchvision(vision.mobilenet_v3_small),
    "torchvision/efficientnet_b0": from_torchvision(vision.efficientnet_b0),
    "torchvision/densenet": from_torchvision(vision.DenseNet, 8, (2, 2), 16, drop_rate=0.1),
    "torchvision/convnext": from_torchvision(vision.ConvNeXt, STAGES, 0.1),
    "torchvision/swin": from_torchvision(
        vision.SwinTransformer, [4, 4], 16, [2, 2], [2, 4], [4, 4], attention_dropout=0.1
    ),
    "torchvision/vit": from_torchvision(vision.VisionTransformer, 64, 16, 2, 4, 32, 64, 0.1, 0.1),
    "timm/convnextv2": from_timm("convnextv2_atto", depths=(1, 1, 2, 1)),
    "timm/swinv2": from_timm(
        "swinv2_tiny_window8_256", img_size=64, embed_dim=24, depths=(2, 2), num_heads=(2, 4)
    ),
    "timm/dinov2": from_timm("vit_small_patch14_reg4_dinov2", 56, img_size=56, depth=2),
    "timm/eva02": from_timm("eva02_tiny_patch14_224", 56, img_size=56, depth=2),
    "timm/mobilevit": from_timm("mobilevit_xxs"),
    "timm/nfnet": from_timm("test_nfnet"),
    "transformers/bert": from_transformers("BertForSequenceClassification", sentences, **TEXT),
    "transformers/gpt2": from_transformers("GPT2LMHeadModel", documents, **TEXT),
    "transformers/llama": from_transformers("LlamaForCausalLM", documents, **DECODER),
    "transformers/qwen3_lora": with_lora(
        from_transformers("Qwen3ForCausalLM", documents, head_dim=8, **DECODER)
    ),
    "transformers/t5": from_transformers(
        "T5ForConditionalGeneration",
        translations,
        vocab_size=WORDS,
        d_model=32,
        d_kv=8,
        d_ff=64,
        num_layers=2,
        num_heads=4,
        decoder_start_token_id=0,
    ),
    "transformers/dinov2": from_transformers(
        "Dinov2ForImageClassification", images("pixel_values", 56), drop_path_rate=0.1, **ENCODER
    ),
    "transformers/swin": from_transformers(
        "SwinForImageClassification",
        images("pixel_values"),
        image_size=64,
        embed_dim=16,
        depths=[2, 2],
        num_heads=[2, 4],
        window_size=4,
    ),
}


def inputs_of(case: Case, batch: Batch) -> Batch:
    return {name: x for name, x in batch.items() if case.has_loss or name != "labels"}


def train_in_pytorch(case: Case, module: nn.Module, data: Batch) -> list[float]:
    optimizer = torch.optim.SGD(module.parameters(), RATE, momentum=0.9)
    losses = []
    for step in range(STEPS):
        batch = {name: x[step * BATCH :][:BATCH] for name, x in data.items()}
        with probe.PinnedDraws():
            if case.has_loss:
                loss = module(**batch).loss
            else:
                loss = nn.functional.cross_entropy(module(batch["x"]), batch["labels"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def train_in_tutti(case: Case, file: Path, data: Batch) -> tutti.Run:
    model = ir.load(file)
    probe.pin_dropout(model.graph)
    ir.save(model, file)
    arrays = {name: file.with_name(f"{name}.npy") for name in data}
    for name, path in arrays.items():
        numpy.save(path, data[name].numpy())
    targets = {"labels": arrays.pop("labels")}
    config = {
        "output": file.with_name("run"),
        "model": {"onnx": file},
        "data": {"train": {"format": "npy", "inputs": arrays, "targets": targets}},
        "loss": {"name": "model", "output": "loss"} if case.has_loss else "cross_entropy",
        "optimizer": {"name": "sgd", "lr": RATE, "momentum": 0.9},
        "train": {"steps": STEPS, "batch_size": BATCH, "threads": 1},
        "sync": {"batch_norm": True},
        "log": {"every": 1},
    }
    return tutti.train(config, {"data.shuffle": False}, ranks=2, quiet=True)


def weights_of(module: nn.Module) -> Tensor:
    return torch.cat([weight.detach().flatten() for weight in module.parameters()])


def compare(case: Case, folder: Path) -> tuple[float, float, float, float]:
    """The seconds of the export, the gaps between the losses and the updates, and PyTorch's own."""
    torch.manual_seed(0)
    module, data = case.make().train(), case.data(STEPS * BATCH)
    example = inputs_of(case, case.data(2))
    start = time.monotonic()
    file = tutti.export_torch(module, example if case.has_loss else example["x"], folder / "n.onnx")
    seconds = time.monotonic() - start

    run = train_in_tutti(case, file, data)
    loaded, nudged, first = copy.deepcopy(module), copy.deepcopy(module), weights_of(module)
    loaded.load_state_dict(run.state_dict(), strict=True)
    metrics = run.metrics
    ours = [row["loss"] for row in metrics] if isinstance(metrics, list) else list(metrics["loss"])
    theirs = train_in_pytorch(case, module, data)
    loss_gap = max(abs(a - b) / b for a, b in zip(ours, theirs, strict=True))

    # Rounding, as PyTorch itself amplifies it.
    for weight in nudged.parameters():
        weight.data *= 1 + NUDGE * torch.randn_like(weight)
    nudged_first = weights_of(nudged)
    train_in_pytorch(case, nudged, data)
    update = weights_of(module) - first
    update_gap, own_gap = (
        float((other - update).norm() / update.norm())
        for other in (weights_of(loaded) - first, weights_of(nudged) - nudged_first)
    )
    return seconds, loss_gap, update_gap, own_gap


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(CASES), metavar="MODEL")
    names = parser.parse_args().models
    if unknown := set(names) - CASES.keys():
        parser.error(f"there is no {', '.join(unknown)}; choose from {', '.join(CASES)}")
    os.environ.setdefault("TUTTI_PROGRAM", str(ROOT / "build/bin/tutti"))
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()

    print("| model | export and check | gap in losses | gap in updates | PyTorch's own gap |")
    print("| --- | --- | --- | --- | --- |")
    passed = 0
    for name in names:
        try:
            with tempfile.TemporaryDirectory() as folder:
                seconds, *gaps = compare(CASES[name], Path(folder))
        except tutti.Error as error:
            print(f"{name}: {error}", file=sys.stderr)
            continue
        print(f"| `{name}` | {seconds:.0f} s |", *(f"{gap:.0e} |" for gap in gaps), flush=True)
        loss_gap, update_gap, own_gap = gaps
        passed += max(loss_gap, update_gap) < max(TOLERANCE, 3 * own_gap)
    print(f"{passed} of {len(names)} follow PyTorch")
    return int(passed < len(names))


if __name__ == "__main__":
    sys.exit(main())
