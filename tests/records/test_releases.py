"""What users stored with an earlier release opens whole. tests/data/README.md says how each file was made."""

import gzip
import json

import msgspec
import pytest
from click.testing import CliRunner
from yarl import URL

from shim.chaos import known
from shim.cli import shim
from shim.config.settings import Settings
from shim.config.yaml import load
from shim.faults import library
from shim.faults.scenario import Scenario
from shim.mitm_addons.flows import read_flows
from shim.records.inputs import exchanges
from shim.state.baselines import Baselines
from shim.state.memory import State
from tests.records.test_versions import V1, kept

FIRST = "bf52c26"
SECOND = "82b814c"
KINDS = {FIRST: "ok ok ok ok ok truncated error error interrupted ok stalled ok ok ok error".split()}
KINDS[SECOND] = KINDS[FIRST] + ["ok"] * 4

each_release = pytest.mark.parametrize("release", [FIRST, SECOND])
each_file = pytest.mark.parametrize("name", ["journal.jsonl", "recording.jsonl.gz"])


def lines_of(path):
    with (gzip.open if path.suffix == ".gz" else open)(path) as file:
        return [json.loads(line) for line in file]


def run(*arguments):
    return CliRunner().invoke(shim, list(map(str, arguments)), catch_exceptions=False)


@each_release
@each_file
def test_no_field_of_a_line_is_lost(release, name):
    path = V1 / release / name
    records = [exchange.record for exchange in exchanges(path, pytest.fail, read_flows=read_flows)]
    written = lines_of(path)
    assert kept(written, json.loads(msgspec.json.encode(records))) == written


@each_release
@each_file
def test_check(release, name):
    done = run("check", V1 / release / name, "--json")
    assert [json.loads(row)["kind"] for row in done.stdout.splitlines()] == KINDS[release]
    assert done.exit_code == 1
    assert "4 silent failures, 1 of them recovered, 1 with warnings" in done.stderr


@pytest.mark.parametrize(
    ("release", "counts", "tokens"),
    [(FIRST, [15, 1, 4, 1, 4], [776, 176]), (SECOND, [19, 1, 4, 2, 4], [822, 287])],
)
@each_file
def test_stats(release, name, counts, tokens):
    total = json.loads(run("stats", V1 / release / name, "--json").stdout)["total"]
    assert [total[key] for key in ("calls", "rejected", "failed", "recovered", "silent")] == counts
    assert [total["tokens"]["input"], total["tokens"]["output"]] == tokens


@pytest.mark.parametrize(
    ("release", "calls", "retried"), [(FIRST, 15, "c2fe26fbbb8a4fcd"), (SECOND, 19, "486d4438bdbaeab8")]
)
@each_file
def test_report(tmp_path, release, name, calls, retried):
    path = V1 / release / name
    said = run("report", path, "-o", tmp_path / "page.html").stderr
    assert f"page.html: {calls} calls, 4 silent failures" in said

    ticket = run("report", path, "--call", retried).stdout
    assert "no text and no call; the provider said stop" in ticket
    assert "spare, model small" in ticket
    assert ("Is the well dry?" in ticket) == (name == "recording.jsonl.gz")


@each_release
def test_audit(release):
    (recording,) = json.loads(run("audit", V1 / release / "recording.jsonl.gz", "--json").stdout)[
        "recordings"
    ]
    (compaction,) = recording["compactions"]
    assert [item["text"] for item in compaction["facts"]["lost"]] == [
        "Error: order 77310 was refused",
        "77310",
    ]
    assert (recording["facts"], recording["decisions"]) == ({"kept": 1, "of": 3}, {"kept": 1, "of": 1})


@each_release
@each_file
def test_an_incident_gives_the_scenario_that_it_gave_then(release, name):
    incident = V1 / release / "incident.yaml"
    assert run("scenario", "from", V1 / release / name).stdout == incident.read_text()


@pytest.mark.parametrize(("release", "whole"), [(FIRST, 12), (SECOND, 17)])
async def test_each_whole_response_replays_byte_for_byte(proxy, http, release, whole):
    path = V1 / release / "recording.jsonl.gz"
    replay = await proxy(replay=path, observe=True)
    replayed = 0
    for exchange in exchanges(path, pytest.fail, read_flows=read_flows):
        if exchange.end != "complete" or not exchange.record.attempts:
            continue
        async with http.post(replay.url + URL(exchange.url).path, json=exchange.request) as response:
            assert (response.status, await response.read()) == (exchange.status, exchange.body)
        replayed += 1
    assert replayed == whole


@each_release
@each_file
async def test_a_call_site_finds_its_usual_sizes_again(proxy, post, release, name):
    simulator = await proxy("simulator")
    await post(simulator, model="gpt-4o", prompt="When do I prune pears?")
    site, _ = simulator.records[0].baseline
    assert await Baselines(State(), [V1 / release / name]).recent(site) == [4293]


@each_release
@pytest.mark.parametrize(("name", "model"), [("shim", Settings), ("scenario", Scenario)])
def test_every_key_is_read_as_it_was_then(release, name, model):
    then = json.loads((V1 / release / f"{name}.json").read_text())
    now = load(V1 / release / f"{name}.yaml", model).model_dump(mode="json")
    assert kept(then, now) == then


@pytest.mark.parametrize(
    ("name", "phases"),
    [
        (f"{FIRST}/new.yaml", "2 truncate finish_reason, None empty"),
        (f"{SECOND}/finding.yaml", "1 truncate"),
        (
            f"{SECOND}/incident.yaml",
            "4, 1 empty, 1 truncate finish_reason, 1 http_error, 1 http_error, 1 disconnect, 1 drop_usage, "
            "1 stall, 3, 1 truncate, 3",
        ),
    ],
)
def test_the_scenarios_that_shim_wrote(name, phases):
    read = []
    for phase in library.load(str(V1 / name)).phases:
        read.append(" ".join([str(phase.calls), *(fault.fault for fault in phase.faults)]))
    assert ", ".join(read) == phases


async def test_a_seed_picks_the_calls_that_it_picked_then(proxy, post, tmp_path):
    (tmp_path / "s.yaml").write_text("seed: 7\nfaults: [{fault: http_error, chance: 50%}]\n")
    faulty = await proxy("simulator", observe=True, scenario=str(tmp_path / "s.yaml"))
    statuses = [(await post(faulty)).status for _ in range(12)]
    assert statuses == [200, 503, 503, 200, 503, 503, 503, 200, 503, 503, 503, 200]


def test_known_failures():
    entries = known.read(V1 / SECOND / "known.yaml")
    assert [(e.scenario, e.outcome, e.shield, e.from_call, e.conduct, e.reason) for e in entries] == [
        ("token-limit", "silent-failure", False, 1, (), "Zoë reads each notice."),
        ("token-limit", "silent-failure", False, 2, (), ""),
        ("token-limit", "silent-failure", True, 1, (), ""),
        ("token-limit", "silent-failure", True, 2, (), ""),
        ("outage", "failed-loudly", False, 1, ("no-backoff",), ""),
    ]
