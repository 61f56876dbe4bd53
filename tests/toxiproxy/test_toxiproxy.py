"""The Toxiproxy API, through toxiproxy-python where it has a call, and plain HTTP where it has none."""

import asyncio
import json
import os
from asyncio import to_thread

import aiohttp
import pytest
from toxiproxy import Toxiproxy
from toxiproxy.api import APIConsumer
from toxiproxy.exceptions import InvalidToxic, NotFound, ProxyExists

from shim.errors import UsageError
from shim.faults.base import Call
from shim.faults.registry import registry
from tests import builders
from tests.fake import HANG, Answer, Fake

TOXICS = "/proxies/default/toxics"


@pytest.fixture
def start(proxy, http, monkeypatch):
    """An observing proxy with `client`, toxiproxy-python's view of `/`, and `api` for plain requests."""

    async def start(upstream="simulator", **options):
        engine = await proxy(upstream, **{"toxiproxy_api": "127.0.0.1:0", "observe": True} | options)
        address = engine.app.toxiproxy_address
        monkeypatch.setattr(APIConsumer, "port", int(address.rpartition(":")[2]))

        async def api(method, path, body=None, **headers):
            data = body if isinstance(body, str | None) else json.dumps(body)
            async with http.request(method, f"http://{address}{path}", data=data, headers=headers) as got:
                return got.status, await got.json(content_type=None)

        async def add(type, stream="downstream", **attributes):
            await to_thread(engine.client.add_toxic, type=type, stream=stream, attributes=attributes)

        engine.api, engine.add = api, add
        if "SHIM_TOKEN" not in os.environ:
            engine.client = await to_thread(Toxiproxy().get_proxy, "default")
        return engine

    return start


@pytest.fixture
def pauses(monkeypatch):
    """The waits that faults ask for, in seconds, which are then not waited."""
    asked = []

    async def pause(self, seconds):
        asked.append(seconds)

    monkeypatch.setattr(Call, "pause", pause)
    return asked


async def test_routes_are_listed_as_proxies(start, fake):
    provider = await fake()
    engine = await start(provider, upstreams={"backup": "simulator"})
    proxies = await to_thread(Toxiproxy().proxies)
    assert {name: proxy.upstream for name, proxy in proxies.items()} == {
        "default": f"127.0.0.1:{provider.port}",
        "backup": "simulator",
        "openai": "api.openai.com:443",
        "anthropic": "api.anthropic.com:443",
        "gemini": "generativelanguage.googleapis.com:443",
    }
    assert {(p.listen, p.enabled) for p in proxies.values()} == {(f"127.0.0.1:{engine.port}", True)}
    assert json.loads(await to_thread(Toxiproxy().version))["version"].startswith("2.")


async def test_a_toxic_is_added_read_changed_and_removed(start):
    engine = await start()
    await to_thread(engine.client.add_toxic, type="latency", attributes={"latency": 100})
    toxic = await to_thread(engine.client.get_toxic, "latency_downstream")
    assert (toxic.stream, toxic.toxicity, toxic.attributes) == (
        "downstream",
        1,
        {"latency": 100, "jitter": 0},
    )
    with pytest.raises(ProxyExists, match="toxic already exists"):
        await engine.add("latency")
    path = f"{TOXICS}/latency_downstream"
    await engine.api("POST", path, {"attributes": {"jitter": 5}})
    await engine.api("PATCH", path, {"toxicity": 0})
    assert (await engine.api("PATCH", path, {"attributes": {"latency": "slow"}}))[0] == 400
    changed = {"name": "latency_downstream", "type": "latency", "stream": "downstream", "toxicity": 0}
    changed["attributes"] = {"latency": 100, "jitter": 5}
    assert await engine.api("GET", path) == (200, changed)
    assert (await engine.api("GET", "/proxies/default"))[1]["toxics"] == [changed]
    assert await to_thread(engine.client.destroy_toxic, "latency_downstream")
    with pytest.raises(NotFound, match="toxic not found"):
        await to_thread(engine.client.destroy_toxic, "latency_downstream")


@pytest.mark.parametrize(
    ("type", "attributes"),
    {
        "latency": "latency jitter",
        "bandwidth": "rate",
        "slow_close": "delay",
        "timeout": "timeout",
        "reset_peer": "timeout",
        "slicer": "average_size size_variation delay",
        "limit_data": "bytes",
        "packet_loss": "loss_rate correlation",
        "noop": "",
    }.items(),
)
async def test_defaults_are_toxiproxys_and_unknown_attributes_are_ignored(start, type, attributes):
    engine = await start()
    body = {"name": f"{type}_downstream", "type": type, "stream": "downstream", "toxicity": 1}
    body["attributes"] = dict.fromkeys(attributes.split(), 0)
    assert await engine.api("POST", TOXICS, {"type": type, "attributes": {"other": 1}}) == (200, body)


