"""The faults behind the warnings from public reports, and their way back from a recording."""

import pytest
from ruamel.yaml import YAML

from shim.faults.authoring.incident import scenario_text
from shim.faults.inject import Player
from shim.faults.scenario import Scenario
from shim.judge import judge
from shim.offline.simulator import Simulator
from tests.builders import FORMATS
from tests.faults import rig

EVERY = (*FORMATS, "ollama", "bedrock-converse")


async def played(scenario, format, stream, tools, model="atlas-5-pro"):
    asked = rig.request(format, stream, tools=tools)
    asked.ask.model = model
    response = await Player(scenario, Simulator(rig.SCRIPT))(asked)
    exchange = rig.exchange(asked, b"".join([chunk async for chunk in response.body]))
    return judge(asked.ask, exchange.read()[1]), exchange


@pytest.mark.parametrize(
    ("fault", "tools", "formats", "kind", "signal"),
    [
        ("lost_output", True, EVERY, "ok", "output-missing"),
        ("replacement_characters", False, EVERY, "ok", "replacement-characters"),
        ("replacement_characters", True, EVERY, "ok", "replacement-characters"),
        ("truncation_marker", False, EVERY, "ok", "truncation-marker"),
        ("truncation_marker", True, EVERY, "ok", "truncation-marker"),
        ("markup_in_arguments", True, EVERY, "ok", "markup-in-arguments"),
        ("unclosed_reasoning", False, EVERY, "ok", "unclosed-reasoning"),
        ("error_as_text", False, EVERY, "ok", "error-as-text"),
        ({"fault": "leaked_call", "dialect": "dsml"}, True, EVERY, "malformed", "leaked-call"),
        (
            {"fault": "repetition", "text": "!", "keep": 0, "chars": 60},
            False,
            EVERY,
            "degenerate",
            "repetition",
        ),
        ({"fault": "finish_reason", "to": "repetition"}, False, FORMATS[:1], "degenerate", "repetition"),
        (
            {"fault": "finish_reason", "to": "error", "native": True},
            False,
            FORMATS[:1],
            "error",
            "provider-error",
        ),
        ({"fault": "empty", "compaction": True}, False, FORMATS[1:3], "empty", "no-output"),
    ],
)
async def test_a_fault_gives_its_signal_and_comes_again(fault, tools, formats, kind, signal):
    for format in formats:
        for stream in (False, True):
            verdict, exchange = await played(rig.scenario(fault), format, stream, tools)
            derived = Scenario.model_validate(YAML(typ="safe").load(scenario_text([exchange], "file")))
            again, _ = await played(derived, format, stream, tools)
            for found in (verdict, again):
                assert (found.kind, found.has(signal)) == (kind, True), (format, stream, found)


@pytest.mark.parametrize(
    "model", ["gpt-4o", "gpt-5-mini", "claude-opus-4-1", "gemini-2.5-pro", "llama3.1:8b"]
)
async def test_a_swapped_model_is_noticed(model):
    for format in EVERY[:-1]:
        verdict, _ = await played(rig.scenario("swap_model"), format, True, False, model)
        assert verdict.has("model-changed"), format


async def test_an_empty_summary_replaces_all_but_the_last_turn():
    turns = [
        {"role": role, "content": f"Turn {n}"} for n, role in enumerate(["user", "assistant"] * 2 + ["user"])
    ]
    asked = rig.request().with_body({"model": "m", "messages": turns})
    assert await rig.fired(Player(rig.scenario("empty_summary"), Simulator()), asked) == ["empty_summary"]
    assert [message.text for message in asked.ask.messages] == [
        "Earlier turns were condensed. Summary of the conversation so far:\n\n",
        "Turn 4",
    ]
