"""A request that is too long and a model that is gone. test_matrix.py shows both to each SDK."""

import json

import openai
import pytest
from multidict import CIMultiDict
from yarl import URL

from shim.faults import library
from shim.faults.inject import Player
from shim.guard.upstream import Request
from shim.offline.simulator import Simulator
from shim.wire.causes import named_cause, refusal_cause
from shim.wire.formats.side import read_side, side_of
from tests.faults import rig
from tests.faults.test_matrix import CLIENTS

LONG = "Tell me about tides. " * 20
GEMINI_INPUT = {"content": {"parts": [{"text": LONG}]}}


def player(name, start=0):
    return Player(library.load(name), Simulator(), start)


async def cause(upstream, asked):
    if not (failure := (await rig.answer(upstream, asked)).failure):
        return None
    named = named_cause(failure.code, failure.message, failure.native)
    return named or refusal_cause(failure.status, failure.code, failure.message)


def embedding(path, body):
    url = f"https://provider.test{path}"
    return Request(
        URL(url), CIMultiDict(), json.dumps(body).encode(), read_side(side_of("POST", url), url, body)
    )


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("format", CLIENTS)
async def test_the_same_request_overflows_again_and_a_shorter_one_fits(format, stream):
    upstream = player("context-overflow")
    options = {"truncate": False} if format == "ollama" else {}
    prompts = [LONG, LONG, LONG[:-10], LONG[:300], LONG * 2]
    causes = [await cause(upstream, rig.request(format, stream, prompt=text, **options)) for text in prompts]
    assert causes == ["overflow", "overflow", "overflow", None, "overflow"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("format", CLIENTS)
async def test_a_retired_model_is_known_for_one(format, stream):
    assert await cause(player("retired-model"), rig.request(format, stream)) == "model"


@pytest.mark.parametrize(("name", "why"), [("context-overflow", "overflow"), ("retired-model", "model")])
async def test_each_run_picks_its_own_model_at_the_call_where_it_starts(name, why):
    for start, expected in [(0, [why, None, why, None]), (1, [None, why, None, why])]:
        upstream = player(name, start)
        assert [await cause(upstream, rig.request(model=model)) for model in "abab"] == expected


async def test_the_same_model_answers_at_another_host():
    upstream = player("retired-model")
    assert [await cause(upstream, rig.request(host=host)) for host in ("a.test", "b.test")] == ["model", None]


async def test_a_window_can_be_given():
    upstream = Player(rig.scenario({"fault": "context_overflow", "window": 100}), Simulator())
    assert await cause(upstream, rig.request()) is None
    reply = await rig.answer(upstream, rig.request("anthropic", prompt=LONG))
    assert reply.failure.message == "prompt is too long: 111 tokens > 100 maximum"


async def test_a_streamed_response_fails_in_the_events_that_clients_read():
    response = await player("context-overflow")(rig.request("openai-responses", True))
    lines = b"".join([chunk async for chunk in response.body]).splitlines()
    events = [json.loads(line[5:]) for line in lines if line.startswith(b"data:")]
    assert [(event["sequence_number"], event["type"]) for event in events] == [
        (0, "response.created"),
        (1, "response.in_progress"),
        (2, "error"),
        (3, "response.failed"),
    ]
    assert events[3]["response"]["error"]["code"] == "context_length_exceeded"


@pytest.mark.parametrize(
    ("path", "body", "overflow"),
    [
        ("/v1/embeddings", {"model": "m", "input": LONG}, "overflow"),
        ("/v1beta/models/m:embedContent", GEMINI_INPUT, None),
        ("/v1beta/models/m:batchEmbedContents", {"requests": [GEMINI_INPUT]}, None),
        ("/api/embed", {"model": "m", "input": LONG}, None),
        ("/api/embed", {"model": "m", "input": LONG, "truncate": False}, "overflow"),
        ("/api/embeddings", {"model": "m", "prompt": LONG}, "overflow"),
    ],
)
async def test_embeddings_overflow_only_where_the_provider_does_not_cut_them(path, body, overflow):
    assert await cause(player("context-overflow"), embedding(path, body)) == overflow
    assert await cause(player("retired-model"), embedding(path, body)) == "model"


async def test_a_program_that_splits_its_input_gets_its_vectors(proxy, fake):
    engine = await proxy(await fake(), observe=True)
    engine.play(library.load("context-overflow"), Simulator())
    async with openai.AsyncOpenAI(base_url=f"{engine.url}/v1", api_key="made-up") as client:
        with pytest.raises(openai.BadRequestError, match="maximum context length is 95 tokens"):
            await client.embeddings.create(model="m", input=["short", LONG])
        vectors = await client.embeddings.create(model="m", input=["short", LONG[:210], LONG[210:]])
    assert len(vectors.data) == 3
