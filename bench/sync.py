#!/usr/bin/env python3
"""Measures the settings of `sync` on two hosts, and prints the tables of docs/synchronisation.md.

accuracy    what each setting costs `mlp` in accuracy, and saves in traffic
language    the same for the loss of the small GPT
speed       `cnn` over a slow link, beside the prediction of `tutti check` and PyTorch's hooks
overlap     what sending during backward gains
projection  predicted steps of `cnn` for many ranks; this alone needs no root
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from compare import PEER_ENVIRONMENT, install_peer
from namespaces import DEADLINE_SECONDS, INTERFACE, Command, run
from two_hosts import ROOT, Hosts, Training, two_hosts

MLP = ROOT / "configs/fashion_mnist_mlp.yaml"
GPT = ROOT / "configs/models/gpt.yaml"
CNN = ROOT / "configs/bench/cnn.yaml"
FULL = "{mode: full}"
ACCURACY_SETTINGS = (
    FULL,
    "{compression: fp16}",
    "{mode: partial, parts: 8}",
    "{mode: local, period: 32}",
    "{mode: diloco, period: 32}",
    "{compression: 2bit}",
    "{compression: topk, ratio: 0.01}",
    "{compression: powersgd, rank: 2}",
    "{mode: local, compression: powersgd, rank: 8}",
    "{mode: sparseloco}",
)
SPEED_SETTINGS = (
    FULL,
    "{compression: fp16}",
    "{compression: powersgd}",
    "{mode: partial, delay: 4, compression: fp16}",
    "{mode: local}",
)
PEER_HOOKS = {
    "no hook": [],
    "fp16": ["--hook=fp16"],
    "PowerSGD, rank 4": ["--hook=powersgd", "--bucket-mb=100"],
}
CNN_EPOCH = (
    "train={steps: null, epochs: 1}",
    "schedule.name=cosine",
    "eval.every=78",
    "log.every=78",
)
FASHION_MNIST_TEST = {
    "format": "idx",
    "inputs": "/usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz",
    "targets": "/usr/share/datasets/fashion-mnist/t10k-labels-idx1-ubyte.gz",
}


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*titles: str) -> None:
    row(*titles)
    row("---", *["--:"] * (len(titles) - 1))


def accuracy(hosts: Hosts, config: Path, settings: Sequence[str], seeds: int) -> None:
    metric, form = ("accuracy", ".2%") if config == MLP else ("loss", ".4f")
    header("`sync`", metric, "KB a step", "less traffic")
    full_bytes = 0.0
    for setting in settings:
        overrides = (f"sync={setting}", "eval.every=1000000")
        runs = [hosts.train(config, *overrides, f"seed={seed}") for seed in range(seeds)]
        # A run of one step has the same start-up, evaluation and checkpoint.
        fixed = hosts.train(config, *overrides, "train.steps=1").interface_bytes
        total = statistics.mean(training.interface_bytes for training in runs)
        each = (total - fixed) / (runs[0].summary["steps"] - 1) / 2
        full_bytes = full_bytes or each
        score = statistics.mean(training.summary["eval"][metric] for training in runs)
        row(f"`{setting}`", format(score, form), f"{each / 1e3:,.1f}", f"{full_bytes / each:.1f}x")


def peer_speed(hosts: Hosts, python: Path, options: list[str]) -> float:
    environment = (
        os.environ
        | PEER_ENVIRONMENT
        | {
            "GLOO_SOCKET_IFNAME": INTERFACE,
            "MASTER_ADDR": hosts.addresses[0],
            "MASTER_PORT": "29500",
            "WORLD_SIZE": "2",
        }
    )
    command: Command = [
        python,
        ROOT / "bench/peer_ddp.py",
        "cnn",
        "--channels-last",
        "--steps=60",
        *options,
    ]
    ranks = [
        subprocess.Popen(
            hosts.on(rank, command),
            env=environment | {"RANK": str(rank)},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        output = ranks[0].communicate(timeout=DEADLINE_SECONDS)[0]
    finally:
        for process in ranks:
            process.kill()
            process.wait()
    return float(json.loads(output.splitlines()[-1])["samples_per_s"])


def predictions(report: str) -> dict[str, float]:
    """Samples a second, by setting."""
    rows = re.findall(r"^  (\{.*\}) +[\d.]+ +(\d+) ", report, re.MULTILINE)
    return {FULL if name == "{compression: none}" else name: float(speed) for name, speed in rows}


def plot(runs: dict[str, Training], megabits: float, path: Path) -> None:
    curves = {
        name: [
            (step["samples"] / step["samples_per_second"], 100 * test["accuracy"])
            for step, test in zip(training.metrics[::2], training.metrics[1::2], strict=True)
        ]
        for name, training in runs.items()
    }
    environment = Path(run([ROOT / "scripts/venv", ROOT / "bench/plot-requirements.txt"]).strip())
    title = f"cnn, one epoch, 2 ranks, {megabits:g} Mbit/s"
    run([environment / "bin/python", ROOT / "bench/plot.py", title, json.dumps(curves), path])


def speed(
    hosts: Hosts, settings: list[str], megabits: float, python: Path, picture: Path | None
) -> None:
    overrides = (*CNN_EPOCH, f"data.eval={json.dumps(FASHION_MNIST_TEST)}")
    runs = {"no limit": hosts.train(CNN, *overrides)}
    hosts.throttle(megabits)
    predicted = predictions(hosts.tutti("check", CNN))
    header("`sync`", "accuracy", "samples/s", "of no limit", "predicted")
    for name in ("no limit", *settings):
        if name not in runs:
            runs[name] = hosts.train(CNN, *overrides, f"sync={name}")
        summary = runs[name].summary
        share = summary["samples_per_second"] / runs["no limit"].summary["samples_per_second"]
        row(
            f"`{name}`" if name in settings else f"`{FULL}`, no limit",
            f"{summary['eval']['accuracy']:.2%}",
            f"{summary['samples_per_second']:,.0f}",
            f"{share:.0%}",
            f"{predicted[name]:,.0f}" if name in predicted else "",
        )
    for name, options in PEER_HOOKS.items():
        row(f"PyTorch DDP, {name}", "", f"{peer_speed(hosts, python, options):,.0f}", "", "")
    if picture:
        plot(runs, megabits, picture)


def overlap(hosts: Hosts, megabits: float, repeats: int) -> None:
    hosts.throttle(megabits)
    times: dict[str, list[float]] = {"true": [], "false": []}
    for _ in range(repeats):
        for flag, own in times.items():
            training = hosts.train(CNN, f"sync.overlap={flag}", "train.steps=64")
            own.append(128e3 / training.summary["samples_per_second"])
    header("`sync.overlap`", f"ms a step at {megabits:g} Mbit/s")
    for flag, own in times.items():
        row(f"`{flag}`", f"{statistics.median(own):.1f}")


def projection(megabits: float) -> None:
    counts = (8, 64, 256, 1024)
    columns = []
    for ranks in counts:
        options = ["-n", str(ranks), "--link", str(megabits), f"train.batch_size={64 * ranks}"]
        data = f"data.train={{format: synthetic, samples: {64 * ranks}}}"
        columns.append(predictions(run([ROOT / "build/bin/tutti", "check", CNN, *options, data])))
    header("`sync`", *(f"{ranks} ranks" for ranks in counts))
    for name in columns[0]:
        cells = (64e3 * ranks / column[name] for ranks, column in zip(counts, columns, strict=True))
        row(f"`{name}`", *(f"{milliseconds:,.0f}" for milliseconds in cells))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["accuracy", "language", "speed", "overlap", "projection"])
    parser.add_argument("--megabits", type=float, help="the link (default 100; for overlap 600)")
    parser.add_argument("--repeats", type=int, default=3, help="seeds, or runs (default 3)")
    parser.add_argument("--python", type=Path, help="one with PyTorch (default: install it)")
    parser.add_argument("--plot", type=Path, help="for speed: where to draw accuracy against time")
    parser.add_argument("--setting", action="append", help="a `sync` to measure")
    arguments = parser.parse_args()
    subprocess.run([ROOT / "scripts/setup", "data", "network"], check=True)
    subprocess.run([ROOT / "scripts/build"], stdout=sys.stderr, check=True)
    if arguments.what == "projection":
        projection(arguments.megabits or 100)
        return
    with two_hosts() as hosts:
        if arguments.what == "accuracy":
            accuracy(
                hosts,
                MLP,
                [FULL, *arguments.setting] if arguments.setting else ACCURACY_SETTINGS,
                arguments.repeats,
            )
        elif arguments.what == "language":
            settings = [FULL, *(arguments.setting or ["{mode: sparseloco}"])]
            accuracy(hosts, GPT, settings, arguments.repeats)
        elif arguments.what == "overlap":
            overlap(hosts, arguments.megabits or 600, arguments.repeats)
        else:
            speed(
                hosts,
                arguments.setting or list(SPEED_SETTINGS),
                arguments.megabits or 100,
                arguments.python or install_peer(),
                arguments.plot,
            )


if __name__ == "__main__":
    main()
