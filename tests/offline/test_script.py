import pytest
from pydantic import ValidationError

from shim.faults.inject import Player
from shim.offline.simulator import Simulator
from tests.faults import rig

REPLIES = [
    {"when": {"call": 2}, "text": "second"},
    {"when": {"regex": r"^page \d"}, "sequence": [{"text": "a"}, {"text": "b"}, {"text": "c"}]},
]


async def texts(upstream, *prompts):
    return [(await rig.answer(upstream, rig.request(prompt=prompt))).text for prompt in prompts]


async def test_calls_are_counted_and_a_sequence_repeats_its_last_reply():
    simulator = Simulator(rig.scenario(replies=REPLIES).replies)
    assert await texts(simulator, *["Page 1"] * 5) == ["a", "second", "b", "c", "c"]


async def test_the_retry_of_a_damaged_call_keeps_its_number():
    scenario = rig.scenario(replies=REPLIES, phases=[{"calls": 2, "faults": [{"fault": "empty"}]}])
    player = Player(scenario, Simulator(scenario.replies))
    said = await texts(player, "Page 1", "Page 1", "Page 1. Try again.", "Page 2", "Page 3")
    assert said == ["", "", "a", "second", "b"]


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ({"when": {"regex": "a("}, "text": "x"}, "unterminated subpattern at position 1"),
        ({"when": {"call": 0}, "text": "x"}, "greater than or equal to 1"),
        ({"sequence": []}, "a sequence needs at least one reply"),
        ({"sequence": [{}]}, "a reply needs text, json or a call"),
        ({"sequence": [{"text": "x"}], "text": "x"}, "give a sequence, or else"),
    ],
)
def test_a_bad_reply_is_refused(reply, message):
    with pytest.raises(ValidationError, match=message):
        rig.scenario(replies=[reply])


async def test_a_reply_for_a_damaged_call_does_not_go_to_the_next_item():
    replies = [{"when": {"call": 1}, "text": "first"}, {"when": {"call": 2}, "text": "second"}]
    scenario = rig.scenario(replies=replies, phases=[{"calls": 1, "faults": [{"fault": "empty"}]}])
    player = Player(scenario, Simulator(scenario.replies))
    assert await texts(player, "Summarise page 1", "Summarise page 12") == ["", "second"]
