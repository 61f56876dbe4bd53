"""--raise-limit: a reply that was cut is asked for again with more room."""

import asyncio
import gzip
import json

import pytest

from shim.cli.check import verdict_of
from shim.config.settings import Settings
from shim.faults.scenario import Scenario
from shim.guard.saved import Past
from shim.mitm_addons.lazy import read_recording
from shim.offline.replay import Replay
from shim.records.record import in_words
from shim.wire import read_ask
from tests import claude_clouds, sdks
from tests.builders import ARGUMENTS, FORMATS, PROSE, ask, body, request
from tests.fake import ABORT, HANG, HEALTHY, Answer, fails, says
from tests.server.test_sigv4 import (  # noqa: F401
    CLIENT,
    OWN,
    bedrock,
    invoke,
    mock,
    own_credentials,
)

EVERY_FORMAT = [*FORMATS, "ollama", "bedrock-converse", *claude_clouds.CLOUDS]
START = PROSE[:40]


def cut(ending="length", **reply):
    """It uses up whatever limit it is given."""
    reply = reply or {"text": START}
    return Answer(lambda ask: body(ask, ending=ending, tokens=ask.limit, **reply))


def limits(upstream):
    return [read_ask(seen.path, seen.body).limit for seen in upstream.seen]


def text_of(response):
    return json.loads(response.data)["choices"][0]["message"]["content"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("format", EVERY_FORMAT)
async def test_each_sdk_gets_the_whole_reply(fake, proxy, format, stream):
    upstream = await fake(cut(), HEALTHY)
    guard = await proxy(upstream, raise_limit=9000, hold="full")
    got = await sdks.call(guard.url, format, stream)
    assert (got.text, got.ending, limits(upstream)) == (PROSE, "stop", [1000, 4000])
    first, second = (json.dumps(seen.json) for seen in upstream.seen)
    assert second == first.replace("1000", "4000")


@pytest.mark.parametrize(
    ("path", "given", "raised"),
    [
        ("/chat/completions", {"max_completion_tokens": 50}, {"max_completion_tokens": 99}),
        (
            "/chat/completions",
            {"max_completion_tokens": 50, "max_tokens": 50},
            {"max_completion_tokens": 99, "max_tokens": 99},
        ),
        ("/chat/completions", {}, {"max_tokens": 99}),
        (
            "/models/m:generateContent",
            {"generation_config": {"max_output_tokens": 50, "seed": 1}},
            {"generation_config": {"max_output_tokens": 99, "seed": 1}},
        ),
        (
            "/v1internal:generateContent",
            {"request": {"contents": []}},
            {"request": {"contents": [], "generationConfig": {"maxOutputTokens": 99}}},
        ),
        ("/api/generate", {"options": {"num_ctx": 8}}, {"options": {"num_ctx": 8, "num_predict": 99}}),
        ("/model/m/converse", {}, {"inferenceConfig": {"maxTokens": 99}}),
    ],
)
def test_the_limit_is_set_in_the_clients_spelling_and_on_a_copy(path, given, raised):
    before = json.dumps(given)
    assert read_ask(path, given).format.with_limit(given, 99) == raised
    assert (read_ask(path, raised).limit, json.dumps(given)) == (99, before)


@pytest.mark.parametrize(
    ("answer", "asked", "settings", "sent"),
    [
        (cut(), {}, {}, [1000, 4000, 90_000]),
        (cut(), {}, {"attempts": 9}, [1000, 4000, 16_000, 64_000, 90_000]),
        (cut(), {}, {"attempts": 1}, [1000]),
        (cut(), {}, {"raise_limit": 1500}, [1000, 1500]),
        (cut(), {}, {"raise_limit": 1000}, [1000]),
        (cut(), {}, {"raise_limit": 500}, [1000]),
        (cut(), {}, {"observe": True}, [1000]),
        (cut(), {}, {"max_calls": 2}, [1000, 4000]),
        (cut(), {}, {"max_total_tokens": 1000}, [1000]),
        (cut(), {}, {"rules": [{"when": {"model": "m"}, "raise_limit": 0}]}, [1000]),
        (cut(), {}, {"rules": [{"when": {"model": "m"}, "raise_limit": 2000}]}, [1000, 2000]),
        (cut(), {"headers": {"x-stainless-retry-count": "1"}}, {}, [1000, 4000, 90_000]),
        (cut("stop"), {}, {}, [1000, 4000, 90_000]),
        (cut(reasoning=PROSE), {}, {}, [1000, 4000, 90_000]),
        (cut("stop", reasoning=PROSE), {}, {}, [1000, 4000, 90_000]),
        (says(text=START, ending="length", tokens=None), {}, {}, [1000, 4000, 90_000]),
        (cut(), {"limit": 1}, {}, [1]),
        (cut(), {"limit": 16}, {}, [16]),
        (says(text=START, ending="length", tokens=500), {"limit": None}, {}, [None, 2000]),
        (says(text=START, ending="length", tokens=None), {"limit": None}, {}, [None]),
        (says(text=START, ending="length", tokens=500), {}, {}, [1000]),
        (
            says(text=START, ending="length", tokens=None, claimed="model_context_window_exceeded"),
            {"format": "anthropic"},
            {},
            [1000],
        ),
        (cut(), {"format": "anthropic", "mcp_servers": [{"url": "http://tools.invalid"}]}, {}, [1000]),
    ],
)
async def test_the_limits_that_are_tried(fake, proxy, post, answer, asked, settings, sent):
    upstream = await fake(answer)
    guard = await proxy(upstream, **{"raise_limit": 90_000} | settings)
    response = await post(guard, **asked)
    assert (limits(upstream), response.status) == (sent, 200)
    assert b"length" in response.data or asked.get("format") == "anthropic"


@pytest.mark.parametrize(
    ("hold", "reply", "sent"),
    [
        ("first", {"call": ARGUMENTS[:30]}, [1000]),
        ("calls", {"call": ARGUMENTS[:30]}, [1000, 4000]),
        ("calls", {"text": START}, [1000]),
        ("calls", {"reasoning": PROSE}, [1000]),
        ("first", {"text": ""}, [1000, 4000]),  # all of it went on hidden reasoning
        ("full", {"reasoning": PROSE}, [1000, 4000]),
    ],
)
async def test_a_stream_is_asked_for_again_only_while_it_is_held(fake, proxy, hold, reply, sent):
    upstream = await fake(cut(**reply), says(call=ARGUMENTS))
    guard = await proxy(upstream, raise_limit=9000, hold=hold)
    got = await sdks.call(guard.url, "openai-chat", stream=True, tools=True)
    assert limits(upstream) == sent
    if len(sent) == 1:
        assert got.ending == "length"
    else:
        assert (got.ending, got.calls) == ("tool_calls", [("write_file", json.loads(ARGUMENTS))])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("later", "calls"),
    [
        ([fails(400, "max_tokens is too large")], 2),
        ([cut(text=PROSE), fails(400)], 3),
        ([fails(503)], 3),
        ([Answer([ABORT])], 3),
        ([says(text="")], 3),
    ],
)
async def test_if_raising_fails_the_client_gets_the_answer_to_its_own_request(
    fake, proxy, post, later, calls, stream
):
    upstream = await fake(cut(), *later)
    guard = await proxy(upstream, raise_limit=9000, hold="full")
    response = await post(guard, stream=stream)
    assert (response.status, response.data) == (200, cut().steps(ask("openai-chat", stream)))
    record = guard.records[0]
    assert (len(upstream.seen), record.kind, record.failed, record.raised_limit) == (
        calls,
        "truncated",
        False,
        0,
    )
    assert "tokens in vain" in in_words(record)


