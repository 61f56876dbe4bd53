"""Appends records to a file. A failure to write never reaches the traffic."""

import errno
import gzip
import logging
import os
import stat
import zlib
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from shim.errors import UsageError
from shim.process.outlet import Outlet
from shim.records.input_file import GZIP_MAGIC
from shim.records.record import Record
from shim.wire.jsonish import dumps

log = logging.getLogger("shim")

_CAPACITY = 16 << 20  # bytes that may wait for the reader of a pipe
_LARGE = 1 << 18  # bytes of a line that would hold up other calls, if it were packed and written at once
_BACKLOG = 256 << 20  # bytes that may wait behind such a line; beyond that, traffic waits for the disk


class Journal:
    """One write per line, so a kill loses at most that line and several proxies can share a file.

    A file that is renamed or deleted, as logrotate does, is begun again under its name.
    """

    def __init__(self, path: Path, bodies: bool) -> None:
        self.path = path
        self._failed = 0
        self.bodies = bodies
        self._gzip = path.suffix == ".gz"
        self._failing = False
        self._torn = False
        self._draft: list[Record] | None = None
        self._outlet: Outlet | None = None
        self._name = path.absolute()  # the working folder may change
        self._opened: os.stat_result | None = None  # of a regular file
        self._writer = ThreadPoolExecutor(1, "journal")
        self._behind: deque[tuple[Future[None], int]] = deque()  # the writer's lines, with their sizes
        self._backlog = 0
        try:
            if path.is_fifo():
                self._open_pipe()
            else:
                self._open_file()
        except OSError as error:
            raise UsageError(f"cannot write to {path}: {error.strerror}") from None

    @property
    def lost(self) -> int:
        if self._outlet:
            return self._outlet.lost
        return self._failed

    def _open_pipe(self) -> None:
        if not os.access(self.path, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        self._outlet = Outlet(partial(os.open, self.path, os.O_WRONLY), _CAPACITY, self._report_gap)

    def _open_file(self) -> None:
        self._name.parent.mkdir(parents=True, exist_ok=True)
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOCTTY
        self._file = os.open(self._name, flags, 0o600 if self.bodies else 0o644)
        opened = os.fstat(self._file)
        if stat.S_ISREG(opened.st_mode):
            if self.bodies:
                os.fchmod(self._file, 0o600)
            self._continue_file()
            self._opened = opened
        elif stat.S_ISSOCK(opened.st_mode) or os.isatty(self._file):
            self._outlet = Outlet(lambda: self._file, _CAPACITY, self._report_gap)

    def _follow_name(self) -> None:
        """Raises OSError if a line would be lost. A renamed file takes it while no new one can be made."""
        if not self._opened:
            return
        with suppress(OSError):
            if os.path.samestat(self._name.stat(), self._opened):
                return
        old = self._file
        try:
            if self._name.is_fifo():  # to open it would wait for a reader
                raise OSError(errno.ESPIPE, "it has become a pipe")
            self._open_file()
        except OSError:
            if self._file != old:
                os.close(self._file)
                self._file = old
            if not os.fstat(old).st_nlink:
                raise
        else:
            os.close(old)

    def reopen(self) -> None:
        """Let go of a rotated file now, and not at the next line, which reports any trouble."""
        if self._is_behind():
            return  # the writer has the file, and follows its name with each line
        with suppress(OSError):
            self._follow_name()

    def _report_gap(self, lines: int) -> None:
        log.error("calls left unrecorded while %s took none: %d", self.path, lines)

    def _continue_file(self) -> None:
        """What a file already holds decides whether it is gzipped, whatever its name."""
        with self._name.open("rb") as file:
            self._torn = False
            start = file.read(2)
            if not start:
                return
            self._gzip = start == GZIP_MAGIC
            file.seek(-1, os.SEEK_END)
            self._torn = not self._gzip and file.read() != b"\n"

    @contextmanager
    def draft(self) -> Iterator[list[Record]]:
        """Meanwhile records wait in the list. Those that are still there at the end are written."""
        waiting: list[Record] = []
        self._draft = waiting
        try:
            yield waiting
        finally:
            self._draft = None
            for record in waiting:
                self(record)

    def __call__(self, record: Record) -> None:
        if self._draft is not None:
            self._draft.append(record)
            return
        if not self.bodies:
            record = record.without_bodies()
        line = dumps(record.rounded()) + b"\n"
        if self._outlet:
            self._outlet.write(self._packed(line), 1)
        elif self._is_behind() or len(line) > _LARGE:
            self._behind.append((self._writer.submit(self._append, line), len(line)))
            self._backlog += len(line)
        else:
            self._append(line)

    def _is_behind(self) -> bool:
        while self._behind and (self._behind[0][0].done() or self._backlog > _BACKLOG):
            writing, size = self._behind.popleft()
            self._backlog -= size
            writing.result()
        return bool(self._behind)

    def _packed(self, line: bytes) -> bytes:
        if self._torn:
            line = b"\n" + line
        if self._gzip:
            return gzip.compress(line, zlib.Z_BEST_SPEED)  # a member per line, which readers can resume at
        return line

    def _append(self, line: bytes) -> None:
        try:
            self._follow_name()
            line = self._packed(line)
            written = os.write(self._file, line)
            self._torn = written < len(line)
            if self._torn:
                raise OSError(0, "the disk is full")
            self._failing = False
        except OSError as error:
            self._failed += 1
            if not self._failing:
                log.error("cannot write to %s (%s); traffic goes on unrecorded", self.path, error.strerror)
            self._failing = True

    def close(self) -> None:
        self._writer.shutdown()
        if not self._outlet:
            os.close(self._file)
        elif lost := self._outlet.close():
            log.error("calls left unrecorded in %s, in all: %d", self.path, lost)
