"""Finds keys, and parts of keys, in text that has cut, wrapped or escaped them.

Only letters and digits are compared, so no line break, frame or escaped slash can disguise a key. A double
quote counts too: a match must never run from one JSON string into the next.

A part counts only if it holds some of what is random in its key. The words, the times and the version
numbers in a key also occur for other reasons. A key with nothing random is found only exactly as it is.
"""

import re
from collections import Counter
from collections.abc import Iterator

from shim.records.credentials import is_ordinary, is_word, parts_of
from shim.wire.jsonish import decode, dumps

PIECE = 8  # letters and digits; the least that can be told from chance

Span = tuple[int, int]
FragmentRun = list[Span]  # where each character of one find stands

# Each branch starts with a literal, which lets the search skip plain text quickly.
_ESCAPE = re.compile(
    r"\\\\*u([0-9a-fA-F]{4})|\\\\*x([0-9a-fA-F]{2})|%(?:25)?([0-9a-fA-F]{2})|&#x([0-9a-fA-F]{2});|&#(\d{2,3});"
    r"|\\\\*[nrtbf]|&(?:amp|lt|gt);|\x1b\[[\d;]*m"
)
_STRETCH = re.compile(f'{_ESCAPE.pattern}|(?P<plain>[A-Za-z0-9"]+)')
_CHARACTER = re.compile(r"\\u[0-9a-fA-F]{4}|\\?.", re.DOTALL)
_OPEN_ESCAPE = re.compile(r"(?<!\\)(?:\\\\)*\\(?:u[0-9a-fA-F]{0,3})?\Z")
_HEX = re.compile(r"[0-9a-f]+")
_IGNORED = bytes(byte for byte in range(128) if not (chr(byte).isalnum() or chr(byte) == '"'))
_COUNTING = "01234567890123456789 abcdefghijklmnopqrstuvwxyz"
_SHORTEST_START = 4
_SHORTEST_KEY = 10  # that can be found by its parts
_RANDOM_IN_PIECE = 5
_LEAST_HEX = 4  # more than a piece, since digests and ids are everywhere and have only 16 letters
_WINDOW = 1 << 18  # a thread keeps Python's lock for as long as one search takes
_OVERLAP = 1 << 10


def _unescaped(found: re.Match[str]) -> str:
    if not found.lastindex:
        return ""
    return chr(int(found[found.lastindex], 10 if found.lastindex == 5 else 16))


def bare(text: str) -> str:
    """The characters that are compared."""
    return _ESCAPE.sub(_unescaped, text).encode("ascii", "ignore").translate(None, _IGNORED).decode()


def _places(text: str, runs: list[Span]) -> list[FragmentRun]:
    """Where the characters of each run in `bare(text)` stand in `text`. The runs are in order."""
    stretches = _STRETCH.finditer(text)
    places = []
    passed = size = 0  # the characters before this stretch, and in it
    for start, end in runs:
        run = []
        for at in range(start, end):
            while at >= passed + size:
                passed += size
                stretch = next(stretches)
                size = len(stretch["plain"] or bare(stretch[0]))
            if stretch["plain"]:
                place = stretch.start() + at - passed
                run.append((place, place + 1))
            else:
                run.append(stretch.span())
        places.append(run)
    return places


def _pieces(text: str) -> list[str]:
    return [text[at : at + PIECE] for at in range(len(text) - PIECE + 1)]


def _telling(key: str) -> list[str]:
    """The pieces of a key that are mostly random."""
    parts = parts_of(_ESCAPE.sub(_unescaped, key))
    marks = "".join(("-" if is_ordinary(part) else "r") * len(part) for part in parts)
    telling = []
    for piece, marked in zip(_pieces("".join(parts)), _pieces(marks), strict=True):
        if marked.count("r") >= _RANDOM_IN_PIECE and not piece.isdecimal() and piece not in _COUNTING:
            telling.append(piece)
    return telling


class Fragments:
    """An index of keys. A search for random ones costs the same however many it holds.

    One thread may change it while others search.
    """

    def __init__(self) -> None:
        self._starts: Counter[str] = Counter()
        self._whole: Counter[str] = Counter()
        self._pieces: Counter[str] = Counter()
        self._telling: Counter[str] = Counter()
        self._exact: Counter[str] = Counter()

    def __bool__(self) -> bool:
        return bool(self._pieces or self._exact)

    def _entries(self, key: str) -> list[tuple[Counter[str], list[str]]]:
        plain = bare(key)
        telling = _telling(key)
        if len(plain) < _SHORTEST_KEY or not telling:
            spellings = {key.strip("\\"), decode(dumps(key))[1:-1], key.replace("/", "\\/").strip("\\")}
            return [(self._exact, [*filter(None, spellings)])]
        return [
            (self._whole, [plain]),
            (self._pieces, _pieces(plain)),
            (self._telling, telling),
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

    def find(self, text: str, least: int) -> list[FragmentRun]:
        """Each whole key, and each run of `least` or more characters of a random one."""
        found = [run for key in list(self._exact) for run in _exactly(key, text)]
        if self._pieces and self._may_hold(text, least):
            plain = bare(text)
            runs = [(a, b) for a, b in self._runs(plain) if self._tells(plain[a:b], least)]
            found += _places(text, runs)
        return found

    def starts_one(self, text: str) -> bool:
        """Whether it is the start of a key, too short for `find`."""
        plain = bare(text)
        return plain in self._starts and not (is_word(plain) or plain.isdecimal())

    def _may_hold(self, text: str, least: int) -> bool:
        for start in range(0, len(text), _WINDOW):
            plain = bare(text[start : start + _WINDOW + _OVERLAP])
            for at in range(0, len(plain) - PIECE + 1, least - PIECE + 1):
                if plain[at : at + PIECE] in self._pieces:
                    return True
        return False

    def _runs(self, plain: str) -> Iterator[Span]:
        start = end = 0
        for at in range(len(plain) - PIECE + 1):
            if plain[at : at + PIECE] in self._pieces:
                if at >= end:
                    yield start, end
                    start = at
                end = at + PIECE
        yield start, end

    def _tells(self, run: str, least: int) -> bool:
        if run in self._whole:
            return True
        if least > PIECE and _HEX.fullmatch(run):
            least = PIECE + _LEAST_HEX
        return len(run) >= least and not self._telling.keys().isdisjoint(_pieces(run))


def _exactly(key: str, text: str) -> Iterator[FragmentRun]:
    start = text.find(key)
    while start >= 0:
        end = start + len(key)
        if not _OPEN_ESCAPE.search(text[max(0, start - 16) : start]):  # the n of \n starts no key
            yield [character.span() for character in _CHARACTER.finditer(text, start, end)]
        start = text.find(key, end)
