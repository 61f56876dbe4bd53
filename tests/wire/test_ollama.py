"""Ollama's own API: its lines, its loads, and the web apps that share its paths."""

import asyncio
import json

import ollama
import pytest

import shim
from shim.offline.replay import Replay
from shim.offline.simulator import Simulator
from shim.records.exchanges import Exchange
from shim.wire.framing import Framer
from shim.wire.framing.json_framings import NDJSON
from tests.builders import PROSE
from tests.fake import ABORT, HEALTHY, Answer
from tests.faults import rig

MESSAGES = [{"role": "user", "content": "How do I plant?"}]
CHAT = {"model": "m", "messages": MESSAGES}
GENERATE = {"model": "m", "prompt": "How do I plant?"}
HEAD = {"model": "m", "created_at": "2026-01-01T00:00:00Z"}


def line(text="", done=False, message=None, **fields):
    message = {"role": "assistant", "content": text, **(message or {})}
    return json.dumps({**HEAD, "message": message, "done": done, **fields}).encode() + b"\n"


def generated(text="", done=False, **fields):
    return json.dumps({**HEAD, "response": text, "done": done, **fields}).encode() + b"\n"


END = line(done=True, done_reason="stop", prompt_eval_count=9, eval_count=5)


@pytest.fixture
def client(stack):
    return lambda engine: stack.enter_async_context(ollama.AsyncClient(engine.url))


async def streamed(client, **options):
    return [part async for part in await client.chat(**CHAT, stream=True, **options)]


def test_lines_are_the_same_wherever_a_chunk_ends():
    body = b'  {"a":"\xe2\x80\xa8"}\r\n{"b":2}\n\n{"c";3}\n{"d":'
    for at in range(len(body)):
        framer = Framer(NDJSON)
        events = framer.feed(body[:at]) + framer.feed(body[at:]) + framer.close()
        assert b"".join(event.raw for event in events) == body
        assert [event.data or event.problem for event in events] == [
            {"a": "\u2028"},
            {"b": 2},
            "framing",
            "unreadable",
            "cut",
        ]


@pytest.mark.parametrize(
    ("path", "asked", "body", "kind"),
    [
        ("chat", CHAT, line("Deep.") + END, "ok"),
        ("chat", CHAT, line("Deep.") + line(done=True), "ok"),
        ("chat", CHAT, line("Deep."), "interrupted"),
        ("chat", CHAT, line("Deep.")[:9], "interrupted"),
        ("chat", CHAT, line("Deep.") + b'{"error":"the runner stopped"}\n', "error"),
        ("chat", CHAT, line(message={"thinking": "Hm."}) + END, "empty"),
        ("chat", CHAT, line(done=True, done_reason="load"), "empty"),
        ("chat", {"model": "m"}, line(done=True, done_reason="load"), "ok"),
        ("chat", CHAT | {"options": {"num_predict": 5}}, line("Plant the") + END, "truncated"),
        ("chat", CHAT | {"options": {"num_predict": -1}}, line("Deep.") + END, "ok"),
        ("chat", CHAT | {"format": "json"}, line('{"a": ') + END, "truncated"),
        ("chat", CHAT, line(message={"spoken_answer": PROSE}) + END, "ok"),
        ("chat", CHAT, b'{"reply": "ok"}', "ok"),
        ("chat", CHAT, b"Plain words.", "ok"),
        ("generate", GENERATE, generated("Deep.") + generated(done=True, context=[1, 2]), "ok"),
        ("generate", GENERATE, generated("Deep."), "interrupted"),
        ("generate", GENERATE, generated(done=True, done_reason="stop"), "empty"),
        ("generate", GENERATE | {"suffix": "}"}, generated(done=True, done_reason="stop"), "ok"),
        ("generate", GENERATE, generated(done=True, image="aGk="), "ok"),
        ("generate", {"model": "m", "keep_alive": 0}, generated(done=True, done_reason="unload"), "ok"),
    ],
)
def test_verdicts(path, asked, body, kind):
    assert shim.classify(f"/api/{path}", asked, body).kind == kind


async def test_a_stream_that_ends_early_raises_and_an_empty_one_is_retried(proxy, fake, client):
    upstream = await fake(Answer(END), HEALTHY, Answer(line("Plant")), Answer([line("Plant"), 0.02, ABORT]))
    asking = await client(await proxy(upstream))
    assert "".join(part.message.content for part in await streamed(asking)) == PROSE
    for _ in range(2):
        with pytest.raises(ollama.ResponseError, match="shim: interrupted"):
            await streamed(asking)
    assert len(upstream.seen) == 4


async def test_the_client_reads_past_keep_alives(proxy, fake, client, http):
    engine = await proxy(await fake(Answer([line("Plant"), 0.2, line(" deep."), END])), patience=0.04)
    assert [part.message.content for part in await streamed(await client(engine))] == ["Plant", " deep.", ""]
    async with http.post(f"{engine.url}/api/chat", json=CHAT) as response:
        assert b"\n " in await response.read()


