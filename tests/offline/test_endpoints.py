"""What the SDKs call beside chat and embeddings' usual paths, held to the SDKs' own types."""

import asyncio
import json
from math import exp

import anthropic
import ollama
import openai
import pytest
from botocore.exceptions import ClientError
from google import genai
from google.oauth2.credentials import Credentials

from shim.offline.script import ScriptedReply
from shim.offline.simulator import Simulator
from shim.wire.formats.side.embeddings import vector
from tests import boto3_client, claude_clouds
from tests.faults import rig
from tests.sdks import need_current

need_current()

HELLO = [{"role": "user", "content": "Hello there, how are you today?"}]
ANSWER = "Yes, crème 4.\nDone"
STRICT = {"api_key": "made-up", "max_retries": 0, "_strict_response_validation": True}
VERTEX = "/v1/projects/p/locations/l/publishers/google/models/text-embedding-005:predict"
TITAN = "amazon.titan-embed-text-v2:0"
COHERE = "cohere.embed-english-v3"
every_framing = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture
async def shim(proxy):
    shim = await proxy("simulator")
    shim.play(None, Simulator([ScriptedReply(text=ANSWER)]))
    return shim


@pytest.fixture
async def gpt(shim):
    async with openai.AsyncOpenAI(base_url=shim.url + "/v1", **STRICT) as client:
        yield client


@pytest.fixture
async def google(shim):
    async with genai.Client(api_key="made-up", http_options={"base_url": shim.url}).aio as client:
        yield client


async def bedrock(shim, method, **arguments):
    client, _ = boto3_client._client(shim.url, 0, 30)

    def call():
        response = getattr(client, method)(**arguments)
        return json.load(response["body"]) if "body" in response else response

    return await asyncio.to_thread(call)


async def test_a_response_is_kept_until_it_is_deleted(gpt):
    made = await gpt.responses.create(model="m", input="Hello", background=True)
    assert await gpt.responses.retrieve(made.id) == made
    assert [item.content[0].text async for item in gpt.responses.input_items.list(made.id)] == ["Hello"]
    with pytest.raises(openai.BadRequestError, match="has already ended"):
        await gpt.responses.cancel(made.id)
    await gpt.responses.delete(made.id)
    unstored = await gpt.responses.create(model="m", input="Hello", store=False)
    for id in made.id, unstored.id:
        with pytest.raises(openai.NotFoundError, match="the simulator holds no response"):
            await gpt.responses.retrieve(id)


async def test_a_conversation_holds_its_items_and_its_responses(gpt):
    items = gpt.conversations.items
    made = await gpt.conversations.create(items=[{"role": "user", "content": "one"}])
    other = await gpt.conversations.create()
    added = await items.create(made.id, items=[{"role": "assistant", "content": "two"}])
    await gpt.responses.create(model="m", input="three", conversation=made.id)
    listed = [item.content[0].text async for item in items.list(made.id, order="asc", limit=3)]
    assert listed == ["one", "two", "three", ANSWER]
    assert await items.retrieve(added.first_id, conversation_id=made.id) == added.data[0]
    await items.delete(added.first_id, conversation_id=made.id)
    assert [item.content[0].text async for item in items.list(made.id)] == [ANSWER, "three", "one"]
    assert (await items.list(other.id)).data == []
    await gpt.conversations.update(made.id, metadata={"topic": "tides"})
    assert (await gpt.conversations.retrieve(made.id)).metadata == {"topic": "tides"}
    assert (await gpt.conversations.delete(made.id)).deleted
    with pytest.raises(openai.NotFoundError, match="the simulator holds no conversation"):
        await gpt.conversations.retrieve(made.id)


async def test_what_the_provider_kept_is_recorded_and_replayed(proxy, shim, tmp_path):
    async def work(url):
        async with openai.AsyncOpenAI(base_url=url + "/v1", **STRICT) as gpt:
            made = await gpt.conversations.create()
            response = await gpt.responses.create(model="m", input="one", conversation=made.id)
            kept = await gpt.responses.retrieve(response.id)
            items = await gpt.conversations.items.list(made.id)
            return kept.output_text, len(items.data), (await gpt.conversations.delete(made.id)).deleted

    file = tmp_path / "calls.jsonl"
    assert await work((await proxy(shim, record=file)).url) == (ANSWER, 2, True)
    assert await work((await proxy(replay=file)).url) == (ANSWER, 2, True)


