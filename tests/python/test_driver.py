"""`tutti.train` and `tutti.Run`, with the real program."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import onnxruntime
import pytest
import tutti
from build_folder import BIN, ROOT, SANITIZER_OPTIONS

CONFIG = {
    "model": {"name": "mlp", "hidden": [8], "outputs": 3},
    "data": {
        "train": {"format": "csv", "path": Path("flowers.csv"), "target": "species"},
        "eval_fraction": 0.2,
        "transforms": ["standardize"],
    },
    "optimizer": {"name": "adam", "lr": 3e-2},
    "train": {"steps": 60, "batch_size": 32, "threads": 1},
    "log": {"every": 20},
}


@pytest.fixture(autouse=True)
def flowers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {"TUTTI_PROGRAM": str(BIN / "tutti"), "PYTHONPATH": str(ROOT / "python")}
    for name, value in (settings | SANITIZER_OPTIONS).items():
        monkeypatch.setenv(name, value)
    rows = [f"{i % 3 + i / 1000},{i % 7},{'abc'[i % 3]}" for i in range(300)]
    Path("flowers.csv").write_text("\n".join(["petal,sepal,species", *rows]))
    Path("new.csv").write_text("id,petal,sepal\n007,2.1,3\n008,0.1,5\n")


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_dict_trains_and_its_run_predicts_and_exports(ranks, capsys):
    run = tutti.train(CONFIG, ranks=ranks)
    assert "step 40/60" in capsys.readouterr().err
    assert run.folder == Path("runs/job").absolute()
    assert (run.summary["world_size"], run.summary["eval"]["accuracy"]) == (ranks, 1)
    assert list(run.metrics.query("split == 'train'")["step"]) == [20, 40, 60]
    predictions = run.predict("new.csv", keep="id")
    assert predictions[["id", "label"]].values.tolist() == [["007", "c"], ["008", "a"]]
    assert predictions["probability_c"][0] > 0.9
    assert onnxruntime.InferenceSession(run.export("net.onnx")).get_outputs()[0].shape[1] == 3
    assert tutti.train(CONFIG, ranks=ranks).summary == run.summary


def test_a_run_follows_its_folder_when_a_restart_moves_that_aside():
    runs = [tutti.train(CONFIG, {"train.steps": steps}, restart=True) for steps in (2, 3, 4)]
    assert [run.summary["steps"] for run in runs] == [2, 3, 4]


def test_labels_that_were_booleans_come_back_as_those():
    Path("flowers.csv").write_text("petal,sepal,species\n" + "0,1,False\n2,1,True\n" * 50)
    assert tutti.train(CONFIG).predict("flowers.csv")["label"].tolist() == [False, True] * 50


def test_a_file_names_its_output_and_takes_overrides(capsys):
    Path("configs").mkdir()
    keys = CONFIG | {"output": "my runs/é"}
    Path("configs/a.yaml").write_text(json.dumps(keys, default=lambda path: f"../{path}"))
    run = tutti.train("configs/a.yaml", {"train.steps": 3}, quiet=True)
    assert (run.folder, run.summary["steps"]) == (Path("my runs/é").absolute(), 3)
    longer = tutti.train({"extends": "configs/a.yaml", "train": {"steps": 5}}, quiet=True)
    assert (longer.folder, longer.summary["steps"]) == (run.folder, 5)
    assert "step" not in capsys.readouterr().err


def test_restart_trains_anew_where_resuming_is_refused():
    tutti.train(CONFIG)
    changed = {"model.hidden": [4], "train.steps": 2}
    with pytest.raises(tutti.Error, match=r"model\.hidden"):
        tutti.train(CONFIG, changed)
    assert tutti.train(CONFIG, changed, ranks=2, restart=True).summary["steps"] == 2


def test_labels_and_kept_cells_come_back_as_they_were_written():
    Path("flowers.csv").write_text(Path("flowers.csv").read_text().replace(",a\n", ",+a\n"))
    Path("new.csv").write_text(f"id,n,petal,sepal\n1.10,{2**60 + 1},0.1,3\n1.1,7,0.1,5\n")
    predictions = tutti.train(CONFIG).predict("new.csv", keep=["id", "n"])
    assert predictions["label"].tolist() == ["+a", "+a"]
    assert predictions["id"].tolist() == ["1.10", "1.1"]
    assert predictions["n"].tolist() == [2**60 + 1, 7]


def test_without_pandas_tables_are_lists(monkeypatch):
    tutti.train(CONFIG)
    monkeypatch.setitem(sys.modules, "pandas", None)
    run = tutti.Run("runs/job")
    assert run.metrics[-1]["step"] == 60
    assert [row["label"] for row in run.predict("new.csv")] == ["c", "a"]


@pytest.mark.parametrize("ranks", [1, 2])
def test_an_error_has_the_programs_message(ranks):
    with pytest.raises(tutti.Error, match=r"^command line.*learning_rate"):
        tutti.train(CONFIG, {"optimizer.learning_rate": 1}, ranks=ranks)
    with pytest.raises(tutti.Error, match=r"absent\.csv"):
        tutti.train(CONFIG, {"data.train.path": "absent.csv"}, ranks=ranks)


def test_a_job_that_stops_at_its_time_limit_raises():
    with pytest.raises(tutti.Stopped, match="with a checkpoint"):
        tutti.train(CONFIG, {"train.steps": 10**8, "train.time_limit": "0.5s", "log.every": 10**4})
    with pytest.raises(tutti.Error, match="not finished"):
        _ = tutti.Run("runs/job").summary


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("ranks", "number"), [(1, signal.SIGINT), (2, signal.SIGINT), (2, signal.SIGKILL)]
)
def test_interrupting_or_killing_python_saves_and_the_same_call_resumes(ranks, number):
    """A terminal and a notebook both signal the whole process group."""
    endless = {"train.steps": 10**8, "eval.every": 10**8, "log.every": 100}
    code = (
        "import signal, tutti; from pathlib import PosixPath\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"tutti.train({CONFIG}, {endless}, ranks={ranks}, quiet=True)"
    )
    metrics, status = Path("runs/job/metrics.jsonl"), Path("runs/job/status.json")
    python = subprocess.Popen([sys.executable, "-c", code], start_new_session=True)
    try:
        wait_until(lambda: metrics.exists() and metrics.stat().st_size > 0)
    finally:
        os.killpg(python.pid, number)
    assert python.wait(60) == -number
    wait_until(lambda: json.loads(status.read_text())["state"] == "stopped")
    step = json.loads(status.read_text())["step"]
    assert Path(f"runs/job/checkpoints/step-{step:06}").is_dir()
    if number == signal.SIGINT:
        logged = metrics.read_text()
        run = tutti.train(CONFIG, endless | {"train.steps": step + 5}, ranks=ranks)
        assert run.summary["steps"] == step + 5
        assert metrics.read_text().startswith(logged.splitlines()[0])


def test_the_command_becomes_the_program_and_never_finds_itself(monkeypatch):
    Path("bin").mkdir()
    script = Path("bin/tutti").absolute()
    script.write_text(f"#!{sys.executable}\nfrom tutti.__main__ import main\nmain()\n")
    script.chmod(0o755)
    monkeypatch.delenv("TUTTI_PROGRAM")

    def run(*folders):
        environment = os.environ | {"PATH": os.pathsep.join(map(str, folders))}
        return subprocess.run(
            [script, "--version"], env=environment, capture_output=True, text=True, timeout=60
        )

    version = subprocess.check_output([BIN / "tutti", "--version"], text=True)
    assert run(script.parent, BIN).stdout == version
    assert "was not found" in run(script.parent).stderr


def test_a_bundle_is_preferred_and_its_mpirun_starts_the_ranks(monkeypatch):
    bundle = Path("bundle").absolute()
    bundle.mkdir()
    (bundle / "tutti").symlink_to(BIN / "tutti")
    (bundle / "mpirun").write_text(f'#!/bin/sh\n: >used\nexec {shutil.which("mpirun")} "$@"\n')
    (bundle / "mpirun").chmod(0o755)
    monkeypatch.setattr(tutti.program, "BUNDLE", bundle)
    monkeypatch.delenv("TUTTI_PROGRAM")
    assert tutti.train(CONFIG, ranks=2).summary["world_size"] == 2
    assert Path("used").exists()
