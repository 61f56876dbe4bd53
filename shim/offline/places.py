"""Finds a place in a body while the body passes through."""

from collections import deque
from collections.abc import AsyncIterable, AsyncIterator
from typing import Literal

from shim.guard.upstream import Broken
from shim.wire import Ask, Event, Reader, Role

Place = Literal["first_token", "middle", "end"]


async def events(ask: Ask, body: AsyncIterable[bytes], reader: Reader | None = None) -> AsyncIterator[Event]:
    """A body's events, each with its role. Their `raw` parts add up to the body."""
    reader = reader or ask.format.reader(ask)
    try:
        async for chunk in body:
            for event in reader.feed(chunk):
                yield event
    except Broken:
        for event in reader.close("aborted"):
            yield event
        raise
    for event in reader.close():
        yield event


class Split:
    """A body in two halves: `before` a place, and `after` it. Read them in that order."""

    def __init__(self, ask: Ask, body: AsyncIterable[bytes], at: Place) -> None:
        self._ask = ask
        self._body = body
        self._at = at
        self._reader = ask.format.reader(ask)
        self._events = events(ask, body, self._reader)
        self._held: deque[Event] = deque()
        self.started = False  # a frame with data comes before the place

    async def before(self) -> AsyncIterator[bytes]:
        if self._ask.stream:
            async for event in self._leading():
                self.started = self.started or event.data is not None
                yield event.raw
        elif self._at != "first_token":
            whole = b"".join([event.raw async for event in self._events])
            if self._at == "middle":
                length = len(whole) // 2
            else:
                length = len(whole.rstrip()) - 1
            self._held.append(Event(whole[length:], self._ask.framing))
            yield whole[:length]

    async def after(self) -> AsyncIterator[bytes]:
        while self._held:
            yield self._held.popleft().raw
        async for event in self._events:
            yield event.raw

    async def _leading(self) -> AsyncIterator[Event]:
        """The middle is not known in advance, so one piece of output passes for every two that come.

        The newest piece of text never does, or a cut in a short reply would take nothing from it.
        """
        held = self._held
        come = 0
        passed = 0
        size = 0
        newest = None
        async for event in self._events:
            held.append(event)
            come += event.grew
            if self._reader.reply.size > size:
                size = self._reader.reply.size
                newest = event
            if event.grew and self._at == "first_token":
                return
            while held and held[0].role not in (Role.ENDING, Role.BROKEN):
                past_half = held[0] is newest or (held[0].grew and passed >= (come + 1) // 2)
                if self._at == "middle" and past_half:
                    break
                passed += held[0].grew
                yield held.popleft()
            if event.role in (Role.ENDING, Role.BROKEN):
                return


async def body_of(*chunks: bytes, broken: Broken | None = None) -> AsyncIterator[bytes]:
    for chunk in chunks:
        yield chunk
    if broken:
        raise broken
