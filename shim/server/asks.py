"""Reads a request's body within limits, and into an Ask."""

import asyncio
import logging
from collections import deque

from aiohttp import HttpVersion11, web
from yarl import URL

from shim.guard.client import is_quick
from shim.guard.headers import Headers
from shim.wire import Ask, Failure, read_ask
from shim.wire.compression import TooLarge, decompressed
from shim.wire.formats.side import read_side
from shim.wire.formats.side.base import Side
from shim.wire.jsonish import TooDeep

MAX_BODY = 600 << 20  # OpenAI takes 512 MB
log = logging.getLogger("shim")


class Rejected(Exception):
    """The proxy itself will not pass this request on."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.failure = Failure(status, f"shim: {message}", f"shim_{code}")


def invite(request: web.BaseRequest) -> None:
    """Tell a client that waits for leave to send its body. HTTP/1.0 has no such answer."""
    if "Expect" in request.headers and request.version >= HttpVersion11 and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")


async def read_body(request: web.BaseRequest, limit: int | None = None) -> bytes:
    limit = limit or MAX_BODY
    if (request.content_length or 0) > limit:
        raise _too_large(limit)
    invite(request)
    content = request.content
    pieces: list[bytes] = []
    size = 0
    while not content.at_eof():
        piece = await content.readany()
        size += len(piece)
        if size > limit:
            raise _too_large(limit)
        pieces.append(piece)
    return b"".join(pieces)


def _too_large(limit: int) -> Rejected:
    if limit < 1 << 20:
        return Rejected(413, "too_large", f"the request is over {limit >> 10} KiB")
    return Rejected(413, "too_large", f"the request is over {limit >> 20} MiB")


class Asks:
    """Gives None for a request that we cannot read, which is the provider's to answer unless `offline`."""

    def __init__(self) -> None:
        self._expected: deque[tuple[URL, bytes, Ask]] = deque(maxlen=16)

    def expect(self, url: URL, body: bytes, ask: Ask) -> None:
        """This request is about to come again, over the hop, and need not be parsed twice."""
        self._expected.append((url, body, ask))

    async def read(self, url: URL, headers: Headers, body: bytes, offline: bool) -> Ask | None:
        if not is_quick(headers, body):
            encoding = headers.get("Content-Encoding", "")
            return await asyncio.to_thread(self.read_now, url, body, encoding, offline)
        for index, (its_url, its_body, ask) in enumerate(self._expected):
            if its_body == body and its_url == url:
                del self._expected[index]
                return ask
        return self.read_now(url, body, offline=offline)

    async def read_side(self, side: Side, url: URL, headers: Headers, body: bytes) -> Ask | None:
        if is_quick(headers, body):
            return _side_ask(side, url, body, "")
        return await asyncio.to_thread(_side_ask, side, url, body, headers.get("Content-Encoding", ""))

    def read_now(self, url: URL, body: bytes, encoding: str = "", offline: bool = False) -> Ask | None:
        try:
            if encoding:
                body = decompressed(body, encoding)
            ask = read_ask(url.raw_path_qs, body)
            if ask and ask.format.recognises(ask.body):
                ask.chars  # noqa: B018 - walks the history now, while a failure can still be relayed
                return ask
        except ValueError as error:
            if offline or isinstance(error, TooDeep):
                raise Rejected(400, "bad_request", f"the request body is not usable JSON: {error}") from None
        except TooLarge as error:
            raise Rejected(413, "too_large", f"the request {error}") from None
        except Exception:
            log.exception("reading a request failed, so it is relayed as it came")
        return None


def _side_ask(side: Side, url: URL, body: bytes, encoding: str) -> Ask | None:
    try:
        if encoding:
            body = decompressed(body, encoding)
        return read_side(side, url.raw_path_qs, body)
    except (ValueError, TooLarge):
        return None
    except Exception:
        log.exception("reading a request failed, so it is relayed as it came")
        return None
