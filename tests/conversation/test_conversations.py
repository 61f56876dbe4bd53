"""The signals that follow a run of requests."""

import json
import tracemalloc
from random import Random

import pytest

from shim.conversation.identity import Fingerprint, site_of
from shim.conversation.observer import Memory
from shim.guard.saved import Past
from shim.judge import Contract
from shim.wire import Ending, Part, Reply, Usage
from tests.builders import FORMATS, PROSE
from tests.histories import MARKER, ask, compactions, said, text, used, user, warned

SYSTEM = "You write the orchard's report."
NIGHTLY = user("Write tonight's report from the notes.")
USUAL = [3000 + n * 137 % 900 for n in range(10)]
REVIEW = {"summary": PROSE * 3, "action_required": True}
TASK = user("Tend the orchard.")


def reply(content, name=""):
    part = Part("call" if name else "text", [content], name)
    return Reply(parts=[part], ending=Ending.TOOL_CALLS if name else Ending.STOP, usage=Usage(output=9))


def details(verdict, name):
    return next((signal.detail for signal in verdict.signals if signal.name == name), None)


def shrank(sizes, past=None, turns=NIGHTLY, system=SYSTEM, **options):
    past, asked = past or Past(), ask(turns, system=system, **options)
    return [details(past.judge(asked, reply(text(size)), Contract()), "output-shrank") for size in sizes]


@pytest.fixture
def taught():
    past = Past()
    assert not any(shrank(USUAL, past))
    return past


def test_a_far_smaller_reply_is_told_against_the_usual(taught):
    detail = "the reply has 406 characters, and this call site usually gives about 3,333"
    assert shrank([406], taught)[0] == f"{detail} (the median of its last 10 replies)"


def test_a_run_of_bad_replies_does_not_become_usual(taught):
    assert all(shrank([406] * 100, taught))
    assert shrank([3000, 406], taught)[0] is None


def test_it_is_quiet_without_enough_samples_or_where_sizes_vary():
    assert not any(shrank([*USUAL[:7], 406]))
    assert shrank([450] * 9 + [36])[-1] and not any(shrank([450] * 9 + [36], system=None))
    assert not any(shrank([900, 6000, 2500, 12000, 1500, 4000, 9000, 700, 3000, 5000, 406]))


@pytest.mark.parametrize("spread", [0.1, 0.3, 0.6, 1.0])
def test_natural_variation_hardly_ever_fires(spread):
    random, asked, past = Random(1), ask(NIGHTLY), Past()
    long = text(60_000)
    sizes = [int(2000 * random.lognormvariate(0, spread)) for _ in range(1000)]
    assert sum(past.judge(asked, reply(long[:size]), Contract()).has("output-shrank") for size in sizes) <= 5


@pytest.mark.parametrize(
    ("prompt", "fires"),
    [
        ("Write tonight's report, but keep it short.", False),
        ("Write tonight's report in one sentence.", False),
        ("Write tonight's report in under 50 words.", False),
        ("Briefly, how did tonight's work go?", False),
        ("Thanks!", False),
        ("Write tonight's report in 1,000 words.", True),
        ("Write tonight's report on the short rows.", True),
    ],
)
def test_a_prompt_may_ask_for_less(taught, prompt, fires):
    assert bool(shrank([200], taught, user(prompt))[0]) is fires


def test_other_sites_and_tool_calls_have_their_own_baselines(taught):
    assert shrank([200], taught, system="You name trees.") == [None]
    assert shrank([200], taught, model="other") == [None]
    assert shrank([200], taught, tools=["read"]) == [None]
    assert not taught.judge(ask(NIGHTLY, system=SYSTEM), reply("{}", "read"), Contract()).has("output-shrank")


def test_a_site_ignores_dates_and_ids_and_nothing_else():
    def site(system, **options):
        return site_of(ask(NIGHTLY, system=system, **options))

    same = [
        "Today is Friday, May 1, 2026, 9:05 AM. Run 9f1c2ab4-aaaa-4bcd-0a1b (req_Zk3x). Be exact.",
        "Today is Wednesday, December 23rd, 2026, 11:45 PM. Run abcdef01-4fff-bbbb (req_7Qa). Be exact.",
    ]
    assert site(same[0]) == site(same[1])
    assert site(same[0] + "\n" + text(40_000)) == site(same[1] + "\n" + text(40_000))
    assert site("At 2026-01-02T03:04:05Z, go.") == site("At 2027-11-12T13:14:15.123+01:00, go.")
    others = [site(same[0]), site(same[0], wants_json=True), site(same[0].replace("exact", "funny"))]
    assert len({*others, site("Write 50 words."), site("Write 2000 words.")}) == 5


