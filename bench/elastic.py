#!/usr/bin/env python3
"""Measures elastic jobs, for docs/elastic.md. It needs root, for network namespaces.

soak      kills, freezes and cuts off random groups of three, and compares with a calm run
churn     what `cnn` keeps of its speed with a failure every 15 s
overhead  an elastic job without failures, beside a plain one
slurm     two Slurm jobs that train one GPT at 100 Mbit/s, while one is cancelled and comes back
"""

import argparse
import itertools
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from local_slurm import Call, local_slurm, until
from namespaces import Network, network_of, run

ROOT = Path(__file__).resolve().parents[1]
FAULTS = ("kill", "freeze", "cut")
PATIENCE_SECONDS = 180
ENDLESS = "train.steps=1000000000"
# Rounding errors do not grow in a convex problem, and yet the small batches and the lack of decay
# leave a mark of each sample in the weights.
SOAK_CONFIG = """
device: cpu
model: {name: mlp, hidden: [], outputs: 10}
data: {train: {format: synthetic, samples: 1000, shape: [16]}}
optimizer: {name: sgd, lr: 0.001, momentum: 0.9}
schedule: constant
train: {batch_size: 48, threads: 1}
checkpoint: {every: 500}
log: {every: 1, tensorboard: false}
"""
Record = dict[str, Any]


def lines_of(path: Path) -> list[Record]:
    """Without one that is still being written."""
    return list(map(json.loads, path.read_text().split("\n")[:-1])) if path.exists() else []


def launch_line(program: Path, network: Network, config: Path, output: Path) -> list[str | Path]:
    hosts = output.with_name("hosts")
    hosts.write_text("\n".join(network.addresses))
    command: list[str | Path] = [program, "launch", config, "--hostfile", hosts, f"output={output}"]
    return network.on(0, [*command, f"launch.remote_shell=[{network.agent}]"])


class ElasticJob:
    """It has a group of one rank on each host, and runs until it is stopped."""

    def __init__(
        self, program: Path, network: Network, config: Path, output: Path, overrides: Sequence[str]
    ) -> None:
        self.program, self.network, self.output = program, network, output
        self.log = output.with_suffix(".log")
        command = [*launch_line(program, network, config, output), ENDLESS, *overrides]
        command += ["launch.elastic=true", "launch.max_restarts=unlimited", "launch.backoff=0.1s"]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stderr=log)

    def events(self) -> list[Record]:
        return lines_of(self.output / "membership.jsonl")

    def processes(self) -> dict[int, int]:
        """By group."""
        status = json.loads(
            run(self.network.on(0, [self.program, "status", self.output, "--json"]))
        )
        return {rank["group"]: rank["process"] for rank in status["ranks"]}

    def wait_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            if self.process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"{self.log.read_text()[-4000:]}the job has ended too soon, or hangs")
            time.sleep(0.02)

    def wait_for_all_groups(self) -> None:
        def live() -> int:
            kinds = [event["event"] for event in self.events()]
            return kinds.count("joined") - kinds.count("left")

        self.wait_until(lambda: live() == len(self.network.namespaces))

    def disturb(self, fault: str, group: int) -> float:
        """Returns the seconds until training went on, once all groups are back."""
        before, known = self.processes(), len(self.events())
        start = time.time()
        if fault == "cut":
            self.network.set_link(group, "down")
        else:
            os.kill(before[group], signal.SIGKILL if fault == "kill" else signal.SIGSTOP)

        def resumed() -> float:
            news = itertools.dropwhile(
                lambda event: event["event"] != "left", self.events()[known:]
            )
            return next((event["unix_time"] for event in news if event["event"] == "resumed"), 0)

        self.wait_until(resumed)
        self.network.set_link(group, "up")
        self.wait_for_all_groups()
        # The launcher is on the first host, so cutting that off loses the two others.
        lost = set(before) - {0} if (fault, group) == ("cut", 0) else {group}
        after = self.processes()
        if {own for own in before if before[own] != after[own]} != lost:
            sys.exit(
                f"{self.log.read_text()[-4000:]}a {fault} of group {group} has replaced others"
            )
        return resumed() - start

    def stop(self) -> int:
        run([self.program, "stop", self.output])
        self.process.wait(PATIENCE_SECONDS)
        return int(json.loads((self.output / "status.json").read_text())["step"])


