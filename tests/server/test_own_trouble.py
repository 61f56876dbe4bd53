"""A shutdown, or a lack of descriptors, ports or memory, is told and recorded as the proxy's own."""

import asyncio
import errno
import json
import resource
import socket
import sys

import aiohttp
import pytest

from shim.app import running
from shim.config.settings import Settings
from shim.guard.parts import Listeners
from shim.mitm_addons.lazy import intercept
from tests.builders import PROSE, body, frames, request
from tests.fake import HANG, HEALTHY, Answer


@pytest.mark.parametrize("intercepted", [False, True])
@pytest.mark.parametrize("stream", [False, True])
async def test_a_drain_admits_nothing_and_owns_up_to_what_it_cuts(fake, http, intercepted, stream):
    provider = await fake(HEALTHY, Answer(lambda ask: [*frames(body(ask, PROSE))[: 3 * stream], HANG]))
    hosts = [f"127.0.0.1:{provider.port}"] if intercepted else []
    settings = Settings(listen="127.0.0.1:0", upstream=provider.url, intercept_host=hosts, drain=30)
    records = []
    life = running(settings, Listeners([records.append]), intercept=intercept)
    engine = (await life.__aenter__()).engine
    path, sent = request("openai-chat", stream)
    url, via = (provider.url, engine.url) if intercepted else (engine.url, None)

    async with aiohttp.ClientSession() as kept_alive:
        await (await kept_alive.post(url + path, json=sent, proxy=via)).read()
        call = asyncio.ensure_future(http.post(url + path, json=sent, proxy=via))
        await provider.called(2)
        if stream:
            await call
        stopping = asyncio.create_task(life.__aexit__(None, None, None))
        late = await kept_alive.post(url + path, json=sent, proxy=via)
        assert (late.status, late.headers["Retry-After"], late.headers["Connection"]) == (503, "1", "close")
    await engine.cancel_calls()  # as a second signal does
    await stopping

    cut, record = await call, records[-1]
    assert cut.status == (200 if stream else 503)
    assert "shim: the proxy shut down before the call had ended" in await cut.text()
    assert (record.action, record.failed, record.verdict.signals[0].name) == ("failed", True, "shutdown")
    assert len(provider.seen) == 2


async def test_a_call_that_the_proxy_cut_is_no_incident_of_the_providers(fake, post, cli, tmp_path):
    provider, journal = await fake(Answer([HANG])), tmp_path / "calls.jsonl"
    async with running(
        Settings(listen="127.0.0.1:0", upstream=provider.url, journal=journal, drain=0)
    ) as engine:
        call = asyncio.ensure_future(post(engine))
        await provider.called()

    assert (await call).status == 503
    assert "holds no degraded call" in (await cli("scenario", "from", journal))[2]


@pytest.mark.parametrize(
    ("error", "limit"),
    [
        (OSError(errno.ENFILE, "no"), "fs.file-max"),
        (OSError(errno.EADDRNOTAVAIL, "no"), "ip_local_port_range"),
        (OSError(errno.ENOMEM, "no"), "memory limit"),
        (MemoryError(), "memory limit"),
    ],
)
async def test_a_shortage_opens_no_breaker_and_tries_no_fallback(
    fake, proxy, post, monkeypatch, error, limit
):
    provider, spare = await fake(), await fake()
    changes = []
    engine = await proxy(provider, fallback=[spare.url], breaker={"failures": 1}, health=[changes.append])
    connect = socket.socket.connect

    def short(self, address):
        if address[1] == provider.port:
            raise error
        return connect(self, address)

    monkeypatch.setattr(socket.socket, "connect", short)
    response = await post(engine)

    assert (response.status, response.headers["Retry-After"]) == (503, "1")
    assert "x-should-retry" not in response.headers
    assert limit in json.loads(response.data)["error"]["message"]
    assert (changes, spare.seen, engine.records[0].verdict.signals[0].name) == ([], [], "overloaded")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps a running process")
async def test_a_lack_of_descriptors_is_said_once_with_the_limit(fake, serve, http, post):
    provider = await fake()
    process = await serve("--upstream", provider.url, "--log", "none")
    await (await http.get(f"{process.url}/_shim/health")).read()  # leaves a connection open
    usual = resource.prlimit(process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (8, usual[1]))

    statuses = [(await post(process)).status for _ in range(8)]
    resource.prlimit(process.pid, resource.RLIMIT_NOFILE, usual)
    statuses.append((await post(process)).status)
    process.terminate()
    said = (await process.stderr.read()).decode()

    assert statuses == [503] * 8 + [200]
    assert said.count("out of file descriptors; raise `ulimit -n` (LimitNOFILE under systemd) above 8") == 1
    assert "degraded" not in said
