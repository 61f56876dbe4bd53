"""OpenTelemetry spans: one for a call, and a child for each attempt.

They hold names and numbers only. A signal's detail can quote a prompt, so it stays out.
"""

import asyncio
import logging
import os
import sys
import threading
from dataclasses import dataclass, field
from typing import Any, Self

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter
from opentelemetry.trace import Span, SpanKind, StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from shim.errors import UsageError
from shim.guard import sigv4
from shim.guard.parts import AddressedAttempt, CallFacts, CallListener
from shim.guard.upstream import Request
from shim.judge import Verdict
from shim.records.record import Record, Try
from shim.records.redaction import Redactor
from shim.text import label
from shim.wire import Ask, Reply
from shim.wire.details import identity, sampling

_AT_EXIT = 3
_W3C = TraceContextTextMapPropagator()


@dataclass
class _Open:
    call: Span
    asked: dict[str, Any]  # the attributes that all of them have
    attempts: list[Span] = field(default_factory=list)


class Traces(CallListener):
    def __init__(self, propagates: bool) -> None:
        try:
            resource = Resource.create()
            if str(resource.attributes.get("service.name")).startswith("unknown_service"):
                resource = resource.merge(Resource({"service.name": "shim"}))
            self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
            if exporter := _exporter():
                self._provider.add_span_processor(BatchSpanProcessor(exporter))
        except ValueError as error:
            raise UsageError(f"--otel: an OTEL_* variable is unusable: {error}") from None
        self._tracer = self._provider.get_tracer("shim")
        self._open: dict[CallFacts, _Open] = {}
        self._propagates = propagates

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        """Send what is left, but do not wait out the exporter's retries."""
        flush = threading.Thread(target=self._provider.shutdown, daemon=True)
        flush.start()
        await asyncio.to_thread(flush.join, _AT_EXIT)
        if flush.is_alive():
            logging.getLogger("shim").warning("stopping before the collector has taken every span")

    def started(self, call: CallFacts) -> None:
        parent = _W3C.extract(call.asked.headers, Context())
        asked = _of_request(call.asked.ask)
        if call.given_name:  # the conventions want no name that was worked out from the content
            asked["gen_ai.conversation.id"] = label(call.redactor.name(call.given_name))
        self._open[call] = _Open(self._start(call, call.asked, asked, SpanKind.SERVER, parent), asked)

    def attempt_started(self, call: CallFacts) -> None:
        spans = self._open[call]
        request = call.attempts[-1].request
        span = self._start(call, request, spans.asked, SpanKind.CLIENT, set_span_in_context(spans.call))
        spans.attempts.append(span)
        if self._propagates and not sigv4.covers(request.headers, "traceparent"):
            _W3C.inject(request.headers, set_span_in_context(span))

    def _start(
        self, call: CallFacts, request: Request, asked: dict[str, Any], kind: SpanKind, parent: Context
    ) -> Span:
        ask = request.ask
        model = label(call.redactor.name(ask.model))
        operation = ask.format.operation
        attributes = asked | {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": ask.format.provider,
            "gen_ai.request.model": model,
            "gen_ai.request.max_tokens": _number(ask.limit),
        }
        if kind is SpanKind.CLIENT:
            attributes |= {"server.address": request.url.raw_host, "server.port": request.url.port}
        return self._tracer.start_span(f"{operation} {model}", parent, kind, _given(attributes))

    def finished(self, call: CallFacts, record: Record | None) -> None:
        spans = self._open.pop(call)
        if not record:
            return
        for number, (span, attempt, tried) in enumerate(
            zip(spans.attempts, call.attempts, record.attempts, strict=True), 1
        ):
            facts = _of_attempt(tried, attempt.reply, record.stream, call.redactor) | {"shim.attempt": number}
            facts["gen_ai.response.finish_reasons"] = _finish_reasons(attempt)
            _judge(span, tried.verdict, tried.response.status, facts)
            span.end(int((call.time + attempt.finish - call.start) * 1e9))
        facts = {
            "shim.id": record.id,
            "shim.upstream": record.upstream,
            "shim.action": record.action,
            "shim.attempts": len(record.attempts),
        }
        if call.given:
            facts["gen_ai.response.finish_reasons"] = _finish_reasons(call.given)
        _judge(spans.call, record.verdict, record.status, facts)
        spans.call.end()


