"""Counts every call. This is always on, so it is plain arithmetic; metrics_page.py does the rest."""

from bisect import bisect_left
from collections import Counter, defaultdict

from shim.records.record import Record
from shim.telemetry.batch import Batch
from shim.text import label

MAX_PAIRS = 64
OTHER = "other"
_CHARS = (0, 16, 64, 256, 1024, 4096, 16384, 65536)
_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


class Histogram:
    def __init__(self, bounds: tuple[float, ...]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)  # the last is for what lies above them all
        self.sum = 0.0

    def observe(self, value: float) -> None:
        self.counts[bisect_left(self.bounds, value)] += 1
        self.sum += value


class Series:
    """The numbers of one upstream and model."""

    def __init__(self) -> None:
        self.calls: defaultdict[str, int] = defaultdict(int)
        self.attempts: defaultdict[str, int] = defaultdict(int)
        self.warnings: defaultdict[str, int] = defaultdict(int)
        self.input: defaultdict[bool, int] = defaultdict(int)  # by whether they are estimated
        self.output: defaultdict[bool, int] = defaultdict(int)
        self.cache_read = self.cache_write = self.reasoning = 0
        self.silent = self.recovered = self.failed = 0
        self.chars = Histogram(_CHARS)
        self.duration = Histogram(_SECONDS)
        self.first_token = Histogram(_SECONDS)


class Metrics(Batch):
    """A listener of the guard. Any upstream and model past MAX_PAIRS is counted as `other`."""

    def __init__(self) -> None:
        super().__init__(self._count_all)
        self.series: defaultdict[tuple[str, str], Series] = defaultdict(Series)  # by labels
        self.named: dict[tuple[str, str], Series] = {}  # by real names, for those with labels of their own
        self.rejected = {"budget": 0, "paused": 0, "enforced": 0}
        self.unjudged: Counter[str] = Counter()  # by endpoint; the server counts these, which have no record

    def _admit(self, upstream: str, model: str, answered: bool) -> Series:
        labels = label(upstream), label(model)
        # Names that no provider has accepted get half the room, so typos cannot crowd out real models.
        if labels not in self.series:
            room = MAX_PAIRS if answered else MAX_PAIRS // 2
            if len(self.named) < room:
                self.named[upstream, model] = self.series[labels]
            elif any(name == upstream for name, _ in self.named):
                labels = labels[0], OTHER
            else:
                labels = OTHER, OTHER
        return self.series[labels]

    def _count_all(self, records: list[Record]) -> None:
        for record in records:
            self._count(record)

    def _count(self, record: Record) -> None:
        named = self.named
        for attempt in record.attempts:
            verdict = attempt.verdict
            tokens = attempt.tokens
            series = named.get((attempt.upstream, attempt.model)) or self._admit(
                attempt.upstream, attempt.model, 200 <= attempt.response.status < 300
            )
            if verdict.signals:
                for name in attempt.warnings:
                    series.warnings[name] += 1
            series.attempts[attempt.kind] += 1
            series.silent += verdict.silent
            series.input[tokens.estimated] += tokens.input
            series.output[tokens.estimated] += tokens.output
            series.cache_read += tokens.cache_read
            series.cache_write += tokens.cache_write
            series.reasoning += tokens.reasoning
            if attempt.answered:
                series.chars.observe(attempt.chars)
            if attempt.first_token is not None:
                series.first_token.observe(attempt.first_token)
        series = named.get((record.upstream, record.model)) or self._admit(
            record.upstream, record.model, 200 <= record.status < 300
        )
        series.calls[record.kind] += 1
        if record.action == "rejected":
            self.rejected[next(filter(record.verdict.has, self.rejected), "enforced")] += 1
        else:
            series.failed += record.failed
            series.recovered += record.recovered
            series.duration.observe(record.duration)
