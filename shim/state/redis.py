"""State that replicas share through Redis or Valkey."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any, Self

from shim.bounded import BoundedMap
from shim.errors import UsageError
from shim.process.waiting import settled
from shim.state.bounds import OVERALL
from shim.state.memory import MAX_KEYS, Budget, State
from shim.state.periods import current_period
from shim.state.redis_link import RedisLink

_BEAT = 1.0  # seconds between looks at the server, and between tries to reach it
_PAUSED = "paused"
_CLOCK = "clock"  # redis_script explains these two
_CHANGED = "changed"
_PER_LOOK = 1000  # counters that are brought up to date at once
_MAX_AMOUNT = 1 << 40  # a provider can claim more tokens than the server's integers hold

log = logging.getLogger("shim")


@dataclass(slots=True)
class _Owed:
    """What happened to a counter while the server was away."""

    added: int = 0
    reset: bool = False
    # Streaks are not summed: together they could pass a threshold that no replica saw them pass.
    streak: int = 0


class SharedState(State):
    """The local state is a copy of what the server last said, and takes over while the server is away."""

    def __init__(self, url: str, budget_period: float | None = None) -> None:
        super().__init__()
        self.budget_period = budget_period
        self._link = RedisLink(url, self._lost)
        self._trouble = ""
        self._server: str | None = None
        self._looked = 0  # when the copy was last brought up to date, by the server's clock
        self._unchecked: list[str] = []  # the counters whose turn for that is still to come
        self._fell: dict[str, int] = {}  # when a counter was last found to have been reset
        self._owed: BoundedMap[str, _Owed] = BoundedMap(MAX_KEYS)
        self._owed_pauses: dict[str, bool] = {}
        self._keeper: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        await self._keep_up()
        if self._link.refused:
            raise UsageError("--state: the server refuses the URL's user or password, or wants one")
        self._keeper = asyncio.create_task(self._keep())
        if self._trouble:
            self._warn()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if self._keeper:
            self._keeper.cancel()
            await asyncio.wait([self._keeper])
        await self._link.close()

    def health(self) -> dict[str, str]:
        if self._link.up:
            return {"state": "shared"}
        why = f"the shared state is unreachable: {self._trouble}"
        return {"status": "degraded", "state": "local", "state_error": why}

    def _lost(self, why: str) -> None:
        news = not self._trouble
        self._trouble = why
        if news and self._keeper:
            self._warn()

    def _warn(self) -> None:
        message = "the shared state is unreachable (%s); going on with local state"
        log.warning(message, self._trouble, extra={"event": "state-lost"})

    async def _keep(self) -> None:
        while True:
            await asyncio.sleep(_BEAT)
            await self._keep_up()

    async def _keep_up(self) -> None:
        if not self._link.up and (server := await self._link.open()) is not None:
            await self._catch_up(server)
        await self.paused()  # so that even an idle replica knows the pauses and budgets before an outage
        if self._link.up and self._trouble:
            self._trouble = ""
            log.warning("the shared state is back", extra={"event": "state-back"})

    async def _catch_up(self, server: str) -> None:
        """Tell the server what it missed, ahead of any other call.

        A new server is also offered the copy, and takes it if that is newer than what it has kept.
        """
        self._send("meet", [_CLOCK, _CHANGED], _bytes(server))
        copy: dict[str, int] = {}
        if server != self._server:
            self._send("restore", [_PAUSED, _CHANGED, _CLOCK], self._looked, *map(_bytes, self._paused))
            copy = self._counts
        pauses = self._owed_pauses
        told = {name: self._tell_pause(name, paused) for name, paused in pauses.items()}
        merged = {}
        for key in {*self._owed, *copy}:
            owed = self._owed.pop(key, None) or _Owed()
            terms = [int(owed.reset), owed.streak, owed.added, 0, 0, 0]
            if key in copy:
                terms[3:] = self._looked, copy[key] - owed.added, self._fell.get(key, 0)
            merged[key] = owed, self._send("merge", [key, _CHANGED, _CLOCK], *terms)
        self._owed_pauses = {}
        await settled(self._send("get", OVERALL[:1]))  # answers come in order
        for name, answer in told.items():
            if answer.result() is None:
                self._owed_pauses.setdefault(name, pauses[name])
        for key, (owed, answer) in merged.items():
            if answer.result() is None:
                owed.added += self._owing(key).added
                self._owed[key] = owed
        if self._link.up:
            self._server = server

    def _put(self, key: str, total: int) -> int:
        self._note_fall(key, total)
        return super()._put(key, total)

    def _note_fall(self, key: str, total: int) -> None:
        if total < self._counts.get(key, 0):
            self._fell[key] = self._looked

    def _owing(self, key: str) -> _Owed:
        return self._owed.renewed(key, _Owed)

    def _send(self, op: str, keys: Sequence[str], *arguments: bytes | int) -> "asyncio.Future[Any]":
        return self._link.send([b"shim:" + _bytes(key) for key in keys], op.encode(), *arguments)

    async def _ask(self, op: str, keys: Sequence[str], *arguments: bytes | int) -> Any:
        return await settled(self._send(op, keys, *arguments))

    async def admit(self, names: Sequence[str], budgets: Sequence[Budget]) -> str | Budget | None:
        keys = [budget.key for budget in budgets]
        terms = [number for budget in budgets for number in (budget.limit, budget.cost)]
        answer = await self._ask("admit", [_PAUSED, *keys], *terms, *map(_bytes, names))
        if answer is None:
            obstacle = await super().admit(names, budgets)
            if obstacle is None:
                for key, _, cost in budgets:
                    self._owing(key).added += cost
            return obstacle
        spent, totals, paused = answer
        for key, total in zip(keys, totals, strict=True):
            self._put(key, total)
        if paused or not self._paused.isdisjoint(names):
            self._paused = self._paused.difference(names).union(map(_text, paused))
        if paused:
            return _text(paused[0])
        if spent:
            return budgets[int(spent) - 1]
        return None

    async def add(self, key: str, amount: int) -> int:
        amount = min(amount, _MAX_AMOUNT)
        if (total := await self._ask("add", [key], amount)) is not None:
            return self._put(key, total)
        self._owing(key).added += amount
        return await super().add(key, amount)

    async def get(self, key: str) -> int:
        total = await self._ask("get", [key])
        if total is None:
            return await super().get(key)
        return self._put(key, total)

    async def strike(self, key: str, limit: int, lasts: float) -> int:
        streak = await self._ask("strike", [key, f"claim:{key}"], limit, _milliseconds(lasts))
        if streak is not None:
            self._put(key, streak - 1)
        here = await super().strike(key, limit, lasts)
        if streak is None:
            self._owing(key).streak = here
        return here

    async def take(self, key: str) -> int:
        streak: int | None = await self._ask("take", [key, f"claim:{key}"])
        here = await super().take(key)
        if streak is not None:
            return streak
        if here:
            owed = self._owing(key)
            owed.reset = True
            owed.streak = 0
        return here

    async def claim(self, key: str, lasts: float) -> bool:
        won = await self._ask("claim", [key, f"claim:{key}"], _milliseconds(lasts))
        if won is None:
            return await super().claim(key, lasts)
        if won:
            self._claims[key] = monotonic() + lasts
        return bool(won)

    async def recent(self, key: str) -> list[int]:
        if values := await self._ask("recent", [f"recent:{key}"]):
            self._recent.put(key, [*map(int, values.split())])
        elif values is not None:
            self._recent.pop(key, None)
        return await super().recent(key)

    async def remember(self, key: str, value: int, keep: int) -> None:
        self._send("remember", [f"recent:{key}"], value, keep)
        await super().remember(key, value, keep)

    async def paused(self) -> set[str]:
        """Also brings the copy up to date, so that it holds no count that someone has since deleted."""
        suffix = current_period(self.budget_period).suffix
        overall = [key + suffix for key in OVERALL]
        lasting = [_CLOCK, _PAUSED, *overall]
        checked = self._next_to_check()
        answer = await self._ask("look", lasting + checked, len(lasting))
        if not answer:
            return self._paused
        looked, paused, totals = answer
        self._looked = int(looked)
        self._paused = set(map(_text, paused))
        for key, total in zip([*overall, *checked], map(int, totals.split()), strict=True):
            if key in overall:
                self._put(key, total)
            elif key in self._counts:
                self._note_fall(key, total)
                self._counts[key] = total  # to be looked at is not to be used
        return self._paused

    def _next_to_check(self) -> list[str]:
        """The counters take turns, the most recently used first."""
        if not self._unchecked:
            self._unchecked = list(self._counts)
            self._fell = {key: when for key, when in self._fell.items() if key in self._counts}
        keys = self._unchecked[-_PER_LOOK:]
        del self._unchecked[-_PER_LOOK:]
        return keys

    async def set_paused(self, names: set[str], paused: bool) -> None:
        for name, answer in [(name, self._tell_pause(name, paused)) for name in names]:
            if await settled(answer) is None:
                self._owed_pauses[name] = paused
        await super().set_paused(names, paused)
        await self.paused()  # so that this copy is newer than any that lacks the change

    def _tell_pause(self, name: str, paused: bool) -> "asyncio.Future[Any]":
        return self._send("pause" if paused else "resume", [_PAUSED, _CHANGED], _bytes(name))


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _text(data: bytes) -> str:
    try:
        return data.decode(errors="surrogatepass")
    except UnicodeDecodeError:  # not ours
        return data.decode(errors="replace")


def _milliseconds(seconds: float) -> int:
    return max(1, round(seconds * 1000))
