"""What people pass on holds no samples and no secrets, and what they have hidden stays hidden."""

import stat

import pytest
from PIL import Image

SECRET = "made-up-marker"


def mode_of(file):
    return stat.S_IMODE(file.stat().st_mode)


def test_training_images_are_shown_only_if_asked_for(job):
    for name in "abc":
        (job.folder / "photos" / name).mkdir(parents=True)
        Image.new("RGB", (8, 8), "pink").save(job.folder / "photos" / name / "0.png")
    job.config["data"]["train"] = {"format": "image_folder", "path": "photos"}
    run = job.train()
    assert not [file for file, content in run.files().items() if b"\x89PNG" in content]
    asked = job.train("log.inputs=true", output="asked")
    (asked.path / "samples").rename(run.path / "samples")  # As release 0.1 left them.
    job.tutti("report", "run", "-o", "report.html")
    assert "data:image" not in (job.folder / "report.html").read_text()


@pytest.mark.parametrize(
    "secret",
    [
        {"slurm": {"setup": [f"export KEY={SECRET}"]}},
        {"slurm": {"options": [f"--export=ALL,KEY={SECRET}"]}},
        {"launch": {"mpirun_options": ["-x", f"KEY={SECRET}"]}},
        {"launch": {"remote_shell": ["sshpass", "-p", SECRET, "ssh"]}},
    ],
)
def test_secrets_reach_only_the_owners_own_files(job, secret):
    job.config |= secret | {"sweep": {"grid": {"seed": [1]}}}
    job.start(job.command("launch")).finish()
    job.start(job.command("sweep", "output=sweep")).finish()
    job.tutti("report", "run", "sweep", "-o", "run/report.html")
    job.tutti("report", "run", "sweep", "-o", "run/report.csv")
    files = job.run().files() | job.run("sweep").files()
    holders = [file for file, content in files.items() if SECRET.encode() in content]
    assert {file.name for file in holders} - {"mpirun.log"} == {"launch.yaml", "trial-0.yaml"}
    assert {mode_of(file) for file in holders} == {0o600}


def test_files_that_are_written_again_keep_their_permissions(job, evaluation):
    run = job.train()
    commands = [("report", "run", "-o", "run/report.html"), ("export", "run", "-o", "run/own.onnx")]
    for command in commands:
        job.tutti(*command)
    files = [file for file in run.path.iterdir() if file.is_file()]
    for file in files:
        file.chmod(0o640)
    job.train("train.epochs=3")
    for command in commands:
        job.tutti(*command)
    assert {file.name: mode_of(file) for file in files} == {file.name: 0o640 for file in files}


@pytest.mark.parametrize("column", ["name", "api_key", "IBAN", "Password"])
def test_names_and_secrets_do_not_become_a_models_categories(job, column):
    rows = [f"{'abcdefghij'[i % 10] * 5},{i},{i % 3}" for i in range(60)]
    (job.folder / "t.csv").write_text("\n".join([f"{column},size,kind", *rows]))
    job.config["data"]["train"] = {"format": "csv", "path": "t.csv", "target": "kind"}
    assert column in job.train(status=2).log
