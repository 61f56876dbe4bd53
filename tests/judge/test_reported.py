"""Failures from public reports, in every format, beside the healthy replies that resemble them."""

import json

import pytest

import shim
from shim.judge import judge
from shim.records.exchanges import from_json
from shim.wire import Part, read_ask, read_reply
from tests.builders import FORMATS, PROSE, ask, body, cases, request

FIELD = cases("field", "more-reports")
EVERY = [(format, stream) for format in (*FORMATS, "ollama", "bedrock-converse") for stream in (False, True)]
OF_A_CONVERSATION = ("empty-summary", "cut-json-in-prompt")
TOOLS = {"tools": True}


def verdict(format, stream, asking, reply):
    asked = ask(format, stream, **asking)
    return judge(asked, read_reply(asked, body(asked, **reply)))


def writes(text):
    return {"call": json.dumps({"path": "a", "text": text})}


@pytest.mark.parametrize("id", FIELD)
def test_field_cases(id):
    exchange = from_json(FIELD[id], id)
    expect = FIELD[id]["expect"]
    found = shim.classify(exchange.url, exchange.request, exchange.body, exchange.status)
    assert found.kind in expect["kind"]
    assert found.silent == expect.get("silent", found.silent)
    assert not found.has(expect.get("no_warning"))
    if "warning" in expect and expect["warning"] not in OF_A_CONVERSATION:
        assert found.has(expect["warning"])


@pytest.mark.parametrize(
    ("warning", "asking", "reply"),
    [
        ("output-missing", {}, {"text": "Saving it.", "tokens": 900}),
        (None, {}, {"text": "Yes.", "reasoning": "A summary.", "tokens": 900}),
        (None, {}, {"text": "🍎" * 300, "tokens": 900}),
        ("replacement-characters", {}, {"text": "L\ufffds\ufffd is an isle."}),
        ("replacement-characters", TOOLS, writes("L\ufffds\ufffd")),
        (None, TOOLS, writes("s.replace('\\ufffd', '')")),
        (None, {"prompt": "What is L\ufffds\ufffd?"}, {"text": "L\ufffds\ufffd is an isle."}),
        ("unclosed-reasoning", {}, {"text": "<thinking>They want trees."}),
        (None, {}, {"text": "<thinking>Trees.</thinking> Dig."}),
        (None, {}, {"text": "Models write <think> first."}),
        ("control-characters", {}, {"text": "Troms\x00f8 is north."}),
        ("control-characters", TOOLS, writes("Troms\x00f8")),
        ("control-characters", TOOLS, writes("$\beta$")),
        ("control-characters", {"wants_json": True}, {"text": writes("Troms\x00f8")["call"]}),
        (None, {}, {"text": "\x1b[1mBold\x1b[0m\tand\r\nplain."}),
        (None, TOOLS, writes("split('\\u0000') and \\frac")),
        (None, {**TOOLS, "prompt": "Join them with a NUL."}, writes("a\x00b")),
        ("undecoded-tokens", {}, {"text": "DigĠaĠhole."}),
        ("undecoded-tokens", {}, {"text": "▁Dig▁a▁hole."}),
        ("undecoded-tokens", {}, {"text": "Dig.<0x0A>Plant."}),
        ("undecoded-tokens", {}, {"text": "Dig a hole.<|im_end|>"}),
        ("undecoded-tokens", TOOLS, writes("DigĠaĠhole.")),
        (None, {}, {"text": "Il-Ġimgħa mmur Ċirkewwa ma' Ġanni."}),
        (None, {}, {"text": "Rain: ▁▁▃▇▁▁."}),
        (None, {}, {"text": "It ends in `<|im_end|>`."}),
        (None, {"prompt": "Tokenize: Dig a hole"}, {"text": "DigĠaĠhole."}),
        ("leaked-reasoning", {}, {"text": "They want trees.[/THINK]Dig."}),
        ("leaked-reasoning", {}, {"text": "analysisThey want trees.assistantfinalDig."}),
        ("leaked-reasoning", {}, {"text": "<|channel|>analysis<|message|>Trees."}),
        (None, {}, {"text": "Split at `</think>` first."}),
        (None, {"prompt": "What follows <think>?"}, {"text": "A </think> does."}),
        ("error-as-text", {}, {"text": "[Error] 429: Too many requests."}),
        (None, {}, {"text": "Mind the rate limit."}),
        (None, {"prompt": "Write an error message."}, {"text": "Error: rate limit reached."}),
        ("truncation-marker", {}, {"text": "Dig a hole. [... 300 characters omitted]"}),
        ("truncation-marker", TOOLS, writes("Dig a...[truncated]")),
        (None, {}, {"text": "It is a frustum (a truncated cone)."}),
        (None, {"prompt": "End with [truncated]"}, {"text": "Dig. [truncated]"}),
        ("markup-in-arguments", TOOLS, writes("x</arg_value><arg_key>days")),
        ("markup-in-arguments", TOOLS, writes('x</parameter>\n<parameter name="days">3')),
        (None, TOOLS, writes('<parameter name="days">3</parameter>')),
        (None, {**TOOLS, "prompt": "Parse <arg_key>"}, writes("find('<arg_key>')")),
    ],
)
def test_warnings(warning, asking, reply):
    for format, stream in EVERY:
        found = verdict(format, stream, asking, reply)
        names = {signal.name for signal in found.signals if signal.level == "warning"}
        assert (found.kind, names - {"ends-midway"}) == ("ok", {warning} - {None}), (format, stream)


