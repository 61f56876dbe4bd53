"""Writes a reply in Converse."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from shim.wire.format import Ask
from shim.wire.jsonish import Json, as_text, complete_members, obj, objs
from shim.wire.model import Part, Reply
from shim.wire.writing import pieces

_WRITTEN_ANEW = ("output", "stopReason", "usage")
_WITH_THE_ENDING = ("stopReason", "additionalModelResponseFields")


class Named(NamedTuple):
    """An event, whose payload does not say what it is."""

    name: str
    payload: Json


def whole(ask: Ask, reply: Reply) -> Json:
    message = {"role": "assistant", "content": [_block(part) for part in reply.parts]}
    return {"output": {"message": message}, **_fields(reply)}


def events(ask: Ask, reply: Reply) -> Iterator[Named]:
    yield Named("messageStart", {"role": "assistant"})
    for index, part in enumerate(reply.parts):
        place = {"contentBlockIndex": index}
        start, deltas = _streamed(part)
        if start:
            yield Named("contentBlockStart", {**place, "start": start})
        for delta in deltas:
            yield Named("contentBlockDelta", {**place, "delta": delta})
        yield Named("contentBlockStop", place)
    fields = _fields(reply)
    yield Named("messageStop", {key: fields.pop(key) for key in _WITH_THE_ENDING if key in fields})
    yield Named("metadata", fields)


def _fields(reply: Reply) -> Json:
    kept = {key: value for key, value in reply.envelope.items() if key not in _WRITTEN_ANEW}
    fields = {"stopReason": reply.claimed, "metrics": {"latencyMs": 0}, **kept}
    if usage := reply.usage:
        counts = {"inputTokens": usage.input, "outputTokens": usage.output, "totalTokens": usage.total}
        fields["usage"] = usage.native or counts
    return fields


def _block(part: Part) -> Json:
    if part.kind in ("text", "refusal"):
        if cited := obj(part.native.get("citationsContent")):
            return {"citationsContent": {**cited, "content": [{"text": part.text}]}}
        return {"text": part.text}
    if part.kind == "reasoning":
        thought = obj(part.native.get("reasoningContent"))
        if "redactedContent" not in thought:
            thought = {"reasoningText": {**obj(thought.get("reasoningText")), "text": part.text}}
        return {"reasoningContent": thought}
    if part.kind == "call" or (part.text and "toolUse" in part.native):
        call = {**obj(part.native.get("toolUse")), "toolUseId": part.id, "name": part.name}
        return {"toolUse": {**call, "input": complete_members(part.text)}}
    return part.native


def _streamed(part: Part) -> tuple[Json | None, list[Json]]:
    """A block's opening, if its kind has one, and its deltas."""
    block = _block(part)
    if part.kind in ("text", "refusal"):
        texts: list[Json] = [{"text": piece} for piece in pieces(part.text) or [""]]
        citations = objs(obj(block.get("citationsContent")).get("citations"))
        return None, texts + [{"citation": citation} for citation in citations]
    if part.kind == "reasoning":
        return None, [{"reasoningContent": piece} for piece in _thoughts(block["reasoningContent"])]
    if call := obj(block.get("toolUse")):
        text = part.text or as_text(call.get("input"))
        return {"toolUse": _without(call, "input")}, [{"toolUse": {"input": p}} for p in pieces(text)]
    if result := obj(block.get("toolResult")):
        return {"toolResult": _without(result, "content")}, [{"toolResult": objs(result.get("content"))}]
    return None, [block]


def _thoughts(thought: Json) -> Iterator[Json]:
    if "redactedContent" in thought:
        yield thought
        return
    for piece in pieces(thought["reasoningText"]["text"]):
        yield {"text": piece}
    if signature := thought["reasoningText"].get("signature"):
        yield {"signature": signature}


def _without(fields: Json, key: str) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name != key}
