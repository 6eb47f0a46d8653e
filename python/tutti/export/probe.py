"""What makes a step comparable: one loss and one set of random draws, in PyTorch and in ONNX.

With its draws pinned, dropout keeps every unit and still scales it, so its rate is checked too.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy
import torch
from onnxscript import ir
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from tutti.export.graph import remove_unread_draws

DRAW = 1 - 2**-12  # Of every uniform or normal distribution.
# The loss weighs element i by `i * STRIDE % PERIOD - OFFSET`, since a plain sum would have no
# gradient through a softmax or a norm.
STRIDE, PERIOD, OFFSET = 37, 101, 40


def loss(outputs: Iterable[Tensor]) -> Tensor:
    return sum(
        (y.flatten() * (torch.arange(y.numel()) * STRIDE % PERIOD - OFFSET)).mean()
        for y in outputs
        if y.is_floating_point()
    )


def end_in_loss(graph: ir.Graph) -> None:
    """Replaces the outputs by their `loss`."""
    ops = _Builder("/tutti/loss")
    terms = []
    for y in graph.outputs:
        if y.dtype.is_floating_point():
            index = ops("Range", 0, ops("Size", y), 1)
            weights = ops("Sub", ops("Mod", ops("Mul", index, STRIDE), PERIOD), OFFSET)
            weighed = ops("Mul", ops("Reshape", y, [-1]), ops("CastLike", weights, y))
            terms.append(ops("Cast", ops("ReduceMean", weighed, keepdims=0), to=ir.DataType.FLOAT))
    total = ops("Sum", *terms)
    total.dtype, total.shape = ir.DataType.FLOAT, ir.Shape([])
    graph.extend(ops.nodes)
    graph.outputs[:] = [total]


class PinnedDraws(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = operator(*args, **(kwargs or {}))
        name = operator.overloadpacket.__name__
        self.count += name.startswith(("bernoulli", "rand"))
        if name in ("bernoulli", "bernoulli_"):
            result.fill_(len(args) < 2 or isinstance(args[1], Tensor) or args[1] > 0)
        elif name in ("rand", "rand_like", "randn", "randn_like"):
            result.fill_(DRAW)
        return result


def draws_in(graph: ir.Graph) -> list[ir.Node]:
    """The nodes that are random in evaluation too."""
    return [node for node in graph if node.op_type.startswith(("Bernoulli", "Random"))]


def pin_draws(graph: ir.Graph) -> None:
    for node in draws_in(graph):
        draws = node.outputs[0]
        readers, ops = list(draws.uses()), _Builder(draws.name)
        value = ops("CastLike", 1.0 if node.op_type == "Bernoulli" else DRAW, draws)
        pinned = ops("Expand", value, ops("Shape", draws))
        node.append(ops.nodes)
        for reader, index in readers:
            reader.replace_input_with(index, pinned)
    remove_unread_draws(graph)


def pin_dropout(graph: ir.Graph) -> None:
    for node in list(graph):
        if node.op_type == "Dropout":
            (x, ratio, *_), ops = node.inputs, _Builder(node.outputs[0].name)
            kept = ops("Div", x, ops("Sub", 1.0, ratio))
            node.append(ops.nodes)
            ir.convenience.replace_all_uses_with(node.outputs[0], kept)


class _Builder:
    """Makes nodes, with a `Constant` for each input that is a plain number or list."""

    def __init__(self, scope: str) -> None:
        self._scope = scope
        self.nodes: list[ir.Node] = []

    def __call__(self, op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        node = ir.node(op_type, [self._as_value(x) for x in inputs], attributes)
        node.outputs[0].name = f"{self._scope}/{len(self.nodes)}"
        self.nodes.append(node)
        return node.outputs[0]

    def _as_value(self, x: Any) -> ir.Value:
        if isinstance(x, ir.Value):
            return x
        dtype = numpy.float32 if isinstance(x, float) else numpy.int64
        return self("Constant", value=ir.tensor(numpy.array(x, dtype)))
