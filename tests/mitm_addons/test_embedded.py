import asyncio
import ssl
from pathlib import Path

import aiohttp
import pytest

from shim.mitm_addons.embedded.authority import proxied
from shim.server import asks, client
from shim.wire import read_ask
from tests import sdks
from tests.builders import ARGUMENTS, PROSE, body, frames, request
from tests.fake import ABORT, HANG, HEALTHY, Answer, fails, says


def through(engine, environ=None):
    """aiohttp's arguments for a call by way of the proxy."""
    bundle = proxied(engine, environ or {})["SSL_CERT_FILE"]
    return {"proxy": engine.url, "ssl": ssl.create_default_context(cafile=bundle)}


@pytest.fixture
def intercepting(proxy, tls):
    def start(provider, **options):
        return proxy(intercept_host=[f"127.0.0.1:{provider.port}"], upstream_ca=tls.ca, **options)

    return start


@pytest.mark.parametrize(("format", "stream"), [("openai-chat", True), ("anthropic", False)])
async def test_an_sdk_is_guarded_over_tls(fake, intercepting, tls, monkeypatch, format, stream):
    provider = await fake(says(text=""), HEALTHY, ssl=tls)
    engine = await intercepting(provider)
    for name, value in proxied(engine, {}).items():
        monkeypatch.setenv(name, value)

    got = await sdks.call(provider.url, format, stream)

    assert (got.text, engine.records[0].recovered) == (PROSE, True)
    assert provider.seen[1].headers["Host"] == f"127.0.0.1:{provider.port}"
    assert not [name for name in provider.seen[1].headers if name.lower().startswith(("x-shim", "proxy"))]


async def test_text_flows_at_once_and_a_client_that_leaves_cancels_the_call(fake, intercepting, tls, http):
    provider = await fake(Answer(lambda ask: [*frames(body(ask, PROSE))[:3], HANG]), ssl=tls)
    engine = await intercepting(provider)
    path, sent = request("openai-chat", stream=True)

    async with http.post(provider.url + path, json=sent, **through(engine)) as response:
        assert b"Plant while" in await response.content.readuntil(b"Plant while")
        response.close()

    await asyncio.wait_for(provider.seen[0].closed.wait(), 20)
    assert provider.seen[0].cancelled


async def test_a_client_that_leaves_cancels_a_whole_call_too(fake, intercepting, tls, http):
    provider = await fake(Answer([HANG]), ssl=tls)
    engine = await intercepting(provider)
    path, sent = request("openai-chat")

    call = asyncio.ensure_future(http.post(provider.url + path, json=sent, **through(engine)))
    await provider.called()
    call.cancel()

    await asyncio.wait_for(provider.seen[0].closed.wait(), 20)
    assert await engine.settle(20)
    assert (provider.seen[0].cancelled, engine.records[0].kind) == (True, "cancelled")


async def test_a_whole_call_that_the_proxy_ends_does_not_hang(fake, intercepting, http):
    provider = await fake(Answer([HANG]))
    engine = await intercepting(provider)
    path, sent = request("openai-chat")

    call = asyncio.ensure_future(http.post(provider.url + path, json=sent, proxy=engine.url))
    await provider.called()
    await engine.cancel_calls()

    with pytest.raises(aiohttp.ServerDisconnectedError):
        await call


@pytest.mark.parametrize(
    ("answer", "headers"),
    [
        (Answer(HEALTHY.steps, headers={"X-Note": "café", "Set-Cookie": "a=b"}), {}),
        (says(text=""), {}),
        (fails(429, Retry_After="0"), {}),
        (Answer(b"", 307, {"Location": "/elsewhere"}), {}),
        (Answer([b"\x00\x01", 0.01, b"\x02"], headers={"Content-Encoding": "lzma"}), {}),
        (Answer([b"{", ABORT]), {}),
        (HEALTHY, {"x-shim-min-chars": "5000"}),
        (HEALTHY, {"x-shim-min-chars": "many"}),
    ],
)
async def test_a_whole_call_gets_what_a_base_url_gives(fake, intercepting, http, answer, headers):
    provider = await fake(answer)
    engine = await intercepting(provider, upstream=provider.url)
    (path, sent), got = request("openai-chat"), []
    own = ("x-shim-id", "date", "server", "content-length", "transfer-encoding")

    for url, proxy in ((engine.url, None), (provider.url, engine.url)):
        response = await http.post(url + path, json=sent, headers=headers, proxy=proxy, allow_redirects=False)
        kept = {name.lower(): value for name, value in response.headers.items() if name.lower() not in own}
        got.append((response.status, response.reason, kept, await response.read()))

    assert got[0] == got[1]
    assert len({(seen.body, str(seen.headers)) for seen in provider.seen}) <= 1


@pytest.mark.parametrize("stream", [False, True])
async def test_a_request_is_parsed_once_and_only_a_stream_takes_the_hop(
    fake, intercepting, http, monkeypatch, stream
):
    provider, parsed = await fake(), []
    engine = await intercepting(provider)
    monkeypatch.setattr(asks, "read_ask", lambda *given: parsed.append(given) or read_ask(*given))
    path, sent = request("anthropic", stream)

    await (await http.post(provider.url + path, json=sent, proxy=engine.url)).read()

    assert (len(parsed), engine.records[0].kind, len(engine._http.connections)) == (1, "ok", int(stream))


async def test_other_hosts_are_tunnelled_unread(fake, intercepting, tls, http):
    ours, other, plain = await fake(ssl=tls), await fake(says(text=""), ssl=tls), await fake(says(text=""))
    engine = await intercepting(ours)
    path, sent = request("openai-chat")
    own_roots_only = ssl.create_default_context(cafile=tls.ca)

    for server in (other, plain):
        async with http.post(server.url + path, json=sent, proxy=engine.url, ssl=own_roots_only) as response:
            assert (response.status, "x-shim-id" in response.headers) == (200, False)

    assert (len(other.seen), len(plain.seen), engine.records) == (1, 1, [])


