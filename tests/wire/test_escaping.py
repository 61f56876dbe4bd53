"""Raw control characters in JSON strings are escaped, and nothing else is touched."""

import json

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from shim.wire.escaping import Escaper, escaped
from tests import sdks
from tests.builders import ask, body
from tests.fake import Answer, says

AS_TEXT = ["openai-chat", "openai-responses", "anthropic", "bedrock-converse"]
RAW = '{\n "path": "a\tb",\n "text": "buy \\"rope\\"\nmend the net\r\n"\n}'
MEANT = {"path": "a\tb", "text": 'buy "rope"\nmend the net\r\n'}


@pytest.mark.parametrize(
    ("text", "repaired"),
    [
        ('{"a": "x\ny"}', '{"a": "x\\ny"}'),
        ('\n[\n"\\\\", "}\t"]', '\n[\n"\\\\", "}\\t"]'),
        ('```json\n{"a": "x\ny"}\n```', '```json\n{"a": "x\\ny"}\n```'),
        ('{"a": "cut\nhere', '{"a": "cut\\nhere'),
        ('{"a": "x\\\ny"}', None),  # it may mean a backslash, or a continued line
        ('He said "one\ntwo".', None),
        ('[1] He said "one\ntwo".', None),
    ],
)
def test_at_every_split(text, repaired):
    for at in range(len(text) + 1):
        escaper = Escaper()
        assert escaper.feed(text[:at]) + escaper.feed(text[at:]) == (repaired or text)
    assert "".join(map(Escaper().feed, text)) == (repaired or text)


@seed(26)
@given(st.lists(st.text('a "\\\n\t\x00{]é', max_size=8), max_size=4), st.sampled_from([None, 1]))
def test_the_value_is_what_a_lenient_client_reads(strings, indent):
    sound = json.dumps(strings, indent=indent)
    raw = sound.replace("\\n", "\n").replace("\\t", "\t")
    assert escaped(sound) == "".join(map(Escaper().feed, sound)) == sound
    assert "".join(map(Escaper().feed, raw)) == escaped(raw)
    assert json.loads(escaped(raw)) == json.loads(raw, strict=False) == strings


@pytest.mark.parametrize(
    ("format", "stream"), [(f, True) for f in AS_TEXT] + [(f, False) for f in AS_TEXT[:2]]
)
async def test_a_call_reaches_the_sdk_whole(proxy, fake, format, stream):
    provider = await fake(says(call=RAW))
    got = await sdks.call((await proxy(provider)).url, format, stream, tools=True)
    assert (got.calls, len(provider.seen)) == ([("write_file", MEANT)], 1)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("format", [*AS_TEXT, "gemini", "ollama"])
async def test_so_does_demanded_json(proxy, fake, format, stream):
    if format == "bedrock-converse":
        sdks.need_current()
    provider = await fake(says(text=RAW))
    got = await sdks.call((await proxy(provider)).url, format, stream, wants_json=True)
    assert (json.loads(got.text), len(provider.seen)) == (MEANT, 1)


async def test_so_does_a_body_with_a_raw_line_break(proxy, fake):
    provider = await fake(Answer(body(ask("openai-chat"), text="One.\nTwo.").replace(b"\\n", b"\n")))
    assert (await sdks.call((await proxy(provider)).url, "openai-chat")).text == "One.\nTwo."


@pytest.mark.parametrize(("tail", "kind"), [("one\ntwo", "truncated"), ("\n " * 3000, "degenerate")])
async def test_a_cut_or_a_flood_is_still_a_fault(proxy, fake, post, tail, kind):
    shim = await proxy(await fake(says(call='{"path": "a", "text": "' + tail)))
    await post(shim, stream=True, tools=True)
    assert shim.records[0].verdict.kind == kind
