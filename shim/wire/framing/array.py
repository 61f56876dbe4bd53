"""A JSON array whose elements arrive one by one.

An element's `raw` starts with the `[` or `,` before it. The closing `]` is DONE.
"""

import re
from typing import Any

from shim.wire.framing.base import DONE, Event, Framing, Splitter, escaped_like, parsed
from shim.wire.jsonish import dumps_line

_STRUCTURE = re.compile(rb'[][{}"]')
_STRING_BODY = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)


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
