"""Where shim keeps files of its own, and the lock that lets one process at a time change a folder."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shim.errors import UsageError


def private_folder(name: str) -> Path:
    """In the state folder, which outlives a reboot. Users who have no home get a temporary one."""
    state = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state")
    try:
        folder = state.expanduser() / "shim" / name
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        folder = Path(tempfile.gettempdir()) / f"shim-{name}-{os.getuid()}"
        folder.mkdir(mode=0o700, exist_ok=True)
    if folder.stat().st_uid != os.getuid():
        raise UsageError(f"{folder} belongs to another user; set $XDG_STATE_HOME to a folder of your own")
    return folder.resolve()


@contextmanager
def locked(folder: Path, wait: bool = True) -> Iterator[None]:
    """Without `wait`, raises BlockingIOError if another process has it."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        operation = fcntl.LOCK_EX
        if not wait:
            operation |= fcntl.LOCK_NB
        fcntl.flock(handle, operation)
        yield
    finally:
        os.close(handle)
