"""Routes, headers, encodings, other endpoints, and the way upstream."""

import asyncio
import gzip
import json
import ssl
import zlib

import aiohttp
import brotlicffi
import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from shim.errors import UsageError
from shim.wire import compression
from tests.builders import PROSE, ask, body, request
from tests.fake import Answer, says

CODECS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "br": brotlicffi.compress,
    "zstd": compression.zstd.compress,
}
PATH, ASKED = request("openai-chat")


@pytest.mark.parametrize(
    ("base", "path", "arrives"),
    [
        ("", "/v1/chat/completions", "/v1/chat/completions"),
        ("/api/paas/v4/", "/v1/chat/completions", "/api/paas/v4/chat/completions"),
        ("/api", "/v1beta/models/a%2Fb?x=%20&y", "/api/models/a%2Fb?x=%20&y"),
        ("/api?api-version=1", "/videos?z=2", "/api/videos?api-version=1&z=2"),
        ("", "/openai/deployments/d/chat/completions?api-version=1", None),
        ("", "//other.invalid/x", None),
    ],
)
async def test_paths_are_joined(fake, proxy, http, base, path, arrives):
    upstream = await fake(Answer(b"{}"))
    # /openai is pointed at the same mock, so that a wrong route shows as a wrong path.
    shim = await proxy(upstream.url + base)
    shim.app.routes.named["openai"] = shim.app.routes.intercepted(upstream.url)
    await http.get(aiohttp.client.URL(shim.url + path, encoded=True))
    assert upstream.seen[0].path == (arrives or path)


async def test_named_routes_and_no_guessing(fake, proxy, post):
    upstream = await fake()
    shim = await proxy(upstreams={"anthropic": upstream.url, "mine": upstream.url + "/x"})
    assert [(await post(shim, "anthropic", prefix=prefix)).status for prefix in ("/anthropic", "/mine")] == [
        200
    ] * 2
    assert [seen.path for seen in upstream.seen] == ["/v1/messages", "/x/messages"]
    response = await post(shim, "anthropic")
    assert response.status == 404 and "--upstream" in json.loads(response.data)["error"]["message"]


@pytest.mark.parametrize("kept", ["", "Accept", "Content-Type", "User-Agent"])
async def test_no_header_is_made_up(fake, proxy, http, kept):
    upstream = await fake()
    shim = await proxy(upstream)
    path, asked = request("openai-chat", False)
    left_out = {"Accept", "Accept-Encoding", "Content-Type", "User-Agent"} - {kept}

    await http.post(shim.url + path, json=asked, skip_auto_headers=left_out)

    assert set(upstream.seen[0].headers) == {"Host", "Content-Length", kept} - {""}


async def test_only_end_to_end_headers_cross(fake, proxy, post):
    returned = {"Set-Cookie": "a=1", "x-request-id": "r", "Keep-Alive": "timeout=1", "x-shim-verdict": "lie"}
    upstream = await fake(Answer(lambda asked: body(asked, text=PROSE), headers=returned))
    shim = await proxy(upstream)
    sent = {
        "Connection": "x-hop",
        "x-hop": "1",
        "TE": "trailers",
        "X-Shim-Anything": "1",
        "x-long": "y" * 7000,
    }
    response = await post(
        shim, headers=sent | {"Accept-Encoding": "gzip, made-up", "Proxy-Authorization": "p"}
    )
    await post(shim)
    seen = upstream.seen[0].headers
    assert {name.lower() for name in seen} == set(
        "host accept accept-encoding user-agent content-type content-length x-long".split()
    )
    assert (seen["Host"], seen["Accept-Encoding"]) == (f"127.0.0.1:{upstream.port}", "gzip")
    assert "Cookie" not in upstream.seen[1].headers and "Keep-Alive" not in response.headers
    assert (response.headers["x-request-id"], response.headers.getall("x-shim-verdict")) == ("r", ["ok"])


@pytest.mark.parametrize("encoding", CODECS)
async def test_compressed_bodies_are_judged_both_ways(fake, proxy, http, encoding):
    path, asked = request("openai-chat", limit=40)
    packed, header = CODECS[encoding](json.dumps(asked).encode()), {"Content-Encoding": encoding}
    upstream = await fake(Answer(CODECS[encoding](body(ask("openai-chat"), text=PROSE)), headers=header))
    response = await http.post((await proxy(upstream)).url + path, data=packed, headers=header)
    assert (await response.json())["choices"][0]["finish_reason"] == "length"
    assert (upstream.seen[0].body, upstream.seen[0].headers["Content-Encoding"]) == (packed, encoding)


@pytest.mark.parametrize("encoding", CODECS)
async def test_a_request_that_decompresses_too_far_is_refused(fake, proxy, http, monkeypatch, encoding):
    monkeypatch.setattr(compression, "MAX_DECOMPRESSED", 1 << 20)
    upstream, packed = await fake(), CODECS[encoding](b" " * (2 << 20))
    response = await http.post(
        (await proxy(upstream)).url + PATH, data=packed, headers={"Content-Encoding": encoding}
    )
    assert (response.status, upstream.seen) == (413, []) and "1 MiB" in await response.text()


