"""Splits a body into events: SSE, a streamed JSON array, or one JSON document.

The first bytes pick the framing, because providers mislabel their content types. The events are
the same wherever the bytes are split, and their `raw` parts add up to the body.
"""

import json
import re
from enum import Enum
from itertools import pairwise
from typing import Any, Literal

from shim.wire.jsonish import decode, dumps, loads

Style = Literal["sse", "array", "whole"]

MAX_FRAME = 64 << 20
DONE = "[DONE]"

_BOM = b"\xef\xbb\xbf"
_NOT_BLANK = re.compile(rb"[^ \t\r\n]")
_SSE_FIELDS = (b":", b"data:", b"event:", b"id:", b"retry:")
_BLANK_LINE = re.compile(rb"(?:\r\n|\n|\r(?=[^\n])){2}")
_DATA_LINE = re.compile(rb"(?<![^\r\n])data:[^\r\n]*\r?\n?")
_STRUCTURE = re.compile(rb'[][{}"]')
_STRING_BODY = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)


class TooBig(Exception):
    """Too much to hold in memory. The bytes are still in `Framer.pending`."""


class Role(Enum):
    """What an event means to whoever decides when to pass it on."""

    IDLE = "idle"  # keep-alives, metadata, a role with no content
    OUTPUT = "output"
    CALL = "call"
    ENDING = "ending"
    BROKEN = "broken"  # an error, or bytes that cannot be read


class Event:
    """One frame. `data` is its parsed payload, DONE, or None if it has none or it is unreadable."""

    __slots__ = ("data", "edited", "grew", "name", "problem", "raw", "role", "sent", "style")

    def __init__(self, raw: bytes, style: Style, data: Any = None, name: str = "") -> None:
        self.raw = raw
        self.style = style
        self.data = data
        self.name = name
        self.role = Role.IDLE
        self.grew = False  # it added output
        self.problem: Literal["", "cut", "unreadable", "framing"] = ""
        self.edited = False
        self.sent = False

    def encode(self) -> bytes:
        """The provider's own bytes, unless `data` was edited."""
        if not self.edited:
            return self.raw
        if self.style == "whole":
            return dumps(self.data)
        if self.style == "array":
            return self.raw[: self.raw.find(b"{")] + dumps(self.data)
        others = [line for line in self.raw.splitlines() if line.startswith((b"id:", b"retry:"))]
        return b"".join(line + b"\n" for line in others) + sse(self.data, self.name)


def sse(data: Any, name: str = "") -> bytes:
    payload = DONE.encode() if data == DONE else dumps(data)
    return (f"event: {name}\n".encode() if name else b"") + b"data: " + payload + b"\n\n"


