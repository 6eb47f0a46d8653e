"""Notes in a file's metadata what ONNX has no way to say about a module.

io/onnx/import/restore/module_record.cpp reads the record, and docs/onnx.md describes it.
"""

import json

import torch
from torch import nn

from tutti.export import ops
from tutti.export.graph import Graph
from tutti.export.subject import Subject

KEY = "tutti.module"


def add_record(graph: Graph, subject: Subject) -> None:
    """Counters move into it, since ONNX Runtime warns of each initialiser that nothing reads."""
    stored = graph.model.graph.initializers
    tensors, held = subject.tensors(), subject.module.state_dict().keys()
    names_by_tensor: dict[int, list[str]] = {}
    for name, tensor in tensors.items():
        if name in held:
            names_by_tensor.setdefault(id(tensor), []).append(name)
    counters: dict[str, int] = {}
    for names in names_by_tensor.values():
        tensor = tensors[names[0]]
        if tensor.dtype == torch.int64 and tensor.dim() == 0 and not stored[names[0]].uses():
            del stored[names[0]]
            counters |= dict.fromkeys(names, int(tensor))
    parameters = [name for name in stored if isinstance(tensors.get(name), nn.Parameter)]
    record = {
        "version": 1,
        "parameters": parameters,
        "frozen": [name for name in parameters if not tensors[name].requires_grad],
        "buffers": sorted(stored.keys() - parameters),
        "state_dict": [name for name in stored if name in held],
        "aliases": {first: others for first, *others in names_by_tensor.values() if others},
        "counters": counters,
        "detached": [
            node.outputs[0].name
            for node in graph.model.graph
            if node.doc_string == ops.STOP_GRADIENT
        ],
        "clamps": [
            node.outputs[0].name for node in graph.model.graph if node.doc_string == ops.CLAMP
        ],
        "largest": graph.lengths.largest(),
    }
    graph.model.metadata_props[KEY] = json.dumps(record)
