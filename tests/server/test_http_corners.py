"""Corners of HTTP that no SDK visits, on bare sockets."""

import asyncio
import json

import pytest

from tests.builders import request

NOTES = b"X-Latin: Caf\xe9\r\nX-Utf8: Caf\xc3\xa9\r\n"


@pytest.fixture(params=["base URL", "intercepted"])
def send(request, proxy, stack):
    """Starts a proxy before the provider on `port`, and sends it a POST. Gives the connection's reader."""

    async def start(port, path, headers, body=b"", version="1.1"):
        origin, intercepted = f"127.0.0.1:{port}", request.param == "intercepted"
        engine = await proxy(f"http://{origin}", intercept_host=[origin] if intercepted else [])
        reader, writer = await asyncio.open_connection("127.0.0.1", engine.port)
        stack.callback(writer.close)
        target = f"http://{origin}{path}" if intercepted else path
        writer.write(f"POST {target} HTTP/{version}\r\nHost: {origin}\r\n".encode() + headers)
        writer.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body) if body else b"\r\n")
        return reader

    return start


def call(stream):
    path, sent = request("openai-chat", stream)
    return path, json.dumps(sent).encode()


async def test_a_kept_alive_client_of_http_1_0_sees_a_stream_end(fake, send):
    path, sent = call(stream=True)
    reader = await send((await fake()).port, path, b"Connection: keep-alive\r\n", sent, version="1.0")

    assert (await asyncio.wait_for(reader.read(), 20)).endswith(b"data: [DONE]\n\n")


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/files"])
async def test_header_bytes_pass_unchanged_both_ways(send, stack, path):
    heads = []

    async def provider(reader, writer):
        heads.append(await reader.readuntil(b"\r\n\r\n"))
        await reader.readexactly(len(sent))
        writer.write(b"HTTP/1.1 400 No\r\nConnection: close\r\nContent-Length: 2\r\n" + NOTES + b"\r\n{}")
        writer.close()

    server = await asyncio.start_server(provider, "127.0.0.1", 0)
    stack.callback(server.close)
    _, sent = call(stream=False)
    reader = await send(server.sockets[0].getsockname()[1], path, NOTES, sent)

    assert NOTES in await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 20)
    assert NOTES in heads[0]


@pytest.mark.parametrize(
    ("path", "size", "status"),
    [
        ("/v1/chat/completions", 601 << 20, b"413"),
        ("/v1/chat/completions", 100, b"100"),
        ("/v1/files", 601 << 20, b"100"),
    ],
)
async def test_only_a_body_that_will_be_read_is_asked_for(fake, send, path, size, status):
    reader = await send((await fake()).port, path, b"Expect: 100-continue\r\nContent-Length: %d\r\n" % size)

    assert (await asyncio.wait_for(reader.readline(), 20)).split()[1] == status
