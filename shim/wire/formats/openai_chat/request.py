"""Reads a request in Chat Completions."""

import re
from typing import Any

from shim.wire.format import Ask
from shim.wire.formats.openai_shared import names_an_agent, note_agent, read_tool_choice
from shim.wire.jsonish import Json, count, obj, objs, string
from shim.wire.terms import ROLES, Message, PastCall, Tool, content_text, stop_sequences

_READ_ONLY = re.compile("search|fetch|retrieval|datetime")  # in the type of a tool that the host runs


def read_terms(ask: Ask, body: Json) -> None:
    ask.limit = count(body.get("max_completion_tokens")) or count(body.get("max_tokens"))
    ask.stops = stop_sequences(body.get("stop"))
    ask.choices = count(body.get("n")) or 1
    ask.wants_usage = not ask.stream or obj(body.get("stream_options")).get("include_usage") is True
    ask.turns = len(ask.history)
    if contract := obj(body.get("response_format")):
        ask.wants_json = contract.get("type") in ("json_object", "json_schema")
        ask.schema = obj(obj(contract.get("json_schema")).get("schema")) or None
    if names_an_agent(body):
        note_agent(ask)
    if "tools" in body or "functions" in body:
        _read_tools(ask, body)
    if choice := body.get("tool_choice") or body.get("function_call"):
        read_tool_choice(ask, choice)


def _read_tools(ask: Ask, body: Json) -> None:
    for tool in objs(body.get("tools")) + [{"function": f} for f in objs(body.get("functions"))]:
        if function := obj(tool.get("function")):
            schema = obj(function.get("parameters"))
            ask.tools[string(function.get("name"))] = Tool(schema, function.get("strict") is True)
        elif custom := obj(tool.get("custom")):
            ask.tools[string(custom.get("name"))] = Tool(None)
        else:
            ask.unlisted_tools = True
            ask.repeatable = ask.repeatable and bool(_READ_ONLY.search(string(tool.get("type"))))


def messages(ask: Ask) -> list[Message]:
    read = []
    # This runs for each of hundreds of messages, so the usual shapes take no further call.
    for index, turn in enumerate(ask.history):
        try:
            role = ROLES[turn["role"]]
        except (KeyError, TypeError):
            if type(turn) is not dict:
                continue
            role = "user"
        text = turn.get("content") or ""
        if type(text) is not str:
            text = content_text(text)
        if role == "tool":
            id = turn.get("tool_call_id", "")
            name = turn.get("name", "")
            if type(id) is not str or type(name) is not str:
                id = string(id)
                name = string(name)
            read.append(Message(role, index, turn, "content", text, (), id, name))
        elif "tool_calls" in turn:
            read.append(Message(role, index, turn, "content", text, _past_calls(turn["tool_calls"])))
        elif "function_call" in turn and (legacy := turn["function_call"]):
            read.append(Message(role, index, turn, "content", text, _past_calls([{"function": legacy}])))
        else:
            read.append(Message(role, index, turn, "content", text))
    return read


def _past_calls(calls: Any) -> tuple[PastCall, ...]:
    if type(calls) is not list:
        return ()
    past: list[PastCall] = []
    for call in calls:
        if type(call) is dict:
            function = call.get("function") or call.get("custom")
            if type(function) is not dict:
                function = {}
            id = call.get("id")
            name = function.get("name")
            if type(id) is not str or type(name) is not str:
                id = string(id)
                name = string(name)
            past.append(PastCall(id, name, function.get("arguments") or function.get("input")))
    return tuple(past)
