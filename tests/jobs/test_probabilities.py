"""Probabilities that a model gives, or their logarithms, are not taken for logits."""

import json

import numpy as np
import pytest
from onnx_models import loss_of, make, predict, use

NUMBERS = {
    name: np.float32(value)
    for name, value in {"one": 1, "half": 0.5, "tiny": 1e-7, "most": 1 - 1e-7}.items()
}
WEIGHTS = NUMBERS | {"rows": [-1, 3], "axis": [1], "mixing.weight": np.float32([0.3])}
WEIGHTS |= {"prior.weight": np.float32([1, 2, 3]), "cuts.weight": np.float32([-1, 1])}
WEIGHTS |= {
    "before": [0, 1, 0, 0],
    "after": [0, 0, 0, 1],
    "first": [0],
    "gates": np.float32([[[-0.3], [0.2], [0.4]]]),
    "leaf.weight": np.float32([[2]]),
    "transition.weight": np.eye(3, dtype="f"),
    "transition": np.eye(3, dtype="f") * 0.7 + 0.1,
}
MIXTURE = """p = Softmax(z) h = Mul(z, half) q = Softmax(h) b = Sub(one, a) c = Mul(a, p)
             d = Mul(b, q) output = Add(c, d)"""

# Each makes `output` from the logits z.
OF_CLASSES = {
    "softmax": "output = Softmax(z)",
    "identity": "p = Softmax(z) output = Identity(p)",
    "reshaped": "p = Softmax(z) output = Reshape(p, rows)",
    "clipped": "p = Softmax(z) output = Clip(p, tiny, most)",
    "in steps": "e = Exp(z) s = ReduceSum(e, axis) output = Div(e, s)",
    "exponential": "l = LogSoftmax(z) output = Exp(l)",
    "ensemble": "p = Softmax(z) h = Mul(z, half) q = Softmax(h) output = Mean(p, q)",
    "mixed by a weight": f'a = Identity("mixing.weight") {MIXTURE}',
    "mixed by a weight's sigmoid": f'a = Sigmoid("mixing.weight") {MIXTURE}',
    "under a prior": """p = Softmax(z) q = Mul(p, "prior.weight") s = ReduceSum(q, axis)
                        output = Div(q, s)""",
    "by a transition matrix": "p = Softmax(z) output = MatMul(p, transition)",
    "by rows that are normalised in steps": """p = Softmax(z) e = Exp("transition.weight")
        s = ReduceSum(e, axis) t = Div(e, s) output = MatMul(p, t)""",
    "by smoothed rows": """p = Softmax(z) s = Softmax("transition.weight") h = Mul(s, half)
        u = Constant<value_float=0.16666667>() t = Add(h, u) output = MatMul(p, t)""",
    "ordinal": """m = ReduceSum(z, axis) d = Sub("cuts.weight", m) c = Sigmoid(d)
                  low = Pad(c, before) high = Pad(c, after, one) output = Sub(high, low)""",
    "log": "p = Softmax(z) output = Log(p)",
}
OF_YES = {
    "sigmoid": "output = Sigmoid(z)",
    "in steps": "n = Neg(z) e = Exp(n) s = Add(e, one) output = Reciprocal(s)",
    "by tanh": "h = Mul(z, half) t = Tanh(h) m = Mul(t, half) output = Add(m, half)",
    "clipped": "p = Sigmoid(z) output = Clip(p, tiny, most)",
    "log": "p = Sigmoid(z) output = Log(p)",
    "by a leaf's sigmoid": 'p = Sigmoid(z) l = Sigmoid("leaf.weight") output = MatMul(p, l)',
    "by a hazard": """h = Softplus(z) e = Exp("leaf.weight") m = Mul(e, half) r = MatMul(h, m)
        n = Neg(r) s = Exp(n) output = Sub(one, s)""",
    "by a recurrent state": """s = Unsqueeze(z, first) y, h = GRU<hidden_size=1>(s, gates, gates)
        t = Squeeze(h, first) m = Mul(t, half) output = Add(m, half)""",
    "log by softplus": "n = Neg(z) s = Softplus(n) output = Neg(s)",
}


