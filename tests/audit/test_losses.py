"""Line numbers, restated numbers, reversed decisions, declared facts and growth."""

import json
from pathlib import Path

import pytest

from shim.audit.items import items_of
from shim.audit.steps import HistoryTurn
from shim.audit.survival import Context
from tests.audit.sessions import ASK, SUMMARY, Session, audited, finished, planted, summarised
from tests.audit.test_command import audit  # noqa: F401

# ruff: noqa: F811


@pytest.mark.parametrize(
    ("result", "facts"),
    [
        ("2:from os import path\n17:obj = dict()", []),
        ("12:    port = 8080", ["8080"]),
        ("    41\tdef f():\n    42\t    pass", []),
        ("   120→import os", []),
        ("18-before\n19:found\n20-after", []),
        ("(1456 more lines above)\n1457: a\n1458:", []),
        ("80: http\n443: https", ["80", "443"]),
        ("344", ["344"]),
    ],
)
def test_line_numbers_are_no_facts(result, facts):
    assert [item.text for item in items_of(HistoryTurn("tool", result))] == facts


@pytest.mark.parametrize(
    ("said", "summary", "state"),
    [
        ("Output of this snippet is 344.", "It printed 344.", "kept"),
        ("The answer is 42.", "It gave `42` instead.", "kept"),
        ("Output of this snippet is 344.", "See line 344.", "lost"),
        ("Output of this snippet is 344.", "It printed 344.5.", "lost"),
        ("There are 240 workers.", "We saw 240 birds.", "lost"),
        ("We decided to use Postgres.", "We decided not to use Postgres.", "reversed"),
        ("We decided to use Postgres.", "We won't use Postgres.", "reversed"),
        ("We decided to use Postgres.", "We decided against Postgres.", "reversed"),
        ("We decided to use Postgres instead of MySQL.", "Use MySQL instead of Postgres.", "reversed"),
        ("Never push to the main branch.", "Always push to the main branch.", "reversed"),
        ("Never push to the main branch.", "Do not push to the main branch.", "reworded"),
        ("Never push to the main branch.", "Pushing to the main branch is forbidden.", "reworded"),
        ("We decided to use Postgres.", "Do not use MySQL; use Postgres.", "kept"),
        ("We decided to use Postgres.", "We use Postgres, not MySQL.", "kept"),
        ("We decided to use Postgres.", "Postgres is not running.", "lost"),
    ],
)
def test_what_a_summary_makes_of_an_item(said, summary, state):
    [item] = items_of(HistoryTurn("user", said))
    assert Context([HistoryTurn("user", summary)]).state(item) == state


def test_a_decision_that_the_user_took_back_is_not_reversed_by_the_summary():
    session = Session(task="We decided to use Postgres.")
    session.chat("Fine.", "We decided not to use Postgres.")
    session.chat("I will carry on with the remaining part of the work.", "Go on.")
    session.history[:-2] = [("user", "Summary of the conversation: we decided not to use Postgres.")]
    session.send("ok")
    assert [fate.state for fate in audited(session.lines).fates] == ["kept"]


async def test_reversed_and_reworded_decisions_are_shown_apart(audit):
    for name, wording in {"reversed": "Do not retry with", "reworded": "Retries get", "lost": "\n"}.items():
        summary = SUMMARY.replace("Retry with", wording)
        if name == "lost":
            summary = SUMMARY.replace(SUMMARY.splitlines()[5], "")
        summarised(summary=summary).write(Path(name))
    _, out, _ = await audit("reversed", "lost", "reworded")
    assert "      reversed  We decided to retry" in out
    assert out.splitlines()[-4:] == [
        "RECORDING    RETENTION  FACTS  FILES  DECISIONS  NEXT  REWORDED  REVERSED  REWORK  TOKENS",
        "1. reworded        75%    3/3    3/3        0/1   1/1         1         0       0     990",
        "2. lost            75%    3/3    3/3        0/1   1/1         0         0       0     990",
        "3. reversed        75%    3/3    3/3        0/1   1/1         0         1       0     990",
    ]
    [result] = json.loads((await audit("reversed", "--json"))[1])["recordings"]
    assert (result["reversed"], result["compactions"][0]["decisions"]["lost"][0]["reversed"]) == (1, True)


async def test_must_survive_is_a_gate(audit):
    assert (await audit("summary.jsonl", "--must-survive", "SKIPPED invoices"))[0] == 0
    status, out, err = await audit("summary.jsonl", "--must-survive", "On locks")
    assert (status, err) == (1, 'shim: summary.jsonl: compaction 1 lost "On locks", which must survive\n')
    assert "lost      On locks (declared)" in out
    status, _, err = await audit("summary.jsonl", "--must-survive", "misspelt")
    assert (status, err) == (2, 'shim: --must-survive cannot check "misspelt": no request holds it\n')


async def test_a_compactor_that_grows_is_flagged_and_ranks_last(audit):
    session = planted()
    echo = SUMMARY + "\nAnd so on." * 2000
    for _ in range(2):
        echo += "\nAnd so forth." * 100
        session.send(echo, history=[*session.history, ASK])
        session.history = [("user", echo)]
        session.work("", "run_tests", {}, "The tests pass.")
        session.work("", "status", {}, "Clean.")
    finished(session).write(Path("echo.jsonl"))
    result = json.loads((await audit("echo.jsonl", "truncation.jsonl", "--json"))[1])
    assert result["ranking"] == ["truncation.jsonl", "echo.jsonl"]
    assert [(len(r["compactions"]), r["grew"]) for r in result["recordings"]] == [(2, True), (1, False)]
    status, out, err = await audit("echo.jsonl", "--max-growth", "50%")
    assert (status, "The context grew to" in out, "over --max-growth 1.5" in err) == (1, True, True)
    assert (await audit("summary.jsonl", "--max-growth", "1x"))[0] == 0
    assert "expected a factor" in (await audit("summary.jsonl", "--max-growth", "nan"))[2]


def test_clearing_a_short_result_is_a_compaction():
    session = Session()
    session.work("", "status", {}, "Clean.")
    session.work("", "run_tests", {}, "The tests pass.")
    session.history[2] = ("tool", "[cleared]", *session.history[2][2:])
    assert len(audited(finished(session).lines).compactions) == 1


async def test_a_thread_is_not_audited_and_its_compaction_is_paid_for(audit):
    session = Session("anthropic")
    session.send("Done.")
    [line] = session.lines
    line["request"]["body"]["thread"] = {"type": "continue", "previous_message_id": "msg_1"}
    body = line["response"]["body"] = json.loads(line["response"]["body"])
    body["content"].insert(0, {"type": "compaction", "content": SUMMARY})
    body["usage"]["iterations"] = [
        {"type": "compaction", "input_tokens": 5000, "cache_read_input_tokens": 1000, "output_tokens": 200},
        {"type": "message", "input_tokens": 100, "output_tokens": 10},
    ]
    status, out, err = await audit(session.write(Path("thread.jsonl")), "--min-retention", "0.5")
    assert out.splitlines()[0] == "thread.jsonl: not audited, 1 call, 6,310 tokens"
    assert (status, "cannot check 1 compaction done at the provider" in err) == (2, True)
