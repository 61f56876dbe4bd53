"""The whole library at once, with clients that leave at random."""

import asyncio
import gc
import re
from collections import Counter
from contextlib import suppress
from random import Random

import aiohttp
import psutil
import pytest

from shim.faults import library
from shim.faults.inject import Player
from tests.builders import FORMATS, PROSE, body, frames, request
from tests.fake import Answer

CLIENTS, CALLS = 20, 30
TAG = re.compile(r"<\d+>")


def echo(ask):
    """A reply that names its caller all the way through, in several packets."""
    text = TAG.search(ask.last.text)[0].join(["", *PROSE.split(",")])
    written = body(ask, call=f'{{"path": "a", "text": "{text}"}}') if ask.tools else body(ask, text)
    return [step for frame in frames(written) for step in (frame, 0)] if ask.stream else written


def sockets():
    gc.collect()
    return len(psutil.Process().net_connections("tcp"))


@pytest.mark.parametrize("hosts", [[], ["127.0.0.1"]], ids=["base URL", "mitmproxy"])
@pytest.mark.slow
async def test_nothing_leaks_and_no_reply_reaches_the_wrong_caller(proxy, fake, caplog, hosts):
    provider = await fake(Answer(echo))
    engine = await proxy(
        provider,
        stall=0.3,
        first_token=0.3,
        fallback=[provider.url],
        breaker={"failures": 1000},
        intercept_host=hosts,
    )
    url, way = (provider.url, engine.url) if hosts else (engine.url, None)
    scenarios, dice, players = [library.load(name) for name in library.names()], Random(1), []

    def degraded(asked):
        if not players or dice.random() < 0.15:
            players.append(Player(scenarios[len(players) % len(scenarios)], engine.provider))
        return dice.choice(players[-4:])(asked)

    engine.play(source=degraded)
    tasks, idle, heard = len(asyncio.all_tasks()), sockets(), Counter()

    async def client(session, number):
        random = Random(number)
        for call in range(CALLS):
            tag, data = f"<{number * CALLS + call}>", b""
            path, sent = request(random.choice(FORMATS), random.random() < 0.7, tag, random.random() < 0.3)
            with suppress(TimeoutError):
                async with asyncio.timeout(random.choice([random.random() / 10, 20])):
                    async with session.post(url + path, json=sent, proxy=way) as response:
                        async for chunk in response.content.iter_any():
                            data += chunk
            heard.update(found == tag for found in set(TAG.findall(data.decode(errors="replace"))))

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(client(session, number) for number in range(CLIENTS)))
    assert await engine.settle(10)
    assert not engine.provider.session.connector._acquired
    await engine.provider.close()  # its idle connections are no leak
    async with asyncio.timeout(10):
        while sockets() > idle or len(asyncio.all_tasks()) > tasks:
            await asyncio.sleep(0.05)

    kinds = Counter(record.kind for record in engine.records)
    assert (heard[False], len(players) > len(scenarios), kinds["unjudged"]) == (0, True, 0)
    assert heard[True] > CLIENTS * CALLS / 4 and kinds["cancelled"] > 10
    assert not [record for record in caplog.records if record.levelname == "ERROR"]
