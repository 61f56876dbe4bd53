"""Keeps a streaming client served while the guard holds its events or waits for the provider."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from multidict import CIMultiDict

from shim.proxy.attempt import Attempt
from shim.proxy.client import Client
from shim.proxy.settings import Settings
from shim.proxy.upstream import Request
from shim.wire import content_type

Stamp = Callable[[CIMultiDict[str], str], CIMultiDict[str]]


class Waiting:
    def __init__(
        self, client: Client, asked: Request, attempts: list[Attempt], settings: Settings, stamp: Stamp
    ) -> None:
        self._client = client
        self._ask = asked.ask
        self._attempts = attempts
        self._patience = settings.patience
        self._stamp = stamp
        self._tending: asyncio.TimerHandle | asyncio.Task[None] | None = None

    def start(self) -> None:
        self._tending = asyncio.get_running_loop().call_later(self._patience, self._tend)

    def stop(self) -> None:
        if self._tending:
            self._tending.cancel()

    def send(self, data: bytes) -> Awaitable[None]:
        return self._client.write(data) if self._client.status else self._open(data)

    async def _open(self, data: bytes) -> None:
        attempt = self._attempts[-1]
        kind = "unjudged" if attempt.unjudged else "pending"
        await self._client.start(attempt.status, self._stamp(attempt.headers, kind))
        await self._client.write(data)

    def _tend(self) -> None:
        self._tending = asyncio.create_task(self._keep_client())

    async def _keep_client(self) -> None:
        """Clients give up on a silent connection, and no call is held for ever."""
        client, ask, patience, attempts = self._client, self._ask, self._patience, self._attempts
        quiet = patience
        while not (attempts and attempts[-1].unjudged):
            now, gate = time.monotonic(), attempts[-1].gate if attempts else None
            if gate and gate.waiting_since and now - gate.waiting_since >= patience and attempts[-1].running:
                await self.send(gate.give_up_waiting())
            elif now - client.last_write >= quiet:
                if not client.status:
                    await client.start(
                        200, self._stamp(CIMultiDict({"Content-Type": content_type(ask)}), "pending")
                    )
                await client.write(ask.format.keep_alive)
                quiet = patience / 4
            await asyncio.sleep(patience / 60)
