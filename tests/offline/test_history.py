"""The simulator refuses a tool call with no result, and a result with no call."""

import pytest

from shim.offline.simulator import Simulator
from tests import builders, sdks
from tests.claude_clouds import CLOUDS
from tests.faults import rig

CHAT, RESPONSES, ANTHROPIC, GEMINI = builders.FORMATS
CONVERSE = "bedrock-converse"


def turn(format, step):
    """A step is "user", "call:ID,ID" or "result:ID,ID". Gives the items of the history that say so."""
    kind, _, listed = step.partition(":")
    ids = listed.split(",")
    role = "assistant" if kind == "call" else "user"
    if format in (CHAT, "ollama"):
        function = {"name": "f", "arguments": "{}" if format == CHAT else {}}
        calls = [{"id": id, "type": "function", "function": function} for id in ids]
        return {
            "user": [{"role": role, "content": "Go on."}],
            "call": [{"role": role, "tool_calls": calls}],
            "result": [{"role": "tool", "tool_call_id": id, "content": "ok"} for id in ids],
        }[kind]
    if format == RESPONSES:
        return {
            "user": [{"role": role, "content": "Go on."}],
            "call": [{"type": "function_call", "call_id": id, "name": "f", "arguments": "{}"} for id in ids],
            "result": [{"type": "function_call_output", "call_id": id, "output": "ok"} for id in ids],
        }[kind]
    if format == GEMINI:
        parts = {
            "user": [{"text": "Go on."}],
            "call": [{"functionCall": {"name": "f", "args": {}}} for _ in ids],
            "result": [{"functionResponse": {"name": "f", "response": {}}} for _ in ids],
        }
        return [{"role": role.replace("assistant", "model"), "parts": parts[kind]}]
    if format == CONVERSE:
        blocks = {
            "user": [{"text": "Go on."}],
            "call": [{"toolUse": {"toolUseId": id, "name": "f", "input": {}}} for id in ids],
            "result": [{"toolResult": {"toolUseId": id, "content": [{"text": "ok"}]}} for id in ids],
        }
    else:
        blocks = {
            "user": [{"type": "text", "text": "Go on."}],
            "call": [{"type": "tool_use", "id": id, "name": "f", "input": {}} for id in ids],
            "result": [{"type": "tool_result", "tool_use_id": id, "content": "ok"} for id in ids],
        }
    return [{"role": role, "content": blocks[kind]}]


def history(format, steps, *more):
    key = {RESPONSES: "input", GEMINI: "contents"}.get(format, "messages")
    return {key: [*(item for step in steps.split() for item in turn(format, step)), *more]}


async def refusal(format, steps, *more, **options):
    reply = await rig.answer(Simulator(), rig.request(format, **history(format, steps, *more), **options))
    return reply.failure and reply.failure.message


CLAUDES = (
    "messages.1: `tool_use` ids were found without `tool_result` blocks immediately after: a.",
    "messages.1.content.0: unexpected `tool_use_id` found in `tool_result` blocks: a.",
)
WORDS = {
    CHAT: ("did not have response messages: a", "must be a response to a preceeding message"),
    RESPONSES: ("No tool output found for function call a.", "function call output with call_id a."),
    ANTHROPIC: CLAUDES,
    GEMINI: ("number of function response parts is equal", "comes immediately after a function call turn"),
    CONVERSE: ("at messages.2.content for the following Ids: a", "exceeds the number of toolUse blocks"),
    **dict.fromkeys(CLOUDS, CLAUDES),
}


@pytest.mark.parametrize("format", WORDS)
async def test_each_sdk_raises_its_providers_words(proxy, fake, format):
    engine = await proxy(await fake(), observe=True)
    engine.play(None, Simulator())
    for stream in (False, True):
        for steps, words in zip(["user call:a user", "user result:a"], WORDS[format], strict=True):
            with pytest.raises(sdks.ERRORS) as raised:
                await sdks.call(engine.url, format, stream, **history(format, steps))
            assert words in str(raised.value)
        got = await sdks.call(engine.url, format, stream, **history(format, "user call:a result:a"))
        assert got.ending == "stop"
    assert [record.status for record in engine.records[:2]] == [400, 400]


@pytest.mark.parametrize(
    ("steps", "refused_by"),
    [
        ("user call:a,b result:b,a user", []),
        ("user call:a,b result:a result:b", []),
        ("user call:a result:a call:a result:a", []),
        ("user call:a,b result:a", [CHAT, RESPONSES, ANTHROPIC, GEMINI, CONVERSE]),
        ("user call:a result:b", [CHAT, RESPONSES, ANTHROPIC, CONVERSE]),
        ("user call:a result:a call:a user", [CHAT, ANTHROPIC, GEMINI, CONVERSE]),
        ("user call:a", [CHAT, RESPONSES, ANTHROPIC]),
        ("user call:a user result:a", [CHAT]),
        ("user call:a call:b result:a,b", [CHAT]),
    ],
)
async def test_each_format_has_its_own_rule(steps, refused_by):
    formats = [CHAT, RESPONSES, ANTHROPIC, GEMINI, CONVERSE, "ollama"]
    assert [format for format in formats if await refusal(format, steps)] == refused_by


@pytest.mark.parametrize(
    ("format", "steps", "more", "options"),
    [
        (RESPONSES, "result:a", [], {"previous_response_id": "resp_1"}),
        (RESPONSES, "result:a", [], {"conversation": "conv_1"}),
        (RESPONSES, "user call:a", [{"type": "item_reference", "id": "fco_1"}], {}),
        (RESPONSES, "user", [{"type": "tool_search_call", "call_id": "a", "execution": "server"}], {}),
        (ANTHROPIC, "user", [{"role": "assistant", "content": [{"type": "server_tool_use", "id": "a"}]}], {}),
        (ANTHROPIC, "result:a", [{"role": "assistant", "content": [{"type": "compaction"}]}], {}),
        (CHAT, "user", [{"role": "function", "name": "f", "content": "ok"}], {}),
        (CHAT, "user call:a user", [], {"host": "localhost:11434"}),
        (CHAT, "user call:a user", [], {"host": "openrouter.ai"}),
    ],
)
async def test_what_the_provider_may_accept_is_answered(format, steps, more, options):
    assert await refusal(format, steps, *more, **options) is None


@pytest.mark.parametrize(
    ("format", "host"),
    [
        (CHAT, "api.openai.com"),
        (CHAT, "mine.openai.azure.com"),
        (ANTHROPIC, "api.anthropic.com"),
        (GEMINI, "generativelanguage.googleapis.com"),
        (CONVERSE, "bedrock-runtime.us-east-1.amazonaws.com"),
    ],
)
async def test_a_formats_own_host_refuses(format, host):
    assert WORDS[format][0] in await refusal(format, "user call:a user", host=host)
