"""What a run wrote: its files as documents, its --output paths, and what it removed."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from shim.chaos.documents import Document, TooMuchText, UnreadableFile, added, parts_of, records_of
from shim.chaos.plan import RUN_DIR
from shim.chaos.workspace.tree import (
    SQLITE_JOURNALS,
    VERSION_CONTROL,
    PathState,
    TreeState,
    shown_path,
    written,
)
from shim.chaos.world import World
from shim.text import counted

_JOURNAL = re.compile(f"(?:{'|'.join(SQLITE_JOURNALS)})$")
_IN_A_NAME = re.compile(r"[0-9a-f]*\d[0-9a-f]*")
_INSTALLED = {*VERSION_CONTROL, "node_modules", "site-packages", "__pycache__"}
_ENTRIES = 5000  # of the working folder, the shallowest first, where runs take place in it
_LARGE = 20_000  # records
_TAIL = 256  # bytes by which a file is known to have only grown


def name_pattern(name: str) -> str:
    """The same for files whose names differ only in a date, a number or an id."""
    return _IN_A_NAME.sub("0", name)


class Written(NamedTuple):
    """A file that a run made or wrote."""

    name: str  # as the user knows it
    path: Path
    original: Path | None = None
    old: int = 0  # with no original: how many bytes it had, if the run only added to it

    @property
    def is_private(self) -> bool:
        """Whether it is hidden, or outside the working folder, as a program's own state is."""
        return self.name.startswith(("~", "/")) or any(part.startswith(".") for part in Path(self.name).parts)


@dataclass(frozen=True)
class Changes:
    outputs: list["Output"] = field(default_factory=list)
    removed: set[str] = field(default_factory=set)  # of the watched files
    documents: list[Document] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # each file that could not be read, and why
    too_large: list[str] = field(default_factory=list)  # those of them that look like results

    @classmethod
    def read(cls, names: Iterable[str], world: World, folder: "Folder | None", run_dir: Path) -> "Changes":
        """After a run. `names` are its --output paths, and `folder` is given if it ran in place."""
        outputs = [Output.read(name, run_dir, world) for name in names]
        named = {file.path.resolve(): file for output in outputs for file in output.files.values()}
        others = [Written(shown_path(real), path, original) for real, path, original in world.written()]
        others += [Written(f"{RUN_DIR}/{place}", run_dir / place) for place in _all_in(run_dir)]
        if folder:
            others += folder.written()
        files = dict(named)
        for file in others:
            if not _INSTALLED & set(Path(file.name).parts):
                database = _database_of(file)
                files.setdefault(database.path.resolve(), database)
        documents: list[Document] = []
        unread = []
        too_large = []
        if folder and folder.is_partial:
            unread.append(f"the deeper parts of this folder (it has over {_ENTRIES:,} entries)")
        for path, file in sorted(files.items(), key=lambda pair: pair[1].name):
            try:
                documents += _documents(file, is_output=path in named)
            except UnreadableFile as why:
                unread.append(f"{file.name} ({why})")
                if isinstance(why, TooMuchText) and (path in named or not file.is_private):
                    too_large.append(unread[-1])
        return cls(outputs, world.removed(), documents, unread, too_large)

    @property
    def patterns(self) -> set[str]:
        """The `name_pattern` of each file or table that the run wrote."""
        return {name_pattern(document.name) for document in self.documents}


def _all_in(folder: Path) -> list[Path]:
    return sorted(written(folder, {}, lambda *_: False))


def _database_of(file: Written) -> Written:
    """SQLite's last writes are in a journal beside the database, which is read with it."""
    database = Path(_JOURNAL.sub("", str(file.path)))
    if database == file.path or not database.is_file():
        return file
    name = _JOURNAL.sub("", file.name)
    original = Path(os.path.expanduser(name))  # noqa: PTH111 - a Path raises for a user with no home
    if original.is_file() and not original.samefile(database):
        return Written(name, database, original)
    return Written(name, database)  # it is new, or was written in place


