import asyncio
import sys
import tracemalloc

import pytest
from msgspec.structs import replace

from shim.judge import Signal, Verdict
from shim.pages.live import CALLS, REASONS, WITH_BODIES, LivePage
from tests.builders import PROSE
from tests.fake import HANG, HEALTHY, Answer, fails, says

ROUTES = ["/_shim/", "/_shim/page/view", "/_shim/page/flight", "/_shim/page/call?id=0"]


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
    assert view["paused"] == ["never-seen"]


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
    assert "the latest 2,000 calls" in view["headline"] and "12,001 calls in all" in view["notes"]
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


def refusals(view):
    """The conversation and the count of each row of refused calls."""
    return [(view["words"][row[8]], row[-1]) for row in view["rows"] if row[-1]]


async def test_refused_calls_share_a_row_and_push_nothing_out(live, get, post, http):
    engine = await live(says(text=""), HEALTHY, max_calls=2)
    await post(engine, headers={"x-shim-conversation": "runaway"})
    await http.post(f"{engine.url}/_shim/pause?conversation=runaway")
    for name in ("runaway", "one", "another"):
        assert (await post(engine, headers={"x-shim-conversation": name})).status == 429
    evidence, paused, spent, _ = engine.records
    for number in range(CALLS):
        engine.page(paused)
        engine.page(replace(spent, conversation=f"single call {number}"))
    view = await get(engine, "view")
    assert refusals(view) == [("runaway", 2001), ("", 2002)] and len(view["rows"]) == 3
    assert "1 silent failure" in view["headline"] and "refused 4,003 calls" in view["notes"]
    for record in (evidence, paused, spent):
        assert (await get(engine, f"call?id={record.id}"))["call"]["id"] == record.id


async def test_a_budget_is_one_reason_whatever_is_used_and_reasons_are_bounded(live, get, post):
    engine = await live(max_total_tokens=1)
    await post(engine)
    await post(engine)
    await engine.app.state.add("tokens", 500)
    await post(engine)
    assert len({record.verdict.evidence for record in engine.records[1:]}) == 2
    assert [count for _, count in refusals(await get(engine, "view"))] == [2]
    for number in range(2 * REASONS):
        verdict = Verdict("error", signals=(Signal("paused", "fault", f"conversation {number} is paused"),))
        engine.page(replace(engine.records[-1], verdict=verdict))
    assert len(refusals(await get(engine, "view"))) == REASONS


async def in_flight(get, engine, *states):
    async with asyncio.timeout(20):
        while True:
            calls = (await get(engine, "flight"))["calls"]
            if tuple(call["state"] for call in calls) == states:
                return calls
            await asyncio.sleep(0.005)


async def test_keep_alives_are_not_output_and_a_key_in_flight_is_not_shown(live, get, post, monkeypatch):
    monkeypatch.setattr("shim.pages.live.QUIET_STREAM", 0.1)
    key = "sk-live-0123456789abcdefghij"
    word = b'data: {"choices": [{"index": 0, "delta": {"content": "First"}}]}\n\n'
    begin = asyncio.Event()
    steps = [begin, word, 0.1, word, *[b": ping\n\n", 0.005] * 2000]
    engine = await live(Answer(steps, headers={"Content-Type": "text/event-stream"}))
    headers = {"Authorization": f"Bearer {key}", "x-shim-conversation": f"job {key}"}
    task = asyncio.create_task(post(engine, stream=True, headers=headers, model=key))
    [call] = await in_flight(get, engine, "no output yet")
    assert (call["conversation"], call["model"], call["chars"]) == ("job [redacted]", "[redacted]", 0)
    begin.set()
    async with asyncio.timeout(8):
        while call["chars"] < 10 or not call["late"]:
            [call] = await in_flight(get, engine, "answering")
    assert call["age"] > call["quiet"] + 0.05
    task.cancel()
    await in_flight(get, engine)


async def test_a_call_is_in_flight_between_its_attempts_and_not_after_them(live, get, post):
    engine = await live(HEALTHY, fails(503, retry_after="10"), Answer([HANG]))
    await post(engine)
    assert await get(engine, "flight") == {"count": 0, "calls": []}
    task = asyncio.create_task(post(engine))
    await in_flight(get, engine, "waiting to retry")
    task.cancel()
    await in_flight(get, engine)


async def test_a_call_that_ends_with_no_record_is_not_left_in_flight(live, get, post, monkeypatch):
    monkeypatch.setattr("shim.guard.call.record_of", lambda *_: asyncio.sleep(0))
    engine = await live()
    assert (await post(engine)).status == 200 and not engine.records
    await in_flight(get, engine)


async def test_serving_does_not_import_the_templates():
    check = "import sys, shim.cli.serve; sys.exit('jinja2' in sys.modules)"
    assert await (await asyncio.create_subprocess_exec(sys.executable, "-c", check)).wait() == 0
