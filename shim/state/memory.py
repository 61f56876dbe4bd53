"""Counters and flags that outlive a call: budgets, breakers, pauses and size baselines."""

from collections.abc import Sequence
from time import monotonic
from typing import NamedTuple

from shim.bounded import BoundedMap

MAX_KEYS = 50_000
_MAX_LISTS = 5_000


class Budget(NamedTuple):
    """A counter that must be under `limit`, and what one admitted call adds to it."""

    key: str
    limit: int
    cost: int


class State:
    """Kept in this process. The operations are those that a shared store can also do atomically.

    None of them raises, and a cancellation never lands inside one.
    """

    def __init__(self) -> None:
        self.budget_period: float | None = None  # tells a shared store which counters it must not let expire
        self._counts: BoundedMap[str, int] = BoundedMap(MAX_KEYS)
        self._claims: dict[str, float] = {}
        self._recent: BoundedMap[str, list[int]] = BoundedMap(_MAX_LISTS)
        self._paused: set[str] = set()

    def _put(self, key: str, total: int) -> int:
        if forgotten := self._counts.put(key, total):
            self._claims.pop(forgotten[0], None)
        return total

    async def admit(self, names: Sequence[str], budgets: Sequence[Budget]) -> str | Budget | None:
        """The first name that is paused, or the first budget that is spent. With neither, charge them all."""
        for name in names:
            if name in self._paused:
                return name
        for budget in budgets:
            if (used := self._counts.get(budget.key, 0)) >= budget.limit:
                self._put(budget.key, used)  # still in use, so not the next to be forgotten
                return budget
        for key, _, cost in budgets:
            self._put(key, self._counts.get(key, 0) + cost)
        return None

    async def add(self, key: str, amount: int) -> int:
        return self._put(key, self._counts.get(key, 0) + amount)

    async def get(self, key: str) -> int:
        return self._counts.get(key, 0)

    async def strike(self, key: str, limit: int, lasts: float) -> int:
        """Lengthen a streak by one. From `limit` on, also hold its claim for a while."""
        streak = self._put(key, self._counts.get(key, 0) + 1)
        if streak >= limit:
            self._claims[key] = monotonic() + lasts
        return streak

    async def take(self, key: str) -> int:
        """Read a streak and reset it, with any claim on it."""
        self._claims.pop(key, None)
        return self._counts.pop(key, 0)

    async def claim(self, key: str, lasts: float) -> bool:
        """Hold a streak's claim for a while. False if someone holds it already."""
        if self._claims.get(key, 0) > monotonic():
            return False
        self._claims[key] = monotonic() + lasts
        return True

    async def recent(self, key: str) -> list[int]:
        """The values remembered under a key, oldest first. The list changes as more are remembered."""
        return self._recent.get(key, [])

    async def remember(self, key: str, value: int, keep: int) -> None:
        values = self._recent.renewed(key, list)
        values.append(value)
        del values[:-keep]

    async def paused(self) -> set[str]:
        return self._paused

    async def set_paused(self, names: set[str], paused: bool) -> None:
        if paused:
            self._paused = self._paused | names
        else:
            self._paused = self._paused - names

    def health(self) -> dict[str, str]:
        return {"state": "local"}

    async def close(self) -> None:
        """Nothing to release here."""
