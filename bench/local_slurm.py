"""A Slurm of one node on loopback, with its files in a scratch folder. It needs root."""

import contextlib
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

CONFIG = """ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.sock,cred_expire=5
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ReturnToService=2
MaxArraySize=3
KillWait=8
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=ALL Default=YES State=UP
"""
Result = TypeVar("Result")
Call = Callable[..., "subprocess.CompletedProcess[str]"]


def until(condition: Callable[[], Result], seconds: float = 120) -> Result:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"nothing has come of waiting for {seconds} s")
        time.sleep(0.1)
    return result


def free_ports() -> tuple[int, int]:
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        return a.getsockname()[1], b.getsockname()[1]


@contextlib.contextmanager
def local_slurm(outer: Mapping[str, str], prefix: Sequence[str | Path] = ()) -> Iterator[Call]:
    """Gives a function that runs a command against it. `prefix` may enter a network namespace."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        host = socket.gethostname().split(".")[0]
        (folder / "slurm.conf").write_text(
            CONFIG.format(host=host, folder=folder, ports=free_ports())
        )
        (folder / "munge.key").write_bytes(os.urandom(64))
        (folder / "munge.key").chmod(0o600)
        settings = {"SLURM_CONF": str(folder / "slurm.conf"), "OMP_NUM_THREADS": "1"}
        settings |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
        environment = {**outer, **settings}

        def serve(*command: str) -> None:
            daemon = subprocess.Popen(
                [*prefix, *command], env=environment, stderr=subprocess.DEVNULL
            )
            stack.callback(daemon.wait, 60)
            stack.callback(daemon.terminate)

        def call(*command: str | Path, **options: Any) -> "subprocess.CompletedProcess[str]":
            return subprocess.run(
                [*prefix, *command],
                env=environment,
                capture_output=True,
                text=True,
                timeout=120,
                **options,
            )

        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "log", "seed")]
        serve("munged", "--foreground", "--force", f"--socket={folder}/munge.sock", *files)
        until((folder / "munge.sock").exists)
        serve("slurmctld", "-D")
        serve("slurmd", "-D")
        until(lambda: "idle" in call("sinfo").stdout)
        try:
            yield call
        finally:
            call("scancel", "--me", "--signal=KILL", "--full")
            call("scancel", "--me")
            until(lambda: call("squeue", "--noheader").stdout == "")
