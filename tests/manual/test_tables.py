"""The tables that are written by hand name what the code has, no more and no less."""

import json
import re
import subprocess
import sys
from typing import get_args

import pytest
from yarl import URL

from shim.chaos.conduct import Conduct
from shim.chaos.run import Outcome
from shim.clients import services
from shim.config.flags import OPTIONS
from shim.config.settings import Settings
from shim.guard.addressing import joined
from shim.guard.routes import Routes
from shim.server import unjudged
from shim.wire.formats import FORMATS
from tests.manual.pages import PAGES, ROOT, defined, names, rows, section
from tests.manual.test_examples import PIPELINE


def test_each_shared_flag_is_a_setting():
    assert {flag.replace("-", "_") for flag in OPTIONS} - {"config"} <= set(Settings.model_fields)


def test_formats():
    assert defined(PAGES["reference/formats"].read_text(), "Format") == set(FORMATS)


def test_endpoints_that_are_not_judged():
    listed = defined(section("reference/formats", "What is not judged"), "Name")
    assert listed == {unjudged.WEBSOCKET, *unjudged._ENDPOINTS}


def test_outcomes_in_their_order():
    table = rows(PAGES["explanation/outcomes"].read_text(), "Outcome")
    assert tuple(row[0].strip("`") for row in table) == get_args(Outcome)


def test_conduct():
    assert defined(section("reference/chaos", "Conduct"), "Name") == set(get_args(Conduct))


def test_each_services_variables():
    table = rows(section("reference/routes", "Variables"), "`--upstream NAME=URL`")
    listed = {(service, name) for row in table for service in names(row[0]) for name in names(row[1])}
    assert {(variable.service, variable.name) for variable in services.VARIABLES} <= listed


def test_each_recipe_reaches_the_url_that_it_promises():
    for row in rows(section("reference/routes", "Recipes"), "Upstream"):
        upstream, base, promised = (cell.split("`")[1] for cell in row)
        name, url = upstream.split(": ")
        endpoint = "/v1/messages" if "Claude Code" in row[1] else "/chat/completions"
        target, rest = Routes(Settings(upstreams={name: url})).find(base + endpoint, {})
        assert joined(target.url, rest) == URL(url).with_path(promised)


async def test_the_proxys_own_routes(serve, http):
    server = await serve("--control")
    refusal = await (await http.get(server.url + "/_shim/nothing")).json()
    served = re.findall(r"[A-Z]+ /_shim/[^,]*", refusal["error"]["message"])
    public = {route for route in served if not re.search("/page/|/made-up-|/_shim$", route)}
    assert defined(section("reference/routes", "The proxy's own"), "Request") == public


def keys(page, heading):
    return {name: names(text) for name, text in rows(section(page, heading), "Object")}


@pytest.mark.slow
async def test_the_keys_of_a_chaos_report(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, out, _ = await cli("chaos", "outage", "--json", "-", "--", sys.executable, "-c", PIPELINE)
    report = json.loads(out)
    listed = keys("reference/chaos", "JSON")
    assert listed["Top level"] == {*report, "searched"}
    assert listed["Coverage"] == set(report["coverage"][0])
    assert listed["Healthy run"] == set(report["healthy"])
    assert listed["Run"] == {*report["runs"][0], "verify", "trace"}  # values of `basis`


@pytest.mark.slow
async def test_the_keys_of_an_audit(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subprocess.run([sys.executable, ROOT / "examples/audit/record.py"], check=True)
    _, out, _ = await cli("audit", "summary.jsonl", "--json")
    report = json.loads(out)
    (recording,) = report["recordings"]
    (compaction,) = recording["compactions"]
    listed = keys("reference/files", "The audit's JSON")
    assert listed["Top level"] == set(report)
    assert listed["Recording"] == {*recording, *recording["facts"]}
    assert listed["Compaction"] == {*compaction, *compaction["facts"]}
