"""Replaces, while a module is traced, the calls whose training an ONNX file would lose.

Every kind of dropout is written in terms of ONNX's `Dropout`, since that is what evaluation turns
off. A `Dropout` of ones gives gains: 0 or 1 / (1 - p) in training, and 1 in evaluation.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from tutti.errors import Error
from tutti.export import ops

SELU_SATURATION = -1.7580993408473766
# Below this, three terms of a series are closer than float32's rounding of 1 + x.
SMALL = 0.02
# Where each of ONNX's gates is among PyTorch's.
GATES = {"lstm": (0, 3, 1, 2), "gru": (1, 0, 2), "rnn_tanh": (0,), "rnn_relu": (0,)}


def _gains(shape: Sequence[int], p: float) -> Tensor:
    return ops.dropout(torch.ones(shape), float(p))


def _channel_shape(x: Tensor, axes: int = 2) -> list[int]:
    return [*x.shape[:axes], *[1] * (x.dim() - axes)]


def _dropout(x: Tensor, p: float) -> Tensor:
    return ops.dropout(x, float(p))


def _channel_dropout(batched_rank: int | None, x: Tensor, p: float) -> Tensor:
    return x * _gains(_channel_shape(x, 2 if batched_rank in (None, x.dim()) else 1), p)


def _alpha_dropout(is_by_channel: bool, x: Tensor, p: float) -> Tensor:
    gains = _gains(_channel_shape(x) if is_by_channel else x.shape, p)
    scale = ((1 - p) * (1 + p * SELU_SATURATION**2)) ** -0.5
    dropped = scale * (torch.where(gains > 0, x, SELU_SATURATION) - p * SELU_SATURATION)
    return torch.where(gains == 1, x, dropped)


def _as_dropout(drop: Callable[[Tensor, float], Tensor]) -> Callable[..., Tensor]:
    """Gives it the signature that `F.dropout` and `torch.dropout` share."""

    def call(
        input: Tensor, p: float, train: bool = False, training: bool = False, inplace: bool = False
    ) -> Tensor:
        if p == 0 or not (train or training):
            return input
        if p == 1:
            raise Error("a dropout has p=1, which drops everything; tutti needs a lower rate")
        return input.copy_(drop(input, p)) if inplace else drop(input, p)

    return call


def _bernoulli_(x: Tensor, p: float | Tensor = 0.5) -> Any:
    """The mask of stochastic depth. In evaluation it is `p`, by which its user then divides."""
    if isinstance(p, Tensor):
        return NotImplemented
    return x.copy_(_gains(x.shape, 1 - p) * p) if p > 0 else x.zero_()


def _detach(x: Tensor) -> Tensor:
    return ops.stop_gradient(x).detach() if x.is_floating_point() else x


def _attention(*args: Any, **keys: Any) -> Tensor:
    """Its strides differ between the exporter's passes, which then fail on a view of the result."""
    result = functional.scaled_dot_product_attention(*args, **keys)
    return result.clone(memory_format=torch.contiguous_format)


def _view(x: Tensor, *shape: Any, **keys: Any) -> Any:
    """The module may count on the strides that `_attention` has changed."""
    return NotImplemented if keys or isinstance(shape[0], torch.dtype) else x.reshape(*shape)


