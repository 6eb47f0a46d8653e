#!/usr/bin/env python3
"""Trains each workload with tutti and with PyTorch DDP in turn, and prints medians and ratios.

A workload is a file in configs/bench/ and the model of the same name in peer_ddp.py. Both sides
run one thread a rank, and leave their first four steps out of the rate. Each of PyTorch's forms
gets a trial, and the fastest is the peer: for `fp32` among those in float32, and for `mixed` among
all.
"""

import argparse
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from functools import partial
from pathlib import Path
from subprocess import PIPE

Command = list[str | Path]

ROOT = Path(__file__).resolve().parents[1]
CONFIGS = ROOT / "configs/bench"
WORKLOADS = ["cnn", "gpt", "lstm", "mlp", "mobilenet_v2", "resnet18"]
GPU_WORKLOADS = sorted(config.stem for config in CONFIGS.glob("gpu/*.yaml"))
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tutti"
PRECISIONS = ("fp32", "mixed")
DATA = Path("/usr/share/datasets/fashion-mnist")
# A bundle has its programs in bin/.
IS_BUNDLE = (ROOT / "bin/mpirun").exists()
TUTTI = ROOT / ("bin/tutti" if IS_BUNDLE else "build/bin/tutti")
MPIRUN: Command = [ROOT / "bin/mpirun" if IS_BUNDLE else "mpirun"]
MPIRUN += ["--allow-run-as-root", "--oversubscribe"]
# A rank that drives a GPU also has threads for loading and for NCCL.
UNBOUND: Command = ["--bind-to", "none"]
WARMUP_STEPS = 4
# The other workloads' steps are long enough for DEFAULT_STEPS to last some seconds.
STEPS = {"mlp": 600, "cnn": 150, "resnet18": 10}
DEFAULT_STEPS = 20
GPU_STEP_FACTOR = 10
# What `shrink` in peer_ddp.py does to the GPUs' workloads.
SMALL = {
    "resnet50": ["train.batch_size=4", "data={workers: 1, train: {shape: [3, 64, 64]}}"],
    "gpt2": [
        "train.batch_size=2",
        "model={context: 32, vocabulary: 257, depth: 1}",
        "data.train={sequence_length: 32, vocabulary: 257}",
    ],
}
# The others make up their data.
ON_FASHION_MNIST = {"mlp", "cnn"}
# Where PyTorch is faster in NHWC.
CHANNELS_LAST = {"cnn", "mobilenet_v2", "resnet50"}
# The build for CPUs: PyPI's loads CUDA's libraries, which add 300 MiB to each of its ranks.
PEER_PACKAGES = ("python=3.12", "pytorch-cpu=2.10", "torchvision", "onnx", "onnxscript", "pip")
# PyTorch at its best: glibc keeps freed tensors, rather than map them afresh at every step.
PEER_ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 32),
}


@dataclass(frozen=True)
class Result:
    samples_per_second: float
    peak_mib: float
    first_step_seconds: float


MEASURES = ("samples/s", "peak MiB a rank", "launch to first step, s")


class RunError(Exception):
    """A command failed, or ran out of time."""


def stop(process: subprocess.Popen[str]) -> None:
    """Gives a launcher time to take its ranks with it."""
    process.terminate()
    try:
        process.wait(5)
    except subprocess.TimeoutExpired:
        process.kill()


def output_of(
    command: Command,
    environment: dict[str, str] | None = None,
    deadline: float = math.inf,
    with_errors: bool = False,
) -> str:
    """Standard error is shown if the command fails, and else only `with_errors`."""
    seconds = deadline - time.monotonic()
    if seconds <= 0:
        raise RunError("no time was left")
    with subprocess.Popen(
        command, env=os.environ | (environment or {}), stdout=PIPE, stderr=PIPE, text=True
    ) as process:
        try:
            stdout, stderr = process.communicate(timeout=None if math.isinf(seconds) else seconds)
        except subprocess.TimeoutExpired as late:
            stop(process)
            so_far = ((late.stdout or b"") + (late.stderr or b"")).decode(errors="replace")
            raise RunError(f"{so_far}{command[0]} was stopped after {seconds:.0f} s") from None
    if process.returncode != 0:
        raise RunError(f"{stdout}{stderr}{command[0]} ended with status {process.returncode}")
    return stderr + stdout if with_errors else stdout


