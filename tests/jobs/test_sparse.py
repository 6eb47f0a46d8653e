"""Row-sparse gradients give the dense weights under plain SGD, and leave other rows alone."""

import numpy as np
import onnxruntime
import pytest
from build_folder import has_sanitizers
from safetensors.numpy import save_file

ROWS = 500
TABLE = "0.weight"


def embedding(sparse, rows=ROWS, width=4, head=({"name": "linear", "outputs": 3},)):
    table = {"name": "embedding", "vocabulary": rows, "width": width, "sparse": sparse}
    return {"name": "sequential", "layers": [table, "mean", *head]}


@pytest.fixture
def tokens(job):
    """Rows repeat within a sample and between ranks, and the last batch leaves a rank empty."""
    tokens = np.random.default_rng(0).integers(40, size=(49, 5)) ** 2 % ROWS
    job.set_data("train", tokens, tokens[:, 0] % 3)
    job.config |= {"model": embedding(True), "optimizer": {"name": "sgd", "lr": 0.5}}
    return tokens


@pytest.mark.parametrize(
    ("ranks", "settings"),
    [
        (1, []),
        (3, ["train.accumulate=3", "train.clip_norm=0.1"]),
        (2, ["sync.shard_optimizer=true"]),
        (2, ["sync={mode: local, period: 2}"]),
        (2, ["train.precision=bf16"]),
    ],
)
@pytest.mark.usefixtures("tokens")
def test_plain_sgd_gives_the_dense_weights(job, ranks, settings):
    sparse = job.train(*settings, ranks=ranks)
    job.config["model"] = embedding(False)
    dense = job.train(*settings, ranks=ranks, output="dense")
    slack = 1000 if "train.precision=bf16" in settings else 1  # They round at other places.
    sparse.assert_same_weights(dense, 1e-6 * slack)
    norms = dense.metrics("gradient_norm")
    assert sparse.metrics("gradient_norm") == pytest.approx(norms, 1e-5 * slack)


def test_adam_moves_only_the_rows_of_each_step_and_resumes(job, tokens):
    table = np.random.default_rng(1).normal(size=(ROWS, 3)).astype(np.float32)
    save_file({TABLE: table}, job.folder / "start.safetensors")
    job.config["model"] = embedding(True, width=3, head=()) | {"weights": "start.safetensors"}
    job.config["optimizer"] = {"name": "adamw", "lr": 0.1, "weight_decay": 0.1}
    job.config["data"]["shuffle"] = False
    job.train("train.steps=2", ranks=2)
    run = job.train("train.steps=4", ranks=3)

    expected, first, second = table.astype(float), np.zeros((ROWS, 3)), np.zeros((ROWS, 3))
    for step, batch in enumerate(np.split(tokens, [16, 32, 48]), 1):
        odds = np.exp(expected[batch].mean(1))
        errors = odds / odds.sum(1, keepdims=True) - np.eye(3)[batch[:, 0] % 3]
        gradient = np.zeros((ROWS, 3))
        np.add.at(gradient, batch, errors[:, None] / batch.size)
        rows = np.unique(batch)
        first[rows] = 0.9 * first[rows] + 0.1 * gradient[rows]
        second[rows] = 0.999 * second[rows] + 0.001 * gradient[rows] ** 2
        spread = np.sqrt(second[rows] / (1 - 0.999**step)) + 1e-8
        expected[rows] = 0.99 * expected[rows] - 0.1 * first[rows] / (1 - 0.9**step) / spread
    np.testing.assert_allclose(run.tensors()[TABLE], expected, atol=1e-5)
    untouched = np.setdiff1d(np.arange(ROWS), tokens)
    np.testing.assert_array_equal(run.tensors()[TABLE][untouched], table[untouched])


@pytest.mark.usefixtures("tokens")
def test_traffic_does_not_grow_with_the_table(job):
    small = job.train("sync.compression=topk", ranks=2)
    job.config["model"] = embedding(True, rows=100 * ROWS)
    large = job.train("sync.compression=topk", ranks=2, output="large")
    assert 0 < small.summary()["bytes_sent"] == large.summary()["bytes_sent"]


@pytest.mark.usefixtures("tokens")
def test_optimizer_that_needs_whole_weights_is_refused(job):
    log = job.train("optimizer=muon", status=2).log
    assert f"muon needs each weight whole, and '{TABLE}' has a sparse gradient" in log


def test_libsvm_file_of_a_million_features_trains_without_being_made_dense(job):
    random = np.random.default_rng(0)
    labels = random.integers(2, size=2048)
    indices = np.sort(random.integers(10, 1_000_000, size=(len(labels), 12)))
    indices[:, 0] = labels * 5 + random.integers(5, size=len(labels))
    indices[0, -1] = 999_999
    values = random.uniform(0.5, 1, indices.shape).astype(np.float32)
    with (job.folder / "wide.svm").open("w") as file:
        for row, label in enumerate(labels):
            pairs = [f"{i + 1}:{x}" for i, x in zip(indices[row], values[row], strict=True)]
            print(2 * label - 1, *pairs[: 12 - row % 10], file=file)
    job.config["model"] = {"name": "sparse_mlp", "outputs": 2}
    job.config["data"]["train"] = {"format": "libsvm", "path": "wide.svm", "sparse": True}
    run = job.train("train.batch_size=512", "optimizer.lr=1", ranks=2)

    assert run.tensors()[TABLE].shape == (1_000_000, 2)
    # A rank's share of one dense batch would take 1 GB.
    assert has_sanitizers() or run.summary()["peak_rss_bytes"] < 400e6
    session = onnxruntime.InferenceSession(run.path / "model.onnx")
    logits = session.run(None, {"indices": indices[:100, :3], "values": values[:100, :3]})[0]
    assert (logits.argmax(1) == labels[:100]).all()
