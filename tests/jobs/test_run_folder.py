"""A job keeps to its run folder and harms nothing in it, whatever happens to the disk."""

import os
import shutil
import signal
import subprocess
import time

import pytest
from build_folder import has_sanitizers


def test_finished_run_without_checkpoints_is_not_overwritten(job):
    run = job.train()
    shutil.rmtree(run.path / "checkpoints")
    before = run.files()
    assert "holds the results of a run" in job.train("model.hidden=[]", status=2).log
    assert run.files() == before


def test_event_files_of_other_programs_stay(job):
    theirs = job.folder / "run/tensorboard/events.out.tfevents.1.host"
    theirs.parent.mkdir(parents=True)
    theirs.write_text("theirs")
    job.train()
    assert theirs.read_text() == "theirs"


@pytest.mark.parametrize("checkpoint", ["step-000001", ".partial"])
def test_file_that_cannot_be_deleted_does_not_end_the_job(job, checkpoint):
    job.use_probes()
    job.config["checkpoint"] = {"every": 1}
    folder = job.train("train.steps=3").path / "checkpoints"
    (folder / checkpoint).mkdir(exist_ok=True)
    (folder / checkpoint / ".nfs0001").touch()
    assert list(job.train().checkpoints()) == [10, 11, 12]
    [left] = folder.glob(".*/*")
    left.rename(left.with_name("closed"))
    job.train("train.steps=13")
    assert not list(folder.glob(".*"))


def test_save_does_not_read_the_checkpoints_that_are_kept(job):
    process, _ = job.start_endless("checkpoint={every: 1, keep: 99999}", ranks=1)
    process.wait_until(lambda: 1 in job.run().checkpoints())
    manifest = job.run().checkpoints()[1] / "manifest.pb"
    manifest.unlink()
    manifest.mkdir()  # Reading this is an error.
    process.popen.terminate()
    process.finish(75)


@pytest.mark.parametrize("ranks", [1, 2])
def test_job_follows_its_folder_when_that_is_moved(job, ranks):
    job.config |= {"checkpoint": {"every": 20}, "log": {"every": 1000}}
    process, _ = job.start_endless(ranks=ranks)
    (job.folder / "run").rename(job.folder / "moved")
    newcomer = job.train("seed=1").files()
    job.tutti("stop", "moved")
    assert f"checkpoint of step {max(job.run('moved').checkpoints())};" in process.finish(75).stderr
    assert job.run().files() == newcomer


def test_launcher_restarts_in_the_folder_that_was_moved(job):
    job.config |= {"checkpoint": {"every": 20}, "log": {"every": 10**6}}
    process = job.start(job.command("launch", "train.steps=100000000"))
    [rank] = job.await_ranks(process)
    (job.folder / "run").rename(job.folder / "moved")
    os.kill(rank, signal.SIGKILL)
    starts = job.folder / "moved/environment.jsonl"
    first = starts.read_text()
    process.wait_until(lambda: starts.read_text() != first)
    job.tutti("stop", "moved")
    process.finish(75)
    assert not job.run().path.exists()


def test_job_whose_folder_is_deleted_fails_and_names_it(job):
    process, _ = job.start_endless("log.every=1000000", "checkpoint.every=1h", ranks=1)
    shutil.rmtree(job.run().path)
    assert f"{job.run().path} has been deleted" in process.finish(1).stderr
    assert not job.run().path.exists()


def start_under(job, flock):
    job.use_probes()
    job.config |= {"checkpoint": {"every": "1h"}, "log": {"every": 10**6}}
    process = job.start(["env", f"FLOCK={flock}", *job.command("train", "train.steps=100000000")])
    job.await_ranks(process)
    return process


@pytest.mark.parametrize("flock", ["absent", "local"])
def test_folder_has_one_job_without_a_working_flock(job, flock):
    first = start_under(job, flock)
    second = ["env", f"FLOCK={flock}", *job.command("train")]
    assert "in use by another job" in job.start(second).finish(2).stderr
    shutil.copytree(job.run().path, job.folder / "copy")
    job.train(output="copy")
    first.kill()
    job.start(second).finish()


def test_another_host_waits_for_the_lease_and_its_holder_then_gives_way(job):
    if subprocess.run(["unshare", "--uts", "true"], capture_output=True).returncode != 0:
        pytest.skip("another host's name needs root")
    first = start_under(job, "local")
    rename = 'hostname elsewhere && exec "$@"'
    second = ["unshare", "--uts", "sh", "-c", rename, "sh", *job.command("train")]
    assert "in use by another job" in job.start(second).finish(2).stderr

    first.send(signal.SIGSTOP)
    os.waitid(os.P_PID, first.popen.pid, os.WSTOPPED | os.WNOWAIT)
    os.utime(job.run().path / ".lock.owner", (time.time() - 3600,) * 2)
    job.start(second).finish()
    theirs = job.run().files()
    first.send(signal.SIGCONT)
    assert "another job has taken it" in first.finish(1).stderr
    assert job.run().files() == theirs


