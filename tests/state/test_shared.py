"""Replicas that share a real redis-server."""

import asyncio
import random
import signal
import sys
from collections import Counter

import pytest

from shim.errors import UsageError
from shim.state.memory import Budget, State
from tests.builders import PROSE
from tests.fake import HEALTHY, Answer, fails, says
from tests.tools import until


@pytest.fixture
def health(http):
    async def get(shim):
        async with http.get(f"{shim.url}/_shim/health") as response:
            assert response.status == 200
            return await response.json()

    return get


async def all_on(state, *shims):
    await until(lambda: all(shim.app.state.health()["state"] == state for shim in shims))
    for shim in shims:
        await shim.app.state.paused()  # answered after whatever it owed


def of(conversation):
    return {"x-shim-conversation": conversation}


async def test_two_processes_share_a_pause_and_admit_exactly_the_budget(fake, serve, redis, post, http):
    upstream = await fake()
    options = ["--upstream", upstream.url, "--state", redis.url, "--max-calls", 37, "--log", "none"]
    one, other = await asyncio.gather(serve(*options), serve(*options))

    await http.post(f"{one.url}/_shim/pause?conversation=night")
    refused = await post(other, headers=of("night"))
    assert refused.status == 429 and b"shim_paused" in refused.data
    await http.post(f"{other.url}/_shim/resume")
    assert (await post(one, headers=of("night"))).status == 200

    responses = await asyncio.gather(*(post((one, other)[n % 2]) for n in range(120)))
    assert Counter(response.status for response in responses) == {200: 36, 429: 84}
    assert (len(upstream.seen), await redis("GET", "shim:calls")) == (37, "37")

    await redis("DEL", "shim:calls", "shim:tokens", "shim:estimated")  # as docs/guides/team.md says
    assert [(await post(shim)).status for shim in (one, other)] == [200, 200]


async def test_every_operation_agrees_with_local_state(proxy, redis):
    shared = [(await proxy(state=redis.url)).app.state for _ in range(2)]
    local, pick = State(), random.Random(7)
    names = ["a", "b", "é \udc80\n*"]
    for _ in range(600):
        name, other, number = pick.choice(names), pick.choice(names), pick.randrange(1, 5)
        budgets = [Budget(f"calls:{name}", number * 3, 1), Budget(f"tokens:{other}", number * 20, 0)]
        operation, *arguments = pick.choice(
            [
                ("admit", (name, other), budgets[: number % 3]),
                ("add", f"tokens:{name}", number),
                ("get", f"calls:{name}"),
                ("strike", name, 2, 600),
                ("take", name),
                ("recent", name),
                ("remember", name, pick.randrange(9000), 4),
                ("set_paused", {name}, number == 1),
                ("paused",),
            ]
        )
        state = pick.choice(shared)
        assert await getattr(state, operation)(*arguments) == await getattr(local, operation)(*arguments)
        await state.get("calls")  # remember does not wait
    keys = await redis("EVAL", "return #redis.call('KEYS', '*')", 0)
    expiring = (await redis("INFO", "keyspace"))["db0"]["expires"]
    assert keys > 8 and expiring >= keys - 1  # the probe's key may have expired in between
    assert all(state.health() == {"state": "shared"} for state in shared)


async def test_one_replica_gets_the_probe(replicas):
    states = [shim.app.state for shim in await replicas(None)]
    assert sorted(await asyncio.gather(*(state.claim("streak", 600) for state in states * 3))) == [
        *[False] * 5,
        True,
    ]


async def test_tokens_are_shared_for_each_conversation(fake, replicas, post):
    one, other = await replicas(await fake(), max_conversation_tokens=100)
    statuses = [(await post(shim, headers=of("a"))).status for shim in (one, other, one, other)]
    assert statuses == [200, 200, 429, 429]
    assert (await post(other, headers=of("b"))).status == 200


async def test_absurd_usage_cannot_overflow_the_server(proxy, redis):
    state = (await proxy(state=redis.url)).app.state
    await asyncio.gather(*(state.add("tokens", 2**53 - 1) for _ in range(1100)))
    assert state.health() == {"state": "shared"} and await state.get("tokens") > 10**12


async def test_one_replica_knows_the_sizes_that_another_saw(fake, replicas, post):
    one, other = await replicas(await fake(*[says(text=PROSE * 10)] * 10, says(text=PROSE[:60])))
    for _ in range(10):
        await post(one)
    await post(other)
    assert other.records[0].verdict.has("output-shrank")


