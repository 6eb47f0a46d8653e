#!/usr/bin/env python3
"""Tries tutti on a GPU node, then times it against PyTorch, in three stages of under 8 minutes.

It neither builds nor downloads: run it in a built clone, or in a bundle made `--with-data`. All
that it finds is added to one file as it goes. A check that fails, or cannot run, does not stop the
others, but makes the exit status 1. With `--device cpu` it rehearses every check at a small size.
"""

import argparse
import contextlib
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import compare
from compare import MPIRUN, ROOT, TUTTI, UNBOUND, Command, RunError, Setup, output_of, setting

Check = Callable[[Setup, Path], None]

DEFAULT_CONFIG = ROOT / "configs/fashion_mnist.yaml"
BUNDLED_DATA = ROOT / "share/fashion-mnist"
# By the samples in an epoch: of all Fashion-MNIST, and of a bundle's part.
LEAST_ACCURACY = {60_000: 0.91, 12_000: 0.86}
# The names of generated kernels end in a fingerprint. The others are NVIDIA's.
OWN_KERNELS = "regex=_[0-9a-f]{32}"
SMALL_JOB = """\
model: {name: cnn, channels: [8, 16], hidden: [32]}
data: {train: {format: synthetic, samples: 256, shape: [1, 8, 8]}}
train: {batch_size: 16, threads: 1}
checkpoint: {every: 1000000000}
sync: {compression: fp16}
"""


def show(command: Command, setup: Setup) -> None:
    """Standard error holds the warnings of libraries that refuse a kernel."""
    print(output_of(command, None, setup.deadline, with_errors=True), end="")


def small_job(setup: Setup, folder: Path, name: str, *overrides: str) -> Command:
    config = folder / "small.yaml"
    config.write_text(SMALL_JOB)
    output = setting("output", folder / name)
    return [TUTTI, "train", config, f"device={setup.device}", output, *overrides]


def two_ranks(setup: Setup, command: Command) -> Command:
    """With one GPU, NCCL is told that the ranks are on two hosts. That tests results, not speed."""
    gpus = output_of(["nvidia-smi", "-L"], None, setup.deadline) if setup.device == "cuda" else ""
    if sum(line.startswith("GPU") for line in gpus.splitlines()) != 1:
        return [*MPIRUN, *UNBOUND, "-n", "2", *command]
    first, second = (
        ["-n", "1", "-x", f"NCCL_HOSTID=rank{rank}", "-x", "NCCL_SOCKET_IFNAME=lo", *command]
        for rank in range(2)
    )
    return [*MPIRUN, *UNBOUND, *first, ":", *second]


def need_data(setup: Setup) -> None:
    if not (setup.data / "train-images-idx3-ubyte.gz").exists():
        raise RunError(f"{setup.data} does not hold Fashion-MNIST; name its folder with --data")


def record_versions(setup: Setup, _: Path) -> None:
    for command in [TUTTI, MPIRUN[0]]:
        print(output_of([command, "--version"], None, setup.deadline).splitlines()[0])
    if setup.device == "cuda":
        show(["nvidia-smi"], setup)
    show([setup.python, ROOT / "bench/describe_device.py", setup.device], setup)


def selftest(setup: Setup, _: Path, ranks: int) -> None:
    command: Command = [TUTTI, "selftest", "--device", setup.device]
    show(two_ranks(setup, command) if ranks > 1 else command, setup)


