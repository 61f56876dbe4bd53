"""What the guard repeats, what it leaves to the client, and what its errors carry."""

import json

import openai
import pytest

from shim.wire.framing import SSE
from tests import sdks
from tests.builders import PROSE, ask, body, frames
from tests.fake import ABORT, HEALTHY, Answer, fails, says

EMPTY = says(text="")
MCP = [{"type": "mcp", "server_label": "pay", "server_url": "https://mcp.invalid"}]
SPENT = Answer(b'{"error": {"code": "insufficient_quota", "message": "pay"}}', 429)


def failed_stream(code, after=1):
    """A Responses stream that fails after so many healthy events."""
    healthy = frames(body(ask("openai-responses", True), text=PROSE))[:after]
    created = json.loads(healthy[0].partition(b"data: ")[2])["response"]
    response = created | {"status": "failed", "error": {"code": code, "message": "no"}}
    failed = {"type": "response.failed", "sequence_number": after, "response": response}
    return Answer(lambda _: [*healthy, 0.02, SSE.frame(failed, "response.failed")])


def events(response):
    return [json.loads(line[6:]) for line in response.data.splitlines() if line.startswith(b"data: ")]


@pytest.mark.parametrize(
    ("name", "value", "calls"),
    [
        ("X-Stainless-Retry-Count", "0", "aba"),
        ("X-Stainless-Retry-Count", "10", "ab"),
        ("X-Stainless-Retry-Count", "many", "aba"),
        ("amz-sdk-request", "attempt=1; max=3", "aba"),
        ("amz-sdk-request", "ttl=20260101T000000Z; attempt=2; max=3", "ab"),
        ("amz-sdk-request", "attempt=10", "ab"),
        ("x-goog-api-client", "gl-go/1.27 gccl-attempt-count/1", "aba"),
        ("x-goog-api-client", "gl-go/1.27 gccl-attempt-count/2", "ab"),
    ],
)
async def test_a_retry_gets_one_attempt_for_each_target(fake, proxy, post, name, value, calls):
    host = await fake(fails(503))
    response = await post(await proxy(host.url + "/a", fallback=host.url + "/b"), headers={name: value})
    assert "".join(seen.path[1] for seen in host.seen) == calls
    assert (response.status, response.headers.get("x-should-retry")) == (503, None)


@pytest.mark.parametrize(
    ("answer", "calls", "advice"),
    [
        (fails(429), 3, None),
        (fails(498), 3, None),
        (Answer([ABORT]), 3, None),
        (Answer([b'{"choices": [', 0.01, ABORT]), 3, None),
        (Answer(b'{"error": {"code": 503, "message": "busy"}}'), 3, None),
        (fails(400), 1, None),
        (SPENT, 1, "false"),
        (EMPTY, 3, "false"),
    ],
)
async def test_only_a_hopeless_retry_is_forbidden(fake, proxy, post, answer, calls, advice):
    upstream = await fake(answer)
    response = await post(await proxy(upstream))
    assert response.status >= 400
    assert (len(upstream.seen), response.headers.get("x-should-retry")) == (calls, advice)


@pytest.mark.parametrize("spare", [EMPTY, fails(429, Retry_After="3600"), fails(500, x_should_retry="false")])
async def test_a_failed_fallback_does_not_end_the_clients_retries(fake, proxy, post, spare):
    shim = await proxy(await fake(fails(429, Retry_After="2")), fallback=(await fake(spare)).url, attempts=2)
    response = await post(shim)
    assert (response.status, response.headers["Retry-After"]) == (429, "2")
    assert "x-should-retry" not in response.headers


@pytest.mark.parametrize("name", ["x-stainless-read-timeout", "x-stainless-timeout", "X-Server-Timeout"])
async def test_a_wait_that_the_client_would_not_sit_out_is_handed_on(fake, proxy, post, name):
    shim = await proxy(await fake(fails(429, Retry_After="8"), HEALTHY))
    response = await post(shim, headers={name: "10"})
    assert (response.status, response.headers["Retry-After"]) == (429, "8")


async def test_waiting_does_not_turn_a_status_into_an_event(fake, proxy, post):
    shim = await proxy(await fake(fails(429, Retry_After="2")), patience="1s")
    response = await post(shim, stream=True)
    assert (response.status, response.headers["x-shim-attempts"]) == (429, "1")


def exhausted(delay, status):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}]
    error = {"code": 429, "message": "slow down", "status": "RESOURCE_EXHAUSTED", "details": details}
    return Answer(json.dumps({"error": error}).encode(), status)


async def test_geminis_retry_delay_is_obeyed_or_handed_on(fake, proxy, post):
    shim = await proxy(await fake(exhausted("0.3s", 429), exhausted("90.5s", 200)))
    response = await post(shim, "gemini")
    first, second = shim.records[0].attempts
    assert second.start - (first.start + first.duration) > 0.29
    assert (response.status, response.headers["Retry-After"]) == (429, "91")


