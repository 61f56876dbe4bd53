"""Reads a request body, within limits."""

from aiohttp import HttpVersion11, web

from shim.wire import Failure

MAX_BODY = 600 << 20  # OpenAI takes 512 MB


class Rejected(Exception):
    """The proxy itself will not pass this request on."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.failure = Failure(status, f"shim: {message}", f"shim_{code}")


def invite(request: web.BaseRequest) -> None:
    """Tell a client that waits for leave to send its body. HTTP/1.0 has no such answer."""
    if "Expect" in request.headers and request.version >= HttpVersion11 and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")


async def read(request: web.BaseRequest, limit: int | None = None) -> bytes:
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
