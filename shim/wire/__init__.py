"""The wire formats: the only code that knows a provider's field names."""

from functools import lru_cache
from urllib.parse import unquote

from shim.wire.ask import Ask, Message, PastCall, Tool
from shim.wire.format import Format, content_type
from shim.wire.formats.anthropic import Anthropic
from shim.wire.formats.code_assist import CodeAssist
from shim.wire.formats.gemini import Gemini
from shim.wire.formats.openai_chat import OpenAIChat
from shim.wire.formats.openai_responses import OpenAIResponses
from shim.wire.framing import Event, Role, TooBig
from shim.wire.jsonish import Json, dumps, loads, obj
from shim.wire.model import End, Ending, Failure, Part, Reply, Usage
from shim.wire.reader import Reader, read_all

__all__ = [
    "FORMATS",
    "Ask",
    "End",
    "Ending",
    "Event",
    "Failure",
    "Format",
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
]

FORMATS: dict[str, Format] = {f.name: f for f in (OpenAIChat(), OpenAIResponses(), Anthropic(), Gemini())}
_BY_PATH = (CodeAssist(), *FORMATS.values())  # an envelope goes before the format that it holds


def format_of(url: str) -> Format | None:
    """The format that a URL's or a path's ending picks."""
    return _parts(url)[0]


def read_ask(url: str, body: Json | bytes | str) -> Ask | None:
    """Read a request. None if the URL is in no format; ValueError if the body is not JSON."""
    format, path, query = _parts(url)
    return format.ask(path, query, body if isinstance(body, dict) else obj(loads(body))) if format else None


def read_reply(ask: Ask, body: bytes, status: int = 200, end: End = "complete") -> Reply:
    reader = ask.format.reader(ask, status)
    for _ in reader.feed(body):
        pass
    reader.close(end)
    return reader.reply


def error_json(url: str, failure: Failure) -> bytes:
    """An error in the URL's format, or in Chat's if it has none."""
    return dumps((format_of(url) or FORMATS["openai-chat"]).error_body(failure))


@lru_cache(maxsize=256)
def _parts(url: str) -> tuple[Format | None, str, str]:
    path, _, query = url.partition("#")[0].partition("?")
    path = unquote(path).rstrip("/")
    return next((format for format in _BY_PATH if format.matches(path)), None), path, query
