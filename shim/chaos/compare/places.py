"""The places that a run's replies reached, with each reply standing for its item."""

import re
from bisect import bisect_right
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from itertools import accumulate, chain

from shim.chaos.calls import Call
from shim.chaos.changes import name_pattern
from shim.chaos.compare.replies import Finder, Piece, Span
from shim.chaos.documents import Document
from shim.chaos.stages import Naming
from shim.chaos.words import Words

HISTORY = "the conversation's history"
PROMPTS = "the prompts of "  # a stage
NUMBER = "#"  # stands for any word with a digit

_LOG_NAME = re.compile(r"(?i)(?<![a-z])(?:logs?|attempts|retries|usage|metrics|traces?|debug)(?![a-z])")
_LOG_LEVEL = re.compile(r"\b(?:TRACE|DEBUG|INFO|WARN|WARNING|ERROR)\b")
_OF_CALLS = frozenset(
    """attempt attempts retry retries retrying try tries
    asking calling prompt llm tokens cache assistant""".split()
)


class Rank(IntEnum):
    """Where a reply is in several places, the lowest is its result, and the rest may only tell of it."""

    RESULT = 0  # a file, a table, a request or a later prompt
    STDOUT = 1
    ASIDE = 2  # a cache, a transcript, the program's own state, or what may be a log
    LOG = 3  # by its name and by its content, unless the user named it with --output


@dataclass(eq=False)
class Entry:
    """A record, or all the records that one reply runs over."""

    records: list[str]
    tokens: list[object]  # its words, with a reply's owner in place of that reply's
    spans: list[Span]

    @property
    def text(self) -> str:
        return " ".join(self.records)

    @cached_property
    def shape(self) -> Words:
        """What it says around its replies, whatever the numbers."""
        return tuple(each if each.isalpha() else NUMBER for each in self.tokens if isinstance(each, str))

    @cached_property
    def form(self) -> frozenset[str]:
        """The words of its `shape` in no order, so that lists of any length have one form."""
        return frozenset(self.shape)

    @property
    def tells_of_a_call(self) -> bool:
        return not _OF_CALLS.isdisjoint(self.shape) or bool(_LOG_LEVEL.search(self.records[0][:100]))


Holding = list[tuple[Span, Entry]]  # the parts of replies that a place has, each with where it stands


def _entries(document: Document, finder: Finder) -> list[Entry]:
    """A reply is looked for across records, since a program may wrap its lines."""
    words = tuple(chain.from_iterable(document.words))
    ends = list(accumulate(map(len, document.words)))
    spans = finder.spans(words)
    entries = []
    first = 0  # record of the entry
    taken = 0  # spans
    while first < len(ends):
        last = first
        own: list[Span] = []
        while taken < len(spans) and (spans[taken].start < ends[last] or _goes_on(own, spans[taken])):
            own.append(spans[taken])
            last = bisect_right(ends, spans[taken].end - 1)
            taken += 1
        start = ends[first] - len(document.words[first])
        if ends[last] > start:
            tokens = list(_tokens(words, start, ends[last], own))
            entries.append(Entry(list(document.records[first : last + 1]), tokens, own))
        first = last + 1
    return entries


def _goes_on(spans: list[Span], following: Span) -> bool:
    """Whether it is the next line of the same reply."""
    if not spans or spans[-1].end != following.start:
        return False
    piece = spans[-1].piece
    return piece.owner is following.piece.owner and piece.place < following.piece.place


def _tokens(words: Words, start: int, end: int, spans: list[Span]) -> Iterator[object]:
    owner = None
    for span in spans:
        yield from words[start : span.start]
        if span.start > start or span.piece.owner is not owner:
            owner = span.piece.owner
            yield owner
        start = span.end
    yield from words[start:end]


@dataclass(eq=False)
class Place:
    """All documents that differ only in a number or an id in their names, such as a file for each item."""

    documents: list[tuple[Document, list[Entry]]] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.documents[0][0].name

    @property
    def kind(self) -> str:
        return self.documents[0][0].kind

    @cached_property
    def entries(self) -> list[Entry]:
        return [entry for _, entries in self.documents for entry in entries]

    @cached_property
    def holding(self) -> dict[Piece, Holding]:
        holding: dict[Piece, Holding] = {}
        for entry in self.entries:
            for span in entry.spans:
                holding.setdefault(span.piece, []).append((span, entry))
        return holding

    def held(self, pieces: Iterable[Piece], echoes: Container[frozenset[str]] = ()) -> Holding:
        """Wherever those pieces stand, but for in records with the form of one of the `echoes`."""
        held = [each for piece in pieces for each in self.holding.get(piece, ())]
        return [(span, entry) for span, entry in held if entry.form not in echoes]

    @cached_property
    def name_of(self) -> dict[Entry, str]:
        return {entry: document.name for document, entries in self.documents for entry in entries}

    @cached_property
    def number_of(self) -> dict[Entry, int]:
        """The number of each one's document, since the prompts of a stage all have one name."""
        return {entry: number for number, (_, entries) in enumerate(self.documents) for entry in entries}

    @cached_property
    def rank(self) -> Rank:
        if self.kind == "stdout":
            return Rank.STDOUT
        if self.kind == "prompt":
            return Rank.ASIDE if self.name == HISTORY else Rank.RESULT
        if self._is_named_as_a_log and self._is_about_calls and self.kind != "output":
            return Rank.LOG
        return Rank.ASIDE if self.is_a_log or self.documents[0][0].is_private else Rank.RESULT

    @cached_property
    def is_a_log(self) -> bool:
        """Whether it tells of each try. A file of every try looks just like a result, but for its name."""
        if self.kind in ("stdout", "prompt"):
            return False
        return self._is_named_as_a_log or (self._is_about_calls and self.kind != "output")

    @property
    def _is_named_as_a_log(self) -> bool:
        return bool(_LOG_NAME.search(self.name))

    @cached_property
    def _is_about_calls(self) -> bool:
        entries = [entry for entry in self.entries if entry.spans] or self.entries
        return 2 * sum(entry.tells_of_a_call for entry in entries) > len(entries)


class PlaceReader:
    """Reads runs with one finder. Runs tend to leave the same documents, and each is read once."""

    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self._read: dict[Document, list[Entry]] = {}

    def places(self, documents: Iterable[Document]) -> dict[str, Place]:
        places: dict[str, Place] = {}
        for document in documents:
            if document not in self._read:
                self._read[document] = _entries(document, self._finder)
            key = document.name if document.kind == "prompt" else name_pattern(document.name)
            places.setdefault(key, Place()).documents.append((document, self._read[document]))
        return places


def prompts_of(naming: Naming, calls: Iterable[Call]) -> list[Document]:
    """What a run passed on to later calls. A message that is sent again as history counts once."""
    documents = []
    seen: set[tuple[str, str]] = set()
    for call in calls:
        name = f"{PROMPTS}{naming.of(call.wording)}"
        for is_reply, text in _messages(call):
            place = HISTORY if is_reply else name
            if text and (place, text) not in seen:
                seen.add((place, text))
                documents.append(Document(place, "prompt", tuple(text.split("\n"))))
    return documents


def _messages(call: Call) -> Iterator[tuple[bool, str]]:
    """Of a conversation, only the latest turn is this call's own."""
    if not call.is_chat:
        yield from ((False, text) for text in call.inputs)
        return
    messages = call.ask.messages if call.ask else []
    is_latest = True
    for message in reversed(messages):
        if message.role == "assistant":
            is_latest = False
            yield True, message.text
            yield from ((True, past.arguments) for past in message.calls)
        elif is_latest or message.role == "system":
            yield False, message.text
