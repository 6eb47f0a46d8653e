"""The `job` fixture: data and a config in a scratch folder, real ranks, and their run folder."""

import contextlib
import json
import os
import re
import signal
import subprocess
import time
import uuid
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import yaml
from build_folder import BIN, SANITIZER_OPTIONS, has_sanitizers
from safetensors import safe_open
from safetensors.numpy import load_file

DEADLINE_SECONDS = 480 if has_sanitizers() else 120
DEVICE = os.environ.get("TUTTI_TEST_DEVICE", "cpu")
IS_MPICH = "HYDRA" in subprocess.check_output(["mpirun", "--version"], text=True)
OPEN_MPI_OPTIONS = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
MPIRUN = ["mpirun", *([] if IS_MPICH else OPEN_MPI_OPTIONS)]
ENVIRONMENT = os.environ | {
    "OMP_NUM_THREADS": "1",
    "XDG_CACHE_HOME": str(BIN.parent / "cache"),
    # Or mpirun lingers for seconds after a rank has failed.
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    **SANITIZER_OPTIONS,
}
HAS_GLOO = (BIN.parent / "lib/libtutti_gloo.so").exists()
needs_gloo = pytest.mark.skipif(not HAS_GLOO, reason="this build has no Gloo")


def stacked(copies):
    """A group's leader stands for its other ranks."""
    stacks = {name: tensor for name, tensor in copies.items() if "@" not in name}
    leaders = list(enumerate(copies["seats"][:, 1]))
    for name in {key.rpartition("@")[0] for key in copies if "@" in key}:
        own = [copies.get(f"{name}@{rank}", copies[f"{name}@{first}"]) for rank, first in leaders]
        stacks[name] = np.stack(own)
    return stacks


class Run:
    """A run folder, and what the command that last used it wrote to standard error."""

    def __init__(self, path, log=""):
        self.path = path
        self.log = log

    def summary(self):
        return json.loads((self.path / "summary.json").read_text())

    def metrics(self, key, split="train"):
        lines = map(json.loads, (self.path / "metrics.jsonl").read_text().splitlines())
        return [line[key] for line in lines if line["split"] == split]

    def checkpoints(self):
        """Their folders by step, oldest first."""
        folders = sorted(self.path.glob("checkpoints/step-??????"))
        return {int(folder.name.removeprefix("step-")): folder for folder in folders}

    def tensors(self, group="model", step=None):
        """Read as docs/run-folder.md says. The ranks' own copies come as stacks."""
        folders = self.checkpoints()
        tensors = {}
        for path in folders[step or max(folders)].glob(f"{group}.*safetensors"):
            with safe_open(path, "numpy") as file:
                shapes = file.metadata() or {}
            for key, values in load_file(path).items():
                name, _, first = key.removesuffix("]").rpartition("[")
                if name not in shapes:
                    tensors[key] = values
                    continue
                whole = np.full(json.loads(shapes[name]), np.nan, values.dtype)
                tensors.setdefault(name, whole).flat[int(first) : int(first) + values.size] = values
        assert tensors, group
        return stacked(tensors) if group == "ranks" else tensors

    def weights(self):
        is_split = any(self.path.glob("checkpoints/*/frozen.safetensors"))
        return self.tensors() | (self.tensors("frozen") if is_split else {})

    def files(self):
        return {path: path.read_bytes() for path in self.path.rglob("*") if path.is_file()}

    def predict(self, inputs, model="model.onnx"):
        """What ONNX Runtime makes of the exported model."""
        return onnxruntime.InferenceSession(self.path / model).run(None, {"input": inputs})[0]

    def assert_same_weights(self, other, tolerance=0):
        ours, theirs = self.weights(), other.weights()
        assert ours.keys() == theirs.keys()
        for name in ours:
            assert np.isfinite(ours[name]).all(), name
            np.testing.assert_allclose(ours[name], theirs[name], 0, tolerance, err_msg=name)


