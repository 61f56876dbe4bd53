"""Readers give one result wherever bytes are split, and survive any JSON."""

import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shim.guard.attempt.gate import Gate, remainder, repair_reply
from shim.judge import judge
from shim.wire import Ending, read_all, read_ask, read_reply
from shim.wire.framing import DONE, SSE
from shim.wire.jsonish import dumps
from tests.builders import ARGUMENTS, FORMATS, PROSE, ask, body, cases, request

CASES = cases()
TEXT = 'Äpfel 🍎 \u2028 und "Birnen" \\ [{'
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.just("\ud83c"),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "text", "id"]), inner)
    ),
    max_leaves=4,
)


def opened(case):
    return read_ask(case["request"]["url"], case["request"]["body"]), case["response"]["body"].encode()


def outcome(asked, chunks):
    """The verdict, the provider's bytes, and the bytes that a client would get."""
    reader = asked.format.reader(asked)
    gate, raw, sent = Gate(reader, "calls"), b"", b""
    for chunk in chunks:
        for event in reader.feed(chunk):
            raw, sent = raw + event.raw, sent + gate.take(event, 1)
    last = reader.close()
    verdict = judge(asked, reader.reply)
    repair_reply(asked, reader, verdict)
    return verdict, raw + b"".join(event.raw for event in last), sent + remainder(reader, gate.held + last)[0]


def variants():
    for format in FORMATS:
        asked = ask(format, True, tools=True)
        stream = body(asked, text=TEXT, call='{"path": "a", "text": "b"}')
        yield pytest.param(asked, stream, id=format)
    asked = ask("openai-chat", True)
    stream = body(asked, text=TEXT)
    yield pytest.param(asked, stream.replace(b"\n", b"\r\n"), id="crlf")
    yield pytest.param(asked, stream.replace(b"\n", b"\r"), id="cr")
    yield pytest.param(
        asked, b"\xef\xbb\xbf\n: hi\n\n" + stream.replace(b"data: ", b"id: 1\ndata:"), id="bom"
    )
    asked = read_ask("/v1/models/m:streamGenerateContent", {})
    yield pytest.param(asked, b" " + body(asked, text=TEXT * 2) + b"\n", id="array")


