"""Final errors and silent providers: who is blamed, who is asked next, and who hears of it."""

import asyncio
import json
from types import SimpleNamespace

import openai
import pytest

from shim.config.settings import Match
from shim.guard.caller import has_timed_out
from shim.guard.parts import Silences
from tests.builders import FORMATS, PROSE, request
from tests.fake import HANG, HEALTHY, Answer, fails, says
from tests.telemetry.test_incidents import events

DEAD_KEY = fails(401, "Incorrect API key provided")
SPENT = Answer(b'{"error": {"code": "insufficient_quota", "message": "pay"}}', 429)
RETIRED = fails(404, "The model `m` does not exist")
OVERFLOW = fails(500, "The prompt exceeds the context window of this model.")
BAD_IMAGE = fails(500, "image input is not supported")
AT_ONCE = {"failures": 1}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("answer", "cause"), [(DEAD_KEY, "key"), (OVERFLOW, "overflow"), (BAD_IMAGE, "request")]
)
async def test_the_clients_own_fault_is_sent_once_and_blames_nobody(fake, proxy, post, format, answer, cause):
    upstream, spare, changes = await fake(answer), await fake(), []
    shim = await proxy(upstream, fallback=[spare.url], breaker=AT_ONCE, health=[changes.append])
    response = await post(shim, format)
    assert (response.status, response.data) == (answer.status, answer.steps)
    assert response.status < 500 or response.headers["x-should-retry"] == "false"
    assert (len(upstream.seen), spare.seen, changes) == (1, [], [])
    assert (shim.records[0].failed, shim.records[0].cause) == (True, cause)


async def test_an_overflow_inside_a_stream_becomes_a_400(fake, proxy, post):
    line = b'{"error": "the input length exceeds the context length"}\n'
    upstream = await fake(Answer(line, headers={"Content-Type": "application/x-ndjson"}))
    response = await post(await proxy(upstream), "ollama", stream=True)
    assert (response.status, len(upstream.seen)) == (400, 1)


async def test_a_redirect_is_no_failure(fake, proxy, post):
    shim = await proxy(await fake(Answer(b"", 307, {"Location": "/elsewhere"})))
    await post(shim)
    assert not shim.records[0].failed


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("answer", [SPENT, RETIRED])
async def test_a_spent_account_or_a_retired_model_uses_the_fallback(fake, proxy, post, answer, stream):
    upstream, spare, changes = await fake(answer), await fake(fails(500), HEALTHY), []
    shim = await proxy(upstream, fallback=[spare.url], breaker={"failures": 2}, health=[changes.append])
    statuses = [(await post(shim, stream=stream)).status for _ in range(3)]
    assert (statuses, len(upstream.seen), len(spare.seen)) == ([200] * 3, 2, 4)
    assert [change.degraded for change in changes] == [True]


async def test_if_the_fallback_is_no_better_the_client_gets_its_own_error(fake, proxy, post):
    upstream, spare = await fake(SPENT), await fake(DEAD_KEY)
    response = await post(await proxy(upstream, fallback=[spare.url]))
    assert (response.data, len(upstream.seen), len(spare.seen)) == (SPENT.steps, 1, 1)


@pytest.mark.parametrize("usable", [says(text=PROSE, ending="length"), says(ending="content_filter")])
async def test_any_usable_reply_closes_the_breaker(fake, proxy, post, usable):
    changes = []
    shim = await proxy(await fake(fails(500), usable), attempts=1, breaker=AT_ONCE, health=[changes.append])
    await post(shim)
    await post(shim)
    assert [change.degraded for change in changes] == [True, False]


async def test_the_webhook_hears_of_a_streak_of_final_errors(fake, post):
    (alert,), ids = await events(fake, post, await fake(DEAD_KEY), "abcdefg")
    assert (alert["event"], alert["cause"], alert["call"]) == ("failing", "key", ids[4])
    assert "Incorrect" not in json.dumps(alert)
    coping = await fake(*[OVERFLOW, HEALTHY] * 6)
    assert (await events(fake, post, coping, "abcdefghijkl"))[0] == []


