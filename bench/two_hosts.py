"""Two hosts on one machine, joined by a link of a chosen speed. It needs root."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from namespaces import INTERFACE, SUBNET, Network, network_of, run

ROOT = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Training:
    summary: dict[str, Any]
    metrics: list[dict[str, Any]]
    interface_bytes: int  # Sent by both hosts, from launch to exit.


@dataclass(frozen=True)
class Hosts(Network):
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
            ",".join(self.addresses),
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
    with network_of(2) as network:
        yield Hosts(network.namespaces, network.agent)
