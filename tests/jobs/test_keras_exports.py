"""A model from tf2onnx trains as it does in Keras, or is refused with the cause."""

import math
from pathlib import Path

import numpy as np
import pytest
from onnx_models import changed, make, predict, use, weights_of


def test_tensorflows_variables_train_and_its_constants_do_not(job):
    names = ["norm/Sub/y:0", "dense/Cast/ReadVariableOp:0", "ln/mul/ReadVariableOp:0"]
    body = 'a = Sub(input, "{}") b = MatMul(a, "{}") output = Mul(b, "{}")'.format(*names)
    model = make(body, dict(zip(names, [(8,), (8, 3), (3,)], strict=True)))
    model.producer_name = "tf2onnx"
    assert changed(use(job, model), job.train()) == set(names[1:])


@pytest.mark.parametrize("name", ["p_re_lu_1/Neg:0", "group_normalization/Reshape_1:0"])
def test_a_keras_layer_that_rearranges_its_variable_needs_no_key(job, name):
    weights = {"dense/MatMul/ReadVariableOp:0": (8, 3), name: (3,)}
    model = make('a = MatMul(input, "{}") output = Mul(a, "{}")'.format(*weights), weights)
    model.producer_name = "tf2onnx"
    model.graph.node[1].name = name.partition("/")[0] + "/mul"
    assert changed(use(job, model), job.train()) == weights.keys()


@pytest.mark.parametrize(
    "name",
    [f"own/{op}:0" for op in ("l2_normalize", "transpose_1", "MatMul", "Pow_2", "Relu", "BiasAdd")]
    + ["conv2d/convolution/merged_input:0", "lambda/linear_to_mel_weight_matrix:0"],
)
def test_a_matrix_that_tf2onnx_computed_from_a_variable_needs_a_key(job, name):
    model = make(f'output = MatMul(input, "{name}")', {name: (8, 3)})
    model.producer_name = "tf2onnx"
    use(job, model)
    assert f"parameters or buffers: '{name}'" in job.train(status=2).log


@pytest.mark.parametrize(
    ("name", "status"),
    [
        *[(f"own/{op}:0", 2) for op in ("Exp", "Sub", "Maximum", "Minimum", "strided_slice_1")],
        *[(name, 0) for name in ("own/Sqrt:0", "own/Pow:0", "Folding/own/truediv_recip:0")],
    ],
)
def test_so_does_a_number_that_is_no_mere_scale(job, name, status):
    weights = {"dense/MatMul/ReadVariableOp:0": (8, 3), name: ()}
    model = make('a = MatMul(input, "{}") output = Mul(a, "{}")'.format(*weights), weights)
    model.producer_name = "tf2onnx"
    use(job, model)
    assert (f"parameters or buffers: '{name}'" in job.train(status=status).log) == (status == 2)


@pytest.mark.parametrize(("factor", "status"), [(0, 2), (1, 2), (0.5, 0)])
def test_so_does_a_variable_that_is_joined_to_zeros_or_to_itself(job, factor, status):
    half = np.random.default_rng(0).normal(size=(4, 3)).astype("f")
    whole = np.concatenate([half, half * np.float32(factor) ** 0.5])
    model = make('output = MatMul(input, "own/concat:0")', {"own/concat:0": whole})
    model.producer_name = "tf2onnx"
    use(job, model)
    assert ("or buffers: 'own/concat:0'" in job.train(status=status).log) == (status == 2)


@pytest.mark.parametrize("opset", [13, 17])
def test_tensorflows_erfc_trains_and_is_exported_in_onnxs_own_operators(job, opset):
    name = "dense/MatMul/ReadVariableOp:0"
    model = make(f'a = MatMul(input, "{name}") output = Erfc(a)', {name: (8, 3)}, opset=opset)
    model.producer_name = "tf2onnx"
    use(job, model)
    run = job.train()
    assert changed(model, run) == {name}
    inputs = job.samples(4)[0]
    expected = np.vectorize(math.erfc)(inputs @ weights_of(run.path / "model.onnx")[name])
    np.testing.assert_allclose(run.predict(inputs), expected, atol=1e-5)