async def test_the_cut_reply_comes_before_the_clients_timeout(fake, proxy, post):
    guard = await proxy(await fake(cut(), Answer([HANG])), raise_limit=9000)
    response = await post(guard, headers={"x-stainless-read-timeout": "0.3"})
    assert (response.status, text_of(response)) == (200, START)


async def test_no_raise_begins_with_less_time_than_the_cut_reply_took(fake, proxy, post):
    upstream = await fake(Answer(lambda ask: [0.5, cut().steps(ask)]))
    response = await post(await proxy(upstream, raise_limit=9000, deadline=0.95))
    assert (text_of(response), limits(upstream)) == (START, [1000])


async def test_a_fallback_gets_the_raised_limit_only_after_a_failure(fake, proxy, post):
    upstream = await fake(cut(), fails(503))
    fallback = await fake()
    response = await post(await proxy(upstream, raise_limit=9000, fallback=fallback.url))
    assert (text_of(response), limits(upstream), limits(fallback)) == (PROSE, [1000, 4000], [4000])


async def test_a_cut_that_is_to_be_an_error_is_raised_first(fake, proxy, post):
    upstream = await fake(cut())
    response = await post(await proxy(upstream, raise_limit=2000, actions={"truncated": "error"}))
    assert (response.status, limits(upstream)) == (502, [1000, 2000])


