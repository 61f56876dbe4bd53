"""The text that a run wrote to files that no --output names, as far as that is cheap to see."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from shim.chaos.workspace.tree import PathState

_ENTRIES = 2000  # of a folder, the shallowest first
_FILES = 200
_SIZE = 1 << 20
# A reply in one of these is not the pipeline's result.
_NOT_WORK = ("node_modules", "site-packages", "venv", "log", "logs")


class Folder:
    """Nothing here is restored between runs, so what an earlier run left must not pass for this one's."""

    def __init__(self, root: Path, spared: Iterable[Path] = ()) -> None:
        self._root = root.resolve()
        self._spared = {path.resolve() for path in spared}
        self._before: dict[Path, PathState] = {}
        self._first: dict[Path, str] = {}
        self._last: dict[Path, str] = {}

    def begin(self) -> None:
        self._before = self._states()

    def written(self) -> dict[str, str]:
        """Since `begin`, by relative name. Of a file that each run adds to, the added part."""
        changed = [path for path, state in self._states().items() if self._before.get(path) != state]
        texts = {}
        for path in changed[:_FILES]:
            with suppress(OSError, UnicodeDecodeError):
                texts[str(path.relative_to(self._root))] = self._new_in(path, path.read_text("utf-8"))
        return texts

    def _new_in(self, path: Path, text: str) -> str:
        last = self._last.get(path, "")
        self._last[path] = text
        has_only_grown = last.startswith(self._first.setdefault(path, text)) and text.startswith(last)
        before = self._before.get(path)
        was_restored = not before or before.size < len(last)
        if has_only_grown and text != last and not was_restored:
            return text[len(last) :]
        return text

    def _states(self) -> dict[Path, PathState]:
        states = {}
        for path in islice(self._walk(), _ENTRIES):
            with suppress(OSError):
                state = PathState.of(path)
                if state.is_file and state.size <= _SIZE:
                    states[path] = state
        return states

    def _walk(self) -> Iterator[Path]:
        folders = [self._root]
        for folder in folders:
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    path = Path(entry.path)
                    if path in self._spared or _is_not_work(entry.name):
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(path)
                    yield path


def _is_not_work(name: str) -> bool:
    return name.startswith(".") or "cache" in name.lower() or name.rpartition(".")[2] in _NOT_WORK
