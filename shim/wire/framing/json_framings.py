"""The framings that are JSON alone: one document, one object to a line, or an array that arrives piecemeal.

In an array, an element's `raw` starts with the `[` or `,` before it. The closing `]` is DONE.
"""

import json
import re
from typing import Any

from shim.wire.escaping import escaped
from shim.wire.framing.base import BOM, DONE, Event, Framing, Splitter, escaped_like, parsed
from shim.wire.jsonish import decode, dumps_line

_STRUCTURE = re.compile(rb'[][{}"]')
_STRING_BODY = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)


class WholeSplitter(Splitter):
    def feed(self, chunk: bytes) -> list[Event]:
        self.hold(chunk)
        return []

    def last(self, raw: bytes) -> list[Event]:
        event = Event(raw, self.framing)
        if raw.strip():
            _read_document(event)
        return [event]


class Whole(Framing):
    name = "whole"
    content_type = "application/json"
    splitter = WholeSplitter
    streams = False
    keep_alive = b"\n"  # only before the document
    relays_errors = False

    def opens(self, head: bytes) -> bool:
        return head.startswith(b"{")

    def frame(self, data: Any, name: str = "") -> bytes:
        return dumps_line(data)


WHOLE = Whole()


def _read_document(event: Event) -> None:
    if not parsed(event, event.raw.removeprefix(BOM)).problem:
        return
    text = decode(event.raw.removeprefix(BOM)).lstrip()
    text = escaped(text)
    try:
        value, end = json.JSONDecoder().raw_decode(text)
    except (ValueError, RecursionError):
        return
    rest = text[end:].lstrip()
    # A raw line break was all that was wrong, or a gateway appended its stream ending.
    if not rest or rest.startswith("data:"):
        event.data = value
        event.problem = "framing"


class NdjsonSplitter(Splitter):
    def feed(self, chunk: bytes) -> list[Event]:
        newline = chunk.find(b"\n")
        if newline < 0:
            self.hold(chunk)
            return []
        if not self.buffer and newline == len(chunk) - 1:  # nearly every chunk is one whole line
            return [self._event(chunk)]
        self.hold(chunk)
        *lines, rest = bytes(self.buffer).split(b"\n")
        self.buffer[:] = rest
        return [self._event(line + b"\n") for line in lines]

    def last(self, raw: bytes) -> list[Event]:
        """Clients read a last line that lacks its newline."""
        event = self._event(raw)
        if event.problem == "unreadable":
            event.problem = "cut"
        return [event]

    def _event(self, line: bytes) -> Event:
        event = parsed(Event(line, self.framing), line.removeprefix(BOM))
        if event.data is None and line.isspace():
            event.problem = "framing"  # clients parse every line, and raise on a blank one
        return event


class Ndjson(Framing):
    name = "ndjson"
    content_type = "application/x-ndjson"
    splitter = NdjsonSplitter
    keep_alive = b" "  # it becomes the start of the next line

    def opens(self, head: bytes) -> bool | None:
        """An object that goes on in the next line is one indented document."""
        if head in (b"{", b"{ "):
            return None
        return head.startswith((b'{"', b'{ "'))

    def frame(self, data: Any, name: str = "") -> bytes:
        return dumps_line(data) + b"\n"

    def rewritten(self, event: Event) -> bytes:
        if event.data is None:
            return b""
        return super().rewritten(event)


NDJSON = Ndjson()


class ArraySplitter(Splitter):
    def __init__(self, framing: Framing) -> None:
        super().__init__(framing)
        self._scanned = 0
        self._depth = 0
        self._in_string = False

    def feed(self, chunk: bytes) -> list[Event]:
        self.hold(chunk)
        events: list[Event] = []
        buffer = self.buffer
        at = self._scanned
        start = 0
        while True:
            if self._in_string:
                at = _STRING_BODY.match(buffer, at).end()  # type: ignore[union-attr]
                if buffer[at : at + 1] != b'"':
                    break
                at = at + 1
                self._in_string = False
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
                    events.append(self._element(bytes(buffer[start:at])))
                    start = at
        del buffer[:start]
        self._scanned = at - start
        return events

    def last(self, raw: bytes) -> list[Event]:
        event = Event(raw, self.framing)
        if raw.strip():
            event.problem = "cut"
        return [event]

    def _element(self, raw: bytes) -> Event:
        if self._depth <= 0:
            return Event(raw, self.framing, DONE)
        return parsed(Event(raw, self.framing), raw[raw.find(b"{") :])


class Array(Framing):
    name = "array"
    content_type = "application/json"
    splitter = ArraySplitter
    keep_alive = b"\n"
    relays_errors = False  # an element leaves the array open

    def opens(self, head: bytes) -> bool:
        return head.startswith(b"[")

    def frame(self, data: Any, name: str = "") -> bytes:
        return b",\r\n" + dumps_line(data)

    def body(self, frames: list[tuple[Any, str]]) -> bytes:
        return b"[" + super().body(frames).removeprefix(b",\r\n") + b"]"

    def error(self, data: Any, name: str, first: bool) -> bytes:
        if first:
            return self.body([(data, name)])
        return self.frame(data) + b"]"

    def closing(self, events: list[Event]) -> bytes:
        if any(event.data == DONE for event in events):
            return b""
        return b"]"

    def rewritten(self, event: Event) -> bytes:
        return event.raw[: event.raw.find(b"{")] + escaped_like(event, dumps_line(event.data))

    def repeated(self, event: Event) -> bytes:
        return event.raw + b"," + event.raw[event.raw.find(b"{") :]


ARRAY = Array()
