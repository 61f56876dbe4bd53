"""New settings for a proxy that is running."""

import asyncio
import json
import os
import signal
from collections import Counter

import psutil
import pytest

from shim.config.settings import Settings
from shim.errors import UsageError
from tests.builders import PROSE, ask, body, frames, request
from tests.conftest import SHIM
from tests.fake import Answer, fails, says
from tests.tools import until

EVENTS = frames(body(ask("openai-chat", True), text=PROSE))


def reload(shim, **changes):
    return shim.app.reload(Settings(**dict(shim.app.settings) | changes))


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def open_files(pid=None):
    return {file.path for file in psutil.Process(pid).open_files()}


async def hang_up(process):
    """Gives what the log says of the reload."""
    process.send_signal(signal.SIGHUP)
    async with asyncio.timeout(30):
        while line := await process.stderr.readline():
            if b"reloaded" in line:
                return line.decode().strip()
    pytest.fail("the proxy has ended")


async def test_an_open_call_ends_on_the_old_settings_and_in_the_old_journal(fake, proxy, post, tmp_path):
    go, first, second = asyncio.Event(), tmp_path / "first", tmp_path / "second"
    old, new = await fake(Answer([*EVENTS[:3], go, *EVENTS[3:]])), await fake()
    shim = await proxy(old, journal=first)
    call = asyncio.create_task(post(shim, stream=True))
    await old.called()
    changed = reload(shim, upstream=new.url, min_chars=5000, attempts=1, journal=second)
    assert changed == ["attempts", "min_chars", "upstream", "journal"]
    assert (await post(shim)).status == 502
    go.set()
    assert (await call).data == b"".join(EVENTS)
    assert [line["status"] for line in lines(first) + lines(second)] == [200, 502]
    await until(lambda: str(first) not in open_files())


async def test_pauses_and_budgets_are_kept(fake, proxy, post, http):
    shim = await proxy(await fake(), max_calls=2)
    await post(shim)
    await http.post(f"{shim.url}/_shim/pause?conversation=runaway")
    reload(shim, max_calls=3)
    assert b"shim_paused" in (await post(shim, headers={"x-shim-conversation": "runaway"})).data
    assert [(await post(shim)).status for _ in range(3)] == [200, 200, 429]


async def test_a_conversation_keeps_its_name_and_the_cost_of_its_first_call(fake, proxy, post):
    shim = await proxy(await fake(), max_conversation_calls=2)
    messages = [{"role": "user", "content": "How do I plant?"}]
    for attempts in (1, 2, 3):
        await post(shim, messages=messages)
        messages += [{"role": "assistant", "content": PROSE}, {"role": "user", "content": f"And {attempts}?"}]
        reload(shim, attempts=attempts)
    assert [record.status for record in shim.records] == [200, 200, 429]
    assert len({record.conversation for record in shim.records}) == 1


async def test_an_open_breaker_stays_open(fake, proxy, post):
    upstream, spare = await fake(fails(503)), await fake()
    shim = await proxy(upstream, fallback=spare.url, breaker={"failures": 1})
    await post(shim)
    reload(shim, min_chars=2)
    await post(shim)
    assert (len(upstream.seen), len(spare.seen)) == (1, 2)


async def test_a_new_upstream_gets_its_key_which_no_record_shows(fake, proxy, post, monkeypatch, tmp_path):
    monkeypatch.setenv("SPARE_KEY", "quince-0123456789abcdef")
    spare = await fake(fails(400, "quince-0123456789abcdef is no good"))
    shim = await proxy(await fake(), journal=tmp_path / "j")
    reload(shim, upstreams={"spare": {"url": spare.url, "key_env": "SPARE_KEY"}}, record=tmp_path / "j")
    await post(shim, prefix="/spare")
    assert spare.seen[0].headers["Authorization"] == "Bearer quince-0123456789abcdef"
    assert "[redacted] is no good" in lines(tmp_path / "j")[0]["response"]["body"]


async def test_a_webhook_can_come_move_and_go_and_hears_nothing_twice(fake, proxy, post):
    one, other = await fake(Answer(b"")), await fake(Answer(b""))
    shim = await proxy(await fake(), max_calls=0)
    for changes in [
        {"webhook": one.url},
        {"attempts": 1},
        {"webhook": None, "max_calls": 1},
        {"webhook": other.url, "webhook_format": "discord", "max_calls": 2},
    ]:
        reload(shim, **changes)
        await post(shim)
        await post(shim)
    await one.called()
    await other.called()
    assert [seen.json["limit"] for seen in one.seen] == [0]
    assert "max_calls of 2 is spent" in other.seen[0].json["content"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"listen": "127.0.0.1:1", "log": "json"}, "a change to listen, log needs a restart"),
        ({"upstreams": {"a": {"url": "http://127.0.0.1:1", "key_env": "NOPE"}}}, "NOPE, which is not set"),
        ({"webhook": "https://host:sesame/"}, "--webhook: expected a URL"),
        ({"scenario": "no-such"}, "no scenario is named"),
        ({"record": "/dev/null/calls"}, "cannot write to /dev/null/calls"),
    ],
)
async def test_a_reload_that_fails_changes_nothing(fake, proxy, post, tmp_path, changes, message):
    shim = await proxy(await fake(), journal=tmp_path / "old")
    with pytest.raises(UsageError, match=message):
        reload(shim, max_calls=0, journal=tmp_path / "new", **changes)
    assert (await post(shim)).status == 200
    assert len(lines(tmp_path / "old")) == 1 and str(tmp_path / "new") not in open_files()


