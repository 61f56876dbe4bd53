"""What is remembered of a request that a chaos run was not allowed to send."""

from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import parse_qsl, unquote_plus

from aiohttp import web
from yarl import URL

from shim.records.credentials import in_body, is_placeholder
from shim.records.redaction import Redactor
from shim.server.addresses import host_and_port
from shim.server.body import invite
from shim.wire.compression import TooLarge, decompressed
from shim.wire.jsonish import loads, obj

MAX_TEXT = 1 << 20
_HIDDEN = "…"


@dataclass(frozen=True)
class KeptBack:
    """It holds no credential."""

    method: str
    host: str  # as --allow-host takes it, with the port unless that is the scheme's own
    path: str  # without the query
    text: str  # the start of the body, decoded


async def keep_back(request: web.BaseRequest, url: URL, body: bytes | None, redactor: Redactor) -> KeptBack:
    """Reads the request to its end. `body` is given if that has been done."""
    if body is None:
        body = await _start_of_body(request)
    host = url.raw_host or ""
    if not url.is_default_port():
        host = host_and_port(host, url.port)
    text = redactor.text(_text(request, body[:MAX_TEXT]))
    return KeptBack(request.method, host, _without_secrets(url.path), text)


async def _start_of_body(request: web.BaseRequest) -> bytes:
    invite(request)
    start = bytearray()
    async for piece in request.content.iter_any():
        if len(start) < MAX_TEXT:
            start += piece
    return bytes(start)


def _text(request: web.BaseRequest, body: bytes) -> str:
    if encoding := request.headers.get("Content-Encoding"):
        with suppress(ValueError, TooLarge):
            body = decompressed(body, encoding)[:MAX_TEXT]
    try:
        text = body.decode(request.charset or "utf-8", "replace")
    except (LookupError, ValueError):
        text = body.decode("utf-8", "replace")
    fields = {}
    try:
        fields = obj(loads(body))
    except ValueError:
        # urllib and curl call any body a form, but a real one has no space in it.
        if request.content_type == "application/x-www-form-urlencoded" and " " not in text:
            fields = dict(parse_qsl(text))
            text = unquote_plus(text)
    for _, secret in in_body(fields):
        if not is_placeholder(secret):
            text = text.replace(secret, _HIDDEN)
    return text


def _without_secrets(path: str) -> str:
    """A webhook's URL is its credential, so only the parts that are short or are words stay."""
    return "/".join(part if is_placeholder(part) else _HIDDEN for part in path.split("/"))
