"""Sharded parameters (FSDP) train as one rank does, and their checkpoints resume anywhere."""

import json
import shutil
import signal

import numpy as np
import onnx
import pytest
from onnx_models import MLP, make, use
from safetensors.numpy import load_file

SHARDED = "sync.shard_parameters=true"
# The tied embedding has 50 rows, which 3 and 4 ranks do not divide.
TRANSFORMER = {"name": "gpt2", "vocabulary": 50, "context": 6, "width": 8, "depth": 2, "heads": 2}
# Its middle layers have messages of their own, and its last bias has fewer elements than 4 ranks.
WIDE = {"name": "mlp", "hidden": [520, 520, 520], "outputs": 3}


@pytest.fixture
def text(job):
    """The last batch of an epoch has two samples, and that of an evaluation one."""
    data = {"format": "synthetic_tokens", "vocabulary": 50, "sequence_length": 6}
    job.config |= {
        "model": dict(TRANSFORMER),
        "task": {"name": "language_model", "sample_length": 3},
        "data": {"train": data | {"samples": 26}, "eval": data | {"samples": 9}},
        "optimizer": {"name": "adamw", "lr": 0.01, "eps": 1e-3},
        "train": {"steps": 9, "batch_size": 8},
        "checkpoint": {"every": 3},
    }


def assert_as_one_rank(job, *overrides, ranks=3, tolerance=1e-5):
    alone = job.train(*overrides, output="alone")
    run = job.train(SHARDED, *overrides, ranks=ranks)
    run.assert_same_weights(alone, tolerance)
    assert run.metrics("loss") == pytest.approx(alone.metrics("loss"), 10 * tolerance)
    assert run.metrics("loss", "eval") == pytest.approx(
        alone.metrics("loss", "eval"), 10 * tolerance
    )
    return run, alone


def back_at(run, step, name):
    """Copies a run as it would be had it died after that step."""
    copy = shutil.copytree(run.path, run.path.parent / name)
    for later, folder in run.checkpoints().items():
        if later > step:
            shutil.rmtree(copy / "checkpoints" / folder.name)
    (copy / "summary.json").unlink()
    return name


@pytest.mark.parametrize(
    "overrides",
    [
        "train.clip_norm=0.3 train.ema=0.8 model.dropout=0.1",
        "train.accumulate=2 train.recompute=true",
        "optimizer.name=lamb",
        "optimizer={name:muon,lr:0.01,eps:1e-3,adamw_lr:0}",
        "model.freeze=transformer.h.0.* sync.overlap=false train.detect_nan=true",
    ],
)
def test_a_transformer_trains_as_on_one_rank(job, text, overrides):
    settings = [word.replace(":", ": ") for word in overrides.split()]
    run, alone = assert_as_one_rank(job, *settings)
    assert (run.path / "samples/step-000009.txt").exists()
    tokens = np.arange(12).reshape(2, 6)
    np.testing.assert_allclose(run.predict(tokens), alone.predict(tokens), atol=1e-4)


@pytest.mark.parametrize("optimizer", ["sgd", "rmsprop", "adagrad", "lars", "lamb", "muon"])
def test_a_sharded_optimizer_alone_takes_every_rule(job, optimizer):
    job.config["optimizer"] = {"name": optimizer, "lr": 0.003}
    run = job.train("sync.shard_optimizer=true", ranks=3)
    run.assert_same_weights(job.train(output="alone"), 1e-5)


@pytest.mark.parametrize(
    ("override", "tolerance"),
    [("seed=0", 1e-5), ("train.precision=bf16", 3e-3), ("train.precision=fp16", 2e-3)],
)
def test_large_and_tiny_parameters_on_four_ranks(job, evaluation, override, tolerance):
    job.config["model"] = WIDE
    assert_as_one_rank(job, override, ranks=4, tolerance=tolerance)