def set_up(job, tail, outputs, loss):
    """Gives the labels, and the probabilities that ONNX Runtime gives."""
    x, labels = job.samples(48)
    body = f"z = MatMul(input, w) {tail}"
    model = use(
        job, make(body, WEIGHTS | {"w": (8, outputs)}, outputs=f"float[N,{outputs}] output")
    )
    if outputs == 1:
        labels = (x @ np.ones(8) > 0).astype(np.float32)
    for split in ("train", "eval"):
        job.set_data(split, x, labels)
    job.config |= {"loss": loss, "optimizer": {"name": "sgd", "lr": 0}, "train": {"steps": 1}}
    y = predict(model, input=x).astype(np.float64)
    return labels, np.exp(y) if y.max() <= 0 else y


def predictions(job):
    lines = job.tutti("predict", "run", "eval_x.npy").stdout.splitlines()
    return [json.loads(line) for line in lines]


@pytest.mark.parametrize("way", OF_CLASSES)
def test_probabilities_of_classes(job, way):
    labels, p = set_up(job, OF_CLASSES[way], 3, {"name": "sum", "terms": ["cross_entropy"]})
    result = job.train("eval.metrics=[accuracy, perplexity]").summary()["eval"]
    loss = -np.log(p[np.arange(48), labels]).mean()
    assert [result["loss"], result["perplexity"]] == pytest.approx([loss, np.exp(loss)], 1e-4)
    assert [row["probability"] for row in predictions(job)] == pytest.approx(p.max(1), 1e-4)


@pytest.mark.parametrize("way", OF_YES)
def test_the_probability_of_a_yes(job, way):
    labels, p = set_up(job, OF_YES[way], 1, "binary_cross_entropy")
    p = p[:, 0]
    result = job.train().summary()["eval"]
    assert result["loss"] == pytest.approx(-np.log(np.where(labels, p, 1 - p)).mean(), 1e-4)
    assert result["accuracy"] == pytest.approx(((p > 0.5) == labels).mean())
    assert [row["probabilities"][1] for row in predictions(job)] == pytest.approx(p, abs=1e-5)


@pytest.mark.parametrize("base", [2, 10])
@pytest.mark.parametrize(("step", "outputs"), [("Softmax", 3), ("Sigmoid", 1)])
def test_a_logarithm_to_another_base(job, base, step, outputs):
    tail = f"""p = {step}(z) l = Log(p) ln = Constant<value=float {{{np.log(base)}}}>()
               output = Div(l, ln)"""
    labels, e = set_up(
        job, tail, outputs, "cross_entropy" if outputs > 1 else "binary_cross_entropy"
    )
    p = e ** np.log(base)
    own = p[np.arange(48), labels] if outputs > 1 else np.where(labels, p[:, 0], 1 - p[:, 0])
    assert job.train().summary()["eval"]["loss"] == pytest.approx(-np.log(own).mean(), 1e-4)


SUM = "p = {0}(z) h = Mul(z, half) q = {0}(h) output = Add(p, q)"


@pytest.mark.parametrize("tail", [SUM.format("Softmax"), "p = Softmax(z) output = Div(p, half)"])
def test_a_multiple_of_probabilities_is_divided_by_its_total(job, tail):
    labels, doubled = set_up(job, tail, 3, "cross_entropy")
    loss = -np.log(doubled[np.arange(48), labels] / 2).mean()
    assert job.train().summary()["eval"]["loss"] == pytest.approx(loss, 1e-4)


