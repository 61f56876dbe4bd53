"""The watched paths that runs write for real, and that are therefore backed up and restored."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from shim.chaos.workspace.workspace import Workspace


class Doors:
    """A context manager. `say` gets each notice of the backups."""

    def __init__(self, paths: Iterable[Path], spared: Iterable[Path], say: Callable[[str], None]) -> None:
        self._paths = list(paths)
        self._spared = list(spared)
        self._say = say
        self._stack = ExitStack()
        self._runs = 0
        self.workspace = Workspace(self._paths, self._spared)
        self.were_written = False

    def __enter__(self) -> Self:
        self._stack.enter_context(self.workspace)
        for notice in self.workspace.notices:
            self._say(notice)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()
        if self.workspace.set_aside:
            self._say(self.workspace.set_aside)

    def open(self, path: Path) -> bool:
        """Add one, between runs. False if it was open already."""
        if path in self._paths:
            return False
        self.__exit__()
        self._paths.append(path)
        self.workspace = Workspace(self._paths, self._spared)
        self.__enter__()
        return True

    def covers(self, path: Path) -> bool:
        return any(map(Path(os.path.realpath(path)).is_relative_to, self.workspace.roots))

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """The last run to leave restores them, so that no restore meets a command that is still writing."""
        self._runs += 1
        try:
            yield
        finally:
            self._runs -= 1
            if not self._runs:
                self.were_written |= self.workspace.restore()
