import json
import os
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from shim.chaos import known
from shim.chaos.reports import files, terminal
from shim.chaos.reports.html import html
from shim.chaos.result import Result
from shim.chaos.run import Run
from shim.cli.chaos_options import Known
from shim.errors import UsageError
from tests.records.test_versions import V1

FILE = """\
# Ours.
known:
  # About a.
  - scenario: a
    outcome: hung
  # About b.
  - scenario: b
    outcome: hung  # since May
    reason: "Nobody <minds>"
  - {scenario: c, outcome: runaway, reason: Another shard}
"""


def run(scenario, outcome, **more):
    passed = outcome in ("survived", "failed-loudly", "not-exercised")
    facts = {"exit_code": 0, "duration": 1, "records": [], "output": "", "passed": passed}
    return Run(scenario=scenario, outcome=outcome, **facts | more)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "known.yaml").write_text(FILE)
    return tmp_path / "known.yaml"


def judged(file, *runs, update=False):
    result = Result("cmd", "simulator", run("healthy", "survived"), list(runs))
    return Known({"known": str(file), "update_known": update}, []).apply(result)


def test_only_new_and_changed_failures_fail(file):
    hasty = {"conduct": {"no-backoff": "why"}, "must_be_polite": True}
    others = [run("b", "hung", shield=True), run("b", "hung", from_call=2), run("b", "hung", **hasty)]
    others += [run("c", "destructive"), run("d", "hung")]
    result = judged(file, run("a", "survived"), run("b", "hung"), *others)
    assert [replace(run, notes=[]) for run in result.failures] == others
    assert result.now_passing == ["a, bare"]
    assert file.read_text() == FILE


def test_every_report_shows_what_is_known_and_now_passing_with_conduct_and_tokens(file):
    accepted = run("b", "hung", conduct={"no-backoff": "too soon"}, token_multiple=2.5)
    result = judged(file, run("a", "survived"), accepted)
    junit = files.as_junit(result)
    assert ElementTree.fromstring(junit).find(".//skipped").get("message") == "hung (known): Nobody <minds>"
    for report in [junit, files.as_markdown(result), html(result), "\n".join(terminal.report(result, True))]:
        for words in ["now passing", "Nobody", "no-backoff: too soon", "2.5x"]:
            assert words in report


def test_an_update_keeps_reasons_comments_and_what_was_not_run(file):
    runs = [run("a", "survived"), run("b", "runaway"), run("no", "hung", shield=True, from_call=2)]
    assert not judged(file, *runs, update=True).failures
    kept = FILE.replace("  - scenario: a\n    outcome: hung\n", "").replace("hung  #", "runaway #")
    added = "  - scenario: no\n    outcome: hung\n    shield: true\n    from_call: 2\n    reason: ''\n"
    assert file.read_text() == kept + added


def test_a_laxer_or_idle_run_removes_nothing(file):
    text = "known:\n- {scenario: a, outcome: failed-loudly}\n- {scenario: b, outcome: hung}\n"
    file.write_text(text)
    judged(file, run("a", "failed-loudly"), run("b", "not-exercised"), update=True)
    assert file.read_text() == text


@pytest.mark.parametrize(
    "text",
    ["", "# Ours.", "known:\xa0[]", "known:\n", '{"known": [{"scenario": "a", "outcome": "runaway"}]}'],
)
def test_a_file_can_be_filled_and_emptied(file, text):
    file.write_text(text)
    judged(file, run("a", "hung"), update=True)
    assert [(entry.scenario, entry.outcome) for entry in known.read(file)] == [("a", "hung")]
    judged(file, run("a", "survived"), update=True)
    assert known.read(file) == []


def test_an_edit_that_would_spread_leaves_the_file_alone(file):
    text = "known:\n- &a {scenario: a, outcome: hung}\n- {<<: *a, scenario: b}\n"
    file.write_text(text)
    with pytest.raises(UsageError, match="as it was"):
        judged(file, run("a", "runaway"), update=True)
    assert [path.read_text() for path in file.parent.iterdir()] == [text]


@pytest.mark.slow
async def test_a_failed_update_does_not_cost_the_reports(chaos, pipeline, tmp_path):
    text = "known:\n- &a {scenario: outage, outcome: hung}\n- {<<: *a, scenario: b}\n"
    (tmp_path / "known.yaml").write_text(text)
    flags = ["--known", "known.yaml", "--update-known", "--require", "survived", "--no-intercept"]
    ran = await chaos("outage", *flags, *pipeline("print(ask())"))
    assert (ran.status, ran.outcomes) == (2, ["failed-loudly"])
    assert "as it was" in ran.err


@pytest.mark.slow
async def test_a_closed_pipe_does_not_cost_the_reports(command, pipeline, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    arguments = ["outage", "--json", "result.json", "--no-intercept", *pipeline("print(ask())")]
    process = await command("chaos", *arguments, cwd=tmp_path, stdout=writer)
    os.close(writer)
    await process.communicate()
    assert json.loads((tmp_path / "result.json").read_text())["runs"][0]["outcome"] == "failed-loudly"


def test_a_mistake_is_placed(file):
    file.write_text(FILE.replace("runaway", "runway"))
    with pytest.raises(UsageError, match=r"known.yaml:10:28: .*runway.*did you mean runaway"):
        judged(file, update=True)


def test_an_update_takes_keys_in_any_case_and_a_reason_of_several_lines(tmp_path):
    path = tmp_path / "known.yaml"
    kept = "Known:\n  - Scenario: outage\n    Outcome: hung\n    reason: |\n      Accepted.\n"
    path.write_text(
        f"{kept}  - scenario: gone\n    outcome: hung\n    reason: |\n      See ticket\n\n      #77\n"
    )
    passing = Run(scenario="gone", exit_code=0, duration=1, records=[], output="")

    known.update(path, Result("c", "p", passing, [passing]))

    assert path.read_text().strip() == kept.strip()


async def test_a_file_of_the_last_release_still_accepts_its_failures(chaos, pipeline):
    job = pipeline(
        'print(ask("Describe the orchard."))\nprint(ask("Write a notice about the harvest fair."))'
    )
    ran = await chaos("token-limit", "--sweep", "--known", V1 / "82b814c/known.yaml", "--no-intercept", *job)
    assert ran.status == 0
    assert [(run["from_call"], run["known"], run["reason"]) for run in ran.runs] == [
        (1, True, "Zoë reads each notice."),
        (2, True, ""),
    ]


def test_an_update_gives_such_a_file_its_stages_and_loses_nothing(file):
    stored = (V1 / "82b814c/known.yaml").read_text()
    file.write_text(stored)
    first = run("token-limit", "silent-failure", stage="describe", is_by_stage=True, is_first=True)
    second = run("token-limit", "silent-failure", stage="notice", is_by_stage=True, from_call=2)
    assert not judged(file, first, second).failures
    judged(file, first, second, update=True)
    assert file.read_text() == stored.replace("token-limit\n", "token-limit\n    stage: describe\n", 1)


@pytest.mark.parametrize("typed", ["Empty_Replies", "empty replies", "ｅｍｐｔｙ-replies"])
def test_an_entry_that_is_spelt_another_way_is_named(file, typed):
    file.write_text(f"known: [{{scenario: {typed}, outcome: hung}}]")
    (failure,) = judged(file, run("empty-replies", "hung")).failures
    assert f'new: the known failure "{typed}" must be spelt empty-replies' in str(failure.notes)


def test_curled_quotes_are_no_part_of_a_name(file):
    file.write_text("known: [{scenario: “a”, stage: “first”, outcome: hung}]")
    assert not judged(file, run("a", "hung", stage="first")).failures