def _documents(file: Written, is_output: bool) -> Iterator[Document]:
    parts = parts_of(file.path)
    before: dict[str, list[str]] = {}
    if file.original:
        with suppress(UnreadableFile):  # then all of it counts as new
            # An earlier run may have left just what this one writes, so only a large store is thinned.
            before = {part: old for part, old in parts_of(file.original).items() if len(old) > _LARGE}
    elif file.old and "" in parts:
        with file.path.open("rb") as opened:
            before = {"": records_of(opened.read(file.old))}
    is_private = file.is_private and not is_output
    for part, records in parts.items():
        name = f"{file.name}:{part}" if part else file.name
        new = added(records, before[part]) if part in before else records
        if new or not part:
            yield Document(name, "output" if is_output else "file", tuple(new), is_private)


@dataclass(frozen=True, slots=True)
class Output:
    """One --output after one run. `files` are those written in that run, by their place under it."""

    name: str
    exists: bool
    files: dict[Path, Written]
    sizes: dict[Path, int]
    kept: dict[Path, int]  # of a file that the run only added to, its size before

    @classmethod
    def read(cls, name: str, run_dir: Path, world: World) -> "Output":
        path = Path(name.replace(RUN_DIR, str(run_dir))).expanduser()
        if RUN_DIR in name:
            originals: dict[Path, Path | None] = dict.fromkeys(_all_in(path))
        else:
            holder, path = world.located(path)
            originals = {place: holder.original(path / place) for place in sorted(holder.written(path))}
        files = {place: Written(_under(name, place), path / place, old) for place, old in originals.items()}
        sizes = {place: file.path.stat().st_size for place, file in files.items()}
        return cls(name, path.exists(), files, sizes, {place: _kept(file) for place, file in files.items()})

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
            unwritten = min(healthy.files.keys() - twins.values())
            yield f"{_under(self.name, unwritten)} was not written in this run"
        if Path() not in twins:
            yield from _shortfall(self.name, sum(self.sizes.values()), sum(healthy.sizes.values()))
        for place, twin in sorted(twins.items()):
            name = self.files[place].name
            size = self.sizes[place]
            usual = healthy.sizes[twin]
            old = self.kept[place]
            # A long log hides an empty entry, so what counts there is what was added.
            if 0 < old == healthy.kept[twin] < usual:
                yield from _shortfall(name, size - old, usual - old, "grew by", "added")
            else:
                yield from _shortfall(name, size, usual)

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


def _under(name: str, place: Path) -> str:
    return str(name / place) if place.parts else name


def _shortfall(name: str, size: int, usual: int, has: str = "has", wrote: str = "wrote") -> Iterator[str]:
    if size * 2 < usual:
        yield f"{name} {has} {counted(size, 'byte')}; the healthy run {wrote} {usual:,}"


def _kept(file: Written) -> int:
    """The original's size, if the file is all of it with something added in one place."""
    if not file.original:
        return 0
    try:
        old = file.original.read_bytes()
        new = file.path.read_bytes()
    except PermissionError:  # it is listed as unread
        return 0
    shared = old if new.startswith(old) else os.path.commonprefix([old, new])  # noqa: RUF071 - not paths
    if len(new) >= len(old) and new.endswith(old[len(shared) :]):
        return len(old)
    return 0


class Folder:
    """The working folder of runs that take place in it, as it is before one of them.

    It is not restored, so what an earlier run added to a file must not pass for this one's.
    """

    def __init__(self, spared: Iterable[Path]) -> None:
        self.is_partial = False
        self._spared = {str(path.resolve()) for path in spared}
        self._before = self._states()
        self._tails = {path: _tail(path, state.size) for path, state in self._before.items()}

    def written(self) -> Iterator[Written]:
        for path, state in self._states().items():
            before = self._before.get(path)
            if before == state:
                continue
            old = 0
            if before and before.size < state.size and self._tails[path].endswith(b"\n"):
                old = before.size if _tail(path, before.size) == self._tails[path] else 0
            yield Written(shown_path(Path(path)), Path(path), old=old)

    def _states(self) -> TreeState:
        states = {}
        for path in islice(self._walk(), _ENTRIES):
            with suppress(OSError):
                states[path] = PathState.of(path)
        self.is_partial = len(states) == _ENTRIES
        return {path: state for path, state in states.items() if state.is_file}

    def _walk(self) -> Iterator[str]:
        folders = [str(Path.cwd())]
        for folder in folders:
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    if entry.path in self._spared or entry.name in _INSTALLED:
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    yield entry.path


def _tail(path: str, size: int) -> bytes:
    with suppress(OSError), Path(path).open("rb") as file:
        file.seek(max(0, size - _TAIL))
        return file.read(min(size, _TAIL))
    return b""
