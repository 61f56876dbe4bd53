"""A provider's error can echo the request. Nothing that is kept without bodies repeats it."""

import html
import io
import json

import pytest

import shim
from shim.records.redaction import Redactor
from shim.telemetry.log import CallLines
from shim.wire import read_ask
from tests.builders import request
from tests.fake import Answer, fails

SECRET = "The sealed bid for lot 14 is 380,000, and nobody may see it"
FORMATS = ["openai-chat", "openai-responses", "anthropic", "gemini", "ollama", "bedrock-converse"]


def evidence(prompt, message, format="openai-chat", **options):
    path, body = request(format, prompt=prompt, **options)
    verdict = shim.classify(path, body, {"error": {"message": message}}, 400)
    verdict = Redactor().verdict(verdict, read_ask(path, body))
    assert verdict.evidence == f"status 400: {verdict.signals[0].facts['message']}"
    return verdict.signals[0].facts["message"]


@pytest.mark.parametrize("format", FORMATS)
def test_the_providers_own_words_stay_around_a_quotation(format):
    message = f"Field required, input: [{{'role': 'user', 'content': '{SECRET}'}}]; see the docs"
    expected = "Field required, input: [{'role': 'user', 'content': '[prompt]'}]; see the docs"
    assert evidence(SECRET, message, format) == expected


@pytest.mark.parametrize(
    "escape", [str, repr, ascii, json.dumps, html.escape, lambda t: repr(t.encode()), lambda t: repr(repr(t))]
)
@pytest.mark.parametrize(
    "prompt",
    [
        SECRET * 20,
        "PIN 4711",
        'Zoë\'s diagnosis:\n\t"lupus" & <worse>\nC:\\private\\zq 🙂 4711',
        "第十四号拍品的密封出价是三十八万",
        "Закрытая ставка по лоту равна 4711",
    ],
)
def test_a_quotation_goes_however_it_is_escaped_or_cut(prompt, escape):
    left = evidence(prompt, f"Bad input: {escape(prompt)}")
    assert left.startswith("Bad input: ") and "[prompt]" in left
    assert len(left) <= len("Bad input: b'[prompt]\\u043'"), left


@pytest.mark.parametrize(
    ("prompt", "message", "left"),
    [
        (SECRET, "bad [input_value='The sealed b...y may see it']", "bad [input_value='[prompt]']"),
        (SECRET, "flagged near: bid for lot 14 is 380,000, and", "flagged near: [prompt]"),
        ("Bob", "cannot parse 'Bob'", "cannot parse '[prompt]'"),
        (SECRET, f"bad input: {SECRET.upper()}", "bad input: [prompt]"),
        ("Ask Dr QUILL about it", "unknown name 'dr quill about'", "unknown name '[prompt]'"),
        ("Pay into 40512277 today", "account 40512277 is blocked", "account [prompt] is blocked"),
        ("Ring 555-0142 today", "found the number 555-0142 here", "found the number [prompt] here"),
    ],
)
def test_a_part_of_the_prompt_goes(prompt, message, left):
    assert evidence(prompt, message) == left


@pytest.mark.parametrize(
    "message",
    [
        "This model's maximum context length is 8192 tokens. Please reduce the length of the messages.",
        "Unsupported value: 'minimal' is not supported. Invalid schema for function 'write_file'.",
        "Invalid value: 'user'. Supported values are: 'system' and 'assistant'.",
    ],
)
def test_an_error_that_only_shares_words_with_the_prompt_stays(message):
    prompt = "What is the maximum length of a model? Please use minimal context, the user said."
    assert evidence(prompt, message, tools=True, reasoning_effort="minimal") == message


@pytest.mark.parametrize("number", ["8192", "128000", "qwen3-32b"])
def test_a_short_number_that_the_prompt_has_too_stays(number):
    message = f"the limit is {number} here"
    assert evidence(f"Take {number} away", message) == message


async def test_no_journal_log_or_page_repeats_the_prompt(fake, proxy, post, http, tmp_path):
    echoes = [
        fails(400, f"bad input {SECRET!r}"),
        Answer(json.dumps({"detail": [{"msg": "Field required", "input": SECRET}]}).encode(), 422),
        Answer(f"<html>Blocked: {SECRET}</html>".encode(), 403),
        Answer(f"Cannot handle {SECRET}".encode()),
        Answer(json.dumps({"error": {"message": SECRET}}).encode()),
    ]
    log, journal = io.StringIO(), tmp_path / "calls.jsonl"
    logs = [CallLines(log), CallLines(log, as_json=True)]
    options = {"journal": journal, "attempts": 1, "listeners": logs, "parts": {"live_page": True}}
    engine = await proxy(await fake(*echoes), **options)
    given = [await post(engine, prompt=SECRET) for _ in echoes]
    assert SECRET.encode() in given[0].data  # the client is told all of it
    for each in logs:
        each.flush()
    page = await (await http.get(f"{engine.url}/_shim/page/view")).text()
    written = journal.read_text() + log.getvalue() + page
    assert [word for word in ("sealed", "380", "nobody") if f"{word} " in written or ",000" in written] == []
    assert "status 400: bad input '[prompt]'" in log.getvalue()
