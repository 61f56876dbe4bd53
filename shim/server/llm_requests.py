"""Tells a request for an LLM provider from any other, at a host that nobody has named as one.

Paths such as /v1/messages, /responses and /v1/models belong to all sorts of services, so most need more:
a body that fits, or a client that calls nothing else.
"""

import re
from contextlib import suppress

from aiohttp import web
from yarl import URL

from shim.guard.headers import Headers
from shim.guard.routes import Routes
from shim.guard.target import same_origin
from shim.server import unjudged
from shim.server.asks import Asks, read_body
from shim.server.websocket import is_handshake
from shim.wire import format_of
from shim.wire.compression import TooLarge, decompressed
from shim.wire.formats.side import side_of
from shim.wire.formats.side.stored import Stored
from shim.wire.jsonish import loads, obj

_SDK = re.compile(r"\w*(OpenAI|Anthropic)\w*/(Python|JS|Go|Java|Ruby) |google-genai-sdk/|ollama-(python|js)/")
_SOCKET = re.compile(r"/(v1|openai)/(realtime|responses)$|BidiGenerateContent")
# They make no text, but cost money all the same.
_OTHER_MEDIA = re.compile(r"/(images/(generations|edits)|audio/(speech|transcriptions|translations))$")


async def is_for_a_provider(
    request: web.BaseRequest, url: URL, routes: Routes, asks: Asks
) -> tuple[bool, bytes | None]:
    """Also gives the body, if it had to be read."""
    headers = request.headers
    if "anthropic-version" in headers or _SDK.match(headers.get("User-Agent", "")):
        return True, None
    if is_handshake(headers):
        return bool(_SOCKET.search(url.path)), None
    side = side_of(request.method, url.raw_path_qs, headers)
    if side and any(same_origin(target.url, url) for target in routes.named.values()):
        return True, None
    if request.method != "POST":
        return False, None
    if isinstance(side, Stored):
        side = None  # any chat service has /v1/conversations
    format = format_of(url.raw_path)
    endpoint = unjudged.endpoint_of(request.method, url.path)
    if (format and format.distinctive_path) or endpoint in unjudged.DISTINCTIVE:
        return True, None
    if _OTHER_MEDIA.search(url.path):
        return True, None
    if not (format or side or endpoint):
        return False, None
    body = await read_body(request)
    if format and await asks.read(url, headers, body, offline=False):
        return True, body
    if side:
        ask = await asks.read_side(side, url, headers, body)
        return bool(ask and (ask.model or url.path.endswith(f"/v1{side.suffix}"))), body
    return _asks_a_model(headers, body), body


def _asks_a_model(headers: Headers, body: bytes) -> bool:
    with suppress(ValueError, TooLarge):
        fields = obj(loads(decompressed(body, headers.get("Content-Encoding", ""))))
        return "model" in fields or {"prompt", "max_tokens"} <= fields.keys()
    return False
