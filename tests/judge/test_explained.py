"""Replies that look wrong alone, beside the nearest ones that are wrong."""

import json

import pytest

import shim
from shim.wire import read_ask, read_reply
from tests import builders
from tests.builders import ARGUMENTS, FORMATS, PROSE

PREFILLED = [{"role": "user", "content": "Is it dry?"}, {"role": "assistant", "content": "It is."}]
OPENED = [{"role": "user", "content": "As JSON"}, {"role": "assistant", "content": '{"path": "a'}]
CALL = {"id": "c", "type": "function", "function": {"name": "write_file", "arguments": ARGUMENTS}}
BLANK = {"id": "", "type": "function", "function": {"name": "", "arguments": ""}}


def verdict(format, asked, stream=False, **said):
    path, body = builders.request(format, stream, **asked)
    return shim.classify(path, body, builders.body(read_ask(path, body), **said))


def chat(*choices, stream=False, top=None, **asked):
    """Each choice is one chunk of a stream."""
    path, body = builders.request("openai-chat", stream, **asked)
    documents = [json.dumps({"choices": [choice], **(top or {})}) for choice in choices]
    text = "".join(f"data: {document}\n\n" for document in documents) if stream else documents[0]
    return shim.classify(path, body, text), read_reply(read_ask(path, body), text.encode())


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("format", "asked", "said", "kind"),
    [
        ("openai-chat", {"stop": "\n"}, {"text": "", "tokens": 1}, "ok"),
        ("openai-chat", {"stop": ["\n"]}, {"text": "", "tokens": 40}, "empty"),
        ("openai-chat", {}, {"text": "", "tokens": 1}, "empty"),
        ("gemini", {"generationConfig": {"stopSequences": ["<"]}}, {"text": "", "tokens": 0}, "ok"),
        ("anthropic", {"stop_sequences": ["<"]}, {"claimed": "stop_sequence"}, "ok"),
        ("anthropic", {"stop_sequences": ["<"]}, {"tokens": 1}, "empty"),
        ("openai-chat", {"stop": "}", "wants_json": True}, {"text": '{"a": 1'}, "ok"),
        ("openai-chat", {"stop": "}", "wants_json": True}, {"text": '{"a": "b'}, "truncated"),
        ("anthropic", {"messages": PREFILLED}, {"tokens": 3}, "ok"),
        ("openai-chat", {"messages": PREFILLED}, {"text": "", "tokens": 1}, "ok"),
        ("anthropic", {"messages": PREFILLED}, {"tokens": 300}, "empty"),
        ("openai-chat", {"messages": OPENED, "wants_json": True}, {"text": '.md"}'}, "ok"),
        ("openai-chat", {"messages": OPENED, "wants_json": True}, {"text": ".m"}, "truncated"),
        ("openai-responses", {"prompt_cache_options": {"prewarm": True}}, {"tokens": 0}, "ok"),
        ("openai-responses", {"prompt_cache_options": {"prewarm": False}}, {"tokens": 0}, "empty"),
        ("gemini", {"continuationToken": "t", "wants_json": True}, {"text": 'ars"}'}, "ok"),
        ("gemini", {"continuationToken": "t"}, {"text": ""}, "ok"),
        *[(format, {"limit": 0}, {"tokens": 0}, "ok") for format in FORMATS],
        *[(format, {"limit": 1, "wants_json": True}, {"text": "{", "tokens": 1}, "ok") for format in FORMATS],
        ("openai-chat", {"limit": 0, "wants_json": True}, {"text": ARGUMENTS[:99]}, "truncated"),
    ],
)
def test_the_request_explains_the_reply(format, asked, said, kind, stream):
    assert verdict(format, asked, stream, **said).kind == kind


@pytest.mark.parametrize(("resumption", "kind"), [("available", "ok"), ("unavailable", "error")])
def test_a_server_timeout_is_a_pause_if_it_can_be_resumed(resumption, kind):
    path, body = builders.request("anthropic")
    message = json.loads(builders.body(read_ask(path, body), PROSE, claimed="server_timeout"))
    message["stop_details"] = {"resumption": {"type": resumption}}
    assert shim.classify(path, body, message).kind == kind


@pytest.mark.parametrize(("token", "kind"), [({"continuationToken": "t"}, "ok"), ({}, "interrupted")])
def test_a_gemini_stream_may_end_after_a_continuation_token(token, kind):
    candidate = {"content": {"parts": [{"text": "The first half"}]}, **token}
    stream = f"data: {json.dumps({'candidates': [candidate]})}\n\n"
    assert shim.classify(*builders.request("gemini", True), stream).kind == kind


