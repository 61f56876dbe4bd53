"""Bedrock's Converse: what is particular to it, and its binary bodies in files."""

import base64
import json

import pytest
from botocore.exceptions import ClientError, EventStreamError

import shim
from shim.offline.replay import Replay
from shim.pages.calls import bodies_of
from shim.records.captures import from_har, from_vcr
from shim.records.exchanges import from_json
from shim.records.redaction import Redactor
from shim.wire import dumps, format_of, read_ask, read_reply
from shim.wire.binary import with_text
from shim.wire.framing import EVENT_STREAM
from tests import builders, sdks
from tests.builders import PROSE
from tests.fake import Answer, says
from tests.wire.test_eventstream import event, flipped, frame, header, split

FORMAT = "bedrock-converse"
PATH, BODY = builders.request(FORMAT, stream=True, tools=True)
URL = f"https://bedrock.test{PATH}"
ARN = "arn:aws:bedrock:us-east-1:1:inference-profile/us.amazon.nova-lite-v1:0"
ESCAPED = "arn%3Aaws%3Abedrock%3Aus-east-1%3A1%3Ainference-profile%2Fus.amazon.nova-lite-v1%3A0"
KEY = "Zq8vK2mXw4Rt7LpB9cNd5HyJ"


def sent(name, **payload):
    return event(name.encode(), json.dumps(payload).encode())


def delta(index=0, **fields):
    return sent("contentBlockDelta", contentBlockIndex=index, delta=fields, p="abc")


def opens(index=0, **fields):
    return sent("contentBlockStart", contentBlockIndex=index, start=fields)


def ends(reason="end_turn"):
    usage = {"inputTokens": 9, "outputTokens": 40}
    return sent("messageStop", stopReason=reason) + sent("metadata", usage=usage)


START = sent("messageStart", role="assistant")
TEXT = START + delta(text=PROSE[:50]) + delta(text=PROSE[50:])
CALL = START + opens(toolUse={"name": "write_file", "toolUseId": "t1"})
SOUND = TEXT + ends()
THROTTLED = EVENT_STREAM.error({"message": "Slow down"}, "throttlingException", False)


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (SOUND, "ok"),
        (TEXT + sent("somethingNew", a=1) + ends(), "ok"),
        (TEXT + sent("messageStop", stopReason="end_turn"), "ok"),
        (START + delta(hologram={"frames": "AAAA"}) + ends(), "ok"),
        (START + ends("stop_sequence"), "empty"),
        (START + ends(), "empty"),
        (TEXT, "interrupted"),
        (TEXT[:-9], "interrupted"),
        (TEXT + ends("max_tokens"), "truncated"),
        (TEXT + ends("guardrail_intervened"), "refused"),
        (TEXT + ends("malformed_tool_use"), "error"),
        (TEXT + THROTTLED, "error"),
        (flipped(TEXT, -1) + ends(), "malformed"),
        (TEXT + SOUND, "malformed"),
        (CALL + delta(toolUse={"input": '{"path": "no'}) + ends("tool_use"), "truncated"),
        (START + delta(toolUse={"input": "{}"}) + ends("tool_use"), "malformed"),
    ],
    ids=lambda value: value if type(value) is str else "",
)
def test_a_stream_gets_its_verdict(body, kind):
    assert shim.classify(URL, BODY, body).kind == kind


@pytest.mark.parametrize("model", [ARN, ESCAPED])
def test_a_model_may_be_an_arn(model):
    path = f"/gateway/model/{model}/converse"
    format = format_of(path)
    assert read_ask(path, BODY).model == ARN
    assert format.endpoint(path) == f"/model/{model}/converse"
    assert format.with_model(path, {}, "a/b:0") == ("/gateway/model/a%2Fb%3A0/converse", {})
    assert format_of("/chat/converse") is None


def test_signatures_and_the_providers_tools_survive_a_change_of_framing():
    hosted = {"name": "run", "toolUseId": "t1", "type": "server_tool_use"}
    stream = START + delta(reasoningContent={"text": "Hm."}) + delta(reasoningContent={"signature": "s"})
    stream += opens(1, toolUse=hosted) + delta(1, toolUse={"input": '{"a":1}'})
    stream += opens(2, toolResult={"toolUseId": "t1"}) + delta(2, toolResult=[{"text": "2"}])
    reply = read_reply(read_ask(URL, BODY), stream + delta(3, text="Two.") + ends())
    whole = builders.ask(FORMAT)
    assert reply.calls == []
    assert json.loads(whole.format.write(whole, reply))["output"]["message"]["content"] == [
        {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": "s"}}},
        {"toolUse": hosted | {"input": {"a": 1}}},
        {"toolResult": {"toolUseId": "t1", "content": [{"text": "2"}]}},
        {"text": "Two."},
    ]


def test_a_history_is_read_as_turns_calls_and_results():
    turns = [
        {"role": "user", "content": [{"guardContent": {"text": {"text": "Go"}}}, {"cachePoint": {}}]},
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": "t1", "name": "f", "input": {}}}]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": "t1", "content": [{"json": {"a": 1}}]}}]},
    ]
    messages = read_ask(URL, {"system": [{"text": "Be brief"}], "messages": turns}).messages
    assert [(m.role, m.text, [call.id for call in m.calls], m.call_id) for m in messages] == [
        ("system", "Be brief", [], ""),
        ("user", "Go", [], ""),
        ("assistant", "", ["t1"], ""),
        ("tool", '{"a":1}', [], "t1"),
    ]


