"""The figures above a page's list of calls: the headline, and health by upstream."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from statistics import median_high
from typing import NamedTuple

from shim.pages.calls import kind_of
from shim.records.record import NO_VERDICT, Record, is_own_trouble

_SEGMENTS = 36
_UPSTREAMS = 20


class Segment(NamedTuple):
    """A stretch of an upstream's attempts: its commonest bad kind, and the share that was not ok."""

    kind: str
    share: float


@dataclass
class Health:
    """One upstream and model, over all attempts that were judged: retries hide nothing here."""

    kinds: list[str] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    waits: list[float] = field(default_factory=list)
    silent: int = 0

    @property
    def ok(self) -> str:
        """Rounded down, so that 100% means all."""
        return f"{1000 * self.kinds.count('ok') // len(self.kinds) / 10:g}%"

    @property
    def size(self) -> int:
        return median_high(self.sizes)

    @property
    def wait(self) -> float | None:
        return median_high(self.waits) if self.waits else None

    @property
    def segments(self) -> list[Segment]:
        total = len(self.kinds)
        segments = []
        count = min(_SEGMENTS, total)
        for number in range(count):
            kinds = self.kinds[number * total // count : (number + 1) * total // count]
            bad = Counter(kind for kind in kinds if kind != "ok")
            commonest = max(bad, key=bad.__getitem__, default="ok")
            segments.append(Segment(commonest, bad.total() / len(kinds)))
        return segments


class Overview:
    """A call is a silent failure if any of its attempts was one, whatever the guard then did."""

    def __init__(self) -> None:
        self.calls = self.silent = self.recovered = self.passed_on = self.retries = 0
        self.retry_tokens = self.other_failures = 0
        self.estimated = False
        self.upstreams: defaultdict[tuple[str, str], Health] = defaultdict(Health)

    def add(self, record: Record) -> None:
        silent = any(attempt.verdict.silent for attempt in record.attempts)
        for attempt in record.attempts:
            if (kind := kind_of(attempt)) not in NO_VERDICT and not is_own_trouble(attempt.verdict):
                health = self.upstreams[attempt.upstream, attempt.model]
                health.kinds.append(kind)
                health.sizes.append(attempt.chars)
                health.silent += attempt.verdict.silent
                if attempt.first_token is not None:
                    health.waits.append(attempt.first_token)
        self.calls += 1
        self.silent += silent
        self.recovered += silent and record.recovered
        self.passed_on += record.verdict.silent and record.action in ("observed", "forwarded")
        self.other_failures += not silent and record.kind not in ("ok", *NO_VERDICT)
        for retry in record.attempts[1:]:
            self.retries += 1
            self.retry_tokens += retry.tokens.input + retry.tokens.output
            self.estimated |= retry.tokens.estimated

    def worst_upstreams(self) -> list[tuple[tuple[str, str], Health]]:
        return sorted(self.upstreams.items(), key=lambda u: (-u[1].silent, -len(u[1].kinds)))[:_UPSTREAMS]