def test_a_sum_of_sigmoids_is_a_probability_of_a_yes_but_capped_logits_of_classes(job):
    labels, doubled = set_up(job, SUM.format("Sigmoid"), 1, "binary_cross_entropy")
    loss = -np.log(np.where(labels, doubled[:, 0], 2 - doubled[:, 0]) / 2).mean()
    assert job.train().summary()["eval"]["loss"] == pytest.approx(loss, 1e-4)
    labels, logits = set_up(job, SUM.format("Sigmoid"), 3, "cross_entropy")
    result = job.train(output="classes").summary()["eval"]
    assert result["loss"] == pytest.approx(loss_of(logits, labels), 1e-4)


def test_the_lengths_of_capsules_are_no_distribution(job):
    tail = """two = Constant<value_ints=[2]>() u = Unsqueeze(z, two) v = Concat<axis=2>(u, u)
        s = ReduceSumSquare<axes=[2], keepdims=0>(v) d = Add(s, one) output = Div(s, d)"""
    set_up(job, tail, 3, "cross_entropy")
    assert "neither logits nor probabilities" in job.train(status=2).log


def test_one_hot_targets_are_classes_and_no_other_vectors_are(job):
    labels, p = set_up(job, OF_CLASSES["softmax"], 3, "cross_entropy")
    x, targets = job.samples(48)[0], np.eye(3, dtype="f")[labels]
    for split in ("train", "eval"):
        job.set_data(split, x, targets)
    result = job.train().summary()["eval"]
    assert result["loss"] == pytest.approx(-np.log(p[np.arange(48), labels]).mean(), 1e-4)
    assert result["accuracy"] == pytest.approx((p.argmax(1) == labels).mean())
    targets[40] = [0.5, 0.5, 0]
    job.set_data("train", x, targets)
    assert "nor one-hot" in job.train(output="soft", status=2).log


def test_a_key_says_that_the_outputs_of_classes_are_probabilities(job):
    tail = "a = Abs(z) m = Mul(a, half) output = Add(m, tiny)"
    labels, y = set_up(job, tail, 3, {"name": "cross_entropy", "from_logits": False})
    loss = -np.log(y[np.arange(48), labels] / y.sum(1)).mean()
    assert job.train().summary()["eval"]["loss"] == pytest.approx(loss, 1e-4)


@pytest.mark.parametrize("tail", ["Tanh(z)", "Relu(z)", "Mul(z, tiny)", "Softplus(z)"])
def test_other_outputs_are_logits(job, tail):
    labels, logits = set_up(job, f"output = {tail}", 3, "cross_entropy")
    assert job.train().summary()["eval"]["loss"] == pytest.approx(loss_of(logits, labels), 1e-4)


@pytest.mark.parametrize("loss", ["cross_entropy", "hinge", "dice", "kl_divergence"])
def test_a_final_softmax_changes_no_step_under_any_loss(job, loss):
    x, labels = job.samples(48)
    job.set_data("train", x, np.eye(3, dtype="f")[labels] if loss == "kl_divergence" else labels)
    job.config["loss"] = loss
    use(job, make("output = MatMul(input, w)", {"w": (8, 3)}))
    plain = job.train(output="plain")
    use(job, make("z = MatMul(input, w) output = Softmax(z)", {"w": (8, 3)}))
    job.train().assert_same_weights(plain, 1e-5)


def test_a_mask_of_floats_leaves_them_probabilities(job):
    body = """z = MatMul(input, w) p = Softmax(z) m = Mul(p, legal) s = ReduceSum(m, axis)
              output = Div(m, s)"""
    model = use(job, make(body, {"w": (8, 3), "axis": [1]}, "float[N,8] input, float[N,3] legal"))
    x, labels = job.samples(16)
    legal = 1 - np.eye(3, dtype="f")[(labels + 1) % 3]
    np.save(job.folder / "legal.npy", legal)
    job.set_data("train", x, labels)
    job.config["data"]["train"]["inputs"] = {"input": "train_x.npy", "legal": "legal.npy"}
    p = predict(model, input=x, legal=legal)[np.arange(16), labels]
    assert job.train().metrics("loss")[0] == pytest.approx(-np.log(p).mean(), 1e-4)


