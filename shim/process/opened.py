"""Learns from the kernel which of some files get opened."""

import ctypes
import os
import struct
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_IN_OPEN = 0x20
_IN_ONESHOT = 0x80000000
_EVENT = struct.Struct("iIII")  # no name follows, since no folder is watched


class OpenedFiles:
    """By any process, from now on. The kernel reports an open before it returns, so no answer is late."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._watched: dict[Path, int] = {}
        self._opened: set[int] = set()
        self._events = -1
        libc = ctypes.CDLL(None)
        if not hasattr(libc, "inotify_init1"):
            return
        for path in paths:
            if self._events < 0:
                self._events = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
            mask = ctypes.c_uint32(_IN_OPEN | _IN_ONESHOT)
            watch = libc.inotify_add_watch(self._events, os.fsencode(path), mask)
            if watch >= 0:
                self._watched[path] = watch

    def includes(self, path: Path) -> bool | None:
        """None if the system cannot tell: it is not Linux, or has no watches to spare."""
        if path not in self._watched:
            return None
        with suppress(BlockingIOError):
            while self._events >= 0:
                for watch, mask, _, _ in _EVENT.iter_unpack(os.read(self._events, 256 * _EVENT.size)):
                    if mask & _IN_OPEN:
                        self._opened.add(watch)
        return self._watched[path] in self._opened

    def close(self) -> None:
        if self._events >= 0:
            os.close(self._events)
            self._events = -1
