"""What a chaos run's traffic meets: real clients, given a run's environment, and servers on loopback."""

import asyncio
import gzip
import json
import os
import shutil
import ssl
import sys
import tracemalloc
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web

from shim.app import Experiment, running
from shim.cli.chaos_options import chaos_settings
from shim.clients.environment import environment
from shim.config.hosts import AllowedHosts
from shim.faults import library
from shim.mitm_addons.embedded import tunnel
from shim.mitm_addons.lazy import intercept, proxied
from shim.server.outside import KeptBack, Outside, Reads
from tests import sdks
from tests.builders import request
from tests.fake import ABORT, HANG, Answer

pytestmark = pytest.mark.slow  # test_untouched.py stands for these in the quick set

BOTH = pytest.mark.parametrize("secure", [False, True], ids=["http", "https"])


@pytest.fixture
def server(fake, tls):
    return lambda secure, *answers: fake(*answers, ssl=tls if secure else None)


@pytest.fixture
def chaos(stack, tmp_path, tls):
    """Begins a run, each on a port of its own, as jobs are. The first one's `flags` hold for all."""
    reads, proxies = Reads(tmp_path), []

    async def begin(allow=(), own=(), scenario=None, isolated=True, **flags):
        if proxies:
            proxy = await stack.enter_async_context(proxies[0].twin())
        else:
            settings, _ = chaos_settings(flags | {"upstream_ca": tls.ca})
            settings = settings.model_copy(update={"drain": 0, "observe": True})
            started = running(settings, intercept=intercept, private=True, confined=True)
            proxy = await stack.enter_async_context(started)
        proxies.append(proxy)
        env = environment(proxy.engine, proxy.routes, proxied, chaos=True, isolated=isolated)
        run = SimpleNamespace(proxy=proxy, records=[], env=env)
        run.outside = Outside(reads, AllowedHosts(allow), lambda _, port: port in own) if isolated else None
        experiment = Experiment(
            settings=proxy.engine.settings,
            scenario=scenario and library.load(scenario),
            listeners=[run.records.append],
            outside=run.outside,
        )
        stack.enter_context(proxy.experiment(experiment))
        roots = ssl.create_default_context(cafile=run.env["SSL_CERT_FILE"])
        session = aiohttp.ClientSession(proxy=proxy.url, connector=aiohttp.TCPConnector(ssl=roots))
        run.http = await stack.enter_async_context(session)
        return run

    return begin


async def text(run, url, method="GET", **options):
    async with run.http.request(method, url, **options) as response:
        return await response.text()


async def output(run, *command):
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, env=run.env, stdout=pipe, stderr=pipe)
    out, err = await process.communicate()
    assert process.returncode == 0, err.decode()
    return out.decode()


async def listening(stack, handle):
    server = await asyncio.start_server(handle, "127.0.0.1", 0)
    stack.callback(server.close)
    return server.sockets[0].getsockname()[1]


async def connect(stack, run, port):
    reader, writer = await asyncio.open_connection("127.0.0.1", run.proxy.engine.port)
    stack.callback(writer.close)
    writer.write(f"CONNECT 127.0.0.1:{port} HTTP/1.1\r\n\r\n".encode())
    assert b" 200 " in await reader.readuntil(b"\r\n\r\n")
    return reader, writer


@BOTH
async def test_a_read_is_sent_once_for_all_runs_also_at_the_same_time(chaos, server, secure):
    release = asyncio.Event()
    feed = await server(secure, Answer([b"first ", release, b"edition"]), Answer(b"second edition"))
    one, other = await chaos(), await chaos()

    begun = [await run.http.get(feed.url, headers={"X-Request-Id": str(id(run))}) for run in (one, other)]
    begun[0].close()  # the run that began it does not stay
    release.set()

    assert [await begun[1].text(), await text(await chaos(), feed.url)] == ["first edition"] * 2
    assert len(feed.seen) == 1


