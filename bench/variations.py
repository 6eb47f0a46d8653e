#!/usr/bin/env python3
"""Compares tutti with itself: over ranks and threads, imported from ONNX, and over model depth.

Each table has medians of runs in turn.
"""

import argparse
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from compare import (
    DATA,
    DEFAULT_STEPS,
    ROOT,
    STEPS,
    TUTTI,
    WORKLOADS,
    Command,
    Result,
    RunError,
    Setup,
    config_of,
    install_peer,
    output_of,
    run_tutti,
    setting,
)

REPEATS = 3


def rates(*runs: Callable[[], Result]) -> list[float]:
    rounds = [[run().samples_per_second for run in runs] for _ in range(REPEATS)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def runner(workload: str, setup: Setup, *settings: str) -> Callable[[], Result]:
    return partial(run_tutti, workload, STEPS.get(workload, DEFAULT_STEPS), setup, *settings)


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_heading(*names: str) -> None:
    print()
    print_row(*names)
    print_row("---", *["---:"] * (len(names) - 1))


def scaling(workloads: list[str], setup: Setup) -> None:
    """Against twice the rate of one rank with one thread, at the same batch a rank."""
    print_heading("workload", "one rank, samples/s", "two ranks", "two threads")
    for workload in workloads:
        batch = re.findall(r"batch_size: (\d+)", config_of(workload).read_text()) or [128]
        half = f"train.batch_size={int(batch[0]) // 2}"
        alone = replace(setup, ranks=1)
        one, *doubled = rates(
            runner(workload, alone, half),
            runner(workload, setup),
            runner(workload, alone, half, "train.threads=2"),
        )
        print_row(workload, f"{one:,.1f}", *(f"{rate / (2 * one):.0%}" for rate in doubled))


def parameters_of(workload: str, *settings: str) -> list[str]:
    report = output_of([TUTTI, "check", config_of(workload), "device=cpu", *settings])
    return re.findall(r"parameters: .*", report)


def imported(workloads: list[str], setup: Setup) -> None:
    """The files are PyTorch's exports of the peer's models."""
    print_heading("workload", "built in, samples/s", "imported", "ratio")
    for workload in workloads:
        with tempfile.TemporaryDirectory() as scratch:
            model = Path(scratch) / "model.onnx"
            output_of([setup.python, ROOT / "bench/peer_ddp.py", workload, "--export", model])
            settings = ["model.name=onnx", setting("model.onnx", model)]
            if parameters_of(workload, *settings) != parameters_of(workload):
                raise RunError(f"the imported {workload} does not train as many parameters")
            own, foreign = rates(runner(workload, setup), runner(workload, setup, *settings))
        print_row(workload, f"{own:,.1f}", f"{foreign:,.1f}", f"{foreign / own:.2f}")


def compiling(_: list[str], __: Setup) -> None:
    """`tutti check` builds the model and compiles its step."""
    print_heading("model", "kernels", "seconds", "ms a kernel")
    models = [("resnet18", "ResNet", depth) for depth in (50, 101, 152)]
    models += [("gpt", "GPT", depth) for depth in (12, 24, 48)]
    for workload, name, depth in models:
        command: Command = [TUTTI, "check", config_of(workload), f"model.depth={depth}"]
        seconds = []
        for _repeat in range(REPEATS):
            start = time.monotonic()
            report = output_of([*command, "device=cpu", "train.threads=1"])
            seconds.append(time.monotonic() - start)
        kernels = int(re.findall(r"in (\d+) kernels", report)[0])
        median = statistics.median(seconds)
        print_row(f"{name}-{depth}", kernels, f"{median:.2f}", f"{median / kernels * 1e3:.2f}")


TABLES = {"scaling": scaling, "imported": imported, "compiling": compiling}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS)
    parser.add_argument("--python", type=Path, help="one with PyTorch (default: install it)")
    arguments = parser.parse_args()
    needs_peer = arguments.table == "imported" and not arguments.python
    python = install_peer() if needs_peer else arguments.python
    TABLES[arguments.table](arguments.workloads, Setup("cpu", 2, DATA, python))


if __name__ == "__main__":
    try:
        main()
    except RunError as error:
        sys.exit(str(error))
