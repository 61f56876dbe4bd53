"""Claude's envelopes on Bedrock and Vertex, through the guard and their real clients."""

import asyncio
import json
from base64 import b64decode

import anthropic
import boto3
import pytest
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import ClientError, EventStreamError

from shim.wire import Failure, format_of, read_ask, read_reply
from shim.wire.framing.eventstream import Frame
from tests import sdks
from tests.builders import ARGUMENTS, PROSE, ask, body, request
from tests.claude_clouds import BEDROCK, CLOUDS
from tests.fake import HEALTHY, Answer, says

SESSION = boto3.Session("made-up", "made-up", region_name="us-east-1")
STREAMED = ask(BEDROCK, stream=True)
VERTEX = "/v1/projects/p/locations/r/publishers"
PROFILE = "arn:aws:bedrock:us-east-1:1:application-inference-profile/x7"


def frames(stream):
    return [event.raw for event in STREAMED.framing.splitter(STREAMED.framing).feed(stream)]


async def invoke(url, stream):
    """The message, or the events, that boto3 gives a program."""
    config = Config(signature_version=UNSIGNED, retries={"total_max_attempts": 1})
    client = SESSION.client("bedrock-runtime", endpoint_url=url, config=config)
    sent = {"modelId": "anthropic.claude-v2:1", "body": json.dumps(request(BEDROCK)[1])}

    def call():
        if not stream:
            return json.load(client.invoke_model(**sent)["body"])
        events = client.invoke_model_with_response_stream(**sent)["body"]
        return [json.loads(event["chunk"]["bytes"]) for event in events]

    try:
        return await asyncio.to_thread(call)
    finally:
        client.close()


@pytest.mark.parametrize(
    ("path", "model"),
    [
        ("/model/us.anthropic.claude-sonnet-4-v1%3A0/invoke", "us.anthropic.claude-sonnet-4-v1:0"),
        (f"/bedrock/model/{PROFILE.replace('/', '%2F')}/invoke-with-response-stream", PROFILE),
        (f"{VERTEX}/anthropic/models/claude-opus-4@20250514:streamRawPredict", "claude-opus-4@20250514"),
    ],
)
def test_the_path_names_the_model(path, model):
    asked = read_ask(path, {})
    other, sent = asked.format.with_model(path, {}, "claude-b")
    assert (asked.format.name, asked.model) == ("anthropic", model)
    assert (read_ask(other, {}).model, sent) == ("claude-b", {})


@pytest.mark.parametrize(
    ("path", "sent"),
    [
        ("/model/us.amazon.nova-pro-v1:0/invoke", {"messages": []}),
        ("/model/anthropic.claude-v2/invoke", {"prompt": "Human:"}),
        (f"/model/{PROFILE}/invoke", {"messages": [], "max_tokens": 9}),
        ("/model/anthropic.claude-v2/count-tokens", {"input": {}}),
        (f"{VERTEX}/anthropic/models/count-tokens:rawPredict", {"messages": [], "model": "m"}),
        (f"{VERTEX}/mistralai/models/large:rawPredict", {"messages": [], "model": "m"}),
    ],
)
async def test_what_is_not_a_message_to_claude_is_relayed_once(fake, proxy, http, path, sent):
    provider = await fake(Answer(b"{}", 503))
    engine = await proxy(provider)
    async with http.post(engine.url + path, json=sent) as response:
        assert (response.status, await response.read()) == (503, b"{}")
    assert (len(provider.seen), engine.records) == (1, [])


def test_another_vendors_model_has_no_format():
    assert format_of("/model/meta.llama3-2-1b-instruct-v1:0/invoke") is None


@pytest.mark.parametrize("cloud", CLOUDS)
@pytest.mark.parametrize("stream", [False, True])
async def test_an_empty_reply_is_retried(fake, proxy, cloud, stream):
    engine = await proxy(await fake(says(text=""), HEALTHY))
    assert (await sdks.call(engine.url, cloud, stream)).text == PROSE


async def test_a_stream_that_ends_early_raises_in_both_clients(fake, proxy):
    engine = await proxy(await fake(Answer(lambda asked: frames(body(asked, PROSE))[:5])))
    # Older releases raise a ValueError.
    with pytest.raises((anthropic.APIStatusError, ValueError), match="interrupted"):
        await sdks.call(engine.url, BEDROCK, stream=True)
    with pytest.raises(EventStreamError, match="interrupted"):
        await invoke(engine.url, stream=True)


async def test_boto3_is_told_of_a_reply_that_stays_empty(fake, proxy):
    engine = await proxy(await fake(says(text="")))
    with pytest.raises(ClientError, match="shim: empty") as raised:
        await invoke(engine.url, stream=False)
    assert raised.value.response["Error"]["Code"] == "ModelErrorException"  # which boto3 does not retry


async def test_both_clients_skip_keep_alives(fake):
    alive = STREAMED.framing.keep_alive
    provider = await fake(Answer(lambda asked: alive + alive.join(frames(body(asked, PROSE)))))
    assert (await sdks.call(provider.url, BEDROCK, stream=True)).text == PROSE
    assert len(await invoke(provider.url, stream=True)) == len(frames(body(STREAMED, PROSE)))


async def test_a_repair_keeps_a_chunks_other_fields(fake, proxy, post):
    def padded(asked):
        written = map(Frame.of, frames(body(asked, call=ARGUMENTS, claimed="tool_calls")))
        return [Frame(headers, payload[:-1] + b',"p":"abc"}').encode() for headers, payload in written]

    response = await post(await proxy(await fake(Answer(padded))), BEDROCK, stream=True, tools=True)

    ending = json.loads(Frame.of(frames(response.data)[-2]).payload)
    assert (json.loads(b64decode(ending["bytes"]))["delta"]["stop_reason"], ending["p"]) == (
        "tool_use",
        "abc",
    )


@pytest.mark.parametrize("status", [400, 429, 503])
def test_an_exception_frame_has_the_status_of_its_type(status):
    failure = read_reply(STREAMED, STREAMED.format.error_event(STREAMED, Failure(status, "no"))).failure
    assert (failure.status, failure.message) == (status, "no")
