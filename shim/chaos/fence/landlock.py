"""Landlock, which refuses a write by any system call, but does not tell us what it refused."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

import py_landlock
from py_landlock import AccessFs

# The first version refuses every rename between folders, and the second lets any file be truncated.
_FIRST_USABLE = 3
_TO_A_FILE = AccessFs.WRITE_FILE | AccessFs.TRUNCATE
_READS = AccessFs.EXECUTE | AccessFs.READ_FILE | AccessFs.READ_DIR | AccessFs.IOCTL_DEV
_WRITES = ~_READS


@cache
def is_available() -> bool:
    try:
        return py_landlock.get_abi_version() >= _FIRST_USABLE
    except py_landlock.LandlockError:
        return False


def restrict_thread(writable: Iterable[Path]) -> None:
    """From now on, this thread and the processes that it starts can write only there."""
    ruleset = py_landlock.create_ruleset(py_landlock.RulesetAttr(handled_access_fs=_WRITES))
    try:
        for path in writable:
            with suppress(FileNotFoundError):
                _allow(ruleset, path, _WRITES if path.is_dir() else _TO_A_FILE)
        for devices in ("/dev", "/proc"):  # such as /dev/null, a terminal, or the name of a thread
            with suppress(FileNotFoundError):
                _allow(ruleset, Path(devices), _TO_A_FILE)
        py_landlock.restrict_self(ruleset, None)
    finally:
        os.close(ruleset)


def _allow(ruleset: py_landlock.RulesetFd, path: Path, access: AccessFs) -> None:
    handle = os.open(path, os.O_PATH)
    try:
        py_landlock.add_rule(ruleset, py_landlock.PathBeneathAttr(allowed_access=access, parent_fd=handle))
    finally:
        os.close(handle)