def _of_request(ask: Ask) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    if ask.traffic.is_in_words:
        facts["gen_ai.output.type"] = "json" if ask.wants_json else "text"
    if ask.stream:
        facts["gen_ai.request.stream"] = True
    if ask.choices != 1:
        facts["gen_ai.request.choice.count"] = _number(ask.choices)
    for name, value in sampling(ask).items():
        if name in ("seed", "top_k"):
            facts[f"gen_ai.request.{name}"] = _number(value)
        elif abs(value) <= sys.float_info.max:
            facts[f"gen_ai.request.{name}"] = float(value)
    return facts


def _finish_reasons(attempt: AddressedAttempt) -> list[str] | None:
    """One for each choice, with `error` for one that never came. Some hosts give none with a sound reply."""
    reply = attempt.reply
    choices = [reply, *(reply.others[index] for index in sorted(reply.others))]
    reasons = [choice.claimed for choice in choices]
    if not any(reasons) and (attempt.verdict.kind == "ok" or not attempt.ask.traffic.is_in_words):
        return None
    return [label(reason or "error") for reason in reasons]


def _of_attempt(tried: Try, reply: Reply, stream: bool, redactor: Redactor) -> dict[str, Any]:
    facts: dict[str, Any] = {"shim.upstream": tried.upstream, "shim.output_chars": tried.chars}
    facts["gen_ai.response.time_to_first_chunk"] = tried.first_token if stream else None
    for name, value in identity(reply).items():
        facts[f"gen_ai.response.{name}"] = label(redactor.text(value))
    if usage := reply.usage:  # measured, never our estimate
        counts = {
            "cache_read.input": usage.cache_read or None,
            "cache_write.input": usage.cache_write or None,
        }
        counts |= {"input": usage.input, "output": usage.output, "reasoning.output": usage.reasoning or None}
        facts |= {f"gen_ai.usage.{name}_tokens": _number(n) for name, n in counts.items()}
    return facts


def _judge(span: Span, verdict: Verdict, status: int, facts: dict[str, Any]) -> None:
    kind = "cancelled" if verdict.has("cancelled") else verdict.kind
    facts |= {
        "http.response.status_code": status or None,
        "shim.kind": kind,
        "shim.silent": verdict.silent,
        "shim.signals": [signal.name for signal in verdict.signals] or None,
    }
    # As elsewhere, a refusal, an honest limit and a client that left are not failures.
    if verdict.silent or kind not in ("ok", "refused", "truncated", "cancelled"):
        facts["error.type"] = str(status) if kind == "error" and status >= 400 else kind
        span.set_status(StatusCode.ERROR, kind)
    span.set_attributes(_given(facts))


def _number(value: Any) -> int | None:
    """One integer that OTLP cannot encode would cost the whole batch."""
    return value if type(value) is int and 0 <= value < 1 << 63 else None


def _given(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _exporter() -> SpanExporter | None:
    name = os.environ.get("OTEL_TRACES_EXPORTER", "").strip().lower() or "otlp"
    if name == "none":
        return None
    if name == "console":
        return ConsoleSpanExporter(out=sys.stderr, formatter=lambda span: span.to_json(None) + "\n")
    if name != "otlp":
        raise UsageError(f"--otel: OTEL_TRACES_EXPORTER is {name}; expected otlp, console or none")
    variables = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
    variable = next(filter(os.environ.get, variables), None)
    if variable and os.environ[variable].strip() != "http/protobuf":
        raise UsageError(f"--otel: {variable} is {os.environ[variable]}; only http/protobuf is supported")
    return OTLPSpanExporter()
