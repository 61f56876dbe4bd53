"""Whatever keeps a bare client alive reaches ours too, and quick failures stay recoverable."""

import asyncio
import json
import socket
import ssl

import aiohttp
import pytest
import trustme

from tests import sdks
from tests.builders import ARGUMENTS, FORMATS, PROSE, ask, body, frames, request
from tests.fake import HANG, HEALTHY, Answer, fails, says

CHAT = ask("openai-chat", True)
TEXT = frames(body(CHAT, text=PROSE))
CORS = {"Access-Control-Allow-Origin": "*", "x-request-id": "req_1"}
BROWSER = {"Origin": "http://localhost:5173"}


@pytest.fixture(autouse=True)
def short_hold(monkeypatch):
    monkeypatch.setattr("shim.guard.keep_alive.HOLD", 0.1)


@pytest.fixture
def start(http):
    async def open(shim, format="openai-chat", stream=True, headers=None, **options):
        path, asked = request(format, stream, **options)
        return await http.post(shim.url + path, json=asked, headers=headers)

    return open


@pytest.fixture
def in_step(fake, proxy, start):
    """The provider stops after `first`, and goes on only when the client has every byte of it."""

    async def run(first, rest, format="openai-chat", **options):
        go = asyncio.Event()
        kind = "text/event-stream" if options.get("stream", True) else "application/json"
        shim = await proxy(await fake(Answer([first, go, rest], headers=CORS | {"Content-Type": kind})))
        response = await start(shim, format, **options)
        assert await response.content.readexactly(len(first)) == first
        go.set()
        assert await response.read() == rest
        assert CORS.items() <= {name: response.headers.get(name) for name in CORS}.items()
        assert shim.records[0].kind == "ok"

    return run


@pytest.mark.parametrize("format", FORMATS)
async def test_a_provider_may_pause_after_any_event(in_step, format):
    events = frames(body(ask(format, True), reasoning="Hm.", text="Saving.", call=ARGUMENTS))
    pauses = range(len(events))
    await asyncio.gather(
        *[in_step(b"".join(events[:n]), b"".join(events[n:]), format, tools=True) for n in pauses]
    )


async def test_a_slow_fence_flows(in_step):
    events = frames(body(CHAT, text=f"```json\n{ARGUMENTS}\n```"))
    await in_step(b"".join(events[:3]), b"".join(events[3:]), wants_json=True)


async def test_text_that_carries_a_finish_reason_flows(fake, proxy, start):
    chatty = b'data: {"choices":[{"index":0,"delta":{"content":"Plant. "},"finish_reason":"stop"}]}\n\n'
    response = await start(await proxy(await fake(Answer([chatty, HANG]))))
    assert await asyncio.wait_for(response.content.readexactly(len(chatty)), 10) == chatty


async def test_whitespace_ahead_of_a_whole_body_flows(in_step):
    await in_step(b"\n \n", body(ask("openai-chat"), text=PROSE), stream=False)


async def test_a_whole_call_that_fails_after_its_headers_is_retried_or_raises(fake, proxy, post):
    slow = Answer([b"\n", 0.5, body(ask("openai-chat"), text="")])
    shim = await proxy(await fake(slow, HEALTHY, slow), attempts=2)
    response = await post(shim)
    assert response.data == b"\n" + body(ask("openai-chat"), text=PROSE)
    with pytest.raises(aiohttp.ClientPayloadError):
        await post(shim)


@pytest.mark.parametrize("ping", [b": busy\n\n", b'event: ping\ndata: {"type": "ping"}\n\n'])
async def test_pings_flow_and_do_not_spend_the_chance_to_recover(fake, proxy, start, ping):
    go = asyncio.Event()
    response = await start(await proxy(await fake(Answer([ping, go]), HEALTHY)), "anthropic")
    assert await response.content.readexactly(len(ping)) == ping
    go.set()
    assert await response.read() == body(ask("anthropic", True), text=PROSE)


@pytest.mark.parametrize("format", FORMATS)
async def test_a_failure_that_comes_at_once_after_a_silence_is_recovered(fake, proxy, format):
    upstream = await fake(Answer(lambda asked: [0.3, body(asked, text="")]), says(text=PROSE))
    assert (await sdks.call((await proxy(upstream)).url, format, stream=True)).text == PROSE


async def test_a_slow_error_keeps_its_status(fake, proxy, post):
    shim = await proxy(await fake(Answer([0.3, fails(400).steps], 400)))
    assert (await post(shim, stream=True)).status == 400


async def test_a_browser_waits_for_the_providers_own_headers(fake, proxy, post):
    shim = await proxy(await fake(Answer([0.3, *TEXT], headers=CORS)), patience="50ms")
    response = await post(shim, stream=True, headers=BROWSER)
    assert [response.headers[name] for name in CORS] == ["*", "req_1"]


async def test_a_browser_gets_an_earlier_attempts_cors_headers(fake, proxy, start):
    shim = await proxy(await fake(Answer(b"{}", 503, CORS), Answer([HANG])), patience="200ms")
    response = await start(shim, headers=BROWSER)
    assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (200, "*")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "pieces",
    [
        [b'[{"error": {"code": 400, "message": "no"}}', b"\n]\n"],
        [b'data: {"error": {"message": "no"}}\n\n', b"data: [DONE]\n\n", b": bye"],
        [b"[not JSON}", b" at all"],
    ],
    ids=["array", "events", "text"],
)
async def test_an_error_body_arrives_whole(fake, proxy, post, pieces, stream):
    shim = await proxy(await fake(Answer([step for piece in pieces for step in (piece, 0.01)], 400)))
    response = await post(shim, stream=stream)
    assert (response.status, response.data) == (400, b"".join(pieces))


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/audio/speech"], ids=["guarded", "relayed"])
@pytest.mark.parametrize("answers", [True, False], ids=["mid-stream", "before headers"])
async def test_a_tls_provider_that_only_writes_sees_the_client_leave(proxy, http, tmp_path, path, answers):
    ca, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    ca.issue_cert("127.0.0.1").configure_cert(context)
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(20)
        shim = await proxy(f"https://127.0.0.1:{listener.getsockname()[1]}", upstream_ca=tmp_path / "ca.pem")
        calling = asyncio.ensure_future(http.post(shim.url + path, json=request("openai-chat", True)[1]))
        accepted, _ = await asyncio.to_thread(listener.accept)
    with await asyncio.to_thread(context.wrap_socket, accepted, server_side=True) as provider:
        await asyncio.to_thread(provider.recv, 65536)
        if answers:
            provider.sendall(head + TEXT[0] + TEXT[1])
            (await calling).close()
        else:
            calling.cancel()
        assert await shim.settle(5)
        with pytest.raises(OSError):
            for _ in range(200):
                await asyncio.sleep(0.01)
                provider.sendall(TEXT[1])


async def test_a_call_that_must_not_be_repeated_never_meets_a_stale_connection(proxy, stack):
    data = body(ask("openai-responses"), text=PROSE)

    async def answer_once(reader, writer):
        await reader.readuntil(json.dumps(tools).encode())
        await reader.read(100)
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(data), data))
        await reader.read(1)
        writer.close()

    tools = [{"type": "mcp", "server_label": "shop", "server_url": "https://shop.invalid"}]
    server = await asyncio.start_server(answer_once, "127.0.0.1", 0)
    stack.callback(server.close)
    shim = await proxy(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
    path, asked = request("openai-responses")
    async with aiohttp.ClientSession() as http:
        for _ in range(3):
            assert (await http.post(shim.url + path, json=asked | {"tools": tools})).status == 200
