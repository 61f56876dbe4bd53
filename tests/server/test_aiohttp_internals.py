"""A failure here means that aiohttp has changed something that shim/server/aiohttp_internals.py relies on."""

import asyncio
import logging

import aiohttp
import pytest
from aiohttp import web

from shim.server import aiohttp_internals as internals
from tests.fake import HANG, Answer


@pytest.fixture
def connect(stack):
    """Starts a bare aiohttp server on a handler, and gives it with a connection to it."""

    async def start(handler):
        server = web.Server(handler, access_log=None)
        port = await asyncio.get_running_loop().create_server(server, "127.0.0.1", 0)
        stack.callback(port.close)
        stack.push_async_callback(internals.shut_down, server, 0.1)
        reader, writer = await asyncio.open_connection(*port.sockets[0].getsockname())
        stack.callback(writer.close)
        return server, reader, writer

    return start


async def echo(request):
    return web.Response(headers={"Echo": request.headers.get("Given", "")})


async def test_the_header_writer_can_be_replaced(connect):
    internals.keep_header_bytes()
    _, reader, writer = await connect(echo)
    writer.write(b"GET / HTTP/1.1\r\nHost: a\r\nGiven: caf\xe9\r\n\r\n")
    assert b"Echo: caf\xe9\r\n" in await reader.readuntil(b"\r\n\r\n")


async def test_a_shutdown_does_not_wait_for_an_idle_connection(connect):
    server, reader, writer = await connect(echo)
    writer.write(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
    await reader.readuntil(b"\r\n\r\n")
    await asyncio.wait_for(internals.shut_down(server, 3600), 20)
    assert await reader.read() == b""


async def test_the_log_of_an_unparsable_request_is_told_from_others(connect, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG, "aiohttp.server")
    monkeypatch.setattr(logging.getLogger("aiohttp.server"), "filters", [])  # a command may have left ours
    _, reader, writer = await connect(echo)
    writer.write(b"GET / HTTP/1.1\r\nHost: a\r\nbad header: sesame\r\n\r\n")
    await reader.read()
    (record,) = [record for record in caplog.records if record.exc_info]
    assert "sesame" in str(record.exc_info[1])
    assert not internals.quotes_no_request(record)
    assert internals.quotes_no_request(logging.makeLogRecord({"exc_info": (OSError, OSError(), None)}))


@pytest.mark.parametrize("way", ["close", "release"])
async def test_a_response_that_is_given_up_aborts_its_connection(fake, monkeypatch, way):
    provider = await fake(Answer([b"first", HANG]))
    aborted = []
    async with aiohttp.ClientSession(response_class=internals.AbortingResponse) as session:
        response = await session.get(provider.url)
        monkeypatch.setattr(response.connection.transport, "abort", lambda: aborted.append(way))
        getattr(response, way)()
    assert aborted == [way]


async def test_the_body_writer_frames_chunks(connect):
    async def stream(request):
        write = internals.body_writer(request)
        response = web.StreamResponse()
        await response.prepare(request)
        await write(b"hello")
        return response

    _, reader, writer = await connect(stream)
    writer.write(b"GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
    assert (await reader.read()).endswith(b"\r\n\r\n5\r\nhello\r\n0\r\n\r\n")
