"""Reads a request in Chat Completions."""

import re
from collections.abc import Iterator
from typing import Any

from shim.wire.format import Ask
from shim.wire.formats.openai_shared import read_tool_choice
from shim.wire.jsonish import Json, count, obj, objs, string
from shim.wire.terms import ROLES, Message, PastCall, Tool, content_text, stop_sequences

_READ_ONLY = re.compile("search|fetch|retrieval|datetime")  # in the type of a tool that the host runs


def read_terms(ask: Ask, body: Json) -> None:
    ask.limit = count(body.get("max_completion_tokens")) or count(body.get("max_tokens"))
    ask.stops = stop_sequences(body.get("stop"))
    ask.choices = count(body.get("n")) or 1
    ask.wants_usage = not ask.stream or obj(body.get("stream_options")).get("include_usage") is True
    contract = obj(body.get("response_format"))
    ask.wants_json = contract.get("type") in ("json_object", "json_schema")
    ask.schema = obj(obj(contract.get("json_schema")).get("schema")) or None
    for tool in objs(body.get("tools")) + [{"function": f} for f in objs(body.get("functions"))]:
        if function := obj(tool.get("function")):
            schema = obj(function.get("parameters"))
            ask.tools[string(function.get("name"))] = Tool(schema, function.get("strict") is True)
        elif custom := obj(tool.get("custom")):
            ask.tools[string(custom.get("name"))] = Tool(None)
        else:
            ask.unlisted_tools = True
            ask.repeatable = ask.repeatable and bool(_READ_ONLY.search(string(tool.get("type"))))
    read_tool_choice(ask, body.get("tool_choice") or body.get("function_call"))
    ask.turns = len(ask.history)


def messages(ask: Ask) -> Iterator[Message]:
    # This runs for each of hundreds of messages, so the usual shapes take no further call.
    for index, turn in enumerate(ask.history):
        if type(turn) is not dict:
            continue
        said = turn.get("role")
        role = ROLES.get(said, "user") if type(said) is str else "user"
        text = turn.get("content") or ""
        if type(text) is not str:
            text = content_text(text)
        if role == "tool":
            id = turn.get("tool_call_id", "")
            name = turn.get("name", "")
            if type(id) is not str or type(name) is not str:
                id = string(id)
                name = string(name)
            yield Message(role, index, turn, "content", text, (), id, name)
        elif "tool_calls" in turn:
            yield Message(role, index, turn, "content", text, _past_calls(turn["tool_calls"]))
        elif turn.get("function_call"):
            yield Message(
                role, index, turn, "content", text, _past_calls([{"function": turn["function_call"]}])
            )
        else:
            yield Message(role, index, turn, "content", text)


def _past_calls(calls: Any) -> tuple[PastCall, ...]:
    if type(calls) is not list:
        return ()
    past: list[PastCall] = []
    for call in calls:
        if type(call) is dict:
            function = obj(call.get("function") or call.get("custom"))
            id = call.get("id")
            name = function.get("name")
            if type(id) is not str or type(name) is not str:
                id = string(id)
                name = string(name)
            past.append(PastCall(id, name, function.get("arguments") or function.get("input")))
    return tuple(past)
