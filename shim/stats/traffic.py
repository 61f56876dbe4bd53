"""The counts and spreads of a period's calls, by upstream and model.

Each is counted as the metrics count it: a call under the upstream that answered and the model that its
client asked for, and an attempt under those that it went to.
"""

from collections import Counter
from collections.abc import Collection
from math import inf
from typing import NamedTuple

from shim.pages.calls import fate_of, had_silent_failure
from shim.records.record import NOT_THE_PROVIDERS, Record, Try
from shim.stats.spread import Spread

MAX_PAIRS = 1000
TOKENS = ("input", "cache_read", "cache_write", "output", "reasoning")  # in the order that they are shown
OUT_OF_RANGE = "a time or a count is out of range"
_LARGEST = 1e11  # of a count or a time. As seconds since 1970, this is still a date that can be printed


class Pair(NamedTuple):
    upstream: str
    model: str

    def __str__(self) -> str:
        return f"{self.upstream} {self.model}".strip()


OTHER = Pair("other", "other")


class Counts:
    """Of one upstream and model, or of all."""

    def __init__(self) -> None:
        self.calls: Counter[str] = Counter()  # by verdict
        self.attempts: Counter[str] = Counter()
        self.warnings: Counter[str] = Counter()  # on attempts, by signal
        self.tokens: Counter[str] = Counter()
        self.rejected = 0  # calls, as are the next four
        self.failed = 0
        self.recovered = 0
        self.silent = 0
        self.got_through = 0
        self.silent_attempts = 0
        self.first_token = Spread()
        self.duration = Spread()
        self.chars = Spread()

    @property
    def spreads(self) -> dict[str, Spread]:
        return {"first_token": self.first_token, "duration": self.duration, "chars": self.chars}

    @property
    def failed_attempts(self) -> list[tuple[str, int]]:
        """By verdict, the commonest first."""
        ranked = self.attempts.most_common()
        return [(kind, count) for kind, count in ranked if kind not in ("ok", *NOT_THE_PROVIDERS)]

    def add_call(self, record: Record) -> None:
        self.calls[record.kind] += 1
        if record.action == "rejected":
            self.rejected += 1
            return
        self.failed += record.failed
        self.duration.add(record.duration)
        self.silent += had_silent_failure(record)
        fate = fate_of(record)
        self.recovered += fate == "recovered"
        self.got_through += fate == "through"

    def add_attempt(self, attempt: Try) -> None:
        self.attempts[attempt.kind] += 1
        self.silent_attempts += attempt.verdict.silent
        self.warnings.update(attempt.warnings)
        if attempt.answered:
            self.chars.add(attempt.chars)
        if attempt.first_token is not None:
            self.first_token.add(attempt.first_token)
        for name in TOKENS:
            self.tokens[name] += getattr(attempt.tokens, name)


class TrafficCounts:
    def __init__(self) -> None:
        self.total = Counts()
        self.pairs: dict[Pair, Counts] = {}
        self.first = inf  # when the first call began, and the last
        self.last = -inf

    def add(self, record: Record) -> None:
        self.first = min(self.first, record.time)
        self.last = max(self.last, record.time)
        self.total.add_call(record)
        self._of(Pair(record.upstream, record.model)).add_call(record)
        for attempt in record.attempts:
            self.total.add_attempt(attempt)
            self._of(Pair(attempt.upstream, attempt.model)).add_attempt(attempt)

    def busiest_first(self) -> list[tuple[Pair, Counts]]:
        return sorted(self.pairs.items(), key=lambda item: (-item[1].attempts.total(), item[0]))

    def _of(self, pair: Pair) -> Counts:
        pair = with_room(pair, self.pairs)
        if pair not in self.pairs:
            self.pairs[pair] = Counts()
        return self.pairs[pair]


def with_room(pair: Pair, known: Collection[Pair]) -> Pair:
    """Clients choose the models' names, so there may be any number of them."""
    if pair in known or len(known) < MAX_PAIRS:
        return pair
    return OTHER


def can_be_counted(record: Record) -> bool:
    """A line that someone has edited may hold any number."""
    numbers = [record.time, record.duration, record.first_token or 0]
    for attempt in record.attempts:
        tokens = attempt.tokens
        numbers += (attempt.start, attempt.duration, attempt.first_token or 0)
        numbers += (attempt.chars, attempt.answer_chars or 0, tokens.input, tokens.output, tokens.reasoning)
        numbers += (tokens.cache_read, tokens.cache_write, tokens.cache_write_1h)
    return all(0 <= number < _LARGEST for number in numbers)