@contextmanager
def elastic_job(
    program: Path, network: Network, config: Path, output: Path, *overrides: str
) -> Iterator[ElasticJob]:
    job = ElasticJob(program, network, config, output, overrides)
    try:
        job.wait_for_all_groups()
        yield job
    finally:
        job.process.kill()
        job.process.wait()
        for host in range(len(network.namespaces)):
            for process in network.processes(host):
                os.kill(process, signal.SIGKILL)


def last_weights(output: Path) -> Sequence[float]:
    data = max(
        output.glob("checkpoints/step-*/model.safetensors"),
        key=lambda path: int(path.parent.name[5:]),
    ).read_bytes()
    return memoryview(data[8 + int.from_bytes(data[:8], "little") :]).cast("f")


def soak(options: argparse.Namespace, folder: Path) -> None:
    config, calm = folder / "job.yaml", folder / "calm"
    config.write_text(SOAK_CONFIG)
    chance = random.Random(options.seed)
    times: dict[str, list[float]] = {fault: [] for fault in FAULTS}
    timeout = f"health.timeout={options.timeout}"
    with (
        network_of(3) as network,
        elastic_job(options.program, network, config, folder / "run", timeout) as job,
    ):
        for number in range(options.faults):
            time.sleep(chance.uniform(0, 0.3))
            fault, group = FAULTS[number % len(FAULTS)], chance.randrange(3)
            times[fault].append(job.disturb(fault, group))
            print(f"{number + 1}: {fault} group {group}", file=sys.stderr)
        steps = job.stop()
    if any("resuming from" in log.read_text() for log in job.output.glob("logs/*/rank-0.log")):
        sys.exit("a checkpoint has been read")

    run([options.program, "train", config, f"output={calm}", f"train.steps={steps}"])
    ours, theirs = (lines_of(output / "metrics.jsonl") for output in (job.output, calm))
    if [line["step"] for line in ours] != list(range(1, steps + 1)):
        sys.exit("a step is missing from the metrics, or is there twice")
    losses = max(abs(a["loss"] / b["loss"] - 1) for a, b in zip(ours, theirs, strict=True))
    pairs = list(zip(last_weights(job.output), last_weights(calm), strict=True))
    weights = max(abs(a - b) for a, b in pairs) / max(abs(b) for _, b in pairs)
    if max(losses, weights) > 1e-4:
        sys.exit(f"the losses differ by {losses:.1e}, and the weights by {weights:.1e}")
    print(f"{options.faults} faults in {steps} steps, and no checkpoint was read")
    print(f"each step's loss is within {losses:.1e} of the calm run's, the weights {weights:.1e}")
    print("fault   count  training after, s (median, most)")
    for fault, own in filter(lambda item: item[1], times.items()):
        print(f"{fault:<7}{len(own):>6}  {statistics.median(own):.2f}, {max(own):.2f}")


def speed_of(program: Path, network: Network, config: Path, output: Path, *overrides: str) -> float:
    run([*launch_line(program, network, config, output), "--restart", *overrides])
    return float(json.loads((output / "summary.json").read_text())["samples_per_second"])


def overhead(options: argparse.Namespace, folder: Path) -> None:
    print("| workload | plain, samples/s | elastic | of plain |\n| --- | --: | --: | --: |")
    with network_of(2, has_own_cores=True) as network:
        for name in options.workloads:
            config = ROOT / f"configs/bench/{name}.yaml"
            length = {"cnn": ["train.steps=400"], "mlp": ["train.steps=1000"]}.get(name, [])
            speeds: dict[bool, list[float]] = {False: [], True: []}
            for _, is_elastic in itertools.product(range(options.repeats), speeds):
                choice = f"launch.elastic={is_elastic}"
                speeds[is_elastic].append(
                    speed_of(options.program, network, config, folder / "run", choice, *length)
                )
            plain, elastic = map(statistics.median, speeds.values())
            print(
                f"| `{name}` | {plain:,.0f} | {elastic:,.0f} | {elastic / plain:.0%} |", flush=True
            )


