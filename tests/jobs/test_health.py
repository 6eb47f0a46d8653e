"""Under plain mpirun, a job names the rank that fails, and stops in order when it is asked to."""

import json
import os
import random
import re
import signal
import socket
import stat
import struct
import time

import pytest
from conftest import ENVIRONMENT, IS_MPICH


def errors(log):
    return [line for line in log.splitlines() if line.startswith("tutti: ")]


@pytest.mark.skipif(IS_MPICH, reason="Hydra may end the others before they can name it")
@pytest.mark.parametrize("victim", [0, 2])
def test_killed_rank_is_named(job, victim, monkeypatch):
    # As by default, mpirun gives the others a second before it ends them.
    monkeypatch.setitem(ENVIRONMENT, "OMPI_MCA_odls_base_sigkill_timeout", "1")
    process, ranks = job.start_endless(ranks=3)
    os.kill(ranks[victim], signal.SIGKILL)
    [error] = errors(process.finish(None).stderr)
    assert re.match(rf"tutti: rank {victim} \(\S+\) has died; last seen at step \d+, \w+", error)
    ending = job.tutti("status", "run").stdout
    assert ("rank 2" if victim else "its rank 0 was killed") in ending


@pytest.mark.parametrize(
    ("victim", "limit"),
    [(0, "health.timeout=2s"), (2, "health.timeout=2s"), (1, "sync.timeout=3s")],
)
def test_suspended_rank_is_named_and_ended(job, victim, limit):
    process, ranks = job.start_endless(limit, ranks=3)
    os.kill(ranks[victim], signal.SIGSTOP)
    [error] = errors(process.finish(1).stderr)
    assert re.match(rf"tutti: rank {victim} \(\S+\) has been silent for \d s", error)
    process.wait_until_all_are_gone()
    assert f"rank {1 - min(victim, 1)} (" not in job.tutti("status", "run").stdout


def test_job_that_is_suspended_as_a_whole_goes_on(job):
    process, _ = job.start_endless("health.timeout=2s", "log.every=100000")
    process.send(signal.SIGSTOP)
    time.sleep(3)
    process.send(signal.SIGCONT)
    time.sleep(1)
    job.tutti("stop", "run")
    assert errors(process.finish(75).stderr) == []


def with_trap(job, variable, *overrides):
    """Two ranks, of which the second meets a trap at its fourth step."""
    job.use_probes()
    job.config["data"]["transforms"] = ["trap"]
    command = job.command("train", *overrides)
    return job.start(command, ["env", f"{variable}=30", *command])


def test_stuck_rank_is_blamed_for_the_wait_of_a_healthy_one(job):
    [error] = errors(with_trap(job, "HANG_AT_SAMPLE", "sync.timeout=3s").finish(1).stderr)
    assert re.match(r"tutti: rank 1 \(\S+\) has been stuck for \d s at step 4, loading data", error)
    assert "Rank 0 waits in" in error


def test_slow_rank_gets_a_warning_and_is_left_alone(job):
    log = with_trap(job, "NAP_AT_SAMPLE", "health.timeout=2s").finish().stderr
    assert len(re.findall(r"warning: rank 1 \(\S+\) has been stuck", log)) == 1
    assert job.run().summary()["steps"] == 12


def test_crash_shows_the_rank_and_its_stack(job):
    log = with_trap(job, "CRASH_AT_SAMPLE").finish(None).stderr
    assert re.search(r"tutti: rank 1 \(\S+\) crashed: Segmentation fault", log)
    assert "tutti::Pipeline::load(" in log


def test_strangers_are_dropped_and_training_goes_on(job):
    process, ranks = job.start_endless()
    contact = job.run().path / ".health"
    assert stat.S_IMODE(contact.stat().st_mode) == 0o600
    token, port, address = contact.read_text().split()
    assert address == "127.0.0.1"

    def framed(letter):
        return struct.pack(">I", len(letter)) + letter

    def hello(key, rank):
        return framed(b"\x0a\x24\x0a\x20" + key.encode() + bytes([0x10, 2 * rank]))

    idle = [socket.create_connection((address, int(port)), 30) for _ in range(100)]
    failure = framed(b"\x1a\x02\x08\x01")
    noise = random.Random(0).randbytes(200)
    for message in (
        noise,
        framed(noise),
        b"\xff" * 4,
        failure,
        hello("0" * 32, 1),
        hello(token, 9),
    ):
        with socket.create_connection((address, int(port)), 30) as stranger:
            stranger.sendall(message + failure)
            assert stranger.recv(100) == b""
    assert job.await_ranks(process) == ranks
    for connection in idle:
        with connection:
            assert connection.recv(100) == b""
    job.tutti("stop", "run")
    assert errors(process.finish(75).stderr) == []


def test_signal_to_any_rank_at_any_moment_saves_one_step_for_all(job):
    job.config["model"] |= {"dropout": 0.2, "batch_norm": True}
    job.config["log"] = {"every": 100}
    chance = random.Random(0)
    for _ in range(20):
        process, ranks = job.start_endless()
        time.sleep(chance.uniform(0, 0.05))
        os.kill(chance.choice(ranks), chance.choice([signal.SIGUSR1, signal.SIGTERM]))
        [step] = re.findall(r"with a checkpoint of step (\d+)", process.finish(75).stderr)
        assert max(job.run().checkpoints()) == int(step)
    # Had a rank stopped a step apart from the other, its statistics would show it.
    budget = f"train.steps={int(step) + 1}"
    job.train(budget, ranks=2).assert_same_weights(job.train(budget, ranks=2, output="whole"))


def test_terminating_mpirun_leaves_a_checkpoint_and_no_process(job):
    process, _ = job.start_endless("checkpoint.every=5")
    process.wait_until(job.run().checkpoints)
    process.popen.terminate()
    process.finish(None)
    process.wait_until_all_are_gone()
    step = max(job.run().checkpoints())
    assert f"checkpoint of step {step}\n" in job.train(f"train.steps={step + 1}").log


@pytest.mark.parametrize(("ranks", "mode"), [(1, "full"), (2, "local")])
def test_time_limit_stops_with_a_checkpoint(job, ranks, mode):
    overrides = ["train.steps=1000000", "train.time_limit=0.3s", f"sync.mode={mode}"]
    run = job.train(*overrides, ranks=ranks, status=75)
    status = json.loads((run.path / "status.json").read_text())
    assert (status["state"], status["step"]) == ("stopped", max(run.checkpoints()))
    assert not (run.path / "summary.json").exists()
    assert "stopped by train.time_limit at step" in job.tutti("status", "run").stdout


def test_status_of_a_finished_run_and_of_no_run(job):
    job.train()
    assert job.tutti("status", "run").stdout.startswith("finished after 12 steps")
    assert "not a run folder" in job.tutti("stop", "nothing", status=2).stderr


def test_missing_interface_lists_those_there_are(job):
    [error] = errors(job.train("launch.interface=ib7", ranks=2, status=2).log)
    assert "no network interface 'ib7'" in error
    assert "lo (127.0.0.0/8)" in error


def test_thirty_two_ranks_agree_with_one(job):
    job.set_data("train", *job.samples(256, shape=(784,)))
    job.config |= {"model": {"name": "mlp"}, "train": {"steps": 20, "batch_size": 128}}
    job.config["optimizer"]["lr"] = 0.01
    job.train(ranks=32).assert_same_weights(job.train(output="alone"), 1e-5)
