"""Text as the words that count when two passages are compared."""

import re

_WORD = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]|[^\W\u3040-\u30ff\u4e00-\u9fff]+(?:(?<=\d)[.:]\d+)*")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_UNIT = re.compile(r"\b(\d+(?:\.\d+)?)([a-z]{1,3})\b(?![-.]\w)")
_FILLER = frozenset(
    """a after all also an and are as at be been but by can for from has have i if in into is it its let ll
    me need needs now of on or our re s should so still that the their then there this to up us ve was we
    were when which will with you your""".split()
)


def words(text: str) -> list[str]:
    """Case, punctuation and markup are gone. `1,200ms` reads as `1200 ms`."""
    return _WORD.findall(_UNIT.sub(r"\1 \2", _THOUSANDS.sub("", text.lower())))


def plain(text: str) -> str:
    """The words, spaced so that `in` finds only whole ones."""
    return f" {' '.join(words(text))} "


def stems(text: str) -> frozenset[str]:
    """The words that carry meaning, without their English endings."""
    return frozenset(_stem(word) for word in set(words(text)) - _FILLER)


def _stem(word: str) -> str:
    if word.isalpha():
        for ending in ("ing", "ed", "es", "s", "e"):
            if word.endswith(ending) and len(word) - len(ending) >= 3:
                return word.removesuffix(ending)
    return word


def share(wanted: frozenset[str], found: frozenset[str]) -> float:
    if not wanted:
        return 0.0
    return len(wanted & found) / len(wanted)
