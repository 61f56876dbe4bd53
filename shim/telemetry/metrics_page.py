"""The counts in Prometheus's format. Imported at the first scrape."""

import asyncio
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate

from aiohttp import web
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from shim.process import stderr
from shim.server.backend import Backend
from shim.state.breaker import Breaker
from shim.telemetry.metrics import Histogram, Metrics
from shim.text import label

_PAIR = ("upstream", "model")
_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


@dataclass
class _Snapshot(Collector):
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


async def page(metrics: Metrics, backend: Backend, unrecorded: int) -> web.Response:
    metrics.flush()
    snapshot = _Snapshot([*await _of_proxy(metrics, backend, unrecorded), *_of_traffic(metrics)])
    text = await asyncio.to_thread(generate_latest, snapshot)  # thousands of lines must not hold up streams
    return web.Response(body=text, headers={"Content-Type": _CONTENT_TYPE})


async def _of_proxy(metrics: Metrics, backend: Backend, unrecorded: int) -> list[Metric]:
    breakers = GaugeMetricFamily("shim_breaker_open", "1 while the circuit breaker is open.", labels=_PAIR)
    breaker = Breaker(backend.settings.breaker, backend.state)
    pairs = list(metrics.named)
    opened = await asyncio.gather(*(breaker.is_open(*pair) for pair in pairs))
    for pair, is_open in zip(pairs, opened, strict=True):
        breakers.add_metric([*map(label, pair)], is_open)
    rejected = CounterMetricFamily("shim_rejected_calls", "Calls that the proxy refused.", labels=["reason"])
    for reason, count in metrics.rejected.items():
        rejected.add_metric([reason], count)
    unjudged = CounterMetricFamily(
        "shim_unjudged_requests", "LLM requests that the guard could not read.", labels=["endpoint"]
    )
    for endpoint, count in metrics.unjudged.items():
        unjudged.add_metric([endpoint], count)
    families = [
        breakers,
        rejected,
        unjudged,
        GaugeMetricFamily("shim_pauses", "Pauses in force.", len(await backend.state.paused())),
        CounterMetricFamily("shim_unrecorded", "Journal lines not written.", unrecorded),
        CounterMetricFamily("shim_unlogged", "Log lines not written.", stderr.dropped_lines()),
    ]
    if backend.settings.state:
        shared = backend.state.health()["state"] == "shared"
        families.append(GaugeMetricFamily("shim_shared_state_up", "0 while Redis is out of reach.", shared))
    return families


def _of_traffic(metrics: Metrics) -> Iterator[Metric]:
    def counter(name: str, about: str, *labels: str) -> CounterMetricFamily:
        return CounterMetricFamily(f"shim_{name}", about, labels=(*_PAIR, *labels))

    def histogram(name: str, about: str) -> HistogramMetricFamily:
        return HistogramMetricFamily(f"shim_{name}", about, labels=_PAIR)

    calls = counter("calls", "Calls, by the verdict of the reply that was delivered.", "kind")
    attempts = counter("attempts", "Attempts, by verdict. Trouble that retries hide shows here.", "kind")
    warnings = counter("warnings", "Warnings on attempts, by signal.", "signal")
    silent = counter("silent_failures", "Attempts that failed, but were reported as a success.")
    recovered = counter("recovered_calls", "Calls that a later attempt saved.")
    failed = counter("failed_calls", "Calls whose work was left undone, whoever was to blame.")
    tokens = counter("tokens", "Tokens, estimated where usage was missing.", "direction", "estimated")
    cache = counter("cache_tokens", "Of the input tokens, those of a cache's `read` or `write`.", "use")
    reasoning = counter("reasoning_tokens", "Of the output tokens, those spent on reasoning.")
    chars = histogram("output_chars", "Characters of text and tool arguments in each 2xx attempt.")
    first = histogram("time_to_first_token_seconds", "From a streamed attempt's start to its first output.")
    duration = histogram("call_duration_seconds", "A client call from start to end, retries included.")
    for pair, series in metrics.series.items():
        for family, counts in (calls, series.calls), (attempts, series.attempts), (warnings, series.warnings):
            for name, count in counts.items():
                family.add_metric((*pair, name), count)
        silent.add_metric(pair, series.silent)
        recovered.add_metric(pair, series.recovered)
        failed.add_metric(pair, series.failed)
        for direction, totals in ("input", series.input), ("output", series.output):
            for estimated, total in totals.items():
                tokens.add_metric((*pair, direction, str(estimated).lower()), total)
        cache.add_metric((*pair, "read"), series.cache_read)
        cache.add_metric((*pair, "write"), series.cache_write)
        reasoning.add_metric(pair, series.reasoning)
        chars.add_metric(pair, *_buckets(series.chars))
        first.add_metric(pair, *_buckets(series.first_token))
        duration.add_metric(pair, *_buckets(series.duration))
    yield from (calls, attempts, warnings, silent, recovered, failed)
    yield from (tokens, cache, reasoning, chars, first, duration)


def _buckets(histogram: Histogram) -> tuple[list[tuple[str, int]], float]:
    bounds = [*(str(float(bound)) for bound in histogram.bounds), "+Inf"]
    return list(zip(bounds, accumulate(histogram.counts), strict=True)), histogram.sum
