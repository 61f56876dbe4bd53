"""Keeps what a restore removes or overwrites. It may be the user's own work, saved during a run."""

import errno
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from shim.chaos.workspace.tree import digest, duplicate, remove, scan
from shim.text import counted, printable

DAYS = 7
STORE_BYTES = 1 << 30  # past this, the oldest folders go early, though never in their first day
ONE_CHAOS_BYTES = 256 << 20  # past this, what every run rewrites keeps only its newest further version
_DAY = 24 * 3600
_NAMED = 3
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

_Version = tuple[Path, bytes | Path]  # a path, with its digest or its link's target


class Aside:
    """What one `shim chaos` has set aside. Each `run-N` in `folder` mirrors the file system from its root."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._run = 0
        self._bytes = 0
        self._versions: dict[_Version, Path] = {}
        self._runs_that_changed: defaultdict[Path, set[int]] = defaultdict(set)
        self._replaceable: dict[Path, _Version] = {}
        self._unkept: set[Path] = set()

    def next_run(self) -> None:
        self._run += 1

    def keep(self, path: Path) -> None:
        """Copy a file or a link, unless this version of it is here already."""
        version = _version(path)
        self._runs_that_changed[path].add(self._run)
        if version in self._versions:
            self._replaceable.pop(path, None)
            return
        copy = self._copy(path, partial(duplicate, path))
        if not copy:
            return
        self._versions[version] = copy
        is_ordinary_output = len(self._runs_that_changed[path]) == self._run > 1
        if is_ordinary_output and self._bytes > ONE_CHAOS_BYTES:
            if older := self._replaceable.get(path):
                self._versions.pop(older).unlink(missing_ok=True)
            self._replaceable[path] = version
        self._bytes += copy.lstat().st_size

    def keep_folder(self, backup: Path, path: Path) -> None:
        """Copy the backup of the folder at `path`."""
        self._copy(path, partial(shutil.copytree, backup, symlinks=True))
        self._runs_that_changed[path].add(self._run)

    def _copy(self, path: Path, copy_to: Callable[[Path], object]) -> Path | None:
        """None if there is no room. The restore must go on, or the user's file would keep made-up text."""
        place = None
        try:
            place = self._place(path)
            copy_to(place)
        except OSError as error:
            # copytree gathers its errors as text.
            if not any(error.errno == number or os.strerror(number) in str(error) for number in _NO_ROOM):
                raise
            self._unkept.add(path)
            if place:
                remove(place)
            return None
        return place

    def _place(self, path: Path) -> Path:
        """A run can leave two things for one path: a new file there, and the old one under a hard link."""
        mirror = f"run-{self._run}"
        while True:
            place = self.folder / mirror / path.relative_to(path.anchor)
            within = place.parents[: len(path.parts) - 2]
            is_taken = os.path.lexists(place) or any(p.is_symlink() or p.is_file() for p in within)
            if not is_taken:
                place.parent.mkdir(parents=True, exist_ok=True)
                return place
            mirror += "+"

    def notice(self) -> str:
        """One line. It names the files that changed in one run only, as the user's own edits would."""
        changed = self._runs_that_changed
        if not changed:
            return ""
        what = counted(len(changed), "changed file")
        if self._unkept:
            unkept = sorted(printable(path.name) for path in self._unkept)[:_NAMED]
            return f"restored {what}, but {self.folder} had no room to set aside {', '.join(unkept)}"
        rare = sorted(printable(path.name) for path, runs in changed.items() if len(runs) == 1)
        if 0 < len(rare) <= _NAMED:
            what += f" (changed in one run only: {', '.join(rare)})"
        return f"set aside {what} for up to {DAYS} days in {self.folder}"


def _version(path: Path) -> _Version:
    if path.is_symlink():
        return path, path.readlink()
    return path, digest(path)


def expire(home: Path, now: float | None = None) -> None:
    """Delete what earlier runs set aside, once it is too old or too much."""
    now = now or time.time()
    total = 0
    for folder in sorted(home.iterdir(), reverse=True):  # their names begin with the time
        with suppress(OSError):
            age = now - folder.stat().st_mtime
            total += sum(entry.size for entry in scan([folder], lambda *_: False).values())
            if age > DAYS * _DAY or (age > _DAY and total > STORE_BYTES):
                shutil.rmtree(folder)