async def test_reads_that_may_get_other_answers_are_not_shared(chaos, fake):
    feed, run = await fake(Answer(b"")), await chaos()
    reads = [{}, {"params": {"page": 2}}, {"method": "HEAD"}, {"method": "OPTIONS"}, {"data": b"query"}]
    for name in "Range", "If-None-Match", "Authorization", "Cookie", "X-Odd-Key", "Accept":
        reads += [{"headers": {name: "a"}}, {"headers": {name: "b"}}]

    for read in reads * 2:
        await text(run, feed.url, **read)

    assert (len(feed.seen), run.outside.kept_back) == (len(reads), [])


async def test_a_read_that_failed_or_was_given_up_is_sent_again(chaos, fake):
    answers = [Answer(b"busy", 503), Answer([b"ha", ABORT]), Answer([b"ha", HANG]), Answer(b"whole")]
    feed, run = await fake(*answers), await chaos()

    assert await text(run, feed.url) == "busy"
    with pytest.raises(aiohttp.ClientPayloadError):
        await text(run, feed.url)
    (await run.http.get(feed.url)).close()
    await feed.seen[2].closed.wait()

    assert [await text(run, feed.url), await text(run, feed.url), len(feed.seen)] == ["whole", "whole", 4]


@BOTH
async def test_a_server_that_is_down_fails_the_connection(chaos, server, secure):
    gone, run = await server(secure), await chaos()
    await gone.stop()

    with pytest.raises(aiohttp.ClientConnectionError):
        await text(run, gone.url)

    assert run.outside.unreachable[0].startswith(f"cannot connect to 127.0.0.1:{gone.port}")


@BOTH
async def test_a_large_download_takes_little_memory_and_is_reused(chaos, server, secure):
    files = await server(secure, Answer(b""), Answer([os.urandom(1 << 18)] * 256))
    run = await chaos()
    await text(run, files.url)  # which loads mitmproxy

    tracemalloc.start()
    try:
        for _ in range(2):
            async with run.http.get(f"{files.url}/weights") as response:
                assert sum([len(piece) async for piece in response.content.iter_any()]) == 64 << 20
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert (len(files.seen), peak < 24 << 20) == (2, True)


async def test_a_download_that_cannot_be_spooled_still_arrives(chaos, fake, tmp_path):
    files, run = await fake(Answer([b"x" * 100_000] * 9)), await chaos()
    tmp_path.rmdir()

    assert [len(await text(run, files.url)) for _ in range(2)] == [900_000] * 2


@BOTH
async def test_other_requests_are_kept_back_without_their_secrets(chaos, server, secure):
    hook, run = await server(secure), await chaos()
    packed = {"data": gzip.compress("café".encode()), "headers": {"Content-Encoding": "gzip"}}

    answers = [
        await text(run, f"{hook.url}/services/T0/Xk29fjQ81mZp0aLs?key=1", "POST", json={"text": "Hello"}),
        await text(run, f"{hook.url}/login", "POST", data={"note": "a b", "password": "Zq81xkP0w"}),
        await text(run, f"{hook.url}/v1/messages", "POST", json={"to": "+1", "body": "Hi"}),
        await text(run, f"{hook.url}/file", "PUT", **packed),
        await text(run, f"{hook.url}/row", "GET", headers={"X-HTTP-Method-Override": "DELETE"}),
        await text(run, f"{hook.url}/large", "PUT", data=b"x" * (1 << 20), expect100=True),
    ]

    host = f"127.0.0.1:{hook.port}"
    assert (answers, hook.seen) == (["{}"] * 6, [])
    assert run.outside.kept_back[:5] == [
        KeptBack("POST", host, "/services/T0/…", '{"text": "Hello"}'),
        KeptBack("POST", host, "/login", "note=a b&password=…"),
        KeptBack("POST", host, "/v1/messages", '{"to": "+1", "body": "Hi"}'),
        KeptBack("PUT", host, "/file", "café"),
        KeptBack("GET", host, "/row", ""),
    ]


