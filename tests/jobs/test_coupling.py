"""The way in which a batch is cut among ranks and micro-batches does not change its loss."""

import numpy as np
import pytest
from onnx_models import make, predict, use

CUTS = {"ranks": ((), 2), "micro-batches": (("train.accumulate=4",), 1)}
NUMBERS = {"one": np.float32(1), "tiny": np.float32(1e-8), "zero": np.float32(0), "axis": [1]}
ERRORS = """z = MatMul(input, w) e = Mul(z, z) valid = Greater(target, zero) m = Cast<to=1>(valid)
            l = Mul(e, m) total = ReduceSum<keepdims=0>(l) count = ReduceSum<keepdims=0>(m)"""
MEANS = {
    "sum over sum": "loss = Div(total, count)",
    "clamped": "c = Clip(count, one) loss = Div(total, c)",
    "epsilon": "c = Add(count, tiny) r = Reciprocal(c) loss = Mul(total, r)",
    "mean over mean": """a = ReduceMean<keepdims=0>(l) b = ReduceMean<keepdims=0>(m)
                         loss = Div(a, b)""",
    "normalised mask": "n = Div(m, count) p = Mul(e, n) loss = ReduceSum<keepdims=0>(p)",
    "zeros for NaN, as in DCRNN": """b = ReduceMean<keepdims=0>(m) n = Div(m, b) u = IsNaN(n)
        k = Where(u, zero, n) p = Mul(e, k) v = IsNaN(p) q = Where(v, zero, p)
        loss = ReduceMean<keepdims=0>(q)""",
    "all errors over the count": """s = ReduceSum<keepdims=0>(e) c = Max(count, one)
                                    loss = Div(s, c)""",
    "two counts and a plain mean": """o = Sub(one, m) k = Mul(e, o) s = ReduceSum<keepdims=0>(k)
        n = ReduceSum<keepdims=0>(o) a = Div(total, count) b = Div(s, n)
        c = ReduceMean<keepdims=0>(e) loss = Sum(a, b, c)""",
    "each sample's own mean": """s = ReduceSum(l, axis) n = ReduceSum(m, axis) c = Max(n, one)
                                 q = Div(s, c) loss = ReduceMean<keepdims=0>(q)""",
    "the same, time first": """t = Transpose(l) u = Transpose(m) s = ReduceSum(t, time)
        n = ReduceSum(u, time) c = Max(n, one) q = Div(s, c) loss = ReduceMean<keepdims=0>(q)""",
}
CONTRASTIVE = """a = MatMul(input, w) t = Transpose(target) s = MatMul(a, t) h = Shape(input)
    n = Gather(h, first) d = Range(first, n, step) loss = SoftmaxCrossEntropyLoss(s, d)"""
COUPLED = {
    "contrastive": CONTRASTIVE,
    "sum": f"{ERRORS} loss = Identity(total)",
    "root of a mean": f"{ERRORS} q = Div(total, count) loss = Sqrt(q)",
}


def own_loss(job, body, target=None, kind="float[N,3]"):
    """Gives the loss that ONNX Runtime finds for the whole batch, whose last half has no target."""
    x = job.samples(8)[0]
    if target is None:
        target = np.float32([[1, 1, 1], [1, 0, 1], [1, 1, 1], [0, 1, 0], *[[0, 0, 0]] * 4])
    weights = NUMBERS | {"w": (8, 3), "first": np.int64(0), "step": np.int64(1), "time": [0]}
    model = use(job, make(body, weights, f"float[N,8] input, {kind} target", "float loss"))
    job.set_data("train", x, target)
    job.config["data"]["shuffle"] = False
    job.config |= {"loss": "model", "train": {"steps": 3, "batch_size": 8}}
    job.config["optimizer"]["lr"] = 0.01
    return float(predict(model, input=x, target=target))


def assert_same_when_cut(job, loss):
    whole = job.train(output="whole")
    assert whole.metrics("loss")[0] == pytest.approx(loss, 1e-5)
    for name, (settings, ranks) in CUTS.items():
        cut = job.train(*settings, ranks=ranks, output=name)
        assert cut.metrics("loss") == pytest.approx(whole.metrics("loss"), 1e-5)
        cut.assert_same_weights(whole, 1e-6)


