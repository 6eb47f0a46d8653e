"""`tutti sweep` on one host."""

import csv
import io
import math
import signal

import pytest
import yaml


def sweep(job, *words, status=0):
    return job.start(job.command("sweep", *words)).finish(status)


def ranking(job):
    return list(csv.DictReader(io.StringIO(job.tutti("report", "run", "--csv").stdout)))


def config_of(job, trial):
    return yaml.safe_load((job.folder / f"run/configs/trial-{trial}.yaml").read_text())


def test_each_trial_is_the_run_that_its_overrides_give(job, evaluation):
    grid = {"optimizer": ["sgd", "adamw"], "model.hidden": [[4], [8, 8]]}
    job.config["optimizer"] = {"lr": 0.01}
    job.config["sweep"] = {"grid": grid, "metric": "accuracy", "max_parallel": 2}
    table = sweep(job).stdout
    # AdamW has its own weight decay, and not the default of the optimiser that it replaces.
    alone = job.train("optimizer=adamw", "model.hidden=[4]", output="alone")
    job.run("run/trial-2").assert_same_weights(alone)

    accuracy = {
        f"trial-{i}": job.run(f"run/trial-{i}").summary()["eval"]["accuracy"] for i in range(4)
    }
    ranked = [line.split()[0] for line in table.splitlines()[1:]]
    assert ranked == sorted(accuracy, key=lambda name: -accuracy[name])
    assert {"model.hidden", "optimizer.name"} <= set(table.splitlines()[0].split())


def test_failed_trials_do_not_end_it(job, evaluation):
    job.config["sweep"] = {"grid": {"model.outputs": [2, 3], "optimizer.lr": [1e30, 0.1]}}
    log = sweep(job).stderr
    assert "trial-0 has failed" in log
    assert "outside the model's" in log
    states = [(row["run"], row["state"]) for row in ranking(job)]
    assert states[0] == ("trial-3", "finished")
    assert {state for _, state in states[1:]} == {"failed"}
    assert not [heading for heading in ranking(job)[0] if heading.startswith("sweep")]


def test_it_fails_if_every_trial_does(job):
    job.config["sweep"] = {"grid": {"model.outputs": [1, 2]}}
    assert "every trial has failed" in sweep(job, status=1).stderr


def test_other_settings_for_trained_trials_are_refused_before_anything_is_written(job):
    job.config["sweep"] = {"grid": {"seed": [1, 2]}}
    sweep(job)
    assert "train.batch_size" in sweep(job, "train.batch_size=8", status=2).stderr
    assert config_of(job, 0)["train"]["batch_size"] == 16
    assert "more than the 6 asked for" in sweep(job, "train.epochs=1", status=2).stderr


def test_different_losses_are_not_compared(job):
    job.config["data"]["eval_fraction"] = 0.25
    job.config["sweep"] = {"grid": {"loss.label_smoothing": [0, 0.2]}}
    assert "cannot be compared" in sweep(job, status=2).stderr
    sweep(job, "sweep.metric=accuracy")


def test_a_stopped_sweep_goes_on_where_it_was(job):
    job.config["sweep"] = {"grid": {"train.steps": [5, 3000, 7]}}
    process = job.start(job.command("sweep", "-n", "2"))
    process.wait_until((job.folder / "run/trial-1/times.json").exists)
    assert "in use" in sweep(job, status=2).stderr
    process.popen.send_signal(signal.SIGTERM)
    assert "not started" in process.finish(75).stdout
    finished = job.run("run/trial-0").tensors()["1.weight"].tobytes()
    lines = (job.folder / "run/trial-0/metrics.jsonl").read_text()

    sweep(job)
    assert job.run("run/trial-0").tensors()["1.weight"].tobytes() == finished
    assert (job.folder / "run/trial-0/metrics.jsonl").read_text() == lines
    assert job.run("run/trial-1").metrics("step") == list(range(1, 3001))
    assert job.run("run/trial-2").summary()["steps"] == 7