async def test_a_breaker_opens_for_all_and_the_webhook_fires_once(fake, replicas, post):
    upstream, spare, hook = await fake(fails(503)), await fake(), await fake(Answer(b""))
    one, other = await replicas(upstream, fallback=spare.url, webhook=hook.url, breaker={"failures": 4})
    for shim in [one, other] * 4:
        assert (await post(shim)).status == 200
    assert (len(upstream.seen), len(spare.seen)) == (4, 8)
    await hook.called()
    assert [seen.json["event"] for seen in hook.seen] == ["degraded"]


async def test_each_turn_is_seen_once_under_concurrent_load(fake, replicas, post):
    upstream, turns = await fake(fails(503)), []
    shims = await replicas(upstream, attempts=1, health=[turns.append])
    await asyncio.gather(*map(post, shims * 10))
    upstream.answers = [HEALTHY]
    await asyncio.gather(*map(post, shims * 10))
    assert [turn.degraded for turn in turns] == [True, False]


async def test_traffic_outlives_the_server_and_an_empty_one_is_refilled(
    fake, replicas, redis, post, http, health, proxy, caplog
):
    upstream = await fake()
    one, idle = await replicas(upstream, max_calls=6, max_conversation_calls=1)
    await http.post(f"{one.url}/_shim/pause?conversation=held")
    await http.post(f"{one.url}/_shim/pause?conversation=lifted")
    assert [(await post(one, headers=of(name))).status for name in ("spent", "other")] == [200, 200]
    assert await health(idle) == {
        "status": "ok",
        "state": "shared",
        "paused": ["held", "lifted"],
        "unrecorded": 0,
        "unlogged": 0,
    }

    await redis.stop()
    assert [(await post(one, headers=of(name))).status for name in ("held", "spent", "new")] == [
        429,
        429,
        200,
    ]
    assert (await post(idle, headers=of("held"))).status == 429
    away = await health(one)
    assert (away["status"], away["state"]) == ("degraded", "local") and "unreachable" in away["state_error"]
    assert "\nshim_shared_state_up 0.0" in await (await http.get(f"{one.url}/_shim/metrics")).text()
    await http.post(f"{one.url}/_shim/pause?conversation=meanwhile")
    for shim in (one, idle):
        await http.post(f"{shim.url}/_shim/resume?conversation=lifted")

    await redis.start()
    await all_on("shared", one, idle)
    late = await proxy(upstream, state=redis.url, max_calls=6, max_conversation_calls=1)
    assert (await health(late))["paused"] == ["held", "meanwhile"]
    assert [(await post(late, headers=of(name))).status for name in ("spent", "new")] == [429, 429]
    assert [(await post(late)).status for _ in range(4)] == [200, 200, 200, 429]
    await until(lambda: caplog.text.count("is back") == 2)
    assert caplog.text.count("going on with local state") == 2


async def test_a_server_that_hangs_is_left_and_then_told_what_it_missed(fake, proxy, redis, post):
    shim = await proxy(await fake(), state=redis.url.replace("=20", "=0.3"), max_calls=4)
    await all_on("shared", shim)
    await post(shim)
    redis.process.send_signal(signal.SIGSTOP)
    assert (await post(shim)).status == 200
    assert "no answer in 0.3s" in shim.app.state.health()["state_error"]
    assert [(await post(shim)).status for _ in range(3)] == [200, 200, 429]
    redis.process.send_signal(signal.SIGCONT)
    await all_on("shared", shim)
    assert int(await redis("GET", "shim:calls")) >= 4  # the call that timed out may count twice
    assert (await post(shim)).status == 429


async def test_a_server_that_cannot_write_is_an_outage_and_counts_are_added_once(fake, replicas, redis, post):
    shims = await replicas(await fake(), max_calls=100)
    await post(shims[0])
    await redis("CONFIG", "SET", "maxmemory", 1)
    assert [(await post(shim)).status for shim in shims * 2] == [200] * 4
    await all_on("local", *shims)
    await redis("CONFIG", "SET", "maxmemory", 0)
    await all_on("shared", *shims)
    assert await redis("GET", "shim:calls") == "5"


async def test_streaks_from_an_outage_do_not_pass_the_threshold_unseen(fake, replicas, redis, post):
    await redis.stop()  # also from the very start
    turns = []
    shims = await replicas(await fake(fails(503)), attempts=1, health=[turns.append])
    await asyncio.gather(*map(post, shims * 3))
    await redis.start()
    await all_on("shared", *shims)
    await asyncio.gather(*map(post, shims * 2))
    assert [turn.degraded for turn in turns] == [True]


