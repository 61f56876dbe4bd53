"""Budgets count every token that a provider reports. Limits are judged by the reply's own."""

import pytest

from shim.state.bounds import tokens_of
from shim.wire import read_reply
from shim.wire.jsonish import dumps
from tests.builders import ask


def counts(input, output, type="message", **more):
    return {"type": type, "input_tokens": input, "output_tokens": output, **more}


def claude(*iterations):
    return "anthropic", {"content": [], "usage": counts(20, 9, iterations=iterations)}


def gemini(**more):
    return "gemini", {"usageMetadata": {"promptTokenCount": 20, "candidatesTokenCount": 9, **more}}


def chat(total):
    usage = {"prompt_tokens": 20, "completion_tokens": 9, "total_tokens": total}
    return "openai-chat", {"choices": [], "usage": usage}


CONVERSE = {"output": {}, "usage": {"inputTokens": 20, "outputTokens": 9, "totalTokens": 99}}


@pytest.mark.parametrize(
    ("format", "body", "spent"),
    [
        (*claude(counts(12, 4), counts(8, 5)), (20, 9)),
        (*claude(counts(400, 50, "compaction", cache_read_input_tokens=100), counts(20, 9)), (520, 59)),
        (*claude(counts(400, 50, "advisor_message")), (420, 59)),
        (*claude(counts(18, 30), counts(20, 9, "fallback_message")), (38, 39)),
        (*gemini(toolUsePromptTokenCount=500, totalTokenCount=529), (520, 9)),
        (*gemini(totalTokenCount=99), (20, 79)),
        (*chat(99), (20, 79)),
        (*chat(0), (20, 9)),
        ("openai-responses", {"output": [], "usage": counts(20, 9, total_tokens=99)}, (20, 79)),
        ("bedrock-converse", CONVERSE, (20, 79)),
    ],
)
def test_what_is_spent(format, body, spent):
    asked = ask(format)
    reply = read_reply(asked, dumps(body))
    tokens = tokens_of(asked, reply)
    assert (tokens.input, tokens.output) == spent
    assert (reply.usage.input, reply.usage.output) == (20, 9)
