"""Which calls get a fault: when, chance, phases and seeds."""

import pytest

from shim.faults.inject import Player
from shim.offline.simulator import Simulator
from tests.builders import FORMATS
from tests.faults import rig

EMPTY, TINY = [{"fault": "empty"}], [{"fault": "tiny"}]


async def sequence(scenario, calls, **options):
    player = Player(scenario, Simulator(rig.SCRIPT), **options)
    return [" ".join(await rig.fired(player)) for _ in range(calls)]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("when", "fits"),
    [
        ({"model": "M"}, True),
        ({"model": "glm-*"}, False),
        ({"host": "*.test"}, True),
        ({"host": "api.openai.com"}, False),
        ({"path": "/v1*"}, True),
        ({"path": "*/embeddings"}, False),
        ({"tool": "write_*"}, True),
        ({"tool": "read_file"}, False),
        ({"stream": True}, True),
        ({"stream": False}, False),
        ({"prompt": "HOW do*[trees]?"}, True),
        ({"prompt": "plant*how"}, False),
        ({"model": "m", "stream": False}, False),
    ],
)
async def test_when(format, when, fits):
    player = Player(rig.scenario({"fault": "empty", "when": when}), Simulator(rig.SCRIPT))
    asked = rig.request(format, stream=True, tools=True, prompt="How do I plant [trees]?")
    assert (await rig.fired(player, asked), asked.injected.skipped) == (["empty"] * fits, [])


@pytest.mark.parametrize("key", ["prompt", "last"])
@pytest.mark.parametrize("typed", ["the café", "the\xa0café", "the cafe\u0301"])
@pytest.mark.parametrize("sent", ["the café", "the\xa0cafe\u0301"])
async def test_a_phrase_fits_text_that_looks_the_same(key, typed, sent):
    player = Player(rig.scenario({"fault": "empty", "when": {key: typed}}), Simulator(rig.SCRIPT))
    assert await rig.fired(player, rig.request("openai-chat", prompt=f"Rate {sent}.")) == ["empty"]


async def test_a_request_without_tools_offers_no_tool():
    assert await sequence(rig.scenario({"fault": "empty", "when": {"tool": "*"}}), 1) == [""]


async def test_chance_follows_the_seed():
    first, again, other = [
        await sequence(rig.scenario({"fault": "empty", "chance": "30%"}, seed=seed), 200)
        for seed in (7, 7, 8)
    ]
    assert first == again != other and 40 < first.count("empty") < 80


async def test_one_fault_s_trigger_does_not_change_another_s_luck():
    runs = [
        await sequence(
            rig.scenario({"fault": "zero_usage", "when": when}, {"fault": "tiny", "chance": 0.5}), 30
        )
        for when in ({}, {"model": "other"})
    ]
    assert [fired.removeprefix("zero_usage").strip() for fired in runs[0]] == runs[1]


async def test_phases_by_calls_end_healthy_unless_the_last_is_endless():
    phases = [{"calls": 1}, {"calls": 2, "faults": EMPTY}]
    assert await sequence(rig.scenario(phases=phases), 5) == ["", "empty", "empty", "", ""]
    assert (await sequence(rig.scenario(phases=[*phases, {"faults": TINY}]), 9))[2:] == ["empty"] + [
        "tiny"
    ] * 6


async def test_a_scenario_can_start_late():
    assert await sequence(rig.scenario(phases=[{"calls": 1, "faults": EMPTY}]), 4, start=2) == [
        "",
        "",
        "empty",
        "",
    ]


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([500, 529, 530, 539, 540], ["empty", "empty", "tiny", "tiny", ""]),
        ([0, 35, 41], ["empty", "tiny", ""]),
        ([0, 100], ["empty", ""]),
    ],
)
async def test_phases_by_time_start_with_the_first_call(times, expected):
    scenario = rig.scenario(phases=[{"lasts": "30s", "faults": EMPTY}, {"lasts": "10s", "faults": TINY}])
    assert await sequence(scenario, len(times), clock=iter(times).__next__) == expected


async def test_the_guard_s_retries_count_as_calls(proxy, post):
    engine = await proxy("simulator")
    engine.play(rig.scenario(phases=[{"calls": 2, "faults": EMPTY}]))
    assert (await post(engine)).headers["x-shim-verdict"] == "ok"
    assert [attempt.faults for attempt in engine.records[0].attempts] == [("empty",), ("empty",), ()]
    assert not engine.records[0].damaged


async def test_a_fallback_gets_no_faults(proxy, fake, post):
    engine = await proxy("simulator", fallback=(await fake()).url)
    engine.play(rig.scenario("empty"))
    await post(engine)
    assert [(a.fallback, a.verdict.kind) for a in engine.records[0].attempts] == [
        (False, "empty"),
        (True, "ok"),
    ]
