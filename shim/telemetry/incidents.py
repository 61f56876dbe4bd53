"""The webhook's events about the user's own job: calls that keep failing, a budget, a warning, a failed run.

They hold names, ids and counts. Evidence stays out, because it can quote a prompt or a key.
"""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from shim.bounded import BoundedMap
from shim.config.settings import Settings
from shim.guard.parts import CallFacts, CallListener
from shim.records.record import NO_VERDICT, Record
from shim.runs.expectations import Unmet
from shim.state.bounds import BudgetSpent
from shim.text import counted, label
from shim.wire.jsonish import Json

PERIOD = 600.0  # seconds
_AT_ONCE = 3  # in one period; the rest wait for its end, and go as one
_REMEMBERED = 10_000
_MOST_LISTED = 10
_MOST_STREAKS = 1000
_MEANINGS = {
    "overflow": "the request is too long",
    "request": "the request is not accepted",
    "key": "the key is refused",
    "account": "the account is spent",
    "model": "the model is not there",
}
# By unit, and by whether each conversation has its own.
_BUDGET_KEYS = {
    ("calls", False): "max_calls",
    ("tokens", False): "max_total_tokens",
    ("calls", True): "max_conversation_calls",
    ("tokens", True): "max_conversation_tokens",
}

Tell = Callable[[Record, int], None]  # a call, and how many more culprits it stands for


class Throttle:
    """Tells of each culprit once, however often it offends.

    A *culprit* is what an event is about: a conversation, a budget's period, or a streak of failed calls.
    """

    def __init__(self, tell: Tell) -> None:
        self._tell = tell
        self._culprits: BoundedMap[str, None] = BoundedMap(_REMEMBERED)
        self._period: asyncio.TimerHandle | None = None
        self._told = 0
        self._first_held: Record | None = None
        self._held = 0

    def note(self, culprit: str, record: Record) -> None:
        if not self._is_new(culprit):
            return
        if not self._period:
            self._period = asyncio.get_running_loop().call_later(PERIOD, self.flush)
        if self._told < _AT_ONCE:
            self._told += 1
            self._tell(record, 0)
        else:
            self._first_held = self._first_held or record.without_bodies()
            self._held += 1

    def flush(self) -> None:
        """End the period."""
        if self._period:
            self._period.cancel()
        if self._first_held:
            self._tell(self._first_held, self._held - 1)
        self._period = None
        self._first_held = None
        self._told = self._held = 0

    def _is_new(self, culprit: str) -> bool:
        is_new = culprit not in self._culprits
        self._culprits.put(culprit, None)
        return is_new


