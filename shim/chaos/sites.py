"""Where in the program a call was made, as its own Python or Node has told us (`startup/`)."""

import os
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from shim.chaos.workspace.tree import shown_path
from shim.text import decoded

_SOURCE = 160  # characters of a line that are shown
_INSTALLED = ("site-packages/", "dist-packages/", "node_modules/")


class SourceLine(NamedTuple):
    file: str  # its whole path
    number: int
    function: str
    source: str = ""  # read only for a line that is shown

    @property
    def shown_file(self) -> str:
        """From the working folder, or for a package, from its name."""
        for folder in _INSTALLED:
            if folder in self.file:
                return self.file.rpartition(folder)[2]
        return shown_path(Path(self.file))

    def with_source(self, redact: Callable[[str], str]) -> "SourceLine":
        lines = _lines_of(self.file)
        source = lines[self.number - 1] if 0 < self.number <= len(lines) else ""
        return self._replace(source=redact(source.strip())[:_SOURCE])

    def __str__(self) -> str:
        place = f"{self.shown_file}:{self.number}"
        return place if self.function.startswith("<") else f"{place}  in {self.function}"


@lru_cache(maxsize=16)
def _lines_of(file: str) -> list[str]:
    try:
        return decoded(Path(file).read_bytes()).split("\n") if Path(file).is_file() else []
    except OSError:
        return []


class CallSite(NamedTuple):
    """The stack at a call: the user's `own` lines and a framework's, each with the innermost first."""

    own: tuple[SourceLine, ...] = ()
    framework: tuple[SourceLine, ...] = ()  # between the user's code and the provider's SDK

    @property
    def place(self) -> SourceLine | None:
        return next(iter(self.own or self.framework), None)

    def with_source(self, redact: Callable[[str], str]) -> "CallSite":
        own = tuple(line.with_source(redact) for line in self.own)
        return CallSite(own, tuple(line.with_source(redact) for line in self.framework))

    @property
    def key(self) -> tuple[SourceLine, ...]:
        """What tells one stage from another. One function may ask for many, so its callers count too."""
        return (*self.own, *self.framework[:1])

    @property
    def name(self) -> str:
        """That of the user's function, or else file. It has no line number, so it outlives an edit."""
        if not self.own:
            return ""
        named = [line.function for line in self.own if not line.function.startswith("<")]
        return named[0].strip("_") if named else Path(self.own[0].file).stem.strip("<>")

    @property
    def is_direct(self) -> bool:
        """Whether the user's own code calls the provider's SDK."""
        return bool(self.own) and not self.framework


@lru_cache(maxsize=1024)
def site_in(header: str) -> CallSite:
    parts: dict[str, list[SourceLine]] = {"u": [], "f": []}
    for field in header.split():
        kind, *rest = field.split(",")
        if kind in parts and len(rest) == 3 and rest[1].isdecimal():
            file = unquote(rest[0])
            whole = file if file.startswith("<") else os.path.normpath(Path.cwd() / file)
            parts[kind].append(SourceLine(whole, int(rest[1]), unquote(rest[2])))
    return CallSite(tuple(parts["u"]), tuple(parts["f"]))