async def test_a_cancellation_waits_for_the_count(proxy, redis):
    state, seen = (await proxy(state=redis.url)).app.state, []

    async def call():
        seen.append(await state.add("tokens", 5))
        seen.append(await state.strike("streak", 1, 1))
        await asyncio.sleep(600)

    task = asyncio.create_task(call())
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task], timeout=30)
    assert (seen, task.cancelled(), task.cancelling()) == ([5, 1], True, 1)


async def test_passwords_valkey_urls_and_separate_databases(proxy, redis):
    await redis("CONFIG", "SET", "requirepass", "open-sesame")
    for credentials in ("", ":wrong-sesame@"):
        with pytest.raises(UsageError, match="password") as refused:
            await proxy(state=f"redis://{credentials}127.0.0.1:{redis.port}?socket_timeout=20")
        assert "sesame" not in str(refused.value)
    url = f"valkey://:open-sesame@127.0.0.1:{redis.port}/{{}}?socket_timeout=20"
    states = [(await proxy(state=url.format(db))).app.state for db in (1, 1, 2)]
    assert [await state.add("calls", 1) for state in states] == [1, 2, 1]


@pytest.mark.parametrize("url", ["redis://127.0.0.1:sesame", "redis://127.0.0.1:1?colour=sesame", "redis://"])
async def test_an_unusable_url_is_one_error_that_quotes_nothing(proxy, url):
    with pytest.raises(UsageError, match=r"^--state: expected a URL such as redis://:PASSWORD@HOST:6379/0$"):
        await proxy(state=url)


@pytest.mark.parametrize(
    ("module", "option", "extra"),
    [
        ("state.redis", {"state": "redis://127.0.0.1:1"}, "redis"),
        ("telemetry.traces", {"otel": True}, "otel"),
    ],
)
async def test_a_missing_extra_is_named(proxy, monkeypatch, module, option, extra):
    for name in (f"shim.{module}", "shim.state.redis_link"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    for name in ("redis.asyncio", "opentelemetry.context"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(UsageError, match=rf"pip install 'provider-shim\[{extra}\]'"):
        await proxy(**option)


async def restart(redis, *states):
    """The replicas catch up in the order given."""
    await redis.stop()
    for state in states:
        await state.get("calls")  # it finds the server gone
    await redis.start()
    for state in states:
        await state._keep_up()


@pytest.fixture
async def idle(proxy, redis, monkeypatch):
    """Two replicas' states, which look at the server only when a test says so."""
    monkeypatch.setattr("shim.state.redis._BEAT", 600)
    return [(await proxy(state=redis.url)).app.state for _ in range(2)]


@pytest.mark.parametrize("saves", ["after", "before", "never"])
async def test_a_restart_does_not_undo_a_reset(idle, redis, saves):
    one, _ = idle
    for key in ("calls:reset", "calls:kept"):
        await one.add(key, 3)
    if saves == "before":
        await redis("SAVE")
    await one.add("calls:kept", 2)
    await redis("DEL", "shim:calls:reset")
    if saves == "after":
        await redis("SAVE")
    else:
        await one.paused()  # as it does every second
    await restart(redis, one)
    assert await redis("MGET", "shim:calls:reset", "shim:calls:kept") == [None, "5"]


@pytest.mark.parametrize("stale_first", [True, False])
@pytest.mark.parametrize("saves", ["after", "before", "never"])
async def test_a_restart_does_not_bring_back_a_pause_that_was_lifted(idle, redis, saves, stale_first):
    one, stale = idle
    await one.set_paused({"lifted", "held"}, True)
    assert await stale.paused() == {"lifted", "held"}
    if saves == "before":
        await redis("SAVE")
    await one.set_paused({"lifted"}, False)
    await one.set_paused({"new"}, True)
    if saves == "after":
        await redis("SAVE")
    await restart(redis, *([stale, one] if stale_first else [one, stale]))
    assert [await state.paused() for state in idle] == [{"held", "new"}] * 2


async def test_a_pause_lifted_during_an_outage_stays_lifted_whoever_returns_last(idle, redis):
    one, other = idle
    await one.set_paused({"lifted"}, True)
    await other.paused()
    await redis.stop()
    await one.set_paused({"lifted"}, False)
    await restart(redis, one, other)
    assert await other.paused() == set()