def install_peer() -> Path:
    """The Python of an environment with PyTorch, which is made once, in the user's cache."""
    folder = CACHE / "peer"
    if not (folder / "complete").exists():
        if shutil.which("micromamba") is None:
            sys.exit("install micromamba, or give --python one that has PyTorch's build for CPUs")
        print(f"installing PyTorch in {folder}", file=sys.stderr)
        output_of(["micromamba", "create", "-y", "-p", folder, "-c", "conda-forge", *PEER_PACKAGES])
        output_of([folder / "bin/python", "-m", "pip", "install", "transformers", "peft"])
        (folder / "complete").touch()
    return folder / "bin/python"


@dataclass(frozen=True)
class Setup:
    """What both sides run on."""

    device: str
    ranks: int
    data: Path
    python: Path
    deadline: float = math.inf  # By `time.monotonic`.
    is_small: bool = False  # For a rehearsal.


def setting(key: str, path: Path) -> str:
    text = str(path.absolute()).replace("${", "$${")
    return f"{key}={json.dumps(text, ensure_ascii=False)}"


def data_settings(folder: Path, split: str) -> list[str]:
    name = "train" if split == "train" else "t10k"
    return [
        setting(f"data.{split}.inputs", folder / f"{name}-images-idx3-ubyte.gz"),
        setting(f"data.{split}.targets", folder / f"{name}-labels-idx1-ubyte.gz"),
    ]


def config_of(workload: str) -> Path:
    return CONFIGS / ("gpu" if workload in GPU_WORKLOADS else "") / f"{workload}.yaml"


def tutti_command(workload: str, steps: int, setup: Setup, folder: Path) -> Command:
    overrides = [
        f"device={setup.device}",
        f"train.steps={WARMUP_STEPS + steps}",
        "train.threads=1",
        "checkpoint.every=1000000",
        setting("output", folder),
    ]
    if workload in ON_FASHION_MNIST:
        overrides += data_settings(setup.data, "train")
    if setup.is_small:
        overrides += SMALL.get(workload, [])
    binding = UNBOUND if setup.device == "cuda" else []
    # One rank is not bound to a core, so that it can use several.
    launcher: Command = [*MPIRUN, *binding, "-n", str(setup.ranks)] if setup.ranks > 1 else []
    return [*launcher, TUTTI, "train", config_of(workload), *overrides]


def run_tutti(workload: str, steps: int, setup: Setup, *settings: str) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "run"
        launched = time.time()
        command = [*tutti_command(workload, steps, setup, folder), *settings]
        output_of(command, deadline=setup.deadline)
        summary = json.loads((folder / "summary.json").read_text())
    return Result(
        summary["samples_per_second"],
        summary["peak_rss_bytes"] / 2**20,
        summary["first_step_unix_time"] - launched,
    )


def run_peer(workload: str, steps: int, setup: Setup, form: str) -> Result:
    """A form is `eager` or `compiled`, and may end in `+bf16`."""
    torchrun = [
        "-m",
        "torch.distributed.run",
        f"--nproc-per-node={setup.ranks}",
        "--master-addr=127.0.0.1",
    ]
    options = [workload, f"--steps={steps}", f"--warmup={WARMUP_STEPS}"]
    options += [f"--device={setup.device}", f"--data={setup.data}"]
    if workload in CHANNELS_LAST:
        options.append("--channels-last")
    if "compiled" in form:
        options.append("--compile")
    if "bf16" in form:
        options.append("--bf16")
    if setup.is_small:
        options.append("--small")
    command: Command = [setup.python, *torchrun, ROOT / "bench/peer_ddp.py", *options]
    output = output_of(command, PEER_ENVIRONMENT, setup.deadline)
    # Gloo's greetings may come before or after.
    report, _ = json.JSONDecoder().raw_decode(output, output.index("{"))
    return Result(
        report["samples_per_s"], max(report["peak_rss_mib"]), report["launch_to_first_step_s"]
    )


def with_gpu_memory(run: Callable[[], Result]) -> Result:
    """The peak is that of the fullest GPU, sampled five times a second, and not the host's."""
    query = ["--query-gpu=memory.used", "--format=csv,noheader,nounits", "--loop-ms=200"]
    with tempfile.TemporaryFile("w+") as samples:
        sampler = subprocess.Popen(["nvidia-smi", *query], stdout=samples, text=True)
        try:
            result = run()
        finally:
            stop(sampler)
        samples.seek(0)
        return replace(result, peak_mib=max(map(float, samples)))


