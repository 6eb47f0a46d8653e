"""The example notebook runs from top to bottom in a real kernel."""

import re

import pytest
from build_folder import BIN, ROOT

pytest.importorskip("torch")
nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")


def test_the_notebook_trains_a_pytorch_module_and_loads_it_back(tmp_path, monkeypatch):
    monkeypatch.setenv("TUTTI_PROGRAM", str(BIN / "tutti"))
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    notebook = nbformat.read(ROOT / "examples/notebook.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=300)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    printed = "".join(output.get("text", "") for output in outputs)
    assert "\rstep " in printed
    assert float(re.search(r"accuracy in PyTorch: ([\d.]+)%", printed)[1]) > 95
