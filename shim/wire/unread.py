"""Finds what could be an answer in the fields that no reader took.

Providers add fields every month, so a reply with no text where we look for it may still hold one.
This goes by what an answer looks like, and so needs no list of the places where one may turn up.
"""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from shim.wire.jsonish import Json

_FEWEST = 16  # characters of words; less is a label or a flag
_BLOB = 200  # characters without a space, as in an encoded image; less is an id or a time
_DEPTH = 8
_PLACES = 200
_VALUES = 200
_IDLE_RUN = 6  # events in a row with no output; a sound stream opens and closes with fewer
_BATCH = 32

# Ids, counts, filters, sources, reasoning, diagnostics, and the echo of the request.
_BOOKKEEPING = re.compile(
    r"(?:^|_)(?:id|ids|index|type|role|object|model|version|provider|created|status|reason|details?|usage"
    r"|timings|cost|fingerprint|signature|token|obfuscation|padding|p|logprobs|moderation|citations?"
    r"|annotations?|metadata|ratings|feedback|error|warnings?|notice|msg|debug|trace|reasoning|thinking"
    r"|thoughts?|instructions|prompt|user|tools|format|container|conversation)$"
    r"|^(?:encrypted|reasoning|thinking|prompt|safety|finish|stop|error|context|search|related|x_groq)(?:_|$)"
    r"|filter|tool_choice|venice_parameters|executable_code|code_execution|^(?:tool|function)_response$"
)
_NAMED_LIKE_AN_ANSWER = re.compile(
    r"(?:^|_)(?:answer|text|content|output|result|reply|response|completion|parsed|transcript|arguments|args"
    r"|generation)(?:_v?\d)?$"
)
# Blocks that are known to be no answer, whatever fields they have.
_ASIDE = re.compile(
    r"reasoning|thinking|compaction|reminder|server_tool|_tool_result|mcp_|_search_|code_interpreter"
    r"|_call_output$|^program(?:_output)?$|^multi_agent_call$|^agent_message$"
)
# Whatever they hold is an answer, however short.
_STRUCTURED = frozenset(["parsed", "json", "structured_output", "structuredOutput"])
_WORDS = re.compile(r'\s|[{\[]"|[^\x00-\x7f]')


class _Place(NamedTuple):
    event: str  # its type, since each kind of event has fields of its own
    keys: tuple[str, ...]


class Unread:
    """Takes the events that seemed to hold nothing. They are searched only when that could matter."""

    __slots__ = ("_idle", "_odd", "_values", "_waiting", "_worded")

    def __init__(self) -> None:
        self._odd: str | None = None
        self._waiting: list[Json] = []
        self._values: dict[_Place, list[str]] = {}
        self._worded: set[_Place] = set()
        self._idle = (0, 0)  # the reply's size, and how many events have come since it last changed

    def keep(self, data: Json, size: int) -> bool:
        """Take an event, `size` characters into a reply. True if an answer seems to be streaming in it."""
        self._waiting.append(data)
        since, run = self._idle
        if since == size:
            run = run + 1
        else:
            run = 1
        self._idle = (size, run)
        if run < _IDLE_RUN and len(self._waiting) < _BATCH:
            return False
        return self._search()

    def note(self, field: str) -> None:
        """Take a field in which the answer belongs, and whose value a reader could not use."""
        self._odd = self._odd or field

    def answer(self, read: str, tools: Collection[str]) -> str | None:
        """The name of a field that could hold the answer. `read` is the text that a reader did take."""
        if self._odd:
            return self._odd
        self._search()
        for place, values in self._values.items():
            if any(value in tools for value in values):
                return ".".join(place.keys)
            if _could_answer(place, values) and not all(value in read for value in values):
                return ".".join(place.keys)
        return None

    def _search(self) -> bool:
        """Go through the waiting events. True if they changed a field that is filling with words."""
        grew = False
        waiting = self._waiting
        self._waiting = []
        for data in waiting:
            event = str(data.get("type", ""))[:80]
            for keys, value in _leaves(data, ()):
                grew |= self._note(_Place(event, keys), value)
        return grew

    def _note(self, place: _Place, value: str) -> bool:
        if place not in self._values and len(self._values) >= _PLACES:
            return False
        values = self._values.setdefault(place, [])
        changed = bool(values) and values[-1] != value
        del values[_VALUES:]
        values.append(value)
        if changed and place not in self._worded and _could_answer(place, values):
            self._worded.add(place)
        return changed and place in self._worded


def _could_answer(place: _Place, values: list[str]) -> bool:
    text = "".join(values)
    if text.isspace():
        return False
    if _NAMED_LIKE_AN_ANSWER.search(_snake(place.keys[-1])) or not _STRUCTURED.isdisjoint(place.keys):
        return True
    if len(values) > 1 and len(set(values)) == 1:
        return False  # the same in every event
    if any(len(value) >= _BLOB for value in values):
        return True
    return len(text) >= _FEWEST and bool(_WORDS.search(text))


def _leaves(value: Any, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    if type(value) is str and value:
        yield keys, value[: 4 * _BLOB]
    elif type(value) in (int, float) and not _STRUCTURED.isdisjoint(keys):
        yield keys, str(value)
    elif type(value) is list and len(keys) < _DEPTH:
        for item in value[:_VALUES]:
            if type(item) is not list:
                yield from _leaves(item, keys)
    elif type(value) is dict and len(keys) < _DEPTH and not _is_aside(value):
        for key, inner in value.items():
            is_piece = key == "token" and type(inner) is dict  # how Hugging Face's servers stream text
            if (is_piece or not _is_bookkeeping(key[:80])) and not _is_notice(key, inner, keys):
                yield from _leaves(inner, (*keys, key[:80]))


def _is_aside(block: Json) -> bool:
    if "toolType" in block:  # Gemini's call to a tool that it runs itself
        return True
    return bool(block.get("thought") or _ASIDE.search(str(block.get("type", ""))[:80]))


def _is_notice(key: str, value: Any, within: tuple[str, ...]) -> bool:
    """Gateways put their errors in a 200 as a bare `message`."""
    return key == "message" and type(value) is str and not within


@lru_cache(maxsize=1024)
def _is_bookkeeping(key: str) -> bool:
    return bool(_BOOKKEEPING.search(_snake(key)))


def _snake(key: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", key).lower()
