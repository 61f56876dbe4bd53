"""Runs a call that wants a whole answer inside mitmproxy's hook, which saves it the hop over loopback."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http.client import responses

from mitmproxy import connection, http
from multidict import CIMultiDict

from shim.mitm_addons import handover
from shim.server.client import Collected
from shim.server.engine import Engine


class Shortcut:
    """Must be the last addon, so that the others have had their say. `engine_of` may decline a flow."""

    def __init__(self, name: str, engine_of: Callable[[http.HTTPFlow], Awaitable[Engine | None]]) -> None:
        self.name = name
        self._engine_of = engine_of
        self._waiting: dict[connection.Client, asyncio.Task[None]] = {}

    async def request(self, flow: http.HTTPFlow) -> None:
        engine = await self._engine_of(flow)
        request = flow.request
        if not (engine and request.raw_content and request.method == "POST" and _is_plain(flow)):
            return
        client = Collected()
        headers = CIMultiDict(request.headers.items(multi=True))
        if not (call := engine.start_whole(request.path, headers, request.raw_content, client)):
            return
        self._waiting[flow.client_conn] = call
        handover.restore(flow)
        try:
            with suppress(asyncio.CancelledError):  # the flow goes on only when this hook returns
                await call
        finally:
            del self._waiting[flow.client_conn]
            if client.whole:
                flow.response = _response(client)
            elif flow.killable:
                flow.kill()

    def client_disconnected(self, client: connection.Client) -> None:
        if call := self._waiting.get(client):
            call.cancel()


def _is_plain(flow: http.HTTPFlow) -> bool:
    """Nobody has stopped or paused it, and a client that gives up will show by disconnecting."""
    stopped = flow.response or flow.error or flow.intercepted or flow.request.stream
    return not stopped and flow.request.is_http11 and flow.client_conn.connected


def _response(client: Collected) -> http.Response:
    # Response.make would encode the body anew.
    body = bytes(client.body)
    now = time.time()
    client.headers["Content-Length"] = str(len(body))
    fields = [
        (name.encode(), value.encode(errors="surrogateescape")) for name, value in client.headers.items()
    ]
    reason = responses.get(client.status, "").encode()
    return http.Response(b"HTTP/1.1", client.status, reason, http.Headers(fields), body, None, now, now)