@pytest.mark.parametrize("way", MEANS)
def test_a_graphs_own_mean_is_over_the_global_batch(job, way):
    assert_same_when_cut(job, own_loss(job, f"{ERRORS} {MEANS[way]}"))


def test_a_graphs_own_binary_cross_entropy_has_a_gradient_where_it_is_certain(job):
    body = """a = MatMul(input, w) big = Constant<value_float=1000.0>() z = Mul(a, big)
        p = Sigmoid(z) l = Log(p) least = Constant<value_float=-100.0>() b = Max(l, least)
        e = Mul(b, target) m = ReduceMean<keepdims=0>(e) loss = Neg(m)"""
    loss = own_loss(job, body, np.zeros((8, 3), "f"))
    run = job.train()
    assert run.metrics("loss") == [loss] * 3
    assert run.metrics("gradient_norm") == [0] * 3


def test_a_term_that_couples_only_rare_positives_is_refused(job):
    body = """z = MatMul(input, w) e = Mul(z, z) m = ReduceMean<keepdims=0>(e) r = Mul(e, target)
        s = ReduceSum<keepdims=0>(r) loss = Add(m, s)"""
    own_loss(job, body)
    target = np.zeros((4000, 3), "f")
    target[1234] = 1
    job.set_data("train", job.samples(4000)[0], target)
    assert "couples the samples" in job.train("train.accumulate=2", status=2).log


def test_ignored_labels_count_for_nothing_in_training_and_in_evaluation(job):
    body = "z = MatMul(input, w) loss = SoftmaxCrossEntropyLoss<ignore_index=-100>(z, target)"
    loss = own_loss(job, body, np.array([0, 1, 2, 0, 1, -100, -100, -100]), "int64[N]")
    assert_same_when_cut(job, loss)
    job.config["data"]["eval"] = job.config["data"]["train"]
    run = job.train("optimizer.lr=0", "train.batch_size=3")
    assert run.summary()["eval"]["loss"] == pytest.approx(loss, 1e-5)


@pytest.mark.parametrize("guard", ["Clip(count, one)", "Add(count, small)"])
def test_a_small_sum_of_weights_keeps_its_clamp_or_epsilon(job, guard):
    weights = """a = MatMul(input, w) e = Mul(a, a) l = Mul(e, target)
        total = ReduceSum<keepdims=0>(l) count = ReduceSum<keepdims=0>(target)"""
    body = f"{weights} small = Constant<value_float=0.001>() c = {guard} loss = Div(total, c)"
    assert_same_when_cut(
        job, own_loss(job, body, np.linspace(0, 0.03, 24, dtype="f").reshape(8, 3))
    )


@pytest.mark.parametrize("share", [0, 0.03])
@pytest.mark.parametrize(
    "means",
    [
        "n = Add(count, tiny) q = Div(total, n) loss = Add(q, clamped)",
        "some = Greater(count, zero) loss = Where(some, clamped, zero)",
    ],
)
def test_each_mean_keeps_its_own_guard(job, means, share):
    body = f"""a = MatMul(input, w) e = Mul(a, a) l = Mul(e, target) s = ReduceSum<keepdims=0>(e)
        total = ReduceSum<keepdims=0>(l) count = ReduceSum<keepdims=0>(target)
        c = Max(count, one) clamped = Div(s, c) {means}"""
    assert_same_when_cut(job, own_loss(job, body, np.full((8, 3), share, "f")))


def test_a_loss_for_each_sample_that_reads_the_batchs_size_couples_them(job):
    body = """z = MatMul(input, w) e = Mul(z, z) s = ReduceSum<keepdims=0>(e, axis) h = Shape(input)
        n = Gather(h, first) f = Cast<to=1>(n) r = Reciprocal(f) loss = Add(s, r)"""
    weights = NUMBERS | {"w": (8, 3), "first": np.int64(0)}
    use(job, make(body, weights, "float[N,8] input, int64[N] target", "float[N] loss"))
    job.config["loss"] = "model"
    job.train("optimizer.lr=0.01", output="whole")
    assert "couples the samples" in job.train("train.accumulate=2", status=2).log


