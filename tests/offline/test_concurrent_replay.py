"""Each call gets the answer to its own item, though prompts are noisy and come in another order."""

import json
import string
import sys
from hashlib import sha256
from pathlib import Path
from random import Random
from uuid import UUID

import openai
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from shim.conversation.identity import Traits
from shim.offline.nearest import Nearest
from shim.offline.replay import Replay
from shim.wire import read_ask
from shim.wire.formats.side.embeddings import vector
from tests import builders
from tests.offline.test_replay import recording, texts

PROGRAM = [sys.executable, Path(__file__).with_name("tickets.py")]


def letters(text):
    """An answer that tells its item, and repeats none of the prompt's numbers."""
    return "".join(string.ascii_lowercase[byte % 26] for byte in sha256(text.encode()).digest()[:9])


def chars(random, alphabet, length):
    return "".join(random.choices(alphabet, k=length))


NOISE = {
    "clock": lambda random, n: f"At 2026-05-{random.day}T10:{random.randint(10, 59)}:07Z",
    "day": lambda random, n: f"Today is {['Monday', 'Friday'][random.day % 2]}, May {random.day}",
    "uuid": lambda random, n: f"Trace {UUID(int=random.getrandbits(128))}",
    "short id": lambda random, n: f"Trace {chars(random, '0123456789abcdef', 6)}",
    "url-safe id": lambda random, n: f"Trace {chars(random, string.ascii_letters + '0123456789-_-_', 22)}",
    "path": lambda random, n: f"In /tmp/tmp{chars(random, string.ascii_lowercase + '0123456789_', 8)}/a.txt",
    "named counter": lambda random, n: f"Request #{n + 1}, worker {random.randrange(4)}",
    "joined counter": lambda random, n: f"req{n + 1}",
    "bare counter": lambda random, n: f"[{n + 1}]",
}
ITEMS = {
    "number": lambda n: f"Summarise ticket {n + 1}.",
    "id": lambda n: f"Summarise {UUID(int=Random(n).getrandbits(128))}.",
    "grid": lambda n: f"Summarise file{n // 6}.pdf, page {n % 6}.",
    "date": lambda n: f"Summarise the log of 2024-0{n // 10 + 1}-1{n % 10}.",
    "longer": lambda n: "Summarise cats" + " and more" * n,
    "order": lambda n: f"Is {letters(str(n // 6))} better than {letters(str(n % 6))}?",
}


@pytest.mark.parametrize("noise", NOISE)
@pytest.mark.parametrize("item", ITEMS)
async def test_each_item_gets_its_own_answer(noise, item):
    random = Random(noise + item)

    def run(items, day):
        random.day = day
        return [f"{NOISE[noise](random, n)}. {each}" for n, each in enumerate(items)]

    items = [ITEMS[item](n) for n in range(36)]
    replay = Replay(recording(*zip(run(items, 11), map(letters, items), strict=True)))
    random.shuffle(items)
    assert await texts(replay, *run(items, 12)) == [letters(each) for each in items]


@pytest.mark.parametrize("format", builders.FORMATS)
async def test_a_retry_with_a_new_clock_gets_its_own_item_and_a_new_item_gets_none(format):
    asked = [(f"Ticket {n} at 10:00:00", f"answer {letters(str(n))}") for n in (17, 18)]
    replay = Replay(recording(*asked, format=format))
    prompts = [
        "Ticket 18 at 11:00:01",
        "Ticket 18 at 11:00:02",
        "Ticket 17 at 11:00:03",
        "Ticket 19 at 11:00:04",
    ]
    assert await texts(replay, *prompts, format=format) == [asked[1][1], asked[1][1], asked[0][1], ""]


async def test_samples_of_one_dated_prompt_get_one_answer_each():
    replay = Replay(recording(("A poem for Monday", "1"), ("A poem for Monday", "2")))
    assert await texts(replay, *["A poem for Friday"] * 3) == [*"122"]


