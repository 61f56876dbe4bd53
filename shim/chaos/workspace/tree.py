"""Reads the user's files: what is there, and where its links lead."""

import hashlib
import os
import shutil
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

VERSION_CONTROL = {".git", ".hg", ".svn", ".bzr", ".jj", ".sl", ".pijul", "_darcs"}

Inode = tuple[int, int]


class PathState(NamedTuple):
    """What lstat says. A write changes it even if the content is the same."""

    mode: int
    size: int
    inode: Inode
    names: int  # more than one for a file with hard links
    owner: tuple[int, int]
    modified: int
    changed: int
    link: str

    @classmethod
    def of(cls, path: str | Path) -> "PathState":
        s = os.lstat(path)
        link = ""
        if stat.S_ISLNK(s.st_mode):
            link = os.readlink(path)  # noqa: PTH115 - a Path would drop "./" and a final slash
        inode = (s.st_dev, s.st_ino)
        owner = (s.st_uid, s.st_gid)
        return cls(s.st_mode, s.st_size, inode, s.st_nlink, owner, s.st_mtime_ns, s.st_ctime_ns, link)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


# By absolute path. Strings, because a watched folder can be large and Path objects are slow.
Snapshot = dict[str, PathState]


def scan(
    roots: Iterable[str | Path], skip: Callable[[str, PathState], bool], unlock: bool = False
) -> Snapshot:
    """Follows no link. `unlock` opens the folders that a run has made unreadable."""
    found: Snapshot = {}
    pending = [str(root) for root in roots]
    while pending:
        path = pending.pop()
        if path in found:
            continue
        with suppress(FileNotFoundError, NotADirectoryError):
            entry = PathState.of(path)
            if skip(path, entry):
                continue
            found[path] = entry
            if entry.is_folder:
                if unlock and not os.access(path, os.R_OK | os.X_OK):
                    Path(path).chmod(entry.mode | stat.S_IRWXU)
                pending += [child.path for child in os.scandir(path)]
    return found


def way_to(path: Path) -> list[Path]:
    """Each link on the way from `path`, and then where it ends. A cycle has only links.

    If the end does not exist, it is the first folder or file that a run would have to make.
    """
    links: list[Path] = []
    while os.path.islink(path):  # noqa: PTH114 - a Path raises where it may not look
        path = Path(os.path.realpath(path.parent), path.name)
        if path in links:
            return links
        links.append(path)
        path = path.parent / path.readlink()
    end = Path(os.path.realpath(path))
    return [*links, next(p for p in (end, *end.parents) if os.path.isdir(p.parent))]  # noqa: PTH112


def duplicate(path: Path, copy: Path) -> None:
    """Copy a file or a link. shutil refuses a link that leads to a named pipe."""
    if link := PathState.of(path).link:
        copy.symlink_to(link)
    else:
        shutil.copy2(path, copy)


def digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
