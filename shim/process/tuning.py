"""Settings of the whole process, for when it is ours."""

import ctypes
import gc
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_SOCKETS = 16384
_ORIGINAL_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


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
