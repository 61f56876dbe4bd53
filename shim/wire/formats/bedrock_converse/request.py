"""Reads a request in Converse."""

from collections.abc import Iterator
from typing import Any

from shim.wire.format import Ask
from shim.wire.formats.anthropic.request import is_harmless
from shim.wire.jsonish import Json, as_text, count, obj, objs, parse, string
from shim.wire.terms import ROLES, Message, PastCall, Tool, stop_sequences

_READ_ONLY_TOOLS = ("nova_grounding",)


def read_terms(ask: Ask, body: Json) -> None:
    inference = obj(body.get("inferenceConfig"))
    native = obj(body.get("additionalModelRequestFields"))  # in the model's own terms
    ask.limit = count(inference.get("maxTokens"))
    ask.stops = stop_sequences(inference.get("stopSequences") or native.get("stop_sequences"))
    contract = obj(obj(body.get("outputConfig")).get("textFormat"))
    if contract.get("type") == "json_schema":
        ask.wants_json = True
        schema = obj(obj(contract.get("structure")).get("jsonSchema")).get("schema")
        ask.schema = obj(parse(as_text(schema)).value) or None
    # A managed prompt keeps its own messages and tools at the provider.
    ask.remote_history = ":prompt/" in ask.model
    ask.unlisted_tools = ask.remote_history or "tools" in native or "mcp_servers" in native
    ask.repeatable = not native.get("mcp_servers") and all(map(is_harmless, objs(native.get("tools"))))
    config = obj(body.get("toolConfig"))
    for tool in objs(config.get("tools")):
        _read_tool(ask, tool)
    choice = obj(config.get("toolChoice"))
    if "tool" in choice:
        ask.tool_choice = "named"
        ask.allowed_tools = (string(obj(choice["tool"]).get("name")),)
    elif "any" in choice:
        ask.tool_choice = "required"


def messages(ask: Ask) -> Iterator[Message]:
    if text := _text(ask.body.get("system")):
        yield Message("system", -1, ask.body, "system", text)
    for index, turn in enumerate(ask.history):
        if type(turn) is not dict:
            continue
        calls = []
        has_results = False
        for block in objs(turn.get("content")):
            call = obj(block.get("toolUse"))
            result = obj(block.get("toolResult"))
            if call and call.get("type") != "server_tool_use":
                id = string(call.get("toolUseId"))
                calls.append(PastCall(id, string(call.get("name")), call.get("input")))
            elif result and turn.get("role") != "assistant":  # whose results are of the provider's tools
                has_results = True
                id = string(result.get("toolUseId"))
                yield Message("tool", index, result, "content", _text(result.get("content")), call_id=id)
        text = _text(turn.get("content"))
        if text or not has_results:
            role = ROLES.get(string(turn.get("role")), "user")
            yield Message(role, index, turn, "content", text, tuple(calls))


def _read_tool(ask: Ask, tool: Json) -> None:
    if spec := obj(tool.get("toolSpec")):
        schema = obj(obj(spec.get("inputSchema")).get("json")) or None
        ask.tools[string(spec.get("name"))] = Tool(schema, spec.get("strict") is True)
    elif "cachePoint" not in tool:
        ask.unlisted_tools = True
        if obj(tool.get("systemTool")).get("name") not in _READ_ONLY_TOOLS:
            ask.repeatable = False


def _text(content: Any) -> str:
    return "\n".join(filter(None, map(_block_text, objs(content))))


def _block_text(block: Json) -> str:
    if "json" in block:
        return as_text(block["json"])
    if "guardContent" in block:
        return string(obj(obj(block["guardContent"]).get("text")).get("text"))
    if "citationsContent" in block:
        cited = objs(obj(block["citationsContent"]).get("content"))
        return "".join([string(piece.get("text")) for piece in cited])
    return string(block.get("text"))