class Process:
    """A command in a session of its own, so that all its ranks can be found."""

    def __init__(self, command, folder, **streams):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        self.mark = uuid.uuid4().hex
        self.popen = subprocess.Popen(
            command,
            cwd=folder,
            env=ENVIRONMENT | {"PROCESS_MARK": self.mark},
            stdin=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
            **streams,
        )

    def finish(self, status=0):
        """A status of None stands for any failure."""
        stdout, stderr = self.popen.communicate(timeout=DEADLINE_SECONDS)
        actual = self.popen.returncode
        # Hydra's status has the signals that ended other ranks, and is 0 if it passed one on.
        if not (IS_MPICH and self.popen.args[0] == "mpirun" and status in (None, 1, 75)):
            assert actual != 0 if status is None else actual == status, stderr
        # A report need not change the status, least of all that of a job which is meant to fail.
        assert not re.search("Sanitizer|runtime error:", stderr or ""), stderr
        return subprocess.CompletedProcess(self.popen.args, actual, stdout, stderr)

    def wait_until(self, condition):
        deadline = time.monotonic() + DEADLINE_SECONDS
        while not condition():
            assert self.popen.poll() is None, self.popen.communicate()[1]
            assert time.monotonic() < deadline
            time.sleep(0.001)

    def members(self):
        """The ids of the launcher and of every rank that is still there."""
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                state, _, _, session = (entry / "stat").read_text().rsplit(")")[-1].split()[:4]
                # Hydra gives each rank a session of its own.
                is_marked = IS_MPICH and self.mark.encode() in (entry / "environ").read_bytes()
                if (int(session) == self.popen.pid or is_marked) and state != "Z":
                    found.append(int(entry.name))
        return found

    def wait_until_all_are_gone(self):
        deadline = time.monotonic() + DEADLINE_SECONDS
        while self.members():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def send(self, number):
        for member in self.members():
            with contextlib.suppress(ProcessLookupError):
                os.kill(member, number)

    def kill(self):
        if self.popen.returncode is None:
            self.send(signal.SIGKILL)
            self.popen.communicate(timeout=DEADLINE_SECONDS)


class Job:
    """It starts as a small MLP on three noisy classes. `config` is written for each command."""

    def __init__(self, folder):
        self.folder = folder
        self.program = BIN / "tutti"
        self.processes = []
        self.config = {
            "output": "run",
            "device": DEVICE,
            "model": {"name": "mlp", "hidden": [16], "outputs": 3},
            "data": {},
            "optimizer": {"name": "sgd", "lr": 0.05, "momentum": 0.9},
            "train": {"epochs": 2, "batch_size": 16},
            "log": {"every": 1},
        }
        self.set_data("train", *self.samples(96))

    @staticmethod
    def samples(count, shape=(8,), seed=0):
        patterns = np.random.default_rng(1000).normal(size=(3, *shape))
        random = np.random.default_rng(seed)
        labels = random.integers(3, size=count)
        return (patterns[labels] + random.normal(size=(count, *shape))).astype(np.float32), labels

    def save_data(self, name, inputs, targets):
        np.save(self.folder / f"{name}_x.npy", inputs)
        np.save(self.folder / f"{name}_y.npy", targets)
        return {"format": "npy", "inputs": f"{name}_x.npy", "targets": f"{name}_y.npy"}

    def set_data(self, split, inputs, targets):
        self.config["data"][split] = self.save_data(split, inputs, targets)

    def use_probes(self):
        """Switches to the program that also has the components of probes.cpp."""
        self.program = BIN / "tutti_with_probes"

    def command(self, name, *overrides):
        """One rank's command line, for `train` or `check`."""
        (self.folder / "job.yaml").write_text(yaml.safe_dump(self.config, sort_keys=False))
        return [self.program, name, "job.yaml", *overrides]

    def start(self, *commands, **streams):
        """Starts a rank for each command line. One alone runs without mpirun."""
        line = commands[0]
        if len(commands) > 1:
            line = MPIRUN + [word for rank in commands for word in (":", "-n", "1", *rank)][1:]
        self.processes.append(Process(line, self.folder, **streams))
        return self.processes[-1]

    def tutti(self, *arguments, ranks=1, status=0):
        return self.start(*[[self.program, *arguments]] * ranks).finish(status)

    def train(self, *overrides, ranks=1, output="run", status=0):
        command = self.command("train", f"output={output}", *overrides)
        return Run(self.folder / output, self.start(*[command] * ranks).finish(status).stderr)

    def start_endless(self, *overrides, ranks=2, output="run"):
        """Returns a job that is training, and the ids of its ranks."""
        # Nothing reads the log until the job ends, and Hydra has no buffer for it.
        endless = ["train.steps=1000000", *(["log.every=1000"] if IS_MPICH else [])]
        command = self.command("train", f"output={output}", *endless, *overrides)
        process = self.start(*[command] * ranks)
        return process, self.await_ranks(process, output)

    def await_ranks(self, process, output="run"):
        """The ids of a job's ranks, as `tutti status` lists them once all have taken a step."""
        rows = []

        def are_training():
            if not (self.folder / output / ".health").exists():
                return False
            rows[:] = [row.split() for row in self.tutti("status", output).stdout.splitlines()[2:]]
            return rows and all(int(row[3]) > 1 for row in rows)

        process.wait_until(are_training)
        return [int(row[2]) for row in rows]

    def run(self, output="run"):
        return Run(self.folder / output)


@pytest.fixture
def job(tmp_path):
    job = Job(tmp_path)
    yield job
    for process in job.processes:
        process.kill()


@pytest.fixture
def evaluation(job):
    job.set_data("eval", *job.samples(24, seed=1))
