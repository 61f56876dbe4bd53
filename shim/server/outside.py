"""What becomes of a chaos run's traffic that is for no LLM provider. The first row that fits decides.

| It is                               | And so it is                        |
|-------------------------------------|-------------------------------------|
| for a server that the run started   | passed on                           |
| for a host that the user allowed    | passed on                           |
| a WebSocket, or no HTTP at all      | refused                             |
| a read                              | sent once for all runs, and reused  |
| anything else                       | kept back, and told that it worked  |
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote_plus

from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from shim.config.hosts import AllowedHosts, host_and_port
from shim.guard.target import Target
from shim.guard.upstream import Broken
from shim.records.credentials import in_body, is_placeholder
from shim.records.redaction import Redactor
from shim.server.asks import Rejected, invite, read_body
from shim.server.client import Connected
from shim.server.provider import Provider
from shim.server.reads import Reads as Reads
from shim.server.reads import key_of
from shim.server.relay import relay
from shim.server.websocket import is_handshake
from shim.wire.compression import TooLarge, decompressed
from shim.wire.jsonish import loads, obj

MAX_TEXT = 1 << 20
_HIDDEN = "…"
_READS = ("GET", "HEAD", "OPTIONS")
_SENDING = re.compile(
    r"(?:^|\.)(?:send(?:[A-Z_]\w+|sms|mail|msg|message)?|postMessage|publish|notify|trigger)(?:\.\w+)?$"
)
_METHOD_OVERRIDES = ("X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override")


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
    text = _text(request, body[:MAX_TEXT])
    if _sends_a_message(url):
        text = f"{_prose_in(url)} {text}".rstrip()
    text = redactor.text(text)
    return KeptBack(request.method, host, _without_secrets(url.path), text)


def _sends_a_message(url: URL) -> bool:
    """Telegram, Slack, ntfy and many SMS gateways take one by GET."""
    return bool(url.query and _SENDING.search(url.name))


def _prose_in(url: URL) -> str:
    """The values of its query that have a space, and so are neither a name nor a credential."""
    return " ".join(value for value in url.query.values() if " " in value)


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


class OwnAnswer(NamedTuple):
    """What a server that the run started said to a request."""

    method: str
    port: int
    path: str
    status: int


class Outside:
    """One for each run. `is_own` says whether the run itself listens at a host and port."""

    def __init__(self, reads: Reads, allowed: AllowedHosts, is_own: Callable[[str, int], bool]) -> None:
        self._reads = reads
        self._allowed = allowed
        self.is_own = is_own
        self.kept_back: list[KeptBack] = []
        self.own_answers: list[OwnAnswer] = []
        # Each of these has an entry once.
        self.refused: list[str] = []  # as HOST:PORT
        self.distrusting: list[str] = []  # the hosts whose clients did not accept our certificate
        self.unreachable: list[str] = []  # why a request that was sent on got no answer

    def lets_through(self, host: str, port: int) -> bool:
        return self._allowed.includes(host, port) or self.is_own(host, port)

    def note_refused(self, host: str, port: int) -> None:
        _add_once(self.refused, host_and_port(host, port))

    def note_distrust(self, host: str) -> None:
        _add_once(self.distrusting, host)

    async def answer(
        self, request: web.BaseRequest, url: URL, body: bytes | None, provider: Provider, redactor: Redactor
    ) -> web.StreamResponse:
        """`body` is given if it has been read already. Raises Rejected for a WebSocket."""
        host, port = url.raw_host or "", url.port or 0
        _, headers = Target(host, url, intercepted=True).admit(url.raw_path_qs, request.headers)
        if "Host" in request.headers:
            headers["Host"] = request.headers["Host"]
        try:
            if self.lets_through(host, port):
                response = await relay(provider, request, url, headers, body)
                if self.is_own(host, port):
                    self.own_answers.append(OwnAnswer(request.method, port, url.path, response.status))
                return response
            if is_handshake(request.headers):
                self.note_refused(host, port)
                flag = f"--allow-host {host_and_port(host, port)}"
                raise Rejected(403, "not_allowed", f"a chaos run may open this WebSocket only with {flag}")
            if _is_read(request) and not _sends_a_message(url):
                return await self._read(request, url, headers, provider)
        except Broken as error:
            # Without a proxy, the client would see a failed connection, and no 502.
            _add_once(self.unreachable, str(error))
            client = Connected(request)
            client.abort(error.reset)
            return client.response
        self.kept_back.append(await keep_back(request, url, body, redactor))
        return web.json_response({})

    async def _read(
        self, request: web.BaseRequest, url: URL, headers: CIMultiDict[str], provider: Provider
    ) -> web.StreamResponse:
        body = await read_body(request)  # Elasticsearch takes its query in a GET's body
        send = partial(provider.send, request.method, url, headers, body or None, decompress=False)
        client = Connected(request)
        with self._reads.reading(key_of(request.method, url, headers, body), send) as download:
            await download.begun()
            if self.is_own(url.raw_host or "", url.port or 0):  # it began to listen as we connected
                download.is_reusable = False
            await client.start(download.status, download.headers)
            async for piece in download.body():
                await client.write(piece)
        return client.response


def _is_read(request: web.BaseRequest) -> bool:
    overrides = [request.headers[name] for name in _METHOD_OVERRIDES if name in request.headers]
    return all(method.upper() in _READS for method in [request.method, *overrides])


def _add_once(entries: list[str], entry: str) -> None:
    if entry not in entries:
        entries.append(entry)
