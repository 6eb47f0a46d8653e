"""However a run is stopped, the same command takes it to the same end."""

import shutil
import signal
import subprocess

import numpy as np
import pytest

ENDLESS = "train.steps=1000000000"


@pytest.fixture
def eventful(job):
    """Three epochs of 13 steps, with every source of chance and every kind of state."""
    job.use_probes()
    job.set_data("train", *job.samples(200, shape=(1, 8, 8)))
    job.set_data("eval", *job.samples(30, shape=(1, 8, 8), seed=1))
    crop = {"name": "random_crop", "size": 8, "padding": 1}
    job.config["data"]["transforms"] = [crop, "horizontal_flip", "trap"]
    job.config |= {
        "model": {"name": "cnn", "channels": [4], "hidden": [16], "outputs": 3, "dropout": 0.3},
        "optimizer": {"name": "adamw", "lr": 0.01},
        "schedule": {"name": "cosine", "warmup_steps": 3},
        "train": {"epochs": 3, "batch_size": 16},
        "sync": {"compression": "fp16"},
        "checkpoint": {"every": 6},
        "log": {"every": 4},
    }
    return job


def kill_after(job, steps, saved):
    """Trains on two ranks of which one gets SIGKILL after so many further steps, or one more.

    It first waits for the checkpoint `saved`, which is written in the background.
    """
    command = job.command("train")
    cues = [f"KILL_AT_SAMPLE={8 * steps + 1}", f"KILL_ONCE_THERE=run/checkpoints/step-{saved:06}"]
    job.start(command, ["env", *cues, *command]).finish(status=None)
    assert max(job.run().checkpoints()) == saved


def assert_same_run(run, whole):
    for group in ("model", "training", "ranks"):
        ours, theirs = (each.checkpoints()[39] / f"{group}.safetensors" for each in (run, whole))
        assert ours.read_bytes() == theirs.read_bytes()
    assert run.metrics("step") == [*range(4, 39, 4), 39]
    assert run.metrics("step", "eval") == [13, 26, 39]
    for split in ("train", "eval"):
        assert run.metrics("loss", split) == whole.metrics("loss", split)
    for key in ("steps", "samples", "bytes_sent", "eval"):
        assert run.summary()[key] == whole.summary()[key]


def test_kill_in_the_middle_of_epoch_two_changes_no_bit(eventful):
    kill_after(eventful, 22, saved=18)
    run = eventful.train("data.workers=2", ranks=2)
    assert "resuming from the checkpoint of step 18" in run.log
    assert_same_run(run, eventful.train(ranks=2, output="whole"))


def test_three_kills_leave_each_step_logged_once(eventful):
    for steps, saved in [(10, 6), (15, 18), (15, 30)]:
        kill_after(eventful, steps, saved)
    assert_same_run(eventful.train(ranks=2), eventful.train(ranks=2, output="whole"))


def test_kill_during_a_save_resumes_from_the_checkpoint_before(job):
    job.config["model"]["hidden"] = [512, 512]
    run = job.run()
    process = job.start(
        *[job.command("train", ENDLESS, "checkpoint.every=1", "checkpoint.keep=99")] * 2
    )

    def is_saving():
        return run.checkpoints() and any(run.path.glob("checkpoints/.partial*/*"))

    def is_caught_saving():
        if not is_saving():
            return False
        process.send(signal.SIGSTOP)
        if is_saving():
            return True
        process.send(signal.SIGCONT)
        return False

    process.wait_until(is_caught_saving)
    process.kill()
    step = max(run.checkpoints())
    run = job.train(f"train.steps={step + 3}", ranks=2)
    assert f"resuming from the checkpoint of step {step}\n" in run.log
    assert run.metrics("step") == list(range(1, step + 4))
    assert not list(run.path.glob("checkpoints/.partial*"))
    run.assert_same_weights(job.train(f"train.steps={step + 3}", ranks=2, output="whole"))


def cut_short(content):
    return content[:-1]


def flip_a_bit(content):
    return content[:-9] + bytes([content[-9] ^ 1]) + content[-8:]


@pytest.mark.parametrize("damage", [cut_short, flip_a_bit])
@pytest.mark.parametrize("name", ["model.safetensors", "manifest.pb"])
def test_damaged_checkpoint_gives_way_to_the_one_before(job, damage, name):
    job.config["checkpoint"] = {"every": 4}
    file = job.train("train.steps=8").checkpoints()[8] / name
    file.write_bytes(damage(file.read_bytes()))
    run = job.train()
    assert "warning: skipping step-000008: " in run.log
    assert "resuming from the checkpoint of step 4" in run.log
    assert run.metrics("step") == list(range(1, 13))
    run.assert_same_weights(job.train(output="whole"))


def test_run_whose_checkpoints_are_all_damaged_is_not_started_over(job):
    (job.train().checkpoints()[12] / "model.safetensors").unlink()
    before = job.run().files()
    assert "every checkpoint in" in job.train(status=2).log
    assert job.run().files() == before


