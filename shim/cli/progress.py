"""Progress through an input file, on one line of a terminal."""

import os
import sys
import time
from contextlib import suppress

from shim.process.stderr import rewrite_line
from shim.records.exchanges import Problem, warn
from shim.records.input_file import InputFile
from shim.text import counted, printable


class ProgressLine:
    """How much of a file has been read. A quick run never shows it."""

    def __init__(self) -> None:
        self.shown = False
        self._due = float("inf")
        if sys.stderr.isatty():
            self._due = time.monotonic() + 0.3

    def show(self, source: InputFile, calls: int) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + 0.1
        self.shown = True
        share = ""
        with suppress(OSError, ZeroDivisionError):
            share = f"{min(source.position / os.fstat(source.file.fileno()).st_size, 1):.0%}  "
        line = f"{share}{counted(calls, 'exchange')}  {printable(source.name)}"
        rewrite_line(line)

    def warn(self, problem: Problem) -> None:
        self.clear()
        warn(problem)

    def clear(self) -> None:
        if self.shown:
            rewrite_line("")
        self.shown = False