def test_keras_positions_train_if_an_embedding_layer_looked_them_up(job):
    words = "both/embedding/GatherV2/ReadVariableOp:0"
    job.set_data("train", np.arange(32 * 16).reshape(32, 16) % 10, job.samples(32)[1])
    waves = np.sin(np.arange(16)[:, None] / [2, 4, 8], dtype="f")
    drawn = np.random.default_rng(0).normal(0, 0.02, (16, 3)).astype("f")
    cases = (("embedding_1", waves, 2), ("shuffle", drawn, 2), ("embedding_1", drawn, 0))
    for layer, rows, status in cases:
        places = f"both/{layer}/GatherV2:0"
        body = f"""e = Gather("{words}", input) h = Add(e, "{places}") t = Tanh(h)
                   output = ReduceMean<axes=[1], keepdims=0>(t)"""
        model = make(body, {words: (10, 3), places: rows}, "int64[N,16] input")
        model.producer_name = "tf2onnx"
        use(job, model)
        run = job.train(output=f"status{status}", status=status)
        assert "or buffers" in run.log if status else changed(model, run) == {words, places}


@pytest.mark.parametrize(
    ("scope", "value", "count"),
    [("mlp_gate", 0.1, 3), ("gate", 0.1, 2), ("gate_1", 0.10237, 2), ("gate_1", 0.1, None)],
)
def test_equal_gates_are_one_within_a_layer_or_once_trained(job, scope, value, count):
    weights = {"dense/MatMul/ReadVariableOp:0": (8, 3), "gate/ReadVariableOp:0": np.float32(value)}
    body = 'a = MatMul(input, "{0}") b = Mul(a, "{1}") c = Tanh(b) output = Mul(c, "{1}")'
    model = make(body.format(*weights), weights)
    model.producer_name = "tf2onnx"
    model.graph.node[1].name, model.graph.node[3].name = "f/gate/mul", f"f/{scope}/mul_1"
    use(job, model)
    run = job.train(status=0 if count else 2)
    assert len(run.tensors()) == count if count else "called twice" in run.log


def test_a_layer_whose_name_only_begins_as_a_preprocessing_layers_trains(job):
    name = "rescaling_head/Cast/ReadVariableOp:0"
    model = make(f'output = MatMul(input, "{name}")', {name: (8, 3)})
    model.producer_name = "tf2onnx"
    model.graph.node[0].name = "rescaling_head/MatMul"
    assert changed(use(job, model), job.train()) == {name}


def test_a_quotient_beside_a_layers_own_number_needs_a_key(job):
    weights = {"dense/MatMul/ReadVariableOp:0": (8, 3), "gem/pow/ReadVariableOp:0": np.float32(3)}
    weights["gem/truediv:0"] = np.float32(1 / 3)
    body = 'a = MatMul(input, "{}") b = Softplus(a) c = Pow(b, "{}") output = Pow(c, "{}")'
    model = make(body.format(*weights), weights)
    model.producer_name = "tf2onnx"
    use(job, model)
    assert "or buffers: 'gem/truediv:0'" in job.train(status=2).log


def test_an_exponent_that_was_computed_from_a_variable_needs_a_key(job):
    weights = {"dense/MatMul/ReadVariableOp:0": (8, 3), "decay/Neg:0": np.float32(-2)}
    body = 'a = MatMul(input, "{}") b = Softplus(a) output = Pow(b, "{}")'
    model = make(body.format(*weights), weights)
    model.producer_name = "tf2onnx"
    use(job, model)
    assert "or buffers: 'decay/Neg:0'" in job.train(status=2).log


def test_a_variable_that_is_an_exponent_trains(job):
    weights = {"dense/MatMul/ReadVariableOp:0": (8, 3), "gem/pow/ReadVariableOp:0": np.float32(3)}
    model = make(
        'a = MatMul(input, "{}") b = Softplus(a) output = Pow(b, "{}")'.format(*weights), weights
    )
    model.producer_name = "tf2onnx"
    assert changed(use(job, model), job.train("optimizer.lr=0.01")) == weights.keys()


