"""Finds the tutti program, runs it, and turns its failures into exceptions."""

from __future__ import annotations

import ctypes
import os
import shutil
import signal
import subprocess
import sysconfig
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from tutti.errors import Error, Stopped

if TYPE_CHECKING:
    StrPath = str | os.PathLike[str]

BUNDLE = Path(__file__).parent / "_bundle/bin"
ERROR_PREFIX = "tutti: "
STOPPED_STATUS = 75
PR_SET_PDEATHSIG = 1


def find() -> Path:
    """`$TUTTI_PROGRAM`, or else the wheel's own program, or else the one on the PATH."""
    if named := os.environ.get("TUTTI_PROGRAM"):
        if found := shutil.which(named):
            return Path(found)
        raise Error(f"TUTTI_PROGRAM is {named}, which is not a program")
    if (BUNDLE / "tutti").exists():
        return BUNDLE / "tutti"
    for folder in os.get_exec_path():
        if (found := shutil.which("tutti", path=folder)) and not _is_console_script(Path(found)):
            return Path(found)
    raise Error("the tutti program was not found; put it on the PATH, or set TUTTI_PROGRAM")


def _is_console_script(file: Path) -> bool:
    """Such a `tutti` only calls this package, so it would start itself for ever."""
    with file.open("rb") as stream:
        return b"tutti.__main__" in stream.read(4096)


def environment() -> dict[str, str]:
    folders = os.get_exec_path()
    if not os.environ.get("TUTTI_PROGRAM") and BUNDLE.exists():
        folders.insert(0, str(BUNDLE))
    # The program looks for NVIDIA's wheels under the prefix of each folder in the PATH, which lacks
    # this Python's if its environment was not activated.
    folders.append(sysconfig.get_path("scripts"))
    return {**os.environ, "PATH": os.pathsep.join(folders)}


def call(*arguments: StrPath, on_line: Callable[[str], None] = lambda line: None) -> str:
    """Returns the program's standard output, and passes on each line of its standard error.

    An interrupt goes to the program, and is raised here once that has ended.
    """
    log: list[str] = []
    interrupt = None
    with tempfile.TemporaryFile() as output, _start(arguments, output.fileno()) as process:
        assert process.stderr is not None
        while process.returncode is None:
            try:
                for line in process.stderr:
                    log.append(line.rstrip("\n"))
                    on_line(log[-1])
                process.wait()
            except KeyboardInterrupt as caught:
                interrupt = caught
                process.send_signal(signal.SIGINT)
            except BaseException:
                process.terminate()
                raise
        if interrupt:
            raise interrupt
        if process.returncode != 0:
            raise _failure(process.returncode, log)
        output.seek(0)
        return output.read().decode(errors="replace")


def _start(arguments: tuple[StrPath, ...], stdout: int) -> subprocess.Popen[str]:
    """In a session of its own, or a Ctrl-C would reach it twice, which kills without saving.

    If Python dies, as a notebook's kernel does on a restart, the program saves and stops.
    """
    prctl = ctypes.CDLL(None).prctl
    return subprocess.Popen(
        [find(), *arguments],
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=subprocess.PIPE,
        env=environment(),
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
        preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, signal.SIGTERM),
    )


def _failure(status: int, log: list[str]) -> Error:
    if status == STOPPED_STATUS:
        return Stopped(log[-1] if log else "stopped before the first step")
    starts = [i for i, line in enumerate(log) if line.startswith(ERROR_PREFIX)]
    if starts:
        # Under `tutti launch`, the last message may only say that the restarts are used up.
        lines = [
            line for i, line in enumerate(log) if i >= starts[-1] or line.startswith(ERROR_PREFIX)
        ]
        return Error("\n".join(dict.fromkeys(line.removeprefix(ERROR_PREFIX) for line in lines)))
    ending = f"signal {-status}" if status < 0 else f"status {status}"
    return Error("\n".join([f"the program ended with {ending}", *log[-10:]]))
