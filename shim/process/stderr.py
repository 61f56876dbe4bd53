"""A stderr that cannot hold up the process, whoever writes to it."""

import io
import logging
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import click

from shim.process.outlet import Outlet

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_CAPACITY = 1 << 20
_STDERR = 2


class _Stream(io.RawIOBase):
    name = "<stderr>"

    def __init__(self) -> None:
        self.outlet = Outlet(partial(os.dup, _STDERR), _CAPACITY, _report_gap)
        self.waits = True  # which keeps lines in order with stdout's

    def write(self, data: "ReadableBuffer") -> int:
        text = bytes(data)
        if text:
            self.outlet.write(text, text.count(b"\n"))
        if self.waits:
            self.outlet.flush()
        return len(text)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return _STDERR

    def isatty(self) -> bool:
        return os.isatty(_STDERR)


def install() -> None:
    """Does nothing if the host program has its own `sys.stderr`."""
    encoding = sys.stderr.encoding
    if sys.stderr is sys.__stderr__:
        sys.stderr = io.TextIOWrapper(_Stream(), encoding, "backslashreplace", line_buffering=True)


@contextmanager
def never_waiting() -> Iterator[None]:
    """For as long as there is traffic. At other times a write waits a moment for its reader."""
    stream = _installed()
    if stream:
        stream.waits = False
    try:
        yield
    finally:
        if stream:
            stream.waits = True
        flush()


def flush() -> None:
    if stream := _installed():
        stream.outlet.flush()


def dropped_lines() -> int:
    if stream := _installed():
        return stream.outlet.lost
    return 0


def _installed() -> _Stream | None:
    stream = getattr(sys.stderr, "buffer", None)
    if isinstance(stream, _Stream):
        return stream
    return None


def _report_gap(lines: int) -> None:
    extra = {"event": "log-dropped", "fields": {"lines": lines}}
    logging.getLogger("shim").warning("log lines dropped while stderr took none: %d", lines, extra=extra)


def rewrite_line(text: str) -> None:
    """Does nothing unless stderr is a terminal."""
    if sys.stderr.isatty():
        click.echo(f"\r{text[: shutil.get_terminal_size().columns - 1]}\x1b[K", nl=False, err=True)
