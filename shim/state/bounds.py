"""Hard bounds on upstream calls: budgets and pauses."""

from collections import Counter
from dataclasses import dataclass
from math import ceil

from shim.bounded import BoundedMap
from shim.config.settings import Settings
from shim.records.record import Tokens, stamp
from shim.state.memory import Budget, State
from shim.state.periods import FOR_EVER, Period, current_period
from shim.wire import Ask, Failure, Reply, Usage
from shim.wire.model import CHARS_PER_TOKEN

EVERYTHING = "*"
# A conversation's counters add ":" and its name, and a period's add its suffix.
OVERALL = ("calls", "tokens", "estimated")
_FIRST_CALLS = 8000
_UNCOUNTED = Usage()


@dataclass(frozen=True, slots=True, kw_only=True)
class BudgetSpent(Failure):
    unit: str  # calls or tokens
    limit: int
    of_conversation: bool
    renews: str = ""  # the time, if it does


def tokens_of(ask: Ask, reply: Reply) -> Tokens:
    """The provider's counts. Where it gave none, an estimate that says so."""
    if not 200 <= reply.status < 300:
        return Tokens(0, 0)
    usage = reply.usage or _UNCOUNTED
    input = usage.spent_input
    output = usage.spent_output
    estimated = not input or (not output and reply.size > 0)
    if estimated:
        input = input or _estimate(ask.chars)
        output = output or _estimate(reply.size)
    return Tokens(
        input, output, estimated, usage.cache_read, usage.cache_write, usage.cache_write_1h, usage.reasoning
    )


def _estimate(chars: int) -> int:
    return ceil(chars / CHARS_PER_TOKEN)


class Bounds:
    def __init__(self, settings: Settings, state: State, previous: "Bounds | None" = None) -> None:
        self._settings = settings
        self._state = state
        self._refills = settings.budget_period is not None
        self._begin_period()
        self._each = _budgets(settings.max_conversation_tokens, settings.max_conversation_calls)
        self.counts_tokens = any(not budget.cost for budget in self._overall + self._each)
        # What first calls have used. It joins the state with a second call, so single calls leave no keys.
        self._first_calls: BoundedMap[str, Counter[str]] = BoundedMap(_FIRST_CALLS)
        if previous:
            self._first_calls = previous._first_calls

    def _begin_period(self) -> None:
        settings = self._settings
        self._period = current_period(settings.budget_period)
        self._overall = _budgets(settings.max_total_tokens, settings.max_calls, self._period.suffix)

    def _own(self, conversation: str) -> list[Budget]:
        if not conversation:
            return []
        return [Budget(f"{key}:{conversation}", *rest) for key, *rest in self._each]

    async def admit(self, conversation: str, may_be_single: bool = False) -> Failure | None:
        """Count one upstream call, or say why it may not be made. A refused call uses up nothing."""
        if self._refills and self._period.is_over:
            self._begin_period()
        period = self._period  # another call may begin the next while this one waits
        names = (EVERYTHING, conversation)
        if not self._each:
            obstacle = await self._state.admit(names, self._overall)
        elif may_be_single:
            obstacle = await self._admit_first(conversation)
        else:
            await self._settle(conversation)
            obstacle = await self._state.admit(names, self._own(conversation) + self._overall)
        if obstacle is None:
            return None
        if isinstance(obstacle, str):
            what = "all traffic" if obstacle == EVERYTHING else f"conversation {conversation}"
            return Failure(429, f"shim: {what} is paused; `shim resume` lifts that", "shim_paused")
        if obstacle not in self._own(conversation):
            return await self._spent(obstacle, "", period)
        await self._settle(conversation)
        return await self._spent(obstacle, conversation, FOR_EVER)

    async def _admit_first(self, conversation: str) -> str | Budget | None:
        spent = self._first_calls.renewed(conversation, Counter)
        own = self._own(conversation)
        for budget in own:
            if spent[budget.key] >= budget.limit:
                return budget
        obstacle = await self._state.admit((EVERYTHING, conversation), self._overall)
        if obstacle is None:
            for budget in own:
                spent[budget.key] += budget.cost
        return obstacle

    async def _settle(self, conversation: str) -> None:
        if spent := self._first_calls.pop(conversation, None):
            for key, amount in spent.items():
                await self._state.add(key, amount)

    async def _spent(self, budget: Budget, conversation: str, period: Period) -> Failure:
        unit = "calls" if budget.cost else "tokens"
        whose = f"conversation {conversation}'s" if conversation else "the"
        message = f"shim: {whose} budget of {budget.limit:,} {unit} is spent"
        if unit == "tokens":
            used = f"{await self._state.get(budget.key):,} used"
            if guessed := await self._state.get(_estimated(budget)):
                used += f", {guessed:,} of them estimated because usage was missing"
            message += f" ({used})"
        renews = ""
        if period is not FOR_EVER:
            renews = stamp(period.end)
            message += f"; it renews at {renews}"
        return BudgetSpent(
            429,
            message,
            "shim_budget",
            unit=unit,
            limit=budget.limit,
            of_conversation=bool(conversation),
            renews=renews,
        )

    async def spend(self, conversation: str, used: Tokens, may_be_single: bool = False) -> None:
        if self._refills and self._period.is_over:
            self._begin_period()
        charges = _charges(self._overall, used)
        own = _charges(self._own(conversation), used)
        if own and may_be_single:
            self._first_calls.renewed(conversation, Counter).update(own)
        else:
            charges |= own
        for key, amount in charges.items():
            await self._state.add(key, amount)

    async def has_charged(self, conversation: str) -> bool:
        return any([await self._state.get(budget.key) for budget in self._own(conversation)])


def _charges(budgets: list[Budget], used: Tokens) -> dict[str, int]:
    charges = {}
    for budget in budgets:
        if not budget.cost and (total := used.input + used.output):
            charges[budget.key] = total
            if used.estimated:
                charges[_estimated(budget)] = total
    return charges


def _budgets(tokens: int | None, calls: int | None, suffix: str = "") -> list[Budget]:
    """A call is charged when it is admitted, and its tokens once they are known."""
    limits = [("tokens", tokens, 0), ("calls", calls, 1)]
    return [Budget(key + suffix, limit, cost) for key, limit, cost in limits if limit is not None]


def _estimated(tokens: Budget) -> str:
    return tokens.key.replace("tokens", "estimated", 1)
