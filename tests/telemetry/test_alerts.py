import logging

import pytest

from shim.app import running
from shim.config.settings import Settings
from shim.errors import UsageError
from tests.fake import ABORT, HANG, HEALTHY, Answer, fails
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
