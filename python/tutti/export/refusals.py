"""What would train differently in tutti, and yet could pass the check of one step."""

from __future__ import annotations

import random
from typing import Any

import numpy
import torch
from onnxscript import ir
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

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
        if part._backward_hooks or part._backward_pre_hooks:
            raise Error(f"'{name}' has a hook on its gradient, which tutti cannot run; remove it")
        if getattr(part, "track_running_stats", False) and part.momentum is None:
            raise Error(f"'{name}' has momentum=None, which tutti lacks; give it one, such as 0.1")


def refuse_state(subject: Subject) -> None:
    """A trace would freeze whatever Python itself counts, remembers or draws.

    A cache, or a result that is kept for inspection, is the same after a second call.
    """
    called = subject.copy()

    def call() -> dict[str, Any]:
        with probe.PinnedDraws():
            outputs = called(called.inputs)
        attributes = {
            f"{prefix}.{name}".lstrip("."): value
            for prefix, part in called.module.named_modules()
            for name, value in vars(part).items()
            if isinstance(value, (int, float, Tensor))
        }
        return {
            name: torch.as_tensor(value).detach().clone()
            for name, value in (attributes | outputs).items()
        }

    def generators() -> tuple[object, ...]:
        _, key, *rest = numpy.random.get_state()
        return random.getstate(), key.tobytes(), *rest

    before = generators()
    first = call()
    if generators() != before:
        raise Error("the module draws from Python's or NumPy's random numbers; use PyTorch's")
    for name, second in call().items():
        known = first.get(name, second)
        if known.shape != second.shape or not torch.allclose(known, second, equal_nan=True):
            raise Error(
                f"'{name}' changes from one call to the next, so the module keeps state that "
                "tutti would freeze"
            )


class _NoHooks(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if function is Tensor.register_hook:
            raise Error("the module sets a hook on a gradient, which tutti cannot run; remove it")
        return function(*args, **(kwargs or {}))


def refuse_own_gradients(subject: Subject) -> None:
    """Only `forward` is exported, and a `backward` may differ only for other data, as by a clip."""
    with _NoHooks():
        outputs = subject.copy()(subject.inputs)
    pending = [y.grad_fn for y in outputs.values()]
    seen = {None}
    while pending:
        if (node := pending.pop()) in seen:
            continue
        seen.add(node)
        function = getattr(node, "_forward_cls", None)
        if function is not None and not function.__module__.startswith("torch."):
            raise Error(
                f"{function.__name__} has a custom `backward`, which tutti cannot run; write it "
                "with ordinary operations and `detach`"
            )
        pending += [earlier for earlier, _ in node.next_functions]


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
