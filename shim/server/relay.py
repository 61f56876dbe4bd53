"""Passes on what is not an LLM call, untouched: other endpoints, uploads and WebSockets."""

import asyncio
from contextlib import suppress

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from shim.guard.headers import end_to_end
from shim.guard.upstream import Broken
from shim.server.body import MAX_BODY, invite
from shim.server.client import Connected
from shim.server.provider import Provider, broken, chunks

Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


async def relay(
    provider: Provider, request: web.BaseRequest, url: URL, headers: CIMultiDict[str], body: bytes | None
) -> web.StreamResponse:
    """`body` is given if it has been read already. Raises Broken if no response comes."""
    if request.headers.get("Upgrade", "").lower() == "websocket":
        return await _websocket(provider, request, url, headers)
    if request.content_length is not None:
        headers["Content-Length"] = str(request.content_length)
    data: bytes | aiohttp.StreamReader | None = body
    if body is None:
        invite(request)
        if request.body_exists:
            data = request.content
    client = Connected(request)
    async with await provider.send(request.method, url, headers, data, decompress=False) as response:
        returned = end_to_end(response.headers)
        if "Content-Length" in response.headers:
            returned["Content-Length"] = response.headers["Content-Length"]
        await client.start(response.status, returned)
        try:
            async for chunk in chunks(response):
                await client.write(chunk)
        except Broken as error:
            client.abort(error.reset)
    return client.response


async def _websocket(
    provider: Provider, request: web.BaseRequest, url: URL, headers: CIMultiDict[str]
) -> web.StreamResponse:
    offered = [name.strip() for name in headers.get("Sec-WebSocket-Protocol", "").split(",") if name.strip()]
    headers = CIMultiDict((k, v) for k, v in headers.items() if not k.lower().startswith("sec-websocket-"))
    try:
        far = await provider.session.ws_connect(
            url, headers=headers, protocols=offered, max_msg_size=MAX_BODY, **provider.way_to(url)
        )
    except aiohttp.WSServerHandshakeError as refusal:
        status = refusal.status if refusal.status >= 300 else 502
        return web.Response(status=status, text=refusal.message)
    except (aiohttp.ClientError, OSError) as error:
        raise broken(url, error) from None
    async with far:
        agreed = [far.protocol] if far.protocol else []
        near = web.WebSocketResponse(protocols=agreed, max_msg_size=MAX_BODY)
        await near.prepare(request)
        # A client's close frame is followed at once by our cancellation; the provider is still owed it.
        await asyncio.shield(asyncio.gather(_pump(near, far), _pump(far, near)))
    return near


async def _pump(source: Socket, sink: Socket) -> None:
    code = aiohttp.WSCloseCode.GOING_AWAY
    reason = ""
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
            code = message.data or aiohttp.WSCloseCode.OK
            reason = message.extra or ""
    await sink.close(code=code, message=reason.encode())
