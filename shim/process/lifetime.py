"""How shim's own process begins, is tuned and ends."""

import atexit
import ctypes
import gc
import os
import resource
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_SOCKETS = 16384
_ORIGINAL_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


class Killed(SystemExit):
    """Ends the process by a signal, once everything is cleaned up.

    A shell shows 128 + N either way, but it leaves a loop only if the command died of the Ctrl-C.
    """

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.number = number


@contextmanager
def whole_life() -> Iterator[None]:
    _fill_closed_streams()
    fatal: list[int] = []
    atexit.register(_die, fatal)  # registered first, so it runs after the hooks that write last lines
    try:
        yield
    except Killed as killed:
        fatal.append(killed.number)
        raise


def is_ignored(number: int) -> bool:
    """As under nohup, or in a script's background job."""
    return signal.getsignal(number) == signal.SIG_IGN


def _fill_closed_streams() -> None:
    """Or our next file or socket would take the number. These close on exec, so CMD finds what we found."""
    for descriptor, name, mode in (0, "stdin", "r"), (1, "stdout", "w"), (2, "stderr", "w"):
        try:
            os.fstat(descriptor)
        except OSError:
            os.open(os.devnull, os.O_RDWR)  # takes the lowest free number, which is this one
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(descriptor, mode, errors="backslashreplace", closefd=False))


def _die(fatal: list[int]) -> None:
    """Returns if the signal cannot kill, as in a container's first process. The status is then 128 + N."""
    for number in fatal:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core would replace CMD's, and holds keys
        if number != signal.SIGKILL:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        signal.raise_signal(number)


def allow_many_sockets() -> None:
    """Each stream takes two, and the usual soft limit is 1,024 or less."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        wanted = _SOCKETS if hard < 0 else min(hard, _SOCKETS)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


@contextmanager
def original_limits() -> Iterator[None]:
    """For starting a command: one that uses select() breaks on the descriptors that we allow ourselves."""
    ours = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, _ORIGINAL_FILES)
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, ours)


def for_traffic() -> None:
    """Call once everything is loaded."""
    # A sound call leaves no cycles, so the usual collections would only walk live requests.
    gc.freeze()
    gc.set_threshold(20_000)
    # By default glibc gives a long prompt's memory back after each call, and pages it in again for the next.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 4 << 20)
        mallopt(_M_TRIM_THRESHOLD, 32 << 20)
