"""The calls of one run, and which of their failures were never recovered.

`shim run`, the pytest plugin, /_shim/runs and chaos all keep their calls here. A failure is recovered by a
sound reply to a request that retries it, and that ended after the failed one began. So a hedged request is
recovered whichever twin ends first. After a final error, a request that copes with it counts too.
"""

from collections.abc import Callable
from typing import NamedTuple

from shim.config.settings import Settings
from shim.conversation.identity import Fingerprint, turn_of
from shim.guard.parts import CallFacts, CallListener
from shim.records.record import Record
from shim.runs.expectations import Expectations

SETTLE = 0.25  # seconds to wait before reading a log: a client can be done a moment before the proxy is
_ANSWERED = ("ok", "truncated", "refused")
_COPED_WITHIN = 100  # only so many of the latest failures are searched, since their prompts can be long
_TWINS = 16  # open calls with the same last message, among which a hedge's other half is looked for


def left_undone(record: Record) -> bool:
    """An honest cut or a refusal is no failure, unless the guard gave the client an error in its place."""
    return record.failed or (record.action == "failed" and record.kind != "error")


def is_damaged(record: Record) -> bool:
    """What a test asks: whether an injected fault reached the client, seen by the guard or not."""
    return record.damaged


class _Lost(NamedTuple):
    record: Record
    fingerprint: Fingerprint


class CallLog(CallListener):
    """It holds the prompts of open calls and of open failures, in memory only."""

    def __init__(
        self,
        settings: Settings,
        went_wrong: Callable[[Record], bool] = left_undone,
        keeps_bodies: bool = True,
    ) -> None:
        self.records: list[Record] = []  # in the order in which the calls ended
        self.open: dict[str, CallFacts] = {}
        self.expectations = Expectations(settings.expect_call)
        self.unretried: dict[str, str] = {}  # the budget or pause that refused a retry, by the call's id
        self.size = 0  # of all requests, in bytes
        self._went_wrong = went_wrong
        self._keeps_bodies = keeps_bodies
        self._side_calls = settings.side_call
        self._lost: list[_Lost] = []
        self._open_by_turn: dict[str, list[CallFacts]] = {}
        self._answered_meanwhile: set[str] = set()  # open calls whose twin has had a sound reply
        self._did_other_work = False

    @property
    def by_start(self) -> list[Record]:
        return sorted(self.records, key=lambda record: record.time)

    @property
    def never_recovered(self) -> list[Record]:
        lost = [each.record for each in self._lost if self._counts(each.fingerprint)]
        return sorted(lost, key=lambda record: record.time)

    def would_be_lost(self, call: CallFacts) -> bool:
        """Of an open call, if it went wrong now."""
        return call.id not in self._answered_meanwhile and self._counts(Fingerprint.of(call.asked.ask))

    def _counts(self, fingerprint: Fingerprint) -> bool:
        """A lost title counts only in a program that asks for nothing else."""
        if fingerprint.holds_any(self._side_calls):
            return False
        return not (self._did_other_work and fingerprint.is_housekeeping)

    def started(self, call: CallFacts) -> None:
        self.open[call.id] = call
        self._open_by_turn.setdefault(turn_of(call.asked.ask), []).append(call)
        self.size += len(call.asked.body)

    def finished(self, call: CallFacts, record: Record | None) -> None:
        del self.open[call.id]
        turn = turn_of(call.asked.ask)
        twins = self._open_by_turn[turn]
        twins.remove(call)
        if not twins:
            del self._open_by_turn[turn]
        if record:
            self._note(call, record if self._keeps_bodies else record.without_bodies(), twins)
        self._answered_meanwhile.discard(call.id)

    def _note(self, call: CallFacts, record: Record, twins: list[CallFacts]) -> None:
        self.records.append(record)
        self.expectations.note(call, record)
        if call.rejection and call.attempts:
            self.unretried[record.id] = call.rejection.message.removeprefix("shim: ")
        went_wrong = self._went_wrong(record)
        if not (went_wrong or self._lost or twins):  # a healthy run reads no prompt at all
            self._did_other_work = True
            return
        fingerprint = Fingerprint.of(call.asked.ask)
        self._did_other_work |= not fingerprint.is_housekeeping
        if fingerprint.holds_any(self._side_calls):
            return
        if not went_wrong:
            self._settle(record, fingerprint, twins)
        elif call.id not in self._answered_meanwhile:
            self._lost.append(_Lost(record, fingerprint))

    def _settle(self, record: Record, fingerprint: Fingerprint, twins: list[CallFacts]) -> None:
        if record.kind == "ok":
            self._lost = [lost for lost in self._lost if not _recovers(fingerprint, lost)]
            for twin in twins[:_TWINS]:
                if fingerprint.retries(Fingerprint.of(twin.asked.ask)):
                    self._answered_meanwhile.add(twin.id)
        if record.kind in _ANSWERED:
            latest = self._lost[-_COPED_WITHIN:]
            self._lost[-_COPED_WITHIN:] = [lost for lost in latest if not _copes(record, fingerprint, lost)]


def _recovers(fingerprint: Fingerprint, lost: _Lost) -> bool:
    """Agents share instructions and tool results, so one that goes on does not stand for a stopped one."""
    if lost.record.stopped_by and not fingerprint.messages[0].extends(lost.fingerprint.messages[0]):
        return False
    return fingerprint.retries(lost.fingerprint)


def _copes(record: Record, fingerprint: Fingerprint, lost: _Lost) -> bool:
    """The same request would fail again, so a program that copes sends another."""
    failed, asked = lost
    if not failed.cause:
        return False
    if fingerprint.retries(asked) or fingerprint.asks_without(asked):
        return True
    if failed.cause == "request" and record.model == failed.model and fingerprint.follows_probe(asked):
        return True
    # Not every host's wording of an overflow is known, and the rest pass for a bad request.
    if failed.cause not in ("overflow", "request"):
        return False
    return fingerprint.shortens(asked) or (record.compacted and record.conversation == failed.conversation)
