"""Replies that a careless repair would spoil."""

import json

import anthropic
import pytest

from shim.wire import read_reply
from shim.wire.framing import SSE
from shim.wire.jsonish import dumps, in_ascii
from tests import sdks
from tests.builders import ARGUMENTS, FORMATS, PROSE, ask, body, request
from tests.fake import HANG, Answer

AS_SSE = {"Content-Type": "text/event-stream"}
CALL = {"type": "tool_use", "id": "toolu_1", "name": "write_file", "input": {}}
FALLBACK = {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}}
GUARDRAIL = {"amazon-bedrock-guardrailAction": "INTERVENED"}


def sse(*events):
    return SSE.body([(event, event["type"]) for event in events])


def block(index, start, *deltas, incomplete=False):
    yield {"type": "content_block_start", "index": index, "content_block": start}
    for delta in deltas:
        yield {"type": "content_block_delta", "index": index, "delta": delta}
    yield {"type": "content_block_stop", "index": index, "incomplete": incomplete}


def call(index, text, **how):
    return block(index, CALL, {"type": "input_json_delta", "partial_json": text}, **how)


def prose(index, text, **how):
    return block(index, {"type": "text", "text": ""}, {"type": "text_delta", "text": text}, **how)


def message(reason, *events):
    usage = {"input_tokens": 20, "output_tokens": 40}
    start = {"id": "msg_1", "role": "assistant", "content": [], "usage": usage}
    ending = {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    return [{"type": "message_start", "message": start}, *events, ending, {"type": "message_stop"}]


@pytest.mark.parametrize("begun", [call, prose])
async def test_a_fallback_model_takes_the_index_of_an_incomplete_block(proxy, fake, post, begun):
    sdks.need_current()
    dropped = begun(1, '{"path": "no', incomplete=True)
    sent = sse(*message("tool_use", *prose(0, "Saving."), *dropped, *block(1, FALLBACK), *call(2, ARGUMENTS)))
    provider = await fake(Answer(sent, headers=AS_SSE))
    shim = await proxy(provider)
    assert (await post(shim, "anthropic", stream=True, tools=True)).data == sent
    assert (shim.records[0].verdict.kind, len(provider.seen)) == ("ok", 1)
    kept = ["text", "fallback", "tool_use"]
    async with anthropic.AsyncAnthropic(base_url=shim.url, api_key="made-up") as client:
        asked = {"model": "m", "max_tokens": 500, "messages": [{"role": "user", "content": "Save it."}]}
        async with client.beta.messages.stream(**asked) as stream:
            assert [block.type for block in (await stream.get_final_message()).content] == kept
        assert [block.type for block in (await client.beta.messages.create(**asked)).content] == kept


async def test_an_incomplete_block_that_nothing_replaces_is_a_cut(proxy, fake, post):
    sent = sse(*message("tool_use", *call(0, '{"path": "no', incomplete=True)))
    shim = await proxy(await fake(Answer(sent, headers=AS_SSE)))
    await post(shim, "anthropic", stream=True, tools=True)
    assert shim.records[0].verdict.kind == "truncated"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("format", [*FORMATS, "ollama"])
async def test_a_rewritten_frame_keeps_its_escapes(proxy, fake, post, format, stream):
    verse = json.dumps({"path": "é\u2028🌊", "text": "\x85\u2029"}, ensure_ascii=False)
    fenced = f"```json\n{verse}\n```"
    answers = Answer(lambda ask: in_ascii(body(ask, fenced))), Answer(lambda ask: body(ask, fenced))
    shim = await proxy(await fake(*answers))
    escaped = (await post(shim, format, stream, wants_json=True)).data
    plain = (await post(shim, format, stream, wants_json=True)).data
    assert escaped.isascii()
    for data in (escaped, plain):
        assert len(data.decode().splitlines()) == len(data.splitlines())
        assert read_reply(ask(format, stream), data).text == verse


@pytest.mark.parametrize("status", ["queued", "in_progress"])
async def test_a_job_that_goes_on_gets_no_ending(proxy, fake, post, status):
    job = {"id": "resp_7", "status": status, "output": []}
    shim = await proxy(await fake(Answer(dumps(job))))
    data = (await post(shim, "openai-responses", stream=True, background=True)).data
    events = [json.loads(line[6:]) for line in data.splitlines() if line.startswith(b"data: ")]
    assert events[-1]["type"] == f"response.{status}"
    assert {(event["response"]["id"], event["response"]["status"]) for event in events} == {
        ("resp_7", status)
    }


@pytest.mark.parametrize("options", [{}, {"hold": "full"}])
async def test_a_jobs_id_is_not_held(proxy, fake, http, options):
    created = sse({"type": "response.created", "response": {"id": "resp_7", "status": "queued"}})
    shim = await proxy(await fake(Answer([created, HANG], headers=AS_SSE)), **options)
    path, asked = request("openai-responses", stream=True, background=True)
    async with http.post(shim.url + path, json=asked) as response:
        assert await response.content.readexactly(len(created)) == created


@pytest.mark.parametrize("at", [0, 2, -2, -1, None])
async def test_a_guardrail_is_a_refusal_whichever_event_tells(proxy, fake, post, at):
    events = message("end_turn", *prose(0, PROSE))
    if at is None:
        events.append(GUARDRAIL)
    else:
        events[at] |= GUARDRAIL
    framing = ask("anthropic-bedrock", stream=True).framing
    sent = framing.body([(event, "") for event in events])
    provider = await fake(Answer(sent, headers={"Content-Type": framing.content_type}))
    shim = await proxy(provider)
    forced = {"tools": True, "tool_choice": {"type": "any"}}
    assert (await post(shim, "anthropic-bedrock", stream=True, **forced)).data == sent
    assert (shim.records[0].verdict.kind, len(provider.seen)) == ("refused", 1)


@pytest.mark.parametrize(("action", "kind"), [("INTERVENED", "refused"), ("NONE", "ok")])
@pytest.mark.parametrize("format", ["anthropic-bedrock", "openai-chat"])
async def test_a_guardrail_in_a_whole_reply(proxy, fake, post, format, action, kind):
    sent = dumps(json.loads(body(ask(format), PROSE)) | {"amazon-bedrock-guardrailAction": action})
    shim = await proxy(await fake(Answer(sent)))
    assert (await post(shim, format)).data == sent
    assert shim.records[0].verdict.kind == kind
