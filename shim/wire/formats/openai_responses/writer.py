"""Writes a reply in OpenAI Responses."""

from collections.abc import Iterator
from typing import Any

from shim.wire.format import Ask
from shim.wire.jsonish import Json, objs, string
from shim.wire.model import Ending, Part, Reply, Usage
from shim.wire.writing import pieces

BUILT_IN_CALLS = """computer_call local_shell_call shell_call apply_patch_call tool_search_call
    video_read_call video_metadata_call mcp_approval_request""".split()
REASONS = {Ending.LENGTH: "max_output_tokens", Ending.CONTENT_FILTER: "content_filter"}


def whole(ask: Ask, reply: Reply) -> Json:
    usual = {"id": "resp_shim", "object": "response", "created_at": 0, "model": ask.model, "error": None}
    usual |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    if reply.claimed == "incomplete":
        reason = REASONS.get(reply.ending or Ending.STOP)
    else:
        reason = None
    return {
        **usual,
        **reply.envelope,
        "status": reply.claimed,
        "incomplete_details": reason and {"reason": reason},
        "output": [_in_namespace(ask, part) | written_item(part, n) for n, part in enumerate(reply.parts)],
        "usage": _written_usage(reply.usage) if reply.usage else None,
    }


def events(ask: Ask, reply: Reply) -> Iterator[Any]:
    final = whole(ask, reply)
    opening: Json = {
        **final,
        "status": "in_progress",
        "output": [],
        "usage": None,
        "incomplete_details": None,
    }
    events: list[tuple[str, Json]] = [(name, {"response": opening}) for name in ("created", "in_progress")]
    for index, (part, item) in enumerate(zip(reply.parts, final["output"], strict=True)):
        events += [(name, {"output_index": index, **data}) for name, data in _item_events(part, item)]
    if reply.claimed == "queued":
        events = [("created", {"response": {**opening, "status": "queued"}})]
    if reply.claimed in ("incomplete", "failed", "queued", "in_progress"):  # a job that goes on has no ending
        last = reply.claimed
    elif reply.claimed == "cancelled":
        last = "failed"
    else:
        last = "completed"
    for number, (name, data) in enumerate([*events, (last, {"response": final})]):
        yield {"type": f"response.{name}", "sequence_number": number, **data}


def _in_namespace(ask: Ask, part: Part) -> Json:
    """A client finds a tool that it declared in a namespace only if the call names that too."""
    if part.kind != "call" or "type" in part.native:
        return {}
    for group in [ask.body, *objs(ask.history)]:
        for namespace in objs(group.get("tools")):
            if any(tool.get("name") == part.name for tool in objs(namespace.get("tools"))):
                return {"namespace": namespace.get("name")}
    return {}


def is_built_in(part: Part) -> bool:
    """Whether it is a call that the client runs with one of OpenAI's own tools."""
    return part.kind == "call" and part.native.get("type") in BUILT_IN_CALLS


def written_item(part: Part, position: int) -> Json:
    item = {"id": f"item_{position}", **part.native}
    if is_built_in(part):
        return item
    if part.kind == "call":
        if part.freeform:
            type = "custom_tool_call"
            key = "input"
        else:
            type = "function_call"
            key = "arguments"
        item |= {"type": type, "call_id": part.id, "name": part.name, key: part.text, "status": "completed"}
    elif part.kind == "reasoning" and not (part.closed and part.native):
        item |= {"type": "reasoning", "summary": [{"type": "summary_text", "text": part.text}]}
    elif part.kind in ("text", "refusal"):
        blocks = objs(item.get("content"))
        if part.kind == "refusal":
            blocks = [{"type": "refusal", "refusal": part.text}]
        elif not blocks or "".join(string(block.get("text")) for block in blocks) != part.text:
            blocks = [{"type": "output_text", "text": part.text, "annotations": []}]
        item |= {"type": "message", "role": "assistant", "status": "completed", "content": blocks}
    return item


def _item_events(part: Part, item: Json) -> Iterator[tuple[str, Json]]:
    at = {"item_id": item["id"]}
    if part.kind == "call" and not is_built_in(part):
        if part.freeform:
            name = "custom_tool_call_input"
            key = "input"
        else:
            name = "function_call_arguments"
            key = "arguments"
        yield "output_item.added", {"item": {**item, key: "", "status": "in_progress"}}
        yield from ((f"{name}.delta", {**at, "delta": piece}) for piece in pieces(part.text))
        yield f"{name}.done", {**at, "name": part.name, key: part.text}
    elif part.kind in ("text", "refusal"):
        if part.kind == "text":
            name = "output_text"
            key = "text"
        else:
            name = "refusal"
            key = "refusal"
        yield "output_item.added", {"item": {**item, "content": [], "status": "in_progress"}}
        for index, block in enumerate(item["content"]):
            here = {**at, "content_index": index}
            text = string(block.get(key))
            yield "content_part.added", {**here, "part": {**block, key: ""}}
            yield from ((f"{name}.delta", {**here, "delta": piece, "logprobs": []}) for piece in pieces(text))
            yield f"{name}.done", {**here, key: text, "logprobs": []}
            yield "content_part.done", {**here, "part": block}
    elif part.kind == "reasoning":
        yield "output_item.added", {"item": {**item, "summary": []}}
        for index, block in enumerate(objs(item.get("summary"))):
            here = {**at, "summary_index": index}
            text = string(block.get("text"))
            yield "reasoning_summary_part.added", {**here, "part": {**block, "text": ""}}
            yield from (("reasoning_summary_text.delta", {**here, "delta": piece}) for piece in pieces(text))
            yield "reasoning_summary_text.done", {**here, "text": text}
            yield "reasoning_summary_part.done", {**here, "part": block}
    else:
        yield "output_item.added", {"item": item}
    yield "output_item.done", {"item": item}


def _written_usage(usage: Usage) -> Json:
    return usage.native or {
        "input_tokens": usage.input,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": usage.output,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.total,
    }
