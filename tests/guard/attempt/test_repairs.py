"""Healthy traffic stays byte for byte, and quirks are repaired so that real SDKs read them right."""

import json

import pytest
from yarl import URL

from shim.wire import read_ask, read_reply
from tests import sdks
from tests.builders import ARGUMENTS, FORMATS, PROSE, ask, body, cases
from tests.fake import Answer, says

CASES = {id: case for id, case in cases().items() if case["expect"]["kind"][0] == "ok"}
NORTH, SOUTH = (("get_rainfall", {"field": field, "days": 7}) for field in ("north", "south"))
# What the SDK must end up with, for each case that needs an edit.
MENDED = {
    "tool-call-labelled-stop": {"calls": [NORTH], "ending": "tool_calls"},
    "failure-as-unknown-finish-reason--end-turn": {"ending": "stop"},
    "finish-reason-before-end": {"ending": "stop", "output_tokens": 115},
    "duplicate-finish-chunks": {"calls": [NORTH], "ending": "tool_calls", "output_tokens": 16},
    "wrong-body-envelope": {"ending": "stop"},
    "wrong-body-envelope--data-wrapper": {"ending": "stop"},
    "broken-sse-framing": {"ending": "stop"},
    "parallel-calls-share-or-lack-index": {"calls": [NORTH, SOUTH]},
    "tool-index-not-zero-based": {"calls": [NORTH], "text": "I will check the gauge."},
    "tool-call-id-empty-or-missing": {"calls": [NORTH]},
    "tool-identity-blank-or-repeated-in-deltas": {"ids": ["call_6270b8a8c2d888c8"]},
    "arguments-wrongly-encoded": {"calls": [NORTH]},
    "responses-completed-with-empty-output": {"ending": "stop"},
    "stream-block-references-inconsistent": {"calls": [NORTH]},
    "json-mode-ignored--fenced": {"ending": "stop"},
}
NOT_OK = ["cumulative-or-replayed-deltas", "one-answer-split-across-choices"]  # either label is right


def recorded(case):
    return Answer(
        case["response"]["body"].encode(), headers={"Content-Type": case["response"]["content_type"]}
    )


def chat(*deltas, finish="tool_calls"):
    chunks = [{"index": 0, "delta": delta} for delta in ({"role": "assistant"}, *deltas)]
    chunks.append({"index": 0, "delta": {}, "finish_reason": finish})
    head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "novel": 10**30}
    events = [b"data: " + json.dumps(head | {"choices": [chunk]}).encode() + b"\n\n" for chunk in chunks]
    return Answer([*events, b"data: [DONE]\n\n"], headers={"Content-Type": "text/event-stream"})


def fragment(arguments, name=None, **fields):
    return {
        "tool_calls": [{"function": {"arguments": arguments} | ({"name": name} if name else {}), **fields}]
    }


@pytest.mark.parametrize("hold", ["first", "calls", "full"])
async def test_healthy_cases_arrive_byte_for_byte(fake, proxy, http, hold):
    healthy = [case for id, case in CASES.items() if id not in MENDED and id not in NOT_OK]
    shim = await proxy(await fake(*map(recorded, healthy)), hold=hold)
    for case in healthy:
        async with http.post(
            shim.url + URL(case["request"]["url"]).path_qs, json=case["request"]["body"]
        ) as got:
            assert await got.read() == case["response"]["body"].encode(), case["id"]
    assert {record.action for record in shim.records} == {"forwarded"}


@pytest.mark.parametrize("id", MENDED)
async def test_the_sdk_reads_a_repaired_quirk(fake, proxy, id):
    case = CASES[id]
    asked = read_ask(case["request"]["url"], case["request"]["body"])
    shim = await proxy(await fake(recorded(case)))
    got = await sdks.call(shim.url, asked.format.name, asked.stream, body=asked.body)
    text = read_reply(asked, case["response"]["body"].encode()).text
    assert got.text == text.removeprefix("```json\n").removesuffix("\n```")
    assert {name: getattr(got, name) for name in MENDED[id]} == MENDED[id]
    assert all(got.ids) and len(set(got.ids)) == len(got.calls)
    assert [(record.action, len(record.attempts)) for record in shim.records] == [("repaired", 1)]


