import asyncio
import io
import json
import logging

import pytest

from shim.app import call_log, running
from shim.config.settings import Settings
from shim.errors import UsageError
from shim.telemetry.log import CallLog, JsonFormatter
from tests.builders import PROSE
from tests.fake import ABORT, HANG, HEALTHY, Answer, fails, says
from tests.tools import until

KEY = "sk-live-0123456789abcdefghij"
TAKEN = Answer(b"")
SENSITIVE = {"attempts": 1, "breaker": {"failures": 1}}


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr("shim.telemetry.alerts._WAITS", (0, 0, 0))


async def test_the_webhook_fires_once_each_way_with_no_fallback(fake, post):
    upstream, hook = await fake(fails(500, f"bad key {KEY}")), await fake(TAKEN)
    settings = Settings(listen="127.0.0.1:0", upstream=upstream.url, webhook=f"{hook.url}/T0?k=1", backoff=0)
    async with running(settings) as shim:
        for answers in (upstream.answers, [fails(400)], [HEALTHY]):
            upstream.answers = answers
            for _ in range(4):
                await post(shim, headers={"Authorization": f"Bearer {KEY}"}, model="<!channel>")
    degraded, recovered = [seen.json for seen in hook.seen]  # all sent by the time it has stopped
    name = f"127.0.0.1:{upstream.port}"
    assert degraded["text"] == f"shim: {name} (model __channel_) is degraded; its last failure was error"
    assert (degraded["event"], degraded["upstream"], degraded["kind"]) == ("degraded", name, "error")
    assert (recovered["event"], recovered["model"]) == ("recovered", "<!channel>")
    first = hook.seen[0]
    assert (first.path, first.headers["Content-Type"]) == ("/T0?k=1", "application/json")
    assert KEY.encode() not in first.body and "Authorization" not in first.headers


async def test_a_busy_receiver_gets_the_same_events_again_in_order(fake, proxy, post):
    hook = await fake(fails(503), fails(429), TAKEN)
    shim = await proxy(await fake(fails(503), HEALTHY), webhook=hook.url, **SENSITIVE)
    await post(shim)
    await post(shim)
    await hook.called(4)
    assert [seen.json["event"] for seen in hook.seen] == ["degraded"] * 3 + ["recovered"]
    assert len({seen.json["id"] for seen in hook.seen}) == 2


async def test_a_receiver_that_hangs_holds_up_neither_traffic_nor_the_exit(fake, post, monkeypatch, caplog):
    monkeypatch.setattr("shim.telemetry.alerts._AT_EXIT", 0.01)
    monkeypatch.setattr("shim.telemetry.alerts._TIMEOUT", 3600)
    upstream, hook = await fake(fails(503), HEALTHY), await fake(Answer([HANG]))
    async with running(
        Settings(listen="127.0.0.1:0", upstream=upstream.url, webhook=hook.url, **SENSITIVE)
    ) as shim:
        await post(shim)
        await hook.called()
        assert (await post(shim)).status == 200
    assert "stopping before the webhook has taken every event" in caplog.text


@pytest.mark.parametrize(
    ("answer", "tries", "why"),
    [
        (fails(404), 1, "it answered 404"),
        (fails(302, location="/elsewhere"), 1, "it answered 302"),
        (fails(500), 4, "it answered 500"),
        (Answer([ABORT]), 1, "it did not answer"),
        (None, 0, "it cannot be reached"),
    ],
)
async def test_a_missed_event_is_logged_without_the_url(fake, proxy, post, caplog, answer, tries, why):
    caplog.set_level(logging.DEBUG, "shim")
    upstream, hook = await fake(fails(503)), await fake(answer)
    if not answer:
        await hook.stop()
    url = f"http://user:sesame@127.0.0.1:{hook.port}/sesame?token=sesame"
    await post(await proxy(upstream, webhook=url, **SENSITIVE))
    await until(lambda: "the webhook missed a degraded event" in caplog.text)
    assert why in caplog.text and "sesame" not in caplog.text and len(hook.seen) == tries


async def test_an_unusable_webhook_stops_the_start(proxy):
    with pytest.raises(UsageError, match=r"^--webhook: expected a URL such as https://HOST/PATH$"):
        await proxy(webhook="https://host:sesame/")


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
    recovered, failed, turn, _ = lines = [json.loads(line) for line in err.splitlines()]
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
    assert (turn["event"], turn["level"], turn["model"]) == ("degraded", "warning", "m")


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
    shim = await proxy(await fake(), log=log)
    shim.guard.listeners.append(call_log(shim.settings))
    await post(shim)
    await asyncio.sleep(0.02)  # timers fire in order, so this follows the log's own
    assert capsys.readouterr().err.count("\n") == lines


async def test_a_line_that_cannot_be_made_does_not_silence_the_log(fake, proxy, post):
    shim, out = await proxy(await fake()), io.StringIO()
    await post(shim)
    log = CallLog(out)

    for record in (None, shim.records[0]):
        log(record)
        await asyncio.sleep(0.02)

    assert shim.records[0].id in out.getvalue()
