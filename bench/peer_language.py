#!/usr/bin/env python3
"""Trains a finished run's language model again in PyTorch, and prints both validation losses.

It takes the recipe from the run's config.yaml: the model's size, the text and its split, the order
of the batches, AdamW, the cosine schedule and the clipping. Initial weights and shuffling are
PyTorch's own draws. Run it with a Python that has PyTorch and PyYAML.
"""

import argparse
import glob
import json
import math
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import Tensor, nn
from torch.nn import functional

Config = dict[str, Any]
Memory = tuple[Tensor, Tensor] | None


class Gpt(nn.Module):
    def __init__(self, model: Config) -> None:
        super().__init__()
        width = model["width"]
        self.tokens = nn.Embedding(model["vocabulary"], width)
        self.positions = nn.Embedding(model["context"], width)
        block = nn.TransformerEncoderLayer(
            width,
            model["heads"],
            4 * width,
            model["dropout"],
            nn.GELU("tanh"),
            batch_first=True,
            norm_first=True,
        )
        self.body = nn.TransformerEncoder(
            block, model["depth"], nn.LayerNorm(width), enable_nested_tensor=False
        )
        for name, parameter in self.named_parameters():
            joins_stream = name.endswith(("out_proj.weight", "linear2.weight"))
            if parameter.dim() > 1:
                shrink = math.sqrt(2 * model["depth"]) if joins_stream else 1
                nn.init.normal_(parameter, std=0.02 / shrink)
            elif name.endswith("bias"):
                nn.init.zeros_(parameter)

    def forward(self, x: Tensor, _: Memory) -> tuple[Tensor, Memory]:
        mask = nn.Transformer.generate_square_subsequent_mask(x.size(1))
        y = self.body(self.tokens(x) + self.positions.weight[: x.size(1)], mask, is_causal=True)
        return functional.linear(y, self.tokens.weight), None


class Lstm(nn.Module):
    def __init__(self, model: Config) -> None:
        super().__init__()
        width = model["width"]
        self.tokens = nn.Embedding(model["vocabulary"], width)
        self.layers = nn.LSTM(width, width, model["depth"], batch_first=True)
        self.head = nn.Linear(width, model["vocabulary"])

    def forward(self, x: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
        y, (state, cell) = self.layers(self.tokens(x), memory)
        return self.head(y), (state.detach(), cell.detach())


def read_windows(data: Config) -> tuple[Tensor, Tensor]:
    """The training and the validation samples, each with one token more than its length."""
    files = sorted(glob.glob(data["train"]["path"]))  # noqa: PTH207 - the pattern is absolute
    text = bytearray(b"".join(Path(file).read_bytes() for file in files))
    length = data["train"]["sequence_length"]
    windows = torch.frombuffer(text, dtype=torch.uint8).long().unfold(0, length + 1, length)
    held_out = round(len(windows) * data["eval_fraction"])
    return windows[:-held_out], windows[-held_out:]


def epoch_of(windows: Tensor, batch: int, *, in_streams: bool) -> list[Tensor]:
    used = len(windows) // batch * batch
    if in_streams:
        return list(windows[:used].unflatten(0, (batch, -1)).transpose(0, 1))
    return list(windows[torch.randperm(len(windows))[:used]].split(batch))


def rate_at(step: int, steps: int, peak: float, schedule: Config) -> float:
    warmup: int = schedule["warmup_steps"]
    if step < warmup:
        return peak * (step + 1) / warmup
    floor = float(schedule["min_lr"])
    return floor + (peak - floor) * (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2


def loss_of(model: nn.Module, windows: Tensor, memory: Memory) -> tuple[Tensor, Memory]:
    logits, memory = model(windows[:, :-1], memory)
    return functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten()), memory


def validation_loss(config: Config) -> float:
    torch.manual_seed(config["seed"])
    model = Gpt(config["model"]) if config["model"]["name"] == "gpt2" else Lstm(config["model"])
    training, validation = read_windows(config["data"])
    rule, train, carries = config["optimizer"], config["train"], config["task"]["carry_state"]
    optimizer = torch.optim.AdamW(
        [
            {"params": [p for p in model.parameters() if p.dim() > 1]},
            {"params": [p for p in model.parameters() if p.dim() < 2], "weight_decay": 0},
        ],
        betas=rule["betas"],
        weight_decay=rule["weight_decay"],
    )
    per_epoch = len(training) // train["batch_size"]
    steps = train["epochs"] * per_epoch
    for epoch in range(train["epochs"]):
        memory = None
        batches = epoch_of(training, train["batch_size"], in_streams=carries)
        for step, batch in enumerate(batches, epoch * per_epoch):
            for group in optimizer.param_groups:
                group["lr"] = rate_at(step, steps, float(rule["lr"]), config["schedule"])
            loss, memory = loss_of(model, batch, memory if carries else None)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            nn.utils.clip_grad_norm_(model.parameters(), train["clip_norm"])
            optimizer.step()
    with torch.no_grad():
        sums = [loss_of(model.eval(), part, None)[0] * len(part) for part in validation.split(64)]
    return float(sum(sums)) / len(validation)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="of configs/models/gpt.yaml or lstm.yaml")
    run = parser.parse_args().run
    ours = json.loads((run / "summary.json").read_text())["eval"]["loss"]
    theirs = validation_loss(yaml.safe_load((run / "config.yaml").read_text()))
    print(f"validation loss: tutti {ours:.4f}, PyTorch {theirs:.4f} ({ours / theirs - 1:+.1%})")


if __name__ == "__main__":
    main()
