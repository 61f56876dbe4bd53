"""The places that a run's replies reached, with each reply standing for its item."""

import re
from bisect import bisect_right
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from itertools import accumulate, chain

from shim.chaos.calls import ModelCall
from shim.chaos.changes import name_pattern
from shim.chaos.documents import Document
from shim.chaos.replies import Finder, Piece, WordSpan
from shim.chaos.stages import Naming
from shim.chaos.words import Words

HISTORY = "the conversation's history"
PROMPTS = "the prompts of "  # a stage
NUMBER = "#"  # stands for any word with a digit

# The last word of a file's or a folder's name says what it is: `usage-report.md` is a report.
_LOG_NAME = re.compile(
    r"(?i)(?<![a-z])(?:logs?|attempts|retries|usage|metrics|traces?|debug)[\d_ -]*(?:[./:]|$)"
)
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
class Passage:
    """A record, or all the records that one reply runs over."""

    records: list[str]
    tokens: list[object]  # its words, with a reply's owner in place of that reply's
    spans: list[WordSpan]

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


Holding = list[tuple[WordSpan, Passage]]  # the parts of replies that a place has, each with where it stands


def _passages(document: Document, finder: Finder) -> list[Passage]:
    """A reply is looked for across records, since a program may wrap its lines."""
    words = tuple(chain.from_iterable(document.words))
    ends = list(accumulate(map(len, document.words)))
    spans = finder.spans(words)
    passages = []
    first = 0  # record of the passage
    taken = 0  # spans
    while first < len(ends):
        last = first
        own: list[WordSpan] = []
        while taken < len(spans) and (spans[taken].start < ends[last] or _goes_on(own, spans[taken])):
            own.append(spans[taken])
            last = bisect_right(ends, spans[taken].end - 1)
            taken += 1
        start = ends[first] - len(document.words[first])
        if ends[last] > start:
            tokens = list(_tokens(words, start, ends[last], own))
            passages.append(Passage(list(document.records[first : last + 1]), tokens, own))
        first = last + 1
    return passages


def _goes_on(spans: list[WordSpan], following: WordSpan) -> bool:
    """Whether it is the next line of the same reply."""
    if not spans or spans[-1].end != following.start:
        return False
    piece = spans[-1].piece
    return piece.owner is following.piece.owner and piece.place < following.piece.place


def _tokens(words: Words, start: int, end: int, spans: list[WordSpan]) -> Iterator[object]:
    owner = None
    for span in spans:
        yield from words[start : span.start]
        if span.start > start or span.piece.owner is not owner:
            owner = span.piece.owner
            yield owner
        start = span.end
    yield from words[start:end]


@dataclass(eq=False)
class ResultPlace:
    """All documents that differ only in a number or an id in their names, such as a file for each item."""

    documents: list[tuple[Document, list[Passage]]] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.documents[0][0].name

    @property
    def kind(self) -> str:
        return self.documents[0][0].kind

    @cached_property
    def passages(self) -> list[Passage]:
        return [passage for _, passages in self.documents for passage in passages]

    @cached_property
    def holding(self) -> dict[Piece, Holding]:
        holding: dict[Piece, Holding] = {}
        for passage in self.passages:
            for span in passage.spans:
                holding.setdefault(span.piece, []).append((span, passage))
        return holding

    def held(self, pieces: Iterable[Piece], echoes: Container[frozenset[str]] = ()) -> Holding:
        """Wherever those pieces stand, but for in records with the form of one of the `echoes`."""
        held = [each for piece in pieces for each in self.holding.get(piece, ())]
        return [(span, passage) for span, passage in held if passage.form not in echoes]

    @cached_property
    def name_of(self) -> dict[Passage, str]:
        return {passage: document.name for document, passages in self.documents for passage in passages}

    @cached_property
    def number_of(self) -> dict[Passage, int]:
        """The number of each one's document, since the prompts of a stage all have one name."""
        return {
            passage: number for number, (_, passages) in enumerate(self.documents) for passage in passages
        }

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
        if self.kind == "output":  # the user calls it a result, but may have named a folder with a log in it
            return self._is_named_as_a_log and self._is_about_calls
        return self._is_named_as_a_log or self._is_about_calls

    @property
    def _is_named_as_a_log(self) -> bool:
        return bool(_LOG_NAME.search(name_pattern(self.name)))

    @cached_property
    def _is_about_calls(self) -> bool:
        passages = [passage for passage in self.passages if passage.spans] or self.passages
        return 2 * sum(passage.tells_of_a_call for passage in passages) > len(passages)


class PlaceReader:
    """Reads runs with one finder. Runs tend to leave the same documents, and each is read once."""

    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self._read: dict[Document, list[Passage]] = {}

    def places(self, documents: Iterable[Document]) -> dict[str, ResultPlace]:
        places: dict[str, ResultPlace] = {}
        for document in documents:
            if document not in self._read:
                self._read[document] = _passages(document, self._finder)
            key = document.name if document.kind == "prompt" else name_pattern(document.name)
            places.setdefault(key, ResultPlace()).documents.append((document, self._read[document]))
        return places


def prompts_of(naming: Naming, calls: Iterable[ModelCall]) -> list[Document]:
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


def _messages(call: ModelCall) -> Iterator[tuple[bool, str]]:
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
