"""--first-token and --deadline, beside --stall."""

import asyncio
import json

import openai
import pytest
from multidict import CIMultiDict

from shim.guard.attempt.gate import Deadline, Handling
from shim.guard.attempt.machine import Attempt
from shim.judge import Contract
from shim.wire.model import Overdue
from tests import claude_clouds, sdks
from tests.builders import FORMATS, PROSE, ask, body, frames
from tests.fake import HANG, HEALTHY, Answer, fails

EVERY_FORMAT = [*FORMATS, "ollama", "bedrock-converse", *claude_clouds.CLOUDS]
SILENT = Answer([HANG])
CHAT = ask("openai-chat", stream=True)


def chunk(finish_reason=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return b"data: %b\n\n" % json.dumps({"id": "c", "choices": [choice]}).encode()


def begun(deadline=1000, **handling):
    attempt = Attempt(CHAT, Handling(**handling), 0, Deadline(deadline, Overdue("deadline", deadline)))
    attempt.on_headers(200, CIMultiDict(), now=1)
    return attempt


def stalled(attempt, now):
    assert not attempt.on_time(now - 0.01)
    assert attempt.on_time(now)
    attempt.on_stall(now)
    attempt.judge(Contract())
    return attempt.verdict.kind, [(signal.name, signal.detail) for signal in attempt.verdict.signals]


@pytest.mark.parametrize("stall", [3, 60])
def test_keep_alives_and_opening_events_are_not_the_first_output(stall):
    attempt = begun(stall=stall, first_token=10)
    attempt.on_bytes(b": ping\n\n" + chunk(role="assistant", content=""), now=2)
    detail = "no output came within the first-token limit of 10s"
    assert stalled(attempt, 10) == ("stalled", [("first-token", detail)])


@pytest.mark.parametrize("field", ["content", "reasoning_content"])
def test_after_the_first_output_the_stall_limit_applies(field):
    attempt = begun(stall=60, first_token=10)
    attempt.on_bytes(chunk(**{field: "Plant"}), now=2)
    detail = "no progress after 5 characters; the stall limit is 60s"
    assert stalled(attempt, 62) == ("stalled", [("stall", detail)])


def test_neither_progress_nor_a_slow_client_moves_the_deadline():
    attempt = begun(deadline=20, stall=60)
    attempt.on_bytes(chunk(content="Plant"), now=19)
    assert attempt.on_time(20, client_is_slow=True)
    detail = "the call's deadline of 20s passed after 5 characters of output"
    assert stalled(attempt, 20) == ("stalled", [("deadline", detail)])


def test_a_reply_that_has_ended_is_not_failed_by_the_deadline():
    attempt = begun(deadline=5, stall=60)
    attempt.on_bytes(chunk(content="Plant.") + chunk("stop"), now=4)
    assert stalled(attempt, 5)[0] == "ok"


@pytest.mark.parametrize(("limit", "words"), [("first_token", "first-token limit"), ("deadline", "deadline")])
async def test_each_sdk_raises_and_is_told_the_limit(fake, proxy, limit, words):
    upstream = await fake(SILENT)
    guard = await proxy(upstream, attempts=1, **{limit: 0.1})

    async def fails_in(format, stream):
        with pytest.raises(sdks.ERRORS, match=f"{words} of 0.1s"):
            await sdks.call(guard.url, format, stream)

    await asyncio.gather(*[fails_in(format, stream) for format in EVERY_FORMAT for stream in (False, True)])
    assert {(record.kind, record.failed) for record in guard.records} == {("stalled", True)}


async def test_a_stream_that_flows_past_the_deadline_ends_in_an_error(fake, proxy):
    def trickle(ask):
        return [step for frame in frames(body(ask, text=PROSE * 5)) for step in (frame, 0.05)]

    upstream = await fake(Answer(trickle))
    guard = await proxy(upstream, deadline=0.6)

    async def fails_in(format):
        with pytest.raises(sdks.ERRORS, match=r"deadline of 0\.6s passed after [1-9]"):
            await sdks.call(guard.url, format, stream=True)

    await asyncio.gather(*map(fails_in, FORMATS))
    await asyncio.gather(*[seen.closed.wait() for seen in upstream.seen])
    assert [seen.cancelled for seen in upstream.seen] == [True] * 4


async def test_a_late_first_token_is_retried(fake, proxy):
    upstream = await fake(Answer([chunk(role="assistant"), HANG]), HEALTHY)
    guard = await proxy(upstream, rules=[{"when": {"model": "m"}, "first_token": "300ms"}])
    assert (await sdks.call(guard.url, "openai-chat", stream=True)).text == PROSE
    assert guard.records[0].attempts[0].verdict.has("first-token")


async def test_the_sdks_retries_do_not_multiply_the_deadline(fake, proxy):
    upstream = await fake(SILENT)
    guard = await proxy(upstream, rules=[{"when": {"model": "m"}, "deadline": "200ms"}])
    with pytest.raises(openai.InternalServerError) as raised:
        await sdks.call(guard.url, "openai-chat", retries=2)
    assert (raised.value.status_code, raised.value.code, len(guard.records)) == (504, "shim_stalled", 1)
    assert len(guard.records[0].attempts) == 1


@pytest.mark.parametrize(("answer", "backoff"), [(fails(503, Retry_After="5"), 0), (fails(503), 8)])
async def test_no_wait_begins_that_the_deadline_leaves_no_time_for(fake, proxy, post, answer, backoff):
    upstream = await fake(answer, HEALTHY)
    response = await post(await proxy(upstream, deadline=4, backoff=backoff))
    assert (response.status, len(upstream.seen)) == (503, 1)


@pytest.mark.parametrize("first", [SILENT, fails(503)])
async def test_a_fallback_is_not_blamed_for_time_that_it_did_not_have(fake, proxy, post, first):
    upstream = await fake(first)
    fallback = await fake(SILENT)
    changes = []
    limits = {"first_token": 0.4, "deadline": 0.7, "breaker": {"failures": 1}}
    if first is not SILENT:
        del limits["first_token"]
    guard = await proxy(upstream, fallback=fallback.url, health=[changes.append], **limits)
    response = await post(guard)
    assert (response.status, len(fallback.seen)) == (504, 1)
    assert b"deadline of 0.7s" in response.data
    record = guard.records[0]
    own = record.attempts[0].upstream
    assert ([change.upstream for change in changes], record.upstream, record.failed) == ([own], own, True)


async def test_an_upstream_that_takes_the_whole_deadline_is_blamed_and_no_fallback_is_called(
    fake, proxy, post
):
    fallback = await fake()
    changes = []
    options = {"fallback": fallback.url, "health": [changes.append], "breaker": {"failures": 1}}
    guard = await proxy(await fake(SILENT), deadline=0.3, **options)
    assert ((await post(guard)).status, len(fallback.seen), len(changes)) == (504, 0, 1)


async def test_an_observed_call_is_never_cut(fake, proxy, post):
    upstream = await fake(Answer(lambda ask: [0.15, body(ask, text=PROSE)]))
    response = await post(await proxy(upstream, observe=True, first_token=0.02, deadline=0.05))
    assert (response.status, response.headers["x-shim-verdict"]) == (200, "ok")


async def test_the_stall_limit_spares_a_whole_reply_until_it_has_begun(fake, proxy, post):
    whole = body(ask("openai-chat"), text=PROSE)
    upstream = await fake(Answer([0.2, whole]), Answer([b" ", 0.2, whole]), Answer([whole[:50], HANG]))
    guard = await proxy(upstream, attempts=1, stall=0.05)
    assert [(await post(guard)).status for _ in range(3)] == [200, 200, 504]
