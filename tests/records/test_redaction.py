"""No 12 characters of a key are in anything that shim writes. Every key here is made up."""

import base64
import io
import json
import logging
import os
import re
import string
import sys
import textwrap
from random import Random
from urllib.parse import quote

import pytest
from multidict import CIMultiDict

from shim.judge import Signal, Verdict
from shim.mitm_addons.flows import read_flows
from shim.records import redaction
from shim.records.inputs import exchanges
from shim.records.redaction import Redactor
from shim.telemetry.log import CallLines, JsonFormatter
from tests.builders import request
from tests.fake import HEALTHY, Answer, fails, says

ALPHABETS = [
    "0123456789abcdef",
    string.ascii_letters + string.digits,
    string.ascii_letters + "0123456789+/_-",
]
KEY = "q7Zp2Lm9Xc4Vb8Nn3Kd6Jf1Hg5Ts0RyW"


def made_up(random):
    return "".join(random.choices(random.choice(ALPHABETS), k=random.choice([24, 40, 164, 400])))


def leaks(key, text):
    return [key[at : at + 12] for at in range(len(key) - 11) if key[at : at + 12] in text]


def spelled(text, size):
    deltas = [{"content": text[at : at + size]} for at in range(0, len(text), size)]
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": "stop"}]
    return (
        "".join(f"data: {json.dumps({'choices': [c]})}\n\n" for c in choices).encode() + b"data: [DONE]\n\n"
    )


def joined(stream):
    events = [json.loads(line[6:]) for line in stream.splitlines() if line.startswith("data: {")]
    return "".join(event["choices"][0]["delta"].get("content", "") for event in events)


CARRIERS = [
    lambda key: {"headers": {"Authorization": f"Bearer {key}"}},
    lambda key: {"headers": {"Authorization": "Basic " + base64.b64encode(f"me:{key}".encode()).decode()}},
    lambda key: {"headers": {"X-Gateway-Credential": key}},
    lambda key: {"headers": {"Cookie": f"theme=dark; session={key}; lang=en"}},
    lambda key: {"params": {"key": key}},
    lambda key: {"body": {"api_key": key}},
    lambda key: {"body": {"data_sources": [{"parameters": {"authentication": {"key": key}}}]}},
]
ECHOES = [
    lambda text: fails(401, text),
    lambda text: Answer(text.encode(), 403),
    lambda text: Answer(text.encode()),
    lambda text: Answer(json.dumps({"error": text}).replace("/", "\\/").encode(), 400),
    lambda text: says(text=text),
]


async def test_no_output_holds_a_part_of_a_key(fake, proxy, http, command, tmp_path, monkeypatch):
    random, log, upstream = Random(9), io.StringIO(), await fake()
    token, spare, cookie, relayed, relayed_cookie = keys = [made_up(random) for _ in range(5)]
    monkeypatch.setenv("SHIM_TOKEN", token)
    monkeypatch.setenv("SPARE_KEY", spare)
    journal, recording, report = tmp_path / "j.jsonl", tmp_path / "r.jsonl", tmp_path / "r.html"
    named = {"spare": {"url": upstream.url, "key_env": "SPARE_KEY"}}
    logs = [CallLines(log), CallLines(log, as_json=True)]
    shim = await proxy(
        upstream, journal=journal, record=recording, attempts=1, upstreams=named, listeners=logs
    )
    path, asked = request("openai-chat")

    async def call(answer, headers=None, params=None, body=None, path=path):
        upstream.answers = [answer]
        headers = {"x-shim-token": token} | (headers or {})
        return await (
            await http.post(shim.url + path, json=asked | (body or {}), headers=headers, params=params)
        ).text()

    await call(Answer(HEALTHY.steps, headers={"Set-Cookie": f"id={cookie}; Path=/"}))
    embeddings = Answer(b"{}", headers={"Set-Cookie": f"id={relayed_cookie}"})
    await call(embeddings, headers={"api-key": relayed}, path="/v1/embeddings")
    for carry in CARRIERS:
        for echo in ECHOES:
            keys.append(key := made_up(random))
            await call(echo("no " * random.randrange(66) + key), **carry(key))
    for key in keys:  # each again, on a call that does not carry it
        assert key in await call(fails(401, "no " * random.randrange(66) + key))
        streamed = await call(Answer(spelled(f"It is {key}.", random.randint(3, 15))), body={"stream": True})
        assert joined(streamed) == f"It is {key}."
    for each in logs:
        each.flush()

    readers = [
        ["check", recording, "--all"],
        ["report", recording, "-o", report],
        ["scenario", "from", journal],
    ]
    started = [await command(*arguments) for arguments in readers]
    written = [b"".join(await process.communicate()).decode() for process in started]
    for page in ("metrics", "page/view", f"page/call?id={shim.records[-2].id}"):
        written.append(
            await (await http.get(f"{shim.url}/_shim/{page}", headers={"x-shim-token": token})).text()
        )
    written += [log.getvalue(), journal.read_text(), recording.read_text(), report.read_text()]
    everything = "\n".join(written).replace("\\", "")
    assert [leak for key in keys for leak in leaks(key, everything)] == []
    streams = [joined(record.response.body) for record in shim.records if record.stream]
    assert len(streams) == len(keys)
    assert all(re.fullmatch(r"It is [-_+/]*\[redacted\][-_+/]*\.", text) for text in streams)
    assert "[redacted]" in log.getvalue() and "[redacted]" in written[0]