def test_a_last_batch_of_one_keeps_each_samples_own_mean(job):
    own_loss(job, f"{ERRORS} {MEANS['the same, time first']}", np.ones((8, 3), "f"))
    job.config["optimizer"]["lr"] = 0
    whole = job.train(output="whole").metrics("loss")[0]
    most, last = job.train("train.batch_size=7").metrics("loss")[:2]
    assert (7 * most + last) / 8 == pytest.approx(whole, 1e-5)


@pytest.mark.parametrize("way", ["all errors over the count", "zeros for NaN, as in DCRNN"])
def test_a_guarded_count_of_zero_leaves_the_loss_as_the_graph_has_it(job, way):
    body = f"{ERRORS} {MEANS[way]}"
    assert_same_when_cut(job, own_loss(job, body, np.zeros((8, 3), np.float32)))


@pytest.mark.parametrize("way", COUPLED)
def test_a_loss_that_couples_samples_is_refused_only_when_the_batch_is_cut(job, way):
    loss = own_loss(job, COUPLED[way], job.samples(8, (3,))[0])
    assert job.train(output="whole").metrics("loss")[0] == pytest.approx(loss, 1e-5)
    for settings, ranks in CUTS.values():
        assert "couples the samples" in job.train(*settings, ranks=ranks, status=2).log
    job.train("sync.local_loss=true", "train.accumulate=2")


@pytest.mark.parametrize("kink", ["Abs(mean)", "Relu(mean)", "Max(mean, least)"])
def test_a_kink_after_the_mean_is_refused_before_training_reaches_it(job, kink):
    body = f"""z = MatMul(input, w) d = Sub(z, target) e = Mul(d, d)
               least = Constant<value=float {{0.001}}>()
               mean = ReduceMean<keepdims=0>(e) loss = {kink}"""
    own_loss(job, body)
    assert "couples the samples" in job.train("train.accumulate=2", status=2).log


def test_a_division_by_the_longest_length_is_refused_though_most_are_that_long(job):
    body = f"""{ERRORS} each = ReduceSum(l, axis) lengths = ReduceSum(m, axis)
               longest = ReduceMax(lengths) c = Max(longest, one) q = Div(each, c)
               loss = ReduceMean<keepdims=0>(q)"""
    own_loss(job, body, np.ones((8, 3), np.float32))
    assert "couples the samples" in job.train("train.accumulate=2", status=2).log


SMALL_TERMS = {
    "squared mean": """p = Softmax(z) m = ReduceMean<axes=[0]>(p) s = Mul(m, m)
                       term = ReduceSum<keepdims=0>(s)""",
    "covariance": """m = ReduceMean<axes=[0]>(z) c = Sub(z, m) s = Mul(c, target)
                     term = ReduceMean<keepdims=0>(s)""",
    "sum": "a = Abs(z) term = ReduceSum<keepdims=0>(a)",
    "maximum": "term = ReduceMax<keepdims=0>(z)",
    "each sample's nearest": """t = Transpose(z) s = MatMul(z, t) n = ReduceMin<axes=[1]>(s)
                                term = ReduceMean<keepdims=0>(n)""",
}


def with_small_term(job, term):
    body = f"""z = MatMul(input, w) d = Sub(z, target) e = Mul(d, d) mse = ReduceMean<keepdims=0>(e)
               {term} factor = Constant<value=float {{0.001}}>() small = Mul(term, factor)
               loss = Add(mse, small)"""
    return own_loss(job, body, job.samples(8, (3,))[0] + 300)


@pytest.mark.parametrize("term", SMALL_TERMS)
def test_a_term_that_couples_samples_is_refused_however_small(job, term):
    with_small_term(job, SMALL_TERMS[term])
    assert "couples the samples" in job.train("train.accumulate=2", status=2).log