def test_weights_travel_in_the_compute_type_and_gradients_through_the_codec(job):
    job.config["model"] = WIDE

    def sent(*overrides):
        report = job.tutti(*job.command("check", "-n", "2", "--json", SHARDED, *overrides)[1:])
        return json.loads(report.stdout)["bytes_sent"]

    assert sent("train.precision=bf16") / sent() == pytest.approx(0.75, abs=0.01)
    assert sent("sync.compression=fp16") / sent() == pytest.approx(0.75, abs=0.01)
    run = job.train(SHARDED, "sync.compression=fp16", ranks=2)
    run.assert_same_weights(job.train(output="alone"), 1e-3)


def test_weights_far_apart_are_gathered_again_unless_the_budget_lets_them_stay(job):
    job.config["model"] = {"name": "mlp", "hidden": [2048] * 12, "outputs": 3}

    def plan(*overrides):
        report = job.tutti(*job.command("check", "-n", "4", "--json", SHARDED, *overrides)[1:])
        return json.loads(report.stdout)

    lean, roomy = plan(), plan("train.memory=10GiB")
    assert roomy["bytes_sent"] == pytest.approx(2 * 4 * lean["parameters"] * 3 / 4, 0.01)
    assert lean["bytes_sent"] > 1.35 * roomy["bytes_sent"]
    assert lean["memory_bytes"] < roomy["memory_bytes"] - 2 * lean["parameters"]


def test_batch_norm_and_a_parameter_that_the_loss_never_reaches(job):
    job.use_probes()
    job.config["model"] = {"name": "spare"}
    assert_as_one_rank(job)
    job.set_data("train", *job.samples(26, shape=(2, 4, 4)))
    job.config["model"] = {"name": "cnn", "channels": [4], "hidden": [], "outputs": 3}
    run = job.train(SHARDED, "sync.batch_norm=true", ranks=3, output="norms")
    run.assert_same_weights(job.train(output="norm"), 1e-5)


def test_an_imported_model_is_read_and_written_in_ranges(job, evaluation):
    shapes = {"w1": (4100, 8), "b1": (4100,), "w2": (3, 4100), "b2": (3,)}
    use(job, make(MLP, shapes))
    job.config["optimizer"]["lr"] = 1e-3
    run, alone = assert_as_one_rank(job)
    onnx.checker.check_model(run.path / "model.onnx", full_check=True)
    exported = onnx.load(run.path / "model.onnx").graph.initializer
    for tensor in exported:
        np.testing.assert_array_equal(
            onnx.numpy_helper.to_array(tensor), run.tensors()[tensor.name]
        )
    assert json.loads(job.tutti("eval", "run", ranks=2).stdout) == pytest.approx(
        alone.summary()["eval"], 1e-5
    )


def test_lora_exports_whole_weights(job, text):
    job.config["model"]["lora"] = {"rank": 2}
    job.train(output="alone")
    run = job.train(SHARDED, ranks=3)
    assert all("lora" in name for name in run.tensors())
    for name in ("alone", "run"):
        job.tutti("export", name, "-o", f"{name}.safetensors")
    ours, theirs = (load_file(job.folder / f"{name}.safetensors") for name in ("run", "alone"))
    assert ours.keys() == theirs.keys() == run.tensors("frozen").keys()
    for name, weight in ours.items():
        np.testing.assert_allclose(weight, theirs[name], 0, 1e-5)


@pytest.mark.parametrize(
    "sync",
    [
        "mode: full, compression: fp16",
        "mode: local, period: 2, warmup_steps: 2",
        "mode: diloco, parts: 5, period: 3, delay: 2",
    ],
)
def test_groups_of_shards_are_the_replicas_that_whole_ones_are(job, text, sync):
    groups = f"sync={{group: 2, {sync}}}"
    whole = job.train(groups, ranks=4, output="whole")
    run = job.train(groups, SHARDED, ranks=4)
    tolerance = 1e-3 if "fp16" in sync else 1e-5
    run.assert_same_weights(whole, tolerance)
    job.train(groups, SHARDED, ranks=4, output=back_at(run, 6, "same")).assert_same_weights(run)
    job.train(groups, ranks=2, output=back_at(run, 6, "one_group")).assert_same_weights(run, 0.1)