@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
@pytest.mark.parametrize(
    "words",
    [
        "predict run train_x.npy",
        "eval run",
        "report run",
        "status run",
        "check job.yaml",
        "keys",
        "--version",
    ],
)
def test_command_fails_if_its_output_is_lost(job, evaluation, words, redirection):
    job.train()
    command = ["sh", "-c", f'exec "$0" {words} {redirection}', job.program]
    assert "cannot write" in job.start(command).finish(1).stderr


def test_closed_streams_do_not_put_the_log_into_a_file(job):
    job.start(["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", *job.command("train")]).finish()
    assert not [file for file, content in job.run().files().items() if b"samples/s " in content]


@pytest.mark.skipif(has_sanitizers(), reason="sanitizers reserve terabytes of addresses")
def test_lack_of_memory_is_not_blamed_on_the_checkpoint(job):
    job.config |= {
        "model": {"name": "mlp", "hidden": [2048, 2048], "outputs": 3},
        "optimizer": "adam",
    }
    job.train("train.steps=1")
    for mebibytes in range(64, 2048, 32):
        limits = ["prlimit", "--core=0", f"--as={mebibytes << 20}"]
        process = job.start([*limits, *job.command("train", "train.steps=2")]).popen
        log = process.communicate()[1]
        assert process.returncode != 2 and "valid" not in log and "damaged" not in log, log
        if process.returncode == 0:
            break
    assert job.run().summary()["steps"] == 2


def test_a_copied_run_goes_on_in_its_own_folder(job):
    original = job.train("train.steps=2")
    before = original.files()
    shutil.copytree(original.path, job.folder / "copy")
    job.tutti("train", "copy/config.yaml", "train.steps=4")
    assert job.run("copy").metrics("step") == [1, 2, 3, 4]
    assert original.files() == before


def test_a_report_or_a_drawing_replaces_no_file_of_another_kind(job):
    job.train()
    (job.folder / "rows.csv").write_text("a,b")
    job.tutti("report", "run", "-o", "rows.csv", status=2)
    job.tutti("check", "job.yaml", "--draw", "rows.csv", status=2)
    assert (job.folder / "rows.csv").read_text() == "a,b"
    for _ in range(2):
        job.tutti("report", "run", "-o", "report.csv")


@pytest.mark.parametrize("ranks", [1, 2])
def test_restart_moves_each_old_run_aside_whole(job, ranks):
    first = set(job.train("--restart", ranks=ranks).files().values())
    assert "add --restart" in job.train("model.hidden=[]", status=2).log
    (job.folder / "run/notes.txt").write_text("mine")
    second = job.train("--restart", "model.hidden=[]", ranks=ranks)
    assert "run.1" in second.log
    assert second.metrics("step") == job.run("run.1").metrics("step")
    job.tutti("launch", "job.yaml", "-n", str(ranks), "output=run", "--restart")
    assert set(job.run("run.1").files().values()) | {b""} == first
    assert (job.folder / "run/notes.txt").read_text() == "mine"
    assert job.run("run").weights().keys() == job.run("run.1").weights().keys()
    assert len(job.run("run.2").weights()) == 2


def without_lock(run):
    return {path: content for path, content in run.files().items() if path.name != ".launcher"}


@pytest.mark.parametrize("command", ["train", "launch"])
def test_restart_leaves_the_old_run_if_the_new_job_cannot_start(job, command):
    before = without_lock(job.train())
    (job.folder / "w.safetensors").write_text("no weights")
    typos = ["data.train.inputs=typo.npy", "model.outputs=1", "model.weights=w.safetensors"]
    for typo in (*typos, "train.memory=1KiB"):
        job.tutti(command, "job.yaml", "output=run", "--restart", typo, status=2)
        assert without_lock(job.run("run")) == before
        assert not (job.folder / "run.1").exists()


def test_restart_leaves_the_old_run_if_a_host_does_not_answer(job):
    before = without_lock(job.train())
    (job.folder / "hosts").write_text("localhost\nabsent.invalid\n")
    options = ["--hostfile", "hosts", "launch.remote_shell=[/bin/false]", "--restart"]
    assert (
        "cannot reach" in job.tutti("launch", "job.yaml", "output=run", *options, status=2).stderr
    )
    assert without_lock(job.run("run")) == before
    assert not (job.folder / "run.1").exists()


def test_a_run_folder_as_weights_is_refused_with_what_to_give(job):
    first = job.train()
    log = job.train("model.weights=run", output="next", status=2).log
    assert "is a run's folder" in log and "-o weights.safetensors" in log
    job.tutti("export", "run", "-o", "weights.safetensors")
    again = job.train("model.weights=weights.safetensors", "optimizer.lr=0", output="next")
    again.assert_same_weights(first)


def test_restart_leaves_a_live_run_and_one_that_the_job_reads_from(job):
    run = job.train()
    log = job.train("--restart", "model={onnx: run/model.onnx}", status=2).log
    assert "would move" in log and (run.path / "model.onnx").exists()
    job.start_endless(ranks=1, output="live")
    assert "in use" in job.train("--restart", output="live", status=2).log
    assert not list(job.folder.glob("*.1"))