async def test_merges_that_differ_only_in_numbers_and_come_in_another_order():
    def merge(*tickets):
        return "Merge:\n" + "\n".join(f"{n}. Ticket {ticket} is done" for n, ticket in enumerate(tickets, 1))

    replay = Replay(recording((merge(1, 2, 3), "a"), (merge(4, 5, 6), "b"), (merge(*range(1, 7)), "c")))
    assert await texts(replay, merge(6, 1, 4, 2, 5, 3), merge(6, 4, 5), merge(3, 1, 2)) == [*"cba"]


async def test_a_search_looks_at_traits_and_not_at_each_recorded_call(monkeypatch):
    looks = []
    mask, of = Nearest._mask, Traits.of
    monkeypatch.setattr(Nearest, "_mask", lambda self, trait: looks.append(trait) or mask(self, trait))
    monkeypatch.setattr(Traits, "of", lambda ask: looks.append(ask) or of(ask))
    random = Random(0)

    def trace():
        return random.randbytes(32).hex()

    tickets = range(2000)
    replay = Replay(recording(*[(f"Ticket {n}, trace {trace()}", f"a{n}") for n in tickets]))
    prompts = [f"Ticket {n}, trace {trace()}" for n in reversed(tickets)]
    assert await texts(replay, *prompts) == [f"a{n}" for n in reversed(tickets)]
    assert len(looks) < 50 * len(tickets)


@pytest.fixture
async def provider():
    """Its answer depends on the lines after a prompt's first, in any order."""

    async def chat(request):
        ask = read_ask(request.path, await request.read())
        question = "\n".join(sorted(ask.last.text.splitlines()[1:]))
        body = builders.body(ask, f"The answer is {letters(question)}.")
        return web.Response(body=body, content_type="application/json")

    async def embeddings(request):
        inputs = (await request.json())["input"]
        rows = [{"index": n, "embedding": vector(text[::-1], 3)} for n, text in enumerate(inputs)]
        return web.json_response({"data": rows[::-1] if inputs[0] == "backwards" else rows})

    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", chat), web.post("/v1/embeddings", embeddings)])
    async with TestServer(app, host="127.0.0.1") as server:
        yield f"http://127.0.0.1:{server.port}"


async def test_each_input_gets_its_recorded_vector_in_any_batch(proxy, provider, tmp_path):
    async def embed(shim, *inputs, **options):
        async with openai.AsyncOpenAI(base_url=shim.url + "/v1", api_key="made-up") as client:
            raw = await client.embeddings.with_raw_response.create(model="e", input=inputs, **options)
        return [row.embedding for row in raw.parse().data], "x-shim-simulated" in raw.headers

    file = tmp_path / "calls.jsonl"
    live = await proxy(provider, record=file)
    await embed(live, "backwards", "one")
    await embed(live, "two at 10:00:00")
    replay = await proxy(replay=file)
    one, two = vector("eno", 3), vector("two at 10:00:00"[::-1], 3)
    assert await embed(replay, "two at 11:00:00", "one") == ([two, one], False)
    assert await embed(replay, "new", "one", encoding_format="float") == ([vector("new", 3), one], True)
    assert await embed(replay, "one", dimensions=2) == ([vector("one", 2)], True)


@pytest.fixture
async def recorded(cli, provider, tmp_path, monkeypatch):
    """The output of one real run of the program."""
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    options = ["--upstream", f"openai={provider}", "--record", "calls.jsonl"]
    status, out, err = await cli("run", *options, "--", *PROGRAM, "first", cwd=tmp_path)
    assert status == 0, err
    assert len({json.loads(line)[1] for line in out.splitlines()[:12]}) == 12
    return out


async def test_a_threaded_program_replays(cli, recorded, tmp_path):
    status, out, err = await cli("run", "--replay", "calls.jsonl", "--", *PROGRAM, "second", cwd=tmp_path)
    assert (status, out) == (0, recorded), err


@pytest.mark.slow
async def test_a_threaded_program_replays_under_chaos(cli, recorded, tmp_path):
    options = ["--replay", "calls.jsonl", "empty-replies"]
    status, out, err = await cli("chaos", *options, "--", *PROGRAM, "second", cwd=tmp_path)
    assert (status, "survived" in out) == (0, True), out + err
