"""Modes, codecs, groups, shards and global batch norm, on real ranks."""

import json
import re
import shutil

import numpy as np
import pytest
import sync_model

MODES = {
    "full": {"mode": "full"},
    "partial": {"mode": "partial", "parts": 3},
    "local": {"mode": "local", "period": 4},
    "diloco": {"mode": "diloco", "parts": 2, "period": 6, "delay": 4},
}
CODECS = {
    "none": {},
    "fp16": {},
    "bf16": {},
    "topk": {"ratio": 0.1},
    "threshold": {"threshold": 0.02, "ratio": 0.2},
    "2bit": {"threshold": 0.03},
    "powersgd": {"rank": 2},
    "sparseloco": {"ratio": 0.1, "decay": 0.9},
}
# A number near a tie rounds either way, and the model leaves out fp16's scales.
TOLERANCE = {"fp16": 1e-3, "bf16": 2e-3}


@pytest.fixture
def job(job):
    job.inputs, job.labels = job.samples(96, shape=(32,))
    job.set_data("train", job.inputs, job.labels)
    job.config["data"]["shuffle"] = False
    job.config["model"]["hidden"] = [24]
    job.config["train"] = {"steps": 20, "batch_size": 24}
    job.config["checkpoint"] = {"every": 11}
    job.config["log"] = {"every": 5}
    return job


def choose(job, mode, codec="none", **more):
    job.config["sync"] = MODES[mode] | {"compression": {"name": codec} | CODECS[codec]} | more


def assert_matches_model(job, run, replicas):
    # One step at rate 0, within warm-up, leaves the initial state in a checkpoint.
    start = job.train(
        "train.steps=1", "optimizer.lr=0", "sync.warmup_steps=1", "sync.group=rank", output="start"
    )
    network, expected = sync_model.train(
        job.config, replicas, job.inputs, job.labels, start.tensors(), start.tensors("training")
    )
    tolerance = TOLERANCE.get(job.config["sync"]["compression"]["name"], 1e-5)
    np.testing.assert_allclose(network.flat(run.tensors()), expected, 0, tolerance)
    assert abs(expected - network.flat(start.tensors())).max() > 0.05


def back_at_step_11(run, name="again"):
    """A copy of the run, as if it had been killed after that checkpoint."""
    copy = shutil.copytree(run.path, run.path.with_name(name))
    shutil.rmtree(copy / "checkpoints/step-000020")
    return name


def assert_resumes_bit_for_bit(job, run, ranks):
    resumed = job.train(ranks=ranks, output=back_at_step_11(run))
    assert "resuming from the checkpoint of step 11" in resumed.log
    resumed.assert_same_weights(run)
    assert resumed.metrics("loss") == run.metrics("loss")


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("mode", MODES)
def test_matches_numpy_and_resumes_between_exchanges(job, mode, codec):
    choose(job, mode, codec)
    run = job.train(ranks=3)
    assert_matches_model(job, run, 3)
    assert_resumes_bit_for_bit(job, run, 3)


