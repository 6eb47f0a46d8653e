"""A batch size that an exporter baked in is freed, or refused."""

import numpy as np
import pytest
from onnx import numpy_helper
from onnx_models import BAKED, assert_export_gives_logged_loss, make, predict, use, weights_of

pytestmark = pytest.mark.usefixtures("evaluation")


@pytest.mark.parametrize(
    ("kind", "baked"), [("reshape", 32), ("merged", 4), ("merged", 1), ("token", 1), ("flatten", 1)]
)
def test_a_baked_batch_size_is_freed_and_the_export_runs_at_any(job, kind, baked):
    body, weights = BAKED[kind]
    original = use(
        job, make(body, weights(baked), f"float[{baked},8] input", f"float[{baked},3] output")
    )
    run = job.train("train.batch_size=32")
    assert_export_gives_logged_loss(job, run)
    trained = weights_of(run.path / "model.onnx")
    for tensor in original.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(trained[tensor.name], tensor.name))
    inputs = job.samples(64)[0]
    expected = np.concatenate([predict(original, input=x) for x in np.split(inputs, 64 // baked)])
    for size in (1, 7, 64):
        np.testing.assert_allclose(run.predict(inputs[:size]), expected[:size], atol=1e-4)


def test_a_model_that_mixes_its_samples_is_not_given_another_batch_size(job):
    use(
        job,
        make(
            "x = MatMul(mix, input) output = MatMul(x, w)",
            {"mix": (4, 4), "w": (8, 3)},
            "float[4,8] input",
            "float[4,3] output",
        ),
    )
    assert "exported for batches of 4" in job.train(status=2).log


def test_a_freed_batch_leaves_the_length_of_a_sequence_open(job):
    body = "b = Reshape(input, flat) a = MatMul(b, w) output = Reshape(a, last)"
    weights = {"flat": [-1, 6], "last": [2, -1, 3], "w": (6, 3)}
    use(job, make(body, weights, "float[2,L,6] input", "float[2,L,3] output"))
    for split in ("train", "eval"):
        job.set_data(split, job.samples(16, (5, 6))[0], np.zeros((16, 5), np.int64))
    run = job.train()
    inputs = job.samples(5, (7, 6))[0]
    np.testing.assert_allclose(run.predict(inputs), inputs @ run.tensors()["w"], atol=1e-5)


UNFREEABLE = {
    "mixed samples": make(
        "m = ReduceMean<axes=[0]>(input) output = Add(input, m)",
        {},
        "float[1,8] input",
        "float[1,8] output",
    ),
    "a sum over the baked size": make(
        "s = ReduceSum<keepdims=0>(input) output = Div(s, n)",
        {"n": np.float32(2)},
        "float[2,8] input",
        "float output",
    ),
    "a small sum beside a mean": make(
        """m = ReduceMean<keepdims=0>(input) s = ReduceSum<keepdims=0>(input) t = Mul(s, n)
           output = Add(m, t)""",
        {"n": np.float32(1e-5)},
        "float[2,8] input",
        "float output",
    ),
    "baked indices": make(
        "output = Gather(input, k)", {"k": [0, 1]}, "float[2,8] input", "float[2,8] output"
    ),
    "too large to try": make(
        "e = Expand(input, k) output = Exp(e)",
        {"k": [1, 60000, 60000]},
        "float[1,1,1] input",
        "float[1,60000,60000] output",
    ),
}


@pytest.mark.parametrize("kind", UNFREEABLE)
def test_a_batch_size_stays_baked_unless_the_check_passes(job, kind):
    use(job, UNFREEABLE[kind])
    refusal = job.tutti("check", "net.onnx", status=2).stderr
    causes = {"too large to try": "over 2 GiB", "baked indices": "does not grow"}
    assert causes.get(kind, "changes with it") in refusal
    assert "dynamic first axis" in refusal


def test_a_mean_over_a_baked_batch_is_freed(job):
    body = "output = ReduceMean<keepdims=0>(input)"
    use(job, make(body, {}, "float[2,8] input", "float output"))
    assert "float32[batch, 8]" in job.tutti("check", "net.onnx").stdout


def masked_by_lookup(baked, lookup):
    """As transformers reads attention_mask[arange(batch), j], and with as faint an effect."""
    body = f"{lookup} f = Mul(m, faint) x = Add(input, f) output = MatMul(x, w)"
    places = np.arange(baked * 8).reshape(baked, 8)
    weights = {"w": (8, 3), "faint": np.float32(1e-4), "flat": [-1], "places": places}
    weights |= {"pairs": np.stack([places // 8, places % 8], -1), "row": [0] * baked}
    return make(body, weights, f"float[{baked},8] input", f"float[{baked},3] output")


@pytest.mark.parametrize("baked", [1, 2])
@pytest.mark.parametrize(
    "lookup", ["m = GatherND(input, pairs)", "r = Reshape(input, flat) m = Gather(r, places)"]
)
def test_each_sample_looks_up_its_own_rows(job, baked, lookup):
    use(job, masked_by_lookup(baked, lookup))
    run = job.train()
    inputs = job.samples(5)[0]
    expected = (inputs * (1 + 1e-4)) @ run.tensors()["w"]
    np.testing.assert_allclose(run.predict(inputs), expected, atol=5e-6)


def test_each_sample_picks_its_own_last_token(job):
    body = """t = Reshape(input, tokens) s = ReduceSum<keepdims=0>(t, last) j = ArgMax<axis=1>(s)
              pairs = Concat<axis=1>(rows, j) x = GatherND(t, pairs) output = MatMul(x, w)"""
    weights = {"tokens": [2, 4, 2], "last": [2], "rows": [[0], [1]], "w": (2, 3)}
    use(job, make(body, weights, "float[2,8] input", "float[2,3] output"))
    run = job.train()
    inputs = job.samples(5)[0]
    tokens = inputs.reshape(5, 4, 2)
    picked = tokens[np.arange(5), tokens.sum(2).argmax(1)]
    np.testing.assert_allclose(run.predict(inputs), picked @ run.tensors()["w"], atol=1e-5)


def test_a_faint_leak_from_the_first_sample_is_found(job):
    use(job, masked_by_lookup(1, "m = Gather(input, row)"))
    assert "changes with it" in job.train(status=2).log