def train_default_config(setup: Setup, folder: Path) -> None:
    need_data(setup)
    overrides = [f"device={setup.device}", setting("output", folder / "default"), "log.every=500"]
    for split in ["train", "eval"]:
        overrides += compare.data_settings(setup.data, split)
    show([TUTTI, "train", DEFAULT_CONFIG, *overrides], setup)
    summary = json.loads((folder / "default/summary.json").read_text())
    least = LEAST_ACCURACY[summary["samples"] // 3]
    if summary["eval"]["accuracy"] < least:
        raise RunError(f"the accuracy should be at least {least:.0%}")


def check_bf16(setup: Setup, _: Path, model: str) -> None:
    options = [model, f"--device={setup.device}", *["--small"] * setup.is_small]
    show([setup.python, ROOT / "bench/bf16_steps.py", *options], setup)


def ranks_of(mpirun: subprocess.Popen[str]) -> list[int]:
    lists = Path(f"/proc/{mpirun.pid}/task").glob("*/children")
    return [int(child) for children in lists for child in children.read_text().split()]


def lose_a_rank(setup: Setup, folder: Path, number: signal.Signals) -> None:
    """mpirun notices a killed rank. A stopped one is left to the collectives' deadline."""
    job = small_job(setup, folder, number.name, "train.steps=100000000", "sync.timeout=10s")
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
        raise RunError(f"the job did not report the loss:\n{log.read_text()[-2000:]}")
    if setup.device == "cuda" and not any(line.startswith("NCCL") for line in lines):
        raise RunError("NCCL did not carry the data")


def sanitize(setup: Setup, folder: Path, tool: str) -> None:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    sanitizer = shutil.which("compute-sanitizer") or shutil.which(toolkit / "bin/compute-sanitizer")
    command: Command = []
    if setup.device != "cuda":
        print("the sanitizer needs a GPU, so its job runs without it")
    elif sanitizer is None:
        raise RunError("there is no compute-sanitizer, on PATH or under CUDA_HOME")
    else:
        # A bundle's tutti is a script that starts the program.
        command = [sanitizer, "--tool", tool, "--error-exitcode", "1", "--target-processes", "all"]
        command += ["--kernel-name", OWN_KERNELS] if tool == "racecheck" else []
    show([*command, *small_job(setup, folder, tool, "train.steps=4")], setup)


def time_workloads(setup: Setup, _: Path, workloads: list[str], compiled: bool) -> None:
    if compare.ON_FASHION_MNIST & set(workloads):
        need_data(setup)
    compare.print_heading()
    for workload in workloads:
        compare.compare(
            workload, 2 if setup.is_small else None, 1, setup, "compiled" if compiled else "eager"
        )


def profile(setup: Setup, folder: Path, workload: str) -> None:
    job = compare.tutti_command(workload, 2, setup, folder / workload)
    show([*job, "profile.steps=[5, 6]"], setup)


# The most telling checks come first, and each has its most seconds.
STAGES: dict[str, dict[str, tuple[int, Check]]] = {
    "results": {
        "versions": (30, record_versions),
        "selftest": (90, partial(selftest, ranks=1)),
        "default-config": (45, train_default_config),
        "gpt2-bf16": (75, partial(check_bf16, model="gpt2")),
        "resnet50-bf16": (75, partial(check_bf16, model="resnet50")),
        "two-ranks": (70, partial(selftest, ranks=2)),
        "killed-rank": (30, partial(lose_a_rank, number=signal.SIGKILL)),
        "stopped-rank": (40, partial(lose_a_rank, number=signal.SIGSTOP)),
    },
    "speed": {
        "gpt2-profile": (45, partial(profile, workload="gpt2")),
        "resnet50-profile": (45, partial(profile, workload="resnet50")),
        "gpt2": (170, partial(time_workloads, workloads=["gpt2"], compiled=True)),
        "resnet50": (195, partial(time_workloads, workloads=["resnet50"], compiled=True)),
    },
    "rest": {
        "memcheck": (90, partial(sanitize, tool="memcheck")),
        "racecheck": (90, partial(sanitize, tool="racecheck")),
        "eager": (90, partial(time_workloads, workloads=["cnn", "mlp"], compiled=False)),
        "compiled": (150, partial(time_workloads, workloads=["cnn", "mlp"], compiled=True)),
    },
}
CHECKS = {name: check for stage in STAGES.values() for name, check in stage.items()}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    names = "; ".join(f"{stage}: {', '.join(checks)}" for stage, checks in STAGES.items())
    parser.add_argument("names", nargs="*", default=STAGES, help=f"stages or checks ({names})")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    data = BUNDLED_DATA if BUNDLED_DATA.exists() else compare.DATA
    parser.add_argument("--data", type=Path, default=data, help="Fashion-MNIST's folder")
    parser.add_argument("--python", type=Path, default=sys.executable, help="one with PyTorch")
    parser.add_argument("--output", type=Path, default="first_run.md", help="the file to add to")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in STAGES | CHECKS]:
        parser.error(f"there is no stage or check '{unknown[0]}'; choose from {names}")
    if not TUTTI.exists():
        parser.error(f"there is no {TUTTI}; run scripts/build first")
    if arguments.output.is_dir():
        parser.error(f"--output takes a file, and {arguments.output} is a folder")
    return arguments


def attempt(check: Check, setup: Setup) -> tuple[bool, str]:
    """Whether a check passes, and all that it prints. Not even a fault in this script escapes."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()) as said:
        try:
            check(setup, Path(folder))
        except Exception as error:
            print(error if isinstance(error, RunError | OSError) else traceback.format_exc())
            return False, said.getvalue()
    return True, said.getvalue()


def main() -> int:
    arguments = parse_arguments()
    is_rehearsal = arguments.device == "cpu"
    setup = Setup(arguments.device, 1, arguments.data, arguments.python, is_small=is_rehearsal)
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    headings = []
    for given in arguments.names:
        checks = STAGES.get(given) or {given: CHECKS[given]}
        # What one check leaves of its time goes to the next.
        deadline = time.monotonic()
        for name, (seconds, check) in checks.items():
            start, deadline = time.monotonic(), deadline + seconds
            has_passed, said = attempt(check, replace(setup, deadline=deadline))
            verdict = "ok" if has_passed else "FAILED"
            headings.append(
                f"{verdict}: {name} on {setup.device} ({time.monotonic() - start:.0f} s)"
            )
            section = f"## {headings[-1]}\n\n```\n{said}```\n"
            print(section, flush=True)
            with arguments.output.open("a") as file:
                print(section, file=file)
    print(*headings, sep="\n")
    return int(any(heading.startswith("FAILED") for heading in headings))


if __name__ == "__main__":
    sys.exit(main())
