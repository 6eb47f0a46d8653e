"""The free axes of the inputs, and the sizes for which a trace holds.

Where a module branches on a size, PyTorch traces one side and keeps the condition as a guard. An
ONNX file has no guards, so a bound goes into the record, and any other guard is put to the test.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.export import Dim, ExportedProgram

from tutti.export.subject import Tensors

LONGEST_TRIED = 512


def dynamic_axes(x: Tensor, *, frees_lengths: bool) -> dict[int, Any]:
    """Tokens and signals have lengths. Images keep their size, on which too many models branch."""
    lengths = range(1, x.dim()) if frees_lengths and x.dim() <= 3 else ()
    return {0: Dim.DYNAMIC} | dict.fromkeys(lengths, Dim.AUTO)


class Lengths:
    def __init__(self, program: ExportedProgram, inputs: Tensors) -> None:
        names = program.graph_signature.user_inputs
        shapes = [node.meta["val"].shape for node in program.graph.nodes if node.name in names]
        self._inputs = inputs
        self._environment = shapes[0][0].node.shape_env
        # The symbolic size of each free axis, by input and axis.
        self._free = {
            (name, axis): size.node.expr
            for name, shape in zip(inputs, shapes, strict=True)
            for axis, size in enumerate(shape)
            if axis > 0 and isinstance(size, torch.SymInt) and size.node.expr.free_symbols
        }

    def dimensions(self, name: str) -> list[int | str]:
        """An input's shape, as its file declares it."""
        distinct = list(dict.fromkeys(self._free.values()))
        labels = {size: f"length_{i}" if i else "length" for i, size in enumerate(distinct)}
        sizes = list(enumerate(self._inputs[name].shape))[1:]
        return ["batch", *(labels.get(self._free.get((name, axis)), size) for axis, size in sizes)]

    def largest(self) -> dict[str, list[int]]:
        """For each input and axis, the size beyond which the trace does not hold, or 0."""
        return {
            name: [self._bound((name, axis)) for axis in range(x.dim())]
            for name, x in self._inputs.items()
        }

    def trials(self) -> Iterator[Tensors]:
        """The example at other lengths. Axes that are equally long in it change together."""
        groups: dict[int, list[tuple[str, int]]] = {}
        for name, axis in self._free:
            groups.setdefault(self._inputs[name].shape[axis], []).append((name, axis))
        for given, axes in groups.items():
            for length in sorted({2, given - 1, *self._unguarded(axes)} - {1, given}):
                inputs = dict(self._inputs)
                for name, axis in axes:
                    inputs[name] = inputs[name].index_select(axis, torch.arange(length) % given)
                yield inputs

    def _bound(self, axis: tuple[str, int]) -> int:
        if axis not in self._free:
            return 0
        upper = self._environment.bound_sympy(self._free[axis]).upper
        return int(upper) if upper < 2**31 else 0

    def _unguarded(self, axes: list[tuple[str, int]]) -> Iterator[int]:
        """For each guard on these axes alone, the first length at which it fails."""
        symbols = {self._free[axis] for axis in axes}
        longest = min(self._bound(axis) or LONGEST_TRIED for axis in axes)
        lengths = range(2, min(longest, LONGEST_TRIED) + 1)
        for guard in {self._environment.replace(guard.expr) for guard in self._environment.guards}:
            if guard.free_symbols and guard.free_symbols <= symbols:
                failing = (n for n in lengths if not guard.subs(dict.fromkeys(symbols, n)))
                yield from itertools.islice(failing, 1)