def rewrites(histories, format="openai-chat", system=lambda n: SYSTEM, name=""):
    memory = Memory()
    asks = [ask(turns, format, system=system(n)) for n, turns in enumerate(histories)]
    return [" ".join(signal.detail for signal in warned(memory, asked, Contract(), name)) for asked in asks]


def turn(n, seed=0, size=1500):
    return used("read", {"n": n}, text(size + n * 7 + seed, n + 1000 * seed))


def growing(steps, seed=0):
    return [TASK + [t for n in range(step) for t in turn(n, seed)] for step in range(1, steps)]


def stable(histories):
    """The same call ids in each request, as a real agent sends."""
    return [
        [(t[0], f"c{n // 2}", *t[2:]) if len(t) > 2 else t for n, t in enumerate(h, -1)] for h in histories
    ]


@pytest.mark.parametrize("format", FORMATS)
def test_rewrites_that_gain_nothing_fire_from_the_second(format):
    first, second, third, fourth = rewrites(compactions(4, summary=250_000, growth=10_700), format)
    assert (first, second) == ("", "") and third
    assert fourth == (
        "the history was rewritten 3 times and got no smaller: 259,694 to 291,794 characters "
        "(an estimated 65K to 73K tokens), 15 messages to 15"
    )


@pytest.mark.parametrize(
    ("usage", "said"), [(None, "usage is missing"), (Usage(20_000), "counted 20,000 input")]
)
def test_it_says_whether_usage_came(usage, said):
    past, answer = Past(), reply(PROSE)
    answer.usage = usage
    verdicts = [past.judge(ask(turns), answer, Contract()) for turns in compactions(3)]
    assert said in details(verdicts[-1], "compaction-not-shrinking")


def test_a_retry_is_not_another_rewrite():
    a, b, c = compactions(3)
    assert [*map(bool, rewrites([a, a, b, b, b, c, c]))] == [False] * 5 + [True] * 2


def test_growth_and_the_summarising_call_between_rewrites_do_not_hide_them():
    history, run = next(compactions(1)), []
    for n in range(1, 3):
        history = history + said(text(300, n)) + user(text(200, n))
        run += [history, history + said("So.") + user("Summarise our conversation.")]
        history = [history[0], *user("Summary so far: " + text(60_000 + 5000 * n, n)), *history[4:]]
        run.append(history)
    assert [*map(bool, rewrites(run))] == [False] * 5 + [True]


def test_a_history_rewritten_whole_takes_three_times():
    run = [
        TASK + [t for k in range(7) for t in said(text(6000 + 99 * n + k, n)) + user(text(n + k + 50, k))]
        for n in range(4)
    ]
    assert [*map(bool, rewrites(run))] == [False, False, False, True]


def test_a_summary_that_swells_inside_the_instructions_counts():
    turns = [t for n in range(20) for t in said(text(500 + n, n)) + user(text(300 + n, -n))]
    run = [turns[4 * n : 4 * n + 12] for n in range(4)]
    assert rewrites(run, system=lambda n: SYSTEM + text(2000 * n))[-1]


def test_interleaved_conversations_are_told_apart():
    sick, well, other = compactions(4), stable(growing(5, 1)), stable(growing(5, 2))
    results = rewrites([turns for group in zip(well, sick, other, strict=True) for turns in group])
    assert [n for n, detail in enumerate(results) if detail] == [7, 10]


