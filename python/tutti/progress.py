"""Shows the program's log as it is written."""

import shutil
import sys

NOTEBOOK_WIDTH = 200


class Progress:
    """In a terminal or a notebook, each line about a step replaces the one before."""

    def __init__(self) -> None:
        self._shown = 0  # The length of the line that is to be replaced.
        if "ipykernel" in sys.modules:
            # A notebook marks standard error in red.
            self._stream, self._width = sys.stdout, NOTEBOOK_WIDTH
        else:
            self._stream = sys.stderr
            self._width = shutil.get_terminal_size().columns - 1 if sys.stderr.isatty() else 0

    def show(self, line: str) -> None:
        start = "\r" if self._shown else ""
        if self._width and line.startswith("step "):
            text, end = line[: self._width].ljust(self._shown), ""
            self._shown = len(text)
        else:
            text, end = line.ljust(self._shown), "\n"
            self._shown = 0
        print(start + text, end=end, file=self._stream, flush=True)


def show_warning(line: str) -> None:
    """For a command whose other lines are of no interest."""
    if line.startswith("warning: "):
        print(line, file=sys.stderr)
