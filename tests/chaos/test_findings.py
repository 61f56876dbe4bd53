"""From a failed run to the line to fix."""

import json
import os
import shlex
import shutil
import subprocess
import sys

import pytest

from shim.chaos.run import pasteable

BLANK = {"fault": "empty"}
HELPER = """
import json, os, urllib.request
def ask(prompt):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": prompt}]}).encode()
    reply = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
    return json.load(reply)["choices"][0]["message"]["content"] or ""
"""
# A package that makes its calls away from its caller's stack, in each way and with each client.
FRAMEWORK = """
import asyncio, os
from concurrent.futures import ThreadPoolExecutor
import aiohttp, httpx, requests
URL = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
def body(prompt): return {"model": "m", "messages": [{"role": "user", "content": prompt}]}
def text(reply): return reply["choices"][0]["message"]["content"]
def by_requests(prompt):
    return text(requests.post(URL, json=body(prompt)).json())
async def by_httpx(prompt):
    async with httpx.AsyncClient() as client:
        return text((await client.post(URL, json=body(prompt))).json())
async def by_aiohttp(prompt):
    async with aiohttp.ClientSession() as session, session.post(URL, json=body(prompt)) as reply:
        return text(await reply.json())
def in_a_thread(prompt): return ThreadPoolExecutor().submit(by_requests, prompt).result()
async def in_a_task(prompt): return (await asyncio.gather(by_httpx(prompt)))[0]
queue, workers = asyncio.Queue(), []
async def work():
    while True:
        prompt, done = await queue.get()
        done.set_result(await by_aiohttp(prompt))
async def by_a_worker(prompt):
    workers[:] = workers or [asyncio.create_task(work())]
    await queue.put((prompt, done := asyncio.Future()))
    return await done
"""
USES_THE_FRAMEWORK = """import asyncio, framework
def threaded():
    print(framework.in_a_thread("One."))
async def main():
    print(await framework.in_a_task("Two."))
    print(await framework.by_a_worker("Three."))
    print(await framework.by_a_worker("Four."))
threaded()
asyncio.run(main())
"""
NODE = """const http = require("node:http");
const url = `${process.env.OPENAI_BASE_URL}/chat/completions`;
const body = (content) => JSON.stringify({ model: "m", messages: [{ role: "user", content }] });
async function blurb() {
  console.log(await require("sdk").later(url, body("One.")), process.title);
  const request = http.request(url, { method: "POST" }, (reply) => reply.pipe(process.stdout));
  request.end(body("Two."));
}
blurb();
"""
NODE_SDK = """exports.later = (url, body) => new Promise((done) => setTimeout(async function send() {
  done((await (await fetch(url, { method: "POST", body })).json()).choices[0].message.content);
}));
"""


def report(tmp_path):
    return json.loads((tmp_path / "result.json").read_text())


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


async def test_one_unchecked_call_is_one_finding_in_every_report(chaos, tmp_path, monkeypatch):
    write(tmp_path / "llm.py", HELPER)
    write(
        tmp_path / "job.py",
        "import llm, mine\ndef blurb():\n    return llm.ask('Write a blurb.')\nprint(blurb())\n",
    )
    write(tmp_path / "lib/sitecustomize.py", "import sys; sys.modules['mine'] = sys")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "lib"))
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path.parent))
    names = ["empty-replies", "masked-truncation", "refusals", "outage"]

    ran = await chaos(*names, "--sarif", "out.sarif", "--html", "page.html", "--", sys.executable, "job.py")

    assert ran.out.splitlines()[:4] == [
        "llm.py:5  in ask  uses the reply unchecked  (silent-failure)",
        '    reply = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)',
        "  called from job.py:3  in blurb",
        "  gets through: empty, refusal, cut and mislabelled",
    ]
    assert "SCENARIO" not in ran.out
    assert ran.out.endswith("3 of 4 failed (3 silent-failure); 1 passed (1 failed-loudly)\n")
    assert (
        f"::error file={tmp_path.name}/llm.py,line=5,title=shim chaos%3A uses the reply unchecked::"
        in ran.out
    )
    [finding] = report(tmp_path)["findings"]
    assert (finding["file"], finding["line"], finding["runs"]) == ("llm.py", 5, [0, 1, 2])
    assert finding["stages"] == ["ask.write-blurb"]
    assert "cannot be parsed" not in ran.runs[1]["fix"]
    [result] = json.loads((tmp_path / "out.sarif").read_text())["runs"][0]["results"]
    assert (result["ruleId"], result["locations"][0]["physicalLocation"]) == (
        "unchecked-reply",
        {
            "artifactLocation": {"uri": f"{tmp_path.name}/llm.py", "uriBaseId": "%SRCROOT%"},
            "region": {"startLine": 5},
        },
    )
    page = (tmp_path / "page.html").read_text()
    assert page.index("llm.py:5") < page.index('id="scenarios"')