async def test_what_the_client_would_choke_on_is_repaired(proxy, fake, client):
    call = {"function": {"name": "dig", "arguments": '{"depth": 2}'}}
    upstream = await fake(Answer(line("Digging.") + b"\n" + line(message={"tool_calls": [call]}) + END))
    _, called, _ = await streamed(await client(await proxy(upstream)))
    assert called.message.tool_calls[0].function.arguments == {"depth": 2}


async def test_a_cut_is_admitted_even_where_no_reason_came(proxy, fake, client):
    upstream = await fake(Answer(line("Plant the") + line(done=True, eval_count=5)))
    parts = await streamed(await client(await proxy(upstream)), options={"num_predict": 5})
    assert parts[-1].done_reason == "length"


@pytest.mark.parametrize(
    ("path", "asked"),
    [
        ("chat", {"messages": MESSAGES}),
        ("chat", CHAT | {"chatId": "7"}),
        ("chat", {"model": "m", "message": "hi", "stream": True}),
        ("chat", {"model": "m", "messages": [{"role": "user", "parts": []}]}),
        ("generate", GENERATE | {"size": "512x512"}),
    ],
)
async def test_a_web_apps_request_is_relayed_once(proxy, fake, http, path, asked):
    upstream = await fake(Answer(b"busy", 503))
    engine = await proxy(upstream)
    async with http.post(f"{engine.url}/api/{path}", json=asked) as response:
        assert (response.status, await response.read()) == (503, b"busy")
    assert (len(upstream.seen), engine.records) == (1, [])


@pytest.mark.parametrize("stream", [{}, {"stream": False}])
async def test_an_answer_in_another_shape_passes(proxy, fake, http, stream):
    bodies = [
        b'{"reply":"ok"}',
        b'{\n  "message": {"content": ""}\n}\n',
        b'{"ids":[\n1]}',
        b'{"token":"a","done":false}\n{"token":"b","done":true}\n',
        b'{"choices":[{"message":{"content":"hi"}}],"model":"m"}',
        b'data: {"type":"text-delta"}\n\n',
        b'0:"Hello"\n',
        b"<div>Hello</div>",
        b"[1, 2]",
    ]
    answers = [*map(Answer, bodies), Answer(b"", 202)]
    upstream = await fake(*answers)
    engine = await proxy(upstream)
    for answer in answers:
        async with http.post(f"{engine.url}/api/chat", json=CHAT | stream) as response:
            assert (response.status, await response.read()) == (answer.status, answer.steps)
    assert len(upstream.seen) == len(answers)


@pytest.mark.parametrize("first", [b"Hello", b'{"token":"a"}\n'])
async def test_a_stream_in_another_shape_flows_and_gets_no_keep_alive(proxy, fake, http, first):
    seen = asyncio.Event()
    engine = await proxy(await fake(Answer([first, seen, 0.1, b"more"])), patience=0.04)
    async with http.post(f"{engine.url}/api/chat", json=CHAT) as response:
        assert (await response.content.readany()).lstrip() == first
        seen.set()
        assert await response.read() == b"more"


async def test_the_simulator_answers_every_endpoint(proxy, client):
    asking = await client(await proxy("simulator"))
    pieces = [part.response async for part in await asking.generate(**GENERATE, stream=True)]
    assert "".join(pieces) == (await asking.generate(**GENERATE)).response != ""
    assert json.loads((await asking.chat(**CHAT, format="json")).message.content)
    vectors = (await asking.embed("nomic-embed-text", ["one", "two"])).embeddings
    assert [len(vector) for vector in vectors] == [768, 768]
    assert (await asking.embed("nomic-embed-text")).embeddings == []
    assert "llama3.2:latest" in [model.model for model in (await asking.list()).models]
    assert "tools" in (await asking.show("any")).capabilities


async def test_a_load_is_empty_and_no_fault_rewrites_it(proxy, fake, client):
    engine = await proxy(await fake())
    engine.play(rig.scenario("empty"), Simulator())
    asking = await client(engine)
    loaded = await asking.chat("m")
    unloaded = await asking.generate("m", keep_alive=0)
    assert (loaded.done_reason, loaded.message.content) == ("load", "")
    assert (unloaded.done_reason, unloaded.response) == ("unload", "")
    await engine.settle(5)
    assert [(record.kind, record.damaged) for record in engine.records] == [("ok", False)] * 2


async def test_a_recorded_chat_is_replayed_in_the_shape_of_generate(proxy, fake, client):
    body = line("Deep.") + END
    engine = await proxy(await fake())
    engine.play(None, Replay([Exchange("x", "http://ollama.test/api/chat", CHAT, body=body)]))
    parts = await (await client(engine)).generate(**GENERATE, stream=True)
    assert [part.response async for part in parts] == ["Deep.", ""]
