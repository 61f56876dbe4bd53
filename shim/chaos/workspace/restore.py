"""Makes the user's files match a snapshot.

No file or link is removed or overwritten until its content is in the backup or has been set aside.
Nothing here awaits, so a signal that the event loop handles cannot interrupt a restore.
"""

import errno
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from shim.chaos.workspace.backup import Backup, DisplacedFiles
from shim.chaos.workspace.tree import PathState, TreeState, digest


class Restore:
    """One restore, from `now` to `wanted`."""

    def __init__(self, now: TreeState, wanted: TreeState, backup: Backup, aside: DisplacedFiles) -> None:
        self._now = now
        self._wanted = wanted
        self._backup = backup
        self._aside = aside
        # For each file with hard links, a name that still leads to it.
        self._twins = {
            entry.inode: Path(path)
            for path, entry in wanted.items()
            if entry.is_file and entry.names > 1 and path in now and _reusable(now[path], entry)
        }

    def run(self) -> set[str]:
        """Returns the wanted paths that it touched."""
        now = self._now
        wanted = self._wanted
        changed = sorted(path for path in wanted.keys() | now.keys() if wanted.get(path) != now.get(path))
        touched = {str(Path(path).parent) for path in changed} | set(changed)
        for path in touched:
            if path in now and now[path].is_folder:
                _allow(Path(path), os.W_OK)
        for path in reversed(changed):
            if path in now and not _reusable(now[path], wanted.get(path)):
                with suppress(FileNotFoundError):  # such as an editor's swap file
                    self._remove(Path(path), now[path])
        for path in changed:
            if path in wanted:
                self._put_back(Path(path), wanted[path])
        restored = {path for path in touched & wanted.keys() if os.path.lexists(path)}
        # Last and deepest first, since filling a folder changes its time and needs its write bit.
        for path in sorted(restored, reverse=True):
            _stamp(Path(path), wanted[path])
        return restored

    def _remove(self, path: Path, entry: PathState) -> None:
        if entry.is_folder:
            _remove_if_empty(path)
            return
        is_news = entry.link or (entry.is_file and not self._is_backed_up(path))
        if is_news:
            self._aside.keep(path)
        path.unlink()

    def _is_backed_up(self, path: Path) -> bool:
        _allow(path, os.R_OK)
        entry = self._wanted.get(str(path))
        if not entry or not entry.is_file:
            return False
        backup = self._backup.copy_of(path)
        return path.stat().st_size == backup.stat().st_size and digest(path) == digest(backup)

    def _put_back(self, path: Path, entry: PathState) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        if entry.is_folder:
            path.mkdir(exist_ok=True)
        elif entry.is_file:
            self._put_file_back(path, entry)
        elif entry.link and not path.is_symlink():
            path.symlink_to(entry.link)
        elif stat.S_ISFIFO(entry.mode) and not path.exists():
            os.mkfifo(path)

    def _put_file_back(self, path: Path, entry: PathState) -> None:
        backup = self._backup.copy_of(path)
        if entry.names > 1 and not path.exists():
            with suppress(OSError):  # with no name left to link to, it is copied
                path.hardlink_to(self._twins.get(entry.inode) or self._backup.pin_of(entry))
            self._twins.setdefault(entry.inode, path)
        if not path.exists():
            shutil.copy2(backup, path)
        elif not self._is_backed_up(path):
            self._aside.keep(path)
            _allow(path, os.W_OK)
            shutil.copyfile(backup, path)  # in place, so that its hard links are repaired too


def _reusable(now: PathState, wanted: PathState | None) -> bool:
    if wanted is None or stat.S_IFMT(now.mode) != stat.S_IFMT(wanted.mode):
        return False
    if now.is_file:
        return now.inode == wanted.inode
    return now.link == wanted.link


def _allow(path: Path, access: int) -> None:
    if not os.access(path, access):
        path.chmod(path.stat().st_mode | stat.S_IRWXU)


def _remove_if_empty(folder: Path) -> None:
    """It may hold a file that is spared, or one that was saved a moment ago."""
    try:
        folder.rmdir()
    except OSError as error:
        if error.errno != errno.ENOTEMPTY:
            raise


def _stamp(path: Path, entry: PathState) -> None:
    with suppress(PermissionError):  # only a file's owner may do these
        os.utime(path, ns=(entry.modified, entry.modified), follow_symlinks=False)
    with suppress(PermissionError):
        os.lchown(path, *entry.owner)
    if not entry.link and path.stat().st_mode != entry.mode:
        path.chmod(stat.S_IMODE(entry.mode))
