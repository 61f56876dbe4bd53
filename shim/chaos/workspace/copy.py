"""A copy of the user's files, for one run at a time. Between runs only what changed is copied again."""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from shim.chaos.workspace.layout import EntryKind, Layout
from shim.chaos.workspace.tree import PathState, TreeState, remove, scan, written
from shim.errors import UsageError


class Copy:
    """`root` stands for the root of the file system."""

    def __init__(self, layout: Layout, root: Path, watched: Iterable[Path]) -> None:
        self.root = root
        self._layout = layout
        self._watched = list(watched)
        self._made: dict[str, EntryKind] = {}
        self._before: TreeState = {}

    def located(self, path: Path) -> Path:
        """Where a run has what the user knows by this path."""
        whole = str(self._layout.folder / path)
        moved = self._layout.moved(whole, self.root)
        return Path(os.path.normpath(moved if moved.startswith(f"{self.root}/") else f"{self.root}{whole}"))

    def _real(self, path: str | Path) -> Path:
        return Path("/", Path(path).relative_to(self.root))

    def _gone(self) -> list[str]:
        files = [path for path, entry in self._before.items() if not entry.is_folder]
        return [path for path in files if not os.path.lexists(path)]

    def has_lost_files(self) -> bool:
        """Whether the run removed any, watched or not."""
        return bool(self._gone())

    def removed(self) -> set[str]:
        """The watched files that were there before the run and are not now, by their originals' names."""
        places = list(map(self.located, self._watched))
        places += [Path(os.path.realpath(place)) for place in places]
        prefixes = tuple(f"{place}/" for place in places)
        if not prefixes:
            return set()
        return {str(self._real(path)) for path in self._gone() if f"{path}/".startswith(prefixes)}

    def written(self, path: Path) -> Iterator[Path]:
        """Files at or under `path` that the run made or wrote, relative to it."""
        return written(path, self._before, lambda file, _: not f"{file}/".startswith(f"{self.root}/"))

    def original(self, path: Path) -> Path | None:
        real = str(path.resolve())
        if self._made.get(real) == "file" and real in self._before:
            return self._real(real)
        return None

    def prepare(self) -> None:
        wanted = {os.path.normpath(f"{self.root}{path}"): each for path, each in self._layout.entries.items()}
        try:
            kept = self._clear(wanted)
            for path in sorted(wanted.keys() - kept):
                with suppress(FileNotFoundError):  # such as an editor's swap file
                    self._make(Path(path), wanted[path])
        except OSError as error:
            raise UsageError(f"cannot copy {error.filename or 'this folder'}: {error.strerror}") from None
        self._made = wanted
        self._before = scan([self.root])

    def _clear(self, wanted: dict[str, EntryKind]) -> set[str]:
        """Remove all that a run made or changed, and all that is now wanted otherwise. Returns the rest."""
        now = scan([self.root], unlock=True)
        rewritten = {f"{self.root}{file}" for file in self._layout.rewritten}
        kept = set()
        for path, entry in now.items():
            before = self._before.get(path)
            if not before or self._made.get(path) != wanted.get(path) or path in rewritten:
                continue
            if before.is_folder and entry.is_folder and entry.mode != before.mode:
                Path(path).chmod(stat.S_IMODE(before.mode))
            if entry == before or (before.is_folder and entry.is_folder):
                kept.add(path)
        for path in sorted(now.keys() - kept):
            remove(Path(path))
        return kept

    def _make(self, path: Path, entry: EntryKind) -> None:
        real = self._real(path)
        if entry == "folder":
            mode = stat.S_IMODE(real.stat().st_mode) if real.exists() else 0o755
            path.mkdir()
            path.chmod(mode | stat.S_IRWXU)  # it has to be filled, and deleted
        elif entry == "original":
            path.symlink_to(real)
        elif entry == "symlink":
            target = PathState.of(real).link
            path.symlink_to(f"{self.root}{target}" if target.startswith("/") else target)
        elif real in self._layout.rewritten:
            path.write_bytes(os.fsencode(self._layout.moved(os.fsdecode(real.read_bytes()), self.root)))
            path.chmod(stat.S_IMODE(real.stat().st_mode))
        else:
            shutil.copy2(real, path)
