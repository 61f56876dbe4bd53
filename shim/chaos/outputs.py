"""What a run left in its --output paths, and whether that is intact."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from shim.chaos.plan import RUN_DIR
from shim.chaos.trace.damage import Damage
from shim.chaos.trace.text import name_pattern
from shim.chaos.workspace.tree import written
from shim.chaos.world import World
from shim.records.record import Record
from shim.text import counted

_READ = 4 << 20  # of a larger file, this much of each end is searched


@dataclass(frozen=True, slots=True)
class Written:
    size: int
    text: str
    old: int  # if the run only added to the file, its size before


@dataclass(frozen=True, slots=True)
class Output:
    """One --output after one run. `files` are those written in that run, by their place under it."""

    name: str
    exists: bool
    files: dict[Path, Written]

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


def _read(path: Path, original: Path | None) -> Written:
    size = path.stat().st_size
    try:
        with path.open("rb") as file:
            data = file.read(_READ)
            file.seek(max(len(data), size - _READ))
            data += file.read(_READ)
    except PermissionError:
        data = b""
    text = data.decode(json.detect_encoding(data), "replace")
    return Written(size, text, _kept(original, data) if original else 0)


def _kept(original: Path, data: bytes) -> int:
    """The original's size, if `data` is all of it with something added in one place."""
    with original.open("rb") as file:
        old = file.read(_READ)
    shared = old if data.startswith(old) else os.path.commonprefix([old, data])  # noqa: RUF071 - not paths
    if len(data) >= len(old) and data.endswith(old[len(shared) :]):
        return original.stat().st_size
    return 0