@pytest.mark.parametrize(("stream", "observe"), [(False, False), (True, False), (True, True)])
async def test_a_provider_that_is_silent_until_its_client_times_out(fake, proxy, post, stream, observe):
    frozen, spare, changes = await fake(Answer([HANG])), await fake(), []
    shim = await proxy(
        frozen, fallback=[spare.url], breaker=AT_ONCE, health=[changes.append], observe=observe
    )
    # The declared timeout is the shorter, so that a busy machine cannot make the client seem early.
    headers = {"x-stainless-read-timeout": "0.01"}
    async with openai.AsyncOpenAI(base_url=shim.url + "/v1", api_key="k", max_retries=0) as client:
        body = request("openai-chat", stream)[1]
        calling = asyncio.create_task(client.chat.completions.create(**body, extra_headers=headers))
        await frozen.called()
        await asyncio.sleep(0.02)
        calling.cancel()
        await frozen.seen[0].closed.wait()
    assert await shim.settle(5)
    (record,) = shim.records
    assert (record.kind, record.failed, len(changes)) == ("stalled", True, 1)
    assert record.verdict.evidence.startswith("no output came in time; the client timed out after ")
    if not observe:
        assert ((await post(shim)).status, len(spare.seen)) == (200, 1)


async def test_a_slow_call_outlives_the_timeout_that_its_client_declared(fake, proxy, post):
    shim = await proxy(await fake(Answer(lambda ask: [0.05, HEALTHY.steps(ask)])))
    response = await post(shim, headers={"x-stainless-read-timeout": "0.01"})
    assert response.headers["x-shim-verdict"] == "ok"


@pytest.mark.parametrize(
    ("headers", "silence", "had_output", "timed_out"),
    [
        ({"x-stainless-read-timeout": "2"}, 1.9, False, True),
        ({"x-stainless-read-timeout": "2"}, 1.9, True, True),
        ({"x-stainless-read-timeout": "2"}, 1.0, False, False),  # a hedge that lost
        ({"x-stainless-timeout": "600"}, 90, False, False),  # Esc
        ({"x-stainless-timeout": "600"}, 300, False, True),  # Node's own limit
        ({"amz-sdk-request": "attempt=1"}, 60, False, True),
        ({}, 5, False, False),
        ({}, 30, False, True),
        ({}, 30, True, False),
    ],
)
def test_a_timeout_is_told_from_a_change_of_mind(headers, silence, had_output, timed_out):
    assert has_timed_out(headers, silence, had_output) is timed_out


@pytest.mark.parametrize("pattern", ["localhost", "127.0.0.1", "127.*", "[::1]", "LOCALHOST"])
def test_a_rule_for_loopback_fits_all_its_spellings(pattern):
    for host in ("localhost", "localhost.", "127.0.0.1", "::1", "0.0.0.0"):
        assert Match(host=pattern).fits("m", host)
    assert not Match(host=pattern).fits("m", "example.com")
    assert not Match(host="*.example.com").fits("m", "localhost")


def left(start, finish):
    return SimpleNamespace(start=start, finish=finish, last_output=None, cancelled=True, timed_out=False)


@pytest.mark.parametrize(("start", "now", "is_timeout"), [(5.5, 10.5, True), (5.5, 9, False), (1, 6, False)])
def test_the_same_wait_twice_in_a_row_is_a_timeout(start, now, is_timeout):
    silences = Silences()
    silences.note(left(0, 5), is_usable=False)
    assert silences.shows_a_timeout(left(start, now), now) is is_timeout


async def test_a_clients_retry_skips_the_upstream_that_it_timed_out_on(fake, proxy, post):
    frozen, spare = await fake(Answer([HANG])), await fake()
    shim = await proxy(frozen, fallback=[spare.url])
    calling = asyncio.create_task(post(shim, headers={"x-stainless-read-timeout": "0.01"}))
    await frozen.called()
    await asyncio.sleep(0.02)
    calling.cancel()
    await frozen.seen[0].closed.wait()
    assert await shim.settle(5)
    response = await post(shim, headers={"x-stainless-retry-count": "1"})
    assert (response.status, len(frozen.seen), len(spare.seen)) == (200, 1, 1)
