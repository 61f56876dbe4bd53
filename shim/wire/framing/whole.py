"""One JSON document, which is a single event once the body has ended."""

import json
from typing import Any

from shim.wire.framing.base import BOM, Event, Framing, Splitter, parsed
from shim.wire.jsonish import decode, dumps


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
        return dumps(data)


WHOLE = Whole()


def _read_document(event: Event) -> None:
    if not parsed(event, event.raw.removeprefix(BOM)).problem:
        return
    text = decode(event.raw.removeprefix(BOM)).lstrip()
    try:
        value, end = json.JSONDecoder().raw_decode(text)
    except (ValueError, RecursionError):
        return
    if text[end:].lstrip().startswith("data:"):  # a gateway appended its stream ending
        event.data = value
        event.problem = "framing"