def test_an_empty_delta_beside_the_message_is_neither_empty_nor_read_twice():
    last = {"delta": {"role": "assistant", "content": ""}, "message": {"content": "Two words"}}
    last["finish_reason"] = "stop"
    first = {"delta": {"content": "Two"}, "message": {"content": "Two"}}
    for found, reply in (chat(last), chat(last, stream=True), chat(first, last, stream=True)):
        assert (found.kind, reply.text) == ("ok", "Two words")


@pytest.mark.parametrize(
    ("entries", "kind"), [([CALL, BLANK], "ok"), ([BLANK, CALL], "ok"), ([BLANK], "malformed")]
)
def test_a_blank_tool_entry_is_no_call(entries, kind):
    ending = {"finish_reason": "tool_calls"}
    chunks = [{"delta": {"tool_calls": [{"index": n, **entry}]}} for n, entry in enumerate(entries)]
    whole = chat({"message": {"tool_calls": entries}, **ending}, tools=True)
    for found, reply in (whole, chat(*chunks, ending, stream=True, tools=True)):
        assert (found.kind, reply.quirks) == (kind, {})


def test_a_gemini_call_goes_on_in_nameless_parts():
    path, body = builders.request("gemini", tools=True)
    calls = [{"name": "write_file", "args": {}}, {"args": {"path": "a"}}, {"args": {"text": "b"}}]
    parts = [{"functionCall": call} for call in calls]
    whole = json.dumps({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]})
    reply = read_reply(read_ask(path, body), whole.encode())
    assert [(call.name, call.text) for call in reply.calls] == [("write_file", '{"path":"a","text":"b"}')]


@pytest.mark.parametrize("type", ["shell_call", "apply_patch_call", "computer_call", "mcp_approval_request"])
def test_client_run_items_are_calls_and_survive_reframing(type):
    item = {"id": "i", "type": type, "call_id": "c", "action": {"commands": ["ls"]}}
    path, body = builders.request("openai-responses", wants_json=True)
    response = json.loads(builders.body(read_ask(path, body), "I will look first."))
    response["output"].append(item)
    assert shim.classify(path, body, response).signals == ()
    streamed = builders.ask("openai-responses", True)
    stream = streamed.format.write(streamed, read_reply(streamed, json.dumps(response).encode()))
    assert [call.native for call in read_reply(streamed, stream).calls] == [item]


@pytest.mark.parametrize("stream", [False, True])
def test_code_assist_is_gemini_in_an_envelope(stream):
    path, inner = builders.request("gemini", stream, wants_json=True)
    url, body = path.replace("/v1beta/models/m", "/v1internal"), {"model": "big", "request": inner}
    ask = read_ask(url, body)
    sound = builders.body(ask, ARGUMENTS)
    assert (ask.model, ask.limit, ask.last.text) == ("big", 1000, "How do I plant?")
    assert sound.removeprefix(b"data: ").startswith(b'{"response":{')
    assert shim.classify(url, body, sound).signals == ()
    assert shim.classify(url, body, builders.body(ask, ARGUMENTS[:20])).kind == "truncated"


@pytest.mark.parametrize(
    "fields",
    [
        {"region": "eu-west-1", "cached": True, "ms": 1200},
        {"trace": "Routed by the second gateway of three", "x_ref": "9f2c41d0-77aa-4b1e-8c55-0d6f3a1b2c3d"},
        {"thought_signature": "QUJD" * 100},
        {"search_results": [{"snippet": PROSE}], "citations": ["https://example.com/a"]},
    ],
)
def test_bookkeeping_and_small_fields_are_no_answer(fields):
    assert (
        chat({"message": {"content": "", **fields}, "finish_reason": "stop"}, top=fields)[0].kind == "empty"
    )


def test_a_field_that_is_the_same_in_every_chunk_is_no_answer():
    chunks = [{"delta": {"content": ""}}] * 9 + [{"delta": {}, "finish_reason": "stop"}]
    assert chat(*chunks, stream=True, top={"banner": "Served by the fastest cloud"})[0].kind == "empty"


def test_an_answer_that_streams_in_an_unknown_field_is_progress():
    ask = builders.ask("openai-chat", True)
    reader = ask.format.reader(ask)
    chunks = [json.dumps({"choices": [{"delta": {"spoken": f" {word}"}}]}) for word in PROSE.split()]
    events = [event for chunk in chunks for event in reader.feed(f"data: {chunk}\n\n".encode())]
    assert all(event.grew for event in events[6:])
