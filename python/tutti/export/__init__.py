"""`tutti.export_torch`. The modules of this folder import PyTorch, so they load on first use.

| module | does |
| --- | --- |
| exporter | traces a module, checks the result, and puts it in place |
| subject | copies the module, and gives it flat inputs and outputs |
| rewrites | replaces, while it is traced, the calls whose training ONNX would lose |
| ops | the operators that those become |
| lengths | frees the axes, and finds the sizes for which the trace holds |
| graph | turns the trace into an ONNX graph with the module's own names |
| record | notes in the file what ONNX cannot say |
| refusals | refuses what the check could miss |
| probe | gives both sides the same loss and the same random draws |
| check | compares a step of tutti's with one of PyTorch's |
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from tutti.errors import Error

if TYPE_CHECKING:
    import torch

    from tutti.program import StrPath


def export_torch(module: torch.nn.Module, example_inputs: Any, path: StrPath) -> Path:
    """Writes an ONNX file that trains in tutti as the module does in PyTorch.

    Args:
        module: It is left as it is. One in eval mode is exported as after `module.train()`.
        example_inputs: A batch for `forward`: a tensor, a tuple of arguments or a dict of them.
        path: The file to write.

    Raises:
        Error: The module cannot be traced, or tutti's outputs, gradients or buffers differ from
            PyTorch's. Nothing is then written.
    """
    try:
        from tutti.export.exporter import export
    except ImportError as missing:
        raise Error(f"export_torch needs torch, onnxscript and safetensors: {missing}") from missing
    export(module, example_inputs, Path(path))
    return Path(path)
