"""The client's side of one call."""

import asyncio
import socket
import struct
from contextlib import suppress
from time import monotonic

from aiohttp import HttpVersion11, web
from multidict import CIMultiDict

from shim.guard.upstream import Broken
from shim.server.aiohttp_internals import body_writer

MAX_COLLECTED = 256 << 20


class Connected:
    """The guard's Client, on an HTTP connection."""

    streams = True
    response: web.StreamResponse  # once it has started, finished or been aborted

    def __init__(self, request: web.BaseRequest) -> None:
        self._request = request
        self._write = body_writer(request)
        self.status = 0  # until it has headers
        self.last_write = monotonic()
        self._padding: bytes | None = None  # what was sent ahead of a whole body

    async def start(self, status: int, headers: CIMultiDict[str]) -> None:
        self.status = status
        self.response = web.StreamResponse(status=status, headers=headers)
        self.last_write = monotonic()
        if self._request.version < HttpVersion11 and "Content-Length" not in headers:
            self.response.force_close()  # with no chunks, only that can end the body
        with suppress(ConnectionError):
            await self.response.prepare(self._request)

    async def write(self, data: bytes) -> None:
        if not data:
            return  # an empty chunk would end the body
        try:
            await self._write(data)
        except ConnectionError:
            raise asyncio.CancelledError from None  # the client left a moment before aiohttp told us
        self.last_write = monotonic()

    async def pad(self, blank: bytes) -> None:
        """Send whitespace ahead of a whole body, which is not sent again if the body starts with it."""
        self._padding = (self._padding or b"") + blank
        await self.write(blank)

    async def finish(self, status: int, headers: CIMultiDict[str], data: bytes) -> None:
        if self._padding is not None and status >= 300:
            # SDKs take an error inside a whole 200 for an answer. They do raise on a broken body.
            await self.write(data)
            self.abort()
        elif self.status:
            with suppress(ConnectionError):
                await self.response.write_eof(data.removeprefix(self._padding or b""))
        else:
            self.response = web.Response(status=status, headers=headers, body=data)

    def abort(self, reset: bool = False) -> None:
        """Break the connection, as the upstream broke ours."""
        if not self.status:
            self.response = web.Response()
        if transport := self._request.transport:
            if reset:
                linger = struct.pack("ii", 1, 0)
                transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            transport.close()


class Collected:
    """The same for an addon in this process, which passes the answer on in one piece."""

    streams = False

    def __init__(self) -> None:
        self.status = 0
        self.last_write = 0.0
        self.headers: CIMultiDict[str] = CIMultiDict()
        self.body = bytearray()
        self.whole = False

    async def start(self, status: int, headers: CIMultiDict[str]) -> None:
        self.status = status
        self.headers = headers.copy()

    async def write(self, data: bytes) -> None:
        if len(self.body) + len(data) > MAX_COLLECTED:
            raise Broken(f"the response is over {MAX_COLLECTED >> 20} MiB")
        self.body += data

    async def pad(self, blank: bytes) -> None:
        """Nobody is waiting for a sign of life."""

    async def finish(self, status: int, headers: CIMultiDict[str], data: bytes) -> None:
        if not self.status:
            self.status = status
            self.headers = headers
        self.body += data
        self.whole = True

    def abort(self, reset: bool = False) -> None:
        self.body.clear()
