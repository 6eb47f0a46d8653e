"""The importer's operators against ONNX's own node tests, and against ONNX Runtime on the forms
that those leave out. node_cases.cpp runs the cases and holds gradients to finite differences."""

import os
import re
import subprocess
from collections import Counter

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from build_folder import BIN, ROOT

NODE_TESTS = os.environ.get("TUTTI_ONNX_NODE_TESTS")
needs_node_tests = pytest.mark.skipif(
    not NODE_TESTS,
    reason="set TUTTI_ONNX_NODE_TESTS to the folder onnx/backend/test/data/node of ONNX 1.21",
)

SEQUENCE = "float[4,2,3] x"
FLOOR = '"nearest", nearest_mode="floor", coordinate_transformation_mode="asymmetric"'
CORNERS = '"linear", coordinate_transformation_mode="align_corners"'
# These expect corners aligned to a length that is not rounded. ONNX Runtime and PyTorch round it.
DISPUTED = {f"test_resize_downsample_scales_{mode}_align_corners" for mode in ("linear", "cubic")}
# (opset, inputs, body). The result is y. Inputs are random, and integers are from 1 to 3.
CASES = {
    "softmax_over_several_axes": (11, "float[2,3,4] x", "y = Softmax(x)"),
    "hardmax_over_several_axes": (11, "float[2,3,4] x", "y = Hardmax(x)"),
    "clip_by_attributes": (7, "float[9] x", "y = Clip<min=-0.5, max=0.25>(x)"),
    "slice_by_attributes": (9, "float[4,5] x", "y = Slice<starts=[1], ends=[-1], axes=[1]>(x)"),
    "pad_by_attributes": (7, "float[3,4] x", "y = Pad<pads=[1,-1,0,2], value=1.5>(x)"),
    "split_by_attribute": (11, "float[5] x", "a, y = Split<split=[2,3]>(x)"),
    "top_by_attribute": (9, "float[2,5] x", "y, i = TopK<k=2>(x)"),
    "squeeze_all": (11, "float[1,3,1] x", "a = Squeeze(x) y = Unsqueeze<axes=[2,0]>(a)"),
    "sum_by_attribute": (11, "float[2,3] x", "y = ReduceSum<axes=[-1], keepdims=0>(x)"),
    "upsample": (7, "float[1,1,3,2] x", 'y = Upsample<mode="linear", scales=[1.,1.,2.,2.5]>(x)'),
    "resize_down_in_opset_10": (
        10,
        "float[1,1,5,4] x",
        "s = Constant<value=float[4]{1,1,0.6,0.6}>() y = Resize(x, s)",
    ),
    **{
        f"resize_{mode.split()[0][1:-2]}_{side}_by_{scale}": (
            13,
            f"float[1,1,{side},{side}] x",
            f"s = Constant<value=float[4]{{1,1,{scale},{scale}}}>()"
            f" y = Resize<mode={mode}>(x, , s)",
        )
        for mode, side, scale in [
            (FLOOR, 15, 0.6),
            (FLOOR, 10, 1.2),
            (CORNERS, 9, 0.5),
            (CORNERS, 7, 1.5),
        ]
    },
    **{
        f"resize_nearest_{side}_to_{size}": (
            13,
            f"float[1,1,1,{side}] x",
            f"s = Constant<value=int64[4]{{1,1,1,{size}}}>() y = Resize<mode={FLOOR}>(x, , , s)",
        )
        for side, size in [(14, 18), (28, 36)]
    },
    "resize_a_long_axis": (
        13,
        "float[1,1,1,600] x",
        's = Constant<value=float[4]{1,1,1,2}>() y = Resize<mode="linear">(x, , s)',
    ),
    "casts": (
        18,
        "float[3,3] x, float like",
        "a = Cast<to=11>(x) b = CastLike(a, like) c = Mish(b) y = Trilu(c)",
    ),
    "global_norm": (13, "float[2,2,3,3] x", "y = GlobalLpPool<p=3>(x)"),
    "global_pools": (13, "float[2,2,5] x", "a = GlobalAveragePool(x) y = GlobalMaxPool(a)"),
    "local_response": (13, "float[1,5,2,2] x", "y = LRN<size=3, alpha=0.5>(x)"),
    "average_rounded_up": (
        19,
        "float[1,2,6,7] x",
        "y = AveragePool<kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,1], ceil_mode=1>(x)",
    ),
    "norm_pool": (18, "float[1,2,5] x", "y = LpPool<kernel_shape=[2], strides=[2], p=3>(x)"),
    "grouped_same_lower": (
        13,
        "float[1,4,6] x, float[2,2,2] w, float[2] b",
        'y = Conv<group=2, strides=[1], auto_pad="SAME_LOWER">(x, w, b)',
    ),
    "transposed_with_output_padding": (
        13,
        "float[1,2,3,3] x, float[2,2,3,2] w",
        "y = ConvTranspose<group=2, strides=[2,3], pads=[1,0,1,0], output_padding=[1,2]>(x, w)",
    ),
    "einsum_of_three": (
        13,
        "float[2,3,4] a, float[2,4,2] b, float[2,2] c",
        'y = Einsum<equation="...ij,...jk,kk->k...i">(a, b, c)',
    ),
    "scatter_into_a_corner": (
        18,
        "float[4,3] x, int64[5,2] i, float[5,2] u",
        'y = ScatterElements<reduction="mul">(x, i, u)',
    ),
    "gather_from_a_corner": (13, "float[4,3] x, int64[2,2] i", "y = GatherElements(x, i)"),
    "lstm_both_ways": (
        14,
        f"{SEQUENCE}, float[2,8,3] w, float[2,8,2] r, float[2,16] b, float[2,2,2] h",
        'y = LSTM<hidden_size=2, direction="bidirectional">(x, w, r, b, , h, h)',
    ),
    "lstm_of_ragged_sequences": (
        14,
        f"{SEQUENCE}, float[1,8,3] w, float[1,8,2] r, int32[2] n, float[1,6] p",
        'a, h, c = LSTM<hidden_size=2, direction="reverse">(x, w, r, , n, , , p) y = Sum(a, h, c)',
    ),
    "gru_as_pytorch": (
        14,
        f"{SEQUENCE}, float[1,6,3] w, float[1,6,2] r, float[1,12] b",
        "y = GRU<hidden_size=2, linear_before_reset=1>(x, w, r, b)",
    ),
    "gru_as_keras": (
        14,
        f"{SEQUENCE}, float[1,6,3] w, float[1,6,2] r, float[1,12] b",
        'y = GRU<hidden_size=2, activations=["HardSigmoid", "Softsign"], activation_alpha=[0.3],'
        " activation_beta=[0.4], clip=1.5>(x, w, r, b)",
    ),
    "rnn_with_relu": (
        14,
        f"{SEQUENCE}, float[1,2,3] w, float[1,2,2] r",
        'y = RNN<hidden_size=2, activations=["Relu"]>(x, w, r)',
    ),
    "sequences": (
        17,
        "float[3,2] x",
        """a = SplitToSequence(x) k = Constant<value=int64{1}>() b = SequenceErase(a, k)
           c = SequenceAt(a, k) d = SequenceInsert(b, c)
           e = SequenceMap<body = g (float[1,2] u) => (float[1,2] v) { v = Sin(u) }>(d)
           f = ConcatFromSequence<axis=0, new_axis=1>(e) o = Optional(f) p = OptionalGetElement(o)
           q = SequenceConstruct(p, p) y = ConcatFromSequence<axis=1>(q)""",
    ),
    "branch_on_a_shape": (
        17,
        "float[3] x",
        """n = Size(x) k = Constant<value=int64{3}>() c = Equal(n, k)
           y = If<then_branch = a () => (float[3] u) { u = Sin(x) },
                  else_branch = b () => (float[3] v) { v = Cos(x) }>(c)""",
    ),
    "loop_until_a_count": (
        17,
        "float[3] x",
        """go = Constant<value=bool{1}>() k = Constant<value=int64{2}>()
           last, y = Loop<body = g (int64 i, bool c, float[3] a) => (bool d, float[3] b, float[3] e)
               { d = Less(i, k) b = Mul(a, x) e = Tanh(b) }>(, go, x)""",
    ),
    "layer_norm_in_steps": (
        13,
        "float[2,3,4] x, float[4] g, float[4] b",
        """m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) s = Mul(d, d) v = ReduceMean<axes=[-1]>(s)
           e = Constant<value=float{0.1}>() a = Add(v, e) r = Sqrt(a) n = Div(d, r)
           t = Mul(g, n) y = Add(t, b)""",
    ),
    "nearly_layer_norm": (
        13,
        "float[4,4] x, float[4] g",
        """m = ReduceMean<axes=[0]>(x) d = Sub(x, m) s = Mul(d, d) v = ReduceMean<axes=[1]>(s)
           e = Constant<value=float{0.1}>() a = Add(v, e) r = Sqrt(a) n = Div(d, r)
           y = Mul(n, g)""",
    ),
    "gelu_in_steps": (
        13,
        "float[7] x",
        """r = Constant<value=float{1.4142135}>() o = Constant<value=float{1}>()
           h = Constant<value=float{0.5}>() a = Div(x, r) e = Erf(a) s = Add(e, o) p = Mul(x, s)
           y = Mul(p, h)""",
    ),
    "attention_with_a_learned_bias": (
        13,
        "float[2,3,2] q, float[2,2,4] k, float[2,4,3] v, float[3,4] b",
        """c = Constant<value=float{3}>() p = MatMul(q, k) s = Div(p, c) t = Add(b, s)
           w = Softmax(t) y = MatMul(w, v)""",
    ),
    "softmax_over_the_queries": (
        13,
        "float[1,2,3,3] q, float[1,2,3,3] v",
        "p = MatMul(q, q) w = Softmax<axis=2>(p) y = MatMul(w, v)",
    ),
}


