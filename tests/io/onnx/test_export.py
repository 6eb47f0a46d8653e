"""ONNX's checker and ONNX Runtime judge the models that examples.cpp exports."""

import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from build_folder import BIN
from safetensors.numpy import load_file

PROGRAM = BIN / "onnx_examples"
# ONNX does not say what ReduceMax makes of a NaN, and ONNX Runtime passes over it.
UNSPECIFIED = ("max_with_a_nan ",)


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx")
    subprocess.run([PROGRAM, folder], check=True, timeout=300)
    return folder


def judge(folder):
    model = folder / "model.onnx"
    onnx.checker.check_model(model, full_check=True)
    if folder.name.startswith(UNSPECIFIED):
        return
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    files = sorted(folder.glob("*.safetensors"))
    assert files
    for file in files:
        tensors = load_file(file)
        results = session.run(None, {x.name: tensors[x.name] for x in session.get_inputs()})
        for output, result in zip(session.get_outputs(), results, strict=True):
            np.testing.assert_allclose(
                result,
                tensors[output.name],
                rtol=1e-4,
                atol=1e-4,
                strict=True,
                err_msg=f"{output.name} at batch {file.stem}",
            )


def shape_of(value):
    return [axis.dim_param or axis.dim_value or None for axis in value.type.tensor_type.shape.dim]


def test_every_example_is_valid_and_computes_what_tutti_does(examples, subtests):
    folders = sorted(examples.iterdir())
    assert folders
    for folder in folders:
        with subtests.test(folder.name):
            judge(folder)


def test_a_convnet_is_one_node_a_layer(examples):
    nodes = onnx.load(examples / "convnet/model.onnx").graph.node
    layers = ["Conv", "BatchNormalization", "Relu", "MaxPool", "Reshape", "Gemm"]
    assert [node.op_type for node in nodes] == layers


def test_names_versions_and_metadata_are_kept(examples):
    model = onnx.load(examples / "convnet/model.onnx")
    assert (model.ir_version, [opset.version for opset in model.opset_import]) == (8, [17])
    assert {entry.key: entry.value for entry in model.metadata_props} == {"classes": "cat, café"}
    assert [(x.name, shape_of(x)) for x in model.graph.input] == [("input", ["batch", 2, 6, 6])]
    assert [(y.name, shape_of(y)) for y in model.graph.output] == [("output", ["batch", 5])]
    shapes = {tensor.name: list(tensor.dims) for tensor in model.graph.initializer}
    assert (shapes["head_weight"], shapes["variance"]) == ([5, 36], [4])


def test_only_an_axis_that_is_the_batch_size_is_called_so(examples):
    outputs = onnx.load(examples / "batch_everywhere/model.onnx").graph.output
    assert [shape_of(y) for y in outputs[:3]] == [[2, None], ["batch", 1, "batch"], [None]]
    (output,) = onnx.load(examples / "coincidence/model.onnx").graph.output
    assert shape_of(output) == ["batch", 1, 1013]


def test_language_models_name_their_sequence_axis_and_keep_layers_whole(examples):
    for name, whole in [("gpt2", "LayerNormalization"), ("lstm", "LSTM"), ("gru", "GRU")]:
        graph = onnx.load(examples / f"network {name}/model.onnx").graph
        assert shape_of(graph.input[0]) == ["batch", "sequence"]
        assert shape_of(graph.output[0]) == ["batch", "sequence", 11]
        operators = {node.op_type for node in graph.node}
        assert {"Gather", whole} <= operators
        assert "GatherElements" not in operators
