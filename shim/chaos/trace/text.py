"""Finds a reply's content in other text, however it was escaped, wrapped or marked up."""

import html
import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

Mark = tuple[str, ...]  # a few words in a row, which show that a reply was there

_RUN = 7  # words in a mark; fewer would recur in unrelated replies
_LABEL = 2  # a value of this many words or fewer could be anyone's
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrtbf])")
_MARKUP = re.compile(r"</?[a-zA-Z][\w:-]*(?:\s+[\w:-]+=[^<>]{0,200})?\s*/?>")
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_STAMP = re.compile(r"\d+(?:[-:/.T]\d+){2,}|\d+:\d+|(?=[a-f-]*\d)[0-9a-f-]{8,}")  # a date, a time or an id
_IN_A_NAME = re.compile(r"[0-9a-f]*\d[0-9a-f]*")
_FENCE = re.compile(r"^\s*```\w*|```\s*$")


def words(text: str) -> str:
    """Letters and digits, with one space for whatever stands between them."""
    text = _ESCAPE.sub(_unescaped, text)
    text = _MARKUP.sub(" ", html.unescape(_COLOUR.sub("", text)))
    return " ".join(_WORD.findall(text.lower()))


def _unescaped(found: re.Match[str]) -> str:
    if found[1]:
        return chr(int(found[1], 16))
    return " "


class Text:
    """Somewhere that a reply can arrive."""

    def __init__(self, raw: str) -> None:
        self.raw = raw
        self._runs: dict[int, Counter[Mark]] = {}

    @cached_property
    def words(self) -> list[str]:
        return words(self.raw).split()

    @cached_property
    def lines(self) -> list[str]:
        """The words of each, with a space at both ends."""
        return [f" {words(line)} " for line in self.raw.splitlines()]

    def runs(self, length: int) -> Counter[Mark]:
        if length not in self._runs:
            self._runs[length] = Counter(_runs(self.words, length))
        return self._runs[length]

    def count(self, mark: Mark) -> int:
        return self.runs(len(mark))[mark]

    def held(self, marks: set[Mark]) -> set[Mark]:
        return set(filter(self.count, marks))

    def without(self, marks: set[Mark]) -> list[str]:
        """The words that are left around those marks: a prompt's template."""
        covered: set[int] = set()
        for length in {len(mark) for mark in marks}:
            for start, run in enumerate(_runs(self.words, length)):
                if run in marks:
                    covered.update(range(start, start + length))
        return [word for place, word in enumerate(self.words) if place not in covered]


def unstamped(text: Text) -> Text:
    return Text(_STAMP.sub(" ", text.raw))


def name_pattern(name: str) -> str:
    """The same for files whose names differ only in a date or an id."""
    return _IN_A_NAME.sub("0", name)


def values(answer: str) -> list[str]:
    """What a pipeline can take from an answer: the values of JSON, or else the whole text."""
    with suppress(ValueError, RecursionError):
        return list(leaves(json.loads(_FENCE.sub("", answer))))
    return [answer]


def leaves(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from leaves(item)
    elif value is not None:
        yield str(value)


def is_label(value: str) -> bool:
    return len(words(value).split()) <= _LABEL


def marks_of(value: str) -> list[Mark]:
    """In order. Each short line has one too, since a list is often taken apart."""
    found: list[Mark] = []
    for piece in dict.fromkeys([value, *value.splitlines()]):
        if not is_label(piece):
            its_words = words(piece).split()
            found += _runs(its_words, min(_RUN, len(its_words)))
    return found


def _runs(words: list[str], length: int) -> Iterator[Mark]:
    return zip(*(words[start:] for start in range(length)), strict=False)
