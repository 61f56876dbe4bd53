import asyncio
import os
import re
import sys
from pathlib import Path

import aiohttp
import pytest

from shim.config.settings import Flagged
from shim.faults import library
from shim.runs import api
from tests.builders import request
from tests.fake import HEALTHY, says
from tests.tools import program, until

ROOT = Path(__file__).parents[2]
EMPTY_ONCE = {"phases": [{"calls": 1, "faults": [{"fault": "empty"}]}]}


@pytest.fixture
def control(proxy, http):
    """Starts a proxy with runs. Its `ask(method, id)` gives a status and a body, and `begin` a run."""

    async def start(upstream=None, headers=None, **options):
        server = await proxy(upstream, parts={"with_runs": True}, **options)

        async def ask(method, id="", **sent):
            url = f"{server.url}/_shim/runs/{id}".rstrip("/")
            async with http.request(method, url, **{"headers": headers} | sent) as response:
                return response.status, await response.json()

        async def begin(scenario=None):
            status, run = await ask("POST", json={"scenario": scenario})
            assert status == 200, run
            return run["id"], run["env"]["OPENAI_BASE_URL"].removesuffix("/v1")

        server.ask = ask
        server.begin = begin
        return server

    return start


@pytest.mark.parametrize("stream", [False, True])
async def test_runs_keep_their_faults_and_calls_apart(control, post, stream):
    server = await control()

    async def play(scenario, calls):
        id, url = await server.begin(scenario)
        for _ in range(calls):
            await post(url, stream=stream)
        _, report = await server.ask("GET", id)
        kinds = [call["kind"] for call in report["calls"]]
        return kinds, report["faults_fired"], [call["number"] for call in report["unrecovered"]]

    assert await asyncio.gather(play(None, 1), play(EMPTY_ONCE, 1), play(EMPTY_ONCE, 2)) == [
        (["ok"], [], []),
        (["empty"], ["empty"], [1]),
        (["empty", "ok"], ["empty"], []),
    ]


