"""The networks and layers that both tutti and PyTorch compute, and the numbers that both take."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml

VALUES = Path(__file__).with_name("network_values.json")
CONFIGS = Path(__file__).resolve().parents[2] / "configs/bench"
STEPS = 10


def random_for(name):
    """NumPy promises never to change this generator."""
    return np.random.RandomState(zlib.crc32(name.encode()))


def weight_for(name, shape):
    noise = random_for(name).standard_normal(shape)
    if len(shape) > 1:
        return (noise / np.sqrt(noise[0].size)).astype(np.float32)
    return (0.1 * noise + name.endswith(("weight", "running_var"))).astype(np.float32)


def samples(count, shape, vocabulary=None):
    """Normal numbers, or tokens."""
    if vocabulary:
        return random_for("tokens").randint(vocabulary, size=(count, *shape))
    return random_for("samples").standard_normal((count, *shape)).astype(np.float32)


@dataclass
class Workload:
    """A file of configs/bench/. Batches or samples are smaller than there, to save time."""

    name: str
    batch: int
    shape: tuple
    exact_batch: int
    exact_shape: tuple

    def model(self):
        config = yaml.safe_load((CONFIGS / f"{self.name}.yaml").read_text())
        model = config.get("model", {"name": self.name})
        return model | {"dropout": 0} if self.name == "mobilenet_v2" else model

    def data(self, count, shape):
        if len(shape) > 1:
            return samples(count, shape), random_for("labels").randint(10, size=count)
        tokens = samples(count, (shape[0] + 1,), 256)
        return np.ascontiguousarray(tokens[:, :-1]), np.ascontiguousarray(tokens[:, 1:])


WORKLOADS = [
    Workload("mlp", 128, (1, 28, 28), 4, (1, 28, 28)),
    Workload("cnn", 128, (1, 28, 28), 4, (1, 28, 28)),
    Workload("resnet18", 32, (3, 12, 12), 2, (3, 9, 9)),
    Workload("mobilenet_v2", 32, (3, 48, 48), 3, (3, 40, 40)),
    Workload("gpt", 2, (128,), 2, (4,)),
    Workload("lstm", 8, (64,), 2, (6,)),
]


@dataclass
class Network:
    model: dict
    shape: tuple
    vocabulary: int | None = None

    def inputs(self):
        return samples(3, self.shape, self.vocabulary)


def after_conv(shape, **layer):
    """The convolution's gradient shows that of the layer's input."""
    first = {"name": "conv", "channels": 4, "size": 1}
    return Network({"name": "sequential", "layers": [first, layer]}, (2, *shape))


def after_embedding(**layer):
    """PyTorch's layers know nothing of its `padding_idx`, so only the norms get one."""
    padding = 2 if layer["name"].endswith("norm") else None
    first = {"name": "embedding", "vocabulary": 7, "width": 8, "padding": padding}
    return Network({"name": "sequential", "layers": [first, layer]}, (5,), 7)


ACTIVATIONS = {
    **{"relu": "ReLU", "relu6": "ReLU6", "leaky_relu": "LeakyReLU", "elu": "ELU", "selu": "SELU"},
    **{"gelu": "GELU", "silu": "SiLU", "mish": "Mish", "sigmoid": "Sigmoid", "tanh": "Tanh"},
    **{"hard_sigmoid": "Hardsigmoid", "hard_swish": "Hardswish", "softplus": "Softplus"},
    **{"softsign": "Softsign", "prelu": "PReLU"},
}
WINDOW = {"channels": 6, "size": 3, "stride": 2, "padding": 1, "dilation": 2, "groups": 2}
LAYERS = {
    **{name: after_conv((40,), name=name) for name in ACTIVATIONS},
    **{f"conv{n}d": after_conv((6,) * n, name="conv", **WINDOW) for n in (1, 2, 3)},
    **{
        f"conv_transpose{n}d": after_conv(
            (3,) * n, name="conv_transpose", output_padding=1, **WINDOW
        )
        for n in (1, 2, 3)
    },
    "prelu_per_channel": after_conv((3, 4), name="prelu", per_channel=True),
    "batch_norm": after_conv((3, 4), name="batch_norm"),
    "group_norm": after_conv((3, 4), name="group_norm", groups=2),
    "instance_norm": after_conv((3, 4), name="instance_norm"),
    "instance_norm_affine": after_conv((3, 4), name="instance_norm", affine=True),
    "max_pool": after_conv((5, 6), name="max_pool", size=3, stride=2, padding=1),
    "average_pool": after_conv((5, 6), name="average_pool", size=[2, 3]),
    "pad_constant": after_conv((3, 4), name="pad", size=[1, 2], after=[0, 3], fill=0.5),
    **{
        f"pad_{fill}": after_conv((3, 4), name="pad", size=2, fill=fill)
        for fill in ("reflect", "edge", "wrap")
    },
    "upsample_nearest": after_conv((3, 4), name="upsample", factor=[2, 3]),
    "upsample_bilinear": after_conv((3, 4), name="upsample", factor=3, interpolation="linear"),
    "upsample_trilinear": after_conv((2, 3, 2), name="upsample", interpolation="linear"),
    "layer_norm": after_embedding(name="layer_norm"),
    "rms_norm": after_embedding(name="rms_norm"),
    "attention": after_embedding(name="attention", heads=2),
    "attention_causal": after_embedding(name="attention", heads=4, causal=True, bias=False),
    "attention_of_llama": after_embedding(
        name="attention", heads=2, groups=1, causal=True, rotary_base=100, bias=False
    ),
    "rnn": after_embedding(name="rnn", units=3, depth=2),
    "rnn_relu": after_embedding(name="rnn", units=3, activation="relu", bias=False),
    "gru": after_embedding(name="gru", units=3, depth=2, bidirectional=True),
    "lstm": after_embedding(name="lstm", units=3, depth=2, bidirectional=True),
}
NETWORKS = {
    "mobilenet_v1": Network({"name": "mobilenet_v1", "width_multiplier": 0.25}, (3, 40, 40)),
    "vit": Network({"name": "vit", "patch": 4, "width": 16, "depth": 2, "heads": 2}, (3, 8, 12)),
    "gpt2": Network(
        {"name": "gpt2", "vocabulary": 11, "context": 9, "width": 8, "depth": 2, "heads": 2},
        (7,),
        11,
    ),
}


@dataclass
class Published:
    """Of the logits, every `stride`-th is recorded."""

    network: Network
    stride: int


PUBLISHED = {
    "timm/resnet18.a1_in1k": Published(
        Network({"name": "resnet", "outputs": 1000}, (3, 224, 224)), 97
    ),
    "timm/resnet50.a1_in1k": Published(
        Network({"name": "resnet", "depth": 50, "outputs": 1000}, (3, 96, 96)), 97
    ),
    "distilbert/distilgpt2": Published(
        Network({"name": "gpt2", "vocabulary": 50257, "depth": 6}, (12,), 50257), 49999
    ),
}
