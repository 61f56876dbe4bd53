"""The real Codex CLI, for `make test-codex`. This file's name keeps it out of the quick suite."""

import asyncio
import json
import os
from asyncio.subprocess import DEVNULL

import pytest

CODEX = ["--", "codex", "exec", "--skip-git-repo-check", "Explain why ferries stop in a storm."]
QUIET = "check_for_update_on_startup = false\nanalytics.enabled = false\nfeatures.plugins = false\n"


@pytest.fixture
async def shim(command, stack, tmp_path):
    """Runs shim on Codex, with a home of its own. The only way off loopback is a proxy that hangs up."""
    dead_end = await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1", 0)
    await stack.enter_async_context(dead_end)
    (tmp_path / ".codex").mkdir()
    (tmp_path / ".codex/config.toml").write_text(QUIET)
    (tmp_path / "work").mkdir()
    environment = {
        "PATH": os.environ["PATH"],
        "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
        "HOME": str(tmp_path),
        "HTTPS_PROXY": f"http://127.0.0.1:{dead_end.sockets[0].getsockname()[1]}",
        "CODEX_API_KEY": "made-up",
    }

    async def run(*arguments):
        process = await command(*arguments, *CODEX, env=environment, cwd=tmp_path / "work", stdin=DEVNULL)
        out, err = await asyncio.wait_for(process.communicate(), 120)
        return process.returncode, out.decode(), err.decode()

    return run


async def test_on_the_simulator_it_falls_back_to_http_at_once(shim):
    status, out, err = await shim("run", "--upstream", "simulator")
    assert (status, err.splitlines()[-1]) == (0, "shim: 2 calls"), err
    assert len(out) > 200 and "Reconnecting" not in err


async def test_the_guard_of_a_live_run_recovers_an_empty_reply(shim, proxy, tmp_path):
    scenario = tmp_path / "once.yaml"
    scenario.write_text("phases: [{calls: 1, faults: [{fault: empty}]}]")
    provider = await proxy("simulator", scenario=str(scenario), observe=True)
    status, out, err = await shim("run", "--upstream", provider.url)
    assert (status, err.splitlines()[-1]) == (0, "shim: 2 calls, 1 recovered"), err
    assert [record.kind for record in provider.records] == ["empty", "ok", "ok"]
    assert len(out) > 200


async def test_chaos_needs_no_flag(shim):
    _, out, err = await shim("chaos", "errors-in-200", "tiny-replies", "--json", "-")
    assert [run["outcome"] for run in json.loads(out)["runs"]] == ["survived", "silent-failure"], err
