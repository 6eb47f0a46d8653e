"""The commands that the wheel installs. `python -m tutti` is the first."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from tutti import program
from tutti.errors import Error


def main() -> NoReturn:
    try:
        _become(program.find())
    except Error as error:
        sys.exit(f"tutti: {error}")


def mpirun() -> NoReturn:
    _become(program.BUNDLE / "mpirun")


def _become(executable: Path) -> NoReturn:
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execve(executable, [str(executable), *sys.argv[1:]], program.environment())
    except OSError as error:
        sys.exit(f"tutti: cannot run {executable}: {error.strerror}")


if __name__ == "__main__":
    main()
