"""Reads and decompresses a request body, within limits."""

import sys
import zlib
from collections.abc import Callable
from typing import Any

import brotlicffi
from aiohttp import HttpVersion11, web

from shim.wire import Failure

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_BODY = 600 << 20  # OpenAI takes 512 MB
MAX_DECOMPRESSED = 128 << 20
_MAX_MEMBERS = 200  # each one copies all that follows it


class Rejected(Exception):
    """The proxy itself will not pass this request on."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.failure = Failure(status, f"shim: {message}", f"shim_{code}")


def invite(request: web.BaseRequest) -> None:
    """Tell a client that waits for leave to send its body. HTTP/1.0 has no such answer."""
    if "Expect" in request.headers and request.version >= HttpVersion11 and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")


async def read(request: web.BaseRequest) -> bytes:
    if (request.content_length or 0) <= MAX_BODY:
        invite(request)
    pieces: list[bytes] = []
    size = 0
    while max(size, request.content_length or 0) <= MAX_BODY:
        if request.content.at_eof():
            return b"".join(pieces)
        pieces.append(await request.content.readany())
        size += len(pieces[-1])
    raise Rejected(413, "too_large", f"the request is over {MAX_BODY >> 20} MiB")


def _members(make: Callable[[], Any]) -> Callable[[bytes, int], bytes]:
    def decode(data: bytes, limit: int) -> bytes:
        pieces: list[bytes] = []
        while data and limit > 0:
            if len(pieces) == _MAX_MEMBERS:
                raise ValueError("the body has too many compressed members")
            decoder = make()
            pieces.append(decoder.decompress(data, limit))
            data, limit = decoder.unused_data, limit - len(pieces[-1])
        return b"".join(pieces)

    return decode


_DECODERS: dict[str, Callable[[bytes, int], bytes]] = {
    "gzip": _members(lambda: zlib.decompressobj(zlib.MAX_WBITS | 16)),
    "deflate": _members(zlib.decompressobj),
    "zstd": _members(zstd.ZstdDecompressor),
    "br": lambda data, limit: brotlicffi.Decompressor().process(data, output_buffer_limit=limit),
}


def decompressed(body: bytes, encoding: str) -> bytes:
    """Raises ValueError for what cannot be read; the provider may still make sense of it."""
    if encoding.lower() in ("", "identity"):
        return body
    try:
        plain = _DECODERS[encoding.lower()](body, MAX_DECOMPRESSED + 1)
    except (KeyError, zlib.error, zstd.ZstdError, brotlicffi.error):
        raise ValueError(f"cannot decode the {encoding} body") from None
    if len(plain) > MAX_DECOMPRESSED:
        raise Rejected(413, "too_large", f"the request decompresses to over {MAX_DECOMPRESSED >> 20} MiB")
    return plain
