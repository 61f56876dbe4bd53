"""Finds replies in other text, however it was escaped, wrapped or marked up.

A program may take a reply apart, so a reply is looked for as *pieces*: each line of its text, or of its
values if it is JSON. A value of a word or two, such as "yes" or a score, could be anyone's. It is a *label*,
and is not looked for here.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from shim.chaos.words import Words, words_of
from shim.wire.jsonish import as_text, loads

_SEED = 7  # words in a row that show a piece to be there; fewer would recur in unrelated text
_SHORTEST = 3  # words in a piece
_SHARED = 4  # a seed that more pieces have tells nothing
_FENCE = re.compile(r"^\s*```\w*|```\s*$")
_BULLET = re.compile(r"^\s*\d+[.)]\s")
_JSON_VALUE = re.compile(r'"((?:[^"\\]|\\.)*+)(?:"(\s*:)?|\\?$)', re.DOTALL)


@dataclass(frozen=True)
class Content:
    """What a program can take from one reply."""

    answers: tuple[str, ...]
    quoted: frozenset[str] = frozenset()  # its lines that its own request holds, which show nothing of it

    @cached_property
    def values(self) -> list[str]:
        return [value for answer in self.answers for value in _values(answer)]

    @cached_property
    def lines(self) -> list[str]:
        return [_BULLET.sub("", line).strip() for value in self.values for line in value.split("\n")]

    @cached_property
    def _words(self) -> list[Words]:
        return list(map(words_of, self.lines))

    @cached_property
    def pieces(self) -> list[Words]:
        own = [words for line, words in zip(self.lines, self._words, strict=True) if line not in self.quoted]
        return [words for words in own if len(words) >= _SHORTEST]

    @property
    def labels(self) -> list[Words]:
        return [words for words in self._words if 0 < len(words) < _SHORTEST]


def _values(answer: str) -> list[str]:
    bare = _FENCE.sub("", answer).strip()
    if not bare.startswith(("{", "[")):
        return [answer]
    with suppress(ValueError):
        return list(_leaves(loads(bare)))
    # It was cut, and a program that closes it keeps its strings.
    strings = [text for text, is_key in _JSON_VALUE.findall(bare) if not is_key]
    return [text.replace("\\n", "\n") for text in strings] or [answer]


def _leaves(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for each in value:
            yield from _leaves(each)
    elif value is not None:
        yield as_text(value)


@dataclass(eq=False, slots=True)
class Piece:
    words: Words
    owner: object  # the first item whose reply has it
    place: int  # among the pieces of that reply
    is_damaged: bool  # no sound reply has it


class WordSpan(NamedTuple):
    """Where a piece, or a part of one, stands in a text."""

    start: int
    end: int
    piece: Piece
    offset: int  # of that part, in the piece


class Finder:
    """Add the sound replies before the damaged ones, whose whole lines are then known as sound."""

    def __init__(self) -> None:
        self._pieces: dict[Words, Piece] = {}
        self._seeds: dict[int, list[tuple[Piece, int]]] = {}
        self._short: dict[Words, list[Piece]] = {}  # by their first words

    def add(self, content: Content, owner: object, is_damaged: bool = False) -> None:
        for place, words in enumerate(content.pieces):
            if words not in self._pieces:
                self._index(Piece(words, owner, place, is_damaged))

    def pieces(self, content: Content) -> list[Piece]:
        """The pieces of a reply that was added."""
        return [self._pieces[words] for words in dict.fromkeys(content.pieces)]

    def _index(self, piece: Piece) -> None:
        words = piece.words
        self._pieces[words] = piece
        if len(words) < _SEED:
            self._short.setdefault(words[:_SHORTEST], []).append(piece)
            return
        seeds = zip(*(words[start:] for start in range(_SEED)), strict=False)
        for offset, seed in enumerate(map(hash, seeds)):
            holders = self._seeds.setdefault(seed, [])
            if not holders or (len(holders) <= _SHARED and holders[-1][0] is not piece):
                holders.append((piece, offset))

    def spans(self, words: Words) -> list[WordSpan]:
        """In order, with no overlap. Short pieces are looked for last, since a long one may hold them."""
        spans: list[WordSpan] = []
        free = 0
        at = 0
        while at <= len(words) - _SEED:
            holders = self._seeds.get(hash(words[at : at + _SEED]))
            if not holders or len(holders) > _SHARED:
                at += 1
                continue
            found = [_grown(words, at, free, piece, offset) for piece, offset in holders]
            best = _with_its_glued_end(words, max(found, key=_fit))
            spans += self._short_spans(words, free, best.start)
            spans.append(best)
            free = at = max(best.end, at + 1)
        return spans + self._short_spans(words, free, len(words))

    def _short_spans(self, words: Words, at: int, end: int) -> list[WordSpan]:
        spans = []
        while self._short and at <= end - _SHORTEST:
            fitting = []
            for piece in self._short.get(words[at : at + _SHORTEST], ()):
                span = _with_its_glued_end(words, _grown(words, at, at, piece, 0))
                if span.end - at == len(piece.words) and span.end <= end:
                    fitting.append(span)
            if fitting:
                spans.append(max(fitting, key=_fit))
                at = spans[-1].end
            else:
                at += 1
        return spans


def _grown(words: Words, at: int, free: int, piece: Piece, offset: int) -> WordSpan:
    """As far as the text and the piece agree, in both directions."""
    own = piece.words
    while offset and at > free and words[at - 1] == own[offset - 1]:
        at -= 1
        offset -= 1
    rest = own[offset:]
    there = words[at : at + len(rest)]
    length = len(there)
    if there != rest:
        length = next((index for index, word in enumerate(there) if word != rest[index]), length)
    return WordSpan(at, at + length, piece, offset)


def _lacking(span: WordSpan) -> int:
    """How many of the piece's words follow the part that was found."""
    return len(span.piece.words) - span.offset - (span.end - span.start)


def _fit(span: WordSpan) -> tuple[int, int]:
    """A cut reply is the start of the whole one. The text holds the cut one if it ends where that does."""
    if span.piece.is_damaged:
        rank = 2 if _lacking(span) <= 1 else 0
    else:
        rank = 1 if _lacking(span) else 3
    return span.end - span.start, rank


def _with_its_glued_end(words: Sequence[str], span: WordSpan) -> WordSpan:
    """A reply that was cut within a word makes one word with what is glued to it."""
    is_one_short = span.piece.is_damaged and _lacking(span) == 1 and span.end < len(words)
    if is_one_short and words[span.end].startswith(span.piece.words[-1]):
        return span._replace(end=span.end + 1)
    return span
