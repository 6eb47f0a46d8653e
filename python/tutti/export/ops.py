"""Operators that exist only to be traced, each with the ONNX node that it becomes.

PyTorch's exporter cannot see into them, so it neither decomposes nor drops them.
"""

from collections.abc import Callable
from typing import Any

import torch
from onnxscript import opset20 as onnx
from torch import Tensor

OPSET = 20
STOP_GRADIENT = "StopGradient"
# The doc string of a node that stands for `clamp`, which has its own gradient at a bound.
CLAMP = "Clamp"

_library = torch.library.Library("tutti", "DEF")
translations: dict[Any, Callable[..., Any]] = {}


def _define(schema: str, shaped: Callable[..., Any], translation: Callable[..., Any]) -> Any:
    name = _library.define(schema)
    torch.library.register_fake(f"tutti::{name}", shaped, lib=_library)
    operator = getattr(torch.ops.tutti, name).default
    translations[operator] = translation
    return operator


def _like_first(x: Tensor, *_: object) -> Tensor:
    return torch.empty_like(x)


def _stop_gradient(x: Any) -> Any:
    result = onnx.Identity(x)
    result.producer().doc_string = STOP_GRADIENT
    return result


def _dropout(x: Any, p: float) -> Any:
    return onnx.Dropout(x, onnx.Constant(value_float=p))[0]


def _batch_norm(
    x: Any, weight: Any, bias: Any, mean: Any, variance: Any, momentum: float, eps: float
) -> Any:
    result = onnx.BatchNormalization(
        x, weight, bias, mean, variance, epsilon=eps, momentum=1 - momentum
    )
    return result[0] if isinstance(result, (tuple, list)) else result


def _shaped_recurrence(x: Tensor, w: Tensor, r: Tensor, b: Tensor, h: Tensor, *_: object) -> Any:
    steps, (directions, batch, hidden) = x.shape[0], h.shape
    return x.new_empty(steps, directions, batch, hidden), h.new_empty(h.shape), h.new_empty(h.shape)


def _recurrence(x: Any, w: Any, r: Any, b: Any, h: Any, c: Any, cell: str) -> Any:
    directions, _, hidden = r.shape
    keys = {"hidden_size": hidden, "direction": "bidirectional" if directions == 2 else "forward"}
    if cell == "lstm":
        return onnx.LSTM(x, w, r, b, None, h, c, **keys)
    if cell == "gru":
        y, last = onnx.GRU(x, w, r, b, None, h, linear_before_reset=1, **keys)
    else:
        activation = "Relu" if cell == "rnn_relu" else "Tanh"
        y, last = onnx.RNN(x, w, r, b, None, h, activations=[activation] * directions, **keys)
    return y, last, onnx.Identity(c)


stop_gradient = _define("stop_gradient(Tensor x) -> Tensor", _like_first, _stop_gradient)
# tutti turns these two on in training, and off in evaluation.
dropout = _define("dropout(Tensor x, float p) -> Tensor", _like_first, _dropout)
batch_norm = _define(
    "batch_norm(Tensor x, Tensor weight, Tensor bias, Tensor mean, Tensor variance,"
    " float momentum, float eps) -> Tensor",
    _like_first,
    _batch_norm,
)
# One layer, with ONNX's order of gates. Only an LSTM reads or changes `c`.
recurrence = _define(
    "recurrence(Tensor x, Tensor w, Tensor r, Tensor b, Tensor h, Tensor c, str cell)"
    " -> (Tensor, Tensor, Tensor)",
    _shaped_recurrence,
    _recurrence,
)
