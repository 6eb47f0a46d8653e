#!/usr/bin/env python3
"""Tries tutti on a GPU node, then times it against PyTorch, eager and compiled.

It takes under 8 minutes, and neither builds nor downloads: run it in a built clone or an unpacked
bundle. A check that fails does not stop the others, but makes the exit status 1.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import compare
from compare import MPIRUN, ROOT, TUTTI, Command, RunError, Setup, output_of, setting

TOTAL_SECONDS = 465
LEAST_ACCURACY = 0.91
DEFAULT_CONFIG = ROOT / "configs/fashion_mnist.yaml"
SMALL_JOB = """\
model: {name: cnn, channels: [8, 16], hidden: [32]}
data: {train: {format: synthetic, samples: 256, shape: [1, 8, 8]}}
train: {batch_size: 16, threads: 1}
checkpoint: {every: 1000000000}
sync: {compression: fp16}
"""


class SkipError(Exception):
    """This machine lacks what a check needs."""


def small_job(setup: Setup, folder: Path, name: str, *overrides: str) -> Command:
    config = folder / "small.yaml"
    config.write_text(SMALL_JOB)
    output = setting("output", folder / name)
    return [TUTTI, "train", config, f"device={setup.device}", output, *overrides]


def two_ranks(setup: Setup, command: Command) -> Command:
    """With one GPU, NCCL is told that the ranks are on two hosts. That tests results, not speed."""
    gpus = output_of(["nvidia-smi", "-L"], None, setup.deadline) if setup.device == "cuda" else ""
    if sum(line.startswith("GPU") for line in gpus.splitlines()) != 1:
        return [*MPIRUN, "-n", "2", *command]
    first, second = (
        ["-n", "1", "-x", f"NCCL_HOSTID=rank{rank}", "-x", "NCCL_SOCKET_IFNAME=lo", *command]
        for rank in range(2)
    )
    return [*MPIRUN, *first, ":", *second]


def need_data(setup: Setup) -> None:
    if not (setup.data / "train-images-idx3-ubyte.gz").exists():
        raise SkipError(f"{setup.data} does not hold Fashion-MNIST; name its folder with --data")


def need_pytorch(setup: Setup) -> None:
    finding = "import importlib.util as u; print(u.find_spec('torch') is not None)"
    if output_of([setup.python, "-c", finding], None, setup.deadline).strip() != "True":
        raise SkipError(f"{setup.python} has no PyTorch; name one that has with --python")


def record_versions(setup: Setup, folder: Path) -> None:
    for command in [TUTTI, MPIRUN[0]]:
        print(output_of([command, "--version"], None, setup.deadline).splitlines()[0])
    if setup.device == "cuda":
        print(output_of(["nvidia-smi"], None, setup.deadline))
        (folder / "nvidia-smi.txt").write_text(
            output_of(["nvidia-smi", "-q"], None, setup.deadline)
        )
    need_pytorch(setup)
    describe: Command = [setup.python, ROOT / "bench/describe_device.py", setup.device, folder]
    print(output_of(describe, None, setup.deadline), end="")


def selftest(setup: Setup, _: Path, ranks: int) -> None:
    command: Command = [TUTTI, "selftest", "--device", setup.device]
    print(output_of(two_ranks(setup, command) if ranks > 1 else command, None, setup.deadline))


def train_default_config(setup: Setup, folder: Path) -> None:
    need_data(setup)
    overrides = [f"device={setup.device}", setting("output", folder / "default")]
    for split in ["train", "eval"]:
        overrides += compare.data_settings(setup.data, split)
    output_of([TUTTI, "train", DEFAULT_CONFIG, *overrides], None, setup.deadline)
    summary = json.loads((folder / "default/summary.json").read_text())
    accuracy = summary["eval"]["accuracy"]
    print(f"accuracy {accuracy:.2%}, {summary['samples_per_second']:,.0f} samples/s")
    if accuracy < LEAST_ACCURACY:
        raise RunError(f"the accuracy should be at least {LEAST_ACCURACY:.0%}")


def ranks_of(mpirun: subprocess.Popen[str]) -> list[int]:
    lists = Path(f"/proc/{mpirun.pid}/task").glob("*/children")
    return [int(child) for children in lists for child in children.read_text().split()]


def lose_a_rank(setup: Setup, folder: Path, number: signal.Signals) -> None:
    """mpirun notices a killed rank. A stopped one is left to the collectives' deadline."""
    job = small_job(setup, folder, number.name, "train.steps=100000000", "sync.timeout=15s")
    log = folder / f"{number.name}.log"
    with log.open("w") as file:
        mpirun = subprocess.Popen(two_ranks(setup, job), stdout=file, stderr=file, text=True)

    def wait_until(condition: Callable[[], bool], failure: str) -> None:
        while not condition():
            if time.monotonic() > setup.deadline:
                raise RunError(f"{log.read_text()[-2000:]}{failure}")
            time.sleep(0.1)

    try:
        wait_until(lambda: "step 100/" in log.read_text() or mpirun.poll() is not None, "no steps")
        if mpirun.poll() is not None:
            raise RunError(log.read_text())
        os.kill(ranks_of(mpirun)[-1], number)
        lost = time.monotonic()
        wait_until(lambda: mpirun.poll() is not None, "the job did not end")
    finally:
        compare.stop(mpirun)
    lines = log.read_text().splitlines()
    print(*(line for line in lines if line.startswith("tutti") or "carries" in line), sep="\n")
    print(f"the job ended {time.monotonic() - lost:.1f} s later, with status {mpirun.returncode}")
    if mpirun.returncode == 0 or (number == signal.SIGSTOP and "sync.timeout" not in str(lines)):
        raise RunError(f"the job did not report the loss; see {log}")
    if setup.device == "cuda" and not any(line.startswith("NCCL") for line in lines):
        raise SkipError("NCCL did not carry the data")


