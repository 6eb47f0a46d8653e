"""The programs of examples/library/, the search for a NaN, and memory over a long run."""

import json
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
import yaml
from build_folder import BIN, BUILD, ROOT, has_sanitizers
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun


def use_example(job, name):
    job.program = BIN / f"example_{name}"
    job.config = yaml.safe_load((ROOT / f"examples/library/{name}.yaml").read_text())
    job.config |= {"output": "run", "device": "cpu"}


def test_tensors_and_grad(job):
    assert job.start([BIN / "example_tensors"]).finish().stdout.splitlines() == [
        "a a^T: float32[2, 2]",
        "[[14, 32],",
        " [32, 77]]",
        "squared lengths: float32[2] [14, 77]",
        "slope: float32[3] [ 3, 12, 27]",
        "curvature: float32[3] [ 6, 12, 18]",
        "gradient check: passed",
        "fitted: float32[2] [ 2, -3]",
    ]


def test_own_loop_learns_alike_on_one_rank_and_two(job):
    def early_loss(ranks):
        lines = job.start(*[[BIN / "example_own_loop"]] * ranks).finish().stdout.splitlines()
        return float(lines[0].removeprefix("step 10, loss "))

    assert early_loss(1) == pytest.approx(early_loss(2), rel=1e-4)
    x = np.random.default_rng(0).uniform(-1, 1, (200, 2)).astype(np.float32)
    y = onnxruntime.InferenceSession(job.folder / "model.onnx").run(None, {"input": x})[0]
    assert np.abs(y[:, 0] - np.sin(3 * x[:, 0]) * x[:, 1]).mean() < 0.02


def test_a_program_runs_a_job_and_reads_its_checkpoint_and_its_model(job):
    job.command("train")
    lines = (
        job.start(*[[BIN / "example_whole_jobs", "job.yaml", "8"]] * 2).finish().stdout.splitlines()
    )
    run = job.run()
    assert (lines[0], run.summary()["world_size"]) == ("step 5", 2)
    expected = {name: tensor.sum() for name, tensor in run.tensors().items()}
    expected["for"] = run.predict(np.ones((1, 8), np.float32)).sum()
    printed = {line.split()[0]: float(line.split()[-1]) for line in lines[1:]}
    assert printed == pytest.approx(expected, abs=1e-4)

    job.config["model"]["name"] = "mpl"
    job.command("train")
    assert (
        "unknown model" in job.start([BIN / "example_whole_jobs", "job.yaml", "8"]).finish(1).stderr
    )


def test_the_library_exports_only_its_interface():
    listing = subprocess.check_output(
        ["nm", "-DC", "--defined-only", BUILD / "lib/libtutti.so"], text=True
    )
    assert "tutti::run_job" in listing
    assert "tutti::Trainer" not in listing and "onnx_import" not in listing
    assert len(listing.splitlines()) < 1500


def test_own_components_work_in_every_command(job):
    use_example(job, "components")
    keys = job.tutti("keys").stdout
    assert all(name in keys for name in ["spirals", "shake", "gated", "poly", "signum", "int8"])
    assert "gate.weight" in job.start(job.command("check", "-n", "2")).finish().stdout
    assert str(job.program) in job.start(job.command("submit", "--dry-run")).finish().stdout
    misspelt = job.train("data.transforms=[{name: shake, reech: 1}]", status=2)
    assert "did you mean 'reach'" in misspelt.log

    job.start(job.command("launch", "-n", "2")).finish()
    run = job.run()
    assert json.loads(job.tutti("eval", "run").stdout)["accuracy"] > 0.95
    weights = sum(tensor.size for tensor in run.tensors().values())
    assert weights < run.summary()["bytes_sent"] / run.summary()["steps"] < 1.3 * weights
    assert run.tensors("training").keys() >= {"optimizer.momentum.head.weight"}

    job.tutti("export", "run", "-o", "run/again.onnx")
    angles = 4 * 0.7 + np.arange(3) * 2 * np.pi / 3
    on_each_arm = 0.7 * np.float32([np.cos(angles), np.sin(angles)]).T
    assert run.predict(on_each_arm, "again.onnx").argmax(1).tolist() == [0, 1, 2]


def test_vae_gan_trains_three_parts_with_an_optimizer_each(job):
    use_example(job, "vae_gan")
    labels = np.arange(256) % 3
    images = np.random.default_rng(0).choice(np.float32([0.1, 0.9]), (3, 1, 4, 4))[labels]
    job.set_data("train", images, labels)
    job.config["model"] = {"name": "vae_gan", "latent": 4, "width": 32}
    job.config["train"] = {"steps": 1000, "batch_size": 32}
    run = job.train("task.likeness=10", ranks=2)

    state = run.tensors("training")
    for part in ["encoder", "decoder", "discriminator"]:
        assert state[f"{part}.optimizer.updates"] == 1000
        assert np.isfinite(run.metrics(f"{part}_loss")).all()
    assert np.abs(run.predict(images[:3]) - images[:3]).mean() < 0.1
    assert list(run.path.glob("samples/*.png"))


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_raw_kernel_trains_prints_and_is_exported_as_a_node_of_its_own(job, precision):
    class Twice(OpRun):
        op_domain = "tutti"

        def _run(self, x):
            return (2 * x,)

    job.use_probes()
    hidden, head = ({"name": "linear", "outputs": size} for size in (5, 3))
    job.config["model"] = {"name": "sequential", "layers": [hidden, "raw", head]}
    run = job.train(f"train.precision={precision}", "sync.local_loss=true", ranks=2)
    assert run.log.count("raw: float32[8, 5]") == 2 * 12
    assert run.metrics("loss")[-1] < run.metrics("loss")[0] / 2

    model = onnx.load(run.path / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    x, weights = job.samples(4)[0], run.tensors()
    expected = 2 * (x @ weights["0.weight"].T + weights["0.bias"]) @ weights["2.weight"].T
    actual = ReferenceEvaluator(model, new_ops=[Twice]).run(None, {"input": x})[0]
    np.testing.assert_allclose(actual, expected + weights["2.bias"], atol=1e-5)


def test_components_that_break_their_contracts_are_refused(job):
    job.use_probes()
    assert "the task lists '1.weight' twice" in job.train("task=greedy", status=2).log
    assert "a weight and its 0 slots back" in job.train("optimizer=hoarder", status=2).log


@pytest.mark.parametrize("ranks", [1, 2])
def test_detect_nan_names_the_op_and_changes_nothing_else(job, ranks):
    checked = job.train("train.detect_nan=true", ranks=ranks)
    checked.assert_same_weights(job.train(ranks=ranks, output="plain"), 1e-6)
    inputs, labels = job.samples(96)
    inputs[40] = np.inf
    job.set_data("train", inputs, labels)
    log = job.train("train.detect_nan=true", ranks=ranks, output="nan", status=1).log
    assert "matmul in '1': it made the first NaN: (float32[" in log


@pytest.mark.skipif(has_sanitizers(), reason="they keep freed memory for a while")
@pytest.mark.usefixtures("evaluation")
def test_memory_is_flat_over_ten_thousand_steps(job):
    def peak(steps):
        often = ["log.every=50", "eval.every=100", "checkpoint.every=200"]
        run = job.train(f"train.steps={steps}", *often, ranks=2, output=f"run{steps}")
        return run.summary()["peak_rss_bytes"]

    assert peak(11_000) < peak(1000) + 2**20
