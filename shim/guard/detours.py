"""Sends a call where the command's own files would have sent it.

`shim run` sets variables such as $OPENAI_BASE_URL. A client prefers those to its `.env` file and to its
Anthropic profile, so the URL in such a file would be lost. But a file that merely lies there says nothing:
if the command never reads it, its host must get neither keys nor prompts.

So a variable that some file sets is pointed at a *detour*, a path of its own. A call that comes by it goes to
the URL of a file that has been opened since the command started, and otherwise by its usual route.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from yarl import URL

from shim.catalogue.keys import key_variable
from shim.config.client_files import ClientFile
from shim.guard.headers import Headers
from shim.guard.keys import Key, keys_in
from shim.process.opened import OpenedFiles


@dataclass(frozen=True)
class Choice:
    """A URL that a client may have for a variable."""

    variable: str  # under which it was found
    url: URL | None  # None if only the client can work it out, as when it is encrypted
    file: ClientFile | None  # None for the environment
    unless_key_of: str = ""  # with this provider's key, the client is one that ignores it

    @property
    def source(self) -> str:
        """Where it was found, for a person."""
        if not self.file:
            return "the environment"
        if self.file.path.is_relative_to(Path.cwd()):
            return str(self.file.path.relative_to(Path.cwd()))
        return str(self.file.path)


@dataclass(frozen=True)
class Detour:
    variable: str
    route: str
    place: str | None  # what would follow the proxy's URL in the variable, if we would set it
    choices: Sequence[Choice]
    is_overridden: bool  # the user sent this route elsewhere

    @property
    def name(self) -> str:
        """The first segment of its path."""
        return f"own-{self.variable.lower().replace('_', '-')}"

    @property
    def usual(self) -> Choice | None:
        """What a client most likely has."""
        for choice in self.choices:
            if choice.file and choice.file.is_usual and choice.variable == self.variable:
                return choice
        return None

    @property
    def is_left_alone(self) -> bool:
        """Whether the variable stays unset, so that the client fills it in and goes around the proxy."""
        if self.is_overridden or self.place is None:
            return self.place is None
        return any(not choice.url and choice.file and choice.file.is_usual for choice in self.choices)


class Detours:
    def __init__(self, detours: Sequence[Detour]) -> None:
        self.all = detours
        self.by_name = {detour.name: detour for detour in detours if not detour.is_overridden}
        paths = [choice.file.path for detour in detours for choice in detour.choices if choice.file]
        self._opened = OpenedFiles(dict.fromkeys(paths))
        self._settled: set[tuple[str, str, str]] = set()

    def close(self) -> None:
        self._opened.close()

    def choose(self, detour: Detour, path: str, headers: Headers) -> Choice | None:
        """None for the usual route."""
        keys = keys_in(path, headers)
        callers = {(detour.variable, key.text, headers.get("User-Agent", "")) for key in keys if key.issuer}
        if callers & self._settled:
            return None
        choices = [choice for choice in detour.choices if self._applies(choice, keys, headers)]
        if not choices:
            # An agent that opens the file later does so as part of its work.
            self._settled |= callers
            return None
        if len(choices) == 1:
            return choices[0]
        return min(choices, key=lambda choice: _rank(choice, detour, keys))

    def leads_to(self, route: str, path: str, headers: Headers) -> list[URL]:
        """The URLs that this request could have had, if its route had not been overridden."""
        urls = []
        keys = keys_in(path, headers)
        for detour in self.all:
            for choice in detour.choices:
                if detour.route == route and choice.url and self._applies(choice, keys, headers):
                    urls.append(choice.url)
        return urls

    def _applies(self, choice: Choice, keys: Sequence[Key], headers: Headers) -> bool:
        if any(key.issuer and key.issuer.name == choice.unless_key_of for key in keys):
            return False
        file = choice.file
        if not file:
            return True
        was_opened = self._opened.includes(file.path)
        if was_opened is None:
            was_opened = file.is_usual or _holds(file, keys)
        if file.is_profile:
            return was_opened and "x-api-key" not in headers  # a profile gives a token
        for key in keys:
            if key.is_login and not file.holds(key.text):
                return False
            if key.issuer and file.is_another_programs(key.text, key_variable(key.issuer)):
                return False
        return was_opened


def _holds(file: ClientFile, keys: Sequence[Key]) -> bool:
    return any(file.holds(key.text) for key in keys)


def _rank(choice: Choice, detour: Detour, keys: Sequence[Key]) -> tuple[bool, ...]:
    """The least wins. Of two `.env` files, loaders let the more specific win, whichever they open first."""
    file = choice.file
    is_other_variable = choice.variable != detour.variable
    if not file:
        return (is_other_variable,)
    name = file.path.name
    return is_other_variable, file.is_profile, not _holds(file, keys), "local" not in name, name == ".env"