def sanitize(setup: Setup, folder: Path, tool: str) -> None:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    sanitizer = shutil.which("compute-sanitizer") or shutil.which(toolkit / "bin/compute-sanitizer")
    if setup.device != "cuda" or sanitizer is None:
        raise SkipError("it needs a GPU and compute-sanitizer")
    job = small_job(setup, folder, tool, "train.steps=4")
    command: Command = [sanitizer, "--tool", tool, "--error-exitcode", "1"]
    # A bundle's tutti is a script that starts the program.
    command += ["--target-processes", "all", *job]
    print(output_of(command, None, setup.deadline), end="")


def time_workloads(setup: Setup, _: Path, workloads: list[str], compiled: bool) -> None:
    need_data(setup)
    need_pytorch(setup)
    compare.print_heading()
    for workload in workloads:
        compare.compare(workload, None, 1, setup, compiled)


# Each has its most seconds. Few need them all, and together they get TOTAL_SECONDS.
CHECKS: dict[str, tuple[int, Callable[[Setup, Path], None]]] = {
    "versions": (30, record_versions),
    "selftest": (180, partial(selftest, ranks=1)),
    "default-config": (120, train_default_config),
    "two-ranks": (90, partial(selftest, ranks=2)),
    "killed-rank": (45, partial(lose_a_rank, number=signal.SIGKILL)),
    "stopped-rank": (60, partial(lose_a_rank, number=signal.SIGSTOP)),
    "memcheck": (40, partial(sanitize, tool="memcheck")),
    "racecheck": (40, partial(sanitize, tool="racecheck")),
    "eager": (120, partial(time_workloads, workloads=["cnn", "mlp"], compiled=False)),
    "compiled": (240, partial(time_workloads, workloads=["cnn", "mlp"], compiled=True)),
    "resnet50": (300, partial(time_workloads, workloads=["resnet50"], compiled=True)),
    "gpt2": (300, partial(time_workloads, workloads=["gpt2"], compiled=True)),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", default=CHECKS, help=f"of {', '.join(CHECKS)}")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--data", type=Path, default=compare.DATA, help="Fashion-MNIST's folder")
    parser.add_argument("--python", type=Path, default=sys.executable, help="one with PyTorch")
    parser.add_argument("--output", type=Path, default="runs/first_run", help="a new folder")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.checks if name not in CHECKS]:
        parser.error(f"there is no check '{unknown[0]}'; choose from {', '.join(CHECKS)}")
    if not TUTTI.exists():
        parser.error(f"there is no {TUTTI}; run scripts/build first")
    if arguments.output.exists():
        parser.error(f"{arguments.output} exists already; delete it, or give another --output")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    arguments.output.mkdir(parents=True)
    setup = Setup(arguments.device, 1, arguments.data, arguments.python)
    end = time.monotonic() + TOTAL_SECONDS
    verdicts = []
    for name in arguments.checks:
        seconds, check = CHECKS[name]
        print(f"\n## {name}\n", flush=True)
        start, verdict = time.monotonic(), "ok"
        try:
            check(replace(setup, deadline=min(end, start + seconds)), arguments.output)
        except (SkipError, RunError, OSError) as error:
            verdict = "skipped" if isinstance(error, SkipError) else "FAILED"
            print(f"{verdict}: {error}")
        verdicts.append(f"{verdict:<8}{name} ({time.monotonic() - start:.0f} s)")
    print("\n## summary\n", *verdicts, sep="\n")
    return int(any(verdict.startswith("FAILED") for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
