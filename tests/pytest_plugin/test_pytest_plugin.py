"""Runs pytest on tests/data/project, which has its own faults.py and scenarios/."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from shim.faults import library

NOTHING_TESTED = "shim: no fault fired in 1 call (leaked_call: the request offers no tool)"
NOT_PASSING = {
    "test_chosen[lost-tool-calls]": ("failure", f"{NOTHING_TESTED}, so nothing was tested"),
    "test_no_call": ("failure", "shim: no fault fired, because no LLM call came through the proxy."),
    "test_failing": ("failure", "assert None"),
    "test_misspelt_scenario": ("error", "no scenario is named 'outtage'; did you mean outage?"),
    "test_misspelt_fault": ("error", '@pytest.mark.chaos: unknown fault "emty"; did you mean empty?'),
    "test_misspelt_keyword": ("error", '@pytest.mark.chaos: unknown key "sheild"; did you mean shield?'),
}


def run_pytest(folder, *arguments):
    """The terminal's text, and each test's outcome and message. Started outside the project's root."""
    project = shutil.copytree(Path(__file__).parents[1] / "data/project", folder / "project")
    command = [sys.executable, "-m", "pytest", "--junitxml=out.xml", "-pno:hypothesispytest", *arguments]
    environment = {"PATH": os.environ["PATH"], "OPENAI_API_KEY": "the developer's own", "SHIM_TOKEN": "t"}
    done = subprocess.run(command, cwd=project / "suite", env=environment, capture_output=True, timeout=200)
    assert done.stderr == b""
    cases = ElementTree.parse(project / "suite/out.xml").iter("testcase")
    ends = {c.get("name"): (c[0].tag, c[0].get("message")) if len(c) else ("passed", "") for c in cases}
    return done.stdout.decode(), ends


def check_plain_suite(out, ends):
    for name, (outcome, message) in NOT_PASSING.items():
        assert ends[name][0] == outcome and message in ends.pop(name)[1], out
    whole = {name[13:-1]: ends.pop(name) for name in list(ends) if name.startswith("test_library")}
    assert sorted([*whole, "stalls", "bad-morning", "slow-network"]) == library.names()
    assert whole["lost-tool-calls"] == ("skipped", NOTHING_TESTED)
    assert whole["empty-replies"] == ("passed", "")
    assert {outcome for outcome, _ in whole.values()} == {"passed", "skipped"}, out
    assert len(ends) >= 11 and set(ends.values()) == {("passed", "")}, out
    assert re.search(r"- shim calls -+\n 1  \+0.00s  200 empty  .* silent: no text .*; injected empty\n", out)


def test_sync_async_and_subprocess_tests(tmp_path):
    out, ends = run_pytest(tmp_path, "plain_suite.py", "sdk_suite.py")
    outcome, message = ends.pop("test_hung_though_the_sdk_then_retried")
    assert outcome == "failure" and "a call was still open after 200ms" in message
    assert "test_async" in ends
    check_plain_suite(out, ends)


@pytest.mark.slow
def test_xdist(tmp_path):
    out, ends = run_pytest(tmp_path, "plain_suite.py", "-n2")
    assert "[gw1]" in out or "[gw0]" in out
    check_plain_suite(out, ends)


def test_a_suite_that_does_not_use_it_loads_nothing(tmp_path):
    out, ends = run_pytest(tmp_path, "unrelated_suite.py")
    assert "provider-shim" in out or "provider_shim" in out
    assert list(ends.values()) == [("passed", "")] * 2, out


def test_leaving_out_an_unknown_scenario_is_an_error():
    from shim.pytest_plugin import each_scenario

    with pytest.raises(ValueError, match="no scenario is named 'stals'"):
        each_scenario(without="stals")
