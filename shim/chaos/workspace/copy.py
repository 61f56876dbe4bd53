"""A copy of the working folder, for one run at a time. Between runs only what changed is copied again."""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from shim.chaos.workspace.contents import Contents
from shim.chaos.workspace.tree import PathState, scan
from shim.chaos.workspace.workspace import Workspace
from shim.errors import UsageError


class Copy(Workspace):
    def __init__(self, contents: Contents) -> None:
        super().__init__([])
        self._contents = contents

    def __enter__(self) -> Self:
        self._scratch = TemporaryDirectory(prefix="shim-copy-", ignore_cleanup_errors=True)
        self.root = Path(self._scratch.name, self._contents.root.name).resolve()
        if packages := self._contents.packages:
            # Node looks for packages in the folders above, where no path within the copy leads.
            self.root.with_name(packages.name).symlink_to(packages)
        return self

    def __exit__(self, *_: object) -> None:
        self._scratch.cleanup()

    def moved(self, text: str) -> str:
        return self._contents.moved(text, self.root)

    def argument(self, word: str) -> str:
        """Such as `.venv/bin/python`, which only the user's folder holds."""
        path = Path(word)
        is_installed = {"bin", ".bin", "node_modules"} & {*path.parts[:-1]}
        if is_installed and self._contents.is_left_out(path):
            return str(self._contents.root / path)
        return self.moved(word)

    def located(self, path: Path) -> Path:
        return self.root / self._contents.place_of(path)

    def removed(self) -> set[str]:
        """By the names of their originals. As without a copy, only watched files count."""
        watched = [self.root / place for place in self._contents.watched]
        watched += [Path(os.path.realpath(path)) for path in watched]
        gone = [path for path in map(Path, super().removed()) if any(map(path.is_relative_to, watched))]
        return {str(self._contents.root / path.relative_to(self.root)) for path in gone}

    def original(self, path: Path) -> Path | None:
        real = path.resolve()
        if str(real) in self.before:
            return self._contents.files.get(real.relative_to(self.root))
        return None

    def restore(self) -> None:
        """Nobody sees a copy until its next run, so that is left to `prepare`."""

    def prepare(self) -> None:
        try:
            self._fill(self._clear())
        except OSError as error:
            raise UsageError(f"cannot copy {error.filename or 'this folder'}: {error.strerror}") from None
        self.before = scan([self.root], lambda *_: False)

    def _clear(self) -> set[str]:
        """Remove all that a run made or changed. Returns what is left."""
        now = scan([self.root], lambda *_: False, unlock=True)
        for path, entry in now.items():
            if entry.is_folder and not os.access(path, os.W_OK):
                Path(path).chmod(entry.mode | stat.S_IRWXU)
        kept = {path for path, entry in now.items() if _is_unchanged(entry, self.before.get(path))}
        for path in sorted(now.keys() - kept, reverse=True):
            if now[path].is_folder:
                Path(path).rmdir()
            else:
                Path(path).unlink()
        return kept

    def _fill(self, kept: set[str]) -> None:
        contents = self._contents
        for place in contents.folders:
            (self.root / place).mkdir(exist_ok=True)
        for place, original in contents.files.items():
            if f"{self.root}/{place}" not in kept:
                with suppress(FileNotFoundError):  # such as an editor's swap file
                    shutil.copy2(original, self.root / place)
        for place, target in contents.links.items():
            if f"{self.root}/{place}" not in kept:
                (self.root / place).symlink_to(target)


def _is_unchanged(now: PathState, before: PathState | None) -> bool:
    if before and before.is_folder:
        return now.is_folder
    return now == before
