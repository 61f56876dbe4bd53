"""What a request names that a tool could take as an argument."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from posixpath import join

from shim.offline import mentions
from shim.offline.lists import KEY
from shim.wire import Ask, Json
from shim.wire.jsonish import string

DESTRUCTIVE = re.compile("delete|remove|kill|drop|destroy", re.IGNORECASE)
_CHANGING = re.compile(r"(?i)write|edit|save|create|replace|patch|append|move|rename|update|insert")
_READ = 4_000  # characters at the end of a message
_SAVED_AS = re.compile(
    r"(?i)\b(?:write|save|create|store|export|append)\b"
    r"(?:[^\n]{0,80}\b(?:to|into|as|called|named))?(?: (?:an?|the|new|file))* \W?$"
)
_DELETED = re.compile(rf"(?i)\b(?:{DESTRUCTIVE.pattern})(?: (?:the|file|folder))* \W?$")
_CONTEXT = re.compile(r"(?ms)^<([\w-]+)>$.{0,20000}?^</\1>$")
_WORKING_FOLDER = re.compile(r"(?i)(?:working (?:directory|folder)|\bcwd)[^\n/]{0,20}(/[^\s<>\"'`]*[\w/])")
_PATTERNS = {
    "url": mentions.URL,
    "uri": mentions.URL,
    "link": mentions.URL,
    "email": mentions.EMAIL,
    "to": mentions.EMAIL,
    "recipient": mentions.EMAIL,
    "date": mentions.DATE,
}
_FILES = {"path", "file", "filename", "filepath"}
_FOLDERS = {"dir", "directory", "folder"}
_PROPER = set("city location country place destination origin name person company customer".split())


def users_words(ask: Ask) -> str:
    """The user's last message. Agents wrap what they add to it in tags."""
    said = [message.text[-_READ:] for message in ask.messages if message.role == "user"]
    for text in reversed(said[-5:]):
        if own := _CONTEXT.sub("", text).strip():
            return own
    return "".join(said[-1:])


def words_of_name(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


@dataclass(frozen=True)
class Arguments:
    ask: Ask
    tool: str

    @cached_property
    def _said(self) -> str:
        return users_words(self.ask)

    def named(self, name: str, schema: Json) -> Iterator[str]:
        """Values that are plainly meant for this argument, so that even an optional one takes them."""
        words = words_of_name(name)
        if not words:
            return
        kind = words[-1].removesuffix("s")
        if kind in _FILES | _FOLDERS or words == ["file", "name"]:
            yield from self._paths(schema, folders=kind in _FOLDERS)
            return
        called = "[ _]?".join(words)
        yield from re.findall(rf"""(?i)\b{called}(?: ?[=:]| is)? ["'`]([^"'`\n]+)["'`]""", self._said)
        yield from re.findall(rf"(?i)\b{called}=([\w./-]*\w)", self._said)
        if pattern := _PATTERNS.get(string(schema.get("format"))) or _PATTERNS.get(kind):
            yield from pattern.findall(self._said)
        elif KEY.search(name):
            owner = words[0] if len(words) > 1 else "".join(words_of_name(self.tool)[-1:])
            lead = rf"(?i)\b(?:{owner}|{kind})(?: id| number| no\.)?:? #?"
            yield from re.findall(rf"{lead}({mentions.ID.pattern})", self._said)

    def likely(self, name: str, schema: Json) -> Iterator[str]:
        """For an argument that must have a value, the best first."""
        yield from self.named(name, schema)
        kind = "".join(words_of_name(name)[-1:])
        if type(choices := schema.get("enum")) is list:
            said = f" {' '.join(words_of_name(self._said))} "
            yield from (choice for choice in choices if f" {string(choice).lower()} " in said)
        elif KEY.search(name) or kind in _FILES or kind in _PATTERNS:
            yield from self._returned(name)
            if KEY.search(name) and not DESTRUCTIVE.search(self.tool):
                yield from mentions.ID.findall(self._said)
        elif string(schema.get("type")).lower() in ("integer", "number"):
            yield from mentions.NUMBER.findall(self._said)
        elif kind in _PROPER:
            yield from mentions.names(self._said, opening_sentences=False)
        lists_a_folder = kind == "path" and {"list", "ls", *_FOLDERS} & {*words_of_name(self.tool)}
        if (kind in _FOLDERS or lists_a_folder) and not self._does_harm:
            yield self._placed(".", schema)

    @property
    def _does_harm(self) -> bool:
        return bool(DESTRUCTIVE.search(self.tool) or _CHANGING.search(self.tool))

    def _paths(self, schema: Json, folders: bool) -> Iterator[str]:
        """Tools really run, so one that changes a file gets only a path that the user gave for that."""
        for found in mentions.paths(self._said):
            before = self._said[max(0, found.start() - 120) : found.start()]
            path = found[0].rstrip(".")
            if DESTRUCTIVE.search(self.tool):
                is_meant = bool(_DELETED.search(before))
            else:
                is_meant = bool(_SAVED_AS.search(before)) == self._does_harm
            if is_meant and not (folders and mentions.is_file(path)):
                yield self._placed(path, schema)

    def _placed(self, path: str, schema: Json) -> str:
        if "absolute" in string(schema.get("description")).lower():
            for message in self.ask.messages:
                if folder := _WORKING_FOLDER.search(message.text):
                    return join(folder[1], path).removesuffix("/.")
        return path

    def _returned(self, name: str) -> Iterator[str]:
        """What the last tool's result gave under that name, as a search gives the id for a look-up."""
        results = [message.text[:_READ] for message in self.ask.messages if message.role == "tool"]
        if results and not self._does_harm:
            for key in (name, *words_of_name(name)[-1:]):
                yield from re.findall(rf"""["']{re.escape(key)}["']: ?["']?([^"',}}\s]+)""", results[-1])
