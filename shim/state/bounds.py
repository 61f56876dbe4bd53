"""Hard bounds on upstream calls: budgets and pauses."""

from dataclasses import dataclass
from math import ceil

from shim.config.settings import Settings
from shim.records.record import Tokens
from shim.state.memory import Budget, State
from shim.wire import Ask, Failure, Reply
from shim.wire.model import CHARS_PER_TOKEN

EVERYTHING = "*"
OVERALL = ("calls", "tokens", "estimated")  # a conversation's counters add ":" and its name


@dataclass(frozen=True, slots=True, kw_only=True)
class BudgetSpent(Failure):
    unit: str  # calls or tokens
    limit: int
    of_conversation: bool


def tokens_of(ask: Ask, reply: Reply) -> Tokens:
    """The provider's counts. Where it gave none, an estimate that says so."""
    if not 200 <= reply.status < 300:
        return Tokens(0, 0)
    input = output = 0
    if reply.usage:
        input = reply.usage.input or 0
        output = reply.usage.output or 0
    if input and (output or not reply.size):
        return Tokens(input, output)
    return Tokens(input or _estimate(ask.chars), output or _estimate(reply.size), True)


def _estimate(chars: int) -> int:
    return ceil(chars / CHARS_PER_TOKEN)


class Bounds:
    def __init__(self, settings: Settings, state: State) -> None:
        self._state = state
        self._overall = _budgets(settings.max_total_tokens, settings.max_calls)
        self._each = _budgets(settings.max_conversation_tokens, settings.max_conversation_calls)
        self.counts_tokens = any(not budget.cost for budget in self._overall + self._each)

    def _of(self, conversation: str) -> list[Budget]:
        if not (conversation and self._each):
            return self._overall
        return [Budget(f"{key}:{conversation}", *rest) for key, *rest in self._each] + self._overall

    async def admit(self, conversation: str) -> Failure | None:
        """Count one upstream call, or say why it may not be made. A refused call uses up nothing."""
        obstacle = await self._state.admit((EVERYTHING, conversation), self._of(conversation))
        if obstacle is None:
            return None
        if isinstance(obstacle, str):
            what = "all traffic" if obstacle == EVERYTHING else f"conversation {conversation}"
            return Failure(429, f"shim: {what} is paused; `shim resume` lifts that", "shim_paused")
        unit, _, scope = obstacle.key.partition(":")
        whose = f"conversation {scope}'s" if scope else "the"
        message = f"shim: {whose} budget of {obstacle.limit:,} {unit} is spent"
        if unit == "tokens":
            used = f"{await self._state.get(obstacle.key):,} used"
            if guessed := await self._state.get(_estimated(obstacle)):
                used += f", {guessed:,} of them estimated because usage was missing"
            message += f" ({used})"
        return BudgetSpent(
            429, message, "shim_budget", unit=unit, limit=obstacle.limit, of_conversation=bool(scope)
        )

    async def spend(self, conversation: str, used: Tokens) -> None:
        for budget in self._of(conversation):
            if not budget.cost and (total := used.input + used.output):
                await self._state.add(budget.key, total)
                if used.estimated:
                    await self._state.add(_estimated(budget), total)


def _budgets(tokens: int | None, calls: int | None) -> list[Budget]:
    """A call is charged when it is admitted, and its tokens once they are known."""
    limits = [("tokens", tokens, 0), ("calls", calls, 1)]
    return [Budget(key, limit, cost) for key, limit, cost in limits if limit is not None]


def _estimated(tokens: Budget) -> str:
    return tokens.key.replace("tokens", "estimated", 1)