def test_a_keras_lstm_trains_its_one_bias(job):
    body = """t = Transpose<perm=[1,0,2]>(input) y, h = LSTM<hidden_size=3>(t, W0, R0, B0)
              output = Squeeze(h, first)"""
    bias = np.float32([[0.1, 0.2] * 6 + [0] * 12])
    weights = {"W0": (1, 12, 2), "R0": (1, 12, 3), "B0": bias, "first": [0]}
    model = make(body, weights, "float[N,4,2] input")
    model.producer_name = "tf2onnx"
    use(job, model)
    job.set_data("train", *job.samples(32, (4, 2)))
    trained = weights_of(job.train().path / "model.onnx")["B0"]
    assert (trained != bias)[0].tolist() == [True] * 12 + [False] * 12

    model = make(body, weights | {"B0": 0 * bias}, "float[N,4,2] input")
    model.producer_name = "tf2onnx"
    use(job, model)
    assert "parameters or buffers: 'B0/bias'" in job.train(output="unbiased", status=2).log


def losses_from_keras(job, body, weights, output, *signature):
    model = make(body, weights, *signature)
    model.producer_name = "tf2onnx"
    use(job, model)
    return job.train(output=output).metrics("loss")


def test_tensorflows_selu_has_the_slope_of_its_positive_side_at_zero(job):
    name = "dense/MatMul/ReadVariableOp:0"
    weights = {name: np.zeros((8, 3), "f"), "gamma": np.float32(1.0507009873554805)}
    job.config["train"] = {"steps": 1, "batch_size": 8}
    for output, last in (("selu", "Selu(a)"), ("line", "Mul(a, gamma)")):
        losses_from_keras(job, f'a = MatMul(input, "{name}") output = {last}', weights, output)
    job.run("selu").assert_same_weights(job.run("line"), 1e-6)


def test_two_keras_lstms_have_a_bias_each_though_they_start_equal(job):
    body = """t = Transpose<perm=[1,0,2]>(input) y = LSTM<hidden_size=3>(t, W0, R0, B0)
              s = Squeeze(y, second) z, h = LSTM<hidden_size=3>(s, W1, R1, {})
              output = Squeeze(h, first)"""
    bias = np.float32([[0] * 6 + [1] * 3 + [0] * 15])
    weights = {"W0": (1, 12, 2), "W1": (1, 12, 3), "R0": (1, 12, 3), "R1": (1, 12, 3)}
    weights |= {"first": [0], "second": [1], "B0": bias}
    job.set_data("train", *job.samples(32, (4, 2)))
    given = "float[N,4,2] input"
    merged = losses_from_keras(job, body.format("B0"), weights, "merged", given)
    apart = losses_from_keras(job, body.format("B1"), weights | {"B1": bias}, "apart", given)
    assert merged == pytest.approx(apart, 1e-6)


def test_equal_keras_kernels_are_one_only_if_their_biases_are(job):
    w, v, b, c, last = (f"{layer}/ReadVariableOp:0" for layer in "wvbcl")
    body = f"""p = MatMul(input, "{w}") q = Add(p, "{b}") t = Tanh(q) r = MatMul(t, "{{}}")
               s = Add(r, "{{}}") output = MatMul(s, "{last}")"""
    kernel = np.random.default_rng(0).normal(size=(8, 8)).astype("f")
    weights = {w: kernel, b: (8,), c: (8,), last: (8, 3), v: kernel}
    merged = losses_from_keras(job, body.format(w, c), weights, "merged")
    assert merged == pytest.approx(
        losses_from_keras(job, body.format(v, c), weights, "apart"), 1e-6
    )
    losses_from_keras(job, body.format(w, b), weights, "shared")
    assert job.run("shared").tensors().keys() == {w, b, last}


@pytest.mark.parametrize(
    ("name", "shape", "op"), [("f/Const:0", (3,), "Add"), ("lambda/MatMul/b:0", (3, 3), "MatMul")]
)
def test_an_array_in_a_keras_model_does_not_train(job, name, shape, op):
    kernel = "dense/MatMul/ReadVariableOp:0"
    body = f'a = MatMul(input, "{kernel}") output = {op}(a, "{name}")'
    model = make(body, {kernel: (8, 3), name: shape})
    model.producer_name = "tf2onnx"
    model.graph.node[1].name = "f/BiasAdd"
    assert changed(use(job, model), job.train()) == {kernel}


