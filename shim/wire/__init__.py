"""The wire formats: a request into an `Ask`, a response into a `Reply`, and a reply back into bytes."""

from shim.wire.format import Ask, Format, IndexQuirk, content_type, usual_failure
from shim.wire.formats import DEFAULT, FORMATS, locate
from shim.wire.framing import Event, Framing, Role, TooBig
from shim.wire.jsonish import Json, dumps, loads, obj
from shim.wire.model import End, Ending, Failure, Part, Reply, Usage
from shim.wire.reader import Reader, read_all
from shim.wire.terms import Message, PastCall, Tool

__all__ = [
    "FORMATS",
    "Ask",
    "End",
    "Ending",
    "Event",
    "Failure",
    "Format",
    "Framing",
    "IndexQuirk",
    "Json",
    "Message",
    "Part",
    "PastCall",
    "Reader",
    "Reply",
    "Role",
    "TooBig",
    "Tool",
    "Usage",
    "content_type",
    "error_json",
    "format_of",
    "read_all",
    "read_ask",
    "read_reply",
    "usual_failure",
]


def format_of(url: str) -> Format | None:
    """The format that a URL's or a path's ending picks."""
    return locate(url)[0]


def read_ask(url: str, body: Json | bytes | str) -> Ask | None:
    """Read a request. None if the URL is in no format; ValueError if the body is not JSON."""
    format, path, query = locate(url)
    if not format:
        return None
    if not isinstance(body, dict):
        body = obj(loads(body))
    return format.ask(path, query, body)


def read_reply(ask: Ask, body: bytes, status: int = 200, end: End = "complete") -> Reply:
    reader = ask.format.reader(ask, status)
    for _ in reader.feed(body):
        pass
    reader.close(end)
    return reader.reply


def error_json(url: str, failure: Failure) -> bytes:
    """An error in the URL's format, or in Chat's if it has none."""
    return dumps((format_of(url) or DEFAULT).error_body(failure))
