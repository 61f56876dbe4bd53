"""Retries, fallbacks, the breaker, budgets and pauses."""

import asyncio
import json
import socket
from email.utils import formatdate
from time import time

import openai
import pytest

from shim.guard.retry import retry_after
from tests.builders import FORMATS, PROSE, ask, body, request
from tests.fake import ABORT, HEALTHY, Answer, fails, says

EMPTY = says(text="")


def code(response):
    return json.loads(response.data)["error"]["code"]


@pytest.fixture
def dead():
    """The URL of a port that we hold and do not listen on."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.mark.parametrize("first", [fails(429), fails(500), fails(529), Answer([ABORT]), Answer(b"<html>")])
async def test_transient_failures_are_retried(fake, proxy, post, first):
    response = await post(await proxy(await fake(first, HEALTHY)))
    assert (response.status, response.headers["x-shim-attempts"], response.headers["x-shim-verdict"]) == (
        200,
        "2",
        "ok",
    )


@pytest.mark.parametrize(
    "answer",
    [
        fails(400),
        fails(401),
        fails(503, x_should_retry="false"),
        fails(429, Retry_After="3600"),
        Answer(b'{"error": {"code": "insufficient_quota", "message": "pay"}}', 429),
        Answer(b"", 307, {"Location": "http://elsewhere.invalid/"}),
        says(text=PROSE, ending="length"),
        says(ending="content_filter"),
    ],
)
async def test_honest_answers_are_forwarded_once(fake, proxy, post, answer):
    upstream = await fake(answer)
    response = await post(await proxy(upstream))
    sent = answer.steps(ask("openai-chat")) if callable(answer.steps) else answer.steps
    assert (response.status, response.data, len(upstream.seen)) == (answer.status, sent, 1)
    assert {name: response.headers[name] for name in answer.headers} == answer.headers


async def test_retries_do_not_multiply_with_the_sdks(fake, proxy):
    upstream = await fake(fails(503, "the provider's own words", retry_after_ms="1"))
    async with openai.AsyncOpenAI(base_url=(await proxy(upstream)).url + "/v1", api_key="k") as client:
        with pytest.raises(openai.InternalServerError, match="own words") as raised:
            await client.chat.completions.create(**request("openai-chat")[1])
    assert raised.value.status_code == 503
    assert [seen.headers["x-stainless-retry-count"] for seen in upstream.seen] == ["0", "0", "0", "1", "2"]


async def test_one_attempt_leaves_retrying_to_the_client(fake, proxy, post):
    response = await post(await proxy(await fake(EMPTY), attempts=1))
    assert (response.status, code(response), response.headers.get("x-should-retry")) == (
        502,
        "shim_empty",
        None,
    )


async def test_retry_after_is_obeyed(fake, proxy, post):
    shim = await proxy(await fake(fails(429, Retry_After="0.3"), HEALTHY))
    await post(shim)
    first, second = shim.records[0].attempts
    assert second.start - (first.start + first.duration) > 0.29


def test_retry_after_spellings():
    assert retry_after({"Retry-After": "7", "Retry-After-Ms": "1500"}) == 1.5
    assert retry_after({"Retry-After": formatdate(time() + 1000, usegmt=True)}) == pytest.approx(1000, abs=30)
    assert retry_after({"Retry-After": "soon"}) == retry_after({"Retry-After": "nan"}) == 0


async def test_a_request_with_hosted_tools_is_repeated_only_if_it_was_not_accepted(fake, proxy, post):
    upstream = await fake(fails(429), EMPTY, HEALTHY)
    response = await post(await proxy(upstream), "openai-responses", background=True)
    assert (code(response), len(upstream.seen), response.headers["x-should-retry"]) == (
        "shim_empty",
        2,
        "false",
    )


async def test_an_unreachable_upstream_fails_over_or_is_named(fake, proxy, post, dead):
    response = await post(await proxy(dead))
    assert response.status == 502 and b"cannot connect to 127.0.0.1" in response.data
    assert (await post(await proxy(dead, fallback=(await fake()).url))).status == 200


@pytest.mark.parametrize("format", FORMATS)
async def test_a_fallback_gets_its_own_key_and_model(fake, proxy, post, monkeypatch, format):
    monkeypatch.setenv("SPARE_KEY", "spare-key")
    upstream, spare = await fake(EMPTY), await fake()
    shim = await proxy(
        upstream, fallback=spare.url + "/api/v9", fallback_key_env="SPARE_KEY", fallback_model="other"
    )
    assert (await post(shim, format, headers={"Authorization": "Bearer mine"})).status == 200
    seen, (name, template) = spare.seen[0], ask(format).format.key_header
    assert seen.headers[name] == template.format("spare-key") and "mine" not in str(seen.headers)
    if format == "gemini":
        assert seen.path == "/api/v9/models/other:generateContent"
    else:
        assert (seen.path, seen.json) == (
            "/api/v9" + request(format)[0][3:],
            upstream.seen[0].json | {"model": "other"},
        )


async def test_attempts_walk_the_chain_and_come_round(fake, proxy, post):
    urls = {name: (await fake(EMPTY)).url for name in "abc"}
    shim = await proxy("a", upstreams=urls | {"a": {"url": urls["a"], "fallback": ["b", "c"]}}, attempts=4)
    await post(shim)
    assert [attempt.upstream for attempt in shim.records[0].attempts] == ["a", "b", "c", "a"]


async def test_a_fallbacks_bad_key_is_not_blamed_on_the_client(fake, proxy, post):
    shim = await proxy(await fake(fails(503)), fallback=(await fake(fails(401))).url, attempts=2)
    assert (await post(shim)).status == 503


async def test_provider_state_is_never_failed_over(fake, proxy, post):
    upstream, spare = await fake(EMPTY), await fake()
    await post(await proxy(upstream, fallback=spare.url), "openai-responses", previous_response_id="r")
    assert (len(upstream.seen), len(spare.seen)) == (3, 0)


async def test_the_breaker_diverts_and_probes_its_way_back(fake, proxy, post, monkeypatch):
    now = [0]
    monkeypatch.setattr("shim.state.memory.monotonic", lambda: now[0])
    upstream, turns = await fake(EMPTY, EMPTY, EMPTY, HEALTHY), []
    shim = await proxy(
        upstream,
        fallback=(await fake()).url,
        breaker={"failures": 2, "cooldown": "30s"},
        health=[turns.append],
    )

    async def reached(calls):
        before = len(upstream.seen)
        assert {
            response.status for response in await asyncio.gather(*(post(shim) for _ in range(calls)))
        } == {200}
        return len(upstream.seen) - before

    assert [await reached(1), await reached(1), await reached(5)] == [1, 1, 0]
    now[0] = 31
    assert [await reached(5), await reached(5)] == [1, 0]
    now[0] = 62
    assert [await reached(1), await reached(5)] == [1, 5]
    assert [turn.degraded for turn in turns] == [True, False]


async def test_the_breaker_ignores_honest_answers_and_never_refuses(fake, proxy, post):
    upstream = await fake(fails(400), says(text="x", ending="length"), says(ending="content_filter"), HEALTHY)
    spare = await fake()
    guarded = await proxy(upstream, fallback=spare.url, breaker={"failures": 1})
    alone = await proxy(await fake(EMPTY, HEALTHY), attempts=1, breaker={"failures": 1})
    assert [(await post(guarded)).status for _ in range(4)] == [400, 200, 200, 200] and not spare.seen
    assert [(await post(alone)).status for _ in range(2)] == [502, 200]


async def test_rules_and_actions(fake, proxy, post):
    rules = [
        {"when": {"model": "GLM-*"}, "min_chars": 500, "actions": {"tiny": "error"}},
        {"when": {"host": "127.*", "model": "glm-lax"}, "actions": {"tiny": "forward"}},
    ]
    shim = await proxy(await fake(), rules=rules)
    got = [await post(shim, model=model) for model in ("m", "glm-5", "glm-lax")]
    got.append(await post(shim, model="glm-5", headers={"x-shim-min-chars": "0"}))
    assert [(r.status, r.headers["x-shim-verdict"], r.headers["x-shim-attempts"]) for r in got] == [
        (200, "ok", "1"),
        (502, "tiny", "1"),
        (200, "tiny", "1"),
        (200, "ok", "1"),
    ]
    assert got[2].data == body(ask("openai-chat", model="glm-lax"), text=PROSE)


async def test_a_call_budget_is_exact_and_counts_retries(fake, proxy, post):
    upstream = await fake(EMPTY, HEALTHY)
    shim = await proxy(upstream, max_calls=7)
    await post(shim)
    responses = await asyncio.gather(*(post(shim) for _ in range(20)))
    refused = [response for response in responses if response.status == 429]
    assert (len(upstream.seen), len(refused)) == (7, 15)
    assert (code(refused[0]), refused[0].headers["x-should-retry"]) == ("shim_budget", "false")


async def test_a_token_budget_labels_its_estimate(fake, proxy, post):
    shim = await proxy(await fake(HEALTHY, says(text=PROSE, tokens=None)), max_total_tokens=100)
    responses = [await post(shim) for _ in range(3)]
    assert [response.status for response in responses] == [200, 200, 429]
    assert b"111 used, 51 of them estimated" in responses[2].data
    assert [record.attempts[0].tokens.estimated for record in shim.records[:2]] == [False, True]


@pytest.mark.parametrize("budget", [{"max_conversation_calls": 2}, {"max_conversation_tokens": 100}])
async def test_a_conversations_budget_spares_the_others(fake, proxy, post, budget):
    shim = await proxy(await fake(), **budget)
    statuses = [(await post(shim, headers={"x-shim-conversation": name})).status for name in "aaab"]
    assert statuses == [200, 200, 429, 200]


async def test_pause_and_resume(fake, proxy, post, cli, dead):
    shim = await proxy(await fake())

    async def after(*arguments):
        assert (await cli(*arguments, "--listen", f"127.0.0.1:{shim.port}"))[0] == 0
        return [
            (await post(shim, headers={"x-shim-conversation": name})).status for name in ("a b/é", "other")
        ]

    assert await after("pause", "a b/é") == [429, 200]
    assert await after("pause") == [429, 429]
    assert await after("resume") == [200, 200]
    status, _, err = await cli("pause", "--listen", dead.removeprefix("http://"))
    assert status == 2 and "no proxy answers" in err


async def test_a_fallback_on_the_same_host_has_its_own_breaker(fake, proxy, post):
    host = await fake(EMPTY, HEALTHY, EMPTY, HEALTHY)
    shim = await proxy(host.url + "/a", fallback=host.url + "/b", breaker={"failures": 2})
    for _ in range(3):
        await post(shim)
    assert "".join(seen.path[1] for seen in host.seen) == "ababb"
