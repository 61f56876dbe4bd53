"""Passes on what is not an LLM call, untouched: other endpoints and uploads."""

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from shim.guard.headers import end_to_end
from shim.guard.upstream import Broken
from shim.server.asks import invite
from shim.server.client import Connected
from shim.server.provider import Provider, chunks
from shim.server.websocket import is_handshake, relay_socket


async def relay(
    provider: Provider, request: web.BaseRequest, url: URL, headers: CIMultiDict[str], body: bytes | None
) -> web.StreamResponse:
    """`body` is given if it has been read already. Raises Broken if no response comes."""
    if is_handshake(request.headers):
        return await relay_socket(provider, request, url, headers)
    if request.content_length is not None:
        headers["Content-Length"] = str(request.content_length)
    data: bytes | aiohttp.StreamReader | None = body
    if body is None:
        invite(request)
        if request.body_exists:
            data = request.content
    client = Connected(request)
    async with await provider.send(request.method, url, headers, data, decompress=False) as response:
        await client.start(response.status, returned_headers(response))
        try:
            async for chunk in chunks(response):
                await client.write(chunk)
        except Broken as error:
            client.abort(error.reset)
    return client.response


def returned_headers(response: aiohttp.ClientResponse) -> CIMultiDict[str]:
    """For a body that is passed on as it came."""
    returned = end_to_end(response.headers)
    if "Content-Length" in response.headers:
        returned["Content-Length"] = response.headers["Content-Length"]
    return returned