@pytest.mark.parametrize(
    ("path", "is_kept_back"),
    [
        ("/bot1/sendMessage?chat_id=7&text=Good+morning", True),
        ("/cgi-bin/sendsms?password=Zq81xkP0w&text=Good+morning", True),
        ("/api/chat.postMessage?text=Good%20morning", True),
        ("/news/publish?message=Good+morning", True),
        ("/search?q=send+a+letter", False),
        ("/packages/sendgrid?tab=versions", False),
        ("/docs/send", False),
    ],
)
async def test_a_get_that_sends_a_message_is_no_read(chaos, fake, path, is_kept_back):
    service, run = await fake(), await chaos()

    await text(run, service.url + path)

    assert [each.text for each in run.outside.kept_back] == ["Good morning"] * is_kept_back
    assert len(service.seen) == (not is_kept_back)


@BOTH
@pytest.mark.parametrize("door", ["allowed", "everything", "own"])
async def test_a_door_lets_all_through_and_nothing_is_reused(chaos, server, tls, secure, door):
    service = await server(secure, Answer(b"1"), Answer(b"2"), Answer(b"3"))
    doors = {"allowed": {"allow": [f"localhost:{service.port}"]}, "everything": {"allow": ["*"]}}
    run = await chaos(**doors.get(door, {"own": [service.port]}))
    roots = {"ssl": ssl.create_default_context(cafile=tls.ca)} if door == "own" else {}

    answers = [await text(run, service.url, method, data=b"row", **roots) for method in ("GET", "PUT", "GET")]

    assert (answers, service.seen[1].body, run.outside.kept_back) == (["1", "2", "3"], b"row", [])


@BOTH
async def test_an_llm_call_to_any_host_meets_the_faults_though_all_is_allowed(chaos, server, secure):
    gateway, run = await server(secure), await chaos(allow=["*"], scenario="outage")
    calls = [request(format, stream) for format in ("openai-chat", "anthropic") for stream in (False, True)]
    calls += [
        request("gemini"),
        request("openai-responses"),
        ("/v1/embeddings", {"model": "m", "input": "a"}),
    ]

    for path, body in calls:
        await text(run, f"{gateway.url}/team{path}", "POST", json=body)
    await run.proxy.engine.settle(20)

    assert (len(run.records), gateway.seen, run.outside.kept_back) == (len(calls), [], [])
    assert any(record.faults for record in run.records)


async def test_what_goes_with_an_llm_call_is_not_sent_either(chaos, fake):
    gateway, run = await fake(Answer(b"cars")), await chaos(allow=["*"])
    sdk = {"User-Agent": "OpenAI/Python 3.0"}

    assert "gpt-4o" in await text(run, f"{gateway.url}/v1/models", headers=sdk)
    assert "no provider is live" in await text(run, f"{gateway.url}/v1/batches", "POST", headers=sdk)
    for path in "/v1/completions", "/v2/chat", "/model/meta.llama3/invoke":
        assert "cannot read" in await text(run, gateway.url + path, "POST", json={"model": "m"})
    with pytest.raises(aiohttp.WSServerHandshakeError, match="426"):
        await run.http.ws_connect(f"{gateway.url}/v1/realtime")

    assert gateway.seen == []
    assert await text(run, f"{gateway.url}/v1/models") == "cars"


async def test_an_llm_call_to_the_runs_own_server_goes_there(chaos, fake):
    own = await fake()
    run = await chaos(own=[own.port])
    path, body = request("openai-chat")

    await text(run, own.url + path, "POST", json=body)

    assert (len(own.seen), run.records) == (1, [])


async def test_a_remote_upstream_makes_no_other_provider_live(chaos, fake, monkeypatch):
    other = await fake()
    monkeypatch.setenv("ANTHROPIC_AWS_BASE_URL", other.url)
    run = await chaos(upstream=("https://named.invalid/v1",))
    path, body = request("anthropic")

    for base in other.url, run.env["ANTHROPIC_AWS_BASE_URL"], run.env["OLLAMA_HOST"]:
        assert "content" in json.loads(await text(run, base + path, "POST", json=body))

    assert (other.seen, "OPENAI_API_KEY" in run.env) == ([], False)