@pytest.mark.parametrize(
    "name",
    [
        f"{name}_keras"
        for name in ("fresh", "named", "shared", "repeated", "older", "narrow", "masked", "stepped")
    ],
)
def test_a_converted_model_trains_as_in_keras(job, name):
    """record_keras.py wrote these files."""
    path = Path(__file__).parent / f"exports/{name}.onnx"
    keras = np.load(path.with_suffix(".npz"))
    job.set_data("train", keras["x"], keras["y"])
    job.config |= {"model": {"onnx": str(path)}, "loss": "mse", "log": {"every": 1}}
    job.config |= {"optimizer": {"name": "sgd", "lr": 0.1}, "train": {"steps": 5, "batch_size": 16}}
    run = job.train()
    assert run.metrics("loss") == pytest.approx(keras["losses"], 1e-4)
    assert "will not train" not in run.log
    outputs = predict(run.path / "model.onnx", x=keras["x"])
    # tf2onnx reorders a norm's calls, and the running statistics weigh the last a little more.
    tolerance = 5e-4 if name == "repeated_keras" else 5e-5
    np.testing.assert_allclose(outputs, keras["outputs"], atol=tolerance)


def test_the_equal_biases_of_layers_whose_results_are_added_train_apart(job):
    first, second, bias = (f"{name}/ReadVariableOp:0" for name in ("a/Cast", "b/Cast", "a/BiasAdd"))
    body = f"""p = MatMul(input, "{first}") q = Add(p, "{bias}") r = MatMul(input, "{second}")
        t = Reshape(r, rows) s = Add(t, "{bias}") output = Add(q, s)"""
    model = make(body, {first: (8, 3), second: (8, 3), bias: (3,), "rows": [-1, 3]})
    model.producer_name = "tf2onnx"
    model.graph.node[1].name, model.graph.node[4].name = "a/BiasAdd", "b/BiasAdd"
    use(job, model)
    assert job.train().tensors().keys() == {first, second, bias, f"{second}/bias"}


def test_the_means_that_preprocess_input_subtracts_do_not_train(job):
    kernel, means = "m/dense/Cast/ReadVariableOp:0", "m/Squeeze:0"
    body = f'a = Add(input, "{means}") output = MatMul(a, "{kernel}")'
    model = make(body, {kernel: (8, 3), means: (8,)})
    model.producer_name = "tf2onnx"
    model.graph.node[0].name = "m/BiasAdd"
    assert changed(use(job, model), job.train()) == {kernel}


def test_a_keras_weight_stays_tied_to_its_folded_transpose(job):
    name = "tied/matmul/ReadVariableOp:0"
    weight = np.random.default_rng(0).normal(size=(8, 3)).astype("f")
    body = (
        f'a = MatMul(input, "{name}") b = Tanh(a) c = MatMul(b, back) output = MatMul(c, "{name}")'
    )
    model = make(body, {name: weight, "back": weight.T.copy()})
    model.producer_name = "tf2onnx"
    use(job, model)
    trained = weights_of(job.train().path / "model.onnx")
    assert (trained[name] != weight).all()
    np.testing.assert_array_equal(trained["back"], trained[name].T)


def test_a_trained_batch_norm_that_tf2onnx_folded_is_named(job):
    names = {
        "dense/MatMul/ReadVariableOp:0": np.eye(8, 3, dtype="f") / 2,
        "bn/batchnorm/mul:0": (3,),
    }
    body = 'a = MatMul(input, "{}") b = Tanh(a) output = Mul(b, "{}")'
    model = make(body.format(*names), names)
    model.producer_name = "tf2onnx"
    model.graph.node[2].name = "bn/batchnorm/mul_1"
    use(job, model)
    assert "folded batch norm into 1 layers, such as 'bn/batchnorm/mul_1'" in job.train().log


@pytest.mark.parametrize(
    ("bound", "is_fresh"), [((6 / 64) ** 0.5, True), (0.04, True), (0.9, False)]
)
def test_a_head_on_a_trained_layer_gets_its_bias_if_an_initialiser_drew_it(job, bound, is_fresh):
    """The bounds are those of he_uniform and TruncatedNormal(0.02), and one of no initialiser."""
    first, bias, head = (f"net/{n}/ReadVariableOp:0" for n in ("a/Cast", "a/BiasAdd", "out/Cast"))
    kernel = np.random.default_rng(0).uniform(-bound, bound, (64, 3)).astype("f")
    body = f'p = MatMul(input, "{first}") q = Add(p, "{bias}") output = MatMul(q, "{head}")'
    model = make(body, {first: (8, 64), bias: (64,), head: kernel})
    model.producer_name = "tf2onnx"
    for node, name in zip(model.graph.node, ["a/MatMul", "a/BiasAdd", "out/MatMul"], strict=True):
        node.name = name
    use(job, model)
    run = job.train()
    assert ("out/bias" in run.tensors()) == is_fresh
    assert ("train without a bias" in run.log) != is_fresh


