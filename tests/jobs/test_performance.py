"""Profiles, drawings of the graph, and trading time for memory."""

import json
import re

import pytest


def test_a_profile_traces_every_rank_and_leaves_the_weights_alone(job):
    run = job.train("profile.steps=[3, 5]", "data.workers=1", ranks=2)
    events = json.loads((run.path / "profile.json").read_text())["traceEvents"]
    for rank in (0, 1):
        own = [event for event in events if event["pid"] == rank]
        spans = [event for event in own if event["ph"] == "X"]
        steps = [span for span in spans if span["name"].startswith("step ")]
        assert [step["name"] for step in steps] == ["step 3", "step 4", "step 5"]
        products = [span for span in spans if span["name"].endswith(": matmul")]
        # Each step has 8 samples a rank, two layers, and no gradient for the data.
        assert sum(span["args"]["flops"] for span in products) == 3 * 2 * 8 * (2 * 128 + 3 * 48)
        for span in products:
            assert any(0 <= span["ts"] - step["ts"] <= step["dur"] for step in steps)
        assert {event.get("cat") for event in own} >= {"collective", "loader"}
    assert re.search(r"roofline is \d+ GFLOP/s", run.log)
    run.assert_same_weights(job.train(ranks=2, output="plain"))


@pytest.mark.parametrize(
    ("steps", "cause"), [("[5, 3]", "comes after the last"), ("[99, 100]", "only 12 steps")]
)
def test_a_profile_of_no_steps_is_refused(job, steps, cause):
    assert cause in job.train(f"profile.steps={steps}", status=2).log


def test_the_drawing_has_a_box_for_each_product(job):
    job.start(job.command("check", "--draw", "step.dot")).finish()
    drawing = (job.folder / "step.dot").read_text()
    nodes = set(re.findall(r"^  (n\d+) \[", drawing, re.MULTILINE))
    assert {end for edge in re.findall(r"(n\d+) -> (n\d+)", drawing) for end in edge} <= nodes
    assert drawing.count('label="matmul') == 5


def working_bytes(job, *overrides):
    report = job.start(job.command("check", *overrides)).finish().stdout
    number, unit = re.search(r"activations and gradients: ([\d.]+) (\w+)", report).groups()
    return float(number) * {"KiB": 1 << 10, "MiB": 1 << 20}[unit]


def test_recomputing_saves_memory_and_trains_alike(job):
    job.set_data("train", *job.samples(32, (3, 24, 24)))
    job.config["model"] = {"name": "resnet", "depth": 20, "outputs": 3}
    job.config["train"] = {"steps": 2, "batch_size": 32}
    assert working_bytes(job, "train.recompute=true") < 0.8 * working_bytes(job)
    again = job.train("train.recompute=true", ranks=2, output="again")
    again.assert_same_weights(job.train(ranks=2))


def test_the_rate_counts_all_the_time_of_every_step_after_the_fourth(job):
    run = job.train("train.steps=6", "model.hidden=[1024, 1024]")
    parts = [run.metrics(f"{part}_seconds")[4:] for part in ("compute", "data", "network")]
    # The slack is for reading a step's outcome, which happens after the next step.
    assert run.summary()["samples_per_second"] < 1.1 * 2 * 16 / sum(map(sum, parts))
