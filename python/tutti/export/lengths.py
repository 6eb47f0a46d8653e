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
Axis = tuple[str, int]  # Of an input.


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
        self._batches = {shape[0].node.expr for shape in shapes}
        self._traced = {
            size.node.expr: size.node.hint
            for shape in shapes
            for size in shape
            if isinstance(size, torch.SymInt)
        }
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
        """The example at other lengths. Axes that are equally long in it change together, and also
        alone where a guard compares them."""
        groups: dict[int, list[Axis]] = {}
        for name, axis in self._free:
            groups.setdefault(self._inputs[name].shape[axis], []).append((name, axis))
        for given, axes in groups.items():
            symbols = {self._free[axis] for axis in axes}
            longest = min(min(self._bound(axis) or LONGEST_TRIED for axis in axes), LONGEST_TRIED)
            unguarded = self._unguarded(symbols, range(2, longest + 1))
            for length in sorted({1, 2, given - 1, *unguarded} - {given}):
                yield self._resized(axes, length)
            for symbol in symbols if len(symbols) > 1 else ():
                own = [axis for axis in axes if self._free[axis] == symbol]
                for length in self._unguarded({symbol}, range(max(given - 1, 2), given + 2)):
                    yield self._resized(own, length)

    def batch_trials(self) -> Iterator[Tensors]:
        """Batches of the example's samples, at the sizes where a guard on the batch fails."""
        given = len(next(iter(self._inputs.values())))
        for size in sorted(self._unguarded(self._batches, range(2, LONGEST_TRIED + 1))):
            rows = torch.randint(given, (size,))
            yield {name: x[rows] for name, x in self._inputs.items()}

    def _resized(self, axes: list[Axis], length: int) -> Tensors:
        inputs = dict(self._inputs)
        for name, axis in axes:
            x = inputs[name]
            inputs[name] = x.index_select(axis, torch.arange(length) % x.shape[axis])
        return inputs

    def _bound(self, axis: Axis) -> int:
        if axis not in self._free:
            return 0
        upper = self._environment.bound_sympy(self._free[axis]).upper
        return int(upper) if upper < 2**31 else 0

    def _unguarded(self, symbols: set[Any], sizes: range) -> set[int]:
        """For each guard on these symbols, the first size at which it fails, if the other axes stay
        as they were traced."""
        failing = set()
        for guard in {self._environment.replace(guard.expr) for guard in self._environment.guards}:
            if not guard.free_symbols & symbols or not guard.free_symbols <= self._traced.keys():
                continue
            own = guard.subs({s: self._traced[s] for s in guard.free_symbols - symbols})
            fails = (n for n in sizes if not own.subs(dict.fromkeys(symbols, n)))
            failing |= set(itertools.islice(fails, 1))
        return failing