def churn(options: argparse.Namespace, folder: Path) -> None:
    """Two groups, so that each has a core, and what one alone gives is not what two do."""
    config = ROOT / "configs/bench/cnn.yaml"
    speeds: dict[int, list[float]] = {1: [], 2: []}

    def time_plain_jobs() -> None:
        for _, groups in itertools.product(range(2), speeds):
            with network_of(groups, has_own_cores=True) as hosts:
                speed = speed_of(options.program, hosts, config, folder / "calm", "train.steps=200")
            speeds[groups].append(speed)

    time_plain_jobs()
    timeout = f"health.timeout={options.timeout}"
    with (
        network_of(2, has_own_cores=True) as network,
        elastic_job(options.program, network, config, folder / "run", timeout) as job,
    ):
        for number in range(options.faults):
            start = time.monotonic()
            time.sleep(7.5)
            job.disturb(options.kinds[number % len(options.kinds)], number % 2)
            time.sleep(max(start + 15 - time.monotonic(), 0))
        steps = job.stop()
    time_plain_jobs()
    calm = {groups: statistics.median(own) for groups, own in speeds.items()}
    # A group that is frozen counts as live until it is dropped.
    possible, live = 0.0, 0
    for event, following in itertools.pairwise(job.events()):
        live += {"joined": 1, "left": -1}.get(event["event"], 0)
        possible += calm[live] * (following["seconds"] - event["seconds"])
    last = job.events()[-1]
    print(f"plain jobs give {calm[1]:,.0f} samples/s on one rank, and {calm[2]:,.0f} on two")
    kept, useful = 128 * steps / possible, 1 - last["lost_seconds"] / last["seconds"]
    print(f"{options.faults} failures in {last['seconds']:.0f} s: {kept:.0%} of that,", end=" ")
    print(f"and {useful:.1%} of the time was useful")


def train_in_two_jobs(slurm: Call, program: Path, output: Path, is_disturbed: bool) -> Record:
    def status() -> Record:
        return dict(json.loads(slurm(program, "status", output, "--json").stdout or "{}"))

    settings = ["sync.mode=diloco", "launch={elastic: true, min_ranks: 1}", "slurm.cpus_per_task=1"]
    slurm(
        program,
        "submit",
        ROOT / "configs/models/gpt.yaml",
        f"output={output}",
        *settings,
        check=True,
    )
    script = f"srun {program} join {until(lambda: status().get('address'))} --token-file join.token"

    def submit_second() -> str:
        return slurm(
            "sbatch", "--parsable", "--wrap", script, cwd=output, check=True
        ).stdout.strip()

    second = submit_second()
    if is_disturbed:
        until(lambda: status()["step"] > 400, PATIENCE_SECONDS)
        slurm("scancel", second)
        until(lambda: status()["step"] > 600, PATIENCE_SECONDS)
        submit_second()
    until(lambda: slurm("squeue", "--noheader").stdout == "", 10 * PATIENCE_SECONDS)
    return status() | dict(json.loads((output / "summary.json").read_text()))


def two_slurm_jobs(options: argparse.Namespace, folder: Path) -> None:
    with network_of(1) as network:
        # Both directions share these 100 Mbit/s.
        run(network.on(0, ["ip", "link", "set", "lo", "mtu", "1500"]))
        shaper = ["tbf", "rate", "100mbit", "burst", "128kb", "latency", "100ms"]
        run(network.on(0, ["tc", "qdisc", "replace", "dev", "lo", "root", *shaper]))
        # `ip netns exec` would hide the control groups from slurmd.
        enter = ["nsenter", f"--net=/run/netns/{network.namespaces[0]}"]
        with local_slurm(os.environ, enter) as slurm:
            for name in ("calm", "disturbed"):
                result = train_in_two_jobs(slurm, options.program, folder / name, name != "calm")
                changes = ", ".join(
                    f"{own['group']} {own['event']} at {own['step']}"
                    for own in result["membership"]
                )
                loss, useful = result["eval"]["loss"], result["useful_share"]
                print(f"{name}: loss {loss:.4f}, {useful:.1%} useful; {changes}", flush=True)


def main() -> None:
    benchmarks = {"soak": soak, "churn": churn, "overhead": overhead, "slurm": two_slurm_jobs}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=benchmarks)
    parser.add_argument("--faults", type=int, help="default 100 for soak, and 8 for churn")
    parser.add_argument("--kinds", nargs="+", choices=FAULTS, default=["kill"], help="for churn")
    parser.add_argument("--timeout", default="1s", help="health.timeout, whose own default is 20s")
    parser.add_argument("--workloads", nargs="+", default=["cnn", "gpt", "resnet18", "mlp"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--program", type=lambda text: Path(text).resolve(), default=ROOT / "build/bin/tutti"
    )
    options = parser.parse_args()
    options.faults = options.faults or (100 if options.what == "soak" else 8)
    with tempfile.TemporaryDirectory() as scratch:
        benchmarks[options.what](options, Path(scratch))


if __name__ == "__main__":
    main()
