"""What a run's copy of the user's files holds.

A copy mirrors the file system from its root, so `../data` and `~/project` lead where they did. Only the
working folder and the home are filled in, and only with what is small. Everything else is a link to its
original, which the run can read and the fence keeps it from writing. So a copy's cost has a bound, however
large the repository or the home is.

When a run does write behind such a link, `make_room` has that part copied, and the run is made again.
"""

import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from shim.chaos.workspace.tree import VERSION_CONTROL, home_folder, way_to, with_journals
from shim.errors import UsageError
from shim.text import printable

# `symlink` is a link of the user's own, and `original` is one of ours.
EntryKind = Literal["folder", "file", "symlink", "original"]


@dataclass(frozen=True, order=True)
class Size:
    entries: int
    bytes: int

    def __sub__(self, other: "Size") -> "Size":
        return Size(self.entries - other.entries, self.bytes - other.bytes)

    def holds(self, other: "Size") -> bool:
        return other.entries <= self.entries and other.bytes <= self.bytes


OF_THE_FOLDER = Size(5000, 128 << 20)
OF_THE_HOME = Size(500, 16 << 20)  # and as much again of each of its usual folders
_OF_A_BUSY_FOLDER = Size(50_000, 1 << 30)
_BUSY = 3  # writes behind different links of one folder, as to the shards of a cache
_CROWDED = 2000  # a folder on the way with more entries, as /tmp may be, shows only the way
_LOOKS = 10  # entries that are looked at, for each that may be copied
_SETTINGS_BYTES = 64 << 10
_NAMED = 8
_ROOT = Path("/")
_PACKAGES = "node_modules"
# Not within a longer path or a host's name, but after the slashes of file:// or sqlite:///.
_BEFORE_A_PATH = r"(?:(?<![\w./-])|(?<=://)|(?<=:///))"
_MODEL_CACHES = ("data-gym-cache", "fastembed_cache")  # tiktoken's and FastEmbed's, in the temporary folder
_USUAL_FOLDERS = {
    "XDG_CONFIG_HOME": ".config",
    "XDG_CACHE_HOME": ".cache",
    "XDG_DATA_HOME": ".local/share",
    "XDG_STATE_HOME": ".local/state",
}


