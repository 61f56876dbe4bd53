"""What a run wrote: its --output paths, the text of other files, and what it removed."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from shim.chaos.plan import RUN_DIR
from shim.chaos.trace.damage import Damage
from shim.chaos.trace.text import name_pattern
from shim.chaos.workspace.tree import PathState, written
from shim.chaos.world import World
from shim.records.record import Record
from shim.text import counted, decoded

_READ = 4 << 20  # of a larger file, this much of each end is searched
_ENTRIES = 2000  # of a folder, the shallowest first
_FILES = 200
_SIZE = 1 << 20
# A reply in one of these is not the pipeline's result.
_NOT_WORK = ("node_modules", "site-packages", "venv", "log", "logs")


@dataclass(frozen=True)
class Changes:
    outputs: list["Output"] = field(default_factory=list)
    removed: set[str] = field(default_factory=set)  # of the watched files
    texts: dict[str, str] = field(default_factory=dict)  # of the files that no --output names, by name
    unread: list[str] = field(default_factory=list)  # those of them that are no text, or cannot be opened

    @classmethod
    def read(cls, names: Iterable[str], world: World, folder: "Folder", run_dir: Path) -> "Changes":
        """After a run. `names` are its --output paths."""
        texts, unread = folder.written()
        own_texts, own_unread = Folder(run_dir).written()
        for name, text in own_texts.items():
            texts[f"{RUN_DIR}/{name}"] = text
        unread += [f"{RUN_DIR}/{name}" for name in own_unread]
        return cls([Output.read(name, run_dir, world) for name in names], world.removed(), texts, unread)


@dataclass(frozen=True, slots=True)
class WrittenFile:
    size: int
    text: str
    old: int  # if the run only added to the file, its size before


@dataclass(frozen=True, slots=True)
class Output:
    """One --output after one run. `files` are those written in that run, by their place under it."""

    name: str
    exists: bool
    files: dict[Path, WrittenFile]

    @classmethod
    def read(cls, name: str, run_dir: Path, world: World) -> "Output":
        path = Path(name.replace(RUN_DIR, str(run_dir))).expanduser()
        if RUN_DIR in name:
            files = {
                place: _read(path / place, None) for place in sorted(written(path, {}, lambda *_: False))
            }
        else:
            holder, path = world.located(path)
            places = sorted(holder.written(path))
            files = {place: _read(path / place, holder.original(path / place)) for place in places}
        return cls(name, path.exists(), files)

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files.values())

    @property
    def texts(self) -> dict[str, str]:
        return {self._named(place): file.text for place, file in self.files.items()}

    @property
    def absence(self) -> str:
        if self.files:
            return ""
        if self.exists:
            return f"{self.name} was not written in this run"
        return f"{self.name} is missing"

    def shortfalls(self, healthy: "Output") -> Iterator[str]:
        if self.absence:
            yield self.absence
            return
        twins = self._twins(healthy)
        # Only if all names are the healthy run's: they may hold the model's own words.
        if len(twins) == len(self.files) < len(healthy.files):
            yield f"{self._named(min(healthy.files.keys() - twins.values()))} was not written in this run"
        if Path() not in twins:
            yield from _shortfall(self.name, self.size, healthy.size)
        for place, twin in sorted(twins.items()):
            file = self.files[place]
            usual = healthy.files[twin]
            name = self._named(place)
            # A long log hides an empty entry, so what counts there is what was added.
            if 0 < file.old == usual.old < usual.size:
                yield from _shortfall(name, file.size - file.old, usual.size - usual.old, "grew by", "added")
            else:
                yield from _shortfall(name, file.size, usual.size)

    def _twins(self, healthy: "Output") -> dict[Path, Path]:
        """The healthy run's file for each of these: of the same name, or the same but for a date or an id."""
        twins = {place: place for place in self.files if place in healthy.files}
        free: dict[str, list[Path]] = {}
        for place in sorted(healthy.files.keys() - twins.keys(), reverse=True):
            free.setdefault(name_pattern(str(place)), []).append(place)
        for place in sorted(self.files.keys() - twins.keys()):
            if alike := free.get(name_pattern(str(place))):
                twins[place] = alike.pop()
        return twins

    def damaged(self, healthy: "Output", damage: Damage) -> Iterator[tuple[str, Record]]:
        """Each file that holds a damaged reply, with that reply."""
        for place, file in self.files.items():
            usual = [healthy.files[place]] if place in healthy.files else healthy.files.values()
            if record := damage.held_by(file.text, "\n".join(twin.text for twin in usual)):
                yield self._named(place), record

    def _named(self, place: Path) -> str:
        return str(self.name / place) if place.parts else self.name


def _shortfall(name: str, size: int, usual: int, has: str = "has", wrote: str = "wrote") -> Iterator[str]:
    if size * 2 < usual:
        yield f"{name} {has} {counted(size, 'byte')}; the healthy run {wrote} {usual:,}"


def _read(path: Path, original: Path | None) -> WrittenFile:
    size = path.stat().st_size
    try:
        with path.open("rb") as file:
            data = file.read(_READ)
            file.seek(max(len(data), size - _READ))
            data += file.read(_READ)
    except PermissionError:
        data = b""
    return WrittenFile(size, decoded(data), _kept(original, data) if original else 0)


def _kept(original: Path, data: bytes) -> int:
    """The original's size, if `data` is all of it with something added in one place."""
    with original.open("rb") as file:
        old = file.read(_READ)
    shared = old if data.startswith(old) else os.path.commonprefix([old, data])  # noqa: RUF071 - not paths
    if len(data) >= len(old) and data.endswith(old[len(shared) :]):
        return original.stat().st_size
    return 0


class Folder:
    """The files that no --output names, as far as they are cheap to see.

    In place they are not restored, so what an earlier run left must not pass for this one's.
    """

    def __init__(self, root: Path, spared: Iterable[Path] = ()) -> None:
        self._root = root.resolve()
        self._spared = {path.resolve() for path in spared}
        self._before: dict[Path, PathState] = {}
        self._first: dict[Path, str] = {}
        self._last: dict[Path, str] = {}

    def begin(self) -> None:
        self._before = self._states()

    def written(self) -> tuple[dict[str, str], list[str]]:
        """The texts since `begin`, by relative name, and the names of the rest.

        Of a file that each run adds to, it gives the added part.
        """
        changed = [path for path, state in self._states().items() if self._before.get(path) != state]
        texts = {}
        unread = []
        for number, path in enumerate(changed):
            name = str(path.relative_to(self._root))
            text = _text_of(path) if number < _FILES else None
            if text is None:
                unread.append(name)
            else:
                texts[name] = self._new_in(path, text)
        return texts, unread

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


def _text_of(path: Path) -> str | None:
    try:
        text = decoded(path.read_bytes())
    except OSError:
        return None
    return None if "\0" in text else text
