import asyncio
import json
import os
import signal
import sys

import pytest

from shim.clients.base_urls import adopt_base_urls, base_urls
from shim.config.settings import Settings
from shim.runs.log import CallLog
from tests.builders import PROSE, ask, body, frames, request
from tests.fake import HEALTHY, Answer, fails, says

# Asks once for each argument, and swallows every error.
PIPELINE = """
import json, os, sys, urllib.request
for prompt in sys.argv[1:]:
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": prompt}]}).encode()
    try:
        urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body).read()
    except OSError:
        pass
print("green")
"""


async def test_serve_logs_each_call_and_drains_on_sigterm(fake, serve, http):
    events, go = frames(body(ask("openai-chat", True), text=PROSE)), asyncio.Event()
    upstream = await fake(says(text=""), Answer([*events[:3], go, *events[3:]]))
    shim = await serve("--upstream", upstream.url)
    path, asked = request("openai-chat", stream=True)
    response = await http.post(shim.url + path, json=asked)
    shim.send_signal(signal.SIGTERM)
    await shim.stderr.readuntil(b"letting open calls finish")
    go.set()
    assert await response.read() == b"".join(events)
    out, err = await shim.communicate()
    assert (shim.returncode, out) == (0, b"")
    assert b" 200 ok " in err and b"recovered on attempt 2 from empty" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["serve", "--stall", "soon"], "--stall soon: expected a duration"),
        (["serve", "--upstream", "api.host"], "--upstream api.host: expected an http or https URL"),
        (
            ["serve", "--fallback", "http://a.invalid", "--fallback-key-env", "NOPE"],
            "$NOPE, which is not set",
        ),
        (["serve", "--upstream", "openai=api.host"], "--upstream openai=…: expected an http or https URL"),
        (["serve", "--upstream", "simulator", "--upstream", "a=http://a.invalid"], "would not be called"),
    ],
)
async def test_unusable_arguments_give_one_message(cli, arguments, message):
    status, out, err = await cli(*arguments)
    assert (status, out, err.count("\n")) == (2, "", 1) and message in err


async def test_run_names_a_program_that_is_missing(cli):
    status, out, err = await cli("run", "--", "no-such-program")
    assert (status, out) == (2, "") and "cannot run no-such-program" in err.splitlines()[-1]


async def test_run_exposes_a_green_run_that_hid_a_failure(fake, cli):
    upstream = await fake(says(text=""), HEALTHY)
    environment = os.environ | {"OPENAI_BASE_URL": upstream.url + "/api/v4"}
    status, out, err = await cli(
        "run", "--attempts", 1, "--", sys.executable, "-c", PIPELINE, "a", "b", env=environment
    )
    assert (status, out, upstream.seen[0].path) == (3, "green\n", "/api/v4/chat/completions")
    assert "2 calls, 1 failed, 1 never recovered" in err and "call 1 to m: empty" in err


async def test_run_accepts_a_nudged_retry_and_a_side_call_and_journals_no_prompt(fake, cli, tmp_path):
    upstream = await fake(says(text=""), HEALTHY, says(text=""), says(text=""), HEALTHY)
    prompts = ["Write.", "Write. Try harder.", "Ping the cache", "page 1", "page 12"]
    flags = ["--attempts", 1, "--upstream", upstream.url, "--side-call", "ping", "--journal", tmp_path / "j"]
    status, _, err = await cli("run", *flags, "--", sys.executable, "-c", PIPELINE, *prompts)
    assert status == 3 and "3 failed, 1 never recovered" in err and "call 4 to m" in err
    assert "harder" not in (tmp_path / "j").read_text()


async def test_run_takes_a_config_and_is_quiet_about_what_was_recovered(fake, cli, tmp_path):
    upstream = await fake(says(text=""), HEALTHY)
    (tmp_path / "shim.yaml").write_text(f"upstream: {upstream.url}\njournal: calls.jsonl\nbackoff: 1ms\n")
    status, _, err = await cli(
        "run", "--config", tmp_path / "shim.yaml", "--", sys.executable, "-c", PIPELINE, "a"
    )
    assert (status, err.splitlines()[1:]) == (0, ["shim: 1 call, 1 recovered"])
    assert json.loads((tmp_path / "calls.jsonl").read_text())["verdict"]["kind"] == "ok"


async def test_run_passes_on_stdin_signals_and_the_exit_status(command):
    child = "import signal, sys, time; signal.signal(15, lambda *_: sys.exit(7))\n"
    child += "print(input(), flush=True); time.sleep(60)"
    process = await command("run", "--", sys.executable, "-c", child)
    process.stdin.write(b"hello\n")
    assert await process.stdout.readline() == b"hello\n"
    process.terminate()
    _, err = await process.communicate()
    assert process.returncode == 7 and b"no LLM call came through" in err


async def test_what_counts_as_recovered(fake, proxy, post):
    answers = [
        says(text=""),
        fails(503),
        fails(400),
        says(text="x", ending="length"),
        says(ending="content_filter"),
    ]
    log = CallLog(Settings())
    shim = await proxy(await fake(*answers, HEALTHY), attempts=1, calls=[log])
    for prompt in "abcde":
        await post(shim, prompt=prompt)
    await post(shim, "anthropic", prompt="a", model="another")
    assert log.never_recovered == shim.records[1:3]


def test_base_urls_keep_what_the_environment_said():
    environ = {"ANTHROPIC_BASE_URL": "https://z.invalid/api/anthropic/", "NO_PROXY": "corp.invalid"}
    settings = adopt_base_urls(Settings(), environ)
    assert settings.upstreams["anthropic"].url == "https://z.invalid"
    assert base_urls("http://127.0.0.1:1", settings, environ) == {
        "OPENAI_BASE_URL": "http://127.0.0.1:1/openai/v1",
        "OPENAI_API_BASE": "http://127.0.0.1:1/openai/v1",
        "ANTHROPIC_BASE_URL": "http://127.0.0.1:1/anthropic/api/anthropic",
        "GOOGLE_GEMINI_BASE_URL": "http://127.0.0.1:1/gemini",
        "OLLAMA_HOST": "http://127.0.0.1:1/ollama-host",
        "OLLAMA_API_BASE": "http://127.0.0.1:1/ollama-api-base",
        "CODE_ASSIST_ENDPOINT": "http://127.0.0.1:1/code-assist-endpoint",
        "NO_PROXY": "corp.invalid,127.0.0.1",
        "no_proxy": "corp.invalid,127.0.0.1",
    }
