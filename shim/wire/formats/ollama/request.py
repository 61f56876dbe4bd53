"""Reads a request to Ollama, and tells it from one to a web app's own /api/chat."""

from collections.abc import Iterator
from typing import Any

from shim.wire.format import Ask
from shim.wire.jsonish import Json, count, obj, objs, string
from shim.wire.terms import ROLES, Message, PastCall, Tool, stop_sequences

_TELLING = {"stream", "options", "keep_alive", "think", "format"}
_SHARED = {"model", "logprobs", "top_logprobs", "truncate", "shift", *_TELLING}
_CHAT = {"messages", "tools", *_SHARED}
_GENERATE = {"prompt", "suffix", "system", "template", "context", "raw", "images", *_SHARED}


def is_chat(body: Json) -> bool:
    turns = body.get("messages") or []
    return type(turns) is list and all(map(_is_turn, turns)) and _fits(body, _CHAT, bool(turns))


def is_generate(body: Json) -> bool:
    prompt = body.get("prompt") or ""
    return type(prompt) is str and _fits(body, _GENERATE, bool(prompt))


def _is_turn(turn: Any) -> bool:
    if type(turn) is not dict or "role" not in turn or "parts" in turn:
        return False
    return type(turn.get("content") or "") is str


def _fits(body: Json, known: set[str], has_prompt: bool) -> bool:
    """An unknown field is a web app's, unless the rest of the request speaks for Ollama."""
    if not string(body.get("model")):
        return False
    return body.keys() <= known or (has_prompt and not _TELLING.isdisjoint(body))


def load_or_unload(body: Json) -> str:
    """What a request with no prompt does to its model."""
    if body.get("keep_alive") in (0, "0", "0s", "0m", "0h"):
        return "unload"
    return "load"


def read_terms(ask: Ask, body: Json) -> None:
    options = obj(body.get("options"))
    ask.limit = count(options.get("num_predict")) or None  # zero or less is no limit
    ask.stops = stop_sequences(options.get("stop"))
    ask.schema = obj(body.get("format")) or None
    ask.wants_json = bool(ask.schema) or body.get("format") == "json"
    for tool in objs(body.get("tools")):
        function = obj(tool.get("function"))
        ask.tools[string(function.get("name"))] = Tool(obj(function.get("parameters")))


def chat_messages(ask: Ask) -> Iterator[Message]:
    for index, turn in enumerate(ask.history):
        if type(turn) is not dict:
            continue
        role = ROLES.get(string(turn.get("role")).lower(), "user")
        message = Message(role, index, turn, "content", string(turn.get("content")))
        if role == "tool":
            message.call_id = string(turn.get("tool_call_id"))
            message.name = string(turn.get("tool_name") or turn.get("name"))
        elif "tool_calls" in turn:
            message.calls = tuple(map(_past_call, objs(turn["tool_calls"])))
        yield message


def generate_messages(ask: Ask) -> Iterator[Message]:
    body = ask.body
    if system := string(body.get("system")):
        yield Message("system", -1, body, "system", system)
    if prompt := string(body.get("prompt")):
        yield Message("user", -1, body, "prompt", prompt)


def _past_call(call: Json) -> PastCall:
    function = obj(call.get("function"))
    return PastCall(string(call.get("id")), string(function.get("name")), function.get("arguments"))