@pytest.mark.parametrize("codec", ["topk, ratio: 0.2", "2bit", "powersgd, rank: 2"])
def test_lossy_codecs_work_between_groups_of_shards(job, evaluation, codec):
    job.config["model"]["hidden"] = [64, 64]
    job.config["checkpoint"] = {"every": 6}
    sync = f"sync={{group: 2, shard_parameters: true, compression: {codec}}}"
    run = job.train(sync, ranks=4)
    exact = job.train(output="exact")
    assert run.metrics("loss")[-1] == pytest.approx(exact.metrics("loss")[-1], abs=0.1)
    job.train(sync, ranks=4, output=back_at(run, 6, "same")).assert_same_weights(run)
    whole = job.train(sync, "sync.shard_parameters=false", ranks=4, output=back_at(run, 6, "whole"))
    whole.assert_same_weights(run, 0.1)


def test_a_run_goes_from_four_ranks_to_three_to_one_without_shards(job, text):
    job.config["train"]["ema"] = 0.8
    alone = job.train(output="alone")
    job.train(SHARDED, "train.steps=3", ranks=4)
    job.train(SHARDED, "train.steps=6", ranks=3)
    run = job.train()
    run.assert_same_weights(alone, 1e-5)
    assert run.metrics("loss") == pytest.approx(alone.metrics("loss"), 1e-5)
    ours, theirs = run.tensors("training"), alone.tensors("training")
    assert ours.keys() == theirs.keys()
    for name, state in ours.items():
        np.testing.assert_allclose(state, theirs[name], 1e-3, 1e-6, err_msg=name)


def test_the_best_weights_are_kept_in_shards(job, evaluation):
    job.set_data("eval", job.samples(24, seed=1)[0], np.zeros(24, np.int64))
    job.config |= {"eval": {"every": 1}, "checkpoint": {"export": "best", "every": 2, "keep": 1}}
    run, alone = assert_as_one_rank(job)
    assert run.summary()["exported_step"] == alone.summary()["exported_step"] < 12
    x = job.samples(4)[0]
    np.testing.assert_allclose(run.predict(x), alone.predict(x), atol=1e-5)
    assert (run.path / "confusion.json").read_text() == (alone.path / "confusion.json").read_text()


@pytest.mark.parametrize("fault", ["is missing", "fails its checksum"])
def test_a_damaged_shard_is_named_and_the_checkpoint_before_is_used(job, text, fault):
    run = job.train(SHARDED, ranks=3)
    before = run.tensors()
    shard = run.checkpoints()[9] / "training.rank-2.safetensors"
    content = shard.read_bytes()
    shard.unlink()
    if "checksum" in fault:
        shard.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    run = job.train(SHARDED, ranks=3)
    assert f"training.rank-2.safetensors {fault}" in run.log
    assert "resuming from the checkpoint of step 6" in run.log
    np.testing.assert_equal(run.tensors(), before)


def test_a_rank_that_is_killed_while_the_ranks_write_costs_only_that_checkpoint(job):
    job.config["model"] = WIDE
    process, ranks = job.start_endless(SHARDED, "checkpoint={every: 1, keep: 2}", ranks=3)
    run = job.run()

    def is_caught_writing():
        process.send(signal.SIGSTOP)
        if run.checkpoints() and any(run.path.glob("checkpoints/.partial*/*.rank-*")):
            return True
        process.send(signal.SIGCONT)
        return False

    process.wait_until(is_caught_writing)
    assert ranks[1] in process.members()
    process.kill()
    step = max(run.checkpoints())
    run = job.train(SHARDED, f"train.steps={step + 2}", ranks=3)
    assert f"resuming from the checkpoint of step {step}\n" in run.log
    run.assert_same_weights(job.train(SHARDED, f"train.steps={step + 2}", ranks=3, output="whole"))


