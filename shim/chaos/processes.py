"""What Linux tells of a command's processes: whose they are, and whether a timer will wake them."""

import ctypes
import os
import platform
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

_PR_SET_CHILD_SUBREAPER = 36
# System calls of x86-64.
_FUTEX = 202
_UNTIMED = (0, 45, 61, 247)  # read, recvfrom, wait4 and waitid
_MILLISECONDS_AT = {7: 2, 232: 3, 281: 3}  # poll, epoll_wait and epoll_pwait: the timeout's argument


class _Kin(NamedTuple):
    parent: int
    session: int


@dataclass(eq=False)
class Family:
    """One command's processes. A daemon leaves its session, and is then known by its environment."""

    mark: str  # NAME=VALUE
    leader: int = 0

    def sleeps_past(self, seconds: float) -> bool:
        """Whether every thread waits, with no timer shorter than that. False if that cannot be seen."""
        if (sys.platform, platform.machine()) != ("linux", "x86_64"):
            return False
        everyone = _everyone()
        members = [pid for pid, kin in everyone.items() if kin.parent == os.getpid() and self.has(pid, kin)]
        for member in members:
            members += [pid for pid, kin in everyone.items() if kin.parent == member]
        try:
            return bool(members) and all(_sleeps_past(Path(f"/proc/{pid}"), seconds) for pid in members)
        except (OSError, ValueError):
            return False

    def has(self, pid: int, kin: _Kin) -> bool:
        if kin.session == self.leader:
            return True
        with suppress(OSError):
            return os.fsencode(self.mark) in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
        return False


class _Reaper:
    """Linux can hand orphans to us. That is a setting of the whole process, so there is one of these."""

    def __init__(self) -> None:
        self._running = 0
        self._strangers: set[int] = set()

    @contextmanager
    def no_orphans(self, family: Family) -> Iterator[None]:
        if sys.platform != "linux":
            yield
            return
        prctl = ctypes.CDLL(None).prctl
        if not self._running:
            self._strangers = set(_children())
            prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._running += 1
        try:
            yield
        finally:
            self._running -= 1
            while orphans := self._orphans(family):
                for pid in orphans:
                    try:
                        os.kill(pid, signal.SIGKILL)
                        os.waitpid(pid, 0)
                    except OSError:
                        self._strangers.add(pid)
            if not self._running:
                prctl(_PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0)

    def _orphans(self, family: Family) -> set[int]:
        """One that may be another command's is left for the last command to end."""
        children = _children().items()
        return {pid for pid, kin in children if not self._running or family.has(pid, kin)} - self._strangers


no_orphans = _Reaper().no_orphans


def _everyone() -> dict[int, _Kin]:
    found = {}
    for status in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            fields = status.read_bytes().rpartition(b")")[2].split()
            found[int(status.parent.name)] = _Kin(int(fields[1]), int(fields[3]))
    return found


def _children() -> dict[int, _Kin]:
    return {pid: kin for pid, kin in _everyone().items() if kin.parent == os.getpid()}


def _sleeps_past(process: Path, seconds: float) -> bool:
    caught = int((process / "status").read_text().partition("SigCgt:")[2].split()[0], 16)
    expects_alarm = caught >> (signal.SIGALRM - 1) & 1
    has_timer_file = any("timerfd" in str(file.readlink()) for file in (process / "fd").iterdir())
    if expects_alarm or has_timer_file or (process / "timers").read_text():
        return False
    return all(_waits_past(thread, seconds) for thread in (process / "task").iterdir())


def _waits_past(thread: Path, seconds: float) -> bool:
    number, *arguments = (int(word, 0) for word in (thread / "syscall").read_text().split())
    if number in _MILLISECONDS_AT:
        milliseconds = ctypes.c_int(arguments[_MILLISECONDS_AT[number]]).value
        return milliseconds < 0 or milliseconds > seconds * 1000
    if number == _FUTEX:
        return not arguments[3]  # its timeout
    return number in _UNTIMED
