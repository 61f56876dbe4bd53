"""Files that version 1 wrote must open for ever. Never regenerate tests/data/v1; add a folder."""

import gzip
import json
from pathlib import Path

import msgspec
import pytest

from shim.config.file import read_config
from shim.faults import library
from shim.mitm_addons.flows import read_flows
from shim.records import record
from shim.records.inputs import exchanges
from shim.records.journal import Journal
from tests.manual import pages as manual

V1 = Path(__file__).parents[1] / "data/v1"
KINDS = ["ok", "ok", "interrupted", "truncated", "error"]


def kept(old, new):
    """`new`, less the keys that were added since `old` was written."""
    if isinstance(old, dict):
        return {key: kept(old[key], new[key]) for key in old}
    return [kept(*pair) for pair in zip(old, new, strict=True)] if isinstance(old, list) else new


@pytest.mark.parametrize("name", ["journal.jsonl", "recording.jsonl.gz"])
def test_no_field_of_a_line_is_lost(check, name):
    with (gzip.open if name.endswith(".gz") else open)(V1 / name) as file:
        written = [json.loads(line) for line in file]
    records = [exchange.record for exchange in exchanges(V1 / name, pytest.fail, read_flows=read_flows)]
    assert kept(written, json.loads(msgspec.json.encode(records))) == written
    assert [json.loads(row)["kind"] for row in check(V1 / name, "--json")[1].splitlines()] == KINDS


async def test_the_recording_replays(proxy, post):
    shim = await proxy(replay=V1 / "recording.jsonl.gz")
    reply = await post(shim, "anthropic", prompt="How do I plant row 2?")
    assert json.loads(reply.data)["content"][0]["text"].startswith("Plant while the trees are dormant")


def test_the_scenario():
    scenario = library.load(str(V1 / "scenario.yaml"))
    assert (scenario.name, scenario.seed, len(scenario.sources)) == ("slow-then-cut", 7, 1)
    assert [(p.calls, p.lasts, [f.fault for f in p.faults]) for p in scenario.phases] == [
        (1, None, []),
        (3, None, ["truncate", "finish_reason", "drop_usage"]),
        (None, 1.5, ["stall"]),
    ]
    (cut, mask, _), (stall,) = scenario.phases[1].faults, scenario.phases[2].faults
    assert (cut.keep, mask.to) == (0.4, "tool_calls")
    assert (stall.at, stall.lasts, stall.keep_alive, stall.chance) == ("middle", 0.5, True, 0.5)
    assert (stall.when.model, stall.when.stream) == ("glm-*", True)
    text, data, call = scenario.replies
    assert (text.text, data.data, call.call.arguments) == ("Sunny.", {"score": 3}, {"path": "a.md"})


def test_the_config():
    given = read_config(str(V1 / "shim.yaml"))
    main, spare = given.pop("upstreams").values()
    assert (main.key_env, main.fallback, spare.model) == ("MAIN_KEY", ("spare",), "small")
    (rule,), breaker = given.pop("rules"), given.pop("breaker")
    assert (rule.when.model, rule.attempts, rule.observe) == ("glm-*", 4, True)
    assert (breaker.failures, breaker.cooldown) == (3, 120)
    assert given == {
        "version": 1,
        "listen": "127.0.0.1:9000",
        "upstream": "main",
        "attempts": 2,
        "hold": "full",
        "stall": 1.5,
        "min_chars": 20,
        "expect_json": False,
        "actions": {"refused": "error"},
        "max_total_tokens": 2_000_000,
        "journal": V1 / "calls.jsonl",
    }


@pytest.mark.parametrize("name", ["f.jsonl", "f.jsonl.gz"])
@pytest.mark.parametrize("before", [0, 1])
def test_a_journal_torn_at_any_byte_loses_only_that_call(tmp_path, name, before):
    records, path = (
        [e.record for e in exchanges(V1 / "journal.jsonl", read_flows=read_flows)],
        tmp_path / name,
    )

    def append(*records):
        journal = Journal(path, bodies=False)
        for one in records:
            journal(one)
        journal.close()
        return path.read_bytes()

    start, whole = len(append(*records[:before])), append(records[4])
    for end in range(start + 2, len(whole)):
        path.write_bytes(whole[:end])
        append(records[3])
        problems = []
        read = [exchange.record for exchange in exchanges(path, problems.append, read_flows=read_flows)]
        assert [one for one in read if one != records[4]] == [*records[:before], records[3]], end
        assert all(problem.torn for problem in problems) and (problems or records[4] in read), end


@pytest.mark.parametrize("name", ["journal.jsonl", "recording.jsonl.gz"])
def test_a_torn_end_is_a_warning_and_no_failure_of_check(check, name):
    _, out, err = check((V1 / name).read_bytes()[:-100])
    assert err == "shim: warning: f:5: the journal was cut off in this line, so one call is missing\n"
    assert "4 exchanges" in out and "unusable" not in out


def test_the_docs_give_each_field_of_a_record_a_row():
    lines = manual.section("reference/files", "Journal lines")
    assert manual.defined(lines, "Field") == set(record.Record.__struct_fields__)
    assert manual.defined(lines, "Field of an attempt") == set(record.Try.__struct_fields__)


def test_the_docs_name_each_inner_field_with_its_parent():
    exchange = manual.defined(manual.section("reference/files", "Exchange files"), "Field")
    asked = {f"request.{field}" for field in record.Asked.__struct_fields__}
    answered = {f"response.{field}" for field in record.Answered.__struct_fields__}
    assert exchange == {"id", "conversation"} | asked | answered

    lines = manual.section("reference/files", "Journal lines")
    meaning = dict(manual.rows(lines, "Field of an attempt"))
    assert manual.names(meaning["`tokens`"]) == set(record.Tokens.__struct_fields__)
