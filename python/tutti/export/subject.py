"""The module to export, as a float32 copy on the CPU with flat, named inputs and outputs."""

from __future__ import annotations

import copy
import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from tutti.errors import Error

Tensors = dict[str, Tensor]
LARGEST_BATCH = 8
SMALLEST_BATCH = 4


class Subject:
    """`inputs` is the example's tensors by name. Its other arguments are constants."""

    def __init__(self, module: nn.Module, example: Any) -> None:
        # Wrappers would put their own prefix before every name.
        while isinstance(module, (nn.DataParallel, nn.parallel.DistributedDataParallel)):
            module = module.module
        self.module = _copy_of(getattr(module, "_orig_mod", module))
        self._is_by_keyword = isinstance(example, Mapping)
        self._arguments = _named_arguments(self.module, example)
        self.inputs = _as_batch(
            {name: x for name, x in self._arguments.items() if isinstance(x, Tensor)}
        )

    def __call__(self, inputs: Tensors) -> Tensors:
        # A module may write to its inputs.
        arguments = self._arguments | {name: x.clone() for name, x in inputs.items()}
        result = (
            self.module(**arguments) if self._is_by_keyword else self.module(*arguments.values())
        )
        outputs = dict(_tensors_in(result, ""))
        if not any(y.is_floating_point() for y in outputs.values()):
            raise Error("the module returns no tensor of floats, so there is nothing to train by")
        return {f"{name}_out" if name in inputs else name: y for name, y in outputs.items()}

    def copy(self) -> Subject:
        result = copy.copy(self)
        result.module = _copy_of(self.module)
        return result

    def tensors(self) -> Tensors:
        """Every parameter and buffer, under each of its names."""
        return {
            **dict(self.module.named_parameters(remove_duplicate=False)),
            **dict(self.module.named_buffers(remove_duplicate=False)),
        }


def _copy_of(module: nn.Module) -> nn.Module:
    # `deepcopy` refuses computed tensors, such as the weights that pruning leaves on a module.
    computed = {
        id(value): value.detach().clone()
        for part in module.modules()
        for value in vars(part).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    result = copy.deepcopy(module, computed).cpu().float()
    for part in result.modules():
        # Training has no use for the KV cache of transformers, whose window would bound the length.
        if getattr(getattr(part, "config", None), "use_cache", False):
            part.config.use_cache = False
    # In a module that is training, a part that is in eval mode is so on purpose.
    return result if result.training else result.train()


def _named_arguments(module: nn.Module, example: Any) -> dict[str, Any]:
    if isinstance(example, Mapping):
        named = dict(example)
    else:
        values = example if isinstance(example, (tuple, list)) else (example,)
        names = [
            parameter.name
            for parameter in inspect.signature(module.forward).parameters.values()
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        ]
        named = {names[i] if i < len(names) else f"input_{i}": x for i, x in enumerate(values)}
    for name, value in named.items():
        if not isinstance(value, Tensor) and any(_tensors_in(value, name)):
            raise Error(f"the input '{name}' holds tensors; make each an argument of its own")
    return named


def _as_batch(inputs: Tensors) -> Tensors:
    """With enough samples for a batch norm, and not so many that the check is slow."""
    sizes = {len(x) if x.dim() > 0 else 0 for x in inputs.values()}
    if len(sizes) != 1 or 0 in sizes:
        if not inputs:
            raise Error("the example holds no torch.Tensor")
        shapes = ", ".join(f"{name} is {list(x.shape)}" for name, x in inputs.items())
        raise Error(f"the first axis of each input must be the batch, but {shapes}")
    size = sizes.pop()
    rows = torch.arange(min(max(size, SMALLEST_BATCH), LARGEST_BATCH))
    batch = {name: x.detach().cpu()[rows % size] for name, x in inputs.items()}
    for name, x in batch.items():
        if x.is_floating_point():
            # Over equal samples, a batch norm would divide by nothing but its epsilon.
            batch[name] = x.float()
            batch[name][size:] *= 1 - 0.5 * torch.rand(x[size:].shape)
    return batch


def _tensors_in(value: object, name: str) -> Iterator[tuple[str, Tensor]]:
    """What is neither a tensor nor a plain container, such as a KV cache, is left out."""
    if isinstance(value, Tensor):
        yield name or "output", value
        return
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif dataclasses.is_dataclass(value) and not isinstance(value, Mapping):
        value = vars(value)
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _tensors_in(item, f"{name}_{key}" if name else str(key))
    elif isinstance(value, (tuple, list)):
        for index, item in enumerate(value):
            yield from _tensors_in(item, f"{name or 'output'}_{index}")
