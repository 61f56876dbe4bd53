"""The mock provider, and the bare relay that every proxy is measured against.

usage: python -m tests.bench.servers provider PORT | recorded PORT FILE | relay PORT UPSTREAM
"""

import asyncio
import sys
from functools import cache

import aiohttp
import uvloop
from aiohttp import web

from shim.wire.framing import SSE
from shim.wire.framing.eventstream import EVENT_STREAM
from shim.wire.framing.json_framings import NDJSON
from shim.wire.jsonish import dumps
from tests.bench.exchanges import NUMBER, healthy_and_whole
from tests.bench.load import prose
from tests.bench.targets import CONVERSE_PATH, OLLAMA_PATH

HEAD = {
    "id": "chatcmpl-0123456789abcdef",
    "created": 1765000000,
    "model": "m",
    "system_fingerprint": "fp_01234",
}
DROPPED = ("Host", "Content-Length", "Transfer-Encoding", "Connection")


def usage(size):
    return {"prompt_tokens": size // 4, "completion_tokens": 150, "total_tokens": size // 4 + 150}


@cache
def whole(size, last_mark):
    message = {"role": "assistant", "content": prose(699, 0).rpartition(" ")[0] + last_mark}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return dumps(HEAD | {"object": "chat.completion", "choices": [choice], "usage": usage(size)})


@cache
def stream(chunks, size, near_loop):
    def event(choices, **more):
        return (
            b"data: "
            + dumps(HEAD | {"object": "chat.completion.chunk", "choices": choices, **more})
            + b"\n\n"
        )

    def delta(delta, finish=None):
        return event([{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}])

    words = prose(chunks * 12, 1).split()[:chunks]
    words[-1] += "."
    if near_loop:  # each scan matches thousands of characters before it finds that this is no loop
        words = ["ho" if n % 1000 == 999 else "ha" for n in range(chunks)]
    ending = delta({}, "stop") + event([], usage=usage(size)) + b"data: [DONE]\n\n"
    return [
        delta({"role": "assistant", "content": ""}),
        *(delta({"content": f" {w}"}) for w in words),
        ending,
    ]


@cache
def ollama_stream(chunks):
    def line(text, **more):
        message = {"role": "assistant", "content": text}
        head = {"model": "m", "created_at": "2026-01-01T00:00:00.123456789Z"}
        return NDJSON.frame(head | {"message": message, "done": False} | more)

    ending = line("", done=True, done_reason="stop", prompt_eval_count=9, eval_count=chunks)
    return [*(line(f" {word}") for word in prose(chunks * 12, 1).split()[:chunks]), ending]


@cache
def converse_stream(chunks):
    def frame(name, **data):
        return EVENT_STREAM.frame(data | {"p": "abcdefghijklmnopqrstuvwxyz"}, name)

    words = prose(chunks * 12, 1).split()[:chunks]
    ending = frame("contentBlockStop", contentBlockIndex=0) + frame("messageStop", stopReason="end_turn")
    ending += frame("metadata", usage={"inputTokens": 9, "outputTokens": chunks, "totalTokens": 9 + chunks})
    return [
        frame("messageStart", role="assistant"),
        *(frame("contentBlockDelta", contentBlockIndex=0, delta={"text": f" {word}"}) for word in words),
        ending,
    ]


async def provider(request):
    """A prompt that starts `stream CHUNKS MILLISECONDS` is streamed, so any gateway passes the order on."""
    body = await request.content.read()
    if (at := body.find(b'"stream ', 0, 400)) < 0:
        last_mark = "" if b'"no stop. ' in body[:400] else "."
        return web.Response(body=whole(len(body) // 100 * 100, last_mark), content_type="application/json")
    chunks, pace = map(int, body[at : at + 40].split()[1:3])
    if request.path == OLLAMA_PATH:
        framing = NDJSON
        events = ollama_stream(chunks)
    elif request.path == CONVERSE_PATH:
        framing = EVENT_STREAM
        events = converse_stream(chunks)
    else:
        framing = SSE
        events = stream(chunks, len(body) // 100 * 100, b"near loop" in body[:400])
    response = web.StreamResponse(headers={"Content-Type": framing.content_type})
    await response.prepare(request)
    for event in events:
        await response.write(event)
        if pace:
            await asyncio.sleep(pace / 1000)
    return response


def recorded(file):
    exchanges = healthy_and_whole(file)

    async def handle(request):
        await request.content.read()
        reply = exchanges[int(request.headers[NUMBER])].reply
        return web.Response(body=reply, content_type="application/json")

    return handle


def relay(upstream):
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
    )

    def crossing(headers):
        headers = headers.copy()
        for name in DROPPED:
            headers.popall(name, None)
        return headers

    async def handle(request):
        body = await request.content.read()
        async with session.post(
            upstream + request.raw_path, data=body, headers=crossing(request.headers)
        ) as got:
            if got.content_length is not None:
                return web.Response(status=got.status, body=await got.read(), headers=crossing(got.headers))
            response = web.StreamResponse(status=got.status, headers=crossing(got.headers))
            await response.prepare(request)
            async for chunk in got.content.iter_any():
                await response.write(chunk)
            return response

    return handle


async def main(role, port, *arguments):
    handlers = {"provider": lambda: provider, "recorded": recorded, "relay": relay}
    server = web.Server(handlers[role](*arguments), access_log=None)
    await asyncio.get_running_loop().create_server(server, "127.0.0.1", int(port), backlog=4096)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
