"""Escapes the raw line breaks and other control characters that models leave inside JSON strings.

Lenient clients read such JSON and strict ones raise. Both read the same value once it is escaped. That holds
wherever the text ends, so a stream is repaired as it passes, and nothing waits.
"""

import json
import re

from shim.wire.jsonish import loads

_OPENING = re.compile(r"\s*(?:```[\w-]*\s*)?(?=[{\[])")
_NOT_BEGUN = re.compile(r"\s*(?:`{1,2}|```[\w-]*\s*)?")
_LONGEST_OPENING = 200
_MARK = re.compile(r'(\\.?|["{}\[\]\x00-\x1f])', re.DOTALL)
_FLOOD = 100  # line breaks in a row. That is a runaway, which is left for the judge to see as whitespace


class Escaper:
    """Takes a text in pieces. It changes only the object or the array that the text begins with."""

    __slots__ = ("_blank_run", "_depth", "_done", "_in_string", "_unscanned")

    def __init__(self) -> None:
        self._unscanned: list[str] = []
        self._depth = 0
        self._blank_run = 0
        self._in_string = False
        self._done = False

    def feed(self, piece: str) -> str:
        if self._done:
            return piece
        if piece.isprintable():  # nearly always, so the scan waits until it can matter
            self._unscanned.append(piece)
            return piece
        before = "".join(self._unscanned)
        self._unscanned = []
        return self._scan(before + piece)[len(before) :]

    def _scan(self, text: str) -> str:
        if self._depth or (_OPENING.match(text) and not _is_json(text)):
            return "".join(map(self._take, _MARK.split(text)))
        if len(text) < _LONGEST_OPENING and _NOT_BEGUN.fullmatch(text):
            self._unscanned.append(text)
        else:
            self._done = True
        return text

    def _take(self, token: str) -> str:
        """A token is a mark, or the text between two."""
        if self._done or not token:
            return token
        if not token.isspace():
            self._blank_run = 0
        if token == "\\":  # what it escapes is in the next piece
            self._unscanned.append(token)
        elif token == '"':
            self._in_string = not self._in_string
        elif self._in_string:
            if token < " ":
                self._blank_run += 1
                self._done = self._blank_run == _FLOOD
                return json.dumps(token)[1:-1]
        elif token in ("{", "["):
            self._depth += 1
        elif token in ("}", "]"):
            self._depth -= 1
            self._done = not self._depth
        return token


def _is_json(text: str) -> bool:
    """Far quicker than a scan, for a whole text that is merely indented."""
    try:
        loads(text)
    except ValueError:
        return False
    return True


def escaped(text: str) -> str:
    return Escaper().feed(text)
