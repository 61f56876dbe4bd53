"""Invented traffic in the shapes that real compactors give it."""

import json
from random import Random
from types import SimpleNamespace

import pytest

from shim.conversation.observer import Memory
from shim.guard.saved import Past
from shim.judge import Contract, Signal, Verdict
from shim.wire import Ending, Part, Reply, Usage
from tests.builders import FORMATS
from tests.histories import ask, said, text, used, user, warned

SYSTEM = "You tend the orchard."
TASK = text(700, 1)
LONG = text(60_000, 2)
RUNAWAY = "compaction-not-shrinking"
# Each takes a summary and the turns so far, and gives the instructions and the turns that are left.
SHAPES = {
    "keeps a step": lambda summary, turns: (SYSTEM, user(summary) + turns[-2:]),
    "keeps the task": lambda summary, turns: (SYSTEM, user(TASK) + user(summary) + turns[-2:]),
    "in the task": lambda summary, turns: (SYSTEM, user(TASK + summary)),
    "in the instructions": lambda summary, turns: (SYSTEM + summary, user(TASK)),
}


def piece(size, seed):
    start = Random(seed).randrange(len(LONG) - size)
    return f"{seed}. {LONG[start : start + size]}"


def step(seed):
    return used("read", {"row": seed}, piece(600 + seed % 97, seed))


def echoing(summary, number):
    return f"{number}: {summary}\n{piece(4500, number)}"


def rewording(_, number):
    return piece(4500 * (number + 1), number)


def faithful(_, number):
    return piece(500 + 250 * number, number)


def agent(shape, summarise, format="openai-chat", seed=0):
    """Seven compactions, five steps apart."""
    system, turns, summary = SYSTEM, user(TASK), ""
    for number in range(1, 41):
        turns = turns + step(seed + number)
        yield ask(turns, format, system=system)
        if number % 5 == 0:
            summary = summarise(summary, number // 5 - 1) + "." * seed
            system, turns = SHAPES[shape](summary, turns)


def fired(asks, name=RUNAWAY, contract=None):
    memory = Memory()
    signals = [signal for asked in asks for signal in warned(memory, asked, contract or Contract())]
    return [signal.detail for signal in signals if signal.name == name]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("shape", SHAPES)
def test_a_runaway_fires_on_most_passes_and_a_faithful_summary_on_none(shape, format):
    assert 5 <= len(fired(agent(shape, echoing, format))) <= 6
    assert 5 <= len(fired(agent(shape, rewording, format))) <= 6
    assert not fired(agent(shape, faithful, format))


def test_a_runaway_is_followed_beside_a_healthy_conversation():
    pairs = zip(agent("keeps a step", echoing), agent("keeps a step", faithful, seed=100), strict=True)
    assert len(fired(asked for pair in pairs for asked in pair)) == 6


def test_ever_longer_tasks_from_one_template_are_not_compactions():
    def job(number):
        turns = user(TASK + piece(3000 * number, number))
        for seed in range(5):
            yield ask(turns, system=SYSTEM)
            turns = turns + step(10 * number + seed)

    assert not fired(asked for number in range(1, 9) for asked in job(number))


def test_a_transcript_that_grows_inside_one_message_is_not_a_compaction():
    turns = said("Read.") + user("What next?")
    assert not fired(ask(user(LONG[: 3000 * n]) + turns, system=SYSTEM) for n in range(1, 12))


def test_retrieved_context_of_any_size_before_a_sliding_window_is_quiet():
    steps = [turn for seed in range(70) for turn in step(seed)]
    sizes = Random(1).choices(range(2000, 9000), k=60)
    assert not fired(ask(user(piece(size, n)) + steps[2 * n : 2 * n + 10]) for n, size in enumerate(sizes))


@pytest.mark.parametrize(("usual", "fires"), [(320, False), (3000, True)])
def test_a_short_step_of_an_agent_has_shrunk_only_where_calls_are_long(usual, fires):
    past, asked = Past(), ask(user(TASK) + step(1), system=SYSTEM)
    for size in [usual] * 12 + [40]:
        call = Part("call", [json.dumps({"command": LONG[:size]})], "shell")
        verdict = past.judge(asked, Reply(parts=[call], ending=Ending.TOOL_CALLS), Contract())
    assert verdict.has("output-shrank") is fires


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("opening", "fires"),
    [
        ("Older turns were compacted. Summary:\n\n", True),
        ("Here is a summary of the conversation to date:\n\n", True),
        ("Conversation summary: None", True),
        ("The session is being continued.\n<summary>\n</summary>\nGo on from there.", True),
        ("Conversation summary: we pruned row 4.", False),
        ("Write a summary of the conversation so far:", False),
        ("Sales summary:", False),
        ("The history was condensed, and goes in <summary></summary> tags.", False),
    ],
)
def test_a_summary_with_nothing_in_it(format, opening, fires):
    assert bool(fired([ask(user(opening) + user("Carry on."), format)], "empty-summary")) is fires


