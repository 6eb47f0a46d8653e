"""The number of ranks changes no result, and ranks that differ never train together."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import IS_MPICH


@pytest.mark.parametrize("samples", [101, 3])
def test_each_sample_is_used_once_an_epoch_on_four_ranks(job, samples):
    job.use_probes()
    job.config["model"] = "tally"
    job.set_data("train", np.eye(samples, dtype=np.float32), np.arange(samples) % 3)
    steps = -(-samples // 16)
    run = job.train(f"checkpoint.every={steps}", ranks=4)
    for epoch in (1, 2):
        seen = run.tensors("ranks", step=epoch * steps)["seen"]
        assert seen.sum(axis=0).tolist() == [epoch] * samples
        assert np.count_nonzero(seen.sum(axis=1)) == min(samples, 4)
    assert run.summary()["samples"] == 2 * samples


def test_evaluation_counts_each_sample_once(job):
    job.config["optimizer"]["lr"] = 0
    inputs, _ = job.samples(10, seed=1)
    logits = job.train(output="untrained").predict(inputs).astype(np.float64)
    labels = logits.argmax(axis=1)
    labels[[0, 4, 9]] = (labels[[0, 4, 9]] + 1) % 3
    loss = np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[range(10), labels])
    job.set_data("eval", inputs, labels)
    for ranks in (1, 3, 4):
        run = job.train("train.steps=1", "train.batch_size=8", ranks=ranks, output=f"on{ranks}")
        assert run.summary()["eval"] == {"count": 10, "accuracy": 0.7, "loss": pytest.approx(loss)}


def test_weights_agree_on_one_two_and_four_ranks(job):
    job.set_data("train", *job.samples(101))
    settings = ["train.steps=20", "model.dropout=0.3"]
    alone = job.train(*settings)
    for ranks in (2, 4):
        run = job.train(*settings, ranks=ranks, output=f"on{ranks}")
        run.assert_same_weights(alone, 1e-5)
        assert run.metrics("loss") == pytest.approx(alone.metrics("loss"), abs=1e-5)
        assert run.summary()["world_size"] == ranks
    without_dropout = job.train("train.steps=20", output="plain")
    assert without_dropout.metrics("loss")[0] != pytest.approx(alone.metrics("loss")[0], abs=1e-3)


def test_fp16_halves_the_traffic_and_trains_alike(job):
    job.config["model"]["hidden"] = [64, 64]
    exact = job.train(ranks=2)
    halved = job.train("sync.compression=fp16", ranks=2, output="halved")
    halved.assert_same_weights(exact, 1e-3)
    assert halved.metrics("loss") != exact.metrics("loss")
    gradient_bytes = sum(weight.nbytes for weight in exact.tensors().values())
    assert exact.summary()["bytes_sent"] == pytest.approx(12 * gradient_bytes, rel=0.02)
    assert halved.summary()["bytes_sent"] == pytest.approx(6 * gradient_bytes, rel=0.05)


def test_ranks_with_unlike_shards_evaluate_with_the_exported_statistics(job):
    def shards(seed):
        inputs, labels = job.samples(320, seed=seed)
        inputs[np.arange(320) % 16 >= 8] += 10
        return inputs, labels

    job.set_data("train", *shards(seed=0))
    inputs, labels = shards(seed=1)
    job.set_data("eval", inputs, labels)
    run = job.train("data.shuffle=false", "model.batch_norm=true", ranks=2)

    own_means = run.tensors("ranks")["2.running_mean"]
    assert np.abs(own_means[0] - own_means[1]).max() > 3
    assert run.tensors()["2.running_mean"] == pytest.approx(own_means.mean(axis=0), abs=1e-5)
    logits = run.predict(inputs).astype(np.float64)
    loss = np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[range(320), labels])
    assert run.summary()["eval"]["loss"] == pytest.approx(loss, rel=1e-5)
    assert run.summary()["eval"]["accuracy"] == np.mean(logits.argmax(axis=1) == labels)


def test_unreached_parameter_gets_one_warning_and_stays_as_it_was(job):
    job.use_probes()
    job.config["model"] = "spare"
    run = job.train("optimizer.weight_decay=0.1", ranks=2)
    assert run.log.count("warning") == 1
    assert "warning: the loss does not depend on 'unused'" in run.log
    assert run.tensors()["unused"].tolist() == [1, 1]
    assert run.metrics("loss")[-1] < run.metrics("loss")[0]


def refusal_of(job, other_rank):
    log = job.start(job.command("train"), other_rank).finish(status=2).stderr
    assert log.count("tutti: ") == 1
    assert not job.run().path.exists()
    return log


def test_rank_with_a_wider_model_is_refused(job):
    log = refusal_of(job, job.command("train", "model.hidden=[32]"))
    assert "model.hidden: [16] on rank 0, [32] on rank 1" in log


def test_rank_with_other_data_is_refused(job):
    inputs, labels = job.samples(96)
    inputs[50, 3] += 1
    job.save_data("other", inputs, labels)
    log = refusal_of(job, job.command("train", "data.train.inputs=other_x.npy"))
    assert "the content of data.train: " in log


def test_rank_with_another_build_is_refused(job):
    shutil.copytree(job.program.parents[1] / "lib", job.folder / "lib", symlinks=True)
    with (job.folder / "lib/libtutti.so").open("ab") as library:
        library.write(b"another build")
    (job.folder / "bin").mkdir()
    program = shutil.copy(job.program, job.folder / "bin")
    assert "  build: " in refusal_of(job, [program, *job.command("train")[1:]])


def test_file_that_one_rank_lacks_ends_all(job):
    log = refusal_of(job, job.command("train", "data.train.inputs=absent.npy"))
    assert "tutti: rank 1 (" in log
    assert "absent.npy" in log


def test_error_on_one_rank_in_mid_run_ends_all(job):
    job.use_probes()
    job.config["data"]["transforms"] = ["trap"]
    command = job.command("train")
    log = job.start(command, ["env", "THROW_AT_SAMPLE=20", *command]).finish(status=1).stderr
    assert log.count("tutti: ") == 1
    assert "tutti: rank 1 (" in log
    assert "the trap has sprung" in log


def test_threads_follow_the_affinity_mask_and_the_ranks_on_the_host(job):
    def threads(ranks, *prefix):
        command = job.command("train", f"output=run{len(job.processes)}", "train.steps=1")
        log = job.start(*[["env", "-u", "OMP_NUM_THREADS", *prefix, *command]] * ranks).finish()
        return int(re.search(r"of (\d+) thread", log.stderr)[1])

    processors = os.sched_getaffinity(0)
    alone = threads(1)
    assert alone <= len(processors)
    assert threads(2) == max(1, alone // 2)
    assert threads(1, "taskset", "--cpu-list", str(min(processors))) == 1


def test_rank_bound_to_one_core_while_more_are_free_gets_the_flag_that_mends_it(job):
    cores = {
        Path(f"/sys/devices/system/cpu/cpu{number}/topology/core_cpus").read_text()
        for number in os.sched_getaffinity(0)
    }
    if len(cores) < 2:
        pytest.skip("it needs two cores")
    mpirun = [
        "mpirun",
        *([] if IS_MPICH else ["--allow-run-as-root"]),
        "-n",
        "1",
        "--bind-to",
        "core",
    ]
    assert ("'-bind-to core:" if IS_MPICH else "'--map-by slot:PE=") in job.start(
        [*mpirun, *job.command("train")]
    ).finish().stderr