async def test_the_port_is_a_base_url_too_and_passes_on_other_endpoints(fake, intercepting, http, post):
    provider = await fake(Answer(b'{"data": []}'), says(call=ARGUMENTS))
    engine = await intercepting(provider, upstream=provider.url)
    upload = b"x" * 2_000_000

    async with http.post(f"{provider.url}/v1/files", data=upload, proxy=engine.url) as response:
        assert await response.read() == b'{"data": []}'

    assert provider.seen[0].body == upload
    assert (await post(engine, tools=True)).headers["x-shim-verdict"] == "ok"


@pytest.mark.parametrize(
    "policy", [{"observe": True}, {"rules": [{"when": {"model": "m"}, "observe": True}]}]
)
async def test_a_broken_connection_stays_broken(fake, intercepting, http, policy):
    provider = await fake(Answer([ABORT]))
    engine = await intercepting(provider, **policy)
    path, sent = request("openai-chat")

    with pytest.raises(aiohttp.ServerDisconnectedError):
        await http.post(provider.url + path, json=sent, proxy=engine.url)


async def test_an_endless_whole_answer_is_cut_off(fake, intercepting, http, monkeypatch):
    monkeypatch.setattr(client, "MAX_COLLECTED", 1000)
    provider = await fake(Answer([b"x" * 1001, HANG], headers={"Content-Encoding": "lzma"}))
    engine = await intercepting(provider)
    path, sent = request("openai-chat")

    with pytest.raises(aiohttp.ServerDisconnectedError):
        await http.post(provider.url + path, json=sent, proxy=engine.url)


async def test_offline_nothing_reaches_an_intercepted_host(fake, intercepting, http):
    provider = await fake()
    engine = await intercepting(provider, upstream="simulator")
    path, sent = request("anthropic")

    call = await http.post(provider.url + path, json=sent, proxy=engine.url)
    listing = await http.get(f"{provider.url}/v1/files", proxy=engine.url)

    assert (call.status, listing.status, provider.seen) == (200, 404, [])


async def test_a_token_is_needed_for_every_way_through(fake, intercepting, tls, http, monkeypatch):
    monkeypatch.setenv("SHIM_TOKEN", "sesame")
    secure, plain = await fake(ssl=tls), await fake()
    engine = await intercepting(secure)
    (path, sent), way = request("openai-chat"), through(engine)

    with pytest.raises(aiohttp.ClientHttpProxyError, match="407"):
        await http.post(secure.url + path, json=sent, **way)
    refused = await http.post(plain.url + path, json=sent, **way)
    way["proxy"] = engine.url.replace("//", "//shim:sesame@")
    admitted = [(await http.post(server.url + path, json=sent, **way)).status for server in (secure, plain)]

    assert (refused.status, admitted, len(plain.seen)) == (407, [200, 200], 1)
    assert "Proxy-Authorization" not in plain.seen[0].headers


async def test_the_users_own_proxy_still_carries_other_hosts(fake, proxy, tls, http, monkeypatch, stack):
    asked = asyncio.Queue()

    async def corporate(reader, writer):
        asked.put_nowait(await reader.readuntil(b"\r\n\r\n"))
        writer.close()

    server = await stack.enter_async_context(await asyncio.start_server(corporate, "127.0.0.1", 0))
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:pw@127.0.0.1:{server.sockets[0].getsockname()[1]}")
    engine = await proxy("simulator", intercept_host=["llm.invalid"])
    path, sent = request("openai-chat")

    assert (await http.post(f"https://llm.invalid{path}", json=sent, **through(engine))).status == 200
    with pytest.raises(aiohttp.ClientError):
        await http.get("https://feed.invalid/", **through(engine))

    head = await asyncio.wait_for(asked.get(), 20)
    assert head.startswith(b"CONNECT feed.invalid:443 ")
    assert b"Basic bWU6cHc=" in head


async def test_the_variables_keep_the_users_roots_and_let_no_provider_slip_by(proxy, tls):
    engine = await proxy("simulator", intercept=True)
    environ = {"SSL_CERT_FILE": str(tls.ca), "NO_PROXY": "intranet, .openai.com,my.openai.azure.com,*"}

    variables = proxied(engine, environ)

    assert variables["NO_PROXY"] == "intranet,127.0.0.1,localhost,::1"
    assert tls.ca.read_text() in Path(variables["SSL_CERT_FILE"]).read_text()
    assert Path(variables["REQUESTS_CA_BUNDLE"]).read_text().count("BEGIN CERTIFICATE") > 50
    assert "PRIVATE" not in Path(variables["NODE_EXTRA_CA_CERTS"]).read_text()


async def test_a_clients_own_variable_falls_back_to_the_one_that_it_outranks(proxy, tls):
    engine = await proxy("simulator", intercept=True)
    environ = {"REQUESTS_CA_BUNDLE": str(tls.ca), "PIP_CERT": str(tls.ca)}

    for_providers = proxied(engine, environ)
    for_all = proxied(engine, environ, all_traffic=True)

    assert tls.ca.read_text() in Path(for_providers["AWS_CA_BUNDLE"]).read_text()
    assert tls.ca.read_text() not in Path(for_providers["CODEX_CA_CERTIFICATE"]).read_text()
    assert "PIP_CERT" not in for_providers
    assert tls.ca.read_text() in Path(for_all["PIP_CERT"]).read_text()
    assert for_all["GIT_SSL_CAINFO"] == for_all["SSL_CERT_FILE"]
