"""What a period's calls cost: in all, on failed attempts, and by conversation."""

import sqlite3
from dataclasses import dataclass
from typing import NamedTuple

from shim.records.record import Record, Try
from shim.stats.prices import Prices
from shim.stats.scratch import on_disk
from shim.stats.traffic import Pair, with_room
from shim.wire.jsonish import decode, encode

_HELD = 10_000  # conversations in memory


@dataclass(slots=True)
class Sum:
    """The cost of some attempts."""

    known: float = 0.0
    priced: int = 0
    unpriced: int = 0

    @property
    def dollars(self) -> float | None:
        """Of those that have a price. None if there were attempts, and none has."""
        if self.unpriced and not self.priced:
            return None
        return self.known

    def add(self, cost: float | None) -> None:
        if cost is None:
            self.unpriced += 1
        else:
            self.priced += 1
            self.known += cost


class Spent:
    def __init__(self) -> None:
        self.in_all = Sum()
        self.on_failures = Sum()

    def add(self, attempt: Try, cost: float | None) -> None:
        self.in_all.add(cost)
        if attempt.is_failure:
            self.on_failures.add(cost)


class ConversationCost(NamedTuple):
    name: str
    tokens: int
    cost: Sum


class _Conversations:
    """There can be one for each call, so their sums go to a temporary database, which deletes itself."""

    def __init__(self) -> None:
        self._held: dict[str, ConversationCost] = {}
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE sums (name, tokens, known, priced, unpriced)")

    def add(self, name: str, tokens: int, cost: float | None) -> None:
        held = self._held.get(name) or ConversationCost(name, 0, Sum())
        held.cost.add(cost)
        self._held[name] = ConversationCost(name, held.tokens + tokens, held.cost)
        if len(self._held) >= _HELD:
            self._store()

    def _store(self) -> None:
        rows = []
        for name, tokens, cost in self._held.values():
            rows.append((encode(name), tokens, cost.known, cost.priced, cost.unpriced))
        with on_disk():
            self._database.executemany("INSERT INTO sums VALUES (?, ?, ?, ?, ?)", rows)
        self._held.clear()

    def dearest(self, count: int) -> list[ConversationCost]:
        self._store()
        with on_disk():
            rows = self._database.execute(
                "SELECT name, sum(tokens), sum(known), sum(priced), sum(unpriced) FROM sums"
                " GROUP BY name ORDER BY 3 DESC, 2 DESC, 1 LIMIT ?",
                [count],
            ).fetchall()
        return [ConversationCost(decode(name), tokens, Sum(*cost)) for name, tokens, *cost in rows]

    def close(self) -> None:
        self._database.close()


class Money:
    """Close it after use."""

    def __init__(self, prices: Prices) -> None:
        self.total = Spent()
        self.pairs: dict[Pair, Spent] = {}
        self.estimated = 0  # priced attempts whose usage was missing
        self.cache_unknown = 0  # those of older journals, which did not tell cached tokens from fresh
        self._prices = prices
        self._conversations = _Conversations()

    def add(self, record: Record) -> None:
        for attempt in record.attempts:
            tokens = attempt.tokens.input + attempt.tokens.output
            if tokens:
                self._add(record, attempt, tokens)

    def _add(self, record: Record, attempt: Try, tokens: int) -> None:
        cost = self._prices.cost(record, attempt)
        pair = with_room(Pair(attempt.upstream, attempt.model), self.pairs)
        if pair not in self.pairs:
            self.pairs[pair] = Spent()
        self.pairs[pair].add(attempt, cost)
        self.total.add(attempt, cost)
        if cost is not None:
            self.estimated += attempt.tokens.estimated
            self.cache_unknown += attempt.answer_chars is None
        if record.conversation:
            self._conversations.add(record.conversation, tokens, cost)

    def dearest(self, count: int) -> list[ConversationCost]:
        return self._conversations.dearest(count)

    def close(self) -> None:
        self._conversations.close()