def test_ranks_without_a_shared_file_system_stream_through_rank_0(job, text):
    start = job.train("train.steps=1", output="start")
    job.config["model"] |= {"weights": str(start.checkpoints()[1]), "freeze": "*.h.0.*"}
    job.config["model"]["frozen_type"] = "int8"
    alone = job.train(output="alone")

    def train_apart(steps):
        rank = job.command("train", SHARDED, f"train.steps={steps}")
        elsewhere = [*rank, "output=absent/run", "model.weights=absent/weights"]
        return job.start(rank, elsewhere, elsewhere).finish().stderr

    train_apart(3)
    assert "resuming from the checkpoint of step 3" in train_apart(9)
    job.run().assert_same_weights(alone, 1e-5)
    assert not (job.folder / "absent").exists()


def test_weights_are_exported_in_shards_with_an_index(job, text):
    run = job.train(SHARDED, ranks=2)
    job.tutti("export", "run", "-o", "out", "--format", "safetensors", "--shard-size", "3KB")
    index = json.loads((job.folder / "out/model.safetensors.index.json").read_text())
    assert len(set(index["weight_map"].values())) > 2
    assert index["weight_map"].keys() == run.tensors().keys()
    for name, file in index["weight_map"].items():
        np.testing.assert_array_equal(
            load_file(job.folder / "out" / file)[name], run.tensors()[name]
        )


def test_no_older_weights_stay_beside_exported_shards(job, text):
    job.train()
    for size in ("3KB", "1MB"):
        job.tutti("export", "run", "-o", "out", "--shard-size", size)
    assert [file.name for file in job.folder.glob("out/*.safetensors")] == [
        "model-00001-of-00001.safetensors"
    ]
    job.tutti("export", "run", "-o", "out/model.safetensors")
    refusal = job.tutti("export", "run", "-o", "out", "--format", "safetensors", status=2)
    assert "would be loaded in place of the shards" in refusal.stderr


@pytest.mark.parametrize("is_missing", [False, True])
def test_damage_to_the_best_weights_that_all_checkpoints_share_costs_only_those(
    job, evaluation, is_missing
):
    job.set_data("eval", job.samples(24, seed=1)[0], np.zeros(24, np.int64))
    job.config |= {"eval": {"every": 1}, "checkpoint": {"export": "best", "every": 4, "keep": 2}}
    run = job.train(SHARDED, ranks=2)
    for folder in run.checkpoints().values():
        (folder / "best.rank-1.safetensors").write_bytes(b"damaged")
        if is_missing:
            (folder / "best.rank-1.safetensors").unlink()
    assert "best weights are lost" in job.tutti("export", "run", "-o", "out.onnx").stderr
    log = job.train(SHARDED, "train.steps=14", ranks=2).log
    assert "best.rank-1.safetensors" in log
    assert "resuming from the checkpoint of step 12" in log


@pytest.mark.parametrize("shards", [[], [SHARDED]])
def test_a_group_clips_its_whole_gradient_under_top_k(job, shards):
    job.config["optimizer"] = {"name": "sgd", "lr": 0.1, "momentum": 0.9}
    alone = job.train("train.clip_norm=0.05", output="alone")
    keys = "sync={group: 2, compression: topk, ratio: 1}", "train.clip_norm=0.05"
    job.train(*keys, *shards, ranks=2).assert_same_weights(alone, 1e-5)


@pytest.mark.parametrize("sync", ["mode: local", "compression: topk"])
def test_a_mode_or_codec_needs_groups_to_work_between(job, sync):
    run = job.train(f"sync={{shard_parameters: true, {sync}}}", ranks=2, status=2)
    assert "set sync.group" in run.log