async def test_a_compaction_has_the_sdks_type_and_can_be_continued(gpt):
    compacted = await gpt.responses.compact(model="m", input=HELLO)
    assert [item.type for item in compacted.output] == ["compaction"]
    assert (await gpt.responses.create(model="m", input=compacted.output)).output_text == ANSWER


async def test_vertex(shim):
    where = {"vertexai": True, "project": "p", "location": "us-central1"}
    client = genai.Client(**where, credentials=Credentials("made-up"), http_options={"base_url": shim.url})
    async with client.aio as vertex:
        config = {"output_dimensionality": 4}
        got = await vertex.models.embed_content(
            model="text-embedding-005", contents=["a", "b"], config=config
        )
        assert [row.values for row in got.embeddings] == [vector("a", 4), vector("b", 4)]
        assert got.embeddings[0].statistics.token_count == 1
        assert (await vertex.models.count_tokens(model="m", contents="Hello")).total_tokens == 2
        assert "publishers/google/models/gemini-2.5-pro" in [m.name async for m in await vertex.models.list()]
        assert (await vertex.models.get(model="mine")).name == "publishers/google/models/mine"
    [cloud] = [cloud for cloud in claude_clouds.CLOUDS if "vertex" in cloud]
    async with claude_clouds.client(cloud, shim.url) as claude:
        assert (await claude.messages.count_tokens(model="m", messages=HELLO)).input_tokens == 8


async def test_bedrock(shim):
    titan = await bedrock(shim, "invoke_model", modelId=TITAN, body='{"inputText": "a", "dimensions": 256}')
    assert titan["embedding"] == titan["embeddingsByType"]["float"] == vector("a", 256)
    cohere = await bedrock(shim, "invoke_model", modelId=COHERE, body='{"texts": ["a", "b"]}')
    assert cohere["embeddings"] == [vector("a", 1024), vector("b", 1024)]
    turns = [{"role": "user", "content": [{"text": HELLO[0]["content"]}]}]
    for given in (
        {"converse": {"messages": turns}},
        {"invokeModel": {"body": json.dumps({"messages": HELLO})}},
    ):
        assert (await bedrock(shim, "count_tokens", modelId="m", input=given))["inputTokens"] == 8


@pytest.mark.parametrize("fault", [None, "zero_vector", "missing_row"])
@pytest.mark.parametrize(
    ("path", "body"),
    [
        (VERTEX, {"instances": [{"content": "a"}, {"content": "b"}]}),
        (f"/model/{TITAN}/invoke", {"inputText": "a"}),
        (f"/model/{COHERE}/invoke", {"texts": ["a" * 99, "b"]}),
        (f"/model/{COHERE}/invoke", {"texts": ["a", "b"], "embedding_types": ["float"]}),
    ],
)
async def test_the_clouds_embeddings_are_judged_and_meet_faults(proxy, http, path, body, fault):
    shim = await proxy("simulator", observe=True)
    if fault:
        shim.play(rig.scenario(fault))
    await (await http.post(shim.url + path, json=body)).read()
    assert await shim.settle(5)
    assert shim.records[0].kind == ("malformed" if fault else "ok")


async def test_ollama_has_no_model_loaded(shim, http):
    async with ollama.AsyncClient(shim.url) as client:
        assert (await client.ps()).models == []
    assert "version" in await (await http.get(shim.url + "/api/version")).json()


async def test_what_is_not_served_gets_its_providers_error(shim, gpt, google):
    words = "no provider is live"
    with pytest.raises(openai.NotFoundError, match=words) as raised:
        await gpt.files.create(file=b"x", purpose="batch")
    assert raised.value.code == "shim_offline"
    async with anthropic.AsyncAnthropic(base_url=shim.url, **STRICT) as claude:
        with pytest.raises(anthropic.NotFoundError, match=words) as raised:
            await claude.messages.batches.create(requests=[])
    assert (raised.value.body["type"], raised.value.body["error"]["type"]) == ("error", "not_found_error")
    with pytest.raises(genai.errors.ClientError, match=words) as raised:
        await google.caches.create(model="m", config={"contents": ["x"]})
    assert (raised.value.code, raised.value.status) == (404, "NOT_FOUND")
    async with ollama.AsyncClient(shim.url) as client:
        with pytest.raises(ollama.ResponseError, match=r"^shim: POST /api/pull"):
            await client.pull("m")
    with pytest.raises(ClientError, match=words) as raised:
        await bedrock(shim, "invoke_model", modelId="meta.llama3", body="{}")
    assert raised.value.response["Error"]["Code"] == "ResourceNotFoundException"


