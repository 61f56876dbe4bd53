"""A list that lacks an item, and the lists that are left alone."""

import json

import pytest

from shim.faults import library
from shim.offline.script import ScriptedReply
from shim.offline.simulator import Simulator
from tests import sdks
from tests.faults import rig
from tests.faults.test_matrix import CLIENTS

SENT = 'Translate each word: ["one", "two", "three"]'
THREE = {"type": "array", "items": {"type": "string"}, "minItems": 3}


def played(prompt, text, **options):
    return rig.played(
        "missing_item", upstream=Simulator([ScriptedReply(text=text)]), prompt=prompt, **options
    )


def demanding(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}}


@pytest.mark.parametrize(
    ("prompt", "whole", "short"),
    [
        (SENT, '["een", "twee", "drie"]', '["een", "drie"]'),
        (
            SENT,
            '{"tags": ["a"], "words": ["één", "twee", "drie"]}',
            '{"tags": ["a"], "words": ["één", "drie"]}',
        ),
        (SENT, 'Here:\n```json\n["een", "twee", "drie"]\n```', 'Here:\n```json\n["een", "drie"]\n```'),
        ("Translate ['one', \"it's\"]", '["een", "het is"]', '["het is"]'),
        ("Write three short titles.", "Titles:\n1. A\n2. B\n3. C\n\nEnjoy!", "Titles:\n1. A\n3. C\n\nEnjoy!"),
        ("Give me 3 ideas.", "- A\n\n- B\n  - more\n\n- C", "- A\n\n- C"),
        ("Label each:\n1. x\n2. y", "1. spam\n2. ham", "2. ham"),
        ("Translate each line.\none\ntwo\nthree", "een\ntwee\ndrie", "een\ndrie"),
        ("Rate each:\n- x\n- y\n- z", "x|1\ny|2\nz|3\n<|COMPLETE|>", "x|1\nz|3\n<|COMPLETE|>"),
        ("Rate each of the 2 films.", '{"id": 1}\n{"id": 2}', '{"id": 2}'),
        ("Translate:\nx\n%%\ny\n%%\nz", "a\n%%\nb\nb\n%%\nc", "a\n%%\nc"),
        (
            "Translate:\n1\n00:01 --> 00:02\nYes\n\n2\n00:03 --> 00:04\nNo",
            "1\n00:01 --> 00:02\nJa\n\n2\n00:03 --> 00:04\nNee",
            "2\n00:03 --> 00:04\nNee",
        ),
    ],
)
def test_an_item_that_is_not_the_last_goes(prompt, whole, short):
    sample = played(prompt, whole)
    assert (sample.reply.text, sample.reply.claimed, sample.verdict.kind) == (short, "stop", "ok")


@pytest.mark.parametrize(
    ("prompt", "text"),
    [
        ("List some tags.", '["a", "b", "c"]'),
        ("Give tags, and a reason for each.\nRules:\n- short\n- plain\n- English", '["a", "b", "c"]'),
        ('Give a tag for each topic, like this: {"tags": ["x", "y", "z"]}', '{"tags": ["a", "b", "c"]}'),
        ('Classify it.\n{"properties": {}, "required": ["x", "y", "z"]}', '{"tags": ["a", "b", "c"]}'),
        ("Extract every name, one name per line:\nAnn met Bo.\nCy left.\nIt rained.", "Ann\nBo\nCy"),
        ("List up to 3 tags.", '["a", "b", "c"]'),
        ("List 3 to 5 tags.", '["a", "b", "c"]'),
        ("List 3 tags at most.", '["a", "b", "c"]'),
        ("Give at least 2 tags.", '["a", "b", "c"]'),
        ("She waited 3 days. List the problems.", "- a\n- b\n- c"),
        ("Summarise these 3 notes:\n- x\n- y\n- z", "- a\n- b\n- c"),
        ("Read each, and keep only those that are spam:\n- x\n- y", "- x\n- y"),
        ("Write three paragraphs.", "First.\n\nSecond.\n\nThird."),
        ("Translate each line:\nx\ny\nz", "First.\n\nSecond.\n\nThird."),
        ("Write 2 stories, in good lines.", "\n".join(["A long paragraph. " * 20] * 2)),
        ('Translate each: ["one"]', '["een"]'),
        (SENT, '[{"tags": ["a", "b", "c"]}]'),
    ],
)
def test_a_list_that_may_be_shorter_is_left_alone(prompt, text):
    sample = played(prompt, text)
    assert (sample.reply.text, sample.injected.fired) == (text, [])


@pytest.mark.parametrize(
    ("words", "left"),
    [
        (THREE, ["x", "z"]),
        ({"anyOf": [{"$ref": "#/$defs/three"}, {"type": "null"}]}, ["x", "z"]),
        (THREE | {"minItems": "3"}, ["x", "z"]),
        (THREE | {"minItems": 2}, ["x", "y", "z"]),
        ({"type": "array", "maxItems": 3}, ["x", "y", "z"]),
    ],
)
def test_a_schema_fixes_the_length_of_its_own_list(words, left):
    schema = {"properties": {"tags": {"type": "array"}, "words": words}, "$defs": {"three": THREE}}
    sample = played("Go.", '{"tags": ["a", "b", "c"], "words": ["x", "y", "z"]}', **demanding(schema))
    assert json.loads(sample.reply.text) == {"tags": ["a", "b", "c"], "words": left}


@pytest.mark.parametrize("format", CLIENTS)
async def test_each_sdk_gets_a_short_list_and_a_normal_ending(proxy, fake, format):
    arguments = {"path": "nl.txt", "text": "Dutch", "words": ["een", "twee", "drie"]}
    script = [
        ScriptedReply(call={"name": "write_file", "arguments": arguments}),
        ScriptedReply(text="- a\n- b\n- c"),
    ]
    engine = await proxy(await fake(), observe=True)
    engine.play(library.load("missing-items"), Simulator(script))
    for stream in (False, True):
        said = await sdks.call(engine.url, format, stream, prompt=SENT)
        called = await sdks.call(engine.url, format, stream, prompt=SENT, tools=True)
        assert (said.text, said.ending) == ("- a\n- c", "stop")
        assert called.calls == [("write_file", arguments | {"words": ["een", "drie"]})]