SEPARABLE_TERMS = {
    "mean": "a = Abs(z) term = ReduceMean<keepdims=0>(a)",
    "mean added to each sample": """m = ReduceMean<axes=[0]>(z) s = Add(z, m)
                                    term = ReduceMean<keepdims=0>(s)""",
    "weights alone": "s = Mul(w, w) n = ReduceSum<keepdims=0>(s) term = Sqrt(n)",
    "own labels": """l = ArgMax<axis=1, keepdims=0>(z)
                     term = SoftmaxCrossEntropyLoss<ignore_index=-100>(z, l)""",
    "maximum that cancels": """m = ReduceMax(z) s = Sub(z, m) x = Exp(s) n = ReduceSum(x, axis)
                               l = Log(n) a = Add(l, m) term = ReduceMean<keepdims=0>(a)""",
}


@pytest.mark.parametrize("term", SEPARABLE_TERMS)
def test_a_small_term_that_is_a_mean_over_samples_trains(job, term):
    loss = with_small_term(job, SEPARABLE_TERMS[term])
    assert job.train("train.accumulate=2").metrics("loss")[0] == pytest.approx(loss, 1e-5)


def test_a_masked_mean_for_each_task_is_refused_whichever_rows_come_first(job):
    body = f"""{ERRORS} rows = Constant<value=int64[1] {{0}}>() s = ReduceSum(l, rows)
               n = ReduceSum(m, rows) c = Max(n, one) q = Div(s, c)
               loss = ReduceMean<keepdims=0>(q)"""
    own_loss(job, body)
    target = np.ones((4096, 3), np.float32)
    target[-4:, 0] = 0
    job.set_data("train", job.samples(4096)[0], target)
    assert "couples the samples" in job.train("train.accumulate=2", status=2).log


def test_a_model_that_mixes_samples_is_refused_under_any_loss(job):
    body = "m = ReduceMean<axes=[0]>(input) c = Sub(input, m) output = MatMul(c, w)"
    use(job, make(body, {"w": (8, 3)}))
    assert "couples the samples" in job.train("train.accumulate=2", status=2).log


def test_a_head_that_starts_at_zero_does_not_hide_that_samples_mix(job):
    body = "m = ReduceMean<axes=[0]>(input) c = Sub(input, m) output = MatMul(c, w)"
    use(job, make(body, {"w": np.zeros((8, 3), np.float32)}))
    assert "couples the samples" in job.train("train.accumulate=2", status=2).log


def test_a_loss_that_couples_only_rare_samples_is_refused(job):
    own_loss(job, COUPLED["sum"])
    target = np.zeros((64, 3), np.float32)
    target[50] = 1
    job.set_data("train", job.samples(64)[0], target)
    assert "couples the samples" in job.train("train.accumulate=2", status=2).log


COUNTED_BY_LOSSES = {
    "above zero": "is = Greater(l, zero) kept = Identity(l)",
    "nanmean": """nan = Div(zero, zero) d = Where(valid, e, nan) no = IsNaN(d) is = Not(no)
                  kept = Where(no, zero, d)""",
}


@pytest.mark.parametrize("way", COUNTED_BY_LOSSES)
def test_a_count_that_is_taken_from_the_losses_is_refused_whatever_the_rows(job, way):
    body = f"""{ERRORS} {COUNTED_BY_LOSSES[way]} c = Cast<to=1>(is) n = ReduceSum<keepdims=0>(c)
               s = ReduceSum<keepdims=0>(kept) loss = Div(s, n)"""
    own_loss(job, body, np.ones((8, 3), np.float32))
    assert "couples the samples" in job.train("train.accumulate=2", status=2).log


def test_a_causal_models_labels_that_equal_its_tokens_are_shifted(job):
    tokens = np.random.default_rng(0).integers(16, size=(32, 8))
    job.config["model"] = {"name": "gpt2", "vocabulary": 16, "width": 8, "depth": 1, "heads": 1}
    job.set_data("train", tokens, np.pad(tokens[:, 1:], [(0, 0), (0, 1)], constant_values=-100))
    shifted = job.train(output="shifted")
    job.set_data("train", tokens, tokens)
    run = job.train()
    run.assert_same_weights(shifted)
    assert "the labels equal the tokens" in run.log
