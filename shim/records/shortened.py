"""Tells a text that was cut down to fit from another text that only shares its template."""

import re
from bisect import bisect_left

_LEAST_SAVED = 20  # characters
_LONGEST_MARKER = 120
_MARKER = re.compile(
    r"^\W*$|\b(?:truncated|omitted)\b"
    r"|[\[(<].*\b(?:elided|snip|cut|trimmed|cleared|pruned|removed|shortened)\b",
    re.IGNORECASE,
)
_SAMPLES = 9
_SAMPLE = 40  # characters


def is_cut_from(text: str, original: str) -> bool:
    """Between what the two start and end with, it has nothing, a marker, or a piece of the original."""
    if len(text) > len(original) - _LEAST_SAVED:
        return False
    start = _shared_start(text, original)
    rest = text[start:]
    end = _shared_start(rest[::-1], original[::-1])
    middle = rest[: len(rest) - end]
    if len(middle) <= _LONGEST_MARKER and _MARKER.search(middle):
        return True
    return len(middle) >= 2 * _SAMPLE and _is_piece_of(middle, original)


def _shared_start(text: str, other: str) -> int:
    return bisect_left(range(len(text)), True, key=lambda last: not other.startswith(text[: last + 1]))


def _is_piece_of(text: str, original: str) -> bool:
    """By samples, which leave room for a heading such as "Part 1 of 3", and for one joint."""
    missing = 0
    for number in range(1, _SAMPLES + 1):
        start = (len(text) - _SAMPLE) * number // (_SAMPLES + 1)
        if text[start : start + _SAMPLE] not in original:
            missing += 1
        if missing > 1:
            return False
    return True
