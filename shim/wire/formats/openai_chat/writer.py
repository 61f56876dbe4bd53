"""Writes a reply in Chat Completions."""

from collections.abc import Iterator
from typing import Any

from shim.wire.format import Ask
from shim.wire.formats.openai_chat.calls import CALL_KEYS
from shim.wire.framing import DONE
from shim.wire.jsonish import Json
from shim.wire.model import Part, Reply
from shim.wire.writing import pieces


def whole(ask: Ask, reply: Reply) -> Json:
    message = {**reply.extras, "role": "assistant", "content": reply.text if reply.of("text") else None}
    for part in reply.of("reasoning") + reply.of("refusal"):
        message[_key(part)] = message.get(_key(part), "") + part.text
    if call := _legacy_call(ask, reply):
        message["function_call"] = {"name": call.name, "arguments": call.text}
    elif reply.calls:
        message["tool_calls"] = [_written_call(call, call.text) for call in reply.calls]
    choice = {**reply.beside, "index": 0, "message": message, "finish_reason": _finish(ask, reply)}
    return {**_head(ask, reply, "chat.completion"), "choices": [choice], **_written_usage(reply)}


def events(ask: Ask, reply: Reply) -> Iterator[Any]:
    head = _head(ask, reply, "chat.completion.chunk")

    def chunk(delta: Json, finish: str | None = None) -> Json:
        return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield chunk({**reply.extras, "role": "assistant", "content": ""})
    for part in reply.parts:
        if part.kind in ("text", "reasoning", "refusal"):
            yield from (chunk({_key(part): piece}) for piece in pieces(part.text))
    yield from map(chunk, _call_deltas(ask, reply))
    ending = chunk({}, _finish(ask, reply))
    ending["choices"][0] |= reply.beside
    yield ending
    if reply.usage and ask.wants_usage:
        yield {**head, "choices": [], **_written_usage(reply)}
    yield DONE


def _call_deltas(ask: Ask, reply: Reply) -> Iterator[Json]:
    if legacy := _legacy_call(ask, reply):
        yield {"function_call": {"name": legacy.name, "arguments": ""}}
        yield from ({"function_call": {"arguments": piece}} for piece in pieces(legacy.text))
        return
    for index, call in enumerate(reply.calls):
        yield {"tool_calls": [{"index": index, **_written_call(call, "")}]}
        holder, key = CALL_KEYS[call.freeform]
        for piece in pieces(call.text):
            yield {"tool_calls": [{"index": index, holder: {key: piece}}]}


def _legacy_call(ask: Ask, reply: Reply) -> Part | None:
    """A client that declares `functions` reads only `function_call`. A provider's own call keeps its form."""
    if len(reply.calls) != 1:
        return None
    call = reply.calls[0]
    declares_functions = ask.body.get("functions") and not ask.body.get("tools")
    if "legacy" in call.native or (declares_functions and not call.native):
        return call
    return None


def _finish(ask: Ask, reply: Reply) -> str | None:
    if reply.claimed == "tool_calls" and _legacy_call(ask, reply):
        return "function_call"
    return reply.claimed


def _key(part: Part) -> str:
    return {"text": "content", "refusal": "refusal"}.get(part.kind) or part.name or "reasoning_content"


def _head(ask: Ask, reply: Reply, object: str) -> Json:
    kept = {key: value for key, value in reply.envelope.items() if key not in ("choices", "usage", "x_groq")}
    return {"id": "chatcmpl-shim", "created": 0, "model": ask.model, **kept, "object": object}


def _written_call(call: Part, text: str) -> Json:
    kind, key = CALL_KEYS[call.freeform]
    kept = {name: value for name, value in call.native.items() if name not in ("index", "legacy")}
    return {**kept, "id": call.id, "type": kind, kind: {"name": call.name, key: text}}


def _written_usage(reply: Reply) -> Json:
    if not (usage := reply.usage):
        return {}
    counts = {"prompt_tokens": usage.input, "completion_tokens": usage.output, "total_tokens": usage.total}
    details = {"completion_tokens_details": {"reasoning_tokens": usage.reasoning}}
    return {"usage": usage.native or counts | details}