def test_a_similarity_from_a_distance_over_many_features_is_a_probability(job):
    body = "z = MatMul(input, w) a = Abs(z) d = ReduceSum(a, axis) n = Neg(d) output = Exp(n)"
    weights = {"w": np.full((8, 64), 0.004, np.float32), "axis": [1]}
    x = job.samples(16)[0]
    p = predict(use(job, make(body, weights, outputs="float[N,1] output")), input=x)
    job.set_data("train", x, np.ones(16, np.float32))
    job.config["loss"] = "binary_cross_entropy"
    assert job.train().metrics("loss")[0] == pytest.approx(-np.log(p).mean(), 1e-4)


def test_a_negated_distance_is_a_logit(job):
    labels, odds = set_up(job, "s = Mul(z, z) output = Neg(s)", 1, "binary_cross_entropy")
    p = (odds / (1 + odds))[:, 0]
    loss = -np.log(np.where(labels, p, 1 - p)).mean()
    assert job.train().summary()["eval"]["loss"] == pytest.approx(loss, 1e-4)


def test_a_list_of_layers_may_end_in_a_sigmoid_and_a_sure_mistake_still_learns(job):
    x = job.samples(48)[0]
    job.set_data("train", 1000 * x, (x[:, :1] > 0).astype(np.float32))
    layers = [{"name": "linear", "outputs": 1}]
    job.config |= {"loss": "binary_cross_entropy", "optimizer": {"name": "sgd", "lr": 1e-5}}
    job.config["model"] = {"name": "sequential", "layers": layers}
    plain = job.train(output="plain")
    layers.append("sigmoid")
    job.train().assert_same_weights(plain, 1e-6)


def test_the_classes_lie_where_the_softmax_is(job):
    body = "z = Conv(input, w) output = Softmax<axis=1>(z)"
    model = use(job, make(body, {"w": (3, 2, 1)}, "float[N,2,3] input", "float[N,3,3] output"))
    x, labels = job.samples(16, (2, 3))[0], np.arange(48).reshape(16, 3) % 3
    job.set_data("train", x, labels)
    p = np.take_along_axis(predict(model, input=x), labels[:, None], 1)
    assert job.train().metrics("loss")[0] == pytest.approx(-np.log(p).mean(), 1e-5)


def three_by_three(job, body, weights, rows=3):
    """Gives the labels, and ONNX Runtime's output."""
    model = use(job, make(body, weights, "float[N,2,3] input", f"float[N,{rows},3] output"))
    x, labels = job.samples(16, (2, 3))[0], np.random.default_rng(0).integers(3, size=(16, 3))
    for split in ("train", "eval"):
        job.set_data(split, x, labels)
    job.config |= {"optimizer": {"name": "sgd", "lr": 0}, "train": {"steps": 1}}
    return labels, predict(model, input=x)


def assert_classes_on(axis, job, labels, y, *overrides):
    logits = np.moveaxis(y, axis, -1)
    loss = job.train(*overrides).summary()["eval"]["loss"]
    assert loss == pytest.approx(loss_of(logits.reshape(labels.size, -1), labels.ravel()), 1e-5)
    assert [row["classes"] for row in predictions(job)] == logits.argmax(-1).tolist()


@pytest.mark.parametrize(
    ("body", "axis"),
    [
        ("z = Conv(input, filters) output = Tanh(z)", 1),
        ("z = Conv(input, filters) output = Transpose<perm=[0,2,1]>(z)", 2),
        ("z = Conv(input, filters) output = MatMul(z, w)", 2),
    ],
)
def test_the_classes_of_a_square_output_are_the_last_layers_features(job, body, axis):
    labels, y = three_by_three(job, body, {"filters": (3, 2, 1), "w": (3, 3)})
    assert_classes_on(axis, job, labels, y)


