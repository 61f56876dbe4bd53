"""The figures above a page's list of calls: the headline, and health by upstream."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from statistics import median_high
from typing import NamedTuple

from shim.pages.calls import CallFate, fate_of, had_silent_failure
from shim.records.record import NOT_THE_PROVIDERS, Record, Try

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

    def add(self, attempt: Try) -> None:
        self.kinds.append(attempt.verdict.kind)
        self.sizes.append(attempt.chars)
        if attempt.verdict.silent:
            self.silent += 1
        if attempt.first_token is not None:
            self.waits.append(attempt.first_token)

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


@dataclass
class Overview:
    calls: int = 0
    fates: Counter[CallFate] = field(default_factory=Counter)
    silent_fates: Counter[CallFate] = field(default_factory=Counter)  # of the calls with a silent failure
    retried: int = 0  # calls
    retries: int = 0
    retry_tokens: int = 0
    estimated: bool = False
    upstreams: defaultdict[tuple[str, str], Health] = field(default_factory=lambda: defaultdict(Health))

    @property
    def silent(self) -> int:
        return self.silent_fates.total()

    def add(self, record: Record) -> None:
        self.calls += 1
        fate = fate_of(record)
        self.fates[fate] += 1
        if had_silent_failure(record):
            self.silent_fates[fate] += 1
        if len(record.attempts) > 1:
            self.retried += 1
        for attempt in record.attempts:
            if attempt.kind not in NOT_THE_PROVIDERS:
                self.upstreams[attempt.upstream, attempt.model].add(attempt)
        for retry in record.attempts[1:]:
            self.retries += 1
            self.retry_tokens += retry.tokens.input + retry.tokens.output
            self.estimated |= retry.tokens.estimated

    def worst_upstreams(self) -> list[tuple[tuple[str, str], Health]]:
        return sorted(self.upstreams.items(), key=lambda u: (-u[1].silent, -len(u[1].kinds)))[:_UPSTREAMS]
