"""Faults reach each place in a program that asks, and strike the same item every time."""

import json
import shlex

import pytest

from shim.chaos.calls import calls_of
from shim.chaos.stages import Naming
from tests.chaos.test_comparison import play

SWALLOWS = """
def careless(prompt):
    try: return ask(prompt)
    except OSError: return ""
"""
THREADED = """
import random
from concurrent.futures import ThreadPoolExecutor
def one(n):
    time.sleep(random.random() / 30)
    return f"ticket {n}: {ask(f'Summarise ticket {n}.')}"
print("\\n".join(ThreadPoolExecutor(8).map(one, range(8))))
"""
TOPICS = "ferries orchards bridges tides lanterns bees".split()


def names(pipeline):
    calls = calls_of(play(pipeline, {}).records)
    naming = Naming(calls)
    return list(dict.fromkeys(naming.of(call.wording) for call in calls))


def chained(ask):
    text = ""
    for verb in "plan draft check trim polish title".split():
        text = ask(f"{verb} it: {text}", system="Be helpful.")
    return text


@pytest.mark.parametrize(
    ("pipeline", "expected"),
    [
        (lambda ask: "".join(ask(f"Summarise ticket {n}.") for n in range(60)), ["summarise-ticket"]),
        (
            lambda ask: ask("Translate into German: Save") + ask("Translate into German: Quit"),
            ["translate-german"],
        ),
        (lambda ask: "".join(ask(f"Write a blurb on {each}") for each in TOPICS), ["write-blurb"]),
        (
            lambda ask: "".join(ask(f"{each} matter.", system="You sort mail.") for each in TOPICS),
            ["sort-mail"],
        ),
        (lambda ask: ask("Reply with 'ok'") + ask("Write the digest."), ["reply", "write-digest"]),
        (lambda ask: ask("Go.", system="Check it.") + ask("Go.", system="Answer."), ["go", "go-answer"]),
        (lambda ask: ask("要約してください") + ask("12"), ["要-約-し", "call"]),
        (chained, ["plan-it", "draft-it", "check-it", "trim-it", "polish-it", "title-it"]),
    ],
)
def test_a_stage_is_named_by_its_own_words(pipeline, expected):
    assert names(pipeline) == expected


@pytest.mark.slow
async def test_a_ping_does_not_absorb_a_scenario_and_a_known_failure_outlives_a_new_call(
    chaos, pipeline, tmp_path
):
    work = SWALLOWS + "for word in 'ab': print(careless(f'Translate: {word}'))"
    ping = "ask('Say ok.')\n"

    first = await chaos("outage", "--known", "known.yaml", "--update-known", *pipeline(work))
    gained = await chaos("outage", "--known", "known.yaml", *pipeline(ping + work))
    again = await chaos(*shlex.split(gained.runs[1]["reproduce"])[2:])

    assert [run["stage"] for run in first.runs] == ["translate"]
    assert "stage: translate" in (tmp_path / "known.yaml").read_text()
    assert [(run["stage"], run["outcome"], run["known"]) for run in gained.runs] == [
        ("say-ok", "failed-loudly", False),
        ("translate", "silent-failure", True),
    ]
    assert "Coverage\n  say-ok (1 call): error\n  translate (2 calls): error\n" in gained.out
    assert [(run["stage"], run["outcome"]) for run in again.runs] == [("translate", "silent-failure")]
    assert again.runs[0]["evidence_data"][0]["call"]["prompt"] == "Translate: a"


@pytest.mark.slow
async def test_an_entry_with_no_stage_covers_only_the_run_from_the_first_call(chaos, pipeline, tmp_path):
    (tmp_path / "known.yaml").write_text("known: [{scenario: masked-truncation, outcome: silent-failure}]")
    command = pipeline("for step in ('Plan.', 'Draft.', 'Polish.'): print(ask(step))")

    ran = await chaos("masked-truncation", "--known", "known.yaml", *command)

    # The first run's second fault struck the draft.
    assert [(run["stage"], run["passed"]) for run in ran.runs] == [("plan", True), ("polish", False)]


@pytest.mark.slow
async def test_stages_past_the_limit_are_named_and_an_unknown_one_is_refused(chaos, pipeline, tmp_path):
    command = pipeline("for step in 'bcdefghjklmnpq': print(ask(step))")

    ran = await chaos("missing-usage", *command)
    left_out = json.loads((tmp_path / "result.json").read_text())["left_out"]
    unknown = await chaos("outage", "--stage", "z", *command)

    assert left_out == ["p", "q"]
    assert "Left out: p, q." in " ".join(ran.out.split())
    assert (unknown.status, "no stage named 'z'. It has: b, c," in unknown.err) == (2, True)


@pytest.mark.slow
async def test_a_threaded_batch_is_struck_at_the_same_items_every_time(chaos, pipeline, scenario):
    files = [scenario(f"blank{n}", {"fault": "empty"}, calls=1) for n in range(4)]

    ran = await chaos(*files, *pipeline(THREADED))
    later = await chaos(*files[:2], "--from-call", "6", *pipeline(THREADED))

    assert [run["evidence_data"][0]["call"]["prompt"] for run in ran.runs] == ["Summarise ticket 0."] * 4
    assert [run["evidence_data"][0]["call"]["prompt"] for run in later.runs] == ["Summarise ticket 5."] * 2


@pytest.mark.slow
async def test_a_search_shrinks_on_a_threaded_batch_and_its_file_repeats(chaos, pipeline, tmp_path):
    careless_after_an_error = """
plain = ask
def ask(prompt):
    for _ in range(3):
        try: text = plain(prompt)
        except OSError: return plain(prompt)
        if text.endswith(".") and len(text) > 1200: return text
    sys.exit("gave up")
"""
    command = pipeline(careless_after_an_error + THREADED)

    ran = await chaos("--explore", "40", "--save", "found", "--timeout", "3s", *command)

    name = "silent-failure-on-500-then-empty"
    [finding] = [run for run in ran.runs if run["scenario"] == name]
    assert (finding["faults_fired"], finding["stage"]) == (2, "summarise-ticket")
    again = await chaos(f"found/{name}.yaml", *command)
    assert again.outcomes == ["silent-failure"]


@pytest.mark.slow
async def test_a_later_stages_check_does_not_hide_an_earlier_stages_lie(chaos, pipeline):
    command = pipeline("print(ask('Draft.'))\nprint(ask('Polish.') or sys.exit('no text'))")

    ran = await chaos("empty-replies", *command)

    assert [(run["stage"], run["outcome"]) for run in ran.runs] == [
        ("draft", "silent-failure"),
        ("polish", "failed-loudly"),
    ]