@pytest.mark.parametrize(
    ("asked", "answered", "changed"),
    [
        ("gpt-4o", "gpt-4o-mini-2024-07-18", True),
        ("gpt-4o", "gpt-3.5-turbo-0125", True),
        ("claude-opus-4-1", "claude-sonnet-4-5-20250929", True),
        ("gemini-2.5-flash", "gemini-2.5-flash-lite", True),
        ("llama3.1:70b", "llama3.1:8b", True),
        ("openai/gpt-5", "qwen/qwen3-32b", True),
        ("gpt-4", "gpt-4-0613", False),
        ("gpt-35-turbo", "gpt-3.5-turbo", False),
        ("claude-sonnet-4-0", "claude-sonnet-4-20250514", False),
        ("anthropic/claude-sonnet-4.5", "anthropic/claude-4.5-sonnet-20250929", False),
        ("us.anthropic.claude-3-5-haiku-20241022-v1:0", "claude-3-5-haiku-20241022", False),
        ("deepseek-chat", "deepseek-v4-flash", False),
        ("prod-east-2", "gpt-4o-mini", False),
        ("openrouter/auto", "x-ai/grok-4", False),
    ],
)
def test_model_changed(asked, answered, changed):
    for format, stream in EVERY[:-2]:
        asking = ask(format, stream)
        asking.model = answered
        written = body(asking, PROSE)
        asking.model = asked
        assert judge(asking, read_reply(asking, written)).has("model-changed") == changed, (format, stream)


@pytest.mark.parametrize(
    ("kind", "asking", "reply"),
    [
        ("degenerate", {}, {"text": PROSE, "claimed": "repetition"}),
        ("degenerate", {"limit": 40}, {"text": "!" * 40}),
        ("degenerate", {"limit": 40}, {"text": "\n" + "G" * 80}),
        ("degenerate", {}, {"text": "!" * 256, "tokens": None}),
        ("degenerate", {}, {"text": "G" * 31}),
        ("degenerate", {}, {"text": "." * 3000}),
        ("degenerate", {}, {"text": "First, dig" + "!" * 900}),
        ("ok", {}, {"text": "-" * 80}),
        ("ok", {}, {"text": "Dig.\n" + "=" * 120}),
        ("ok", {}, {"text": "1" + "0" * 1000}),
        ("ok", {"prompt": "Give me 64 x."}, {"text": "x" * 64}),
        ("ok", {"prompt": "Draw a long line of stars."}, {"text": "*" * 300}),
        ("truncated", {"limit": 40, "prompt": "Write 500 zeros."}, {"text": "0" * 80}),
        ("malformed", TOOLS, {"text": '<｜｜DSML｜｜ invoke name="write_file">'}),
        ("malformed", TOOLS, {"text": "<|tool_call>call:write_file{}"}),
        ("malformed", TOOLS, {"text": "<seed:tool_call>write_file"}),
        ("malformed", TOOLS, {"text": '[{\n "name": "write_file", "arguments": {}}]'}),
        ("ok", TOOLS, {"text": "Send `< tool_call >write_file` to save."}),
    ],
)
def test_faults(kind, asking, reply):
    for format, stream in EVERY:
        if "claimed" not in reply or format != "openai-responses":  # which has no free finish reason
            assert verdict(format, stream, asking, reply).kind == kind, (format, stream)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("native", "kind"),
    [("network_error", "error"), ("MAX_TOKENS", "truncated"), ("SAFETY", "refused"), ("novel", "ok")],
)
def test_a_reason_that_only_native_finish_reason_gives(native, kind, stream):
    asked = ask("openai-chat", stream)
    reply = read_reply(asked, body(asked, PROSE))
    reply.beside["native_finish_reason"] = native
    assert judge(asked, read_reply(asked, asked.format.write(asked, reply))).kind == kind


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("format", "item"),
    [
        *(("openai-responses", item) for item in ("compaction", "configuration_update", "additional_tools")),
        *(("anthropic", item) for item in ("compaction", "fallback", "mcp_tool_listing")),
    ],
)
def test_bookkeeping_is_no_answer(format, item, stream):
    asked = ask(format, stream)
    reply = read_reply(asked, body(asked, PROSE))
    reply.parts = [Part("bookkeeping", native={"type": item})]
    assert judge(asked, read_reply(asked, asked.format.write(asked, reply))).kind == "empty"


def test_gemini_s_response_format_demands_json_in_either_spelling():
    path, sent = request("gemini")
    sent["generationConfig"] = {"response_format": {"text": {"mime_type": "application/json"}}}
    asked = read_ask(path, sent)
    assert judge(asked, read_reply(asked, body(asked, '{"trees": "tw'))).has("cut-json")
