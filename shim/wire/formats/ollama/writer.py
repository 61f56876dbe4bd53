"""Writes a reply as Ollama does. An output is the fields of a message, which each endpoint then places."""

from collections.abc import Iterator

from shim.wire.format import Ask
from shim.wire.jsonish import Json, complete_members, obj
from shim.wire.model import Part, Reply
from shim.wire.writing import pieces

CREATED_AT = "2025-06-15T00:00:00Z"
_WRITTEN = ("message", "response", "thinking", "done", "done_reason", "prompt_eval_count", "eval_count")
_TEXT_KEYS = {"text": "content", "refusal": "content", "reasoning": "thinking"}


def output(reply: Reply) -> Json:
    fields = dict(reply.extras)
    for part in reply.parts:
        if key := _TEXT_KEYS.get(part.kind):
            fields[key] = fields.get(key, "") + part.text
    if reply.calls:
        fields["tool_calls"] = [_call(call, index) for index, call in enumerate(reply.calls)]
    return fields


def outputs(reply: Reply) -> Iterator[Json]:
    """Text comes in pieces, and each call whole."""
    calls = 0
    for part in reply.parts:
        if part.kind == "call":
            yield {"tool_calls": [_call(part, calls)]}
            calls += 1
        elif key := _TEXT_KEYS.get(part.kind):
            yield from ({key: piece} for piece in pieces(part.text))


def line(ask: Ask, reply: Reply, placed: Json) -> Json:
    model = reply.envelope.get("model", ask.model)
    created = reply.envelope.get("created_at", CREATED_AT)
    return {"model": model, "created_at": created, **placed, "done": False}


def last_line(ask: Ask, reply: Reply, placed: Json) -> Json:
    kept = {key: value for key, value in reply.envelope.items() if key not in _WRITTEN}
    last = line(ask, reply, placed) | kept | {"done": True}
    if reply.claimed:
        last["done_reason"] = reply.claimed
    if usage := reply.usage:
        counts = {"prompt_eval_count": usage.input, "eval_count": usage.output}
        last |= {key: value for key, value in counts.items() if value is not None}
        # Programs divide by these for their tokens a second.
        for key in ("total_duration", "load_duration", "prompt_eval_duration", "eval_duration"):
            last.setdefault(key, 1_000_000)
    return last


def _call(part: Part, index: int) -> Json:
    function = obj(part.native.get("function")) | {"index": index, "name": part.name}
    call = part.native | {"function": function | {"arguments": complete_members(part.text)}}
    if part.id:
        call["id"] = part.id
    return call
