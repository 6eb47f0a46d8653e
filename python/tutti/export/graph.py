"""Traces a module into an ONNX graph that has the module's own names and tensors."""

from __future__ import annotations

import re
from dataclasses import dataclass

import torch
from onnxscript import ir
from onnxscript.ir.passes import common as passes
from torch import Tensor, nn

from tutti.export import ops
from tutti.export.lengths import Lengths, dynamic_axes
from tutti.export.rewrites import Rewrites, symbolic_len
from tutti.export.subject import Subject

PREFIX = "module."
# Unlike the batch of the check, so that a size which was baked in shows.
TRACED_BATCH = 3


@dataclass
class Graph:
    model: ir.Model
    lengths: Lengths


class _Traced(nn.Module):
    def __init__(self, subject: Subject, output_names: list[str]) -> None:
        super().__init__()
        self.module = subject.module
        self.subject = subject
        self.note_names = output_names.extend

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        with Rewrites(), symbolic_len(self.module):
            outputs = self.subject(dict(zip(self.subject.inputs, inputs, strict=True)))
        self.note_names(outputs)
        return tuple(y.clone() for y in outputs.values())


def trace(subject: Subject, *, frees_lengths: bool) -> Graph:
    inputs = tuple(x[:TRACED_BATCH].clone() for x in subject.inputs.values())
    axes = tuple(dynamic_axes(x, frees_lengths=frees_lengths) for x in inputs)
    output_names: list[str] = []
    program = torch.export.export(
        _Traced(subject, output_names), inputs, dynamic_shapes=(axes,), strict=False
    )
    lengths = Lengths(program, subject.inputs)
    model = torch.onnx.export(
        program,
        opset_version=ops.OPSET,
        custom_translation_table=ops.translations,
        optimize=False,
        dynamo=True,
        verbose=False,
    ).model
    passes.InlinePass()(model)
    passes.RemoveUnusedNodesPass()(model)
    remove_unread_draws(model.graph)
    _keep_only_the_computation(model.graph)
    _adopt_tensors(model.graph, subject)
    _name_ports(model.graph, [*subject.inputs, *output_names])
    _declare_shapes(model.graph, lengths)
    return Graph(model, lengths)


def remove_unread_draws(graph: ir.Graph) -> None:
    """Those of which only the shape or the type is read, as when a mask has replaced them."""
    read = set(graph.outputs)
    for node in reversed(graph):
        if read.isdisjoint(node.outputs):
            if node.op_type in ("Bernoulli", "RandomNormalLike", "RandomUniformLike"):
                node.op_type = "Identity"
                node.attributes.clear()
        elif node.op_type not in ("Shape", "Size"):
            read.update(node.inputs[:1] if node.op_type == "CastLike" else node.inputs)


def _keep_only_the_computation(graph: ir.Graph) -> None:
    """The exporter's notes are most of a small file, and hold the paths of the user's sources."""
    graph.metadata_props.clear()
    for value in [*graph.inputs, *graph.initializers.values()]:
        value.metadata_props.clear()
    for node in ir.traversal.RecursiveGraphIterator(graph):
        call = node.metadata_props.get("pkg.torch.onnx.fx_node", "")
        if node.op_type in ("Clip", "Max", "Min") and re.search(r"aten\.(clamp|clip)", call):
            node.doc_string = ops.CLAMP
        node.metadata_props.clear()
        for value in node.outputs:
            value.metadata_props.clear()
        if node.op_type == "Dropout" and len(node.inputs) > 2:
            node.replace_input_with(2, None)  # Its `training_mode`.


def _adopt_tensors(graph: ir.Graph, subject: Subject) -> None:
    """Stores each of the module's tensors once, under its first name, whether or not it is read."""
    tensors, held = subject.tensors(), subject.module.state_dict().keys()
    traced = dict(graph.initializers)
    graph.initializers.clear()
    values: dict[int, ir.Value] = {}
    for name, tensor in tensors.items():
        read = traced.pop(PREFIX + name, None)
        if id(tensor) not in values and (read is not None or name in held):
            values[id(tensor)] = constant(name, tensor)
            graph.register_initializer(values[id(tensor)])
        if read is not None:
            ir.convenience.replace_all_uses_with(read, values[id(tensor)])
    for value in traced.values():  # Tensors that are plain attributes, and literals.
        graph.register_initializer(value)


def constant(name: str, tensor: Tensor) -> ir.Value:
    """It shares the tensor's memory."""
    data = ir.tensor(tensor.detach().numpy(), name=name)
    return ir.Value(name=name, type=ir.TensorType(data.dtype), shape=data.shape, const_value=data)


def _name_ports(graph: ir.Graph, names: list[str]) -> None:
    taken = {*names, *graph.initializers}
    for node in graph:
        for value in node.outputs:
            if value.name in taken:
                value.name = f"/{value.name}"
    for value, name in zip([*graph.inputs, *graph.outputs], names, strict=True):
        value.name = name


def _declare_shapes(graph: ir.Graph, lengths: Lengths) -> None:
    """Only those of the ports. An output's size is named if it is one of an input's."""
    known: dict[str, int | str] = {}
    for x in graph.inputs:
        dimensions = lengths.dimensions(x.name)
        known |= dict(zip(map(str, x.shape), dimensions, strict=True))
        x.shape = ir.Shape(dimensions)
    for node in graph:
        for value in node.outputs:
            if value.is_graph_output():
                value.shape = ir.Shape(
                    size if isinstance(size, int) else known.get(str(size)) for size in value.shape
                )
            else:
                value.shape = value.type = None