def test_an_unused_slot_and_a_summary_in_the_next_message_are_not_empty_summaries():
    slot = ask(user("Hello."), system=f"{SYSTEM}\nSummary of the conversation:\n")
    split = ask(user("Conversation summary:") + user(TASK) + user("Carry on."))
    assert not fired([slot, split], "empty-summary")
    lost = ask(user("Carry on."), system=f"{SYSTEM}\nEarlier turns were condensed. Summary:\n")
    assert "the instructions announce" in fired([lost], "empty-summary")[0]


RECORD = {"row": 4, "ripe": True, "notes": "The pump leaks, and so on. " * 30, "action_required": "mend"}
SHORT = RECORD | {"notes": "Dry."}


@pytest.mark.parametrize("spell", [json.dumps, str])
@pytest.mark.parametrize(
    "around",
    ["Day:\n- {0}\n- {1}\nSo?", "Day:\n- `{0}`\nSo?", "{0} | {1}\nSo?", "{1}; {0}; {1}", "{0}, {1}", "{0}"],
)
def test_a_sliced_record_is_found_and_has_lost_its_field(spell, around):
    contract = Contract(must_survive=("action_required",))
    whole = ask(user(around.format(spell(RECORD), spell(SHORT))))
    assert not warned(Memory(), whole, contract)
    sliced = [ask(user(around.format(spell(RECORD)[:400], spell(SHORT))))]
    (detail,) = fired(sliced, "cut-json-in-prompt")
    assert detail.endswith('after 400 characters; the last key that survived is "notes"')
    assert fired(sliced, "must-survive", contract)


def test_cut_json_of_another_kind_has_not_lost_the_field():
    prompt = json.dumps(SHORT) + "\n" + json.dumps({"log": TASK})[:400]
    assert not fired([ask(user(prompt))], "must-survive", Contract(must_survive=("action_required",)))


@pytest.mark.parametrize(
    "code",
    [
        "rows = {'notes': '%s',\n        'ripe': True}",
        "rows = {'notes': '%s', 'count': len(rows)}",
        "rows = {'notes': '''%s\nand more'''}\nprint(rows)",
        "{'notes': '%s', 'at': datetime.date(2026, 1, 2), 'by': <Picker 7>}",
    ],
)
def test_python_source_is_not_a_cut(code):
    assert not fired([ask(user(code % ("a" * size))) for size in range(80, 140)], "cut-json-in-prompt")


@pytest.mark.parametrize(("earlier", "kept"), [(0, ["output-shrank"]), (8, [])])
def test_a_recorded_warning_is_repeated_only_where_the_file_cannot_tell(earlier, kept):
    live = Verdict("ok", signals=tuple(Signal(n, "warning", "") for n in ("output-shrank", "tool-loop")))
    record = SimpleNamespace(given_name="", upstream="", attempts=[], verdict=live)
    past, asked = Past(), ask(user(TASK), system=SYSTEM)
    reply = Reply(parts=[Part("text", ["Pruned."])], ending=Ending.STOP, usage=Usage(200, 2))
    for _ in range(earlier):
        past.judge(asked, reply, Contract())
    signals = past.judge(asked, reply, Contract(), record).signals
    assert [signal.name for signal in signals if signal.level == "warning"] == kept
