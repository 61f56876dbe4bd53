"""All that we take from aiohttp beyond its documented interface.

Each has a test in tests/server/test_aiohttp_internals.py, so a release that changes one is named there.
"""

import logging
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any

import aiohttp
from aiohttp import http_writer, web
from aiohttp.http_exceptions import HttpProcessingError
from multidict import CIMultiDict

ParseError = HttpProcessingError  # of a malformed message; it is no ClientError

_serialize = http_writer._serialize_headers


class AbortingResponse(aiohttp.ClientResponse):
    """Drops the connection when it is given up midway, which cancels the call upstream.

    A graceful TLS close waits for the peer's own, and reads on meanwhile. A provider that is busy
    writing never notices it, and goes on generating and billing.
    """

    def close(self) -> None:
        self._drop()
        super().close()

    def release(self) -> Any:
        self._drop()
        return super().release()

    def _drop(self) -> None:
        if self.closed or self.status == HTTPStatus.SWITCHING_PROTOCOLS:
            return
        if self.connection and self.connection.transport:
            self.connection.transport.abort()


def body_writer(request: web.BaseRequest) -> Callable[[bytes], Awaitable[None]]:
    """What `StreamResponse.write` calls. Going straight there saves a coroutine for each chunk."""
    return request.writer.write


async def shut_down(server: web.Server, timeout: float) -> None:
    """`shutdown` alone would wait for idle connections too."""
    server.pre_shutdown()
    await server.shutdown(timeout)


def quotes_no_request(record: logging.LogRecord) -> bool:
    """A log filter. aiohttp logs a request that it cannot parse with the bad line, which may hold a key."""
    return not (record.exc_info and isinstance(record.exc_info[1], ParseError))


def keep_header_bytes() -> None:
    """aiohttp reads a header's bytes that are not UTF-8 as surrogates, and drops those when it writes."""
    http_writer._serialize_headers = _serialize_exactly


def _serialize_exactly(status_line: str, headers: CIMultiDict[str]) -> bytes:
    if all(map(str.isascii, headers.values())):
        return _serialize(status_line, headers)
    # With one character for each byte, aiohttp loses none, and still checks for injected lines.
    bytewise = CIMultiDict((_bytewise(name), _bytewise(value)) for name, value in headers.items())
    return _serialize(_bytewise(status_line), bytewise).decode().encode("latin-1")


def _bytewise(text: str) -> str:
    return text.encode(errors="surrogateescape").decode("latin-1")