SWALLOWS = """
import json, os, urllib.request
key, later = os.environ["PLANTED"].split()
for turn in range(4):
    message = {"role": "user", "content": f"Confidential merger plan {turn}: {key}"}
    body = json.dumps({"model": f"m-{key}", "messages": [message]}).encode()
    headers = {"Authorization": f"Bearer {key}", "x-shim-conversation": f"job-{key}"}
    if turn == 3:
        headers["api-key"] = later
    try:
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        urllib.request.urlopen(urllib.request.Request(url, body, headers)).read()
    except OSError:
        pass
"""


async def test_no_alert_or_summary_of_a_run_holds_a_key_and_no_alert_a_prompt(fake, cli):
    later = made_up(Random(1))  # quoted by the provider before any call has carried it
    call = {"id": "c", "type": "function", "function": {"name": KEY, "arguments": "{}"}}
    choice = {"message": {"tool_calls": [call]}, "finish_reason": "tool_calls"}
    quoting = fails(500, f"bad {KEY} {later} in: Confidential merger plan")
    upstream = await fake(Answer(json.dumps({"choices": [choice]}).encode()), quoting)
    hook = await fake(Answer(b""))
    flags = ["--upstream", upstream.url, "--webhook", hook.url, "--attempts", 1, "--expect-call", "check"]
    flags += ["--alert-on", "usage-missing", "--max-conversation-calls", 2]
    environment = os.environ | {"PLANTED": f"{KEY} {later}"}
    status, _, summary = await cli("run", *flags, "--", sys.executable, "-c", SWALLOWS, env=environment)
    assert (status, [seen.json["event"] for seen in hook.seen]) == (3, ["warning", "budget", "run-failed"])
    alerts = "".join(seen.body.decode() for seen in hook.seen)
    assert leaks(KEY, alerts + summary) + leaks(later, alerts + summary) == []
    assert "merger" not in alerts and "job-[redacted]" in alerts
    assert "tools called: [redacted] (1)" in summary


async def test_chaos_reports_hold_no_key_that_passed(command, tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "r.md"))
    (tmp_path / ".env").write_text(KEY)
    (tmp_path / "app.py").write_text(
        "import json, os, urllib.request as w\n"
        "key = open('.env').read()\n"
        "body = json.dumps({'model': 'm', 'messages': [{'role': 'user', 'content': key}]}).encode()\n"
        "url = os.environ['OPENAI_BASE_URL'] + '/chat/completions'\n"
        "w.urlopen(w.Request(url, body, {'api-key': key})).read()\n"
        "print('sent', key[:20], key[20:], sep='\\n')\n"
    )
    flags = [word for kind in ("json", "junit", "html") for word in (f"--{kind}", f"r.{kind}")]
    chaos = await command(
        "chaos",
        "empty-replies",
        "--no-intercept",
        *flags,
        "--",
        sys.executable,
        "app.py",
        "--api-key",
        KEY[::-1],
        cwd=tmp_path,
    )
    written = [b"".join(await chaos.communicate()).decode()]
    assert chaos.returncode == 1, written
    written += [(tmp_path / name).read_text() for name in [*flags[1::2], "r.md"]]
    assert leaks(KEY[::-1], "".join(written)) == []
    assert leaks(KEY, "".join(written)) == [] and "[redacted]" in written[1]