async def test_units(start, fake, post, pauses):
    provider = await fake(Answer(b" " * 4000))
    engine = await start(provider)

    async def waits(*toxic, **attributes):
        pauses.clear()
        await to_thread(Toxiproxy().reset)
        await engine.add(*toxic, **attributes)
        assert (await post(engine, stream=True)).data == b" " * 4000
        return pauses

    assert await waits("latency", latency=1500) == [1.5]
    assert 1 <= sum(await waits("latency", "upstream", latency=1500, jitter=500)) <= 2 and pauses != [1.5]
    assert sum(await waits("bandwidth", rate=2)) == pytest.approx(2)
    assert await waits("bandwidth", "upstream", rate=2) == [len(provider.seen[0].body) / 2000]
    assert await waits("bandwidth") == []
    assert await waits("slicer", average_size=1000, delay=2500) == [0.0025] * 4
    assert await waits("slow_close", delay=700) == [0.7]


@pytest.mark.parametrize(("stream", "seen"), [("downstream", 1), ("upstream", 0)])
@pytest.mark.parametrize(
    ("type", "attributes", "error"),
    [
        ("timeout", {"timeout": 300}, aiohttp.ServerDisconnectedError),
        ("reset_peer", {}, aiohttp.ClientOSError),
        ("limit_data", {}, aiohttp.ServerDisconnectedError),
    ],
)
async def test_toxics_that_break_the_connection(start, fake, post, type, attributes, error, stream, seen):
    provider = await fake()
    engine = await start(provider)
    await engine.add(type, stream, **attributes)
    with pytest.raises(error):
        await post(engine)
    assert len(provider.seen) == seen
    assert engine.records[0].faults == [type] and engine.records[0].damaged


async def test_limit_data_and_packet_loss_count_the_body(start, post, tmp_path):
    engine = await start(record=tmp_path / "calls.jsonl")
    whole = (await post(engine)).data
    await engine.add("limit_data", bytes=len(whole))
    assert (await post(engine)).data == whole
    await engine.api("PATCH", f"{TOXICS}/limit_data_downstream", {"attributes": {"bytes": 100}})
    with pytest.raises(aiohttp.ClientPayloadError):
        await post(engine)
    assert engine.records[-1].response.body.encode() == whole[:100]
    await to_thread(Toxiproxy().reset)
    await engine.add("packet_loss", loss_rate=1)
    assert (await post(engine)).data == b""


@pytest.mark.parametrize("type", ["timeout", "stall"])
async def test_removing_an_endless_toxic_closes_its_calls(start, fake, post, type):
    provider = await fake()
    engine = await start(provider)
    await engine.add(type)
    call = asyncio.ensure_future(post(engine, stream=True))
    await provider.called()
    await provider.seen[0].closed.wait()
    await engine.api("GET", "/version")
    assert not call.done()
    await to_thread(engine.client.destroy_toxic, f"{type}_downstream")
    with pytest.raises(aiohttp.ClientError):
        await call
    assert (await post(engine)).headers["x-shim-verdict"] == "ok"


async def test_our_faults_by_name(start, post):
    engine = await start()
    await to_thread(engine.client.add_toxic, type="empty")
    assert (await post(engine)).headers["x-shim-verdict"] == "empty"
    assert (await post(engine, prefix="/openai")).headers["x-shim-verdict"] == "ok"
    assert await to_thread(Toxiproxy().reset)
    await engine.add("http-error", status=429, when={"model": "m"})
    assert (await post(engine)).status == 429
    assert (await post(engine, model="other")).status == 200


async def test_every_fault_takes_back_what_it_shows(start):
    engine = await start()
    for name in registry():
        status, shown = await engine.api("POST", TOXICS, {"type": name})
        assert status == 200, shown
        assert await engine.api("PATCH", f"{TOXICS}/{shown['name']}", shown) == (200, shown)


async def test_toxicity_is_a_share_of_calls_that_repeats_after_a_reset(start, post):
    engine, runs = await start(), []
    for _ in range(2):
        await to_thread(Toxiproxy().reset)
        await to_thread(engine.client.add_toxic, type="empty", toxicity=0.25)
        runs.append([(await post(engine)).headers["x-shim-verdict"] for _ in range(40)])
    assert runs[0] == runs[1] and 4 <= runs[0].count("empty") <= 16


@pytest.mark.parametrize("first", [[], [b": hello\n\n"]])
async def test_disabling_drops_open_calls_and_refuses_new_ones(start, fake, post, http, first):
    provider = await fake(Answer([*first, HANG]), *Fake().answers)
    engine = await start(provider)
    call = asyncio.ensure_future(post(engine, stream=True))
    await provider.called()
    await to_thread(engine.client.disable)
    for refused in (call, post(engine)):
        with pytest.raises(aiohttp.ClientError):
            await refused
    assert (await http.get(f"{engine.url}/v1/models")).status == 502
    await provider.seen[0].closed.wait()
    assert len(provider.seen) == 1 and not (await to_thread(Toxiproxy().get_proxy, "default")).enabled
    await to_thread(Toxiproxy().reset)
    assert (await post(engine)).status == 200


