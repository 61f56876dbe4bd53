import json
import signal
import sys
from pathlib import Path

import pytest

from shim.chaos.search import exploration
from shim.chaos.search.plans import PhaseLane
from shim.faults import library

HARDENED = Path(__file__).parents[3] / "examples/newsletter/hardened.py"
# Careful, but for the faults that `bug` names: after the first, it lets the second through.
CAREFUL = """
def fetch(prompt):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": prompt}]}).encode()
    try:
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        choice = json.load(urllib.request.urlopen(url, body, 1))["choices"][0]
        text = choice["message"]["content"] or ""
    except Exception as error:
        return getattr(error, "code", "broken"), ""
    if choice["finish_reason"] == "length":
        return "truncated", text
    if len(text) < 200 or text[-1] != ".":
        return text and "odd" or "empty", text
    return "sound", text
def stage(prompt, bug=None):
    before = None
    for _ in range(3):
        kind, text = fetch(prompt)
        if kind == "sound" or (before, kind) == bug:
            print(text)
            return text
        before = kind
    sys.exit("giving up")
"""
THREE_BUGS = """
plan = stage("Plan an essay on rivers.", (429, "truncated"))
draft = stage("Draft it from this plan: " + plan, (500, "empty"))
stage("Polish this draft: " + draft, ("empty", 500))
"""


async def test_a_finding_is_an_ordinary_run_whose_file_reproduces_it(chaos, pipeline, tmp_path):
    command = pipeline("print(ask())")

    ran = await chaos("--explore", "5", "--save", "found", "--junit", "j.xml", "--no-intercept", *command)

    name = "silent-failure-on-empty"
    [finding] = [run for run in ran.runs if run["scenario"] == name]
    assert ran.status == 1
    assert finding["reproduce"].startswith(f"shim chaos found/{name}.yaml --no-intercept -- ")
    assert f'name="{name}"' in (tmp_path / "j.xml").read_text()
    assert "[5/5]" in ran.err
    assert "searched with seed 0 in 5 runs" in ran.out
    again = await chaos(f"found/{name}.yaml", "--no-intercept", *command)
    assert [(run["scenario"], run["outcome"]) for run in again.runs] == [(name, "silent-failure")]


def test_saving_overwrites_nothing_and_writes_a_valid_scenario(tmp_path):
    (tmp_path / "bug.yaml").write_text("mine")
    text = exploration.text(
        "bug",
        "About: it.",
        {PhaseLane("only", "chat"): ("", "", "masked"), PhaseLane("only", "embeddings"): ("500",)},
    )

    paths = {exploration.save(tmp_path, "bug", text) for _ in range(2)}

    assert paths == {tmp_path / "bug-2.yaml"}
    assert (tmp_path / "bug.yaml").read_text() == "mine"
    phases = library.load(str(tmp_path / "bug-2.yaml")).phases
    assert [(p.calls, p.only, len(p.faults)) for p in phases] == [
        (2, "chat", 0),
        (1, "chat", 2),
        (1, "embeddings", 1),
    ]


@pytest.mark.slow
async def test_planted_bugs_are_found_in_a_real_pipeline(chaos, pipeline, tmp_path):
    command = pipeline(CAREFUL + THREE_BUGS)

    ran = await chaos("--explore", "100", "--seed", "1", "--save", "found", *command)

    pairs = ["429-then-truncated", "500-then-empty", "empty-then-500"]
    found = {run["scenario"]: run["faults_fired"] for run in ran.runs}
    assert found == {f"silent-failure-on-{pair}": 2 for pair in pairs}
    again = await chaos(*(tmp_path / "found").iterdir(), *command)
    assert again.outcomes == ["silent-failure"] * 3


@pytest.mark.slow
async def test_the_hardened_newsletter_yields_nothing(chaos, tmp_path):
    ran = await chaos("--explore", "100", "--output", "out", "--", sys.executable, "-S", HARDENED)

    assert (ran.status, ran.runs) == (0, []), ran.out
    assert "in 100 runs" in json.loads((tmp_path / "result.json").read_text())["searched"][0]


@pytest.mark.slow
async def test_jobs_do_not_change_a_search(chaos, pipeline, tmp_path):
    command = pipeline(CAREFUL + THREE_BUGS)
    searches = []
    for jobs in 1, 4:
        ran = await chaos("--explore", "30", "--jobs", jobs, "--no-intercept", *command)
        searches.append([line for line in ran.err.splitlines() if line.startswith("[")])

    assert len(searches[0]) == 30
    assert searches[0] == searches[1]


@pytest.mark.slow
async def test_ctrl_c_still_reports_and_saves_the_findings(command, pipeline, tmp_path):
    arguments = ["--explore", "500", "--save", "found", "--no-intercept", *pipeline("print(ask())")]
    process = await command("chaos", *arguments, cwd=tmp_path)
    await process.stderr.readuntil(b"] 1 found")

    process.send_signal(signal.SIGINT)
    out, _ = await process.communicate()

    assert process.returncode == -signal.SIGINT
    assert b"the search was interrupted" in out
    saved = [path.stem for path in (tmp_path / "found").iterdir()]
    assert saved and all(name.encode() in out for name in saved)