class Incidents(CallListener):
    """`send` takes an event's name, its sentence and its facts."""

    def __init__(self, settings: Settings, send: Callable[[str, str, Json], None]) -> None:
        self._send = send
        self._budgets: dict[tuple[str, int], Throttle] = {}  # by key and limit
        self._renewals: dict[str, str] = {}  # by key
        self._warnings: dict[str, Throttle] = {}
        # Final errors in a row, by upstream and model.
        self._streaks: BoundedMap[tuple[str, str], int] = BoundedMap(_MOST_STREAKS)
        self._failing = Throttle(self._tell_of_streak)
        self.follow(settings)

    def follow(self, settings: Settings) -> None:
        """What has been told stays told, so a reload repeats no alert."""
        journal = settings.journal or settings.record
        self._journal = str(journal.absolute()) if journal else None
        self._long_streak = settings.breaker.failures
        self._warnings = {
            name: self._warnings.get(name) or Throttle(partial(self._warning, name))
            for name in settings.alert_on
        }

    def finished(self, call: CallFacts, record: Record | None) -> None:
        if not record:
            return
        if isinstance(call.rejection, BudgetSpent):  # the record does not show one that refused only a retry
            self._note_budget(call.rejection, record)
        if record.cause:
            self._lengthen_streak(record)
        elif self._streaks and not record.failed and record.kind not in NO_VERDICT:
            self._streaks.pop((record.upstream, record.model), None)
        for signal in record.verdict.signals:
            if throttle := self._warnings.get(signal.name):
                throttle.note(record.conversation or record.id, record)

    def flush(self) -> None:
        for throttle in (self._failing, *self._budgets.values(), *self._warnings.values()):
            throttle.flush()

    def run_failed(
        self, status: int, unmet: Sequence[Unmet], undone: Sequence[Record], too_few: str = ""
    ) -> None:
        """`status` is 0 if the run is only observed."""
        self.flush()  # so that the verdict on the run is the last word
        reasons = [each.sentence + _lead(each.record) for each in unmet]
        if undone:
            causes = ", ".join(dict.fromkeys(map(_cause, undone)))
            reasons.append(f"{counted(len(undone), 'call')} never recovered: {causes}{_lead(undone[0])}")
        if too_few:
            reasons.append(too_few)
        facts = {
            "status": status,
            "unmet": [
                {"tool": each.pattern, "missing": each.missing, **_place(each.record)} for each in unmet
            ],
            "never_recovered": len(undone),
            "calls": [{"cause": _cause(record), **_place(record)} for record in undone[:_MOST_LISTED]],
        }
        outcome = f"the run exits {status}" if status else "the run would fail without --observe"
        self._tell("run-failed", f"{outcome}: {'; '.join(reasons)}", facts)

    def _lengthen_streak(self, record: Record) -> None:
        """One such error is no news, since programs probe and compact. No breaker opens for a dead key."""
        key = record.upstream, record.model
        streak = self._streaks.get(key, 0) + 1
        self._streaks.put(key, streak)
        if streak == self._long_streak:
            self._failing.note(record.id, record)

    def _tell_of_streak(self, record: Record, more: int) -> None:
        calls = counted(self._long_streak, "call")
        who = f"{record.upstream} (model {label(record.model)})"
        text = f"{calls} in a row to {who} failed: {_MEANINGS[record.cause]}"
        self._tell_of_call("failing", text, {"cause": record.cause}, record, more, "streak")

    def _note_budget(self, spent: BudgetSpent, record: Record) -> None:
        key = _BUDGET_KEYS[spent.unit, spent.of_conversation]
        if (key, spent.limit) not in self._budgets:
            self._budgets[key, spent.limit] = Throttle(partial(self._budget, key, spent.limit))
        self._renewals[key] = spent.renews
        culprit = spent.renews  # each period's is news
        if spent.of_conversation:
            culprit = record.conversation
        self._budgets[key, spent.limit].note(culprit, record)

    def _budget(self, key: str, limit: int, record: Record, more: int) -> None:
        text = f"the budget {key} of {limit:,} is spent"
        facts: Json = {"budget": key, "limit": limit}
        culprit = "conversation"
        if renews := self._renewals[key]:
            text += f" until {renews}"
            facts["renews"] = renews
            culprit = "period"
        self._tell_of_call("budget", text, facts, record, more, culprit)

    def _warning(self, name: str, record: Record, more: int) -> None:
        self._tell_of_call("warning", f"warning {name}", {"warning": name}, record, more, "conversation")

    def _tell_of_call(
        self, event: str, text: str, facts: Json, record: Record, more: int, culprit: str
    ) -> None:
        text += _lead(record)
        if more:
            text += f", and in {counted(more, f'more {culprit}')}"
        source = {"upstream": record.upstream, "model": record.model}
        self._tell(event, text, facts | source | _place(record) | {"more": more})

    def _tell(self, event: str, text: str, facts: Json) -> None:
        if self._journal:
            text += f"; see {self._journal}"
        self._send(event, text, facts | {"journal": self._journal})


def _cause(record: Record) -> str:
    """That of a final error, why the request was never sent, or else the verdict's kind."""
    if record.action == "rejected":
        return record.verdict.signals[0].name
    return record.cause or record.kind


def _place(record: Record | None) -> Json:
    if not record:
        return {"call": None, "conversation": None}
    return {"call": record.id, "conversation": record.conversation or None}


def _lead(record: Record | None) -> str:
    if not record:
        return ""
    if record.conversation:
        return f" (call {record.id}, conversation {label(record.conversation)})"
    return f" (call {record.id})"
