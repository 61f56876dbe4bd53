"""A chaos run's CONNECT tunnels. What is said in one first decides where it goes.

mitmproxy reads those that carry HTTP, even to an allowed host, since they may hold an LLM call.
It would wait for ever on a protocol whose server speaks first, such as SMTP, so the rest are handled here.
"""

import asyncio
import re
from contextlib import closing, suppress

from shim.server.outside import Outside

ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
_HTTP = re.compile(rb"[A-Z]{3,} (/|https?://)|OPTIONS \*|[A-Z]{1,7} ?\Z")  # the last is a request's start
_MAIL_OVER_TLS = (465, 993, 995)  # ports where the server speaks first, once TLS is up
_PAUSE = 0.5  # of a client, after which it may be waiting for a greeting
_LONGEST_SILENCE = 5.0  # on a busy machine, a TLS client can take seconds to load its roots
_PIECE = 1 << 16


class Peekable(asyncio.StreamReader):
    """`read` gives again what `peek` gave."""

    _ahead = b""

    async def peek(self) -> bytes:
        """Empty at the end."""
        with suppress(OSError):
            self._ahead = self._ahead or await super().read(_PIECE)
        return self._ahead

    async def read(self, n: int = -1) -> bytes:
        if not self._ahead:
            return await super().read(n)
        size = len(self._ahead) if n < 0 else n
        piece, self._ahead = self._ahead[:size], self._ahead[size:]
        return piece


def is_http(start: bytes) -> bool:
    return bool(_HTTP.match(start))


def is_tls(start: bytes) -> bool:
    return start.startswith(b"\x16")


class Tunnel:
    """One whose CONNECT has been read, and not yet answered."""

    def __init__(
        self, outside: Outside, host: str, port: int, reader: Peekable, writer: asyncio.StreamWriter
    ) -> None:
        self._outside = outside
        self._host = host
        self._port = port
        self._reader = reader
        self._writer = writer

    async def carry_unless_http(self) -> bool:
        """Pass it on or refuse it. False if it is left for mitmproxy, with all that the client sent."""
        self._writer.write(ESTABLISHED)
        if self._outside.is_own(self._host, self._port):
            await self._pass_on()
            return True
        if not self._outside.lets_through(self._host, self._port):
            if self._may_be_http(await self._start(_LONGEST_SILENCE)):
                return False
            self._outside.note_refused(self._host, self._port)
            return True
        if not await self._start(_PAUSE) and await self._passed_on_if_greeted():
            return True
        if self._may_be_http(await self._reader.peek()):
            return False
        await self._pass_on()
        return True

    async def _start(self, timeout: float) -> bytes:
        """What the client says first. Empty if it is silent."""
        with suppress(TimeoutError):
            return await asyncio.wait_for(self._reader.peek(), timeout)
        return b""

    def _may_be_http(self, start: bytes) -> bool:
        if is_tls(start):
            return self._port not in _MAIL_OVER_TLS
        return is_http(start)

    async def _pass_on(self) -> None:
        with suppress(OSError):
            reader, writer = await asyncio.open_connection(self._host, self._port)
            with closing(writer):
                await self._pipe(reader, writer)

    async def _passed_on_if_greeted(self) -> bool:
        """Silence alone proves nothing: a slow client may still begin an LLM call."""
        try:
            reader, writer = await asyncio.open_connection(self._host, self._port)
        except OSError:
            return not await self._start(_LONGEST_SILENCE)
        with closing(writer), suppress(OSError):
            greeting = asyncio.create_task(reader.read(_PIECE))
            start = asyncio.create_task(self._reader.peek())
            try:
                done, _ = await asyncio.wait([greeting, start], return_when=asyncio.FIRST_COMPLETED)
            finally:
                greeting.cancel()
                start.cancel()
            await asyncio.wait([greeting, start])  # a stream can have only one reader
            if greeting not in done:
                return False
            if greeting.result():
                self._writer.write(greeting.result())
                await self._pipe(reader, writer)
        return True

    async def _pipe(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await asyncio.gather(_copy(self._reader, writer), _copy(reader, self._writer))


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    try:
        while piece := await source.read(_PIECE):
            sink.write(piece)
            await sink.drain()
        sink.write_eof()
    except (OSError, RuntimeError):  # uvloop raises the second for a transport that has closed
        sink.close()
