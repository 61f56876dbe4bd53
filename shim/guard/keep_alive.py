"""Keeps a client served while the guard holds its events or waits for the provider.

Whatever would have kept a bare client from timing out (headers, events, comments, whitespace) must
reach this one too, and soon. Until an event has, the call can still be retried.
"""

import asyncio
from collections.abc import Awaitable
from math import inf
from time import monotonic

from multidict import CIMultiDict

from shim.config.settings import HOLD, SILENCE
from shim.guard import caller
from shim.guard.attempt.machine import Attempt
from shim.guard.client import Client
from shim.guard.parts import CallFacts


class KeepAlive:
    def __init__(self, client: Client, call: CallFacts, patience: float | None) -> None:
        self._client = client
        self._framing = call.asked.ask.framing
        self._headers = call.asked.headers
        self._attempts = call.attempts
        self._stamp = call.stamp
        self._hold = patience or HOLD
        self._silence = patience or SILENCE
        self._patient = not patience
        self._keep_alive_every = self._silence / 4
        self._began = monotonic()
        self._owed_since = inf  # when we first saw that the provider had spoken and the client had not heard
        # Nothing is due until something could have been held for long, and most calls end before that.
        self._waiting: asyncio.TimerHandle | asyncio.Task[None] | None = None

    def start(self) -> None:
        """Call once the client could need it: at a stream's start, or when a whole body is slow to come."""
        if self._client.streams and not self._waiting:
            wait = self._began + self._hold - monotonic()
            self._waiting = asyncio.get_running_loop().call_later(wait, self._start_task)

    def stop(self) -> None:
        if self._waiting:
            self._waiting.cancel()

    def send(self, data: bytes) -> Awaitable[None]:
        if self._client.status:
            return self._client.write(data)
        return self._open(data)

    async def _open(self, data: bytes) -> None:
        attempt = self._attempts[-1]
        headers = attempt.headers.copy()
        mislabelled = self._framing.mislabelled(headers.get("Content-Type", ""))
        if not data and not attempt.untouched and mislabelled:
            headers["Content-Type"] = self._framing.content_type  # the body will be reframed
        kind = "unjudged" if attempt.unjudged else "pending"
        await self._client.start(attempt.status, self._stamp(headers, kind))
        await self._client.write(data)

    def _start_task(self) -> None:
        self._waiting = asyncio.create_task(self._keep_client(self._client))

    async def _keep_client(self, client: Client) -> None:
        attempts = self._attempts
        while not (attempts and attempts[-1].untouched):
            if attempts and attempts[-1].flowing:
                await self._catch_up(client, attempts[-1])
            if self._framing.streams and monotonic() - client.last_write >= self._silence:
                await self._break_silence(client)
            await asyncio.sleep(self._pause())

    def _pause(self) -> float:
        """Nothing can fall due for a while after an event has passed, so a flowing stream is seldom woken."""
        tick = self._hold / 16
        if not self._attempts or self._silence < self._hold:
            return tick
        gate = self._attempts[-1].gate
        return max(tick, min(gate.freed_at, gate.waiting_since) + self._hold - monotonic())

    async def _catch_up(self, client: Client, attempt: Attempt) -> None:
        now = monotonic()
        due = attempt.gate.due(self._hold, self._began)
        if now >= due:
            await self.send(attempt.gate.give_up_waiting(now))
        elif due < inf or attempt.heard <= client.last_write:
            self._owed_since = inf
        elif not client.last_write < self._owed_since <= now:
            self._owed_since = now
        elif now - client.last_write >= self._hold and now - self._owed_since >= self._hold / 8:
            # Not at once: the rest often follows, and the client then gets a true status and the exact bytes.
            await self._show_life(client, attempt)

    async def _show_life(self, client: Client, attempt: Attempt) -> None:
        """The provider has sent something, but no event that could be passed on."""
        had_headers = bool(client.status)
        if not had_headers:
            await self._open(b"")
        if not self._framing.streams:
            blank = attempt.blank
            attempt.blank = b""
            if had_headers and not blank:
                blank = b" "
            await client.pad(blank)
        elif had_headers:
            await client.write(self._framing.keep_alive)

    async def _break_silence(self, client: Client) -> None:
        """Clients give up on a silent connection, perhaps before a retry can save the call."""
        if not client.status:
            answered = [attempt.headers for attempt in self._attempts if attempt.status]
            if self._attempts and self._attempts[-1].flowing:
                await self._open(b"")
            elif "Origin" in self._headers and not answered:
                return  # a browser needs the provider's CORS headers, and they are not ours to make up
            elif self._patient and monotonic() - self._began < caller.waits_for_status(self._headers):
                return  # after a 200 of ours, an error could only be an event, which no SDK retries
            else:
                await client.start(200, self._stamp(self._own_headers(answered), "pending"))
        await client.write(self._framing.keep_alive)
        self._silence = self._keep_alive_every

    def _own_headers(self, answered: list[CIMultiDict[str]]) -> CIMultiDict[str]:
        headers = CIMultiDict({"Content-Type": self._framing.content_type})
        if not answered:
            return headers
        for name, value in answered[-1].items():
            if name.lower().startswith("access-control-") or name.lower() == "vary":
                headers.add(name, value)
        return headers