def run_cases(folder):
    """Each case's verdict and detail."""
    output = subprocess.run(
        [BIN / "onnx_node_cases", folder], check=True, capture_output=True, text=True, timeout=900
    ).stdout
    return {name: tuple(rest) for name, *rest in (line.split("\t") for line in output.splitlines())}


def parse_case(opset, inputs, body):
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": {opset}]> g ({inputs}) => (float y) {{ {body} }}'
    )
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


def write_case(folder, model):
    random = np.random.default_rng(0)
    feed = {}
    for port in model.graph.input:
        shape = [axis.dim_value for axis in port.type.tensor_type.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
        values = random.normal(size=shape) if dtype.kind == "f" else random.integers(1, 4, shape)
        feed[port.name] = values.astype(dtype)
    results = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    data = folder / "test_data_set_0"
    data.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx")
    for kind, arrays in (("input", feed.values()), ("output", results)):
        for i, array in enumerate(arrays):
            onnx.save_tensor(onnx.numpy_helper.from_array(array), data / f"{kind}_{i}.pb")


@pytest.fixture(scope="module")
def own_cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    for name, case in CASES.items():
        write_case(folder / name, parse_case(*case))
    return run_cases(folder)


@pytest.fixture(scope="module")
def node_cases():
    return run_cases(NODE_TESTS)


@pytest.fixture(scope="module")
def table():
    command = [BIN / "tutti", "operators"]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_older_and_rarer_forms_agree_with_onnx_runtime(own_cases):
    assert own_cases.keys() == CASES.keys()
    assert {
        name: detail for name, (verdict, detail) in own_cases.items() if verdict != "passed"
    } == {}


@needs_node_tests
def test_onnx_s_node_tests_pass_or_are_refused_by_name(node_cases):
    assert {name for name, (verdict, _) in node_cases.items() if verdict == "wrong"} == DISPUTED
    counts = Counter(verdict for verdict, _ in node_cases.values())
    assert counts.total() == 1678
    assert counts["passed"] >= 1347
    named = re.compile(r"\w in '|of type [A-Z]|is a sequence|is an optional")
    for verdict, detail in node_cases.values():
        assert verdict in ("passed", "wrong") or named.search(detail), detail


@needs_node_tests
def test_every_differentiable_operator_passes_finite_differences(own_cases, node_cases, table):
    rows = [line.split("|") for line in table.splitlines() if line.count("|") == 4][2:]
    differentiable = {name for row in rows for name in re.findall(r"\w+", row[2])}
    assert len(differentiable) > 120
    results = [*own_cases.values(), *node_cases.values()]
    checked = {name for verdict, names in results if verdict == "passed" for name in names.split()}
    assert differentiable - checked == set()


def test_the_manual_s_table_is_current(table):
    assert table in (ROOT / "docs/onnx.md").read_text()
