"""Finds a body's framing from its first bytes, because providers mislabel their content types."""

import re

from shim.wire.framing.base import BOM, Event, Framing, Splitter
from shim.wire.framing.json_framings import ARRAY, WHOLE
from shim.wire.framing.sse import SSE

_NOT_BLANK = re.compile(rb"[^ \t\r\n]")
_HEAD = 16


class Framer:
    """The framing that was asked for has the first say, so a new one needs no entry here."""

    def __init__(self, asked: Framing) -> None:
        self.framing: Framing | None = None  # until the first bytes have told
        self.head = b""  # the first bytes that are not blank
        self._asked = asked
        self._splitter: Splitter = WHOLE.splitter(WHOLE)  # it only gathers, so it also serves until then
        self._blank = 0  # how many of the first bytes say nothing

    @property
    def pending(self) -> bytes:
        return bytes(self._splitter.buffer)

    def feed(self, chunk: bytes) -> list[Event]:
        if self.framing:
            return self._splitter.feed(chunk)
        self._splitter.hold(chunk)
        self.framing = self._recognise(self._splitter.buffer)
        if self.framing is None or self.framing is WHOLE:
            return []
        gathered = self.pending
        self._splitter = self.framing.splitter(self.framing)
        return self._splitter.feed(gathered)

    def drain(self) -> bytes:
        """Give up the bytes that are in no event yet, and the memory that they take."""
        raw = self.pending
        self._splitter.buffer.clear()
        return raw

    def close(self) -> list[Event]:
        raw = self.drain()
        if not raw:
            return []
        return self._splitter.last(raw)

    def _recognise(self, start: bytearray) -> Framing | None:
        if self._asked is WHOLE and start.startswith(b"{"):  # the usual case, at a quarter of the cost
            self.head = bytes(start[:_HEAD])
            return WHOLE
        if BOM.startswith(start[: len(BOM)]):
            if len(start) < len(BOM):
                return None
            self._blank = max(self._blank, len(BOM))
        first = _NOT_BLANK.search(start, self._blank)
        if not first:
            self._blank = len(start)
            return None
        head = self.head = bytes(start[first.start() : first.start() + _HEAD])
        for framing in (self._asked, SSE, ARRAY):
            opens = framing.opens(head)
            if opens is None:
                return None
            if opens:
                return framing
        return WHOLE
