"""A relayed WebSocket ends at one side as it did at the other."""

import asyncio

import pytest
from aiohttp import WSMsgType, web
from aiohttp.test_utils import RawTestServer
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed


@pytest.fixture
async def relayed(stack, proxy):
    """The proxy's URL, and a queue of the close codes that the provider gets. It does as it is told."""
    endings = asyncio.Queue()

    async def handler(request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        order = await socket.receive_str()
        await socket.send_str("The keeper")
        if order == "drop":
            request.transport.close()
        elif order == "wait":
            code = None
            try:
                message = await socket.receive()
                if message.type is WSMsgType.CLOSE:
                    code = message.data
            finally:
                endings.put_nowait(code)
        else:
            await socket.close(code=int(order))
        return socket

    server = await stack.enter_async_context(RawTestServer(handler))
    shim = await proxy(f"http://127.0.0.1:{server.port}")
    return shim.url.replace("http", "ws", 1) + "/v1/responses", endings


@pytest.mark.parametrize(("order", "code"), [("drop", None), ("1000", 1000), ("4008", 4008)])
async def test_the_client_sees_how_the_provider_left(relayed, order, code):
    async with asyncio.timeout(20), connect(relayed[0], proxy=None) as socket:
        await socket.send(order)
        assert await socket.recv() == "The keeper"
        with pytest.raises(ConnectionClosed) as closed:
            await socket.recv()
    assert (closed.value.rcvd and closed.value.rcvd.code) == code


@pytest.mark.parametrize("code", [None, 1000, 4008])
async def test_the_provider_sees_how_the_client_left(relayed, code):
    url, endings = relayed
    async with asyncio.timeout(20), connect(url, proxy=None) as socket:
        await socket.send("wait")
        await socket.recv()
        if code:
            await socket.close(code)
        else:
            socket.transport.abort()
        assert await endings.get() == code
