"""Spans as a collector gets them over OTLP."""

import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from shim.app import running
from shim.config.settings import Settings
from shim.errors import UsageError
from tests.builders import FORMATS, PROSE, body, frames
from tests.fake import HEALTHY, Answer, fails, says

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACED = {"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": "vendor=1"}
KEY = "sk-live-0123456789abcdefghij"
FAILED = 2


def plain(value):
    value = getattr(value, value.WhichOneof("value"))
    return [*map(plain, value.values)] if hasattr(value, "values") else value


def facts(holder):
    return {attribute.key: plain(attribute.value) for attribute in holder.attributes}


@pytest.fixture
def traced(fake, monkeypatch):
    """A proxy. Once it has stopped, `spans` holds what it exported, in order of start."""

    @asynccontextmanager
    async def start(upstream, **options):
        collector = await fake(Answer(b""))
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        settings = Settings(listen="127.0.0.1:0", upstream=upstream.url, otel=True, backoff=0, **options)
        async with running(settings) as engine:
            yield (got := SimpleNamespace(url=engine.url))
        got.bytes = b"".join(seen.body for seen in collector.seen)
        got.groups = ExportTraceServiceRequest.FromString(got.bytes).resource_spans
        spans = [span for group in got.groups for scope in group.scope_spans for span in scope.spans]
        got.spans = sorted(spans, key=lambda span: span.start_time_unix_nano)

    return start


@pytest.mark.parametrize("format", FORMATS)
async def test_each_attempt_is_a_child_and_its_upstreams_parent(fake, traced, post, format):
    upstream, spare = await fake(says(text="")), await fake()
    async with traced(upstream, fallback=spare.url) as shim:
        response = await post(shim, format, stream=True, headers=TRACED)
    call, first, second = shim.spans
    assert facts(shim.groups[0].resource)["service.name"] == "shim"
    assert {span.trace_id.hex() for span in shim.spans} == {TRACE}
    assert [span.parent_span_id.hex() for span in shim.spans] == [PARENT, *[call.span_id.hex()] * 2]
    for span, seen in ((first, upstream.seen[0]), (second, spare.seen[0])):
        assert seen.headers.getall("traceparent") == [f"00-{TRACE}-{span.span_id.hex()}-01"]
        assert seen.headers["tracestate"] == "vendor=1"
    assert [span.status.code == FAILED for span in shim.spans] == [False, True, False]
    assert (facts(first)["error.type"], facts(first)["shim.silent"]) == ("empty", True)
    assert (facts(call)["shim.id"], facts(call)["shim.attempts"]) == (response.headers["x-shim-id"], 2)
    operation = "generate_content" if format == "gemini" else "chat"
    expected = {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": {"gemini": "gcp.gemini", "anthropic": "anthropic"}.get(format, "openai"),
        "gen_ai.output.type": "text",
        "gen_ai.request.model": "m",
        "gen_ai.request.max_tokens": 1000,
        "gen_ai.request.stream": True,
        "gen_ai.response.model": "m",
        "gen_ai.usage.input_tokens": 20,
        "gen_ai.usage.output_tokens": 40,
        "server.address": "127.0.0.1",
        "server.port": spare.port,
    }
    assert second.name == f"{operation} m" and expected.items() <= facts(second).items()
    assert {"gen_ai.response.time_to_first_chunk", "gen_ai.response.finish_reasons"} <= facts(second).keys()


async def test_usage_is_the_providers_own_or_absent(fake, traced, post):
    def detailed(ask):
        reply = json.loads(body(ask, text=PROSE)) | {"id": "chatcmpl-7"}
        reply["usage"] |= {
            "prompt_tokens_details": {"cached_tokens": 12},
            "completion_tokens_details": {"reasoning_tokens": 9},
        }
        return json.dumps(reply).encode()

    async with traced(await fake(Answer(detailed), says(text=PROSE, tokens=None))) as shim:
        await post(shim)
        await post(shim)
    measured, missing = facts(shim.spans[1]), facts(shim.spans[3])
    assert measured["gen_ai.response.id"] == "chatcmpl-7"
    assert measured["gen_ai.usage.cache_read.input_tokens"] == 12
    assert measured["gen_ai.usage.reasoning.output_tokens"] == 9
    assert not [name for name in missing if "usage" in name]


