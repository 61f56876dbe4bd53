"""Finds keys, and parts of keys, in text that has cut, wrapped or escaped them.

Only letters and digits are compared, so no line break, frame or escaped slash can disguise a key. A double
quote counts too: a match must never run from one JSON string into the next.
"""

import re
from collections import Counter
from collections.abc import Iterator

from shim.records.credentials import is_word

PIECE = 8  # letters and digits; the least that can be told from chance

Span = tuple[int, int]

# Each branch starts with a literal, which lets the search skip plain text quickly.
_ESCAPE = re.compile(
    r"\\\\*u([0-9a-fA-F]{4})|\\\\*x([0-9a-fA-F]{2})|%(?:25)?([0-9a-fA-F]{2})|&#x([0-9a-fA-F]{2});|&#(\d{2,3});"
    r"|\\\\*[nrtbf]|&(?:amp|lt|gt);|\x1b\[[\d;]*m"
)
_UNIT = re.compile(f'{_ESCAPE.pattern}|[A-Za-z0-9"]')
_IGNORED = bytes(byte for byte in range(128) if not (chr(byte).isalnum() or chr(byte) == '"'))
_COUNTING = "01234567890123456789 abcdefghijklmnopqrstuvwxyz"
_SHORTEST_START = 4
_NO_CHANCE = 24  # even a key of ordinary words is not repeated this far by accident


def _unescaped(found: re.Match[str]) -> str:
    if not found.lastindex:
        return ""
    return chr(int(found[found.lastindex], 10 if found.lastindex == 5 else 16))


def bare(text: str) -> str:
    """The characters that are compared."""
    return _ESCAPE.sub(_unescaped, text).encode("ascii", "ignore").translate(None, _IGNORED).decode()


def _places(text: str) -> list[Span]:
    """Where each character of `bare(text)` stands in `text`."""
    return [unit.span() for unit in _UNIT.finditer(text) if len(unit[0]) == 1 or bare(unit[0])]


def _pieces(text: str) -> list[str]:
    return [text[at : at + PIECE] for at in range(len(text) - PIECE + 1)]


def _telling(key: str) -> list[str]:
    """The pieces of a key that are more than ordinary words or counting."""
    words = "".join(part if is_word(part) else " " for part in re.split(r"[\W_]+", key))
    return [piece for piece in _pieces(bare(key)) if piece not in words and piece not in _COUNTING]


class Fragments:
    """An index of keys. A search costs the same however many it holds."""

    def __init__(self) -> None:
        self._starts: Counter[str] = Counter()
        self._whole: Counter[str] = Counter()
        self._pieces: Counter[str] = Counter()
        self._telling: Counter[str] = Counter()

    def __bool__(self) -> bool:
        return bool(self._pieces)

    def _entries(self, key: str) -> list[tuple[Counter[str], list[str]]]:
        plain = bare(key)
        return [
            (self._whole, [plain]),
            (self._pieces, _pieces(plain)),
            (self._telling, _telling(key)),
            (self._starts, [plain[:size] for size in range(_SHORTEST_START, PIECE)]),
        ]

    def add(self, key: str) -> None:
        for index, entries in self._entries(key):
            index.update(entries)

    def remove(self, key: str) -> None:
        for index, entries in self._entries(key):
            for entry in entries:
                index[entry] -= 1
                if not index[entry]:
                    index.pop(entry)

    def find(self, text: str, least: int) -> list[list[Span]]:
        """For each run of `least` or more characters of a key, the places of those characters."""
        if not self._pieces or len(text) < least:
            return []
        plain = bare(text)
        samples = (plain[at : at + PIECE] for at in range(0, len(plain), least - PIECE + 1))
        if self._pieces.keys().isdisjoint(samples):
            return []
        runs = [(a, b) for a, b in self._runs(plain) if b - a >= least and self._tells(plain[a:b])]
        if not runs:
            return []
        places = _places(text)
        return [places[start:end] for start, end in runs]

    def starts_one(self, text: str) -> bool:
        """Whether it is the start of a key, too short for `find`."""
        plain = bare(text)
        return plain in self._starts and not (is_word(plain) or plain.isdecimal())

    def _runs(self, plain: str) -> Iterator[Span]:
        start = end = 0
        for at in range(len(plain) - PIECE + 1):
            if plain[at : at + PIECE] in self._pieces:
                if at > end:
                    yield start, end
                    start = at
                end = at + PIECE
        yield start, end

    def _tells(self, run: str) -> bool:
        if run in self._whole or len(run) >= _NO_CHANCE:
            return True
        return not self._telling.keys().isdisjoint(_pieces(run))