@pytest.mark.parametrize(
    ("fields", "kind", "attempts"),
    [({"retry_after": "10ms"}, "RetryInfo", 3), ({"code": "insufficient_quota"}, "QuotaFailure", 1)],
)
async def test_geminis_429_says_why_in_its_details(shim, google, fields, kind, attempts):
    shim.play(rig.scenario({"fault": "http_error", "status": 429, **fields}))
    with pytest.raises(genai.errors.ClientError) as raised:
        await google.models.generate_content(model="m", contents="Hello")
    [detail] = raised.value.details["error"]["details"]
    assert detail["@type"] == f"type.googleapis.com/google.rpc.{kind}"
    assert detail.get("retryDelay", "0.01s") == "0.01s"
    assert len(shim.records[0].attempts) == attempts


def check(tokens):
    """Each is a token, its log probability, and the likeliest tokens with theirs."""
    assert "".join(token for token, _, _ in tokens) == ANSWER
    assert [rival for rival, _ in tokens[0][2]] == ["Yes", "No", "the"]
    for token, logprob, top in tokens:
        assert (len(top), top[0]) == (3, (token, logprob))
        assert sum(exp(each) for _, each in top) < 1


def plain(entries):
    return [(e.token, e.logprob, [(top.token, top.logprob) for top in e.top_logprobs]) for e in entries]


@every_framing
async def test_chats_logprobs(gpt, stream):
    assert (await gpt.chat.completions.create(model="m", messages=HELLO)).choices[0].logprobs is None
    asked = {"model": "m", "messages": HELLO, "logprobs": True, "top_logprobs": 3}
    got = await gpt.chat.completions.create(**asked, stream=stream)
    if stream:
        choices = [chunk.choices[0] async for chunk in got if chunk.choices[0].delta.content]
        assert all(choice.delta.content == choice.logprobs.content[0].token for choice in choices)
    else:
        choices = got.choices
    check(plain(entry for choice in choices for entry in choice.logprobs.content))


@every_framing
async def test_responses_logprobs(gpt, stream):
    asked = {"model": "m", "input": "Hello", "include": ["message.output_text.logprobs"], "top_logprobs": 3}
    got = await gpt.responses.create(**asked, stream=stream)
    if stream:
        events = [event async for event in got]
        deltas = [event for event in events if event.type == "response.output_text.delta"]
        check(plain(entry for delta in deltas for entry in delta.logprobs))
        got = events[-1].response
    check(plain(got.output[0].content[0].logprobs))


@every_framing
async def test_geminis_logprobs(google, stream):
    asked = {"model": "m", "contents": "Hello", "config": {"response_logprobs": True, "logprobs": 3}}
    if stream:
        chunks = [chunk async for chunk in await google.models.generate_content_stream(**asked)]
    else:
        chunks = [await google.models.generate_content(**asked)]
    tokens = []
    for chunk in chunks:
        result = chunk.candidates[0].logprobs_result
        for chosen, top in zip(result.chosen_candidates, result.top_candidates, strict=True):
            likeliest = [(each.token, each.log_probability) for each in top.candidates]
            tokens.append((chosen.token, chosen.log_probability, likeliest))
    check(tokens)
    assert chunks[-1].candidates[0].avg_logprobs < 0


@every_framing
@pytest.mark.parametrize(("method", "prompt"), [("chat", HELLO), ("generate", "Hello")])
async def test_ollamas_logprobs(shim, method, prompt, stream):
    async with ollama.AsyncClient(shim.url) as client:
        got = await getattr(client, method)("m", prompt, logprobs=True, top_logprobs=3, stream=stream)
        lines = [line async for line in got] if stream else [got]
    check(plain(entry for line in lines for entry in line.logprobs or []))
    assert await shim.settle(5)
    assert shim.records[0].verdict.signals == ()
