"""A file of recorded exchanges as the load. The clients send its requests, and a mock gives its replies."""

import asyncio
from dataclasses import dataclass

import aiohttp
from yarl import URL

import shim
from shim.records.exchanges import read_lines, warn
from shim.records.input_file import opened
from shim.wire import format_of
from shim.wire.jsonish import dumps
from tests.bench.load import HEADERS
from tests.bench.targets import PATH

NUMBER = "X-Exchange"  # the header that tells the mock provider which reply to give


@dataclass
class Replayed:
    path: str
    request: bytes
    reply: bytes


def healthy_and_whole(file):
    """A failure would be retried, and a recorded stream has lost its pace, so neither is a fair load."""
    with opened(file) as source:
        recorded = list(read_lines(source, warn))
    kept = []
    for exchange in recorded:
        if not (format_of(exchange.url) and exchange.request and exchange.body):
            continue
        ask, _ = exchange.read()
        verdict = shim.classify(exchange.url, exchange.request, exchange.body, exchange.status)
        if verdict.kind == "ok" and not ask.stream and exchange.body.startswith(b"{"):
            kept.append(Replayed(URL(exchange.url).raw_path_qs, dumps(exchange.request), exchange.body))
    if not kept:
        raise SystemExit(f"{file} holds no healthy exchange that is not streamed")
    return kept


async def replay(target, exchanges, clients):
    """Each client sends its own stretch of the file, so that a conversation's calls follow one another.

    A call that shim did not judge sound stops the run.
    """
    # By the route's name, since a recorded path can start as a built-in route does.
    base = target.url.removesuffix(PATH) + "/default"

    async def client(session, place):
        for number in range(len(exchanges) * place // clients, len(exchanges) * (place + 1) // clients):
            exchange = exchanges[number]
            url = URL(base + exchange.path, encoded=True)
            headers = HEADERS | {NUMBER: str(number)}
            async with session.post(url, data=exchange.request, headers=headers) as response:
                await response.read()
            is_sound = target.name == "relay" or response.headers.get("x-shim-verdict") == "ok"
            if response.status != 200 or not is_sound:
                raise SystemExit(f"{target.name} answered {exchange.path} with {dict(response.headers)}")

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(client(session, place) for place in range(clients)))