def print_heading() -> None:
    print(
        f"| {'workload, against':<36} | {'measure':<23} | {'tutti':>9} | {'PyTorch':>9} | ratio |"
    )
    print(f"| {'-' * 36} | {'-' * 23} | --------: | --------: | ----: |", flush=True)


def steps_of(workload: str, setup: Setup) -> int:
    return STEPS.get(workload, DEFAULT_STEPS) * (GPU_STEP_FACTOR if setup.device == "cuda" else 1)


def compare(
    workload: str, steps: int | None, repeats: int, setup: Setup, form: str, precision: str = ""
) -> float:
    """Prints a workload's rows against one form, and returns the ratio of the rates."""
    steps = steps or steps_of(workload, setup)
    settings = [f"train.precision={precision}"] if precision else []
    ours: list[Result] = []
    theirs: list[Result] = []
    for _ in range(repeats):
        for results, run in [
            (ours, partial(run_tutti, workload, steps, setup, *settings)),
            (theirs, partial(run_peer, workload, steps, setup, form)),
        ]:
            results.append(with_gpu_memory(run) if setup.device == "cuda" else run())
    name = f"{workload} {precision}".strip() + f", {form}"
    ratios: list[float] = []
    for index, measure in enumerate(MEASURES):
        tutti, peer = (
            statistics.median(astuple(r)[index] for r in side) for side in (ours, theirs)
        )
        digits = 2 if min(tutti, peer) < 100 else 0
        cells = f"{tutti:>9,.{digits}f} | {peer:>9,.{digits}f} | {tutti / peer:>5.2f}"
        print(f"| {name:<36} | {measure:<23} | {cells} |", flush=True)
        ratios.append(tutti / peer)
    return ratios[0]


def compare_with_best(
    workload: str, steps: int | None, repeats: int, setup: Setup, compiles: bool
) -> dict[str, float]:
    """By precision. The GPUs' workloads have only the one of their configs."""
    ways = ["eager", "compiled"] if compiles else ["eager"]
    forms = [way + "+bf16" for way in ways] if workload not in GPU_WORKLOADS else []
    trial = math.ceil((steps or steps_of(workload, setup)) / 3)
    rates = {f: run_peer(workload, trial, setup, f).samples_per_second for f in ways + forms}
    allowed = {"fp32": ways, "mixed": ways + forms} if forms else {"": ways}
    return {
        precision: compare(
            workload, steps, repeats, setup, max(own, key=rates.__getitem__), precision
        )
        for precision, own in allowed.items()
    }


def print_means(ratios: list[dict[str, float]]) -> None:
    print()
    for precision in PRECISIONS:
        if own := [each[precision] for each in ratios if precision in each]:
            mean = statistics.geometric_mean(own)
            print(f"{precision}: geometric mean {mean:.2f}, least {min(own):.2f}")


def parse_arguments() -> argparse.Namespace:
    known = WORKLOADS + GPU_WORKLOADS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, help=f"of {', '.join(known)}")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--eager", action="store_true", help="leave out torch.compile")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3, help="runs of each side (default 3)")
    parser.add_argument("--steps", type=int, help="timed steps a run (default: by workload)")
    parser.add_argument("--python", type=Path, help="one with PyTorch (default: install it)")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.workloads if name not in known]:
        parser.error(f"{CONFIGS} has no workload '{unknown[0]}'; choose from {', '.join(known)}")
    for name in ("ranks", "repeats", "steps"):
        if (count := getattr(arguments, name)) is not None and count < 1:
            parser.error(f"--{name} must be at least 1")
    if arguments.device == "cuda" and not arguments.python:
        parser.error("--device cuda needs --python, one that has PyTorch's build for CUDA")
    if arguments.python and not os.access(arguments.python, os.X_OK):
        parser.error(f"--python: {arguments.python} is not a program")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    setup = Setup(arguments.device, arguments.ranks, DATA, arguments.python or install_peer())
    subprocess.run([ROOT / "scripts/setup", "data"], check=True)
    subprocess.run([ROOT / "scripts/build"], stdout=sys.stderr, check=True)

    print(f"Medians of {arguments.repeats} runs on {arguments.ranks} ranks\n")
    print_heading()
    how = (arguments.steps, arguments.repeats, setup, not arguments.eager)
    print_means([compare_with_best(workload, *how) for workload in arguments.workloads])


if __name__ == "__main__":
    try:
        main()
    except RunError as error:
        sys.exit(str(error))
