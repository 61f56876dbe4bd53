"""Compares two passages by the words that count, and by which clause holds a negation."""

import re
from typing import NamedTuple

from shim.text import WORD

_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_UNIT = re.compile(r"\b(\d+(?:\.\d+)?)([a-z]{1,3})\b(?![-.]\w)")
_FILLER = frozenset(
    """a after all also an and are as at be been but by can for from has have i if in into is it its let ll
    me need needs now of on or our re s should so still that the their then there this to up us ve was we
    were when which will with you your""".split()
)
_NEGATION = re.compile(
    r"""(?ix)\b(?:not(?!\ only)|never|no(?:\ longer)?|cannot|\w+n['’\ ]t|dont|against|without|avoid\w*
    |instead\ of|rather\ than|rejected|ruled\ out|abandoned|forbid\w*|prohibited|banned|disallowed)\b"""
)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n(?![ \t]*[a-z])")
_CLAUSE_END = re.compile(
    r"(?i)[,;:()—]|\b(?:and|but|because|since|so|unless|until|if|when|which|as)\b"
    r"|\b(?=instead of|rather than|without|with no\b|to avoid)"
)
_CHOOSING = re.compile(r"(?i)\b(?:decid|decision|chose|agreed|opted|rejected|ruled out|abandoned|going with)")
_SAME = 0.75  # of a clause's words


def words(text: str) -> list[str]:
    """Case, punctuation and markup are gone. `1,200ms` reads as `1200 ms`."""
    return WORD.findall(_UNIT.sub(r"\1 \2", _THOUSANDS.sub("", text.lower())))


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


_LIGHT = stems("use using used go going stick always must do does please ever")


class _Clause(NamedTuple):
    words: frozenset[str]
    negated: bool


def stances(decision: str, text: str) -> set[bool]:
    """True if some sentence of the text agrees with the decision's first clause, False if one opposes it."""
    claim = next(iter(_clauses(decision)), None)
    if not claim:
        return set()
    subject = claim.words - _LIGHT
    found = set()
    for sentence in _SENTENCE_END.split(text):
        whole = stems(sentence)
        if share(subject, whole) < _SAME:
            continue
        # "Postgres is not running" takes no side on "use Postgres".
        if len(subject) == 1 and not (claim.words <= whole or _CHOOSING.search(sentence)):
            continue
        about = [clause for clause in _clauses(sentence) if share(subject, clause.words) >= _SAME]
        found |= {clause.negated == claim.negated for clause in about}
    return found


def _clauses(sentence: str) -> list[_Clause]:
    parts = _CLAUSE_END.split(" ".join(sentence.split()))
    clauses = [_Clause(stems(_NEGATION.sub(" ", part)), bool(_NEGATION.search(part))) for part in parts]
    return [clause for clause in clauses if clause.words - _LIGHT]
