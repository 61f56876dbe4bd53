"""Where shim keeps files of its own."""

import os
import tempfile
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
