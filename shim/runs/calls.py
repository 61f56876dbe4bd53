"""The calls of one run, open or ended, and which of their failures were never recovered."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from time import monotonic

from shim.guard.call.recording import turn_of
from shim.guard.facts import CallFacts
from shim.guard.headers import shown
from shim.judge import Verdict
from shim.records.ledger import Ledger
from shim.records.record import VERSION, Answered, Asked, Record
from shim.wire import Ask, Json


@dataclass
class _Call:
    ask: Ask  # as the client sent it, to tell a retry by
    state: CallFacts | Record  # its facts while it is open


class Calls:
    """`began` and `ended` are listeners of the run's guard."""

    def __init__(self) -> None:
        self.size = 0  # of the requests that it holds, in bytes
        self._calls: dict[str, _Call] = {}  # in the order in which they began

    def began(self, facts: CallFacts) -> None:
        if facts.id in self._calls:
            return  # each attempt is announced too
        self._calls[facts.id] = _Call(facts.asked.ask, facts)
        self.size += len(facts.asked.body)
        task = asyncio.current_task()
        assert task
        id = facts.id
        task.add_done_callback(lambda _: self._forget_if_unrecorded(id))

    def ended(self, record: Record) -> None:
        self._calls[record.id].state = record

    def _forget_if_unrecorded(self, id: str) -> None:
        """A client that leaves before the first attempt has made no call."""
        if isinstance(self._calls[id].state, CallFacts):
            del self._calls[id]

    def report(self, side_calls: Sequence[str]) -> Json:
        ledger = Ledger(side_calls)
        rows: dict[str, Json] = {}
        for number, call in enumerate(self._calls.values(), 1):
            if isinstance(call.state, Record):
                record = call.state
                rows[record.id] = _row(number, record)
            else:
                record = _so_far(call.state)
                fired = [name for attempt in call.state.attempts for name in attempt.request.injected.fired]
                rows[record.id] = _row(number, record) | {"kind": "open", "status": None, "faults": fired}
            ledger.note(record, call.ask, record.damaged)
        return {
            "calls": list(rows.values()),
            "faults_fired": [name for row in rows.values() for name in row["faults"]],
            "unrecovered": [rows[record.id] for record in ledger.never_recovered],
        }


def _row(number: int, record: Record) -> Json:
    return {
        "number": number,
        "id": record.id,
        "format": record.format,
        "model": record.model,
        "stream": record.stream,
        "status": record.status,
        "kind": record.kind,
        "evidence": record.verdict.evidence,
        "faults": record.faults,
        "damaged": record.damaged,
        "duration": record.duration,
    }


def _so_far(call: CallFacts) -> Record:
    """An open call. One that a fault has touched counts as damaged until it ends well."""
    ask = call.asked.ask
    return Record(
        id=call.id,
        version=VERSION,
        time=call.time,
        request=Asked(shown(call.asked.url)),
        response=Answered(0),
        verdict=Verdict("ok"),
        action="unjudged",
        status=0,
        format=ask.format.name,
        model=call.redactor.name(ask.model[:200]),
        upstream=call.target.name,
        duration=round(monotonic() - call.start, 4),
        attempts=[],
        stream=ask.stream,
        damaged=any(attempt.request.injected.fired for attempt in call.attempts),
        turn=turn_of(ask),
    )
