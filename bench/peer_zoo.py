"""The zoo's models in PyTorch, on one thread.

    python peer_zoo.py MODEL --export FOLDER    writes model.onnx, and the data as NumPy files
    python peer_zoo.py MODEL                    reads a form and a number of steps from each line

A form is any of `compiled`, `channels_last` and `bf16`, joined by `+`, or else `eager`. Each line
is answered by one of JSON, so that the caller can time something else in between.
"""

import argparse
import json
import resource
import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from zoo_models import CLASSES, SAMPLES, VOCABULARY, WARMUP_STEPS, ZOO, Entry


class Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.model(x).logits
        return logits


def build(entry: Entry) -> nn.Module:
    """Each imports only its own library, whose code counts as memory."""
    torch.manual_seed(0)
    if entry.library == "transformers":
        import transformers

        kind = getattr(transformers, entry.constructor)
        return Logits(kind(kind.config_class(num_labels=CLASSES, **entry.keys)))
    from torchvision import models

    if entry.constructor == "vgg":
        features = models.vgg.make_layers(entry.keys["widths"], batch_norm=True)
        head = nn.Linear(entry.keys["widths"][-1], CLASSES)
        return nn.Sequential(features, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)
    model: nn.Module = getattr(models, entry.constructor)(num_classes=CLASSES, **entry.keys)
    return model


def make_data(entry: Entry) -> tuple[Tensor, Tensor]:
    torch.manual_seed(1)
    count = SAMPLES * entry.batch
    labels = torch.randint(CLASSES, (count,))
    if entry.takes == "images":
        return torch.randn(count, 3, entry.size, entry.size), labels
    tokens = torch.randint(1, VOCABULARY, (count, entry.size + 1))
    is_causal = entry.constructor.endswith("CausalLM")
    return tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous() if is_causal else labels


def export(model: nn.Module, x: Tensor, y: Tensor, folder: Path) -> None:
    np.save(folder / "x.npy", x.numpy())
    np.save(folder / "y.npy", y.numpy())
    model.eval()
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.train()
    batch = ({0: torch.export.Dim("batch")},)
    path = folder / "model.onnx"
    torch.onnx.export(model, (x[:2],), path, optimize=False, dynamic_shapes=batch, verbose=False)


def trainer(entry: Entry, model: nn.Module, form: list[str]) -> Callable[[Tensor, Tensor], float]:
    layout = torch.channels_last if "channels_last" in form else torch.preserve_format
    model.to(memory_format=layout)
    optimizer = (
        torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
        if entry.optimizer == "adamw"
        else torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9, fused=True)
    )

    def loss_of(x: Tensor, y: Tensor) -> Tensor:
        return nn.functional.cross_entropy(model(x).flatten(0, -2), y.flatten())

    forward = torch.compile(loss_of) if "compiled" in form else loss_of

    def step(x: Tensor, y: Tensor) -> float:
        with torch.autocast("cpu", torch.bfloat16, enabled="bf16" in form):
            loss = forward(x.to(memory_format=layout), y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    return step


def serve(entry: Entry, x: Tensor, y: Tensor) -> None:
    batches = list(zip(x.split(entry.batch), y.split(entry.batch), strict=True))

    @cache
    def warmed_up(form: str) -> tuple[Callable[[Tensor, Tensor], float], float]:
        step = trainer(entry, build(entry), form.split("+"))
        losses = [step(*batch) for batch in batches[:WARMUP_STEPS]]
        return step, losses[0]

    for line in sys.stdin:
        form, steps = line.split()
        try:
            step, first_loss = warmed_up(form)
        except Exception as error:
            if "compiled" not in form:
                raise
            print(f"torch.compile fails in the form {form}: {error!r:.200}", file=sys.stderr)
            print(json.dumps({"rate": 0}), flush=True)
            continue
        start = time.perf_counter()
        for i in range(int(steps)):
            step(*batches[i % len(batches)])
        rate = int(steps) * entry.batch / (time.perf_counter() - start)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(json.dumps({"rate": rate, "peak_mib": peak, "first_loss": first_loss}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=ZOO)
    parser.add_argument("--export", type=Path, metavar="FOLDER")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    entry = ZOO[arguments.model]
    if arguments.export:
        export(build(entry), *make_data(entry), arguments.export)
    else:
        serve(entry, *make_data(entry))


if __name__ == "__main__":
    main()