def test_an_untrained_layer_of_the_users_own_needs_a_key(job):
    name = "net/own/matmul/ReadVariableOp:0"
    model = make(f'output = MatMul(input, "{name}")', {name: np.eye(8, 3, dtype="f") * 0.73})
    model.producer_name = "tf2onnx"
    model.graph.node[0].name = "net/own/matmul"
    use(job, model)
    assert "'net/own/' seems never to have been trained" in job.train(status=2).log
    assert changed(use(job, model, train=name), job.train()) == {name}


def test_a_constant_that_tf2onnx_made_an_input_is_named_with_the_remedy(job):
    model = make(
        "a = Sub(input, m) output = MatMul(a, w)", {"w": (8, 3)}, "float[N,8] input, float[1,8] m"
    )
    model.producer_name = "tf2onnx"
    model.graph.node[0].name = "normalization/Sub"
    model.graph.node[0].input[1] = model.graph.input[1].name = "normalization/Sub/y:0"
    use(job, model)
    log = job.train(status=2).log
    assert "the constant 'normalization/Sub/y:0' an input" in log
    assert "--saved-model" in log


def test_a_layers_pattern_matches_the_tensors_that_tf2onnx_only_numbered(job):
    kernel = "top/MatMul/ReadVariableOp:0"
    body = f'a = MatMul(input, const_fold_opt__7) b = Relu(a) output = MatMul(b, "{kernel}")'
    model = make(body, {"const_fold_opt__7": (8, 4), kernel: (4, 3)})
    model.producer_name = "tf2onnx"
    for node, name in zip(
        model.graph.node, ["MatMul__3", "backbone/dense/Relu", "top/MatMul"], strict=True
    ):
        node.name = name
    assert changed(use(job, model, freeze="*backbone*"), job.train()) == {kernel}


def test_a_numbered_kernel_goes_by_its_bias_before_the_next_layer(job):
    weights = {"const_fold_opt__7": (8, 4), "first/BiasAdd/ReadVariableOp:0": (4,)}
    weights |= {"top/MatMul/ReadVariableOp:0": (4, 3)}
    model = make('a = Gemm(input, "{}", "{}") output = MatMul(a, "{}")'.format(*weights), weights)
    model.producer_name = "tf2onnx"
    model.graph.node[1].name = "top/MatMul"
    assert changed(use(job, model, freeze="top/*"), job.train()) == set(list(weights)[:2])


def test_a_convolution_that_took_in_a_trained_batch_norm_trains_and_is_named(job):
    weights = {"conv2d/convolution/merged_input:0": (3, 8, 1), "norm/batchnorm/sub:0": (3,)}
    body = 'x = Unsqueeze(input, axes) c = Conv(x, "{}", "{}") output = Flatten(c)'.format(*weights)
    model = make(body, weights | {"axes": [2]})
    model.producer_name = "tf2onnx"
    use(job, model)
    run = job.train()
    assert changed(model, run) == weights.keys()
    assert "folded batch norm into 1" in run.log


def test_preprocessing_after_a_layer_stays_fixed_too(job):
    kernel, means = "m/dense/Cast/ReadVariableOp:0", "m/Squeeze:0"
    weights = {kernel: (8, 3), means: np.float32([-103.939, -116.779, -123.68])}
    model = make(f'a = MatMul(input, "{kernel}") output = Add(a, "{means}")', weights)
    model.producer_name = "tf2onnx"
    model.graph.node[1].name = "m/BiasAdd"
    assert changed(use(job, model), job.train()) == {kernel}


def test_deviations_that_divide_the_input_need_no_key(job):
    kernel, factors = "m/dense/Cast/ReadVariableOp:0", "ConstantFolding/m/truediv_1_recip:0"
    body = f'a = Mul(input, "{factors}") output = MatMul(a, "{kernel}")'
    model = make(body, {kernel: (3, 3), factors: (3,)}, "float[N,3] input")
    model.producer_name = "tf2onnx"
    job.set_data("train", *job.samples(32, shape=(3,)))
    assert changed(use(job, model), job.train()) == {kernel}
