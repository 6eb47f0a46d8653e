"""Small ONNX models, sound and bad, and the means to judge a run of one."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import numpy_helper

MLP = "a = Gemm<transB=1>(input, w1, b1) h = Relu(a) output = Gemm<transB=1>(h, w2, b2)"
MLP_WEIGHTS = {"w1": (6, 8), "b1": (6,), "w2": (3, 6), "b2": (3,)}
TOKENS = """
    e = Gather(table, ids) a = MatMul(e, query) k = Transpose<perm=[0,2,1]>(e) s = MatMul(a, k)
    w = Softmax<axis=2>(s) v = MatMul(w, e) hidden = Tanh(v) output = Det(hidden)"""


def make(
    body,
    weights=MLP_WEIGHTS,
    inputs="float[N,8] input",
    outputs="float[N,3] output",
    opset=17,
    functions="",
):
    """A model whose weights are given as arrays, or as the shapes of random ones."""
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": {opset}, "local": 1]>'
        f" g ({inputs}) => ({outputs}) {{ {body} }} {functions}"
    )
    random = np.random.default_rng(0)
    for name, value in weights.items():
        if isinstance(value, tuple):
            value = random.normal(0, 0.4, value).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def use(job, model, **keys):
    onnx.save(model, job.folder / "net.onnx")
    job.config["model"] = {"onnx": "net.onnx", **keys}
    return model


def weights_of(model):
    model = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def changed(model, run):
    before, after = weights_of(model), weights_of(run.path / "model.onnx")
    assert before.keys() <= after.keys()
    return {name for name in before if not np.array_equal(before[name], after[name])}


def predict(model, **feed):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source).run(None, feed)[0]


def loss_of(logits, labels):
    logits = logits.astype(np.float64)
    return np.mean(np.log(np.exp(logits).sum(1)) - logits[np.arange(len(labels)), labels])


def assert_export_gives_logged_loss(job, run, tolerance=1e-5):
    inputs, labels = (np.load(job.folder / f"eval_{part}.npy") for part in "xy")
    onnx.checker.check_model(run.path / "model.onnx", full_check=True)
    assert loss_of(run.predict(inputs), labels) == pytest.approx(
        run.summary()["eval"]["loss"], abs=tolerance
    )


BAKED = {
    "reshape": (
        "x = Reshape(input, shape) h = Flatten(x) a = Gemm<transB=1>(h, w, b)"
        " output = Reshape(a, last)",
        lambda n: {"shape": [n, 2, 4], "last": [n, 3], "w": (3, 8), "b": (3,)},
    ),
    "merged": (
        "x = Reshape(input, shape) a = MatMul(x, w) c = Reshape(a, last) output = MatMul(c, v)",
        lambda n: {"shape": [2 * n, 4], "last": [n, 4], "w": (4, 2), "v": (4, 3)},
    ),
    "flatten": (
        "f = Flatten<axis=0>(input) output = Gemm(f, w, b)",
        lambda _: {"w": (8, 3), "b": (3,)},
    ),
    "token": (
        "c = Expand(token, shape) x = Concat<axis=1>(c, input) output = MatMul(x, w)",
        lambda n: {"token": (1, 2), "shape": [n, 2], "w": (10, 3)},
    ),
}


def external(name, shape, location):
    tensor = onnx.TensorProto(name=name, data_type=1, dims=shape, data_location=1)
    tensor.external_data.add(key="location", value=location)
    return tensor


def with_tensor(tensor):
    model = make("output = MatMul(input, w)", {})
    model.graph.initializer.append(tensor)
    return model


FOREVER = """go = Constant<value=bool{1}>() output = Loop<body = g (int64 i, bool c, float a)
             => (bool d, float b) { d = Identity(c) b = Neg(a) }>(, go, input)"""


def joined_and_read(count):
    """So many weights are joined, and the result is read as many times."""
    weights = {f"w{i}": (1,) for i in range(count)}
    reads = ", ".join(["all"] * count)
    return make(f"all = Concat<axis=0>({', '.join(weights)}) output = Sum({reads})", weights)


BAD = {
    "cut short": make(MLP).SerializeToString()[:200],
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
    "has a cycle": make("a = Add(input, output) output = Relu(a)"),
    "nothing defines it": make("output = Add(input, ghost)"),
    "defined twice": make("output = Relu(input) output = Tanh(input)"),
    "types differ": make("output = Add(input, k)", {"k": [1]}),
    "the attribute 'slope' is not supported": make("output = Relu<slope=0.1>(input)"),
    "'alpha' has the wrong type": make('output = Elu<alpha="x">(input)'),
    "input 1 is not supported": make("output = Relu(input, input)"),
    "the limit is 2^34": make("output = Expand(input, k)", {"k": [10**6, 10**6, 1, 1]}),
    "takes 4000000000000 elements": with_tensor(
        onnx.TensorProto(name="w", data_type=1, dims=[2 * 10**6] * 2)
    ),
    "'../w.bin' lies outside": with_tensor(external("w", [8, 3], "../w.bin")),
    "'link.bin' lies outside": with_tensor(external("w", [8, 3], "link.bin")),
    "'lost.bin' is missing": with_tensor(external("w", [8, 3], "lost.bin")),
    "call themselves": make(
        "output = local.F(input)",
        functions='<domain: "local", opset_import: ["local": 1]> F (x) => (y) { y = local.F(x) }',
    ),
    "once its loops are unrolled": make(FOREVER),
    "depends on the data": make("i = NonZero(input) output = Cast<to=1>(i)"),
    "have over 4000000 uses": joined_and_read(2100),
    "it has opset 99": make(MLP, opset=99),
}
