"""Elastic jobs, whose groups die, freeze, leave and join, beside undisturbed plain ones."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import hf_cases
import hf_jobs
import namespaces
import numpy as np
import pytest
from conftest import BIN, ENVIRONMENT, needs_gloo
from elastic_launch import Launch
from test_launch import is_gone
from test_sparse import embedding
from test_sync import CODECS, MODES
from test_tasks import GAN, use_images, use_text

pytestmark = needs_gloo


@pytest.fixture
def job(job):
    job.config["launch"] = {"elastic": True, "backoff": "0s"}
    job.config["schedule"] = "constant"
    job.config["optimizer"] = {"name": "sgd", "lr": 0.001, "momentum": 0.9}
    job.config["train"] = {"batch_size": 18}
    job.config["log"]["tensorboard"] = False
    return job


def sync_of(mode, codec, **more):
    return MODES[mode] | {"compression": {"name": codec} | CODECS[codec]} | more


SETTINGS = {
    f"{mode}-{codec}": (sync_of(mode, codec), 3)
    for codec, mode in zip(CODECS, list(MODES) * 2, strict=False)
} | {
    "fsdp": ({"group": 2, "shard_parameters": True}, 4),
    "fsdp-diloco": (sync_of("diloco", "fp16", group=2, shard_parameters=True), 4),
    "zero-fp16": (sync_of("full", "fp16", group=2, shard_optimizer=True), 4),
    "groups-topk": (sync_of("full", "topk", group=2, warmup_steps=3), 4),
    "groups-streamed": (sync_of("diloco", "powersgd", group=2), 4),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_without_failures_it_is_the_plain_job(job, name):
    job.config["sync"], ranks = SETTINGS[name]
    job.config["train"]["steps"] = 20
    job.config["optimizer"]["lr"] = 0.05
    job.set_data("eval", *job.samples(24, seed=1))
    log = job.start(job.command("launch", "-n", str(ranks))).finish().stderr
    assert log.count("done: 20 steps") == 1
    plain = job.train(ranks=ranks, output="plain")
    job.run().assert_same_weights(plain, 1e-6)
    assert job.run().summary()["eval"] == pytest.approx(plain.summary()["eval"])


@pytest.mark.parametrize("name", SETTINGS)
def test_every_mode_and_codec_trains_through_the_loss_of_groups(job, name):
    job.config["sync"], ranks = SETTINGS[name]
    job.config["optimizer"]["lr"] = 0.02
    if name in ("diloco-sparseloco", "diloco-topk"):
        # On top of error feedback it makes the loss swing for hundreds of steps, failures or not.
        job.config["sync"] = job.config["sync"] | {"outer": {"momentum": 0}}
    launch = Launch(job, ranks=ranks, groups=ranks // job.config["sync"].get("group", 1))
    for group in (1, 0):
        launch.kill(group)
    launch.train_for(100)
    steps, losses = launch.stop(), job.run().metrics("loss")
    assert job.run().metrics("step") == list(range(1, steps + 1))
    # Delayed sparse updates make the loss swing, with or without failures, and a run ends anywhere.
    since_rejoining = losses[launch.events()[-1]["step"] :]
    assert np.convolve(since_rejoining, np.ones(20) / 20, "valid").min() < losses[0] / 2


def with_batch_norm(job):
    job.config["model"] |= {"batch_norm": True, "dropout": 0.2}
    job.config["sync"] = {"batch_norm": True}
    job.config["optimizer"] = {"name": "sgd", "lr": 1e-4}
    job.config["train"] |= {"ema": 0.9, "drop_last": True}


def with_two_objectives(job):
    use_images(job, GAN)
    job.config["data"].pop("eval", None)
    job.config |= {"optimizer": {"name": "sgd", "lr": 1e-5}, "sync": {"batch_norm": True}}


def with_carried_state(job):
    use_text(job, np.random.default_rng(0).integers(256, size=2000, dtype=np.uint8).tobytes())
    job.config["optimizer"] = {"name": "sgd", "lr": 0.01}


def with_sparse_gradients(job):
    tokens = np.random.default_rng(0).integers(40, size=(49, 5))
    job.set_data("train", tokens, tokens[:, 0] % 3)
    job.config["model"] = embedding(True)
    job.config["optimizer"]["momentum"] = 0
    job.config["train"]["accumulate"] = 2


def with_lora_on_packed_chats(job):
    hf_jobs.use_model(job, "llama")
    hf_jobs.use_rows(job, hf_cases.chats())
    job.config["model"]["lora"] = {"rank": 2}
    job.config["optimizer"]["lr"] = 1e-4


@pytest.mark.parametrize(
    "prepare",
    [
        with_batch_norm,
        with_two_objectives,
        with_carried_state,
        with_sparse_gradients,
        with_lora_on_packed_chats,
    ],
)
def test_no_sample_is_lost_or_repeated_whichever_group_dies(job, prepare):
    prepare(job)
    job.config["checkpoint"] = {"every": 50}
    launch = Launch(job)
    for group in (2, 0, 1):
        launch.kill(group)
    launch.assert_ends_as_a_plain_run(5e-4)


@pytest.mark.parametrize("sharding", ["shard_parameters", "shard_optimizer"])
def test_a_group_that_holds_shards_is_lost_with_any_of_its_ranks(job, sharding):
    job.config["sync"] = {"group": 2, sharding: True}
    launch = Launch(job, ranks=4, groups=2)
    launch.kill(0)
    second_rank = launch.status()["ranks"][1]["process"]
    launch.after(lambda: os.kill(second_rank, signal.SIGKILL), "left", "joined")
    assert "the ranks of a group, which hold its shards" in launch.refusal()
    launch.overrides = ("sync.group=rank",)
    launch.assert_ends_as_a_plain_run()


def test_a_joiner_in_warm_up_has_the_rate_and_the_state_of_its_peers(job):
    job.config["optimizer"] = {"name": "adam", "lr": 0.1}
    job.config["schedule"] = {"name": "constant", "warmup_steps": 10**6}
    job.config["train"] |= {"precision": "fp16"}
    launch = Launch(job, ranks=1)
    joiner = launch.join(ranks=2)
    launch.train_for(20)
    # The joiner's state is then all that there is.
    launch.kill(0)
    plain = launch.assert_ends_as_a_plain_run(1e-2)
    joiner.finish(75)
    ours, theirs = job.run().tensors("training"), plain.tensors("training")
    for name in ("optimizer.updates", "loss_scale.value", "loss_scale.sound_steps"):
        assert ours[name] == theirs[name], name
    assert job.run().metrics("lr") == plain.metrics("lr")


def test_best_and_frozen_weights_outlive_the_group_that_wrote_them(job):
    job.set_data("eval", job.samples(24, seed=1)[0], np.arange(24) % 3)
    job.config["model"] |= {"hidden": [16, 16], "freeze": ["3.*"], "frozen_type": "bf16"}
    job.config |= {"eval": {"every": 20}, "checkpoint": {"every": "1h"}}
    launch = Launch(job)
    launch.train_for(200)
    for group in (0, 1, 2):
        launch.kill(group)
    plain = launch.assert_ends_as_a_plain_run()
    assert np.argmin(plain.metrics("loss", "eval")) < 10
    for name, tensor in plain.tensors("best").items():
        np.testing.assert_allclose(job.run().tensors("best")[name], tensor, 0, 1e-5)
    evaluated = job.run().metrics("step", "eval")
    assert evaluated == list(range(20, evaluated[-1] + 1, 20))


def test_a_frozen_group_is_dropped_and_joins_anew_when_it_wakes(job):
    launch = Launch(job, "health.timeout=1s", ranks=1)
    joiner = launch.join()
    [left] = launch.after(lambda: joiner.send(signal.SIGSTOP), "left")
    assert "frozen or cut off" in left["reason"]
    launch.train_for(20)
    [joined] = launch.after(lambda: joiner.send(signal.SIGCONT), "joined")
    assert launch.processes()[joined["group"]] == joiner.popen.pid
    # The launcher ends one of its own, whose files the next one takes over.
    first = launch.processes()[0]
    launch.after(lambda: os.kill(first, signal.SIGSTOP), "left", "joined")
    assert is_gone(first)
    launch.assert_ends_as_a_plain_run()


def test_a_group_that_is_stuck_is_dropped(job):
    job.use_probes()
    job.config["data"]["transforms"] = ["trap"]
    launch = Launch(job, "sync.timeout=1s", ranks=1)
    *_, left = launch.after(
        lambda: launch.start_joiner(prefix=["env", "HANG_AT_SAMPLE=200"]), "joined", "left"
    )
    assert (left["group"], left["reason"]) == (1, "it has been stuck for sync.timeout")
    launch.assert_ends_as_a_plain_run()


def test_a_group_that_is_told_to_stop_leaves_and_the_last_one_saves(job):
    launch = Launch(job, ranks=2)
    joiner = launch.join()
    [left] = launch.after(lambda: joiner.send(signal.SIGTERM), "left")
    assert left["reason"] == "it was told to stop"
    joiner.finish(75)
    launch.after(lambda: os.kill(launch.processes()[0], signal.SIGTERM), "left")
    launch.train_for(20)
    assert list(launch.processes()) == [1]

    status = launch.status()
    assert [(own["event"], own["group"]) for own in status["membership"][2:]] == [
        ("joined", 2),
        ("left", 2),
        ("left", 0),
    ]
    assert 0.2 < status["useful_share"] < 1
    assert "group 1: " in job.tutti("status", "run").stdout
    os.kill(launch.processes()[1], signal.SIGTERM)
    launch.process.finish(75)
    assert max(job.run().checkpoints()) > left["step"]
    assert re.search(r"group 2 \(\S+, 1 rank\) left at step \d+: it was told to stop", launch.log())
    assert re.search(r"3 groups joined and 2 left; [\d.]+% of the time was useful", launch.log())
    job.tutti("report", "run", "-o", "report.html")
    assert "3 groups joined and 2 left" in (job.folder / "report.html").read_text()


@pytest.mark.parametrize("ending", ["stop", "signal to the launcher", "signal to the last group"])
def test_a_job_that_stops_without_its_writer_still_saves(job, ending):
    # Over thousands of steps, rounding would at some point put a sample across a ReLU's kink.
    job.config["model"]["activation"] = "tanh"
    job.config["checkpoint"] = {"every": "1h"}
    launch = Launch(job, ranks=1)
    joiner = launch.join()
    launch.after(lambda: os.kill(launch.processes()[0], signal.SIGTERM), "left")
    launch.train_for(100)
    reached = launch.status()["step"]
    if ending == "stop":
        job.tutti("stop", "run")
    else:
        (launch.process if "launcher" in ending else joiner).popen.terminate()
    launch.process.finish(75)
    joiner.finish(75)
    steps = max(job.run().checkpoints())
    assert steps >= reached
    assert job.run().metrics("step") == list(range(1, steps + 1))
    job.run().assert_same_weights(job.train(f"train.steps={steps}", output="plain"), 1e-4)


def test_a_checkpoint_that_falls_due_brings_the_writer_back(job):
    job.config["checkpoint"] = {"every": "1s"}
    launch = Launch(job, ranks=1)
    launch.join()
    left, _ = launch.after(lambda: os.kill(launch.processes()[0], signal.SIGTERM), "left", "joined")
    launch.wait_until(lambda: max(job.run().checkpoints(), default=0) > left["step"])


def test_a_launcher_that_stalls_only_pauses_the_job(job):
    launch = Launch(job, "health.timeout=1s", ranks=2)
    launch.process.popen.send_signal(signal.SIGSTOP)
    time.sleep(2)
    paused = (job.run().path / "metrics.jsonl").stat().st_size
    time.sleep(0.5)
    assert (job.run().path / "metrics.jsonl").stat().st_size == paused
    launch.process.popen.send_signal(signal.SIGCONT)
    launch.train_for(100)
    assert len(launch.events()) == 2
    launch.assert_ends_as_a_plain_run()


def test_below_its_least_ranks_a_job_says_that_it_waits(job):
    launch = Launch(job, "launch.min_ranks=2", "launch.max_restarts=0", ranks=2)
    launch.after(lambda: os.kill(launch.processes()[1], signal.SIGKILL), "left")
    launch.wait_until(lambda: "waiting for 1 more rank" in launch.log())
    launch.wait_until(lambda: launch.status()["useful_share"] < 0.5)
    launch.join("train.time_limit=2s").finish(75)
    launch.assert_ends_as_a_plain_run()


def test_strangers_are_refused_and_the_job_is_undisturbed(job):
    launch = Launch(job, ranks=1)
    (job.folder / "wrong").write_text("0" * 32)
    assert "does not accept this token" in launch.refusal(token="wrong")
    assert re.search("optimizer.lr: 0.001 in the job, 0.5 in", launch.refusal("optimizer.lr=0.5"))
    other = job.save_data("other", *job.samples(96, seed=1))
    assert "the content of data.train" in launch.refusal(f"data.train={json.dumps(other)}")
    library = shutil.copytree(
        BIN.parent / "lib",
        job.folder / "lib",
        ignore=shutil.ignore_patterns("*.a", "*cuda*", "*parquet*"),
    )
    (job.folder / "bin").mkdir()
    for copy in library.glob("libtutti.so*"):
        with copy.open("ab") as file:
            file.write(b"another build")
    assert "the job runs the build" in launch.refusal(
        program=shutil.copy(job.program, job.folder / "bin")
    )
    assert len(launch.events()) == 1

    # The same data elsewhere is welcome, and so is a group that cannot see the run folder.
    moved = job.save_data("moved", *job.samples(96))
    launch.join(f"data.train={json.dumps(moved)}", "output=elsewhere")
    assert not (job.folder / "elsewhere").exists()
    assert (job.run().path / "join.token").stat().st_mode & 0o077 == 0
    launch.assert_ends_as_a_plain_run()


def test_nothing_listens_beyond_loopback(job):
    launch = Launch(job, ranks=2)
    processes = [launch.process.popen.pid, *launch.processes().values()]
    sockets = subprocess.check_output(
        ["ss", "--tcp", "--all", "--numeric", "--processes"], text=True
    )
    own = [
        line.split()[3]
        for line in sockets.splitlines()
        if any(f"pid={pid}," in line for pid in processes)
    ]
    assert len(own) >= 7 and all(address.startswith("127.0.0.1:") for address in own)
    token = (job.run().path / "join.token").read_text().strip()
    assert all(token not in Path(f"/proc/{pid}/cmdline").read_text() for pid in processes)
    assert "in use by another job" in job.train(status=2).log


def test_groups_end_with_the_launcher_and_the_same_command_resumes(job):
    job.config["checkpoint"] = {"every": 20}
    launch = Launch(job, ranks=2)
    joiner = launch.join()
    launch.train_for(60)
    processes = launch.processes().values()
    launch.process.popen.kill()
    joiner.finish(1)
    launch.process.popen.wait()
    again = Launch(job, ranks=2)
    assert all(map(is_gone, processes))
    again.assert_ends_as_a_plain_run(reads_checkpoint=True)


def test_a_joiner_whose_source_dies_takes_another(job):
    job.config["model"]["hidden"] = [2048, 2048]
    job.config["optimizer"] = {"name": "sgd", "lr": 1e-4, "momentum": 0.9}
    launch = Launch(job, "health.timeout=5s", ranks=2)
    source = launch.processes()[0]
    known = len(launch.events())
    joiner = launch.start_joiner()

    def is_receiving():
        """Only a member has connections besides that to the launcher."""
        sockets = subprocess.check_output(["ss", "--tcp", "--processes"], text=True)
        return sockets.count(f"pid={joiner.popen.pid},") >= 3

    launch.wait_until(is_receiving)
    os.kill(source, signal.SIGKILL)
    launch.wait_until(lambda: len(launch.events()) == known + 3)
    assert launch.processes()[2] == joiner.popen.pid
    launch.assert_ends_as_a_plain_run()


def test_the_job_starts_from_its_checkpoint_when_all_groups_die(job):
    job.config["checkpoint"] = {"every": 20}
    launch = Launch(job, ranks=2)
    launch.train_for(60)
    processes = launch.processes().values()

    def kill_all():
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for process in processes:
                os.kill(process, number)

    launch.after(kill_all, "left", "left", "joined", "joined")
    launch.assert_ends_as_a_plain_run(reads_checkpoint=True)


def test_a_slow_group_takes_a_smaller_share_when_asked_to(job):
    job.use_probes()
    job.config["data"] |= {"transforms": [{"name": "dawdle", "rank": 7}], "workers": 0}
    launch = Launch(job, "launch.balance=true", ranks=1)
    # It takes 5 ms for each sample, so its 9 take 45 ms and one takes 5.
    launch.join(prefix=["env", "OMPI_COMM_WORLD_RANK=7"])
    launch.wait_until(lambda: "of each batch, group 0 takes 9" in launch.log())
    launch.train_for(200)
    launch.assert_ends_as_a_plain_run()
    waits = job.run().metrics("data_seconds")
    assert np.median(waits[-50:]) < max(waits) / 4


def test_groups_of_unequal_size_count_by_their_samples(job):
    """Averaging the weights after each step of plain SGD is then averaging the gradients."""
    job.config |= {
        "sync": {"mode": "local", "period": 1},
        "optimizer": {"name": "sgd", "lr": 0.01, "momentum": 0},
    }
    job.config["train"]["drop_last"] = True
    launch = Launch(job, ranks=1)
    launch.join(ranks=2)
    launch.train_for(100)
    launch.assert_ends_as_a_plain_run()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sync.shard_parameters=true", "each group must hold all the shards"),
        ("model.outputs=2", "the label 2 is outside"),
    ],
)
def test_a_job_that_cannot_run_is_refused(job, override, message):
    assert message in job.start(job.command("launch", "-n", "2", override)).finish(2).stderr


def test_another_runs_folder_is_refused_and_a_finished_run_left_alone(job):
    job.config["train"]["steps"] = 5
    job.train()
    assert (
        "other settings" in job.start(job.command("launch", "-n", "2", "seed=1")).finish(2).stderr
    )
    assert "is finished, after 5" in job.start(job.command("launch", "-n", "2")).finish().stderr


def test_divergence_ends_the_job_and_is_said_once(job):
    overrides = ["optimizer.lr=1e30", "train.steps=1000"]
    log = job.start(job.command("launch", "-n", "2", *overrides)).finish(1).stderr
    assert log.count("tutti: ") == 1
    assert json.loads(job.tutti("status", "run", "--json").stdout)["state"] == "failed"


@pytest.mark.parametrize(
    ("address", "message"),
    [("127.0.0.1", "is not HOST:PORT"), ("127.0.0.1:99999", "is not HOST:PORT")],
)
def test_a_bad_address_is_named(job, address, message):
    assert message in job.tutti("join", address, "--token-file", "none", status=2).stderr


def test_short_soak():
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode != 0:
        pytest.skip("network namespaces need root")
    script = Path(namespaces.__file__).with_name("elastic.py")
    command = [
        sys.executable,
        script,
        "soak",
        "--faults=6",
        "--timeout=2s",
        "--program",
        BIN / "tutti",
    ]
    done = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT)
    assert "6 faults in" in done.stdout, done.stderr
