"""What a client sees, and when. Stalls, runaways and clients that leave."""

import asyncio
import json
import os

import aiohttp
import pytest

from shim.guard import driver
from shim.wire import Part, Reply
from shim.wire.framing import base as framing
from tests import sdks
from tests.builders import ARGUMENTS, FORMATS, PROSE, ask, body, frames, request
from tests.fake import ABORT, HANG, HEALTHY, Answer, says

CHAT = ask("openai-chat", True, tools=True)
TEXT = frames(body(CHAT, text=PROSE))


@pytest.fixture
def start(http):
    async def open(shim, format="openai-chat", **options):
        path, asked = request(format, True, **options)
        return await http.post(shim.url + path, json=asked)

    return open


async def test_text_flows_before_the_stream_ends(fake, proxy, start):
    go = asyncio.Event()
    response = await start(await proxy(await fake(Answer([*TEXT[:2], go, *TEXT[2:]]))))
    assert response.headers["x-shim-verdict"] == "pending"
    assert await response.content.readexactly(len(TEXT[0] + TEXT[1])) == TEXT[0] + TEXT[1]
    go.set()
    assert await response.read() == b"".join(TEXT[2:])


@pytest.mark.parametrize("format", FORMATS[:3])
async def test_a_whole_call_is_released_and_the_cut_one_after_it_is_not(fake, proxy, start, format):
    def answer(asked):
        events = frames(body(asked, call=[ARGUMENTS, '{"path": "second", "text": "' + "x" * 200]))
        return [*events[: next(n for n, event in enumerate(events) if b"second" in event) + 2], HANG]

    shim = await proxy(await fake(Answer(answer)), stall="300ms")
    data = await (await start(shim, format, tools=True)).read()
    assert b"orchard" in data and b"second" not in data and b"shim_stalled" in data
    assert len(shim.records[0].attempts) == 1


async def test_hold_first_lets_a_call_flow_and_so_can_only_relabel(fake, proxy):
    upstream = await fake(says(call=ARGUMENTS[:50]), says(call=ARGUMENTS))
    got = await sdks.call((await proxy(upstream, hold="first")).url, "openai-chat", stream=True, tools=True)
    assert (got.ending, len(upstream.seen)) == ("length", 1)


async def test_a_call_is_not_held_for_ever(fake, proxy, start):
    events, go = frames(body(CHAT, call=ARGUMENTS)), asyncio.Event()
    shim = await proxy(await fake(Answer([*events[:4], go, *events[4:]])), patience="200ms")
    response = await start(shim, tools=True)
    seen = await response.content.readuntil(events[3])
    go.set()
    assert (seen + await response.read()).replace(b": keep-alive\n\n", b"") == b"".join(events)


@pytest.mark.parametrize("format", FORMATS)
async def test_a_waiting_client_gets_keep_alives_and_can_still_be_recovered(fake, proxy, start, format):
    shim = await proxy(
        await fake(Answer([HANG]), HEALTHY, Answer([HANG])), patience="50ms", stall="400ms", attempts=2
    )
    assert (await sdks.call(shim.url, format, stream=True)).text == PROSE
    response = await start(shim, format)
    data = await response.read()
    assert (
        response.status == 200
        and data.startswith(ask(format).format.streaming.keep_alive)
        and b"shim_stalled" in data
    )


async def test_a_whole_response_stalls_only_when_a_limit_is_set(fake, proxy, post):
    upstream = await fake(Answer([b" ", 0.05] * 200))
    response = await post(await proxy(upstream, first_token="200ms", attempts=2))
    assert (response.status, json.loads(response.data)["error"]["code"]) == (504, "shim_stalled")
    assert (response.headers["x-should-retry"], response.headers["x-shim-attempts"]) == ("false", "2")


@pytest.mark.parametrize("format", FORMATS)
async def test_a_body_left_open_after_its_end_is_a_success(fake, proxy, post, format):
    upstream = await fake(Answer(lambda asked: [body(asked, text=PROSE), HANG]))
    shim = await proxy(upstream, stall="1s" if format == "gemini" else "1h")
    assert (await post(shim, format, stream=True)).data == body(ask(format, True), text=PROSE)
    assert (shim.records[0].kind, len(upstream.seen)) == ("ok", 1)