async def test_every_variable_is_the_runs_own_and_leads_to_the_simulator(control, post):
    server = await control()
    _, run = await server.ask("POST", json={})
    env = run["env"]
    assert all(url.startswith(f"{server.url}/_shim/runs/{run['id']}") for url in env.values())
    assert {"OLLAMA_HOST", "AZURE_OPENAI_ENDPOINT", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"} <= env.keys()
    assert (await post(env["ANTHROPIC_BASE_URL"], "anthropic")).status == 200
    assert (await post(env["GOOGLE_GEMINI_BASE_URL"], "gemini")).status == 200


async def test_only_the_route_that_was_named_is_live_and_an_ended_run_goes_nowhere(control, fake, post):
    provider = await fake(HEALTHY)
    other = await fake(HEALTHY)
    server = await control(upstreams={"openai": Flagged(url=provider.url), "anthropic": other.url})
    id, url = await server.begin()
    assert (await post(url)).status == 200
    assert (await post(url.replace("/openai", "/anthropic"), "anthropic")).status == 200
    status, last = await server.ask("DELETE", id)
    assert (status, len(last["calls"])) == (200, 2)

    late = await post(url)
    assert late.status == 404
    assert b"no such run" in late.data
    assert (await server.ask("GET", id))[0] == 404
    assert (len(provider.seen), len(other.seen)) == (1, 0)


async def test_an_open_call_is_reported_and_ends_with_its_run(control, http):
    server = await control()
    id, url = await server.begin({"faults": [{"fault": "stall"}]})
    path, body = request("openai-chat", True)
    response = await http.post(url + path, json=body)
    _, report = await server.ask("DELETE", id)
    assert [(call["kind"], call["faults"]) for call in report["calls"]] == [("open", ["stall"])]
    assert report["unrecovered"] == report["calls"]
    with pytest.raises(aiohttp.ClientError):
        await response.read()


async def test_bad_requests_say_what_is_wrong_and_no_file_is_read(control, tmp_path):
    server = await control()
    file = tmp_path / "mine.yaml"
    file.write_text("faults: [{fault: empty}]")
    for body, expected in [
        (f'{{"scenario": "{file}"}}', "no scenario is named"),
        ('{"scenario": {"faults": [{"fault": "trunkate"}]}}', "did you mean truncate?"),
        ('{"scenario": {}}', "a scenario needs phases or faults"),
        ('{"scenario": 3}', "NAME or an object"),
        ('{"replay": "calls.jsonl"}', "unknown key 'replay'"),
        ("[]", "NAME or an object"),
        ("[" * 5000, "not JSON"),
    ]:
        status, answer = await server.ask("POST", data=body)
        assert status == 400
        assert expected in answer["error"]["message"]
    assert (await server.ask("POST", data=" " * 300_000))[0] == 413
    await server.begin(library.names()[0])


async def test_runs_are_bounded(control, post, monkeypatch):
    server = await control()
    monkeypatch.setattr(api, "MAX_RUNS", 1)
    monkeypatch.setattr(api, "MAX_REQUESTS", 1)
    id, url = await server.begin()
    assert (await server.ask("POST"))[0] == 429
    assert [(await post(url)).status for _ in range(2)] == [200, 429]
    assert (await server.ask("DELETE", id))[1]["refused"] == 1

    monkeypatch.setattr(api, "MAX_HELD", 10)
    id, url = await server.begin()
    assert b"DELETE those that are done" in (await post(url)).data
    await server.ask("DELETE", id)

    monkeypatch.setattr(api, "MAX_AGE", 0.01)
    id, _ = await server.begin()

    async def expired():
        return (await server.ask("GET", id))[0] == 404

    await until(expired)


async def test_the_routes_need_the_token_and_a_runs_calls_do_not(control, post, monkeypatch):
    monkeypatch.setenv("SHIM_TOKEN", "a-made-up-token")
    server = await control(headers={"x-shim-token": "a-made-up-token"})
    id, url = await server.begin()
    for method, target in [("POST", ""), ("GET", id), ("DELETE", id)]:
        assert (await server.ask(method, target, headers={}))[0] == 401
    assert (await post(url)).status == 200
    assert (await post(url.replace(id, "0" * 32))).status == 404


async def test_other_sites_are_refused(control):
    server = await control()
    for headers in [{"Origin": "https://example.com"}, {"Host": "example.com"}]:
        assert (await server.ask("POST", headers=headers))[0] == 403


async def test_without_the_flag_the_message_names_it(proxy, http):
    server = await proxy("simulator")
    response = await http.post(f"{server.url}/_shim/runs", json={})
    assert response.status == 404
    assert "shim serve --control" in await response.text()


async def passes(server, folder, *command, **variables):
    environment = os.environ | {"SHIM_URL": server.url} | variables
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.STDOUT}
    process = await asyncio.create_subprocess_exec(*command, cwd=folder, env=environment, **pipes)
    output, _ = await asyncio.wait_for(process.communicate(), 60)
    assert process.returncode == 0, output.decode()
    return output.decode()


async def test_the_node_example(serve):
    node = program("node")
    output = await passes(await serve("--control"), ROOT / "examples/node-test", node, "--test")
    assert "fails loudly when every reply is empty" in output


async def test_the_manuals_pytest_fixture(control, tmp_path):
    page = (ROOT / "docs/guides/test-suites.md").read_text()
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(code)
    command = [sys.executable, "-m", "pytest", "test_retries.py"]
    assert "1 passed" in await passes(await control(), tmp_path, *command, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")


async def test_each_run_replays_a_recording_from_its_start(control, proxy, fake, post, tmp_path):
    recording = tmp_path / "calls.jsonl"
    recorder = await proxy(await fake(says(text="The first."), says(text="The second.")), record=recording)
    for _ in range(2):
        await post(recorder)
    await until(lambda: recording.read_text().count("\n") == 2)
    server = await control(replay=recording)
    for _ in range(2):
        _, url = await server.begin()
        assert b"The first." in (await post(url)).data
