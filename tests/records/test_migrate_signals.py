"""Journals whose signals have no facts give the scenario that they always gave."""

from pathlib import Path

import pytest
from click.testing import CliRunner

from shim.cli.scenario import scenario
from shim.judge import Signal, Verdict
from shim.records.migrate_signals import with_facts

V1 = Path(__file__).parents[1] / "data/v1"
FROM_V1 = """\
about: The verdicts of 6 recorded calls, in order.
phases:
  - calls: 1  # ok
  - calls: 1  # empty, silent
    faults:
      - {fault: empty}
  - calls: 1  # ok
  - calls: 2  # interrupted, silent
    faults:
      - {fault: disconnect, at: middle}
  - calls: 1  # truncated
    faults:
      - {fault: truncate}
"""


def scenario_from(name):
    return CliRunner().invoke(scenario, ["from", str(V1 / name)], catch_exceptions=False).stdout


@pytest.mark.parametrize("name", ["journal.jsonl", "recording.jsonl.gz"])
def test_version_1_files(name):
    assert scenario_from(name) == FROM_V1


def test_faults_that_only_the_sentence_tells_apart():
    assert scenario_from("degraded.jsonl") == (V1 / "degraded.yaml").read_text()


def test_a_call_that_was_cut_at_the_limit():
    signal = Signal("cut-arguments", "fault", "the call to save lacks path at the limit")
    assert with_facts(Verdict("truncated", signals=(signal,))).fact("cut-arguments", "at_limit") is True


def test_a_signal_s_own_facts_outrank_its_sentence():
    detail = "the text ends in 'mind the whitespace', repeated at least 200 times"
    signal = Signal("repetition", "fault", detail, {"whitespace": False})
    assert with_facts(Verdict("degenerate", signals=(signal,))).fact("repetition", "whitespace") is False
