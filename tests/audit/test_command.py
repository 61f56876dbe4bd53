"""`shim audit`, as a user runs it."""

import asyncio
import json
import runpy
from pathlib import Path

import pytest

from shim.audit import grading
from shim.audit.result import DIMENSIONS
from shim.cli import main
from tests import builders
from tests.audit.sessions import DECISION, PLANTED, SUMMARY, finished, planted, summarised, truncated
from tests.fake import ABORT, HANG, Answer, fails, says

KEY = "judge-key-0123456789abcdef"


@pytest.fixture
def audit(tmp_path, monkeypatch, capsys):
    """Runs the command in a thread, so that a fake judge can answer from the test's loop."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(grading, "BACKOFF", 0)
    summarised("anthropic").write(Path("summary.jsonl"))
    truncated("gemini").write(Path("truncation.jsonl"))

    def invoke():
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capsys.readouterr()

    async def run(*arguments):
        monkeypatch.setattr("sys.argv", ["shim", "audit", *arguments])
        return await asyncio.to_thread(invoke)

    return run


async def test_the_scorecard_ranks_a_structured_summary_above_truncation(audit):
    finished(planted()).write(Path("whole.jsonl"))
    status, out, err = await audit("whole.jsonl", "truncation.jsonl", "summary.jsonl")
    assert (status, err) == (0, "")
    assert "whole.jsonl: no compaction found in 8 calls, 880 tokens" in out
    assert all(text in out for text in PLANTED)
    assert out.splitlines()[-4:] == [
        "RECORDING            RETENTION  FACTS  FILES  DECISIONS  NEXT  REWORK  TOKENS",
        "1. summary.jsonl          100%    3/3    3/3        1/1   1/1       0     990",
        "2. truncation.jsonl         0%    0/3    0/3        0/1   0/1       1     990",
        "-  whole.jsonl               -      -      -          -     -       0     880",
    ]


async def test_a_compaction_names_files_as_the_scorecard_does(audit):
    _, out, _ = await audit("summary.jsonl")
    assert "    files       3 of 3 kept" in out.splitlines()


async def test_json(audit):
    summarised(summary=SUMMARY.replace("instead of forcing", "and do not force")).write(Path("loose.jsonl"))
    result = json.loads((await audit("truncation.jsonl", "loose.jsonl", "summary.jsonl", "--json"))[1])
    assert result["ranking"] == ["summary.jsonl", "loose.jsonl", "truncation.jsonl"]
    [cut], [loose], _ = (recording["compactions"] for recording in result["recordings"])
    kinds = ("facts", "artifacts", "decisions", "next_steps")
    assert {entry["text"] for kind in kinds for entry in cut[kind]["lost"]} == PLANTED
    assert (cut["before"]["messages"], cut["after"]["messages"], cut["after"]["tokens"]) == (12, 4, 100)
    assert (loose["retention"], loose["decisions"]["lost"]) == (0.75, [{"text": DECISION, "reworded": True}])


async def test_min_retention_is_a_gate(audit):
    assert (await audit("summary.jsonl", "--min-retention", "1"))[0] == 0
    status, _, err = await audit("summary.jsonl", "truncation.jsonl", "--min-retention", "80%")
    assert (status, err) == (1, "shim: truncation.jsonl: retention fell to 0%, under --min-retention 80%\n")


async def test_the_gate_does_not_pass_what_it_cannot_read(audit):
    session = finished(planted("openai-responses"))
    session.lines[-1]["request"]["body"]["input"] = [{"type": "compaction", "encrypted_content": "gAAA"}]
    status, out, err = await audit(session.write(Path("sealed.jsonl")), "--min-retention", "0.5")
    assert "Not audited: 1 compaction that the provider encrypted." in out
    assert (status, err) == (2, "shim: sealed.jsonl: --min-retention cannot check 1 encrypted compaction\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.jsonl", "missing.jsonl"),
        ("summary.jsonl --min-retention 80", "such as 0.8 or 80%"),
        ("summary.jsonl --min-retention nan", "such as 0.8 or 80%"),
        ("summary.jsonl --judge-model m", "need --judge URL"),
        ("summary.jsonl --judge simulator", "needs --judge-model"),
        ("summary.jsonl --judge simulator --judge-model m", "http or https base URL"),
        ("summary.jsonl --judge simulator --judge-model m --judge-key-env SHIM_NO", "is not set"),
    ],
)
async def test_bad_input_gets_one_message(audit, arguments, message):
    status, out, err = await audit(*arguments.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


async def test_a_recording_from_the_proxy_and_its_journal(audit, fake, proxy, http, stack):
    lines = truncated("anthropic").lines
    provider = await fake(fails(503), *(Answer(line["response"]["body"].encode()) for line in lines))
    engine = await proxy(provider, journal="journal.jsonl", record="record.jsonl")
    for line in lines:
        async with http.post(f"{engine.url}/v1/messages", json=line["request"]["body"]) as response:
            await response.read()
    await stack.aclose()
    [recording] = json.loads((await audit("record.jsonl", "--json"))[1])["recordings"]
    assert (recording["retention"], recording["calls"], recording["tokens"]["calls"]) == (0, 9, 10)
    status, _, err = await audit("journal.jsonl")
    assert status == 2
    assert "holds no request bodies" in err and "--record" in err


async def test_recorded_text_stays_text(audit):
    text = Path("truncation.jsonl").read_text().replace("double-bill", "\\u001b[2J\\u009b\\u202e\\ud800")
    Path("odd.jsonl").write_text(text.replace('"c6"', '"c\\u0007"'))
    for flags in ([], ["--json"]):
        out = (await audit("odd.jsonl", *flags))[1]
        assert "[2J" in out and out.replace("\n", "").isprintable()


async def test_long_lists_are_cut_unless_all_is_asked_for(audit):
    session = planted()
    session.work(" ".join(f"job-{n}" for n in range(30)), "run_tests", {"all": True}, "ok")
    session.work("", "run_tests", {"all": False}, "ok")
    session.history[1:-2] = []
    file = finished(session).write(Path("many.jsonl"))
    assert "and 23 more; --all lists them" in (await audit(file))[1]
    assert "job-29 (in" in (await audit(file, "--all"))[1]


async def test_the_example(audit, capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/audit/record.py"))
    capsys.readouterr()
    result = json.loads((await audit("truncation.jsonl", "summary.jsonl", "--json"))[1])
    assert result["ranking"] == ["summary.jsonl", "truncation.jsonl"]
    assert [(r["retention"], r["rework"]) for r in result["recordings"]] == [(0.3333, 2), (0.9167, 0)]


def grades(value):
    return json.dumps(dict.fromkeys(DIMENSIONS, value))


def is_grading(body):
    return "<reference>" in body["messages"][1]["content"]


def sensible(ask):
    """Knows the answer if the summary is in its context, and grades by whether it was known."""
    prompt = ask.last.text
    if is_grading(ask.body):
        return builders.body(ask, grades(5 if "I know." in prompt else 1))
    return builders.body(ask, "I know." if "BILL-2291" in prompt else "I don't know.")


@pytest.fixture
def judged(audit, fake):
    async def run(answers, *arguments):
        server = await fake(*answers)
        return server, *await audit(*arguments, "--judge", f"{server.url}/v1", "--judge-model", "grader")

    return run


async def test_the_judge_answers_from_the_compacted_context_and_grades_blind(judged, monkeypatch):
    monkeypatch.setenv("SHIM_JUDGE_KEY", KEY)
    monkeypatch.setenv("SHIM_TOKEN", "a-token-for-another-proxy")
    server, status, out, _ = await judged([Answer(sensible)], "truncation.jsonl", "summary.jsonl")
    assert status == 0
    assert "overall                          5.0               1.0" in out
    assert "probes scored                 4 of 4            4 of 4" in out
    assert {(seen.path, seen.headers["Authorization"]) for seen in server.seen} == {
        ("/v1/chat/completions", f"Bearer {KEY}")
    }
    bodies = [seen.json for seen in server.seen]
    assert [(len(b["messages"]), b["max_tokens"], is_grading(b)) for b in bodies] == [
        (2, 1500, False),
        (2, 1500, True),
    ] * 8
    assert not any(text in json.dumps(body) for body in bodies[:8:2] for text in PLANTED)
    cut, summed = (json.dumps(bodies[start + 1 : start + 8 : 2]) for start in (0, 8))
    assert all(text in cut for text in PLANTED)
    assert cut.replace("I don't know.", "I know.") == summed


@pytest.mark.parametrize(
    ("answers", "failure"),
    [
        ([says(text="")] * 2, "answering failed: empty"),
        ([says(text="It was", ending="length", tokens=1500)], "answering failed: truncated"),
        ([Answer([ABORT])] * 2, "answering failed"),
        ([fails(401, f"bad key {KEY}")], "bad key [redacted]"),
        ([says(text="Yes."), says(text=grades(7))], "grading failed: the reply has no grade from 0 to 5"),
        ([says(text="Yes."), says(text=grades(True))], "grading failed: the reply has no grade from 0 to 5"),
        ([says(text="Yes."), *[says(text=grades(3)[:40])] * 2], "grading failed: truncated"),
    ],
)
async def test_a_failed_call_is_reported_and_never_scored(judged, monkeypatch, answers, failure):
    monkeypatch.setenv("MY_KEY", KEY)
    arguments = ("summary.jsonl", "--json", "--judge-key-env", "MY_KEY")
    _, status, out, _ = await judged([*answers, Answer(sensible)], *arguments)
    [recording] = json.loads(out)["recordings"]
    first = recording["compactions"][0]["probes"][0]
    assert failure in first["failure"] and first["grades"] is None
    assert (status, *map(recording["judge"].get, ("scored", "failed", "overall"))) == (0, 3, 1, 5)


async def test_the_guard_retries_and_a_refused_schema_is_left_out(judged):
    answers = [says(text=""), Answer(sensible), fails(400, "no response_format"), Answer(sensible)]
    server, _, out, _ = await judged(answers, "summary.jsonl", "--judge-probes", "2")
    assert "2 of 2" in out
    assert ["response_format" in seen.json for seen in server.seen] == [False, False, True, *[False] * 3]


async def test_a_dead_judge_is_given_up_on(judged):
    server, status, out, err = await judged([fails(500)], "summary.jsonl", "truncation.jsonl")
    assert (status, len(server.seen)) == (2, 8)
    assert "4 x not asked" in out and "JUDGE" not in out and "100% retention" in out
    assert err.startswith("shim: the judge scored no probe; answering failed: error")


async def test_a_silent_judge_times_out(judged, monkeypatch):
    monkeypatch.setattr(grading, "TIMEOUT", 0.05)
    _, status, _, err = await judged([Answer([HANG])], "summary.jsonl", "--judge-probes", "1")
    assert status == 2 and "answering failed: stalled" in err
