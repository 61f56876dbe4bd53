"""Writes a reply in Gemini's generateContent."""

from collections.abc import Iterator
from typing import Any

from shim.wire.format import Ask
from shim.wire.jsonish import Json, complete_members, obj
from shim.wire.model import Part, Reply
from shim.wire.writing import pieces


def whole(ask: Ask, reply: Reply) -> Json:
    return _frame(ask, reply, [_written_part(part) for part in reply.parts], last=True)


def events(ask: Ask, reply: Reply) -> Iterator[Any]:
    blocks = []
    for part in reply.parts:
        block = _written_part(part)
        if not block.get("text"):
            blocks.append(block)
            continue
        *early, last = pieces(part.text) or [block["text"]]
        for piece in early:
            blocks.append(_text(piece, bool(block.get("thought"))))
        blocks.append({**block, "text": last})
    yield from (_frame(ask, reply, [block], last=False) for block in blocks[:-1])
    yield _frame(ask, reply, blocks[-1:], last=True)


def _written_part(part: Part) -> Json:
    if part.kind == "call":
        call = {
            **obj(part.native.get("functionCall")),
            "name": part.name,
            "args": complete_members(part.text),
        }
        return {**part.native, "functionCall": call}
    if part.kind in ("text", "refusal", "reasoning"):
        return part.native | _text(part.text, part.kind == "reasoning")
    return part.native


def _text(text: str, thought: bool) -> Json:
    if thought:
        return {"text": text, "thought": True}
    return {"text": text}


def _frame(ask: Ask, reply: Reply, blocks: list[Json], last: bool) -> Json:
    candidate = {**(reply.extras if last else {}), "content": {"role": "model", "parts": blocks}, "index": 0}
    candidate.pop("finishReason", None)
    frame = {"modelVersion": ask.model, **reply.envelope, "candidates": [candidate]}
    frame.pop("usageMetadata", None)
    if last and reply.claimed:
        candidate["finishReason"] = reply.claimed
    if last and (usage := reply.usage):
        frame["usageMetadata"] = usage.native or {
            "promptTokenCount": usage.input,
            "candidatesTokenCount": (usage.output or 0) - usage.reasoning,
            **({"thoughtsTokenCount": usage.reasoning} if usage.reasoning else {}),
            "totalTokenCount": usage.total,
        }
    return frame
