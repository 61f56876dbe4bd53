import asyncio
import sys
import tracemalloc

import pytest
from msgspec.structs import replace

from shim.pages.live import CALLS, WITH_BODIES, LivePage
from tests.builders import PROSE
from tests.fake import HEALTHY, says

ROUTES = ["/_shim/", "/_shim/page/view", "/_shim/page/call?id=0"]


@pytest.fixture
def live(fake, proxy):
    async def start(*answers, **options):
        engine = await proxy(await fake(*answers), parts={"live_page": True}, **options)
        (engine.page,) = [each for each in engine.app.parts.listeners.records if isinstance(each, LivePage)]
        return engine

    return start


@pytest.fixture
def get(http):
    async def read(engine, path, **headers):
        async with http.get(f"{engine.url}/_shim/page/{path}", headers=headers) as response:
            return await response.json() if response.status == 200 else response.status

    return read


def publish(engine, record, ids):
    for id in ids:
        engine.page(replace(record, id=str(id), conversation=f"conversation {id}"))


async def test_the_page_cannot_be_framed_cached_or_made_to_load_anything(live, http):
    engine = await live()
    async with http.get(f"{engine.url}/_shim") as response:
        policy = response.headers["Content-Security-Policy"]
        assert (response.url.path, response.content_type) == ("/_shim/", "text/html")
        assert (response.headers["X-Frame-Options"], response.headers["Cache-Control"]) == (
            "DENY",
            "no-store",
        )
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy


@pytest.mark.parametrize("route", ROUTES)
async def test_other_sites_and_strangers_are_refused(live, http, monkeypatch, route):
    engine = await live()
    for header in ({"Origin": "https://example.invalid"}, {"Host": "example.invalid"}):
        assert (await http.get(engine.url + route, headers=header)).status == 403
    monkeypatch.setenv("SHIM_TOKEN", "open-sesame")
    assert (await http.get((await live()).url + route)).status == 401


async def test_a_view_is_sent_again_only_after_a_call_or_a_pause(live, get, post, http):
    engine = await live(says(text=""), HEALTHY)
    view = await get(engine, "view")
    assert "No calls yet" in view["headline"]
    assert await get(engine, f"view?seen={view['version']}") == 204
    await post(engine)
    view = await get(engine, f"view?seen={view['version']}")
    assert "1 silent failure" in view["headline"] and len(view["rows"]) == 1
    await http.post(f"{engine.url}/_shim/pause?conversation=never-seen")
    view = await get(engine, f"view?seen={view['version']}")
    assert view["paused"] == ["never-seen"] and "Resume never-seen" in view["tables"]


async def test_memory_is_flat_and_the_page_says_what_it_covers(live, get, post):
    engine = await live()
    await post(engine)
    tracemalloc.start()
    try:
        publish(engine, engine.records[0], range(10_000, 10_000 + CALLS))
        full = tracemalloc.get_traced_memory()[0]
        publish(engine, engine.records[0], range(20_000, 30_000))
        assert tracemalloc.get_traced_memory()[0] < full * 1.05
    finally:
        tracemalloc.stop()
    view = await get(engine, "view")
    assert "the latest 2,000 calls" in view["headline"] and "12,001 calls in all" in view["headline"]
    assert view["tables"].count("<button") == 10
    assert await get(engine, f"call?id={engine.records[0].id}") == 404


async def test_bodies_need_a_token(live, get, post, tmp_path):
    engine = await live(record=tmp_path / "calls.jsonl")
    await post(engine, prompt="a private prompt")
    details = await get(engine, f"call?id={engine.records[0].id}")
    assert "only when the proxy has a token" in details["bodies"]
    assert "private" not in str(details) and PROSE not in str(details)


async def test_only_the_latest_calls_keep_their_bodies(live, get, post, tmp_path, monkeypatch):
    monkeypatch.setenv("SHIM_TOKEN", "open-sesame")
    engine, token = await live(record=tmp_path / "calls.jsonl"), {"x-shim-token": "open-sesame"}
    await post(engine, headers=token)
    call = f"call?id={engine.records[0].id}"
    assert dict((await get(engine, call, **token))["bodies"])["Output"] == PROSE
    publish(engine, engine.records[0], range(WITH_BODIES))
    assert "latest 50 calls" in (await get(engine, call, **token))["bodies"]


async def test_a_name_that_would_pause_something_else_gets_no_button(live, get, post):
    engine = await live()
    await post(engine, headers={"x-shim-conversation": "*"})
    engine.page(replace(engine.records[0], conversation="not utf-8 \udcff"))
    tables = (await get(engine, "view"))["tables"]
    assert "<bdi>*</bdi>" in tables and r"not utf-8 \udcff" in tables and "<button" not in tables


async def test_serving_does_not_import_the_templates():
    check = "import sys, shim.cli.serve; sys.exit('jinja2' in sys.modules)"
    assert await (await asyncio.create_subprocess_exec(sys.executable, "-c", check)).wait() == 0
