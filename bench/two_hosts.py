"""Two hosts on one machine: network namespaces that a link of a chosen speed joins. Needs root."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
SUBNET = "10.77.0.0/24"
ADDRESSES = ("10.77.0.1", "10.77.0.2")
INTERFACE = "link0"
DEADLINE_SECONDS = 1800
# It stands in for ssh, and knows only the second host.
AGENT = """#!/bin/sh
[ "$1" = {address} ] || exit 1
shift
exec ip netns exec {namespace} unshare --uts sh -c "hostname second; $*"
"""

Command = Sequence[str | Path]


def run(command: Command) -> str:
    done = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE_SECONDS)
    if done.returncode != 0:
        sys.exit(f"{done.stdout}{done.stderr}{command[0]} ended with status {done.returncode}")
    return done.stdout


@dataclass(frozen=True)
class Training:
    summary: dict[str, Any]
    metrics: list[dict[str, Any]]
    interface_bytes: int  # Sent by both hosts, from launch to exit.


@dataclass(frozen=True)
class Hosts:
    namespaces: tuple[str, str]
    agent: Path

    def on(self, host: int, command: Command) -> list[str | Path]:
        return ["ip", "netns", "exec", self.namespaces[host], *command]

    def throttle(self, megabits: float | None) -> None:
        """Sets the link's rate in each direction, or lifts the limit."""
        shaper = ["tbf", "rate", f"{megabits}mbit", "burst", "128kb", "latency", "100ms"]
        for namespace in self.namespaces:
            replace = ["tc", "-n", namespace, "qdisc", "replace", "dev", INTERFACE, "root"]
            run(replace + (shaper if megabits else ["pfifo"]))

    def bytes_sent(self) -> int:
        show = ["-json", "-stats", "link", "show", INTERFACE]
        links = [json.loads(run(["ip", "-n", name, *show]))[0] for name in self.namespaces]
        return sum(link["stats64"]["tx"]["bytes"] for link in links)

    def tutti(self, *arguments: str | Path) -> str:
        """Runs a command with one rank of one thread on each host."""
        mpirun = [
            "mpirun",
            "--allow-run-as-root",
            "--bind-to",
            "none",
            "--host",
            ",".join(ADDRESSES),
        ]
        for name, value in {
            "plm_rsh_agent": str(self.agent),
            "pml": "ob1",
            "btl": "self,tcp",
            "btl_tcp_if_include": SUBNET,
            "oob_tcp_if_include": SUBNET,
        }.items():
            mpirun += ["--mca", name, value]
        program = [ROOT / "build/bin/tutti", *arguments, "device=cpu", "train.threads=1"]
        return run(self.on(0, [*mpirun, "-n", "2", *program]))

    def train(self, config: Path, *overrides: str) -> Training:
        """Saves only at the end, so that the traffic until then is that of the steps."""
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch) / "run"
            output = f"output={json.dumps(str(folder), ensure_ascii=False)}"
            before = self.bytes_sent()
            self.tutti("train", config, output, "checkpoint.every=1000000", *overrides)
            lines = (folder / "metrics.jsonl").read_text().splitlines()
            summary = json.loads((folder / "summary.json").read_text())
        return Training(summary, list(map(json.loads, lines)), self.bytes_sent() - before)


@contextmanager
def two_hosts() -> Iterator[Hosts]:
    if os.geteuid() != 0:
        sys.exit("making network namespaces needs root")
    first, second = names = (f"tutti-{os.getpid()}-a", f"tutti-{os.getpid()}-b")
    try:
        for name in names:
            run(["ip", "netns", "add", name])
        peer = ["peer", "name", INTERFACE, "netns", second]
        run(["ip", "link", "add", INTERFACE, "netns", first, "type", "veth", *peer])
        for name, address in zip(names, ADDRESSES, strict=True):
            run(["ip", "-n", name, "address", "add", f"{address}/24", "dev", INTERFACE])
            for interface in ("lo", INTERFACE):
                run(["ip", "-n", name, "link", "set", interface, "up"])
        with tempfile.TemporaryDirectory() as scratch:
            agent = Path(scratch) / "agent"
            agent.write_text(AGENT.format(address=ADDRESSES[1], namespace=second))
            agent.chmod(0o700)
            yield Hosts(names, agent)
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)
