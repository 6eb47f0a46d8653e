"""The runs that both tutti and PyTorch make: ten steps, in epochs of two batches in file order."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

VALUES = Path(__file__).with_name("pytorch_values.json")
STEPS = 10
BATCH = 16
STEPS_PER_EPOCH = 2


def waves(shape, phase):
    """Numbers in [-1, 1] without a pattern. The model `formula` of probes.cpp has them too."""
    index = np.arange(np.prod(shape), dtype=np.float64)
    return np.sin(index * index * 0.37 + phase).reshape(shape)


def digest(tensor):
    """One number that depends on every element and its place."""
    return float(np.sum(tensor * waves(tensor.shape, 0.5)) / np.sqrt(tensor.size))


@dataclass
class Case:
    """The fields are parts of a config."""

    optimizer: dict = field(default_factory=lambda: {"name": "sgd", "lr": 0.1})
    schedule: dict = field(default_factory=lambda: {"name": "constant"})
    model: dict = field(default_factory=lambda: {"name": "mlp", "hidden": [12]})
    loss: dict = field(default_factory=lambda: {"name": "cross_entropy"})
    clip_norm: float | None = None
    shape: tuple = (6,)

    def data(self):
        samples = BATCH * STEPS_PER_EPOCH
        inputs = waves((samples, *self.shape), 100).astype(np.float32)
        if self.loss["name"] == "mse":
            return inputs, waves((samples, 10), 200).astype(np.float32)
        return inputs, np.arange(samples) * 7 % 10


MOMENTUM = {"name": "sgd", "lr": 0.1, "momentum": 0.9}
CASES = {
    "sgd": Case(),
    "momentum": Case(MOMENTUM | {"weight_decay": 0.1}),
    "nesterov": Case(MOMENTUM | {"nesterov": True, "weight_decay": 0.1}),
    "adam_defaults": Case({"name": "adam"}),
    "adam": Case(
        {"name": "adam", "lr": 0.03, "betas": [0.8, 0.9], "eps": 1e-3, "weight_decay": 0.1}
    ),
    "adamw": Case({"name": "adamw", "lr": 0.03}),
    "clipping": Case(MOMENTUM, clip_norm=0.3),
    "warmup": Case(schedule={"name": "constant", "warmup_steps": 4}),
    "step": Case(schedule={"name": "step", "milestone_epochs": [2, 4], "gamma": 0.5}),
    "cosine": Case(schedule={"name": "cosine", "warmup_steps": 3, "min_lr": 0.01}),
    "ignore_index": Case(loss={"name": "cross_entropy", "ignore_index": 7}),
    "mse": Case(loss={"name": "mse"}),
    "mlp": Case(MOMENTUM | {"lr": 0.01}, model={"name": "mlp"}, shape=(1, 28, 28)),
    "cnn": Case(MOMENTUM | {"lr": 0.003}, model={"name": "cnn"}, shape=(1, 28, 28)),
}