@pytest.mark.parametrize(
    "deltas",
    [
        [fragment('{"a": 1}', "f", id="x"), fragment('{"a": 2}', "f", id="y")],
        [fragment('{"a": 1}', "f", index=0), fragment('{"a": 2}', "f", index=0)],
        [fragment('{"a": 1}', "f", id="x", index=0), fragment('{"a": 2}', "f", id="x", index=1)],
        [fragment({"a": 1}, "f", id="x", index=3), fragment('"{\\"a\\": 2}"', "f", id="y", index=7)],
        [
            fragment('{"a"', "f", id="x", index=0),
            fragment('{"a"', "f", id="y", index=1),
            fragment(": 1}", "f", id="x", index=0),
            fragment(": 2}", id="new-each-time", index=1),
        ],
    ],
    ids=["no index", "no id", "one id", "encodings", "interleaved"],
)
async def test_two_calls_stay_two_calls(fake, proxy, deltas):
    got = await sdks.call((await proxy(await fake(chat(*deltas)))).url, "openai-chat", stream=True)
    assert (got.calls, len(set(got.ids))) == ([("f", {"a": 1}), ("f", {"a": 2})], 2)


async def test_an_edit_keeps_unknown_fields(fake, proxy, post):
    shim = await proxy(
        await fake(chat(fragment("{}", "f", id="x", index=4, signature="é\ud83c"), finish="stop"))
    )
    chunks = [json.loads(line[6:]) for line in (await post(shim, stream=True)).data.split(b"\n\n")[:-2]]
    assert {chunk["novel"] for chunk in chunks} == {10**30}
    assert chunks[1]["choices"][0]["delta"]["tool_calls"][0]["signature"] == "é\ud83c"


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("stream", [False, True])
async def test_a_fence_and_the_wrong_envelope_are_removed(fake, proxy, format, stream):
    other = Answer(body(ask(format, not stream), text=PROSE))
    shim = await proxy(await fake(says(text=f"\n```json\n{ARGUMENTS}\n```"), other))
    assert (await sdks.call(shim.url, format, stream, wants_json=True)).text == ARGUMENTS
    assert (await sdks.call(shim.url, format, stream)).text == PROSE


@pytest.mark.parametrize("format", FORMATS[:3])
async def test_double_encoded_arguments_after_live_text(fake, proxy, format):
    shim = await proxy(await fake(says(text="Writing.", call=json.dumps(ARGUMENTS))))
    got = await sdks.call(shim.url, format, stream=True, tools=True)
    assert (got.text, got.calls) == ("Writing.", [("write_file", json.loads(ARGUMENTS))])


async def test_a_gateways_stop_does_not_bury_the_models_length(fake, proxy):
    answer = chat({"content": "Plant wh"}, finish="length")
    answer.steps.insert(-1, answer.steps[-2].replace(b"length", b"stop"))
    assert (
        await sdks.call((await proxy(await fake(answer))).url, "openai-chat", stream=True)
    ).ending == "length"


async def test_a_gemini_array_is_relabelled_or_ended_with_an_error(fake, proxy, http):
    asked = read_ask("/m:streamGenerateContent", {})
    whole = body(asked, text=PROSE, tokens=24)
    shim = await proxy(await fake(Answer(whole), Answer(whole[:400])))
    request = {"contents": [], "generationConfig": {"maxOutputTokens": 24}}
    url = f"{shim.url}/v1/models/m:streamGenerateContent"
    assert (await (await http.post(url, json=request)).json())[-1]["candidates"][0][
        "finishReason"
    ] == "MAX_TOKENS"
    assert (await (await http.post(url, json=request)).json())[-1]["error"]["code"] == 502