@BOTH
async def test_a_websocket_needs_a_door(chaos, stack, tls, secure):
    async def greet(asked):
        socket = web.WebSocketResponse()
        await socket.prepare(asked)
        await socket.send_str("hello")
        await socket.receive()
        return socket

    runner = web.ServerRunner(web.Server(greet), shutdown_timeout=0.01)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls if secure else None).start()
    host = f"127.0.0.1:{runner.addresses[0][1]}"
    url = f"{'https' if secure else 'http'}://{host}/chat"
    shut, opened = await chaos(), await chaos(allow=[host])

    with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
        await shut.http.ws_connect(url)
    async with opened.http.ws_connect(url) as socket:
        assert await socket.receive_str() == "hello"

    assert (shut.outside.refused, opened.outside.refused) == ([host], [])


@pytest.mark.parametrize("greeting", [b"", b"220 ready\r\n"], ids=["client first", "server first"])
async def test_a_tunnel_without_http_needs_a_door(chaos, stack, monkeypatch, greeting):
    monkeypatch.setattr(tunnel, "_PAUSE", 0.01)
    monkeypatch.setattr(tunnel, "_LONGEST_SILENCE", 0.01)
    connections = []

    async def echo(reader, writer):
        connections.append(writer)
        writer.write(greeting)
        writer.write(await reader.readline())
        writer.close()

    async def talk(run):
        reader, writer = await connect(stack, run, port)
        heard = await reader.read(len(greeting))
        if heard == greeting:
            writer.write(b"HELO me\n")
        return heard + await reader.read()

    port = await listening(stack, echo)
    shut, opened = await chaos(), await chaos(allow=["localhost"])

    assert (await talk(shut), connections, shut.outside.refused) == (b"", [], [f"127.0.0.1:{port}"])
    assert await talk(opened) == greeting + b"HELO me\n"


async def test_a_slow_client_of_an_allowed_host_is_still_read(chaos, stack, monkeypatch):
    monkeypatch.setattr(tunnel, "_PAUSE", 0)
    probed, heard = asyncio.Event(), asyncio.Queue()

    async def provider(reader, writer):
        probed.set()
        heard.put_nowait(await reader.read())
        writer.close()

    port, run = await listening(stack, provider), await chaos(allow=["*"])
    reader, writer = await connect(stack, run, port)
    await probed.wait()
    body = json.dumps(request("openai-chat")[1])
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}\r\n\r\n"
    writer.write((head + body).encode())

    assert (await reader.readline(), await heard.get()) == (b"HTTP/1.1 200 OK\r\n", b"")


@pytest.mark.parametrize("protocols", [[], ["h2"]], ids=["no HTTP inside", "gRPC"])
async def test_tls_without_http_1_is_refused(chaos, stack, protocols):
    connections = []
    port, run = await listening(stack, lambda *streams: connections.append(streams)), await chaos()
    roots = ssl.create_default_context(cafile=run.env["SSL_CERT_FILE"])
    roots.set_alpn_protocols(protocols)
    reader, writer = await connect(stack, run, port)

    try:
        await writer.start_tls(roots, server_hostname="localhost")
        writer.write(b"*1\r\n$8\r\nFLUSHALL\r\n")
        assert await reader.read() == b""
    except ConnectionError:
        pass

    assert (connections, run.outside.refused) == ([], [f"127.0.0.1:{port}"])


async def test_a_client_that_does_not_trust_us_is_named(chaos, server, tls):
    site, run = await server(True), await chaos()

    with pytest.raises(aiohttp.ClientSSLError):
        await text(run, site.url, ssl=ssl.create_default_context(cafile=tls.ca))

    async with asyncio.timeout(20):
        while not run.outside.distrusting:
            await asyncio.sleep(0.005)
    assert run.outside.distrusting == ["127.0.0.1"]


