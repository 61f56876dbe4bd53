"""What is concluded from the healthy run, and said about it."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from shim.chaos import baseline
from shim.chaos.calls import calls_of
from shim.chaos.forecast import Forecast
from shim.chaos.result import Result
from shim.chaos.run import Run
from shim.faults import library
from shim.faults.scenario import Scenario
from shim.judge import Verdict
from shim.records.record import Answered, Asked, Record

EMPTY = {"fault": "empty"}
ON_TWO = EMPTY | {"when": {"prompt": "two"}}


def call(prompt, time=0, text="A whole answer, with words enough to cut.", kind="ok"):
    body = {"choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}]}
    body["usage"] = {"prompt_tokens": 9, "completion_tokens": 9}
    return Record(
        id=prompt,
        version=1,
        time=time,
        request=Asked("http://h/v1/chat/completions", {"messages": [{"role": "user", "content": prompt}]}),
        response=Answered(200, "application/json", json.dumps(body)),
        verdict=Verdict(kind),
        action="observed",
        status=200,
        format="openai-chat",
        model="m",
        upstream="h",
        duration=1,
        attempts=[],
        turn=prompt,
    )


def test_what_cannot_fire_on_one_plain_call():
    forecast = Forecast([call("one")])
    assert [name for name in library.names() if forecast.obstacles(library.load(name))] == [
        "bad-embeddings",
        "bad-tool-calls",
        "broken-streams",
        "compressor-runaway",
        "lost-field",
        "lost-tool-calls",
        "missing-items",
        "retrieval-loop",
    ]


@pytest.mark.parametrize(
    ("phases", "from_call", "second_at", "runs"),
    [
        ([{"faults": [ON_TWO]}], 1, 5, True),
        ([{"calls": 1, "faults": [ON_TWO]}], 1, 5, False),
        ([{"calls": 1, "faults": [ON_TWO]}], 2, 5, True),
        ([{"calls": 1, "faults": [ON_TWO]}], 1, 0.5, True),  # concurrent calls can come in either order
        ([{"calls": 2}, {"faults": [EMPTY]}], 1, 5, False),
        ([{"lasts": "1h"}, {"calls": 1, "faults": [ON_TWO]}], 1, 5, True),
        ([{"faults": [EMPTY]}], 3, 5, False),
        ([{"faults": [EMPTY | {"chance": 0.001}]}], 1, 5, True),
        ([{"faults": [EMPTY | {"when": {"host": "other"}}]}], 1, 5, True),
    ],
)
def test_a_scenario_is_run_unless_it_is_sure_not_to_fire(phases, from_call, second_at, runs):
    forecast = Forecast([call("one"), call("two", second_at)])
    assert (not forecast.obstacles(Scenario.model_validate({"phases": phases}), from_call)) == runs


def test_chat_calls_do_not_use_up_the_phases_of_embeddings():
    rows = {"object": "list", "data": [{"index": n, "embedding": [0.6, 0.8]} for n in range(2)]}
    embedding = call("three", 9)
    embedding.format = "openai-embeddings"
    embedding.request = Asked("http://h/v1/embeddings", {"model": "m", "input": ["a", "b"]})
    embedding.response = Answered(200, "application/json", json.dumps(rows))
    forecast = Forecast([call("one"), call("two", 5), embedding])
    assert not forecast.obstacles(library.load("bad-embeddings"))
    assert forecast.obstacles(library.load("lost-tool-calls"))


def test_a_call_that_the_guard_might_retry_leaves_doubt():
    assert Forecast([call("one", kind="empty")]).obstacles(library.load("lost-tool-calls")) == []


def test_the_reply_that_an_error_quotes_is_the_one_it_choked_on():
    calls = calls_of([call("one", text="The first reply, which is not a number at all."), call("two")])
    assert (
        baseline.choked_on(calls, "ValueError: 'The first reply, which is not a number'").record.id == "one"
    )
    assert baseline.choked_on(calls, "KeyError: 'score'").record.id == "two"


def test_a_run_with_no_call_points_at_a_cache():
    healthy, idle = (
        Run(scenario="s", exit_code=0, duration=1, records=records, output="")
        for records in ([call("a")], [])
    )
    assert Result("c", "p", healthy, [healthy]).warnings == []
    assert "A cache may have answered" in Result("c", "p", healthy, [idle]).warnings[0]


async def test_a_hollow_run_is_in_every_report(chaos, pipeline, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    command = pipeline("open('runs', 'a').write('x'); ask(); print('0 rows')")
    names = ["quota-exhausted", "lost-tool-calls", "broken-streams"]

    ran = await chaos(*names, "--junit", "j.xml", "--html", "p.html", "--in-place", "--all", *command)

    assert ran.outcomes == ["failed-loudly", "not-exercised", "not-exercised"]
    assert [run["ran"] for run in ran.runs] == [True, False, False]
    assert (tmp_path / "runs").read_text() == "xxx"
    assert "so not run): lost-tool-calls, broken-streams\n" in ran.out
    report = json.loads((tmp_path / "result.json").read_text())
    assert report["healthy"].pop("tokens") > 0
    assert report["healthy"].pop("doubts") == [
        "at write, its replies reached no output, file or later prompt"
    ]
    assert report["healthy"] == {"calls": 1, "hollow": True, "output": "0 rows\n", "withheld": []}
    assert ran.runs[0]["basis"]
    junit = "".join(ElementTree.parse(tmp_path / "j.xml").getroot().itertext())
    before_the_runs = ran.err.partition("[1/1]")[0]
    for text in (before_the_runs, junit, *((tmp_path / f).read_text() for f in ("summary.md", "p.html"))):
        assert "is hollow" in text and "--replies" in text and "0 rows" in text
    assert "is hollow" in ran.out


async def test_a_sweep_numbers_embeddings_and_chat_calls_together(chaos, pipeline):
    code = """
urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/embeddings", b'{"model": "e", "input": "a"}').read()
print(ask())
"""
    ran = await chaos("tiny-replies", "--from-call", "2", "--no-intercept", *pipeline(code))
    assert ran.outcomes == ["silent-failure"]


@pytest.mark.slow
async def test_a_failed_healthy_run_offers_a_file_that_mends_it(chaos, pipeline, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("MY_KEY", "made-up-secret-123456")
    code = "print(ask('Write.')); assert ask('Say: \"é\" # ' + os.environ['MY_KEY']) == 'open sesame'"
    arguments = ["missing-usage", "--no-intercept", *pipeline(code)]

    ran = await chaos(*arguments)

    assert ran.status == 2 and "call 2 of 2" in ran.err
    file = Path(re.search(r"--replies (\S+\.yaml)", ran.err)[1])
    assert "made-up-secret" not in file.read_text() + ran.err
    assert library.load(str(file)).replies[0].when.prompt == 'Say: "é" #'
    file.write_text(file.read_text().partition("  text:")[0] + "  text: open sesame\n")
    assert (await chaos("--replies", file, *arguments)).outcomes == ["survived"]


IDLE_STAGES = """
def send(messages, **more):
    body = json.dumps({"model": "m", "messages": messages, **more}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    return json.load(urllib.request.urlopen(url, body))["choices"][0]["message"]
print(ask("Write the brief."))
for town in ("Selm", "Varn"):
    asked = [{"role": "user", "content": f"Find the boats of: {town}\\nUse our usual output."}]
    asked += [send(asked), {"role": "user", "content": "Now say more."}]
    Path("cache.log").write_text(asked[1]["content"])
    print(send(asked)["content"])
print([ask("Name the tide.") for _ in range(2)][-1])
asked = [{"role": "user", "content": "Call look."}]
tools = [{"type": "function", "function": {"name": "look", "parameters": {}}}]
asked.append(send(asked, tools=tools))
call_id = asked[1]["tool_calls"][0]["id"]
asked.append({"role": "tool", "tool_call_id": call_id, "content": "Error: no such chart"})
print(send(asked, tools=tools)["content"])
"""


@pytest.mark.slow
async def test_each_idle_stage_is_named_and_gets_an_entry_that_fits_only_it(
    chaos, pipeline, tmp_path, monkeypatch
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    await chaos("missing-usage", *pipeline(IDLE_STAGES))

    report = json.loads((tmp_path / "result.json").read_text())
    assert report["healthy"]["doubts"] == [
        "at find-boats, its replies reached no output, file or later prompt",
        "at name-tide, the program asked the same again, though no fault was played",
        'at call-look, its call to look came back as an error: "Error: no such chart"',
    ]
    [warning] = report["warnings"]
    assert "--record" in warning
    file = Path(re.search(r"--replies (\S+\.yaml)", warning)[1])
    assert "#   Use our usual output." in file.read_text()
    assert [reply.when.model_dump(exclude_none=True) for reply in library.load(str(file)).replies] == [
        {"last": "Find the boats of:"},
        {"prompt": "Name the tide."},
        {"last": "Call look."},
    ]