@pytest.mark.parametrize(
    "body",
    [
        "t = Transpose<perm=[0,2,1]>(input) z = MatMul(t, w) output = Transpose<perm=[0,2,1]>(z)",
        "f = Flatten(input) z = MatMul(f, wide) output = Reshape(z, square)",
    ],
)
def test_a_square_output_that_was_rearranged_needs_a_class_axis(job, body):
    labels, y = three_by_three(job, body, {"w": (2, 3), "wide": (6, 9), "square": [-1, 3, 3]})
    assert "set 'class_axis'" in job.train(status=2).log
    assert_classes_on(1, job, labels, y, "loss.class_axis=1")


@pytest.mark.parametrize("classes", [3, 7])
def test_a_linear_resize_keeps_the_classes_in_the_channels(job, classes):
    body = 'z = Conv(input, filters) output = Resize<mode="linear">(z, , scales)'
    weights = {"filters": (classes, 2, 2), "scales": np.array([1, 1, 1.5], "f")}
    labels, y = three_by_three(job, body, weights, classes)
    assert_classes_on(1, job, labels, y)


def test_a_weight_in_front_of_the_data_may_give_the_classes_or_mix_the_places(job):
    labels, y = three_by_three(job, "output = MatMul(w, input)", {"w": (3, 2)})
    assert "set 'class_axis'" in job.train(status=2).log
    assert_classes_on(1, job, labels, y, "loss.class_axis=1")


@pytest.mark.parametrize(
    "body",
    [
        "t = Transpose<perm=[0,2,1]>(input) z = MatMul(t, w) output = Transpose<perm=[0,2,1]>(z)",
        "f = Flatten(input) z = MatMul(f, wide) output = Reshape(z, shape)",
    ],
)
def test_soft_targets_do_not_show_the_classes_of_a_rearranged_output(job, body):
    _, y = three_by_three(job, body, {"w": (2, 5), "wide": (6, 15), "shape": [-1, 5, 3]}, 5)
    shares = np.random.default_rng(0).dirichlet(np.ones(5), (16, 3)).transpose(0, 2, 1)
    for split in ("train", "eval"):
        job.set_data(split, np.load(job.folder / "train_x.npy"), shares.astype("f", order="C"))
    job.config["loss"] = {"name": "kl_divergence"}
    assert "set 'class_axis'" in job.train(status=2).log
    p = np.exp(y) / np.exp(y).sum(1, keepdims=True)
    expected = (shares * np.log(shares / p)).sum(1).mean()
    assert job.train("loss.class_axis=1").summary()["eval"]["loss"] == pytest.approx(expected, 1e-5)


def test_sigmoids_are_no_distribution_over_classes_until_a_key_says_so(job):
    labels, p = set_up(job, "output = Sigmoid(z)", 3, {"name": "cross_entropy"})
    assert "ends in a sigmoid" in job.train(status=2).log
    loss = job.train("loss.from_logits=false").summary()["eval"]["loss"]
    assert loss == pytest.approx(-np.log(p[np.arange(48), labels] / p.sum(1)).mean(), 1e-4)


# Each makes `output` from logits z [N, 4, classes] and an input m [N, 4, 1] that a layer reads.
MEAN = "w = Mul(p, m) s = ReduceSum<keepdims=0>(w, axis) n = ReduceSum<keepdims=0>(m, axis)"
WEIGHED = {
    "masked mean": (1, "mask", f"p = Sigmoid(z) {MEAN} output = Div(s, n)"),
    "masked mean of classes": (3, "mask", f"p = Softmax(z) {MEAN} output = Div(s, n)"),
    "picked": (1, "one-hot", f"p = Sigmoid(z) {MEAN} output = Identity(s)"),
    "weighted": (3, "fractions", f"p = Softmax(z) {MEAN} output = Identity(s)"),
}


