"""Reads a response of embeddings without parsing its numbers, of which there can be millions."""

import re
from array import array
from binascii import a2b_base64
from math import isfinite
from typing import cast

import msgspec
from msgspec import Raw

from shim.wire import endings
from shim.wire.formats.side.base import SideReader
from shim.wire.framing import WHOLE, Event, Framer
from shim.wire.jsonish import count, loads, obj
from shim.wire.model import End, Row, Usage, Vector
from shim.wire.terms import Terms

_Fields = dict[str, Raw]
_read_fields = msgspec.json.Decoder(_Fields).decode
_read_rows = msgspec.json.Decoder(list[Raw] | _Fields).decode

# These stop at a sound vector's first digits.
_ZERO = re.compile(rb'\[[\s,.0-]*+\]|"A++=*"')
_ABSENT = re.compile(rb'null|\[\s*\]|""')
_FLAT = re.compile(rb'\[\s*(?:[-\d]|null|"(?:NaN|-?Infinity)")')
# Python and C write these though JSON has no such words.
_BARE_NAN = re.compile(rb"(?<=[\[,\s])-?(?:NaN|nan|Infinity|inf)(?=\s*[,\]])")
# The last byte of a 32-bit float holds its sign and most of its exponent. These are under 131,072.
_MODEST = bytes([*range(0x48), *range(0x80, 0xC8)])
_PAGE = re.compile(rb"\s*<(!doctype|html|head|body)", re.IGNORECASE)
_SMALL = 64  # bytes of an unknown field, which is then no vector
_ERROR_SIZE = 1 << 20


class _Unparsed(Framer):
    def feed(self, chunk: bytes) -> list[Event]:
        self._splitter.hold(chunk)
        if not chunk.isspace():
            self.framing = WHOLE
        return []

    def close(self) -> list[Event]:
        return [Event(self.drain(), WHOLE)]


class RowsReader(SideReader):
    """Sets `reply.vectors`, unless the answer is in a shape that we don't know."""

    rows_key: str
    vector_key: str  # in a row that is an object
    bookkeeping: tuple[str, ...] = ("object", "index", "id", "model", "usage", "usageMetadata", "error")

    def __init__(self, ask: Terms, status: int = 200, keep_text: bool = False) -> None:
        super().__init__(ask, status, keep_text)
        self.framer = _Unparsed(WHOLE)
        self._foreign = False

    def take(self, event: Event) -> Event:
        try:
            fields = _read_document(event.raw)
        except (ValueError, RecursionError) as error:
            self._take_unreadable(event, _was_cut(event.raw, str(error)))
            return event
        self.finish_document(event)
        self.reply.vectors = self._rows(fields)
        if self.reply.vectors:
            self._count(fields)
        elif len(event.raw) < _ERROR_SIZE and (failure := endings.failure_in(loads(event.raw))):
            self.fail(event, failure)
        return event

    def _take_unreadable(self, event: Event, was_cut: bool) -> None:
        if _PAGE.match(event.raw):
            self.flaw(event, "unreadable-body", "the body is a web page")
        elif self.reply.status != 200 or not was_cut:
            self._foreign = True  # an encoding of the host's own, or a job that it has queued

    def settle(self, end: End, events: list[Event]) -> None:
        super().settle(end, events)
        if self._foreign and end == "complete":  # only the connection can tell that such a body is whole
            self.reply.terminated = True

    def _rows(self, fields: _Fields) -> list[Vector] | None:
        if self.rows_key not in fields or _holds_more(fields, (self.rows_key, *self.bookkeeping)):
            return None
        if _ABSENT.fullmatch(fields[self.rows_key]):
            return []
        try:
            rows = self._listed(fields[self.rows_key])
        except ValueError:
            return None
        states = [self._row(row) for row in rows]
        if None in states:
            return None
        return cast(list[Vector], states)

    def _listed(self, rows: Raw) -> list[Raw]:
        read = _read_rows(rows)
        return read if isinstance(read, list) else [rows]

    def _row(self, vector: Raw) -> Vector | None:
        place = None
        if memoryview(vector)[0] == ord("{"):
            fields = _read_fields(vector)
            if self.vector_key not in fields:
                return None
            vector = fields[self.vector_key]
            place = count(loads(bytes(fields.get("index", b"null"))))
            is_blank = _ABSENT.fullmatch(vector) or _ZERO.fullmatch(vector)
            if is_blank and fields.keys() - {self.vector_key, *self.bookkeeping}:
                return None  # a sparse vector, say, stands beside it
        if _ABSENT.fullmatch(vector):
            return Vector("absent", place=place)
        written = bytes(vector)
        if written.startswith(b'"'):
            state, size = _packed(written)
        elif _FLAT.match(written):
            state, size = _listed(written)
        else:
            return None
        if _ZERO.fullmatch(written):
            state = "zero"
        return Vector(state, size, hash(written), place)

    def _count(self, fields: _Fields) -> None:
        usage = obj(loads(bytes(fields.get("usage", b"{}"))))
        if tokens := count(usage.get("prompt_tokens") or usage.get("total_tokens")):
            self.reply.usage = Usage(tokens, 0)


class LoneRowReader(RowsReader):
    """For a response that is its own only row."""

    rows_key = "embedding"
    vector_key = "embedding"

    def _listed(self, rows: Raw) -> list[Raw]:
        return [rows]


def _read_document(body: bytes) -> _Fields:
    try:
        return _read_fields(body)
    except ValueError:
        return _read_fields(_BARE_NAN.sub(b"null", body))


def _listed(written: bytes) -> tuple[Row, int]:
    """No number has an N, but null, NaN and Infinity each have one."""
    size = written.count(b",") + 1
    if b"n" in written or b"N" in written:
        return "not-numbers", size
    return "sound", size


def _packed(written: bytes) -> tuple[Row, int]:
    """Base64 may hold small integers or bits, so it is read as floats only if it looks like them."""
    try:
        data = a2b_base64(loads(written))
    except ValueError:
        return "sound", 0
    if len(data) % 4:
        return "sound", 0
    huge = data[3::4].translate(None, _MODEST)
    if not huge:
        return "sound", len(data) // 4
    if huge.strip(b"\x7f\xff") or sum(not isfinite(number) for number in array("f", data)) < len(huge):
        return "sound", 0
    return "not-numbers", len(data) // 4


def _was_cut(body: bytes, error: str) -> bool:
    in_a_number = body.startswith(b"{") and body.endswith((b"-", b"+", b".", b"e", b"E"))
    return in_a_number or "truncated" in error


def _holds_more(fields: _Fields, known: tuple[str, ...]) -> bool:
    return any(len(value) > _SMALL for key, value in fields.items() if key not in known)