async def test_what_toxics_and_runs_were_made_of_needs_a_restart(proxy):
    with pytest.raises(UsageError, match="with toxiproxy_api, a change to observe needs a restart"):
        reload(await proxy("simulator", toxiproxy_api="127.0.0.1:0"), observe=True)
    with pytest.raises(UsageError, match="with --control, a change to attempts needs a restart"):
        reload(await proxy(parts={"with_runs": True}), attempts=1)


@pytest.mark.slow
async def test_sighup_under_nohup_reads_the_file_and_the_flags_still_win(fake, serve, post, tmp_path):
    upstream, config, journal = await fake(says(text="Paris.")), tmp_path / "shim.yaml", tmp_path / "j"
    usual = f"upstream: {upstream.url}\njournal: j\n"
    config.write_text(usual)
    shim = await serve("--config", config, "--attempts", 1, program=["nohup", *SHIM])
    assert (await post(shim)).status == 200

    config.write_text(usual + "min_chars: 200\nattempts: 5\n")
    assert await hang_up(shim) == "shim: reloaded; changed: min_chars"
    response = await post(shim)
    assert (response.status, response.headers["x-shim-attempts"]) == (502, "1")

    config.write_text(usual + "min_chars: many\n")
    journal.rename(tmp_path / "j.1")
    said = await hang_up(shim)
    assert said.startswith("shim: not reloaded") and "shim.yaml:3" in said
    assert str(tmp_path / "j.1") not in open_files(shim.pid) and journal.read_text() == ""

    config.unlink()
    assert "not reloaded" in await hang_up(shim)
    os.mkfifo(config)
    assert "is not a regular file" in await hang_up(shim)
    assert (await post(shim)).status == 502


@pytest.mark.slow
async def test_sighup_during_the_start_waits_for_it(command, tmp_path):
    config = tmp_path / "shim.yaml"
    os.mkfifo(config)
    shim = await command("serve", "--listen", "127.0.0.1:0", "--config", config)
    with await asyncio.to_thread(config.open, "w") as file:  # it opens once the proxy is reading
        shim.send_signal(signal.SIGHUP)
        file.write("upstream: simulator\n")
    await asyncio.wait_for(shim.stderr.readuntil(b"reloaded"), 60)
    assert shim.returncode is None


@pytest.mark.slow
async def test_fifty_reloads_under_streaming_load_lose_no_call_and_no_line(fake, serve, http, tmp_path):
    slowly = Answer([step for event in EVENTS for step in (event, 0.01)])
    upstreams, config = [await fake(slowly), await fake(slowly)], tmp_path / "shim.yaml"

    def configure(number):
        config.write_text(f"upstream: {upstreams[number % 2].url}\njournal: {number % 3}.jsonl\n")

    configure(0)
    shim = await serve("--config", config, "--log", "none")
    path, asked = request("openai-chat", stream=True)
    answered, done = [], asyncio.Event()

    async def client():
        while not done.is_set():
            async with http.post(shim.url + path, json=asked) as response:
                assert (response.status, await response.read()) == (200, b"".join(EVENTS))
                answered.append(response.headers["x-shim-id"])

    async with asyncio.TaskGroup() as clients:
        for _ in range(16):
            clients.create_task(client())
        for number in range(1, 51):
            await upstreams[(number - 1) % 2].called(len(upstreams[(number - 1) % 2].seen) + 1)
            configure(number)
            if number % 5 == 0:
                (tmp_path / f"{(number - 1) % 3}.jsonl").rename(tmp_path / f"rotated-{number}.jsonl")
            assert await hang_up(shim) == "shim: reloaded; changed: upstream, journal"
        done.set()

    await until(lambda: sum(path.endswith(".jsonl") for path in open_files(shim.pid)) == 1)
    shim.terminate()
    assert await shim.wait() == 0
    written = [line["id"] for file in tmp_path.glob("*.jsonl") for line in lines(file)]
    assert Counter(written) == Counter(answered)
    assert len(answered) == sum(len(upstream.seen) for upstream in upstreams) >= 50