def set_up_weighed(job, outputs, kind, tail):
    """Gives the labels, and what ONNX Runtime gives."""
    x, labels = job.samples(48, (4, 8))
    random = np.random.default_rng(0)
    m = {
        "mask": np.arange(4) < random.integers(1, 5, (48, 1)),
        "one-hot": np.eye(4)[random.integers(4, size=48)],
        "fractions": random.dirichlet(np.ones(4), 48),
        "counts": random.integers(1, 9, (48, 4)),
        "signed": random.normal(size=(48, 4)),
    }[kind].astype(np.float32)[..., None]
    body = f"h = Mul(x, m) z = MatMul(h, weight) {tail}"
    ports = "float[N,4,8] x, float[N,4,1] m", f"float[N,{outputs}] output"
    model = use(job, make(body, {"axis": [1], "weight": (8, outputs)}, *ports))
    y = labels if outputs > 1 else np.float32(labels > 0)
    np.savez(job.folder / "all.npz", x=x, m=m, y=y)
    source = {"format": "npz", "path": "all.npz", "inputs": ["x", "m"], "targets": "y"}
    job.config["data"] = {"train": source, "eval": source}
    job.config["loss"] = "cross_entropy" if outputs > 1 else "binary_cross_entropy"
    job.config |= {"optimizer": {"name": "sgd", "lr": 0}, "train": {"steps": 1}}
    return y.astype(int), predict(model, x=x, m=m).astype(np.float64)


@pytest.mark.parametrize("way", WEIGHED)
def test_probabilities_that_an_input_weighs_stay_probabilities(job, way):
    labels, p = set_up_weighed(job, *WEIGHED[way])
    p = p if p.shape[1] > 1 else np.hstack([1 - p, p])
    loss = -np.log(p[np.arange(48), labels]).mean()
    assert job.train().summary()["eval"]["loss"] == pytest.approx(loss, 1e-4)
    for model in ("run", "run/model.onnx"):
        assert json.loads(job.tutti("eval", model).stdout)["loss"] == pytest.approx(loss, 1e-4)
    lines = job.tutti("predict", "run", "all.npz").stdout.splitlines()
    assert [json.loads(line)["probability"] for line in lines] == pytest.approx(p.max(1), 1e-4)


@pytest.mark.parametrize("way", ["picked", "weighted"])
def test_probabilities_that_an_input_scales_past_one_are_refused(job, way):
    outputs, _, tail = WEIGHED[way]
    set_up_weighed(job, outputs, "counts", tail)
    assert "neither logits nor probabilities" in job.train(status=2).log


def test_what_the_first_weights_made_probabilities_stays_so_once_they_have_trained(job):
    set_up(job, OF_CLASSES["by a transition matrix"], 3, "cross_entropy")
    loss = job.train("optimizer.lr=0.05", "train.steps=20").summary()["eval"]["loss"]
    assert json.loads(job.tutti("eval", "run/model.onnx").stdout)["loss"] == pytest.approx(loss)


def test_probabilities_with_a_free_shape_are_not_taken_for_logits(job):
    set_up(job, 'p = Sigmoid(z) output = Pow(p, "mixing.weight")', 1, "binary_cross_entropy")
    assert "neither logits nor probabilities" in job.train("model.train=mixing", status=2).log


def test_sigmoids_under_free_weights_are_refused_unless_a_bias_makes_logits_of_them(job):
    x, labels = job.samples(48)
    y = np.eye(3, dtype="f")[labels]
    for split in ("train", "eval"):
        job.set_data(split, x, y)
    job.config |= {"optimizer": {"name": "sgd", "lr": 0}, "train": {"steps": 1}}
    job.config["loss"] = "binary_cross_entropy"
    weights = {"w": (8, 3), "scale.weight": np.float32([0.3, 0.5, 0.9])}
    scaled = 'z = MatMul(input, w) p = Sigmoid(z) q = Mul(p, "scale.weight")'
    p = predict(use(job, make(f"{scaled} output = Identity(q)", weights)), input=x)
    assert "neither logits nor probabilities" in job.train(status=2).log
    result = job.train("loss={name: binary_cross_entropy, from_logits: false}").summary()["eval"]
    assert result["loss"] == pytest.approx(-np.log(np.where(y, p, 1 - p)).mean(), 1e-4)
    weights["scale.bias"] = np.zeros(3, "f")
    z = predict(use(job, make(f'{scaled} output = Add(q, "scale.bias")', weights)), input=x)
    loss = np.logaddexp(0, np.where(y, -z, z)).mean()
    assert job.train(output="logits").summary()["eval"]["loss"] == pytest.approx(loss, 1e-4)