class Layout:
    """Paths are real and absolute. `watched` ones are copied whatever their size, and `spared` ones never.

    With no fence, a write could follow a link to an original. So what is too large of the working folder is
    then left out.
    """

    def __init__(self, watched: Iterable[Path], spared: Iterable[Path], is_fenced: bool) -> None:
        self.folder = Path.cwd()
        self.home = home_folder()
        self.entries: dict[Path, EntryKind] = {}
        self.rewritten: set[Path] = set()  # the files of settings whose paths are moved too
        self._spared = {path.resolve() for path in spared}
        self._is_fenced = is_fenced
        self._children: dict[Path, list[Path]] = {}
        self._written_in: Counter[Path] = Counter()
        self._left_out: list[Path] = []
        self._names: dict[str, str] = {}  # each spelling of a path that is moved, with its real one
        self._fill_folder()
        self._fill_home()
        self.model_caches = self._link_model_caches()
        self.outside: list[Path] = []  # the watched paths that are not copied
        for path in watched:
            self._watch(path)
        if not is_fenced:
            self._leave_out_the_large()

    def _fill_folder(self) -> None:
        if self.folder == _ROOT and not self._is_fenced:
            raise UsageError("cannot copy the whole file system; start in the project's folder")
        self._fill(self.folder, Size(0, 0) if self.folder == _ROOT else OF_THE_FOLDER)
        # A shell that came here through a link knows the folder by that name.
        self._name(self.folder, os.environ.get("PWD", ""))

    def _fill_home(self) -> None:
        if self.home:
            self._fill(self.home, OF_THE_HOME)
            self._name(self.home, os.environ.get("HOME", ""))
        for variable, usual in _USUAL_FOLDERS.items():
            given = os.environ.get(variable, "")
            if given.startswith("/"):
                self._name(Path(os.path.realpath(given)), given)
            elif self.home:
                given = str(self.home / usual)
            if os.path.isdir(given):  # noqa: PTH112 - a Path may raise
                self._fill(Path(os.path.realpath(given)), OF_THE_HOME)

    def _link_model_caches(self) -> list[Path]:
        temporary = Path(tempfile.gettempdir()).resolve()
        caches = [temporary / name for name in _MODEL_CACHES if (temporary / name).is_dir()]
        for cache in caches:
            self._open(temporary, is_only_the_way=True)
            self.entries.setdefault(cache, "original")
        return caches

    def _watch(self, path: Path) -> None:
        way = way_to(path)
        if not self._is_the_users(way[0]):
            self.outside.append(path)
            return
        for step in with_journals(way):
            self._copy(step, is_watched=True)

    def _is_the_users(self, path: Path) -> bool:
        return any(map(path.is_relative_to, filter(None, [self.folder, self.home])))

    def _leave_out_the_large(self) -> None:
        for path, entry in list(self.entries.items()):
            if path.is_relative_to(self.folder) and self._leads_to_an_original(path, entry):
                self._left_out.append(path)
                del self.entries[path]

    def _leads_to_an_original(self, path: Path, entry: EntryKind) -> bool:
        """Installed packages do not count: nothing runs without them, and programs do not write there."""
        if entry == "file":
            return path.name in VERSION_CONTROL  # a git worktree's points to its repository
        if path.name == _PACKAGES or _is_environment(path):
            return False
        if entry == "symlink":
            return bool(self.link_above(way_to(path)[-1])) and not path.is_char_device()
        return entry == "original"

    @property
    def notice(self) -> str:
        """Names the user's own work that is not copied. A walk of the folder would not enter it."""
        what = "not copied"
        paths = self._left_out
        if self._is_fenced:
            what = "linked, not copied"
            paths = [path for path in self._children[self.folder] if self._is_large_work(path)]
        names = sorted(str(path.relative_to(self.folder)) for path in paths)
        if len(names) > _NAMED:
            names[_NAMED:] = [f"and {len(names) - _NAMED:,} more"]
        if not names:
            return ""
        return printable(f"{what}: {', '.join(names)}; --watch PATH copies one")

    def _is_large_work(self, path: Path) -> bool:
        return self.entries[path] == "original" and not _belongs_to_a_tool(path)

    def link_above(self, path: Path) -> Path | None:
        """Our link to an original, if a copy holds this path only behind one."""
        for step in (path, *path.parents):
            if step in self.entries:
                return step if self.entries[step] == "original" else None
        return None

    def make_room(self, refused: Mapping[Path, bool]) -> bool:
        """Takes each refused write, and whether it went through the copy. Says if any may now land there."""
        has_changed = self._follow_settings(refused)
        for path, is_through_copy in refused.items():
            # A program that resolves links, as SQLite does, comes to the original by its own name.
            is_moved = any(map(path.is_relative_to, self._names.values()))
            link = self.link_above(path)
            if link and (is_through_copy or is_moved):
                self._copy_around(path, link)
                has_changed |= not self.link_above(path)
        return has_changed

    def copy_the_linked_work(self) -> bool:
        """After a healthy run that failed, as `shutil.rmtree` does on a link. Says if there was any."""
        before = dict(self.entries)
        if self._is_fenced and self.folder not in (_ROOT, self.home):
            self._fill(self.folder, _OF_A_BUSY_FOLDER, self._is_large_work)
        return self.entries != before

    def _copy_around(self, path: Path, link: Path) -> None:
        # A search of the user's work would not enter the links that a partial copy leaves.
        if link.is_relative_to(self.folder) and self._is_large_work(link) and self._size(link, OF_THE_FOLDER):
            self._copy(link)
            return
        self._written_in[link.parent] += 1
        if (
            self._written_in[link.parent] == _BUSY
            and link.parent.parent != _ROOT
            and link.parent != self.home
        ):
            self._fill(link.parent, _OF_A_BUSY_FOLDER)
        for folder in reversed(path.parents):
            self._open(folder, is_only_the_way=not folder.is_relative_to(link))
        self._fill(path.parent, OF_THE_HOME)
        for each in with_journals([path]):
            if each.is_dir():
                self._fill(each, OF_THE_HOME)
            elif each.is_file():
                self._copy(each)

    def _follow_settings(self, paths: Collection[Path]) -> bool:
        """A program may keep the whole path of its cache or output in `.env`, or in its settings."""
        texts = self._settings() if paths else {}
        before = (len(self.rewritten), len(self._names))
        for path in islice(paths, _NAMED):
            for name in (path, *path.parents[:-2]):
                pattern = re.compile(rf"{_BEFORE_A_PATH}{re.escape(str(name))}/?(?![\w./+@~-])")
                files = [file for file, text in texts.items() if str(name) in text and pattern.search(text)]
                if files:
                    self.rewritten.update(files)
                    self._name(name)
                    break
        return before != (len(self.rewritten), len(self._names))

    def _settings(self) -> dict[Path, str]:
        texts = {}
        for file, entry in self.entries.items():
            if entry == "file" and self._holds_settings(file):
                with suppress(OSError):
                    texts[file] = os.fsdecode(file.read_bytes())
        return {file: text for file, text in texts.items() if "\0" not in text}

    def _holds_settings(self, file: Path) -> bool:
        if file.is_relative_to(self.folder) and self.folder != self.home:
            is_settings = file.name.startswith(".env") or file.suffix == ".env"
        else:
            is_settings = any(part.startswith(".") for part in file.parts)
        return is_settings and os.path.isfile(file) and file.stat().st_size <= _SETTINGS_BYTES  # noqa: PTH113

    def _name(self, real: Path, other: str = "") -> None:
        if real == _ROOT:
            return
        self._names[str(real)] = str(real)
        if other.startswith("/") and Path(os.path.realpath(other)) == real:
            self._names[other.rstrip("/")] = str(real)

    def moved(self, text: str, root: Path) -> str:
        """`text`, with the absolute paths of what the copy at `root` holds leading there, also in URLs."""
        spellings = {quote(os.fsencode(name)): real for name, real in self._names.items()} | self._names

        def move(found: re.Match[str]) -> str:
            name, rest = found.groups()
            real = spellings[name]
            if self.link_above(Path(real + rest)):
                return found[0]
            if name not in self._names:
                return quote(os.fsencode(f"{root}{real}")) + rest
            return f"{root}{real}{rest}"

        if not spellings:
            return text
        names = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
        return re.sub(rf"{_BEFORE_A_PATH}({names})(?![\w.+@~%-])([^\s:'\"]*)", move, text)

    def _open(self, folder: Path, is_only_the_way: bool = False) -> list[Path]:
        """Make it a folder of the copy's own, in which each entry is still a link. Returns those."""
        if folder in self._children:
            return self._children[folder]
        if is_only_the_way and self.entries.get(folder) == "folder":
            return []
        if folder != _ROOT and self.entries.get(folder.parent) != "folder":
            self._open(folder.parent, is_only_the_way=True)
        self.entries[folder] = "folder"
        is_only_the_way &= not self._is_the_users(folder)
        found: list[os.DirEntry[str]] = []
        with suppress(OSError), os.scandir(folder) as listing:
            found = list(islice(listing, _CROWDED + 1 if is_only_the_way else None))
        if is_only_the_way and len(found) > _CROWDED:
            return []
        children = self._children[folder] = []
        for each in found:
            child = Path(each.path)
            if child not in self._spared:
                self.entries.setdefault(child, "symlink" if each.is_symlink() else "original")
                children.append(child)
        return children

    def _fill(self, folder: Path, room: Size, wanted: Callable[[Path], bool] = bool) -> None:
        """Copy the smallest of a folder's entries, each whole, while there is room."""
        children = self._open(folder)
        linked = [child for child in children if self.entries[child] == "original" and wanted(child)]
        folders = sum(map(os.path.isdir, linked))
        each = Size(min(room.entries, max(50, room.entries * _LOOKS // max(1, folders))), room.bytes)
        sized = []
        for child in linked[: room.entries * _LOOKS]:
            if size := self._size(child, each):
                sized.append((size, child))
        for size, child in sorted(sized):
            if room.holds(size):
                room -= size
                self._copy(child)
        for child in children:
            if self.entries[child] == "symlink":
                self._copy(child)

    def _size(self, path: Path, most: Size) -> Size | None:
        """None for what is larger, is on another disk, or cannot be read."""
        found = [str(path)]
        size = 0
        try:
            if os.path.ismount(path):
                return None
            folders = [path] if path.is_dir() else []
            for folder in folders:
                if folder in self._spared or _is_environment(folder):
                    continue
                with os.scandir(folder) as listing:
                    for entry in listing:
                        found.append(entry.path)
                        if len(found) > most.entries:
                            return None
                        if entry.is_dir(follow_symlinks=False):
                            folders.append(Path(entry.path))
        except OSError:
            return None
        for name in found:
            with suppress(OSError):
                size += os.lstat(name).st_size
        whole = Size(len(found), size)
        return whole if most.holds(whole) else None

    def _copy(self, path: Path, is_watched: bool = False) -> None:
        """With all that is in it. `--watch .` asks for the work, and not for its history or packages."""
        if path in self._spared or not os.path.lexists(path):
            return
        if self.entries.get(path.parent) != "folder":
            self._open(path.parent, is_only_the_way=True)
        if path.is_symlink():
            self.entries[path] = "symlink"
            self._follow(path, is_watched)
        elif path.is_file() and os.access(path, os.R_OK):
            self.entries[path] = "file"
        elif path.is_dir() and (is_watched or not _is_environment(path)):
            for child in self._open(path):
                if not (is_watched and _belongs_to_a_tool(child)):
                    self._copy(child, is_watched)

    def _follow(self, link: Path, is_watched: bool) -> None:
        """What a link of the working folder leads to is part of the work."""
        end = Path(os.path.realpath(link))
        if not (is_watched or link.is_relative_to(self.folder)) or end in link.parents:
            return
        if not self.link_above(end) or end.is_relative_to("/proc") or end.is_relative_to("/dev"):
            return
        if not os.path.lexists(end):
            self._open(way_to(link)[-1].parent, is_only_the_way=True)
        elif is_watched or self._size(end, OF_THE_HOME):
            self._copy(end, is_watched)


def _belongs_to_a_tool(path: Path) -> bool:
    return path.name in (_PACKAGES, *VERSION_CONTROL) or _is_environment(path)


def _is_environment(path: Path) -> bool:
    """Its scripts hold its own whole path, so a copy of it would not be used."""
    return os.path.exists(path / "pyvenv.cfg") or os.path.isdir(path / "conda-meta")  # noqa: PTH110, PTH112
