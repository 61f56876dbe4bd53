import json
import re

import pytest
from openai.types.responses import ResponseUsage

from shim.offline.contracts import understood
from shim.offline.simulator import Simulator
from tests.faults import rig
from tests.offline.test_simulator import agent, closed, offering

TEXT = r'"[^"]+"'
REACT = """Use the following format:
Thought: think
Action: one of [lookup]
Action Input: the input
Observation: the result
Thought: I know
Final Answer: the answer
"""


async def said(prompt):
    return (await rig.answer(Simulator(), rig.request(prompt=prompt))).text


@pytest.mark.parametrize(
    ("prompt", "shape"),
    [
        ("Return JSON with the keys name and age (integer).", rf'{{"name": {TEXT}, "age": \d}}'),
        ('Reply in JSON like {"mood": "up|down", "n": <int>}', r'{"mood": "(up|down)", "n": \d}'),
        ('Output JSON in a code block: {"ok": true}', r'```json\n{"ok": true}\n```'),
        ("Answer with one of: billing, bug, or other.", "billing|bug|other"),
        ("Classify the review as positive or negative.\n\nGreat!", "positive|negative"),
        ("Is it spam? Answer YES or NO.", "YES"),
        ("Rate the essay from 1 to 10.", "9|10"),
        ("Put your summary in <summary> tags.", "<summary>[^<]+</summary>"),
        ("Use this format:\nTitle: <title>\nScore: <1-5>", "Title: .+\nScore: 5"),
        ("Reply with a bash code block.", r"```bash\necho [A-Za-z ]+\n```"),
        (REACT, "Thought: .+\nAction: lookup\nAction Input: .+"),
    ],
)
async def test_an_order_is_met(prompt, shape):
    assert re.fullmatch(shape, await said(prompt))
    assert understood(rig.request(prompt=prompt).ask)


@pytest.mark.parametrize(
    "prompt",
    [
        "Explain what JSON with the keys a and b is good for.",
        "Write an essay about yes or no answers.",
        "Do not answer with just yes or no.",
        "Paris is one of London, Rome or Oslo's rivals. Discuss.",
        'Give me a summary of this JSON: {"a": 1}',
        "Answer the question in <q> tags. <q>Why is the sky blue?</q>",
        "Give a number of reasons, from 2 to 3 angles.",
    ],
)
async def test_a_mention_gets_prose(prompt):
    assert len(await said(prompt)) > 1000
    assert not understood(rig.request(prompt=prompt).ask)


async def test_a_react_turn_after_an_observation_is_final():
    assert "\nFinal Answer: " in await said(f"{REACT}{await said(REACT)}\nObservation: found")


async def test_short_values_differ_between_requests():
    assert len({await said(f"Return JSON with the key name. Page {n}.") for n in range(200)}) == 200


async def test_a_shell_agent_only_echoes_and_ends_as_it_is_told():
    tools = {"bash": closed(command={"type": "string", "examples": ["make clean"]})}
    asked = offering("openai-chat", tools, prompt="Fix it. Finish with `echo ALL_DONE`.")
    calls, _ = await agent(Simulator(), asked)
    first, last = [json.loads(call.text)["command"] for call in calls]
    assert re.fullmatch("echo [A-Za-z ]+", first) and last == "echo ALL_DONE"


@pytest.mark.parametrize("stream", [False, True])
async def test_legacy_functions_get_a_function_call_and_then_an_answer(stream):
    asked = rig.request(stream=stream, functions=[{"name": "f", "parameters": closed(a={"const": 1})}])
    reply = await rig.answer(Simulator(), asked)
    (call,) = reply.calls
    assert (reply.claimed, call.native, call.text) == ("function_call", {"legacy": True}, '{"a": 1}')
    turns = [
        {"role": "assistant", "function_call": {"name": "f", "arguments": call.text}},
        {"role": "function", "name": "f", "content": "done"},
    ]
    after = asked.with_body(asked.ask.body | {"messages": asked.ask.history + turns})
    assert (await rig.answer(Simulator(), after)).claimed == "stop"


async def test_additional_tools_are_called_in_their_namespace_with_strict_usage():
    tool = {"type": "function", "name": "f", "parameters": closed()}
    declared = {"type": "additional_tools", "tools": [{"type": "namespace", "name": "n", "tools": [tool]}]}
    asked = rig.request("openai-responses")
    asked = asked.with_body(asked.ask.body | {"input": [declared, {"role": "user", "content": "Go."}]})
    reply = await rig.answer(Simulator(), asked)
    assert [(call.name, call.native["namespace"]) for call in reply.calls] == [("f", "n")]
    ResponseUsage.model_validate(reply.usage.native)
