"""An answer in a shape that no reader knows passes untouched, with a warning."""

import pytest

from shim.wire.jsonish import dumps
from tests.builders import FORMATS, PROSE, ask
from tests.fake import Answer

STREAMS = {
    "claude-2": lambda text: {"completion": text, "stop_reason": None, "stop": None},
    "completions": lambda text: {"type": "completion", "id": "compl_1", "completion": text},
    "llama": lambda text: {"generation": text, "stop_reason": None},
    "hugging-face": lambda text: {"token": {"id": 1, "text": text}, "generated_text": None},
}


def in_a_message(*blocks):
    return {"status": "completed", "output": [{"type": "message", "content": list(blocks)}]}


def wholes(value):
    chat = {"finish_reason": "stop"}
    gemini = {"finishReason": "STOP"}
    converse = {"stopReason": "end_turn"}
    return [
        ("openai-chat", {"choices": [chat | {"message": {"content": value}}]}),
        ("openai-chat", {"choices": [chat | {"message": {"content": None, "json": value}}]}),
        ("openai-responses", in_a_message({"type": "output_text", "text": value})),
        ("openai-responses", in_a_message({"type": "output_value", "value": value})),
        ("anthropic", {"stop_reason": "end_turn", "content": value}),
        ("anthropic", {"stop_reason": "end_turn", "content": [{"type": "text", "text": value}]}),
        ("gemini", {"candidates": [gemini | {"content": {"parts": [{"text": value}]}}]}),
        ("bedrock-converse", converse | {"output": {"message": {"content": [{"text": value}]}}}),
        ("ollama", {"done": True, "done_reason": "stop", "message": {"content": value}}),
    ]


def check_untouched(shim, provider):
    verdict = shim.records[-1].verdict
    assert (verdict.kind, verdict.has("unread-content")) == ("ok", True)
    assert len(provider.seen) == len(shim.records)


@pytest.mark.parametrize("value", [{"boat": "Petrel", "metres": 9}, [1, 2], 42])
async def test_a_value_where_text_belongs(proxy, fake, post, value):
    provider = await fake(*[Answer(dumps(body)) for _, body in wholes(value)])
    shim = await proxy(provider)
    for format, body in wholes(value):
        assert (await post(shim, format, wants_json=True)).data == dumps(body)
        check_untouched(shim, provider)


@pytest.mark.parametrize("format", [*FORMATS, "anthropic-bedrock", "bedrock-converse"])
async def test_a_whole_stream(proxy, fake, post, format):
    framing = ask(format, stream=True).framing
    bodies = []
    for frame in STREAMS.values():
        for words in (["Yes"], PROSE.split()):
            bodies.append(framing.body([(frame(f" {word}"), "") for word in words]))
    provider = await fake(*[Answer(body, headers={"Content-Type": framing.content_type}) for body in bodies])
    shim = await proxy(provider)
    for body in bodies:
        assert (await post(shim, format, stream=True)).data == body
        check_untouched(shim, provider)