@pytest.mark.parametrize(
    ("codec", "ranks", "more"),
    [
        ("topk", 3, {"warmup_steps": 2}),
        ("topk", 4, {"group": 2}),
        ("sparseloco", 2, {}),
        ("threshold", 2, {}),  # Its ratio is too large for that.
    ],
)
def test_adam_runs_before_a_sparse_codec(job, codec, ranks, more):
    choose(job, "full", codec, **more)
    job.config["optimizer"] = {"name": "adam", "lr": 0.02, "eps": 0.01}
    run = job.train(ranks=ranks)
    assert_matches_model(job, run, ranks // more.get("group", 1))
    assert_resumes_bit_for_bit(job, run, ranks)


@pytest.mark.parametrize(("optimizer", "rate"), [("sgd", 2), ("adam", 3)])
def test_sparseloco_is_local_sgd_with_its_codec_and_a_rate_for_the_optimizer(job, optimizer, rate):
    job.config["optimizer"] = {"name": optimizer, "lr": 0.01}
    spelt = f"sync={{mode: local, period: 4, compression: sparseloco, outer: {{lr: {rate}}}}}"
    run = job.train("sync.mode=sparseloco", ranks=2)
    run.assert_same_weights(job.train(spelt, ranks=2, output="spelt"))


def test_spelling_out_a_modes_presets_changes_nothing(job):
    job.config["sync"] = {"mode": "diloco"}
    run = job.train(ranks=2)
    job.config["sync"] |= {"parts": 1, "period": 32, "outer": {"lr": 0.7, "momentum": 0.9}}
    assert_resumes_bit_for_bit(job, run, 2)
    assert re.search(r"sync.period\b.*\b32\b.*\b16\b", job.train("sync.period=16", status=2).log)


@pytest.mark.parametrize(
    ("mode", "codec", "more"),
    [
        ("full", "topk", {"warmup_steps": 5}),
        ("diloco", "powersgd", {"warmup_steps": 3, "delay": 6}),
        ("partial", "none", {"delay": 1}),
        ("local", "none", {"parts": 5, "period": 2}),
    ],
)
def test_warm_up_and_delay_match_numpy(job, mode, codec, more):
    choose(job, mode, codec, **more)
    assert_matches_model(job, job.train(ranks=3), 3)


@pytest.mark.parametrize(
    ("mode", "codec"), [("full", "topk"), ("full", "2bit"), ("diloco", "powersgd")]
)
def test_a_group_acts_as_one_replica(job, mode, codec):
    choose(job, mode, codec, group=2)
    run = job.train(ranks=4)
    assert_matches_model(job, run, 2)
    assert_resumes_bit_for_bit(job, run, 4)


def test_ranks_of_one_node_are_one_replica(job):
    choose(job, "local", group="node")
    job.train(ranks=3).assert_same_weights(job.train("sync=null", output="alone"), 1e-5)


def test_another_rank_count_folds_replicas_and_residuals(job):
    choose(job, "local", "topk", period=8)
    run = job.train("train.steps=11", ranks=3)
    # A step at which nothing is exchanged leaves the residuals as they were handed out.
    resumed = job.train("train.steps=12", ranks=2)
    assert "folded into their mean" in resumed.log
    before, after = run.tensors("ranks", 11), resumed.tensors("ranks", 12)
    name = "sync.residual.1.weight"
    assert abs(before[name][0] - before[name][1]).max() > 1e-3
    np.testing.assert_allclose(after[name], [before[name].mean(0)] * 2, 0, 1e-7)
    np.testing.assert_allclose(
        run.tensors("model", 11)["1.weight"], before["1.weight"].mean(0), 0, 1e-7
    )
    assert job.train("train.steps=20").summary()["steps"] == 20


def test_evaluation_sees_the_mean_and_leaves_training_alone(job):
    choose(job, "diloco")
    job.set_data("eval", job.inputs, job.labels)
    run = job.train("eval.every=3", ranks=3)
    run.assert_same_weights(job.train("data.eval=null", ranks=3, output="unwatched"))
    logits = run.predict(job.inputs).astype(np.float64)
    losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(96), job.labels]
    assert run.summary()["eval"]["loss"] == pytest.approx(losses.mean(), abs=1e-5)


@pytest.mark.parametrize("codec", ["topk", "2bit", "powersgd"])
def test_a_skipped_step_leaves_the_codec_as_it_was(job, codec):
    job.inputs[24 + 20, 0] = np.nan  # In the last rank's share of step 2.
    job.set_data("train", job.inputs, job.labels)
    choose(job, "full", codec)
    run = job.train("train.steps=2", "checkpoint.every=1", ranks=3)
    assert run.summary()["skipped_steps"] == 1
    for group in ("model", "training", "ranks"):
        np.testing.assert_equal(run.tensors(group, 2), run.tensors(group, 1))


def test_replicas_skip_on_their_own(job):
    job.inputs[20, 0] = np.nan
    job.set_data("train", job.inputs, job.labels)
    choose(job, "local")
    run = job.train(ranks=3)
    assert run.summary()["skipped_steps"] == 5
    assert "other replicas skipped 2 steps" in run.log
    assert run.tensors("ranks")["optimizer.updates"].tolist() == [20, 20, 15]
    job.inputs[20::24, 0] = np.nan
    job.set_data("train", job.inputs, job.labels)
    log = job.train(ranks=3, output="doomed", status=1).log
    assert re.search(r"rank 2 .*10 skipped steps in a row.*train_x.npy, sample", log)


def test_replicas_meet_to_save_by_the_clock(job):
    choose(job, "local")
    run = job.train(
        "train.steps=70", "checkpoint={every: 0.00001s, keep: 9}", "log.every=1000", ranks=2
    )
    assert list(run.checkpoints()) == [33, 65, 70]


@pytest.mark.parametrize(("codec", "tolerance"), [("none", 1e-5), ("fp16", 2e-3)])
def test_a_sharded_optimizer_agrees_and_resumes_unsharded(job, codec, tolerance):
    job.config["optimizer"] = {"name": "adamw", "lr": 0.003}
    job.config["train"]["clip_norm"] = 0.5
    whole = job.train(ranks=4, output="whole")
    choose(job, "full", codec, shard_optimizer=True)
    run = job.train(ranks=4)
    run.assert_same_weights(whole, tolerance)
    assert run.tensors("training").keys() == whole.tensors("training").keys()
    assert_resumes_bit_for_bit(job, run, 4)
    for name, ranks, shards in [("three", 3, "true"), ("two", 2, "false")]:
        moved = job.train(
            f"sync.shard_optimizer={shards}", ranks=ranks, output=back_at_step_11(run, name)
        )
        moved.assert_same_weights(whole, tolerance)


