"""`tutti check` plans without storage, and a job is fitted to its memory or refused."""

import json
import re

import pytest
from build_folder import has_sanitizers

pytestmark = pytest.mark.skipif(has_sanitizers(), reason="sanitizers take memory of their own")
MIB = 2**20


def plan(job, *overrides, status=0):
    result = job.tutti(*job.command("check", "--json", *overrides)[1:], status=status)
    return json.loads(result.stdout) if status == 0 else result.stderr


@pytest.fixture
def deep(job):
    """Its activations are most of its memory."""
    job.config["model"]["hidden"] = [256] * 16
    job.set_data("train", *job.samples(8192))
    job.config["train"] = {"steps": 1, "batch_size": 8192}


@pytest.fixture
def wide(job):
    """Its 17 million parameters are most of its memory."""
    job.config["model"]["hidden"] = [1024] * 17
    job.config |= {"optimizer": "adamw", "train": {"steps": 2, "batch_size": 16}}


@pytest.mark.parametrize(
    ("ranks", "sync"),
    [
        (1, "{}"),
        (2, "{shard_optimizer: true}"),
        (3, "{shard_parameters: true}"),
        (2, "{mode: diloco}"),
    ],
)
def test_the_plan_has_the_peak_of_a_run_and_of_its_resumption(job, wide, ranks, sync):
    planned = plan(job, "-n", str(ranks), f"sync={sync}")["memory_bytes"]
    first = job.train(f"sync={sync}", ranks=ranks).summary()["peak_rss_bytes"]
    resumed = job.train(f"sync={sync}", "train.steps=3", ranks=ranks).summary()["peak_rss_bytes"]
    assert planned == pytest.approx(first, 0.15)
    assert resumed < 1.05 * first


def test_billions_of_parameters_are_planned_in_little_memory(job):
    data = {"format": "synthetic_tokens", "vocabulary": 32000, "sequence_length": 512}
    job.config["model"] = {
        "name": "gpt2",
        "vocabulary": 32000,
        "width": 8192,
        "depth": 4,
        "heads": 64,
    }
    job.config |= {"data": {"train": data}, "optimizer": "adamw", "train": {"batch_size": 64}}
    command = job.command("check", "--json", "-n", "64", "sync.shard_parameters=true")
    figures = json.loads(job.start(["prlimit", f"--data={512 * MIB}", *command]).finish().stdout)
    layer = 12 * 8192**2 + 13 * 8192
    assert figures["parameters"] == (32000 + 1024 + 2) * 8192 + 4 * layer
    assert figures["flops"] == pytest.approx(6 * figures["parameters"] * 512, 0.02)
    assert 12 * figures["parameters"] / 64 < figures["memory_bytes"] < 2 * figures["parameters"]


@pytest.mark.parametrize("key", ["accumulate", "recompute"])
def test_auto_takes_a_plan_that_fits_and_leaves_the_result_alone(job, deep, key):
    whole = job.train(f"train.{key}=auto", output="whole")
    assert "train.accumulate=1 and train.recompute=false" in whole.log
    budget = whole.summary()["peak_rss_bytes"] - 50 * MIB
    run = job.train(f"train.{key}=auto", f"train.memory={budget // MIB}MiB")
    assert "train.accumulate=1 and train.recompute=false" not in run.log
    assert run.summary()["peak_rss_bytes"] < budget
    run.assert_same_weights(whole, 1e-5)


def follow_advice(job, budget, ranks):
    run = job.train(budget, ranks=ranks, status=2)
    assert not run.path.exists()
    advice = re.search(r"a rank needs .*; (?:on (\d+) ranks[^,]*, )?(.*) would fit", run.log)
    return job.train(budget, *advice[2].split(), ranks=int(advice[1] or ranks)), advice[2]


def test_a_job_with_too_many_activations_is_told_what_fits(job, deep):
    run, advice = follow_advice(job, "train.memory=120MiB", 1)
    assert advice.startswith("train.accumulate=")
    assert run.summary()["peak_rss_bytes"] < 120 * MIB


def test_a_job_with_too_much_state_is_told_to_shard_it(job, wide):
    assert "too little memory" in plan(job, "train.memory=240MiB", status=2)
    run, advice = follow_advice(job, "train.memory=240MiB", 2)
    assert advice == "sync.shard_parameters=true"
    assert run.summary()["peak_rss_bytes"] < 240 * MIB


def test_a_job_of_local_steps_is_told_to_shard_in_a_group(job, wide):
    job.config["sync"] = {"mode": "local"}
    refusal = plan(job, "-n", "4", "train.memory=240MiB", status=2)
    keys = re.search(r"; (.*) would fit", refusal)[1].split()
    assert keys == ["sync.shard_parameters=true", "sync.group=4"]
    plan(job, "-n", "4", "train.memory=240MiB", *keys)


def test_a_budget_needs_its_unit(job):
    assert "such as 40GiB" in plan(job, "train.memory=40", status=2)