def test_probabilities_that_weigh_inputs_of_either_sign_give_logits(job):
    labels, logits = set_up_weighed(job, 3, "signed", WEIGHED["weighted"][2])
    assert job.train().summary()["eval"]["loss"] == pytest.approx(loss_of(logits, labels), 1e-4)


@pytest.mark.parametrize(
    ("steps", "classes", "undo"),
    [
        ("p = Sigmoid(z)", 1, np.asarray),
        ("q = Sigmoid(z) p = Log(q)", 1, np.exp),
        ("p = Softmax<axis=1>(z)", 3, np.asarray),
        ("q = Softmax<axis=1>(z) p = Add(q, q)", 3, lambda doubled: doubled / 2),
    ],
)
def test_probabilities_stay_so_through_a_cubic_resize(job, steps, classes, undo):
    draw = np.random.default_rng(0)
    body = f'z = Conv(input, filters) {steps} output = Resize<mode="cubic">(p, , scales)'
    filters = draw.normal(0, 0.2, (classes, 2, 2, 2)).astype("f")
    weights = {"filters": filters, "scales": np.array([1, 1, 2, 2], "f")}
    model = use(job, make(body, weights, "float[N,2,5,5] input", f"float[N,{classes},8,8] output"))
    x, labels = draw.normal(size=(48, 2, 5, 5)).astype("f"), draw.integers(2, size=(48, 1, 8, 8))
    p = undo(predict(model, input=x))
    own = np.where(labels, p, 1 - p) if classes == 1 else np.take_along_axis(p, labels, 1)
    for split in ("train", "eval"):
        job.set_data(split, x, labels.astype("f") if classes == 1 else labels[:, 0])
    job.config |= {"optimizer": {"name": "sgd", "lr": 0}, "train": {"steps": 1}}
    job.config["loss"] = "binary_cross_entropy" if classes == 1 else "cross_entropy"
    assert job.train().summary()["eval"]["loss"] == pytest.approx(-np.log(own).mean(), 1e-4)


def test_nan_is_no_class(job):
    labels, p = set_up(job, "output = Softmax(z)", 3, "cross_entropy")
    job.train()
    x = np.load(job.folder / "eval_x.npy")
    x[labels == 0, 0] = np.nan
    job.set_data("eval", x, labels)
    assert "gives it NaN" in job.tutti("predict", "run", "eval_x.npy", status=2).stderr
    skipping = job.tutti("predict", "run", "eval_x.npy", "--on-error", "skip")
    classes = [json.loads(line)["class"] for line in skipping.stdout.splitlines()]
    assert classes == p.argmax(1)[labels > 0].tolist()
    assert skipping.stderr.count("skipped") == (labels == 0).sum()
    evaluated = job.tutti("eval", "run")
    hits = (p.argmax(1) == labels) & (labels > 0)
    assert json.loads(evaluated.stdout)["accuracy"] == pytest.approx(hits.mean())
    assert "not finite" in evaluated.stderr


def test_a_softmax_chooses_one_class_under_binary_cross_entropy_too(job):
    labels, p = set_up(job, OF_CLASSES["softmax"], 3, "binary_cross_entropy")
    for split in ("train", "eval"):
        job.set_data(split, job.samples(48)[0], np.eye(3, dtype="f")[labels])
    result = job.train("eval.metrics=[accuracy]").summary()["eval"]
    assert result["accuracy"] == pytest.approx((p.argmax(1) == labels).mean())
    lines = job.tutti("predict", "run", "eval_x.npy").stdout.splitlines()
    assert [json.loads(line)["class"] for line in lines] == p.argmax(1).tolist()
