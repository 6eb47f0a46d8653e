"""What a run records for people: TensorBoard's files, and what `tutti report` makes of the rest."""

import base64
import csv
import io
import json
import socket
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

HOSTILE = '=1+<img src=x onerror="alert(1)">,\'&'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)

    def attributes(self, name):
        return [attributes[name] for _, attributes in self.elements if name in attributes]


def page_of(job, *runs):
    job.tutti("report", *runs, "-o", "report.html")
    return Page((job.folder / "report.html").read_text())


def table_of(job, *runs):
    return list(csv.DictReader(io.StringIO(job.tutti("report", "--csv", *runs).stdout)))


@pytest.fixture
def pictures(job):
    random = np.random.default_rng(0)
    for name in ("cat", HOSTILE):
        (job.folder / "photos" / name).mkdir(parents=True)
        for i in range(20):
            pixels = random.integers(256, size=(8, 8, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(job.folder / "photos" / name / f"{i}.png")
    job.config["data"] = {
        "train": {"format": "image_folder", "path": "photos"},
        "eval_fraction": 0.25,
    }
    job.config["model"]["outputs"] = 2
    job.config["log"]["inputs"] = True


def test_tensorboard_reads_each_step_once_after_a_rewind(job, pictures):
    run = job.train("train.steps=6", "checkpoint.every=3")
    (run.checkpoints()[6] / "manifest.pb").unlink()
    run = job.train("train.steps=8")
    events = EventAccumulator(str(run.path / "tensorboard")).Reload()
    for split in ("train", "eval"):
        scalars = events.Scalars(f"{split}/loss")
        assert [scalar.step for scalar in scalars] == run.metrics("step", split)
        assert [scalar.value for scalar in scalars] == pytest.approx(run.metrics("loss", split))
    image = events.Images("inputs")[0]
    assert Image.open(io.BytesIO(image.encoded_image_string)).size == (image.width, image.height)
    assert events.SummaryMetadata("config").plugin_data.plugin_name == "text"
    assert b"\n    seed: 0\n" in events.Tensors("config")[-1].tensor_proto.string_val[0]


def test_wall_time_and_the_record_of_starts_go_on_after_a_resume(job):
    job.train("train.steps=6", ranks=2)
    run = job.train("train.steps=12")
    assert run.metrics("seconds") == sorted(run.metrics("seconds"))
    starts = list(map(json.loads, (run.path / "environment.jsonl").read_text().splitlines()))
    assert [(start["step"], start["hosts"]) for start in starts] == [
        (0, [socket.gethostname()] * 2),
        (6, [socket.gethostname()]),
    ]
    assert starts[0]["version"].startswith(job.tutti("--version").stdout.split()[1])
    assert {"MPI", "compiler", "libdnnl"} <= starts[0]["libraries"].keys()


def test_the_confusion_matrix_is_that_of_the_exported_model(job):
    inputs, labels = job.samples(50, seed=1)
    job.set_data("eval", inputs, labels)
    run = job.train("train.steps=2", ranks=3)
    expected = np.zeros((3, 3), int)
    np.add.at(expected, (labels, run.predict(inputs).argmax(1)), 1)
    assert json.loads((run.path / "confusion.json").read_text())["counts"] == expected.tolist()


def test_the_table_has_the_results_and_only_the_settings_that_differ(job, evaluation):
    runs = [job.train(f"optimizer.lr={lr}", output=f"lr{lr}") for lr in (0.1, 0.01)]
    rows = table_of(job, "lr0.1", "lr0.01/")
    assert [row["run"] for row in rows] == ["lr0.1", "lr0.01"]
    assert [float(row["eval/loss"]) for row in rows] == [r.summary()["eval"]["loss"] for r in runs]
    assert [key for key in rows[0] if "." in key] == ["optimizer.lr"]
    assert len(job.tutti("report", "lr0.1", "lr0.01").stdout.splitlines()) == 3


def test_names_stay_text_and_the_page_loads_nothing(job, pictures):
    job.train(output=json.dumps(HOSTILE), ranks=2)
    job.train("data.train.channels=3", f"slurm.account={json.dumps(HOSTILE)}")
    page = page_of(job, HOSTILE, "run")
    # A setting, and the run's row, times, matrix, samples and details; each matrix names it twice.
    assert page.texts.count(HOSTILE) >= 10
    assert [tag for tag, _ in page.elements if tag in {"script", "link", "iframe"}] == ["script"]
    assert not page.attributes("onerror") + page.attributes("href")
    sources = [source.removeprefix("data:image/png;base64,") for source in page.attributes("src")]
    shown = (job.folder / "run/samples/step-000000.png").read_bytes()
    assert [base64.b64decode(source, validate=True) for source in sources] == [shown] * 2
    assert "rank 1 " in page.texts

    first, second = table_of(job, HOSTILE, "run")
    assert first["run"] == second["slurm.account"] == "'" + HOSTILE


def test_a_live_run_and_then_a_killed_one_with_a_torn_line_report(job):
    process, _ = job.start_endless()
    process.wait_until((job.folder / "run/times.json").exists)
    assert table_of(job, "run")[0]["state"] == "running"
    process.kill()
    process.wait_until_all_are_gone()
    metrics = job.folder / "run/metrics.jsonl"
    last = json.loads(metrics.read_text().splitlines()[-1])
    metrics.write_text(metrics.read_text() + '{"step": 1e9, "split": "tra')
    (job.folder / "run/times.json").write_text("[{")
    row = table_of(job, "run")[0]
    assert (row["state"], float(row["step"])) == ("killed", last["step"])
    assert "train/loss" in page_of(job, "run").texts


def test_a_run_that_diverged_draws_no_nan(job, evaluation):
    job.train("optimizer.lr=1e30", status=1)
    page = page_of(job, "run")
    assert page.attributes("d")
    assert not [path for path in page.attributes("d") if "nan" in path or "inf" in path]
    assert any("skipped steps in a row" in text for text in page.texts)


def test_what_is_not_a_run_is_refused(job):
    assert "neither a run nor a sweep" in job.tutti("report", ".", status=2).stderr


def test_the_cause_of_a_failure_quotes_no_sample(job):
    (job.folder / "t.csv").write_text("a,y\n" + "1.5,0\n2.5,1\n" * 50 + "someone@example.org,1\n")
    job.config["data"] = {"train": {"format": "csv", "path": "t.csv", "target": "y"}}
    job.config["sweep"] = {"grid": {"seed": [1]}}
    assert "example.org" in job.start(job.command("sweep")).finish(1).stderr
    text = " ".join(page_of(job, "run").texts)
    assert "t.csv:102" in text
    assert "example.org" not in text
