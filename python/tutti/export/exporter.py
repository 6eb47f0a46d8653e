"""Traces a module, checks the result, and only then puts the file in place."""

from __future__ import annotations

import contextlib
import logging
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from onnxscript import ir
from torch import nn

from tutti import program
from tutti.errors import Error
from tutti.export import refusals
from tutti.export.check import Check
from tutti.export.graph import trace
from tutti.export.record import add_record
from tutti.export.subject import Subject, Tensors

LARGEST_PROTOBUF = 2**31 - 2**26


class LengthMatters(Exception):
    """The trace holds at the example's lengths, and not at others."""


def export(module: nn.Module, example: Any, path: Path) -> None:
    program.find()
    if not isinstance(module, nn.Module):
        raise Error(f"export_torch takes an nn.Module, not a {type(module).__name__}")
    refusals.refuse_settings(module)
    if path.is_dir() or not path.parent.is_dir():
        raise Error(f"cannot write {path}: name a file in a folder that exists")
    with _isolated():
        try:
            _export(Subject(module, example), path, frees_lengths=True)
            return
        except LengthMatters:
            _export(Subject(module, example), path, frees_lengths=False)
    warnings.warn(
        f"{path} takes only the example's lengths, since the module branches on them", stacklevel=3
    )


def _export(subject: Subject, path: Path, *, frees_lengths: bool) -> None:
    # An error of the module's own is raised here, as it is.
    if _has_nan(subject.copy()(subject.inputs)):
        raise Error("the module gives NaN for this example, so its export could not be checked")
    refusals.refuse_own_gradients(subject)
    try:
        graph = trace(subject, frees_lengths=frees_lengths)
    except Error:
        raise
    except Exception as error:
        cause = str(error.__cause__ or error).strip().split("\n\n")[0]
        if "specialized it to be a constant" in cause:
            cause = "it turns the batch size into a Python int, as a loop over the samples does"
        raise Error(f"PyTorch cannot export the module: {cause}") from error
    refusals.refuse_writes(subject, graph.model.graph)
    refusals.refuse_training_noise(subject, graph.model.graph)
    refusals.refuse_state(subject)
    add_record(graph, subject)

    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".tutti-") as scratch:
        staged = Path(scratch, "staged")
        staged.mkdir()
        _save(graph.model, staged / path.name)
        check = Check(graph, subject, Path(scratch))
        check.evaluation(subject.inputs)
        for inputs in graph.lengths.trials():
            try:
                if _takes(subject, inputs):
                    check.evaluation(inputs)
            except Error as error:
                raise LengthMatters from error
        check.training_step(subject.inputs, "the exported graph does not train as the module does")
        for inputs in graph.lengths.batch_trials():
            if _takes(subject, inputs):
                size = len(next(iter(inputs.values())))
                hint = f"the module branches on the batch size, and takes another way at {size}"
                check.training_step(inputs, hint)
        for file in sorted(staged.iterdir(), reverse=True):  # The weights, then their graph.
            file.replace(path.with_name(file.name))


def _takes(subject: Subject, inputs: Tensors) -> bool:
    try:
        outputs, usual = subject.copy()(inputs), subject.copy()(subject.inputs)
        # A `squeeze` drops an axis of length 1, and the module is then of no use in PyTorch either.
        return not _has_nan(outputs) and all(outputs[n].dim() == y.dim() for n, y in usual.items())
    except Exception:
        return False


def _has_nan(outputs: Tensors) -> bool:
    return any(y.isnan().any() for y in outputs.values())


def _save(model: ir.Model, path: Path) -> None:
    size = sum(value.const_value.nbytes for value in model.graph.initializers.values())
    ir.save(model, path, external_data=f"{path.name}.data" if size > LARGEST_PROTOBUF else None)


@contextlib.contextmanager
def _isolated() -> Iterator[None]:
    """From the caller's random state and grad mode, and with the exporter's chatter silenced."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with (
            warnings.catch_warnings(),
            torch.random.fork_rng(devices=[]),
            torch.inference_mode(False),
            torch.enable_grad(),
        ):
            warnings.simplefilter("ignore")
            torch.default_generator.manual_seed(0)
            yield
    finally:
        logging.disable(disabled)