async def test_a_compressed_request_is_sent_again_plain(fake, proxy, http):
    asked = ask("openai-chat")
    upstream = await fake(Answer(cut().steps(asked)), HEALTHY)
    guard = await proxy(upstream, raise_limit=9000)
    path, sent = request("openai-chat")
    data = gzip.compress(json.dumps(sent).encode())
    async with http.post(guard.url + path, data=data, headers={"Content-Encoding": "gzip"}) as response:
        assert PROSE in await response.text()
    assert [seen.headers.get("Content-Encoding") for seen in upstream.seen] == ["gzip", None]
    assert upstream.seen[1].json == sent | {"max_tokens": 4000}


async def test_only_a_request_that_shim_signs_is_raised(bedrock, mock, proxy):  # noqa: F811
    resigned = await bedrock(cut(), HEALTHY)
    await invoke((await proxy(resigned, raise_limit=9000)).url)
    assert (limits(resigned), [key for key, *_ in resigned.signers]) == ([900, 3600], [OWN, OWN])
    sealed = await mock(cut(), HEALTHY)
    sealed.checks_host = False
    await invoke((await proxy(sealed, raise_limit=9000)).url)
    assert (limits(sealed), [key for key, *_ in sealed.signers]) == ([900], [CLIENT])


@pytest.mark.parametrize("replayed_with", [0, 90_000])
async def test_it_is_recorded_and_a_replay_gives_the_same(fake, proxy, post, tmp_path, replayed_with):
    file = tmp_path / "calls.jsonl"
    just_over = says(text=PROSE, tokens=1001)  # by the client's own limit, this would be a masked cut
    upstream = await fake(cut(), just_over, cut(), cut("stop"), cut("stop"), fails(400), says(text="Last."))
    guard = await proxy(upstream, raise_limit=2000, record=file)
    prompts = ["One?", "Two?", "Three?", "Four?"]
    live = [await post(guard, prompt=prompt) for prompt in prompts]
    assert [response.headers["x-shim-verdict"] for response in live] == ["ok", "truncated", "truncated", "ok"]
    assert [attempt.raised_limit for attempt in guard.records[0].attempts] == [0, 2000]
    assert "; limit raised to 2,000 tokens;" in in_words(guard.records[0])
    async with asyncio.timeout(10):
        while len(exchanges := list(read_recording(file))) < 4:
            await asyncio.sleep(0.01)
    checked = [verdict_of(exchange, Settings(), Past()).kind for exchange in exchanges]
    assert checked == ["ok", "truncated", "truncated", "ok"]
    replaying = await proxy(replay=file, raise_limit=replayed_with)
    again = [await post(replaying, prompt=prompt) for prompt in prompts]
    assert [response.data for response in again] == [response.data for response in live]

    faulted = await proxy("simulator", raise_limit=9000)
    once = {"calls": 1, "faults": [{"fault": "truncate", "at_limit": True}]}
    faulted.play(Scenario.model_validate({"phases": [once, {}]}), Replay(exchanges))
    assert text_of(await post(faulted, prompt="Four?")) == "Last."


async def test_the_simulator_gives_the_same_scripted_reply_again(proxy, post):
    guard = await proxy("simulator", raise_limit=9000)
    sequence = [{"text": "First."}, {"text": PROSE}, {"text": "Third."}]
    guard.play(Scenario.model_validate({"faults": [], "replies": [{"sequence": sequence}]}))
    assert [text_of(await post(guard, limit=20)) for _ in range(3)] == ["First.", PROSE, "Third."]
