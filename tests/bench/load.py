"""Request bodies, and clients that send them."""

import asyncio
import itertools
import json
import random
import time

import aiohttp

from tests.bench.targets import KEY

WORDS = """the a of and to in for with after before orchard harvest graft water root branch spring frost soil
ladder crate apple pear cider market weather season pruning gauge field north south early late ripe heavy
light careful steady checks grows falls keeps needs shows gives takes mulch blossom rain week
morning""".split()
HEADERS = {"Content-Type": "application/json", "Authorization": f"Bearer {KEY}"}
_serial = itertools.count()


def prose(size, seed):
    words = random.Random(seed).choices(WORDS, k=size // 4)
    return " ".join(word + ".\n" * (n % 14 == 13) for n, word in enumerate(words))[:size]


def conversation(messages, size):
    """An agent's history: prose, tool calls, and tool results that hold JSON. Each @@@@@@@@ gets a serial."""
    turns = [{"role": "system", "content": "You look after an orchard. " + prose(min(size // 3, 1500), 2)}]
    each = size * 9 // 10 * 4 // (3 * messages) - 60
    for n in range(messages // 4):
        call = {"id": f"call_{n}", "type": "function"}
        call["function"] = {"name": "read", "arguments": json.dumps({"field": n})}
        rows = [{"id": row, "note": prose(70, n * 99 + row)} for row in range(each // 100)]
        turns += [
            {"role": "user", "content": prose(each, 3 * n)},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(rows)},
            {"role": "assistant", "content": prose(each, 3 * n + 1)},
        ]
    question = {"role": "user", "content": "Question @@@@@@@@: "}
    body = {"model": "m", "max_tokens": 4096, "messages": [*turns, question]}
    question["content"] += prose(max(0, size - len(json.dumps(body))), 4)
    return body


def all_new(body):
    """The same request with a serial in every message, so that nothing about it can be remembered."""
    for turn in body["messages"]:
        if turn["content"]:
            turn["content"] = turn["content"].replace(" orchard ", " @@@@@@@@", 1)
    return body


def without_full_stop(body):
    """The same request, whose reply then lacks its last full stop, as many real ones do."""
    first = body["messages"][0]
    first["content"] = f"no stop. {first['content']}"
    return body


def streamed(chunks, pace, body=None):
    body = body or {"model": "m", "messages": [{"role": "user", "content": "@@@@@@@@"}]}
    first = body["messages"][0]
    first["content"] = f"stream {chunks} {pace} {first['content']}"
    return body | {"stream": True, "stream_options": {"include_usage": True}}


async def send(target, body, calls, clients):
    """Gives each call's seconds to its first word and to its end. Any wrong answer stops the run."""
    template, timings = json.dumps(body | {"model": target.model}).encode(), []

    async def client(session, count):
        for _ in range(count):
            data, start = template.replace(b"@@@@@@@@", b"%08d" % next(_serial)), time.perf_counter()
            async with session.post(target.url, data=data, headers=HEADERS, proxy=target.proxy) as response:
                first, tail = None, b""
                async for chunk in response.content.iter_any():
                    tail = tail[-4000:] + chunk
                    if first is None and b'"content":" ' in tail:
                        first = time.perf_counter() - start
            if response.status != 200 or not (b'"stop"' in tail or b'"end_turn"' in tail):
                raise SystemExit(f"{target.name} answered {response.status}: {tail[-300:]!r}")
            timings.append((first, time.perf_counter() - start))

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(client(session, calls // clients) for _ in range(clients)))
    return timings
