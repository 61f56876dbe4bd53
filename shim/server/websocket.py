"""WebSockets, which are relayed unjudged unless their client can do without."""

import asyncio
from contextlib import suppress

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from shim.guard.caller import has_habit
from shim.guard.headers import Headers, end_to_end
from shim.server.asks import MAX_BODY
from shim.server.provider import AUTO_HEADERS, MAX_HEADER, Provider, broken

Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


def is_handshake(headers: Headers) -> bool:
    return headers.get("Upgrade", "").lower() == "websocket"


def falls_back(path: str, headers: Headers) -> bool:
    """Whether a 426 makes this client send the same call over HTTP. Codex's voice socket has no such twin."""
    return has_habit(headers, "falls-back-to-http") and path.partition("?")[0].endswith("/responses")


class _HandshakeRefused(Exception):
    def __init__(self, response: web.Response) -> None:
        self.response = response


class _Handshake:
    """A client middleware. `ws_connect` alone hides the provider's answer, and follows its redirects."""

    def __init__(self) -> None:
        self.headers: CIMultiDict[str] = CIMultiDict()
        self.transport: asyncio.BaseTransport | None = None

    async def __call__(
        self, request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        response = await handler(request)
        self.headers = _without_negotiation(end_to_end(response.headers))
        if response.status == 101:
            if response.connection:
                self.transport = response.connection.transport
            return response
        async with response:
            body = await response.read()
        raise _HandshakeRefused(web.Response(status=response.status, headers=self.headers, body=body))


def _without_negotiation(headers: CIMultiDict[str]) -> CIMultiDict[str]:
    """Each of the two connections agrees on its own key and compression."""
    return CIMultiDict((k, v) for k, v in headers.items() if not k.lower().startswith("sec-websocket-"))


async def relay_socket(
    provider: Provider, request: web.BaseRequest, url: URL, headers: CIMultiDict[str]
) -> web.StreamResponse:
    """Raises Broken if no response comes."""
    listed = ",".join(headers.getall("Sec-WebSocket-Protocol", ()))
    offered = [name.strip() for name in listed.split(",") if name.strip()]
    handshake = _Handshake()
    async with _session(provider.session, handshake) as session:
        try:
            far = await session.ws_connect(
                url,
                headers=_without_negotiation(headers),
                protocols=offered,
                max_msg_size=MAX_BODY,
                proxy=provider.proxy_for(url),
                ssl=provider.tls_for(url),
            )
        except _HandshakeRefused as refused:
            return refused.response
        except (aiohttp.ClientError, OSError) as error:
            raise broken(url, error) from None
        async with far:
            near = web.WebSocketResponse(protocols=[*filter(None, [far.protocol])], max_msg_size=MAX_BODY)
            near.headers.extend(handshake.headers)
            await near.prepare(request)
            pumps = asyncio.gather(_pump(near, far, handshake.transport), _pump(far, near, request.transport))
            try:
                await asyncio.shield(pumps)
            except asyncio.CancelledError:
                if not request.transport:  # the client has left, and the provider is still to learn how
                    await pumps
                raise
    return near


def _session(usual: aiohttp.ClientSession, handshake: _Handshake) -> aiohttp.ClientSession:
    """`ws_connect` takes no middleware of its own."""
    return aiohttp.ClientSession(
        connector=usual.connector,
        connector_owner=False,
        timeout=usual.timeout,
        cookie_jar=usual.cookie_jar,
        skip_auto_headers=AUTO_HEADERS,
        auto_decompress=False,
        max_line_size=MAX_HEADER,
        max_field_size=MAX_HEADER,
        middlewares=[handshake],
    )


async def _pump(source: Socket, sink: Socket, sink_transport: asyncio.BaseTransport | None) -> None:
    """The sink ends as the source did. Clients take a close frame for the end of a whole reply."""
    with suppress(ConnectionError):
        while True:
            message = await source.receive()
            if message.type is aiohttp.WSMsgType.TEXT:
                await sink.send_str(message.data)
            elif message.type is aiohttp.WSMsgType.BINARY:
                await sink.send_bytes(message.data)
            else:
                break
        if message.type is aiohttp.WSMsgType.CLOSE:
            reason = message.extra or ""
            await sink.close(code=message.data or aiohttp.WSCloseCode.OK, message=reason.encode())
    if sink_transport and not sink.closed:
        sink_transport.close()  # what was written still goes out
