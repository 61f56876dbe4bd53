"""One JSON document, which is a single event once the body has ended."""

import json
from typing import Any

from shim.wire.escaping import escaped
from shim.wire.framing.base import BOM, Event, Framing, Splitter, parsed
from shim.wire.jsonish import decode, dumps_line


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