@pytest.fixture
def small_disk(job):
    """A file system of 1 MiB."""
    disk = job.folder / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk]
    if subprocess.run(mount, capture_output=True).returncode != 0:
        pytest.skip("mounting a file system needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_full_disk_is_named_and_spares_the_earlier_checkpoints(job, small_disk):
    # Two checkpoints of 0.4 MiB fit, and a third does not.
    job.config["model"]["hidden"] = [220, 220]
    run = job.train("checkpoint.every=2", ranks=2, output="disk/run", status=1)
    assert run.log.count("saving the checkpoint of step 6 failed") == 1
    assert "No space left on device" in run.log
    assert list(run.checkpoints()) == [2, 4]

    shutil.copytree(run.path, job.folder / "moved")
    run = job.train(ranks=2, output="moved")
    assert "resuming from the checkpoint of step 4" in run.log
    run.assert_same_weights(job.train(ranks=2, output="whole"))


def test_file_size_limit_is_named_and_spares_the_earlier_checkpoints(job):
    job.config["model"]["hidden"] = [220, 220]
    job.train("train.steps=4")
    limited = ["prlimit", "--fsize=100000", *job.command("train")]
    log = job.start(limited).finish(status=1).stderr
    assert "saving the checkpoint of step 12 failed" in log
    assert "File too large" in log
    assert "resuming from the checkpoint of step 4" in job.train().log


def test_second_job_on_a_folder_is_refused_until_the_first_is_dead(job):
    job.config["log"]["every"] = 1_000_000
    first = job.start(job.command("train", ENDLESS, "checkpoint.every=1h"))
    first.wait_until((job.run().path / "metrics.jsonl").exists)
    assert job.train(ranks=2, status=2).log.count("is in use by another job") == 1
    assert first.popen.poll() is None
    first.kill()
    assert job.train().summary()["steps"] == 12


def test_run_resumes_on_another_number_of_ranks(job):
    job.config["model"]["dropout"] = 0.3
    job.train("train.steps=5", ranks=2)
    run = job.train(ranks=3)
    assert "the number of ranks goes from 2 to 3" in run.log
    run.assert_same_weights(job.train(output="whole"), 1e-5)


def test_new_ranks_start_from_the_mean_of_the_old_statistics(job):
    job.config["model"]["batch_norm"] = True
    job.config["data"]["shuffle"] = False
    old = job.train("train.steps=5", ranks=3).tensors("ranks")["2.running_mean"]
    run = job.train("train.steps=6", ranks=2)
    weights = run.tensors(step=5)
    hidden = job.samples(96)[0][80:] @ weights["1.weight"].T + weights["1.bias"]
    expected = 0.9 * old.mean(axis=0) + 0.1 * hidden.reshape(2, 8, -1).mean(axis=1)
    assert run.tensors("ranks")["2.running_mean"] == pytest.approx(expected, abs=1e-5)


def test_more_epochs_recompute_the_schedule(job):
    job.config["schedule"] = "cosine"
    job.train()
    run = job.train("train.epochs=3")
    assert "the run goes from 12 steps to 18" in run.log
    progress = np.concatenate([np.arange(12) / 12, np.arange(12, 18) / 18])
    assert run.metrics("lr") == pytest.approx(0.025 * (1 + np.cos(np.pi * progress)))


def test_changed_config_is_refused_with_its_keys(job):
    before = job.train().files()
    log = job.train("optimizer.lr=0.1", "seed=1", "log.every=7", ranks=2, status=2).log
    assert log.count("optimizer.lr: 0.05 before, 0.1 now") == 1
    assert "seed: 0 before, 1 now" in log
    assert "log.every" not in log
    assert "more than the 6 asked for" in job.train("train.epochs=1", status=2).log
    job.set_data("train", *job.samples(96, seed=1))
    assert "the content of data.train" in job.train(status=2).log
    assert job.run().files() == before


def test_same_data_in_another_place_resumes(job):
    job.train("train.epochs=1")
    job.config["data"]["train"] = job.save_data("moved", *job.samples(96))
    assert "resuming from the checkpoint of step 6" in job.train().log


def test_copy_of_a_run_resumes(job):
    run = job.train("train.epochs=1")
    shutil.copytree(run.path, job.folder / "copy", ignore=shutil.ignore_patterns(".*"))
    assert "resuming from the checkpoint of step 6" in job.train(output="copy").log


def test_finished_run_says_so_and_is_left_alone(job):
    before = job.train().files()
    assert job.train(ranks=2).log.count("is finished, after 12 steps") == 1
    assert "is finished" in job.tutti("train", "run/config.yaml").stderr
    assert job.run().files() == before


def test_run_that_died_before_its_export_only_exports(job):
    job.set_data("eval", *job.samples(30, seed=1))
    run = job.train()
    before = run.files()
    (run.path / "summary.json").unlink()
    (run.path / "model.onnx").unlink()
    assert job.train().summary()["eval"]["count"] == 30
    for name in ("model.onnx", "metrics.jsonl"):
        assert (run.path / name).read_bytes() == before[run.path / name]


def test_checkpoints_follow_the_clock(job):
    job.config["checkpoint"] = {"keep": 99}
    assert list(job.train("checkpoint.every=1h", output="seldom").checkpoints()) == [12]
    # The ranks learn of rank 0's wish with the step's outcome, which they read one step later.
    often = job.train("checkpoint.every=0.000001s", ranks=2)
    assert 6 <= len(often.checkpoints()) <= 12
    often.assert_same_weights(job.run("seldom"), 1e-5)


def test_only_the_newest_checkpoints_stay(job):
    assert list(job.train("checkpoint={every: 5, keep: 2}").checkpoints()) == [10, 12]