@pytest.mark.parametrize(("asked", "stream"), list(variants()))
def test_healthy_streams_at_every_split(asked, stream):
    whole = outcome(asked, [stream])
    assert (whole[0].kind, whole[1], whole[2]) == ("ok", stream, stream)
    assert read_reply(asked, stream).text.startswith(TEXT)
    for at in range(0, len(stream), 1 + len(stream) // 1000):
        assert outcome(asked, [stream[:at], stream[at:]]) == whole


def test_every_case_byte_by_byte():
    for asked, raw in map(opened, CASES.values()):
        whole = outcome(asked, [raw])
        assert whole[1] == raw
        assert outcome(asked, [raw[n : n + 1] for n in range(len(raw))]) == whole


@settings(max_examples=200)
@given(st.sampled_from(sorted(CASES)), st.lists(st.floats(0, 1), max_size=8), st.floats(0, 1))
def test_any_split_of_any_prefix(id, places, length):
    asked, raw = opened(CASES[id])
    raw = raw[: int(len(raw) * length)]
    cuts = sorted([0, *(int(place * len(raw)) for place in places), len(raw)])
    assert outcome(asked, [raw[a:b] for a, b in pairwise(cuts)]) == outcome(asked, [raw])


def places(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(inner, dict | list):
            yield from places(inner)


@settings(max_examples=300)
@given(
    st.sampled_from(sorted(CASES)), st.lists(st.tuples(st.integers(0, 9999), JSON), min_size=1, max_size=3)
)
def test_any_value_in_any_field(id, changes):
    asked, raw = opened(CASES[id])
    events = [
        event for event in read_all(asked.format.reader(asked), [raw]) if event.data not in (None, DONE)
    ]
    documents = json.loads(dumps([asked.body, *(event.data for event in events)]))
    for place, value in changes:
        holder, key = (spots := [s for s in places(documents) if s[0] is not documents])[place % len(spots)]
        holder[key] = value
    changed = read_ask(CASES[id]["request"]["url"], documents[0])
    raw = b"".join(map(SSE.frame if asked.stream else dumps, documents[1:]))
    assert outcome(changed, [raw])[1] == raw
    assert changed.chars >= 0 and changed.portable in (True, False) and isinstance(changed.secrets, list)
    assert changed.format.write(changed, read_reply(changed, raw))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("stream", [False, True])
def test_what_is_written_reads_back(format, stream):
    asked = ask(format, stream, tools=True)
    text = PROSE + " half a pair \ud83c"
    reply = read_reply(asked, body(asked, text=text, reasoning="hm", call=[ARGUMENTS, "{}"], ending="length"))
    assert (reply.text, reply.reasoning, reply.ending) == (text, "hm", Ending.LENGTH)
    assert [json.loads(call.text) for call in reply.calls] == [json.loads(ARGUMENTS), {}]
    assert (reply.usage.input, reply.usage.output) == (20, 40)


def test_signatures_and_unknown_fields_survive_a_change_of_envelope():
    thinking = {"type": "thinking", "thinking": "hm", "signature": "SIG", "future": 1}
    message = json.loads(body(ask("anthropic"), text="hi")) | {"novel": [1]}
    message["content"].insert(0, thinking)
    whole, streamed = ask("anthropic"), ask("anthropic", True)
    there = streamed.format.write(streamed, read_reply(whole, dumps(message)))
    assert json.loads(whole.format.write(whole, read_reply(streamed, there))) == message


@pytest.mark.parametrize(
    ("format", "extra", "repeatable", "portable"),
    [
        ("openai-chat", {}, True, True),
        ("openai-chat", {"web_search_options": {}}, True, True),
        ("openai-responses", {"background": True}, False, True),
        ("openai-responses", {"conversation": "c"}, False, False),
        ("openai-responses", {"previous_response_id": "r"}, True, False),
        ("openai-responses", {"input": [{"type": "reasoning", "encrypted_content": "x"}]}, True, False),
        ("anthropic", {"thread": {"type": "continue", "previous_message_id": "m"}}, False, False),
        ("anthropic", {"mcp_servers": [{"url": "u"}]}, False, True),
        ("anthropic", {"messages": [{"content": [{"type": "thinking", "signature": "s"}]}]}, True, False),
        ("gemini", {"contents": [{"parts": [{"thought_signature": "s"}]}]}, True, False),
    ],
)
def test_what_may_be_repeated_or_moved(format, extra, repeatable, portable):
    asked = ask(format, tools=True, **extra)
    assert (asked.repeatable, asked.portable) == (repeatable, portable)


@pytest.mark.parametrize(
    ("format", "tool", "repeatable"),
    [
        ("openai-responses", {"type": "mcp"}, False),
        ("openai-responses", {"type": "apply_patch"}, True),
        ("openai-responses", {"type": "web_search"}, True),
        ("openai-responses", {"type": "shell", "environment": {"type": "local"}}, True),
        ("openai-responses", {"type": "shell", "environment": {"type": "container_auto"}}, False),
        ("openai-responses", {"type": "code_interpreter"}, False),
        ("openai-responses", {"type": "never_heard_of"}, False),
        ("openai-chat", {"type": "browser_search"}, True),
        ("openai-chat", {"type": "mcp"}, False),
        ("anthropic", {"type": "web_search_20250305"}, True),
        ("anthropic", {"type": "code_execution_20250825"}, False),
        ("anthropic", {"type": "mcp_toolset"}, False),
        ("anthropic", {"type": "bash_20250124", "name": "bash"}, True),
        ("gemini", {"googleSearch": {}}, True),
        ("gemini", {"url_context": {}, "code_execution": {}}, False),
        ("gemini", {"mcpServers": [{}]}, False),
    ],
)
def test_who_runs_a_tool(format, tool, repeatable):
    path, asked = request(format)
    assert read_ask(path, asked | {"tools": [tool]}).repeatable == repeatable


@pytest.mark.parametrize(
    "path", ["/v1/completions", "/v1/messages/count_tokens", "/v1/threads/t/messages", "/"]
)
def test_other_paths_are_in_no_format(path):
    assert read_ask(path, {}) is None


@pytest.mark.parametrize(
    ("identity", "types"),
    [
        ({"index": 0}, ["function", None]),
        ({"id": "a"}, ["function", None]),
        ({"index": 0, "id": "a"}, [None] * 2),
    ],
)
def test_only_a_repaired_call_gets_the_type_that_it_lacks_and_only_once(identity, types):
    calls = [identity | {"function": {"name": "f"}}, {"function": {"arguments": "{}"}}]
    chunks = [json.dumps({"choices": [{"delta": {"tool_calls": [call]}}]}) for call in calls]
    asked = ask("openai-chat", True)
    events = read_all(asked.format.reader(asked), [f"data: {chunk}\n\n".encode() for chunk in chunks])
    sent = [json.loads(event.encode()[6:])["choices"][0]["delta"]["tool_calls"][0] for event in events]
    assert [call.get("type") for call in sent] == types


@pytest.mark.parametrize("format", FORMATS[:3])
def test_a_loosely_spelt_stream_flag_still_asks_for_a_stream(format):
    flags = [True, 1, "true", False, 0, "false", None]
    assert [ask(format, flag).stream for flag in flags] == [True] * 3 + [False] * 4
