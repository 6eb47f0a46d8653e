#!/usr/bin/env python3
"""Trains each workload with tutti and with PyTorch DDP in turn, and prints medians and ratios.

A workload is a file in configs/bench/ and the model of the same name in peer_ddp.py. Both sides
run one thread a rank, and leave their first four steps out of the rate.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import astuple, dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CONFIGS = ROOT / "configs/bench"
WARMUP_STEPS = 4
# The other workloads' steps are long enough for DEFAULT_STEPS to last some seconds.
STEPS = {"mlp": 600, "cnn": 150}
DEFAULT_STEPS = 20
# Where PyTorch is faster in NHWC.
CHANNELS_LAST = {"cnn", "mobilenet_v2"}
# The build for CPUs: PyPI's loads CUDA's libraries, which add 300 MiB to each of its ranks.
PEER_PACKAGES = ("python=3.12", "pytorch-cpu=2.10", "torchvision")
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


def output_of(command: list[str | Path], environment: dict[str, str] | None = None) -> str:
    """Standard error is shown only if the command fails."""
    done = subprocess.run(
        command, env=os.environ | (environment or {}), capture_output=True, text=True
    )
    if done.returncode != 0:
        sys.exit(f"{done.stdout}{done.stderr}{command[0]} ended with status {done.returncode}")
    return done.stdout


def install_peer() -> Path:
    """The Python of an environment with PyTorch, which is made once, in the user's cache."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "tutti/peer"
    if not (folder / "complete").exists():
        if shutil.which("micromamba") is None:
            sys.exit("install micromamba, or give --python one that has PyTorch's build for CPUs")
        print(f"installing PyTorch in {folder}", file=sys.stderr)
        output_of(["micromamba", "create", "-y", "-p", folder, "-c", "conda-forge", *PEER_PACKAGES])
        (folder / "complete").touch()
    return folder / "bin/python"


def run_tutti(workload: str, ranks: int, steps: int) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "run"
        mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", str(ranks)]
        overrides = [
            f"train.steps={WARMUP_STEPS + steps}",
            "train.threads=1",
            f"output={json.dumps(str(folder), ensure_ascii=False)}",
        ]
        config = CONFIGS / f"{workload}.yaml"
        launched = time.time()
        output_of([*mpirun, ROOT / "build/bin/tutti", "train", config, *overrides])
        summary = json.loads((folder / "summary.json").read_text())
    return Result(
        summary["samples_per_second"],
        summary["peak_rss_bytes"] / 2**20,
        summary["first_step_unix_time"] - launched,
    )


def run_peer(python: Path, workload: str, ranks: int, steps: int) -> Result:
    torchrun = [
        "-m",
        "torch.distributed.run",
        f"--nproc-per-node={ranks}",
        "--master-addr=127.0.0.1",
    ]
    options = [workload, f"--steps={steps}", f"--warmup={WARMUP_STEPS}"]
    if workload in CHANNELS_LAST:
        options.append("--channels-last")
    output = output_of([python, *torchrun, ROOT / "bench/peer_ddp.py", *options], PEER_ENVIRONMENT)
    report = json.loads(output.splitlines()[-1])
    return Result(
        report["samples_per_s"], max(report["peak_rss_mib"]), report["launch_to_first_step_s"]
    )


def print_rows(workload: str, ours: list[Result], theirs: list[Result]) -> None:
    for index, measure in enumerate(MEASURES):
        tutti, peer = (
            statistics.median(astuple(r)[index] for r in side) for side in (ours, theirs)
        )
        digits = 2 if min(tutti, peer) < 100 else 0
        cells = f"{tutti:>9,.{digits}f} | {peer:>9,.{digits}f} | {tutti / peer:>5.2f}"
        print(f"| {workload:<12} | {measure:<23} | {cells} |", flush=True)


def parse_arguments() -> argparse.Namespace:
    known = sorted(config.stem for config in CONFIGS.glob("*.yaml"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=known, help=f"of {', '.join(known)}")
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
    if arguments.python and not os.access(arguments.python, os.X_OK):
        parser.error(f"--python: {arguments.python} is not a program")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    python = arguments.python or install_peer()
    subprocess.run([ROOT / "scripts/setup", "data"], check=True)
    subprocess.run([ROOT / "scripts/build"], stdout=sys.stderr, check=True)

    print(f"Medians of {arguments.repeats} runs on {arguments.ranks} ranks\n")
    print(f"| {'workload':<12} | {'measure':<23} | {'tutti':>9} | {'PyTorch':>9} | ratio |")
    print(f"| {'-' * 12} | {'-' * 23} | --------: | --------: | ----: |", flush=True)
    for workload in arguments.workloads:
        steps = arguments.steps or STEPS.get(workload, DEFAULT_STEPS)
        ours, theirs = [], []
        for _ in range(arguments.repeats):
            ours.append(run_tutti(workload, arguments.ranks, steps))
            theirs.append(run_peer(python, workload, arguments.ranks, steps))
        print_rows(workload, ours, theirs)


if __name__ == "__main__":
    main()
