"""Writes a reply in Anthropic Messages."""

from collections.abc import Iterator
from typing import Any

from shim.wire.format import Ask
from shim.wire.jsonish import Json, as_text, complete_members
from shim.wire.model import Part, Reply
from shim.wire.writing import pieces


def whole(ask: Ask, reply: Reply) -> Json:
    usual = {"id": "msg_shim", "type": "message", "role": "assistant", "model": ask.model}
    message = {**usual, "stop_sequence": None, **reply.envelope, "stop_reason": reply.claimed}
    message["content"] = [_written_block(part) for part in _content(reply)]
    message.pop("usage", None)
    if usage := reply.usage:
        message["usage"] = usage.native or {"input_tokens": usage.input, "output_tokens": usage.output}
    return message


def events(ask: Ask, reply: Reply) -> Iterator[Any]:
    message = whole(ask, reply)
    # The SDK's stream helper crashes without a usage object, so missing usage is an empty one.
    usage = message.get("usage", {})
    if usage:
        opening = {**usage, "output_tokens": min(1, usage.get("output_tokens") or 0)}
    else:
        opening = {}
    yield {
        "type": "message_start",
        "message": {**message, "content": [], "stop_reason": None, "usage": opening},
    }
    for index, (part, block) in enumerate(zip(_content(reply), message["content"], strict=True)):
        start, deltas = _streamed_block(part, block)
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": reply.claimed, "stop_sequence": message["stop_sequence"]}
    yield {"type": "message_delta", "delta": ending, "usage": usage}
    yield {"type": "message_stop"}


def _content(reply: Reply) -> list[Part]:
    """The parts, less those that were withdrawn."""
    return [part for part in reply.parts if part.kind != "bookkeeping" or part.native]


def _written_block(part: Part) -> Json:
    if part.kind in ("text", "refusal"):
        return {**part.native, "type": "text", "text": part.text}
    if part.kind == "call":
        call = {"type": "tool_use", "id": part.id, "name": part.name}
        return {**part.native, **call, "input": complete_members(part.text)}
    if part.kind == "reasoning" and "data" not in part.native:
        return {"signature": "", **part.native, "type": "thinking", "thinking": part.text}
    if part.text:
        return {**part.native, "input": complete_members(part.text)}
    return part.native


def _streamed_block(part: Part, block: Json) -> tuple[Json, list[Json]]:
    type = block.get("type")
    if type in ("text", "thinking"):
        start = {**block, type: ""}
        deltas = [{"type": f"{type}_delta", type: piece} for piece in pieces(part.text)]
        if block.get("signature"):
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
            start["signature"] = ""
        return start, deltas
    if "input" in block:
        if part.kind == "call":
            text = part.text
        else:
            text = as_text(block["input"])
        return {**block, "input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in pieces(text)]
    return block, []
