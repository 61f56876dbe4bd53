"""Sends labelled exchange files through a live proxy, and counts what the client got.

usage: python -m tests.traffic FILE...

Each exchange goes twice: once from a provider that repeats it on every attempt, and once from one
that answers soundly after the first. Names each healthy exchange that was retried or failed, and
each whose damage reached the client without being recovered or reported. Exits 1 if there is any.
"""

import asyncio
import gzip
import json
import sys
from base64 import b64decode
from collections import Counter

import aiohttp
from yarl import URL

import shim
from shim.app import running
from shim.config.settings import Settings
from shim.guard.upstream import Request
from shim.offline.simulator import Simulator
from shim.wire import read_ask
from tests.fake import Answer, Fake


async def sound(url, asked):
    response = await Simulator()(Request(URL(url), {}, json.dumps(asked).encode(), read_ask(url, asked)))
    return Answer([chunk async for chunk in response.body])


async def outcome(http, engine, upstream, exchange, heals):
    url, asked, answered = exchange["request"]["url"], exchange["request"]["body"], exchange["response"]
    raw = b64decode(answered["body_base64"]) if "body_base64" in answered else answered["body"].encode()
    upstream.seen, upstream.answers = (
        [],
        [Answer(raw, answered["status"], {"Content-Type": answered["content_type"]})],
    )
    upstream.answers += [await sound(url, asked)] if heals else []
    # By the route's name, since a recorded path can start as a built-in route does.
    route = URL(f"{engine.url}/default{URL(url).raw_path_qs}", encoded=True)
    async with http.post(route, json=asked) as response:
        data = await response.read()
    # What the client holds is judged afresh, so that the proxy does not mark its own work.
    got, retried = shim.classify(url, asked, data, response.status), len(upstream.seen) > 1
    if exchange["expect"]["kind"] == ["ok"]:
        return (
            "WRONGLY RETRIED OR FAILED"
            if retried or got.kind != "ok"
            else "unchanged"
            if data == raw
            else "edited"
        )
    if got.kind == "ok":
        return "recovered" if retried else "SILENT"
    return "SILENT" if got.silent else "reported as " + ("an error" if got.kind == "error" else got.kind)


async def main(paths):
    upstream = await Fake().start()
    sent = wrong = 0
    settings = Settings(listen="127.0.0.1:0", upstream=upstream.url, backoff=0)
    async with running(settings) as engine, aiohttp.ClientSession() as http:
        for path in paths:
            with (gzip.open if path.endswith(".gz") else open)(path, "rb") as lines:
                exchanges = [json.loads(line) for line in lines]
            healthy = [exchange for exchange in exchanges if exchange["expect"]["kind"] == ["ok"]]
            others = [exchange for exchange in exchanges if "ok" not in exchange["expect"]["kind"]]
            rounds = [
                ("healthy", healthy, False),
                ("degraded once", others, True),
                ("degraded always", others, False),
            ]
            for name, group, heals in rounds:
                counts = Counter()
                for exchange in group:
                    what = await outcome(http, engine, upstream, exchange, heals)
                    counts[what] += 1
                    sent += 1
                    if what.isupper():
                        wrong += 1
                        print(f"{exchange['id']}: {what} ({name})")
                if counts:
                    print(
                        f"{path}: {len(group)} {name}:",
                        ", ".join(f"{n} {what}" for what, n in counts.most_common()),
                    )
    await upstream.stop()
    print(f"handled right: {sent - wrong}/{sent}")
    return wrong > 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main(sys.argv[1:])) if sys.argv[1:] else __doc__)
