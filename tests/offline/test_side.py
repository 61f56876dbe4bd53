"""What sits beside chat, simulated, recorded and replayed, as the real SDKs see it."""

import json
from math import hypot

import anthropic
import ollama
import openai
import pytest
from google import genai

from shim.offline.side_recording import _say_simulated
from shim.wire.formats.side.embeddings import vector
from tests.fake import Answer
from tests.faults import rig

SMALL = "text-embedding-3-small"
HELLO = [{"role": "user", "content": "Hello there, how are you today?"}]


@pytest.fixture
def sdks(stack):
    async def of(shim):
        strict = {"api_key": "made-up", "max_retries": 0, "_strict_response_validation": True}
        google = genai.Client(api_key="made-up", http_options={"base_url": shim.url})
        stack.callback(google.close)
        clients = [
            openai.AsyncOpenAI(base_url=shim.url + "/v1", **strict),
            anthropic.AsyncAnthropic(base_url=shim.url, **strict),
            google.aio,
        ]
        return [await stack.enter_async_context(client) for client in clients]

    return of


def closeness(one, other, size):
    return sum(a * b for a, b in zip(vector(one, size), vector(other, size), strict=True))


@pytest.mark.parametrize("size", [64, 1536])
def test_texts_that_share_words_are_close(size):
    question = "Why do glaciers melt in the summer?"
    assert closeness(question, "Glaciers melt when summer comes.", size) > 0.5
    assert closeness(question, "The invoice is due in thirty days.", size) < 0.35
    assert 0.9 < closeness("dog bites man", "man bites dog", size) < 0.9999


@pytest.mark.parametrize("text", ["", "?", "冰川融化", "\ud800", "word " * 999], ids=ascii)
@pytest.mark.parametrize("size", [1, 3072])
def test_every_vector_has_unit_length(text, size):
    assert hypot(*vector(text, size)) == pytest.approx(1)


async def test_openai_and_azure_embeddings(proxy):
    shim = await proxy("simulator")
    async with openai.AsyncOpenAI(base_url=shim.url + "/v1", api_key="made-up") as client:
        embed = client.embeddings.create
        packed = await embed(model=SMALL, input=["one", "two"])  # the SDK asks for base64
        plain = await embed(model=SMALL, input="two", encoding_format="float")
        assert [(row.index, len(row.embedding)) for row in packed.data] == [(0, 1536), (1, 1536)]
        assert packed.data[1].embedding == plain.data[0].embedding != packed.data[0].embedding
        assert len((await embed(model=SMALL, input=[5, 6, 7])).data) == 1
        ids = await embed(model=SMALL, input=[[5, 6], [7]], dimensions=8)
        assert [len(row.embedding) for row in ids.data] == [8, 8]
        with pytest.raises(openai.BadRequestError, match="dimensions must be a whole number from 1"):
            await embed(model=SMALL, input="one", dimensions=10**9)
    azure = {"azure_endpoint": shim.url, "api_key": "made-up", "api_version": "2024-10-21"}
    async with openai.AsyncAzureOpenAI(**azure) as client:
        large = await client.embeddings.create(model="text-embedding-3-large", input="one")
        assert len(large.data[0].embedding) == 3072
    assert [record.kind for record in shim.records] == ["ok"] * 4 + ["error", "ok"]


async def test_gemini_embeddings(proxy, sdks, http):
    shim = await proxy("simulator")
    *_, google = await sdks(shim)
    model = "text-embedding-004"
    batch = await google.models.embed_content(
        model=model, contents=["one", "two"], config={"output_dimensionality": 12}
    )
    assert [row.values for row in batch.embeddings] == [vector("one", 12), vector("two", 12)]
    url = f"{shim.url}/v1beta/models/{model}:embedContent"
    single = await http.post(url, json={"content": {"parts": [{"text": "one"}]}})
    assert await single.json() == {"embedding": {"values": vector("one", 768)}}


async def test_models_counts_and_moderations_are_answered_and_are_no_calls(proxy, sdks):
    shim = await proxy("simulator", max_calls=0)
    gpt, claude, google = await sdks(shim)
    assert "gpt-4o" in [model.id async for model in gpt.models.list()]
    assert "claude-haiku-4-5" in [model.id async for model in claude.models.list()]
    assert "models/gemini-2.5-pro" in [model.name async for model in await google.models.list()]
    assert (await gpt.models.retrieve("maker/mine")).id == "maker/mine"
    assert (await claude.models.retrieve("mine")).display_name == "mine"
    assert (await google.models.get(model="mine")).name == "models/mine"
    assert (await claude.messages.count_tokens(model="m", messages=HELLO)).input_tokens == 8
    # Older SDKs have no method for it.
    counted = await gpt.post("/responses/input_tokens", body={"model": "m", "input": HELLO}, cast_to=object)
    assert counted["input_tokens"] == 8
    assert (await google.models.count_tokens(model="m", contents=HELLO[0]["content"])).total_tokens == 8
    moderated = await gpt.moderations.create(input=["one", "two"])
    assert [result.flagged for result in moderated.results] == [False, False]
    assert shim.records == []


async def test_a_recording_replays_them_and_says_what_it_lacks(proxy, fake, http, tmp_path, caplog):
    _say_simulated.cache_clear()
    claude = {"anthropic-version": "2023-06-01", "x-api-key": "sk-made-up-0123456789"}
    requests = [
        ("POST", "/v1/embeddings", {"model": SMALL, "input": "one"}, {}),
        ("GET", "/v1/models", None, {}),
        ("GET", "/v1/models", None, claude),
        ("GET", "/v1/models?after_id=a", None, claude),
        ("POST", "/v1/messages/count_tokens", {"model": "m", "messages": HELLO}, claude),
    ]
    answers = [{"data": [{"embedding": [0.6, 0.8]}]}, *({"answer": n} for n in range(4))]

    async def send(shim, method, path, body, headers):
        return await (await http.request(method, shim.url + path, json=body, headers=headers)).json()

    file = tmp_path / "calls.jsonl"
    provider = await fake(*(Answer(json.dumps(answer).encode()) for answer in answers))
    live = await proxy(provider, record=file)
    assert [await send(live, *request) for request in requests] == answers
    assert [(seen.method, seen.path) for seen in provider.seen] == [request[:2] for request in requests]
    assert "sk-made-up" not in file.read_text()

    replay = await proxy(replay=file)
    assert [await send(replay, *request) for request in requests[::-1]] == answers[::-1]
    assert "simulator" not in caplog.text
    other = await send(replay, "POST", "/v1/embeddings", {"model": SMALL, "input": ["two", "three"]}, {})
    assert [len(row["embedding"]) for row in other["data"]] == [2, 2]
    assert f"no answer for a request to /embeddings {SMALL}, so the simulator gave one" in caplog.text


@pytest.mark.parametrize(
    ("fault", "kind"), [(None, "ok"), ("zero_vector", "malformed"), ("missing_row", "malformed")]
)
async def test_ollamas_older_endpoint_for_one_prompt(proxy, fault, kind):
    shim = await proxy("simulator", observe=True)
    if fault:
        shim.play(rig.scenario(phases=[{"faults": [{"fault": fault}]}]))
    async with ollama.AsyncClient(shim.url) as client:
        answer = await client.embeddings(model="nomic-embed-text", prompt="seeds")
    assert await shim.settle(5)
    assert (shim.records[0].kind, any(answer.embedding)) == (kind, not fault)