async def test_boto3_is_spared_a_failure_before_the_text_and_raises_on_one_after(proxy, fake):
    upstream = await fake(Answer(START + THROTTLED), Answer(EVENT_STREAM.keep_alive + SOUND), Answer(TEXT))
    engine = await proxy(upstream)
    assert (await sdks.call(engine.url, FORMAT, stream=True)).text == PROSE
    with pytest.raises(EventStreamError, match="shim: interrupted"):
        await sdks.call(engine.url, FORMAT, stream=True)


async def test_boto3_does_not_retry_a_verdict_that_the_guard_has_confirmed(proxy, fake):
    upstream = await fake(says(text=""))
    engine = await proxy(upstream, attempts=2)
    with pytest.raises(ClientError, match=r"ModelErrorException.*: shim: empty") as raised:
        await sdks.call(engine.url, FORMAT, retries=2)
    assert (
        raised.value.response["ResponseMetadata"]["HTTPHeaders"]["x-amzn-errortype"] == "ModelErrorException"
    )
    assert len(upstream.seen) == 2


@pytest.mark.parametrize(("tool", "repeatable"), [("nova_code_interpreter", False), ("nova_grounding", True)])
def test_a_call_that_may_run_code_is_not_repeatable(tool, repeatable):
    assert read_ask(URL, {"toolConfig": {"tools": [{"systemTool": {"name": tool}}]}}).repeatable == repeatable


async def test_a_recording_is_redacted_shown_and_replayed(proxy, fake, http, tmp_path):
    leaky = TEXT + delta(text=f" {KEY[:7]}") + delta(text=KEY[7:14]) + delta(text=f"{KEY[14:]}.") + ends()
    engine = await proxy(await fake(Answer(leaky)), record=tmp_path / "calls.jsonl")
    async with http.post(
        engine.url + PATH, json=BODY, headers={"Authorization": f"Bearer {KEY}"}
    ) as response:
        assert await response.read() == leaky
    [record] = engine.records
    line = json.loads(dumps(record))
    assert "body" not in line["response"]
    assert base64.b64decode(line["response"]["body_base64"]).startswith(TEXT)
    assert dict(bodies_of(record))["Response"].startswith('messageStart {"role":"assistant"}\n')
    assert not record.without_bodies().has_bodies
    engine.play(None, Replay([from_json(line, "x")]))
    for stream in (True, False):
        assert (await sdks.call(engine.url, FORMAT, stream, tools=True)).text == f"{PROSE} [redacted]."


def test_keys_leave_packed_events_headers_and_cut_frames():
    def packed(text):
        return {"bytes": base64.b64encode(json.dumps({"text": text}).encode()).decode()}

    error = frame(header(b":message-type", 7, b"error") + header(b":error-message", 7, KEY.encode()), b"")
    body = EVENT_STREAM.frame(packed(f"a {KEY}"), "chunk") + error + delta(text=KEY)[:-6]
    clean = with_text(body, Redactor([KEY]).body)
    assert KEY.encode() not in clean
    assert split(clean) == [
        ("chunk", packed("a [redacted]"), ""),
        ("error", {"error": {"message": "[redacted]", "type": "error"}}, ""),
        ("", None, "cut"),
    ]


def test_other_tools_captures_keep_the_bytes():
    def har(**content):
        return from_har({"request": {"url": URL}, "response": {"status": 200, "content": content}})

    vcr = from_vcr(
        {"request": {"uri": URL}, "response": {"status": {"code": 200}, "body": {"string": SOUND}}}
    )
    assert vcr.response.body == SOUND
    assert har(text=base64.b64encode(SOUND).decode(), encoding="base64").response.body == SOUND
    assert har(text=SOUND.decode("latin-1")).response.body == SOUND
    with pytest.raises(ValueError, match="saved as text"):
        har(text=SOUND.decode(errors="replace"))


@pytest.mark.parametrize(
    ("response", "why"),
    [({"body_base64": "no!"}, "not valid base64"), ({"body_base64": "AA==", "body": "x"}, "both")],
)
def test_a_bad_binary_body_is_named(response, why):
    with pytest.raises(ValueError, match=why):
        from_json({"request": {"url": URL}, "response": response}, "x")
