"""Whether a text says a decision or its opposite, going by which clause holds the negation."""

import re
from typing import NamedTuple

from shim.audit.words import share, stems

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
_LIGHT = stems("use using used go going stick always must do does please ever")
_SAME = 0.75  # of a clause's words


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
