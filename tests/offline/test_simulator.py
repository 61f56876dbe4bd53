import json
import re
from random import Random

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shim.judge import judge
from shim.offline.samples import Sampler
from shim.offline.simulator import Simulator
from shim.wire import Ending
from tests.builders import FORMATS, SCHEMA
from tests.faults import rig

every_format = pytest.mark.parametrize("format", FORMATS)
every_framing = pytest.mark.parametrize("stream", [False, True])


def closed(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


LEAVES = [
    {"enum": ["low", "high", None]},
    {"const": 4},
    {"type": "boolean"},
    {"type": ["string", "null"], "maxLength": 5},
    {"type": "string", "minLength": 900},
    {"type": "string", "pattern": r"^[A-Z]{3}-\d{2,4}(\.[a-f]+)?$"},
    *({"type": "string", "format": name} for name in ("date", "email", "uuid", "ipv4")),
    {"type": "integer", "minimum": 1900, "maximum": 1901},
    {"type": "integer", "exclusiveMaximum": -3, "multipleOf": 7},
    {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 0.01},
    {"type": "array", "items": {"enum": [1, 2, 3]}, "uniqueItems": True, "minItems": 3},
    {"type": "array", "items": {"type": "integer"}, "uniqueItems": True, "minItems": 12},
    {"allOf": [{"$ref": "#/$defs/named"}, {"properties": {"age": {"type": "integer"}}, "required": ["age"]}]},
    {"$ref": "#/$defs/tree"},
    {"$ref": "#/$defs/chain"},
]
DEFINITIONS = {
    "named": {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]},
    "tree": closed(label={"type": "string"}, children={"type": "array", "items": {"$ref": "#/$defs/tree"}}),
    "chain": closed(next={"anyOf": [{"$ref": "#/$defs/chain"}, {"type": "null"}]}),
}
NESTED = closed(**{f"field{n}": leaf for n, leaf in enumerate(LEAVES)}) | {"$defs": DEFINITIONS}
schemas = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.one_of(
        st.builds(closed, text=inner, id=inner),
        st.builds(lambda item, n: {"type": "array", "items": item, "minItems": n}, inner, st.integers(0, 4)),
        st.builds(lambda a, b: {"type": "array", "prefixItems": [a, b], "items": False}, inner, inner),
        st.builds(lambda a, b: {"anyOf": [a, b]}, inner, inner),
        st.builds(lambda value: {"type": "object", "additionalProperties": value, "minProperties": 1}, inner),
    ),
    max_leaves=6,
)


def check(value, schema):
    jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker()).validate(value)


def demanding(format, schema):
    return {
        "openai-chat": {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}},
        "openai-responses": {"text": {"format": {"type": "json_schema", "schema": schema}}},
        "anthropic": {"output_config": {"format": {"type": "json_schema", "schema": schema}}},
        "gemini": {
            "generationConfig": {"responseMimeType": "application/json", "responseJsonSchema": schema}
        },
    }[format]


def offering(format, schemas, **options):
    tools = [{"name": name, "parameters": schema} for name, schema in schemas.items()]
    offered = {
        "openai-chat": [{"type": "function", "function": tool} for tool in tools],
        "openai-responses": [{"type": "function", **tool} for tool in tools],
        "anthropic": [{"name": name, "input_schema": schema} for name, schema in schemas.items()],
        "gemini": [{"functionDeclarations": tools}],
    }[format]
    asked = rig.request(format, **options)
    return asked.with_body(asked.ask.body | {"tools": offered})


def answered(asked, call):
    """The next request of an agent that ran the call."""
    name, id, arguments, key = call.name, call.id, json.loads(call.text), asked.ask.format.history_key
    function = {"name": name, "arguments": call.text}
    turns = {
        "openai-chat": [
            {"role": "assistant", "tool_calls": [{"id": id, "type": "function", "function": function}]},
            {"role": "tool", "tool_call_id": id, "content": "done"},
        ],
        "openai-responses": [
            {"type": "function_call", "call_id": id, **function},
            {"type": "function_call_output", "call_id": id, "output": "done"},
        ],
        "anthropic": [
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": id, "name": name, "input": arguments}],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": "done"}]},
        ],
        "gemini": [
            {"role": "model", "parts": [{"functionCall": {"name": name, "args": arguments}}]},
            {"role": "user", "parts": [{"functionResponse": {"name": name, "response": {"result": "done"}}}]},
        ],
    }[asked.ask.format.name]
    return asked.with_body(asked.ask.body | {key: asked.ask.body[key] + turns})


async def agent(simulator, asked):
    """The calls that an agent makes until it gets an answer, and that answer."""
    calls = []
    for _ in range(10):
        reply = await rig.answer(simulator, asked)
        if not reply.calls:
            return calls, reply.text
        calls += reply.calls
        asked = answered(asked, reply.calls[0])
    pytest.fail("the loop did not end")


