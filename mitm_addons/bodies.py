"""Which bodies are passed on as they come. mitmproxy holds any other whole."""

from mitmproxy import http

from shim.server.body import MAX_BODY
from shim.wire import format_of

_SMALL = 1 << 20  # up to here, a body is cheaper to pass in one piece


def _declared(message: http.Message) -> int | None:
    length = message.headers.get("Content-Length", "")
    if not length.isdecimal():
        return None
    return int(length)


def may_be_large(message: http.Message) -> bool:
    if (length := _declared(message)) is not None:
        return length > _SMALL
    return isinstance(message, http.Response) or "Transfer-Encoding" in message.headers


def is_oversized_call(request: http.Request) -> bool:
    return (_declared(request) or 0) > MAX_BODY and request.method == "POST" and bool(format_of(request.path))


def passed_on(chunk: bytes) -> list[bytes]:
    """What a stream callback returns. An empty chunk marks the end, and must not be sent as one."""
    if not chunk:
        return []
    return [chunk]


def stream(message: http.Message) -> None:
    """A body that turns out to be small is kept on its flow too, to be read and saved."""
    kept = bytearray()

    def keep(chunk: bytes) -> list[bytes]:
        if len(kept) <= _SMALL:
            kept.extend(chunk)
            if not chunk:  # the end
                message.raw_content = bytes(kept)
        return passed_on(chunk)

    message.stream = message.stream or keep
