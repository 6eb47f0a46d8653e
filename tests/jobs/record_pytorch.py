"""Writes pytorch_values.json. Run it with a Python that has PyTorch, after changing a case."""

import itertools
import json
import math

import torch
from pytorch_cases import BATCH, CASES, STEPS, STEPS_PER_EPOCH, VALUES, digest, waves
from torch import nn
from torch.optim import lr_scheduler

OPTIMIZERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}
LOSSES = {"cross_entropy": nn.CrossEntropyLoss, "mse": nn.MSELoss}


def build(kinds, settings, *arguments):
    options = {key: value for key, value in settings.items() if key != "name"}
    return kinds[settings["name"]](*arguments, **options)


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
    if not warmup:
        return lr_scheduler.ConstantLR(optimizer, 1)
    rise = lr_scheduler.LinearLR(optimizer, 1 / warmup, total_iters=warmup - 1)
    if settings["name"] == "constant":
        return rise
    fall = lr_scheduler.CosineAnnealingLR(optimizer, STEPS - warmup, settings["min_lr"])
    return lr_scheduler.SequentialLR(optimizer, [rise, fall], [warmup])


def record(case):
    model = build_model(case)
    optimizer = build(OPTIMIZERS, case.optimizer, model.parameters())
    schedule = build_schedule(case.schedule, optimizer)
    inputs, targets = map(torch.from_numpy, case.data())
    targets = targets.double() if targets.is_floating_point() else targets
    batches = itertools.cycle(zip(inputs.double().split(BATCH), targets.split(BATCH), strict=True))
    values = {"loss": [], "gradient_norm": [], "lr": []}
    for x, y in itertools.islice(batches, STEPS):
        optimizer.zero_grad()
        loss = build(LOSSES, case.loss)(model(x), y)
        loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), case.clip_norm or math.inf)
        values["loss"].append(loss.item())
        values["gradient_norm"].append(norm.item())
        values["lr"].append(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()
    state = {name: x for name, x in model.state_dict().items() if x.is_floating_point()}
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
