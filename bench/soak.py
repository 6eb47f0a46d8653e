#!/usr/bin/env python3
"""Kills, freezes and cuts off random ranks of one launched job on three hosts, again and again.

The job must finish with the same bits as an undisturbed one. This prints how long it took to name
each kind of fault and to train again. It needs root, for network namespaces.
"""

import argparse
import json
import os
import random
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from namespaces import Network, network_of

TUTTI = Path(__file__).resolve().parents[1] / "build/bin/tutti"
HOSTS = 3
FAULTS = ("kill", "freeze", "cut")
STEPS_BETWEEN_FAULTS = 150
PATIENCE_SECONDS = 180
CONFIG = """
device: cpu
model: {name: mlp, hidden: [32], dropout: 0.1, batch_norm: true}
data: {train: {format: synthetic, samples: 1000, shape: [16]}}
optimizer: {name: adamw}
schedule: cosine
sync: {compression: topk, ratio: 0.25}
train: {batch_size: 48, threads: 1}
checkpoint: {every: 25}
log: {every: 5}
launch: {min_ranks: 3, max_restarts: unlimited}
"""


class Launch:
    def __init__(self, network: Network, folder: Path, name: str, launch: list[str]) -> None:
        self.run, self.log = folder / name, folder / f"{name}.log"
        (folder / "job.yaml").write_text(CONFIG)
        (folder / "hosts").write_text("\n".join(network.addresses))
        command: list[str | Path] = [*launch, f"output={name}"]
        command += [f"launch.remote_shell=[{network.agent}]", "--hostfile", "hosts"]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(network.on(0, command), cwd=folder, stderr=log)

    def wait_until(self, condition: Callable[[], bool]) -> float:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            if self.process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"{self.log.read_text()[-4000:]}the job has ended too soon, or hangs")
            time.sleep(0.005)
        return time.monotonic()

    def since(self, mark: int) -> str:
        with self.log.open() as log:
            log.seek(mark)
            return log.read()

    def step_since(self, mark: int) -> int:
        return max(map(int, re.findall(r"^step (\d+)/", self.since(mark), re.M)), default=0)

    def process_of(self, rank: int) -> int:
        text = (self.run / f"logs/rank-{rank}.log").read_text()
        return int(re.findall(r"^rank \d+ of \d+ on \S+, process (\d+)$", text, re.M)[-1])

    def weights(self) -> bytes:
        if self.process.wait(PATIENCE_SECONDS * 10) != 0:
            sys.exit(f"{self.log.read_text()[-4000:]}the job has failed")
        return max(self.run.glob("checkpoints/step-*/model.safetensors")).read_bytes()

    def end(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            self.process.send_signal(number)
        self.process.wait(PATIENCE_SECONDS)


def disturb(job: Launch, network: Network, fault: str, rank: int) -> tuple[float, float]:
    """Returns the seconds until the fault was named, and until training went on."""
    mark, start = job.log.stat().st_size, time.monotonic()
    if fault == "cut":
        network.set_link(rank, "down")
    else:
        os.kill(job.process_of(rank), signal.SIGKILL if fault == "kill" else signal.SIGSTOP)
    named = job.wait_until(lambda: "tutti: " in job.since(mark))
    network.set_link(rank, "up")
    # When rank 0 is cut off, it is the others that fall silent for it.
    suspect = 1 if (fault, rank) == ("cut", 0) else rank
    if not re.search(rf"tutti: rank {suspect} \(\S+\) has ", job.since(mark)):
        sys.exit(f"{job.since(mark)}that does not name rank {suspect}, after a {fault}")
    job.wait_until(lambda: "starting ranks" in job.since(mark))
    mark += job.since(mark).rindex("starting ranks")
    return named - start, job.wait_until(lambda: job.step_since(mark) > 0) - start


def soak(network: Network, folder: Path, options: argparse.Namespace) -> None:
    steps = STEPS_BETWEEN_FAULTS * (options.faults + 3)
    launch = [str(options.program.resolve()), "launch", "job.yaml"]
    launch += [f"train.steps={steps}", f"health.timeout={options.timeout}"]
    chance = random.Random(options.seed)
    times: dict[str, list[tuple[float, float]]] = {fault: [] for fault in FAULTS}
    job = Launch(network, folder, "disturbed", launch)
    try:
        for number in range(options.faults):
            step = STEPS_BETWEEN_FAULTS * number + chance.randrange(30, STEPS_BETWEEN_FAULTS)
            mark = max(job.since(0).rfind("starting ranks"), 0)
            job.wait_until(lambda: job.step_since(mark) >= step)  # noqa: B023 - it is called here
            fault, rank = FAULTS[number % len(FAULTS)], chance.randrange(HOSTS)
            times[fault].append(disturb(job, network, fault, rank))
            print(f"{number + 1}: {fault} rank {rank} after step {step}", file=sys.stderr)
        weights = job.weights()
    finally:
        job.end()
    if weights != Launch(network, folder, "undisturbed", launch).weights():
        sys.exit("the weights differ from those of the undisturbed run")
    lines = map(json.loads, (job.run / "metrics.jsonl").read_text().splitlines())
    if [line["step"] for line in lines] != list(range(5, steps + 1, 5)):
        sys.exit("a step is missing from the metrics, or is there twice")

    print(f"{options.faults} faults in {steps} steps, and the same weights bit for bit")
    print("fault   count  named after, s (median, most)  training after, s (median, most)")
    for fault, pairs in filter(lambda item: item[1], times.items()):
        cells = [f"{statistics.median(x):.2f}, {max(x):.2f}" for x in zip(*pairs, strict=True)]
        print(f"{fault:<7}{len(pairs):>6}  {cells[0]:<31}{cells[1]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--timeout", default="2s", help="health.timeout, whose own default is 20s")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--program", type=Path, default=TUTTI)
    options = parser.parse_args()
    with network_of(HOSTS) as network, tempfile.TemporaryDirectory() as scratch:
        soak(network, Path(scratch), options)


if __name__ == "__main__":
    main()