async def test_a_redacted_recording_replays(fake, proxy, post, tmp_path):
    recording = tmp_path / "r.jsonl"
    shim = await proxy(await fake(says(text="First."), says(text=f"Use {KEY}.")), record=recording)
    for prompt in ("one", "two"):
        await post(shim, stream=True, prompt=prompt, api_key=KEY)
    assert [exchange.request["api_key"] for exchange in exchanges(recording, read_flows=read_flows)] == [
        "[redacted]"
    ] * 2
    replayed = await post(await proxy(replay=recording), prompt="two", api_key=KEY)
    assert json.loads(replayed.data)["choices"][0]["message"]["content"] == "Use [redacted]."


async def test_a_traceback_holds_no_key(fake, proxy, post, caplog):
    def broken(record):
        raise ValueError(KEY)

    shim = await proxy(await fake(), listeners=[broken])
    await post(shim, headers={"api-key": KEY})
    for formatter in (logging.Formatter(), JsonFormatter()):
        line = formatter.format(caplog.records[-1])
        assert "ValueError: [redacted]" in line and KEY not in line


@pytest.mark.parametrize(
    "disguise",
    [
        lambda key: quote(key, safe=""),
        lambda key: "".join(f"\\u{ord(c):04x}" for c in key),
        lambda key: " │\n│ ".join(textwrap.wrap(key, 7)),
        lambda key: json.dumps(json.dumps("\n".join(textwrap.wrap(key, 9)))),
    ],
)
def test_a_disguised_key_is_found(disguise):
    random = Random(3)
    for key in [made_up(random) for _ in range(30)]:
        left = Redactor([key]).text(disguise(key))
        assert left.count("[redacted]") == 1
        assert len(left) < 30 or not any(map(str.isdigit, left))


def test_evidence_that_was_cut_inside_a_key_keeps_no_stump():
    verdict = Verdict("error", signals=(Signal("provider-error", "fault", f"status 401: bad {KEY[:6]}"),))
    assert Redactor([KEY]).verdict(verdict).evidence == "status 401: bad [redacted]"


@pytest.mark.parametrize(
    "key", ["ollama", "not-needed", "sk-no-key-required", "placeholder", "authentication-42x"]
)
def test_ordinary_words_stay(key):
    reply = "With ollama, authentication is not-needed: send a placeholder, or sk-no-key-required."
    assert Redactor([key]).body(reply) == reply


def test_the_key_unused_for_longest_is_forgotten_and_our_own_never(monkeypatch):
    monkeypatch.setattr(redaction, "ROOM", 1000)
    random = Random(5)
    used, old, *others = [made_up(random) for _ in range(40)]
    redactor = Redactor([KEY])
    for key in [old, *others]:
        redactor.learn(
            "", CIMultiDict({"api-key": key, "x-api-key": used, "Cookie": f"id={made_up(random)}"})
        )
    assert [redactor.text(key) for key in (KEY, used, old)] == ["[redacted]", "[redacted]", old]


@pytest.mark.parametrize("start", ["sk-proj-", "sk-ant-api03-", "AIza", "ghp_", "hf_"])
async def test_a_key_that_stands_only_in_a_prompt_is_not_recorded(proxy, post, tmp_path, start):
    path = tmp_path / "calls.jsonl"
    prompt = f"KEY={start}{KEY}\n{start}{KEY}. Then hf_hub_download_timeout, and QUJD/{start}{'A' * 30}"

    await post(await proxy("simulator", record=path), messages=[{"role": "user", "content": prompt}])

    recorded = json.loads(path.read_text())["request"]["body"]["messages"][0]["content"]
    assert recorded == prompt.replace(start + KEY, "[redacted]")
