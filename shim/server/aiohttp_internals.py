"""All that we take from aiohttp beyond its documented interface."""

from aiohttp import http_writer
from multidict import CIMultiDict

_serialize = http_writer._serialize_headers


def keep_header_bytes() -> None:
    """aiohttp reads a header's bytes that are not UTF-8 as surrogates, and drops those when it writes."""
    http_writer._serialize_headers = _serialize_exactly


def _serialize_exactly(status_line: str, headers: CIMultiDict[str]) -> bytes:
    if "".join(headers.values()).isascii():
        return _serialize(status_line, headers)
    # With one character for each byte, aiohttp loses none, and still checks for injected lines.
    bytewise = CIMultiDict((_bytewise(name), _bytewise(value)) for name, value in headers.items())
    return _serialize(_bytewise(status_line), bytewise).decode().encode("latin-1")


def _bytewise(text: str) -> str:
    return text.encode(errors="surrogateescape").decode("latin-1")
