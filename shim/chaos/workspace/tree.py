"""The user's files: what is there, where its links lead, and how a path is shown."""

import hashlib
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

VERSION_CONTROL = {".git", ".hg", ".svn", ".bzr", ".jj", ".sl", ".pijul", "_darcs"}

SQLITE_JOURNALS = ("-wal", "-shm", "-journal")  # added to a database's name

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
TreeState = dict[str, PathState]


def scan(
    roots: Iterable[str | Path], skip: Callable[[str, PathState], bool] | None = None, unlock: bool = False
) -> TreeState:
    """Follows no link. `unlock` opens the folders that a run has made unreadable."""
    found: TreeState = {}
    pending = [str(root) for root in roots]
    while pending:
        path = pending.pop()
        if path in found:
            continue
        with suppress(FileNotFoundError, NotADirectoryError):
            entry = PathState.of(path)
            if skip and skip(path, entry):
                continue
            found[path] = entry
            if entry.is_folder:
                if unlock and not os.access(path, os.R_OK | os.X_OK):
                    Path(path).chmod(entry.mode | stat.S_IRWXU)
                pending += [child.path for child in os.scandir(path)]
    return found


def home_folder() -> Path | None:
    """The real path of the user's home. None for a user who has none, as in some containers."""
    home = os.path.expanduser("~")  # noqa: PTH111 - a Path raises
    real = Path(os.path.realpath(home))
    if real == Path("/") or not os.path.isdir(real):  # noqa: PTH112
        return None
    return real


def shown_path(path: Path) -> str:
    """As the user would type it: from the working folder, or else from `~`, or else whole."""
    if path.is_relative_to(Path.cwd()):
        return str(path.relative_to(Path.cwd()))
    home = home_folder()
    if home and path.is_relative_to(home):
        return f"~/{path.relative_to(home)}"
    return str(path)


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


def with_journals(paths: Iterable[Path]) -> list[Path]:
    """SQLite keeps a database's last writes beside it, and plays them into whatever file has its name."""
    found = []
    for path in paths:
        found.append(path)
        if not (os.path.isdir(path) or os.path.islink(path)):  # noqa: PTH112, PTH114 - a Path may raise
            found += [path.with_name(path.name + ending) for ending in SQLITE_JOURNALS]
    return found


def written(path: Path, before: TreeState, is_left_out: Callable[[str, PathState], bool]) -> Iterator[Path]:
    """Files at or under `path` that were made or written since `before`, relative to it."""
    pending = [(Path(), os.path.realpath(path))]
    seen: set[str] = set()

    def skip(file: str, entry: PathState) -> bool:
        is_closed = entry.is_folder and not os.access(file, os.R_OK | os.X_OK)
        return is_closed or file in seen or is_left_out(file, entry)

    while pending:
        place, root = pending.pop()
        found = scan([root], skip)
        seen.update(found)
        for file, entry in found.items():
            real = file
            if entry.link:
                real = os.path.realpath(file)
                with suppress(OSError):  # it may lead nowhere
                    entry = PathState.of(real)
            if entry.is_file and before.get(real) != entry and not is_left_out(real, entry):
                yield place / Path(file).relative_to(root)
            elif entry.is_folder and real not in seen and real in before:
                pending.append((place / Path(file).relative_to(root), real))


def remove(path: Path) -> None:
    """Delete whatever is there, also what a run has made read-only. Follows no link."""
    found = scan([path], unlock=True)
    for name, entry in found.items():
        if entry.is_folder and not os.access(name, os.W_OK):
            Path(name).chmod(entry.mode | stat.S_IRWXU)
    for name in sorted(found, reverse=True):
        if found[name].is_folder:
            Path(name).rmdir()
        else:
            Path(name).unlink(missing_ok=True)


def duplicate(path: Path, copy: Path) -> None:
    """Copy a file or a link. shutil refuses a link that leads to a named pipe."""
    if link := PathState.of(path).link:
        copy.symlink_to(link)
    else:
        shutil.copy2(path, copy)


def digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
