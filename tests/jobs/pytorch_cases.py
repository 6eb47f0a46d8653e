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
    ema: float | None = None
    shape: tuple = (6,)
    targets: str = "labels"

    def data(self):
        samples = BATCH * STEPS_PER_EPOCH
        numbers = waves((samples, 10), 200).astype(np.float32)
        shares = np.maximum(numbers, 0)
        targets = {
            "labels": np.arange(samples) * 7 % 10,
            "numbers": numbers,
            "flags": (numbers > 0).astype(np.float32),
            "shares": shares / shares.sum(1, keepdims=True),
        }
        return waves((samples, *self.shape), 100).astype(np.float32), targets[self.targets]


MOMENTUM = {"name": "sgd", "lr": 0.1, "momentum": 0.9}
WEIGHTS = [0.5, 1, 2, 0, 1, 3, 1, 0.25, 1, 1]
WEIGHTED = {"name": "cross_entropy", "class_weights": WEIGHTS, "ignore_index": 7}
GROUPS = [
    {"match": "*.1.bias", "optimizer": {"name": "adam", "lr": 0.01}},
    {"match": ["network.3"], "lr": 0.02, "weight_decay": 0.5},
]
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
    "rmsprop_defaults": Case({"name": "rmsprop"}),
    "rmsprop": Case(
        {"name": "rmsprop", "alpha": 0.9, "momentum": 0.5, "centered": True, "weight_decay": 0.1}
    ),
    "adagrad_defaults": Case({"name": "adagrad"}),
    "adagrad": Case(
        {"name": "adagrad", "lr_decay": 0.1, "initial_accumulator_value": 0.1, "weight_decay": 0.1}
    ),
    "lars": Case({"name": "lars", "lr": 0.5, "trust_coefficient": 0.02, "decay": "matrices"}),
    "lamb": Case({"name": "lamb", "lr": 0.03, "decay": "matrices"}),
    "muon": Case({"name": "muon", "lr": 0.02}),
    "muon_like_adamw": Case({"name": "muon", "adjust_lr_fn": "match_rms_adamw", "nesterov": False}),
    "groups": Case(
        MOMENTUM | {"weight_decay": 0.1, "decay": "matrices", "groups": GROUPS},
        {"name": "step", "milestone_epochs": [2], "gamma": 0.5},
    ),
    "ema": Case(MOMENTUM, ema=0.8),
    "linear": Case(schedule={"name": "linear", "warmup_steps": 3, "min_lr": 0.01}),
    "one_cycle": Case(schedule={"name": "one_cycle", "pct_start": 0.35}),
    "class_weights": Case(loss=WEIGHTED),
    "label_smoothing": Case(loss=WEIGHTED | {"label_smoothing": 0.2}),
    "hinge": Case(loss={"name": "hinge"}),
    "squared_hinge": Case(loss={"name": "hinge", "p": 2, "margin": 0.5}),
    "sum": Case(loss={"name": "sum", "terms": [WEIGHTED, {"name": "hinge", "factor": 0.5}]}),
    "mse": Case(loss={"name": "mse"}, targets="numbers"),
    "l1": Case(loss={"name": "l1"}, targets="numbers"),
    "huber": Case(loss={"name": "huber", "delta": 0.5}, targets="numbers"),
    "binary": Case(loss={"name": "binary_cross_entropy", "pos_weight": WEIGHTS}, targets="flags"),
    "kl_divergence": Case(loss={"name": "kl_divergence"}, targets="shares"),
    "mlp": Case(MOMENTUM | {"lr": 0.01}, model={"name": "mlp"}, shape=(1, 28, 28)),
    "cnn": Case(MOMENTUM | {"lr": 0.003}, model={"name": "cnn"}, shape=(1, 28, 28)),
}