@pytest.mark.slow
async def test_a_call_in_a_frameworks_task_thread_or_worker_leads_to_both_lines(
    chaos, scenario, tmp_path, monkeypatch
):
    write(tmp_path / "site-packages/framework.py", FRAMEWORK)
    write(tmp_path / "job.py", USES_THE_FRAMEWORK)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"))

    ran = await chaos(scenario("blank", BLANK), "--", sys.executable, "job.py")

    found = [
        (each["line"], each["function"], each["framework"][0]["file"], each["framework"][0]["function"])
        for each in report(tmp_path)["findings"]
    ]
    assert found == [
        (3, "threaded", "framework.py", "by_requests"),
        (5, "main", "framework.py", "by_httpx"),
        (6, "main", "framework.py", "by_aiohttp"),
        (7, "main", "framework.py", "by_aiohttp"),
    ], ran.err


@pytest.mark.skipif(not (shutil.which("node") or os.environ.get("SHIM_TEST_ALL")), reason="needs Node")
@pytest.mark.slow
async def test_node_tells_its_lines_and_keeps_its_options(chaos, scenario, tmp_path, monkeypatch):
    write(tmp_path / "node_modules/sdk/index.js", NODE_SDK)
    write(tmp_path / "job.js", NODE)
    monkeypatch.setenv("NODE_OPTIONS", "--title=mine")

    ran = await chaos(scenario("blank", BLANK), "--", "node", "job.js")

    first, second = report(tmp_path)["findings"]
    assert (first["file"], first["line"], first["function"]) == ("job.js", 5, "blurb")
    assert (first["framework"][0]["file"], first["framework"][0]["line"]) == ("sdk/index.js", 2)
    assert (second["line"], second["framework"]) == (7, [])
    assert " mine\n" in ran.runs[0]["output"]


SUITE = """
import unittest
from llm import ask
def checked():
    text = ask("Write.")
    assert text != "loud"
    return text.encode("ascii")
class Summary(unittest.TestCase):
    def test_it_is_whole(self):
        self.assertTrue(app.checked().endswith(b"."))
def test_it_is_whole():
    assert app.checked().endswith(b".")
"""


@pytest.mark.parametrize(
    ("runner", "test"),
    [
        (["unittest", "test_app"], "test_app.Summary.test_it_is_whole"),
        (["pytest", "-k", "not Summary"], "test_app.py::test_it_is_whole"),
    ],
)
@pytest.mark.slow
async def test_a_suite_that_catches_its_app_lying_has_found_a_silent_failure(
    chaos, scenario, tmp_path, runner, test
):
    app, _, tests = SUITE.partition("class ")
    write(tmp_path / "llm.py", HELPER)
    write(tmp_path / "app.py", app)
    write(tmp_path / "test_app.py", f"import app, unittest\nclass {tests}")
    words = {"lie": "fine", "own-assert": "loud", "exception": "é"}
    files = [scenario(name, {"fault": "tiny", "text": word}) for name, word in words.items()]

    ran = await chaos(*files, "--", sys.executable, "-m", *runner)

    assert ran.outcomes == ["silent-failure", "failed-loudly", "failed-loudly"], ran.err
    assert f"{test} failed an assertion" in ran.runs[0]["evidence"][0]
    assert report(tmp_path)["warnings"] == []


@pytest.mark.parametrize("argument", ["two\nlines\n", "it's\ta \\n \x1b é\n'", "plain"])
def test_a_command_survives_a_paste(argument):
    line = pasteable(shlex.join(["printf", "%s", argument]))

    assert line.isprintable()
    assert subprocess.run(["bash", "-c", line], capture_output=True, check=True).stdout.decode() == argument
