"""Holds tutti's bf16 steps of GPT-2 124M or ResNet-50 to PyTorch's, from the same weights and data.

python bf16_steps.py gpt2|resnet50 [--device cuda] [--small]

PyTorch takes the steps twice: in float32, which is the truth, and under autocast, which shows how
far rounding alone leads from it. tutti may be a few times as far, in the losses and in the change
of each tensor. The optimiser is plain SGD, so that a wrong gradient shows at its full size.
"""

import argparse
import copy
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import peer_ddp
import torch
from compare import TUTTI, RunError, output_of
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

Weights = dict[str, Tensor]

RATE = 0.01
# tutti's error may be so many times PyTorch's, and so much more.
FACTOR = 3
LOSS_SLACK = 0.01
CHANGE_SLACK = 0.02
# From the names in peer_ddp.py to Hugging Face's, by replacements in this order.
GPT2_NAMES = [
    ("tok", "transformer.wte"),
    ("pos", "transformer.wpe"),
    ("body", "transformer.h"),
    ("ln1", "ln_1"),
    ("ln2", "ln_2"),
    ("qkv", "attn.c_attn"),
    (".proj", ".attn.c_proj"),
    ("mlp.0", "mlp.c_fc"),
    ("mlp.2", "mlp.c_proj"),
]


def build(name: str) -> tuple[nn.Module, dict[str, object]]:
    """PyTorch's model, and tutti's settings for it."""
    if name == "gpt2":
        sizes = {"vocabulary": peer_ddp.CLASSES, "context": peer_ddp.CONTEXT}
        settings = {key: size[name] for key, size in (sizes | {"depth": peer_ddp.DEPTH}).items()}
        return peer_ddp.GPT(name, 768, pads=False), {"name": "gpt2", "dropout": 0, **settings}
    model = peer_ddp.build(name)
    # With blocks at full strength, a new ResNet's gradients are chaotic, and bf16 says nothing.
    for key, weight in model.named_parameters():
        if key.endswith("bn3.weight"):
            nn.init.constant_(weight, 0.1)
    return model, {"name": "resnet", "depth": 50, "outputs": peer_ddp.CLASSES[name]}


def weights_of(model: nn.Module) -> Weights:
    """Copies on the host, as tutti names and lays them out."""
    weights = {}
    for name, tensor in model.state_dict().items():
        if isinstance(model, peer_ddp.GPT):
            name = name.replace(f"body.{peer_ddp.DEPTH['gpt2']}.", "transformer.ln_f.")
            for old, new in GPT2_NAMES:
                name = name.replace(old, new)
            tensor = tensor.t() if ".c_" in name else tensor
        if tensor.is_floating_point():
            weights[name] = tensor.cpu().clone(memory_format=torch.contiguous_format)
    return weights


def make_batches(name: str, steps: int, batch: int) -> tuple[Tensor, Tensor]:
    """Few tokens and classes, so that the loss has somewhere to go."""
    count = steps * batch
    if name == "gpt2":
        tokens = torch.randint(100, (count, peer_ddp.CONTEXT[name] + 1))
        return tokens[:, :-1], tokens[:, 1:]
    labels, side = torch.randint(10, (count,)), peer_ddp.SIDE[name]
    return torch.randn(count, 3, side, side) + torch.randn(10, 3, 1, 1)[labels], labels


def train_peer(
    start: nn.Module, batches: list[tuple[Tensor, Tensor]], device: str, in_bf16: bool
) -> tuple[Tensor, Weights]:
    model = copy.deepcopy(start).to(device)
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    losses = []
    for x, y in batches:
        with torch.autocast(device, torch.bfloat16, enabled=in_bf16):
            loss = peer_ddp.loss_of(model, x.to(device), y.to(device))
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses), weights_of(model)


def train_tutti(
    model: dict[str, object], start: Weights, x: Tensor, y: Tensor, batch: int, device: str
) -> tuple[Tensor, Weights]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        save_file(start, folder / "start.safetensors")
        np.save(folder / "x.npy", x.contiguous().numpy())
        np.save(folder / "y.npy", y.contiguous().numpy())
        data = {"format": "npy", "inputs": "x.npy", "targets": "y.npy"}
        config = {
            "output": str(folder / "run"),
            "device": device,
            "model": model | {"weights": "start.safetensors"},
            "task": "supervised",
            "data": {"train": data, "shuffle": False},
            "optimizer": {"name": "sgd", "lr": RATE},
            "train": {"epochs": 1, "batch_size": batch, "precision": "bf16"},
            "log": {"every": 1},
        }
        (folder / "job.yaml").write_text(json.dumps(config))
        log = output_of([TUTTI, "train", folder / "job.yaml"], with_errors=True)
        print(*(line for line in log.splitlines() if not line.startswith("step")), sep="\n")
        lines = (folder / "run/metrics.jsonl").read_text().splitlines()
        weights = load_file(max(folder.glob("run/checkpoints/step-*/model.safetensors")))
    return torch.tensor([json.loads(line)["loss"] for line in lines]), weights


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["gpt2", "resnet50"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--small", action="store_true", help="a size that suits a CPU")
    arguments = parser.parse_args()
    name, device = arguments.model, arguments.device
    if arguments.small:
        peer_ddp.shrink()
    steps, batch = 3 if arguments.small else 20, min(peer_ddp.BATCH[name], 32)
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    model, settings = build(name)
    start, (x, y) = weights_of(model), make_batches(name, steps, batch)
    batches = list(zip(x.split(batch), y.split(batch), strict=True))

    ours = train_tutti(settings, start, x, y, batch, device)
    true_losses, truth = train_peer(model, batches, device, in_bf16=False)
    theirs = train_peer(model, batches, device, in_bf16=True)

    def loss_error(losses: Tensor) -> float:
        return float((losses - true_losses).abs().max())

    def change_error(weights: Weights, key: str) -> float:
        return float((weights[key] - truth[key]).norm() / (truth[key] - start[key]).norm())

    print(
        f"in {steps} steps the float32 loss goes from {true_losses[0]:.4f} to {true_losses[-1]:.4f}"
    )
    rows = [
        (key, change_error(ours[1], key), change_error(theirs[1], key), CHANGE_SLACK)
        for key in truth
    ]
    rows.sort(
        key=lambda row: np.nan_to_num(row[1] / (FACTOR * row[2] + row[3]), nan=np.inf), reverse=True
    )
    rows.insert(0, ("the losses", loss_error(ours[0]), loss_error(theirs[0]), LOSS_SLACK))
    print(f"{'error against float32, worst first':<44} {'tutti':>9} {'PyTorch':>9}")
    faults = 0
    for place, (what, error, peers, slack) in enumerate(rows):
        is_fault = not error <= FACTOR * peers + slack
        faults += is_fault
        if is_fault or place <= 5:
            print(f"{what:<44} {error:>9.2e} {peers:>9.2e}{'  TOO FAR' * is_fault}")
    return int(faults > 0)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except RunError as error:
        sys.exit(str(error))
