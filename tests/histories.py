"""Conversations in every format, for the tests of conversation signals and context faults."""

import json
from itertools import count
from random import Random

from shim.conversation.observer import Observer
from shim.judge import Contract
from shim.offline.prose import prose
from shim.wire import Part, Reply, read_ask
from tests import builders

MARKER = "<<ccr:86f7e437faa5,string,9KB>>"
_ids = count()


def text(size, seed=0):
    return prose(Random(seed), size + 200)[:size]


def user(content):
    return [("user", content)]


def said(content):
    return [("assistant", content)]


def used(name, arguments, result):
    """A call and its result."""
    id = f"call_{next(_ids)}"
    return [("call", id, name, arguments), ("result", id, name, result)]


def request(turns, format="openai-chat", system=None, tools=(), stream=False, **extra):
    """A path and a body."""
    path, body = builders.request(format, stream, limit=8000, **extra)
    key = {"gemini": "contents", "openai-responses": "input"}.get(format, "messages")
    body[key] = [_turn(format, *turn) for turn in turns]
    if system and format == "openai-chat":
        body[key].insert(0, {"role": "system", "content": system})
    elif system and format == "gemini":
        body["systemInstruction"] = {"parts": [{"text": system}]}
    elif system:
        body["system" if format == "anthropic" else "instructions"] = system
    declared = [{"name": name, "parameters": {"type": "object"}} for name in tools]
    offered = {
        "openai-chat": [{"type": "function", "function": tool} for tool in declared],
        "openai-responses": [{"type": "function", **tool} for tool in declared],
        "anthropic": [{"name": name, "input_schema": {"type": "object"}} for name in tools],
        "gemini": [{"functionDeclarations": declared}],
    }
    return path, body | ({"tools": offered[format]} if tools else {})


def ask(turns, format="openai-chat", **options):
    return read_ask(*request(turns, format, **options))


def _turn(format, kind, *fields):
    if kind in ("user", "assistant"):
        if format == "gemini":
            return {"role": "user" if kind == "user" else "model", "parts": [{"text": fields[0]}]}
        return {"role": kind, "content": fields[0]}
    id, name, value = fields
    if kind == "call":
        function = {"name": name, "arguments": value if isinstance(value, str) else json.dumps(value)}
        return {
            "openai-chat": {"role": "assistant", "tool_calls": [{"id": id, "function": function}]},
            "openai-responses": {"type": "function_call", "call_id": id, **function},
            "anthropic": {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": id, "name": name, "input": value}],
            },
            "gemini": {"role": "model", "parts": [{"functionCall": {"name": name, "args": value}}]},
        }[format]
    return {
        "openai-chat": {"role": "tool", "tool_call_id": id, "content": value},
        "openai-responses": {"type": "function_call_output", "call_id": id, "output": value},
        "anthropic": {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": id, "content": value}],
        },
        "gemini": {
            "role": "user",
            "parts": [{"functionResponse": {"name": name, "response": {"result": value}}}],
        },
    }[format]


def compactions(rounds, seed=0, summary=60_000, growth=10_000):
    """Fifteen messages, with instructions, whose summary is rewritten longer each time."""
    tail = [turn for n in range(6) for turn in said(text(900 + n, seed + n)) + user(text(700 + n, seed - n))]
    for n in range(rounds):
        yield (
            user("Tend the orchard.") + user("Summary so far: " + text(summary + n * growth, seed + n)) + tail
        )


def warned(memory, request, contract=None, label=""):
    """The warnings in a request, which then gets a reply that no later one holds."""
    observer = Observer(memory, request, contract or Contract(), 0, str(next(_ids)), label)
    observer.ended(request, Reply(parts=[Part("text", ["So."])]), failed=False)
    return observer.warnings
