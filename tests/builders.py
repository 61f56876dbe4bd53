"""Requests and replies in every format, for tests."""

import json
from pathlib import Path

from shim.wire import Ending, Part, Reply, Usage, read_ask
from tests import claude_clouds

FORMATS = ["openai-chat", "openai-responses", "anthropic", "gemini"]
PROSE = (
    "Plant while the trees are dormant, and set each graft a hand above the soil. Water deeply once a week "
    "during the first summer, because shallow watering keeps the roots near the surface."
)
ARGUMENTS = json.dumps({"path": "notes/orchard.md", "text": PROSE})
SCHEMA = {
    "type": "object",
    "properties": {"path": {"type": "string"}, "text": {"type": "string"}},
    "required": ["path", "text"],
}


def cases(*names):
    """The labelled exchanges of tests/data, by id."""
    files = [Path(__file__).parent / "data" / f"{name}.jsonl" for name in names or ("reported", "llama")]
    return {case["id"]: case for file in files for case in map(json.loads, file.read_bytes().splitlines())}


def request(
    format, stream=False, prompt="How do I plant?", tools=False, wants_json=False, limit=1000, **extra
):
    """A path and a body. `tools` offers write_file."""
    if format in claude_clouds.CLOUDS:
        _, plain = request("anthropic", stream, prompt, tools, wants_json, limit, **extra)
        return claude_clouds.enveloped(format, plain)
    tool = {"name": "write_file", "parameters": SCHEMA}
    if format == "ollama":
        path, body = ollama_request(stream, prompt, tools and tool, wants_json, limit)
        return path, body | extra
    if format == "bedrock-converse":
        path, body = converse_request(stream, prompt, tools and tool, wants_json, limit)
        return path, body | extra
    if format == "gemini":
        path = "/v1beta/models/m:" + ("streamGenerateContent?alt=sse" if stream else "generateContent")
        config = {"maxOutputTokens": limit} | ({"responseMimeType": "application/json"} if wants_json else {})
        body = {"contents": [{"role": "user", "parts": [{"text": prompt}]}], "generationConfig": config}
        return path, body | ({"tools": [{"functionDeclarations": [tool]}]} if tools else {}) | extra
    messages = [{"role": "user", "content": prompt}]
    path, body, offered, contract = {
        "openai-chat": (
            "/v1/chat/completions",
            {"messages": messages, "max_tokens": limit}
            | ({"stream_options": {"include_usage": True}} if stream else {}),
            {"type": "function", "function": tool},
            {"response_format": {"type": "json_object"}},
        ),
        "openai-responses": (
            "/v1/responses",
            {"input": messages, "max_output_tokens": limit},
            {"type": "function", **tool},
            {"text": {"format": {"type": "json_object"}}},
        ),
        "anthropic": (
            "/v1/messages",
            {"messages": messages, "max_tokens": limit},
            {"name": "write_file", "input_schema": SCHEMA},
            {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
        ),
    }[format]
    body |= {"model": "m", "stream": stream} | ({"tools": [offered]} if tools else {})
    return path, body | (contract if wants_json else {}) | extra


def ollama_request(stream, prompt, tool, wants_json, limit):
    body = {
        "model": "m",
        "messages": [{"role": "user", "content": prompt}],
        "stream": stream,
        "options": {"num_predict": limit},
    }
    if tool:
        body["tools"] = [{"type": "function", "function": tool}]
    if wants_json:
        body["format"] = "json"
    return "/api/chat", body


def converse_request(stream, prompt, tool, wants_json, limit):
    body = {
        "messages": [{"role": "user", "content": [{"text": prompt}]}],
        "inferenceConfig": {"maxTokens": limit},
    }
    if tool:
        spec = {"name": tool["name"], "inputSchema": {"json": tool["parameters"]}}
        body["toolConfig"] = {"tools": [{"toolSpec": spec}]}
    if wants_json:
        structure = {"jsonSchema": {"schema": '{"type": "object"}'}}
        body["outputConfig"] = {"textFormat": {"type": "json_schema", "structure": structure}}
    return "/model/m/converse" + ("-stream" if stream else ""), body


def ask(format, stream=False, **options):
    return read_ask(*request(format, stream, **options))


def body(ask, text=None, call=None, reasoning=None, ending=None, tokens=40, claimed=None, input_tokens=20):
    """A response body for `ask`. `call` is the arguments of write_file, or a list of them."""
    parts = [Part("reasoning", [reasoning])] if reasoning else []
    parts += [Part("text", [text])] if text is not None else []
    calls = [] if call is None else [call] if isinstance(call, str) else call
    parts += [Part("call", [arguments], "write_file", f"call_{n}") for n, arguments in enumerate(calls)]
    ending = Ending(ending or ("tool_calls" if calls else "stop"))
    usage = None if tokens is None else Usage(input_tokens, tokens)
    reply = Reply(parts=parts, ending=ending, claimed=claimed or ask.format.spelling[ending], usage=usage)
    return ask.format.write(ask, reply)


def frames(stream):
    """A written SSE body as its events."""
    return [frame + b"\n\n" for frame in stream.split(b"\n\n") if frame]
