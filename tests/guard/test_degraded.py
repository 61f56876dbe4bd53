"""Twelve ways for a stream to go wrong, as the real SDKs see them through the guard."""

import json

import pytest

from shim.wire import Failure
from tests import sdks
from tests.builders import ARGUMENTS, FORMATS, PROSE, body, frames
from tests.fake import ABORT, HANG, HEALTHY, Answer, says

WHOLE_CALL = [("write_file", json.loads(ARGUMENTS))]
every_format = pytest.mark.parametrize("format", FORMATS)
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
with_text_arguments = pytest.mark.parametrize(
    ("format", "stream"),
    [(format, stream) for format in FORMATS[:2] for stream in (False, True)] + [("anthropic", True)],
)


def opening(ask):
    """A stream up to the middle of its text."""
    events = frames(body(ask, text=PROSE))
    return events[: len(events) // 2]


@with_text_arguments
async def test_cut_arguments_are_recovered_unnoticed(fake, proxy, format, stream):
    shim = await proxy(await fake(says(call=ARGUMENTS[:50]), says(call=ARGUMENTS)))
    assert (await sdks.call(shim.url, format, stream, tools=True)).calls == WHOLE_CALL
    assert [attempt.verdict.kind for attempt in shim.records[0].attempts] == ["truncated", "ok"]


@with_text_arguments
async def test_arguments_that_stay_cut_are_relabelled(fake, proxy, format, stream):
    upstream = await fake(says(call=ARGUMENTS[:50]))
    shim = await proxy(upstream)
    assert (await sdks.call(shim.url, format, stream, tools=True)).ending == "length"
    assert (len(upstream.seen), shim.records[0].action) == (3, "relabelled")


@every_format
@both_ways
async def test_empty_is_recovered_and_then_an_error(fake, proxy, format, stream):
    shim = await proxy(await fake(says(text=" \n"), HEALTHY, says(text="")))
    assert (await sdks.call(shim.url, format, stream)).text == PROSE
    with pytest.raises(sdks.ERRORS, match="shim: empty"):
        await sdks.call(shim.url, format, stream)


@every_format
@both_ways
async def test_cut_json_is_recovered_while_held_and_relabelled_once_seen(fake, proxy, format, stream):
    shim = await proxy(await fake(says(text=ARGUMENTS[:60]), says(text=ARGUMENTS)))
    got = await sdks.call(shim.url, format, stream, wants_json=True)
    assert (got.text, got.ending) == ((ARGUMENTS[:60], "length") if stream else (ARGUMENTS, "stop"))


@every_format
@both_ways
async def test_prose_at_the_limit_is_relabelled_without_a_retry(fake, proxy, format, stream):
    upstream = await fake(says(text=PROSE[:90], tokens=24))
    got = await sdks.call((await proxy(upstream)).url, format, stream, limit=24)
    assert (got.text, got.ending, len(upstream.seen)) == (PROSE[:90], "length", 1)


@pytest.mark.parametrize("format", ["openai-chat", "anthropic"])
@both_ways
async def test_a_whole_call_under_stop_is_labelled_as_a_call(fake, proxy, format, stream):
    shim = await proxy(await fake(says(call=ARGUMENTS, ending="stop")))
    got = await sdks.call(shim.url, format, stream, tools=True)
    assert (got.calls, got.ending) == (WHOLE_CALL, "tool_calls")


@every_format
@both_ways
async def test_an_announced_call_that_is_missing_is_recovered(fake, proxy, format, stream):
    shim = await proxy(await fake(says(ending="tool_calls"), says(call=ARGUMENTS)))
    assert (await sdks.call(shim.url, format, stream, tools=True)).calls == WHOLE_CALL


@every_format
@pytest.mark.parametrize("last", [[], [ABORT], [b'data: {"cut']], ids=["clean", "aborted", "mid-frame"])
async def test_a_stream_that_ends_early_raises(fake, proxy, format, last):
    upstream = await fake(Answer(lambda ask: [*opening(ask), 0.05, *last]))
    with pytest.raises(sdks.ERRORS, match="shim: interrupted"):
        await sdks.call((await proxy(upstream)).url, format, stream=True)
    assert len(upstream.seen) == 1


@every_format
async def test_a_stream_that_ends_early_is_recovered_when_all_is_held(fake, proxy, format):
    shim = await proxy(await fake(Answer(opening), HEALTHY), hold="full")
    assert (await sdks.call(shim.url, format, stream=True)).text == PROSE


@every_format
async def test_missing_usage_is_a_warning_and_is_not_made_up(fake, proxy, format):
    shim = await proxy(await fake(says(text=PROSE, tokens=None)))
    got = await sdks.call(shim.url, format, stream=True)
    assert (got.text, got.output_tokens) == (PROSE, None)
    assert [(s.name, s.level) for s in shim.records[0].verdict.signals] == [("usage-missing", "warning")]


@every_format
@both_ways
async def test_an_error_body_under_200_gets_its_true_status(fake, proxy, format, stream):
    upstream = await fake(Answer(b'{"error": {"code": 429, "message": "slow down"}}'))
    shim = await proxy(upstream)
    with pytest.raises(sdks.ERRORS, match="slow down"):
        await sdks.call(shim.url, format, stream)
    assert (shim.records[0].status, len(upstream.seen)) == (429, 3)


@every_format
@pytest.mark.parametrize("proper", [True, False], ids=["as its SDK expects", "as a gateway writes it"])
async def test_an_error_mid_stream_raises(fake, proxy, format, proper):
    def answer(ask):
        sloppy = b'data: {"id": "1", "error": "overloaded today"}\n\n'
        return [
            *opening(ask),
            ask.format.error_event(ask, Failure(503, "overloaded today")) if proper else sloppy,
        ]

    with pytest.raises(sdks.ERRORS, match="overloaded today"):
        await sdks.call((await proxy(await fake(Answer(answer)))).url, format, stream=True)


@every_format
async def test_a_stall_with_keep_alives_is_cancelled_and_recovered(fake, proxy, format):
    upstream = await fake(Answer(lambda ask: [ask.format.streaming.keep_alive, 0.05] * 500), HEALTHY)
    shim = await proxy(upstream, stall="400ms")
    assert (await sdks.call(shim.url, format, stream=True)).text == PROSE
    await upstream.seen[0].closed.wait()
    assert upstream.seen[0].cancelled


@every_format
async def test_a_stall_after_text_raises(fake, proxy, format):
    shim = await proxy(await fake(Answer(lambda ask: [*opening(ask), HANG])), stall="400ms")
    with pytest.raises(sdks.ERRORS, match="shim: stalled"):
        await sdks.call(shim.url, format, stream=True)


@every_format
@both_ways
async def test_reasoning_alone_raises(fake, proxy, format, stream):
    shim = await proxy(await fake(says(reasoning=PROSE)))
    with pytest.raises(sdks.ERRORS, match=r"only \d+ characters of reasoning"):
        await sdks.call(shim.url, format, stream)
