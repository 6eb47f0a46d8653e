"""Several hosts on one machine: network namespaces on one bridge. It needs root."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

SUBNET = "10.77.0.0/24"
INTERFACE = "link0"
DEADLINE_SECONDS = 1800
# It stands in for ssh, and reaches only these hosts, while the links at both ends are up.
AGENT = """#!/bin/sh
case $1 in 10.77.0.[1-9]) host=${{1##*.}} ;; *) exit 255 ;; esac
shift
for end in "{prefix}-1" "{prefix}-$host"; do
  ip -n "$end" link show {interface} | grep -q 'state UP' || exit 255
done
exec {pinning}ip netns exec "{prefix}-$host" unshare --uts sh -c "hostname host$host; $*"
"""

Command = Sequence[str | Path]


def run(command: Command) -> str:
    done = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE_SECONDS)
    if done.returncode != 0:
        sys.exit(f"{done.stdout}{done.stderr}{command[0]} ended with status {done.returncode}")
    return done.stdout


@dataclass(frozen=True)
class Network:
    """Hosts count from 0. Host i has the address 10.77.0.(i + 1)."""

    namespaces: list[str]
    agent: Path
    has_own_cores: bool = False

    @property
    def addresses(self) -> list[str]:
        return [f"10.77.0.{host + 1}" for host in range(len(self.namespaces))]

    def on(self, host: int, command: Command) -> list[str | Path]:
        pinning = ["taskset", "-c", str(host)] if self.has_own_cores else []
        return [*pinning, "ip", "netns", "exec", self.namespaces[host], *command]

    def set_link(self, host: int, state: str) -> None:
        run(["ip", "-n", self.namespaces[host], "link", "set", INTERFACE, state])

    def processes(self, host: int) -> list[int]:
        return list(map(int, run(["ip", "netns", "pids", self.namespaces[host]]).split()))


@contextmanager
def network_of(hosts: int, has_own_cores: bool = False) -> Iterator[Network]:
    """With `has_own_cores`, host i runs on core i alone."""
    if os.geteuid() != 0:
        sys.exit("making network namespaces needs root")
    prefix = f"tutti-{os.getpid()}"
    switch, *names = (f"{prefix}-{number}" for number in range(hosts + 1))
    try:
        run(["ip", "netns", "add", switch])
        run(["ip", "-n", switch, "link", "add", "bridge0", "up", "type", "bridge"])
        for number, name in enumerate(names, 1):
            run(["ip", "netns", "add", name])
            port = f"port{number}"
            peer = ["peer", "name", port, "netns", switch]
            run(["ip", "link", "add", INTERFACE, "netns", name, "type", "veth", *peer])
            run(["ip", "-n", switch, "link", "set", port, "master", "bridge0", "up"])
            run(["ip", "-n", name, "address", "add", f"10.77.0.{number}/24", "dev", INTERFACE])
            for interface in ("lo", INTERFACE):
                run(["ip", "-n", name, "link", "set", interface, "up"])
        with tempfile.TemporaryDirectory() as scratch:
            agent = Path(scratch) / "agent"
            pinning = "taskset -c $((host - 1)) " if has_own_cores else ""
            agent.write_text(AGENT.format(prefix=prefix, interface=INTERFACE, pinning=pinning))
            agent.chmod(0o700)
            yield Network(names, agent, has_own_cores)
    finally:
        for name in (switch, *names):
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)