def test_groups_shard_the_optimizer_among_their_own_ranks(job):
    job.config["optimizer"] = {"name": "adamw", "lr": 0.01}
    whole = job.train(output="whole")
    choose(job, "full", group=2, shard_optimizer=True)
    run = job.train(ranks=4)
    run.assert_same_weights(whole, 1e-5)
    written = {path.name for path in run.checkpoints()[20].glob("training.*")}
    assert written == {"training.rank-0.safetensors", "training.rank-1.safetensors"}
    assert_resumes_bit_for_bit(job, run, 4)


def test_sharding_on_four_ranks_leaves_a_quarter_of_the_state(job):
    job.config["model"]["hidden"] = [512, 512]
    job.config["optimizer"] = "adamw"

    def kibibytes(shards):
        report = job.tutti(
            *job.command("check", "-n", "4", f"sync.shard_optimizer={shards}")[1:]
        ).stdout
        number, unit = re.search(r"optimizer: (\S+) (\w+)", report).groups()
        return float(number) * {"KiB": 1, "MiB": 1024}[unit]

    assert kibibytes("true") / kibibytes("false") == pytest.approx(0.25, rel=0.03)


@pytest.mark.parametrize(("samples", "ranks"), [(96, 3), (26, 4)])
def test_global_batch_norm_equals_one_rank(job, samples, ranks):
    # With 26 samples, every other batch has two, and two ranks get none.
    job.set_data("train", *job.samples(samples, shape=(2, 4, 4)))
    job.config["model"] = {"name": "cnn", "channels": [4], "hidden": [], "outputs": 3}
    job.config["train"]["steps"] = 8
    alone = job.train(output="alone")
    run = job.train("sync.batch_norm=true", ranks=ranks)
    run.assert_same_weights(alone, 1e-5)
    assert "batch norm sees only" not in run.log
    apart = job.train(ranks=ranks, output="apart")
    assert abs(apart.tensors()["0.weight"] - alone.tensors()["0.weight"]).max() > 1e-3


@pytest.mark.parametrize(
    ("sync", "reason"),
    [
        ("{mode: local, shard_optimizer: true}", "each replica needs all of its own"),
        ("{compression: topk, shard_optimizer: true}", "use none, fp16 or bf16"),
        ("{mode: diloco, batch_norm: true}", "no statistics to share"),
        ("{period: 4}", "sync.period: mode 'full' exchanges all gradients"),
        ("{mode: local, period: 4, delay: 5}", "at most the period, 4"),
        ("{group: 3}", "2 ranks cannot form groups of 3"),
        ("{mode: partial, parts: 1000}", "fewer weights"),
        ("{compression: fp16, ratio: 0.1}", "unknown key 'sync.compression.ratio'"),
    ],
)
def test_meaningless_settings_are_refused_with_the_reason(job, sync, reason):
    run = job.train(f"sync={sync}", ranks=2, status=2)
    assert run.log.count(reason) == 1
    assert not run.path.exists()


def test_a_codecs_keys_may_stand_beside_it(job):
    job.config["sync"] = {"compression": "topk", "ratio": 0.5}
    run = job.train("sync.ratio=0.1", ranks=2)
    choose(job, "full", "topk")
    run.assert_same_weights(job.train(ranks=2, output="long"))


def test_reports_split_the_step_and_name_a_straggler(job):
    job.use_probes()
    job.config["data"]["transforms"] = [{"name": "dawdle", "rank": 1}]
    run = job.train(ranks=3)
    assert len(re.findall(r"rank 1 \(.*\) is a straggler.*waiting for data", run.log)) == 1
    last = json.loads((run.path / "metrics.jsonl").read_text().splitlines()[-1])
    # One of three ranks sleeps for 8 x 5 ms a step, and the other two wait for it.
    assert last["data_seconds"] >= 0.04 / 3
    assert last["network_seconds"] > last["compute_seconds"] > 0
    assert last["bytes_sent"] == run.summary()["bytes_sent"] > 0


def predictions(report):
    rows = re.findall(r"^  (as configured|\{.*\}) +([\d.]+) ", report, re.MULTILINE)
    return {name: float(milliseconds) for name, milliseconds in rows}


def test_check_measures_the_link_and_predicts_each_setting(job):
    report = job.tutti(*job.command("check")[1:], ranks=2).stdout
    assert report.count("with a measured link") == 1
    assert len(predictions(report)) == 9


def test_check_predicts_a_step_that_the_link_dominates(job):
    # 867 weights are 3468 bytes. On 8 ranks, each sends 2 x 7/8 of them, and 28 headers of 128.
    report = job.tutti(*job.command("check", "-n", "8", "--link", "0.001")[1:]).stdout
    steps = predictions(report)
    assert steps["{compression: none}"] == pytest.approx((3468 * 1.75 + 28 * 128) * 8, rel=0.02)
    assert steps["{mode: local}"] == pytest.approx((3468 * 1.75 + 14 * 128) * 8 / 32, rel=0.05)
