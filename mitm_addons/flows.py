"""Reads the flow files that mitmproxy saves."""

from collections.abc import Iterator
from io import BufferedReader, RawIOBase
from typing import TYPE_CHECKING, Any

from shim.records.captures import Capture, CapturedMessage

if TYPE_CHECKING:
    from mitmproxy import http


class _File(RawIOBase):
    """The flows may come gzipped or down a pipe, and mitmproxy wants a file."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size] = rest[:size]
        self._rest = rest[size:]
        return size


def read_flows(chunks: Iterator[bytes]) -> Iterator[Capture]:
    """Raises ValueError where the file stops being readable."""
    # Every command that reads a file is handed this function, and mitmproxy is slow to load.
    from mitmproxy import http, io, version
    from mitmproxy.exceptions import FlowReadException

    try:
        for flow in io.FlowReader(BufferedReader(_File(chunks))).stream():
            if isinstance(flow, http.HTTPFlow):
                yield _capture(flow)
    except (
        FlowReadException,
        MemoryError,
        RecursionError,
        KeyError,
        AttributeError,
        AssertionError,
    ) as error:
        # mitmproxy's own message can quote the file, keys included.
        if "flow format version" in str(error):
            raise ValueError(f"mitmproxy {version.VERSION} is too old for these flows; upgrade it") from None
        raise ValueError("the flow file is cut short or damaged from here on") from None


def _capture(flow: "http.HTTPFlow") -> Capture:
    request = flow.request
    response = flow.response
    if not response or (flow.error and not response.raw_content):
        return Capture(
            request.method, request.pretty_url, _message(request), 0, CapturedMessage([], b""), "aborted"
        )
    return Capture(
        request.method, request.pretty_url, _message(request), response.status_code, _message(response)
    )


def _message(message: "http.Message") -> CapturedMessage:
    fields = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in message.headers.fields]
    return CapturedMessage(fields, message.raw_content)
