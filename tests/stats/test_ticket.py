import asyncio
import io
import json
import os
from dataclasses import replace

import pytest

from shim.errors import UsageError
from shim.records.record import Tokens
from shim.telemetry.log import CallLines
from tests.cli.test_report import details, mode, run
from tests.fake import HEALTHY, says
from tests.journals import EMPTY, attempt, call, write
from tests.tools import program

KEY = "sk-proj-Zq81mXv7TgH2kLp9Rw4NcYd6Bs3FaJe5"
AWKWARD = 'It\'s $HOME `id` !! \\ "é" 🙂\t\x1b[2J\nEND_OF_BODY\n' + " " * 200 + "a \\ " * 2000


def named(answer, id, header="x-request-id"):
    return replace(answer, headers={header: id})


@pytest.mark.parametrize("header", ["x-request-id", "request-id", "x-amzn-RequestId", "apim-request-id"])
async def test_each_attempt_keeps_its_id(fake, proxy, post, tmp_path, header):
    text = io.StringIO()
    as_json = io.StringIO()
    logs = [CallLines(text), CallLines(as_json, as_json=True)]
    upstream = await fake(named(says(text=""), "req_1", header), named(HEALTHY, "req_2", header))
    await post(await proxy(upstream, journal=tmp_path / "j", listeners=logs))
    for log in logs:
        log.flush()

    (on_the_page,) = details(run(tmp_path / "j").stdout)
    assert [each["request_id"] for each in on_the_page["call"]["attempts"]] == ["req_1", "req_2"]
    assert text.getvalue().endswith("  [req_1 req_2]\n")
    assert json.loads(as_json.getvalue())["request_ids"] == ["req_1", "req_2"]


async def test_with_no_header_the_bodys_id_is_kept(fake, proxy, post):
    shim = await proxy("simulator")
    response = await post(shim, "gemini")
    assert shim.records[0].attempts[0].response_id == json.loads(response.data)["responseId"]


async def test_an_id_that_echoes_the_key_is_redacted(fake, proxy, post):
    shim = await proxy(await fake(named(HEALTHY, f"req {KEY}")))
    await post(shim, headers={"Authorization": f"Bearer {KEY}"})
    assert shim.records[0].attempts[0].request_id == "req [redacted]"


def test_a_ticket_from_a_journal(tmp_path):
    first = attempt(EMPTY, request_id="req_1", first_token=None, faults=("empty",))
    second = attempt(start=1.5, response_id="chatcmpl-2", tokens=Tokens(9, 9, estimated=True))
    journal = write(tmp_path / "j", [call(id="f" * 16), call(first, second)])

    assert run(journal, "--call", "req_1", env={"COLUMNS": "120"}).stdout.splitlines() == [
        "Call 0123456789abcdef",
        "  Began        2026-03-01T00:00:00.000Z",
        "  Request      POST https://api.openai.com/v1/chat/completions",
        "  Format       openai-chat, not streamed",
        "",
        "Attempt 1 of 2",
        "  Sent         2026-03-01T00:00:00.000Z",
        "  To           openai, model gpt-4o",
        "  Request id   req_1",
        "  Took         1.000s",
        "  Claimed      HTTP 200, ending stop, 1,000 tokens in and 100 out",
        "  Found        empty, 0 characters of output; nothing in the response admits the",
        "               failure",
        "               no text and no call",
        "  Injected     empty: by shim, and not by the provider",
        "",
        "Attempt 2 of 2",
        "  Sent         2026-03-01T00:00:01.500Z",
        "  To           openai, model gpt-4o",
        "  Response id  chatcmpl-2",
        "  Took         1.000s, first output after 0.250s",
        "  Claimed      HTTP 200, ending stop",
        "  Found        ok, 400 characters of output",
        "",
        "The request's body was not kept. With --record, a curl command repeats it.",
    ]


@pytest.mark.parametrize(
    ("format", "header", "value"),
    [
        ("openai-chat", "Authorization", "Bearer {}"),
        ("anthropic", "x-api-key", "{}"),
        ("gemini", "x-goog-api-key", "{}"),
    ],
)
async def test_the_pasted_command_repeats_the_request(fake, proxy, post, tmp_path, format, header, value):
    program("curl")
    upstream = await fake()
    shim = await proxy(
        "main", upstreams={"main": {"url": upstream.url, "model": "own"}}, record=tmp_path / "r"
    )
    await post(shim, format, stream=True, prompt=AWKWARD, headers={header: value.format(KEY)})
    run(tmp_path / "r", "--call", shim.records[0].id, "-o", tmp_path / "ticket")
    text = (tmp_path / "ticket").read_text()
    lines = text[text.index("curl -") :].splitlines()
    pasted = "".join(line.strip() + "\n" for line in lines)
    shell = await asyncio.create_subprocess_exec("sh", "-c", pasted, env=os.environ | {"API_KEY": "theirs"})

    assert await shell.wait() == 0
    sent, repeated = upstream.seen
    assert (repeated.path, repeated.json) == (sent.path, sent.json)
    assert repeated.headers[header] == value.format("theirs")
    assert KEY not in text
    assert pasted.isascii()
    assert max(map(len, lines[1:])) < 90
    assert mode(tmp_path / "ticket") == 0o600


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--call", "nope"], "has no journal line for the call nope"),
        (["--call", ""], "needs the id of a call"),
        (["--call", "x", "--min-chars", "9"], "takes no option on how to judge"),
    ],
)
def test_a_call_that_cannot_be_reported(tmp_path, options, complaint):
    with pytest.raises(UsageError, match=complaint):
        run(write(tmp_path / "j", [call()]), *options)
