"""Writes to a pipe or a terminal without waiting for its reader.

A thread does the waiting. O_NONBLOCK would be shared with the shell and with CMD, whose writes would fail.
"""

import os
import select
import stat
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

_STALLED = 1.0  # seconds without progress after which nobody is taken to be reading
_LONGEST_FLUSH = 3.0


class Outlet:
    """Holds up to `capacity` bytes. Past that it drops whole writes, until the reader has caught up.

    The thread calls `connect` for a descriptor of its own, since opening a FIFO waits for a reader too.
    It calls `resumed` with the number of lines in each gap.
    """

    def __init__(self, connect: Callable[[], int], capacity: int, resumed: Callable[[int], None]) -> None:
        self.lost = 0
        self._reported = 0
        self._connect = connect
        self._capacity = capacity
        self._resumed = resumed
        self._queue: deque[tuple[bytes, int]] = deque()
        self._held = 0
        self._dropping = False
        self._closed = False
        self._progressed = time.monotonic()
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, name="outlet", daemon=True)
        self._thread.start()

    def write(self, data: bytes, lines: int) -> None:
        with self._changed:
            if not self._queue:
                self._progressed = time.monotonic()
            elif self._dropping or self._held + len(data) > self._capacity:
                self._dropping = True
                self.lost += lines
                return
            self._queue.append((data, lines))
            self._held += len(data)
            self._changed.notify_all()

    def flush(self) -> None:
        """Wait for a reader that is reading, and not for long."""
        if threading.current_thread() is self._thread:  # from `resumed`
            return
        deadline = time.monotonic() + _LONGEST_FLUSH
        with self._changed:
            while self._queue:
                left = min(deadline, self._progressed + _STALLED) - time.monotonic()
                if left <= 0:
                    return
                self._changed.wait(left)

    def close(self) -> int:
        """Gives the number of lines that are lost, or still unwritten."""
        self.flush()
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            return self.lost + sum(lines for _, lines in self._queue)

    def _run(self) -> None:
        descriptor = -1  # every write then fails, and is counted
        piece = select.PIPE_BUF  # a pipe takes this much whole, so no other writer lands inside a line
        with suppress(OSError):
            descriptor = self._connect()
            # A file takes any size whole. Fewer writes mean fewer fights with the event loop for the GIL.
            if stat.S_ISREG(os.fstat(descriptor).st_mode):
                piece = self._capacity
        while self._wait_for_work():
            try:
                self._send(descriptor, self._queue[0][0], piece)
            except OSError:
                self._finish(written=False)
            else:
                self._finish(written=True)
        with suppress(OSError):
            os.close(descriptor)

    def _wait_for_work(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._closed)
            return bool(self._queue)

    def _send(self, descriptor: int, data: bytes, piece: int) -> None:
        start = 0
        while start < len(data):
            limit = start + piece
            end = data.rfind(b"\n", start, limit) + 1 or limit
            try:
                start += os.write(descriptor, data[start:end])
                self._progressed = time.monotonic()
            except BlockingIOError:  # another holder made it non-blocking, as Node does
                select.select([], [descriptor], [])

    def _finish(self, written: bool) -> None:
        gap = 0
        with self._changed:
            data, lines = self._queue[0]
            if not written:
                self.lost += lines
            if len(self._queue) == 1:
                self._dropping = False
                if written:
                    gap = self.lost - self._reported
                    self._reported = self.lost
            self._held -= len(data)
        if gap:
            self._resumed(gap)  # before the queue is empty, so that a flush waits for what this writes
        with self._changed:
            self._queue.popleft()
            if not self._queue:
                self._dropping = False
            self._changed.notify_all()
