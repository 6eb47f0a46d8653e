"""Compares what the tutti program makes of a graph with what PyTorch makes of its module.

The reference is the module itself, run eagerly and with none of the rewrites.
"""

from __future__ import annotations

import shutil
from collections.abc import Callable
from pathlib import Path

import numpy
import torch
from onnxscript import ir
from safetensors.torch import load_file
from torch import Tensor

from tutti import program
from tutti.config import config_arguments
from tutti.errors import Error
from tutti.export import probe
from tutti.export.graph import Graph
from tutti.export.subject import Subject, Tensors
from tutti.run import Run

TOLERANCE = 1e-3  # Of a tensor's norm.
# A deep network amplifies rounding. A larger gap passes if it is within `MARGIN` times that by
# which PyTorch's own result moves when the weights move by `NUDGE` of their size.
NUDGE, MARGIN = 1e-6, 10
SHOWN = 5


class Check:
    """It changes the graph and the subject's weights, so the file must be written first."""

    def __init__(self, graph: Graph, subject: Subject, folder: Path) -> None:
        self._graph, self._subject, self._folder = graph, subject, folder
        with torch.no_grad():
            # Zeros, as in a fresh LoRA adapter, would hide the gradients behind them.
            for weight in subject.module.parameters():
                if weight.is_floating_point() and not weight.any():
                    weight.normal_(std=0.02)
        probe.pin_draws(graph.model.graph)
        self._evaluated = self._save("evaluated.onnx")
        self._outputs = [y.name for y in graph.model.graph.outputs]
        probe.pin_dropout(graph.model.graph)
        probe.end_in_loss(graph.model.graph)
        self._trained = self._save("trained.onnx")

    def evaluation(self, inputs: Tensors) -> None:
        """Raises an `Error` unless the outputs in eval mode agree."""
        names = self._outputs

        def reference(subject: Subject) -> Tensors:
            subject.module.eval()
            outputs = subject(inputs)
            if outputs.keys() == {"output"}:  # Auxiliary heads have no output in eval mode.
                outputs = {names[0]: outputs["output"]}
            return {f"the output '{name}'": y for name, y in outputs.items()}

        results = self._folder / "outputs"
        program.call("infer", self._evaluated, *self._save_inputs(inputs).values(), "-o", results)
        ours = {
            f"the output '{name}'": torch.from_numpy(numpy.load(results / f"output_{i}.npy"))
            for i, name in enumerate(names)
        }
        hint = (
            "a branch on `self.training` would do that, since only its training side is exported;"
            " if there is none, ONNX's form of some call differs from PyTorch's"
        )
        self._compare(ours, reference, "in evaluation", hint)

    def training_step(self, inputs: Tensors, hint: str) -> None:
        """Raises an `Error` unless the gradients, and the buffers that a step leaves, agree."""
        shutil.rmtree(self._folder / "run", ignore_errors=True)
        config = {
            "output": self._folder / "run",
            "device": "cpu",
            "model": {"onnx": self._trained},
            "data": {
                "train": {"format": "npy", "inputs": self._save_inputs(inputs)},
                "shuffle": False,
            },
            "task": "supervised",
            "loss": "model",
            # After one step, the momentum is the gradient, and these weights have not moved.
            "optimizer": {"name": "sgd", "lr": 1e-30, "momentum": 0.9},
            "train": {"steps": 1, "batch_size": len(next(iter(inputs.values())))},
        }
        program.call("train", *config_arguments(config, self._folder))
        run = Run(self._folder / "run")
        (checkpoint,) = run.folder.glob("checkpoints/step-*")
        optimizer = load_file(checkpoint / "training.safetensors")
        ours = {f"'{name}'": tensor for name, tensor in run.state_dict().items()}
        for name, weight in self._subject.module.named_parameters():
            gradient = optimizer.get(f"optimizer.momentum.{name}", torch.zeros_like(weight))
            ours[f"the gradient of '{name}'"] = gradient

        def reference(subject: Subject) -> Tensors:
            subject.module.zero_grad()
            probe.loss(subject(inputs).values()).backward()
            return {
                f"the gradient of '{name}'": torch.zeros_like(w)
                if w.grad is None
                else w.grad.to_dense()
                for name, w in subject.module.named_parameters()
            } | {
                f"'{name}'": tensor
                for name, tensor in subject.module.state_dict().items()
                if not name.endswith("num_batches_tracked")
            }

        self._compare(ours, reference, "after one step", hint)

    def _compare(
        self, ours: Tensors, reference: Callable[[Subject], Tensors], when: str, hint: str
    ) -> None:
        theirs = self._run(reference, nudge=0)
        if absent := [name for name in theirs if name not in ours]:
            raise Error(f"{when}, the exported model lacks {', '.join(absent[:SHOWN])}")
        gaps = {name: _gap(ours[name], theirs[name]) for name in theirs}
        wrong = [name for name in gaps if not gaps[name] <= TOLERANCE]
        for _ in range(3):
            if not wrong:
                return
            nudged = self._run(reference, nudge=NUDGE)
            wrong = [n for n in wrong if not gaps[n] <= MARGIN * _gap(nudged[n], theirs[n])]
        if wrong:
            lines = [f"  {name} by {gaps[name]:.2g} of its norm" for name in wrong[:SHOWN]]
            lines += [f"  and {len(wrong) - SHOWN} more"] * (len(wrong) > SHOWN)
            raise Error("\n".join([f"{when}, tutti and PyTorch differ in", *lines, hint]))

    def _run(self, reference: Callable[[Subject], Tensors], nudge: float) -> Tensors:
        subject = self._subject.copy()
        with torch.no_grad():
            for weight in subject.module.parameters():
                if nudge and weight.is_floating_point():
                    weight *= 1 + nudge * torch.randn_like(weight)
        with probe.PinnedDraws():
            return {name: tensor.detach() for name, tensor in reference(subject).items()}

    def _save(self, name: str) -> Path:
        ir.save(self._graph.model, self._folder / name, external_data=f"{name}.data")
        return self._folder / name

    def _save_inputs(self, inputs: Tensors) -> dict[str, Path]:
        files = {name: self._folder / f"input_{i}.npy" for i, name in enumerate(inputs)}
        for name, file in files.items():
            numpy.save(file, inputs[name].numpy())
        return files


def _gap(ours: Tensor, theirs: Tensor) -> float:
    """The norm of the difference over that of `theirs`. Equal infinities do not count."""
    if ours.shape != theirs.shape:
        return float("inf")
    difference = torch.where(ours == theirs, 0, ours.double() - theirs.double()).norm()
    return float(difference / (theirs.double().nan_to_num(0, 0, 0).norm() + 1e-30))
