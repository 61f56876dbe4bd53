"""What the guard cannot read is turned down, or relayed and counted."""

import json
import sys

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.fake import HEALTHY, Answer

HANDSHAKE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "c2l4dGVlbiBieXRlcy4uLg==",
}
CALLER = """
import os, sys, urllib.request
for path in sys.argv[1:]:
    body = b'{"model": "m", "messages": [{"role": "user", "content": "Hello"}]}'
    try:
        print(urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + path, body).read())
    except OSError:
        pass
"""
CALL = ["--", sys.executable, "-S", "-c", CALLER]


@pytest.fixture
async def sockets(stack):
    """A provider of WebSockets. `seen` has each handshake's headers."""
    seen = []

    async def handler(request):
        seen.append(request.headers)
        if status := request.query.get("refuse"):
            return web.Response(status=int(status), text="no", headers={"Retry-After": "7", "Location": "/x"})
        socket = web.WebSocketResponse()
        socket.headers.extend([("x-codex-turn-state", "t"), ("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")])
        await socket.prepare(request)
        await socket.close()
        return socket

    server = await stack.enter_async_context(RawTestServer(handler))
    server.url = f"http://127.0.0.1:{server.port}"
    server.seen = seen
    return server


async def test_a_handshake_keeps_its_headers_both_ways(proxy, sockets, http):
    shim = await proxy(sockets)
    sent = {"OpenAI-Beta": "realtime=v1", "User-Agent": "codex_exec/1", "Origin": "http://app.invalid"}
    async with http.get(shim.url + "/v1/realtime", headers=HANDSHAKE | sent) as response:
        assert (response.status, response.headers["x-codex-turn-state"]) == (101, "t")
        assert response.headers.getall("Set-Cookie") == ["a=1", "b=2"]
    assert sent.items() <= dict(sockets.seen[0]).items()
    assert shim.unjudged == {"websocket": 1}


@pytest.mark.parametrize("status", [429, 307])
async def test_a_refused_handshake_is_handed_on_whole(proxy, sockets, http, status):
    url = f"{(await proxy(sockets)).url}/v1/responses?refuse={status}"
    async with http.get(url, headers=HANDSHAKE, allow_redirects=False) as response:
        assert (response.status, response.headers["Retry-After"], await response.text()) == (
            status,
            "7",
            "no",
        )
    assert len(sockets.seen) == 1


async def test_codex_and_any_offline_client_are_told_to_use_http(proxy, sockets, http):
    for shim, headers in (await proxy(sockets), {"originator": "codex_exec"}), (await proxy("simulator"), {}):
        with pytest.raises(aiohttp.WSServerHandshakeError, match="426"):
            await http.ws_connect(shim.url + "/v1/responses", headers=headers)
        assert not shim.unjudged
    assert not sockets.seen


async def test_the_metrics_and_the_page_count_by_endpoint(proxy, fake, http):
    paths = """/v1/completions /openai/deployments/d/completions /v2/chat /v1beta/interactions
        /model/meta.llama3-8b-instruct-v1%3A0/invoke /v1/files /v1/threads/t/messages""".split()
    shim = await proxy(await fake(*[Answer(b"{}")] * len(paths)), parts={"live_page": True})
    before = await (await http.get(shim.url + "/_shim/page/view")).json()
    for path in paths:
        assert (await http.post(shim.url + path, json={"prompt": "Hello"})).status == 200
    metrics = await (await http.get(shim.url + "/_shim/metrics")).text()
    assert 'shim_unjudged_requests_total{endpoint="legacy-completions"} 2.0' in metrics
    view = await (await http.get(shim.url + "/_shim/page/view", params={"seen": before["version"]})).json()
    each = "1 bedrock-invoke, 1 cohere, 1 gemini-interactions, 2 legacy-completions"
    said = f"5 LLM requests passed unjudged ({each})"
    assert said in view["notes"] and "unjudged" in view["headline"] and "unjudged" not in before["headline"]


async def test_batches_and_conversations_are_counted_where_they_generate(proxy, fake, http):
    provider = await fake(Answer(b"{}"))
    shim = await proxy(provider)
    paths = """/v1/batches /openai/batches /v1/messages/batches /v1/batch/jobs /model-invocation-job
        /v1beta/models/g:batchGenerateContent /v1/projects/p/locations/l/batchPredictionJobs
        /v1/batches/b/cancel /v1/threads/runs /v1/threads/t/runs
        /v1/conversations /v1/conversations/c /v1/conversations/c/restart""".split()
    for path in paths:
        await http.post(shim.url + path, json={"inputs": "Hello"})
    await http.post(shim.url + "/v1/conversations", json={"items": []})  # OpenAI's, which only stores them
    assert shim.unjudged == {"batches": 7, "assistants": 2, "mistral-conversations": 3}
    assert [seen.json for seen in provider.seen[-2:]] == [{"inputs": "Hello"}, {"items": []}]


async def test_the_summary_of_run_counts_them(fake, cli):
    upstream = await fake(HEALTHY, Answer(b"{}"))
    _, _, err = await cli("run", "--upstream", upstream.url, *CALL, "/chat/completions", "/completions")
    assert err.endswith("shim: 1 call\nshim: warning: 1 LLM request passed unjudged (1 legacy-completions)\n")


async def test_a_chaos_report_counts_them(cli, tmp_path):
    flags = ["empty-replies", "--no-intercept", "--json", "-"]
    _, out, _ = await cli("chaos", *flags, *CALL, "/chat/completions", "/completions", cwd=tmp_path)
    said = "3 LLM requests could not be judged or answered offline (3 legacy-completions)."
    assert any(warning.startswith(said) for warning in json.loads(out)["warnings"])