@pytest.mark.parametrize(
    "answer", [*map(fails, (408, 500, 502, 504, 524)), Answer(b"upstream reset", 503), Answer([ABORT])]
)
async def test_a_side_effect_is_never_repeated(fake, proxy, answer):
    upstream, spare = await fake(answer, HEALTHY), await fake()
    shim = await proxy(upstream, fallback=spare.url)
    with pytest.raises(openai.APIStatusError):
        await sdks.call(
            shim.url, "openai-responses", body={"model": "m", "input": "Pay", "tools": MCP}, retries=2
        )
    assert (len(upstream.seen), len(spare.seen)) == (1, 0)


@pytest.mark.parametrize("status", [429, 498, 503, 529])
async def test_a_refusal_proves_that_nothing_ran(fake, proxy, post, status):
    shim = await proxy(await fake(fails(status), HEALTHY))
    assert (await post(shim, "openai-responses", background=True)).status == 200


async def test_observing_adds_no_advice(fake, proxy, post):
    response = await post(
        await proxy(await fake(fails(504)), observe=True), "openai-responses", background=True
    )
    assert (response.status, response.headers.get("x-should-retry")) == (504, None)


@pytest.mark.parametrize(("kind", "calls"), [("continue", 1), ("create", 3)])
async def test_a_thread_stays_with_its_provider(fake, proxy, post, kind, calls):
    upstream, spare = await fake(fails(500)), await fake()
    await post(await proxy(upstream, fallback=spare.url), "anthropic", thread={"type": kind})
    assert (len(upstream.seen), len(spare.seen)) == (calls, 0)


async def test_groqs_full_tier_is_retried_inside_a_stream(fake, proxy):
    full = SSE.frame({"error": {"message": "full", "code": "capacity_exceeded", "status_code": 498}}, "")
    shim = await proxy(await fake(Answer(lambda _: full), HEALTHY))
    assert (await sdks.call(shim.url, "openai-chat", stream=True)).text == PROSE


@pytest.mark.parametrize("after", [1, 6])
@pytest.mark.parametrize("code", ["cyber_policy", "insufficient_quota"])
async def test_an_sdk_raises_on_a_final_error_after_one_call(fake, proxy, code, after):
    upstream = await fake(failed_stream(code, after))
    with pytest.raises(openai.APIError) as raised:
        await sdks.call((await proxy(upstream)).url, "openai-responses", stream=True, retries=2)
    assert (raised.value.code, len(upstream.seen)) == (code, 1)
    assert not isinstance(raised.value, openai.InternalServerError)


@pytest.mark.parametrize(
    ("code", "after", "calls"),
    [("cyber_policy", 1, 1), ("cyber_policy", 6, 1), ("rate_limit_exceeded", 1, 3)],
)
async def test_codex_gets_the_providers_own_event(fake, proxy, post, code, after, calls):
    upstream = await fake(failed_stream(code, after))
    shim = await proxy(upstream)
    response = await post(shim, "openai-responses", stream=True, headers={"originator": "codex_cli_rs"})
    first, *_, failed, error = events(response)
    assert (response.status, len(upstream.seen), first["type"]) == (200, calls, "response.created")
    assert (failed["type"], failed["response"]["error"]["code"]) == ("response.failed", code)
    assert (error["type"], error["sequence_number"]) == ("error", after + 1)


async def test_our_error_event_is_numbered_after_the_last(fake, proxy, post):
    cut = frames(body(ask("openai-responses", True), text=PROSE))[:6]
    response = await post(await proxy(await fake(Answer(lambda _: cut))), "openai-responses", stream=True)
    assert [event["sequence_number"] for event in events(response)] == [0, 1, 2, 3, 4, 5, 6]


async def test_our_errors_keep_what_the_provider_said_of_the_call(fake, proxy, post):
    kept = {
        "Access-Control-Allow-Origin": "*",
        "Access-Control-Expose-Headers": "request-id",
        "Vary": "Origin",
        "request-id": "1",
        "x-amzn-RequestId": "2",
        "apim-request-id": "3",
        "cf-ray": "4",
        "x-ratelimit-remaining-tokens": "5",
        "anthropic-ratelimit-requests-reset": "6",
    }
    response = await post(await proxy(await fake(Answer(EMPTY.steps, 200, kept | {"ETag": "of-the-body"}))))
    assert (response.status, response.headers.get("ETag")) == (502, None)
    assert {name: response.headers.get(name) for name in kept} == kept


async def test_a_lost_connection_keeps_the_cors_headers_of_an_earlier_attempt(fake, proxy, post):
    upstream = await fake(fails(500, Access_Control_Allow_Origin="*"), Answer([ABORT]))
    response = await post(await proxy(upstream))
    assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (502, "*")


@pytest.mark.parametrize(("status", "calls"), [(503, 1), (429, 3)])
async def test_codex_keeps_the_retries_that_it_makes_itself(fake, proxy, post, status, calls):
    provider = await fake(fails(status))
    await post(await proxy(provider), "openai-responses", headers={"originator": "codex_exec"})
    assert len(provider.seen) == calls
