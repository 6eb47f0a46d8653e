"""`tutti launch` on this host, and on hosts that are network namespaces of this machine."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import namespaces
import pytest
from conftest import BIN, ENVIRONMENT, IS_MPICH

AWKWARD = "a b'c\"$(touch x)`y`;\n#%j\\"


def is_gone(process):
    status = Path(f"/proc/{process}/status")
    return not status.exists() or "zombie" in status.read_text()


def test_launch_trains_and_keeps_a_log_for_each_rank(job):
    job.config["output"] = AWKWARD
    log = job.start(job.command("launch", "-n", "2")).finish().stderr
    run = job.run(AWKWARD)
    run.assert_same_weights(job.train(ranks=2))
    assert "step 12/12" in log
    assert "step 12/12" in (run.path / "logs/rank-0.log").read_text()
    assert re.search("^rank 1 of 2 on", (run.path / "logs/rank-1.log").read_text(), re.M)


def test_config_error_is_not_retried(job):
    log = job.start(job.command("launch", "-n", "2", "model.outputs=2")).finish(2).stderr
    assert "the label 2 is outside" in log
    assert not job.run().path.exists()

    job.train()
    log = job.start(job.command("launch", "-n", "2", "seed=1")).finish(2).stderr
    assert (log.count("other settings"), log.count("starting ranks")) == (1, 1)


def test_restarts_back_off_and_have_a_limit(job):
    job.use_probes()
    job.config["data"]["transforms"] = ["trap"]
    command = job.command("launch", "launch={max_restarts: 2, backoff: 0.25s}")
    log = job.start(["env", "KILL_AT_SAMPLE=1", *command]).finish(1).stderr
    assert re.findall("^restart .*", log, re.M) == [
        "restart 1, from the beginning",
        "restart 2 in 0.25 s, from the beginning",
    ]
    assert "giving up after 2 restarts" in log

    log = job.start(["env", "THROW_AT_SAMPLE=1", *job.command("launch")]).finish(1).stderr
    assert "the same error has ended 3 attempts" in log


def test_death_is_named_when_no_rank_is_left_to_name_it(job):
    job.use_probes()
    job.config["data"]["transforms"] = ["trap"]
    command = job.command("launch", "launch.max_restarts=0")
    log = job.start(["env", "KILL_AT_SAMPLE=40", *command]).finish(1).stderr
    death = f"rank 0 ({socket.gethostname()}) has died."
    assert f"\ntutti: {death}\n" in log
    assert death in job.tutti("status", "run").stdout


@pytest.mark.parametrize("how", ["interrupt", "stop"])
def test_stopping_saves_and_leaves_nothing_running(job, how):
    job.config["log"] = {"every": 100000}  # Nothing reads the launcher's pipe until it ends.
    process = job.start(job.command("launch", "-n", "2", "train.steps=1000000"))
    ranks = job.await_ranks(process)
    assert "in use by another job" in job.start(job.command("launch")).finish(2).stderr
    if how == "interrupt":
        os.killpg(process.popen.pid, signal.SIGINT)
    else:
        assert job.tutti("stop", "run").stdout.startswith("stopped by 'tutti stop' at step")
    log = process.finish(75).stderr
    assert f"with a checkpoint of step {max(job.run().checkpoints())};" in log
    assert all(map(is_gone, ranks))


def test_launcher_keeps_its_folder_and_hears_a_stop_between_attempts(job):
    job.use_probes()
    job.config["data"]["transforms"] = ["trap"]
    first = job.start(["env", "KILL_AT_SAMPLE=1", *job.command("launch", "launch.backoff=5m")])
    while "restart 2 in" not in (line := first.popen.stderr.readline()):
        assert line
    assert "in use by another job" in job.start(job.command("launch", "seed=7")).finish(2).stderr
    assert "seed: 0" in (job.run().path / "launch.yaml").read_text()
    job.tutti("stop", "run")
    first.finish(75)


def test_frozen_single_rank_is_replaced(job):
    job.config |= {"health": {"timeout": "1s"}, "log": {"every": 10**6}}
    process = job.start(job.command("launch", "-n", "1", "train.steps=100000000"))
    [rank] = job.await_ranks(process)
    os.kill(rank, signal.SIGSTOP)
    process.wait_until(lambda: is_gone(rank))
    while "restart 1" not in (line := process.popen.stderr.readline()):
        assert line
    process.wait_until(lambda: job.tutti("status", "run").stdout.startswith("running\n"))
    assert job.await_ranks(process) != [rank]
    job.tutti("stop", "run")
    process.finish(75)
    assert "alive" not in (job.run().path / "logs/rank-0.log").read_text()


@pytest.mark.parametrize(
    ("command", "ranks"), [("train", 1), ("train", 2), ("launch", 1), ("sweep", 1)]
)
def test_signal_during_start_up_ends_the_job_at_once(job, command, ranks):
    job.config["sweep"] = {"grid": {"seed": [0]}}
    # Reading a pipe that stays empty stands for a start-up that takes hours.
    pipe = job.folder / ("run/trial-0" if command == "sweep" else "run") / "divergence.json"
    pipe.parent.mkdir(parents=True)
    (pipe.parent / ".lock").touch()
    os.mkfifo(pipe)
    process = job.start(*[job.command(command)] * ranks)
    process.wait_until((pipe.parent / ".lock.owner").exists)
    with pipe.open("w"):
        process.popen.send_signal(signal.SIGUSR1 if ranks > 1 else signal.SIGTERM)
        process.finish(75)
    pipe.unlink()
    job.start(*[job.command(command)] * ranks).finish()


@pytest.fixture
def over_tcp(monkeypatch):
    """MPICH would join the namespaces through shared memory, and see no link go down."""
    if IS_MPICH:
        monkeypatch.setitem(ENVIRONMENT, "UCX_TLS", "tcp,self")


@pytest.fixture
def network(job, over_tcp):
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode != 0:
        pytest.skip("network namespaces need root")
    with namespaces.network_of(3) as network:
        (job.folder / "hosts").write_text("\n".join(reversed(network.addresses)))
        job.config["launch"] = {"remote_shell": [str(network.agent)]}
        job.config["train"]["threads"] = 1
        yield network
        for host in range(3):
            for process in network.processes(host):
                os.kill(process, signal.SIGKILL)


def launch_on(network, job, *overrides):
    return job.start(network.on(0, job.command("launch", "--hostfile", "hosts", *overrides)))


def test_hosts_are_checked_first(job, network):
    wrapper = job.folder / "shell"
    job.config["launch"] = {"remote_shell": [str(wrapper)]}
    other = job.folder / job.save_data("other", *job.samples(96, seed=1))["inputs"]
    swap = f"mount --bind {other} {job.folder / 'train_x.npy'}"
    wrapper.write_text(f'#!/bin/sh\necho Welcome\nexec {network.agent} "$1" "{swap}; $2"\n')
    wrapper.chmod(0o700)
    log = launch_on(network, job).finish(2).stderr
    assert "10.77.0.3: it differs from the first host" in log
    assert "the content of data.train" in log

    assert (
        "link0 (10.77.0.0/24)" in launch_on(network, job, "launch.interface=ib0").finish(2).stderr
    )
    network.set_link(1, "down")
    assert "10.77.0.2: launch.remote_shell cannot reach" in launch_on(network, job).finish(2).stderr
    assert not job.run().path.exists()


def wrap_remote_shell(job, network, lines):
    """The lines run before each call, whose host is in $host."""
    wrapper = job.folder / "shell"
    wrapper.write_text(f'#!/bin/sh\nhost=$1\nshift\n{lines}\nexec {network.agent} "$host" "$@"\n')
    wrapper.chmod(0o700)
    job.config["launch"] = {"remote_shell": [str(wrapper)]}


def test_each_host_is_entered_as_its_user(job, network):
    wrap_remote_shell(job, network, f'echo "$host" >>{job.folder}/logins\nhost=${{host#*@}}')
    (job.folder / "hosts").write_text("Me@10.77.0.1\nAnn@10.77.0.2 slots=1\n10.77.0.3\n")
    launch_on(network, job).finish()
    assert set((job.folder / "logins").read_text().split()) == {"Ann@10.77.0.2", "10.77.0.3"}
    assert job.run().summary()["world_size"] == 3


@pytest.mark.parametrize("kills", [1, 9])
def test_probe_that_is_killed_is_tried_again_and_then_named(job, network, kills):
    count = f"echo >>{job.folder}/probes; [ $(wc -l <{job.folder}/probes) -gt {kills} ]"
    wrap_remote_shell(job, network, f'case "$*" in *" probe") {count} || kill -KILL $$;; esac')
    log = launch_on(network, job).finish(0 if kills == 1 else 1).stderr
    assert ("ended by a signal 3 times: Killed" in log) == (kills > 1)


def test_job_that_loses_one_of_three_hosts_finishes_on_two(job, network):
    job.config["optimizer"] = {"name": "sgd", "lr": 0.01}
    overrides = ["train.steps=1500", "checkpoint.every=50", "log.every=50", "schedule=cosine"]
    process = launch_on(network, job, "health.timeout=2s", *overrides)
    process.wait_until(job.run().checkpoints)
    network.set_link(1, "down")
    log = process.finish().stderr
    assert "tutti: rank 2 (host2) has been silent" in log
    assert "leaving out 10.77.0.2, which does not answer" in log
    assert job.run().summary()["world_size"] == 2
    job.run().assert_same_weights(job.train(*overrides, output="alone"), 1e-5)


def test_host_that_keeps_failing_is_left_out(job, network):
    job.use_probes()
    job.config["data"]["transforms"] = ["trap"]
    wrapper = job.folder / "shell"
    cue = '$([ "$1" = 10.77.0.2 ] && echo export THROW_AT_SAMPLE=1)'
    wrapper.write_text(
        f'#!/bin/sh\nhost=$1 cue={cue}\nshift\nexec {network.agent} "$host" "$cue\n$*"\n'
    )
    wrapper.chmod(0o700)
    job.config["launch"] = {"remote_shell": [str(wrapper)], "host_failures": 2, "backoff": "0s"}
    log = launch_on(network, job).finish().stderr
    assert log.count("(host2): the trap has sprung") == 2
    assert "leaving out 10.77.0.2, which keeps failing" in log
    assert json.loads((job.run().path / "summary.json").read_text())["world_size"] == 2


@pytest.mark.usefixtures("network")
def test_short_soak(over_tcp):
    soak = Path(namespaces.__file__).with_name("soak.py")
    command = [sys.executable, soak, "--faults", "3", "--program", BIN / "tutti"]
    done = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT)
    assert "3 faults in 900 steps, and the same weights bit for bit" in done.stdout, done.stderr


def test_status_as_json_lists_the_ranks_and_then_the_ending(job):
    process, ranks = job.start_endless("log.every=100000")
    status = json.loads(job.tutti("status", "run", "--json").stdout)
    assert (status["state"], status["step"] > 1) == ("running", True)
    listed = [(own["rank"], own["host"], own["process"]) for own in status["ranks"]]
    assert listed == [(rank, socket.gethostname(), pid) for rank, pid in enumerate(ranks)]
    job.tutti("stop", "run")
    process.finish(75)
    status = json.loads(job.tutti("status", "run", "--json").stdout)
    assert (status["state"], status["step"], status["ranks"]) == (
        "stopped",
        max(job.run().checkpoints()),
        [],
    )
