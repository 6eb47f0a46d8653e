"""Boolean indexing in an imported loss, as in `errors[mask].mean()`."""

import numpy as np
import pytest
from onnx_models import make, predict, use

PICK = """z = MatMul(input, w) valid = Equal(target, target) found = NonZero(valid)
          places = Transpose(found) p = GatherND(z, places) t = GatherND(target, places)"""
ERRORS = f"{PICK} d = Sub(p, t) e = Mul(d, d)"
MEANS = {
    "mean": f"{ERRORS} loss = ReduceMean<keepdims=0>(e)",
    "sum over size": f"""{ERRORS} s = ReduceSum<keepdims=0>(e) n = Size(e) c = Cast<to=1>(n)
                         loss = Div(s, c)""",
    "mask written twice": f"""{PICK} again = Equal(target, target) f = NonZero(again)
        q = Transpose(f) u = GatherND(target, q) d = Sub(p, u) e = Mul(d, d)
        loss = ReduceMean<keepdims=0>(e)""",
    "broadcast": f"""{PICK} size = Shape(p) zeros = ConstantOfShape(size) q = Add(p, zeros)
        u = Expand(t, size) d = Sub(q, u) e = Mul(d, d) loss = ReduceMean<keepdims=0>(e)""",
    "compress": """z = MatMul(input, w) valid = Equal(target, target) flat = Reshape(valid, all)
        p = Compress(z, flat) t = Compress(target, flat) d = Sub(p, t) e = Mul(d, d)
        loss = ReduceMean<keepdims=0>(e)""",
}
REFUSED = {
    "different masks": f"""{PICK} other = Equal(z, z) f = NonZero(other) q = Transpose(f)
        u = GatherND(target, q) d = Sub(p, u) loss = ReduceMean<keepdims=0>(d)""",
    "one by one": f"{PICK} s = Softmax(p) e = Mul(s, t) loss = ReduceMean<keepdims=0>(e)",
    "depends on the data": f"{ERRORS} loss = Identity(e)",
}


def with_gaps(job, body, **weights):
    """The second half of the batch has no target at all."""
    x = job.samples(8)[0]
    y = np.random.default_rng(1).uniform(1, 2, (8, 3)).astype("f")
    y[4:] = y[0, 1] = y[2, :2] = np.nan
    weights = {"w": (8, 3), "all": [-1]} | weights
    model = use(job, make(body, weights, "float[N,8] input, float[N,3] target", "float loss"))
    job.set_data("train", x, y)
    job.config["data"]["shuffle"] = False
    job.config |= {"loss": "model", "train": {"steps": 1, "batch_size": 8}}
    job.config["optimizer"] = {"name": "sgd", "lr": 0.1}
    return model, x, y


@pytest.mark.parametrize("way", MEANS)
@pytest.mark.parametrize(("settings", "ranks"), [((), 2), (("train.accumulate=4",), 1)])
def test_a_mean_of_selected_errors_is_over_the_global_batch(job, way, settings, ranks):
    model, x, y = with_gaps(job, MEANS[way])
    run = job.train(*settings, ranks=ranks)
    assert run.metrics("loss") == pytest.approx([float(predict(model, input=x, target=y))], 1e-5)
    w = np.random.default_rng(0).normal(0, 0.4, (8, 3))
    gradient = 2 * x.T @ np.nan_to_num(x @ w - y) / np.isfinite(y).sum()
    np.testing.assert_allclose(run.tensors()["w"], w - 0.1 * gradient, atol=1e-6)


def test_rows_that_are_left_out_do_not_reach_a_later_weights_gradient(job):
    """With their stand-ins, the logarithm is that of 0."""
    body = f"""{PICK} d = Sub(p, t) a = Abs(d) l = Log(a) e = Mul(l, weight)
               loss = ReduceMean<keepdims=0>(e)"""
    _, x, y = with_gaps(job, body, weight=np.float32([2]))
    job.config["model"]["train"] = "weight"
    w = np.random.default_rng(0).normal(0, 0.4, (8, 3))
    gradient = np.nanmean(np.log(abs(x @ w - y)))
    assert job.train(ranks=2).tensors()["weight"] == pytest.approx(2 - 0.1 * gradient, 1e-5)


@pytest.mark.parametrize("cause", REFUSED)
def test_what_depends_on_the_places_of_selected_rows_is_refused(job, cause):
    with_gaps(job, REFUSED[cause])
    assert cause in job.train(status=2).log


def test_a_loss_takes_selected_labels_and_probabilities(job):
    x = job.samples(8)[0]
    soft = np.random.default_rng(1).dirichlet([1] * 3, 8).astype("f")
    soft[5:] = 0
    body = """z = MatMul(input, w) total = ReduceSum<keepdims=0>(target, last)
        has = Cast<to=9>(total) found = NonZero(has) places = Transpose(found)
        p = GatherND(z, places) t = GatherND(target, places)
        labels = ArgMax<axis=1, keepdims=0>(t)
        a = SoftmaxCrossEntropyLoss(p, labels) b = SoftmaxCrossEntropyLoss(p, t) loss = Add(a, b)"""
    with_gaps(job, body, last=[1])
    job.set_data("train", x, soft)
    z = x[:5] @ np.random.default_rng(0).normal(0, 0.4, (8, 3))
    losses = np.log(np.exp(z).sum(1, keepdims=True)) - z
    wanted = soft[:5] + np.eye(3)[soft[:5].argmax(1)]
    assert job.train(ranks=2).metrics("loss") == pytest.approx([(losses * wanted).sum() / 5], 1e-5)