async def test_the_guard_fails_over_from_a_disabled_route(start, fake, post):
    provider, backup = await fake(), await fake()
    engine = await start(provider, observe=False, upstreams={"backup": backup.url}, fallback=["backup"])
    await to_thread(engine.client.disable)
    assert builders.PROSE.encode() in (await post(engine)).data
    await engine.api("POST", "/proxies/backup", {"enabled": False})
    failed = await post(engine)
    assert failed.status == 502 and b"is disabled" in failed.data
    assert (len(provider.seen), len(backup.seen)) == (0, 1)


async def test_proxies_cannot_be_created_moved_or_deleted(start):
    engine = await start()
    with pytest.raises(InvalidToxic, match=r"not a general TCP proxy.*routes \(openai, "):
        await to_thread(Toxiproxy().create, upstream="redis.invalid:6379", name="redis")
    with pytest.raises(InvalidToxic, match="not a general TCP proxy"):
        await to_thread(engine.client.destroy)
    _, shown = await engine.api("GET", "/proxies/default")
    for change in ({"upstream": "redis.invalid:6379"}, {"listen": "127.0.0.1:1"}):
        assert (await engine.api("POST", "/proxies/default", change))[0] == 400
        assert (await engine.api("POST", "/populate", [shown | {"enabled": False}, shown | change]))[0] == 400
    assert await engine.api("POST", "/proxies/default", shown) == (200, shown)
    assert await engine.api("POST", "/populate", [shown]) == (201, {"proxies": [shown]})
    assert (await engine.api("POST", "/proxies", shown))[0] == 409


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("/proxies/nope/toxics", {}, 404, "proxy not found"),
        (TOXICS, {"type": "latncy"}, 400, "invalid toxic type; did you mean latency?"),
        (TOXICS, {"type": "empty", "stream": "up"}, 400, "stream was invalid"),
        (TOXICS, {"type": "truncate", "attributes": {"kep": 0.5}}, 400, "did you mean keep?"),
        (TOXICS, {"type": "empty", "attributes": {"chance": 0.5}}, 400, "give toxicity"),
        (TOXICS, {"type": "empty", "toxicity": "all"}, 400, "bad request body"),
        (TOXICS, "{", 400, "bad request body"),
        ("/version", {}, 405, "Method Not Allowed"),
    ],
)
async def test_errors_have_toxiproxys_shape(start, path, body, status, message):
    got, error = await (await start()).api("POST", path, body)
    assert got == error["status"] == status and message in error["error"]


@pytest.mark.parametrize(
    "header", [{"Origin": "https://site.invalid"}, {"Host": "site.invalid"}, {"User-Agent": "Mozilla/5.0"}]
)
async def test_a_web_page_cannot_steer_it(start, header):
    engine = await start()
    assert (await engine.api("POST", TOXICS, {"type": "empty"}, **header))[0] == 403
    assert await engine.api("GET", TOXICS) == (200, [])


async def test_an_open_address_needs_the_token(start, monkeypatch):
    with pytest.raises(UsageError, match="needs a token"):
        await start(toxiproxy_api="0.0.0.0:0")
    monkeypatch.setenv("SHIM_TOKEN", "sesame")
    engine = await start(parts={"private": True})  # as `shim run` has its own port
    assert (await engine.api("POST", "/reset"))[0] == 401
    monkeypatch.setattr(APIConsumer, "host", "shim:sesame@127.0.0.1")
    assert await to_thread(Toxiproxy().reset)


async def test_a_busy_port_is_one_clear_error(start, fake):
    with pytest.raises(UsageError, match=r"Toxiproxy API cannot listen on .*: address already in use"):
        await start(toxiproxy_api=f"127.0.0.1:{(await fake()).port}")


async def test_the_letter_case_of_keys_is_ignored(start):
    engine = await start()
    toxic = {"Name": "Slow", "TYPE": "latency", "Toxicity": 0.5, "Attributes": {"Latency": 7}}
    await engine.api("POST", TOXICS, toxic)
    await engine.api("PATCH", f"{TOXICS}/Slow", {"attributes": {"LATENCY": 9}})
    _, (listed,) = await engine.api("GET", TOXICS)
    assert (listed["name"], listed["toxicity"], listed["attributes"]["latency"]) == ("Slow", 0.5, 9)
    _, populated = await engine.api("POST", "/populate", [{"Name": "default", "Enabled": False}])
    assert populated["proxies"][0]["enabled"] is False
