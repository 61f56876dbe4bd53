"""Traffic that other tools recorded: HAR files and VCR cassettes."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from shim.config.yaml_tree import STANDARD, Node, Unreadable, tree
from shim.errors import UsageError
from shim.judge.decide import as_bytes
from shim.wire import End
from shim.wire.framing.eventstream import is_sound_start
from shim.wire.jsonish import decode, obj, objs, string

MAX_CASSETTE = 32 << 20
_MAX_NODES = 500_000
_MAX_DEPTH = 200


class CapturedMessage(NamedTuple):
    """The body may still be compressed. It is None if the tool did not keep it."""

    headers: list[tuple[str, str]]
    body: bytes | None


class Capture(NamedTuple):
    """An HTTP exchange as a tool saved it, credentials and all. The status is 0 if no response came."""

    method: str
    url: str
    request: CapturedMessage
    status: int
    response: CapturedMessage
    end: End = "complete"


def from_har(entry: Any, by_mitmproxy: bool = False) -> Capture:
    request = obj(obj(entry).get("request"))
    response = obj(obj(entry).get("response"))
    status = response.get("status")
    content = obj(response.get("content"))
    if type(status) is not int or type(request.get("url")) is not str:
        raise ValueError("this entry has no request.url or no response.status")
    kind = string(content.get("mimeType"))
    # mitmproxy saves an event stream that names no charset as if it were Latin-1.
    as_latin_1 = by_mitmproxy and "event-stream" in kind and "charset" not in kind
    body = _har_body(content, "latin-1" if as_latin_1 else "utf-8")
    return Capture(
        string(request.get("method")),
        request["url"],
        CapturedMessage(_har_headers(request), _har_body(obj(request.get("postData")))),
        max(status, 0),
        CapturedMessage([*_har_headers(response), ("Content-Type", kind)], body),
        "complete" if status > 0 else "aborted",
    )


def _har_headers(message: dict[str, Any]) -> list[tuple[str, str]]:
    return [
        (string(header.get("name")), string(header.get("value"))) for header in objs(message.get("headers"))
    ]


def _har_body(content: dict[str, Any], charset: str = "utf-8") -> bytes | None:
    text = content.get("text")
    if type(text) is not str or (not text and content.get("size")):
        return None  # browsers leave out streams and large bodies
    if content.get("encoding") == "base64":
        return unbase64(text)
    if text.startswith("\0"):
        return _binary(text)
    return text.encode(charset, "backslashreplace")


def _binary(text: str) -> bytes:
    """An event stream that was saved as text, as mitmproxy does with one that is mostly letters."""
    for charset in ("latin-1", "utf-8"):
        with suppress(UnicodeError):
            body = text.encode(charset, "surrogateescape")
            if is_sound_start(body) and "\N{REPLACEMENT CHARACTER}" not in text:
                return body
    raise ValueError("a binary body was saved as text, which lost some of its bytes")


def unbase64(text: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise ValueError("a body is not valid base64") from None


def from_vcr(interaction: Any) -> Capture:
    request = obj(obj(interaction).get("request"))
    response = obj(obj(interaction).get("response"))
    # As vcrpy writes them, then as it did for httpx, then as go-vcr does.
    status = obj(response.get("status")).get("code") or response.get("status_code") or response.get("code")
    url = request.get("uri") or request.get("url")
    if type(status) is not int or type(url) is not str:
        raise ValueError("this interaction has no request.uri or no response.status")
    return Capture(string(request.get("method")), url, _vcr_message(request), status, _vcr_message(response))


def _vcr_message(message: dict[str, Any]) -> CapturedMessage:
    body = message.get("body", message.get("content"))
    if message.get("parsed_body") is not None:  # pydantic-ai's serializer
        body = message["parsed_body"]
    elif type(body) is dict and body.get("base64_string"):  # Ruby's VCR
        body = unbase64(string(body["base64_string"]))
    elif type(body) is dict and "string" in body:
        body = body["string"]
    headers = list(_vcr_headers(message))
    if body is None:
        return CapturedMessage(headers, None)
    try:
        return CapturedMessage(headers, as_bytes(body))
    except TypeError:
        raise ValueError("a parsed body holds something that JSON cannot") from None


def _vcr_headers(message: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, values in obj(message.get("headers")).items():
        if type(values) is not list:
            values = [values]
        for value in values:
            if type(value) is bytes:
                value = decode(value)
            yield str(name), str(value)


def cassette(name: str, data: bytes) -> Iterator[Any]:
    """A YAML cassette's interactions. The Python tags of old versions are read as plain data."""
    if len(data) > MAX_CASSETTE:
        raise UsageError(f"{name} is over {MAX_CASSETTE >> 20} MiB, the limit for a YAML cassette")
    try:
        root = tree(decode(data), _MAX_NODES, _MAX_DEPTH)
        if root is None:
            return
        document = obj(_plain(root))
    except Unreadable as error:
        line, column, message = error.mistake
        raise UsageError(f"{name}:{line + 1}:{column + 1}: {message}") from None
    yield from interactions(document) or ()


def interactions(document: Any) -> list[Any] | None:
    found = obj(document).get("interactions", obj(document).get("http_interactions"))
    return found if type(found) is list else None


def _plain(node: Node) -> Any:
    if node.pairs is not None:
        return {key.text: _plain(value) for key, value in node.pairs}
    if node.items is not None:
        return [_plain(item) for item in node.items]
    if node.tag not in (f"{STANDARD}binary", "!binary"):
        return node.scalar()
    try:
        return unbase64(node.text or "")
    except ValueError as error:
        raise Unreadable(*node.mistake(str(error))) from None
