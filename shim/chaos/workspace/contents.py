"""What a copy of the working folder holds. No link in it leads to a file of the user's."""

import os
import re
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from shim.chaos.workspace.tree import VERSION_CONTROL, PathState
from shim.errors import UsageError
from shim.text import printable

LARGE_BYTES = 32 << 20
LARGE_ENTRIES = 1000
_NAMED = 8
_PACKAGES = "node_modules"


class Contents:
    """`watched` paths are copied whatever their size, and `spared` files never. Places are relative."""

    def __init__(self, watched: Iterable[Path], spared: Iterable[Path] = ()) -> None:
        self.root = Path.cwd()
        if self.root == self.root.parent:
            raise UsageError("--isolate cannot copy the whole file system; start in the project's folder")
        self.watched = [self.place_of(path) for path in watched]
        self.folders: list[Path] = []
        self.files: dict[Path, Path] = {}  # with the original of each
        self.links: dict[Path, str] = {}
        self.left_out: dict[Path, str] = {}  # with the reason
        self._spared = {path.resolve() for path in spared}
        # A shell that came here through a link knows the folder by that name.
        names = [str(self.root), os.environ.get("PWD", "")]
        self._names = "|".join(re.escape(n) for n in names if n[:1] == "/" and Path(n).resolve() == self.root)
        self._ignored = _ignored_by_git()
        self._places = {self.root: Path()}  # of all that is copied, by the real path at its top
        self._add(Path(), self.root)

    def place_of(self, path: Path) -> Path:
        for whole in (Path(os.path.normpath(self.root / path)), path.resolve()):
            if whole.is_relative_to(self.root):
                return whole.relative_to(self.root)
        raise UsageError(
            f"{path} is outside this folder, so isolated runs would share it; "
            "start in a folder that holds it, or write to '{run_dir}/NAME'"
        )

    @property
    def notice(self) -> str:
        if not self.left_out:
            return ""
        names = [f"{place} ({why})" for place, why in sorted(self.left_out.items())]
        if len(names) > _NAMED:
            names[_NAMED:] = [f"and {len(names) - _NAMED:,} more"]
        return printable(f"not copied: {', '.join(names)}; --watch PATH copies one")

    @property
    def packages(self) -> Path | None:
        """Where Node finds its packages, if a copy does not hold them."""
        nearest = (folder / _PACKAGES for folder in (self.root, *self.root.parents))
        return next((path for path in nearest if path.is_dir() and Path(_PACKAGES) not in self.folders), None)

    def is_left_out(self, path: Path) -> bool:
        return any(place in self.left_out for place in (path, *path.parents))

    def moved(self, text: str, copy: Path) -> str:
        """`text`, with each absolute path of something that was copied leading into `copy`."""

        def move(found: re.Match[str]) -> str:
            if self.is_left_out(Path(found[1].lstrip("/"))):
                return found[0]
            return f"{copy}{found[1]}"

        return re.sub(rf"(?<![\w./-])(?:{self._names})(?![\w.+@~-])([^\s:'\"]*)", move, text)

    def _add(self, place: Path, original: Path, is_linked: bool = False) -> None:
        if original in self._spared:
            return
        try:
            entry = PathState.of(original)
            if entry.link:
                self._add_link(place, original)
            elif reason := self._why_not(place, original, entry, is_linked):
                self.left_out[place] = reason
            else:
                if is_linked:
                    self._places[original] = place
                self._take(place, original, entry)
        except FileNotFoundError:
            if is_linked:
                self.left_out[place] = "a link to nothing"
        except OSError:
            self.left_out[place] = "unreadable"

    def _take(self, place: Path, original: Path, entry: PathState) -> None:
        if entry.is_file:
            self.files[place] = original
            return
        children = list(original.iterdir())
        self.folders.append(place)
        for child in sorted(children):
            self._add(place / child.name, child)

    def _add_link(self, place: Path, link: Path) -> None:
        end = Path(os.path.realpath(link))
        if top := next((path for path in (end, *end.parents) if path in self._places), None):
            self.links[place] = os.path.relpath(self._places[top] / end.relative_to(top), place.parent)
        elif end.is_char_device():
            self.links[place] = str(end)
        elif end in self.root.parents or end.is_symlink():
            self.left_out[place] = "a link that leads round in a circle"
        else:
            self._add(place, end, is_linked=True)

    def _why_not(self, place: Path, original: Path, entry: PathState, is_linked: bool) -> str:
        if not (entry.is_file or entry.is_folder):
            return "neither a file nor a folder"
        if not os.access(original, os.R_OK):
            return "unreadable"
        if entry.is_file and place.name in VERSION_CONTROL:
            return "it points to a repository elsewhere"
        if entry.is_folder and (original / "pyvenv.cfg").exists() and place not in self.watched:
            return "a Python environment"
        may_be_left = (
            entry.size > LARGE_BYTES
            or is_linked
            or place.name in (*VERSION_CONTROL, _PACKAGES)
            or place in self._ignored
        )
        if may_be_left and not self._is_asked_for(place) and _is_large(original):
            return "large"
        return ""

    def _is_asked_for(self, place: Path) -> bool:
        """`--watch .` asks for the work in a folder, and not for its history or its packages."""
        if any(path.is_relative_to(place) for path in self.watched):
            return True
        is_work = place.name not in (*VERSION_CONTROL, _PACKAGES)
        return is_work and any(map(place.is_relative_to, self.watched))


def _is_large(path: Path) -> bool:
    size = 0
    found = [path]
    for each in found:
        with suppress(OSError):
            entry = PathState.of(each)
            size += entry.size
            if entry.is_folder:
                found += each.iterdir()
        if size > LARGE_BYTES or len(found) > LARGE_ENTRIES:
            return True
    return False


def _ignored_by_git() -> set[Path]:
    command = ["git", "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    try:
        listed = subprocess.run(command, capture_output=True, check=False).stdout
    except OSError:
        return set()
    return {Path(os.fsdecode(name)) for name in listed.split(b"\0") if name}