class Framer:
    def __init__(self) -> None:
        self.style: Style | None = None
        self._buffer = bytearray()
        self._scanned = 0
        self._depth = 0
        self._in_string = False

    @property
    def pending(self) -> bytes:
        return bytes(self._buffer)

    def feed(self, chunk: bytes) -> list[Event]:
        if self.style == "sse" and not self._buffer and chunk.endswith(b"\n\n") and b"\r" not in chunk:
            if chunk.find(b"\n") == len(chunk) - 2 and chunk.startswith(b"data: {"):
                return [_parsed(Event(chunk, "sse"), chunk[6:])]
            *frames, rest = chunk.split(b"\n\n")
            if not rest:
                return [event for frame in frames for event in _sse_events(frame + b"\n\n")]
        self._buffer += chunk
        if len(self._buffer) > MAX_FRAME and len(self._buffer) > len(chunk):
            raise TooBig(f"one frame is over {MAX_FRAME >> 20} MiB")
        self.style = self.style or self._sniff()
        return self._sse() if self.style == "sse" else self._array() if self.style == "array" else []

    def close(self) -> list[Event]:
        raw = self.pending
        self._buffer.clear()
        if not raw:
            return []
        if self.style == "sse":
            return _last_sse_events(raw)
        event = Event(raw, self.style or "whole")
        if self.style == "array":
            event.problem = "cut" if raw.strip() else ""
        elif raw.strip():
            _read_document(event)
        return [event]

    def _sniff(self) -> Style | None:
        if self._buffer.startswith(b"{"):
            return "whole"
        if _BOM.startswith(self._buffer[:3]):
            if len(self._buffer) < 3:
                return None
            self._scanned = max(self._scanned, 3)
        first = _NOT_BLANK.search(self._buffer, self._scanned)
        self._scanned = first.start() if first else len(self._buffer)
        head = bytes(self._buffer[self._scanned : self._scanned + 6])
        if not head.startswith(_SSE_FIELDS) and any(field.startswith(head) for field in _SSE_FIELDS):
            return None
        self._scanned = 0
        return "sse" if head.startswith(_SSE_FIELDS) else "array" if head[:1] == b"[" else "whole"

    def _sse(self) -> list[Event]:
        events: list[Event] = []
        start = 0
        if self._buffer.find(b"\n", self._scanned) < 0 and self._buffer.find(b"\r", self._scanned) < 0:
            # Far quicker than the pattern, over a frame that holds an image.
            self._scanned = len(self._buffer)
        while blank := _BLANK_LINE.search(self._buffer, max(start, self._scanned)):
            events += _sse_events(bytes(self._buffer[start : blank.end()]))
            start = blank.end()
        del self._buffer[:start]
        self._scanned = max(0, len(self._buffer) - 3)
        return events

    def _array(self) -> list[Event]:
        """An element's `raw` starts with the `[` or `,` before it. The closing `]` is DONE."""
        events: list[Event] = []
        buffer, at, start = self._buffer, self._scanned, 0
        while True:
            if self._in_string:
                at = _STRING_BODY.match(buffer, at).end()  # type: ignore[union-attr]
                if buffer[at : at + 1] != b'"':
                    break
                at, self._in_string = at + 1, False
            if not (mark := _STRUCTURE.search(buffer, at)):
                at = len(buffer)
                break
            at = mark.end()
            if mark[0] == b'"':
                self._in_string = True
            elif mark[0] in b"[{":
                self._depth += 1
            else:
                self._depth -= 1
                if self._depth <= 1:
                    events.append(_element(bytes(buffer[start:at]), closing=self._depth <= 0))
                    start = at
        del buffer[:start]
        self._scanned = at - start
        return events


def _element(raw: bytes, closing: bool) -> Event:
    if closing:
        return Event(raw, "array", DONE)
    return _parsed(Event(raw, "array"), raw[raw.find(b"{") :])


def _parsed(event: Event, payload: bytes) -> Event:
    try:
        event.data = loads(payload)
    except ValueError:
        if payload.strip() == b"[DONE]":
            event.data = DONE
        elif payload.strip():
            event.problem = "unreadable"
    return event


def _sse_events(raw: bytes) -> list[Event]:
    if raw.startswith(b"data: {") and raw.find(b"\n") == len(raw) - 2 and b"\r" not in raw:
        return [_parsed(Event(raw, "sse"), raw[6:])]
    name, payloads = "", []
    for line in raw.removeprefix(_BOM).splitlines():
        if line.startswith(b"data:"):
            payloads.append(line[5:])
        elif line.startswith(b"event:"):
            name = decode(line[6:]).strip()
        elif line.startswith(b"{"):  # Gemini drops out of SSE to write an error
            event = _parsed(Event(raw, "sse"), raw[raw.find(line) :])
            event.problem = event.problem or "framing"
            return [event]
    event = _parsed(Event(raw, "sse", name=name), b"\n".join(payloads)) if payloads else Event(raw, "sse")
    if event.problem and len(payloads) > 1:
        # Some gateways lose the blank line between two events.
        ends = [line.end() for line in _DATA_LINE.finditer(raw)][:-1]
        frames = [raw[start:end] for start, end in pairwise([0, *ends, len(raw)])]
        split = [part for frame in frames for part in _sse_events(frame)] if ends else [event]
        if not any(part.problem for part in split):
            for part in split:
                part.problem = "framing"
            return split
    return [event]


def _last_sse_events(raw: bytes) -> list[Event]:
    """What follows the last blank line. SDKs drop it, so a whole event there needs framing."""
    events = _sse_events(raw)
    for event in events:
        if event.problem == "unreadable" or (event.data is None and raw.strip()[:1] not in b":"):
            event.problem = "cut"
        elif event.data not in (None, DONE) and not raw.endswith(b"\r\r"):
            event.problem = "framing"
    return events


def _read_document(event: Event) -> None:
    if not _parsed(event, event.raw.removeprefix(_BOM)).problem:
        return
    text = decode(event.raw.removeprefix(_BOM)).lstrip()
    try:
        value, end = json.JSONDecoder().raw_decode(text)
    except (ValueError, RecursionError):
        return
    if text[end:].lstrip().startswith("data:"):  # a gateway appended its stream ending
        event.data, event.problem = value, "framing"