@every_format
async def test_prose_is_sound_and_depends_on_the_prompt_alone(format):
    requests = [rig.request(format), rig.request(format, True), rig.request(format, prompt="And then?" * 50)]
    whole, streamed, other = replies = [await rig.answer(Simulator(), asked) for asked in requests]
    assert whole.text == streamed.text != other.text
    assert all(judge(asked.ask, reply).signals == () for asked, reply in zip(requests, replies, strict=True))
    sentences = re.split(r"\.\s+", whole.text)
    assert len({*sentences}) == len(sentences) > 5
    assert (
        whole.usage.output == pytest.approx(len(whole.text) / 4, abs=1)
        and other.usage.input > whole.usage.input
    )


@every_format
@every_framing
@pytest.mark.parametrize("options", [{}, {"tools": True}, {"wants_json": True}])
async def test_the_limit_is_honoured_and_a_cut_is_admitted(format, stream, options):
    kinds = []
    for limit in (1, 5, 30, 60, 200):
        asked = rig.request(format, stream, limit=limit, **options)
        reply = await rig.answer(Simulator(), asked)
        verdict = judge(asked.ask, reply)
        assert reply.usage.output <= limit and not verdict.silent
        assert (reply.ending is Ending.LENGTH) == (reply.usage.output == limit)
        kinds.append(verdict.kind)
    assert (kinds[0], kinds[-2:]) == ("truncated", ["ok", "ok"])


@every_format
@every_framing
async def test_json_and_calls_fit_the_request_s_schema(format, stream):
    asked = rig.request(format, stream, limit=8000, **demanding(format, NESTED))
    check(json.loads((await rig.answer(Simulator(), asked)).text), NESTED)
    (call,) = (
        await rig.answer(Simulator(), offering(format, {"f": NESTED}, stream=stream, limit=8000))
    ).calls
    check(json.loads(call.text), NESTED)


@settings(max_examples=100)
@given(schemas, st.integers(0, 99), st.sampled_from([0, 1, 600]))
def test_samples_fit_any_nesting(schema, seed, length):
    schema = closed(value=schema) | {"$defs": DEFINITIONS}
    check(Sampler(schema, Random(seed), length).value(), schema)


async def test_a_schema_pasted_into_the_prompt_is_followed():
    asked = rig.request(
        prompt=f'For example {{"a": 1}}. Answer in JSON with this schema: {json.dumps(SCHEMA)}'
    )
    check(json.loads((await rig.answer(Simulator(), asked)).text), SCHEMA)


@every_format
@pytest.mark.parametrize(
    ("prompt", "tools", "expected"),
    [
        ("Write the file.", ["search_web", "write_file"], ["write_file"]),
        ("Use search_web, then write_file.", ["write_file", "search_web"], ["search_web", "write_file"]),
        ("Search for it.", ["final_result", "search_web"], ["search_web", "final_result"]),
    ],
)
async def test_an_agent_does_some_work_and_ends(format, prompt, tools, expected):
    calls, text = await agent(Simulator(), offering(format, dict.fromkeys(tools, SCHEMA), prompt=prompt))
    assert [call.name for call in calls] == expected and len(text) > 100
    assert format == "gemini" or len({call.id for call in calls}) == len(calls)


@pytest.mark.parametrize(("choice", "names"), [("none", []), ({"function": {"name": "b"}}, ["b"])])
async def test_the_tool_choice_is_obeyed(choice, names):
    reply = await rig.answer(
        Simulator(), offering("openai-chat", {"a": SCHEMA, "b": SCHEMA}, tool_choice=choice)
    )
    assert [call.name for call in reply.calls] == names


async def test_several_choices(proxy, post):
    choices = json.loads((await post(await proxy("simulator"), n=3)).data)["choices"]
    assert [choice["index"] for choice in choices] == [0, 1, 2]
    assert len({choice["message"]["content"] for choice in choices}) == 3


@every_format
async def test_the_first_scripted_reply_that_fits_is_used(format):
    replies = [
        {"when": {"prompt": "yes or no"}, "text": "yes"},
        {"when": {"prompt": "score"}, "json": {"score": 9}},
        {"call": {"name": "write_file", "arguments": {"path": "a", "text": "b"}}},
        {"when": {"tool": "*"}, "text": "Saved."},
    ]
    simulator = Simulator(rig.scenario(replies=replies).replies)
    prompts = ["Score it, yes or no?", "Score it.", "Anything else."]
    first, second, unscripted = [await rig.answer(simulator, rig.request(format, prompt=p)) for p in prompts]
    assert (first.text, second.text) == ("yes", '{"score": 9}') and len(unscripted.text) > 1000
    (call,), text = await agent(simulator, rig.request(format, tools=True))
    assert (json.loads(call.text), text) == ({"path": "a", "text": "b"}, "Saved.")


async def test_faults_act_on_a_scenario_s_scripted_reply(proxy, post):
    engine = await proxy("simulator", observe=True)
    engine.play(rig.scenario("truncate", replies=[{"text": "12345678"}]))
    assert json.loads((await post(engine)).data)["choices"][0]["message"]["content"] == "1234"
