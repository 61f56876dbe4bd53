"""Budgets that refill, in memory and in a real redis-server."""

import asyncio
from collections import Counter
from datetime import datetime

import pytest

from shim.config.flags import load_settings
from shim.errors import UsageError
from tests.fake import Answer
from tests.state.test_shared import all_on
from tests.test_reloading import reload


@pytest.fixture
def clock(monkeypatch):
    def set_to(text):
        monkeypatch.setattr("shim.state.periods.time", datetime.fromisoformat(text).timestamp)

    set_to("2030-01-02T23:59:59Z")  # a Wednesday
    return set_to


@pytest.mark.parametrize("budget", [{"max_calls": 2}, {"max_total_tokens": 100}])
@pytest.mark.parametrize(
    ("period", "renewal"), [("1d", "2030-01-03T00:00:00Z"), ("1w", "2030-01-07T00:00:00Z")]
)
async def test_a_budget_refills_and_says_when(fake, proxy, post, clock, budget, period, renewal):
    shim = await proxy(await fake(), budget_period=period, **budget)
    await post(shim)
    reload(shim, attempts=1)
    assert (await post(shim)).status == 200
    assert f"it renews at {renewal}".encode() in (await post(shim)).data
    clock(renewal)
    assert [(await post(shim)).status for _ in range(3)] == [200, 200, 429]


async def test_a_conversations_budget_does_not_refill(fake, proxy, post, clock):
    shim = await proxy(await fake(), budget_period="1d", max_calls=9, max_conversation_calls=1)
    await post(shim, headers={"x-shim-conversation": "a"})
    clock("2030-01-03T00:00:00Z")
    refused = await post(shim, headers={"x-shim-conversation": "a"})
    assert refused.status == 429 and b"renews" not in refused.data


async def test_the_webhook_is_told_once_in_each_period(fake, proxy, post, clock):
    hook = await fake(Answer(b""))
    shim = await proxy(await fake(), budget_period="1d", max_calls=0, webhook=hook.url)
    for day in ("02", "02", "03"):
        clock(f"2030-01-{day}T12:00:00Z")
        await post(shim)
    await hook.called(2)
    assert [seen.json["renews"] for seen in hook.seen] == ["2030-01-03T00:00:00Z", "2030-01-04T00:00:00Z"]


async def test_replicas_admit_exactly_the_budget_in_each_period(fake, replicas, post, clock):
    shims = await replicas(await fake(), budget_period="1d", max_calls=7)
    for day in ("02", "03"):
        clock(f"2030-01-{day}T12:00:00Z")
        responses = await asyncio.gather(*map(post, shims * 6))
        assert Counter(response.status for response in responses) == {200: 7, 429: 5}
        reload(shims[0], min_chars=int(day))
        assert (await post(shims[0])).status == 429


async def test_an_outage_neither_refills_a_budget_nor_keeps_it_spent(fake, replicas, redis, post, clock):
    busy, idle = await replicas(await fake(), budget_period="1d", max_calls=2)
    await post(busy)
    await post(busy)
    await all_on("shared", busy, idle)
    await redis.stop()
    await all_on("local", busy, idle)
    assert (await post(idle)).status == 429
    clock("2030-01-03T00:00:00Z")
    assert (await post(idle)).status == 200
    await redis.start()
    await all_on("shared", busy, idle)
    assert [(await post(busy)).status for _ in range(2)] == [200, 429]


@pytest.mark.parametrize("period", ["0", "1500ms", "400d", "1 month"])
def test_an_unusable_period_is_an_error(tmp_path, period):
    (tmp_path / "shim.yaml").write_text(f"budget_period: {period}\n")
    with pytest.raises(UsageError, match=r"(?s)shim.yaml:1.*expected"):
        load_settings({"config": str(tmp_path / "shim.yaml")})