@pytest.mark.parametrize("endless", ["Check the ties again. ", " \n"])
async def test_a_runaway_is_cut_off_and_cancelled(fake, proxy, endless):
    upstream = await fake(Answer([*frames(body(CHAT, text=PROSE + endless * 3000))[:-3], HANG]))
    with pytest.raises(sdks.ERRORS, match="shim: degenerate"):
        await sdks.call((await proxy(upstream)).url, "openai-chat", stream=True)
    await upstream.seen[0].closed.wait()
    assert upstream.seen[0].cancelled


@pytest.mark.parametrize("steps", [[HANG], [*TEXT[:3], HANG]], ids=["before headers", "mid-stream"])
async def test_a_client_that_leaves_cancels_the_call(fake, proxy, post, steps):
    upstream = await fake(Answer(steps))
    shim = await proxy(upstream)
    calling = asyncio.create_task(post(shim, stream=True))
    await upstream.called()
    calling.cancel()
    await upstream.seen[0].closed.wait()
    assert await shim.settle(5)
    assert (shim.records[0].kind, shim.records[0].failed, len(upstream.seen)) == ("cancelled", False, 1)


@pytest.mark.parametrize("stream", [False, True])
async def test_observing_changes_nothing(fake, proxy, post, stream):
    asked = ask("openai-chat", stream, tools=True)
    upstream = await fake(says(call=ARGUMENTS[:50]), Answer([b"data: {", 0.05, ABORT]))
    shim = await proxy(upstream, observe=True)
    response = await post(shim, stream=stream, tools=True)
    assert response.data == body(asked, call=ARGUMENTS[:50])
    assert response.headers["x-shim-verdict"] == ("pending" if stream else "truncated")
    with pytest.raises(aiohttp.ClientPayloadError):
        await post(shim, stream=stream)
    assert [(record.kind, record.action) for record in shim.records] == [
        ("truncated", "observed"),
        ("interrupted", "observed"),
    ]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "where", ["shim.guard.attempt.machine.judge", "shim.wire.formats.openai_chat.ChatReader._finish"]
)
async def test_a_bug_in_judging_does_not_break_traffic(fake, proxy, post, monkeypatch, caplog, stream, where):
    monkeypatch.setattr(where, lambda *_: 1 / 0)
    shim = await proxy(await fake(says(text="Look:", call=ARGUMENTS)))
    response = await post(shim, stream=stream, tools=True)
    assert response.data == body(ask("openai-chat", stream), text="Look:", call=ARGUMENTS)
    assert shim.records[0].kind == "unjudged" and "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize("stream", [False, True])
async def test_a_response_too_big_to_judge_is_relayed(fake, proxy, post, monkeypatch, stream):
    monkeypatch.setattr(driver if stream else framing, "MAX_JUDGED" if stream else "MAX_FRAME", 300)
    whole = body(ask("openai-chat", stream), text=PROSE * 2)
    steps = [step for at in range(0, len(whole), 200) for step in (whole[at : at + 200], 0.005)]
    shim = await proxy(await fake(Answer(steps)), hold="full")
    response = await post(shim, stream=stream)
    assert (response.data, response.headers["x-shim-verdict"]) == (whole, "unjudged")


async def test_an_observed_stall_is_recorded_when_the_client_gives_up(fake, proxy, start):
    shim = await proxy(await fake(Answer([*TEXT[:3], HANG])), observe=True, stall="10ms")
    response = await start(shim)
    await response.content.readuntil(TEXT[2])
    await asyncio.sleep(0.05)
    response.close()
    assert await shim.settle(5)
    assert [(record.kind, record.action, record.failed) for record in shim.records] == [
        ("stalled", "observed", True)
    ]


async def test_a_slow_client_is_not_a_stalled_provider(fake, proxy, start):
    big = [
        TEXT[1].replace(b"Plant", f"{n} ".encode() + os.urandom(100_000).hex().encode()) for n in range(80)
    ]
    response = await start(await proxy(await fake(Answer([*big, *TEXT[-3:]])), stall="700ms"))
    await asyncio.sleep(1.6)
    assert await response.read() == b"".join([*big, *TEXT[-3:]])


async def test_hidden_reasoning_does_not_spend_the_chance_to_recover(fake, proxy):
    def answer(asked):
        hidden = Part("reasoning", native={"type": "reasoning", "summary": []}, closed=True)
        return asked.format.write(asked, Reply(parts=[hidden], claimed="completed"))

    shim = await proxy(await fake(Answer(answer), HEALTHY))
    assert (await sdks.call(shim.url, "openai-responses", stream=True)).text == PROSE
