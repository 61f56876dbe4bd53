"""Server-sent events, and the ways in which gateways get them wrong."""

import re
from itertools import pairwise
from typing import Any

from shim.wire.framing.base import BOM, DONE, Event, Framing, Splitter, parsed
from shim.wire.jsonish import decode, dumps_line, loads

_FIELDS = (b":", b"data:", b"event:", b"id:", b"retry:")
_BLANK_LINE = re.compile(rb"(?:\r\n|\n|\r(?=[^\n])){2}")
_DATA_LINE = re.compile(rb"(?<![^\r\n])data:[^\r\n]*\r?\n?")


class SseSplitter(Splitter):
    def __init__(self, framing: Framing) -> None:
        super().__init__(framing)
        self._scanned = 0

    def feed(self, chunk: bytes) -> list[Event]:
        # Nearly every chunk is whole frames, and most are a single line of JSON.
        if not self.buffer and chunk.endswith(b"\n\n") and b"\r" not in chunk:
            if chunk.find(b"\n") == len(chunk) - 2 and chunk.startswith(b"data: {"):
                try:
                    return [Event(chunk, self.framing, loads(chunk[6:]))]
                except ValueError:
                    return self._events(chunk)
            *frames, rest = chunk.split(b"\n\n")
            if not rest:
                return [event for frame in frames for event in self._events(frame + b"\n\n")]
        self.hold(chunk)
        return self._split()

    def last(self, raw: bytes) -> list[Event]:
        """SDKs drop what follows the last blank line, so a whole event there needs framing."""
        events = self._events(raw)
        is_comment = raw.strip()[:1] in b":"
        for event in events:
            if event.problem == "unreadable" or (event.data is None and not is_comment):
                event.problem = "cut"
            elif event.data not in (None, DONE) and not raw.endswith(b"\r\r"):
                event.problem = "framing"
        return events

    def _split(self) -> list[Event]:
        events: list[Event] = []
        start = 0
        if self.buffer.find(b"\n", self._scanned) < 0 and self.buffer.find(b"\r", self._scanned) < 0:
            # Far quicker than the pattern, over a frame that holds an image.
            self._scanned = len(self.buffer)
        while blank := _BLANK_LINE.search(self.buffer, max(start, self._scanned)):
            events += self._events(bytes(self.buffer[start : blank.end()]))
            start = blank.end()
        del self.buffer[:start]
        self._scanned = max(0, len(self.buffer) - 3)
        return events

    def _events(self, raw: bytes) -> list[Event]:
        event = Event(raw, self.framing)
        if raw.startswith(b"data: {") and raw.find(b"\n") == len(raw) - 2 and b"\r" not in raw:
            return [parsed(event, raw[6:])]
        name = ""
        payloads = []
        for line in raw.removeprefix(BOM).splitlines():
            if line.startswith(b"data:"):
                payloads.append(line[5:])
            elif line.startswith(b"event:"):
                name = decode(line[6:]).strip()
            elif line.startswith(b"{"):  # Gemini drops out of SSE to write an error
                parsed(event, raw[raw.find(line) :])
                event.problem = event.problem or "framing"
                return [event]
        if payloads:
            event.name = name
            parsed(event, b"\n".join(payloads))
        if event.problem and len(payloads) > 1:
            return self._run_together(raw) or [event]
        return [event]

    def _run_together(self, raw: bytes) -> list[Event]:
        """Some gateways lose the blank line between two events. Empty if that does not explain the frame."""
        ends = [line.end() for line in _DATA_LINE.finditer(raw)][:-1]
        if not ends:
            return []
        frames = [raw[start:end] for start, end in pairwise([0, *ends, len(raw)])]
        events = [event for frame in frames for event in self._events(frame)]
        if any(event.problem for event in events):
            return []
        for event in events:
            event.problem = "framing"
        return events


class Sse(Framing):
    name = "sse"
    content_type = "text/event-stream"
    splitter = SseSplitter

    def __init__(self, keep_alive: bytes = b": keep-alive\n\n") -> None:
        self.keep_alive = keep_alive

    def opens(self, head: bytes) -> bool | None:
        if head.startswith(_FIELDS):
            return True
        if any(field.startswith(head) for field in _FIELDS):
            return None
        return False

    def frame(self, data: Any, name: str = "") -> bytes:
        if data == DONE:
            payload = DONE.encode()
        else:
            payload = dumps_line(data)
        frame = b"data: " + payload + b"\n\n"
        if name:
            return f"event: {name}\n".encode() + frame
        return frame

    def rewritten(self, event: Event) -> bytes:
        kept = [line + b"\n" for line in event.raw.splitlines() if line.startswith((b"id:", b"retry:"))]
        return b"".join(kept) + super().rewritten(event)

    def mislabelled(self, content_type: str) -> bool:
        return "event-stream" not in content_type


SSE = Sse()