async def test_oversized_or_deep_requests_are_refused_and_unreadable_ones_relayed(
    fake, proxy, http, monkeypatch
):
    monkeypatch.setattr("shim.server.asks.MAX_BODY", 1 << 20)
    upstream = await fake(Answer(b"the provider's own complaint", 422))
    url = (await proxy(upstream)).url + PATH
    sent = [b" " * (1 << 20) + b"{}", b"[" * 500_000, b"{not json"]
    assert [(await http.post(url, data=data)).status for data in sent] == [413, 400, 422]
    assert [seen.body for seen in upstream.seen] == [b"{not json"]


async def test_a_large_prompt_with_expect_continue(fake, proxy, http):
    upstream, (path, asked) = await fake(), request("openai-chat", prompt="word " * 600_000)
    assert (await http.post((await proxy(upstream)).url + path, json=asked, expect100=True)).status == 200
    assert upstream.seen[0].json == asked


async def test_other_endpoints_stream_untouched_both_ways(proxy, stack):
    arrived, packed = asyncio.Event(), gzip.compress(b"result")

    async def handler(request):
        first = await request.content.readexactly(5)
        arrived.set()
        size = len(first + await request.content.read())
        return web.Response(body=packed, headers={"Content-Encoding": "gzip", "x-size": str(size)})

    async def upload():
        yield b"first"
        await arrived.wait()
        yield b"x" * 5_000_000

    server = await stack.enter_async_context(RawTestServer(handler))
    shim = await proxy(f"http://127.0.0.1:{server.port}")
    async with aiohttp.ClientSession(auto_decompress=False) as session:
        response = await session.put(shim.url + "/v1/files", data=upload())
        assert (await response.read(), response.headers["x-size"]) == (packed, "5000005")
    assert not shim.records and "x-shim-id" not in response.headers


async def test_websockets_are_relayed(proxy, stack, http):
    async def handler(request):
        if request.headers.get("Authorization") != "Bearer k":
            return web.Response(status=401)
        socket = web.WebSocketResponse(protocols=["realtime"], max_msg_size=0)
        await socket.prepare(request)
        await socket.send_str((await socket.receive_str()).upper())
        await socket.send_bytes(await socket.receive_bytes())
        await socket.close(code=4001, message=b"bye")
        return socket

    server = await stack.enter_async_context(RawTestServer(handler))
    url = (await proxy(f"http://127.0.0.1:{server.port}")).url + "/v1/responses"
    options = {
        "headers": {"Authorization": "Bearer k"},
        "protocols": ["other", "realtime"],
        "max_msg_size": 0,
    }
    async with http.ws_connect(url, **options) as socket:
        await socket.send_str("hi")
        await socket.send_bytes(b"\0" * 5_000_000)
        assert (socket.protocol, await socket.receive_str()) == ("realtime", "HI")
        assert len(await socket.receive_bytes()) == 5_000_000
        assert (await socket.receive())[1:] == (4001, "bye")
    with pytest.raises(aiohttp.WSServerHandshakeError, match="401"):
        await http.ws_connect(url)


@pytest.fixture
def private_ca(tmp_path):
    ca, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    ca.issue_cert("127.0.0.1", "provider.invalid").configure_cert(context)
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    return context, tmp_path / "ca.pem"


async def test_upstream_certificates_are_verified(fake, proxy, post, private_ca):
    upstream = await fake(ssl=private_ca[0])
    refused = await post(await proxy(upstream, attempts=1))
    assert refused.status == 502 and b"is not trusted" in refused.data and not upstream.seen
    assert (await post(await proxy(upstream, upstream_ca=private_ca[1]))).status == 200
    with pytest.raises(UsageError, match="as a CA file"):
        await proxy(upstream, upstream_ca=__file__)


async def test_a_corporate_proxy_is_used(fake, proxy, post, private_ca, monkeypatch, stack):
    upstream, asked = await fake(ssl=private_ca[0]), []

    async def pipe(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", upstream.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer), return_exceptions=True)

    corporate = await asyncio.start_server(tunnel, "127.0.0.1", 0)
    stack.callback(corporate.close)
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:pw@127.0.0.1:{corporate.sockets[0].getsockname()[1]}")
    shim = await proxy("https://provider.invalid", upstream_ca=private_ca[1])
    assert (await post(shim, headers={"Authorization": "Bearer secret"})).status == 200
    assert (
        asked[0].startswith(b"CONNECT provider.invalid:443")
        and b"bWU6cHc=" in asked[0]
        and b"secret" not in asked[0]
    )


async def test_the_proxy_never_calls_itself(fake, proxy, post, monkeypatch, unused_tcp_port):
    own, upstream = f"127.0.0.1:{unused_tcp_port}", await fake(says(text=PROSE))
    monkeypatch.setenv("HTTP_PROXY", f"http://{own}")
    shim = await proxy(upstream, listen=own, upstreams={"me": f"http://localhost:{unused_tcp_port}/me"})
    assert (await post(shim)).status == 200
    assert b"is this proxy itself" in (await post(shim, prefix="/me")).data
    with pytest.raises(UsageError, match="address already in use"):
        await proxy(upstream, listen=own)
