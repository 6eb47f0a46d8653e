"""What would train differently in tutti, and yet could pass the check of one step."""

from __future__ import annotations

import torch
from onnxscript import ir
from torch import nn

from tutti.errors import Error
from tutti.export import probe
from tutti.export.subject import Subject


def refuse_settings(module: nn.Module) -> None:
    """It takes the user's own module, since a copy of a parameter has no hooks."""
    for name, weight in module.named_parameters():
        if weight._backward_hooks:
            raise Error(f"'{name}' has a hook on its gradient, which tutti cannot run; remove it")
    for name, part in module.named_modules():
        if isinstance(part, getattr(torch.jit, "ScriptModule", ())):
            raise Error("TorchScript cannot be traced; export the module that it was made from")
        if getattr(part, "track_running_stats", False) and part.momentum is None:
            raise Error(f"'{name}' has momentum=None, which tutti lacks; give it one, such as 0.1")


def refuse_writes(subject: Subject, graph: ir.Graph) -> None:
    """A write may be too small to show in one step, as that of a converged power iteration is."""
    statistics = {
        value.name
        for node in graph
        if node.op_type == "BatchNormalization"
        for value in node.inputs
    }
    called = subject.copy()
    before = {name: (x, x._version, x.clone()) for name, x in called.tensors().items()}
    allowed = {id(before[name][0]) for name in statistics if name in before}
    called(called.inputs)
    for name, after in called.tensors().items():
        if name not in before or name.endswith("num_batches_tracked"):
            continue
        x, version, values = before[name]
        if id(x) not in allowed and (x._version != version or not torch.equal(after, values)):
            raise Error(
                f"the module writes to '{name}' as it trains, and tutti updates only the running "
                "statistics of batch norms"
            )


def refuse_training_noise(subject: Subject, graph: ir.Graph) -> None:
    """Evaluation turns dropout off, and no other draw."""
    called = subject.copy()
    called.module.eval()
    with probe.PinnedDraws() as draws:
        called(called.inputs)
    if draws.count < len(probe.draws_in(graph)):
        raise Error(
            "the module draws random numbers in training only, which tutti would do in evaluation "
            "too; make its masks with F.dropout or Tensor.bernoulli_"
        )