def test_draws_follow_the_seed_and_more_trials_keep_the_first(job):
    job.config["sweep"] = {
        "random": {
            "optimizer.lr": {"log_uniform": [1e-5, 1e-1]},
            "optimizer.momentum": {"uniform": [0.5, 0.9]},
            "train.batch_size": {"integer": [7, 9]},
            "model.activation": ["relu", "tanh"],
        },
    }

    def drawn(count, *overrides):
        sweep(job, "--trial", "0", f"sweep.trials={count}", *overrides)
        return [config_of(job, i) for i in range(count)]

    few, many = drawn(3), drawn(60)
    assert few == many[:3]
    exponents = [math.log10(float(config["optimizer"]["lr"])) for config in many]
    assert {math.floor(exponent) for exponent in exponents} == {-5, -4, -3, -2}
    assert all(0.5 <= config["optimizer"]["momentum"] <= 0.9 for config in many)
    assert {config["train"]["batch_size"] for config in many} == {7, 8, 9}
    assert {config["model"]["activation"] for config in many} == {"relu", "tanh"}
    assert "was trained with" in sweep(job, "sweep.seed=1", status=2).stderr


def test_one_trial_runs_on_the_ranks_that_were_started(job):
    command = job.command("sweep", "--trial", "1", "sweep.grid.optimizer.lr=[0.1, 0.2]")
    job.start(command, command).finish()
    assert job.run("run/trial-1").summary()["world_size"] == 2
    assert [row["state"] for row in ranking(job)] == ["finished", "not started"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "nothing to try"),
        ({"grid": {"optimizer.lrr": [1]}}, "did you mean 'lr'"),
        ({"grid": {"optimizer.lr": [0.1, "fast"]}}, "optimizer.lr"),
        ({"grid": {"optimizer.lr": 0.1}}, "a list of the values"),
        ({"grid": {"output": ["a", "b"]}}, "the same for all trials"),
        ({"grid": {"seed": [1]}, "metric": "acuracy"}, "did you mean 'accuracy'"),
        ({"random": {"optimizer.lr": {"log_uniform": [0, 1]}}}, "above 0"),
        ({"grid": {"seed": list(range(200)), "train.steps": list(range(200))}}, "10000 trials"),
    ],
)
def test_a_wrong_sweep_is_refused_before_any_trial(job, settings, message):
    job.config["sweep"] = settings
    assert message in sweep(job, status=2).stderr
    assert not list(job.folder.glob("run/trial-*"))


@pytest.mark.parametrize("changed", ["train", "eval"])
def test_new_trials_are_not_ranked_against_those_of_other_data(job, evaluation, changed):
    job.config["sweep"] = {"grid": {"optimizer.lr": [0.1]}}
    sweep(job)
    x, y = job.samples(96)
    job.set_data(changed, -x, y)
    job.config["sweep"] = {"grid": {"optimizer.lr": [0.1, 0.2]}}
    assert "trial-0 finished earlier, and is now refused" in sweep(job, status=2).stderr
    assert not (job.folder / "run/trial-1").exists()


def test_a_contrastive_loss_is_not_compared_across_batch_sizes(job, evaluation):
    job.config |= {"loss": "contrastive", "sweep": {"grid": {"train.batch_size": [8, 16]}}}
    assert "cannot be compared" in sweep(job, status=2).stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["eval.monitor=accuracy"], "eval.monitor has changed"),
        (["eval.max_samples=9"], "its evaluation data has changed"),
        (["eval.metrics=[f1]", "sweep.metric=f1"], "without measuring it"),
        (["train.steps=80"], "a schedule of another length"),
        (["optimizer.lr=1"], "takes no override"),
    ],
)
def test_a_grown_sweep_keeps_its_old_trials_comparable(job, evaluation, words, cause):
    job.config |= {"schedule": "cosine", "eval": {"every": 1, "patience": 1, "min_delta": 9}}
    job.config |= {"train": {"steps": 40}, "sweep": {"grid": {"optimizer.lr": [0.1]}}}
    sweep(job)
    model = (job.folder / "run/trial-0/model.onnx").read_bytes()
    job.config["sweep"] = {"grid": {"optimizer.lr": [0.1, 0.2]}}
    assert cause in sweep(job, *words, status=2).stderr
    assert (job.folder / "run/trial-0/model.onnx").read_bytes() == model


def test_a_sweep_that_was_extended_does_not_grow(job, evaluation):
    job.config |= {"schedule": "cosine", "sweep": {"grid": {"optimizer.lr": [0.1]}}}
    sweep(job)
    sweep(job, "train.epochs=4")
    job.config["sweep"] = {"grid": {"optimizer.lr": [0.1, 0.2]}}
    assert "a schedule of another length" in sweep(job, "train.epochs=4", status=2).stderr


def test_swept_epochs_override_a_length_in_steps(job, evaluation):
    job.config |= {
        "train": {"steps": 1, "batch_size": 48},
        "sweep": {"grid": {"train.epochs": [2]}},
    }
    sweep(job)
    assert job.run("run/trial-0").summary()["steps"] == 4
