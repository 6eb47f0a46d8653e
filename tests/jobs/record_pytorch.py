"""Writes pytorch_values.json. Run it after changing a case, with PyTorch and timm installed.

timm has the LARS and LAMB that PyTorch lacks.
"""

import fnmatch
import functools
import itertools
import json
import math

import torch
from pytorch_cases import BATCH, CASES, STEPS, STEPS_PER_EPOCH, VALUES, digest, waves
from timm.optim import Lamb, Lars
from torch import nn
from torch.optim import lr_scheduler, swa_utils

# PyTorch's Muon orthogonalises in bfloat16 and tutti's in float32, so the rounding is left out.
torch.Tensor.bfloat16 = torch.Tensor.clone

OPTIMIZERS = {
    "sgd": torch.optim.SGD,
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "rmsprop": torch.optim.RMSprop,
    "adagrad": torch.optim.Adagrad,
    "lars": lambda weights, trust_coefficient, weight_decay=1e-4, **keys: Lars(
        weights, momentum=0.9, trust_coeff=trust_coefficient, weight_decay=weight_decay, **keys
    ),
    "lamb": functools.partial(Lamb, max_grad_norm=None),
    "muon": torch.optim.Muon,
}


def doubles(numbers):
    return numbers and torch.tensor(numbers, dtype=torch.float64)


LOSSES = {
    "cross_entropy": lambda class_weights=None, **keys: nn.CrossEntropyLoss(
        doubles(class_weights), **keys
    ),
    "binary_cross_entropy": lambda pos_weight: nn.BCEWithLogitsLoss(pos_weight=doubles(pos_weight)),
    "hinge": nn.MultiMarginLoss,
    "kl_divergence": lambda: lambda x, y: nn.KLDivLoss(reduction="batchmean")(x.log_softmax(1), y),
    "mse": nn.MSELoss,
    "l1": nn.L1Loss,
    "huber": nn.HuberLoss,
    "sum": lambda terms: (
        lambda x, y: sum(term.get("factor", 1) * build(LOSSES, term)(x, y) for term in terms)
    ),
}


def build(kinds, settings, *arguments):
    own = {key: settings[key] for key in settings.keys() - {"name", "factor", "decay", "groups"}}
    return kinds[settings["name"]](*arguments, **own)


def build_optimizer(settings, name, weight):
    """Each parameter gets one of its own."""
    spares_vectors = settings.get("decay") == "matrices"
    for group in settings.get("groups", []):
        pattern = group["match"] if isinstance(group["match"], str) else group["match"][0] + ".*"
        if fnmatch.fnmatch(f"network.{name}", pattern):
            own = {key: value for key, value in group.items() if key != "match"}
            settings = group.get("optimizer", settings | own)
            break
    if weight.dim() < 2 and settings["name"] == "muon":
        settings = {"name": "adamw", "weight_decay": 0}
    if weight.dim() < 2 and spares_vectors:
        settings = settings | {"weight_decay": 0}
    return build(OPTIMIZERS, settings, [weight])


def build_model(case):
    layers = []
    widths = [math.prod(case.shape), *case.model.get("hidden", [512, 512])]
    if case.model["name"] == "cnn":
        widths = [64 * 7 * 7, 128]
        for inputs, outputs in [(1, 32), (32, 64)]:
            layers.append(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False))
            layers += [nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]
    layers.append(nn.Flatten())
    for inputs, outputs in itertools.pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    model = nn.Sequential(*layers, nn.Linear(widths[-1], 10))
    for phase, weight in enumerate(model.parameters()):
        values = waves(tuple(weight.shape), phase) / math.sqrt(weight[0].numel())
        weight.data = torch.from_numpy(values).float()
    return model.double()


def build_schedule(settings, optimizer):
    warmup = settings.get("warmup_steps", 0)
    if settings["name"] == "step":
        milestones = [epochs * STEPS_PER_EPOCH for epochs in settings["milestone_epochs"]]
        return lr_scheduler.MultiStepLR(optimizer, milestones, settings["gamma"])
    if settings["name"] == "one_cycle":
        peak, rising = optimizer.defaults["lr"], settings["pct_start"]
        return lr_scheduler.OneCycleLR(
            optimizer, peak, STEPS, pct_start=rising, cycle_momentum=False
        )
    if not warmup:
        return lr_scheduler.ConstantLR(optimizer, 1)
    rise = lr_scheduler.LinearLR(optimizer, 1 / warmup, total_iters=warmup - 1)
    if settings["name"] == "constant":
        return rise
    if settings["name"] == "linear":
        end = settings["min_lr"] / optimizer.defaults["lr"]
        fall = lr_scheduler.LinearLR(optimizer, 1, end, STEPS - warmup)
    else:
        fall = lr_scheduler.CosineAnnealingLR(optimizer, STEPS - warmup, settings["min_lr"])
    return lr_scheduler.SequentialLR(optimizer, [rise, fall], [warmup])


def record(case):
    model = build_model(case)
    optimizers = [build_optimizer(case.optimizer, *entry) for entry in model.named_parameters()]
    schedules = [build_schedule(case.schedule, optimizer) for optimizer in optimizers]
    blend = swa_utils.get_ema_multi_avg_fn(case.ema or 0)
    average = swa_utils.AveragedModel(model, multi_avg_fn=blend)
    inputs, targets = map(torch.from_numpy, case.data())
    targets = targets.double() if targets.is_floating_point() else targets
    batches = itertools.cycle(zip(inputs.double().split(BATCH), targets.split(BATCH), strict=True))
    values = {"loss": [], "gradient_norm": [], "lr": []}
    for x, y in itertools.islice(batches, STEPS):
        model.zero_grad()
        loss = build(LOSSES, case.loss)(model(x), y)
        loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), case.clip_norm or math.inf)
        values["loss"].append(loss.item())
        values["gradient_norm"].append(norm.item())
        values["lr"].append(schedules[0].get_last_lr()[0])
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            schedule.step()
        average.update_parameters(model)
    result = (average.module if case.ema else model).state_dict()
    state = {name: x for name, x in result.items() if x.is_floating_point()}
    values["state"] = [digest(state[name].numpy()) for name in sorted(state)]
    return values


def main():
    lines = [
        f'  "{name}.{key}": {json.dumps([float(f"{number:.7g}") for number in numbers])}'
        for name, case in CASES.items()
        for key, numbers in record(case).items()
    ]
    VALUES.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
