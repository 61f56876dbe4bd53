"""The line for each call, as text and as JSON."""

import asyncio
import io
import json
import logging

import pytest

from shim.cli.console import call_logs
from shim.config.settings import Settings
from shim.telemetry import batch
from shim.telemetry.log import CallLines, JsonFormatter
from tests.builders import PROSE
from tests.fake import HEALTHY, fails, says

KEY = "sk-live-0123456789abcdefghij"


async def test_with_json_logs_every_line_is_json(fake, command, post):
    upstream = await fake(says(text=""), HEALTHY, fails(500, f"bad key {KEY}", retry_after="0"))
    shim = await command("serve", "--listen", "127.0.0.1:0", "--upstream", upstream.url, "--log", "json")
    listening = json.loads(await asyncio.wait_for(shim.stderr.readline(), 60))
    model = "é\n\x1b[2J\x9b\u2028\ud800"
    first = await post(listening["url"], model=model, headers={"x-shim-conversation": "night"})
    for _ in range(2):
        await post(listening["url"], headers={"Authorization": f"Bearer {KEY}"})
    shim.terminate()
    _, err = await shim.communicate()
    assert err.isascii() and b"\x1b" not in err and KEY.encode() not in err
    recovered, failed, change, _ = lines = [json.loads(line) for line in err.splitlines()]
    assert all(list(line)[:4] == ["time", "level", "event", "message"] for line in [listening, *lines])
    expected = {"event": "call", "level": "warning", "id": first.headers["x-shim-id"], "model": model}
    expected |= {
        "kind": "ok",
        "attempts": 2,
        "chars": len(PROSE),
        "output_tokens": 80,
        "conversation": "night",
    }
    assert expected.items() <= recovered.items() and "from empty" in recovered["message"]
    assert (failed["level"], failed["status"], failed["signals"][0]["level"]) == ("error", 500, "fault")
    assert (change["event"], change["level"], change["model"]) == ("degraded", "warning", "m")


def test_a_traceback_stays_on_its_line():
    error = ValueError("two\nlines")
    record = logging.LogRecord("shim", logging.ERROR, "", 0, "%s failed", ("it",), (ValueError, error, None))
    record.created = 1.5
    assert json.loads(JsonFormatter().format(record)) == {
        "time": "1970-01-01T00:00:01.500Z",
        "level": "error",
        "event": "log",
        "message": "it failed",
        "traceback": "ValueError: two\nlines",
    }


@pytest.mark.parametrize(("log", "lines"), [("none", 0), ("text", 1)])
async def test_log_none_is_quiet(fake, proxy, post, capsys, caplog, log, lines):
    caplog.set_level(logging.WARNING, "shim")  # restored after the test
    shim = await proxy(await fake(), listeners=call_logs(Settings(log=log)))
    await post(shim)
    await asyncio.sleep(batch.WAIT + 0.01)  # timers fire in order, so this follows the log's own
    assert capsys.readouterr().err.count("\n") == lines


async def test_a_line_that_cannot_be_made_does_not_silence_the_log(fake, proxy, post):
    shim, out = await proxy(await fake()), io.StringIO()
    await post(shim)
    log = CallLines(out)

    for record in (None, shim.records[0]):
        log(record)
        await asyncio.sleep(batch.WAIT + 0.01)

    assert shim.records[0].id in out.getvalue()
