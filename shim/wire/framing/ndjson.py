"""Newline-delimited JSON: one object to a line."""

from typing import Any

from shim.wire.framing.base import BOM, Event, Framing, Splitter, parsed
from shim.wire.jsonish import dumps_line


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