async def test_our_own_url_works_in_every_form_and_on_a_shared_connection(chaos, fake, stack):
    hook, run = await fake(), await chaos()
    path, body = request("openai-chat")

    for url in run.proxy.url + path, hook.url, run.proxy.url.replace("127.0.0.1", "localhost") + path:
        sent = json.dumps(body)
        if url.startswith(run.proxy.url):
            reader, writer = await asyncio.open_connection("127.0.0.1", run.proxy.engine.port)
            stack.callback(writer.close)
        writer.write(f"POST {url} HTTP/1.1\r\nHost: a\r\nContent-Length: {len(sent)}\r\n\r\n{sent}".encode())
        await reader.readuntil(b"HTTP/1.1 200 OK\r\n")
    reader, writer = await connect(stack, run, run.proxy.engine.port)
    writer.write(b"GET /_shim/health HTTP/1.1\r\nHost: localhost\r\n\r\n")

    assert await reader.readline() == b"HTTP/1.1 200 OK\r\n"
    assert (len(run.records), len(run.outside.kept_back), hook.seen) == (2, 1, [])


CLIENTS = """
import json, os, sys, urllib.request, boto3, httpx, requests
body = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
for url in os.environ["OPENAI_BASE_URL"] + "/chat/completions", *sys.argv[1:]:
    urllib.request.urlopen(url, json.dumps(body).encode())
    httpx.post(url, json=body).raise_for_status()
    requests.post(url, json=body).raise_for_status()
turns = [{"role": "user", "content": [{"text": "Hi"}]}]
boto3.client("bedrock-runtime").converse(modelId="m", messages=turns)
for url in sys.argv[1:]:
    boto3.client("sqs", endpoint_url=url).send_message(QueueUrl=url, MessageBody="Hi")
"""


async def test_real_clients_reach_us_and_no_loopback_service(chaos, server, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")
    hooks, run = [await server(False), await server(True)], await chaos()
    urls = [hook.url for hook in hooks]

    await output(run, sys.executable, "-c", CLIENTS, *urls)

    assert (len(run.records), len(run.outside.kept_back), hooks[0].seen, hooks[1].seen) == (4, 8, [], [])


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
async def test_curl_reaches_us_and_no_loopback_service(chaos, server):
    hooks, run = [await server(False), await server(True)], await chaos()
    urls = [run.env["OPENAI_BASE_URL"] + "/chat/completions", *(hook.url for hook in hooks)]

    said = await output(run, "curl", "-sS", "-d", json.dumps(request("openai-chat")[1]), *urls)

    assert (said.endswith("}{}{}"), len(run.records), hooks[0].seen, hooks[1].seen) == (True, 1, [], [])


CLOUD_CLIENTS = """
import anthropic, openai
ask = {"model": "m", "max_tokens": 500, "messages": [{"role": "user", "content": "Hello"}]}
for client in (
    anthropic.AnthropicAWS(workspace_id="w"),
    anthropic.AnthropicGoogleCloud(workspace_id="w"),
    anthropic.AnthropicFoundry(api_key="made-up"),
    anthropic.AnthropicBedrockMantle(),
):
    assert client.messages.create(**ask).content[0].text
assert openai.BedrockOpenAI().responses.create(model="m", input="Hello").output_text
"""
CLOUD_VARIABLES = """ANTHROPIC_AWS_BASE_URL ANTHROPIC_GOOGLE_CLOUD_BASE_URL ANTHROPIC_FOUNDRY_BASE_URL
    ANTHROPIC_BEDROCK_MANTLE_BASE_URL AWS_BEDROCK_BASE_URL""".split()


@pytest.mark.parametrize("isolated", [True, False])
@pytest.mark.parametrize("is_set", [True, False])
async def test_the_cloud_clients_call_the_simulator(chaos, fake, monkeypatch, isolated, is_set):
    sdks.need_current()
    live = await fake()
    monkeypatch.setenv("HTTPS_PROXY", live.url)  # the only way off this machine
    if is_set:
        for name in CLOUD_VARIABLES:
            monkeypatch.setenv(name, live.url)
    else:
        monkeypatch.setenv("ANTHROPIC_FOUNDRY_RESOURCE", "made-up")
    run = await chaos(isolated=isolated)

    await output(run, sys.executable, "-c", CLOUD_CLIENTS)

    assert (len(run.records), live.seen) == (5, [])
