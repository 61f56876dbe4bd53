"""What becomes of a chaos run's traffic that is for no LLM provider. The first row that fits decides.

| It is                               | And so it is                        |
|-------------------------------------|-------------------------------------|
| for a server that the run started   | passed on                           |
| for a host that the user allowed    | passed on                           |
| a WebSocket, or no HTTP at all      | refused                             |
| a read                              | sent once for all runs, and reused  |
| anything else                       | kept back, and told that it worked  |
"""

from collections.abc import Callable
from functools import partial

from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from shim.config.hosts import AllowedHosts
from shim.guard.target import Target
from shim.guard.upstream import Broken
from shim.records.redaction import Redactor
from shim.server import body as bodies
from shim.server.addresses import host_and_port
from shim.server.body import Rejected
from shim.server.client import Connected
from shim.server.kept_back import KeptBack as KeptBack
from shim.server.kept_back import keep_back
from shim.server.provider import Provider
from shim.server.reads import Reads as Reads
from shim.server.reads import key_of
from shim.server.relay import relay
from shim.server.websocket import is_handshake

_READS = ("GET", "HEAD", "OPTIONS")
_METHOD_OVERRIDES = ("X-HTTP-Method-Override", "X-HTTP-Method", "X-Method-Override")


class Outside:
    """One for each run. `is_own` says whether the run itself listens at a host and port."""

    def __init__(self, reads: Reads, allowed: AllowedHosts, is_own: Callable[[str, int], bool]) -> None:
        self._reads = reads
        self._allowed = allowed
        self.is_own = is_own
        self.kept_back: list[KeptBack] = []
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
                return await relay(provider, request, url, headers, body)
            if is_handshake(request.headers):
                self.note_refused(host, port)
                flag = f"--allow-host {host_and_port(host, port)}"
                raise Rejected(403, "not_allowed", f"a chaos run may open this WebSocket only with {flag}")
            if _is_read(request):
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
        body = await bodies.read(request)  # Elasticsearch takes its query in a GET's body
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