CHAT = [t for n in range(60) for t in said(text(1500 + n * 3, n)) + user(text(1400 - n * 3, -n))]
QUIET = {
    "growth": [TASK + CHAT[: 2 * n] for n in range(1, 30)],
    "good compactions": [
        TASK + user("Summary so far: " + text(900 + n // 10, n // 10)) + CHAT[n // 10 * 20 : 2 * n + 4]
        for n in range(50)
    ],
    "a sliding window": [TASK + CHAT[2 * n : 2 * n + 40] for n in range(20)],
    "a small rolling summary": [
        user("Summary: " + text(800 + n, n)) + CHAT[2 * n : 2 * n + 10] for n in range(20)
    ],
    "masked results": [
        TASK + [(role, "[cleared]") for role, _ in CHAT[: 2 * n]] + CHAT[2 * n : 2 * n + 40]
        for n in range(20)
    ],
    "refreshed context": [user("Context: " + text(5000 + 90 * n, n)) + CHAT[: 2 * n + 8] for n in range(20)],
    "regenerated questions": [TASK + CHAT[:41] + user(text(100 + n, n)) for n in range(9)],
    "changing examples": [TASK + CHAT[6 * n : 6 * n + 7] + user(text(99 + n, n)) for n in range(9)],
    "a template": [
        user(text(9000 + n, n)) + said("Read.") + user("Sure?") + said("Yes.") + TASK for n in range(9)
    ],
    "resumed conversations": [next(compactions(1, seed=100 * n))[1:] for n in range(9)],
}


@pytest.mark.parametrize("name", QUIET)
def test_healthy_context_management_is_quiet(name):
    assert not any(rewrites(QUIET[name], system=lambda n: f"{text(6000)} It is {n * 7}:00."))


def test_a_good_compaction_starts_the_count_again():
    a, b, c = compactions(3)
    small, grown = compactions(2, summary=2000)
    assert not any(rewrites([a, b, small, grown]))
    assert rewrites([a, b, c])[-1]


def test_damage_deep_in_a_known_history_is_still_found():
    rows = json.dumps([PROSE] * 9)
    first = TASK + used("save", {"rows": rows}, "ok") + used("read", {}, rows) + CHAT[:8]
    for place, damaged, sign in [
        (1, (*first[1][:3], json.dumps({"rows": rows})[:200]), "JSON in the call"),
        (4, (*first[4][:3], rows[:400]), "JSON in the tool result"),
        (3, said("")[0], "no such call"),
    ]:
        then = [*first[:place], damaged, *first[place + 1 :], *CHAT[8:10]]
        results = rewrites([first, then, then + CHAT[10:12]])
        assert not results[0] and sign in results[1] and sign in results[2]


def test_new_turns_of_a_known_history_are_read():
    run = [TASK + CHAT[:8]]
    for _ in range(4):
        run.append(run[-1] + used("read", {}, "No such file."))
    run.append(run[-1] + used("headroom_retrieve", {}, MARKER))
    *quiet, loop, marker = rewrites(run)
    assert not any(quiet) and "same result 4 times" in loop and "marker again" in marker


def test_memory_is_bounded(monkeypatch):
    monkeypatch.setattr("shim.conversation.tracker._NEWCOMERS", 50)
    monkeypatch.setattr("shim.conversation.cut_json._REMEMBERED", 50)
    monkeypatch.setattr("shim.conversation.tracker._LARGE_CALLS", 50)
    memory = Memory()
    held = []
    tracemalloc.start()
    for n in range(900):
        warned(memory, ask(user(f"{{{n}}}") + said(f"{n}") + CHAT[1:3] + user(f"{n}?")), Contract())
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[-1] - held[300] < 60_000


def survival(*exchanges, phrases=("action_required",), **fields):
    """Each exchange is a prompt, its instructions and its answer."""
    past, contract = Past(), Contract(must_survive=phrases, **fields)
    verdicts = [past.judge(ask(user(p), system=s), reply(answer), contract) for p, s, answer in exchanges]
    return [details(verdict, "must-survive") for verdict in verdicts]


def test_a_field_must_survive_where_there_is_reason_to_expect_it():
    whole, review = json.dumps(REVIEW), ("Review the pump.", "You review.", json.dumps(REVIEW, indent=1))
    lost = 'the request has lost "action_required": '
    assert survival((whole[:400], None, PROSE)) == [lost + "JSON in message 1 is cut short"]
    assert "start of a reply" in survival(review, (REVIEW["summary"], "You digest.", "So."))[1]
    assert "earlier request" in survival((whole, "You digest.", "So."), ("{}", "You digest.", "So."))[1]
    assert survival(("Hello.", None, "Hi."), always_expected=True) == [lost + "a rule requires it"]
    assert not any(survival(review, (whole, None, "So."), ("What is 2 + 2?", None, "4"), review))


def test_instructions_that_name_a_field_do_not_stand_in_for_it():
    whole, system = json.dumps(REVIEW), "List each item that has action_required set."
    first, second = survival((whole, system, "So."), (whole[:400], system, "So."))
    assert first is None and "no JSON in the request has that field" in second


@pytest.mark.parametrize("typed", ["the\xa0café row", "the cafe\u0301 row"])
def test_a_pasted_phrase_is_found_where_it_looks_the_same(typed):
    prompt = "Spray the café row."
    assert survival((prompt, None, "So."), phrases=(typed,), always_expected=True) == [None]
    assert Fingerprint.of(ask(user(prompt))).holds_any([typed])


@pytest.mark.parametrize("prompt", ["Do Not spray\nthe Café row.", json.dumps("do not spray the café row")])
def test_a_phrase_survives_case_wrapping_and_escapes(prompt):
    phrases = ("do not spray the café row",)
    assert survival((prompt, None, "So."), phrases=phrases, always_expected=True) == [None]
    assert survival(("Spray the café row.", None, "So."), phrases=phrases, always_expected=True) != [None]
