"""Backs up the user's files, sees what a run did to them, and puts them back."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Self

from shim.chaos.workspace.backup import Backup, DisplacedFiles, own_folders
from shim.chaos.workspace.restore import Restore
from shim.chaos.workspace.tree import (
    VERSION_CONTROL,
    Inode,
    PathState,
    TreeState,
    scan,
    way_to,
    with_journals,
    written,
)
from shim.errors import UsageError

_COARSE_CLOCK = 2.0  # FAT keeps times to two seconds
_KERNEL = ("/proc", "/sys")


class Workspace:
    """A context manager. `spared` files, such as our own journal, are left out of watched folders."""

    def __init__(self, paths: Iterable[Path], spared: Iterable[Path] = ()) -> None:
        self._asked = {root for path in paths for root in _roots(path)}
        self.roots = set(self._asked)  # with where their links lead
        self._spared = {str(path.resolve()) for path in spared}
        self._own_streams = _own_streams()
        self._backup: Backup | None = None
        self._aside: DisplacedFiles | None = None
        self._unrestored = False
        self._repositories: dict[str, TreeState] = {}  # version-control folders, which `before` leaves out
        self._rescued: set[str] = set()
        self.before: TreeState = {}
        self.notices: list[str] = []  # for the user, before the first run

    def __enter__(self) -> Self:
        try:
            self._back_up()
        except BaseException as error:
            self.__exit__()
            if isinstance(error, OSError):
                raise UsageError(
                    f"cannot back up {error.filename or 'the watched files'}: {error.strerror}"
                ) from None
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if self._backup:
            self._backup.close(keep=self._unrestored)

    @property
    def set_aside(self) -> str:
        """A line that says what the restores have set aside, if anything."""
        assert self._aside
        return self._aside.notice()

    def _back_up(self) -> None:
        self._spared.update(map(str, own_folders()))
        linked = self._follow_links()
        backup = self._backup = Backup(sorted(self._asked | linked))
        self._aside = DisplacedFiles(backup.aside)
        self.notices += backup.notices
        self.before = backup.store(scan(self.roots, self._leaves_for_later))
        for path in self._repositories:
            self._repositories[path] = backup.store(scan([path], self._is_spared))
        backup.seal()
        # Where times are whole seconds, a quick rewrite of a new file would not show.
        coarse = [e.changed / 1e9 for e in self.before.values() if not e.changed % 10**9]
        time.sleep(min(_COARSE_CLOCK, max(0, max(coarse, default=0) + _COARSE_CLOCK - time.time())))

    def _follow_links(self) -> set[Path]:
        """A write through a link changes what may lie outside the watched folder. Returns such folders."""
        folders = set()
        found = scan(self.roots, self._leaves_for_later)
        links = [path for path, entry in found.items() if entry.link]
        while links:
            link = links.pop()
            way = way_to(Path(link))
            if reason := self._why_not_follow(way):
                if os.path.isdir(link) and str(way[-1]) not in found:  # noqa: PTH112 - a Path may raise
                    self.notices.append(f"warning: what {link} leads to is not restored: {reason}")
                continue
            for step in with_journals(way):
                if str(step) in found or step.name in VERSION_CONTROL:
                    continue
                behind = scan([step], self._is_closed_or_left)
                self.roots.add(step)
                links += [path for path, entry in behind.items() if entry.link and path not in found]
                found |= behind
                if str(step) in behind and behind[str(step)].is_folder:
                    folders.add(step)
                    self.notices.append(f"{link} leads to {step}, which will be restored too")
        return folders

    def _why_not_follow(self, way: list[Path]) -> str:
        end = way[-1]
        if any(step.is_relative_to(place) for step in way for place in _KERNEL) or end == Path("/dev"):
            return "it belongs to the system"
        if any(end in root.parents for root in self._asked):
            return "it is above the watched path; name it with --watch"
        if not os.access(end.parent, os.X_OK) or (not end.is_symlink() and _is_special(end)):
            return "it cannot be read"
        return ""

    def _is_spared(self, path: str, entry: PathState) -> bool:
        return path in self._spared or entry.inode in self._own_streams

    def _is_repository(self, path: str) -> bool:
        return path.rpartition("/")[2] in VERSION_CONTROL and Path(path) not in self._asked

    def _leaves_for_later(self, path: str, entry: PathState) -> bool:
        if self._is_repository(path):
            self._repositories[path] = {}
            return True
        return self._is_spared(path, entry)

    def _is_closed_or_left(self, path: str, entry: PathState) -> bool:
        """The user did not name what lies behind a link, so a part that is closed to us stops nothing."""
        access = os.R_OK
        if entry.is_folder:
            access |= os.X_OK
        if not entry.link and not os.access(path, access):
            self._spared.add(path)
            self.notices.append(f"warning: {path} is not restored: it cannot be read")
        return self._leaves_for_later(path, entry)

    def _is_left_alone(self, path: str, entry: PathState) -> bool:
        """A repository in a folder that a run has made, as by a clone, goes with that folder."""
        if self._is_repository(path) and path.rpartition("/")[0] in self.before:
            return True
        return self._is_spared(path, entry)

    def removed(self) -> set[str]:
        """The files that were there before, and are not now."""
        files = [path for path, entry in self.before.items() if not entry.is_folder]
        return {path for path in (*files, *self._repositories) if not os.path.lexists(path)}

    def written(self, path: Path) -> Iterator[Path]:
        """Files at or under `path` that were made or written since the last restore, relative to it."""
        return written(path, self.before, self._is_left_alone)

    def original(self, path: Path) -> Path | None:
        """The backup of a file that was there before."""
        assert self._backup
        real = path.resolve()
        if str(real) in self.before and self.before[str(real)].is_file:
            return self._backup.copy_of(real)
        return None

    def restore(self) -> bool:
        """Says whether anything had changed."""
        assert self._backup
        assert self._aside
        self._unrestored = True
        try:
            had_changed = self._restore(self._backup, self._aside)
        except OSError as error:
            raise UsageError(
                f"cannot restore {error.filename or 'the watched files'}: {error.strerror}. "
                f"The backup is kept in {self._backup.files}"
            ) from None
        self._unrestored = False
        return had_changed

    def _restore(self, backup: Backup, aside: DisplacedFiles) -> bool:
        aside.next_run()
        now = self._scan_after_run()
        wanted = dict(self.before)
        for path, repository in self._repositories.items():
            folder = now.get(str(Path(path).parent))
            if not (folder and folder.is_folder and os.path.lexists(path)):
                wanted |= repository
            elif path not in self._rescued and not all(map(os.path.lexists, repository)):
                # Tidied by its own tool, or damaged by the run: only the user can tell.
                aside.keep_folder(backup.copy_of(Path(path)), Path(path))
                self._rescued.add(path)
        for path in Restore(now, wanted, backup, aside).run() & self.before.keys():
            self.before[path] = PathState.of(path)
        return now != wanted

    def _scan_after_run(self) -> TreeState:
        """A run may have put a link or a file in place of a folder above a root. Never look through that."""
        roots = []
        for root in self.roots:
            obstacles = (p for p in reversed(root.parents) if p.is_symlink() or p.is_file())
            obstacle = next(obstacles, None)
            if not obstacle:
                roots.append(root)
            elif str(root) in self.before:
                roots.append(obstacle)
        return scan(roots, self._is_left_alone, unlock=True)


def _roots(path: Path) -> list[Path]:
    try:
        if _is_special(path):
            raise UsageError(f"cannot watch {path}: it is neither a file nor a folder")
        return with_journals(way_to(path))
    except OSError as error:
        raise UsageError(f"cannot watch {path}: {error.strerror}") from None


def _is_special(path: Path) -> bool:
    return path.exists() and not (path.is_file() or path.is_dir())


def _own_streams() -> set[Inode]:
    """In `shim chaos --watch . > log`, the log is not the run's doing."""
    streams = set()
    for descriptor in (1, 2):
        with suppress(OSError):
            status = os.fstat(descriptor)
            streams.add((status.st_dev, status.st_ino))
    return streams
