"""The reads of a chaos command's runs. Each is sent once, so that every run has the same input.

A download is pulled by whichever of its readers is furthest ahead, and is spooled to a file, from which
the others and all later ones are served. So no more than one piece of it is ever in memory.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from uuid import uuid4

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from shim.guard import sigv4
from shim.guard.upstream import Broken
from shim.records.credentials import in_header
from shim.server.aiohttp_internals import ParseError
from shim.server.provider import broken
from shim.server.relay import returned_headers

SendRead = Callable[[], Awaitable[aiohttp.ClientResponse]]

_PIECE = 1 << 18
# These differ each time, and choose nothing. Any other header may, as a range, a condition or a key does.
_OF_ONE_SENDING = re.compile(
    r"(request|correlation|invocation|trace|span)-?id$|^(x-amz-|x-ms-)?date$|^amz-sdk-request$"
    r"|^(traceparent|tracestate|baggage|sentry-trace|b3|idempotency-key|x-stainless-retry-count)$"
)


class Download:
    """One read's answer. `status` and `headers` are there once `begun` has returned."""

    def __init__(self, send: SendRead, file: Path) -> None:
        self.status = 0
        self.headers: CIMultiDict[str] = CIMultiDict()
        self.readers = 0
        self.is_reusable = True
        self.is_complete = False
        self._file = file
        self._is_spooled = True
        self._response: aiohttp.ClientResponse | None = None
        self._size = 0
        self._last_piece = b""
        self._beginning = asyncio.create_task(self._begin(send))
        self._pulling = self._beginning

    async def begun(self) -> None:
        """Raises Broken if no response comes."""
        await asyncio.shield(self._beginning)

    async def body(self) -> AsyncIterator[bytes]:
        """From its start, for each reader. Raises Broken where the server's broke off."""
        offset = 0
        while offset < self._size or not self.is_complete:
            if offset < self._size:
                piece = self._piece_at(offset)
                offset += len(piece)
                yield piece
                await asyncio.sleep(0)  # a fast reader of a large file would hold up the LLM calls
                continue
            if self._pulling.done() and not self._pulling.exception():
                self._pulling = asyncio.create_task(self._pull())
            await asyncio.shield(self._pulling)  # one reader's leaving must not end it for the others

    def close(self) -> None:
        """Nobody is reading it now."""
        self._pulling.cancel()
        self._last_piece = b""
        if self._response:
            self._response.release()
            self._response = None
        if not (self.is_reusable and self.is_complete):
            self._drop_file()

    async def _begin(self, send: SendRead) -> None:
        try:
            self._response = await send()
        except Broken:
            self.is_reusable = False
            raise
        self.status = self._response.status
        self.headers = returned_headers(self._response)
        self.is_complete = self._response.content.at_eof()
        if self.status in (408, 425, 429) or self.status >= 500:
            self.is_reusable = False  # the program's own retry must be able to succeed

    async def _pull(self) -> None:
        assert self._response
        content = self._response.content
        try:
            piece = await content.read(_PIECE)
        except (aiohttp.ClientError, ParseError, OSError) as error:
            self.is_reusable = False
            raise broken(self._response.url, error) from None
        if piece:
            self._spool(piece)
            self._last_piece = piece
            self._size += len(piece)
        self.is_complete = content.at_eof()

    def _spool(self, piece: bytes) -> None:
        if not self._is_spooled:
            return
        try:
            with self._file.open("ab") as file:
                file.write(piece)
        except OSError:  # a full disk costs the reuse, and not the download
            self._drop_file()

    def _piece_at(self, offset: int) -> bytes:
        if offset == self._size - len(self._last_piece):
            return self._last_piece
        with suppress(OSError), self._file.open("rb") as file:
            file.seek(offset)
            if piece := file.read(_PIECE):
                return piece
        self.is_reusable = False
        raise Broken("the download could not be kept on disk")

    def _drop_file(self) -> None:
        self.is_reusable = False
        self._is_spooled = False
        with suppress(OSError):
            self._file.unlink()


class Reads:
    """One for all runs and jobs. `folder` is scratch space, which the caller deletes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._downloads: dict[bytes, Download] = {}

    @contextmanager
    def reading(self, key: bytes, send: SendRead) -> Iterator[Download]:
        """The download of that key, which `send` begins if there is none."""
        download = self._downloads.get(key)
        if not (download and download.is_reusable):
            download = self._downloads[key] = Download(send, self._folder / f"read-{uuid4().hex}")
        download.readers += 1
        try:
            yield download
        finally:
            download.readers -= 1
            if not download.readers:
                download.close()


def key_of(method: str, url: URL, headers: CIMultiDict[str], body: bytes) -> bytes:
    """The same for two requests that must get the same answer. It is a digest, as they hold credentials."""
    chosen = CIMultiDict(headers)
    if sigv4.signature(headers):
        # The signature covers the clock, and botocore lists its features in its name in any order.
        chosen["Authorization"] = in_header("Authorization", headers["Authorization"])[0]
        chosen.popall("User-Agent", None)
    fields = []
    for name, value in chosen.items():
        if not _OF_ONE_SENDING.search(name.lower()):
            fields.append((name.lower(), value))
    return sha256(ascii([method, str(url), sorted(fields)]).encode() + body).digest()
