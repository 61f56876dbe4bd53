"""Where backups live. Each is a folder that its owner keeps locked, so a kill shows as a free lock."""

import errno
import json
import os
import shutil
import stat
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from shim.chaos.workspace.tree import PathState, TreeState, digest, duplicate, remove, scan
from shim.errors import UsageError
from shim.process.folders import locked, private_folder
from shim.text import counted, printable

DAYS = 7
STORE_BYTES = 1 << 30  # past this, the oldest folders go early, though never in their first day
ONE_CHAOS_BYTES = 256 << 20  # past this, what every run rewrites keeps only its newest further version
_DAY = 24 * 3600
_NAMED = 3
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

_Version = tuple[Path, bytes | Path]  # a path, with its digest or its link's target
_MANIFEST = "watched.json"


class DisplacedFiles:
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
            total += sum(entry.size for entry in scan([folder]).values())
            if age > DAYS * _DAY or (age > _DAY and total > STORE_BYTES):
                shutil.rmtree(folder)


def own_folders() -> tuple[Path, Path]:
    """Where backups are, and where what a restore sets aside is."""
    return private_folder("backups"), private_folder("set-aside")


class Backup:
    """The backup folder of one `shim chaos`. `files` mirrors the file system from its root."""

    def __init__(self, paths: list[Path]) -> None:
        self.home, self._aside_home = own_folders()
        self.notices: list[str] = []  # about those that were killed here
        self._held = ExitStack()
        with locked(self.home):
            expire(self._aside_home)
            for manifest in sorted(self.home.glob(f"*/{_MANIFEST}")):
                self._inspect(manifest, paths)
            self.folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=self.home))
            self._held.enter_context(locked(self.folder))
            described = {"folder": str(Path.cwd()), "paths": [str(path) for path in paths]}
            (self.folder / _MANIFEST).write_text(json.dumps(described))
        self.files = self.folder / "copying"
        self.aside = self._aside_home / self.folder.name

    def _inspect(self, manifest: Path, paths: list[Path]) -> None:
        try:
            described = json.loads(manifest.read_text())
            theirs = [Path(path) for path in described["paths"]]
            here = described["folder"] == str(Path.cwd())
        except (OSError, ValueError, KeyError):
            return
        shared = [a for a in paths for b in theirs if a.is_relative_to(b) or b.is_relative_to(a)]
        try:
            with locked(manifest.parent, wait=False):
                left = self._left_by(manifest.parent)
                if not left:  # killed before any run, or had nothing to keep
                    shutil.rmtree(manifest.parent, ignore_errors=True)
                elif shared or here:
                    self.notices += left
        except BlockingIOError:
            if shared:
                raise UsageError(
                    f"another shim chaos is watching {shared[0]}; wait for it, or give each run its own "
                    "files with $SHIM_RUN_DIR and --output '{run_dir}/NAME'"
                ) from None

    def _left_by(self, folder: Path) -> list[str]:
        backup = folder / "files"
        aside = self._aside_home / folder.name
        lines = []
        if backup.exists():
            lines += [
                f"warning: an earlier run was killed; the files as they were before it are in {backup}",
                "they lie there under their full paths; copy back what you need, then delete that folder",
            ]
        if aside.exists():
            lines.append(f"warning: a run that was killed set aside changed files in {aside}")
        return lines

    def store(self, snapshot: TreeState) -> TreeState:
        """Copy its files, links and folders. Returns it as it stands afterwards."""
        stored = dict(snapshot)
        for path, entry in snapshot.items():
            try:
                self._store(Path(path), entry)
            except FileNotFoundError:
                if os.path.lexists(path):
                    raise
                del stored[path]  # such as a lock file
        # A pin is a change to its file.
        return stored | {path: PathState.of(path) for path, e in stored.items() if e.is_file and e.names > 1}

    def _store(self, path: Path, entry: PathState) -> None:
        copy = self.copy_of(path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if entry.is_folder:
            copy.mkdir(exist_ok=True)
            copy.chmod(entry.mode | stat.S_IRWXU)  # it has to be filled, and deleted
        elif entry.is_file or entry.link:
            duplicate(path, copy)
        if entry.is_file and entry.names > 1:
            with suppress(OSError):  # pinned already, or on another file system
                self.pin_of(entry).hardlink_to(path)

    def pin_of(self, entry: PathState) -> Path:
        """One more name for a file with hard links, to rejoin it with those that are not watched."""
        device, number = entry.inode
        return self.folder / f"pin-{device}-{number}"

    def copy_of(self, path: Path) -> Path:
        return self.files / path.relative_to(path.anchor)

    def seal(self) -> None:
        """Mark the backup as whole."""
        if self.files.exists():
            self.files = self.files.rename(self.folder / "files")

    def close(self, keep: bool) -> None:
        with locked(self.home):
            if not keep:
                (self.folder / _MANIFEST).unlink(missing_ok=True)  # half a backup must not be offered
                shutil.rmtree(self.folder, ignore_errors=True)
            self._held.close()