async def test_spans_hold_no_text_and_no_key(fake, traced, post):
    async with traced(await fake(fails(500, f"{KEY} may not ask about quinces"), HEALTHY)) as shim:
        await post(shim, prompt="quinces?", model="m\ud800", limit=2**70, headers={"x-api-key": KEY})
    assert len(shim.spans) == 3 and facts(shim.spans[1])["error.type"] == "500"
    assert not [text for text in (KEY, "quinces", PROSE[:20]) if text.encode() in shim.bytes]


async def test_refused_unsampled_and_garbled_calls(fake, traced, post):
    upstream = await fake()
    async with traced(upstream, max_calls=2) as shim:
        await post(shim, headers={"traceparent": f"00-{TRACE}-{PARENT}-00"})
        await post(shim, headers={"traceparent": "nonsense"})
        await post(shim, headers=TRACED)
    fresh, _, refused = shim.spans
    unsampled = upstream.seen[0].headers["traceparent"]
    assert unsampled.startswith(f"00-{TRACE}-") and unsampled.endswith("-00")
    assert not fresh.parent_span_id and fresh.trace_id.hex() in upstream.seen[1].headers["traceparent"]
    assert (refused.parent_span_id.hex(), facts(refused)["shim.action"]) == (PARENT, "rejected")


@pytest.mark.parametrize("options", [{}, {"otel": True, "observe": True}])
async def test_traceparent_passes_unchanged_otherwise(fake, proxy, post, monkeypatch, options):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "none")
    upstream = await fake()
    await post(await proxy(upstream, **options), headers=TRACED)
    assert upstream.seen[0].headers["traceparent"] == TRACED["traceparent"]


@pytest.mark.parametrize(
    ("name", "value"), [("OTEL_TRACES_EXPORTER", "zipkin"), ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")]
)
async def test_an_exporter_that_we_lack_is_an_error(proxy, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(UsageError, match=f"{name} is {value}"):
        await proxy(otel=True)


async def test_each_choice_has_a_finish_reason_even_if_none_came(fake, traced, post):
    def two(ask):
        reply = json.loads(body(ask, text=PROSE))
        reply["choices"].append(reply["choices"][0] | {"index": 1, "finish_reason": "length"})
        return json.dumps(reply).encode()

    cut = Answer(lambda ask: frames(body(ask, text=PROSE))[:3])
    async with traced(await fake(Answer(two), cut), attempts=1) as shim:
        await post(shim, n=2)
        await post(shim, stream=True)
    spans = [*map(facts, shim.spans)]
    reasons = [span["gen_ai.response.finish_reasons"] for span in spans]
    assert reasons == [["stop", "length"], ["stop", "length"], ["error"], ["error"]]
    assert [span.get("gen_ai.request.choice.count") for span in spans] == [2, 2, None, None]
    assert [span.get("gen_ai.request.stream") for span in spans] == [None, None, True, True]


async def test_spans_have_the_sampling_and_the_name_that_the_client_gave(fake, traced, post):
    async with traced(await fake()) as shim:
        await post(shim, seed=7, temperature=0, top_p=10**400, headers={"x-shim-conversation": "night"})
        await post(shim, "gemini", generationConfig={"topK": 40})
    named, gemini = facts(shim.spans[1]), facts(shim.spans[3])
    assert (named["gen_ai.request.seed"], named["gen_ai.request.temperature"]) == (7, 0.0)
    assert named["gen_ai.conversation.id"] == "night" and "gen_ai.request.top_p" not in named
    assert gemini["gen_ai.request.top_k"] == 40 and "gen_ai.conversation.id" not in gemini