def _batch_norm(
    x: Tensor,
    mean: Tensor | None,
    variance: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    weight = torch.ones(x.shape[1]) if weight is None else weight
    bias = torch.zeros(x.shape[1]) if bias is None else bias
    if training and mean is not None:
        # tutti would freeze the statistics along with a frozen weight. PyTorch does not.
        weight = weight if weight.requires_grad else weight * torch.ones_like(weight)
        return ops.batch_norm(x, weight, bias, mean, variance, float(momentum), eps)
    # These two are the same in training and in evaluation, so they are plain arithmetic.
    shape = [-1, *[1] * (x.dim() - 2)]
    if mean is None or variance is None:
        axes = [0, *range(2, x.dim())]
        mean = x.mean(axes)
        variance = (x - mean.view(shape)).square().mean(axes)
    scale = weight * torch.rsqrt(variance + eps)
    return (x - mean.view(shape)) * scale.view(shape) + bias.view(shape)


def _embedding(
    indices: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    if max_norm is not None or scale_grad_by_freq:
        raise Error("tutti has neither max_norm nor scale_grad_by_freq of an embedding")
    rows = functional.embedding(indices, weight)
    if padding_idx is None:
        return rows
    return torch.where((indices == padding_idx % len(weight)).unsqueeze(-1), _detach(rows), rows)


def _embedding_bag(
    indices: Tensor, weight: Tensor, *, padding_idx: int | None = None, **keys: Any
) -> Any:
    """PyTorch's exporter writes a loop that skips the padding, and so depends on the data."""
    if padding_idx is None or indices.dim() != 2:
        return NotImplemented
    rows = _embedding(indices, weight, None, keys["max_norm"], 2, keys["scale_grad_by_freq"])
    is_real = (indices != padding_idx % len(weight)).unsqueeze(-1)
    if keys["mode"] == "max":
        return torch.where(is_real.any(1), torch.where(is_real, rows, -torch.inf).amax(1), 0)
    if keys["per_sample_weights"] is not None:
        rows = rows * keys["per_sample_weights"].unsqueeze(-1)
    total = torch.where(is_real, rows, 0).sum(1)
    return total if keys["mode"] == "sum" else total / is_real.sum(1).clamp(min=1)


def _cross_entropy(
    logits: Tensor, target: Tensor, *, label_smoothing: float = 0.0, **keys: Any
) -> Any:
    """PyTorch's exporter would leave the label smoothing out, and fails on `logits[mask]`."""
    if logits.dim() < 2 or keys["size_average"] is not None or keys["reduce"] is not None:
        return NotImplemented
    if label_smoothing == 0 and not (
        target.is_floating_point() or has_free_unbacked_symbols(logits)
    ):
        return NotImplemented
    scores, weight = -logits.log_softmax(1), keys["weight"]
    if weight is not None:
        scores = scores * weight.view(-1, *[1] * (logits.dim() - 2))
    if target.is_floating_point():
        losses, counts = (scores * target).sum(1), None
    else:
        counts = target != keys["ignore_index"]
        labels = target * counts
        losses = scores.gather(1, labels.unsqueeze(1)).squeeze(1)
    if label_smoothing != 0:
        losses = (1 - label_smoothing) * losses + label_smoothing * scores.mean(1)
    if counts is not None:
        losses = torch.where(counts, losses, 0)
        counts = counts if weight is None else weight[labels] * counts
    if keys["reduction"] != "mean":
        return losses.sum() if keys["reduction"] == "sum" else losses
    return losses.mean() if counts is None else losses.sum() / counts.sum()


def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    return x[mask]


def _log1p(x: Tensor) -> Tensor:
    """ONNX has only log(1 + x), which loses a small x. Its series does not."""
    is_small = x.abs() < SMALL
    small = torch.where(is_small, x, 0)
    return torch.where(is_small, small * (1 - small * (1 / 2 - small / 3)), torch.log(1 + x))


def _expm1(x: Tensor) -> Tensor:
    is_small = x.abs() < SMALL
    small = torch.where(is_small, x, 0)
    return torch.where(is_small, small * (1 + small * (1 / 2 + small / 6)), x.exp() - 1)


def _recurrent(cell: str, x: Tensor, state: Any, weights: Sequence[Tensor], *flags: Any) -> Any:
    """PyTorch's exporter would unroll the steps, and so fix their number."""
    if isinstance(flags[0], (list, tuple)):
        raise Error("a PackedSequence has a shape that depends on the data; pass the padded batch")
    has_bias, layers, p, is_training, is_bidirectional, is_batch_first = flags
    directions, group = 1 + is_bidirectional, 4 if has_bias else 2
    if len(weights) != layers * directions * group:
        raise Error("tutti has no LSTM with proj_size")
    h, c = state if cell == "lstm" else (state, state)

    def stacked(layer: int, index: int) -> Tensor:
        own = weights[index::group][layer * directions :][:directions]
        gates = torch.stack(list(own)).chunk(len(GATES[cell]), 1)
        return torch.cat([gates[gate] for gate in GATES[cell]], 1)

    x = x.transpose(0, 1) if is_batch_first else x
    last_h, last_c = [], []
    for layer in range(layers):
        if layer > 0 and is_training and p > 0:
            x = _dropout(x, p)
        w, r = stacked(layer, 0), stacked(layer, 1)
        biases = [stacked(layer, i) if has_bias else torch.zeros(w.shape[:2]) for i in (2, 3)]
        own = slice(layer * directions, (layer + 1) * directions)
        y, new_h, new_c = ops.recurrence(x, w, r, torch.cat(biases, 1), h[own], c[own], cell)
        x = y.transpose(1, 2).flatten(2)
        last_h.append(new_h)
        last_c.append(new_c)
    x = x.transpose(0, 1) if is_batch_first else x
    return (x, torch.cat(last_h), torch.cat(last_c))[: 3 if cell == "lstm" else 2]


# A rule that returns `NotImplemented` leaves the call as it is.
RULES: dict[Any, Callable[..., Any]] = {
    functional.dropout: _as_dropout(_dropout),
    torch.dropout: _as_dropout(_dropout),
    functional.dropout1d: _as_dropout(partial(_channel_dropout, 3)),
    functional.dropout2d: _as_dropout(partial(_channel_dropout, None)),
    functional.dropout3d: _as_dropout(partial(_channel_dropout, 5)),
    torch.feature_dropout: _as_dropout(partial(_channel_dropout, None)),
    functional.alpha_dropout: _as_dropout(partial(_alpha_dropout, False)),
    torch.alpha_dropout: _as_dropout(partial(_alpha_dropout, False)),
    functional.feature_alpha_dropout: _as_dropout(partial(_alpha_dropout, True)),
    torch.feature_alpha_dropout: _as_dropout(partial(_alpha_dropout, True)),
    Tensor.bernoulli_: _bernoulli_,
    functional.scaled_dot_product_attention: _attention,
    Tensor.view: _view,
    Tensor.detach: _detach,
    torch.detach: _detach,
    vars(torch._C.TensorBase)["data"].__get__: _detach,
    functional.batch_norm: _batch_norm,
    functional.embedding: _embedding,
    functional.embedding_bag: _embedding_bag,
    functional.cross_entropy: _cross_entropy,
    torch.masked_select: _masked_select,
    Tensor.masked_select: _masked_select,
    torch.log1p: _log1p,
    Tensor.log1p: _log1p,
    torch.expm1: _expm1,
    Tensor.expm1: _expm1,
    # A distribution's check of its arguments, which the module's own run has passed.
    torch._is_all_true: torch.all,
    torch._assert_async: lambda *_: None,
    **{getattr(torch, cell): partial(_recurrent, cell) for cell in GATES},
}


class Rewrites(TorchFunctionMode):
    """Applies `RULES`, `torch.no_grad`, and the two idioms that span several calls."""

    def __init__(self) -> None:
        super().__init__()
        self._offsets = WeakIdKeyDictionary()  # Of each tensor that is `offset + torch.rand(...)`.

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        # The `forward` of an `autograd.Function` has both kinds of gradient off, and yet trains.
        if not torch.is_grad_enabled() and torch._C._is_fwd_grad_enabled():
            args, kwargs = tree_map_only(Tensor, _without_gradient, (args, kwargs))
        name = getattr(function, "__name__", "")
        rule = RULES.get(function)
        result = rule(*args, **kwargs) if rule else self._rewrite_draw(name, args)
        if result is NotImplemented:
            result = function(*args, **kwargs)
            self._note_draw(name, args, result)
        return result

    def _note_draw(self, name: str, args: Any, result: Any) -> None:
        if name in ("rand", "rand_like"):
            self._offsets[result] = 0
        elif (offset := self._offset_in(args)) is not None:
            if name in ("add", "add_", "__add__", "__radd__") and isinstance(
                args[-1], (int, float)
            ):
                self._offsets[result] = offset + args[-1]
            elif result is args[0]:
                del self._offsets[result]

    def _rewrite_draw(self, name: str, args: Any) -> Any:
        offset = self._offset_in(args)
        if offset is not None and name in ("floor", "floor_") and 0 < offset <= 1:
            # Stochastic depth, as transformers writes it.
            del self._offsets[args[0]]
            return _bernoulli_(args[0] if name == "floor_" else args[0].clone(), offset)
        if offset == 0 and name in ("lt", "__lt__") and args[0].dim() == 0 and args[1] == 0:
            # LayerDrop at a rate of 0 branches on a draw, but always the same way.
            return False
        return NotImplemented

    def _offset_in(self, args: Any) -> float | None:
        return self._offsets.get(args[0]) if args and isinstance(args[0], Tensor) else None


@contextlib.contextmanager
def symbolic_len(module: nn.Module) -> Iterator[None]:
    """Makes `len(x)` mean `x.shape[0]` in the module's source files, where it would fix the batch.

    No mode can do that, since Python turns whatever `__len__` returns into an int.
    """

    def length(value: Any) -> Any:
        return value.shape[0] if isinstance(value, Tensor) and value.dim() > 0 else len(value)

    scopes = []
    for part in module.modules():
        scope = getattr(inspect.unwrap(type(part).forward), "__globals__", {"len": len})
        if "len" not in scope and not scope["__name__"].startswith("torch."):
            scope["len"] = length
            scopes.append(scope)
    try:
        yield
    finally:
        for scope in scopes:
            del scope["len"]


def _without_gradient(x: Tensor) -> Tensor:
    return _detach(x) if x.requires_grad else x
